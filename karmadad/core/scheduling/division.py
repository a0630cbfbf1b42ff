"""How replicas are shared among clusters: the interface for strategies, and the built-in ones.

A strategy is a plain function from a `Division` to a share per cluster name. The same input must give the same shares.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from types import MappingProxyType
from typing import NamedTuple

from karmadad.api.cluster import Cluster, ClusterSpec
from karmadad.api.meta import ObjectMeta
from karmadad.api.names import fnv1a
from karmadad.errors import KarmadadError


class Unschedulable(KarmadadError):
    """The clusters cannot take the replicas. The workload keeps its last placement and waits for room."""


class StrategyError(KarmadadError):
    """A strategy is unknown, raised an exception or gave shares that make no sense."""


class Headroom(NamedTuple):
    """What a cluster's nodes are not using."""

    millicores: int = 0
    memory_bytes: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """A cluster that may be given replicas."""

    cluster: Cluster
    free: int = 0  # how many more replicas fit
    held: int = 0  # how many it has now
    weight: int = 1  # from the policy's staticWeightList
    score: float = 0  # the sum of the score plugins' answers
    name: str = field(init=False, repr=False, compare=False)  # not a property, as each decision reads thousands

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.cluster.metadata.name)

    @property
    def available(self) -> int:
        return self.free + self.held


@dataclass(frozen=True, slots=True, kw_only=True)
class Division:
    """The input of a strategy: how many replicas to divide, and among which clusters."""

    replicas: int
    candidates: Sequence[Candidate]  # those with replicas first, then by score, available room and name
    fresh: bool = False  # someone asked for a new division, so what is held need not stay
    uid: str = ""  # the template's, for `webster` to break ties with
    # A function, since measuring a cluster's live usage starts only when a strategy first asks.
    headroom: Callable[[str], Headroom] = field(default=lambda _: Headroom(), repr=False)


Strategy = Callable[[Division], Mapping[str, int]]


def webster(total: int, weights: Mapping[str, int], uid: str = "") -> dict[str, int]:
    """Shares of the total in proportion to the weights, by name. Those that get nothing are left out.

    Each unit goes to the greatest weight / (2 * share + 1). Ties go to the smaller share, then by name, from the end
    that the UID's hash picks, so that many workloads' remainders do not pile up on one cluster.
    """
    from_end = bool(uid and fnv1a(uid) & 1)
    # Each wins its first unit before any that is lighter, so no more than the heaviest `total` can win one.
    heaviest = sorted(sorted(weights, reverse=from_end), key=weights.__getitem__, reverse=True)[:total]
    names = sorted((name for name in heaviest if weights[name] > 0), reverse=from_end)
    if not names or total <= 0:
        return {}
    # Rounding the quotas of a slightly smaller total hands out only units that would be won one by one anyway.
    certain, weight_sum = max(0, total - len(names)), sum(weights[name] for name in names)
    shares = {name: (2 * certain * weights[name] + weight_sum - 1) // (2 * weight_sum) for name in names}
    scale = (2 * total + 1) ** 2  # large enough for whole-number quotients to order as the exact ones do

    def bid(rank: int) -> tuple[int, int, int]:
        share = shares[names[rank]]
        return -(weights[names[rank]] * scale // (2 * share + 1)), share, rank

    bids = sorted(map(bid, range(len(names))))
    for _ in range(total - sum(shares.values())):
        winner = bids[0][2]
        shares[names[winner]] += 1
        heapq.heapreplace(bids, bid(winner))
    return {name: shares[name] for name in sorted(names) if shares[name]}


def static_weight(division: Division) -> Mapping[str, int]:
    """By the policy's weights, whatever the room. If no cluster has a weight, all weigh the same."""
    weights = {candidate.name: candidate.weight for candidate in division.candidates}
    return webster(division.replicas, weights if any(weights.values()) else dict.fromkeys(weights, 1), division.uid)


def dynamic_weight(division: Division) -> Mapping[str, int]:
    """In proportion to each cluster's room."""
    kept, amount, room = _outstanding(division)
    return kept + Counter(webster(amount, room, division.uid))


def aggregated(division: Division) -> Mapping[str, int]:
    """On as few clusters as can hold the replicas, starting with those that keep some."""
    kept, amount, room = _outstanding(division)
    fewest: dict[str, int] = {}
    missing = amount
    scores = {candidate.name: candidate.score for candidate in division.candidates}
    for name in sorted(room, key=lambda name: (name not in kept, -scores[name], -room[name])):
        if missing <= 0:
            break
        fewest[name] = room[name]
        missing -= room[name]
    return kept + Counter(webster(amount, fewest, division.uid))


def least_utilized(division: Division) -> Mapping[str, int]:
    """In proportion to idle CPU or memory, whichever a cluster has the smaller part of, and never beyond its room."""
    shares, amount, room = _outstanding(division)
    if not division.fresh and sum(candidate.held for candidate in division.candidates) > division.replicas:
        return webster(amount, room, division.uid)
    idle = {name: division.headroom(name) for name in room if room[name]}
    cpu = max((h.millicores for h in idle.values()), default=0)
    memory = max((h.memory_bytes for h in idle.values()), default=0)
    # Both as fractions of the most that any cluster has, over a common denominator. A busy one is a last resort.
    weights = {name: max(1, min(h.millicores * memory, h.memory_bytes * cpu)) for name, h in idle.items()}
    while True:
        offered = webster(amount, weights, division.uid)
        full = [name for name, share in offered.items() if share > room[name]]
        if not full:
            return shares + Counter(offered)
        for name in full:
            shares[name] += room[name]
            amount -= room[name]
            del weights[name]


def _outstanding(division: Division) -> tuple[Counter[str], int, dict[str, int]]:
    """The replicas that stay where they are, how many are left to divide, and the room for those."""
    held = Counter({c.name: c.held for c in division.candidates if c.held})
    if division.fresh:
        action, kept, room = "do fresh scale", Counter[str](), {c.name: c.available for c in division.candidates}
    elif held.total() > division.replicas:
        return Counter(), division.replicas, dict(sorted(held.items()))
    else:
        action, kept, room = "scale up", held, {c.name: c.free for c in division.candidates}
    amount = division.replicas - kept.total()
    if sum(room.values()) < amount:
        raise Unschedulable(
            f"failed to {action}: Clusters available replicas {sum(room.values())} are not enough to schedule."
        )
    return kept, amount, room


BUILT_IN: Mapping[str, Strategy] = MappingProxyType(
    {
        "StaticWeight": static_weight,
        "DynamicWeight": dynamic_weight,
        "Aggregated": aggregated,
        "LeastUtilized": least_utilized,
    }
)
# The strategies that never give a cluster more than fits there.
BOUND_BY_ROOM = (dynamic_weight, aggregated, least_utilized)


def strategy_named(name: str, plugins: Mapping[str, Strategy]) -> Strategy:
    strategy = plugins.get(name) or BUILT_IN.get(name)
    if strategy is None:
        raise StrategyError(f"no strategy is named {name!r}; there are {', '.join(sorted({*BUILT_IN, *plugins}))}")
    return strategy


def run(strategy: Strategy, division: Division) -> dict[str, int]:
    """The strategy's positive shares by name, checked so that a faulty plugin fails only the binding that uses it."""
    if not division.replicas:
        return {}
    if not division.candidates:
        raise Unschedulable("no clusters available to schedule")
    label = f"strategy {getattr(strategy, '__name__', type(strategy).__name__)}"
    try:
        shares = dict(strategy(division))
    except Unschedulable:
        raise
    except Exception as error:
        raise StrategyError(f"{label} failed: {error!r:.200}") from error
    unknown = set(shares).difference(map(attrgetter("name"), division.candidates))
    for name, share in shares.items():
        if name in unknown:
            raise StrategyError(f"{label} chose {name!r:.80}, which is not a candidate")
        if type(share) is not int or share < 0:
            raise StrategyError(f"{label} gave {name} {share!r:.40}, which is not a number of replicas")
    if sum(shares.values()) != division.replicas:
        raise StrategyError(f"{label} placed {sum(shares.values())} replicas instead of {division.replicas}")
    return {name: shares[name] for name in sorted(shares) if shares[name]}


def preference(candidate: Candidate) -> tuple[bool, float, int, str]:
    """The sort key that gives a `Division` its order of candidates."""
    return not candidate.held, -candidate.score, -candidate.available, candidate.name


def divide(
    strategy: str | Strategy,
    replicas: int,
    available: Mapping[str, int],
    *,
    weights: Mapping[str, int] | None = None,
    previous: Mapping[str, int] | None = None,
    fresh: bool = False,
    uid: str = "",
) -> dict[str, int]:
    """Divide replicas among clusters, as the scheduler does. Clusters that get none are left out.

    `strategy` is StaticWeight, DynamicWeight, Aggregated, LeastUtilized or a function of your own. `available` is how
    many more replicas each cluster can take, and `previous` how many it holds. Raises `Unschedulable` if they do not
    fit, and `ValueError` for an unknown strategy or a count that is not a whole number of at least 0.
    """
    if isinstance(strategy, str):
        if strategy not in BUILT_IN:
            raise ValueError(f"no strategy is named {strategy!r}; there are {', '.join(BUILT_IN)}")
        strategy = BUILT_IN[strategy]
    weights, previous = weights or {}, previous or {}
    for count in (replicas, *available.values(), *weights.values(), *previous.values()):
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"replicas, room and weights must be whole numbers of at least 0, not {count!r}")
    candidates = [
        Candidate(
            cluster=Cluster(metadata=ObjectMeta(name=name), spec=ClusterSpec(sync_mode="Push")),
            free=free,
            held=previous.get(name, 0),
            weight=weights.get(name, 0) if weights else 1,
        )
        for name, free in available.items()
    ]
    return run(
        strategy, Division(replicas=replicas, candidates=sorted(candidates, key=preference), fresh=fresh, uid=uid)
    )
