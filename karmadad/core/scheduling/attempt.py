"""One try at placing a template on one group of clusters: filter, estimate, select, assign."""

from bisect import insort
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from types import MappingProxyType

from karmadad.api.cluster import Cluster
from karmadad.core import own_trouble
from karmadad.core.scheduling import filters
from karmadad.core.scheduling.bounds import NO_BOUNDS, ShareBounds, bounds_of, divide_within, has_bounds
from karmadad.core.scheduling.demand import UNLIMITED
from karmadad.core.scheduling.division import (
    Candidate,
    Division,
    Strategy,
    StrategyError,
    Unschedulable,
    preference,
    strategy_named,
)
from karmadad.core.scheduling.request import (
    NO_CLUSTER_FIT,
    SCHEDULER_ERROR,
    UNSCHEDULABLE,
    ClusterOutcome,
    Estimator,
    Group,
    Request,
)
from karmadad.core.scheduling.selection import Scores, SelectionError, TemplateSelection
from karmadad.core.scheduling.spill import static_weight_within_room
from karmadad.core.scheduling.spread import SpreadError, select
from karmadad.core.scheduling.survey import Survey, Surveys, roomiest
from karmadad.errors import KarmadadError


class PlacementFailed(KarmadadError):
    """An attempt failed. The reason and the message are those of the Scheduled condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def spreads(request: Request) -> bool:
    """Whether spread constraints limit the selection. As in Karmada, static weights override them."""
    overridden = request.strategy == "StaticWeight" and not request.whole
    return bool(request.placement.spread_constraints) and not overridden


def needs_room(request: Request) -> bool:
    """Whether the outcome depends on capacity. If not, no cluster is asked."""
    if not request.spec.replicas and not request.spec.components:
        return False
    return request.whole or request.spills or spreads(request) or request.strategy not in ("", "StaticWeight")


def is_bounded(request: Request) -> bool:
    return has_bounds(request.placement) and bool(request.spec.replicas) and (request.divided or request.whole)


def _goes_by_room_alone(request: Request) -> bool:
    """Whether a cluster gets no replica while another with more room has none."""
    is_plain = not (request.whole or request.selection or spreads(request) or is_bounded(request))
    return is_plain and request.divided and request.strategy in ("DynamicWeight", "Aggregated")


def duplicate_for(request: Request, cluster: Cluster) -> int:
    """A Duplicated workload's replicas on one cluster."""
    replicas = request.spec.replicas
    frozen = filters.is_frozen(request.placement, cluster)
    return min(request.held.get(cluster.metadata.name, 0), replicas) if frozen else replicas


def _unheard_holders(request: Request, clusters: Mapping[str, Cluster]) -> set[str]:
    """The clusters that keep their copies although we cannot hear them, unless someone has asked for a move.

    They take no new replicas, so growing could otherwise carry the whole workload off to other clusters.
    """
    unheard = {name for name in request.held if name in clusters and own_trouble.affects(clusters[name])}
    if not unheard or request.placement_changed or request.fresh or request.evicted:
        return set()
    if request.divided and request.spec.replicas < sum(request.held.values()):
        return set()
    group = request.groups[0]
    return {name for name in unheard if request.held[name] and not filters.rejection(request, group, clusters[name])}


def _singled_out(request: Request, clusters: Mapping[str, Cluster], survey: Survey, *others: str) -> set[str]:
    """The clusters for which the shared survey may not hold, such as those that this workload is on or has left."""
    if request.peers.together is not None:
        return set(clusters)
    stuck_on = request.record.stuck_on if request.record else ()
    names = *request.held, *request.evicted, *request.peers.apart, *stuck_on, *survey.tainted, *others
    return {name for name in names if name in clusters}


class Attempt:
    """Places a template on one group. The constructor filters and estimates, so `explain` works after a failure."""

    def __init__(
        self,
        request: Request,
        group: Group,
        clusters: Mapping[str, Cluster],
        estimator: Estimator,
        *,
        estimate: bool,
        added: Mapping[str, int] = MappingProxyType({}),
        surveys: Surveys | None = None,
        shortlist: bool = False,
    ) -> None:
        """`added` is the room that each cluster is taken to gain by adding nodes.

        With `shortlist`, clusters to which the built-in strategy could give nothing may be left out of the candidates.
        """
        self._request, self._estimator, self._added = request, estimator, added
        self._unheard = _unheard_holders(request, clusters)
        self._is_tiered = len(group.tiers) > 1
        self._rooms: dict[str, int] = {}
        self._frozen: set[str] = set()
        self._scores: dict[str, Scores] = {}
        self.plugin_failure = ""

        survey = (surveys or Surveys()).of(request, group, clusters)
        self._rejected, self._tiers = dict(survey.rejected), dict(survey.tiers)
        singled_out = _singled_out(request, clusters, survey, *added)
        for name in singled_out:
            if reason := filters.rejection(request, group, clusters[name]):
                self._reject(name, reason)
            else:
                self._rejected.pop(name, None)
                self._tiers[name] = filters.tier_of(group, clusters[name]) or 0
        if request.selection:
            eligible = [cluster for name, cluster in clusters.items() if name in self._tiers]
            self._ask_plugins(TemplateSelection(request.selection, request.template), eligible)
        weights = survey.weights if request.divided or request.whole else {}
        if weights and request.strategy == "StaticWeight":
            for name in self._tiers.keys() - weights.keys():
                if not bounds_of(request.placement, clusters[name]).least:
                    self._reject(name, filters.NO_WEIGHT)

        alike = [name for name in self._tiers if name not in singled_out] if singled_out else list(self._tiers)
        if estimate:
            self._rooms = estimator.rooms(alike, request.first_demand)
        rooms: Mapping[str, int] = self._rooms if estimate else dict.fromkeys(alike, UNLIMITED)
        if shortlist and _goes_by_room_alone(request) and not (self._is_tiered or self._unheard):
            rooms = roomiest(rooms, request.spec.replicas)
        self._candidates = survey.candidates(rooms, weights)
        for name in sorted(singled_out.difference(self._rejected)):
            candidate = self._candidate(clusters[name], weights.get(name, 0) if weights else 1, estimate)
            insort(self._candidates, candidate, key=preference)
        if self._scores:
            totals = {name: sum(score for _, score in scores) for name, scores in self._scores.items()}
            self._candidates = [replace(each, score=totals.get(each.name, 0)) for each in self._candidates]
            self._candidates.sort(key=preference)
        if request.held or self._is_tiered:
            self._candidates.sort(key=lambda c: (self._tiers[c.name], c.name not in request.held))
        if self._scores and request.fresh:
            self._candidates.sort(key=lambda c: (self._tiers[c.name], -c.score))

    def shares(self, strategies: Mapping[str, Strategy]) -> dict[str, int]:
        """The replicas of each chosen cluster. Raises `PlacementFailed`."""
        if self.plugin_failure:
            raise PlacementFailed(SCHEDULER_ERROR, f"failed to select clusters: {self.plugin_failure}")
        if not self._candidates:
            counts = Counter(self._rejected.values())
            reasons = ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items())) or "no cluster exists"
            raise PlacementFailed(NO_CLUSTER_FIT, f"0/{len(self._rejected)} clusters are available: {reasons}.")
        try:
            shares = self._place_whole() if self._request.whole else self._assign(self._select(), strategies)
            self._check_bounds(shares)
            if dropped := self._unheard - shares.keys():
                raise Unschedulable(f"it would leave {min(dropped)}, which karmadad cannot check at present.")
            return shares
        except SpreadError as error:
            raise PlacementFailed(SCHEDULER_ERROR, f"failed to select clusters: {error}") from error
        except Unschedulable as error:
            raise PlacementFailed(UNSCHEDULABLE, f"failed to assign replicas: {error}") from error
        except StrategyError as error:
            raise PlacementFailed(SCHEDULER_ERROR, f"failed to assign replicas: {error}") from error

    @property
    def candidates(self) -> Sequence[Candidate]:
        """The clusters that passed the filters, most preferred first."""
        return self._candidates

    def explain(self, shares: Mapping[str, int]) -> tuple[ClusterOutcome, ...]:
        rejected, rooms, scores = self._rejected, self._rooms, self._scores
        return tuple(
            ClusterOutcome(name, rejected.get(name, ""), rooms.get(name), shares.get(name), scores.get(name, ()))
            for name in sorted({*rejected, *self._tiers})
        )

    def _reject(self, name: str, reason: str) -> None:
        self._rejected[name] = reason
        self._tiers.pop(name, None)

    def _ask_plugins(self, selection: TemplateSelection, eligible: list[Cluster]) -> None:
        """No filter is asked about a frozen share: only failover or a drain moves that."""
        request = self._request
        try:
            for cluster in eligible:
                name = cluster.metadata.name
                is_kept = name in request.held and filters.is_frozen(request.placement, cluster)
                if not is_kept and (reason := selection.rejection(cluster)):
                    self._reject(name, reason)
                elif scores := selection.scores(cluster):
                    self._scores[name] = scores
        except SelectionError as error:
            self.plugin_failure = str(error)

    def _check_bounds(self, shares: Mapping[str, int]) -> None:
        """Spread constraints, or placing a workload whole, may leave no way to meet the bounds."""
        request = self._request
        if not is_bounded(request):
            return
        for candidate in self._candidates:
            (least, most), share = bounds_of(request.placement, candidate.cluster), shares.get(candidate.name, 0)
            if not least <= share <= most and candidate.name not in self._frozen:
                raise Unschedulable(f"{candidate.name} would get {share} replicas, which is outside its bounds")

    def _candidate(self, cluster: Cluster, weight: int, estimate: bool) -> Candidate:
        request, name = self._request, cluster.metadata.name
        held, added = request.held.get(name, 0), self._added.get(name, 0)
        if name in request.held and filters.is_frozen(request.placement, cluster):
            self._frozen.add(name)
            free = 0
        elif not estimate:
            return Candidate(cluster=cluster, free=UNLIMITED, held=held, weight=weight)
        elif request.record and name in request.record.stuck_on:
            free = 0  # its pods could not be scheduled there, whatever the estimate says
        elif held and request.outgrown:
            # It holds only as many as would fit if its pods were replaced by the new ones.
            total = self._estimator.room(name, request.demand, replacing=(request.outgrown, held), added=added)
            held, free = min(held, total), max(0, total - held)
        else:
            free = self._estimator.room(name, request.demand_on(name), added=added)
        self._rooms[name] = free
        return Candidate(cluster=cluster, free=free, held=held, weight=weight)

    def _select(self) -> Sequence[Candidate]:
        request = self._request
        if not spreads(request):
            return self._candidates
        choose = partial(
            select,
            request.placement.spread_constraints,
            replicas=1 if request.spec.components else request.spec.replicas,
            divided=request.divided,
            staying=() if request.fresh else request.held,
        )
        selected = choose(self._candidates)
        if not is_bounded(request):
            return selected
        # Bounds that the usual selection can meet change nothing.
        bounds = {c.name: bounds_of(request.placement, c.cluster) for c in self._candidates}
        required = {name for name, limits in bounds.items() if limits.least and name not in self._frozen}
        room = sum(min(c.available, bounds[c.name].most) for c in selected)
        if required <= {c.name for c in selected} and room >= request.spec.replicas:
            return selected
        capped = [replace(c, held=0, free=min(c.available, bounds[c.name].most)) for c in self._candidates]
        names = {c.name for c in choose(capped, required=required)}
        return [c for c in self._candidates if c.name in names]

    def _assign(self, selected: Sequence[Candidate], strategies: Mapping[str, Strategy]) -> dict[str, int]:
        request, replicas = self._request, self._request.spec.replicas
        if not request.has_replicas:
            return {candidate.name: 0 for candidate in selected}
        if not request.divided:
            return {candidate.name: duplicate_for(request, candidate.cluster) for candidate in selected}
        if not replicas:
            holders = [candidate for candidate in selected if candidate.name in request.held]
            return {candidate.name: 0 for candidate in holders or selected}

        strategy = static_weight_within_room if request.spills else strategy_named(request.strategy, strategies)
        bounds = self._bounds(selected)
        division = Division(
            replicas=replicas,
            candidates=selected,
            fresh=request.fresh,
            uid=request.spec.resource.uid,
            headroom=self._estimator.headroom,
        )
        if not self._is_tiered or len({self._tiers[candidate.name] for candidate in selected}) == 1:
            return divide_within(strategy, division, bounds)
        tiers = [list(tier) for _, tier in groupby(selected, key=lambda candidate: self._tiers[candidate.name])]
        # Each tier is filled before the next is used, short of what the later tiers' minimums need.
        shares: dict[str, int] = {}
        bounds = bounds or {candidate.name: NO_BOUNDS for candidate in selected}
        owed = sum(limits.least for limits in bounds.values())
        for tier in tiers:
            owed -= sum(bounds[candidate.name].least for candidate in tier)
            room = sum(min(candidate.available, bounds[candidate.name].most) for candidate in tier)
            amount = max(0, min(room, replicas - sum(shares.values()) - owed))
            shares |= divide_within(strategy, replace(division, replicas=amount, candidates=tier), bounds)
        if sum(shares.values()) < replicas:
            raise Unschedulable("Clusters available replicas are not enough to schedule.")
        return shares

    def _bounds(self, selected: Sequence[Candidate]) -> dict[str, ShareBounds]:
        """Of every candidate, or of none if nothing bounds any."""
        if not (has_bounds(self._request.placement) or self._frozen) and all(map(attrgetter("weight"), selected)):
            return {}
        shrinking = self._request.spec.replicas < sum(self._request.held.values())
        bounds = {}
        for candidate in selected:
            least, most = bounds_of(self._request.placement, candidate.cluster)
            if not candidate.weight and self._request.strategy == "StaticWeight":
                most = min(most, least)
            if candidate.name in self._frozen:
                most = min(most, candidate.held)
                least = min(least, most) if shrinking else most
            bounds[candidate.name] = ShareBounds(least, most)
        return bounds

    def _place_whole(self) -> dict[str, int]:
        request, replicas = self._request, self._request.spec.replicas
        sets = bool(request.spec.components)
        for candidate in self._candidates:
            if candidate.name in request.held:
                return {candidate.name: 0 if sets else replicas}
        allowed = [c for c in self._candidates if bounds_of(self._request.placement, c.cluster).most >= replicas]
        allowed = [c for c in allowed if replicas and bounds_of(request.placement, c.cluster).least] or allowed
        fitting = [candidate for candidate in allowed if candidate.free >= (1 if sets else replicas)]
        if request.strategy == "StaticWeight":
            # Static weights never refuse replicas for lack of room, but half a set of components is of no use.
            fitting = sorted(fitting or ([] if sets else allowed), key=lambda candidate: -candidate.weight)
        if not fitting:
            raise Unschedulable(f"no cluster has room for all {'components' if sets else f'{replicas} replicas'}.")
        return {fitting[0].name: 0 if sets else replicas}
