"""The whole fleet at once: `status` by application, `diff -A`, and what `resume` lists first."""

import json

import pytest

from karmadad.cli.views import resumption
from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, manifest, policy
from tests.harness.command_line import karmadad, table
from tests.harness.commands import Commands
from tests.harness.records import apply_and_wait
from tests.harness.waiting import eventually

RBAC = "rbac.authorization.k8s.io/v1"
SYSTEM = "v1", "Namespace", "karmada-system", ""


@pytest.fixture
def run(fleet, daemon, namespace):
    fleet.host.create_namespace(namespace)
    commands = Commands(daemon, namespace)
    return lambda *args, **more: commands(*args, namespaced=False, **more)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(resumption, "is_terminal", lambda: True)


def using(settings, name, **more):
    web = deployment(name, settings["metadata"]["namespace"], **more)
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "a", "configMap": {"name": settings["metadata"]["name"]}}]
    return web


def listed(result):
    rows = table(result.stderr.partition("Resuming will")[0])
    return [(row["ACTION"], row["CLUSTER"], row["NAME"], row["DETAIL"]) for row in rows]


def test_status_groups_by_policy_with_dependencies(fleet, run, namespace):
    settings = config_map("settings", namespace)
    web, api = using(settings, "web", replicas=2), using(settings, "api", image="broken")
    apply_and_wait(fleet.host, web, settings, policy(web, clusters=["member1", "member2"], propagateDeps=True))
    apply_and_wait(fleet.host, api, policy(api, clusters=["member3"], propagateDeps=True))
    fleet.memory.advance(5)

    _, _, applications, troubled = run("status").stdout.split("\n\n")

    assert [list(row.values()) for row in table(applications)] == [
        [f"{namespace}/api", "1/2", "0/1", "-", "member3"],
        [f"{namespace}/web", "2/2", "4/4", "-", "member1,member2"],
    ]
    [row] = table(troubled.partition("\n")[2])
    assert (row["APPLICATION"], row["NAME"]) == (f"{namespace}/api", "deployment/api")


def test_status_lists_what_users_made_and_goes_nowhere(fleet, run, namespace):
    host, settings = fleet.host, config_map("needed", namespace)
    web, role = using(settings, "web"), manifest(RBAC, "Role", "reader", "kube-system", rules=[])
    apply_and_wait(fleet.host, web, settings, policy(web, propagateDeps=True))
    roles = {"resourceSelectors": [{"apiVersion": RBAC, "kind": "Role"}]}
    release = manifest("v1", "Secret", "sh.helm.release.v1.shop.v1", namespace, type="helm.sh/release.v1")
    for obj in (config_map("stray", namespace), role, release, config_map("kube-root-ca.crt", namespace)):
        host.apply(obj)
    host.apply(manifest(POLICY_API, "ClusterPropagationPolicy", "roles", spec=roles))
    host.apply(config_map("kubeadm-config", "kube-system"), manager="kubeadm")
    fleet.memory.advance(5)

    def found(*args):
        report = json.loads(run("status", "-o", "json", *args).stdout)["unpropagated"]
        return [(each["name"], each["cause"]) for each in report["objects"]], report["unsearched"]

    assert found() == ([("reader", "Skipped"), ("stray", "NoPolicy")], [])
    assert "ClusterPropagationPolicy roles selects it, but the namespace kube-system is skipped" in run("status").stdout
    with host.failing("get secrets", 403):
        assert found("-n", namespace) == ([("stray", "NoPolicy")], ["Secret"])


def test_diff_shows_every_difference_in_the_fleet(fleet, daemon, run, namespace):
    edited, deleted, same = (config_map(name, namespace) for name in ("edited", "deleted", "same"))
    secret = manifest("v1", "Secret", "token", namespace, data={"key": "b2xk"})
    fleet.host.apply(policy(edited, deleted, same, secret, clusters=["member1", "member2"]))
    for obj in (edited, deleted, same, secret):
        apply_and_wait(fleet.host, obj)
    work = {"workload": {"manifests": [config_map("written", namespace)]}}
    fleet.host.apply(manifest("work.karmada.io/v1alpha1", "Work", "own", "karmada-es-member3", spec=work))
    fleet.memory.advance(5)
    assert run("diff", "-A").stdout == "Copies compared: 12. Differences: 0.\n"

    daemon.stop()
    fleet["member1"].patch(*key_of(edited), {"data": {"key": "theirs"}})
    fleet["member1"].patch(*key_of(secret), {"data": {"key": "bmV3"}})
    fleet["member2"].delete(*key_of(deleted))
    fleet["member3"].patch("v1", "ConfigMap", "written", namespace, {"data": {"key": "theirs"}})
    marks = {"labels": {"karmada.io/managed": "true"}, "annotations": {"karmadad.io/fleet": "default"}}
    stray = config_map("stray", namespace)
    fleet["member3"].apply({**stray, "metadata": stray["metadata"] | marks}, manager="karmadad")

    result = run("diff", "-A", "-o", "json", code=1)
    assert [
        (each["name"], each["cluster"], each["state"], [change["path"] for change in each["changes"]])
        for each in json.loads(result.stdout)["differences"]
    ] == [
        ("deleted", "member2", "Missing", []),
        ("edited", "member1", "Different", ["data.key"]),
        ("stray", "member3", "Orphan", []),
        ("written", "member3", "Different", ["data.key"]),
        ("token", "member1", "Different", ["data.key"]),
    ]
    assert ("bmV3" in result.stdout, "the daemon is not running" in result.stderr) == (False, True)
    assert run("diff", "-n", "other").stdout == "Copies compared: 0. Differences: 0.\n"
    with fleet["member2"].stopped():
        partial = run("diff", "-A", code=2)
    assert ("edited on member1" in partial.stdout, "error: member2" in partial.stderr) == (True, True)


def test_resume_lists_what_it_then_does_and_asks_before_deleting(fleet, daemon, run, namespace, terminal):
    settings, edited, new, spared, frozen = (config_map(n, namespace) for n in ("a", "edited", "new", "spared", "off"))
    web, one = using(settings, "web"), {"clusters": ["member1"]}
    apply_and_wait(fleet.host, web, settings, policy(web, propagateDeps=True, **one))
    apply_and_wait(fleet.host, edited, policy(edited, new, **one))
    apply_and_wait(fleet.host, spared, policy(spared, preserveResourcesOnDeletion=True, **one))
    apply_and_wait(fleet.host, frozen, policy(frozen, **one))
    fleet.host.apply(policy(frozen, suspension={"dispatching": True}, **one))
    run("pause")
    fleet.memory.advance(2)
    for obj in (config_map("edited", namespace, {"key": "new"}), config_map("off", namespace, {"key": "new"}), new):
        fleet.host.apply(obj)
    for obj in (web, spared):
        fleet.host.delete(*key_of(obj))
    fleet.memory.advance(5)
    fleet["member1"].take_writes()

    refused = karmadad("resume", "--config", daemon.config_path, stdin="n\n", code=1)

    expected = [
        ("delete", "member1", "configmap/a", "with the workloads that need it"),
        ("delete", "member1", "deployment/web", ""),
        ("release", "member1", "configmap/spared", "preserveResourcesOnDeletion keeps it"),
        ("update", "member1", "configmap/edited", "data.key"),
        ("create", "member1", "configmap/new", ""),
    ]
    assert listed(refused) == expected
    from_the_host = run("resume", "--dry-run", config=False)
    assert [row[:3] for row in listed(from_the_host)] == [row[:3] for row in expected]
    assert "member1 could not be compared" in from_the_host.stderr
    fleet.memory.advance(5)
    assert fleet["member1"].take_writes() == []

    assert karmadad("resume", "--config", daemon.config_path, stdin="y\n").stdout.endswith("fleet resumed\n")
    fleet.memory.advance(10)
    done = sorted((write.rpartition("/")[2], write.split()[0]) for write in fleet["member1"].take_writes())
    assert done == [("a", "delete"), ("edited", "apply"), ("new", "apply"), ("spared", "patch"), ("web", "delete")]


def test_resume_asks_before_a_restored_host_takes_members_back(fleet, daemon, run, namespace, terminal):
    web = deployment("web", namespace, image="v1")
    apply_and_wait(fleet.host, web, policy(web, clusters=["member1"]))
    fleet.memory.advance(5)
    backup = fleet.host.snapshot()
    fleet.host.apply(deployment("web", namespace, image="v2"))
    eventually(lambda: "v2" in str(fleet["member1"].get(*key_of(web))["spec"]))
    daemon.stop()
    fleet.host.restore(backup)
    fleet.host.patch(*SYSTEM, {"metadata": {"annotations": {"karmadad.io/paused": "true"}}})
    daemon.start()
    fleet.memory.advance(5)

    refused = karmadad("resume", "--config", daemon.config_path, stdin="\n", code=1)

    assert listed(refused) == [
        ("revert", "member1", "deployment/web", "spec.template.spec.containers[name=main].image")
    ]
    assert "the member has a newer version" in run("diff", "-A", code=1).stdout
    assert run("resume", "--yes").stdout == "fleet resumed\n"
    eventually(lambda: "v2" not in str(fleet["member1"].get(*key_of(web))["spec"]))


def test_resume_does_not_ask_about_an_edit_alone(fleet, run, namespace, terminal):
    settings = config_map("settings", namespace)
    apply_and_wait(fleet.host, settings, policy(settings, clusters=["member1", "member2"]))
    run("pause", "member1", "member2")
    fleet.memory.advance(2)
    fleet.host.apply(config_map("settings", namespace, {"key": "new"}))
    fleet.memory.advance(2)

    assert listed(run("resume", "member2")) == [("update", "member2", "configmap/settings", "data.key")]


def test_a_script_resumes_even_if_the_preview_fails(fleet, run):
    run("pause")

    with fleet.host.failing("get works", 403):
        result = run("resume")

    assert (result.stdout, "member1 could not be compared" in result.stderr) == ("fleet resumed\n", True)
