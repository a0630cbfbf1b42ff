"""Puts a template's question to the scheduling algorithm in `core.scheduling`, and puts the answer into words."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from karmadad.api.binding import Binding, BindingSpec, TargetCluster, WorkloadAffinityGroups
from karmadad.api.cluster import Cluster
from karmadad.api.objects import GroupKind, Object, Ref
from karmadad.api.placement import Placement
from karmadad.core.gates import Gates
from karmadad.core.quota.grants import as_granted
from karmadad.core.scheduling import filters
from karmadad.core.scheduling.division import Strategy
from karmadad.core.scheduling.record import annotations_for
from karmadad.core.scheduling.request import SCHEDULER_ERROR, SUCCESS, ClusterOutcome, Decision, Peers, Request
from karmadad.core.scheduling.schedule import schedule, with_stored_record
from karmadad.core.scheduling.selection import SelectionPlugins
from karmadad.core.scheduling.survey import Surveys
from karmadad.planner.estimates import Estimates
from karmadad.runtime.clock import Clock


class Verdict(NamedTuple):
    """A scheduling decision, as it goes into the binding."""

    clusters: list[TargetCluster]
    annotations: dict[str, str]  # to be written with the clusters
    reason: str
    message: str
    affinity_name: str
    notes: list[str]  # for warning events
    graceful: bool  # karmadad decided the move, so dropped clusters stay until their replacements are healthy

    @classmethod
    def of(cls, decision: Decision, request: Request, stored: Binding | None) -> "Verdict":
        return cls(
            decision.clusters,
            annotations_for(decision.record, request.placement, stored.metadata.annotations if stored else {}),
            decision.reason,
            decision.message,
            decision.record.affinity_name if decision.record else "",
            list(decision.notes),
            decision.graceful,
        )

    @classmethod
    def unchanged(cls, spec: BindingSpec, stored: Binding | None) -> "Verdict":
        annotations = annotations_for(None, Placement(), stored.metadata.annotations if stored else {})
        return cls(spec.clusters, annotations, SUCCESS, "", "", [], False)

    @classmethod
    def invalid(cls, spec: BindingSpec, stored: Binding | None, error: Exception) -> "Verdict":
        """For a template whose resource requests cannot be read. It stays where it is."""
        return cls.unchanged(spec, stored)._replace(reason=SCHEDULER_ERROR, message=f"invalid request: {error}")


# A namespace, whether the group keeps apart, and its name.
_Group = tuple[str, bool, str]


class PeerIndex:
    """Where the workloads of each affinity and anti-affinity group are."""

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
        """Record where a workload is, and return the peers that this may affect."""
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


@dataclass
class SchedulingContext:
    """Holds all that a placement depends on besides the template: clusters, their room, peers and the time."""

    clusters: Mapping[str, Cluster]
    estimates: Estimates
    strategies: Mapping[str, Strategy]
    versions_of: Callable[[GroupKind], Sequence[str]]  # the apiVersions that the host can convert a kind to
    gates: Gates
    clock: Clock
    selection: SelectionPlugins | None = None
    is_autoscaled: Callable[[Ref], bool] = lambda _: False
    peers: PeerIndex = field(default_factory=PeerIndex)
    surveys: Surveys = field(default_factory=Surveys)

    def request(self, template: Object, spec: BindingSpec, stored: Binding | None) -> Request:
        key = spec.resource.ref
        versions, autoscaled = self.versions_of(key.group_kind), self.is_autoscaled(key)
        request = Request(
            template, spec, now=self.clock.precise(), versions=versions, selection=self.selection, autoscaled=autoscaled
        )
        return with_stored_record(request, stored, self.clusters)

    def decide(self, key: Ref, request: Request, *, explain: bool = False) -> Decision:
        if self.gates.workload_affinity and request.spec.workload_affinity_groups:
            request = replace(request, peers=self.peers.peers(key, request.spec.workload_affinity_groups))
        now, surveys = self.clock.now(), self.surveys
        return schedule(
            request, self.clusters, self.estimates, self.strategies, now=now, explain=explain, surveys=surveys
        )

    def dry_run(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding) -> Decision:
        """The decision for a spec that failover is considering."""
        # A copy that goes before its replacement is healthy must not be traded for nodes that may never come.
        waits = all(
            t.purge_mode != "Directly" and t.suppress_deletion is not False for t in spec.graceful_eviction_tasks
        )
        return self.decide(
            key, replace(self.request(template, as_granted(spec, stored), stored), may_await_nodes=waits)
        )


def explain_division(request: Request) -> str:
    """How the replicas are shared among the clusters."""
    replicas, group = request.spec.replicas, request.groups[0].name
    if request.whole:
        how = "all of it goes to one cluster"
    elif request.divided:
        how = f"{replicas} replicas are divided by {request.strategy}" + " as far as there is room" * request.spills
    else:
        how = f"each chosen cluster runs all {replicas} replicas" if request.has_replicas else "each gets a copy"
    return f"{how}, within the affinity {group}" if group else how


def explain_outcome(request: Request, cluster: Cluster, outcome: ClusterOutcome) -> str:
    """Why the cluster has a share of the template, or has none."""
    reason = _reason_for(request, cluster, outcome)
    scores = ", ".join(f"{score:g} from {name}" for name, score in outcome.scores)
    return f"{reason}; scores {scores}" if scores else reason


def _reason_for(request: Request, cluster: Cluster, outcome: ClusterOutcome) -> str:
    held, rejected = outcome.cluster in request.held, outcome.rejected.removeprefix("cluster(s) ")
    if rejected:
        return f"kept from the last placement, although it {rejected}" if held else rejected
    if not held:
        limit = "the spread constraints or the division" if request.placement.spread_constraints else "the division"
        return f"eligible, but left out by {limit}" if request.held else "eligible"
    if filters.is_frozen(request.placement, cluster):
        return "keeps what it has, but is cordoned, drained or not ready and gets no more"
    weight = filters.static_weight_of(request.placement, cluster)
    return f"matches the placement, with weight {weight}" if weight else "matches the placement"
