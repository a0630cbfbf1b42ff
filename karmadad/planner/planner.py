"""The planner. The daemon, `push`, `plan` and `why` all call it, so a preview cannot disagree with the act.

`plan_binding` decides a template's clusters and rollout stage, and `planner/copies.py` then what each cluster is sent.
Storing the binding and sending the Works is left to the caller.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding, BindingSpec, Dependency, TargetCluster
from karmadad.api.objects import Object, Ref, annotations_of
from karmadad.api.policy import DEFAULT_SCHEDULER, PropagationPolicy
from karmadad.api.work import unpack
from karmadad.config import Config
from karmadad.core import bindings, clusters, completion, restarts
from karmadad.core.deletions import is_kept, is_spared
from karmadad.core.failover import departures
from karmadad.core.matching import claims, dependencies
from karmadad.core.matching.claims import Claim
from karmadad.core.quota import grants
from karmadad.core.rollout.policy_revisions import is_staged_whole
from karmadad.core.rollout.progress import Progress, annotation_for
from karmadad.core.rollout.projection import (
    PolicyRollout,
    projection_of,
    without_lapsed_withdrawals,
)
from karmadad.core.scheduling.record import RECORD_ANNOTATION
from karmadad.core.scheduling.request import SCHEDULER_ERROR
from karmadad.core.status import Scheduled
from karmadad.core.works import removal_of
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import InterpreterError, Operation
from karmadad.interpret.workload import with_demand
from karmadad.kube.errors import Forbidden, Invalid
from karmadad.planner.claims import Claimed, Needs
from karmadad.planner.dependencies import DependencyPlanner, list_dependencies
from karmadad.planner.inputs import ClusterScheduler, FleetState, QuotaBook
from karmadad.planner.member_autoscaling import MemberScalingPlanner
from karmadad.planner.plan import BindingPlan, Unbindable
from karmadad.planner.policy_rollouts import PolicyRolloutPlanner
from karmadad.planner.quotas import Admission, QuotaPlanner
from karmadad.planner.restarts import RestartPlanner, StagedRestarts
from karmadad.planner.rollouts import RolloutPlanner
from karmadad.runtime.clock import Clock

UNCLAIMED = "no policy selects the template"


@dataclass
class Planner:
    """Turns a template and its policy into a binding."""

    fleet: FleetState
    scheduler: ClusterScheduler
    quotas: QuotaBook
    interpreters: Interpreters
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self.rollouts = RolloutPlanner(self.fleet, self.interpreters, self.config, self.clock)
        self.restarts = RestartPlanner(self.fleet, self.interpreters)
        self.dependencies = DependencyPlanner(self.fleet, self.scheduler, self.rollouts, self.interpreters, self.config)
        self.admissions = QuotaPlanner(self.quotas, self.scheduler, self.fleet, self.interpreters, self.config)
        self.member_scaling = MemberScalingPlanner(self.fleet, self.interpreters)
        self.policy_rollouts = PolicyRolloutPlanner(
            self.fleet, self.rollouts, self.interpreters, self.config, self.clock
        )

    async def plan_binding(
        self, claimed: Claimed, needs: Needs, stored: Binding | None, since: float = 0.0
    ) -> BindingPlan:
        """A cluster that the plan drops gets a departure, so that the binding accounts for every copy at all times."""
        template, policy = claimed.template, claimed.policy
        key = Ref.of(template)
        base = stored or await self._new_binding(key, claimed)
        resource = replace(base.spec.resource, api_version=template["apiVersion"])
        spec = replace(base.spec, resource=resource, required_by=needs.required_by)
        plan = BindingPlan(base, {wellknown.LAZY_DIGEST: None}, since=since)
        if policy:
            try:
                spec = await self._apply_policy(plan, spec, claimed, needs, policy, stored)
            except Unbindable as error:
                plan.failure, plan.scheduled = error, Scheduled(SCHEDULER_ERROR, str(error))
                # A Lazy policy keeps its old digest, so that it still sees the template as changed on the next try.
                waiting = base.metadata.annotations.get(wellknown.LAZY_DIGEST, "") if claims.is_lazy(policy) else None
                plan.annotations = {wellknown.LAZY_DIGEST: waiting}
        elif spec.placement is not None:
            plan.annotations[wellknown.HELD] = UNCLAIMED
            if needs.following:  # workloads need it up to date, and no policy is left to take it through stages
                plan.annotations[wellknown.ROLLOUT] = None
        if spec.placement is None:
            spec = dependencies.inherit(spec, needs.parents)
        if policy is None:
            spec = await self._stage_dependency(plan, spec, claimed, needs)
        if any(departure.withdrawn for departure in spec.departures):
            spec = without_lapsed_withdrawals(spec, {**base.metadata.annotations, **plan.annotations})

        # Stored Works count only for a new binding. Otherwise a Cluster that the host has lost would cause a removal.
        before = bindings.footprint(base.spec).union(self.fleet.copy_states(key) if stored else self._outlived(base))
        placed = bindings.with_departures(spec, before, self.clock.now())
        spec = self._without_unjoining_clusters(placed)
        if spec != placed and self._has_finished(base, spec, template):
            plan.annotations[completion.FINISHED] = spec.resource.uid  # the Work that shows it is about to go
        labels = dependencies.depended_by_labels(needs.parents)
        metadata = bindings.with_marks(base.metadata, Claim.by(policy) if policy else None, labels, plan.annotations)
        if stored is None or (metadata, spec) != (stored.metadata, stored.spec):
            plan.binding = replace(base, metadata=metadata, spec=spec)
        return plan

    def _outlived(self, binding: Binding) -> set[str]:
        """The clusters where an earlier binding has left a copy. A crash may have kept its Work from being stored."""
        works = self.fleet.works(binding)
        # A kept copy of a dependency may serve a kept workload, so a new binding does not remove it.
        kept = {name for name, work in works.items() if is_kept(work)}
        return {*works, *self.fleet.copy_states(binding.spec.resource.ref)} - kept

    async def _new_binding(self, key: Ref, claimed: Claimed) -> Binding:
        """If the template's Works have outlived an earlier binding, it starts from the shares that they have."""
        template = claimed.template
        binding, shares = bindings.new_binding(template, self.fleet.binding_name(key)), []
        binding = bindings.retained(binding) if claimed.retained else binding
        annotations, spec = dict(binding.metadata.annotations), binding.spec
        for cluster, work in sorted(self.fleet.works(binding).items()) if claimed.active else ():
            manifest = unpack(work.spec.workload.manifests[0])
            is_its_copy = annotations_of(manifest).get(wellknown.TEMPLATE_UID) == template["metadata"]["uid"]
            if (is_its_copy or is_spared(work)) and not removal_of(work):
                spec = await with_demand(spec, manifest, self.interpreters)  # a quota must know how large they are
                shares.append(TargetCluster(name=cluster, replicas=spec.replicas))
                if record := work.metadata.annotations.get(RECORD_ANNOTATION):
                    annotations[RECORD_ANNOTATION] = record
        # A copy may be older than its Work. Only its dependencies' bindings still say what it uses.
        used = dependencies.as_recorded(binding, self.fleet.bindings_required_by(binding)) if claimed.active else []
        if listed := dependencies.annotation_for(used):
            annotations[wellknown.DEPENDENCIES] = listed
        return replace(
            binding,
            metadata=replace(binding.metadata, annotations=annotations),
            spec=replace(spec, clusters=shares),
        )

    async def _apply_policy(
        self,
        plan: BindingPlan,
        spec: BindingSpec,
        claimed: Claimed,
        needs: Needs,
        policy: PropagationPolicy,
        stored: Binding | None,
    ) -> BindingSpec:
        template = claimed.template
        if claims.is_lazy(policy):
            plan.annotations[wellknown.LAZY_DIGEST] = claims.user_digest(template)
        if claimed.active:
            self._check_overrides(policy)
            spec = bindings.with_policy(spec, policy, self._priority(policy))
            plan.annotations[wellknown.HELD] = None
        elif spec.placement is None or wellknown.HELD in plan.binding.metadata.annotations:
            return spec
        try:
            spec = await with_demand(spec, template, self.interpreters)
        except InterpreterError as error:
            several = self.interpreters.handles(template, Operation.COMPONENTS)
            raise Unbindable("GetComponentsFailed" if several else "GetReplicasFailed", str(error)) from None
        plan.annotations |= await self.member_scaling.annotations(plan.binding, spec, template, plan.since)
        followed, spec = self.member_scaling.follow(plan.binding, spec, template)
        was_placed = RECORD_ANNOTATION in followed.metadata.annotations  # a new binding may have inherited it
        last = followed if was_placed else stored
        asked, is_ours = spec, not self._why_left_alone(spec)
        admission = await self.admissions.begin(followed, spec, template, plan.since, is_scheduled=is_ours)
        if admission and admission.holds_copies:  # so its new dependencies are not needed, and no rollout begins
            return await self._schedule_within(admission, plan, admission.with_old_size(spec), asked, template, last)
        plan.named = needed = await self.dependencies.named(spec, template)
        plan.annotations[restarts.RECORD] = None
        whole = await self.fleet.policy_rollout(policy) if is_staged_whole(policy) else None
        whole = None if whole and whole.stages_alone(template) else whole
        progress = None if whole else await self._begin_rollout(plan, spec, template, needed or [])
        if whole:
            spec = await self.policy_rollouts.with_good_demand(whole, plan.binding, spec)
        elif progress:
            spec = await self.rollouts.with_good_demand(plan.binding, spec, progress)
        spec = await self._schedule_within(admission, plan, spec, asked, template, last)
        if whole:
            spec, progress = await self._stage(plan, spec, claimed, needs, whole)
        if needed is not None:
            needed = await self.dependencies.as_overridden(plan, spec, template, needed, progress)
        inherited = [] if stored or needed is None else await self.dependencies.inherited(plan.binding, spec)
        list_dependencies(plan, needed, inherited)
        if progress and not whole:
            progress, plan.replan_after = await self.rollouts.advance(plan.binding, spec, template, progress)
        plan.annotations[wellknown.ROLLOUT] = annotation_for(progress) if progress else None
        return spec

    async def _schedule_within(
        self,
        admission: Admission | None,
        plan: BindingPlan,
        spec: BindingSpec,
        asked: BindingSpec,
        template: Object,
        stored: Binding | None,
    ) -> BindingSpec:
        """Schedules within the quotas, and notes the charge. `asked` has the template's own demand."""
        spec = await self.schedule(plan, spec, template, stored, admission)
        plan.annotations[grants.GRANT] = admission.final_grant(spec, asked).annotation if admission else None
        if admission:
            plan.scheduled, plan.over_quota = admission.outcome(plan.scheduled), admission.holds_copies
        return spec

    async def _stage(
        self, plan: BindingPlan, spec: BindingSpec, claimed: Claimed, needs: Needs, rollout: PolicyRollout
    ) -> tuple[BindingSpec, Progress]:
        spec, progress, plan.versions = await self.policy_rollouts.stage(
            rollout, plan.binding, spec, claimed, needs, plan.named or []
        )
        if spec.restart_on_dependency_change:
            plan.restarts = StagedRestarts.by_policy(rollout, spec, progress)
        return spec, progress

    async def _stage_dependency(
        self, plan: BindingPlan, spec: BindingSpec, claimed: Claimed, needs: Needs
    ) -> BindingSpec:
        """A dependency with no policy of its own is staged with its workloads, if theirs is staged as a whole."""
        if rollout := await self.policy_rollouts.rollout_of_dependency(plan.binding, needs):
            spec, progress = await self._stage(plan, spec, claimed, needs, rollout)
            plan.annotations[wellknown.ROLLOUT] = annotation_for(progress)
        elif needs.following and projection_of(plan.binding):
            plan.annotations[wellknown.ROLLOUT] = None
        return spec

    async def _begin_rollout(
        self, plan: BindingPlan, spec: BindingSpec, template: Object, needed: list[Dependency]
    ) -> Progress | None:
        if spec.rollout is None:
            return None
        record, plan.restarts = self.restarts.for_rollout(plan.binding, spec)
        plan.annotations[restarts.RECORD] = restarts.annotation_for(record)
        try:
            return await self.rollouts.begin(plan.binding, spec, template, needed, record.mark)
        except (InterpreterError, Forbidden, Invalid) as error:
            raise Unbindable("RolloutFailed", f"its revision cannot be stored: {error}") from None

    def _check_overrides(self, policy: PropagationPolicy) -> None:
        index, namespace = self.fleet.override_index(), policy.metadata.namespace
        if missing := [name for name in policy.spec.dependent_overrides if not index.get(namespace, name)]:
            raise Unbindable("ApplyPolicyFailed", f"{Claim.by(policy)} waits for its overrides: {', '.join(missing)}")

    def _priority(self, policy: PropagationPolicy) -> int | None:
        if policy.spec.schedule_priority is None or not self.config.gates.priority_based_scheduling:
            return None
        name = policy.spec.schedule_priority.priority_class_name
        value = self.fleet.priority_class(name)
        if value is None:
            raise Unbindable("ApplyPolicyFailed", f"{Claim.by(policy)} names the missing PriorityClass {name}")
        return value

    def _has_finished(self, binding: Binding, spec: BindingSpec, template: Object) -> bool:
        """Whether it has run to completion somewhere, going by what each member last reported."""
        key = spec.resource.ref
        if not completion.may_complete(key.group_kind):
            return False
        if binding.metadata.annotations.get(completion.FINISHED) == spec.resource.uid:
            return True
        statuses = {cluster: work.status for cluster, work in self.fleet.works(binding).items()}
        statuses |= {cluster: copy.status for cluster, copy in self.fleet.copy_states(key).items()}
        present = statuses.keys() & bindings.footprint(binding.spec)
        return completion.must_stay(
            template, spec, (each for name in present for each in statuses[name].manifest_statuses)
        )

    async def schedule(
        self,
        plan: BindingPlan,
        spec: BindingSpec,
        template: Object,
        stored: Binding | None,
        scheduler: ClusterScheduler | None = None,
    ) -> BindingSpec:
        """The spec with its clusters chosen. It is unchanged if it is not for this scheduler to move."""
        if reason := self._why_left_alone(spec):
            plan.unscheduled = reason
            return spec
        if self._has_finished(plan.binding, spec, template):
            plan.unscheduled = "it has run to completion, and stays where it ran"
            plan.scheduled = Scheduled(affinity_name=plan.binding.status.scheduler_observing_affinity_name)
            return spec
        if not spec.clusters and (lacking := self.fleet.awaiting_definition(spec.resource)):
            raise Unbindable("ScheduleBindingFailed", f"it waits for its CRD to be served on {', '.join(lacking)}")
        verdict = await (scheduler or self.scheduler).place(spec.resource.ref, template, spec, stored)
        plan.annotations.update(verdict.annotations)
        plan.scheduled = Scheduled(verdict.reason, verdict.message, verdict.affinity_name)
        plan.moved, plan.graceful, plan.notes = verdict.clusters != spec.clusters, verdict.graceful, verdict.notes
        placed = replace(spec, clusters=verdict.clusters)
        graceful = verdict.graceful and self.config.gates.graceful_eviction
        return departures.with_rescheduled(placed, spec.clusters, self.clock.now()) if graceful else placed

    def _why_left_alone(self, spec: BindingSpec) -> str:
        if (scheduler := spec.scheduler_name or DEFAULT_SCHEDULER) != self.config.scheduler.name:
            return f"it is left to the scheduler {scheduler}"
        return "scheduling is suspended on its binding" if spec.suspension and spec.suspension.scheduling else ""

    def _without_unjoining_clusters(self, spec: BindingSpec) -> BindingSpec:
        """Even where nothing else fits, a leaving cluster keeps no share. Its copy stays unless it is being emptied."""
        present = bindings.footprint(spec)
        if emptied := {name for name in present if clusters.is_being_emptied(self.fleet.cluster(name))}:
            spec = bindings.with_departures(bindings.without_clusters(spec, emptied), present, self.clock.now())
        return bindings.without_clusters(spec, {name for name in present if self.fleet.has_left(name)})
