"""Workloads go where their pods fit, among the clusters that their policies allow."""

import signal
from pathlib import Path

import pytest
import yaml

from karmadad.core.scheduling.filters import NODE_AUTOSCALING
from tests.harness.api import key_of
from tests.harness.builders import deployment, manifest
from tests.harness.daemon import member_entries
from tests.harness.placement import AGGREGATED, DYNAMIC, TIMEOUT, open_crd
from tests.harness.records import CLUSTER, members_ready
from tests.harness.waiting import eventually

EXAMPLE = Path(__file__).parents[4] / "examples" / "strategy"


def test_replicas_follow_the_room_and_running_ones_count_once(daemon, pool):
    pool.add_nodes(member1=6, member2=12, member3=18)
    weights = DYNAMIC["weightPreference"] | {"staticWeightList": [{"targetCluster": {}, "weight": 1}]}
    pool.place(pool.deployment("web", 12), scheduling=DYNAMIC | {"weightPreference": weights})
    pool.wait_for("web", member1=2, member2=4, member3=6)
    pool.condition("web", "Ready", "True")

    pool.place(pool.deployment("rest", 6, cpu="4"), scheduling=DYNAMIC)
    pool.wait_for("rest", member1=1, member2=2, member3=3)
    pool.scale("web", 6)
    pool.wait_for("web", member1=1, member2=2, member3=3)


def test_aggregated_uses_one_member_and_refuses_pods_that_fit_on_no_node(daemon, pool):
    pool.add_nodes(member1=[64, 64], member2=8, memory="128Gi")
    pool.place(pool.deployment("web", 5, memory="2Gi"), scheduling=AGGREGATED)
    pool.wait_for("web", member1=5)

    pool.place(pool.deployment("huge", 1, cpu="100", memory="200Gi"), scheduling=AGGREGATED)
    pool.host.apply(pool.deployment("web", 5, cpu="100", memory="200Gi"))
    for name in ("huge", "web"):
        refusal = pool.refusal(name)
        assert refusal["reason"] == "Unschedulable"
        assert "are not enough to schedule" in refusal["message"]
        assert "member1: room for 0" in refusal["message"]
        pool.event(name, "ScheduleBindingFailed", "not enough")
    assert (pool.shares("huge"), pool.shares("web")) == ({}, {"member1": 5})
    assert pool.fleet.replicas("huge", pool.namespace) == {}


def test_overflow_takes_what_the_primary_cannot_hold_and_is_emptied_first(daemon, pool):
    pool.add_nodes(member1=4, member2=20)
    overflow = [{"affinityName": "cloud", "clusterNames": ["member2"]}]
    groups = [{"affinityName": "own", "clusterNames": ["member1"], "overflowAffinities": overflow}]
    pool.place(pool.deployment("web", 7), scheduling=DYNAMIC, placement={"clusterAffinities": groups})
    pool.wait_for("web", member1=4, member2=3)
    pool.scale("web", 5)
    pool.wait_for("web", member1=4, member2=1)


def test_replicas_that_fit_nowhere_go_to_a_member_that_adds_nodes(fleet, daemon, pool):
    pool.add_nodes(member1=2)
    pool.place(pool.deployment("web", 5), scheduling=DYNAMIC)
    pool.refusal("web")
    fleet.host.patch(*CLUSTER, "member2", "", {"metadata": {"labels": {NODE_AUTOSCALING: "true"}}})
    pool.wait_for("web", member1=2, member2=3)


def test_the_first_group_with_room_is_used(daemon, pool):
    pool.add_nodes(member1=1, member2=2, member3=9)
    groups = [{"affinityName": f"group{n}", "clusterNames": [f"member{n}"]} for n in (1, 2, 3)]
    pool.place(pool.deployment("web", 2), scheduling=DYNAMIC, placement={"clusterAffinities": groups})
    pool.wait_for("web", member2=2)
    eventually(lambda: pool.binding("web").get("status", {}).get("schedulerObservingAffinityName") == "group2")


def test_workloads_keep_with_or_away_from_their_peers(daemon, pool):
    def place(name, rule, group, **options):
        placement = {"workloadAffinity": {rule: {"groupByLabelKey": "group"}}, "spreadConstraints": [{"maxGroups": 1}]}
        pool.place(deployment(name, pool.namespace, labels={"group": group}), placement=placement, **options)
        return eventually(lambda: pool.binding(name), TIMEOUT) and list(pool.shares(name))

    assert place("db", "affinity", "shop", clusters=["member3"]) == place("web", "affinity", "shop") == ["member3"]
    homes = [place(f"vote{n}", "antiAffinity", "quorum", clusters=["member1", "member2"]) for n in range(3)]
    assert sorted(homes) == [[], ["member1"], ["member2"]]
    assert "same anti-affinity group" in pool.refusal("vote2")["message"]
    pool.host.delete("apps/v1", "Deployment", "vote0", pool.namespace)
    pool.wait_for("vote2", **{homes[0][0]: 1})


@pytest.fixture
def edit_cluster(fleet, daemon):
    """Sets fields of a Cluster's spec, and labels."""

    def edit(name, labels=None, **spec):
        fleet.host.patch(*CLUSTER, name, patch={"metadata": {"labels": labels or {}}, "spec": spec})
        fleet.memory.advance()

    return edit


def test_spreading_by_region_zone_provider_and_label(pool, edit_cluster):
    pool.add_nodes(member1=30, member2=20, member3=10)
    for name, domain in [("member1", "east"), ("member2", "east"), ("member3", "west")]:
        edit_cluster(name, {"rack": domain}, region=domain, zones=[domain], provider=domain)
    two = {"minGroups": 2, "maxGroups": 2}
    rules = {field: {"spreadByField": field} for field in ("region", "zone", "provider")}
    for name, rule in (rules | {"label": {"spreadByLabel": "rack"}}).items():
        constraints = [rule | two, {"spreadByField": "cluster"} | two]
        pool.place(pool.deployment(name, 1), placement={"spreadConstraints": constraints})
        pool.wait_for(name, member1=1, member3=1)
    pool.place(pool.deployment("cluster", 1), placement={"spreadConstraints": [two]})
    pool.wait_for("cluster", member1=1, member2=1)


def test_affinity_by_label_field_and_exclusion(pool, edit_cluster):
    edit_cluster("member1", {"tier": "gold"}, region="east")
    edit_cluster("member2", region="east")
    in_the_east = {"fieldSelector": {"matchExpressions": [{"key": "region", "operator": "In", "values": ["east"]}]}}
    for name, affinity, shares in [
        ("label", {"labelSelector": {"matchLabels": {"tier": "gold"}}}, {"member1": 1}),
        ("field", in_the_east, {"member1": 1, "member2": 1}),
        ("exclusion", in_the_east | {"exclude": ["member1"]}, {"member2": 1}),
    ]:
        pool.place(deployment(name, pool.namespace), placement={"clusterAffinity": affinity})
        pool.wait_for(name, **shares)


def test_a_taint_keeps_out_what_does_not_tolerate_it_until_it_is_lifted(pool, edit_cluster):
    edit_cluster("member1", taints=[{"key": "reserved", "effect": "NoSchedule"}])
    tolerant = {"clusterTolerations": [{"key": "reserved", "operator": "Exists"}]}
    pool.place(deployment("tolerant", pool.namespace), clusters=["member1"], placement=tolerant)
    pool.wait_for("tolerant", member1=1)
    pool.place(deployment("web", pool.namespace), clusters=["member1"])
    assert "1 cluster(s) had untolerated taint {reserved:NoSchedule}" in pool.refusal("web")["message"]
    edit_cluster("member1", taints=None)
    pool.wait_for("web", member1=1)


def test_an_unplaced_object_wakes_when_a_member_gains_its_api(daemon, pool):
    crd = open_crd("latecomer.example.com/v1", "Gadget")
    gadget = manifest("latecomer.example.com/v1", "Gadget", "one", pool.namespace)
    pool.host.install_crds(pool.create(crd) and crd)
    pool.place(gadget)
    assert "3 cluster(s) did not have the API resource" in pool.refusal("one", "Gadget")["message"]
    pool.create(crd, pool.fleet["member2"])
    eventually(lambda: list(pool.fleet.copies(*key_of(gadget))) == ["member2"], TIMEOUT)


def test_the_highest_priority_gets_the_room(daemon, pool):
    pool.add_nodes(member1=1)
    ranks = {"low": 1, "high": 1000, "middle": 10}
    for name, value in ranks.items():
        pool.create(manifest("scheduling.k8s.io/v1", "PriorityClass", f"{pool.namespace}-{name}", value=value))

    def place(name):
        priority = {"priorityClassSource": "KubePriorityClass", "priorityClassName": f"{pool.namespace}-{name}"}
        pool.place(pool.deployment(name, 1), scheduling=DYNAMIC, schedulePriority=priority)

    daemon.stop()
    for name in ranks:
        place(name)
    daemon.start()
    pool.wait_for("high", member1=1)
    assert [pool.refusal(name)["reason"] for name in ("low", "middle")] == ["Unschedulable"] * 2
    assert pool.binding("high")["spec"]["schedulePriority"] == {"priority": 1000}

    pool.add_nodes(member2=1)
    pool.wait_for("middle", member2=1)
    assert pool.shares("low") == {}


FAULTY_STRATEGIES = """
def register(plugins):
    plugins.add_strategy("raises", lambda division: 1 / 0)
    plugins.add_strategy("miscounts", lambda division: {"member1": division.replicas + 1})
"""


def test_the_example_strategy_works_beside_faulty_ones(fleet, start_daemon, pool, tmp_path, monkeypatch):
    (tmp_path / "faulty_strategies.py").write_text(FAULTY_STRATEGIES)
    for directory in (EXAMPLE, tmp_path):
        monkeypatch.syspath_prepend(directory)
    start_daemon(fleet, plugins=["cheapest_first", "faulty_strategies"])
    members_ready(fleet)
    for name, words in [("raises", "ZeroDivisionError"), ("miscounts", "2"), ("absent", "cheapest-first")]:
        pool.place(deployment(name, pool.namespace), scheduling={"strategy": name})
        refusal = pool.refusal(name)
        assert (refusal["reason"], words in refusal["message"]) == ("SchedulerError", True), refusal

    fleet.host.patch(*CLUSTER, "member2", patch={"metadata": {"labels": {"example.com/cost": "1"}}})
    for obj in yaml.safe_load_all((EXAMPLE / "app.yaml").read_text()):
        fleet.host.apply({**obj, "metadata": {**obj["metadata"], "namespace": pool.namespace}})
    pool.wait_for("thrifty", member2=6)


def test_least_utilized_goes_by_live_usage_or_else_by_requests(fleet, start_daemon, pool):
    """All three members have 96 CPUs beside the pool's. The third has no metrics API, and few requests."""
    crd = open_crd("metrics.k8s.io/v1beta1", "NodeMetrics", scope="Cluster", plural="nodes")
    for member, busy in [(fleet["member1"], "32"), (fleet["member2"], "16")]:
        member.install_crds(pool.create(crd, member) and crd)
        for node in member.list("v1", "Node"):
            usage = {"cpu": busy, "memory": "1048576Ki"}
            member.create(manifest("metrics.k8s.io/v1beta1", "NodeMetrics", node["metadata"]["name"], usage=usage))
    start_daemon(fleet)
    scheduling = {"strategy": "LeastUtilized"}
    pool.place(deployment("web", pool.namespace, 6), scheduling=scheduling)
    pool.wait_for("web", member2=2, member3=4)

    pool.add_nodes(member2=9, member3=1)
    pool.place(pool.deployment("capped", 4), scheduling=scheduling)
    pool.wait_for("capped", member2=3, member3=1)


def test_without_the_estimator_room_is_that_of_the_summary(fleet, start_daemon, pool):
    start_daemon(fleet, scheduler={"estimator": False})
    pool.add_nodes(member1=[1, 1], resources={"example.com/dongle": "2"})
    for name in ("a", "b"):
        template = deployment(name, pool.namespace)
        template["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"example.com/dongle": "3"}}
        pool.place(template, scheduling=DYNAMIC)
        eventually(lambda name=name: pool.binding(name), TIMEOUT)
    # No node has 3, but together they have 4.
    assert (pool.shares("a"), pool.shares("b")) == ({"member1": 1}, {})


def test_an_unplaced_workload_wakes_when_a_member_joins(fleet, daemon, pool):
    pool.place(deployment("web", pool.namespace, 2), weights={"newcomer": 1})
    assert pool.refusal("web")["reason"] == "NoClusterFit"

    newcomer = fleet.new_member("newcomer")
    daemon.configure(members=member_entries([*fleet.members, newcomer]))
    daemon.signal(signal.SIGHUP)

    assert eventually(lambda: newcomer.find("apps/v1", "Deployment", "web", pool.namespace))["spec"]["replicas"] == 2
