"""Which members count as lost, and whether the fault is more likely ours than theirs."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from karmadad.api import conditions, marks
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Taint

# Refused credentials, another cluster at the address, or a missing line in the config say nothing of the member itself.
_OUTAGES = {
    "ClusterNotReachable": marks.NOT_READY_TAINT,
    "ClusterNotReady": marks.NOT_READY_TAINT,
    "ClusterStatusUnknown": marks.UNREACHABLE_TAINT,
}


class Standing(NamedTuple):
    """All that failover needs to know of a member."""

    quiet: bool = False  # it is not ready, or its heartbeat is late
    spared: bool = False  # nothing is to be evicted from it, or for it to take
    taints: tuple[Taint, ...] = ()  # its NoExecute taints
    outage: Taint | None = None  # once it is lost; as a taint, so that a policy can tolerate it for longer

    @property
    def threatens(self) -> bool:
        return not self.spared and bool(self.taints or self.outage)


class Observed(NamedTuple):
    cluster: Cluster
    silent_for: float
    paused: bool = False


def standings(fleet: Iterable[Observed], *, late_after: float, lost_after: float) -> dict[str, Standing]:
    """By name. Members that are leaving or unlisted are not being listened to, and are left out."""
    found = {
        each.cluster.metadata.name: _standing(each, late_after, lost_after)
        for each in fleet
        if not (each.cluster.metadata.deletion_timestamp or marks.UNLISTED in each.cluster.metadata.annotations)
    }
    if is_cut_off(found.values()):
        return {name: each._replace(spared=each.spared or each.quiet) for name, each in found.items()}
    return found


def is_cut_off(fleet: Collection[Standing]) -> bool:
    """Whether more than half of the members are silent."""
    return 2 * sum(each.quiet for each in fleet) > len(fleet)


def awaiting_failover(fleet: Mapping[str, Standing]) -> set[str]:
    """The lost members that only the silence of so many others keeps from losing their shares."""
    return {name for name, each in fleet.items() if each.outage} if is_cut_off(fleet.values()) else set()


def _standing(observed: Observed, late_after: float, lost_after: float) -> Standing:
    cluster, silent_for, paused = observed
    ready = conditions.find(cluster.status.conditions, conditions.READY)
    is_ready = ready is not None and ready.status == "True"
    outage = None
    if ready and not is_ready and ready.reason in _OUTAGES and silent_for >= lost_after:
        outage = Taint(key=_OUTAGES[ready.reason], effect="NoExecute", time_added=ready.last_transition_time)
    # Members that were cut off together reach their failure thresholds apart. The late ones are counted already.
    quiet = not is_ready or silent_for > late_after
    return Standing(quiet, paused, tuple(t for t in cluster.spec.taints if t.effect == "NoExecute"), outage)
