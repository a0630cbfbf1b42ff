"""Which changes to a cluster can change a decision, so that other changes reschedule nothing."""

from collections.abc import Iterable

from karmadad.api.binding import BindingSpec, ObjectReference, TargetCluster
from karmadad.api.cluster import Cluster
from karmadad.api.placement import Placement
from karmadad.core.failover.taints import eviction_time
from karmadad.core.matching.selectors import cluster_matches
from karmadad.core.render.versions import versions_on
from karmadad.core.scheduling import filters
from karmadad.core.scheduling.bounds import has_bounds
from karmadad.core.scheduling.request import groups_of


def scheduling_fields(cluster: Cluster | None) -> object:
    """All of a cluster that decisions read, capacity aside. A heartbeat leaves it equal."""
    if cluster is None:
        return None
    metadata, terminating = cluster.metadata, bool(cluster.metadata.deletion_timestamp)
    status = filters.is_ready(cluster), cluster.status.api_enablements, filters.may_add_nodes(cluster)
    return metadata.labels, terminating, cluster.spec, status


def membership(placement: Placement, cluster: Cluster | None) -> tuple[object, ...] | None:
    """The groups, tiers and domains that a cluster has under a placement. None if the placement has no use for it."""
    if cluster is None or cluster.metadata.deletion_timestamp:
        return None
    tiers = [filters.tier_of(group, cluster) for group in groups_of(placement)]
    if all(tier is None for tier in tiers):
        return None
    return tiers, [filters.domains_of(constraint, cluster) for constraint in placement.spread_constraints]


def _scheduling_inputs(
    placement: Placement, resource: ObjectReference, cluster: Cluster | None
) -> tuple[object, ...] | None:
    """Its membership, and all that decides whether it gets replicas of the resource and how many."""
    if cluster is None or (member := membership(placement, cluster)) is None:
        return None
    bounds = placement.replica_scheduling.bounds if placement.replica_scheduling else []
    return (
        member,
        filters.obstacle(placement, resource, cluster),
        versions_on(cluster, resource.ref.group_kind),
        eviction_time(cluster.spec.taints, placement.cluster_tolerations),
        filters.is_frozen(placement, cluster),
        filters.static_weight_of(placement, cluster),
        filters.may_add_nodes(cluster),
        [cluster_matches(bound.target_cluster, cluster) for bound in bounds],
    )


def affects(
    spec: BindingSpec,
    placed: Iterable[TargetCluster],
    old: Cluster | None,
    new: Cluster | None,
    *,
    open_to_change: bool,
) -> bool:
    """Whether a change to a cluster may change the decision for a binding.

    Only the clusters that it is placed on matter, unless it has bounds or the caller says it is `open_to_change`.
    """
    placement, cluster = spec.placement or Placement(), new or old
    any_cluster_matters = open_to_change or has_bounds(placement)
    if any_cluster_matters and _scheduling_inputs(placement, spec.resource, old) != _scheduling_inputs(
        placement, spec.resource, new
    ):
        return True
    if cluster is None or all(target.name != cluster.metadata.name for target in placed):
        return False
    leaving = new is None or bool(new.metadata.deletion_timestamp)
    return leaving or membership(placement, old) != membership(placement, new)
