"""Begins an eviction or a failback, or cancels an eviction, in one write to the binding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.objects import Object, Ref
from karmadad.api.work import Work, unpack
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings, template_of
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.failover.monitor import OutageMonitor
from karmadad.controllers.scheduling.scheduler import Scheduler
from karmadad.core import bindings
from karmadad.core.failover import departures, drain, eviction, failback, unhealthy
from karmadad.core.failover.drain import Prospects
from karmadad.core.failover.eviction import CannotEvict, EvictionCause
from karmadad.core.quota import grants
from karmadad.core.scheduling.request import SUCCESS, Decision
from karmadad.core.status import CopyState, Scheduled
from karmadad.runtime.clock import Clock
from karmadad.runtime.events import Recorder
from karmadad.runtime.logs import get_logger

_log = get_logger(__name__)


class PlacedWorkload(NamedTuple):
    """A workload that failover may move, as propagation last left it."""

    key: Ref
    template: Object
    binding: Binding
    scheduled: Scheduled | None
    works: dict[str, Work]  # by cluster
    copies: dict[str, CopyState]  # by cluster

    def manifests(self, cluster: str) -> Iterator[Object]:
        """The template, and what overrides have made of it for the cluster."""
        yield self.template
        if work := self.works.get(cluster):
            yield from map(unpack, work.spec.workload.manifests)

    def status(self, cluster: str) -> Object | None:
        """The Work's status keeps what an unreachable cluster last reported. The binding's does not."""
        reported = self.copies[cluster].status.manifest_statuses if cluster in self.copies else []
        return reported[0].status if reported else None

    def without_ended_surge(self) -> Binding:
        """While the scheduler has found no place for the replicas, nothing has grown yet and the surge goes on."""
        is_unplaced = self.scheduled is not None and not self.scheduled.is_placed
        return self.binding if is_unplaced else failback.finished(self.binding, self.copies)


@dataclass
class Evictor:
    """Changes a binding so that its workload leaves a cluster, or returns to one. Propagation then moves the copies."""

    bindings: Bindings
    clusters: Clusters
    scheduler: Scheduler
    monitor: OutageMonitor
    recorder: Recorder
    config: Config
    clock: Clock
    requeue_after: Callable[[Ref, float], None]

    def __post_init__(self) -> None:
        self.gates = self.config.gates

    def prospects(self, workload: PlacedWorkload) -> Prospects:
        return Prospects(
            partial(self.scheduler.dry_run, workload.key, workload.template, stored=workload.binding),
            lambda name: self.monitor[name].accepts_workloads,
            self.clusters.get,
            self.config.scheduler.name,
            self.gates,
            self.clock.now(),
        )

    def plan(self, workload: PlacedWorkload, cluster: str, cause: EvictionCause) -> BindingSpec:
        """The spec that evicts the workload. Raises CannotEvict if it has nowhere to go."""
        if cause.reason == departures.DRAINED and (taint := drain.drain_taint(self.monitor[cluster].taints)):
            manifests, status = list(workload.manifests(cluster)), workload.status(cluster)
            return drain.plan_drain(workload.binding, manifests, status, cluster, taint, self.prospects(workload))
        spec = self._evicted(workload, cluster, cause)
        # Without graceful eviction the old copy is deleted at once, so a replacement must be certain.
        if not cause.needs_fit and self.gates.graceful_eviction:
            return spec
        problem = self._why_unplaceable(workload, spec, cause)
        if not problem:
            return spec
        # The only way out may lead back to a cluster that it is still being evicted from.
        recovered = self._recovered(workload)
        if cause.producer == eviction.APPLICATION_FAILOVER:
            recovered = [name for name in recovered if name in workload.copies and workload.copies[name].healthy]
        if recovered and not self._why_unplaceable(workload, spec := eviction.revoked(spec, recovered), cause):
            return spec
        raise CannotEvict(problem)

    def reaches_new_cluster(self, workload: PlacedWorkload, spec: BindingSpec) -> bool:
        """Whether that eviction would bring it to a cluster that has no share of it."""
        decision = self.scheduler.dry_run(workload.key, workload.template, spec, workload.binding)
        return bool(eviction.destinations(workload.binding.spec.clusters, decision.clusters))

    async def evict(self, workload: PlacedWorkload, cluster: str, cause: EvictionCause, spec: BindingSpec) -> None:
        timers = {name: since for name, since in unhealthy.read_timers(workload.binding).items() if name != cluster}
        binding = workload.binding
        # Whatever the cause: a drained member may be switched off before all has left it.
        if drain.drain_taint(self.monitor[cluster].taints):
            binding = drain.with_drain_begun(workload.without_ended_surge(), cluster)
        binding = unhealthy.with_timers(replace(binding, spec=spec), timers)
        # A cluster whose eviction this one cancels has its share back, and needs no failback.
        binding = failback.without_lost(binding, failback.growing_clusters(workload.binding.spec, spec.clusters))
        if cause.producer == eviction.TAINT_MANAGER and cause.reason != departures.DRAINED:
            untainted = None if self.monitor[cluster].taints else self.clock.now()
            binding = failback.with_lost(binding, failback.lost_clusters(binding) | {cluster: untainted})
        await self.bindings.save(binding)
        _log.info("evicting", object=workload.key, cluster=cluster, reason=cause.reason)
        message = f"Evicting from cluster {cluster}: {cause.message}"
        self.recorder.normal(template_of(workload.binding), "EvictWorkloadFromClusterStarted", message)

    async def cancel(self, workload: PlacedWorkload) -> bool:
        """Cancels evictions that found no replacement, where the cluster has recovered. Says whether it wrote."""
        spec, scheduled = workload.binding.spec, workload.scheduled
        if scheduled is None or scheduled.is_placed or not (recovered := self._recovered(workload)):
            return False
        staying = eviction.revoked(spec, recovered)
        binding = failback.without_lost(workload.binding, failback.growing_clusters(spec, staying.clusters))
        await self.bindings.save(replace(binding, spec=staying))
        for cluster in recovered:
            message = f"Staying on cluster {cluster}: it can be used again, and no other has taken its place"
            self.recorder.normal(template_of(workload.binding), "EvictWorkloadFromClusterCancelled", message)
        return True

    def due_failbacks(self, workload: PlacedWorkload) -> set[str]:
        """The clusters that the workload would go back to now."""
        if grants.is_refused(workload.binding) and not grants.is_divisible(workload.binding.spec):
            return set()  # it gets no further copy until its quota has room
        recovered = self._steady(workload)
        return recovered & (self._gainers(workload) or set()) if recovered else set()

    async def begin_failback(self, workload: PlacedWorkload, cluster: str) -> None:
        binding = workload.binding
        await self.bindings.save(failback.begun(binding, self.clock.now()))
        message = f"Returning to cluster {cluster}, which has been ready for {failback.delay_of(binding.spec)}s"
        self.recorder.normal(template_of(binding), "FailbackStarted", message)

    async def advance_failback(self, workload: PlacedWorkload) -> bool:
        """Notes which clusters have recovered, and lets old replicas go once the new are healthy. True if it wrote."""
        binding = failback.with_taints_noted(workload.without_ended_surge(), self.clusters.values(), self.clock.now())
        if binding is workload.binding:
            binding = failback.without_lost(binding, self._restored(workload))
        if binding is not workload.binding:
            await self.bindings.save(binding)
        return binding is not workload.binding

    def _evicted(self, workload: PlacedWorkload, cluster: str, cause: EvictionCause) -> BindingSpec:
        return eviction.evicted(
            workload.binding.spec,
            cluster,
            cause,
            workload.status(cluster),
            self.clock.now(),
            graceful=self.gates.graceful_eviction,
            state=self.gates.stateful_failover_injection,
        )

    def _recovered(self, workload: PlacedWorkload) -> list[str]:
        spec, now = workload.binding.spec, self.clock.now()
        return [name for name in eviction.revocable(spec) if eviction.can_stay_on(spec, self.monitor[name], now)]

    def _why_unplaceable(self, workload: PlacedWorkload, spec: BindingSpec, cause: EvictionCause) -> str:
        decision = self.scheduler.dry_run(workload.key, workload.template, spec, workload.binding)
        if decision.reason != SUCCESS:
            return f"it has nowhere to go: {decision.message}"
        if cause.needs_destination and not self._has_destination(workload.binding.spec, decision):
            return "it has nowhere to go: no other cluster would take its share"
        return ""

    def _has_destination(self, before: BindingSpec, decision: Decision) -> bool:
        return any(
            self.monitor[name].accepts_workloads and not bindings.is_suspended(before, name)
            for name in eviction.destinations(before.clusters, decision.clusters)
        )

    def _restored(self, workload: PlacedWorkload) -> set[str]:
        """The recovered clusters that have their whole share back already, as after scaling or a rebalancer."""
        holding = self._steady(workload).intersection(target.name for target in workload.binding.spec.clusters)
        return holding - gainers if holding and (gainers := self._gainers(workload)) is not None else set()

    def _steady(self, workload: PlacedWorkload) -> set[str]:
        """The lost clusters whose delay has passed. None counts while another's delay is still running."""
        recovered = set()
        for cluster, due in failback.returns(workload.binding, self.clusters.values()):
            if (remaining := self.clock.until(due)) > 0:
                # Dividing the replicas afresh would use this cluster too, before it has proved steady.
                self.requeue_after(workload.key, remaining)
                return set()
            if self.monitor[cluster].accepts_workloads:
                recovered.add(cluster)
        return recovered if self.gates.failover else set()

    def _gainers(self, workload: PlacedWorkload) -> set[str] | None:
        """The clusters that would get more if the replicas were divided afresh. None if they would not fit."""
        spec = failback.begun(workload.binding, self.clock.now()).spec
        decision = self.scheduler.dry_run(workload.key, workload.template, spec, workload.binding)
        return failback.growing_clusters(spec, decision.clusters) if decision.reason == SUCCESS else None
