"""The scheduling decision: whether a template has reason to move, and if so where to."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from types import MappingProxyType

import msgspec

from karmadad.api.binding import Binding, TargetCluster, TargetComponent
from karmadad.api.cluster import Cluster
from karmadad.core.failover.departures import SCHEDULER
from karmadad.core.scheduling.attempt import Attempt, PlacementFailed, duplicate_for, is_bounded, needs_room, spreads
from karmadad.core.scheduling.bounds import bounds_of, has_bounds
from karmadad.core.scheduling.division import Strategy, webster
from karmadad.core.scheduling.filters import NO_MATCH, declares_autoscaling, is_frozen, may_add_nodes, rejection
from karmadad.core.scheduling.jobs import why_whole, with_cluster_uids
from karmadad.core.scheduling.record import SchedulingRecord, digest, read_applied_placement, read_record
from karmadad.core.scheduling.request import Decision, Estimator, Group, Request, record_of
from karmadad.core.scheduling.summary import SummaryEstimator
from karmadad.core.scheduling.survey import Surveys

_CLUSTERS_IN_MESSAGE = 20  # `karmadad why` shows them all


def schedule(
    request: Request,
    clusters: Mapping[str, Cluster],
    estimator: Estimator | None = None,
    strategies: Mapping[str, Strategy] = MappingProxyType({}),
    *,
    now: datetime | None = None,
    explain: bool = False,
    surveys: Surveys | None = None,
) -> Decision:
    """Decide where the template is to be. Only a failure comes with an explanation, unless `explain` is set.

    With it, room is also estimated where it makes no difference. `surveys` saves work, and changes no decision.
    """
    estimator = estimator or SummaryEstimator(clusters)
    estimate = needs_room(request) or (explain and bool(request.spec.replicas or request.spec.components))
    if kept := settled(request, clusters):
        if not explain:
            return kept
        attempt = Attempt(request, request.groups[0], clusters, estimator, estimate=estimate, surveys=surveys)
        return replace(kept, explanation=attempt.explain({target.name: target.replicas for target in kept.clusters}))

    def placed(group: Group, attempt: Attempt, shares: dict[str, int]) -> Decision:
        decision = _placed(request, clusters, group.name, shares, now)
        return replace(decision, explanation=attempt.explain(shares)) if explain else decision

    def on_new_nodes(group: Group, failed: Attempt, adds_nodes: Callable[[Cluster], bool]) -> Decision | None:
        names = [candidate.name for candidate in failed.candidates if adds_nodes(candidate.cluster)]
        found = _with_new_nodes(request, group, clusters, estimator, strategies, names)
        return placed(group, *found) if found else None

    failures, is_built_in = [], request.strategy not in strategies
    for group in request.groups:
        attempt = Attempt(
            request, group, clusters, estimator, estimate=estimate, surveys=surveys, shortlist=is_built_in
        )
        try:
            return placed(group, attempt, attempt.shares(strategies))
        except PlacementFailed as failure:
            if attempt.plugin_failure:  # it says nothing of this group, so it is no reason to move to the next
                return _unplaced(request, clusters, attempt, failure)
            failures.append((attempt, failure))
        if decision := on_new_nodes(group, attempt, declares_autoscaling):
            return decision
    # That a member adds nodes is only a guess here, so room that exists in any group comes first.
    for group, (attempt, _) in zip(request.groups, failures, strict=True):
        if decision := on_new_nodes(group, attempt, may_add_nodes):
            return decision
    if request.record and request.record.stuck_on:
        # With nowhere else to go, descheduled replicas may wait where they were.
        anywhere = replace(request, record=msgspec.structs.replace(request.record, stuck_on=()))
        return schedule(anywhere, clusters, estimator, strategies, now=now, explain=explain, surveys=surveys)
    unplaced = _unplaced(request, clusters, *failures[0])
    if shares := _as_many_as_fit(request, clusters, estimator, strategies):
        return replace(unplaced, clusters=_targets(request, shares), graceful=False)
    return unplaced


def _as_many_as_fit(
    request: Request, clusters: Mapping[str, Cluster], estimator: Estimator, strategies: Mapping[str, Strategy]
) -> dict[str, int] | None:
    """Part of an autoscaler's growth. It asks for what the load needs, and would otherwise leave the last room idle."""
    held = request.held
    if not (request.autoscaled and request.divided) or request.whole or request.placement_changed or request.outgrown:
        return None

    group, surveys = request.groups[0], Surveys()

    def tried(replicas: int) -> dict[str, int] | None:
        fewer = replace(request, spec=msgspec.structs.replace(request.spec, replicas=replicas))
        try:
            shares = Attempt(fewer, group, clusters, estimator, estimate=True, surveys=surveys).shares(strategies)
        except PlacementFailed:
            return None
        return shares if all(shares.get(name, 0) >= share for name, share in held.items()) else None

    counts = range(sum(held.values()) + 1, request.spec.replicas)
    fitting = bisect_left(counts, True, key=lambda replicas: tried(replicas) is None)
    return tried(counts[fitting - 1]) if fitting else None


def _with_new_nodes(
    request: Request,
    group: Group,
    clusters: Mapping[str, Cluster],
    estimator: Estimator,
    strategies: Mapping[str, Strategy],
    names: Sequence[str],
) -> tuple[Attempt, dict[str, int]] | None:
    """The shares if these clusters add as little room as will do, so that the room which exists is used first."""
    if not (names and request.may_await_nodes and needs_room(request)):
        return None
    most, pack = request.spec.replicas or 1, request.whole or request.strategy == "Aggregated"
    surveys = Surveys()

    def tried(total: int) -> tuple[Attempt, dict[str, int]] | None:
        added = _share_new_room(total, names, most, pack=pack)
        attempt = Attempt(request, group, clusters, estimator, estimate=True, added=added, surveys=surveys)
        try:
            shares = attempt.shares(strategies)
        except PlacementFailed:
            return None
        # Running pods are not moved to a cluster that has yet to add nodes for them, as it may never do so.
        if request.outgrown and any(
            shares.get(each.name, 0) < request.held.get(each.name, 0) for each in attempt.candidates
        ):
            return None
        return attempt, shares

    enough = most * len(names)
    return tried(enough) and tried(bisect_left(range(enough), True, key=lambda total: tried(total) is not None))


def _share_new_room(total: int, names: Sequence[str], most: int, *, pack: bool) -> Mapping[str, int]:
    """Room on new nodes for each of these clusters: in even parts, or up to `most` on one before the next gets any."""
    if pack:
        return {name: max(0, min(most, total - index * most)) for index, name in enumerate(names)}
    each, remainder = divmod(total, len(names))
    return {name: each + (index < remainder) for index, name in enumerate(names)}


def settled(request: Request, clusters: Mapping[str, Cluster]) -> Decision | None:
    """The decision to stay, if there is no reason to move. Apart from bounds, only its own clusters matter."""
    record, held = request.record, request.held
    if request.is_job and (held or (record and record.placed_at)):
        return _fixed(request, clusters)
    if record is None or not held or request.follows_clusters:
        return None
    if request.placement_changed or request.fresh or request.outgrown:
        return None
    if request.has_replicas and sum(held.values()) != request.spec.replicas:
        return None
    for name in held:
        reason = rejection(request, request.groups[0], clusters[name]) if name in clusters else "gone"
        if reason and not (reason == NO_MATCH and name in record.strays and name not in request.evicted):
            return None
    if is_bounded(request) and any(_is_out_of_bounds(request, record, cluster) for cluster in clusters.values()):
        return None
    return Decision(clusters=_targets(request, held), record=record)


def _is_out_of_bounds(request: Request, record: SchedulingRecord, cluster: Cluster) -> bool:
    name, (least, most) = cluster.metadata.name, bounds_of(request.placement, cluster)
    if least <= request.held.get(name, 0) <= most or name in record.evicted_from:
        return False
    return not (is_frozen(request.placement, cluster) or rejection(request, request.groups[0], cluster))


def with_stored_record(request: Request, stored: Binding | None, clusters: Mapping[str, Cluster]) -> Request:
    """The request with the stored binding's record, or with one made up from what Karmada left on it."""
    if stored is None:
        return request
    if record := read_record(stored.metadata.annotations):
        return replace(request, record=record)
    applied = read_applied_placement(stored.metadata.annotations)
    if applied is None or not stored.spec.clusters:
        return request
    status, asked = stored.status, stored.spec.reschedule_triggered_at
    outstanding = asked and status.last_scheduled_time and asked > status.last_scheduled_time
    record = msgspec.structs.replace(
        record_of(Request(request.template, stored.spec), status.scheduler_observing_affinity_name, None),
        placement=digest(applied),
        rescheduled_for=None if outstanding else asked,
        placed_at=status.last_scheduled_time,
    )
    adopted = replace(request, record=record)
    strays = (
        n for n in adopted.held if n in clusters and rejection(adopted, adopted.groups[0], clusters[n]) == NO_MATCH
    )
    return replace(request, record=msgspec.structs.replace(record, strays=tuple(strays)))


def _fixed(request: Request, clusters: Mapping[str, Cluster]) -> Decision:
    """A Job stays as it was first divided, since moving a share would run it again."""
    record, held = request.record or SchedulingRecord(), request.held
    if len(held) == 1 or not request.divided:
        # Nothing is divided, so each copy can follow the template's parallelism.
        held = dict.fromkeys(held, request.spec.replicas) if record.replicas in held.values() else held
    edited = request.placement_changed or request.fresh or record.replicas != request.spec.replicas
    ignored = request.record is not None and edited and held == request.held
    if edited:
        record = record_of(request, record.affinity_name, record.placed_at)
    return Decision(
        clusters=_targets(request, held),
        # A binding that was made again has the shares of its Works, and no record.
        record=record if request.record else with_cluster_uids(record, held, clusters),
        notes=("A Job runs once, so it keeps the clusters and shares that it was first given.",) if ignored else (),
    )


def _placed(
    request: Request, clusters: Mapping[str, Cluster], group: str, shares: dict[str, int], now: datetime | None
) -> Decision:
    before, moved = request.record or SchedulingRecord(), shares != request.held
    record = record_of(request, group, now if moved else before.placed_at)
    if request.is_job:
        record = with_cluster_uids(record, shares, clusters)
    if has_bounds(request.placement):
        evicted = (task.from_cluster for task in request.spec.graceful_eviction_tasks if task.producer != SCHEDULER)
        still = {*before.evicted_from, *evicted}.difference(shares)
        record = msgspec.structs.replace(record, evicted_from=tuple(sorted(still)))
    # A new replica count explains a move within the group of clusters, but not a move to another group.
    asked_for = request.placement_changed or (record.replicas != before.replicas and group == before.affinity_name)
    return Decision(
        clusters=_targets(request, shares),
        record=record,
        notes=_notes(request) if request.placement_changed else (),
        graceful=moved and not asked_for,
    )


def _unplaced(
    request: Request, clusters: Mapping[str, Cluster], attempt: Attempt, failure: PlacementFailed
) -> Decision:
    """The last placement, less the clusters that are leaving. A change of replicas that needs no room still applies."""
    shares = {
        name: share
        for name, share in request.held.items()
        if name in clusters and not clusters[name].metadata.deletion_timestamp and name not in request.evicted
    }
    replicas = request.spec.replicas
    if request.has_replicas and not request.divided:
        shares = {name: duplicate_for(request, clusters[name]) for name in shares}
    elif request.divided and sum(shares.values()) > replicas:
        shares = dict.fromkeys(shares, 0) | webster(replicas, shares, request.spec.resource.uid)
    explanation = attempt.explain(shares)
    details = [str(outcome) for outcome in explanation[:_CLUSTERS_IN_MESSAGE]]
    if len(explanation) > len(details):
        details.append(f"and {len(explanation) - len(details)} more")
    return Decision(
        clusters=_targets(request, shares),
        record=request.record,
        reason=failure.reason,
        message=f"{failure} ({'; '.join(details)})" if details else str(failure),
        graceful=shares.keys() != request.held.keys(),
        explanation=explanation,
    )


def _targets(request: Request, shares: Mapping[str, int]) -> list[TargetCluster]:
    """Clusters in name order, unless they are the stored ones: a new order alone is not worth a write."""
    components = request.spec.components if request.whole and len(request.spec.components) > 1 else []
    listed = [TargetComponent(name=component.name, replicas=component.replicas) for component in components]
    names = request.held if shares.keys() == request.held.keys() else sorted(shares)
    return [TargetCluster(name=name, replicas=shares[name], components=listed) for name in names]


def _notes(request: Request) -> tuple[str, ...]:
    if request.whole:
        return tuple(filter(None, [why_whole(request.template)]))
    if request.placement.spread_constraints and not spreads(request):
        return ("Static weights ignore minGroups and maxGroups. Use dynamicWeight or Aggregated to apply them.",)
    return ()
