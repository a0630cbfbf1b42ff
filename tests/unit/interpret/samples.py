"""One filled-in object of each built-in kind, and a way to ask about them without an event loop."""

import pytest

from karmadad.api.binding import AggregatedStatusItem
from karmadad.interpret.builtin import BUILT_IN
from karmadad.interpret.chain import Interpreters

T1, T2, T3 = (f"2024-01-01T00:0{minute}:00Z" for minute in range(1, 4))
POD = {
    "spec": {
        "priorityClassName": "high",
        "nodeSelector": {"disk": "ssd"},
        "containers": [
            {"name": "main", "resources": {"requests": {"cpu": "1"}}, "envFrom": [{"secretRef": {"name": "env"}}]}
        ],
    }
}
RAY = {
    "headGroupSpec": {"template": POD},
    "workerGroupSpecs": [{"groupName": "small", "replicas": 4, "minReplicas": 4, "template": POD}, {"replicas": 2}],
}
FLUX = {"serviceAccountName": "flux", "secretRef": {"name": "env"}, "suspend": False}
SPECS = {
    "Pod": POD["spec"],
    "Job": {"parallelism": 3, "template": POD, "tasks": [{"replicas": 3, "template": POD}]},  # Volcano's too
    "CronJob": {"jobTemplate": {"spec": {"template": POD}}},
    "Service": {"type": "LoadBalancer"},
    "Ingress": {"tls": [{"secretName": "env"}, {"hosts": ["web.example"]}]},
    "FlinkDeployment": {
        "jobManager": {"resource": {"cpu": 1, "memory": "1024m"}},
        "taskManager": {"resource": {"cpu": 1.5, "memory": "2g"}},
        "job": {"parallelism": 3},
        "flinkConfiguration": {"taskmanager.numberOfTaskSlots": "2"},
        "podTemplate": POD,
    },
    "SparkApplication": {"type": "Scala", "executor": {"instances": 2, "gpu": {"name": "a.b/gpu", "quantity": 1}}},
    "MPIJob": {"mpiReplicaSpecs": {"Worker": {"template": POD}, "Launcher": {"template": POD}, "Other": {}}},
    "TFJob": {"tfReplicaSpecs": {"Worker": {"replicas": 2, "template": POD}, "PS": {}}},
    "PyTorchJob": {"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": POD}, "Master": {"template": POD}}},
    "RayCluster": RAY,
    "RayJob": {"rayClusterSpec": RAY},
    "RayService": {"rayClusterConfig": RAY},
    "Workflow": {"parallelism": 3, "templates": [{"script": POD["spec"]["containers"][0]}], "suspend": False},
    "UnitedDeployment": {"replicas": 3, "template": {"cloneSetTemplate": {"spec": {"template": POD}}}},
    "SidecarSet": {"namespace": "shop", **POD["spec"]},
    "BroadcastJob": {"parallelism": 3, "template": POD},
    "AdvancedCronJob": {"template": {"broadcastJobTemplate": {"spec": {"template": POD}}}},
}


def sample(kind, api_version="", *, status=None, **spec):
    """An object with some of its spec replaced. The API version defaults to the first that has the kind."""
    api_version = api_version or next(each.api_version for each in BUILT_IN if each.kind == kind)
    usual = FLUX if "fluxcd" in api_version else {"replicas": 3, "template": POD}
    metadata = {"name": "web", "namespace": "shop", "generation": 2, "creationTimestamp": T1}
    obj = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": SPECS.get(kind, usual) | spec}
    return obj if status is None else {**obj, "status": status}


def ask(hook, *arguments):
    with pytest.raises(StopIteration) as stop:
        getattr(Interpreters(), hook)(*arguments).send(None)
    return stop.value.value


def merge(template, *statuses):
    """The status for clusters a, b, c and so on."""
    items = [AggregatedStatusItem(cluster_name=chr(97 + index), status=each) for index, each in enumerate(statuses)]
    return ask("aggregate_status", template, items)


def holding(*kinds, at=T2, **more):
    return {"conditions": [{"type": kind, "status": "True", "lastTransitionTime": at} for kind in kinds], **more}


def true_conditions(status):
    return {condition["type"] for condition in status.get("conditions", ()) if condition["status"] == "True"}
