"""The kinds that a server in memory serves, and the discovery documents that list them."""

from typing import NamedTuple

_VERBS = ["create", "delete", "get", "list", "patch", "update", "watch"]

# "!" marks a cluster-scoped kind, "s" one with a status subresource, and "g" one with a generation.
_KINDS_BY_VERSION = {
    "v1": """Namespace:!s Node:!s Pod:sg Service:s ConfigMap Secret ServiceAccount Event ResourceQuota:s
             PersistentVolumeClaim:s PersistentVolume:!s""",
    "apps/v1": "Deployment:sg StatefulSet:sg DaemonSet:sg ReplicaSet:sg",
    "autoscaling/v2": "HorizontalPodAutoscaler:s",
    "batch/v1": "Job:sg CronJob:sg",
    "coordination.k8s.io/v1": "Lease",
    "scheduling.k8s.io/v1": "PriorityClass:!g",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole:! ClusterRoleBinding:!",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition:!sg",
    "apiregistration.k8s.io/v1": "APIService:!s",
    "admissionregistration.k8s.io/v1": "ValidatingAdmissionPolicy:!sg ValidatingAdmissionPolicyBinding:!g",
}
_SHORT_NAMES = {"ConfigMap": ["cm"], "Deployment": ["deploy"], "PersistentVolumeClaim": ["pvc"], "Service": ["svc"]}


class ServedKind(NamedTuple):
    """One version of one kind."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool
    has_generation: bool
    schema: dict | None = None  # only a custom kind has one, and only as far as it has defaults

    @property
    def group(self):
        return self.api_version.rpartition("/")[0]

    @property
    def collection(self):
        return self.api_version.rpartition("/")[0], self.plural


def _built_in():
    for api_version, entries in _KINDS_BY_VERSION.items():
        for kind, _, flags in (entry.partition(":") for entry in entries.split()):
            stem = kind.lower()
            plural = f"{stem[:-1]}ies" if stem.endswith("y") else f"{stem}es" if stem.endswith("s") else f"{stem}s"
            yield ServedKind(api_version, kind, plural, "!" not in flags, "s" in flags, "g" in flags)


BUILT_IN = {(each.api_version, each.plural): each for each in _built_in()}


def defined_by(crd):
    spec = crd["spec"]
    for version in spec["versions"]:
        if version["served"]:
            yield ServedKind(
                f"{spec['group']}/{version['name']}",
                spec["names"]["kind"],
                spec["names"]["plural"],
                namespaced=spec["scope"] == "Namespaced",
                has_status="status" in version.get("subresources", {}),
                has_generation=True,
                schema=_defaults_of(version["schema"]["openAPIV3Schema"]),
            )


def with_only_defaults(crd):
    versions = [
        {**version, "schema": {"openAPIV3Schema": _defaults_of(version["schema"]["openAPIV3Schema"])}}
        for version in crd["spec"]["versions"]
    ]
    return {**crd, "spec": {**crd["spec"], "versions": versions}}


def _defaults_of(schema):
    fields = {name: inner for name, field in schema.get("properties", {}).items() if (inner := _defaults_of(field))}
    kept = {"properties": fields, "items": "items" in schema and _defaults_of(schema["items"])}
    return {key: value for key, value in kept.items() if value} | {k: v for k, v in schema.items() if k == "default"}


def with_defaults(value, schema):
    """The value with the defaults of a CRD's schema filled in."""
    if isinstance(value, list) and "items" in schema:
        return [with_defaults(item, schema["items"]) for item in value]
    if isinstance(value, dict) and (fields := schema.get("properties")):
        return value | {
            name: with_defaults(value.get(name, field.get("default")), field)
            for name, field in fields.items()
            if name in value or "default" in field
        }
    return value


def aggregated_discovery(kinds):
    groups = {}
    for each in kinds:
        groups.setdefault(each.group, {}).setdefault(each.api_version.rpartition("/")[2], []).append(
            {
                "resource": each.plural,
                "responseKind": {"kind": each.kind},
                "scope": "Namespaced" if each.namespaced else "Cluster",
                "verbs": _VERBS,
                "shortNames": _SHORT_NAMES.get(each.kind, []),
                "subresources": [{"subresource": "status"}] if each.has_status else [],
            }
        )
    items = [
        {"metadata": {"name": group}, "versions": [{"version": v, "resources": r} for v, r in versions.items()]}
        for group, versions in groups.items()
    ]
    return {"kind": "APIGroupDiscoveryList", "items": items}


def resource_list(kinds):
    resources = [
        {"name": each.plural + suffix, "kind": each.kind, "namespaced": each.namespaced, "verbs": _VERBS}
        for each in kinds
        for suffix in ("", "/status")[: 1 + each.has_status]
    ]
    return {"kind": "APIResourceList", "resources": resources}
