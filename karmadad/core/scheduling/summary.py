"""Room as a Cluster's resource summary shows it: the estimate for members whose nodes we do not watch."""

from collections import Counter
from collections.abc import Mapping, Sequence

from karmadad.api.cluster import Cluster
from karmadad.core.scheduling.demand import Demand, Shape, times_within, total_requests
from karmadad.core.scheduling.division import Headroom
from karmadad.util.quantity import amounts_of


def requested(cluster: Cluster) -> Counter[str]:
    summary = cluster.status.resource_summary
    return amounts_of(summary.allocated) + amounts_of(summary.allocating) if summary else Counter()


def spare(cluster: Cluster) -> Counter[str]:
    summary = cluster.status.resource_summary
    return amounts_of(summary.allocatable) - requested(cluster) if summary else Counter()


def headroom_of(unused: Mapping[str, int]) -> Headroom:
    return Headroom(max(0, unused.get("cpu", 0)), max(0, unused.get("memory", 0)) // 1000)


def summary_room(cluster: Cluster, unused: Counter[str], demand: Demand, replacing: tuple[Shape, int] | None) -> int:
    """How many units fit in what is unused, plus what the pods being replaced give back."""
    summary = cluster.status.resource_summary
    if replacing and summary:
        unused = (unused + total_requests([replacing])) & amounts_of(summary.allocatable)
    if demand.head:
        if not times_within(unused, demand.head.requests):
            return 0
        unused = unused - total_requests([(demand.head, 1)])
    return times_within(unused, total_requests(demand.pods).items())


class SummaryEstimator:
    """Estimates from the Clusters' status alone."""

    def __init__(self, clusters: Mapping[str, Cluster]) -> None:
        self._clusters = clusters

    def room(self, cluster: str, demand: Demand, replacing: tuple[Shape, int] | None = None, *, added: int = 0) -> int:
        return summary_room(self._clusters[cluster], spare(self._clusters[cluster]), demand, replacing) + added

    def rooms(self, clusters: Sequence[str], demand: Demand) -> dict[str, int]:
        return {name: self.room(name, demand) for name in clusters}

    def headroom(self, cluster: str) -> Headroom:
        return headroom_of(spare(self._clusters[cluster]))
