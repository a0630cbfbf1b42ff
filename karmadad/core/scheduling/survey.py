"""Filter results that workloads share, so that a placement among many clusters looks only at those that changed."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import msgspec

from karmadad.api.cluster import Cluster
from karmadad.core.scheduling import filters
from karmadad.core.scheduling.division import Candidate
from karmadad.core.scheduling.request import Group, Peers, Request
from karmadad.util.recent import Recent

_REMEMBERED = 64  # each takes up to 200 KiB among 1,000 clusters


class Survey:
    """What one placement makes of each cluster, for a workload that is on none, has left none and has no peers."""

    def __init__(self, clusters: Mapping[str, Cluster]) -> None:
        self.rejected: dict[str, str] = {}
        self.tiers: dict[str, int] = {}  # of all the others
        self.weights: dict[str, int] = {}  # also of unusable clusters: an outage is no reason to use one left out
        self.tainted: set[str] = set()  # tolerations run out, so these may be rejected by now
        self._clusters = clusters
        self._unexamined = set(clusters)
        self._candidates: dict[str, Candidate] = {}

    def forget(self, name: str) -> None:
        for findings in (self.rejected, self.tiers, self.weights, self._candidates):
            findings.pop(name, None)
        self.tainted.discard(name)
        self._unexamined.add(name)
        if name not in self._clusters:
            self._unexamined.remove(name)

    def complete(self, request: Request, group: Group) -> None:
        """Examines the clusters that are new, or have changed."""
        if not self._unexamined:
            return
        spec = msgspec.structs.replace(request.spec, clusters=[], graceful_eviction_tasks=[])
        newcomer = replace(request, spec=spec, peers=Peers(), now=None)
        for name in sorted(self._unexamined):
            cluster = self._clusters[name]
            if reason := filters.rejection(newcomer, group, cluster):
                self.rejected[name] = reason
            else:
                self.tiers[name] = filters.tier_of(group, cluster) or 0
                if cluster.spec.taints:
                    self.tainted.add(name)
            is_in_group = reason != filters.NO_MATCH and not cluster.metadata.deletion_timestamp
            if is_in_group and (weight := filters.static_weight_of(request.placement, cluster)):
                self.weights[name] = weight
        self._unexamined.clear()

    def candidates(self, rooms: Mapping[str, int], weights: Mapping[str, int]) -> list[Candidate]:
        """Those with these rooms, most preferred first. Most are the last ones again, as making them takes longest."""
        made = self._candidates
        for name, free in rooms.items():
            last, weight = made.get(name), weights.get(name, 0) if weights else 1
            if last is None or last.free != free or last.weight != weight:
                made[name] = Candidate(cluster=self._clusters[name], free=free, weight=weight)
        by_room = sorted(sorted(rooms), key=rooms.__getitem__, reverse=True)
        return list(map(made.__getitem__, by_room))


def roomiest(rooms: Mapping[str, int], replicas: int) -> Mapping[str, int]:
    """Those that could win one of the replicas, where they go to the most room. Ties are broken from either end."""
    least = sorted(rooms.values())[-replicas] if 0 < 2 * replicas < len(rooms) else 0
    if not least:
        return rooms
    tied = sorted([name for name, room in rooms.items() if room == least])
    roomier = {name: room for name, room in rooms.items() if room > least}
    return roomier | dict.fromkeys(tied[:replicas] + tied[-replicas:], least)


class Surveys:
    """The surveys of the placements that were used last. It finds out by itself which clusters have changed."""

    def __init__(self) -> None:
        self._clusters: dict[str, Cluster] = {}
        self._surveys = Recent[Hashable, Survey](_REMEMBERED, lambda: Survey(self._clusters))

    def of(self, request: Request, group: Group, clusters: Mapping[str, Cluster]) -> Survey:
        self._follow(clusters)
        resource = request.spec.resource
        kind = resource.kind, resource.api_version, *request.versions
        survey = self._surveys[request.placement_digest, msgspec.json.encode(group), kind]
        survey.complete(request, group)
        return survey

    def _follow(self, clusters: Mapping[str, Cluster]) -> None:
        known = self._clusters
        if known == clusters:  # quick, as it compares identities first
            return
        changed = {name: cluster for name, cluster in clusters.items() if known.get(name) is not cluster}
        known.update(changed)
        gone = known.keys() - clusters.keys() if len(known) > len(clusters) else ()
        for name in gone:
            del known[name]
        for survey in self._surveys.values():
            for name in (*changed, *gone):
                survey.forget(name)
