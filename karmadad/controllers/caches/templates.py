"""Users' objects on the host, cached for just the kinds that a policy, a binding or a dependency names."""

from collections.abc import Iterable, Iterator, Set

import anyio

from karmadad.api.objects import GroupKind, Object, Ref, Resource, group_of
from karmadad.api.policy import ResourceSelector
from karmadad.controllers.host import Host
from karmadad.core.pruning import without_allocations
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.queue import Priority
from karmadad.runtime.signal import Signal
from karmadad.runtime.tasks import Tasks, run_all


class Templates:
    def __init__(self, host: Host) -> None:
        self.changed = Signal[[Object | None, Object | None, Priority]]()
        self.kind_loaded = Signal[[GroupKind]]()
        self._host = host
        self._wanted: set[GroupKind] = set()
        self._informers: dict[GroupKind, Informer[Object]] = {}
        self._loaded_at: dict[GroupKind, float] = {}
        self._tasks = Tasks[GroupKind]()
        host.discovery.subscribe(self._follow_discovery)

    async def run(self) -> None:
        await self._tasks.run()

    def watch(self, kind: GroupKind) -> None:
        """Watches the kind in its preferred version, from now or from whenever the host comes to serve it."""
        if kind not in self._wanted:
            self._wanted.add(kind)
            self._follow(kind)

    def resync(self, in_use: Set[GroupKind]) -> None:
        for kind in self._wanted - in_use:
            self._wanted.remove(kind)
            self._stop(kind)
        for informer in self._informers.values():
            informer.relist()

    def kinds(self) -> Set[GroupKind]:
        return self._wanted

    def is_loading(self, kind: GroupKind) -> bool:
        """Whether an object's absence from the cache means nothing yet."""
        return kind in self._informers and kind not in self._loaded_at

    def loaded_at(self, kind: GroupKind) -> float:
        return self._loaded_at.get(kind, 0.0)

    def resource(self, kind: GroupKind) -> Resource | None:
        informer = self._informers.get(kind)
        return informer.resource if informer else None

    def get(self, key: Ref) -> Object | None:
        informer = self._informers.get(key.group_kind)
        return informer.get(key.namespace, key.name) if informer else None

    def of_kind(self, kind: GroupKind, namespace: str = "") -> Iterator[Object]:
        informer = self._informers.get(kind)
        objects = informer.values() if informer else ()
        return (obj for obj in objects if not namespace or obj["metadata"].get("namespace") == namespace)

    def within_reach(self, selectors: Iterable[ResourceSelector], namespace: str) -> Iterator[Object]:
        """The objects that the selectors of a policy in that namespace could pick, whatever their labels."""
        for selector in selectors:
            kind, scope = GroupKind(group_of(selector.api_version), selector.kind), namespace or selector.namespace
            resource = self.resource(kind)
            if selector.name and resource and (scope or not resource.namespaced):
                yield from filter(None, [self.get(Ref(*kind, scope, selector.name))])
            else:
                yield from (obj for obj in self.of_kind(kind, scope) if selector.name in ("", obj["metadata"]["name"]))

    async def patch(self, template: Object, patch: Object | list[Object], *, subresource: str = "") -> Object:
        key = Ref.of(template)
        informer = self._informers[key.group_kind]
        reply = await self._host.client.patch(
            informer.resource, key.namespace, key.name, patch, subresource=subresource
        )
        return informer.record(reply)

    def _follow_discovery(self) -> None:
        for kind in self._wanted:
            self._follow(kind)

    def _follow(self, kind: GroupKind) -> None:
        resource = self._host.discovery.preferred(kind)
        served = self._host.discovery.details(resource) if resource else None
        if served is None or not {"list", "watch"} <= served.verbs:
            resource = None
        if resource == self.resource(kind):
            return
        self._stop(kind)
        if resource is None:
            self.kind_loaded(kind)  # as empty, for whoever waits on it
            return
        informer = Informer(self._host.client, resource, lambda obj: as_object(without_allocations(obj)))
        informer.subscribe(self.changed)
        self._informers[kind] = informer
        self._tasks.start(kind, lambda: run_all(informer.run, lambda: self._announce(kind, informer)))

    def _stop(self, kind: GroupKind) -> None:
        self._tasks.stop(kind)
        self._informers.pop(kind, None)
        self._loaded_at.pop(kind, None)

    async def _announce(self, kind: GroupKind, informer: Informer[Object]) -> None:
        await informer.synced.wait()
        self._loaded_at[kind] = anyio.current_time()
        self.kind_loaded(kind)
