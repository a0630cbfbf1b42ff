"""Reads the reports of `status` from the host, once or through watches."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import anyio
from msgspec.structs import replace

from karmadad.api import names
from karmadad.api.binding import CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING, Binding
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.meta import decode
from karmadad.api.objects import Ref, Resource
from karmadad.api.resources import LEASE, NAMESPACE
from karmadad.controllers.caches.optional import OptionalInformer
from karmadad.core.bindings import resource_of
from karmadad.errors import KarmadadError
from karmadad.kube.errors import Forbidden, KubeError
from karmadad.kube.wire import field_equals
from karmadad.query import records, status
from karmadad.query.kinds import Wanted
from karmadad.query.liveness import FleetActivity, by_address, read_activity
from karmadad.query.scaling import SCALING_KINDS, ScalingStates, read_scaling
from karmadad.query.services import SHARING_KINDS, read_shared_services, shared_service_states
from karmadad.query.session import Session
from karmadad.query.status import StatusReport
from karmadad.query.unpropagated import HostSearch, find_unpropagated
from karmadad.runtime.clock import Clock
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.tasks import beside

_REFRESH = 0.5
_SEARCH_INTERVAL = 30.0  # seconds; what goes nowhere may be of any kind, and is too much to watch


class _Subject(NamedTuple):
    """What a report is about: one workload, or all those in a namespace or in the fleet."""

    sources: list[tuple[Resource, str]]  # the kinds of binding to read, each with a namespace or "" for all
    binding: Binding | None = None


async def read_status(session: Session, wanted: Wanted | None = None, namespace: str = "") -> StatusReport:
    """The state of the wanted workload, or else of the fleet. It asks only the host."""
    clusters, activity = await session.visible_clusters(), await read_activity(session)
    sources, binding = await _subject(session, wanted, namespace, sees_clusters=clusters is not None)
    if binding:
        scaling = await read_scaling(session, sources[0][1], [binding], binding.spec.resource.ref)
        services = await read_shared_services(session, about=binding.spec.resource.ref)
        one = status.workload_report(activity, clusters, binding, Clock().now())
        return replace(one, services=services, **scaling._asdict())
    bound = [each for kind, scope in sources for each in await records.read_all(session, kind, Binding, scope)]
    unpropagated = await find_unpropagated(session, sources[0][1], {each.spec.resource.ref for each in bound})
    scaling = await read_scaling(session, sources[0][1], bound)
    report = status.fleet_report(activity, clusters, bound, unpropagated, Clock().now())
    return replace(report, services=await read_shared_services(session, sources[0][1]), **scaling._asdict())


async def watch_status(
    session: Session, wanted: Wanted | None, namespace: str, on_report: Callable[[StatusReport], None]
) -> Ref:
    """Calls `on_report` twice a second. Returns only when the wanted workload is no longer propagated, and names it."""
    host = session.host
    sees_clusters, activity = await session.visible_clusters() is not None, await read_activity(session)
    sources, one = await _subject(session, wanted, namespace, sees_clusters=sees_clusters)
    only = field_equals("metadata.name", one.metadata.name) if one else ""
    clusters = Informer(host, CLUSTER, lambda obj: decode(obj, Cluster))
    bindings = [Informer(host, kind, lambda obj: decode(obj, Binding), namespace=n, fields=only) for kind, n in sources]
    system = Informer(host, NAMESPACE, as_object, fields=field_equals("metadata.name", names.SYSTEM_NAMESPACE))
    leases = [Informer(host, LEASE, as_object, namespace=n) for n in (names.SYSTEM_NAMESPACE, names.CLUSTER_NAMESPACE)]
    informers: list[Informer[Any]] = [clusters, *bindings] if sees_clusters else [*bindings]
    if activity.leases is not None:
        informers += [system, *leases]
    optional = [
        OptionalInformer(host, kind, partial(decode, model=model), namespace=sources[0][1])
        for kind, model in SCALING_KINDS
    ]
    sharing = [
        OptionalInformer[Any](host, kind, partial(decode, model=model), namespace=sources[0][1])
        for kind, model in SHARING_KINDS.items()
    ]

    def report(found: StatusReport) -> None:
        about = one.spec.resource.ref if one else None
        scaling = ScalingStates.of([each.values() for each in optional], bound, about)
        services = shared_service_states((obj for each in sharing for obj in each.values()), about)
        on_report(replace(found, services=services, **scaling._asdict()))

    def has_loaded() -> bool:
        answered = (each.answered.is_set() or each.error for each in (*optional, *sharing))
        return all(informer.synced.is_set() for informer in informers) and all(answered)

    async with beside(*(informer.run for informer in (*informers, *optional, *sharing))):
        while not has_loaded():
            if error := next((informer.error for informer in informers if informer.error), ""):
                raise KarmadadError(f"cannot watch the host: {error}")
            await anyio.sleep(0.02)
        found, search_at = HostSearch(objects=[], unsearched=[]), anyio.current_time()
        while True:
            # While the host is unreachable the caches go stale, and the Leases in them would look expired.
            if not any(informer.error for informer in informers):
                if activity.leases is not None:
                    seen = by_address([lease for informer in leases for lease in informer.values()])
                    activity = FleetActivity(seen, system.get("", names.SYSTEM_NAMESPACE))
                members = list(clusters.values()) if sees_clusters else None
                bound = [binding for informer in bindings for binding in informer.values()]
                if one is None:
                    templates = {each.spec.resource.ref for each in bound}
                    if anyio.current_time() >= search_at:
                        with suppress(KubeError):
                            found = await find_unpropagated(session, sources[0][1], templates)
                            search_at = anyio.current_time() + _SEARCH_INTERVAL
                    found = replace(found, objects=[each for each in found.objects if each.ref not in templates])
                    report(status.fleet_report(activity, members, bound, found, Clock().now()))
                elif bound:
                    report(status.workload_report(activity, members, bound[0], Clock().now()))
                else:
                    return one.spec.resource.ref
            await anyio.sleep(_REFRESH)


async def _subject(session: Session, wanted: Wanted | None, namespace: str, *, sees_clusters: bool) -> _Subject:
    if wanted:
        binding = await _require_binding(session, *await session.resolve(wanted, namespace))
        return _Subject([(resource_of(binding), binding.metadata.namespace)], binding)
    namespace = namespace or ("" if sees_clusters else await _widest_scope(session))
    return _Subject([(RESOURCE_BINDING, namespace), *([] if namespace else [(CLUSTER_RESOURCE_BINDING, "")])])


async def _widest_scope(session: Session) -> str:
    """All namespaces if the caller may list bindings in all, and otherwise their own."""
    try:
        await session.host.list(RESOURCE_BINDING, metadata_only=True, limit=1)
    except Forbidden:
        return session.namespace
    return ""


async def _require_binding(session: Session, resource: Resource, ref: Ref) -> Binding:
    if binding := await records.find_binding(session.host, ref):
        return binding
    if await session.host.find(resource, ref.namespace, ref.name):
        raise KarmadadError(f"{ref} is not propagated; `karmadad why` gives the reason")
    raise KarmadadError(f"{ref} does not exist on the host")
