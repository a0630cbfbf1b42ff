"""Which members count as lost, and whether the fault is more likely ours than theirs."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from karmadad.api import conditions, wellknown
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Taint
from karmadad.util.durations import InvalidDuration, parse_duration
from karmadad.util.text import printable

# The reasons for NotReady that count as an outage. Others, such as those of `own_trouble`, are not the member's fault.
_OUTAGES = {
    "ClusterNotReachable": wellknown.NOT_READY_TAINT,
    "ClusterNotReady": wellknown.NOT_READY_TAINT,
    "ClusterStatusUnknown": wellknown.UNREACHABLE_TAINT,
}


class Availability(NamedTuple):
    """All that failover needs to know of a member."""

    unresponsive: bool = False  # it is not ready, or its heartbeat is late
    exempt: bool = False  # failover neither evicts from it nor moves workloads to it
    taints: tuple[Taint, ...] = ()  # its NoExecute taints
    outage: Taint | None = None  # once it is lost; as a taint, so that a policy can tolerate it for longer

    @property
    def calls_for_eviction(self) -> bool:
        return not self.exempt and bool(self.taints or self.outage)

    @property
    def accepts_workloads(self) -> bool:
        return not (self.unresponsive or self.exempt)


class ObservedCluster(NamedTuple):
    """What is known of a member right now."""

    cluster: Cluster
    heartbeat_age: float
    paused: bool = False
    own_trouble_age: float = math.inf  # seconds since a fault on our side last kept us from hearing it


def failover_after(cluster: Cluster) -> float | None:
    """For how many seconds this member may be silent, if it has its own setting. Raises InvalidDuration."""
    text = cluster.metadata.annotations.get(wellknown.FAILOVER_AFTER)
    if text is None:
        return None
    if (seconds := parse_duration(text)) < 0:
        raise InvalidDuration(f'the duration "{text}" is negative')
    return seconds


def failover_annotation(seconds: float) -> dict[str, str]:
    """The annotation that gives a member its own setting."""
    amount, unit = (seconds / 60, "m") if seconds and seconds % 60 == 0 else (seconds, "s")
    return {wellknown.FAILOVER_AFTER: f"{amount:.3f}".rstrip("0").removesuffix(".") + unit}


def failover_problem(cluster: Cluster) -> str:
    try:
        failover_after(cluster)
    except InvalidDuration as error:
        return f"the annotation {wellknown.FAILOVER_AFTER} is ignored: {printable(str(error))}"
    return ""


def availabilities(
    fleet: Iterable[ObservedCluster], *, late_after: float, lost_after: float
) -> dict[str, Availability]:
    """By name."""
    return as_a_fleet(each_by_itself(fleet, late_after=late_after, lost_after=lost_after))


def each_by_itself(
    members: Iterable[ObservedCluster], *, late_after: float, lost_after: float
) -> dict[str, Availability]:
    """Members that are leaving or missing from the config are not probed, so they are left out."""
    return {
        each.cluster.metadata.name: _availability(each, late_after, lost_after)
        for each in members
        if not (each.cluster.metadata.deletion_timestamp or wellknown.UNLISTED in each.cluster.metadata.annotations)
    }


def as_a_fleet(found: Mapping[str, Availability]) -> dict[str, Availability]:
    """If karmadad seems to be cut off, the members that it cannot hear are exempt."""
    if is_cut_off(found.values()):
        return {name: each._replace(exempt=each.exempt or each.unresponsive) for name, each in found.items()}
    return dict(found)


def is_cut_off(fleet: Collection[Availability]) -> bool:
    """Whether more than half of the members are unresponsive, which suggests that our own network is at fault."""
    return 2 * sum(each.unresponsive for each in fleet) > len(fleet)


def awaiting_failover(fleet: Mapping[str, Availability]) -> set[str]:
    """The lost members whose failover is suspended because karmadad seems to be cut off."""
    return {name for name, each in fleet.items() if each.outage} if is_cut_off(fleet.values()) else set()


def _availability(observed: ObservedCluster, late_after: float, lost_after: float) -> Availability:
    cluster, heartbeat_age, paused, own_trouble_age = observed
    ready = conditions.find(cluster.status.conditions, conditions.READY)
    is_ready = ready is not None and ready.status == "True"
    outage = None
    if ready and not is_ready and ready.reason in _OUTAGES:
        own = None if failover_problem(cluster) else failover_after(cluster)
        if min(heartbeat_age, own_trouble_age) >= (lost_after if own is None else own):
            outage = Taint(key=_OUTAGES[ready.reason], effect="NoExecute", time_added=ready.last_transition_time)
    # Members that are cut off together turn NotReady at different times. A late heartbeat counts the slower ones too.
    unresponsive = not is_ready or heartbeat_age > late_after
    return Availability(unresponsive, paused, tuple(t for t in cluster.spec.taints if t.effect == "NoExecute"), outage)
