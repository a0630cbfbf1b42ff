"""Connects the planner to the daemon's caches."""

from dataclasses import dataclass

from karmadad.api import names, wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import Object, Ref
from karmadad.api.override import OverridePolicy
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.controllers.caches.member_autoscalers import MemberAutoscalers
from karmadad.controllers.caches.policies import Overrides, PriorityClasses
from karmadad.controllers.caches.policy_rollouts import PolicyRollouts
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.revisions import Revisions
from karmadad.controllers.caches.works import Works
from karmadad.controllers.members.running import Members
from karmadad.controllers.propagation.prerequisites import Prerequisites
from karmadad.controllers.propagation.version_skew import VersionSkew
from karmadad.controllers.quota.book import CachedQuotaBook
from karmadad.controllers.scheduling.scheduler import Scheduler
from karmadad.controllers.tracker import CopyPhase, CopyTracker
from karmadad.core.bindings import targets
from karmadad.core.matching.precedence import PolicyIndex
from karmadad.core.rollout.progress import RevisionHealth
from karmadad.core.works import Outcome, binding_of, removal_of
from karmadad.planner.copies import CopyPlanner
from karmadad.planner.inputs import Delivery
from karmadad.planner.planner import Planner
from karmadad.runtime.environment import Environment
from karmadad.runtime.queue import Priority


@dataclass
class CachedFleet:
    """The daemon's `FleetState`."""

    clusters: Clusters
    members: Members
    heartbeats: Heartbeats
    overrides: Overrides
    priority_classes: PriorityClasses
    bindings: Bindings
    requirements: Requirements
    stored_works: Works
    revisions: Revisions
    policy_rollouts: PolicyRollouts
    autoscalers: MemberAutoscalers
    tracker: CopyTracker
    prerequisites: Prerequisites
    environment: Environment

    def __post_init__(self) -> None:
        # Most questions go straight to the cache that has the answer.
        self.cluster = self.clusters.get
        self.has_left = self.clusters.has_left
        self.is_paused = self.clusters.is_paused
        self.awaiting_definition = self.prerequisites.awaiting_definition
        self.priority_class = self.priority_classes.get
        self.sync_overrides = self.overrides.catch_up
        self.binding_name = self.bindings.free_name
        self.bindings_required_by = self.requirements.bindings_required_by
        self.works = self.tracker.known_works
        self.copy_states = self.tracker.confirmed_states
        self.member_scaling = self.autoscalers.scaling
        self.sync_member_scaling = self.autoscalers.sync
        self.revision = self.revisions.get
        self.save_revision = self.revisions.save
        self.staging_policy = self.policy_rollouts.policy
        self.policy_rollout = self.policy_rollouts.get

    def override_index(self) -> PolicyIndex[OverridePolicy]:
        return self.overrides.index

    def work_name(self, binding: Binding, cluster: str) -> str:
        """The usual name, unless that belongs to another template's Work or to one that a user wrote."""
        key = binding.spec.resource.ref
        usual = names.work_name(key)
        stored, ours = self.stored_works.get(cluster, usual), (binding.metadata.namespace, binding.metadata.name)
        taken = self.tracker.owner(cluster, usual) not in (None, key) or (stored and binding_of(stored) != ours)
        return names.work_name(key, disambiguate=True) if taken else usual

    def configuration(self, user: Ref, key: Ref) -> Object | None:
        self.prerequisites.wait(user, Priority.BACKLOG, key)
        return self.prerequisites.templates.get(key)

    def delivery(self, user: Ref, key: Ref, cluster: str) -> Delivery | None:
        self.prerequisites.wait(user, Priority.BACKLOG, key)
        binding, copy = self.bindings.get(key), self.tracker.copies(key).get(cluster)
        if binding is None or binding.metadata.deletion_timestamp or cluster not in targets(binding.spec):
            return None
        if copy is None or copy.work is None or removal_of(copy.work):
            return Delivery(None, Outcome.PENDING)
        # A held Work, or a status from before a restart, may be older than what the member has.
        if copy.phase is not CopyPhase.DISPATCHED:
            return Delivery(copy.work, Outcome.WITHHELD)
        if (member := self.members.get(cluster)) and not member.executor.has_tried(copy.work.metadata.name):
            return Delivery(copy.work, Outcome.PENDING)
        return Delivery(copy.work, self.tracker.state(cluster, copy).outcome)

    def new_key(self) -> str:
        return self.environment.random.randbytes(16).hex()

    def revision_health(self, key: Ref, cluster: str, revision: str) -> RevisionHealth:
        copy, member = self.tracker.copies(key).get(cluster), self.members.get(cluster)
        # A status from before a restart must neither pass a stage nor fail it.
        if copy is None or (copy.work and member and not member.executor.has_tried(copy.work.metadata.name)):
            return RevisionHealth.UNKNOWN
        current = copy.work is not None and copy.work.metadata.annotations.get(wellknown.ROLLOUT_REVISION) == revision
        state = self.tracker.state(cluster, copy)
        if current and state.healthy:
            return RevisionHealth.HEALTHY
        # Rule 15: a revision has not failed where it has yet to arrive, or where what we know may be stale.
        is_unanswered = current and not state.problem and (state.outcome is Outcome.PENDING or state.throttled)
        return (
            RevisionHealth.UNKNOWN
            if is_unanswered or not self.heartbeats.is_steady(cluster)
            else RevisionHealth.NOT_YET
        )


@dataclass
class CachedPlanner(Planner):
    """The planner as the daemon runs it. These types tell the Manager what to build it from."""

    fleet: CachedFleet
    scheduler: Scheduler
    quotas: CachedQuotaBook


@dataclass
class CachedCopyPlanner(CopyPlanner):
    """The same for the planner of copies."""

    fleet: CachedFleet
    versions: VersionSkew
