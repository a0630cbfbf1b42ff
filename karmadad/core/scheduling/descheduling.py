"""Which replicas to take from clusters that cannot start them, so that the scheduler places them again."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from karmadad.api.binding import Binding, TargetCluster
from karmadad.api.objects import dig
from karmadad.core.scheduling.record import read_applied_placement, read_record
from karmadad.core.scheduling.request import strategy_of


def short_of_ready(binding: Binding, now: datetime, cooldown: timedelta) -> dict[str, int]:
    """The clusters worth asking for unschedulable pods, with how many of their replicas are not ready.

    There are none within the cooldown of the last move, or unless a Deployment was divided with regard to room.
    """
    resource, annotations = binding.spec.resource, binding.metadata.annotations
    placement, record = read_applied_placement(annotations), read_record(annotations)
    if (resource.api_version, resource.kind) != ("apps/v1", "Deployment"):
        return {}
    if placement is None or strategy_of(placement) in ("", "StaticWeight"):
        return {}
    if record and record.placed_at and now < record.placed_at + cooldown:
        return {}
    ready = {
        item.cluster_name: dig(item.status, "readyReplicas", default=0) for item in binding.status.aggregated_status
    }
    missing = {target.name: target.replicas - ready.get(target.name, 0) for target in binding.spec.clusters}
    return {name: count for name, count in missing.items() if count > 0}


def deschedule(
    binding: Binding, unschedulable: Mapping[str, int], now: datetime, cooldown: timedelta
) -> dict[str, int]:
    """How many replicas each cluster gives up. Ready replicas are never among them."""
    return {
        name: min(missing, unschedulable[name])
        for name, missing in short_of_ready(binding, now, cooldown).items()
        if unschedulable.get(name, 0) > 0
    }


def without_replicas(clusters: list[TargetCluster], taken: Mapping[str, int]) -> list[TargetCluster]:
    return [TargetCluster(name=c.name, replicas=c.replicas - taken.get(c.name, 0)) for c in clusters]
