"""Which actions the Remedies ask for on a cluster."""

from collections.abc import Iterable

from karmadad.api import conditions
from karmadad.api.cluster import Cluster
from karmadad.api.remedy import ClusterConditionMatch, Remedy
from karmadad.core import own_trouble


def remedy_actions(cluster: Cluster, remedies: Iterable[Remedy]) -> list[str]:
    return sorted({action for remedy in remedies if holds(remedy, cluster) for action in remedy.spec.actions})


def holds(remedy: Remedy, cluster: Cluster) -> bool:
    affinity, matches = remedy.spec.cluster_affinity, remedy.spec.decision_matches
    if remedy.metadata.deletion_timestamp or (affinity and cluster.metadata.name not in affinity.cluster_names):
        return False
    return matches is None or any(_matches(each.cluster_condition_match, cluster) for each in matches)


def _matches(match: ClusterConditionMatch | None, cluster: Cluster) -> bool:
    condition = conditions.find(cluster.status.conditions, match.condition_type) if match else None
    if match is None or condition is None:
        return False
    if condition.type == conditions.READY and own_trouble.affects(cluster):
        return False  # rule 15: it says nothing about the member
    return (condition.status == match.condition_status) == (match.operator == "Equal")
