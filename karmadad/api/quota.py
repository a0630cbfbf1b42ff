"""A namespace's budget across the fleet, and the part of it that each member enforces."""

from typing import Annotated

from karmadad.api import names, syntax
from karmadad.api.constraints import Constraints, keyed_by
from karmadad.api.kinds import READ, Kind, PrinterColumn, Verbs
from karmadad.api.meta import Condition, Model, ObjectMeta, ResourceList
from karmadad.api.objects import Object, Resource

NAMESPACE_LABEL = "federatedresourcequota.karmada.io/namespace"  # on the Works of its assignments
NAME_LABEL = "federatedresourcequota.karmada.io/name"
FINALIZER = "karmadad.io/quota-assignments"

ASSIGNED = "Assigned"
ENFORCED = "Enforced"


class StaticAssignment(Model, frozen=True, kw_only=True):
    """The ResourceQuota that one member gets."""

    cluster_name: Annotated[str, "The member's name."]
    hard: Annotated[ResourceList, "The limits there. Each resource must be in overall too."]


class QuotaSpec(Model, frozen=True, kw_only=True):
    """What the namespace may use."""

    overall: Annotated[ResourceList, "The limits for all members together."]
    static_assignments: Annotated[list[StaticAssignment], "Limits that members enforce themselves."] = []
    allow_overcommit: Annotated[
        bool, "Lets the assignments add up to more than overall, as room for failover. karmadad's own field."
    ] = False
    priority_class_names: Annotated[
        list[str], "Counts only the pods of these priority classes. Empty counts all. karmadad's own field."
    ] = []


class ClusterQuotaStatus(Model, frozen=True, kw_only=True):
    """What one member's ResourceQuota reports."""

    cluster_name: Annotated[str, "The member's name."]
    hard: Annotated[ResourceList, "The limits that it enforces."] = {}
    used: Annotated[ResourceList, "What the namespace uses there."] = {}


class QuotaStatus(Model, frozen=True, kw_only=True):
    """What the namespace uses."""

    overall: Annotated[ResourceList, "The limits for all members together."] = {}
    overall_used: Annotated[
        ResourceList, "What the bindings are charged if the limit is enforced, and else what the members report."
    ] = {}
    aggregated_status: Annotated[list[ClusterQuotaStatus], "The report of each member with an assignment."] = []
    conditions: Annotated[list[Condition], "Enforced and Assigned. karmadad's own field."] = []


class FederatedResourceQuota(Model, frozen=True, kw_only=True):
    """Limits what a namespace uses on each member, and on all of them together."""

    metadata: ObjectMeta = ObjectMeta()
    spec: QuotaSpec
    status: QuotaStatus = QuotaStatus()


_AMOUNTS: Object = {
    "maxProperties": 256,
    "additionalProperties": {
        "anyOf": [{"type": "integer"}, {"type": "string"}],
        "x-kubernetes-int-or-string": True,
        "pattern": syntax.QUANTITY,
        "minimum": 0,
        "allOf": [{"pattern": "^[^-]"}],
    },
}
_CONSTRAINTS: Constraints = {
    "metadata": {"properties": {"name": {"type": "string", "maxLength": 63}}},  # it becomes a label's value
    "spec.overall": _AMOUNTS,
    "spec.staticAssignments[].hard": _AMOUNTS,
    "spec.staticAssignments[].clusterName": {
        "pattern": f"^{names.DNS_LABEL}$",
        "maxLength": names.MAX_CLUSTER_NAME_LENGTH,
    },
    "spec.priorityClassNames[]": {"pattern": f"^{names.DNS_SUBDOMAIN}$", "maxLength": names.MAX_NAME_LENGTH},
    "status.conditions": keyed_by("type"),
}

FEDERATED_RESOURCE_QUOTA = Resource(
    "policy.karmada.io", "v1alpha1", "FederatedResourceQuota", "federatedresourcequotas", namespaced=True
)

KINDS = [
    Kind(
        FEDERATED_RESOURCE_QUOTA,
        FederatedResourceQuota,
        _CONSTRAINTS,
        columns=[PrinterColumn("Overall", ".status.overall"), PrinterColumn("Overall_Used", ".status.overallUsed")],
        daemon=Verbs((*READ, "patch"), on_status=["update"]),
        needed_for="FederatedResourceQuotas",
    )
]
