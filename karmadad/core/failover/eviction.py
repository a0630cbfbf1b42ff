"""When a workload is evicted from a cluster, and the change to its binding that does it.

This only begins an eviction. The scheduler then replaces the share, and `departures` says when the old copy may go.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import syntax, wellknown
from karmadad.api.binding import Binding, BindingSpec, Departure, EvictionTask, TargetCluster
from karmadad.api.objects import Object, dig
from karmadad.api.policy import ApplicationFailover, ClusterFailover, PurgeMode, StatePreservation
from karmadad.core.bindings import is_divided, runs_once
from karmadad.core.failover import order
from karmadad.core.failover.departures import DRAINED, SCHEDULER, TAINTED
from karmadad.core.failover.outages import Availability
from karmadad.core.failover.taints import eviction_time
from karmadad.errors import KarmadadError
from karmadad.util import jsonpath

TAINT_MANAGER = "TaintManager"
APPLICATION_FAILOVER = "resource-binding-application-failover-controller"
_OUR_PRODUCERS = (TAINT_MANAGER, APPLICATION_FAILOVER, SCHEDULER)

_STATELESS_KINDS = (("apps", "Deployment"), ("apps", "ReplicaSet"))
_POD_SPECS = (("spec",), ("spec", "template", "spec"), ("spec", "jobTemplate", "spec", "template", "spec"))


class CannotEvict(KarmadadError):
    """The workload should be evicted, but that is not safe yet."""


class EvictionCause(NamedTuple):
    """Why a workload should leave a cluster, and from when."""

    producer: str
    reason: str
    message: str
    due: datetime
    needs_fit: bool = True  # it waits until the workload can be scheduled without the cluster
    needs_destination: bool = True  # and until another cluster takes what this one gives up


def is_movable(binding: Binding) -> bool:
    return not why_immovable(binding)


def why_immovable(binding: Binding) -> str:
    """Why the scheduler would not replace an evicted share."""
    metadata, spec = binding.metadata, binding.spec
    if spec.placement is None:
        return "it has no policy of its own"
    if runs_once(spec.resource.ref):
        return "a Job runs once"
    if spec.suspension and spec.suspension.scheduling:
        return "scheduling is suspended on its binding"
    if metadata.deletion_timestamp:
        return "it is being deleted"
    if wellknown.HELD in metadata.annotations:
        return f"it is held, as {metadata.annotations[wellknown.HELD]}"
    return "" if metadata.owner_references else "its template was deleted, and its copies were left running"


def follows_outages(spec: BindingSpec, manifests: Iterable[Object]) -> bool:
    """Whether the workload leaves an unreachable member. Unless its policy asks, only a stateless one does."""
    if spec.failover and spec.failover.cluster:
        return True
    is_stateless_kind = spec.resource.ref.group_kind in _STATELESS_KINDS
    return is_stateless_kind and is_divided(spec) and not any(map(mounts_claims, manifests))


def mounts_claims(manifest: Object) -> bool:
    """Whether a Pod, or the pod template of a workload or a CronJob, names a PersistentVolumeClaim."""
    listed = (dig(manifest, *path, "volumes") for path in _POD_SPECS)
    volumes = (volume for each in listed if isinstance(each, list) for volume in each)
    return any(dig(volume, "persistentVolumeClaim") is not None for volume in volumes)


def cluster_cause(spec: BindingSpec, availability: Availability, *, follows_outage: bool) -> EvictionCause | None:
    """The earliest reason, other than a drain, that the cluster gives the workload to leave. It may lie ahead."""
    if availability.exempt:
        return None
    tolerations = spec.tolerations
    causes = []
    if due := eviction_time((each for each in availability.taints if each.key != wellknown.DRAIN_TAINT), tolerations):
        message = "the cluster has a NoExecute taint that is not tolerated"
        # A taint on a responsive cluster is deliberate, so it evicts at once. On an unresponsive one it may come from
        # a ClusterTaintPolicy, so the eviction waits until the workload fits elsewhere.
        causes.append(
            EvictionCause(TAINT_MANAGER, TAINTED, message, due, availability.unresponsive, needs_destination=False)
        )
    if availability.outage and follows_outage and (due := eviction_time([availability.outage], tolerations)):
        causes.append(EvictionCause(TAINT_MANAGER, "ClusterFailure", "the cluster has stopped answering", due))
    return min(causes, key=lambda cause: cause.due, default=None)


def can_stay_on(spec: BindingSpec, availability: Availability, now: datetime) -> bool:
    """Whether the cluster is responsive, and has no taint that would evict the workload now."""
    due = eviction_time(availability.taints, spec.tolerations)
    return not availability.unresponsive and (due is None or due > now)


def evicted(
    spec: BindingSpec,
    cluster: str,
    cause: EvictionCause,
    status: Object | None,
    now: datetime,
    *,
    graceful: bool,
    state: bool,
) -> BindingSpec:
    """Replaces the cluster's share with an eviction task. `status` is the copy's; the flags are feature gates."""
    rules = _rules(spec, cause)
    mode: PurgeMode = rules.purge_mode
    task = EvictionTask(
        from_cluster=cluster,
        producer=cause.producer,
        reason=cause.reason,
        message=cause.message,
        purge_mode=mode,
        replicas=next(target.replicas for target in spec.clusters if target.name == cluster) or None,
        suppress_deletion=True if mode == "Never" else False if mode == "Gracefully" and not graceful else None,
        preserved_label_state=_preserved(rules.state_preservation, status) if state else {},
        creation_timestamp=now,
    )
    if isinstance(rules, ApplicationFailover):
        grace = rules.grace_period_seconds if mode == "Gracefully" else None
        task = replace(task, grace_period_seconds=grace, clusters_before_failover=[t.name for t in spec.clusters])
    purged = [Departure(cluster=cluster, since=now, evicted=True)] if mode == "Directly" else []
    return replace(
        spec,
        clusters=[target for target in spec.clusters if target.name != cluster],
        graceful_eviction_tasks=[*(t for t in spec.graceful_eviction_tasks if t.from_cluster != cluster), task],
        departures=[*spec.departures, *purged],
    )


def revocable(spec: BindingSpec) -> list[str]:
    """The clusters whose evictions karmadad may take back: its own, unless a user or a purge has yet to act."""
    purging = {departure.cluster for departure in spec.departures}
    return [
        task.from_cluster
        for task in spec.graceful_eviction_tasks
        if task.producer in _OUR_PRODUCERS and task.suppress_deletion is None and task.from_cluster not in purging
    ]


def revoked(spec: BindingSpec, clusters: Collection[str]) -> BindingSpec:
    """The spec without those evictions. A copy that is still there has its share again."""
    placed = {target.name for target in spec.clusters}
    restored = [
        TargetCluster(name=task.from_cluster, replicas=task.replicas or 0)
        for task in spec.graceful_eviction_tasks
        if task.from_cluster in clusters and task.from_cluster not in placed and task.purge_mode != "Directly"
    ]
    return replace(
        spec,
        clusters=sorted([*spec.clusters, *restored], key=lambda target: target.name),
        graceful_eviction_tasks=[t for t in spec.graceful_eviction_tasks if t.from_cluster not in clusters],
    )


def destinations(before: Sequence[TargetCluster], after: Iterable[TargetCluster]) -> list[str]:
    """The clusters that are new to the workload, or get more of it."""
    shares = {target.name: target.replicas for target in before}
    return [target.name for target in after if target.replicas > shares.get(target.name, -1)]


def _rules(spec: BindingSpec, cause: EvictionCause) -> ApplicationFailover | ClusterFailover:
    if spec.failover is None:
        return ClusterFailover()
    if cause.reason in (DRAINED, TAINTED) and not order.is_workload(spec):
        return ClusterFailover()  # it runs nothing, so it can be on both clusters while its workloads need it on each
    rules = spec.failover.application if cause.producer == APPLICATION_FAILOVER else spec.failover.cluster
    return rules or ClusterFailover()


def _preserved(preservation: StatePreservation | None, status: Object | None) -> dict[str, str]:
    """The labels that carry state to the new copy. Starting without it may do harm, so a failure stops eviction."""
    labels = {}
    for rule in preservation.rules if preservation else ():
        try:
            labels[rule.alias_label_name] = value = jsonpath.evaluate(rule.json_path, status or {})
        except jsonpath.JsonPathError as error:
            raise CannotEvict(f"its state cannot be preserved: {error}") from None
        if not syntax.is_label_value(value):
            raise CannotEvict(f"its state cannot be preserved: {rule.json_path} does not give a valid label value")
    return labels
