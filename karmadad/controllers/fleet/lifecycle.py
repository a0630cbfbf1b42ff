"""A Cluster from joining to leaving: its finalizer, its execution namespace, its taints, and silence from its agent."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from karmadad.api import conditions, marks, names
from karmadad.api.cluster import Cluster, ClusterTaintPolicy
from karmadad.api.meta import to_object
from karmadad.api.objects import Object
from karmadad.api.resources import CLUSTER, CLUSTER_TAINT_POLICY, NAMESPACE
from karmadad.controllers.fleet.heartbeats import Heartbeats
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.fleet.status import write_status
from karmadad.controllers.host import Host
from karmadad.core import clusters, taints
from karmadad.core.quantity import InvalidQuantity, parse
from karmadad.kube.errors import ApiError, Conflict
from karmadad.runtime import clock
from karmadad.runtime.events import Subject
from karmadad.runtime.informer import as_object
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority, WorkQueue

_RECHECK = 0.5  # while a leaving cluster is being emptied


class ClusterLifecycle:
    def __init__(self, host: Host, fleet: Fleet, heartbeats: Heartbeats, has_copies: Callable[[str], bool]) -> None:
        self.taint_policies = host.informer(CLUSTER_TAINT_POLICY, ClusterTaintPolicy)
        self.namespaces = host.informer_with(NAMESPACE, as_object, metadata_only=True)
        self._host = host
        self._fleet = fleet
        self._heartbeats = heartbeats
        self._has_copies = has_copies
        self._queue: WorkQueue[str] = host.queue("cluster")
        fleet.clusters.subscribe(self._cluster_changed)
        fleet.relisted.connect(self._add_all)
        self.taint_policies.subscribe(lambda *_: self._add_all())
        self.namespaces.subscribe(self._namespace_changed)

    async def run(self) -> None:
        await self._queue.run(self._reconcile)

    def _add_all(self) -> None:
        for cluster in self._fleet.clusters.values():
            self._queue.add(cluster.metadata.name)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _: Priority) -> None:
        if new:
            if old is None or _awaits_agent(old) != _awaits_agent(new):
                self._heartbeats.expect(new.metadata.name)
            _publish(self._host.metrics, new)
            self._queue.add(new.metadata.name)

    def _namespace_changed(self, old: Object | None, new: Object | None, _: Priority) -> None:
        if old and not new and (name := names.cluster_of(old["metadata"]["name"])):
            self._queue.add(name)

    async def _reconcile(self, name: str, _: Priority) -> None:
        cluster = self._fleet.cluster(name)
        if cluster is None:
            return
        if cluster.metadata.deletion_timestamp:
            await self._leave(cluster)
            return
        cluster = await self._mark(cluster)
        await self._report_absence(cluster)
        await self._create_namespace(cluster)

    async def _mark(self, cluster: Cluster) -> Cluster:
        metadata, now = cluster.metadata, clock.now()
        before = metadata.annotations.get(marks.POLICY_TAINTS, "")
        wanted, after = cluster.spec.taints, before
        if self._host.gates.failover:
            owned = {(key, effect) for key, _, effect in (each.rpartition(":") for each in before.split(",") if each)}
            wanted, owned = taints.policy_taints(cluster, self.taint_policies.values(), owned, now)
            after = ",".join(sorted(f"{key}:{effect}" for key, effect in owned))
        # Before its first report a cluster is not tainted, or first placements would race the taint's removal.
        ready = conditions.find(cluster.status.conditions, conditions.READY)
        wanted = taints.automatic_taints(
            wanted, {"True": True, "False": False}.get(ready.status) if ready else True, now
        )
        finalizers = list(dict.fromkeys([*metadata.finalizers, marks.CLUSTER_FINALIZER]))
        if (wanted, after, finalizers) == (cluster.spec.taints, before, metadata.finalizers):
            return cluster
        patch = {
            "metadata": {"finalizers": finalizers, "annotations": {marks.POLICY_TAINTS: after or None}},
            "spec": {"taints": [to_object(taint) for taint in wanted] or None},
        }
        return await self._host.patch(self._fleet.clusters, metadata, patch)

    async def _report_absence(self, cluster: Cluster) -> None:
        """Sets Ready for a cluster that nobody is probing."""
        name = cluster.metadata.name
        status: bool | None
        if name in self._fleet.members:
            return
        if _awaits_agent(cluster):
            remaining = self._heartbeats.grace - self._heartbeats.silent_for(name)
            interval = self._host.config.health.interval
            self._queue.add_after(name, min(remaining, interval) if remaining > 0 else interval)
            ready = conditions.find(cluster.status.conditions, conditions.READY)
            # An agent that says its member is down has said more than its silence does.
            if remaining > 0 or (ready and ready.status != "True"):
                return
            status, reason, why = (
                None,
                "ClusterStatusUnknown" if ready else "ClusterStatusNeverUpdated",
                "the agent is not reporting",
            )
        elif marks.FROM_FILE in cluster.metadata.annotations:
            status, reason, why = (
                None,
                "ClusterNotListed",
                "the member is missing from the config file, and is held as it is",
            )
        else:
            status, reason, why = (
                False,
                "StatusCollectionFailed",
                "no credentials: set spec.secretRef, or list it in the config file",
            )
        updated = conditions.with_condition(
            cluster.status.conditions, conditions.READY, status, reason, why, clock.now()
        )
        await write_status(self._host, self._fleet, cluster, replace(cluster.status, conditions=updated))

    async def _create_namespace(self, cluster: Cluster) -> None:
        name = names.execution_namespace(cluster.metadata.name)
        if self.namespaces.get("", name):
            return
        try:
            body = {"metadata": {"name": name, "labels": {marks.SYSTEM: "true"}}}
            self.namespaces.record(await self._host.client.create(NAMESPACE, body))
        except ApiError as error:
            self._warn(cluster, "CreateExecutionNamespaceFailed", error)
            raise

    async def _leave(self, cluster: Cluster) -> None:
        metadata, name = cluster.metadata, cluster.metadata.name
        if marks.CLUSTER_FINALIZER not in metadata.finalizers:
            return
        if not await self._host.is_being_uninstalled(CLUSTER):
            assert metadata.deletion_timestamp is not None
            patience = (
                self._host.config.timers.leave_timeout - (clock.now() - metadata.deletion_timestamp).total_seconds()
            )
            if patience > 0 and clusters.is_being_emptied(cluster) and self._has_copies(name):
                self._queue.add_after(name, _RECHECK)
                return
            # The Works go with the namespace. Until they have, a member of the same name would take them for its own.
            if await self._remove_namespace(cluster) and patience > 0:
                self._queue.add_after(name, patience)
                return
            self._fleet.dismiss(name)
        await self._host.release(self._fleet.clusters, metadata, [marks.CLUSTER_FINALIZER])

    async def _remove_namespace(self, cluster: Cluster) -> bool:
        """Whether it is still there."""
        name = names.execution_namespace(cluster.metadata.name)
        namespace = self.namespaces.get("", name)
        if namespace and "deletionTimestamp" not in namespace["metadata"]:
            try:
                await self._host.client.delete(NAMESPACE, "", name, uid=namespace["metadata"]["uid"])
            except ApiError as error:
                self._warn(cluster, "RemoveExecutionNamespaceFailed", error)
                raise
        return namespace is not None

    def _warn(self, cluster: Cluster, reason: str, error: ApiError) -> None:
        if not isinstance(error, Conflict):
            self._host.recorder.warning(Subject.of_model(CLUSTER, cluster.metadata), reason, str(error))


def _awaits_agent(cluster: Cluster) -> bool:
    return cluster.spec.sync_mode == "Pull" and marks.UNLISTED not in cluster.metadata.annotations


def _publish(metrics: Metrics, cluster: Cluster) -> None:
    name, nodes, resources = cluster.metadata.name, cluster.status.node_summary, cluster.status.resource_summary
    metrics.cluster_ready_state.labels(name).set(not clusters.silence(cluster))
    if nodes:
        metrics.cluster_node_number.labels(name).set(nodes.total_num)
        metrics.cluster_ready_node_number.labels(name).set(nodes.ready_num)
    if resources is None:
        return
    for gauge, amounts, resource in (
        (metrics.cluster_cpu_allocatable_number, resources.allocatable, "cpu"),
        (metrics.cluster_cpu_allocated_number, resources.allocated, "cpu"),
        (metrics.cluster_memory_allocatable_bytes, resources.allocatable, "memory"),
        (metrics.cluster_memory_allocated_bytes, resources.allocated, "memory"),
        (metrics.cluster_pod_allocatable_number, resources.allocatable, "pods"),
        (metrics.cluster_pod_allocated_number, resources.allocated, "pods"),
    ):
        with suppress(InvalidQuantity):
            gauge.labels(name).set(float(parse(amounts.get(resource, 0))))
