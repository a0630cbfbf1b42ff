"""Pods and Jobs that run once, where it matters that a real server accepts the status that the host is given."""

from tests.harness.api import key_of
from tests.harness.builders import job, manifest, pod_template, policy
from tests.harness.records import binding_of, condition, propagate
from tests.harness.waiting import eventually


def test_rule_10_a_pod_that_was_cleaned_up_is_not_run_again_and_a_delegated_job_completes(fleet, daemon, namespace):
    host, member = fleet.host, fleet["member1"]
    # No node matches it, so its status is the test's to write.
    spec = pod_template("pod", restartPolicy="Never", nodeSelector={"example.com/none": "true"})["spec"]
    pod, delegated = manifest("v1", "Pod", "pod", namespace, spec=spec), job("job", namespace, managedBy="a.io/fleet")
    propagate(host, pod, delegated, policy(pod, delegated, clusters=["member1"]))

    member.patch(*key_of(pod), {"status": {"phase": "Succeeded"}}, subresource="status")
    member.delete(*key_of(pod))

    eventually(lambda: binding_of(host, pod)["status"]["aggregatedStatus"][0].get("reason") == "CleanedUp")
    eventually(lambda: host.get(*key_of(pod))["status"]["phase"] == "Succeeded")
    eventually(lambda: condition(host.get(*key_of(delegated)), "Complete"), timeout=60)
    assert fleet.copies(*key_of(pod)) == {}
