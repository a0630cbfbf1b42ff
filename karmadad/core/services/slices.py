"""One member's side of a shared Service: what it may offer, and the writes that give it the copies in its order."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, Self

from msgspec.structs import replace

from karmadad.api import names, wellknown
from karmadad.api.endpoints import (
    COPIERS,
    DERIVED_PREFIX,
    MANAGED_BY,
    SERVICE_NAME,
    EndpointOffer,
    EndpointOrder,
    ExportedService,
    ServiceKey,
    SliceContent,
)
from karmadad.api.meta import Condition, decode, to_object
from karmadad.api.objects import Object, annotations_of, dig, labels_of
from karmadad.api.services import PERMANENT_ID, ServiceExport
from karmadad.core.apply.ownership import foreign_owner
from karmadad.core.services.membership import permanent_id

NOT_EXPORTED = "NotExported"
LACKS_SERVICE = "it has no Service "

_SOURCE_CLUSTER = "endpointslice.karmada.io/provision-cluster"
_SOURCE_SLICE = f"{wellknown.OWN_PREFIX}source-slice"
_MECHANISMS = {copier: mechanism for mechanism, copier in COPIERS.items()}


class MemberService(NamedTuple):
    """The part of a member's Service that sharing reads."""

    namespace: str
    name: str
    uid: str
    foreign: str  # why it is not this fleet's
    is_external: bool
    selector: dict[str, str]
    shape: ExportedService
    families: Sequence[str] = ()  # those of its cluster IPs
    is_shared: bool = False  # it was last written for a MultiClusterService

    @classmethod
    def of(cls, service: Object, fleet: str) -> Self:
        metadata, spec = service["metadata"], service.get("spec") or {}
        shape = decode({**spec, "headless": spec.get("clusterIP") == "None"}, ExportedService)
        address = metadata["namespace"], metadata["name"], metadata["uid"]
        is_external = spec.get("type") == "ExternalName"
        families = () if shape.headless else spec.get("ipFamilies") or ()
        is_shared = labels_of(service).get(PERMANENT_ID) == permanent_id(*address[:2])
        selector = spec.get("selector") or {}
        return cls(*address, foreign_owner(service, fleet), is_external, selector, shape, families, is_shared)


class MemberExport(NamedTuple):
    """A ServiceExport in a member."""

    namespace: str
    name: str
    version: str
    since: datetime | None
    is_members_own: bool  # nobody has propagated or pushed it
    takes_status: bool  # no other controller writes its status
    conditions: list[Condition]

    @classmethod
    def of(cls, obj: Object, manager: str) -> Self:
        export, entries = decode(obj, ServiceExport), dig(obj, "metadata", "managedFields", default=())
        metadata, writers = export.metadata, {each.get("manager") for each in entries if each.get("subresource")}
        return cls(
            metadata.namespace,
            metadata.name,
            metadata.resource_version,
            metadata.creation_timestamp,
            wellknown.MANAGED not in metadata.labels and wellknown.RELEASED not in metadata.annotations,
            writers <= {manager},
            export.status.conditions,
        )


class MemberSlice(NamedTuple):
    """An EndpointSlice in a member: its own, or a copy."""

    namespace: str
    uid: str
    version: str
    service: str
    content: SliceContent
    is_copy: bool  # whoever made it
    key: ServiceKey | None  # if it is a copy that this fleet made
    source: tuple[str, str]  # that copy's cluster and slice
    owner: str  # and the UID of the Service that it goes with

    @classmethod
    def of(cls, obj: Object, fleet: str) -> Self:
        metadata, labels, annotations = obj["metadata"], labels_of(obj), annotations_of(obj)
        fields = {"ports": obj.get("ports") or [], "endpoints": obj.get("endpoints") or []}
        content = decode({"name": metadata["name"], "addressType": obj["addressType"], **fields}, SliceContent)
        service, mechanism, key = labels.get(SERVICE_NAME, ""), _MECHANISMS.get(labels.get(MANAGED_BY, "")), None
        # What a policy has propagated names its Work, whatever labels its author gave it.
        is_ours = annotations.get(wellknown.FLEET) == fleet and wellknown.WORK_NAME not in annotations
        if mechanism and is_ours:
            name = service.removeprefix(DERIVED_PREFIX) if mechanism == "ServiceImport" else service
            key = ServiceKey(mechanism, metadata["namespace"], name)
        source = annotations.get(_SOURCE_CLUSTER, ""), annotations.get(_SOURCE_SLICE, "")
        owner = next((each["uid"] for each in metadata.get("ownerReferences") or ()), "")
        address = metadata["namespace"], metadata["uid"], metadata["resourceVersion"]
        return cls(*address, service, content, mechanism is not None, key, source, owner)


def offer_of(
    key: ServiceKey, service: MemberService | None, export: MemberExport | None, own: Iterable[SliceContent]
) -> EndpointOffer:
    """A member's own Service gives nothing, unless the member has exported it by itself."""
    is_import = key.mechanism == "ServiceImport"
    if is_import and export is None:
        return EndpointOffer(reason=NOT_EXPORTED, message="it has no ServiceExport")
    if service is None:
        return EndpointOffer(reason="NoService", message=LACKS_SERVICE + key.name)
    if service.is_external:
        return EndpointOffer(reason="InvalidServiceType", message="its Service is of type ExternalName")
    if service.foreign and not (is_import and export and export.is_members_own):
        return EndpointOffer(reason="ForeignService", message=f"its Service {key.name} {service.foreign}")
    return EndpointOffer(
        slices=sorted((each for each in own if each.endpoints), key=lambda each: each.name),
        selector=service.selector,
        export=replace(service.shape, since=export.since) if is_import and export else None,
    )


def why_no_copies(key: ServiceKey, service: MemberService | None) -> str:
    """Rule 9: copies would divert the traffic of a Service that is not ours."""
    if service is None:
        return LACKS_SERVICE + key.consumed.name
    return service.foreign and f"its Service {service.name} {service.foreign}"


def keeps_copies(key: ServiceKey, order: EndpointOrder | None, service: MemberService | None) -> bool:
    """Rule 2: whether a member's copies stay as they are, because its order may only have been lost.

    A user who stops sharing thereby removes the member's Service, or its mark. Lost data does neither.
    """
    if service is None or service.foreign:
        return False
    if key.mechanism == "MultiClusterService":
        return order is None and service.is_shared
    # An importer whose bindings are lost may still be asked to provide. A derived Service has no selector.
    return not (order and order.consumes) and not service.selector


def why_unusable(order: EndpointOrder, service: MemberService | None) -> str:
    """A proxy pairs each cluster IP only with the slices of its own family."""
    if service is None or not service.families:
        return ""
    for source in order.sources:
        families = sorted({each.address_type for each in source.slices})
        if families and set(families).isdisjoint(service.families):
            ours, theirs = " and ".join(service.families), " and ".join(families)
            return f"its Service is {ours}, and the endpoints of {source.cluster} are {theirs}"
    return ""


class SliceWrites(NamedTuple):
    """What makes a member's copies right. In this order, the Service is never left with less than it needs."""

    saved: list[Object]  # those with a resourceVersion exist already
    deleted: list[MemberSlice]
    blocked: list[str]  # the names that others have taken


def slice_writes(
    order: EndpointOrder,
    service: MemberService | None,
    copies: Sequence[MemberSlice],
    is_taken: Callable[[str], bool],
    fleet: str,
    *,
    has_ready_pod: bool,
) -> SliceWrites:
    """`copies` are those that the member has for the order's Service, and `is_taken` tells of any slice's name."""
    if not order.consumes or service is None or service.foreign or (order.prefer_local and has_ready_pod):
        return SliceWrites([], list(copies), [])
    present = {(*each.source, each.content.address_type): each for each in copies}
    staying, writes = {each.content.name for each in copies if each.source[0] in order.kept}, SliceWrites([], [], [])
    # An agent may list a slice twice.
    wanted = {(src.cluster, each.name, each.address_type): each for src in order.sources for each in src.slices}
    for origin, content in sorted(wanted.items(), key=lambda pair: not pair[1].ready):
        cluster, copy = origin[0], present.get(origin)
        candidates = list(_names(order.key, cluster, content))
        free = (name for name in candidates if name not in staying and not is_taken(name))
        if (name := copy.content.name if copy else next(free, None)) is None:
            writes.blocked.append(candidates[0])
            continue
        staying.add(name)
        if copy is None or (copy.content, copy.owner) != (replace(content, name=name), service.uid):
            manifest = _manifest(order.key, service, cluster, content, fleet)
            manifest["metadata"] |= {"name": name} | ({"resourceVersion": copy.version} if copy else {})
            writes.saved.append(manifest)
    writes.deleted.extend(each for each in copies if each.content.name not in staying)
    return writes


def _names(key: ServiceKey, cluster: str, content: SliceContent) -> Iterator[str]:
    """Karmada's name, and then one for when that is too long or is another's."""
    usual = f"{'imported-' if key.mechanism == 'ServiceImport' else ''}{cluster}-{content.name}"
    if len(usual) <= names.MAX_NAME_LENGTH:
        yield usual
    identity = "\0".join((*key, cluster, content.name, content.address_type))
    yield f"{usual[:200].rstrip('-.')}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def _manifest(key: ServiceKey, service: MemberService, cluster: str, content: SliceContent, fleet: str) -> Object:
    labels = {SERVICE_NAME: service.name, MANAGED_BY: COPIERS[key.mechanism], wellknown.MANAGED: "true"}
    if key.mechanism == "ServiceImport":
        labels["multicluster.kubernetes.io/service-name"] = key.name
        labels["multicluster.kubernetes.io/source-cluster"] = cluster
    metadata = {
        "namespace": key.namespace,
        "labels": labels,
        "annotations": {_SOURCE_CLUSTER: cluster, _SOURCE_SLICE: content.name, wellknown.FLEET: fleet},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": service.name, "uid": service.uid}],
    }
    body = to_object(content)
    del body["name"]
    return {"metadata": metadata, **body}
