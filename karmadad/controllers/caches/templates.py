"""Users' objects on the host, cached for just the kinds that a policy, a binding or a dependency asks for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import partial

import anyio

from karmadad.api.extensions import STRATEGY
from karmadad.api.objects import GroupKind, Object, Ref, Resource, dig, group_of
from karmadad.api.policy import ResourceSelector
from karmadad.controllers.host import HostApi, HostInformer
from karmadad.core.apply.normal_forms import is_built_in
from karmadad.core.matching.precedence import covers
from karmadad.core.matching.wildcard import is_wildcard
from karmadad.core.render import versions
from karmadad.core.render.extensions import restored
from karmadad.core.render.host_defaults import missing_fields
from karmadad.core.render.pruning import without_allocations
from karmadad.kube.client import Client
from karmadad.kube.errors import KubeError
from karmadad.kube.watch import ordinal
from karmadad.runtime.controller import Cache
from karmadad.runtime.informer import Informer, SharingDecoder, as_object
from karmadad.runtime.queue import Priority, TryAgain
from karmadad.runtime.store import Handler
from karmadad.runtime.tasks import Tasks, run_all
from karmadad.util.signal import Signal


class _KindCache(HostInformer[Object]):
    """The templates of one kind, in one version of its API."""

    def __init__(self, client: Client, resource: Resource, on_failure: Callable[[], None]) -> None:
        super().__init__(client, resource, SharingDecoder(self._as_template))
        self.failure = ""  # why it cannot be listed or watched
        self.written_in: dict[str, frozenset[str]] = {}  # by UID, for the few that were written in another version
        self.converted: dict[str, dict[str, Object]] = {}  # by UID and apiVersion, the last read in another version
        self._on_failure = on_failure
        self.subscribe(self._forget_deleted)

    def outage(self, error: Exception | None) -> None:
        super().outage(error)
        self.failure = str(error) if isinstance(error, KubeError) else ""
        if self.failure:
            self._on_failure()

    def _as_template(self, obj: Object) -> Object:
        uid, written = obj["metadata"].get("uid", ""), versions.written_in(obj)
        if written <= {self.resource.api_version}:
            self.written_in.pop(uid, None)
        else:
            self.written_in[uid] = written
        return _as_template(obj)

    def _forget_deleted(self, old: Object | None, new: Object | None, _: Priority) -> None:
        if old and not new:
            self.written_in.pop(old["metadata"].get("uid", ""), None)
            self.converted.pop(old["metadata"].get("uid", ""), None)


class Templates(Cache):
    """Each kind is watched in one version. The host converts a template that is needed in another."""

    def __init__(self, host: HostApi) -> None:
        self._handlers: list[Handler[Object]] = []
        self.deleted = Signal[[Object]]()  # as `HostInformer.deleted`
        self.kind_loaded = Signal[[GroupKind]]()
        self.kind_failed = Signal[[GroupKind]]()
        self._host = host
        self._wanted: dict[GroupKind, set[str]] = {}  # with the apiVersions that were asked for
        self._informers: dict[GroupKind, _KindCache] = {}
        self._loaded_at: dict[GroupKind, float] = {}
        self._versions: dict[GroupKind, list[str]] = {}  # that the host served when last asked
        self._tasks = Tasks[GroupKind]()
        host.discovery.subscribe(self._follow_discovery)

    async def run(self) -> None:
        await self._tasks.run()

    async def catch_up(self, since: float) -> None:
        """A kind that cannot be read is loaded afresh. Its templates wait for that, and the other kinds need not."""

        async def catch_up(kind: GroupKind, informer: _KindCache) -> None:
            try:
                await informer.catch_up(since)
            except KubeError:
                if self._informers.get(kind) is informer:
                    self._stop(kind)
                    self._follow(kind)

        loaded = [(kind, informer) for kind, informer in self._informers.items() if informer.synced.is_set()]
        await run_all(*(partial(catch_up, *each) for each in loaded))

    async def catch_up_with(self, kind: GroupKind, since: float) -> None:
        """For one kind. Raises KubeError if that cannot be read."""
        if informer := self._informers.get(kind):
            await informer.catch_up(since)

    def subscribe(self, handler: Handler[Object]) -> None:
        self._handlers.append(handler)
        for informer in self._informers.values():
            informer.subscribe(handler)

    def watch(self, kind: GroupKind, api_version: str = "") -> None:
        """Watches the kind, from now or from whenever the host comes to serve it."""
        if api_version not in (asked := self._wanted.setdefault(kind, set())):
            asked.add(api_version)
            self._follow(kind)

    def keep_only(self, in_use: Mapping[GroupKind, set[str]]) -> None:
        """Stops watching the other kinds, and lists these again."""
        for kind in self._wanted.keys() - in_use.keys():
            self._stop(kind)
        self._wanted = dict(in_use)
        for informer in self._informers.values():
            informer.relist()
        self._follow_discovery()

    def kinds(self) -> Set[GroupKind]:
        return self._wanted.keys()

    def unlisted(self) -> dict[GroupKind, str]:
        """The kinds whose first list keeps failing, and why."""
        return {kind: each.failure for kind, each in self._informers.items() if each.failure and self.is_loading(kind)}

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
            named = GroupKind(group_of(selector.api_version), selector.kind)
            kinds = [kind for kind in self._informers if covers(selector, kind)] if is_wildcard(selector) else [named]
            for kind in kinds:
                yield from self._named(kind, namespace or selector.namespace, selector.name)

    def written_in(self, template: Object) -> Set[str]:
        """The API versions in which its users wrote a template from the cache."""
        informer = self._informers.get(GroupKind.of(template))
        return (informer and informer.written_in.get(template["metadata"]["uid"])) or {template["apiVersion"]}

    async def in_version(self, template: Object, api_version: str) -> Object:
        """The template as the host serves it in that version. If the host does not, it is returned as it is."""
        key, resource = Ref.of(template), self._host.discovery.resource(api_version, template["kind"])
        if api_version == template["apiVersion"] or resource is None:
            return template
        informer, uid = self._informers.get(key.group_kind), template["metadata"]["uid"]
        known = informer.converted.setdefault(uid, {}) if informer else {}
        converted = known.get(api_version)
        if converted is None or not _is_as_recent(converted, template):
            converted = _as_template(await self._host.client.get(resource, key.namespace, key.name))
            if converted["metadata"]["uid"] != uid:
                raise TryAgain(f"{key} was created again while it was being read")
            known[api_version] = converted
        return converted

    async def pruned_fields(self, template: Object, converted: Object) -> list[str]:
        """The template's fields that a conversion has lost. With no webhook, it keeps only what both schemas have."""
        missing = [] if is_built_in(template) else list(missing_fields(template, converted))
        resource = self.resource(GroupKind.of(template))
        definition = await self._host.definition(resource) if missing and resource else None
        return missing if definition and dig(definition, *STRATEGY) != "Webhook" else []

    def record(self, created: Object) -> None:
        """Caches a template that karmadad itself has created."""
        if informer := self._informers.get(GroupKind.of(created)):
            informer.record(created)

    async def patch(self, template: Object, patch: Object | list[Object], *, subresource: str = "") -> Object:
        """Patches the template in the version that it is given in."""
        key, resource = Ref.of(template), self._host.discovery.resource(template["apiVersion"], template["kind"])
        if resource is None:
            raise TryAgain(f"the host has stopped serving {key} as {template['apiVersion']}")
        reply = await self._host.client.patch(resource, key.namespace, key.name, patch, subresource=subresource)
        informer = self._informers.get(key.group_kind)
        if informer and informer.resource == resource:
            return informer.record(reply)
        patched = _as_template(reply)
        if informer:
            informer.converted.setdefault(patched["metadata"]["uid"], {})[resource.api_version] = patched
        return patched

    def _named(self, kind: GroupKind, namespace: str, name: str) -> Iterable[Object]:
        resource = self.resource(kind)
        if name and resource and (namespace or not resource.namespaced):
            return filter(None, [self.get(Ref(*kind, namespace, name))])
        return (obj for obj in self.of_kind(kind, namespace) if name in ("", obj["metadata"]["name"]))

    def _follow_discovery(self) -> None:
        for kind in list(self._wanted):
            self._follow(kind)

    def _follow(self, kind: GroupKind) -> None:
        discovery, present = self._host.discovery, self.resource(kind)
        version = versions.version_to_read(
            discovery.versions(kind), named=self._wanted[kind], written=(), bound=present.api_version if present else ""
        )
        resource = discovery.resource(version, kind.kind)
        served = discovery.details(resource) if resource else None
        if served is None or not {"list", "watch"} <= served.verbs:
            resource = None
        before, self._versions[kind] = self._versions.get(kind), discovery.versions(kind)
        if resource == present:
            if kind in self._loaded_at and before != self._versions[kind]:
                self.kind_loaded(kind)  # some selector or member may have been waiting for that version
            return
        self._stop(kind)
        if resource is None:
            self.kind_loaded(kind)  # as empty, for whoever waits on it
            return
        informer = _KindCache(self._host.client, resource, lambda: self.kind_failed(kind))
        informer.deleted.connect(self.deleted)
        for handler in self._handlers:
            informer.subscribe(handler)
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


def _as_template(obj: Object) -> Object:
    return as_object(restored(without_allocations(obj)))


def _is_as_recent(obj: Object, other: Object) -> bool:
    ours, theirs = obj["metadata"]["resourceVersion"], other["metadata"]["resourceVersion"]
    return ours == theirs or (ordinal(ours) or 0) > (ordinal(theirs) or 0)
