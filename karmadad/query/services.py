"""Who provides and who consumes each shared Service, from the statuses on the host."""

from collections.abc import Iterable
from typing import Literal

from karmadad.api import conditions, services
from karmadad.api.endpoints import DERIVED_PREFIX
from karmadad.api.ingress import MULTI_CLUSTER_INGRESS, MultiClusterIngress
from karmadad.api.meta import Model
from karmadad.api.objects import Ref, Resource
from karmadad.api.resources import SERVICE
from karmadad.api.services import MultiClusterService, ServiceImport, ServiceMember
from karmadad.core.services.status import describe
from karmadad.query import records
from karmadad.query.session import Session

SHARING_KINDS: dict[Resource, type[MultiClusterService | ServiceImport | MultiClusterIngress]] = {
    services.MULTI_CLUSTER_SERVICE: MultiClusterService,
    services.SERVICE_IMPORT: ServiceImport,
    MULTI_CLUSTER_INGRESS: MultiClusterIngress,
}
_CONCERNED = {each.group_kind for each in (*SHARING_KINDS, services.SERVICE_EXPORT, SERVICE)}


class SharedServiceState(Model, frozen=True, kw_only=True):
    """One MultiClusterService, ServiceImport or MultiClusterIngress."""

    kind: Literal["MultiClusterService", "ServiceImport", "MultiClusterIngress"]
    namespace: str
    name: str
    service: str  # the name that clients call; empty for what an outside controller serves
    prefer_local: bool
    members: list[ServiceMember]
    addresses: list[str]  # that an outside controller has given it
    problems: list[str]
    warnings: list[str]  # of addresses that members have in common

    @property
    def providers(self) -> list[ServiceMember]:
        return [each for each in self.members if each.provider]

    @property
    def consumers(self) -> list[ServiceMember]:
        return [each for each in self.members if each.consumer]

    @property
    def notes(self) -> list[str]:
        """All of it in sentences."""
        parts = [f"{describe(each)} ({each.message})" if each.message else describe(each) for each in self.members]
        return [f"{self.kind} {self.name}: {each}" for each in (*parts, *self.problems, *self.warnings)]


async def read_shared_services(
    session: Session, namespace: str = "", about: Ref | None = None
) -> list[SharedServiceState]:
    """Those of a namespace, of all, or that concern one object. A kind that the host lacks or hides is left out."""
    if about and about.group_kind not in _CONCERNED:
        return []
    scope = about.namespace if about else namespace
    found = [
        each
        for kind, model in SHARING_KINDS.items()
        for each in await records.read_optional(session, kind, model, scope)
    ]
    return shared_service_states(found, about)


def shared_service_states(
    objects: Iterable[MultiClusterService | ServiceImport | MultiClusterIngress], about: Ref | None = None
) -> list[SharedServiceState]:
    states = (_of_ingress(each) if isinstance(each, MultiClusterIngress) else _of_service(each) for each in objects)
    chosen = (each for each in states if about is None or _concerns(each, about))
    return sorted(chosen, key=lambda each: (each.namespace, each.name, each.kind))


def _concerns(state: SharedServiceState, ref: Ref) -> bool:
    if ref.group_kind not in _CONCERNED or ref.namespace != state.namespace:
        return False
    if ref.kind == SERVICE.kind:
        return state.kind != "MultiClusterIngress" and ref.name in (state.name, state.service)
    return (ref.kind.replace("Export", "Import"), ref.name) == (state.kind, state.name)


def _of_service(obj: MultiClusterService | ServiceImport) -> SharedServiceState:
    metadata, found = obj.metadata, obj.status.conditions
    failed = [each for each in found if each.status == "False" and each.type != services.ADDRESSES_OVERLAP]
    problems = list(dict.fromkeys(each.message for each in failed))
    overlap = conditions.find(found, services.ADDRESSES_OVERLAP)
    if isinstance(obj, ServiceImport):
        service, prefer_local, addresses = DERIVED_PREFIX + metadata.name, False, []
        problems = problems if found else ["it has no status; it needs a policy, and a daemon that runs"]
    else:
        service, prefer_local = metadata.name * ("CrossCluster" in obj.spec.types), obj.spec.prefer_local
        balancer = obj.status.load_balancer
        addresses = [each.ip or each.hostname for each in balancer.ingress] if balancer else []
        if not addresses and all(each.observed_generation != metadata.generation for each in found):
            problems.append("the daemon has yet to act on its spec")
    return SharedServiceState(
        kind="ServiceImport" if isinstance(obj, ServiceImport) else "MultiClusterService",
        namespace=metadata.namespace,
        name=metadata.name,
        service=service,
        prefer_local=prefer_local,
        members=obj.status.members,
        addresses=addresses,
        problems=problems,
        warnings=[overlap.message] if overlap else [],
    )


def _of_ingress(ingress: MultiClusterIngress) -> SharedServiceState:
    balancer = ingress.status.load_balancer
    addresses = [each.ip or each.hostname for each in balancer.ingress] if balancer else []
    return SharedServiceState(
        kind="MultiClusterIngress",
        namespace=ingress.metadata.namespace,
        name=ingress.metadata.name,
        service="",
        prefer_local=False,
        members=[],
        addresses=addresses,
        problems=[] if addresses else ["it has no address; an outside controller has to serve it"],
        warnings=[],
    )
