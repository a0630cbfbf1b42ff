"""Builders of shared Services, and what a consumer's proxy would make of its EndpointSlices."""

from tests.harness.api import key_of
from tests.harness.builders import definition, manifest

API = "networking.karmada.io/v1alpha1"
MCS_API = "multicluster.x-k8s.io/v1alpha1"
SLICE = ("discovery.k8s.io/v1", "EndpointSlice")
SERVICE_NAME = "kubernetes.io/service-name"
MANAGED_BY = "endpointslice.kubernetes.io/managed-by"


def shared(service, providers=(), consumers=(), **spec):
    """A MultiClusterService for the Service."""
    for field, names in (("providerClusters", providers), ("consumerClusters", consumers)):
        spec |= {field: [{"name": name} for name in names]} if names else {}
    return manifest(API, "MultiClusterService", *key_of(service)[2:], spec={"types": ["CrossCluster"], **spec})


def export_of(service):
    return manifest(MCS_API, "ServiceExport", *key_of(service)[2:])


def import_of(service, **spec):
    spec = {"type": "ClusterSetIP", "ports": [{"port": 80, "protocol": "TCP"}], **spec}
    return manifest(MCS_API, "ServiceImport", *key_of(service)[2:], spec=spec)


def standard_definitions():
    """What a policy selects to send the host's two CRDs to members."""
    names = (f"service{kind}s.multicluster.x-k8s.io" for kind in ("export", "import"))
    return [manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name) for name in names]


def remedy(*clusters, name="cut", **spec):
    spec = {"clusterAffinity": {"clusterNames": list(clusters)}, "actions": ["TrafficControl"], **spec}
    return manifest("remedy.karmada.io/v1alpha1", "Remedy", name, spec=spec)


def slice_definition():
    """Teaches a cluster in memory to store EndpointSlices."""
    return definition("discovery.k8s.io", "EndpointSlice")


def endpoint_slice(service, ready=(), unready=(), *, name="", ports=None):
    """As Kubernetes' controller would write it."""
    *_, service_name, namespace = key_of(service)
    endpoints = [
        {"addresses": [address], "conditions": {"ready": address in ready}, "nodeName": "node1"}
        for address in (*ready, *unready)
    ]
    labels = {SERVICE_NAME: service_name, MANAGED_BY: "endpointslice-controller.k8s.io"}
    fields = {"addressType": "IPv4", "endpoints": endpoints, "ports": ports or [{"name": "", "port": 80}]}
    return manifest(*SLICE, name or f"{service_name}-x", namespace, labels=labels, **fields)


def is_copy(endpoint_slice):
    return endpoint_slice["metadata"].get("labels", {}).get(MANAGED_BY, "").endswith(".karmada.io")


def ready_in(slices):
    endpoints = (endpoint for each in slices for endpoint in each.get("endpoints") or ())
    return {each["addresses"][0] for each in endpoints if each.get("conditions", {}).get("ready", True)}


def slices_of(member, name, namespace):
    return member.list(*SLICE, namespace, labels=f"{SERVICE_NAME}={name}")


def copied(member, name, namespace):
    """The ready addresses that the Service has from other clusters."""
    return ready_in(filter(is_copy, slices_of(member, name, namespace)))


def members_in(host, obj):
    return {each["name"]: each for each in host.get(*key_of(obj)).get("status", {}).get("members", ())}


def prepare_for_slices(fleet, namespace):
    """Creates the namespace everywhere, and has the members in memory serve EndpointSlices."""
    for cluster in (fleet.host, *fleet.members):
        cluster.create_namespace(namespace)
    for member in fleet.members:
        member.install_crds(slice_definition())
