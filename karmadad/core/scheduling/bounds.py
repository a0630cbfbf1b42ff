"""A policy's bounds on single clusters' shares, and how any strategy is held to them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from karmadad.api.cluster import Cluster
from karmadad.api.placement import Placement
from karmadad.core.matching.selectors import cluster_matches
from karmadad.core.scheduling.demand import UNLIMITED
from karmadad.core.scheduling.division import BOUND_BY_ROOM, Division, Strategy, Unschedulable, run


class ShareBounds(NamedTuple):
    """The fewest and the most replicas that one cluster may get."""

    least: int = 0
    most: int = UNLIMITED


NO_BOUNDS = ShareBounds()


def has_bounds(placement: Placement) -> bool:
    return bool(placement.replica_scheduling and placement.replica_scheduling.bounds)


def bounds_of(placement: Placement, cluster: Cluster) -> ShareBounds:
    """The narrowest of the policy's bounds that name the cluster."""
    least, most = 0, UNLIMITED
    for bound in placement.replica_scheduling.bounds if placement.replica_scheduling else ():
        if cluster_matches(bound.target_cluster, cluster):
            least, most = max(least, bound.min), most if bound.max is None else min(most, bound.max)
    return ShareBounds(least, most)


def divide_within(strategy: Strategy, division: Division, bounds: Mapping[str, ShareBounds]) -> dict[str, int]:
    """The strategy's shares, with clusters that it takes out of bounds pinned there and the rest divided anew."""
    if all(limits == NO_BOUNDS for limits in bounds.values()):
        return run(strategy, division)
    _check_feasible(strategy, division, bounds)
    pinned: dict[str, int] = {}
    while True:
        shares = run(strategy, division)
        excess, deficit = {}, {}
        for candidate in division.candidates:
            share, limits = shares.get(candidate.name, 0), bounds[candidate.name]
            if share > limits.most:
                excess[candidate.name] = share - limits.most
            elif share < limits.least:
                deficit[candidate.name] = limits.least - share
        if not excess and not deficit:
            return {name: share for name, share in sorted((pinned | shares).items()) if share}
        # Pinning only the side that is further out always leaves a remainder that the others can take.
        if sum(excess.values()) >= sum(deficit.values()):
            pins = {name: bounds[name].most for name in excess}
        else:
            pins = {name: bounds[name].least for name in deficit}
        pinned |= pins
        division = replace(
            division,
            replicas=division.replicas - sum(pins.values()),
            candidates=[candidate for candidate in division.candidates if candidate.name not in pins],
        )


def _check_feasible(strategy: Strategy, division: Division, bounds: Mapping[str, ShareBounds]) -> None:
    needed = allowed = 0
    for candidate in division.candidates:
        least, most = bounds[candidate.name]
        if strategy in BOUND_BY_ROOM:
            most = min(most, candidate.available)
        if least > most:
            raise Unschedulable(
                f"the bounds ask for at least {least} replicas on {candidate.name}, which can take {most}"
            )
        needed += least
        allowed += most
    if needed > division.replicas:
        raise Unschedulable(f"the bounds ask for at least {needed} replicas, and there are {division.replicas}")
    if allowed < division.replicas:
        raise Unschedulable(f"the clusters' bounds and room allow {allowed} of {division.replicas} replicas")
