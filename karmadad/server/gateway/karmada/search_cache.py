"""Follows the kinds that ResourceRegistries select, on each member by itself."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import anyio

from karmadad.api.objects import Resource
from karmadad.api.search import RESOURCE_REGISTRY, ResourceRegistry
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.host import HostApi
from karmadad.core.gateway.merging import CACHED_FROM, CLUSTER
from karmadad.core.gateway.packing import Packed, Packer
from karmadad.core.gateway.registries import Slice, selected, slices_for
from karmadad.kube.client import Client, Page
from karmadad.kube.errors import ApiError, KubeError, NotFound
from karmadad.runtime.controller import Cache
from karmadad.runtime.informer import Informer
from karmadad.runtime.tasks import Job, Tasks, run_all
from karmadad.server.gateway.upstreams import MemberUpstreams
from karmadad.util.signal import Signal

ORIGIN = (CLUSTER, CACHED_FROM)
_LOADING = 5.0  # seconds that a request waits for the registries at a start


class CachedSlice(Informer[Packed]):
    """One member's objects of one kind. They stay while the member is out of reach."""

    def __init__(self, cluster: str, client: Client, part: Slice, on_change: Callable[[], None]) -> None:
        self.packer = Packer(dict.fromkeys(ORIGIN, cluster))
        super().__init__(client, part.resource, self.packer.pack, namespace=part.namespace)
        self.client = client
        self.trouble = ""  # why the objects are not current, in words that any caller may read
        self._on_change = on_change

    def start(self) -> Job:
        """The job that follows the member, from a new list."""
        self.trouble = f"its {self.resource.plural} are being listed"
        self._on_change()
        return self.run

    async def replace(self, pages: AsyncIterator[Page]) -> None:
        await super().replace(pages)
        self.trouble = ""
        self._on_change()

    def outage(self, error: Exception | None) -> None:
        super().outage(error)
        if isinstance(error, NotFound):
            self.trouble = f"it does not serve {self.resource.plural} in {self.resource.api_version}"
        else:
            self.trouble = str(error) if isinstance(error, ApiError) else "it does not answer" if error else ""
        self._on_change()


class SearchCache(Cache):
    """The ResourceRegistries, and the objects that they select. Nothing else waits for either to load."""

    def __init__(self, host: HostApi, clusters: Clusters, upstreams: MemberUpstreams) -> None:
        self.registries = OptionalKind(host, RESOURCE_REGISTRY, ResourceRegistry).informer
        self.changed = Signal[[]]()  # what is followed, or how well
        self._discovery = host.discovery
        self._clusters = clusters
        self._upstreams = upstreams
        self._wanted: dict[str, set[Slice]] = {}
        self._held: dict[str, dict[Slice, CachedSlice]] = {}
        self._unreachable: dict[str, str] = {}  # why, by member
        self._watches = Tasks[tuple[str, Slice]]()
        self.registries.subscribe(lambda old, new, _: self._registry_changed(old, new))
        host.discovery.subscribe(self._follow_all)
        clusters.subscribe(lambda old, new, _: self._follow(each.metadata.name) if (each := new or old) else None)
        upstreams.changed.connect(self._follow)

    def informers(self) -> Iterable[Informer[Any]]:
        return [self.registries]

    async def run(self) -> None:
        await run_all(self.registries.run, self._watches.run)

    async def wait_until_synced(self) -> None:
        """Delivery does not depend on it."""

    async def loaded(self) -> None:
        """Until the registries are known, no request can be told whether its kind is registered."""
        with anyio.move_on_after(_LOADING):
            await self.registries.synced.wait()
            await self._clusters.informer.synced.wait()
            return
        raise ApiError(503, "ServiceUnavailable", "karmadad has not read the ResourceRegistries yet; see its log")

    def resolve(self, api_version: str, kind: str) -> Resource | None:
        resource = self._discovery.resource(api_version, kind)
        served = resource and self._discovery.details(resource)
        return resource if served and served.can_be_watched else None

    def is_followed(self, resource: Resource) -> bool:
        """Whether a registry names the kind. If it selects no member for now, the kind is still not the host's."""
        parts = (part for registry in self.registries.values() for part in selected(registry, self.resolve))
        return any(part.resource == resource for part in parts)

    def members(self, wanted: Slice) -> list[str]:
        """Those on which some of it is registered, in order of name."""
        return sorted(name for name, parts in self._wanted.items() if any(map(wanted.overlaps, parts)))

    def is_registered(self, cluster: str, wanted: Slice) -> bool:
        """Whether all of it is."""
        return any(part.covers(wanted) for part in self._wanted.get(cluster, ()))

    def held(self, cluster: str, wanted: Slice) -> list[CachedSlice]:
        return [cached for part, cached in sorted(self._held.get(cluster, {}).items()) if wanted.overlaps(part)]

    def trouble(self, cluster: str, wanted: Slice) -> str:
        """Why that part of the member's objects is not current. Empty if it is."""
        troubles = (cached.trouble for cached in self.held(cluster, wanted))
        return self._unreachable.get(cluster) or next(filter(None, troubles), "")

    def _registry_changed(self, old: ResourceRegistry | None, new: ResourceRegistry | None) -> None:
        if old is None or new is None or old.spec != new.spec:
            self._follow_all()

    def _follow_all(self) -> None:
        if len(self.registries) or self._wanted:
            for name in {*self._clusters.names(), *self._wanted}:
                self._follow(name)
            self.changed()

    def _follow(self, name: str) -> None:
        """Starts and stops the member's watches, as the registries and its connection now say."""
        cluster = self._clusters.get(name)
        wanted = slices_for(cluster, self.registries.values(), self.resolve) if cluster else set()
        before = self._wanted.pop(name, set()), self._unreachable.pop(name, "")
        held = self._held.pop(name, {})
        for part in held.keys() - wanted:
            self._watches.stop((name, part))
            del held[part]
        if wanted:
            self._wanted[name], self._held[name] = wanted, held
            self._connect(name, was_unreachable=bool(before[1]))
        if before != (wanted, self._unreachable.get(name, "")):
            self.changed()

    def _connect(self, name: str, *, was_unreachable: bool) -> None:
        held = self._held[name]
        try:
            upstream = self._upstreams.get(name)
        except KubeError as error:
            # Nothing is read meanwhile, as the address may now lead to another cluster.
            self._unreachable[name] = str(error)
            for part in held:
                self._watches.stop((name, part))
            return
        for part in self._wanted[name]:
            if part not in held or held[part].client is not upstream:
                held[part] = CachedSlice(name, upstream, part, self.changed)
            elif not was_unreachable:
                continue
            self._watches.start((name, part), held[part].start())
