"""`pause`, `resume` and `orphans`, on a fleet in memory."""

import pytest

from tests.harness.builders import config_map, manifest, policy
from tests.harness.commands import Commands
from tests.harness.records import BINDING, apply_and_wait
from tests.harness.waiting import eventually


@pytest.fixture
def run(fleet, daemon, namespace):
    fleet.host.create_namespace(namespace)
    return Commands(daemon, namespace)


@pytest.fixture
def pausing(run):
    return lambda *args: run(*args, namespaced=False)


def values(fleet, name, namespace):
    return {member: obj["data"]["key"] for member, obj in fleet.copies("v1", "ConfigMap", name, namespace).items()}


def states(run, name):
    return [copy["state"] for copy in run.data("status", f"cm/{name}")["workload"]["copies"]]


def stamped(obj, fleet_name="default"):
    marks = {"labels": {"karmada.io/managed": "true"}, "annotations": {"karmadad.io/fleet": fleet_name}}
    return {**obj, "metadata": obj["metadata"] | marks}


def test_a_paused_fleet_gets_no_write_until_it_is_resumed(fleet, daemon, run, pausing, namespace):
    edited, deleted, created = (config_map(name, namespace) for name in ("edited", "deleted", "created"))
    apply_and_wait(fleet.host, edited, policy(edited, deleted, created, clusters=["member1"]))
    apply_and_wait(fleet.host, deleted)
    assert pausing("pause", "--dry-run").stdout == "fleet paused (dry run)\n"
    assert pausing("pause").stdout == "fleet paused\n"
    eventually(lambda: daemon.metric("karmadad_paused") == 3)
    audit = fleet["member1"].audit()

    fleet.host.apply(config_map("edited", namespace, {"key": "new"}))
    fleet.host.apply(created)
    fleet.host.delete("v1", "ConfigMap", "deleted", namespace)
    eventually(lambda: states(run, "edited") == ["Paused"])
    daemon.stop()
    assert "the daemon is not running" in run("why", "cm/edited").stdout
    daemon.start()
    late = config_map("late", namespace)
    fleet.host.apply(late)
    fleet.host.apply(policy(late, clusters=["member1"]))
    eventually(lambda: states(run, "late") == ["Paused"])  # so status flows, and the new daemon has been at work
    assert audit.writes() == []

    assert pausing("resume").stdout == "fleet resumed\n"
    wanted = [{"member1": "new"}, {}, {"member1": "value"}, {"member1": "value"}]
    eventually(lambda: [values(fleet, name, namespace) for name in ("edited", "deleted", "created", "late")] == wanted)


def test_one_member_is_paused_alone(fleet, daemon, run, pausing, namespace):
    settings = config_map("settings", namespace)
    apply_and_wait(fleet.host, settings, policy(settings, clusters=["member1", "member2"]))
    assert 'did you mean "member1"' in run("pause", "membr1", namespaced=False, code=1).stderr
    pausing("pause", "member1")
    eventually(lambda: daemon.metric("karmadad_paused") == 1)

    fleet.host.apply(config_map("settings", namespace, {"key": "new"}))
    eventually(lambda: states(run, "settings") == ["Paused", "Healthy"])
    assert values(fleet, "settings", namespace) == {"member1": "value", "member2": "new"}
    fleet["member1"].apply(stamped(config_map("stray", namespace)), manager="karmadad")
    assert "are paused" in run("orphans", "--delete", "--all", "-C", "member1", code=1).stderr
    assert fleet["member1"].find("v1", "ConfigMap", "stray", namespace)
    fleet["member1"].delete("v1", "ConfigMap", "stray", namespace)
    assert "karmadad resume member1" in pausing("resume").stderr
    pausing("resume", "member1")
    eventually(lambda: values(fleet, "settings", namespace) == {"member1": "new", "member2": "new"})


def test_orphans_are_listed_and_removed_only_on_request(fleet, daemon, run, namespace):
    member = fleet["member1"]
    wanted, doomed, freed, claimed = (config_map(name, namespace) for name in ("wanted", "doomed", "freed", "claimed"))
    fleet.host.apply(policy(wanted, doomed, freed, claimed, clusters=["member1"]))
    for obj in (wanted, doomed, freed, claimed):
        apply_and_wait(fleet.host, obj)
    work = {"workload": {"manifests": [config_map("written", namespace)]}}
    fleet.host.apply(manifest("work.karmada.io/v1alpha1", "Work", namespace, "karmada-es-member1", spec=work))
    eventually(lambda: member.find("v1", "ConfigMap", "written", namespace))
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    member.apply(stamped(manifest("v1", "PersistentVolumeClaim", "data", namespace, spec=claim)), manager="karmadad")
    member.apply(stamped(config_map("pushed", namespace), "another"), manager="karmadad")
    member.apply(stamped(config_map("mirrored", namespace)), manager="reflector")
    daemon.stop()
    for name in ("doomed", "freed", "claimed"):  # the host loses them without our finalizer having its say
        fleet.host.patch(*BINDING, f"{name}-configmap", namespace, {"metadata": {"finalizers": None}})
        fleet.host.delete(*BINDING, f"{name}-configmap", namespace)
        if name != "claimed":
            fleet.host.delete("v1", "ConfigMap", name, namespace)
    audit = fleet.audit()

    assert [each["name"] for each in run.data("orphans")] == ["claimed", "doomed", "freed", "data"]
    run("orphans", "--delete", code=2)
    run("orphans", "--delete", "--all", config=False, code=2)
    assert "no such orphan" in run("orphans", "cm/wanted", "--delete", code=1).stderr
    assert "deleted (dry run)" in run("orphans", "--delete", "--all", "--dry-run", "-C", "member1").stdout
    assert audit.writes() == []

    assert "released" in run("orphans", "cm/freed", "--release").stdout
    assert not member.get("v1", "ConfigMap", "freed", namespace)["metadata"].get("labels")
    results = {each["name"]: each["result"] for each in run.data("orphans", "--delete", "--all", "-C", "member1")}
    assert {name: result.split(":")[0] for name, result in results.items()} == {
        "claimed": "left",
        "doomed": "deleted",
        "data": "left",
    }
    assert run.data("orphans", "pvc/data", "--delete")[0]["result"] == "deleted"
    assert [write.name for write in audit.writes(cluster="member1", verb="delete")] == ["doomed", "data"]
    assert sorted(work["metadata"]["name"].split("-")[0] for work in run.works("member1")) == ["claimed", "wanted"]
