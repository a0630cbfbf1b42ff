"""Returns a workload to its preferred placement once a member that it had to do without has been ready long enough."""

from collections.abc import Callable

from karmadad.api.objects import Ref
from karmadad.controllers.caches.bindings import Bindings, template_of
from karmadad.controllers.failover.evictor import Case
from karmadad.controllers.failover.standings import Standings
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.host import Host
from karmadad.controllers.scheduling.scheduler import Scheduler
from karmadad.core import failback
from karmadad.core.scheduling.request import SUCCESS
from karmadad.runtime import clock


class Failback:
    def __init__(
        self,
        host: Host,
        bindings: Bindings,
        fleet: Fleet,
        standings: Standings,
        scheduler: Scheduler,
        review_after: Callable[[Ref, float], None],
    ) -> None:
        self._host = host
        self._bindings = bindings
        self._fleet = fleet
        self._standings = standings
        self._scheduler = scheduler
        self._review_after = review_after

    def due(self, case: Case) -> set[str]:
        """The clusters that the workload would go back to now. It is looked at again when another's time comes."""
        ripe = self._ripe(case)
        return ripe & (self._gainers(case) or set()) if ripe else set()

    async def begin(self, case: Case, cluster: str) -> None:
        await self._bindings.save(failback.begun(case.binding, clock.now()))
        message = f"Returning to cluster {cluster}, which has been ready for {failback.delay_of(case.binding.spec)}s"
        self._host.recorder.normal(template_of(case.binding), "FailbackStarted", message)

    async def follow(self, case: Case) -> bool:
        """Notes how the lost clusters are, and lets old replicas go once the new are healthy. Says whether it wrote."""
        binding = failback.with_taints_noted(case.binding, self._fleet.clusters.values(), clock.now())
        binding = failback.finished(binding, case.copies)
        if binding is case.binding:
            binding = failback.without_lost(binding, self._restored(case))
        if binding is not case.binding:
            await self._bindings.save(binding)
        return binding is not case.binding

    def _restored(self, case: Case) -> set[str]:
        """The recovered clusters that have their whole share back already, as from scaling or a rebalancer."""
        holding = self._ripe(case).intersection(target.name for target in case.binding.spec.clusters)
        return holding - gainers if holding and (gainers := self._gainers(case)) is not None else set()

    def _ripe(self, case: Case) -> set[str]:
        now, ripe = clock.now(), set()
        for cluster, due in failback.returns(case.binding, self._fleet.clusters.values()):
            if due > now:
                # A fresh division would use this one too, before it has proved steady.
                self._review_after(case.key, (due - now).total_seconds())
                return set()
            if not (self._standings[cluster].quiet or self._standings[cluster].spared):
                ripe.add(cluster)
        return ripe if self._host.gates.failover else set()

    def _gainers(self, case: Case) -> set[str] | None:
        """Those that a fresh division would give more. None if there can be no such division now."""
        spec = failback.begun(case.binding, clock.now()).spec
        decision = self._scheduler.rehearse(case.key, case.template, spec, case.binding)
        return failback.gainers(spec, decision.clusters) if decision.reason == SUCCESS else None
