"""Services across clusters: Karmada's MultiClusterService, and the ServiceExport and ServiceImport of KEP-1645."""

from typing import Annotated, Literal

from karmadad.api.constraints import Constraints, cel, under
from karmadad.api.endpoints import EndpointPort
from karmadad.api.ingress import LOAD_BALANCER_CONSTRAINTS, PORT_NUMBER, SERVICE_NAME_SYNTAX, LoadBalancerStatus
from karmadad.api.kinds import READ, Kind, PrinterColumn, Verbs
from karmadad.api.meta import Condition, Model, ObjectMeta
from karmadad.api.names import DNS_LABEL, MAX_CLUSTER_NAME_LENGTH
from karmadad.api.objects import Object, Resource
from karmadad.api.placement import AFFINITY_CONSTRAINTS, ClusterAffinity

FINALIZER = "karmada.io/multiclusterservice-controller"
PERMANENT_ID = "multiclusterservice.karmada.io/permanent-id"
NAMESPACE_ANNOTATION = "multiclusterservice.karmada.io/namespace"
NAME_ANNOTATION = "multiclusterservice.karmada.io/name"

SERVICE_APPLIED = "ServiceApplied"
DISPATCHED = "EndpointSliceDispatched"
ADDRESSES_OVERLAP = "AddressesOverlap"
SERVED = "Served"
VALID = "Valid"
CONFLICT = "Conflict"

NEEDS_CONTROLLER = "OutsideControllerNeeded"  # as a reason

ProviderState = Literal["Serving", "Last", "Withdrawn", "Unheard", "Unavailable", ""]


class ServiceMember(Model, frozen=True, kw_only=True):
    """One cluster's part in a Service. The counts may be as old as services.countInterval."""

    name: Annotated[str, "The cluster's name."]
    provider: Annotated[ProviderState, "What becomes of its endpoints. Absent if it is no provider."] = ""
    consumer: Annotated[Literal["Current", "Behind", ""], "Whether it has the providers' endpoints."] = ""
    provided: Annotated[int | None, "Its own ready endpoints."] = None
    received: Annotated[int | None, "The ready endpoints that were copied to it."] = None
    message: Annotated[str, "Why it is not Serving, or not Current."] = ""


class ExposurePort(Model, frozen=True, kw_only=True):
    """A port of the Service."""

    name: Annotated[str, "Its name."] = ""
    port: Annotated[int, "Its number."]


class NamedCluster(Model, frozen=True, kw_only=True):
    """A member cluster."""

    name: Annotated[str, "Its name."]


class ExposureRange(Model, frozen=True, kw_only=True):
    """Some member clusters."""

    cluster_names: Annotated[list[str], "Their names."] = []


class MultiClusterServiceSpec(Model, frozen=True, kw_only=True):
    """Which clusters' endpoints go to which."""

    types: Annotated[list[Literal["CrossCluster", "LoadBalancer"]], "LoadBalancer needs an outside controller."]
    ports: Annotated[list[ExposurePort], "The ports that reach other clusters. Empty means all."] = []
    provider_clusters: Annotated[list[NamedCluster], "Where endpoints come from. Empty means every cluster."] = []
    consumer_clusters: Annotated[list[NamedCluster], "Where they go. Empty means every cluster."] = []
    provider_affinity: Annotated[ClusterAffinity | None, "Narrows the providers. karmadad's own field."] = None
    consumer_affinity: Annotated[ClusterAffinity | None, "Narrows the consumers. karmadad's own field."] = None
    prefer_local: Annotated[
        bool, "A consumer has remote endpoints only while it has no ready local one. karmadad's own field."
    ] = False
    range: Annotated[ExposureRange | None, "Deprecated: both providers and consumers."] = None
    service_provision_clusters: Annotated[list[str], "Deprecated: use providerClusters."] = []
    service_consumption_clusters: Annotated[list[str], "Deprecated: use consumerClusters."] = []


class MultiClusterServiceStatus(Model, frozen=True, kw_only=True):
    """Who provides and who consumes."""

    load_balancer: Annotated[LoadBalancerStatus | None, "The address that an outside controller has given it."] = None
    conditions: Annotated[list[Condition], "ServiceApplied, EndpointSliceDispatched, AddressesOverlap, Served."] = []
    members: Annotated[list[ServiceMember], "Each provider and consumer. karmadad's own field."] = []


class MultiClusterService(Model, frozen=True, kw_only=True):
    """Makes the Service of the same name, in each consumer cluster, reach the pods in the provider clusters."""

    metadata: ObjectMeta = ObjectMeta()
    spec: MultiClusterServiceSpec
    status: MultiClusterServiceStatus = MultiClusterServiceStatus()


class ServiceExportStatus(Model, frozen=True, kw_only=True):
    """Whether the export works."""

    conditions: Annotated[list[Condition], "Valid, Ready and Conflict."] = []


class ServiceExport(Model, frozen=True, kw_only=True):
    """Offers the endpoints of the Service of the same name, in each cluster that has this object, to ServiceImports."""

    metadata: ObjectMeta = ObjectMeta()
    status: ServiceExportStatus = ServiceExportStatus()


class ServiceImportSpec(Model, frozen=True, kw_only=True):
    """The shape of the derived Service."""

    type: Annotated[Literal["ClusterSetIP", "Headless"], "Whether it has a cluster IP."]
    ports: Annotated[list[EndpointPort], "Other numbers for the exported ports of these names."]
    ips: Annotated[list[str], "Stored, and not used."] = []
    session_affinity: Annotated[str, "As in a Service. By default, that of the oldest export."] = ""
    session_affinity_config: Annotated[Object | None, "As in a Service."] = None


class ExportingCluster(Model, frozen=True, kw_only=True):
    """A cluster that exports the Service."""

    cluster: Annotated[str, "Its name."]


class ServiceImportStatus(Model, frozen=True, kw_only=True):
    """Who exports and who imports."""

    clusters: Annotated[list[ExportingCluster], "The clusters that export it."] = []
    conditions: Annotated[list[Condition], "ServiceApplied, EndpointSliceDispatched and AddressesOverlap."] = []
    members: Annotated[list[ServiceMember], "Each exporter and importer. karmadad's own field."] = []


class ServiceImport(Model, frozen=True, kw_only=True):
    """Gives each cluster that has this object the Service derived-NAME, with the endpoints of every export of NAME."""

    metadata: ObjectMeta = ObjectMeta()
    spec: ServiceImportSpec
    status: ServiceImportStatus = ServiceImportStatus()


_CLUSTER_NAME = {"pattern": f"^{DNS_LABEL}$", "maxLength": MAX_CLUSTER_NAME_LENGTH}
_UNIQUE_NAMES = "self.all(a, !has(a.name) || a.name == '' || self.exists_one(b, has(b.name) && b.name == a.name))"
_CONSTRAINTS: Constraints = {
    "metadata": {"properties": {"name": {"type": "string", **SERVICE_NAME_SYNTAX}}},
    "spec.types": {
        "maxItems": 8,
        **cel(("may hold only one type", "self.all(each, each == self[0])"), ("is immutable", "self == oldSelf")),
    },
    "spec.ports": {"maxItems": 100, **cel(("name must be unique", _UNIQUE_NAMES))},
    "spec.ports[].name": {"pattern": f"^({DNS_LABEL})?$", "maxLength": 63},
    "spec.ports[].port": PORT_NUMBER,
    "spec.providerClusters[].name": _CLUSTER_NAME,
    "spec.consumerClusters[].name": _CLUSTER_NAME,
    **under("spec.providerAffinity", AFFINITY_CONSTRAINTS),
    **under("spec.consumerAffinity", AFFINITY_CONSTRAINTS),
    **LOAD_BALANCER_CONSTRAINTS,
}

MULTI_CLUSTER_SERVICE = Resource(
    "networking.karmada.io", "v1alpha1", "MultiClusterService", "multiclusterservices", namespaced=True
)
SERVICE_EXPORT = Resource("multicluster.x-k8s.io", "v1alpha1", "ServiceExport", "serviceexports", namespaced=True)
SERVICE_IMPORT = Resource("multicluster.x-k8s.io", "v1alpha1", "ServiceImport", "serviceimports", namespaced=True)

_TEMPLATE = Verbs(("get", *READ, "patch"), on_status=["patch"])

KINDS = [
    Kind(
        MULTI_CLUSTER_SERVICE,
        MultiClusterService,
        _CONSTRAINTS,
        short_name="mcs",
        columns=[PrinterColumn.for_condition(SERVICE_APPLIED), PrinterColumn.for_condition(DISPATCHED)],
        daemon=Verbs((*READ, "patch"), on_status=["patch"]),
        needed_for="MultiClusterServices",
    ),
    Kind(
        SERVICE_EXPORT,
        ServiceExport,
        short_name="svcex",
        in_category=False,
        daemon=_TEMPLATE,
        needed_for="ServiceExports",
        is_standard=True,
    ),
    Kind(
        SERVICE_IMPORT,
        ServiceImport,
        {"spec.ips": {"maxItems": 1}, "spec.ports[]": {"required": ["port"]}, "spec.ports[].port": PORT_NUMBER},
        short_name="svcim",
        columns=[PrinterColumn("Type", ".spec.type"), PrinterColumn("IP", ".spec.ips")],
        in_category=False,
        daemon=_TEMPLATE,
        needed_for="ServiceImports",
        is_standard=True,
    ),
]
