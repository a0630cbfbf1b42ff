"""Looks at each workload that has a reason to leave a cluster, and evicts it or puts it in line."""

import math
from collections.abc import Iterable

import anyio

from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Ref
from karmadad.controllers.caches.bindings import template_of
from karmadad.controllers.caches.caches import Caches
from karmadad.controllers.failover.evictor import Case, Evictor
from karmadad.controllers.failover.failback import Failback
from karmadad.controllers.failover.queue import EvictionQueue
from karmadad.controllers.failover.standings import Standings
from karmadad.controllers.fleet.heartbeats import Heartbeats
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.host import Host
from karmadad.controllers.propagation.reconciler import Propagation
from karmadad.core import eviction, failback, unhealthy
from karmadad.core.clusters import silence
from karmadad.core.eviction import CannotEvict, Cause
from karmadad.kube.errors import Conflict, Unreachable
from karmadad.runtime import clock
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.runtime.tasks import run_all

_FAILED = "EvictWorkloadFromClusterFailed"
_LEAST_PAUSE = 1.0  # before another look at what could not be evicted
_log = get_logger(__name__)


class Failover:
    def __init__(
        self, host: Host, caches: Caches, fleet: Fleet, heartbeats: Heartbeats, propagation: Propagation
    ) -> None:
        self._host = host
        self._bindings = caches.bindings
        self._fleet = fleet
        self._standings = Standings(host, fleet, heartbeats)
        self._evictor = Evictor(host, caches, propagation, self._standings)
        self._reviews: WorkQueue[Ref] = host.queue("failover")
        self._failback = Failback(
            host, caches.bindings, fleet, self._standings, propagation.scheduler, self._reviews.add_after
        )
        self._returning: set[Ref] = set()  # those that have a cluster to fail back to
        self._line = EvictionQueue(host.config.failover.eviction_rate, host.metrics, self._eviction_failed)
        self._pause = max(host.config.scheduler.min_interval, _LEAST_PAUSE)
        self._stuck: dict[Ref, set[str]] = {}  # the clusters that it cannot leave, each of which has had its event
        self._informed_at = math.inf
        self._standings.changed.connect(
            lambda name: self._consider({*caches.bindings.on_cluster(name), *self._returning})
        )
        fleet.clusters.subscribe(self._cluster_changed)
        propagation.passed.connect(lambda key, _: self._consider([key]))
        caches.bindings.changed.connect(self._binding_changed)

    async def run(self) -> None:
        # Stored statuses are as old as the last leader. A workload is not moved for them before members can say more.
        self._informed_at = anyio.current_time() + self._host.config.timers.first_contact
        await run_all(self._standings.run, lambda: self._reviews.run(self._review), lambda: self._line.run(self._evict))

    def _binding_changed(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        if binding := new or old:
            key = binding.spec.resource.ref
            returning = new is not None and failback.LOST in new.metadata.annotations
            (self._returning.add if returning else self._returning.discard)(key)
            self._consider([key])

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _: Priority) -> None:
        if old and new and (silence(old), old.spec.taints) != (silence(new), new.spec.taints):
            self._consider(self._returning)

    def _consider(self, keys: Iterable[Ref]) -> None:
        for key in keys:
            binding = self._bindings.get(key)
            if self._line.holds(key) or key in self._stuck or (binding and self._is_at_stake(binding)):
                self._reviews.add(key)

    def _is_at_stake(self, binding: Binding) -> bool:
        spec = binding.spec
        return bool(
            spec.graceful_eviction_tasks
            or (spec.failover and spec.failover.application)
            or spec.resource.ref in self._returning
            or failback.SURGE in binding.metadata.annotations
            or unhealthy.UNHEALTHY_SINCE in binding.metadata.annotations
            or any(self._standings[target.name].threatens for target in spec.clusters)
        )

    async def _review(self, key: Ref, _: Priority) -> None:
        binding, case = self._bindings.get(key), self._evictor.case(key)
        if case is None and binding and eviction.is_movable(binding):
            return  # it keeps its place in line, and its next pass leads here again
        told = self._stuck.pop(key, set())
        if case is None:
            self._line.put(key, set())
        elif not (
            await self._evictor.revoke(case)
            or await self._failback.follow(case)
            or await self._review_health(case, told)
        ):
            causes = ((target.name, self._cluster_cause(case, target.name)) for target in case.binding.spec.clusters)
            leaving = {name for name, cause in causes if cause and self._plan(case, name, cause, told)}
            self._line.put(key, leaving or self._failback.due(case))

    async def _review_health(self, case: Case, told: set[str]) -> bool:
        """Application failover, which waits in no line. Says whether it has written the binding."""
        timers = unhealthy.running_timers(case.binding, case.copies, clock.now())
        timed = unhealthy.with_timers(case.binding, timers)
        if timed != case.binding:
            await self._bindings.save(timed)
            return True
        for cluster, since in timers.items():
            cause = unhealthy.application_cause(case.binding.spec, since)
            if self._standings[cluster].spared:
                continue
            if self._awaits_news(case, cluster):
                self._reviews.add_after(case.key, _LEAST_PAUSE)
            elif spec := self._plan(case, cluster, cause, told):
                await self._evictor.evict(case, cluster, cause, spec)
                return True
        return False

    def _awaits_news(self, case: Case, cluster: str) -> bool:
        member, work = self._fleet.members.get(cluster), case.record.copies[cluster].work
        return anyio.current_time() < self._informed_at or bool(
            member and work and member.executor.will_report(work.metadata.name)
        )

    def _cluster_cause(self, case: Case, cluster: str) -> Cause | None:
        spec, standing = case.binding.spec, self._standings[cluster]
        if not (self._host.gates.failover and standing.threatens):
            return None
        runs_there = not spec.replicas or any(target.name == cluster and target.replicas for target in spec.clusters)
        follows = runs_there and eviction.follows_outages(spec, case.manifests(cluster))
        return eviction.cluster_cause(spec, standing, follows_outage=follows)

    def _plan(self, case: Case, cluster: str, cause: Cause, told: set[str]) -> BindingSpec | None:
        """The spec that evicts it, if that can be done now. If not, it is looked at again later."""
        if (remaining := (cause.due - clock.now()).total_seconds()) > 0:
            self._reviews.add_after(case.key, remaining)
            return None
        try:
            return self._evictor.plan(case, cluster, cause)
        except CannotEvict as error:
            if cluster not in told:
                message = f"Not evicted from cluster {cluster}, although {cause.message}: {error}"
                self._host.recorder.warning(template_of(case.binding), _FAILED, message)
            self._stuck.setdefault(case.key, set()).add(cluster)
            self._reviews.add_after(case.key, self._pause, Priority.BACKLOG)
            return None

    async def _evict(self, key: Ref, cluster: str) -> bool:
        """Its turn has come, perhaps long after it got in line, so everything is decided again."""
        self._standings.refresh()
        case = self._evictor.case(key)
        if case is None:
            return False
        placed = any(target.name == cluster for target in case.binding.spec.clusters)
        cause = self._cluster_cause(case, cluster) if placed else None
        try:
            if cause and (spec := self._plan(case, cluster, cause, self._stuck.get(key, set()))):
                await self._evictor.evict(case, cluster, cause, spec)
            elif cluster in self._failback.due(case):
                await self._failback.begin(case, cluster)
            else:
                return False
        except Conflict:
            self._reviews.add(key)
            return False
        return True

    def _eviction_failed(self, key: Ref, error: Exception) -> None:
        self._reviews.add_after(key, self._pause)
        if not isinstance(error, Unreachable) and (binding := self._bindings.get(key)):
            _log.warning("eviction failed; will retry", object=key, error=error)
            self._host.recorder.warning(template_of(binding), _FAILED, f"Not evicted: {error}")
