"""The planner's part that lists on a workload's binding what its copies need beside them."""

from contextlib import suppress
from dataclasses import dataclass

from karmadad.api import wellknown
from karmadad.api.binding import Binding, BindingSpec, Dependency
from karmadad.api.objects import Object
from karmadad.api.work import unpack
from karmadad.config import Config
from karmadad.core import bindings
from karmadad.core.matching import dependencies
from karmadad.core.rollout.progress import Progress
from karmadad.core.rollout.projection import (
    has_unknown_version,
)
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import InterpreterError
from karmadad.interpret.workload import dependencies_as_overridden
from karmadad.planner.inputs import ClusterScheduler, FleetState
from karmadad.planner.plan import BindingPlan, Unbindable
from karmadad.planner.rollouts import RolloutPlanner


@dataclass
class DependencyPlanner:
    """Finds the dependencies of a template, of each cluster's copy of it, and of the copies that it takes over."""

    fleet: FleetState
    scheduler: ClusterScheduler
    rollouts: RolloutPlanner
    interpreters: Interpreters
    config: Config

    async def named(self, spec: BindingSpec, template: Object) -> list[Dependency] | None:
        """None if they do not follow the workload."""
        if not (spec.propagate_deps and self.config.gates.propagate_deps):
            return None
        try:
            return dependencies.within(spec.resource.namespace, await self.interpreters.dependencies(template))
        except InterpreterError as error:
            raise Unbindable("GetDependenciesFailed", str(error)) from None

    async def inherited(self, binding: Binding, spec: BindingSpec) -> list[Dependency]:
        """What the copies of a deleted template of that name use. A new binding takes over those that could not go."""
        found: list[Dependency] = []
        for cluster, work in self.fleet.works(binding).items():
            if wellknown.DEPARTURE in work.metadata.annotations:
                with suppress(Unbindable):  # an old manifest must not keep the new template from being placed
                    used = await self.named(spec, unpack(work.spec.workload.manifests[0]))
                    found += dependencies.only_on(cluster, used or ())
        return found

    async def as_overridden(
        self,
        plan: BindingPlan,
        spec: BindingSpec,
        template: Object,
        needed: list[Dependency],
        progress: Progress | None,
    ) -> list[Dependency]:
        """What each cluster's copy needs. Under a rollout, that is for every revision which it runs or may come to."""
        targets, overrides = bindings.targets(spec), self.fleet.override_index()
        found: list[Dependency] = []
        if progress:
            versions = plan.versions or await self.rollouts.in_use(plan.binding, progress)
            if progress.policy and has_unknown_version(progress, versions):  # it may need whatever it did
                found += dependencies.dependencies_of(plan.binding)
            sources = [
                (template, needed, revision.override_index())
                if name == progress.target
                else (revision.template, revision.dependencies, revision.override_index())
                for name, revision in versions.items()
            ]
        else:
            if not bindings.footprint(plan.binding.spec).issuperset(targets):
                await self.fleet.sync_overrides(plan.since)  # a new cluster's first copy must have every override
            sources, plan.overrides = [(template, needed, overrides)], overrides.matching(template)
        members = list(filter(None, map(self.fleet.cluster, targets)))
        try:
            for source, of_source, index in sources:
                found += await dependencies_as_overridden(source, of_source, spec, members, index, self.interpreters)
        except InterpreterError as error:
            self.scheduler.abandon(spec.resource.ref)
            plan.moved = False
            raise Unbindable("GetDependenciesFailed", f"after overrides, {error}") from None
        return dependencies.merged(found)


def list_dependencies(plan: BindingPlan, needed: list[Dependency] | None, inherited: list[Dependency]) -> None:
    """One that the template has dropped stays listed until no copy runs the revision that used it."""
    if needed is None:
        plan.annotations[wellknown.DEPENDENCIES] = None
        return
    listed = dependencies.dependencies_of(plan.binding)
    kept = dependencies.still_listed([*listed, *inherited], needed, bindings.footprint(plan.binding.spec))
    if any(dependency not in needed for dependency in kept) and not plan.over_quota:
        plan.needed = needed
    if any(dependency not in listed for dependency in kept):
        plan.annotations[wellknown.DEPENDENCIES] = dependencies.annotation_for(kept)
