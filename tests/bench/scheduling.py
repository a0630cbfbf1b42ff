"""Scheduling decisions per second, by fleet size. The members' caches are filled in memory; no API server runs."""

import time
from functools import partial

import anyio

from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.meta import decode
from karmadad.config import Config
from karmadad.controllers.scheduling.scheduler import Scheduler
from karmadad.member.capacity import Capacity
from karmadad.runtime.informer import Informer
from karmadad.runtime.metrics import Metrics
from tests.harness.scheduling import DYNAMIC, Feed, binding_spec, cluster_object, node_object, template_of

# Members, and nodes in each. The last shows that the number of nodes does not matter.
FLEETS = [(10, 100), (100, 100), (1000, 100), (10, 2000)]


def measure(seconds=2.0):
    """A row per fleet: first placements of 6 replicas by dynamic weight over all members."""
    return [
        {"members": members, "nodes": nodes, "decisions_per_second": rate(members, nodes, seconds)}
        for members, nodes in FLEETS
    ]


def rate(members, nodes, seconds=2.0, *, replicas=6, shapes=1):
    """Decisions per second of CPU. The workloads take turns with that many shapes, of which different numbers fit."""
    return anyio.run(_rate, members, nodes, seconds, replicas, shapes)


async def _rate(members, nodes, seconds, replicas, shapes):
    config, feed = Config(), Feed()
    clusters = Informer(feed, CLUSTER, partial(decode, model=Cluster))
    node_objects = [node_object(f"node{index}", 64) for index in range(nodes)]
    capacities = {}
    for index in range(members):
        feed.put(clusters, cluster_object(f"member{index}", syncMode="Push"))
        capacity = capacities[f"member{index}"] = Capacity(feed, config.gates, lambda: None)
        feed.put(capacity.nodes, *node_objects)
        capacity.synced.set()
    clusters.synced.set()
    scheduler = Scheduler(config, {}, Metrics(), clusters, capacities.get, lambda key, delay: None)

    async def place(number):
        spec = binding_spec(replicas, DYNAMIC, name=f"web{number}", cpu=f"{600 + 100 * (number % shapes)}m")
        verdict = await scheduler.place(spec.resource.ref, template_of(spec), spec, None)
        assert verdict.reason == "Success", verdict.message

    for number in range(-shapes, 0):  # the first sight of a pod shape visits every node
        await place(number)
    most = members * nodes * 40 // replicas  # stop before the nodes are full
    count, began = 0, time.process_time()
    while time.process_time() - began < seconds and count < most:
        count += 1
        await place(count)
    return count / (time.process_time() - began)
