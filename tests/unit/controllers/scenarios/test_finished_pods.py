"""Safety rule 10 when a member is drained or leaves."""

import signal

from karmadad.core.completion import FINISHED
from tests.harness.api import key_of
from tests.harness.builders import manifest, pod_template, policy
from tests.harness.outages import preferring
from tests.harness.records import CLUSTER, binding_of, fully_applied
from tests.harness.waiting import consistently, eventually


def test_rule_10_a_finished_pod_is_not_failed_over(scene, namespace):
    daemon, host = scene.start(), scene.host
    # No node matches them, so their status is the test's to write.
    spec = pod_template("work", restartPolicy="Never", nodeSelector={"example.com/none": "true"})["spec"]
    done, running = pods = [manifest("v1", "Pod", name, namespace, spec=spec) for name in ("done", "running")]
    for pod in pods:
        scene.add(pod)
        host.apply(policy(pod, placement=preferring("member3", "member1")))
        fully_applied(host, pod)
    scene.fleet["member3"].patch(*key_of(done), {"status": {"phase": "Succeeded"}}, subresource="status")
    eventually(lambda: host.get(*key_of(done)).get("status", {}).get("phase") == "Succeeded")

    scene.drain("member3")
    eventually(lambda: scene.fleet["member1"].find(*key_of(running)))
    assert scene.shares("done", "pod").keys() == {"member3"}

    host.delete(*CLUSTER, "member3")
    eventually(lambda: not host.find(*CLUSTER, "member3"), 60)
    assert FINISHED in binding_of(host, done)["metadata"]["annotations"]
    eventually(lambda: not host.find("v1", "Namespace", "karmada-es-member3"), 60)
    daemon.signal(signal.SIGHUP)
    eventually(lambda: scene.is_usable("member3"))
    consistently(lambda: not scene.fleet["member1"].find(*key_of(done)), 0.5)
    assert host.get(*key_of(done))["status"]["phase"] == "Succeeded"
