"""The reports of `status`, on the fleet and on one workload. Pure; `status_reader` does the reads."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Model
from karmadad.core import bindings, own_trouble
from karmadad.core.clusters import is_paused, unready_reason
from karmadad.core.completion import may_complete
from karmadad.core.deletions import DeletionHold, hold_of
from karmadad.core.failover.outages import failover_problem
from karmadad.core.scheduling import summary
from karmadad.query.applications import ApplicationState, ObjectSummary, applications, policies_of
from karmadad.query.autoscalers import AutoscalerState
from karmadad.query.liveness import DaemonState, FleetActivity, daemon_state, last_heartbeat
from karmadad.query.quotas import QuotaState
from karmadad.query.scaling import scaling_notes
from karmadad.query.schedules import ScheduleState
from karmadad.query.services import SharedServiceState
from karmadad.query.unpropagated import HostSearch
from karmadad.query.workloads import WorkloadState, has_own_problem, workload_state
from karmadad.util.quantity import amounts_of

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
    shown = [state for each, state in states if not _is_namespace(each) or has_own_problem(state)]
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


def _is_namespace(binding: Binding) -> bool:
    return (binding.spec.resource.api_version, binding.spec.resource.kind) == ("v1", "Namespace")


def _member_state(cluster: Cluster, activity: FleetActivity, objects: int) -> MemberState:
    name, status = cluster.metadata.name, cluster.status
    allocatable = amounts_of(status.resource_summary.allocatable if status.resource_summary else {})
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
