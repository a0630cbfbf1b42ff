"""FederatedResourceQuotas: static assignments, and the limit for the whole fleet."""

import pytest

from tests.harness.api import key_of
from tests.harness.autoscaling import member_hpa
from tests.harness.builders import deployment, image_of, job, manifest, policy
from tests.harness.commands import Commands
from tests.harness.outages import preferring
from tests.harness.placement import await_apis, open_crd
from tests.harness.policies import override, put, rule
from tests.harness.quotas import ENFORCING, Budget, quota
from tests.harness.records import binding_of, condition
from tests.harness.restarts import ConfiguredApp, configured
from tests.harness.scenarios import FLINK, copies_of, flink
from tests.harness.waiting import consistently, eventually

BY_ROOM = {"replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"}}
PARTS = {"member1": {"cpu": "1"}, "member2": {"cpu": "2"}}


@pytest.fixture
def budget(fleet, namespace):
    return Budget(fleet, namespace)


@pytest.fixture
def enforced(scene, budget):
    scene.start(**ENFORCING)
    return budget


def test_assignments_reach_their_members_and_usage_comes_back(fleet, daemon, budget):
    budget.limit("4", assignments=PARTS | {"elsewhere": {"cpu": "1"}})
    budget.run("web", 9)
    eventually(lambda: budget.assigned() == PARTS and budget.running("web") == 9)  # the gate is off
    for member, used in {"member1": "250m", "member2": "1500m"}.items():
        status = {"status": {"hard": PARTS[member], "used": {"cpu": used}}}
        fleet[member].patch("v1", "ResourceQuota", "budget", budget.namespace, status, subresource="status")
    eventually(lambda: budget.used() == "1750m")
    stored = budget.stored()
    assert stored["status"]["aggregatedStatus"][1] == {"clusterName": "member2", **status["status"]}
    assert condition(stored, "Enforced")["reason"] == "GateOff"
    assert condition(stored, "Assigned")["message"] == "elsewhere: it is not in the fleet"

    budget.limit("2", assignments={"member2": {"cpu": "3"}})
    eventually(lambda: condition(budget.stored(), "Assigned")["reason"] == "InvalidAssignments")
    assert budget.assigned() == PARTS
    budget.limit("3", assignments={"member2": {"cpu": "3"}})
    eventually(lambda: budget.assigned() == {"member2": {"cpu": "3"}})
    budget.limit("3")
    eventually(lambda: not budget.assigned() and not budget.stored()["metadata"].get("finalizers"))
    budget.limit("4", assignments=PARTS)
    eventually(lambda: budget.assigned() == PARTS)
    fleet.host.delete(*key_of(stored))
    eventually(lambda: not budget.assigned() and not fleet.host.find(*key_of(stored)))


def test_rule_02_removing_the_definition_of_quotas_leaves_the_members_theirs(fleet, daemon, budget):
    stored = budget.limit("4", assignments=PARTS)
    eventually(lambda: budget.assigned() == PARTS)
    name = "federatedresourcequotas.policy.karmada.io"
    fleet.host.delete("apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
    eventually(lambda: not fleet.host.find(*key_of(stored)))
    consistently(lambda: budget.assigned() == PARTS, 5)


def test_a_refused_workload_keeps_its_placement_and_goes_on_when_there_is_room(fleet, scene, enforced):
    enforced.limit("10")
    enforced.run("old", 6)
    enforced.run("web", 8, "500m")
    eventually(lambda: enforced.used() == "10" and enforced.running("web") == 8)
    enforced.write("web", 9, "500m", image="web:2")
    expected = f"FederatedResourceQuota {enforced.namespace}/budget would be exceeded by 500m cpu (10500m of 10)"
    assert eventually(lambda: enforced.refusal("web")) == expected
    eventually(lambda: image_of(scene.copy("web", "member1")) == "web:2")
    assert scene.replicas("web") == {"member1": 4, "member2": 4}
    assert eventually(lambda: scene.events("web", "ScheduleBindingFailed")) == [expected]

    consistently(lambda: enforced.refusal("web"), 3)
    audit = fleet.audit()
    scene.daemon.restart()
    consistently(lambda: audit.writes() == [], 5)
    enforced.write("old", 5)
    eventually(lambda: enforced.running("web") == 9 and enforced.used() == "9500m" and not enforced.refusal("web"))

    enforced.limit("4")
    enforced.write("old", 3)
    eventually(lambda: enforced.running("old") == 3 and enforced.used() == "7500m")


def test_a_refused_scale_up_keeps_no_duplicated_copy_from_moving_or_going(fleet, enforced, namespace):
    enforced.limit("4")
    enforced.run("web", 2, clusters=["member1", "member2"])
    eventually(lambda: enforced.running("web") == 4)
    for clusters in (["member2", "member3"], ["member3"]):
        enforced.run("web", 5, clusters=clusters)
        eventually(lambda clusters=clusters: fleet.replicas("web", namespace) == dict.fromkeys(clusters, 2))
    eventually(lambda: enforced.used() == "2" and "(5 of 4)" in enforced.refusal("web"))
    enforced.limit("5")
    eventually(lambda: enforced.running("web") == 5)


def test_placements_at_the_same_time_do_not_overshoot(fleet, scene, enforced):
    process, names = scene.daemon.process, [f"web{index}" for index in range(6)]
    with process.hold_watches("federatedresourcequotas"), process.delay("create resourcebindings", 1):
        enforced.limit("5")
        for name in names:
            enforced.run(name, 2)
        eventually(lambda: sum(map(bool, map(enforced.refusal, names))) == 4)
    assert sorted(map(enforced.running, names)) == [0, 0, 0, 0, 2, 2]


def test_freed_room_goes_to_the_highest_priority(fleet, enforced):
    fleet.host.apply(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100))
    enforced.limit("1")
    enforced.run("low", 2)
    eventually(lambda: enforced.refusal("low"))
    enforced.run("high", 2, schedulePriority={"priorityClassSource": "KubePriorityClass", "priorityClassName": "high"})
    eventually(lambda: enforced.refusal("high"))
    enforced.limit("3")
    eventually(lambda: enforced.running("high") == 2 and "by 1 cpu (4 of 3)" in enforced.refusal("low"))
    fleet.host.delete(*key_of(enforced.stored()))
    eventually(lambda: enforced.running("low") == 2)


@pytest.mark.parametrize("divided", [True, False])
def test_failover_is_not_blocked_by_a_full_quota_and_nobody_takes_its_room(scene, enforced, divided):
    """The workload has asked for more and larger pods, and gets neither on its new cluster."""
    spread = {"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 2, "maxGroups": 2}]}
    groups = [
        {"affinityName": "first", "clusterNames": ["member1", "member2"]},
        {"affinityName": "second", "clusterNames": ["member2", "member3"]},
    ]
    dividing = {"replicaScheduling": {"replicaSchedulingType": "Divided"}, "clusterAffinities": groups}
    enforced.limit("4")
    template = enforced.write("web", 4 if divided else 2)
    scene.host.apply(policy(template, placement=dividing if divided else spread, failover={"cluster": {}}))
    scene.await_ready("web")
    before = scene.replicas("web")
    enforced.run("waiting", 1)
    enforced.write("web", 6, "2")
    eventually(lambda: enforced.refusal("web") and enforced.refusal("waiting"))
    lost = min(before)
    scene.drain(lost)
    eventually(lambda: lost not in scene.replicas("web") and not scene.tasks("web"))
    assert (enforced.running("web"), enforced.running("waiting"), enforced.used()) == (4, 0, "4")
    assert set(enforced.requests("web").values()) == {"1"}


def test_a_drain_and_its_preview_move_only_what_was_granted(scene, enforced, namespace):
    run = Commands(scene.daemon, namespace)
    enforced.limit("4")
    enforced.run("web", 4, placement={"replicaScheduling": BY_ROOM})
    scene.await_ready("web")
    before = scene.replicas("web")
    enforced.write("web", 150)  # more than one member has room for
    eventually(lambda: enforced.refusal("web"))
    assert "member2=4" in run("drain", "member1", "--dry-run", namespaced=False).stdout
    run("drain", "member1", "--wait", namespaced=False)
    assert scene.replicas("web") == {"member2": 4}
    run("undrain", "member1", namespaced=False)
    eventually(lambda: scene.replicas("web") == before)


def test_a_new_cluster_gets_the_pods_that_were_granted(scene, enforced):
    enforced.limit("2")
    scene.host.apply(policy(enforced.write("web", 2), placement=preferring("member1", "member2")))
    scene.await_ready("web")
    enforced.write("web", 2, "3", image="web:2")
    eventually(lambda: "by 4 cpu (6 of 2)" in enforced.refusal("web"))
    scene.drain("member1")
    eventually(lambda: enforced.requests("web") == {"member2": "1"})
    assert image_of(scene.copy("web", "member2")) != "web:2"
    enforced.write("web", 1, "3", image="web:2")
    eventually(lambda: enforced.running("web") == 1 and "(3 of 2)" in enforced.refusal("web"))
    enforced.limit("3")
    eventually(lambda: enforced.requests("web") == {"member2": "3"} and enforced.used() == "3")


def test_a_new_cluster_does_not_get_the_restart_of_the_copy_that_it_is_made_from(fleet, scene, enforced, namespace):
    app = ConfiguredApp(fleet, namespace)
    app.web, larger = (configured(deployment("web", namespace, 2, requests={"cpu": cpu})) for cpu in "13")
    enforced.limit("2")
    app.deploy(placement=preferring("member1", "member2"))
    app.host.apply(app.settings("second"))
    eventually(lambda: app.restarted() == {"member1"})
    app.host.apply(larger)
    eventually(lambda: enforced.refusal("web"))
    scene.drain("member1")
    eventually(lambda: enforced.requests("web") == {"member2": "1"})
    first = scene.copy("web", "member2")["spec"]

    app.host.apply(app.web)
    eventually(lambda: not enforced.refusal("web"))

    consistently(lambda: scene.copy("web", "member2")["spec"] == first, 2)


def test_a_rollout_of_larger_pods_waits_for_room_and_scaling_goes_on_in_its_middle(scene, enforced):
    stages = [{"name": "canary", "clusters": {"clusterNames": ["member1"]}, "soakSeconds": 3600}]
    enforced.limit("6")
    enforced.run("web", 2, rollout={"stages": [{**stages[0], "soakSeconds": 0}]})
    scene.await_ready("web")
    eventually(lambda: condition(scene.binding("web"), "RolledOut").get("status") == "True")
    enforced.run("web", 2, rollout={"stages": stages})
    enforced.write("web", 2, "4")
    eventually(lambda: enforced.refusal("web"))
    assert enforced.requests("web") == {"member1": "1", "member2": "1"}
    enforced.limit("16")
    eventually(lambda: enforced.requests("web") == {"member1": "4", "member2": "1"} and enforced.used() == "8")
    enforced.write("web", 4, "4")
    eventually(lambda: scene.replicas("web") == {"member1": 2, "member2": 2} and enforced.used() == "16")
    assert enforced.requests("web") == {"member1": "4", "member2": "1"}


def test_an_edit_that_no_share_can_undo_is_held(fleet, enforced):
    for member in fleet.members:
        member.runs_pods = False
    fleet.host.apply(quota(enforced.namespace, {"pods": 2}))
    template = job("batch", enforced.namespace, 9, parallelism=2)
    fleet.host.apply(template)
    fleet.host.apply(policy(template, clusters=["member1"]))

    def parallelism():
        return fleet["member1"].get(*key_of(template))["spec"]["parallelism"]

    eventually(lambda: parallelism() == 2)
    fleet.host.patch(*key_of(template), {"spec": {"parallelism": 3}})
    consistently(lambda: parallelism() == 2, 3)
    fleet.host.apply(quota(enforced.namespace, {"pods": 3}))
    eventually(lambda: parallelism() == 3)


def test_what_a_members_autoscaler_adds_is_charged_and_not_refused(fleet, enforced):
    enforced.limit("2")
    template = enforced.write("web", 2)
    fleet.host.apply(member_hpa(template))
    fleet.host.apply(policy(template, member_hpa(template), weights={"member1": 1}))
    eventually(lambda: "retain-replicas" in str(fleet["member1"].get(*key_of(template))))
    fleet["member1"].patch(*key_of(template), {"spec": {"replicas": 5}})
    eventually(lambda: enforced.used() == "5" and fleet.host.get(*key_of(template))["spec"]["replicas"] == 5)
    assert not enforced.refusal("web")


def test_a_deleted_binding_keeps_its_room(scene, enforced):
    enforced.limit("2")
    enforced.run("web", 2)
    scene.await_ready("web")
    enforced.run("waiting", 2)
    eventually(lambda: enforced.refusal("waiting"))
    scene.host.delete(*key_of(scene.binding("web")))
    consistently(lambda: (enforced.running("web"), enforced.running("waiting")) == (2, 0), 5)


def test_components_that_grow_past_the_limit_do_not_reach_the_member(fleet, enforced, pool):
    for cluster in fleet.clusters:
        cluster.install_crds(open_crd(*FLINK))
    await_apis(fleet.host, "member1", FLINK)
    enforced.limit("6")
    small = flink(pool, "stream")
    del small["spec"]["podTemplate"]
    fleet.host.apply(small)
    fleet.host.apply(policy(small, clusters=["member1"]))
    eventually(lambda: enforced.used() == "5" and copies_of(pool, small))
    fleet.host.patch(*key_of(small), {"spec": {"taskManager": {"replicas": 3}}})
    consistently(lambda: copies_of(pool, small) == {"member1": small["spec"]}, 3)
    assert "(7 of 6)" in condition(binding_of(fleet.host, small), "Scheduled")["message"]
    enforced.limit("7")
    eventually(lambda: copies_of(pool, small)["member1"]["taskManager"]["replicas"] == 3)


def test_with_every_copy_overridden_a_failover_still_goes_ahead(scene, enforced):
    """The quota comes after the workload, and is too small for it from the start."""
    template = enforced.write("web", 2)
    scene.host.apply(override(template, rule(plaintext=put("/spec/paused", False))))
    scene.host.apply(policy(template, placement=preferring("member1", "member2")))
    scene.await_ready("web")
    enforced.limit("1")
    enforced.write("web", 2, "3")
    eventually(lambda: enforced.refusal("web"))
    scene.drain("member1")
    eventually(lambda: enforced.requests("web") == {"member2": "3"})


def test_a_refused_scale_up_does_not_hold_up_the_rollout_of_a_policy(scene, enforced):
    canary = {"name": "canary", "clusters": {"clusterNames": ["member1"]}}
    enforced.limit("2")
    enforced.run("web", 2, rollout={"scope": "Policy", "stages": [canary]})
    scene.await_ready("web")
    enforced.write("web", 4, image="web:2")
    eventually(lambda: image_of(scene.copy("web", "member2")) == "web:2")
    assert enforced.refusal("web") and enforced.running("web") == 2
    enforced.write("web", 2, "2", image="web:3")
    consistently(lambda: set(enforced.requests("web").values()) == {"1"}, 15)
    enforced.limit("4")
    eventually(lambda: enforced.requests("web") == {"member1": "2", "member2": "2"} and enforced.used() == "4")


def test_a_whole_jobs_parallelism_waits_for_room_and_its_copy_stays(fleet, enforced):
    batch = job("batch", enforced.namespace, 3, parallelism=1)

    def copies():
        found = fleet.copies(*key_of(batch)).items()
        return {member: (copy["metadata"]["uid"], copy["spec"]["parallelism"]) for member, copy in found}

    fleet.host.apply(quota(enforced.namespace, {"pods": "2"}))
    fleet.host.apply(policy(fleet.host.apply(batch), clusters=["member1"]))
    uid, _ = eventually(copies)["member1"]
    fleet.host.apply(job("batch", enforced.namespace, 3))
    eventually(lambda: condition(binding_of(fleet.host, batch), "Scheduled").get("reason") == "QuotaExceeded")
    consistently(lambda: copies() == {"member1": (uid, 1)}, 2)
    fleet.host.apply(quota(enforced.namespace, {"pods": "3"}))
    eventually(lambda: copies() == {"member1": (uid, 3)})
