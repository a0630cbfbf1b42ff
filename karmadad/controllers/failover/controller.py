"""Looks at each workload that may have to leave a cluster, and evicts it or queues it for eviction."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import anyio

from karmadad.api import wellknown
from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Ref
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings, template_of
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.failover.evictor import Evictor, PlacedWorkload
from karmadad.controllers.failover.monitor import OutageMonitor
from karmadad.controllers.failover.queue import EvictionQueue
from karmadad.controllers.failover.undrainer import Undrainer
from karmadad.controllers.failover.users import ObjectUsers
from karmadad.controllers.scheduling.scheduler import Scheduler
from karmadad.controllers.tracker import CopyTracker
from karmadad.core import completion
from karmadad.core.clusters import unready_reason
from karmadad.core.failover import departures, drain, eviction, failback, order, unhealthy
from karmadad.core.failover.eviction import CannotEvict, EvictionCause
from karmadad.kube.errors import Conflict, Unreachable
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Watch, handled_by, on_change, on_signal
from karmadad.runtime.events import Recorder
from karmadad.runtime.logs import get_logger
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority
from karmadad.runtime.sweep import Sweep
from karmadad.runtime.tasks import Job

_FAILED = "EvictWorkloadFromClusterFailed"
_MIN_RETRY = 1.0  # seconds before another look at what could not be evicted
_log = get_logger(__name__)


@dataclass
class FailoverController(Controller[Ref]):
    """Moves workloads off clusters that are lost, tainted or drained, or where they stay unhealthy, and back."""

    name = "failover"

    bindings: Bindings
    templates: Templates
    clusters: Clusters
    heartbeats: Heartbeats
    tracker: CopyTracker
    scheduler: Scheduler
    users: ObjectUsers
    recorder: Recorder
    metrics: Metrics
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self._monitor = OutageMonitor(self.clusters, self.heartbeats, self.recorder, self.config)
        self._evictor = Evictor(
            self.bindings,
            self.clusters,
            self.scheduler,
            self._monitor,
            self.recorder,
            self.config,
            self.clock,
            lambda *args: self.queue.add_after(*args),
        )
        self._undrainer = Undrainer(
            self.bindings, self.clusters, self._evictor, self._monitor, self.recorder, self._retry_later
        )
        self._evictions = EvictionQueue(self.config.failover.eviction_rate, self.metrics, self._eviction_failed)
        self._retry_delay = max(self.config.scheduler.min_interval, _MIN_RETRY)
        self._stuck: dict[Ref, set[str]] = {}  # the clusters that a workload cannot leave; each has had its event
        self._returning: set[Ref] = set()  # the workloads that have a cluster to return to
        self._trust_statuses_at = math.inf
        self._sweep = Sweep(self._queue_if_concerned)

    def watches(self) -> Iterable[Watch[Ref]]:
        yield handled_by(self.bindings.subscribe, self._note_lost_clusters)
        yield on_change(self.bindings, lambda binding: self._concerned([binding.spec.resource.ref]))
        yield on_change(self.clusters, lambda _: self._concerned(self._returning), when=_readiness_or_taints_changed)
        yield on_signal(self.tracker.reconciled, lambda key, _: self._concerned([key]))
        yield on_signal(self.tracker.reported, lambda key, _: self._returning & {key})
        yield on_signal(self.users.released, lambda key: self._concerned([key]))
        yield handled_by(
            self._monitor.changed.connect,
            lambda names: self._sweep.add(self._returning.union(*map(self.bindings.on_cluster, names))),
        )

    def background(self) -> Iterable[Job]:
        return self._monitor.run, self._run_evictions, self._sweep.run

    async def reconcile(self, key: Ref, priority: Priority) -> Result:
        binding, workload = self.bindings.get(key), self._workload(key)
        if workload is None and binding and eviction.is_movable(binding):
            return Result.done()  # propagation is behind. The key keeps its place, and comes back once that has run.
        warned = self._stuck.pop(key, set())
        if workload is None:
            self._evictions.put(key, set())
        elif not (
            await self._evictor.cancel(workload)
            or await self._evictor.advance_failback(workload)
            or await self._undrainer.advance(workload)
            or await self._evict_unhealthy(workload, warned)
        ):
            spec = workload.binding.spec
            leaving = {each.name for each in spec.clusters if self._due_eviction(workload, each.name, warned)}
            due = leaving or self._undrainer.due(workload) or self._evictor.due_failbacks(workload)
            # The rate spares the other members a flood of pods. What runs none needs no turn, but 0 stops it too.
            needs_turn = order.is_workload(spec) or not self.config.failover.eviction_rate
            self._evictions.put(key, due if needs_turn else set())
            if due and not needs_turn:
                await self._evict(key, min(due))
        return Result.done()

    def _note_lost_clusters(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        if new and any(key in new.metadata.annotations for key in (failback.LOST, wellknown.DRAINED_FROM)):
            self._returning.add(new.spec.resource.ref)
        elif old:
            self._returning.discard(old.spec.resource.ref)

    def _concerned(self, keys: Iterable[Ref]) -> Iterable[Ref]:
        """The keys that failover may have to act on. Most workloads have nothing to do with it."""
        return [key for key in keys if self._evictions.holds(key) or key in self._stuck or self._may_move(key)]

    def _queue_if_concerned(self, key: Ref) -> None:
        if self._concerned([key]):
            self.queue.add(key, Priority.BACKLOG)

    def _may_move(self, key: Ref) -> bool:
        if (binding := self.bindings.get(key)) is None:
            return False
        spec, annotations = binding.spec, binding.metadata.annotations
        return bool(
            spec.graceful_eviction_tasks
            or (spec.failover and spec.failover.application)
            or failback.is_displaced(binding)
            or unhealthy.UNHEALTHY_SINCE in annotations
            or self._undrainer.kept_off(binding)
            or any(self._monitor[target.name].calls_for_eviction for target in spec.clusters)
        )

    def _workload(self, key: Ref) -> PlacedWorkload | None:
        """None while propagation is behind or failing, as it could then deliver no replacement.

        None too for a job that has finished, which a move would run again.
        """
        binding, template, tracker = self.bindings.get(key), self.templates.get(key), self.tracker
        if binding is None or template is None or not eviction.is_movable(binding):
            return None
        if not tracker.is_current(binding) or key in tracker.failing:
            return None
        states = tracker.states(key)
        reported = (each for state in states.values() for each in state.status.manifest_statuses)
        if completion.FINISHED in binding.metadata.annotations or completion.must_stay(
            template, binding.spec, reported
        ):
            return None
        return PlacedWorkload(key, template, binding, tracker.scheduled(key), tracker.works(key), states)

    async def _evict_unhealthy(self, workload: PlacedWorkload, warned: set[str]) -> bool:
        """Application failover, which is not rate-limited. Says whether it has written the binding."""
        timers = unhealthy.running_timers(workload.binding, workload.copies, self.clock.now())
        timed = unhealthy.with_timers(workload.binding, timers)
        if timed != workload.binding:
            await self.bindings.save(timed)
            return True
        for cluster, since in timers.items():
            cause = unhealthy.application_cause(workload.binding.spec, since)
            if self._monitor[cluster].exempt:
                continue
            is_fresh = anyio.current_time() >= self._trust_statuses_at and self.heartbeats.is_steady(cluster)
            if not is_fresh or self.tracker.will_report(workload.key, cluster):
                self.queue.add_after(workload.key, _MIN_RETRY)
            elif spec := self._plan(workload, cluster, cause, warned):
                await self._evictor.evict(workload, cluster, cause, spec)
                return True
        return False

    def _due_eviction(
        self, workload: PlacedWorkload, cluster: str, warned: set[str]
    ) -> tuple[EvictionCause, BindingSpec] | None:
        """Why it leaves the cluster now, if it does, and the spec that says so."""
        for cause in self._cluster_causes(workload, cluster):
            spec = self._plan(workload, cluster, cause, warned)
            if spec and not self._waits_for_users(workload, cluster, cause, spec):
                return cause, spec
        return None

    def _waits_for_users(self, workload: PlacedWorkload, cluster: str, cause: EvictionCause, spec: BindingSpec) -> bool:
        """A Service or configuration keeps its share, and so gets edits, while something there may use it.

        If it has a new cluster to go to, it cannot wait, since the workloads will need it there. Its old copy waits.
        """
        return (
            cause.reason in (departures.DRAINED, departures.TAINTED)
            and not order.is_workload(spec)
            and self.users.is_used(workload.binding, cluster)
            and not self._evictor.reaches_new_cluster(workload, spec)
        )

    def _cluster_causes(self, workload: PlacedWorkload, cluster: str) -> Iterable[EvictionCause]:
        """A drain comes last, as it leaves in place some of what an outage or another taint would move."""
        spec, availability = workload.binding.spec, self._monitor[cluster]
        if not (self.config.gates.failover and availability.calls_for_eviction):
            return ()
        runs_there = not spec.replicas or any(target.name == cluster and target.replicas for target in spec.clusters)
        follows = runs_there and eviction.follows_outages(spec, workload.manifests(cluster))
        taint = drain.drain_taint(availability.taints)
        drained = drain.drain_cause(spec, taint) if taint else None
        return filter(None, (eviction.cluster_cause(spec, availability, follows_outage=follows), drained))

    def _plan(
        self, workload: PlacedWorkload, cluster: str, cause: EvictionCause, warned: set[str]
    ) -> BindingSpec | None:
        """The spec that evicts the workload, if that can be done now. If not, the key is queued for later."""
        if (remaining := self.clock.until(cause.due)) > 0:
            self.queue.add_after(workload.key, remaining)
            return None
        try:
            return self._evictor.plan(workload, cluster, cause)
        except CannotEvict as error:
            if cluster not in warned:
                message = f"Not evicted from cluster {cluster}, although {cause.message}: {error}"
                self.recorder.warning(template_of(workload.binding), _FAILED, message)
            self._stuck.setdefault(workload.key, set()).add(cluster)
            self._retry_later(workload.key)
            return None

    def _retry_later(self, key: Ref) -> None:
        self.queue.add_after(key, self._retry_delay, Priority.BACKLOG)

    async def _run_evictions(self) -> None:
        # Stored statuses are as old as the last leader. Members get time to report before a workload is moved for one.
        self._trust_statuses_at = anyio.current_time() + self.config.timers.first_contact
        await self._evictions.run(self._evict)

    async def _evict(self, key: Ref, cluster: str) -> bool:
        """Its turn in the eviction queue may come long after it was queued, so everything is decided again."""
        self._monitor.refresh()
        if (workload := self._workload(key)) is None:
            return False
        placed = any(target.name == cluster for target in workload.binding.spec.clusters)
        try:
            if placed and (due := self._due_eviction(workload, cluster, self._stuck.get(key, set()))):
                await self._evictor.evict(workload, cluster, *due)
            elif cluster in self._evictor.due_failbacks(workload):
                await self._evictor.begin_failback(workload, cluster)
            else:
                return await self._undrainer.begin(workload)
        except Conflict:
            self.queue.add(key)
            return False
        return True

    def _eviction_failed(self, key: Ref, error: Exception) -> None:
        self.queue.add_after(key, self._retry_delay)
        if not isinstance(error, Unreachable) and (binding := self.bindings.get(key)):
            _log.warning("eviction failed; will retry", object=key, error=error)
            self.recorder.warning(template_of(binding), _FAILED, f"Not evicted: {error}")


def _readiness_or_taints_changed(old: Cluster | None, new: Cluster | None) -> bool:
    return bool(old and new and (unready_reason(old), old.spec.taints) != (unready_reason(new), new.spec.taints))
