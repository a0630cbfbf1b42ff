"""Rollouts of a whole policy: what its objects amount to now, and one binding's part in the revisions in use."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import names, wellknown
from karmadad.api.binding import AggregatedStatusItem, Binding, BindingSpec, Dependency
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, Ref, without
from karmadad.api.resources import SECRET
from karmadad.config import Config
from karmadad.core import bindings
from karmadad.core.apply.normal_forms import is_built_in
from karmadad.core.apply.secrets import LAST_APPLIED
from karmadad.core.completion import may_complete
from karmadad.core.matching import dependencies
from karmadad.core.rollout import revisions
from karmadad.core.rollout.history import RolloutRecord, with_target
from karmadad.core.rollout.policy_revisions import (
    ObjectVersion,
    PolicyRevision,
    changes,
    name_for_secret,
    seen_mark,
    wave_of,
)
from karmadad.core.rollout.progress import Progress, RevisionHealth, completed
from karmadad.core.rollout.projection import (
    LACKING,
    Participant,
    PolicyRollout,
    project,
    projection_of,
    shared_on,
    with_withdrawals,
)
from karmadad.core.rollout.revisions import Revision
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import Operation
from karmadad.interpret.workload import dependencies_as_overridden, with_demand
from karmadad.planner.claims import Claimed, Needs
from karmadad.planner.inputs import FleetState
from karmadad.planner.rollouts import RolloutPlanner, scaled
from karmadad.runtime.clock import Clock

_RUNS_PODS = (Operation.REPLICAS, Operation.COMPONENTS, Operation.DEPENDENCIES)


class Staged(NamedTuple):
    """One binding's part in its policy's rollout."""

    spec: BindingSpec  # with a departure for each copy that a revision withdraws
    progress: Progress
    versions: dict[str, Revision]  # by name, those that clusters have or may be given


@dataclass
class PolicyRolloutPlanner:
    """The part of the planner for policies with `rollout.scope: Policy`."""

    fleet: FleetState
    stages: RolloutPlanner
    interpreters: Interpreters
    config: Config
    clock: Clock

    async def gather(
        self,
        rollout: PolicyRollout,
        selected: Iterable[Object],
        clusters: Sequence[Cluster],
        find: Callable[[Dependency], Awaitable[Iterable[Object]]],
    ) -> dict[Ref, ObjectVersion]:
        """What a revision would hold now. `find` gives the objects of a dependency that no policy holds."""
        found: dict[Ref, ObjectVersion] = {}
        needed: list[Dependency] = []
        for template in selected:
            key, named = Ref.of(template), list[Dependency]()
            if rollout.policy.spec.propagate_deps and self.config.gates.propagate_deps and key.namespace:
                named = dependencies.within(key.namespace, await self.interpreters.dependencies(template))
                spec, overrides = bindings.new_binding(template, "").spec, self.fleet.override_index()
                needed += await dependencies_as_overridden(
                    template, named, spec, clusters, overrides, self.interpreters
                )
            found[key] = await self._version(rollout, template, named, selected=True)
        for dependency in dependencies.merged(needed):
            for template in await find(dependency):
                if Ref.of(template) not in found:
                    found[Ref.of(template)] = await self._version(rollout, template, [], selected=False)
        return found

    async def runs_already(self, live: PolicyRevision, binding_of: Callable[[Ref], Binding | None]) -> bool:
        """Whether the policy has only just gained its rollout, so that what runs is the good revision."""
        for key, version in live.items():
            binding = binding_of(key)
            if binding is None and not version.selected:
                continue
            if not (binding and await self.stages.runs_already(binding, binding.spec, version.content.template)):
                return False
        return bool(live)

    def advance(
        self,
        rollout: PolicyRollout,
        covered: Sequence[Binding],
        reported: Mapping[str, RevisionHealth],
        causes: Iterable[AggregatedStatusItem] = (),
    ) -> tuple[Progress, float | None]:
        """The new progress, and the seconds until it is due again. `reported` has the clusters that are updating."""
        rules, progress, target = (
            rollout.policy.spec.rollout,
            rollout.progress,
            rollout.revisions[rollout.progress.target],
        )
        assert rules is not None
        placed = [each for each in covered if each.spec.placement is not None]
        names = {cluster.name for each in placed for cluster in each.spec.clusters}
        if not (names or target) and progress.phase == "Progressing":
            return completed(progress), None  # there is nothing to try, and nothing to remove
        # A cluster is absent once failover has taken every workload off it, whatever configuration it still has.
        workloads = [each for each in placed if (version := target.get(each.spec.resource.ref)) and version.scalable]
        emptied = {name for each in workloads or placed for name in self.stages.absent(each, each.spec, progress)}
        absent = emptied.difference(cluster.name for each in workloads or placed for cluster in each.spec.clusters)
        is_idle = bool(progress.good and workloads) and not any(each.spec.replicas for each in workloads)

        def health(cluster: str) -> RevisionHealth:
            # Until its taint has gone, a cluster that has returned has no share of the objects that were added.
            taints = found.spec.taints if (found := self.fleet.cluster(cluster)) else ()
            is_shunned = any(each.key in wellknown.READINESS_TAINTS for each in taints)
            if is_shunned or (placed and self.stages.is_out_of_reach(placed[0].spec, cluster)):
                return RevisionHealth.UNREACHABLE
            return RevisionHealth.IDLE if is_idle else reported.get(cluster, RevisionHealth.HEALTHY)

        healths = {name: health(name) for name in sorted(names | absent)}
        progress, owner = replace(progress, absent=tuple(sorted(absent))), Ref("", "Policy", "", rollout.name)
        return self.stages.step(owner, rules, progress, healths, causes)

    async def rollout_of_dependency(self, stored: Binding, needs: Needs) -> PolicyRollout | None:
        """Of the policies that stage its workloads, it stays with the one that it has, or else takes the first."""
        staging = {progress.policy for each in needs.parents if (progress := projection_of(each))}
        if (present := projection_of(stored)) and stored.is_retained:
            staging = {present.policy}
        elif not staging:
            return None
        for name in sorted(staging, key=lambda each: (present is None or each != present.policy, each)):
            if policy := self.fleet.staging_policy(name):
                return await self.fleet.policy_rollout(policy)
        return None

    async def with_good_demand(self, rollout: PolicyRollout, stored: Binding, spec: BindingSpec) -> BindingSpec:
        """As for one object, an untried revision moves no replicas. A deleted template keeps its last scale."""
        good = rollout.revisions.get(rollout.progress.good, {}).get(spec.resource.ref)
        replicas = stored.spec.replicas if stored.is_retained and stored.metadata.uid else spec.replicas
        if good and not may_complete(spec.resource.ref.group_kind):
            spec = await with_demand(spec, good.content.template, self.interpreters)
        return replace(spec, replicas=replicas)

    async def stage(
        self,
        rollout: PolicyRollout,
        stored: Binding,
        spec: BindingSpec,
        claimed: Claimed,
        needs: Needs,
        named: list[Dependency],
    ) -> Staged:
        """`spec` has the clusters that are about to be written, and `named` the template's dependencies."""
        key = spec.resource.ref
        in_use = rollout.versions_of(key)
        latest = await self._version(rollout, claimed.template, named, selected=True)
        shared = shared_on(rollout.name, needs.required_by, needs.parents)
        if claimed.policy is None:  # an earlier policy may have left copies, which are not this one's to withdraw
            shared.update(each.name for each in spec.clusters)
        live = LACKING if claimed.retained else latest.name
        part = Participant(stored, spec, live, latest.wave, self.fleet.works(stored).keys(), shared)
        progress, withdrawn = project(rollout, part)
        if claimed.retained and stored.spec.preserve_resources_on_deletion:  # as it was when the template was deleted
            spec = replace(spec, preserve_resources_on_deletion=True)
        return Staged(
            with_withdrawals(spec, withdrawn, self.clock.now()) if withdrawn else spec,
            progress if claimed.retained else replace(progress, seen=seen_mark(claimed.template)),
            {each.name: each.content for each in (*in_use, *([] if claimed.retained else [latest]))},
        )

    async def _version(
        self, rollout: PolicyRollout, template: Object, named: list[Dependency], *, selected: bool
    ) -> ObjectVersion:
        key, handles = Ref.of(template), self.interpreters.handles
        overrides = revisions.overrides_for(template, self.fleet.override_index())
        name = revisions.name_of(await scaled(template, 1, self.interpreters), overrides)
        if may_complete(key.group_kind):  # one that is created again is to run again, so that is a change
            name = names.derived_id(name, template["metadata"].get("uid", ""))[:8]
        elif key.group_kind == SECRET.group_kind:
            name = name_for_secret(template, overrides, rollout.versions_of(key))
        runs_pods = any(handles(template, each) for each in _RUNS_PODS)
        stored = without(template, "metadata", "annotations", LAST_APPLIED)  # no member gets it, and it is large
        return ObjectVersion(
            name=name,
            content=revisions.snapshot(stored, overrides, named),
            wave=wave_of(key, runs_pods=runs_pods, is_built_in=is_built_in(template)),
            selected=selected,
            scalable=handles(template, Operation.REPLICAS) and not may_complete(key.group_kind),
        )


def without_new_revision(
    rollout: PolicyRollout, live: PolicyRevision, exists: Callable[[Ref], bool]
) -> RolloutRecord | None:
    """The record, if the host's objects amount to the target revision or to the good one. Otherwise None.

    It is no change that a job was deleted, or that an object which still `exists` has left the policy, since no
    revision would do anything about either. Nor is a hook that is staged alone.
    """

    def is_no_change(change: str, key: Ref) -> bool:
        if change == "removed":
            return may_complete(key.group_kind) or exists(key)
        return rollout.stages_alone(live[key].content.template)

    for number in (rollout.progress.target, rollout.progress.good):
        revision = rollout.revisions.get(number)
        if revision is not None and all(is_no_change(*each) for each in changes(revision, live)):
            return with_target(rollout.record, number)
    return None
