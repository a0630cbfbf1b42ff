"""Safety rule 14: no single mistake empties the fleet. Which removals the guard holds, and which it lets pass."""

import json

import pytest

from karmadad.controllers.deletions.guard import DeletionGuard
from tests.harness.api import key_of
from tests.harness.builders import deployment, job, policy
from tests.harness.command_line import karmadad, table
from tests.harness.deletions import GUARD, MEMBERS, Shop
from tests.harness.waiting import eventually


@pytest.fixture
def shop(fleet, start_daemon):
    return Shop(fleet, start_daemon)


def test_rule_14_removals_past_the_threshold_are_held_until_confirmed(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=5)
    shop.delete(*shop.apps, pause=1)
    shop.advance(100)

    assert shop.running() == {"web3", "web4"}
    assert shop.held() == dict.fromkeys(shop.running(), MEMBERS)
    assert "(dry run)" in shop.run("deletions", "confirm", "--dry-run").stdout
    assert len(shop.running()) == 2
    assert "Confirmed the removals of 4 templates" in shop.run("deletions", "confirm").stdout
    assert (shop.copies(), shop.is_holding(), shop.verdicts()) == ({}, False, [])
    assert shop.run("deletions", "list").stdout == "The deletion guard is holding nothing.\n"


def test_rule_14_the_window_slides(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=6, guard=GUARD | {"window": "10s"})
    shop.delete(*shop.apps, pause=3.5)

    assert (shop.copies(), shop.host.events("default", reason="DeletionsHeld")) == ({}, [])


def test_rule_14_a_small_deletion_makes_the_same_writes_as_with_no_guard(shop):
    def writes_to_delete(obj):
        audit = shop.fleet.audit()
        shop.host.delete(*key_of(obj))
        shop.advance(0.1)
        assert obj["metadata"]["name"] not in shop.running()
        shop.advance(3)
        return sorted((each.cluster, each.verb, each.resource, each.subresource) for each in audit.writes())

    guarded = writes_to_delete(shop.apps[0])
    shop.daemon.configure(deletionGuard=None)
    shop.daemon.restart()
    shop.advance(5)
    assert writes_to_delete(shop.apps[1]) == guarded


def test_rule_14_is_off_without_the_key(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, guard=None)
    shop.delete_namespace()

    assert shop.copies() == {}


@pytest.mark.parametrize(("setting", "warnings"), [("", 1), ("deletionGuard: {}", 0)])
def test_rule_14_is_recommended_by_check(tmp_path, setting, warnings):
    (config := tmp_path / "karmadad.yaml").write_text(f"host: {{embedded: {{stateDir: state}}}}\n{setting}")

    assert karmadad("check", "--config", config).stdout.count("add `deletionGuard: {}`") == warnings


def test_rule_14_a_deleted_namespace_is_held_from_the_first_and_announced(shop):
    shop.delete_namespace()

    assert shop.copies() == shop.before
    cause = "beginning with the deletion of the namespace shop; they wait for an operator"
    [event] = shop.host.events("default", reason="DeletionsHeld")
    assert (event["type"], f"8 templates so far, {cause}" in event["message"]) == ("Warning", True)
    assert shop.daemon.metric("karmadad_held_deletions") == 8
    assert cause in shop.run("status").stdout
    assert json.loads(shop.run("status", "-o", "json").stdout)["deletionHold"]["since"]
    assert "holds its removal from member1, member2, member3" in shop.run("status", "deploy/web0", "-n", "shop").stdout
    why = shop.run("why", "deploy/web0", "-n", "shop").stdout
    assert why.startswith("Deployment shop/web0 is deleted, but the deletion guard holds its copies on member1, ")
    assert cause in why
    rows = table(shop.run("deletions", "list").stdout.split("\n\n")[1])
    assert rows[-1] == {
        "NAMESPACE": "shop",
        "NAME": "deployment/web3",
        "CLUSTERS": ",".join(MEMBERS),
        "CAUSE": "Deleted",
    }

    shop.run("deletions", "confirm")
    assert [cluster.find("v1", "Namespace", "shop") for cluster in shop.fleet.clusters] == [None] * 4
    assert shop.daemon.metric("karmadad_held_deletions") == 0


@pytest.mark.parametrize("behind", ["nothing", "namespaces"])
def test_rule_14_a_namespace_counts_whole_when_only_its_first_template_has_gone(shop, behind):
    shop.host.server.storage.schedule = lambda step: None  # the namespace controller gets no further
    with shop.daemon.process.hold_watches(behind):
        shop.delete_namespace()
        shop.delete(shop.apps[0])

    assert (shop.copies(), len(shop.held())) == (shop.before, 4)


@pytest.mark.parametrize("while_down", [False, True])
def test_rule_14_a_policy_edit_is_held_from_the_first(fleet, start_daemon, while_down):
    shop = Shop(fleet, start_daemon, count=8)
    shop.daemon.configure(concurrency={"host": 1})  # so that the first removal is due long before the last is known
    shop.daemon.stop() if while_down else shop.daemon.restart()
    shop.advance(5)
    shop.place_on("member1")
    shop.daemon.start()
    shop.advance(5)

    assert shop.copies() == shop.before
    assert shop.held() == dict.fromkeys(shop.running(), MEMBERS[1:])
    assert "holds its removal from member2, member3" in shop.run("why", "deploy/web0", "-n", "shop").stdout
    shop.place_on(*MEMBERS)
    assert (shop.copies(), shop.is_holding(), shop.verdicts()) == (shop.before, False, [])


def test_rule_14_a_deleted_policy_whose_successor_places_elsewhere_is_held_from_the_first(shop):
    shop.host.apply(policy(*shop.apps, name="zz-fallback", clusters=["member2"], propagateDeps=True))
    shop.advance(3)
    shop.delete(shop.policy)

    assert (shop.copies(), len(shop.held())) == (shop.before, 4)


def test_rule_14_a_wide_policy_edit_that_moves_few_is_not_held(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=5)
    shop.host.apply(policy(shop.apps[0], name="zz-own", clusters=["member1"], propagateDeps=True))
    shop.host.apply(policy(*shop.apps[1:], name="shop", propagateDeps=True))
    shop.advance(5)

    assert shop.before.keys() - shop.copies().keys() == {
        (member, kind, "web0") for member in MEMBERS[1:] for kind in ("Deployment", "ConfigMap")
    }


@pytest.mark.parametrize("placement", [{}, {"clusters": ["member1"]}], ids=["staying", "moving"])
def test_rule_14_dropping_the_dependencies_of_running_workloads_is_held_from_the_first(fleet, start_daemon, placement):
    shop = Shop(fleet, start_daemon, count=8)
    shop.daemon.configure(concurrency={"host": 1})
    shop.daemon.restart()
    shop.advance(5)
    shop.host.apply(policy(*shop.apps, name="shop", propagateDeps=False, **placement))
    shop.advance(5)

    assert (shop.copies(), shop.held("ConfigMap")) == (shop.before, dict.fromkeys(shop.running(), MEMBERS))


def test_rule_14_a_burst_below_the_threshold_is_not_counted_again_for_each_removal(fleet, start_daemon, monkeypatch):
    shop = Shop(fleet, start_daemon, count=8, guard=GUARD | {"threshold": 16})
    looked_at, leaving = [], DeletionGuard.leaving
    monkeypatch.setattr(DeletionGuard, "leaving", lambda guard, each: looked_at.append(each) or leaving(guard, each))
    shop.delete_namespace()

    assert shop.copies() == {}
    assert len(looked_at) <= 16


def test_rule_14_edits_and_new_workloads_go_on_during_a_hold(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=5)
    shop.delete(*shop.apps[1:])
    shop.host.patch(*key_of(shop.apps[0]), {"spec": {"replicas": 5}})
    new = deployment("new", "shop")
    shop.host.apply(new)
    shop.host.apply(policy(new))
    shop.advance(1)

    assert shop.is_holding()
    assert shop.fleet.replicas("web0", "shop") == dict.fromkeys(MEMBERS, 5)
    assert shop.fleet.replicas("new", "shop") == dict.fromkeys(MEMBERS, 1)
    shop.delete(new)
    assert "new" in shop.held()


def test_rule_14_an_eviction_is_not_held_even_across_a_restart(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, weights=dict.fromkeys(MEMBERS[:2], 1))
    shop.daemon.configure(failover={"evictionRate": 100})
    shop.daemon.restart()
    with fleet["member1"].stopped():
        eventually(lambda: not any("member1" in _shares(shop, index) for index in range(4)), timeout=120)
        shop.advance(10)
        shop.daemon.restart()
    eventually(lambda: {member for member, _, _ in shop.copies()} == {"member2"}, timeout=120)

    assert shop.host.events("default", reason="DeletionsHeld") == []


def _shares(shop, index):
    binding = shop.host.get("work.karmada.io/v1alpha2", "ResourceBinding", f"web{index}-deployment", "shop")
    return [each["name"] for each in binding["spec"]["clusters"]]


def test_rule_14_preserved_copies_and_an_emptied_member_are_not_counted(shop):
    shop.run("unjoin", "member2", "--delete-objects")
    assert {member for member, _, _ in shop.copies()} == {"member1", "member3"}
    shop.host.patch(*key_of(shop.policy), {"spec": {"preserveResourcesOnDeletion": True}})
    shop.advance(3)
    shop.delete_namespace()

    assert shop.host.find("v1", "Namespace", "shop") is None
    assert shop.host.events("default", reason="DeletionsHeld") == []


def test_rule_14_jobs_that_expire_are_not_counted(memory):
    memory.add_members(1)
    memory.start_daemon(deletionGuard=GUARD)
    jobs = [job(f"report{index}", "default", ttlSecondsAfterFinished=5) for index in range(6)]
    for obj in (policy(*jobs, name="reports"), *jobs):
        memory.host.create(obj)
    memory.until(lambda: len(memory.members[0].list("batch/v1", "Job", "default")) == 6)

    memory.until(lambda: not memory.members[0].list("batch/v1", "Job", "default"), timeout=30)
