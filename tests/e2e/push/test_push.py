"""`push` and `plan` as a library, in what depends on real members. tests/unit/pusher/ has the rest."""

import base64

import pytest

from karmadad.api import wellknown
from karmadad.pusher.results import FieldChange
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, job, manifest, policy
from tests.harness.pushing import CHECKOUT, Pusher, by_member
from tests.harness.waiting import eventually

ONE = {"clusters": ["member1"]}


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path, ["member1", "member2"])


def test_a_second_push_writes_nothing(fleet, pusher, namespace):
    # The server respells the first request and rounds the second, which only a stored digest tells from drift.
    web = deployment("web", namespace, 7, requests={"memory": "1.5Gi", "cpu": "0.0001"})
    once = job("once", namespace, 3)
    secret = manifest("v1", "Secret", "key", namespace, stringData={"a": "b"})
    by_room = {"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}}
    files = [web, policy(web, placement=by_room), once, policy(once, weights={"member1": 1, "member2": 2}), secret]

    first = pusher.push(*files, wait=True, **ONE)
    assert {(copy.action, copy.state) for copy in first.copies} == {("create", "healthy")}
    assert sum((shares := fleet.replicas("web", namespace)).values()) == 7
    jobs = fleet.copies(*key_of(once))
    assert {member: obj["status"]["succeeded"] for member, obj in jobs.items()} == {"member1": 1, "member2": 2}

    audit = fleet.audit()
    second = pusher.push(*files, wait=True, prune=True, **ONE)
    assert {(copy.action, copy.state) for copy in second.copies} == {("unchanged", "healthy")}
    assert pusher.writes(audit) == []
    assert fleet.replicas("web", namespace) == shares

    fleet["member2"].delete(*key_of(once))
    third = pusher.push(*files, ok=False, **ONE)
    assert by_member(third, "Job") == {"member1": "unchanged", "member2": "lost"}
    assert "a Job is not run again" in third.errors[0]
    assert pusher.writes(audit) == []


def test_prune_and_delete_touch_only_their_own(fleet, pusher, namespace):
    member = fleet["member1"]
    ours, dropped, preserved, theirs = (config_map(name, namespace) for name in ("a", "b", "c", "theirs"))
    pusher.push(ours, dropped, preserved, policy(preserved, preserveResourcesOnDeletion=True, **ONE), **ONE)
    other = {"name": f"{namespace}-2"}
    pusher.push(theirs, **ONE, **other)

    def present():
        return {obj["metadata"]["name"] for obj in member.list("v1", "ConfigMap", namespace)} - {"kube-root-ca.crt"}

    assert {c.ref.name for c in pusher.push(ours, **ONE).copies if c.state == "kept"} == {"b", "c"}
    assert present() == {"a", "b", "c", "theirs"}
    pusher.push(ours, prune=True, **ONE)
    assert present() == {"a", "c", "theirs"}
    assert wellknown.MANAGED not in member.get(*key_of(preserved))["metadata"].get("labels", {})

    deleted = pusher.push(delete=True)
    assert present() == {"c", "theirs"}
    assert by_member(deleted, "Namespace", "reason") == {"member1": f"it still holds ConfigMap {namespace}/c"}
    assert pusher.inventories() == {}
    pusher.push(delete=True, **other)
    assert present() == {"c"}


def test_what_a_member_would_refuse_stops_the_whole_push(fleet, pusher, namespace):
    negative, misspelt = deployment("negative", namespace, 1), deployment("misspelt", namespace)
    negative["spec"]["minReadySeconds"], misspelt["spec"]["replica"] = -1, 2
    secret = manifest("v1", "Secret", "key", namespace, stringData={"pin": 123456})
    for has_namespace in (False, True):
        problems = pusher.refusal(config_map("good", namespace), negative, misspelt, secret, **ONE).splitlines()
        assert len(problems) == 3
        assert "minReadySeconds" in problems[0] and ".spec.replica" in problems[1]
        assert "Secret" in problems[2] and "123456" not in problems[2]
        assert bool(fleet["member1"].find("v1", "Namespace", namespace)) == has_namespace
        fleet["member1"].create_namespace(namespace)
    assert fleet.copies("v1", "ConfigMap", "good", namespace) == pusher.inventories() == {}

    problems = pusher.refusal(
        negative, policy(deployment("negatvie", namespace)), misspelt, policy(misspelt, clusters=["x"])
    )
    assert "no policy selects it" in problems and "it selects name 'negatvie'" in problems
    assert "misspelt: cannot be placed" in problems


def test_a_crd_its_object_and_its_lua_go_in_one_push(fleet, pusher, namespace, tmp_path):
    names = ("policy", "workload", "configmap", "customization", "crd")
    text = "---\n".join((CHECKOUT / f"examples/interpreter/{name}.yaml").read_text() for name in names)
    group, file = f"{namespace}.example.io", tmp_path / "all.yaml"
    file.write_text(text.replace("  namespace: default\n", "").replace("example.io", group))

    pusher.push(file, clusters=["member1", "member2"])
    pools = fleet.copies(f"{group}/v1", "WorkerPool", "thumbnails", namespace)
    assert {member: pool["spec"]["workers"] for member, pool in pools.items()} == {"member1": 4, "member2": 2}

    file.write_text(file.read_text().replace("function Retain", "funtion Retain"))
    assert "all.yaml:" in pusher.refusal(file, clusters=["member1", "member2"])
    assert {copy.state for copy in pusher.push(delete=True).copies} == {"removed"}
    definition = "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"workerpools.{group}"
    eventually(lambda: not fleet.copies(*definition))


def test_a_plan_shows_changes_hides_secrets_and_changes_nothing(fleet, pusher, namespace):
    def files(password, **web):
        secret = manifest("v1", "Secret", "key", namespace, stringData={"password": password})
        return deployment("web", namespace, **web), secret

    assert {copy.action for copy in pusher.plan(*files("hunter2"), **ONE).copies} == {"create"}
    assert fleet.copies("v1", "Namespace", namespace) == pusher.inventories() == {}
    pusher.push(*files("hunter2", labels={"old": "x"}), **ONE)

    plan = pusher.plan(*files("swordfish", image="nginx:2"), **ONE)
    assert by_member(plan, "Deployment", "changes")["member1"] == (
        FieldChange("metadata.labels.old", "x", None),
        FieldChange("spec.template.spec.containers[name=main].image", "nginx:1.27", "nginx:2"),
    )
    assert by_member(plan, "Secret", "changes")["member1"] == (FieldChange("data.password", "***", "***"),)
    for word in ("hunter2", "swordfish"):
        assert word not in repr(plan) and base64.b64encode(word.encode()).decode() not in repr(plan)
    assert fleet["member1"].get("apps/v1", "Deployment", "web", namespace)["metadata"]["generation"] == 1
