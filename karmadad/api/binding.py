"""Bindings: the record of where one template is placed, and how its copies are doing."""

from datetime import datetime
from typing import Annotated, Literal, Self

from msgspec import convert
from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.constraints import (
    Constraints,
    keyed_by,
)
from karmadad.api.kinds import MANAGE, Kind, PrinterColumn, Verbs
from karmadad.api.meta import Condition, LabelSelector, Model, NodeSelector, ObjectMeta, ResourceList, Toleration
from karmadad.api.objects import Object, Ref, Resource, shared_ref
from karmadad.api.placement import Placement
from karmadad.api.policy import ConflictResolution, Failover, PurgeMode, Rollout, StatusAggregation, Suspension

Health = Literal["Healthy", "Unhealthy", "Unknown"]
RunState = Literal["Started", "Finished", ""]


class ObjectReference(Model, frozen=True, kw_only=True):
    """An object on the host."""

    api_version: Annotated[str, "Its apiVersion."]
    kind: Annotated[str, "Its kind."]
    name: Annotated[str, "Its name."]
    namespace: Annotated[str, "Its namespace, unless it is cluster-scoped."] = ""
    uid: Annotated[str, "Its UID."] = ""
    resource_version: Annotated[str, "Its resourceVersion when this reference was written."] = ""

    @property
    def ref(self) -> Ref:
        return shared_ref(self.api_version, self.kind, self.namespace, self.name)


class Dependency(Model, frozen=True, kw_only=True):
    """Objects that a workload needs beside it, by name or else by label."""

    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""
    label_selector: LabelSelector | None = None


class NodeClaim(Model, frozen=True, kw_only=True):
    """The nodes that a replica can run on."""

    hard_node_affinity: Annotated[NodeSelector | None, "The pod's required node affinity."] = None
    node_selector: Annotated[dict[str, str], "The labels that a node must have."] = {}
    tolerations: Annotated[list[Toleration], "The node taints that the pod tolerates."] = []


class ReplicaRequirements(Model, frozen=True, kw_only=True):
    """What one replica needs."""

    node_claim: Annotated[NodeClaim | None, "The nodes that it can run on."] = None
    resource_request: Annotated[ResourceList, "The resources that it requests."] = {}
    namespace: Annotated[str, "The namespace whose quotas it counts against."] = ""
    priority_class_name: Annotated[str, "Its priority class."] = ""


class Component(Model, frozen=True, kw_only=True):
    """One of the pod templates of a workload that has several."""

    name: Annotated[str, "Its name, unique within the workload."]
    replicas: Annotated[int, "How many pods it has."]
    replica_requirements: Annotated[ReplicaRequirements | None, "What each of them needs."] = None


class TargetComponent(Model, frozen=True, kw_only=True):
    """One cluster's share of a component."""

    name: Annotated[str, "The component's name."]
    replicas: Annotated[int, "Its replicas in the cluster."]


class TargetCluster(Model, frozen=True, kw_only=True):
    """One cluster's share of a workload."""

    name: Annotated[str, "The cluster's name."]
    replicas: Annotated[int, "The replicas that it runs."] = 0
    components: Annotated[list[TargetComponent], "Its share of each component."] = []


class RequiredBy(Model, frozen=True, kw_only=True):
    """A binding whose workload needs this object."""

    name: Annotated[str, "That binding's name."]
    namespace: Annotated[str, "That binding's namespace."] = ""
    clusters: Annotated[list[TargetCluster], "Where that workload runs."] = []


class EvictionTask(Model, frozen=True, kw_only=True):
    """A copy that has been evicted from a cluster, and stays there until its replacement is ready."""

    from_cluster: Annotated[str, "The cluster that it is leaving."]
    producer: Annotated[str, "Who evicted it."]
    reason: Annotated[str, "Why, in CamelCase."]
    message: Annotated[str, "Why, for people."] = ""
    purge_mode: Annotated[Literal[PurgeMode, ""], "When the copy goes."] = ""
    replicas: Annotated[int | None, "The replicas that the cluster ran."] = None
    grace_period_seconds: Annotated[int | None, "The longest wait for the replacement."] = None
    suppress_deletion: Annotated[bool | None, "True keeps the copy; false removes it now; absent waits."] = None
    preserved_label_state: Annotated[dict[str, str], "Labels that carry state to the replacement."] = {}
    clusters_before_failover: Annotated[list[str], "The clusters that ran the workload before."] = []
    creation_timestamp: Annotated[datetime | None, "When the eviction began."] = None


class Departure(Model, frozen=True, kw_only=True):
    """A cluster whose copy is yet to be removed."""

    cluster: Annotated[str, "The cluster's name."]
    since: Annotated[datetime | None, "When it left the placement."] = None
    evicted: Annotated[bool, "It ends an eviction, which the deletion guard does not hold."] = False
    withdrawn: Annotated[bool, "The cluster keeps its share, but its revision of the policy lacks the object."] = False


class BindingSuspension(Suspension, frozen=True, kw_only=True):
    """Holds back scheduling, or changes from members."""

    scheduling: Annotated[bool, "Leaves the binding unscheduled."] = False


class SchedulePriority(Model, frozen=True, kw_only=True):
    """A binding's place in the scheduling queue."""

    priority: Annotated[int, "Higher goes first."] = 0


class WorkloadAffinityGroups(Model, frozen=True, kw_only=True):
    """The groups that a workload belongs to, each as key=value."""

    affinity_group: Annotated[str, "The group that it stays with."] = ""
    anti_affinity_group: Annotated[str, "The group that it stays away from."] = ""


class BindingSpec(Model, frozen=True, kw_only=True):
    """A template, what its policy asks for, and the clusters chosen for it."""

    resource: Annotated[ObjectReference, "The template."]
    replicas: Annotated[int, "The replicas that the template asks for."] = 0
    replica_requirements: Annotated[ReplicaRequirements | None, "What one replica needs."] = None
    components: Annotated[list[Component], "The pod templates of a workload that has several."] = []
    clusters: Annotated[list[TargetCluster], "The result of scheduling."] = []
    required_by: Annotated[list[RequiredBy], "The bindings whose workloads need this object."] = []
    placement: Annotated[Placement | None, "The policy's placement."] = None
    failover: Annotated[Failover | None, "The policy's failover."] = None
    rollout: Annotated[Rollout | None, "The policy's rollout. karmadad's own field."] = None
    status_aggregation: Annotated[StatusAggregation | None, "The policy's choice. karmadad's own field."] = None
    propagate_deps: Annotated[bool, "Whether the workload's dependencies follow it."] = False
    restart_on_dependency_change: Annotated[
        bool, "Whether its pods restart when their configuration changes. karmadad's own field."
    ] = False
    preserve_resources_on_deletion: Annotated[bool, "Whether the copies outlive the template."] = False
    scheduler_name: Annotated[str, "The scheduler that fills in clusters."] = ""
    conflict_resolution: Annotated[ConflictResolution, "Whether an unmanaged object on a member is adopted."] = "Abort"
    suspension: Annotated[BindingSuspension | None, "Holds back scheduling, or changes from members."] = None
    schedule_priority: Annotated[SchedulePriority | None, "The place in the scheduling queue."] = None
    workload_affinity_groups: Annotated[WorkloadAffinityGroups | None, "The workload's affinity groups."] = None
    reschedule_triggered_at: Annotated[
        datetime | None, "Schedules afresh if this is later than status.lastScheduledTime."
    ] = None
    graceful_eviction_tasks: Annotated[list[EvictionTask], "Evicted copies that wait for their replacements."] = []
    departures: Annotated[list[Departure], "Clusters whose copies are yet to be removed. karmadad's own field."] = []

    @property
    def tolerations(self) -> list[Toleration]:
        """The cluster taints that its placement tolerates."""
        return self.placement.cluster_tolerations if self.placement else []


class AggregatedStatusItem(Model, frozen=True, kw_only=True):
    """How the copy in one cluster is doing."""

    cluster_name: Annotated[str, "The cluster's name."]
    status: Annotated[Object | None, "The reflected part of the copy's status."] = None
    applied: Annotated[bool, "Whether the copy was applied."] = False
    applied_message: Annotated[str, "Why it was not."] = ""
    health: Annotated[Literal[Health, ""], "The copy's health."] = ""
    reason: Annotated[str, "Why the copy is not healthy. karmadad's own field."] = ""
    last_heartbeat_time: Annotated[datetime | None, "When a silent cluster last answered. karmadad's own field."] = None
    run_state: Annotated[RunState, "Set once a job's copy must not be created again. karmadad's own field."] = ""


class BindingStatus(Model, frozen=True, kw_only=True):
    """How scheduling went, and how the copies are doing."""

    scheduler_observed_generation: Annotated[int, "The generation that was last scheduled."] = 0
    scheduler_observing_affinity_name: Annotated[str, "The term of clusterAffinities that is in use."] = ""
    last_scheduled_time: Annotated[datetime | None, "When scheduling last succeeded."] = None
    conditions: Annotated[list[Condition], "Such as Scheduled, FullyApplied, Ready, RolledOut and Contested."] = []
    aggregated_status: Annotated[list[AggregatedStatusItem], "The state of each cluster's copy."] = []


class Binding(Model, frozen=True, kw_only=True):
    """Records which member clusters one template is placed on, and how its copies are doing."""

    metadata: ObjectMeta = ObjectMeta()
    spec: BindingSpec
    status: BindingStatus = BindingStatus()

    @classmethod
    def from_object(cls, obj: Object) -> Self:
        """A deletion cannot be called off, so it is here that a retained binding stops counting as terminating."""
        binding = convert(obj, cls)
        if binding.metadata.deletion_timestamp and binding.is_retained:
            return replace(binding, metadata=replace(binding.metadata, deletion_timestamp=None))
        return binding

    @property
    def is_retained(self) -> bool:
        """Whether its template is deleted, while its policy's rollout still needs the object."""
        return wellknown.RETAINED in self.metadata.annotations


_CONSTRAINTS: Constraints = {
    "spec.components": keyed_by("name"),
    "spec.components[].name": {"minLength": 1, "maxLength": 32},
    "spec.schedulePriority.priority": {"default": 0},
    "spec.placement.replicaScheduling.weightPreference.staticWeightList[].weight": {"minimum": 1},
    "spec.gracefulEvictionTasks[].reason": {"maxLength": 32, "pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"},
    "spec.gracefulEvictionTasks[].message": {"maxLength": 1024},
}

_COLUMNS = [PrinterColumn.for_condition(conditions.SCHEDULED), PrinterColumn.for_condition(conditions.FULLY_APPLIED)]
_VERBS = Verbs(MANAGE, on_status=["update"])

RESOURCE_BINDING = Resource("work.karmada.io", "v1alpha2", "ResourceBinding", "resourcebindings", namespaced=True)
CLUSTER_RESOURCE_BINDING = Resource(
    "work.karmada.io", "v1alpha2", "ClusterResourceBinding", "clusterresourcebindings", namespaced=False
)

KINDS = [
    Kind(RESOURCE_BINDING, Binding, _CONSTRAINTS, short_name="rb", columns=_COLUMNS, daemon=_VERBS),
    Kind(CLUSTER_RESOURCE_BINDING, Binding, _CONSTRAINTS, short_name="crb", columns=_COLUMNS, daemon=_VERBS),
]
