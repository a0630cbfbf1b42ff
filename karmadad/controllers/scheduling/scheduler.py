"""Feeds the pure scheduling decision from the caches, and knows when each decision has to be made again."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import groupby

import anyio

from karmadad.api.binding import Binding, BindingSpec, TargetCluster
from karmadad.api.cluster import Cluster
from karmadad.api.objects import GroupKind, Object, Ref
from karmadad.api.placement import Placement
from karmadad.config import Config
from karmadad.controllers.scheduling.turns import Turns
from karmadad.core.scheduling import relevance
from karmadad.core.scheduling.attempt import needs_room
from karmadad.core.scheduling.bounds import has_bounds
from karmadad.core.scheduling.demand import Demand, pods_per_cluster, running_on
from karmadad.core.scheduling.division import Strategy
from karmadad.core.scheduling.filters import is_ready
from karmadad.core.scheduling.record import RECORD_ANNOTATION
from karmadad.core.scheduling.request import SUCCESS, Decision, Request
from karmadad.core.scheduling.schedule import settled
from karmadad.core.scheduling.selection import SelectionPlugins
from karmadad.member.capacity import Capacity
from karmadad.planner.estimates import Estimates
from karmadad.planner.placement import SchedulingContext, Verdict
from karmadad.runtime.clock import Clock
from karmadad.runtime.informer import Informer
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index
from karmadad.util.quantity import InvalidQuantity
from karmadad.util.sharing import share

_HEAD_START = 0.05  # seconds by which a retry precedes those of lower priorities
_EXPIRY_INTERVAL = 5.0
_ANY_CLUSTER = "*"


@dataclass(slots=True)
class _Decided:
    """A binding's last decision."""

    spec: BindingSpec  # as it was asked, with the clusters of before
    demand: Demand
    verdict: Verdict  # the answer for as long as the binding holds the decision and nothing else changes
    follows_clusters: bool
    at: float
    versions: Sequence[str]  # those that the host served then
    template_version: str  # empty unless there are filters or scores, which may read any part of it
    valid_until: float = math.inf

    @property
    def open_to_change(self) -> bool:
        """Whether clusters other than its own can make a difference to it."""
        return self.follows_clusters or self.verdict.reason != SUCCESS

    @property
    def concerns(self) -> list[str]:
        """The clusters whose changes may affect it."""
        if self.open_to_change or (self.spec.placement and has_bounds(self.spec.placement)):
            return [_ANY_CLUSTER]
        return [target.name for target in self.verdict.clusters]

    def is_affected(self, old: Cluster | None, new: Cluster | None) -> bool:
        if self.template_version and self.open_to_change:  # nor do we know which part of a cluster they read
            return True
        return relevance.affects(self.spec, self.verdict.clusters, old, new, open_to_change=self.open_to_change)

    def pods(self, clusters: list[TargetCluster]) -> dict[str, int]:
        return pods_per_cluster(self.spec, self.demand, clusters)

    def answers(self, spec: BindingSpec, stored: Binding | None) -> bool:
        asked, record = self.spec, stored.metadata.annotations.get(RECORD_ANNOTATION) if stored else None
        return (
            spec.clusters == self.verdict.clusters
            and record == self.verdict.annotations.get(RECORD_ANNOTATION)
            and spec.replicas == asked.replicas
            and spec.placement == asked.placement
            and spec.replica_requirements == asked.replica_requirements
            and spec.components == asked.components
            and spec.graceful_eviction_tasks == asked.graceful_eviction_tasks
            and spec.reschedule_triggered_at == asked.reschedule_triggered_at
            and spec.workload_affinity_groups == asked.workload_affinity_groups
            and (spec.resource.uid, spec.resource.api_version) == (asked.resource.uid, asked.resource.api_version)
        )


class Scheduler:
    """The daemon's `ClusterScheduler`. It keeps each verdict until something changes that could alter it."""

    def __init__(
        self,
        config: Config,
        strategies: Mapping[str, Strategy],
        metrics: Metrics,
        clusters: Informer[Cluster],
        capacity_of: Callable[[str], Capacity | None],
        wake: Callable[[Ref, float], None],
        versions_of: Callable[[GroupKind], Sequence[str]] = lambda _: (),
        clock: Clock | None = None,
        turns: Turns | None = None,
        selection: SelectionPlugins | None = None,
        is_autoscaled: Callable[[Ref], bool] = lambda _: False,
    ) -> None:
        self._versions_of = versions_of
        self._clock = clock or Clock()
        self._settings = config.scheduler
        self._metrics, self._capacity_of, self._wake = metrics, capacity_of, wake
        # Replicas stay where they are first placed, so it is worth a short wait for a new member's first report.
        self._first_contact = config.timers.first_contact
        self._clusters_synced = clusters.synced
        self._clusters: dict[str, Cluster] = {}
        self._estimates = Estimates(config, capacity_of, self._room_expected)
        self._context = SchedulingContext(
            self._clusters,
            self._estimates,
            strategies,
            versions_of,
            config.gates,
            self._clock,
            selection,
            is_autoscaled,
        )
        self.turns = turns or Turns()
        self._decided: dict[Ref, _Decided] = {}
        self._concerned = Index[str, Ref]()  # by cluster
        self._last_spec: BindingSpec | None = None  # the next is much like it
        self._unplaced: set[Ref] = set()
        self._waiting_for_room: dict[str, set[Ref]] = {}
        # Members that may not have reported yet, and when the wait for each ends, once it has begun.
        self._new_members = {member.name: math.inf for member in config.members}
        self._report = anyio.Event()
        metrics.scheduler_pending_bindings.labels("unschedulable").set_function(lambda: len(self._unplaced))
        for cluster in clusters.values():
            self._cluster_changed(None, cluster, Priority.BACKLOG)
        clusters.subscribe(self._cluster_changed)

    async def place(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding | None) -> Verdict:
        """Where the template is to be. New replicas count against their clusters from now on."""
        try:
            return await self._place(key, template, spec, stored)
        finally:
            self.turns.leave(key)

    async def _place(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding | None) -> Verdict:
        last, versions = self._decided.get(key), self._versions_of(key.group_kind)
        template_version = template["metadata"].get("resourceVersion", "") if self._context.selection else ""
        if (
            last
            and anyio.current_time() < last.valid_until
            and (last.versions, last.template_version) == (versions, template_version)
            and last.answers(spec, stored)
        ):
            self._wake_when_due(key, last)
            return last.verdict
        if not self._clusters_synced.is_set():
            await self._clusters_synced.wait()
        try:
            request = self._context.request(template, spec, stored)
            demand = request.demand
        except InvalidQuantity as error:
            return Verdict.invalid(spec, stored, error)
        self._estimates.expire()
        decision = settled(request, self._clusters) or await self._decide(key, request)
        verdict = Verdict.of(decision, request, stored)
        repeated = verdict._replace(notes=[], graceful=False)
        self._last_spec = share(spec, self._last_spec)
        decided = _Decided(
            spec, demand, repeated, request.follows_clusters, anyio.current_time(), versions, template_version
        )
        self._remember(key, decided, self._counted(key, request, stored))
        if decision.reason != SUCCESS:
            self._wait_for_room(key, [outcome.cluster for outcome in decision.explanation if outcome.room is not None])
        return verdict

    async def expire_assumptions(self) -> None:
        """A few at a time. Otherwise the next placement would expire all those of a large delivery in one step."""
        while True:
            await anyio.sleep(_EXPIRY_INTERVAL)
            self._estimates.expire()

    def dry_run(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding) -> Decision:
        """What would be decided for the spec now. Nothing is remembered or counted."""
        self._estimates.expire()
        return self._context.dry_run(key, template, spec, stored)

    def abandon(self, key: Ref) -> None:
        """The last verdict was not written, so its replicas will not come."""
        if last := self._decided.get(key):
            unchanged = last.verdict._replace(clusters=last.spec.clusters)
            self._remember(key, replace(last, verdict=unchanged, valid_until=0), last.verdict.clusters)
            if not last.spec.clusters:
                self._forget(key)

    def binding_changed(self, old: Binding | None, new: Binding | None) -> None:
        if new is None:
            if old:
                self._forget(old.spec.resource.ref)
            return
        spec, key = new.spec, new.spec.resource.ref
        # A status update still shows the old clusters, and must not undo a verdict that is not written yet.
        if not old or (old.spec.clusters, old.spec.workload_affinity_groups) != (
            spec.clusters,
            spec.workload_affinity_groups,
        ):
            self._update_peers(key, spec, spec.clusters)
        if old and new.status.aggregated_status != old.status.aggregated_status:
            for cluster in running_on(new) - running_on(old):
                self._estimates.running(key, cluster)

    def capacity_changed(self, cluster: str) -> None:
        """The cluster may have more room than it had."""
        self._announce_report()
        self._room_expected(cluster, anyio.current_time())

    async def _decide(self, key: Ref, request: Request) -> Decision:
        began = time.perf_counter()
        await self._wait_for_new_members(request)
        if request.strategy == "LeastUtilized":
            await self._measure_usage(request.placement)
        if needs_room(request):
            await self.turns.wait(key)
        # Nothing is awaited from here until the replicas are counted, so two decisions never share the same room.
        ready = time.perf_counter()
        decision = self._context.decide(key, request)
        ended = time.perf_counter()
        scaled = not request.placement_changed and request.record and request.record.replicas != request.spec.replicas
        labels = (
            "scheduled" if decision.reason == SUCCESS else "error",
            "ScaleSchedule" if scaled and request.has_replicas else "ReconcileSchedule",
        )
        self._metrics.scheduler_schedule_attempts.labels(*labels).inc()
        self._metrics.scheduler_e2e_scheduling_duration.labels(*labels).observe(ended - began)
        self._metrics.scheduler_scheduling_algorithm_duration.labels("Schedule").observe(ended - ready)
        return decision

    async def _wait_for_new_members(self, request: Request) -> None:
        while silent := [name for name in list(self._new_members) if self._awaits_report(name, request)]:
            for name in silent:  # one at a time, or each member's report would set off a look at all the others
                while name in self._new_members and self._awaits_report(name, request):
                    with anyio.CancelScope(deadline=self._new_members[name]):
                        await self._report.wait()

    def _awaits_report(self, name: str, request: Request) -> bool:
        cluster, now = self._clusters.get(name), anyio.current_time()
        probed = cluster is not None and any(condition.type == "Ready" for condition in cluster.status.conditions)
        if now >= self._new_members[name] or (
            cluster and probed and (not is_ready(cluster) or self._estimates.knows_room(cluster))
        ):
            del self._new_members[name]
            return False
        if (probed and not needs_room(request)) or (cluster and not relevance.membership(request.placement, cluster)):
            return False
        self._new_members[name] = min(self._new_members[name], now + self._first_contact)
        return True

    def _announce_report(self) -> None:
        if self._new_members:
            self._report.set()
            self._report = anyio.Event()

    async def _measure_usage(self, placement: Placement) -> None:
        names = [name for name, cluster in self._clusters.items() if relevance.membership(placement, cluster)]
        usages = [capacity.usage for name in names if (capacity := self._capacity_of(name))]
        for usage in usages:
            usage.ask()
        for usage in usages:
            await usage.first_poll()

    def _counted(self, key: Ref, request: Request, stored: Binding | None) -> list[TargetCluster]:
        """The shares that the estimates include. After a restart, recent ones that do not run yet are new again."""
        if last := self._decided.get(key):
            return last.verdict.clusters
        placed_at = request.record.placed_at if request.record else None
        if stored and placed_at and self._clock.precise() < placed_at + timedelta(seconds=self._settings.assume_for):
            running = running_on(stored)
            return [target for target in request.spec.clusters if target.name in running]
        return request.spec.clusters

    def _remember(self, key: Ref, decided: _Decided, counted: list[TargetCluster]) -> None:
        last, self._decided[key] = self._decided.get(key), decided
        self._concerned.move(key, last.concerns if last else (), decided.concerns)
        self._unplaced.discard(key)
        spec, clusters = decided.spec, decided.verdict.clusters
        self._estimates.moved(key, decided.demand, decided.pods(counted), decided.pods(clusters))
        self._update_peers(key, spec, clusters)

    def _forget(self, key: Ref) -> None:
        self._unplaced.discard(key)
        if last := self._decided.pop(key, None):
            self._concerned.move(key, last.concerns, ())
            self._estimates.moved(key, last.demand, last.pods(last.verdict.clusters), {})
        self._reconsider(self._context.peers.update(key, None, ()), "BindingUpdate")

    def _update_peers(self, key: Ref, spec: BindingSpec, clusters: list[TargetCluster]) -> None:
        affected = self._context.peers.update(key, spec.workload_affinity_groups, (target.name for target in clusters))
        self._reconsider(affected, "BindingUpdate")

    def _reconsider(self, keys: Iterable[Ref], event: str) -> None:
        for key in keys:
            if (last := self._decided.get(key)) and last.open_to_change:
                self._retry(key, 0, event)

    def _wait_for_room(self, key: Ref, clusters: list[str]) -> None:
        self._unplaced.add(key)
        for name in clusters:
            self._waiting_for_room.setdefault(name, set()).add(key)
        if clusters:
            earliest = self._decided[key].at + self._settings.min_interval
            self._retry(key, max(earliest, self._estimates.expire()), "ScheduleAttemptFailure")

    def _room_expected(self, cluster: str, when: float) -> None:
        # A woken binding leaves the waiting list, so that a burst of pod events wakes it only once.
        present = when <= anyio.current_time()
        waiting = self._waiting_for_room.pop(cluster, set()) if present else self._waiting_for_room.get(cluster, set())
        ranked = sorted(waiting & self._unplaced, key=self._priority, reverse=True)
        for _, equals in groupby(ranked, key=self._priority):
            due = {key: max(when, self._decided[key].at + self._settings.min_interval) for key in equals}
            for key, moment in due.items():
                self._retry(key, moment, "ClusterChanged")
            when = max(due.values()) + _HEAD_START

    def _priority(self, key: Ref) -> int:
        named = self._decided[key].spec.schedule_priority
        return named.priority if named else 0

    def _retry(self, key: Ref, when: float, event: str) -> None:
        last = self._decided[key]
        if when < last.valid_until:
            last.valid_until = when
            self._metrics.scheduler_queue_incoming_bindings.labels(event).inc()
            self._wake_when_due(key, last)

    def _wake_when_due(self, key: Ref, last: _Decided) -> None:
        if last.valid_until < math.inf:
            self._wake(key, max(0.0, last.valid_until - anyio.current_time()))

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _: Priority) -> None:
        if new:
            name = new.metadata.name
            self._clusters[name] = new
            if old is None:
                self._new_members.setdefault(name, math.inf)
        elif old:
            name = old.metadata.name
            del self._clusters[name]
            self._waiting_for_room.pop(name, None)
        self._announce_report()
        if new is None:
            self._new_members.pop(name, None)
        self._estimates.cluster_changed(name, new)
        if relevance.scheduling_fields(old) != relevance.scheduling_fields(new):
            for key in sorted(self._concerned[name] | self._concerned[_ANY_CLUSTER]):
                if self._decided[key].is_affected(old, new):
                    self._retry(key, 0, "ClusterChanged")
