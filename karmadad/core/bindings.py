"""What a binding should say, from its template, its policy and what it said before."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter

from msgspec.structs import replace

from karmadad.api import names, wellknown
from karmadad.api.binding import (
    CLUSTER_RESOURCE_BINDING,
    RESOURCE_BINDING,
    Binding,
    BindingSpec,
    BindingSuspension,
    Departure,
    ObjectReference,
    SchedulePriority,
    TargetCluster,
    WorkloadAffinityGroups,
)
from karmadad.api.meta import ObjectMeta, OwnerReference
from karmadad.api.objects import Object, Ref, Resource, labels_of
from karmadad.api.placement import Placement
from karmadad.api.policy import PropagationPolicy
from karmadad.core import restarts
from karmadad.core.matching.claims import CLAIM_ANNOTATIONS, CLAIM_LABELS, Claim

OUR_FINALIZERS = (wellknown.BINDING_FINALIZER, wellknown.CLUSTER_BINDING_FINALIZER, wellknown.DEPENDENCIES_FINALIZER)


def resource_of(binding: Binding) -> Resource:
    return RESOURCE_BINDING if binding.metadata.namespace else CLUSTER_RESOURCE_BINDING


def id_label(namespace: str) -> str:
    return wellknown.BINDING_ID if namespace else wellknown.CLUSTER_BINDING_ID


def permanent_id(binding: Binding) -> str:
    return binding.metadata.labels.get(id_label(binding.metadata.namespace)) or binding.metadata.uid


def new_binding(template: Object, name: str) -> Binding:
    """The binding of a template that has none yet, before any policy has had its say."""
    ref, uid = Ref.of(template), template["metadata"].get("uid", "")
    api_version = template["apiVersion"]
    owner = OwnerReference(
        api_version=api_version, kind=ref.kind, name=ref.name, uid=uid, controller=True, block_owner_deletion=True
    )
    return Binding(
        metadata=ObjectMeta(
            name=name,
            namespace=ref.namespace,
            labels={id_label(ref.namespace): names.derived_id("binding", uid or str(ref))},
            owner_references=[owner],
        ),
        spec=BindingSpec(
            resource=ObjectReference(
                api_version=api_version, kind=ref.kind, namespace=ref.namespace, name=ref.name, uid=uid
            )
        ),
    )


def retained(binding: Binding) -> Binding:
    """With no owner, the garbage collector leaves it alone, and a deletion in the foreground does not wait for it."""
    annotations = {**binding.metadata.annotations, wellknown.RETAINED: "true"}
    return replace(binding, metadata=replace(binding.metadata, annotations=annotations, owner_references=[]))


def adopted_by(binding: Binding, template: Object) -> Binding:
    """The binding for a new template of the same name, which takes the copies over."""
    fresh = new_binding(template, binding.metadata.name)
    metadata = replace(binding.metadata, owner_references=fresh.metadata.owner_references)
    return replace(binding, metadata=metadata, spec=replace(binding.spec, resource=fresh.spec.resource))


def with_policy(spec: BindingSpec, policy: PropagationPolicy, priority: int | None = None) -> BindingSpec:
    """The spec with all that the policy decides. `priority` is the value of the policy's PriorityClass."""
    wanted, namespaced = policy.spec, bool(spec.resource.namespace)
    suspension = BindingSuspension(
        dispatching=bool(wanted.suspension and wanted.suspension.dispatching),
        dispatching_on_clusters=wanted.suspension.dispatching_on_clusters if wanted.suspension else None,
        scheduling=bool(spec.suspension and spec.suspension.scheduling),
    )
    placement = wanted.placement or Placement()
    if runs_once(spec.resource.ref) and spec.clusters and spec.placement:
        # Its shares are fixed, and so is whether each is a part of its completions or all of them.
        placement = replace(placement, replica_scheduling=spec.placement.replica_scheduling)
    return replace(
        spec,
        placement=placement,
        failover=wanted.failover,
        rollout=wanted.rollout,
        status_aggregation=wanted.status_aggregation,
        scheduler_name=wanted.scheduler_name,
        conflict_resolution=wanted.conflict_resolution,
        preserve_resources_on_deletion=wanted.preserve_resources_on_deletion,
        suspension=None if suspension == BindingSuspension() else suspension,
        propagate_deps=wanted.propagate_deps and namespaced,
        restart_on_dependency_change=wanted.restart_on_dependency_change
        and spec.resource.ref.group_kind in restarts.KINDS,
        schedule_priority=None if priority is None else SchedulePriority(priority=priority),
    )


def affinity_groups(placement: Placement | None, template: Object) -> WorkloadAffinityGroups | None:
    rules = placement.workload_affinity if placement else None
    if rules is None or not template["metadata"].get("namespace"):
        return None
    labels = labels_of(template)
    together, apart = (
        f"{key}={labels[key]}" if term and (key := term.group_by_label_key) in labels else ""
        for term in (rules.affinity, rules.anti_affinity)
    )
    return WorkloadAffinityGroups(affinity_group=together, anti_affinity_group=apart) if together or apart else None


def with_marks(
    metadata: ObjectMeta, claim: Claim | None, depended_by: Mapping[str, str], annotations: Mapping[str, str | None]
) -> ObjectMeta:
    """The metadata with our finalizer and marks. An annotation of None is removed, and others' marks are kept."""
    finalizer = wellknown.BINDING_FINALIZER if metadata.namespace else wellknown.CLUSTER_BINDING_FINALIZER
    labels = {
        key: value
        for key, value in metadata.labels.items()
        if key not in CLAIM_LABELS and not key.startswith(wellknown.DEPENDED_BY_PREFIX)
    }
    merged = {
        **metadata.annotations,
        **dict.fromkeys(CLAIM_ANNOTATIONS),
        **(claim.annotations if claim else {}),
        **annotations,
    }
    return replace(
        metadata,
        labels={**labels, **(claim.labels if claim else {}), **depended_by},
        annotations={key: value for key, value in merged.items() if value is not None},
        finalizers=metadata.finalizers if finalizer in metadata.finalizers else [*metadata.finalizers, finalizer],
    )


def targets(spec: BindingSpec) -> list[str]:
    """The clusters that should have an up-to-date copy: those scheduled, and those where a workload needs it."""
    required = (cluster.name for parent in spec.required_by for cluster in parent.clusters)
    return sorted({cluster.name for cluster in spec.clusters}.union(required))


def share_on(spec: BindingSpec, cluster: str) -> TargetCluster | None:
    """Each copy asks for its own. The shares are nearly always in name order, which saves a scan."""
    index = bisect_left(spec.clusters, cluster, key=attrgetter("name"))
    if index < len(spec.clusters) and spec.clusters[index].name == cluster:
        return spec.clusters[index]
    return next((each for each in spec.clusters if each.name == cluster), None)


def footprint(spec: BindingSpec) -> set[str]:
    """Every cluster that may have a copy."""
    evicted = (task.from_cluster for task in spec.graceful_eviction_tasks)
    return {*targets(spec), *evicted, *(departure.cluster for departure in spec.departures)}


def with_departures(spec: BindingSpec, before: Iterable[str], now: datetime, *, evicted: bool = False) -> BindingSpec:
    """The spec with a departure for each cluster that may have a copy and that nothing else accounts for.

    It goes into the same write that drops the cluster, so at no instant is a copy unknown to the host.
    """
    wanted = set(targets(spec))
    departures = [departure for departure in spec.departures if departure.withdrawn or departure.cluster not in wanted]
    evicting = {task.from_cluster for task in spec.graceful_eviction_tasks}
    dropped = set(before) - wanted - evicting - {departure.cluster for departure in departures}
    departures += [Departure(cluster=cluster, since=now, evicted=evicted) for cluster in sorted(dropped)]
    return spec if departures == spec.departures else replace(spec, departures=departures)


def without_clusters(spec: BindingSpec, gone: Collection[str]) -> BindingSpec:
    """The spec with no share, eviction or departure for clusters that have left the fleet."""
    if not gone:
        return spec
    # A Job's completions are divided by its shares, so dropping one would run that part again elsewhere.
    return replace(
        spec,
        clusters=spec.clusters if runs_once(spec.resource.ref) else _except(spec.clusters, gone),
        required_by=[replace(parent, clusters=_except(parent.clusters, gone)) for parent in spec.required_by],
        graceful_eviction_tasks=[task for task in spec.graceful_eviction_tasks if task.from_cluster not in gone],
        departures=[departure for departure in spec.departures if departure.cluster not in gone],
    )


def runs_once(ref: Ref) -> bool:
    """Whether it is a Job, whose shares are fixed from the start. `core.completion` has the other kinds that end."""
    return (ref.group, ref.kind) == ("batch", "Job")


def is_divided(spec: BindingSpec) -> bool:
    scheduling = spec.placement.replica_scheduling if spec.placement else None
    return scheduling is not None and scheduling.replica_scheduling_type != "Duplicated"


def is_suspended(spec: BindingSpec, cluster: str) -> bool:
    if spec.suspension is None:
        return False
    some = spec.suspension.dispatching_on_clusters
    return spec.suspension.dispatching or (some is not None and cluster in some.cluster_names)


def _except(clusters: Sequence[TargetCluster], gone: Collection[str]) -> list[TargetCluster]:
    return [cluster for cluster in clusters if cluster.name not in gone]
