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
        now, ripe = clock.now(), set()
        for cluster, due in failback.returns(case.binding, self._fleet.clusters.values()):
            if due > now:
                # A fresh division would use this one too, before it has proved steady.
                self._review_after(case.key, (due - now).total_seconds())
                return set()
            if not (self._standings[cluster].quiet or self._standings[cluster].spared):
                ripe.add(cluster)
        if not (ripe and self._host.gates.failover):
            return set()
        spec = failback.begun(case.binding, now).spec
        decision = self._scheduler.rehearse(case.key, case.template, spec, case.binding)
        return {name for name in ripe if decision.reason == SUCCESS and failback.gains(name, spec, decision.clusters)}

    async def begin(self, case: Case, cluster: str) -> None:
        await self._bindings.save(failback.begun(case.binding, clock.now()))
        message = f"Returning to cluster {cluster}, which has been ready for {failback.delay_of(case.binding.spec)}s"
        self._host.recorder.normal(template_of(case.binding), "FailbackStarted", message)

    async def finish(self, case: Case) -> bool:
        """Lets the old replicas go, if the new ones are healthy. Says whether it has written the binding."""
        finished = failback.finished(case.binding, case.copies)
        if finished is not case.binding:
            await self._bindings.save(finished)
        return finished is not case.binding
