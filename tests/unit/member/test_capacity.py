from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.core.gates import Gates
from karmadad.core.scheduling.demand import Demand, Shape, with_slot
from karmadad.core.scheduling.nodes import Node, NodePool
from karmadad.member.capacity import Capacity
from tests.harness.scheduling import Feed, binding_spec, node_object, pod_object

pytestmark = pytest.mark.anyio


@pytest.fixture
def feed():
    return Feed()


@pytest.fixture
def calls():
    return []


@pytest.fixture
async def capacity(feed, calls):
    capacity = Capacity(feed, Gates(), lambda: calls.append("room"), calls.append)
    capacity.synced.set()
    return capacity


def demand(cpu="1", name="web", requests=None, **needs):
    needs["resourceRequest"] = {"cpu": cpu, **(requests or {})}
    return Demand.of(binding_spec(1, name=name, replicaRequirements=needs))


def quota(hard, used=None, **spec):
    metadata = {"namespace": "shop", "name": "budget", "uid": "budget"}
    return {"metadata": metadata, "spec": {"hard": hard, **spec}, "status": {"hard": hard, "used": used or {}}}


async def test_the_summary_is_made_again_only_after_a_change(capacity, feed):
    feed.put(capacity.nodes, node_object("a", 3))
    first = capacity.resource_summary()
    feed.put(capacity.nodes, node_object("a", 3))
    assert capacity.resource_summary() is first
    feed.put(capacity.pods, pod_object("web-1", "a"))
    assert capacity.resource_summary().allocated["cpu"] == "1"
    feed.put(capacity.nodes, node_object("b", 2))
    assert capacity.resource_summary().allocatable["cpu"] == "5"


async def test_room_is_counted_per_node(capacity, feed):
    tainted = node_object("c", 8, taints=[{"key": "gpu", "effect": "NoSchedule"}], allocatable={"nvidia.com/gpu": 2})
    feed.put(capacity.nodes, node_object("a", 3, labels={"disk": "ssd"}), node_object("b", "1.5"), tainted)
    feed.put(capacity.nodes, node_object("d", 9, unschedulable=True), node_object("e", 9, ready=False))
    tolerant = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
    not_ssd = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "DoesNotExist"}]}]}
    assert capacity.room(demand(2)) == 1
    assert capacity.room(demand(4)) == 0
    assert capacity.room(demand(2, nodeClaim=tolerant)) == 5
    assert capacity.room(demand(1, requests={"nvidia.com/gpu": 1}, nodeClaim=tolerant)) == 2
    assert capacity.room(demand(1, nodeClaim={"nodeSelector": {"disk": "ssd"}})) == 3
    assert capacity.room(demand(1, nodeClaim={"hardNodeAffinity": not_ssd})) == 1
    assert capacity.room(demand("1m")) == 220


async def test_summaries_count_usable_nodes_and_real_pods(capacity, feed):
    feed.put(capacity.pods, pod_object("p", "a", "500m"), pod_object("q", "b"), pod_object("waiting", "", 2))
    feed.put(capacity.nodes, node_object("a", 4), node_object("b", 4, ready=False))
    capacity.promise("key", demand(name="other"), 2, 2)
    assert capacity.room(demand()) == 1
    nodes, summary = capacity.node_summary(), capacity.resource_summary()
    assert (nodes.total_num, nodes.ready_num) == (2, 1)
    assert summary.allocatable == {"cpu": "4", "memory": "64Gi", "pods": "110"}
    assert (summary.allocated, summary.allocating) == ({"cpu": "500m", "pods": "1"}, {"cpu": "2", "pods": "1"})


async def test_promised_pods_count_once(capacity, feed):
    feed.put(capacity.nodes, node_object("a", 4), node_object("b", 4))
    capacity.promise("key", demand(), 3, 3)
    for name in "xyz":
        assert capacity.room(demand()) == 5
        feed.put(capacity.pods, pod_object(name, ""), pod_object(name, "a"))
    assert capacity.room(demand()) == 5
    feed.delete(capacity.pods, pod_object("x", "a"))
    assert capacity.room(demand()) == 6


@pytest.mark.parametrize("nodes", ["aab", "aba", "baa"])
async def test_a_pod_that_takes_the_node_held_for_another_frees_no_room(capacity, feed, nodes):
    feed.put(capacity.nodes, node_object("a", 2), node_object("b", 1))
    for name in "xyz":
        capacity.promise(name, demand(name=name), 1, 1)
    for name, node in zip("xyz", nodes, strict=True):
        assert capacity.room(demand()) == 0
        feed.put(capacity.pods, pod_object(name, node, app=name))
    assert capacity.room(demand()) == 0


async def test_a_workloads_own_pods_make_way_for_their_replacements(capacity, feed):
    feed.put(capacity.nodes, node_object("a", 7))
    feed.put(capacity.pods, pod_object("x", "a", 2), pod_object("y", "a", 2), pod_object("z", "a", 1, app="other"))
    assert capacity.room(demand(3), replacing=demand(2).pods[0][0]) == 2
    assert capacity.room(demand(3)) == 0


async def test_quotas(capacity, feed):
    feed.put(capacity.nodes, node_object("a", 100))
    feed.put(capacity.quotas, quota({"requests.cpu": "10", "pods": "20", "secrets": "0"}, {"requests.cpu": "3"}))
    assert (capacity.room(demand(2)), capacity.room(demand("1m"))) == (3, 20)
    assert capacity.room(demand(2)._replace(namespace="elsewhere")) == 50
    capacity.promise("key", demand(2, name="other"), 2, 2)
    assert capacity.room(demand(2)) == 1
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    feed.put(capacity.quotas, quota({"cpu": "4"}, scopeSelector=scope))
    assert (capacity.room(demand(2)), capacity.room(demand(2, priorityClassName="high"))) == (48, 2)


@pytest.mark.parametrize(("nodes", "sets"), [((4, 2), 1), ((2, 4), 1), ((5, 1), 0)])
async def test_a_set_of_components_needs_a_node_for_each_pod(capacity, feed, nodes, sets):
    feed.put(capacity.nodes, *(node_object(f"n{index}", cpu) for index, cpu in enumerate(nodes)))
    assert capacity.room(Demand("shop", "flink", demand(2).pods + demand(4).pods)) == sets


async def test_only_a_gain_in_room_is_announced(capacity, feed, calls):
    feed.put(capacity.nodes, node_object("a", 4), node_object("a", 4))
    feed.put(capacity.pods, pod_object("x", "a"), pod_object("x", "a", status={"phase": "Running"}))
    assert calls == ["room"]
    feed.delete(capacity.pods, pod_object("x", "a"))
    assert calls == ["room", "room"]


async def test_trouble(capacity, feed, calls):
    def waiting(reason):
        return {"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}

    def deployment(app):
        return {"metadata": {"namespace": "shop", "name": app}, "spec": {"selector": {"matchLabels": {"app": app}}}}

    refused = {"type": "PodScheduled", "reason": "Unschedulable", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    feed.put(capacity.pods, *(pod_object("x", "a", status=waiting(r)) for r in ("ErrImagePull", "ImagePullBackOff")))
    feed.put(capacity.pods, pod_object("y", "", app="big", status={"conditions": [refused]}))
    feed.put(capacity.pods, pod_object("z", "a", app="new", status=waiting("ContainerCreating")))
    assert [capacity.trouble(deployment(app)) for app in ("web", "big", "new")] == [
        "ImagePullBackOff",
        "Unschedulable",
        "",
    ]
    for year, overdue, announced in [(2025, 0, 2), (2026, 1, 3), (2027, 1, 3)]:
        capacity.mark_overdue(datetime(year, 6, 1, tzinfo=UTC))
        assert (capacity.unschedulable(deployment("big")), len(calls)) == (overdue, announced)
    feed.put(capacity.pods, pod_object("x", "a"))
    assert (capacity.trouble(deployment("web")), calls) == ("", ["shop"] * 4)


@given(st.lists(st.tuples(st.sampled_from(["put", "remove", "take"]), st.sampled_from("abc"), st.integers(0, 9))))
def test_cached_room_equals_a_recount(changes):
    pool, sizes, used = NodePool(), {}, dict.fromkeys("abc", 0)
    for change, name, cpu in changes:
        if change == "put":
            sizes[name] = cpu
            pool.put(Node.of(node_object(name, cpu)))
        elif change == "take":
            used[name] += cpu % 3
            pool.take(name, [("cpu", cpu % 3 * 1000)])
        elif sizes.pop(name, None) is not None:
            pool.remove(name)
        size = 1 + cpu % 2
        room = pool.room(Demand("", "", ((Shape(with_slot({"cpu": size * 1000})), 1),)))
        assert room == sum(max(0, sizes[node] - used[node]) // size for node in sizes)
