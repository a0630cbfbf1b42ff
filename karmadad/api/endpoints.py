"""Endpoints on their way between members: what each member is asked to do for a Service, and what it answers.

The daemon hands both over in memory for a Push member. For a Pull member they are an EndpointReport's spec and status.
"""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from karmadad.api.constraints import Constraints, under
from karmadad.api.kinds import READ, Kind, Verbs
from karmadad.api.meta import Condition, Model, ObjectMeta
from karmadad.api.names import DNS_SUBDOMAIN, MAX_NAME_LENGTH
from karmadad.api.objects import Object, Ref, Resource

Mechanism = Literal["MultiClusterService", "ServiceImport"]

DERIVED_PREFIX = "derived-"
SERVICE_NAME = "kubernetes.io/service-name"
MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
# The values of that label on copies. They are Karmada's, and a slice that has one is never copied again.
COPIERS: dict[Mechanism, str] = {
    "MultiClusterService": "endpointslice-dispatch-controller.karmada.io",
    "ServiceImport": "endpointslice-controller.karmada.io",
}

ENDPOINT_SLICE = Resource("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices", namespaced=True)


class ServiceKey(NamedTuple):
    """A Service that is shared among clusters, and by which means."""

    mechanism: Mechanism
    namespace: str
    name: str

    @property
    def provided(self) -> Ref:
        """The Service whose endpoints are read."""
        return Ref("", "Service", self.namespace, self.name)

    @property
    def consumed(self) -> Ref:
        """The Service that gets them."""
        prefix = DERIVED_PREFIX if self.mechanism == "ServiceImport" else ""
        return Ref("", "Service", self.namespace, prefix + self.name)

    def __str__(self) -> str:
        return f"{self.mechanism} {self.namespace}/{self.name}"


class EndpointConditions(Model, frozen=True, kw_only=True):
    """The state of one endpoint."""

    ready: Annotated[bool | None, "It takes new connections. Absent means that it does."] = None
    serving: Annotated[bool | None, "It is ready, whether or not it is terminating."] = None
    terminating: Annotated[bool | None, "Its pod is being deleted."] = None


class SliceEndpoint(Model, frozen=True, kw_only=True):
    """One backend, less what has a meaning only in its own cluster: its node, its pod and its topology hints."""

    addresses: Annotated[list[str], "Its addresses."]
    conditions: Annotated[EndpointConditions, "Its state."] = EndpointConditions()
    hostname: Annotated[str | None, "Its name in a headless Service's DNS."] = None
    zone: Annotated[str | None, "Its zone."] = None


class EndpointPort(Model, frozen=True, kw_only=True):
    """A port of a Service, or of its endpoints. The two are paired by name."""

    name: Annotated[str, "Its name, which a Service's only port may lack."] = ""
    protocol: Annotated[Literal["TCP", "UDP", "SCTP"], "Its protocol."] = "TCP"
    port: Annotated[int | None, "Its number."] = None
    app_protocol: Annotated[str | None, "The protocol that is spoken on it."] = None


class SliceContent(Model, frozen=True, kw_only=True):
    """What is copied of an EndpointSlice."""

    name: Annotated[str, "Its name in the provider."]
    address_type: Annotated[str, "IPv4, IPv6 or FQDN."]
    ports: Annotated[list[EndpointPort], "The ports of every endpoint."] = []
    endpoints: Annotated[list[SliceEndpoint], "The endpoints."] = []

    @property
    def ready(self) -> int:
        return sum(each.conditions.ready is not False for each in self.endpoints)


class EndpointSource(Model, frozen=True, kw_only=True):
    """One provider's slices."""

    cluster: Annotated[str, "The provider."]
    slices: Annotated[list[SliceContent], "Its slices."] = []


class EndpointOrder(Model, frozen=True, kw_only=True):
    """What one member is to do for one Service."""

    mechanism: Annotated[Mechanism, "The kind of object that shares the Service."]
    namespace: Annotated[str, "The Service's namespace."]
    name: Annotated[str, "The Service's name."]
    provides: Annotated[bool, "The member is to report its own endpoints."] = False
    consumes: Annotated[bool, "The member is to have copies of those in sources."] = False
    prefer_local: Annotated[bool, "It has them only while it has no ready endpoint of its own."] = False
    sources: Annotated[list[EndpointSource], "The slices to copy."] = []
    kept: Annotated[list[str], "The providers that cannot be heard, and whose copies stay as they are."] = []
    export_conditions: Annotated[list[Condition], "The conditions for the member's ServiceExport."] = []
    revision: Annotated[str, "Changes when a provider comes or goes, and not with each pod."] = ""

    @property
    def key(self) -> ServiceKey:
        return ServiceKey(self.mechanism, self.namespace, self.name)


class ExportedService(Model, frozen=True, kw_only=True):
    """What an import takes from an exported Service."""

    since: Annotated[datetime | None, "When it was exported. The oldest export wins a conflict."] = None
    headless: Annotated[bool, "It has no cluster IP."] = False
    ports: Annotated[list[EndpointPort], "Its ports."] = []
    session_affinity: Annotated[str, "None or ClientIP."] = ""
    session_affinity_config: Annotated[Object | None, "As in a Service."] = None


class EndpointOffer(Model, frozen=True, kw_only=True):
    """What a provider has."""

    slices: Annotated[list[SliceContent], "Its own slices."] = []
    selector: Annotated[dict[str, str], "The labels of the pods behind them."] = {}
    export: Annotated[ExportedService | None, "The Service, if it is exported."] = None
    reason: Annotated[str, "Why it has nothing to offer, in CamelCase."] = ""
    message: Annotated[str, "The same, for people."] = ""

    @property
    def ready(self) -> int:
        """A pod of a dual-stack Service is in a slice of each family, and counts once."""
        families = {each.address_type for each in self.slices}
        return max((sum(each.ready for each in self.slices if each.address_type == f) for f in families), default=0)


class EndpointReceipt(Model, frozen=True, kw_only=True):
    """What a consumer has."""

    revision: Annotated[str, "That of the last order which it carried out in full."] = ""
    has_service: Annotated[bool, "The Service is there, and is karmadad's."] = False
    ready: Annotated[int, "The ready endpoints in its copies."] = 0
    problem: Annotated[str, "Why it lacks some."] = ""


class EndpointAnswer(Model, frozen=True, kw_only=True):
    """A member's answer to its order. A part that is absent is not known."""

    offer: Annotated[EndpointOffer | None, "As a provider."] = None
    receipt: Annotated[EndpointReceipt | None, "As a consumer."] = None
    pod_ranges: Annotated[list[str], "The podCIDRs of its nodes, joined where they adjoin."] = []
    problem: Annotated[str, "Why its Services or slices cannot be read."] = ""
    is_own_trouble: Annotated[bool, "That is a fault on karmadad's side, for which nothing is withdrawn."] = False


class EndpointReport(Model, frozen=True, kw_only=True):
    """Carries one Service's endpoints to and from a Pull member. karmadad's own kind, in karmada-es-NAME."""

    metadata: ObjectMeta = ObjectMeta()
    spec: EndpointOrder
    status: EndpointAnswer = EndpointAnswer()


# An agent's word goes into other members' objects, and the name into a URL.
_OFFERED: Constraints = {
    "name": {"pattern": f"^{DNS_SUBDOMAIN}$", "maxLength": MAX_NAME_LENGTH},
    "addressType": {"enum": ["IPv4", "IPv6", "FQDN"]},
    "endpoints": {"maxItems": 1000},
}

ENDPOINT_REPORT = Resource("networking.karmada.io", "v1alpha1", "EndpointReport", "endpointreports", namespaced=True)

KINDS = [
    Kind(
        ENDPOINT_REPORT,
        EndpointReport,
        {**under("status.offer.slices[]", _OFFERED), "status.podRanges": {"maxItems": 100}},
        in_category=False,
        daemon=Verbs((*READ, "create", "update", "delete")),
        agent=Verbs(READ, on_status=["update"]),
        needed_for="Pull members' endpoints",
    )
]
