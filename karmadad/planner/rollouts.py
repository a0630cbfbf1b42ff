"""Staged rollouts: decides, before the binding is written, which revision each of its clusters is to run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import anyio
from msgspec.structs import replace

from karmadad.api.binding import AggregatedStatusItem, Binding, BindingSpec, Dependency
from karmadad.api.objects import Object, Ref, without
from karmadad.api.override import OverridePolicy
from karmadad.api.policy import Rollout
from karmadad.config import Config
from karmadad.core import bindings, restarts
from karmadad.core.clusters import unready_reason
from karmadad.core.failover.failback import awaited_clusters
from karmadad.core.matching.claims import user_digest
from karmadad.core.member_autoscaling import is_left_to_members, retaining, with_least_share
from karmadad.core.overrides.apply import OverrideError, apply_overrides
from karmadad.core.render.rendering import render_work
from karmadad.core.rollout import revisions, stages
from karmadad.core.rollout.progress import Progress, RevisionHealth, begun, completed, read_own_progress
from karmadad.core.rollout.revisions import Revision
from karmadad.core.rollout.verdict import with_causes
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import Operation
from karmadad.interpret.workload import share_of, with_demand
from karmadad.planner.inputs import FleetState
from karmadad.runtime.clock import Clock

_RECHECK = 1.0  # seconds, while a cluster has yet to report on its copy or on its new share


@dataclass
class RolloutPlanner:
    """The part of the planner that stores a rollout's revisions and moves it from stage to stage."""

    fleet: FleetState
    interpreters: Interpreters
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self._watched_since: datetime | None = None  # no deadline counts from before this process was leading
        self._unheard_since: dict[tuple[Ref, str], datetime] = {}  # by template and cluster

    async def begin(
        self, binding: Binding, spec: BindingSpec, template: Object, needed: list[Dependency], mark: str = ""
    ) -> Progress:
        """The progress with the template's present revision as its target. That revision is stored by then.

        `mark` stands for the configuration that its pods are to restart for.
        """
        stored, marked = read_own_progress(binding.metadata.annotations), restarts.marked(template, mark)
        name, overrides = await self._identify(marked)
        if stored is None or name != stored.target:
            # An edit and an override that were applied together are one revision.
            await self.fleet.sync_overrides(anyio.current_time())
            name, overrides = await self._identify(marked)
        if stored is None or name != stored.target or await self.fleet.revision(binding, name) is None:
            await self.fleet.save_revision(binding, name, revisions.snapshot(template, overrides, needed))
        progress = begun(stored, name)
        return completed(progress) if stored is None and await self.runs_already(binding, spec, template) else progress

    async def in_use(self, binding: Binding, progress: Progress) -> dict[str, Revision]:
        """By name, the target and the earlier revisions that clusters run, or may be returned to."""
        names = sorted(progress.in_use | {progress.target})
        return {name: revision for name in names if (revision := await self.fleet.revision(binding, name))}

    async def with_good_demand(self, binding: Binding, spec: BindingSpec, progress: Progress) -> BindingSpec:
        """Schedules by the last good revision's resource requests, so that an untried revision moves no replicas."""
        good = await self.fleet.revision(binding, progress.good) if progress.good not in ("", progress.target) else None
        if good is None:
            return spec
        return replace(await with_demand(spec, good.template, self.interpreters), replicas=spec.replicas)

    async def advance(
        self, binding: Binding, spec: BindingSpec, template: Object, progress: Progress
    ) -> tuple[Progress, float | None]:
        """The new progress, and the seconds until it is due again. `spec` has the clusters about to be written."""
        assert spec.rollout is not None
        progress = replace(progress, absent=self.absent(binding, spec, progress))
        names = [*bindings.targets(spec), *progress.absent]
        healths = {name: self._revision_health(spec, name, progress.target) for name in names}
        if progress.phase == "Progressing":
            # A first deployment has no revision to protect, and must not be kept from the members.
            idle = bool(progress.good) and await self._is_scaled_to_zero(spec, template)
            for target in spec.clusters:
                if healths[target.name].can_try and (idle or target not in binding.spec.clusters):
                    healths[target.name] = RevisionHealth.IDLE if idle else RevisionHealth.RESCALED
        progress, delay = self.step(
            spec.resource.ref, spec.rollout, progress, healths, binding.status.aggregated_status
        )
        return replace(progress.as_announced(), seen=user_digest(template)), delay

    def step(
        self,
        owner: Ref,
        rollout: Rollout,
        progress: Progress,
        healths: Mapping[str, RevisionHealth],
        reported: Iterable[AggregatedStatusItem],
    ) -> tuple[Progress, float | None]:
        """For one template or a whole policy. `healths` has all its clusters, and `reported` says why they ail."""
        now = self.clock.precise()
        self._watched_since = self._watched_since or now
        progress = self._with_renewed_deadlines(owner, rollout, progress, healths, now)
        plan = stages.stages_of(rollout, filter(None, map(self.fleet.cluster, healths)))
        before = progress
        progress, due = stages.advance(progress, rollout, plan, healths, now, self._watched_since)
        if before.phase == "Progressing" and progress.phase in ("Failed", "RolledBack"):
            trying = (each for each in reported if before.is_updating(each.cluster_name))
            progress = with_causes(progress, trying)
        unheard = {RevisionHealth.UNKNOWN, RevisionHealth.RESCALED}.intersection(
            health for name, health in healths.items() if name not in before.absent
        )
        if progress.phase == "Progressing" and unheard:
            delay: float | None = _RECHECK
        elif progress.phase == "Progressing" and progress.stalled:
            delay = self.config.health.interval
        else:
            delay = max(0.01, (due - now).total_seconds()) if due else None
        return progress, delay

    def _with_renewed_deadlines(
        self, owner: Ref, rollout: Rollout, progress: Progress, healths: Mapping[str, RevisionHealth], now: datetime
    ) -> Progress:
        """A cluster that we could not hear for a while gets its whole deadline, as it may only now get the revision."""
        a_while = timedelta(seconds=min(self.config.health.interval, rollout.progress_deadline_seconds / 2))
        for name, health in healths.items():
            key = owner, name
            if health is RevisionHealth.UNKNOWN and progress.phase == "Progressing":
                self._unheard_since.setdefault(key, now)
            elif now - self._unheard_since.pop(key, now) > a_while and health is RevisionHealth.NOT_YET:
                progress = replace(progress, trials=without(progress.trials, name))
        return progress

    async def _identify(self, template: Object) -> tuple[str, list[OverridePolicy]]:
        overrides = revisions.overrides_for(template, self.fleet.override_index())
        return revisions.name_of(await scaled(template, 1, self.interpreters), overrides), overrides

    async def _is_scaled_to_zero(self, spec: BindingSpec, template: Object) -> bool:
        return not (spec.replicas or spec.components) and await scaled(template, 1, self.interpreters) != template

    def absent(self, binding: Binding, spec: BindingSpec, progress: Progress) -> tuple[str, ...]:
        returning = awaited_clusters(binding)
        found = filter(None, map(self.fleet.cluster, stages.emptied_clusters(progress, spec, returning)))
        clusters = {cluster.metadata.name: cluster for cluster in found}
        silent = {name for name, cluster in clusters.items() if unready_reason(cluster)}
        return stages.absent_clusters(progress, spec, clusters, silent=silent, returning=returning)

    async def runs_already(self, binding: Binding, spec: BindingSpec, template: Object) -> bool:
        """Whether every copy is the present revision, as when a policy gains a rollout and nothing else changes."""
        known, targets = self.fleet.works(binding), bindings.targets(binding.spec)
        for name in targets:
            work, cluster = known.get(name), self.fleet.cluster(name)
            if work is None or cluster is None:
                return False
            try:
                share = await share_of(template, with_least_share(binding.spec, binding), name, self.interpreters)
                obj, _ = apply_overrides(share, cluster, self.fleet.override_index())
            except OverrideError:
                return False
            obj = retaining(obj) if is_left_to_members(binding) else obj
            obj = restarts.marked(obj, restarts.read_restarts(work.metadata.annotations).mark)
            fresh = render_work(
                obj, binding, name, work.metadata.name, annotations={}, previous=work, now=self.clock.now()
            )
            if fresh.spec.workload != work.spec.workload:
                return False
        return bool(targets)

    def is_out_of_reach(self, spec: BindingSpec, cluster: str) -> bool:
        is_held = self.fleet.is_paused(cluster) or bindings.is_suspended(spec, cluster)
        return is_held or bool(unready_reason(self.fleet.cluster(cluster)))

    def _revision_health(self, spec: BindingSpec, cluster: str, target: str) -> RevisionHealth:
        if self.is_out_of_reach(spec, cluster):
            return RevisionHealth.UNREACHABLE
        return self.fleet.revision_health(spec.resource.ref, cluster, target)


async def scaled(template: Object, replicas: int, interpreters: Interpreters) -> Object:
    """The template with that many replicas. One that has none, or is a Job, stays as it is."""
    scalable = interpreters.handles(template, Operation.REPLICAS) and not bindings.runs_once(Ref.of(template))
    return await interpreters.revise_replicas(template, replicas) if scalable else template
