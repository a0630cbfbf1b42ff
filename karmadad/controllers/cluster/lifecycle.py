"""A Cluster from joining to leaving: its finalizer, its execution namespace, and its taints."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import anyio
from msgspec.structs import replace

from karmadad.api import conditions, names, wellknown
from karmadad.api.cluster import CLUSTER, CLUSTER_TAINT_POLICY, Cluster, ClusterTaintPolicy
from karmadad.api.meta import to_object
from karmadad.api.objects import Object
from karmadad.api.resources import NAMESPACE
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.controllers.caches.works import Works
from karmadad.controllers.host import HostApi
from karmadad.controllers.members.running import Members
from karmadad.controllers.tracker import CopyTracker
from karmadad.core import clusters, own_trouble
from karmadad.core.failover import taints
from karmadad.core.failover.outages import failover_problem
from karmadad.kube.errors import ApiError, Conflict
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Cache, Controller, Result, Start, Watch, on_change, on_signal
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority

_RECHECK = 0.5  # while a leaving cluster is being emptied
_SAID_OF_SILENCE = ("", "ClusterStatusUnknown", own_trouble.AGENT_CANNOT_REPORT, own_trouble.GATEWAY_FAILED)
_log = get_logger(__name__)


class LifecycleInputs(Cache):
    """The ClusterTaintPolicies, and the host's namespaces."""

    needed_by = Start.SYNCED

    def __init__(self, host: HostApi) -> None:
        self.taint_policies = host.informer(CLUSTER_TAINT_POLICY, ClusterTaintPolicy)
        self.namespaces = host.informer_with(NAMESPACE, as_object, metadata_only=True)

    def informers(self) -> Iterable[Informer[Any]]:
        return self.taint_policies, self.namespaces


@dataclass
class ClusterLifecycle(Controller[str]):
    """Prepares the host for a member that joins, taints it while it is not ready, and cleans up when it leaves."""

    name = "cluster"

    clusters: Clusters
    inputs: LifecycleInputs
    heartbeats: Heartbeats
    members: Members
    bindings: Bindings
    works: Works
    tracker: CopyTracker
    host: HostApi
    recorder: Recorder
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self._warned: dict[str, str] = {}  # by cluster, what was last said of its annotation

    def watches(self) -> Iterable[Watch[str]]:
        yield on_change(self.clusters, lambda cluster: [cluster.metadata.name])
        yield on_change(self.inputs.taint_policies, lambda _: self.clusters.names())
        yield on_change(self.inputs.namespaces, _owner, when=lambda _, new: new is None)
        yield on_signal(self.clusters.listing_changed, self.clusters.names)

    async def reconcile(self, key: str, priority: Priority) -> Result:
        cluster = self.clusters.get(key)
        if cluster is None:
            return Result.done()
        if cluster.metadata.deletion_timestamp:
            return await self._finalize(cluster)
        cluster = await self._update_taints(cluster)
        self._check_failover_annotation(cluster)
        remaining, interval = self.heartbeats.grace - self.heartbeats.report_age(key), self.config.health.interval
        await self._report_unprobed(cluster)
        await self._create_namespace(cluster)
        if clusters.has_agent(cluster):  # an agent that stops causes no event
            # A moment past the end of the grace period, as rounding could leave a remainder too small to wait for.
            return Result.requeue_after(min(remaining + 0.001, interval) if remaining > 0 else interval)
        return Result.done()

    def _check_failover_annotation(self, cluster: Cluster) -> None:
        name, problem = cluster.metadata.name, failover_problem(cluster)
        if problem not in (self._warned.pop(name, ""), ""):
            self.recorder.warning(Subject.of_model(CLUSTER, cluster.metadata), "InvalidObject", problem)
        if problem:
            self._warned[name] = problem

    async def _update_taints(self, cluster: Cluster) -> Cluster:
        metadata, now = cluster.metadata, self.clock.now()
        before = metadata.annotations.get(wellknown.POLICY_TAINTS, "")
        wanted, after = cluster.spec.taints, before
        if self.config.gates.failover:
            owned = {(key, effect) for key, _, effect in (each.rpartition(":") for each in before.split(",") if each)}
            wanted, owned = taints.policy_taints(cluster, self.inputs.taint_policies.values(), owned, now)
            after = ",".join(sorted(f"{key}:{effect}" for key, effect in owned))
        # Before its first report a cluster is not tainted, or first placements would race the taint's removal. Nor is
        # it for our own trouble. Either way it gets no new replicas, as it is not ready.
        ready = conditions.find(cluster.status.conditions, conditions.READY)
        status = ready.status if ready and not own_trouble.affects(cluster) else "True"
        wanted = taints.automatic_taints(wanted, {"True": True, "False": False}.get(status), now)
        finalizers = list(dict.fromkeys([*metadata.finalizers, wellknown.CLUSTER_FINALIZER]))
        if (wanted, after, finalizers) == (cluster.spec.taints, before, metadata.finalizers):
            return cluster
        patch = {
            "metadata": {"finalizers": finalizers, "annotations": {wellknown.POLICY_TAINTS: after or None}},
            "spec": {"taints": [to_object(taint) for taint in wanted] or None},
        }
        return await self.host.patch(self.clusters.informer, metadata, patch)

    async def _report_unprobed(self, cluster: Cluster) -> None:
        """Sets the Ready condition of a cluster that nobody is probing."""
        status: bool | None = None
        if self.members.get(cluster.metadata.name):
            return
        if clusters.has_agent(cluster):
            if not (silence := await self._why_agent_is_silent(cluster)):
                return
            reason, why = silence
        elif wellknown.FROM_FILE in cluster.metadata.annotations:
            reason, why = "ClusterNotListed", "the member is missing from the config file, and is held as it is"
        else:
            status, reason = False, own_trouble.CREDENTIALS_FAILED
            why = "no credentials: set spec.secretRef, or list it in the config file"
        updated = clusters.with_ready(cluster.status.conditions, status, reason, why, self.clock.now())
        await self.clusters.save_status(cluster, replace(cluster.status, conditions=updated))

    async def _why_agent_is_silent(self, cluster: Cluster) -> tuple[str, str] | None:
        """The reason and message for the Ready condition, or None if it is to stay as it is."""
        name, heartbeats, stored = cluster.metadata.name, self.heartbeats, clusters.unready_reason(cluster)
        is_new = conditions.find(cluster.status.conditions, conditions.READY) is None
        # If the agent has reported its member as down, that reason is the more useful one. Its own trouble is no
        # excuse once it has stopped telling of it.
        is_ours_to_say = stored in _SAID_OF_SILENCE or (
            own_trouble.affects(cluster) and heartbeats.has_told_of_trouble(name)
        )
        if heartbeats.report_age(name) < heartbeats.grace or not (is_new or is_ours_to_say):
            return None
        if stored != "ClusterStatusUnknown" and not await heartbeats.confirm_silence(name):
            return None
        if heartbeats.has_mute_agent(cluster):
            message = "the agent runs, but its reports do not arrive; see its log, and whether the host throttles it"
            if stored != own_trouble.AGENT_CANNOT_REPORT:
                _log.warning(message, cluster=name, reason=own_trouble.AGENT_CANNOT_REPORT)
            return own_trouble.AGENT_CANNOT_REPORT, message
        if heartbeats.has_live_agent(cluster):
            return None  # with short timers, it takes another renewal of its lease to tell
        # A member that fell silent while the gateway worked stays lost, whatever becomes of the gateway.
        if stored != "ClusterStatusUnknown" and (fault := await heartbeats.gateway_fault(name)):
            message = f"the agent is silent, and may depend on the gateway, which has failed: {fault}"
            if stored != own_trouble.GATEWAY_FAILED:
                _log.warning(message, cluster=name, reason=own_trouble.GATEWAY_FAILED)
            return own_trouble.GATEWAY_FAILED, message
        if heartbeats.report_age(name) < heartbeats.grace:
            return None  # it has reported while the gateway was being checked
        return "ClusterStatusNeverUpdated" if is_new else "ClusterStatusUnknown", "the agent is not reporting"

    async def _create_namespace(self, cluster: Cluster) -> None:
        name = names.execution_namespace(cluster.metadata.name)
        if self.inputs.namespaces.get("", name):
            return
        try:
            body = {"metadata": {"name": name, "labels": {wellknown.SYSTEM: "true"}}}
            self.inputs.namespaces.record(await self.host.client.create(NAMESPACE, body))
        except ApiError as error:
            self._warn(cluster, "CreateExecutionNamespaceFailed", error)
            raise

    async def _finalize(self, cluster: Cluster) -> Result:
        metadata, name = cluster.metadata, cluster.metadata.name
        if wellknown.CLUSTER_FINALIZER not in metadata.finalizers:
            return Result.done()
        if not await self.host.is_being_uninstalled(CLUSTER):
            # A Cluster that went with an earlier CRD may still be cached, and must not pass for one that is unjoined.
            await self.clusters.informer.catch_up(anyio.current_time())
            if (current := self.clusters.get(name)) is None or current.metadata.uid != metadata.uid:
                return Result.done()
            assert metadata.deletion_timestamp is not None
            time_left = self.config.timers.leave_timeout + self.clock.until(metadata.deletion_timestamp)
            if clusters.is_being_emptied(cluster):
                if not self._has_copies(name):
                    metadata = (await self._mark_emptied(cluster)).metadata
                elif time_left > 0:
                    return Result.requeue_after(_RECHECK)
            # The Works go with the namespace. Until they have, a new member of the same name would apply them.
            if await self._remove_namespace(cluster) and time_left > 0:
                return Result.requeue_after(time_left)
            self.clusters.unjoin(name)
        await self.host.remove_finalizers(self.clusters.informer, metadata, [wellknown.CLUSTER_FINALIZER])
        return Result.done()

    def _has_copies(self, name: str) -> bool:
        bound = self.bindings.on_cluster(name)
        return bool(self.works.handwritten(name)) or not all(self.tracker.is_removed(key, name) for key in bound)

    async def _mark_emptied(self, cluster: Cluster) -> Cluster:
        """Tells `unjoin` that the Works went because the member confirmed their removal, not with their namespace."""
        metadata, name = cluster.metadata, cluster.metadata.name
        namespace, left = self.inputs.namespaces.get("", names.execution_namespace(name)), self.works.on_cluster(name)
        is_intact = namespace is not None and "deletionTimestamp" not in namespace["metadata"]
        if not is_intact or left is None or any(True for _ in left):
            return cluster
        patch = {"metadata": {"annotations": {wellknown.EMPTIED: metadata.uid}}}
        return await self.host.patch(self.clusters.informer, metadata, patch)

    async def _remove_namespace(self, cluster: Cluster) -> bool:
        """Whether it is still there."""
        name = names.execution_namespace(cluster.metadata.name)
        namespace = self.inputs.namespaces.get("", name)
        if namespace and "deletionTimestamp" not in namespace["metadata"]:
            try:
                await self.host.client.delete(NAMESPACE, "", name, uid=namespace["metadata"]["uid"])
            except ApiError as error:
                self._warn(cluster, "RemoveExecutionNamespaceFailed", error)
                raise
        return namespace is not None

    def _warn(self, cluster: Cluster, reason: str, error: ApiError) -> None:
        if not isinstance(error, Conflict):
            self.recorder.warning(Subject.of_model(CLUSTER, cluster.metadata), reason, str(error))


def _owner(namespace: Object) -> Iterable[str]:
    """The cluster whose execution namespace this is, if it is one."""
    return filter(None, [names.cluster_of(namespace["metadata"]["name"])])
