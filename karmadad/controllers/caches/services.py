"""The objects on the host that share Services, and where a MultiClusterService needs its Service to be."""

from collections.abc import Iterable, Iterator
from typing import Any

from karmadad.api import services
from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster
from karmadad.api.endpoints import Mechanism, ServiceKey
from karmadad.api.meta import ObjectMeta
from karmadad.api.objects import GroupKind, Object, Ref
from karmadad.api.resources import SERVICE
from karmadad.api.services import MultiClusterService, ServiceExport, ServiceImport
from karmadad.config import Config
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.core.services import membership
from karmadad.planner.claims import Needs
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index
from karmadad.util.signal import Signal

MAX_RELEASED = 1000  # Each matters only for as long as a write to its Service's binding may be on its way.


class MultiClusterServices(OptionalKind[MultiClusterService]):
    """Rule 2: one that is merely absent leaves its Service where it is. Only a deletion that was seen takes it back."""

    def __init__(self, host: HostApi, clusters: Clusters, config: Config) -> None:
        super().__init__(host, services.MULTI_CLUSTER_SERVICE, MultiClusterService)
        self.needs_changed = Signal[[Ref, Priority]]()
        self._clusters, self._config = clusters, config
        self._released: dict[Ref, None] = {}
        self.informer.subscribe(self._changed)
        clusters.subscribe(self._cluster_changed)

    def active(self, namespace: str, name: str) -> MultiClusterService | None:
        """The one of that name, if karmadad is to share its Service. The finalizer goes on before anything is done."""
        shared = self.informer.get(namespace, name)
        if shared is None or shared.metadata.deletion_timestamp or not self.is_served(shared):
            return None
        return shared if services.FINALIZER in shared.metadata.finalizers else None

    def is_served(self, shared: MultiClusterService) -> bool:
        return self._config.gates.multi_cluster_service and membership.is_cross_cluster(shared)

    def with_needs(self, needs: Needs, service: Object, stored: Binding | None) -> Needs:
        key = Ref.of(service)
        if shared := self.active(key.namespace, key.name):
            members = membership.membership(shared.spec, self._clusters.values())
            return needs.with_sharing(service, members, self._config.skips)
        return needs.with_shared_entry(None) if key in self._released else needs.with_stored_sharing(stored)

    def release(self, key: Ref) -> None:
        """Its MultiClusterService was deleted on purpose."""
        if key not in self._released:
            self._released[key] = None
            if len(self._released) > MAX_RELEASED:
                del self._released[next(iter(self._released))]
            self.needs_changed(key, Priority.LIVE)

    def _changed(self, old: MultiClusterService | None, new: MultiClusterService | None, priority: Priority) -> None:
        if new and (old is None or _inputs(old) != _inputs(new)):
            key = key_of("MultiClusterService", new.metadata).provided
            if self.active(key.namespace, key.name):
                self._released.pop(key, None)
            # A first list that was refused at the start comes too late for the backlog.
            self.needs_changed(key, Priority.LIVE if self.informer.answered.is_set() else priority)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, priority: Priority) -> None:
        if self.informer.values() and selection_changed(old, new):
            for shared in self.informer.values():
                self.needs_changed(key_of("MultiClusterService", shared.metadata).provided, priority)


class ServiceExports(OptionalKind[ServiceExport]):
    """The host's ServiceExports."""

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, services.SERVICE_EXPORT, ServiceExport)


class ServiceImports(OptionalKind[ServiceImport]):
    """The host's ServiceImports."""

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, services.SERVICE_IMPORT, ServiceImport)


class SharedServices:
    """Every Service that one of the three kinds names. The host's Services are watched while there is one."""

    def __init__(
        self, shared: MultiClusterServices, exports: ServiceExports, imports: ServiceImports, templates: Templates
    ) -> None:
        self.multi_cluster, self.exports, self.imports = shared, exports.informer, imports.informer
        self.changed = Signal[[ServiceKey]]()  # in more than its status
        self.status_changed = Signal[[ServiceKey]]()
        self._templates = templates
        self._by_namespace = Index[str, ServiceKey]()
        for mechanism in ("MultiClusterService", "ServiceImport"):
            for informer in self._informers(mechanism):
                informer.subscribe(lambda old, new, _, mechanism=mechanism: self._changed(mechanism, old, new))

    def __contains__(self, key: ServiceKey) -> bool:
        return key in self._by_namespace[key.namespace]

    def __iter__(self) -> Iterator[ServiceKey]:
        return (key for namespace in self._by_namespace.keys() for key in self.within(namespace))  # noqa: SIM118

    def within(self, namespace: str) -> list[ServiceKey]:
        return sorted(self._by_namespace[namespace])

    def kinds(self) -> Iterable[GroupKind]:
        return [SERVICE.group_kind] if self._by_namespace.keys() else []

    def is_known_absent(self, key: ServiceKey) -> bool:
        """False while its kind has never been listed in full."""
        return key not in self and all(each.synced.is_set() for each in self._informers(key.mechanism))

    def _informers(self, mechanism: Mechanism) -> list[Any]:
        return [self.exports, self.imports] if mechanism == "ServiceImport" else [self.multi_cluster.informer]

    def _changed(self, mechanism: Mechanism, old: Any, new: Any) -> None:
        key = key_of(mechanism, (new or old).metadata)
        is_named = any(each.get(key.namespace, key.name) for each in self._informers(mechanism))
        self._by_namespace.move(key, [key.namespace], [key.namespace] * is_named)
        if is_named:
            self._templates.watch(SERVICE.group_kind)
        (self.status_changed if old and new and _inputs(old) == _inputs(new) else self.changed)(key)


def key_of(mechanism: Mechanism, metadata: ObjectMeta) -> ServiceKey:
    return ServiceKey(mechanism, metadata.namespace, metadata.name)


def selection_changed(old: Cluster | None, new: Cluster | None) -> bool:
    """Whether an affinity or a list of names may select the cluster differently."""

    def inputs(cluster: Cluster) -> object:
        metadata, spec = cluster.metadata, cluster.spec
        return metadata.labels, metadata.deletion_timestamp, spec.provider, spec.region, spec.all_zones

    return old is None or new is None or inputs(old) != inputs(new)


def _inputs(obj: MultiClusterService | ServiceExport | ServiceImport) -> object:
    return obj.metadata.uid, obj.metadata.generation, obj.metadata.finalizers, obj.metadata.deletion_timestamp
