"""Tells each ResourceRegistry's author what is served of it, and which members are behind."""

from collections.abc import Iterable
from dataclasses import dataclass

from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.host import HostApi
from karmadad.core.gateway import registries
from karmadad.core.matching.selectors import cluster_matches
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Watch, on_change, on_signal
from karmadad.runtime.queue import Priority
from karmadad.server.gateway.karmada.search_cache import SearchCache

_SETTLE = 1.0  # seconds, so that members that load together cost one write


@dataclass
class RegistryStatusController(Controller[str]):
    """Sets the conditions Accepted and Ready, by what the leader's search cache holds."""

    name = "resource-registry"

    cache: SearchCache
    clusters: Clusters
    host: HostApi
    clock: Clock

    def watches(self) -> Iterable[Watch[str]]:
        known = self.cache.registries
        yield on_change(known, lambda registry: [registry.metadata.name], delay=_SETTLE)
        yield on_signal(self.cache.changed, lambda: [each.metadata.name for each in known.values()], delay=_SETTLE)

    async def reconcile(self, key: str, priority: Priority) -> Result:
        registry = self.cache.registries.get("", key)
        if registry is None:
            return Result.done()
        parts = list(registries.selected(registry, self.cache.resolve))
        members = [
            each.metadata.name for each in self.clusters.values() if cluster_matches(registry.spec.target_cluster, each)
        ]
        troubles = {
            name: next(filter(None, (self.cache.trouble(name, part) for part in parts)), "") for name in members
        }
        status = registries.status_of(registry, self.cache.resolve, troubles, self.clock.now())
        if status != registry.status:
            await self.host.save_status(self.cache.registries, registry.metadata, status)
        return Result.done()
