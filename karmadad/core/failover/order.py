"""The order in which objects leave a cluster: workloads first, and what they may use only after them.

Nothing records which Service a pod calls, or which Role or NetworkPolicy it relies on. So a workload is taken to use
everything in its namespace, and everything that is cluster-scoped.
"""

from enum import IntEnum

from karmadad.api.binding import Binding, BindingSpec, EvictionTask
from karmadad.api.objects import GroupKind
from karmadad.core import completion
from karmadad.core.bindings import footprint
from karmadad.core.failover import departures, failback
from karmadad.core.matching.claims import CLAIM_ANNOTATIONS

# These run pods even if their bindings show no replicas.
_POD_GROUPS = ("apps", "batch", "apps.kruise.io")
_REPLICATION_CONTROLLER = GroupKind("", "ReplicationController")


class Wave(IntEnum):
    """When an object leaves a cluster. It waits for those of the earlier waves."""

    WORKLOADS = 0
    CUSTOM_RESOURCES = 1  # one may be a workload's configuration, or may itself run pods
    SUPPORT = 2  # Services, configuration, RBAC and Kubernetes' other kinds that run nothing


def wave_of(spec: BindingSpec) -> Wave:
    kind = spec.resource.ref.group_kind
    if spec.replicas or spec.replica_requirements or spec.components:
        return Wave.WORKLOADS
    if kind.group in _POD_GROUPS or kind == _REPLICATION_CONTROLLER or completion.may_complete(kind):
        return Wave.WORKLOADS
    if not is_custom(kind):
        return Wave.SUPPORT
    # A custom resource that must never exist twice cannot wait on the old cluster while the new one has it.
    return Wave.WORKLOADS if departures.purges_directly(spec) else Wave.CUSTOM_RESOURCES


def is_custom(kind: GroupKind) -> bool:
    """Whether the kind is outside Kubernetes' own API groups."""
    return "." in kind.group and not kind.group.endswith(".k8s.io")


def is_workload(spec: BindingSpec) -> bool:
    return wave_of(spec) is Wave.WORKLOADS


def has_copy(spec: BindingSpec, cluster: str) -> bool:
    """Whether a copy may be there. The task of one that was purged lasts until its replacement is healthy."""
    if departures.is_purged_directly(spec, cluster):
        return any(departure.cluster == cluster for departure in spec.departures)
    return cluster in footprint(spec)


def has_finished(binding: Binding, cluster: str) -> bool:
    """Whether its copy there has run to completion, and so uses nothing any more."""
    resource = binding.spec.resource
    reported = (item.status for item in binding.status.aggregated_status if item.cluster_name == cluster)
    return any(completion.has_ended(resource.ref.group_kind, status) for status in reported)


def may_use(user: Binding, used: Binding, cluster: str) -> bool:
    """Whether the first has a copy on the cluster that may need the second beside it."""
    return (
        used.metadata.namespace in ("", user.metadata.namespace)
        and wave_of(user.spec) < wave_of(used.spec)
        and has_copy(user.spec, cluster)
        and not has_finished(user, cluster)
    )


def keeps(user: Binding, used: Binding, task: EvictionTask, *, tainted: bool) -> bool:
    """Whether the first binding keeps the second's evicted copy in place. `tainted` is about the task's cluster.

    A cluster that is not being emptied goes on running other workloads for good. There the copy waits only for those
    that are on the move too and, around a drain, for those of its own policy.
    """
    cluster, drained = task.from_cluster, failback.drained_clusters(used)
    if not (waits_for_users(used.spec, task) and may_use(user, used, cluster)):
        return False
    if tainted or drained.get(cluster) is failback.DrainPhase.AWAY:
        return True
    is_on_the_move = all(target.name != cluster for target in user.spec.clusters) or failback.is_displaced(user)
    return is_on_the_move or (bool(drained or task.reason == departures.DRAINED) and _policy(user) == _policy(used))


def waits_for_users(spec: BindingSpec, task: EvictionTask) -> bool:
    """Whether the order applies to this eviction. It does not if someone has said when the copy is to go."""
    ordered = (departures.DRAINED, departures.TAINTED, departures.RESCHEDULED)
    is_graceful = task.purge_mode == "Gracefully" and task.suppress_deletion is None
    return task.reason in ordered and is_graceful and not is_workload(spec)


def _policy(binding: Binding) -> list[str | None]:
    return [binding.metadata.annotations.get(key) for key in CLAIM_ANNOTATIONS]
