"""The question that the scheduler is asked about one template, and its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Protocol

from karmadad.api.binding import BindingSpec, TargetCluster
from karmadad.api.objects import GroupKind, Object
from karmadad.api.placement import ClusterAffinity, Placement
from karmadad.core.scheduling.demand import Demand, Shape, head_of
from karmadad.core.scheduling.division import Headroom
from karmadad.core.scheduling.jobs import JOB, why_whole
from karmadad.core.scheduling.record import SchedulingRecord, digest
from karmadad.core.scheduling.selection import Scores, SelectionPlugins

SUCCESS = "Success"
NO_CLUSTER_FIT = "NoClusterFit"
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"


class Estimator(Protocol):
    """Tells the scheduler how much room each cluster has, from its nodes or from its Cluster's summary."""

    def room(self, cluster: str, demand: Demand, replacing: tuple[Shape, int] | None = None, *, added: int = 0) -> int:
        """How many more units fit; or how many in all, if the workload's pods of an earlier shape make way.

        `added` units are taken to fit on nodes that the cluster will add. Quotas limit those too.
        """

    def rooms(self, clusters: Sequence[str], demand: Demand) -> dict[str, int]:
        """The `room` of each of these."""

    def headroom(self, cluster: str) -> Headroom: ...


class Peers(NamedTuple):
    """Where the other members of a workload's affinity groups are."""

    together: frozenset[str] | None = None  # the clusters that hold every placed peer; None if none is placed
    apart: frozenset[str] = frozenset()


class Group(NamedTuple):
    """One alternative set of clusters: its primary affinity, then those that it overflows into."""

    name: str
    tiers: tuple[ClusterAffinity | None, ...]


def groups_of(placement: Placement) -> list[Group]:
    terms = placement.cluster_affinities
    return [Group(term.affinity_name, (term, *term.overflow_affinities)) for term in terms] or [
        Group("", (placement.cluster_affinity,))
    ]


def strategy_of(placement: Placement) -> str:
    """The name of the strategy that divides the replicas, or "" if they are duplicated."""
    scheduling = placement.replica_scheduling
    if scheduling is None or scheduling.replica_scheduling_type == "Duplicated":
        return ""
    if scheduling.strategy:
        return scheduling.strategy
    if scheduling.replica_division_preference == "Aggregated":
        return "Aggregated"
    return (
        "DynamicWeight"
        if scheduling.weight_preference and scheduling.weight_preference.dynamic_weight
        else "StaticWeight"
    )


@dataclass(frozen=True)
class Request:
    """A template with its wanted binding spec, whose `clusters` are where it is now."""

    template: Object
    spec: BindingSpec
    record: SchedulingRecord | None = None
    peers: Peers = field(default_factory=Peers)
    now: datetime | None = None  # without it, no toleration runs out
    versions: Sequence[str] = ()  # the apiVersions that the host can convert the template to
    may_await_nodes: bool = True  # whether replicas may go where nodes have yet to be added for them
    selection: SelectionPlugins | None = None
    autoscaled: bool = False  # a FederatedHPA sets its replicas

    @cached_property
    def placement(self) -> Placement:
        return self.spec.placement or Placement()

    @cached_property
    def placement_digest(self) -> str:
        return digest(self.placement)

    @cached_property
    def strategy(self) -> str:
        return strategy_of(self.placement)

    @cached_property
    def demand(self) -> Demand:
        return Demand.of(self.spec)

    def demand_on(self, cluster: str) -> Demand:
        """What more replicas need there. A cluster that has a copy already runs the head pod of a RayService."""
        return self.demand if cluster in self.held else self.first_demand

    @cached_property
    def first_demand(self) -> Demand:
        return self.demand if self.spec.components else self.demand._replace(head=head_of(self.template))

    @cached_property
    def held(self) -> Mapping[str, int]:
        """The replicas that each cluster has now."""
        return {target.name: target.replicas for target in self.spec.clusters}

    @cached_property
    def evicted(self) -> frozenset[str]:
        return frozenset(task.from_cluster for task in self.spec.graceful_eviction_tasks)

    @cached_property
    def is_job(self) -> bool:
        return GroupKind.of(self.template) == JOB

    @cached_property
    def has_replicas(self) -> bool:
        """A Deployment with no requests that is scaled to 0 looks like a ConfigMap, so earlier shares count too."""
        spec, record = self.spec, self.record
        had_replicas = any(self.held.values()) or (record is not None and record.replicas is not None)
        return not spec.components and bool(spec.replicas or spec.replica_requirements or had_replicas or self.is_job)

    @cached_property
    def whole(self) -> bool:
        """Whether all of it goes to a single cluster."""
        if not self.spec.components:
            # A Job's shares are fixed, so one that starts with none is kept in one piece to be able to grow.
            return bool(self.strategy and (why_whole(self.template) or (self.is_job and not self.spec.replicas)))
        return bool(self.strategy) or any(
            constraint.max_groups == 1
            and not constraint.spread_by_label
            and constraint.spread_by_field in ("", "cluster")
            for constraint in self.placement.spread_constraints
        )

    @cached_property
    def divided(self) -> bool:
        return bool(self.strategy) and self.has_replicas

    @property
    def spills(self) -> bool:
        """Whether its static weights give way to the clusters' room."""
        return self.autoscaled and self.strategy == "StaticWeight" and not self.whole

    @property
    def follows_clusters(self) -> bool:
        """Whether it spreads to clusters as they come to match, rather than staying where it was put."""
        return not (self.divided or self.whole or self.is_job)

    @property
    def fresh(self) -> bool:
        """Whether someone has asked for scheduling from scratch since the last decision."""
        asked, honoured = self.spec.reschedule_triggered_at, self.record.rescheduled_for if self.record else None
        return asked is not None and (honoured is None or asked > honoured)

    @property
    def placement_changed(self) -> bool:
        return self.record is None or self.record.placement != self.placement_digest

    @cached_property
    def outgrown(self) -> Shape | None:
        """The shape that the pods had when they were placed, if they have changed and may no longer fit there."""
        before = self.record.shape if self.record else None
        if before is None or not self.divided or self.strategy == "StaticWeight":
            return None
        return None if self.demand.pods[0][0].fits_wherever(before) else before

    @cached_property
    def groups(self) -> list[Group]:
        """The alternatives in the order to try them: from the one in use, and round again to those before it."""
        groups = groups_of(self.placement)
        if not (self.has_replicas or self.spec.components):
            groups = [Group(group.name, group.tiers[:1]) for group in groups]
        in_use = self.record.affinity_name if self.record and not self.fresh else ""
        start = next((index for index, group in enumerate(groups) if group.name == in_use), 0)
        return groups[start:] + groups[:start]


class ClusterOutcome(NamedTuple):
    """What a decision made of one cluster."""

    cluster: str
    rejected: str = ""  # why it could not be used
    room: int | None = None  # how many more units fit, if that was estimated
    share: int | None = None  # its replicas, if it was chosen
    scores: Scores = ()

    def __str__(self) -> str:
        facts = [
            self.rejected.removeprefix("cluster(s) "),
            "" if self.room is None else f"room for {self.room}",
            "" if self.share is None else f"has {self.share}" if self.share else "chosen",
        ]
        return f"{self.cluster}: {', '.join(filter(None, facts)) or 'eligible'}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """Where the template is to be. After a failure, that is the last placement."""

    clusters: list[TargetCluster]
    record: SchedulingRecord | None
    reason: str = SUCCESS
    message: str = "Binding has been scheduled successfully."
    notes: tuple[str, ...] = ()
    graceful: bool = False  # karmadad decided the move, so dropped clusters stay until their replacements are healthy
    explanation: tuple[ClusterOutcome, ...] = ()


def record_of(request: Request, affinity_name: str, placed_at: datetime | None) -> SchedulingRecord:
    """The record of a decision that satisfied the request."""
    previous = request.record or SchedulingRecord()
    return SchedulingRecord(
        placement=request.placement_digest,
        affinity_name=affinity_name,
        replicas=request.spec.replicas if request.has_replicas else None,
        shape=request.demand.pods[0][0] if request.divided and request.strategy != "StaticWeight" else None,
        rescheduled_for=request.spec.reschedule_triggered_at if request.fresh else previous.rescheduled_for,
        placed_at=placed_at,
        cluster_uids=previous.cluster_uids,
    )
