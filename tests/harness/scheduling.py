"""Clusters, nodes, pods and binding specs for scheduling without a cluster."""

from karmadad.api.binding import BindingSpec
from karmadad.api.cluster import Cluster
from karmadad.api.meta import decode

STATIC = {"replicaScheduling": {}}
DYNAMIC = {"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}}
AGGREGATED = {"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}
CORDON = {"key": "cluster.karmada.io/unschedulable", "effect": "NoSchedule"}

_SERVED = {"apps/v1": ["Deployment"], "batch/v1": ["Job"], "v1": ["ConfigMap", "Pod"]}


def cluster_object(name, cpu=100, *, ready=True, labels=None, summary=None, served=_SERVED, **spec):
    """A cluster with room for `cpu` replicas of `binding_spec`. With ready=None it has not been probed."""
    return {
        "metadata": {"name": name, "uid": name, "labels": labels or {}},
        "spec": {"syncMode": "Pull", **spec},
        "status": {
            "conditions": [] if ready is None else [{"type": "Ready", "status": str(ready)}],
            "apiEnablements": [
                {"groupVersion": version, "resources": [{"name": f"{kind.lower()}s", "kind": kind} for kind in kinds]}
                for version, kinds in served.items()
            ],
            "resourceSummary": summary or {"allocatable": {"cpu": cpu, "pods": 1000}},
        },
    }


def cluster(name, cpu=100, **fields):
    return decode(cluster_object(name, cpu, **fields), Cluster)


def binding_spec(replicas, placement=None, held=None, *, kind="Deployment", name="web", cpu="1", **fields):
    api_version = next(version for version, kinds in _SERVED.items() if kind in kinds)
    spec = {
        "resource": {"apiVersion": api_version, "kind": kind, "namespace": "shop", "name": name},
        "replicas": replicas,
        "replicaRequirements": {"resourceRequest": {"cpu": cpu}} if cpu else None,
        "placement": placement or {},
        "clusters": [{"name": name, "replicas": share} for name, share in (held or {}).items()],
    }
    return decode(spec | fields, BindingSpec)


def template_of(spec, **fields):
    resource = spec.resource
    metadata = {"namespace": resource.namespace, "name": resource.name}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": fields}


def weighted(**weights):
    entries = [{"targetCluster": {"clusterNames": [name]}, "weight": weight} for name, weight in weights.items()]
    return {"replicaScheduling": {"weightPreference": {"staticWeightList": entries}}}


def shares(decision):
    return {target.name: target.replicas for target in decision.clusters}


def node_object(name, cpu, *, labels=None, allocatable=None, ready=True, **spec):
    return {
        "metadata": {"name": name, "uid": name, "labels": labels or {}},
        "spec": spec,
        "status": {
            "allocatable": {"cpu": cpu, "memory": "64Gi", "pods": 110, **(allocatable or {})},
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def pod_object(name, node, cpu="1", *, app="web", status=None):
    """A pod of the Deployment shop/`app`."""
    owner = {"kind": "ReplicaSet", "name": f"{app}-5d9c", "controller": True}
    labels = {"app": app, "pod-template-hash": "5d9c"}
    return {
        "metadata": {"namespace": "shop", "name": name, "uid": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]},
        "status": status or {},
    }


class Feed:
    """Hands objects to informers as their watches would."""

    name = "unconnected"  # all that an informer asks of its client until it runs

    def __init__(self):
        self._version = 0

    def put(self, informer, *objects, event="MODIFIED"):
        for obj in objects:
            self._version += 1
            informer.observe(event, {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(self._version)}})

    def delete(self, informer, *objects):
        self.put(informer, *objects, event="DELETED")
