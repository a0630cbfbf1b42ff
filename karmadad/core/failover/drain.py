"""What a drain moves off a member, and what it leaves there. The daemon and the preview both ask `plan_drain`.

A drain is a NoExecute taint with a key of its own. It is more careful than other taints: it begins a move only if that
can end, it takes no ready replica away before another is ready, and it notes on each binding that there is a way back.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from karmadad.api import wellknown
from karmadad.api.binding import Binding, BindingSpec, EvictionTask, TargetCluster
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Taint
from karmadad.api.objects import GroupKind, Object, dig
from karmadad.api.policy import DEFAULT_SCHEDULER
from karmadad.core import bindings, completion
from karmadad.core.apply.ownership import makes_claims
from karmadad.core.failover import departures, eviction, failback, order
from karmadad.core.failover.eviction import CannotEvict, EvictionCause
from karmadad.core.failover.taints import eviction_time
from karmadad.core.gates import Gates
from karmadad.core.scheduling.relevance import membership
from karmadad.core.scheduling.request import SUCCESS, Decision, strategy_of

STATEFUL = "stateful"  # as the taint's value: workloads with volume claims move too
# The fields in which operators' kinds ask for volumes. A claim's own spec has `storage` too, wherever it is embedded.
_STORAGE_FIELDS = frozenset(
    {"storage", "storageClass", "storageClassName", "persistence", "persistentVolumeClaim", "volume"}
)


class Prospects(NamedTuple):
    """What a move of one template depends on, besides the template and its binding."""

    decide: Callable[[BindingSpec], Decision]  # the scheduler's answer, which nothing remembers
    accepts_workloads: Callable[[str], bool]  # whether a cluster answers and may be written to
    cluster: Callable[[str], Cluster | None]
    scheduler: str  # the name of ours
    gates: Gates
    now: datetime


def drain_taint(taints: Iterable[Taint]) -> Taint | None:
    return next((each for each in taints if (each.key, each.effect) == (wellknown.DRAIN_TAINT, "NoExecute")), None)


def drain_cause(spec: BindingSpec, taint: Taint) -> EvictionCause | None:
    """None if the policy tolerates the drain for good."""
    due = eviction_time([taint], spec.tolerations)
    return EvictionCause(eviction.TAINT_MANAGER, departures.DRAINED, "the cluster is drained", due) if due else None


def plan_drain(
    binding: Binding,
    manifests: Sequence[Object],
    status: Object | None,
    cluster: str,
    taint: Taint,
    prospects: Prospects,
) -> BindingSpec:
    """The spec that takes the template off the cluster. Raises CannotEvict with the reason if it has to stay.

    `manifests` are the template and what the cluster was sent, and `status` is that of its copy.
    """
    spec, gates = binding.spec, prospects.gates
    cause = drain_cause(spec, taint)
    if cause is None:
        raise CannotEvict("its policy tolerates the drain")
    if reason := why_fixed(binding, manifests[0], prospects) or _why_it_stays(spec, manifests, cluster, taint):
        raise CannotEvict(reason)
    graceful, state = gates.graceful_eviction, gates.stateful_failover_injection
    evicted = eviction.evicted(spec, cluster, cause, status, prospects.now, graceful=graceful, state=state)
    decision = prospects.decide(evicted)
    if decision.reason != SUCCESS:
        raise CannotEvict(f"it has nowhere to go: {decision.message}")
    if reason := why_not_now(spec, decision.clusters, prospects) or why_lossy(spec, decision.clusters, manifests):
        raise CannotEvict(reason)
    return evicted


def why_fixed(binding: Binding, template: Object, prospects: Prospects) -> str:
    """Why neither a drain nor an undrain may move it."""
    spec = binding.spec
    if not prospects.gates.failover:
        return "the feature gate Failover is off"
    if completion.runs_to_completion(template):
        return "it runs to completion, and a move would start it again"
    if (scheduler := spec.scheduler_name or DEFAULT_SCHEDULER) != prospects.scheduler:
        return f"it is left to the scheduler {scheduler}"
    return eviction.why_immovable(binding)


def why_not_now(spec: BindingSpec, after: Sequence[TargetCluster], prospects: Prospects) -> str:
    """Why a cluster that would get more of it could not start that."""
    for name in eviction.destinations(spec.clusters, after):
        if bindings.is_suspended(spec, name):
            return f"it would go to {name}, where its policy suspends dispatching"
        if not prospects.accepts_workloads(name):
            return f"it would go to {name}, which is paused or does not answer"
    return ""


def why_lossy(spec: BindingSpec, after: Sequence[TargetCluster], manifests: Iterable[Object]) -> str:
    """Rule 5: a StatefulSet may be set to delete the claims of the replicas that it loses."""
    shares = {target.name: target.replicas for target in spec.clusters}
    shrinking = [target.name for target in after if target.replicas < shares.get(target.name, 0)]
    policies = (dig(each, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") for each in manifests)
    if shrinking and "Delete" in policies:
        return f"it would scale down on {shrinking[0]}, which deletes volume claims under whenScaled: Delete"
    return ""


def _why_it_stays(spec: BindingSpec, manifests: Sequence[Object], cluster: str, taint: Taint) -> str:
    if bindings.is_suspended(spec, cluster):
        return "its policy suspends dispatching"
    if spec.preserve_resources_on_deletion and spec.conflict_resolution != "Overwrite":
        return "preserveResourcesOnDeletion would leave its copy running, and only Overwrite could take that back"
    if has_volumes(manifests) and not (taint.value == STATEFUL or (spec.failover and spec.failover.cluster)):
        risk = ", and its operator may delete them" if any(map(asks_operator_for_storage, manifests)) else ""
        remedy = "--move-stateful or the policy's failover.cluster accepts that"
        return f"its volumes would not move with it{risk}; {remedy}"
    return ""


def has_volumes(manifests: Iterable[Object]) -> bool:
    tests = makes_claims, eviction.mounts_claims, asks_operator_for_storage
    return any(test(each) for each in manifests for test in tests)


def asks_operator_for_storage(manifest: Object) -> bool:
    """Whether it seems to be a database or the like, whose operator makes the claims. Only names of fields tell."""
    if not order.is_custom(GroupKind.of(manifest)) or makes_claims(manifest) or eviction.mounts_claims(manifest):
        return False
    unsearched = [manifest.get("spec")]
    while unsearched:
        value = unsearched.pop()
        if isinstance(value, dict):
            if any(value.get(field) for field in _STORAGE_FIELDS):
                return True
            unsearched += value.values()
        elif isinstance(value, list):
            unsearched += value
    return False


def with_drain_begun(binding: Binding, cluster: str) -> Binding:
    """Records the shares from before the eviction, and the way back."""
    if bindings.is_divided(binding.spec) and binding.spec.replicas and not departures.purges_directly(binding.spec):
        binding = failback.with_shares_kept(binding)  # dividing again may take replicas from a third cluster
    return failback.with_drained(binding, {cluster: failback.DrainPhase.AWAY})


def outlasts_timeout(binding: Binding, task: EvictionTask) -> bool:
    """Whether the evicted copy waits for every replacement however long that takes, as each has only a part."""
    is_returning = task.reason == departures.RESCHEDULED and wellknown.DRAINED_FROM in binding.metadata.annotations
    return bindings.is_divided(binding.spec) and (task.reason == departures.DRAINED or is_returning)


def was_kept_off(binding: Binding, cluster: Cluster) -> bool:
    """Whether it was first placed during the cluster's drain, and would not go there by itself afterwards."""
    spec, created, taint = binding.spec, binding.metadata.creation_timestamp, drain_taint(cluster.spec.taints)
    if not (spec.placement and spec.clusters and taint and taint.time_added and created):
        return False
    placement, name = spec.placement, cluster.metadata.name
    chooses = strategy_of(placement) or placement.spread_constraints or len(placement.cluster_affinities) > 1
    return bool(
        chooses
        and created >= taint.time_added
        and name not in bindings.footprint(spec)
        and name not in failback.drained_clusters(binding)
        and membership(placement, cluster)
        and drain_cause(spec, taint)
    )


def may_follow_undrain(template: Object) -> bool:
    """Whether something that was never on the drained member may be moved to it, with nobody having asked."""
    return not (completion.runs_to_completion(template) or has_volumes([template]))
