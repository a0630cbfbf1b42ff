"""The objects by which a member's API server finds the simulated metrics server."""

import base64
from pathlib import Path

from karmadad.api.objects import Object
from karmadad.local.sandbox.spec import CUSTOM_METRICS, EXTERNAL_METRICS, RESOURCE_METRICS

_NAME, _NAMESPACE = "sandbox-metrics", "kube-system"

METRICS_APIS = (RESOURCE_METRICS, CUSTOM_METRICS, EXTERNAL_METRICS)
METRICS_SERVER_NAME = f"{_NAME}.{_NAMESPACE}.svc"  # what the API server expects in the certificate


def metrics_objects(port: int, authority: Path) -> dict[str, Object]:
    """By their paths. There is no service network, so the Service names the address."""
    objects: dict[str, Object] = {
        f"/api/v1/namespaces/{_NAMESPACE}/services/{_NAME}": {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": _NAME},
            "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
        },
        f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{_NAME}": {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": _NAME, "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
            "rules": [{"apiGroups": ["metrics.k8s.io"], "resources": ["pods", "nodes"], "verbs": ["get", "list"]}],
        },
    }
    for group, version in (api.split("/") for api in METRICS_APIS):
        objects[f"/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}"] = {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": f"{version}.{group}"},
            "spec": {
                "group": group,
                "version": version,
                "service": {"namespace": _NAMESPACE, "name": _NAME, "port": port},
                "caBundle": base64.b64encode(authority.read_bytes()).decode(),
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
            },
        }
    return objects
