"""`status`, `why` and `diff`, as a user runs them, on a fleet in memory."""

import pytest

from karmadad.kube.errors import error_from_status
from karmadad.member.writer import ObjectWriter
from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, policy
from tests.harness.commands import Commands
from tests.harness.records import apply_and_wait
from tests.harness.waiting import eventually


@pytest.fixture
def run(fleet, daemon, namespace):
    fleet.host.create_namespace(namespace)
    return Commands(daemon, namespace)


def test_status_lists_only_what_needs_attention(fleet, run, namespace):
    fine, homeless = config_map("fine", namespace), deployment("homeless", namespace)
    apply_and_wait(fleet.host, fine, policy(fine))
    fleet.host.apply(homeless)
    fleet.host.apply(policy(homeless, clusters=["nowhere"]))

    def troubled():
        return [(each["name"], each["problems"][:1]) for each in run.data("status")["needAttention"]]

    eventually(lambda: [(name, "NoClusterFit" in str(why)) for name, why in troubled()] == [("homeless", True)])
    text = run("status").stdout
    assert text.startswith("Daemon: running")
    assert [line.split()[:3] for line in text.splitlines()[3:6]] == [[m.name, "Push", "Ready"] for m in fleet.members]
    assert "1 of 2" in text
    assert "is placed on no cluster" in run("why", "deploy/homeless").stdout
    assert namespace not in [each["name"] for each in run.data("status", namespaced=False)["needAttention"]]


def test_status_watches_until_the_object_is_gone(fleet, run, namespace):
    settings = config_map("settings", namespace)
    apply_and_wait(fleet.host, settings, policy(settings, clusters=["member1"]))
    fleet.memory.loop.call_later(5, fleet.host.apply, policy(settings, clusters=["member1", "member2"]))
    fleet.memory.loop.call_later(10, fleet.host.delete, "v1", "ConfigMap", "settings", namespace)

    lines = run("status", "cm/settings", "--watch").stdout.splitlines()

    assert next(line for line in lines if line.startswith("member")).startswith("member1")
    assert any(line.startswith("member2") and "Healthy" in line for line in lines)
    assert fleet.host.find("v1", "ConfigMap", "settings", namespace) is None


def test_why_says_what_keeps_an_object_from_propagating(fleet, run, namespace):
    typo, lazy = config_map("settings", namespace), config_map("waiting", namespace)
    for obj in (typo, lazy, policy(config_map("setings", namespace)), policy(lazy, activationPreference="Lazy")):
        fleet.host.apply(obj)

    missed = run("why", "cm/settings").stdout
    assert "is not propagated: no policy selects it" in missed
    assert "it selects name 'setings', not 'settings'" in missed
    assert "is Lazy, and waits" in run("why", "cm/waiting").stdout
    fleet.host.apply(config_map("extension-apiserver-authentication", "kube-system"))
    skipped = run("why", "cm/extension-apiserver-authentication", "-n", "kube-system", namespaced=False).stdout
    assert "the namespace kube-system is skipped" in skipped
    assert "does not exist on the host" in run("why", "cm/absent", code=1).stderr
    assert "is not propagated" in run("diff", "cm/settings", code=2).stderr


def test_why_explains_a_dependency_and_a_held_binding(fleet, run, namespace):
    settings, web = config_map("settings", namespace), deployment("web", namespace)
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "settings", "configMap": {"name": "settings"}}]
    fleet.host.apply(settings)
    apply_and_wait(fleet.host, web, policy(web, clusters=["member1"], propagateDeps=True))

    assert [each["reason"] for each in run.data("why", "cm/settings")["clusters"]] == ["needed by web-deployment"]
    fleet.host.delete(POLICY_API, "PropagationPolicy", "web", namespace)
    eventually(lambda: "held, so edits do not reach the members: no policy" in run("why", "deploy/web").stdout)


def test_diff_tells_drift_from_normalising_while_the_member_writes_the_object(fleet, run, namespace, monkeypatch):
    settings = config_map("settings", namespace) | {"data": {"edited": "ours", "normalised": "1000m"}}
    apply_and_wait(fleet.host, settings, policy(settings, clusters=["member1"]))
    fleet.host.apply(policy(settings, clusters=["member1"], suspension={"dispatching": True}))
    eventually(lambda: any(work["spec"].get("suspendDispatching") for work in run.works("member1")))
    fleet["member1"].patch(*key_of(settings), {"data": {"edited": "theirs", "normalised": "1"}})
    conflicts = [error_from_status({"code": 409, "reason": "Conflict"})]

    async def dry_run(_writer, _resource, _body, live):
        if conflicts:
            raise conflicts.pop()
        return live | {"data": {"edited": "ours", "normalised": "1"}}

    monkeypatch.setattr(ObjectWriter, "write", dry_run)

    [compared] = run.data("diff", "cm/settings", code=1)
    assert compared["changes"] == [{"path": "data.edited", "desired": "ours", "live": "theirs"}]


def test_why_says_to_keep_the_copies_of_a_terminating_namespace(fleet, start_daemon, namespace):
    run = Commands(start_daemon(fleet, deletionGuard={"threshold": 1, "hold": "forever"}), namespace)
    fleet.host.create_namespace(namespace)
    one, other = config_map("one", namespace), config_map("other", namespace)
    apply_and_wait(fleet.host, one, policy(one, other))
    apply_and_wait(fleet.host, other)

    fleet.host.delete("v1", "Namespace", namespace)

    for subject in ("cm/one", f"namespace/{namespace}"):
        eventually(lambda subject=subject: "first run `karmadad deletions keep`" in run("why", subject).stdout)
    assert "apply the template again" not in run("why", "cm/one").stdout
