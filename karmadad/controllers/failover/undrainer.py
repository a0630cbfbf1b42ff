"""Brings a workload back to the members that a drain has kept it off, once they can be used again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from karmadad.api.binding import Binding
from karmadad.api.objects import Ref
from karmadad.controllers.caches.bindings import Bindings, template_of
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.failover.evictor import Evictor, PlacedWorkload
from karmadad.controllers.failover.monitor import OutageMonitor
from karmadad.core.clusters import is_away
from karmadad.core.failover import drain, failback, undrain
from karmadad.core.failover.eviction import CannotEvict
from karmadad.core.failover.failback import DrainPhase
from karmadad.core.failover.undrain import PlannedReturn
from karmadad.runtime.events import Recorder


@dataclass
class Undrainer:
    """Keeps the record of drained clusters on a binding, from the eviction until the return has ended."""

    bindings: Bindings
    clusters: Clusters
    evictor: Evictor
    monitor: OutageMonitor
    recorder: Recorder
    retry_later: Callable[[Ref], None]

    def kept_off(self, binding: Binding) -> list[str]:
        """The drained clusters that a new binding might have had, and has no record of yet."""
        drained = filter(None, map(self.clusters.get, self.monitor.drained))
        return [cluster.metadata.name for cluster in drained if drain.was_kept_off(binding, cluster)]

    async def advance(self, workload: PlacedWorkload) -> bool:
        """Brings the record up to date, which moves nothing. Says whether it wrote."""
        binding = workload.binding
        if (missed := self.kept_off(binding)) and drain.may_follow_undrain(workload.template):
            binding = failback.with_drained(binding, dict.fromkeys(missed, DrainPhase.AWAY))
        if (planned := self._plan(workload)) and planned.why_not:
            binding = undrain.as_returning(binding, self._usable(binding))
        binding = failback.with_drained(binding, dict.fromkeys(self._called_off(binding), DrainPhase.AWAY))
        ended = [
            name
            for name, phase in failback.drained_clusters(binding).items()
            if self.clusters.has_left(name)
            or (phase is DrainPhase.RETURNING and undrain.has_returned(binding, name, workload.copies))
        ]
        binding = failback.with_drained(binding, dict.fromkeys(ended))
        if binding is not workload.binding:
            await self.bindings.save(binding)
        return binding is not workload.binding

    def due(self, workload: PlacedWorkload) -> set[str]:
        """The clusters that it would go back to now."""
        planned = self._plan(workload)
        return self._usable(workload.binding) if planned and planned.begun else set()

    async def begin(self, workload: PlacedWorkload) -> bool:
        """Says whether there still was a return to begin."""
        planned, usable = self._plan(workload), self._usable(workload.binding)
        if not (planned and planned.begun):
            return False
        await self.bindings.save(planned.begun)
        message = f"Returning to cluster {', '.join(sorted(usable))}, which is no longer drained"
        self.recorder.normal(template_of(workload.binding), "FailbackStarted", message)
        return True

    def _plan(self, workload: PlacedWorkload) -> PlannedReturn | None:
        if usable := self._usable(workload.binding):
            with suppress(CannotEvict):
                binding = workload.without_ended_surge()
                return undrain.plan_return(binding, workload.template, usable, self.evictor.prospects(workload))
            self.retry_later(workload.key)
        return None

    def _called_off(self, binding: Binding) -> set[str]:
        """The clusters that were drained or tainted again before the return had given them a share."""
        return {
            name
            for name, phase in failback.drained_clusters(binding).items()
            if phase is DrainPhase.RETURNING and all(target.name != name for target in binding.spec.clusters)
            if (cluster := self.clusters.get(name)) and undrain.why_barred(binding.spec, cluster)
        }

    def _usable(self, binding: Binding) -> set[str]:
        return {
            name
            for name, phase in failback.drained_clusters(binding).items()
            if phase is DrainPhase.AWAY and (cluster := self.clusters.get(name))
            if self.monitor[name].accepts_workloads and not is_away(cluster)
            if not undrain.why_barred(binding.spec, cluster)
        }
