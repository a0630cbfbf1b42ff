"""Takes replicas from members that cannot start them. The scheduler then sees a shortfall, and places them again."""

from datetime import timedelta

import anyio

from karmadad.api.binding import Binding
from karmadad.api.objects import Ref
from karmadad.controllers.caches.bindings import Bindings, subject_of, template_of
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.host import Host
from karmadad.controllers.propagation.copies import Copies
from karmadad.core.scheduling import descheduling
from karmadad.kube.errors import ApiError, Conflict
from karmadad.runtime import clock
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.runtime.tasks import run_all


class Descheduler:
    def __init__(self, host: Host, bindings: Bindings, fleet: Fleet, copies: Copies) -> None:
        self._host = host
        self._bindings = bindings
        self._fleet = fleet
        self._copies = copies
        self._settings = host.config.scheduler
        self._rest = timedelta(seconds=max(self._settings.cooldown, self._settings.min_interval))
        self._queue: WorkQueue[Ref] = host.queue("descheduler")

    async def run(self) -> None:
        await run_all(self._search, lambda: self._queue.run(self._reconcile))

    async def _search(self) -> None:
        while True:
            await anyio.sleep(self._settings.descheduler_interval)
            for key in self._bindings:
                binding = self._bindings.get(key)
                if binding and any(item.health == "Unhealthy" for item in binding.status.aggregated_status):
                    self._queue.add(key, Priority.BACKLOG)

    async def _reconcile(self, key: Ref, _: Priority) -> None:
        binding, now = self._bindings.get(key), clock.now()
        if binding is None or not descheduling.may_move(binding, self._settings.name, now, self._rest):
            return
        copies = [copy for name, copy in self._copies.states(key).items() if not self._is_paused(name)]
        if not (taken := descheduling.stuck_replicas(binding, copies)):
            return
        try:
            await self._bindings.save(descheduling.without_replicas(binding, taken, now))
        except Conflict:
            raise
        except ApiError as error:
            self._host.recorder.warning(template_of(binding), "DescheduleBindingFailed", str(error))
            raise
        self._announce(binding, taken)

    def _is_paused(self, name: str) -> bool:
        return self._fleet.brake.holds(self._fleet.cluster(name))

    def _announce(self, binding: Binding, taken: dict[str, int]) -> None:
        parts = "".join(f"{count} replica(s) in cluster({name}), " for name, count in sorted(taken.items()))
        message = f"Binding has been descheduled, {parts}{sum(taken.values())} total descheduled replica(s)"
        for subject in (subject_of(binding), template_of(binding)):
            self._host.recorder.normal(subject, "DescheduleBindingSucceed", message)
