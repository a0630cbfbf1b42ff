"""What workloads share saves work, and changes neither a decision nor its explanation."""

from datetime import UTC, datetime, timedelta
from random import Random

import anyio
import pytest
from msgspec.structs import replace

from karmadad.config import Config
from karmadad.core.gates import Gates
from karmadad.core.scheduling import attempt, filters
from karmadad.core.scheduling.demand import Demand
from karmadad.core.scheduling.record import SchedulingRecord
from karmadad.core.scheduling.request import Peers, Request
from karmadad.core.scheduling.schedule import schedule
from karmadad.core.scheduling.selection import SelectionPlugins
from karmadad.core.scheduling.summary import SummaryEstimator
from karmadad.core.scheduling.survey import Surveys
from karmadad.member.capacity import Capacity
from karmadad.planner.estimates import Estimates
from tests.harness.scheduling import (
    AGGREGATED,
    CORDON,
    DYNAMIC,
    STATIC,
    Feed,
    binding_spec,
    cluster,
    node_object,
    pod_object,
    shares,
    template_of,
    weighted,
)

pytestmark = pytest.mark.anyio

NOW = datetime(2026, 1, 1, tzinfo=UTC)
NAMES = "abcdefg"
DOWN = {"key": "down", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
GOLD = {"labelSelector": {"matchLabels": {"tier": "gold"}}}
PLACEMENTS = [
    {},
    STATIC,
    DYNAMIC,
    AGGREGATED,
    weighted(a=2, b=1, c=1),
    {**DYNAMIC, "clusterAffinity": GOLD},
    {**DYNAMIC, "clusterTolerations": [{"key": "down", "operator": "Exists", "tolerationSeconds": 30}]},
    {**DYNAMIC, "spreadConstraints": [{"spreadByField": "region", "minGroups": 2, "maxGroups": 2}]},
    {**AGGREGATED, "clusterAffinities": [{"affinityName": "gold", **GOLD}, {"affinityName": "any"}]},
    {**DYNAMIC, "clusterAffinities": [{"affinityName": "x", **GOLD, "overflowAffinities": [{"affinityName": "y"}]}]},
]
PLUGINS = SelectionPlugins(
    {"not-b": lambda _, each: each.metadata.name != "b"}, {"east": lambda _, each: each.spec.region == "east"}
)


class Fleet(Feed):
    """Clusters, nodes, pods, quotas and placements that change at random."""

    def __init__(self, seed):
        super().__init__()
        self.random, self.clusters, self.capacities = Random(seed), {}, {}
        self.estimates = Estimates(Config(), self.capacities.get, lambda *_: None)
        for name in NAMES:
            self.set_cluster(name)

    def set_cluster(self, name):
        pick = self.random.choice
        self.clusters[name] = cluster(
            name,
            pick([0, 10, 10, 40]),
            ready=pick([True] * 6 + [False]),
            labels={"tier": pick(["gold", "tin"])},
            region=pick(["east", "west", ""]),
            taints=pick([[], [], [], [CORDON], [DOWN]]),
            **pick([{}] * 5 + [{"served": {"v1": ["ConfigMap"]}}]),
        )
        self.estimates.cluster_changed(name, self.clusters[name])

    def change(self):
        pick = self.random.choice
        capacity, event = self.capacities.get(name := pick(NAMES)), pick(["MODIFIED", "MODIFIED", "DELETED"])
        match pick(["cluster", "leave", "stop", *["node", "pod", "quota"] * 4]):
            case "cluster":
                self.set_cluster(name)
            case "leave" if len(self.clusters) > 5:
                self.clusters.pop(name, None)
                self.estimates.cluster_changed(name, None)
            case "stop":
                self.capacities.pop(name, None)
            case _ if capacity is None:
                self.capacities[name] = Capacity(self, Gates(), lambda: None)
                self.put(self.capacities[name].nodes, node_object("x", 20))
            case _ if not capacity.synced.is_set():
                capacity.synced.set()
            case "node":
                self.put(capacity.nodes, node_object(pick("xy"), pick([8, 30])), event=event)
            case "pod":
                self.put(capacity.pods, pod_object(pick("pq"), pick("xy"), pick("25")), event=event)
            case "quota":
                metadata = {"namespace": "shop", "name": "pods", "uid": "pods"}
                self.put(capacity.quotas, {"metadata": metadata, "spec": {"hard": {"pods": pick("39")}}}, event=event)

    def request(self, number):
        pick = self.random.choice

        def some():
            return self.random.sample(NAMES, pick([0, 0, 0, 1, 2]))

        spec = binding_spec(
            pick([0, 1, 3, 12]),
            pick(PLACEMENTS),
            dict.fromkeys(some(), 2),
            kind=pick(["Deployment", "Deployment", "ConfigMap"]),
            name=f"web{number}",
            cpu=pick("112"),
            gracefulEvictionTasks=[{"fromCluster": name, "producer": "test", "reason": "Test"} for name in some()],
        )
        spec = replace(spec, resource=replace(spec.resource, namespace=pick(["shop", "lab"]), uid=str(number)))
        return Request(
            template_of(spec),
            spec,
            SchedulingRecord(stuck_on=tuple(some())),
            Peers(pick([None] * 9 + [frozenset("abc")]), frozenset(some())),
            now=NOW + timedelta(seconds=pick([0, 60])),
            selection=pick([None] * 5 + [PLUGINS]),
        )

    def assume(self, request, decision):
        self.estimates.moved(request.spec.resource.ref, request.demand, request.held, shares(decision))


def one_by_one(_request, clusters, *_):
    return set(clusters)


@pytest.mark.parametrize("seed", range(4))
async def test_sharing_equals_asking_every_cluster_afresh(seed, monkeypatch):
    fleet, surveys, reasons = Fleet(seed), Surveys(), set()
    for number in range(200):
        fleet.change()
        request = fleet.request(number)
        shared = schedule(request, fleet.clusters, fleet.estimates, now=NOW, explain=True, surveys=surveys)
        with monkeypatch.context() as patch:
            patch.setattr(attempt, "_singled_out", one_by_one)  # which also leaves nobody to shortlist
            assert shared == schedule(request, fleet.clusters, fleet.estimates, now=NOW, explain=True)
        if number % 4 == 0:
            fleet.assume(request, shared)
        reasons.add(shared.reason)
    assert {"Success", "Unschedulable"} <= reasons


@pytest.mark.parametrize("placement", [DYNAMIC, AGGREGATED])
def test_the_shortlist_changes_no_share(placement, monkeypatch):
    random, names, shortened = Random(0), [f"m{number}" for number in range(14)], 0
    for number in range(150):
        clusters = {name: cluster(name, random.choice([0, 1, 2, 5, 5, 5, 9])) for name in random.sample(names, 14)}
        spec = binding_spec(random.randint(1, 6), placement, dict.fromkeys(random.sample(names, number % 3), 1))
        spec = replace(spec, resource=replace(spec.resource, uid=str(number)))
        request = Request(template_of(spec), spec)
        short = schedule(request, clusters, now=NOW)
        with monkeypatch.context() as patch:
            patch.setattr(attempt, "roomiest", lambda rooms, _: rooms)
            assert short == schedule(request, clusters, now=NOW)
        tried = attempt.Attempt(
            request, request.groups[0], clusters, SummaryEstimator(clusters), estimate=True, shortlist=True
        )
        shortened += len(tried.candidates) < len(clusters)
    assert shortened > 100


def test_a_plugin_in_place_of_a_built_in_strategy_sees_every_cluster():
    clusters, spec = {name: cluster(name, room) for room, name in enumerate(NAMES, 1)}, binding_spec(1, DYNAMIC)
    strategies = {"DynamicWeight": lambda division: {division.candidates[-1].name: 1}}
    assert shares(schedule(Request(template_of(spec), spec), clusters, strategies=strategies)) == {"a": 1}


async def test_room_returns_when_an_assumption_expires(monkeypatch):
    fleet, spec = Fleet(0), binding_spec(3)
    fleet.estimates.cluster_changed("a", cluster("a", 10))
    fleet.estimates.moved(spec.resource.ref, Demand.of(spec), {}, {"a": 3})
    assert fleet.estimates.rooms(["a"], Demand.of(spec)) == {"a": 7}
    with monkeypatch.context() as patch:
        patch.setattr(anyio, "current_time", lambda: float("inf"))
        fleet.estimates.expire()
    assert fleet.estimates.rooms(["a"], Demand.of(spec)) == {"a": 10}


async def test_a_second_workload_examines_only_the_cluster_that_changed(monkeypatch):
    fleet, surveys, asked = Fleet(0), Surveys(), []
    for name in NAMES:
        fleet.clusters[name] = cluster(name)

    def place(name):
        spec = binding_spec(6, DYNAMIC, name=name)
        schedule(Request(template_of(spec), spec), fleet.clusters, fleet.estimates, surveys=surveys)

    place("first")
    fleet.clusters["c"] = cluster("c", 50)
    fleet.estimates.cluster_changed("c", fleet.clusters["c"])
    monkeypatch.setattr(filters, "rejection", lambda _request, _group, each: asked.append(each.metadata.name) or "")
    monkeypatch.setattr(fleet.estimates, "room", lambda name, _demand: asked.append(name) or 50)
    place("second")
    assert asked == ["c", "c"]
