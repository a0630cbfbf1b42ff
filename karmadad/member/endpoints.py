"""One member's Services, EndpointSlices and ServiceExports, watched only while it shares a Service."""

from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from karmadad.api.endpoints import DERIVED_PREFIX, ENDPOINT_SLICE, EndpointOffer, ServiceKey, SliceContent
from karmadad.api.objects import Object, Resource
from karmadad.api.resources import SERVICE
from karmadad.api.services import SERVICE_EXPORT
from karmadad.core.scheduling.nodes import Node
from karmadad.core.services.overlaps import joined_ranges
from karmadad.core.services.slices import MemberExport, MemberService, MemberSlice, offer_of
from karmadad.kube.client import FIELD_MANAGER, Page
from karmadad.kube.errors import KubeError, is_own_trouble
from karmadad.member.member import RunningMember
from karmadad.runtime.informer import Informer
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import Tasks
from karmadad.util.index import Index

T = TypeVar("T")


class _ReportingInformer(Informer[T]):
    """Calls `on_state` after each list, and when its watch fails or works again."""

    def __init__(
        self, member: RunningMember, resource: Resource, decode: Callable[[Object], T], on_state: Callable[[], None]
    ) -> None:
        super().__init__(member.client, resource, decode)
        self.failure = ""  # as `error`, but set before anyone is told
        self.is_own_trouble = False
        self._on_state = on_state

    async def replace(self, pages: AsyncIterator[Page]) -> None:
        await super().replace(pages)
        self._on_state()

    def outage(self, error: Exception | None) -> None:
        super().outage(error)
        self.failure = "" if error is None else str(error) if isinstance(error, KubeError) else type(error).__name__
        self.is_own_trouble = is_own_trouble(error)
        self._on_state()


class MemberEndpoints:
    """`on_change` gets the Services that a change concerns, and `on_any` is called when all may be concerned."""

    def __init__(
        self, member: RunningMember, fleet: str, on_change: Callable[[ServiceKey], None], on_any: Callable[[], None]
    ) -> None:
        self.member = member
        self._on_change, self._on_any = on_change, on_any
        self.services = _ReportingInformer(member, SERVICE, partial(MemberService.of, fleet=fleet), on_any)
        self.slices = _ReportingInformer(member, ENDPOINT_SLICE, partial(MemberSlice.of, fleet=fleet), on_any)
        self.exports: _ReportingInformer[MemberExport] | None = None
        self._own = Index[tuple[str, str], str]()  # the names of slices, by their Service
        self._copies = Index[ServiceKey, str]()
        self._ranges: list[str] | None = None
        self._tasks = Tasks[str]()
        self.services.subscribe(self._named_changed)
        self.slices.subscribe(self._slice_changed)
        for informer in self.informers():
            self._tasks.start(informer.resource.kind, informer.run)

    async def run(self) -> None:
        await self._tasks.run()

    def informers(self, key: ServiceKey | None = None) -> list[_ReportingInformer[Any]]:
        """All, or those that an offer for the Service rests on."""
        exports = [self.exports] if self.exports and (key is None or key.mechanism == "ServiceImport") else []
        return [self.services, self.slices, *exports]

    def follow_exports(self) -> None:
        """Watches ServiceExports, in whichever version the member's own CRD prefers."""
        resource = self.member.discovery.preferred(SERVICE_EXPORT.group_kind)
        if resource and (self.exports is None or self.exports.resource != resource):
            decode = partial(MemberExport.of, manager=FIELD_MANAGER)
            self.exports = _ReportingInformer(self.member, resource, decode, self._on_any)
            self.exports.subscribe(self._named_changed)
            self._tasks.start(resource.kind, self.exports.run)

    @property
    def is_listed(self) -> bool:
        return self.services.synced.is_set() and self.slices.synced.is_set()

    def problem(self, key: ServiceKey | None = None) -> str:
        failing = next((each for each in self.informers(key) if each.failure), None)
        return f"cannot watch {failing.resource.plural}: {failing.failure}" if failing else ""

    def has_own_trouble(self, key: ServiceKey) -> bool:
        return any(each.is_own_trouble for each in self.informers(key))

    def offer(self, key: ServiceKey) -> EndpointOffer | None:
        """None until the first full lists, and while a watch is failing."""
        if key.mechanism == "ServiceImport" and self.exports is None:
            return None
        if not all(each.synced.is_set() and not each.failure for each in self.informers(key)):
            return None
        export = self.exports.get(key.namespace, key.name) if self.exports else None
        return offer_of(key, self.services.get(key.namespace, key.name), export, self.own_slices(key))

    def own_slices(self, key: ServiceKey) -> list[SliceContent]:
        return [each.content for each in self._named(key.namespace, self._own[key.namespace, key.name])]

    def copies(self, key: ServiceKey) -> list[MemberSlice]:
        return self._named(key.namespace, self._copies[key])

    def copied_services(self) -> Iterable[ServiceKey]:
        return self._copies.keys()

    def pod_ranges(self) -> list[str]:
        if self._ranges is None:
            self._ranges = joined_ranges(each for node in self.member.capacity.nodes.values() for each in node.ranges)
        return self._ranges

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._ranges is not None and (old.ranges if old else ()) != (new.ranges if new else ()):
            self._ranges = None
            self._on_any()

    def _named(self, namespace: str, names: Iterable[str]) -> list[MemberSlice]:
        return [found for name in sorted(names) if (found := self.slices.get(namespace, name))]

    def _slice_changed(self, old: MemberSlice | None, new: MemberSlice | None, _: Priority) -> None:
        for each, is_present in ((old, False), (new, True)):
            if each and each.key:
                self._copies.move(each.content.name, [each.key], [each.key] * is_present)
                self._on_change(each.key)
            elif each and not each.is_copy:
                service = each.namespace, each.service
                self._own.move(each.content.name, [service], [service] * is_present)
                self._service_changed(*service)

    def _named_changed(
        self, old: MemberService | MemberExport | None, new: MemberService | MemberExport | None, _: Priority
    ) -> None:
        if old != new and (either := new or old):
            self._service_changed(either.namespace, either.name)

    def _service_changed(self, namespace: str, name: str) -> None:
        self._on_change(ServiceKey("MultiClusterService", namespace, name))
        self._on_change(ServiceKey("ServiceImport", namespace, name))
        if name.startswith(DERIVED_PREFIX):
            self._on_change(ServiceKey("ServiceImport", namespace, name.removeprefix(DERIVED_PREFIX)))
