"""What a MultiClusterService asks for: its providers, its consumers, its ports, and where its Service has to be."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import names, services, wellknown
from karmadad.api.binding import BindingSpec, RequiredBy, TargetCluster
from karmadad.api.cluster import Cluster
from karmadad.api.endpoints import SliceContent
from karmadad.api.objects import Object, Ref, annotations_of, dig, labels_of, without
from karmadad.api.placement import ClusterAffinity
from karmadad.api.services import MultiClusterService, MultiClusterServiceSpec
from karmadad.core.matching.selectors import cluster_matches
from karmadad.core.matching.skipping import Skips

# Stands in the `requiredBy` of a Service's binding for its MultiClusterService. No binding can have this name.
SHARED = "karmadad:multiclusterservice"

_CLAIMANT = "MultiClusterService"


class Membership(NamedTuple):
    """The clusters of one shared Service."""

    providers: Sequence[str] = ()
    consumers: Sequence[str] = ()
    unknown: Sequence[str] = ()  # named, and not in the fleet


def membership(spec: MultiClusterServiceSpec, clusters: Iterable[Cluster]) -> Membership:
    fleet = {each.metadata.name: each for each in clusters if not each.metadata.deletion_timestamp}
    either = spec.range.cluster_names if spec.range else []
    providers = [each.name for each in spec.provider_clusters] or spec.service_provision_clusters or either
    consumers = [each.name for each in spec.consumer_clusters] or spec.service_consumption_clusters or either

    def chosen(named: Sequence[str], affinity: ClusterAffinity | None) -> list[str]:
        return sorted(name for name in {*named} or fleet if name in fleet and cluster_matches(affinity, fleet[name]))

    return Membership(
        chosen(providers, spec.provider_affinity),
        chosen(consumers, spec.consumer_affinity),
        sorted({*providers, *consumers} - fleet.keys()),
    )


def is_cross_cluster(shared: MultiClusterService) -> bool:
    return "CrossCluster" in shared.spec.types


def why_not_shared(service: Object | None, skips: Skips) -> str:
    """Why the host's Service cannot be shared. A MultiClusterService reaches no further than a policy beside it."""
    if service is None:
        return "the host has no Service of that name"
    if dig(service, "spec", "type") == "ExternalName":
        return "the Service is of type ExternalName, which has no endpoints"
    if labels_of(service).get(wellknown.CLAIMED_BY) == _CLAIMANT:  # as Karmada has left it
        service = without(service, "metadata", "labels", wellknown.CLAIMED_BY)
    return (reason := skips.why(service)) and f"the Service is not propagated: {reason}"


def required_by(namespace: str, members: Membership) -> RequiredBy | None:
    clusters = [TargetCluster(name=name) for name in sorted({*members.providers, *members.consumers})]
    return RequiredBy(namespace=namespace, name=SHARED, clusters=clusters) if clusters else None


def stored_entry(spec: BindingSpec) -> RequiredBy | None:
    return next((entry for entry in spec.required_by if entry.name == SHARED), None)


def is_shared_on(spec: BindingSpec, cluster: str) -> bool:
    """Whether a MultiClusterService needs the binding's Service there."""
    return (entry := stored_entry(spec)) is not None and any(each.name == cluster for each in entry.clusters)


def permanent_id(namespace: str, name: str) -> str:
    return names.derived_id(_CLAIMANT, namespace, name)


def marked_as_shared(service: Object) -> Object:
    """A member's copy, with the marks that Karmada gives it."""
    _, _, namespace, name = Ref.of(service)
    labels = {wellknown.CLAIMED_BY: _CLAIMANT, services.PERMANENT_ID: permanent_id(namespace, name)}
    annotations = {services.NAMESPACE_ANNOTATION: namespace, services.NAME_ANNOTATION: name}
    marks = {"labels": labels_of(service) | labels, "annotations": annotations_of(service) | annotations}
    return {**service, "metadata": service["metadata"] | marks}


def exposed_ports(spec: MultiClusterServiceSpec, service: Object) -> tuple[set[str] | None, list[int]]:
    """The names of the Service's ports that are shared, or None for all; and the listed numbers that it lacks."""
    present = [(each.get("name") or "", each["port"]) for each in dig(service, "spec", "ports", default=())]
    exposed, lacking = set[str](), []
    for wanted in spec.ports:
        numbered = {name for name, number in present if number == wanted.port}
        exposed |= numbered & {wanted.name} or numbered  # a name tells TCP from UDP
        lacking += [] if numbered else [wanted.port]
    return exposed if spec.ports else None, lacking


def with_only_ports(slices: Iterable[SliceContent], exposed: Collection[str]) -> list[SliceContent]:
    narrowed = (replace(each, ports=[port for port in each.ports if port.name in exposed]) for each in slices)
    return [each for each in narrowed if each.ports]
