"""Remedies: what is to be done about a cluster while one of its conditions holds."""

from typing import Annotated, Literal

from karmadad.api.constraints import NOT_EMPTY
from karmadad.api.kinds import Kind
from karmadad.api.meta import ConditionStatus, Model, ObjectMeta
from karmadad.api.objects import Resource

TRAFFIC_CONTROL = "TrafficControl"


class RemedyClusters(Model, frozen=True, kw_only=True):
    """Some member clusters."""

    cluster_names: Annotated[list[str], "Their names. Empty means none."] = []


class ClusterConditionMatch(Model, frozen=True, kw_only=True):
    """A test of one of a cluster's conditions. It fails if the cluster lacks the condition."""

    condition_type: Annotated[str, "The condition's type, such as ServiceDomainNameResolutionReady."]
    operator: Annotated[Literal["Equal", "NotEqual"], "How its status is compared."]
    condition_status: Annotated[ConditionStatus, "What it is compared with."]


class DecisionMatch(Model, frozen=True, kw_only=True):
    """One reason for the actions."""

    cluster_condition_match: Annotated[ClusterConditionMatch | None, "A test of a condition."] = None


class RemedySpec(Model, frozen=True, kw_only=True):
    """Which actions, on which clusters, and when."""

    cluster_affinity: Annotated[RemedyClusters | None, "The clusters. Absent means all."] = None
    decision_matches: Annotated[list[DecisionMatch] | None, "Any one is enough. Absent means always."] = None
    actions: Annotated[list[str], "TrafficControl withdraws the cluster's endpoints from the others."] = []


class Remedy(Model, frozen=True, kw_only=True):
    """Puts actions into the status.remedyActions of the clusters whose conditions call for them."""

    metadata: ObjectMeta = ObjectMeta()
    spec: RemedySpec


REMEDY = Resource("remedy.karmada.io", "v1alpha1", "Remedy", "remedies", namespaced=False)

KINDS = [
    Kind(
        REMEDY,
        Remedy,
        {
            "spec.actions[]": {"enum": [TRAFFIC_CONTROL]},
            "spec.decisionMatches[].clusterConditionMatch.conditionType": NOT_EMPTY,
        },
        needed_for="Remedies",
    )
]
