"""MultiClusterIngress, which karmadad stores and validates for an outside controller to serve."""

from typing import Annotated, Literal

from karmadad.api.constraints import NOT_EMPTY, Constraints, cel, filled, under
from karmadad.api.kinds import Kind
from karmadad.api.meta import Model, ObjectMeta
from karmadad.api.names import DNS_LABEL, DNS_SUBDOMAIN, MAX_NAME_LENGTH
from karmadad.api.objects import Resource


class PortStatus(Model, frozen=True, kw_only=True):
    """One port of a load balancer."""

    port: Annotated[int, "Its number."]
    protocol: Annotated[str, "TCP, UDP or SCTP."]
    error: Annotated[str, "What is wrong with it."] = ""


class LoadBalancerIngress(Model, frozen=True, kw_only=True):
    """One address of a load balancer."""

    ip: Annotated[str, "An IP address."] = ""
    hostname: Annotated[str, "A DNS name."] = ""
    ip_mode: Annotated[str, "VIP or Proxy."] = ""
    ports: Annotated[list[PortStatus], "Its ports."] = []


class LoadBalancerStatus(Model, frozen=True, kw_only=True):
    """Where a load balancer is reached."""

    ingress: Annotated[list[LoadBalancerIngress], "Its addresses."] = []


class ServiceBackendPort(Model, frozen=True, kw_only=True):
    """A Service's port, by name or by number."""

    name: Annotated[str, "Its name."] = ""
    number: Annotated[int, "Its number."] = 0


class IngressServiceBackend(Model, frozen=True, kw_only=True):
    """A Service in the same namespace."""

    name: Annotated[str, "Its name."]
    port: Annotated[ServiceBackendPort, "Its port."]


class IngressResourceBackend(Model, frozen=True, kw_only=True):
    """Another object in the same namespace."""

    api_group: Annotated[str, "Its API group."] = ""
    kind: Annotated[str, "Its kind."]
    name: Annotated[str, "Its name."]


class IngressBackend(Model, frozen=True, kw_only=True):
    """Where requests go."""

    service: Annotated[IngressServiceBackend | None, "A Service."] = None
    resource: Annotated[IngressResourceBackend | None, "Another object."] = None


class IngressPath(Model, frozen=True, kw_only=True):
    """The backend for some paths."""

    path: Annotated[str, "The path."] = ""
    path_type: Annotated[Literal["Exact", "Prefix", "ImplementationSpecific"], "How it is matched."]
    backend: Annotated[IngressBackend, "Where the requests go."]


class IngressHttpRule(Model, frozen=True, kw_only=True):
    """The backends for one host."""

    paths: Annotated[list[IngressPath], "By path."]


class IngressRule(Model, frozen=True, kw_only=True):
    """What is done with the requests for one host."""

    host: Annotated[str, "A DNS name, which may begin with a wildcard. Absent means any."] = ""
    http: Annotated[IngressHttpRule | None, "Its backends."] = None


class IngressTls(Model, frozen=True, kw_only=True):
    """The certificate for some hosts."""

    hosts: Annotated[list[str], "Their DNS names."] = []
    secret_name: Annotated[str, "The Secret that holds it."] = ""


class MultiClusterIngressSpec(Model, frozen=True, kw_only=True):
    """As an Ingress's."""

    ingress_class_name: Annotated[str, "The controller that is to serve it."] = ""
    default_backend: Annotated[IngressBackend | None, "For requests that no rule matches."] = None
    tls: Annotated[list[IngressTls], "The certificates."] = []
    rules: Annotated[list[IngressRule], "By host."] = []


class ServiceLocation(Model, frozen=True, kw_only=True):
    """Where one backend is placed."""

    name: Annotated[str, "The Service's name."]
    clusters: Annotated[list[str], "The clusters that have it."] = []


class MultiClusterIngressStatus(Model, frozen=True, kw_only=True):
    """What the outside controller reports."""

    load_balancer: Annotated[LoadBalancerStatus | None, "Where it is reached."] = None
    traffic_block_clusters: Annotated[list[str], "The clusters whose backends are left out."] = []
    service_locations: Annotated[list[ServiceLocation], "Where each backend is placed."] = []


class MultiClusterIngress(Model, frozen=True, kw_only=True):
    """An Ingress in front of Services in several clusters. It needs an outside controller."""

    metadata: ObjectMeta = ObjectMeta()
    spec: MultiClusterIngressSpec
    status: MultiClusterIngressStatus = MultiClusterIngressStatus()


PORT_NUMBER = {"minimum": 1, "maximum": 65535}
SERVICE_NAME_SYNTAX = {"pattern": "^[a-z]([-a-z0-9]*[a-z0-9])?$", "maxLength": 63}

_NAME = {"pattern": f"^({DNS_SUBDOMAIN})?$", "maxLength": MAX_NAME_LENGTH}
_NOT_AN_IP = {"not": {"pattern": "^[0-9]{1,3}([.][0-9]{1,3}){3}$"}}
_HOST = {"pattern": f"^(([*][.])?{DNS_SUBDOMAIN})?$", "maxLength": MAX_NAME_LENGTH}
_SEGMENT = {**NOT_EMPTY, "pattern": "^[^/%]+$", "not": {"enum": [".", ".."]}}

LOAD_BALANCER_CONSTRAINTS: Constraints = under(
    "status.loadBalancer.ingress[]",
    {"ip": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}, {"maxLength": 0}]}, "hostname": _NAME | _NOT_AN_IP},
)


def _backend(path: str) -> Constraints:
    port = f"{filled('self.name')} != (has(self.number) && self.number != 0)"
    return {
        path: cel(("needs exactly one of service and resource", "has(self.service) != has(self.resource)")),
        f"{path}.service.name": SERVICE_NAME_SYNTAX,
        f"{path}.service.port": cel(("needs exactly one of name and number", port)),
        f"{path}.service.port.name": {"pattern": f"^({DNS_LABEL})?$", "maxLength": 15},
        f"{path}.service.port.number": {**PORT_NUMBER, "minimum": 0},
        **under(f"{path}.resource", {"apiGroup": _NAME, "kind": _SEGMENT, "name": _SEGMENT}),
    }


_CONSTRAINTS: Constraints = {
    "spec": cel(("needs rules or a defaultBackend", f"{filled('self.rules')} || has(self.defaultBackend)")),
    "spec.ingressClassName": _NAME,
    **_backend("spec.defaultBackend"),
    "spec.tls[].hosts[]": _HOST | NOT_EMPTY,
    "spec.tls[].secretName": _NAME,
    "spec.rules": {"maxItems": 100},
    "spec.rules[].host": _HOST | _NOT_AN_IP,
    "spec.rules[].http.paths": {"minItems": 1, "maxItems": 100},
    "spec.rules[].http.paths[]": {
        "anyOf": [
            {"properties": {"pathType": {"enum": ["ImplementationSpecific"]}}},
            {
                "required": ["path"],
                "properties": {"path": {"minLength": 1, "not": {"pattern": "//|/[.][.]?(/|$)|%2[fF]"}}},
            },
        ]
    },
    "spec.rules[].http.paths[].path": {"pattern": "^(/|$)"},
    **_backend("spec.rules[].http.paths[].backend"),
    **LOAD_BALANCER_CONSTRAINTS,
}

MULTI_CLUSTER_INGRESS = Resource(
    "networking.karmada.io", "v1alpha1", "MultiClusterIngress", "multiclusteringresses", namespaced=True
)

KINDS = [
    Kind(
        MULTI_CLUSTER_INGRESS,
        MultiClusterIngress,
        _CONSTRAINTS,
        short_name="mci",
        needed_for="MultiClusterIngresses",
    )
]
