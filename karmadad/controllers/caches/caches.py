"""All of the host's caches. A standby keeps them warm, too."""

from typing import Any

import anyio

from karmadad.api import resources
from karmadad.api.binding import Binding
from karmadad.api.objects import GroupKind, group_of
from karmadad.api.policy import PropagationPolicy
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.policies import Overrides, Propagations
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.caches.works import Works
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.host import Host
from karmadad.core.ownership import NAMESPACE
from karmadad.runtime.informer import Informer
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import run_all


class Caches:
    def __init__(self, host: Host, fleet: Fleet) -> None:
        self.templates = Templates(host)
        self.policies = Propagations(host)
        self.overrides = Overrides(host, self.policies)
        self.bindings = Bindings(host)
        self.works = Works(host)
        self.requirements = Requirements(host, self.templates, self.policies, self.bindings, fleet)
        self.priority_classes = host.informer_with(resources.PRIORITY_CLASS, lambda obj: int(obj.get("value", 0)))
        self.decisive = anyio.Event()  # set once all but the Works have loaded
        self._informers: list[Informer[Any]] = [
            *self.policies.informers,
            *self.overrides.informers,
            *self.bindings.informers,
            self.priority_classes,
        ]
        self._skips = host.skips
        self.policies.changed.connect(self._watch_selected)
        self.bindings.changed.connect(self._watch_bound)

    async def run(self) -> None:
        self.templates.watch(NAMESPACE)
        await run_all(self.templates.run, self.overrides.run, *(each.run for each in self._informers), self._run_works)

    def resync(self) -> None:
        selected = {GroupKind(group_of(api_version), kind) for api_version, kind in self.policies.index.kinds()}
        self.templates.resync({NAMESPACE, *selected, *self.bindings.kinds(), *self.requirements.kinds()})
        for informer in (*self._informers, self.works.informer):
            informer.relist()

    async def _run_works(self) -> None:
        """They are by far the largest list, and an edit can do without it, so it waits for the others."""
        for informer in self._informers:
            await informer.synced.wait()
        self.decisive.set()
        await self.works.informer.run()

    def _watch_selected(self, _old: PropagationPolicy | None, new: PropagationPolicy | None, _: Priority) -> None:
        for selector in new.spec.resource_selectors if new else ():
            if not self._skips.kind(selector.api_version, selector.kind):
                self.templates.watch(GroupKind(group_of(selector.api_version), selector.kind))

    def _watch_bound(self, _old: Binding | None, new: Binding | None, _: Priority) -> None:
        if new:
            self.templates.watch(new.spec.resource.ref.group_kind)
