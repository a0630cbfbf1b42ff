"""Where the workloads of each affinity and anti-affinity group are."""

from collections.abc import Iterable

from karmadad.api.binding import WorkloadAffinityGroups
from karmadad.api.objects import Ref
from karmadad.core.scheduling.request import Peers

# A namespace, whether the group keeps apart, and its name.
_Group = tuple[str, bool, str]


class PeerIndex:
    def __init__(self) -> None:
        self._members: dict[_Group, set[Ref]] = {}
        self._placed: dict[Ref, tuple[list[_Group], frozenset[str]]] = {}

    def peers(self, key: Ref, groups: WorkloadAffinityGroups | None) -> Peers:
        together: frozenset[str] | None = None
        apart: frozenset[str] = frozenset()
        for group in _groups_of(key, groups):
            _, keeps_apart, _ = group
            for peer in self._members.get(group, set()) - {key}:
                _, clusters = self._placed[peer]
                if keeps_apart:
                    apart |= clusters
                elif clusters:
                    together = clusters if together is None else together & clusters
        return Peers(together, apart)

    def update(self, key: Ref, groups: WorkloadAffinityGroups | None, clusters: Iterable[str]) -> set[Ref]:
        """Record where a workload is, and return the peers to which that is news."""
        joined = _groups_of(key, groups)
        if not joined and key not in self._placed:
            return set()
        entry = joined, frozenset(clusters)
        if entry == self._placed.get(key):
            return set()
        left, _ = self._placed.pop(key, ([], None))
        affected = {peer for group in (*left, *joined) for peer in self._members.get(group, ())} - {key}
        for group in left:
            self._members[group].remove(key)
            if not self._members[group]:
                del self._members[group]
        for group in joined:
            self._members.setdefault(group, set()).add(key)
            self._placed[key] = entry
        return affected


def _groups_of(key: Ref, groups: WorkloadAffinityGroups | None) -> list[_Group]:
    if groups is None or not key.namespace:
        return []
    named = (False, groups.affinity_group), (True, groups.anti_affinity_group)
    return [(key.namespace, keeps_apart, name) for keeps_apart, name in named if name]
