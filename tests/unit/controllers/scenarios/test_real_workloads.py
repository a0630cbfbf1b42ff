"""Jobs that members clean up, members that add nodes, and dependencies that overrides change."""

import pytest

from karmadad.core.scheduling.filters import NODE_AUTOSCALING
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, manifest, pod_template, policy
from tests.harness.placement import CLUSTER, DYNAMIC, TIMEOUT, Pool, await_apis, open_crd
from tests.harness.policies import override, put, rule
from tests.harness.pushing import Pusher
from tests.harness.records import binding_of, condition, fully_applied
from tests.harness.waiting import eventually

TRAINING = "kubeflow.org/v1", "PyTorchJob"
CLAIM_TEMPLATE = "resource.k8s.io/v1", "ResourceClaimTemplate"
BOTH = "member1", "member2"
PULL_SECRETS = "/spec/template/spec/imagePullSecrets"
SUCCEEDED = {"conditions": [{"type": "Succeeded", "status": "True", "lastTransitionTime": "2024-01-01T00:00:00Z"}]}


@pytest.fixture
def pool(fleet, namespace):
    return Pool(fleet, namespace)


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path)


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


def test_rule_10_a_push_does_not_run_a_job_that_was_cleaned_up(fleet, pusher, namespace):
    member = fleet["member1"]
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


def test_replicas_that_fit_nowhere_go_to_a_member_that_adds_nodes(fleet, daemon, pool):
    pool.add_nodes(member1=2)
    pool.place(pool.deployment("web", 5), scheduling=DYNAMIC)
    pool.refusal("web")
    fleet.host.patch(*CLUSTER, "member2", "", {"metadata": {"labels": {NODE_AUTOSCALING: "true"}}})
    pool.wait_for("web", member1=2, member2=3)


def pulling(name, namespace):
    """A Deployment, the Secret that it names, and two more for overrides to name."""
    web = deployment(name, namespace)
    web["spec"]["template"]["spec"]["imagePullSecrets"] = [{"name": f"{name}-usual"}]
    return web, [manifest("v1", "Secret", f"{name}-{each}", namespace) for each in ("usual", "eu", "next")]


def pull_with(web, secret):
    return override(web, rule("member2", plaintext=put(PULL_SECRETS, [{"name": secret["metadata"]["name"]}])))


def test_dependencies_follow_overrides(fleet, daemon, pool, namespace):
    host, audit = fleet.host, fleet.audit()
    for cluster in fleet.clusters:  # the servers in memory lack this built-in kind
        cluster.install_crds(open_crd(*CLAIM_TEMPLATE))
    for name in BOTH:
        await_apis(host, name, CLAIM_TEMPLATE)
    (web, secrets), (staged, staged_secrets) = pulling("web", namespace), pulling("staged", namespace)
    gpu = manifest(*CLAIM_TEMPLATE, "gpu", namespace, spec={"spec": {"devices": {}}})
    claiming = deployment("claiming", namespace, 0)
    claiming["spec"]["template"]["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    for each in (*secrets, *staged_secrets, gpu, pull_with(web, secrets[1]), pull_with(staged, staged_secrets[1])):
        host.apply(each)
    stages = [{"name": name, "clusters": {"clusterNames": [name]}} for name in BOTH]
    pool.place(web, claiming, clusters=BOTH, propagateDeps=True)
    pool.place(staged, clusters=BOTH, propagateDeps=True, rollout={"stages": stages})
    until(lambda: where(fleet, web, staged, gpu), [list(BOTH)] * 3)
    assert where(fleet, *secrets) == where(fleet, *staged_secrets) == [["member1"], ["member2"], []]

    host.apply(pull_with(web, secrets[2]))
    host.apply(pull_with(staged, staged_secrets[2]))
    until(lambda: where(fleet, *secrets, *staged_secrets), [["member1"], [], ["member2"]] * 2)

    def written(member, name):
        writes = audit.writes(cluster=member, namespace=namespace)
        return [each.name for each in writes if each.name.startswith(name)]

    for name in ("web", "staged"):
        assert written("member2", name) == [f"{name}-eu", name, f"{name}-next", name, f"{name}-eu"]
        assert written("member1", name) == [f"{name}-usual", name]


def test_dependencies_follow_overrides_in_a_push(fleet, pusher, namespace):
    web, (usual, eu, _) = pulling("web", namespace)
    settings = config_map("settings", namespace)
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "settings", "configMap": {"name": "settings"}}]
    pusher.push(web, usual, eu, settings, policy(web, clusters=BOTH, propagateDeps=True), pull_with(web, eu))
    assert where(fleet, usual, eu, settings) == [["member1"], ["member2"], list(BOTH)]
