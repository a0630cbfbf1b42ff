"""The state of the fleet and of one workload, from what the host holds. Pure; `status_reader` does the reads."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.binding import AggregatedStatusItem, Binding, BindingSpec
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Model
from karmadad.api.objects import dig
from karmadad.core import bindings, member_autoscaling, own_trouble
from karmadad.core.clusters import is_paused, unready_reason
from karmadad.core.completion import may_complete
from karmadad.core.deletions import DeletionHold, held_on, hold_of
from karmadad.core.failover import failback
from karmadad.core.failover.outages import failover_problem
from karmadad.core.rollout.progress import read_progress
from karmadad.core.rollout.projection import LACKING, LACKING_REASON, lacks
from karmadad.core.scheduling import summary
from karmadad.core.scheduling.bounds import ShareBounds, bounds_of
from karmadad.query.applications import ApplicationState, ObjectSummary, PolicyName, applications, policies_of
from karmadad.query.autoscalers import AutoscalerState
from karmadad.query.liveness import DaemonState, FleetActivity, daemon_state, last_heartbeat
from karmadad.query.quotas import QuotaState
from karmadad.query.scaling import scaling_notes
from karmadad.query.schedules import ScheduleState
from karmadad.query.services import SharedServiceState
from karmadad.query.unpropagated import HostSearch

HEALTHY = "Healthy"
_CONTESTED = "contested on "
_MEASURED = ("cpu", "memory", "pods")


class ResourceUsage(Model, frozen=True, kw_only=True):
    """How much of one resource a member's pods request, and how much its nodes have."""

    requested: float
    allocatable: float


class MemberState(Model, frozen=True, kw_only=True):
    """One member's health and capacity."""

    name: str
    mode: str
    ready: bool
    paused: bool
    last_heartbeat_time: datetime | None
    version: str
    nodes: int
    ready_nodes: int
    capacity: dict[str, ResourceUsage]
    objects: int
    notes: list[str]


class CopyReport(Model, frozen=True, kw_only=True):
    """A workload's state on one cluster."""

    cluster: str
    desired: int | None  # None for what has no replicas
    ready: int | None
    state: str
    reason: str
    last_heartbeat_time: datetime | None = None
    remarks: list[str] = []  # noqa: RUF012 - msgspec copies it


class WorkloadState(Model, frozen=True, kw_only=True):
    """A workload's state on all of its clusters."""

    kind: str
    namespace: str
    name: str
    summary: str  # such as "2/3 clusters ready"
    problems: list[str]  # of the workload as a whole; each copy has its own state
    copies: list[CopyReport]
    policies: list[PolicyName] = []  # noqa: RUF012 - its applications, in a report on the fleet

    @property
    def all_problems(self) -> list[str]:
        unhealthy = [copy for copy in self.copies if copy.state != HEALTHY]
        return self.problems + [f"{copy.cluster}: {copy.state} {copy.reason}".rstrip() for copy in unhealthy]


class FleetReport(Model, frozen=True, kw_only=True):
    """The daemon, the members, the applications, and the objects that need attention or go nowhere."""

    daemon: DaemonState
    paused: bool
    deletion_hold: DeletionHold | None = None
    members: list[MemberState] | None  # None for someone who may not read Clusters
    workloads: int
    need_attention: list[WorkloadState]
    applications: list[ApplicationState]
    unpropagated: HostSearch
    services: list[SharedServiceState] = []  # noqa: RUF012
    autoscalers: list[AutoscalerState] = []  # noqa: RUF012
    schedules: list[ScheduleState] = []  # noqa: RUF012
    quotas: list[QuotaState] = []  # noqa: RUF012


class WorkloadReport(Model, frozen=True, kw_only=True):
    """One workload, with the state of the daemon that propagates it."""

    daemon: DaemonState
    paused: bool
    workload: WorkloadState
    services: list[SharedServiceState] = []  # noqa: RUF012
    autoscalers: list[AutoscalerState] = []  # noqa: RUF012
    schedules: list[ScheduleState] = []  # noqa: RUF012
    quotas: list[QuotaState] = []  # noqa: RUF012 - those of its namespace
    notes: list[str] = []  # noqa: RUF012 - on members' own autoscalers, and what it is charged


StatusReport = FleetReport | WorkloadReport


def fleet_report(
    activity: FleetActivity,
    clusters: Sequence[Cluster] | None,
    bound: Sequence[Binding],
    unpropagated: HostSearch,
    now: datetime,
    state_of: Callable[[Binding], WorkloadState] | None = None,
) -> FleetReport:
    """`state_of` is for a caller who keeps each binding's `workload_state`."""
    by_name = _by_name(clusters)
    state_of = state_of or partial(workload_state, clusters=by_name, fleet_paused=activity.paused)
    objects = Counter(name for each in bound if not _is_namespace(each) for name in bindings.targets(each.spec))
    states = [
        (each, replace(state_of(each), policies=policies))
        for each, policies in zip(bound, policies_of(bound), strict=True)
    ]
    # Every namespace goes to every member, so a member's outage would list them all and say nothing new.
    shown = [state for each, state in states if not _is_namespace(each) or _has_own_problem(state)]
    return FleetReport(
        daemon=daemon_state(activity, clusters or (), now),
        paused=activity.paused,
        deletion_hold=hold_of(activity.system_namespace),
        members=None
        if by_name is None
        else [_member_state(by_name[name], activity, objects[name]) for name in sorted(by_name)],
        workloads=len(shown),
        need_attention=sorted((s for s in shown if s.all_problems), key=lambda s: (s.namespace, s.kind, s.name)),
        applications=applications(_summary(*each) for each in states),
        unpropagated=unpropagated,
    )


def _summary(binding: Binding, state: WorkloadState) -> ObjectSummary:
    # A Job that has finished has no ready pods, and lacks none.
    copies = [] if may_complete(binding.spec.resource.ref.group_kind) else state.copies
    desired, ready = sum(each.desired or 0 for each in copies), sum(each.ready or 0 for each in copies)
    return ObjectSummary(binding, state.policies, bool(state.all_problems), desired, ready)


def workload_report(
    activity: FleetActivity, clusters: Sequence[Cluster] | None, binding: Binding, now: datetime
) -> WorkloadReport:
    state = workload_state(binding, _by_name(clusters), activity.paused)
    daemon = daemon_state(activity, clusters or (), now)
    return WorkloadReport(daemon=daemon, paused=activity.paused, workload=state, notes=scaling_notes(binding))


def _by_name(clusters: Sequence[Cluster] | None) -> dict[str, Cluster] | None:
    return None if clusters is None else {cluster.metadata.name: cluster for cluster in clusters}


def workload_state(binding: Binding, clusters: Mapping[str, Cluster] | None, fleet_paused: bool) -> WorkloadState:
    """`clusters` is None for a caller who may not read them. The binding's status then says which are unreachable."""
    spec, items = binding.spec, {item.cluster_name: item for item in binding.status.aggregated_status}
    ready = conditions.find(binding.status.conditions, conditions.READY)
    return WorkloadState(
        kind=spec.resource.kind,
        namespace=spec.resource.namespace,
        name=spec.resource.name,
        summary=ready.message if ready else "no status yet",
        problems=_problems(binding),
        copies=[
            replace(
                _copy(binding, name, items.get(name), clusters, fleet_paused),
                remarks=remarks(binding, name, (clusters or {}).get(name)),
            )
            for name in sorted(bindings.footprint(spec))
        ],
    )


def remarks(binding: Binding, name: str, cluster: Cluster | None) -> list[str]:
    """The replica bounds and the rollout revision that apply to one cluster."""
    found, placement = [], binding.spec.placement
    least, most = bounds_of(placement, cluster) if placement and cluster else ShareBounds()
    if (least, most) != ShareBounds():
        found.append(
            f"bounded to {least} or more" if most == ShareBounds().most else f"bounded to between {least} and {most}"
        )
    progress = read_progress(binding.metadata.annotations)
    if progress and progress.phase != "Complete" and name in bindings.targets(binding.spec):
        revision = progress.revision_of(name)
        if not progress.policy:
            found.append(f"on revision {revision}" if revision else "waits for its stage")
        elif revision not in (progress.target, LACKING):
            found.append("on an earlier revision of the policy")
    return found


def has_replicas(spec: BindingSpec) -> bool:
    return bool(spec.replicas or spec.replica_requirements or any(target.replicas for target in spec.clusters))


def _is_namespace(binding: Binding) -> bool:
    return (binding.spec.resource.api_version, binding.spec.resource.kind) == ("v1", "Namespace")


def _has_own_problem(state: WorkloadState) -> bool:
    contested = any(problem.startswith(_CONTESTED) for problem in state.problems)
    return contested or any(copy.state in ("Failed", "Unhealthy") for copy in state.copies)


def _problems(binding: Binding) -> list[str]:
    problems = []
    scheduled = conditions.find(binding.status.conditions, conditions.SCHEDULED)
    if clusters := held_on(binding):
        problems.append(f"the deletion guard holds its removal from {', '.join(clusters)}; see `karmadad deletions`")
    if binding.metadata.deletion_timestamp:
        problems.append("it is being deleted")
    if binding.is_retained:
        problems.append("it is deleted on the host, and stays where a revision of its policy has it")
    if held := binding.metadata.annotations.get(wellknown.HELD):
        problems.append(f"held, so edits do not reach the members: {held}")
    if binding.spec.suspension and binding.spec.suspension.scheduling:
        problems.append("scheduling is suspended on its binding")
    if scheduled and scheduled.status != "True":
        problems.append(f"{scheduled.reason}: {scheduled.message}")
    if (rollout := conditions.find(binding.status.conditions, conditions.ROLLED_OUT)) and rollout.status != "True":
        problems.append(f"rollout {rollout.reason}: {rollout.message}")
    if contested := conditions.find(binding.status.conditions, conditions.CONTESTED):
        problems.append(_CONTESTED + contested.message)
    if conflict := conditions.find(binding.status.conditions, member_autoscaling.CONFLICT):
        problems.append(conflict.message)
    if failback.SURGE in binding.metadata.annotations:
        problems.append("its shares are moving, and its old replicas stay until the new ones are healthy")
    return problems or ([] if bindings.footprint(binding.spec) else ["it is placed on no cluster"])


def _copy(
    binding: Binding,
    name: str,
    item: AggregatedStatusItem | None,
    clusters: Mapping[str, Cluster] | None,
    fleet_paused: bool,
) -> CopyReport:
    spec, status, cluster = binding.spec, item.status if item else None, (clusters or {}).get(name)
    unreachable = _reported_unreachable(item) if clusters is None else unready_reason(cluster)
    state, reason = _state(spec, name, item, unreachable, fleet_paused or is_paused(cluster))
    if reason == LACKING_REASON:  # the status may be from before the cluster's stage came
        state, reason = "Pending", ""
    desired = ready = None
    if name in bindings.targets(spec) and lacks(binding, name):
        is_leaving = any(each.cluster == name for each in spec.departures)
        state, reason = "Leaving" if is_leaving else "Withheld", LACKING_REASON
    elif has_replicas(spec):
        desired = next((target.replicas for target in spec.clusters if target.name == name), 0)
        ready = dig(status, "readyReplicas", default=dig(status, "ready", default=0))
    elif isinstance(wanted := dig(status, "desiredNumberScheduled"), int):
        desired, ready = wanted, dig(status, "numberReady", default=0)
    return CopyReport(
        cluster=name,
        desired=desired,
        ready=ready if isinstance(ready, int) and not unreachable else None,
        state=state,
        reason=reason,
        last_heartbeat_time=item.last_heartbeat_time if item else None,
    )


def _reported_unreachable(item: AggregatedStatusItem | None) -> str:
    return item.reason if item and item.last_heartbeat_time else ""


def _state(
    spec: BindingSpec, name: str, item: AggregatedStatusItem | None, unreachable: str, paused: bool
) -> tuple[str, str]:
    if name not in bindings.targets(spec):
        for task in spec.graceful_eviction_tasks:
            if task.from_cluster == name:
                return "Evicting", task.reason
        return "Leaving", unreachable
    if unreachable:
        return "Unknown", unreachable
    if item is None:
        return "Pending", ""
    if item.applied:
        return item.health or "Unknown", item.reason
    if bindings.is_suspended(spec, name):
        return "Suspended", "its policy suspends dispatching"
    if paused:
        return "Paused", "a change waits for `karmadad resume`"
    return "Failed" if item.applied_message else "Pending", item.applied_message


def _member_state(cluster: Cluster, activity: FleetActivity, objects: int) -> MemberState:
    name, status = cluster.metadata.name, cluster.status
    allocatable = summary.amounts(status.resource_summary.allocatable if status.resource_summary else {})
    requested = summary.requested(cluster)
    return MemberState(
        name=name,
        mode=cluster.spec.sync_mode,
        ready=not unready_reason(cluster),
        paused=activity.paused or is_paused(cluster),
        last_heartbeat_time=last_heartbeat(activity, name),
        version=status.kubernetes_version,
        nodes=status.node_summary.total_num if status.node_summary else 0,
        ready_nodes=status.node_summary.ready_num if status.node_summary else 0,
        capacity={
            each: ResourceUsage(requested=requested[each] / 1000, allocatable=allocatable[each] / 1000)
            for each in _MEASURED
            if allocatable[each]
        },
        objects=objects,
        notes=_notes(cluster),
    )


def _notes(cluster: Cluster) -> list[str]:
    notes = ["leaving"] if cluster.metadata.deletion_timestamp else []
    for taint in cluster.spec.taints:
        if taint.key == wellknown.UNSCHEDULABLE_TAINT:
            notes.append("cordoned")
        elif taint.key == wellknown.DRAIN_TAINT:
            notes.append("drained")
        elif taint.key not in (wellknown.NOT_READY_TAINT, wellknown.UNREACHABLE_TAINT):  # the condition says more
            notes.append(f"tainted {taint.key}{taint.value and '='}{taint.value}:{taint.effect}")
    if after := cluster.metadata.annotations.get(wellknown.FAILOVER_AFTER):
        notes.append(failover_problem(cluster) or f"fails over after {after}")
    if own_trouble.affects(cluster):
        notes.append("karmadad's own trouble, so its workloads stay")
    ours = (conditions.READY, conditions.COMPLETE_API_ENABLEMENTS, conditions.WATCHING)
    failing = [
        each
        for each in cluster.status.conditions
        if each.type in ours and (each.status != "True" or each.reason == own_trouble.IDLE_CONNECTION_CUT)
    ]
    return notes + [f"{each.reason}: {each.message}" for each in failing]
