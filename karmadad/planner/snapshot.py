"""The planner's inputs for a command that runs once: the fleet as it was read at one moment. It writes nothing."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from karmadad.api import names
from karmadad.api.binding import Binding, BindingSpec, ObjectReference
from karmadad.api.cluster import Cluster
from karmadad.api.objects import GroupKind, Object, Ref
from karmadad.api.override import OverridePolicy
from karmadad.api.policy import PropagationPolicy
from karmadad.api.services import MultiClusterService
from karmadad.api.work import Work
from karmadad.config import Config
from karmadad.core.clusters import is_released
from karmadad.core.matching.precedence import PolicyIndex
from karmadad.core.member_autoscaling import MemberScaling, ScaleTarget, scaling_by
from karmadad.core.quota.ledger import QuotaLedger
from karmadad.core.render import host_defaults
from karmadad.core.rollout.history import RolloutRecord
from karmadad.core.rollout.policy_revisions import policy_name
from karmadad.core.rollout.progress import RevisionHealth
from karmadad.core.rollout.projection import PolicyRollout
from karmadad.core.rollout.revisions import Revision
from karmadad.core.scheduling.demand import pods_per_cluster
from karmadad.core.scheduling.division import Strategy
from karmadad.core.scheduling.request import Decision, Request
from karmadad.core.scheduling.selection import SelectionPlugins
from karmadad.core.status import CopyState
from karmadad.interpret.chain import Interpreters
from karmadad.member.capacity import Capacity
from karmadad.planner.copies import CopyPlanner
from karmadad.planner.estimates import Estimates
from karmadad.planner.inputs import Delivery
from karmadad.planner.placement import SchedulingContext, Verdict
from karmadad.planner.planner import Planner
from karmadad.planner.quotas import QuotaSnapshot
from karmadad.runtime.clock import Clock
from karmadad.util.quantity import InvalidQuantity


@dataclass
class FleetSnapshot:
    """A `FleetState`, `ClusterScheduler` and `VersionAdapter` in memory, with the planners that read them."""

    clusters: dict[str, Cluster]
    config: Config
    interpreters: Interpreters
    strategies: Mapping[str, Strategy]
    overrides: PolicyIndex[OverridePolicy] = field(default_factory=PolicyIndex)
    capacities: Mapping[str, Capacity] = field(default_factory=dict)  # other clusters' room comes from their summary
    stored_works: Mapping[Ref, Mapping[str, Work]] = field(default_factory=dict)  # by template, then by cluster
    priority_classes: Mapping[str, int] = field(default_factory=dict)
    versions_of: Callable[[GroupKind], Sequence[str]] = lambda _: ()
    read_revision: Callable[[Binding, str], Awaitable[Revision | None]] | None = None
    policy_rollouts: dict[str, PolicyRollout] = field(default_factory=dict)  # by name, those staged as a whole
    before_scheduling: Callable[[Request], Awaitable[None]] | None = None  # a chance to measure the clusters
    explain: bool = False  # estimate every cluster's room, even where it makes no difference
    clock: Clock = field(default_factory=Clock)
    selection: SelectionPlugins | None = None
    shared_services: Mapping[Ref, MultiClusterService] = field(default_factory=dict)  # by their Service
    autoscaled: Mapping[Ref, str] = field(default_factory=dict)  # by their targets, the names of FederatedHPAs
    ledger: QuotaLedger = field(default_factory=QuotaLedger)  # of the quotas to enforce

    def __post_init__(self) -> None:
        self.decisions: dict[Ref, Decision] = {}
        self.states: dict[Ref, dict[str, CopyState]] = {}  # how each copy is assumed to be doing
        self.templates: dict[Ref, Object] = {}
        self.member_autoscalers: dict[Ref, dict[str, ScaleTarget]] = {}  # by their target, then by name
        self.deliveries: dict[tuple[Ref, str], Delivery] = {}  # by template and cluster, what is assumed to be sent
        self._revisions: dict[tuple[Ref, str], Revision] = {}
        estimates = Estimates(self.config, self.capacities.get, lambda *_: None)
        for name, cluster in self.clusters.items():
            estimates.cluster_changed(name, cluster)
        self.scheduling = SchedulingContext(
            self.clusters,
            estimates,
            self.strategies,
            self.versions_of,
            self.config.gates,
            self.clock,
            self.selection,
            self.autoscaled.__contains__,
        )
        self.planner = Planner(self, self, QuotaSnapshot(self.ledger), self.interpreters, self.config, self.clock)
        self.copy_planner = CopyPlanner(self, self, self.interpreters, self.config, self.clock)

    def update_cluster(self, cluster: Cluster) -> None:
        self.clusters[cluster.metadata.name] = cluster
        self.scheduling.estimates.cluster_changed(cluster.metadata.name, cluster)

    def add_placement(self, spec: BindingSpec) -> None:
        """Notes where a workload is, for the others in its affinity groups."""
        clusters = (target.name for target in spec.clusters)
        self.scheduling.peers.update(spec.resource.ref, spec.workload_affinity_groups, clusters)

    # FleetState.

    def cluster(self, name: str) -> Cluster | None:
        return self.clusters.get(name)

    def has_left(self, cluster: str) -> bool:
        return cluster not in self.clusters or is_released(self.clusters[cluster])

    def is_paused(self, cluster: str) -> bool:
        return False  # a preview of a paused fleet shows what resuming it would do

    def awaiting_definition(self, template: ObjectReference) -> list[str]:
        return []

    def priority_class(self, name: str) -> int | None:
        return self.priority_classes.get(name)

    def override_index(self) -> PolicyIndex[OverridePolicy]:
        return self.overrides

    async def sync_overrides(self, since: float) -> None:
        """A snapshot does not change."""

    def binding_name(self, key: Ref) -> str:
        return names.binding_name(key)

    def bindings_required_by(self, parent: Binding) -> Sequence[Binding]:
        return ()

    def works(self, binding: Binding) -> Mapping[str, Work]:
        return self.stored_works.get(binding.spec.resource.ref, {})

    def work_name(self, binding: Binding, cluster: str) -> str:
        return names.work_name(binding.spec.resource.ref, disambiguate=True)

    def copy_states(self, key: Ref) -> Mapping[str, CopyState]:
        return self.states.get(key, {})

    def member_scaling(self, key: Ref) -> MemberScaling | None:
        return scaling_by(
            self.member_autoscalers.get(key, {}), [self.autoscaled[key]] if key in self.autoscaled else []
        )

    async def sync_member_scaling(self, since: float) -> None:
        """A snapshot does not change."""

    def configuration(self, user: Ref, key: Ref) -> Object | None:
        return self.templates.get(key)

    def delivery(self, user: Ref, key: Ref, cluster: str) -> Delivery | None:
        return self.deliveries.get((key, cluster))

    def new_key(self) -> str:
        return "preview"  # no Work that has it is ever stored

    def revision_health(self, key: Ref, cluster: str, revision: str) -> RevisionHealth:
        return RevisionHealth.HEALTHY  # nothing can tell beforehand that a revision will fail

    async def revision(self, binding: Binding, name: str) -> Revision | None:
        saved = self._revisions.get((binding.spec.resource.ref, name))
        return saved or (await self.read_revision(binding, name) if self.read_revision else None)

    async def save_revision(self, binding: Binding, name: str, revision: Revision) -> None:
        self._revisions[binding.spec.resource.ref, name] = revision

    def staging_policy(self, name: str) -> PropagationPolicy | None:
        return self.policy_rollouts[name].policy if name in self.policy_rollouts else None

    async def policy_rollout(self, policy: PropagationPolicy) -> PolicyRollout:
        return self.policy_rollouts.get(policy_name(policy)) or PolicyRollout(policy, RolloutRecord(), {})

    # ClusterScheduler.

    async def place(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding | None) -> Verdict:
        try:
            request = self.scheduling.request(template, spec, stored)
            demand = request.demand
        except InvalidQuantity as error:
            return Verdict.invalid(spec, stored, error)
        if self.before_scheduling:
            await self.before_scheduling(request)
        decision = self.decisions[key] = self.scheduling.decide(key, request, explain=self.explain)
        before, after = (pods_per_cluster(spec, demand, each) for each in (spec.clusters, decision.clusters))
        self.scheduling.estimates.moved(key, demand, before, after)
        self.scheduling.peers.update(key, spec.workload_affinity_groups, (each.name for each in decision.clusters))
        return Verdict.of(decision, request, stored)

    def abandon(self, key: Ref) -> None:
        """The replicas stay counted. That can only understate the room, in a plan that has failed anyway."""

    # VersionAdapter. Converting a template and finding out who set a field both take the host.

    def version_for(self, template: Object, cluster: Cluster, previous: Work | None) -> str:
        return str(template["apiVersion"])

    async def converted(self, template: Object, api_version: str) -> Object:
        return template

    async def defaults_to_omit(
        self, template: Object, cluster: str, previous: Work, override: Callable[[Object], Object]
    ) -> dict[str, Any]:
        """Those that the daemon has left out before, and that still have the same value."""
        omitted = host_defaults.omitted_from(previous).items()
        return {name: value for name, value in omitted if host_defaults.value_of(override(template), name) == value}
