"""What a placement amounts to in pods, for the estimates of room."""

from collections.abc import Iterable

from karmadad.api.binding import Binding, BindingSpec, TargetCluster
from karmadad.api.objects import dig
from karmadad.core.scheduling.demand import Demand


def pods_per_cluster(spec: BindingSpec, demand: Demand, clusters: Iterable[TargetCluster]) -> dict[str, int]:
    return {target.name: demand.size if spec.components else target.replicas for target in clusters}


def running_on(binding: Binding) -> set[str]:
    """The clusters whose status shows their whole share running."""
    shares = {target.name: target.replicas for target in binding.spec.clusters}
    return {
        item.cluster_name
        for item in binding.status.aggregated_status
        if item.health == "Healthy" and dig(item.status, "readyReplicas") in (None, shares.get(item.cluster_name))
    }
