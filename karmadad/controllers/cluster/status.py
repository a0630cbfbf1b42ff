"""Writes down what the probes of each member found: its identity, its heartbeat and its Cluster's status."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.cluster import ClusterStatus, NodeSummary, ResourceSummary
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.controllers.host import HostApi
from karmadad.controllers.members.running import Members
from karmadad.core import own_trouble
from karmadad.core.clusters import Probe, api_enablements, with_ready
from karmadad.kube.discovery import Served
from karmadad.member.member import IDLE_CUT, RunningMember
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Start, Watch, on_change, on_signal
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority

# Most members serve the same kinds.
_api_enablements = lru_cache(maxsize=64)(api_enablements)


class _Findings(NamedTuple):
    """All that a Cluster's status says of its member. Unchanged parts stay the same objects, so it compares quickly."""

    verdict: Probe | None
    is_answering: bool
    version: str
    served: list[Served]
    broken_groups: frozenset[str]
    failing_watches: dict[str, str]
    loses_connections: bool
    room: tuple[NodeSummary, ResourceSummary] | None  # None until it is known

    @classmethod
    def of(cls, member: RunningMember) -> "_Findings":
        health, capacity = member.health, member.capacity
        return cls(
            health.readiness.verdict,
            health.answering,
            health.version,
            member.discovery.served(),
            member.discovery.broken_groups,
            member.failing_watches,
            member.loses_connections,
            (capacity.node_summary(), capacity.resource_summary()) if capacity.synced.is_set() else None,
        )


@dataclass
class HeartbeatController(Controller[str]):
    """Renews a member's Lease each time that it answers a probe. If we could not ask, it notes that instead."""

    name = "heartbeat"
    start = Start.EARLY

    clusters: Clusters
    members: Members
    heartbeats: Heartbeats
    clock: Clock

    def watches(self) -> Iterable[Watch[str]]:
        yield on_signal(self.members.probed, self._unless_renewed_in_memory)
        yield on_change(self.clusters, lambda cluster: [cluster.metadata.name], when=lambda old, _: old is None)

    async def reconcile(self, key: str, priority: Priority) -> Result:
        member, cluster = self.members.get(key), self.clusters.get(key)
        if member and cluster and (probe := member.health.last):
            if probe.ready:
                await self.heartbeats.renew(cluster, self.clock.precise())
            elif probe.reason in own_trouble.REASONS:
                await self.heartbeats.note_own_trouble(cluster, probe.reason, self.clock.precise())
        return Result.done()

    def _unless_renewed_in_memory(self, name: str) -> list[str]:
        member = self.members.get(name)
        return [] if member and member.health.answering and self.heartbeats.renew_in_memory(name) else [name]


@dataclass
class ClusterStatusController(Controller[str]):
    """Records a member's identity at first contact, and keeps its Cluster's status current."""

    name = "cluster-status"
    start = Start.EARLY

    clusters: Clusters
    members: Members
    host: HostApi
    metrics: Metrics
    clock: Clock

    def __post_init__(self) -> None:
        self._agreed: dict[str, tuple[ClusterStatus, _Findings]] = {}  # by member, the last two that were in step
        self.members.stopped.connect(self._forget)

    def watches(self) -> Iterable[Watch[str]]:
        yield on_signal(self.members.probed, lambda name: [name] if self._has_news(name) else [])
        yield on_signal(self.members.discovered, lambda member: [member.name])
        yield on_signal(self.members.measured, lambda name: [name])  # later changes in room wait for the next probe
        yield on_change(self.clusters, lambda cluster: [cluster.metadata.name], when=lambda old, _: old is None)

    async def reconcile(self, key: str, priority: Priority) -> Result:
        member, cluster = self.members.get(key), self.clusters.get(key)
        if member is None or cluster is None or member.health.readiness.verdict is None:
            return Result.done()
        with self.metrics.cluster_sync_status_duration.labels(key).time():
            if member.identity.id and wellknown.MEMBER_ID not in cluster.metadata.annotations:
                patch = {"metadata": {"annotations": {wellknown.MEMBER_ID: member.identity.id}}}
                cluster = await self.host.patch(self.clusters.informer, cluster.metadata, patch)
            await self.clusters.save_status(cluster, _observed(cluster.status, _Findings.of(member), self.clock.now()))
        return Result.done()

    def _has_news(self, name: str) -> bool:
        """Most probes find nothing new, and a turn in the queue would cost more than this look."""
        member, cluster = self.members.get(name), self.clusters.get(name)
        if member is None or cluster is None:
            return False
        if self.queue.busy or wellknown.MEMBER_ID not in cluster.metadata.annotations:
            return True  # a write that is under way is not in the cache yet
        began, status, found = perf_counter(), cluster.status, _Findings.of(member)
        if self._agreed.get(name) != (status, found) and _observed(status, found, self.clock.now()) != status:
            return True
        self._agreed[name] = status, found
        self.metrics.cluster_sync_status_duration.labels(name).observe(perf_counter() - began)
        return False

    def _forget(self, name: str) -> None:
        self._agreed.pop(name, None)


def _observed(status: ClusterStatus, found: _Findings, now: datetime) -> ClusterStatus:
    verdict = found.verdict
    assert verdict is not None
    stored = conditions.find(status.conditions, conditions.READY)
    updated = status.conditions
    if not (stored and stored.reason == verdict.reason == "ClusterNotReachable"):
        updated = with_ready(updated, *verdict[:3], now)
    if not (verdict.ready and found.is_answering):
        return replace(status, conditions=updated)  # what was last known stays

    if broken := sorted(found.broken_groups):
        complete = False, "Partial", f"discovery fails for {', '.join(broken)}"
    else:
        complete = True, "Complete", "collected complete APIEnablements from the cluster"
    updated = conditions.with_condition(updated, conditions.COMPLETE_API_ENABLEMENTS, *complete, now)
    if failing := found.failing_watches:
        watching = False, "WatchFailing", "; ".join(f"{plural}: {error}" for plural, error in sorted(failing.items()))
    elif found.loses_connections:
        watching = True, own_trouble.IDLE_CONNECTION_CUT, IDLE_CUT
    else:
        watching = True, "Watching", "every watch on the cluster works"
    status = replace(
        status,
        conditions=conditions.with_condition(updated, conditions.WATCHING, *watching, now),
        kubernetes_version=found.version,
        api_enablements=_api_enablements(tuple(served.resource for served in found.served)),
    )
    if found.room is None:
        return status
    nodes, resources = found.room
    return replace(status, node_summary=nodes, resource_summary=resources)
