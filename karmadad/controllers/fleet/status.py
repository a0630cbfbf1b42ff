"""Writes down what the probes of each member found: its identity, its heartbeat and its Cluster's status."""

from datetime import datetime

from msgspec.structs import replace

from karmadad.api import conditions, marks
from karmadad.api.cluster import Cluster, ClusterStatus
from karmadad.api.meta import to_object
from karmadad.api.resources import CLUSTER
from karmadad.controllers.fleet.heartbeats import Heartbeats
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.host import Host
from karmadad.core.clusters import api_enablements
from karmadad.member.member import Member
from karmadad.runtime import clock
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.runtime.tasks import run_all


class ClusterReporter:
    def __init__(self, host: Host, fleet: Fleet, heartbeats: Heartbeats) -> None:
        self._host = host
        self._fleet = fleet
        self._heartbeats = heartbeats
        self._statuses: WorkQueue[str] = host.queue("cluster-status")
        self._beats: WorkQueue[str] = host.queue("heartbeat")
        self._measured: set[str] = set()
        fleet.started.connect(self._member_started)
        fleet.probed.connect(self._add)
        fleet.capacity_changed.connect(self._capacity_changed)
        fleet.clusters.subscribe(lambda old, new, _: self._add(new.metadata.name) if new and not old else None)

    async def run(self) -> None:
        await run_all(lambda: self._statuses.run(self._report), lambda: self._beats.run(self._beat))

    def _add(self, name: str) -> None:
        self._statuses.add(name)
        self._beats.add(name)

    def _member_started(self, member: Member) -> None:
        self._measured.discard(member.name)
        member.discovery.subscribe(lambda: self._statuses.add(member.name))

    def _capacity_changed(self, name: str) -> None:
        # Only the first measure is worth a write of its own. Pod churn waits for the next probe.
        if name not in self._measured:
            self._measured.add(name)
            self._statuses.add(name)

    async def _beat(self, name: str, _: Priority) -> None:
        member, cluster = self._fleet.members.get(name), self._fleet.cluster(name)
        if member and cluster and member.health.answering:
            await self._heartbeats.leases.synced.wait()
            await self._heartbeats.renew(cluster)

    async def _report(self, name: str, _: Priority) -> None:
        member, cluster = self._fleet.members.get(name), self._fleet.cluster(name)
        if member is None or cluster is None or member.health.readiness.verdict is None:
            return
        with self._host.metrics.cluster_sync_status_duration.labels(name).time():
            if member.identity.id and marks.MEMBER_ID not in cluster.metadata.annotations:
                patch = {"metadata": {"annotations": {marks.MEMBER_ID: member.identity.id}}}
                cluster = await self._host.patch(self._fleet.clusters, cluster.metadata, patch)
            await write_status(self._host, self._fleet, cluster, _observed(cluster.status, member, clock.now()))


async def write_status(host: Host, fleet: Fleet, cluster: Cluster, status: ClusterStatus) -> None:
    if status != cluster.status:
        body = to_object(replace(cluster, status=status))
        fleet.clusters.record(await host.client.replace(CLUSTER, body, subresource="status"))


def _observed(status: ClusterStatus, member: Member, now: datetime) -> ClusterStatus:
    verdict = member.health.readiness.verdict
    assert verdict is not None
    stored = conditions.find(status.conditions, conditions.READY)
    updated = status.conditions
    if not (stored and stored.reason == verdict.reason == "ClusterNotReachable"):
        updated = conditions.with_condition(updated, conditions.READY, *verdict[:3], now)
    if not (verdict.ready and member.health.answering):
        return replace(status, conditions=updated)  # what was last known stays

    if broken := sorted(member.discovery.broken_groups):
        complete = False, "Partial", f"discovery fails for {', '.join(broken)}"
    else:
        complete = True, "Complete", "collected complete APIEnablements from the cluster"
    updated = conditions.with_condition(updated, conditions.COMPLETE_API_ENABLEMENTS, *complete, now)
    if failing := member.failing_watches:
        watching = False, "WatchFailing", "; ".join(f"{plural}: {error}" for plural, error in sorted(failing.items()))
    else:
        watching = True, "Watching", "every watch on the cluster works"
    status = replace(
        status,
        conditions=conditions.with_condition(updated, conditions.WATCHING, *watching, now),
        kubernetes_version=member.health.version,
        api_enablements=api_enablements(served.resource for served in member.discovery.served()),
    )
    if not member.capacity.synced.is_set():
        return status
    return replace(
        status, node_summary=member.capacity.node_summary(), resource_summary=member.capacity.resource_summary()
    )
