"""How a template returns to a member that is no longer drained. The daemon and the preview both ask `plan_return`.

It is a failback with no delay: the replicas are divided afresh, and no share shrinks until the new ones are healthy.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding, BindingSpec, TargetCluster
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object
from karmadad.core.bindings import is_divided
from karmadad.core.failover import departures, drain, eviction, failback
from karmadad.core.failover.drain import Prospects
from karmadad.core.failover.eviction import CannotEvict
from karmadad.core.matching.selectors import tolerates
from karmadad.core.scheduling.filters import is_frozen
from karmadad.core.scheduling.request import SUCCESS
from karmadad.core.status import CopyState
from karmadad.core.works import Outcome


class PlannedReturn(NamedTuple):
    """What an undrain does for one template."""

    clusters: list[TargetCluster]  # where it ends up
    begun: Binding | None = None  # to be stored. None if it stays, or if the scheduler moves it unasked.
    why_not: str = ""  # why it stays as it is


def why_barred(spec: BindingSpec, cluster: Cluster) -> str:
    """What an operator has put on the cluster that still keeps the template off it."""
    for taint in cluster.spec.taints:
        if taint.key == wellknown.DRAIN_TAINT:
            return f"{cluster.metadata.name} is drained"
        if taint.effect in ("NoSchedule", "NoExecute") and taint.key not in wellknown.READINESS_TAINTS:
            matching = next((each for each in spec.tolerations if tolerates(each, taint)), None)
            if matching is None or matching.toleration_seconds is not None:
                return f"{cluster.metadata.name} has the taint {taint.key}:{taint.effect}"
    return ""


def plan_return(binding: Binding, template: Object, clusters: Collection[str], prospects: Prospects) -> PlannedReturn:
    """For clusters that are usable again. Raises CannotEvict with the reason if the return has to wait."""
    spec = binding.spec
    if reason := drain.why_fixed(binding, template, prospects):
        raise CannotEvict(reason)
    usual = prospects.decide(spec).clusters
    if not failback.growing_clusters(spec, usual).isdisjoint(clusters):
        return PlannedReturn(usual)
    begun = _begun(binding, clusters, prospects.now)
    decision = prospects.decide(begun.spec)
    if decision.reason != SUCCESS:
        raise CannotEvict(f"it cannot be placed afresh: {decision.message}")
    # There is only one fresh division, and it leaves a frozen share where it is. So it is not spent too early.
    frozen = _frozen(spec, prospects)
    if failback.growing_clusters(spec, decision.clusters).isdisjoint(clusters):
        if frozen and not departures.purges_directly(spec):
            name = frozen[0].metadata.name
            raise CannotEvict(f"its replicas stay on {name} while that is drained, cordoned or not ready")
        return PlannedReturn(spec.clusters, why_not="placed afresh, it would get no more there")
    if departures.purges_directly(spec):
        return PlannedReturn(spec.clusters, why_not="purgeMode: Directly forbids two copies, which a return needs")
    if reason := drain.why_lossy(spec, decision.clusters, [template]):
        return PlannedReturn(spec.clusters, why_not=reason)
    if reason := drain.why_not_now(spec, decision.clusters, prospects):
        raise CannotEvict(reason)
    for cluster in frozen:
        if _is_about_to_leave(binding, template, cluster, prospects):
            raise CannotEvict(f"it has to leave {cluster.metadata.name} first, which is drained")
    return PlannedReturn(decision.clusters, begun)


def _frozen(spec: BindingSpec, prospects: Prospects) -> list[Cluster]:
    """The clusters whose share of the replicas no division changes."""
    if not (spec.placement and is_divided(spec)):
        return []
    holders = filter(None, (prospects.cluster(target.name) for target in spec.clusters if target.replicas))
    return [cluster for cluster in holders if is_frozen(spec.placement, cluster)]


def _is_about_to_leave(binding: Binding, template: Object, cluster: Cluster, prospects: Prospects) -> bool:
    if taint := drain.drain_taint(cluster.spec.taints):
        with suppress(CannotEvict):
            drain.plan_drain(binding, [template], None, cluster.metadata.name, taint, prospects)
            return True
    return False


def _begun(binding: Binding, clusters: Collection[str], now: datetime) -> Binding:
    """A copy that has yet to leave one of the clusters gets its share back, and keeps its pods."""
    begun = as_returning(failback.begun(binding, now), clusters)
    return replace(begun, spec=eviction.revoked(begun.spec, set(eviction.revocable(begun.spec)).intersection(clusters)))


def as_returning(binding: Binding, clusters: Collection[str]) -> Binding:
    """One undrain gives one fresh division, whatever comes of it."""
    return failback.with_drained(binding, dict.fromkeys(clusters, failback.DrainPhase.RETURNING))


def has_returned(binding: Binding, cluster: str, copies: Mapping[str, CopyState]) -> bool:
    """Whether its copy there is healthy, and the other clusters have given up what they held for it."""
    spec = binding.spec
    if failback.SURGE in binding.metadata.annotations:
        return False
    if any(task.reason == departures.RESCHEDULED for task in spec.graceful_eviction_tasks):
        return False
    if all(target.name != cluster for target in spec.clusters):
        return True
    under_way = (Outcome.PENDING, Outcome.REMOVED)
    return (cluster in copies and copies[cluster].healthy) and not any(
        copy.outcome in under_way and not (copy.problem or copy.unready_reason) for copy in copies.values()
    )
