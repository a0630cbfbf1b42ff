"""The planner's second half: given a binding, what each of its clusters is to be sent."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import Object, labels_of, with_value
from karmadad.api.override import OverridePolicy
from karmadad.api.work import Work, Workload, pack, unpack
from karmadad.config import Config
from karmadad.core import bindings, clusters, restarts, run_records, works
from karmadad.core.deletions import is_kept
from karmadad.core.failover import departures
from karmadad.core.failover.failback import with_surge
from karmadad.core.matching.precedence import PolicyIndex
from karmadad.core.member_autoscaling import is_left_to_members, retaining, with_least_share
from karmadad.core.overrides.apply import OverrideError, apply_overrides
from karmadad.core.render import host_defaults
from karmadad.core.render.rendering import render_work
from karmadad.core.rollout import revisions
from karmadad.core.rollout.progress import read_progress
from karmadad.core.rollout.projection import LACKING_REASON, lacks
from karmadad.core.rollout.revisions import Revision
from karmadad.core.scheduling.jobs import was_placed_before
from karmadad.core.services.membership import is_shared_on, marked_as_shared
from karmadad.core.works import removal_of
from karmadad.errors import KarmadadError
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import InterpreterError, Operation
from karmadad.interpret.workload import share_of
from karmadad.planner.inputs import FleetState, Unconvertible, VersionAdapter
from karmadad.planner.member_autoscaling import MemberScalingPlanner
from karmadad.planner.plan import BindingPlan
from karmadad.planner.quotas import OVER_QUOTA
from karmadad.planner.restarts import AwaitsConfiguration, RestartPlanner
from karmadad.planner.rollouts import scaled
from karmadad.runtime.clock import Clock

SUSPENDED = "it stays while dispatching is suspended"


class CopyPlan(NamedTuple):
    """What one cluster is to be sent: a new Work, its last Work again, or the order to remove its copy."""

    work: Work | None  # the new Work; or else the last one, if there is one
    held: str = ""  # why the copy stays as it is
    is_problem: bool = False  # it is held by a fault, and not just waiting
    error: KarmadadError | None = None  # why it could not be rendered
    remove: bool = False


class _Source(NamedTuple):
    """What one cluster's copy is rendered from."""

    template: Object
    overrides: PolicyIndex[OverridePolicy]
    revision: str = ""


@dataclass
class CopyPlanner:
    """Renders a cluster's Work, or says why its copy stays as it is, or that the copy is to go."""

    fleet: FleetState
    versions: VersionAdapter
    interpreters: Interpreters
    config: Config
    clock: Clock

    async def plan_copy(
        self, plan: BindingPlan, template: Object | None, cluster: str, previous: Work | None, *, required: bool
    ) -> CopyPlan:
        """For a cluster that should have a copy. It is `required` if a workload there needs it to be up to date."""
        copy = await self._plan_wanted(plan, template, cluster, previous, required)
        return self._with_run_state(copy, plan.binding, cluster, previous)

    async def _plan_wanted(
        self, plan: BindingPlan, template: Object | None, cluster: str, previous: Work | None, required: bool
    ) -> CopyPlan:
        binding = plan.binding
        if clusters.is_being_emptied(self.fleet.cluster(cluster)) and bindings.runs_once(binding.spec.resource.ref):
            return CopyPlan(previous, remove=True)  # its share stays, so that no other cluster runs it again
        if lacks(binding, cluster):
            if any(each.withdrawn and each.cluster == cluster for each in binding.spec.departures):
                return CopyPlan(previous, remove=True)
            return CopyPlan(None if previous and is_kept(previous) else previous, LACKING_REASON)
        if template is None:
            return CopyPlan(previous, "the template is gone")
        if problem := self._obstacle(plan, cluster, previous):
            return CopyPlan(previous, problem, is_problem=True)
        if reason := _why_held(binding, cluster, previous, required):
            return CopyPlan(previous, reason)
        try:
            source = await self._source(plan, template, cluster, previous)
            if source := source and await self._in_served_version(source, template, binding, cluster, previous):
                return CopyPlan(await self._render(source, plan, cluster, previous))
        except AwaitsConfiguration as why:
            return CopyPlan(await self._rescaled(binding, cluster, previous), str(why), is_problem=True)
        except (OverrideError, InterpreterError, Unconvertible) as error:
            return CopyPlan(previous, str(error), is_problem=True, error=error)
        waiting = OVER_QUOTA if plan.over_quota else "it waits for its stage of the rollout"
        return CopyPlan(await self._rescaled(binding, cluster, previous), waiting)

    def plan_departure(self, binding: Binding, cluster: str, previous: Work | None) -> CopyPlan | None:
        """For a cluster that has a copy and no share. The copy is removed only once something has taken its place.

        None if there is nothing left to do there, as the copy has been purged.
        """
        spec = binding.spec
        directly = departures.is_purged_directly(spec, cluster)
        if all(departure.cluster != cluster for departure in spec.departures):
            held = CopyPlan(previous, "it is being evicted")
            return None if directly else self._with_run_state(held, binding, cluster, previous)
        if bindings.is_suspended(spec, cluster):
            return CopyPlan(previous, SUSPENDED)
        if directly or (previous is not None and removal_of(previous)) or lacks(binding, cluster):
            return CopyPlan(previous, remove=True)
        if clusters.is_away(self.fleet.cluster(cluster)):
            # Decided when it returns, which may be days later. By then this copy may be wanted again, or be the last.
            return CopyPlan(previous, "it stays until its cluster is back")
        needs_no_replacement = not spec.clusters and clusters.is_being_emptied(self.fleet.cluster(cluster))
        if needs_no_replacement or departures.replacement_applied(spec, self.fleet.copy_states(spec.resource.ref)):
            return CopyPlan(previous, remove=True)
        return CopyPlan(previous, "it stays until its replacement is applied")

    def _with_run_state(self, copy: CopyPlan, binding: Binding, cluster: str, previous: Work | None) -> CopyPlan:
        """Rule 10: a job is not created again because its Work has been deleted."""
        if copy.work is None or not (recorded := run_records.recorded_run(binding, cluster)):
            return copy
        known = previous, self.fleet.copy_states(binding.spec.resource.ref).get(cluster)
        statuses = (each.status for each in known if each)
        return copy._replace(work=run_records.with_run_state(copy.work, previous, recorded, statuses))

    def _obstacle(self, plan: BindingPlan, cluster: str, previous: Work | None) -> str:
        if plan.failure:
            return str(plan.failure)
        if (target := self.fleet.cluster(cluster)) is None or self.fleet.has_left(cluster):
            return "the cluster is not in the fleet"
        if previous is None and was_placed_before(plan.binding, target):
            return "the cluster has joined again since the Job was placed there, and a Job is not run again"
        if departures.awaits_purge(plan.binding.spec):
            return "the evicted copy must be gone first, as purgeMode is Directly"
        return ""

    async def _source(self, plan: BindingPlan, template: Object, cluster: str, previous: Work | None) -> _Source | None:
        """None if the cluster is to keep what it has until its stage comes, or until a quota has room."""
        binding = plan.binding
        progress = read_progress(binding.metadata.annotations)
        name = progress.revision_of(cluster) if progress else ""
        if plan.over_quota:
            return None if previous and not removal_of(previous) else await self._as_granted(binding, template, name)
        if progress is None:
            return _Source(template, self.fleet.override_index())
        if progress.policy:
            revision = (plan.versions or {}).get(name)
        else:
            revision = await self.fleet.revision(binding, name) if name else None
        if revision is None:
            return None
        # The overrides come from the revision. One that was edited a moment ago must not bypass the stages.
        if name == progress.target:
            return _Source(template, revision.override_index(), name)
        unchanged = previous and previous.metadata.annotations.get(wellknown.ROLLOUT_REVISION) == name
        generation = (
            revisions.generation_in(unpack(previous.spec.workload.manifests[0])) if previous and unchanged else None
        )
        old = await scaled(
            revisions.template_in(revision, template, generation), binding.spec.replicas, self.interpreters
        )
        return _Source(old, revision.override_index(), name)

    async def _as_granted(self, binding: Binding, template: Object, revision: str) -> _Source | None:
        """For a new cluster while a quota refuses the template: another's copy that no override has changed.

        If there is none, a failover sends the template all the same, as it must not be blocked.
        """
        overrides = self.fleet.override_index()
        for _, work in sorted(self.fleet.works(binding).items()):
            marks = work.metadata.annotations
            is_overridden = wellknown.APPLIED_OVERRIDES in marks or wellknown.APPLIED_CLUSTER_OVERRIDES in marks
            if not (is_overridden or removal_of(work)) and marks.get(wellknown.ROLLOUT_REVISION, "") == revision:
                # The mark is of that cluster's record. Here it would come off later, and restart the pods.
                mark = restarts.read_restarts(marks).mark
                manifest = restarts.unmarked(unpack(work.spec.workload.manifests[0]), mark)
                granted = Revision(template=manifest, overrides=[], dependencies=[])
                old = revisions.template_in(granted, template, revisions.generation_in(manifest))
                return _Source(await scaled(old, binding.spec.replicas, self.interpreters), overrides, revision)
        if revision and (stored := await self.fleet.revision(binding, revision)):
            old = await scaled(revisions.template_in(stored, template, None), binding.spec.replicas, self.interpreters)
            return _Source(old, stored.override_index(), revision)
        return _Source(template, overrides) if binding.spec.graceful_eviction_tasks and not revision else None

    async def _rescaled(self, binding: Binding, cluster: str, work: Work | None) -> Work | None:
        """The Work with the cluster's present share. It is for a waiting cluster whose revision was never stored."""
        share = next((each.replicas for each in with_surge(binding).clusters if each.name == cluster), None)
        if work is None or share is None or binding.spec.components or removal_of(work):
            return work
        manifests = [pack(await scaled(unpack(work.spec.workload.manifests[0]), share, self.interpreters))]
        if manifests == work.spec.workload.manifests:
            return work
        work = replace(work, spec=replace(work.spec, workload=Workload(manifests=manifests)))
        return works.with_annotation(work, wellknown.REVISION, str(works.revision_of(work.metadata.annotations) + 1))

    async def _in_served_version(
        self, source: _Source, template: Object, binding: Binding, cluster: str, previous: Work | None
    ) -> _Source | None:
        """The source in a version that the cluster serves. None if the cluster is to keep what it has."""
        target, own = self.fleet.cluster(cluster), source.template["apiVersion"]
        assert target is not None
        version = self.versions.version_for(source.template, target, previous)
        if version == own:
            return source
        if source.template is not template:  # the host converts only what it stores, and this is an earlier revision
            if previous and previous.metadata.annotations.get(wellknown.ROLLOUT_REVISION) == source.revision:
                return None
            raise Unconvertible(f"it does not serve {own}, and an earlier revision cannot be converted to {version}")
        converted = await self.versions.converted(template, version)
        counted = [self.interpreters.handles(each, Operation.REPLICAS) for each in (template, converted)]
        if bindings.is_divided(binding.spec) and counted == [True, False]:
            raise Unconvertible(f"it does not serve {own}, and no interpreter can set the replicas of {version}")
        return source._replace(template=converted)

    async def _render(self, source: _Source, plan: BindingPlan, cluster: str, previous: Work | None) -> Work:
        binding, target = plan.binding, self.fleet.cluster(cluster)
        assert target is not None
        share = await share_of(
            source.template, with_least_share(with_surge(binding), binding), cluster, self.interpreters
        )
        obj, annotations = apply_overrides(share, target, source.overrides)
        if previous:

            def override(template: Object) -> Object:
                return apply_overrides(template, target, source.overrides).obj

            omitted = await self.versions.defaults_to_omit(share, cluster, previous, override)
            obj = reduce(host_defaults.without_field, omitted, obj)
            annotations = annotations | host_defaults.annotations_for(omitted)
        scaling = MemberScalingPlanner(self.fleet, self.interpreters)
        if is_left_to_members(binding) and await scaling.keeps_its_count(binding, cluster, previous):
            obj = retaining(obj)
        if is_shared_on(binding.spec, cluster):
            obj = marked_as_shared(obj)
        if source.revision:
            annotations = {**annotations, wellknown.ROLLOUT_REVISION: source.revision}
        if self.config.gates.stateful_failover_injection and (state := departures.preserved_labels(binding.spec)):
            obj = with_value(obj, ("metadata", "labels"), labels_of(obj) | state)
        if binding.spec.restart_on_dependency_change or (previous and restarts.RECORD in previous.metadata.annotations):
            planner = RestartPlanner(self.fleet, self.interpreters)
            record = await planner.for_copy(obj, binding, cluster, previous, source.revision, plan.restarts)
            if text := restarts.annotation_for(record):
                obj, annotations = restarts.marked(obj, record.mark), {**annotations, restarts.RECORD: text}
        name = previous.metadata.name if previous else self.fleet.work_name(binding, cluster)
        return render_work(
            obj, binding, cluster, name, annotations=annotations, previous=previous, now=self.clock.now()
        )


def _why_held(binding: Binding, cluster: str, previous: Work | None, required: bool) -> str:
    if required:
        return ""
    if bindings.share_on(binding.spec, cluster):
        return binding.metadata.annotations.get(wellknown.HELD, "")
    # A dependency that appears late is delivered once, even to a workload that is held.
    return "no policy selects the workloads that need it" if previous and not removal_of(previous) else ""
