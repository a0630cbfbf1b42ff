"""Safety rule 14: no single mistake empties the fleet. member3 is served by an agent."""

import json

import pytest

from karmadad.api import wellknown
from karmadad.controllers.deletions.guard import DeletionGuard
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, job, policy
from tests.harness.command_line import karmadad, table
from tests.harness.daemon import member_entries
from tests.harness.waiting import eventually

GUARD = {"threshold": 3, "window": "1m", "hold": "forever"}
SYSTEM = "v1", "Namespace", "karmada-system", ""
MEMBERS = ["member1", "member2", "member3"]


class Shop:
    """Deployments in the namespace `shop` under one policy, each with a ConfigMap, and the daemon and the agent.

    Four are the fewest that pass the threshold. Tests of races and of several bursts take more.
    """

    def __init__(self, fleet, start_daemon, count=4, guard=GUARD, **placement):
        self.fleet, self.host, self.advance = fleet, fleet.host, fleet.memory.advance
        self.daemon = start_daemon(fleet, members=member_entries(fleet.members[:2]), deletionGuard=guard)
        self.agent = start_daemon(fleet, command="agent", members=member_entries(fleet.members[2:]))
        self.apps = [app(f"web{index}") for index in range(count)]
        self.settings = [config_map(f"web{index}", "shop") for index in range(count)]
        self.policy = policy(*self.apps, name="shop", propagateDeps=True, **placement)
        self.advance(5)
        self.apply()
        self.before = self.copies()
        assert len(self.before) >= 2 * count

    def apply(self):
        self.host.create_namespace("shop")
        for obj in (*self.settings, *self.apps, self.policy):
            self.host.apply(obj)
        self.advance(5)

    def delete(self, *objects, pause=0):
        for obj in objects:
            self.host.delete(*key_of(obj))
            self.advance(pause)
        self.advance(3)

    def delete_namespace(self):
        self.host.delete("v1", "Namespace", "shop")
        self.advance(3)

    def place_on(self, *clusters):
        self.host.apply(policy(*self.apps, name="shop", propagateDeps=True, clusters=list(clusters)))
        self.advance(5)

    def copies(self, *kinds):
        """By member, kind and name: the UID and the spec, which show whether pods would have restarted."""
        return {
            (member.name, obj["kind"], obj["metadata"]["name"]): (obj["metadata"]["uid"], obj.get("spec"))
            for member in self.fleet.members
            for api_version, kind in (("apps/v1", "Deployment"), ("v1", "ConfigMap"))
            for obj in member.list(api_version, kind, "shop")
            if kind in kinds or not kinds
        }

    def running(self):
        return {name for _, _, name in self.copies("Deployment")}

    def run(self, *arguments, code=0):
        result = karmadad(*arguments, "--kubeconfig", self.host.kubeconfig, code=code)
        self.advance(3)
        return result

    def held(self, kind="Deployment"):
        listed = json.loads(self.run("deletions", "list", "-o", "json").stdout)
        return {each["name"]: each["clusters"] for each in listed["removals"] if each["kind"] == kind}

    def is_holding(self):
        return wellknown.DELETION_HOLD in self.host.get(*SYSTEM)["metadata"].get("annotations", {})

    def verdicts(self):
        bindings = self.host.list("work.karmada.io/v1alpha2", "ResourceBinding", "shop")
        return [each for each in bindings if wellknown.DELETION_GUARD in each["metadata"].get("annotations", {})]


def app(name):
    obj = deployment(name, "shop", 2)
    obj["spec"]["template"]["spec"]["volumes"] = [{"name": "settings", "configMap": {"name": name}}]
    return obj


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
    with shop.daemon._run.process.hold_watches(behind):
        shop.delete_namespace()
        shop.delete(shop.apps[0])

    assert (shop.copies(), len(shop.held())) == (shop.before, 4)


@pytest.mark.parametrize("placement", [{}, {"weights": dict.fromkeys(MEMBERS, 1)}])
def test_rule_14_kept_copies_outlive_their_namespace_and_are_taken_back(fleet, start_daemon, placement):
    shop = Shop(fleet, start_daemon, **placement)
    shop.delete_namespace()
    audit = fleet.audit()
    assert "Kept the copies of 8 templates" in shop.run("deletions", "keep").stdout
    shop.daemon.restart()
    shop.advance(30)

    assert shop.host.find("v1", "Namespace", "shop") is None
    assert (shop.copies(), shop.is_holding()) == (shop.before, False)
    # Ties may leave a member with no share. Its namespace is empty, and goes.
    with_copies = {member for member, _, _ in shop.before}
    assert [write for write in audit.writes() if write.cluster in with_copies] == []

    shop.apply()
    assert shop.copies() == shop.before
    assert [write for write in audit.writes() if write.cluster in with_copies and write.verb != "patch"] == []
    assert "need attention: 0 of 8" in shop.run("status").stdout
    shop.delete(shop.apps[0])
    assert shop.copies().keys() == {key for key in shop.before if key[2] != "web0"}


def test_rule_14_keep_spares_the_dependencies_that_were_not_deleted(shop):
    shop.delete(*shop.apps)
    assert (shop.running(), len(shop.held("ConfigMap"))) == (shop.held().keys(), 4)
    shop.run("deletions", "keep")
    shop.advance(10)

    assert shop.copies() == shop.before
    assert shop.host.list("work.karmada.io/v1alpha2", "ResourceBinding", "shop") == []


def test_rule_14_a_workload_that_is_taken_back_leaves_a_kept_one_its_dependency(fleet, start_daemon):
    shop = Shop(fleet, start_daemon)
    shop.delete_namespace()
    shop.run("deletions", "keep")
    other = {**app("web0"), "metadata": {"name": "other", "namespace": "shop"}}
    shop.host.create_namespace("shop")
    for obj in (shop.settings[0], other, policy(other, clusters=["member1"], propagateDeps=True)):
        shop.host.apply(obj)
    shop.advance(10)

    assert shop.copies().items() > shop.before.items()


def test_rule_14_applying_again_during_a_hold_takes_the_copies_back_and_ends_it(shop):
    shop.delete(shop.policy, *shop.apps, *shop.settings)
    assert shop.is_holding()
    shop.apply()

    assert (shop.copies(), shop.is_holding(), shop.verdicts()) == (shop.before, False, [])
    assert "need attention: 0 of 8" in shop.run("status").stdout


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


@pytest.mark.parametrize("decision", ["confirm", "keep"])
def test_rule_14_a_move_is_confirmed_or_kept_with_its_dependencies(shop, decision):
    shop.place_on("member1")
    rows = table(shop.run("deletions", decision).stdout)[:-1]
    assert {(row["NAME"][:-1], row["CAUSE"]) for row in rows} == {
        ("deployment/web", "Moved"),
        ("configmap/web", "Unneeded"),
    }
    shop.advance(10)

    left = {key: value for key, value in shop.before.items() if decision == "keep" or key[0] == "member1"}
    assert (shop.copies(), shop.is_holding(), shop.verdicts()) == (left, False, [])
    assert len(shop.host.events("default", reason="DeletionsHeld")) == 1
    shop.place_on(*MEMBERS)
    assert shop.copies().items() >= left.items()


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


def test_rule_14_a_hold_ends_on_time_across_a_crash_and_a_second_burst_renews_it(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=8, guard=GUARD | {"window": "10s", "hold": "60s"})
    shop.delete(*shop.apps[:4])
    shop.advance(45)
    shop.delete(*shop.apps[4:])
    shop.advance(20)
    shop.daemon.kill()
    shop.daemon.start()
    shop.advance(30)
    assert shop.copies() == shop.before

    shop.advance(12)
    assert (shop.copies(), shop.is_holding()) == ({}, False)


def test_rule_14_a_hold_that_ran_out_with_no_daemon_spares_what_was_applied_again(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, guard=GUARD | {"window": "10s", "hold": "30s"})
    shop.delete(*shop.apps)
    shop.daemon.stop()
    for obj in shop.apps[1:]:
        shop.host.apply(obj)
    shop.advance(40)
    shop.daemon.start()
    shop.advance(15)

    assert shop.copies() == {key: value for key, value in shop.before.items() if key[2] != "web0"}


def test_rule_14_a_standby_goes_on_holding_with_no_write(shop, start_daemon):
    standby = start_daemon(shop.fleet, wait=False, members=member_entries(shop.fleet.members[:2]), deletionGuard=GUARD)
    shop.delete_namespace()
    audit = shop.fleet.audit()
    shop.daemon.kill()
    shop.agent.restart()
    eventually(lambda: standby.metric("karmadad_held_deletions") == 8)
    shop.advance(10)

    assert (shop.copies(), audit.writes()) == (shop.before, [])


def test_rule_14_a_new_leader_does_not_wait_to_plan_templates_that_went_while_it_stood_by(fleet, start_daemon):
    shop = Shop(fleet, start_daemon)
    start_daemon(fleet, wait=False, members=member_entries(fleet.members[:2]), deletionGuard=GUARD | {"threshold": 1})
    shop.advance(3)
    shop.place_on(*MEMBERS)
    shop.delete(*shop.apps[1:])
    shop.daemon.stop()
    shop.advance(5)
    shop.place_on("member1")

    assert {member for member, _, _ in shop.copies()} == {"member1"}


@pytest.mark.parametrize("writes", [0, 3, 9, 20])
def test_rule_14_a_crash_while_keeping_loses_no_copy(shop, writes):
    shop.delete(*shop.apps)
    crashing = shop.daemon._run.process
    crashing.crash_after("(patch|update|delete) (namespaces|resourcebindings|works)", skip=writes)
    shop.run("deletions", "keep", "--wait", "2s")
    assert not crashing.alive
    shop.daemon.kill()
    shop.daemon.start()
    shop.advance(30)

    assert (shop.copies(), shop.is_holding(), shop.verdicts()) == (shop.before, False, [])


def test_rule_14_a_confirmation_does_not_cover_what_is_deleted_while_the_daemon_is_down(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=8)
    shop.delete(*shop.apps[:4])
    shop.daemon.stop()
    shop.advance(20)
    assert "has yet to act" in shop.run("deletions", "confirm").stderr
    assert "too late" in shop.run("deletions", "keep", code=1).stderr
    shop.delete(*shop.apps[4:])
    shop.daemon.start()
    shop.advance(10)

    assert shop.running() == shop.held().keys() == {"web4", "web5", "web6", "web7"}


def test_rule_14_an_agent_removes_nothing_when_its_works_or_the_record_of_the_hold_are_deleted(shop):
    shop.delete_namespace()
    for work in shop.host.list("work.karmada.io/v1alpha1", "Work", "karmada-es-member3"):
        shop.host.delete(*key_of(work))
    shop.host.patch(*SYSTEM, {"metadata": {"annotations": {wellknown.DELETION_HOLD: "junk"}}})
    shop.advance(10)

    assert (shop.copies(), len(shop.held())) == (shop.before, 4)
    shop.run("deletions", "confirm")
    assert shop.copies() == {}


def test_rule_14_keep_covers_a_removal_that_was_being_reviewed_as_the_hold_ended(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=5)
    shop.delete(*shop.apps[1:])
    with shop.daemon._run.process.delay_reply("get propagationpolicies", 8, times=1):
        shop.delete(shop.apps[0])
        shop.run("deletions", "keep")
    assert not shop.is_holding()
    shop.advance(10)

    assert shop.copies() == shop.before


def test_rule_14_keep_needs_no_member(shop):
    shop.delete_namespace()
    shop.agent.stop()
    with shop.fleet["member1"].stopped():
        shop.run("deletions", "keep")
        assert shop.host.find("v1", "Namespace", "shop") is None
    shop.agent.start()
    shop.advance(30)

    assert shop.copies() == shop.before


def test_rule_14_taking_the_key_away_lets_a_hold_go(shop):
    shop.delete_namespace()
    shop.daemon.configure(deletionGuard=None)
    shop.daemon.restart()
    shop.advance(10)

    assert (shop.copies(), shop.is_holding()) == ({}, False)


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
