"""The state of one workload and of each of its copies, from its binding and the Clusters."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.binding import AggregatedStatusItem, Binding, BindingSpec
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Model
from karmadad.api.objects import dig
from karmadad.core import bindings, member_autoscaling
from karmadad.core.clusters import is_paused, unready_reason
from karmadad.core.deletions import held_on
from karmadad.core.failover import failback
from karmadad.core.rollout.progress import read_progress
from karmadad.core.rollout.projection import LACKING, LACKING_REASON, lacks
from karmadad.core.scheduling.bounds import ShareBounds, bounds_of
from karmadad.query.applications import PolicyName

HEALTHY = "Healthy"
_CONTESTED = "contested on "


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


def has_own_problem(state: WorkloadState) -> bool:
    """Whether more is wrong with it than a member's outage would explain."""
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
