"""Safety rule 10 for jobs of any kind that a member deletes once they have ended."""

from tests.harness.api import key_of
from tests.harness.builders import manifest, pod_template, policy
from tests.harness.placement import TIMEOUT, await_apis, open_crd
from tests.harness.pushing import Pusher
from tests.harness.records import binding_of, condition, fully_applied
from tests.harness.waiting import eventually

TRAINING = "kubeflow.org/v1", "PyTorchJob"
BOTH = "member1", "member2"
SUCCEEDED = {"conditions": [{"type": "Succeeded", "status": "True", "lastTransitionTime": "2024-01-01T00:00:00Z"}]}


def training(name, namespace):
    spec = {"pytorchReplicaSpecs": {"Master": {"template": pod_template(name)}}}
    return manifest(*TRAINING, name, namespace, spec={**spec, "runPolicy": {"ttlSecondsAfterFinished": 0}})


def bare_pod(name, namespace):
    """No node matches it, so its status is the test's to write."""
    pod = pod_template(name, restartPolicy="Never", nodeSelector={"example.com/none": "true"})
    return manifest("v1", "Pod", name, namespace, spec=pod["spec"])


def clean_up(member, obj, status):
    """What an operator does with a time to live of 0."""
    member.patch(*key_of(obj), {"status": status}, subresource="status")
    member.delete(*key_of(obj))


def where(fleet, *objects):
    return [sorted(fleet.copies(*key_of(each))) for each in objects]


def until(read, expected):
    def check():
        assert read() == expected
        return True

    eventually(check, TIMEOUT)


def test_rule_10_a_job_of_any_kind_runs_once(fleet, daemon, pool, namespace):
    host, member = fleet.host, fleet["member1"]
    for api in (host, member, fleet["member2"]):
        api.install_crds(open_crd(*TRAINING))
    for name in BOTH:
        await_apis(host, name, TRAINING)
    done, lost, moving = (training(name, namespace) for name in ("done", "lost", "moving"))
    pod, drained = bare_pod("pod", namespace), bare_pod("drained", namespace)
    templates = done, lost, moving, pod, drained
    pool.place(*templates, clusters=["member1"])
    for each in templates:
        fully_applied(host, each)

    def reasons():
        return [binding_of(host, each)["status"]["aggregatedStatus"][0].get("reason") for each in (done, lost, pod)]

    first = member.get(*key_of(drained))["metadata"]["uid"]
    clean_up(member, done, SUCCEEDED)
    clean_up(member, pod, {"phase": "Succeeded"})
    member.delete(*key_of(lost))
    member.delete(*key_of(drained))
    until(reasons, ["CleanedUp", "Lost", "CleanedUp"])
    eventually(lambda: member.get(*key_of(drained))["metadata"]["uid"] != first)

    host.apply(policy(*templates, clusters=["member2"]))
    for each in templates:
        until(lambda: binding_of(host, each)["spec"]["placement"]["clusterAffinity"], {"clusterNames": ["member2"]})  # noqa: B023
    until(lambda: where(fleet, moving, done, lost, pod), [["member2"], [], [], []])
    assert pool.shares("done", "PyTorchJob").keys() == pool.shares("pod", "Pod").keys() == {"member1"}
    until(lambda: host.get(*key_of(pod))["status"]["phase"], "Succeeded")
    eventually(lambda: condition(host.get(*key_of(done)), "Succeeded"))
    assert condition(fully_applied(host, done), "Ready")["status"] == "True"


def test_rule_10_a_push_does_not_run_a_job_that_was_cleaned_up(fleet, namespace, tmp_path):
    member, pusher = fleet["member1"], Pusher(fleet, namespace, tmp_path)
    for name in BOTH:
        fleet[name].install_crds(open_crd(*TRAINING))
    done, unseen = training("done", namespace), training("unseen", namespace)
    pod, failed = bare_pod("pod", namespace), bare_pod("failed", namespace)
    jobs = done, unseen, pod, failed
    pusher.push(*jobs, clusters=["member1"])
    for each, status in ((done, SUCCEEDED), (pod, {"phase": "Succeeded"}), (failed, {"phase": "Failed"})):
        member.patch(*key_of(each), {"status": status}, subresource="status")
    seen = pusher.push(*jobs, clusters=["member1"], ok=False)
    assert seen.errors == (f"Pod {namespace}/failed on member1: the Pod failed",)
    for each in (done, pod, failed):
        member.delete(*key_of(each))
    clean_up(member, unseen, SUCCEEDED)

    result = pusher.push(*jobs, clusters=["member2"], wait=True, ok=False)
    outcomes = {each.ref.name: (each.member, each.action, each.state) for each in result.copies if each.ref.namespace}
    kept, lost = ("member1", "unchanged", "kept"), ("member1", "lost", "failed")
    assert outcomes == {"done": kept, "pod": kept, "unseen": lost, "failed": lost}
    assert ["has vanished" in result.errors[0], "it has failed" in result.errors[1]] == [True, True]
    assert where(fleet, *jobs) == [[], [], [], []]
    pusher.push(done, pod, clusters=["member2"], wait=True, prune=True)
