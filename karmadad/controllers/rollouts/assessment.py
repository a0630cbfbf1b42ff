"""How far each cluster has come with its revision of a policy, going by what the members have reported."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import Ref
from karmadad.api.resources import VOLUME_CLAIM
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.policy_rollouts import PolicyRollouts
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.propagation.planning import CachedFleet, CachedPlanner
from karmadad.controllers.propagation.retention import Retention
from karmadad.controllers.tracker import CopyPhase, CopyTracker
from karmadad.core import bindings, deletions
from karmadad.core.completion import may_complete
from karmadad.core.matching.dependencies import dependencies_of, ref_of
from karmadad.core.rollout.policy_revisions import ObjectVersion, SyncWave, is_never_withdrawn
from karmadad.core.rollout.progress import RevisionHealth
from karmadad.core.rollout.projection import AS_IT_IS, LACKING, LACKING_REASON, PolicyRollout, removal_wave, shared_on
from karmadad.core.status import item_for
from karmadad.core.works import Outcome

_WORST_FIRST = (RevisionHealth.NOT_YET, RevisionHealth.UNKNOWN, RevisionHealth.UNREACHABLE)


class Standing(NamedTuple):
    """One cluster on its revision; or what one object there contributes to that."""

    wave: SyncWave = SyncWave.OTHER_REMOVALS  # the last that may begin
    health: RevisionHealth = RevisionHealth.HEALTHY
    cause: str = ""  # why it is not healthy
    overdue_wave: SyncWave | None = None  # if only health holds `wave` back, the last that could begin without it


@dataclass
class Assessor:
    """A wave begins once the one before is applied, and removals once all that stays is healthy."""

    rollouts: PolicyRollouts
    templates: Templates
    bindings: Bindings
    requirements: Requirements
    retention: Retention
    tracker: CopyTracker
    fleet: CachedFleet
    planner: CachedPlanner

    def standings(self, rollout: PolicyRollout, clusters: Set[str], live: Set[Ref]) -> dict[str, Standing]:
        """For those of the clusters that have a revision. `live` has the objects that the policy covers now."""
        found: dict[str, list[Standing]] = {name: [] for name in clusters if rollout.revision_on(name) is not None}
        for number, revision in rollout.revisions.items():
            if not (running := [name for name in found if rollout.progress.revision_of(name) == number]):
                continue
            for key, version in revision.items():
                if self._is_awaited(rollout, key, version, live):
                    for cluster, standing in self._of_object(rollout, key, version, running):
                        found[cluster].append(standing)
            for key in self.rollouts.followers(rollout.name) - revision.keys():
                for cluster, standing in self._of_removal(rollout, key, running):
                    found[cluster].append(standing)
        return {cluster: _combined(standings) for cluster, standings in found.items()}

    def is_unplanned(self, key: Ref) -> bool:
        """Whether it is too early to tell which clusters a selected object goes to."""
        binding = self.bindings.get(key)
        is_planned = binding is not None and binding.spec.placement is not None and self.tracker.is_tracked(key)
        return not (is_planned or key in self.tracker.failing)

    def _is_awaited(self, rollout: PolicyRollout, key: Ref, version: ObjectVersion, live: Set[Ref]) -> bool:
        """Not if it has left the policy, is staged by another, or was deleted for good."""
        template, binding, projection = self.templates.get(key), self.bindings.get(key), self.rollouts.projection(key)
        if may_complete(key.group_kind):
            return key in live and bool(template and template["metadata"]["uid"] == _uid(version))
        if binding is None:
            return key in live or (template is None and rollout.restores(key) and self.retention.may_retain(key))
        if template is None and not binding.is_retained:  # it is orphaned, or is about to be retained
            return bool(binding.metadata.owner_references) and self.retention.policy_of(binding) is not None
        if key in live and version.selected:
            return True
        if wellknown.HELD in binding.metadata.annotations:
            return False
        return projection.policy == rollout.name if projection else key in live

    def _of_object(
        self, rollout: PolicyRollout, key: Ref, version: ObjectVersion, clusters: list[str]
    ) -> Iterator[tuple[str, Standing]]:
        binding = self.bindings.get(key)
        expected = set(bindings.targets(binding.spec) if binding else ())
        if not version.selected:  # its own binding may be behind its workloads'
            parents = self.requirements.of(version.content.template, None).required_by
            expected.update(cluster.name for parent in parents for cluster in parent.clusters)
        elif unplaced := self._unplaced(key, version, binding):
            yield from ((cluster, unplaced) for cluster in clusters)
        elif version.content.dependencies and self._is_behind(rollout, key, version):
            yield from ((cluster, Standing(SyncWave.CONFIGURATION, RevisionHealth.UNKNOWN)) for cluster in clusters)
        for cluster in expected.intersection(clusters):
            yield cluster, self._of_copy(rollout, key, version, binding, cluster)

    def _is_behind(self, rollout: PolicyRollout, key: Ref, version: ObjectVersion) -> bool:
        """Whether a workload's binding has yet to list this version's dependencies, so that they are not awaited."""
        projection, progress = self.rollouts.projection(key), rollout.progress
        if key in self.tracker.failing or (projection and version.name in projection.in_use):
            return False
        if version is rollout.revisions.get(progress.good, {}).get(key) or not rollout.record.pending:
            return True
        if version.content.overrides:
            return False  # they may replace a dependency, which the binding would then never list
        # The template has changed again, so the projection names this version only once a cluster is given it.
        binding = self.bindings.get(key)
        listed = set(map(ref_of, dependencies_of(binding))) if binding else set()
        return not listed.issuperset(map(ref_of, version.content.dependencies))

    def _unplaced(self, key: Ref, version: ObjectVersion, binding: Binding | None) -> Standing | None:
        """An object that is on no cluster has been tried on none, so no cluster passes."""
        if binding and binding.spec.clusters:
            return None
        scheduled = self.tracker.scheduled(key)
        if scheduled and not scheduled.succeeded:
            return Standing(SyncWave.WORKLOADS, RevisionHealth.NOT_YET, f"{key} cannot be placed: {scheduled.message}")
        if key in self.tracker.failing:
            return Standing(version.wave, RevisionHealth.NOT_YET, f"{key} cannot be placed; its events say why")
        is_planned = binding is not None and self.tracker.is_current(binding) and binding.spec.placement is not None
        return None if is_planned else Standing(version.wave, RevisionHealth.UNKNOWN)

    def _of_copy(
        self, rollout: PolicyRollout, key: Ref, version: ObjectVersion, binding: Binding | None, cluster: str
    ) -> Standing:
        copy = self.tracker.copies(key).get(cluster)
        if binding is None or copy is None or not self.tracker.is_current(binding):
            if key in self.tracker.failing:
                return Standing(version.wave, RevisionHealth.NOT_YET, f"{key} cannot be planned; its events say why")
            return Standing(version.wave, RevisionHealth.UNKNOWN)
        health = self.fleet.revision_health(key, cluster, version.name)
        if health is RevisionHealth.HEALTHY:
            if copy.work and self.planner.restarts.owes_restart(key, cluster, copy.work):  # its old pods prove nothing
                return Standing(SyncWave.WORKLOADS, RevisionHealth.NOT_YET, f"{key} is yet to restart")
            return Standing()
        state = self.tracker.state(cluster, copy)
        is_sent = copy.work and copy.work.metadata.annotations.get(wellknown.ROLLOUT_REVISION) == version.name
        is_done = bool(is_sent) and state.applied
        if is_done and key.group_kind == VOLUME_CLAIM.group_kind:
            return Standing()  # it may be bound only once a pod uses it, and then the pod's health tells
        if not rollout.progress.is_updating(cluster):  # no object that fails may keep the others from being rolled back
            is_late = copy.problem in ("", LACKING_REASON) or copy.phase is CopyPhase.WAITING
            is_stuck = not is_late and self._is_due(key, cluster, version)
            is_done = is_done or is_stuck or (bool(is_sent) and state.outcome is Outcome.FAILED)
        item = item_for(state)
        is_waiting = not self._is_due(key, cluster, version) or copy.phase is CopyPhase.WAITING
        cause = "" if is_waiting else f"{key}: {item.applied_message or item.reason or 'it is not healthy'}"
        if not (is_sent or cause) and rollout.has_reached(cluster, version.wave):
            health = RevisionHealth.UNKNOWN  # its turn has come, and the delay is ours
        # A workload that was refused still runs its other version, which may need all that is to be removed.
        is_in_place = (is_sent and state.applied) or (is_done and version.wave < SyncWave.WORKLOADS)
        overdue_wave = SyncWave.OTHER_REMOVALS if is_in_place else None
        return Standing(SyncWave.WORKLOADS if is_done else version.wave, health, cause, overdue_wave)

    def _is_due(self, key: Ref, cluster: str, version: ObjectVersion) -> bool:
        projection = self.rollouts.projection(key)
        return key in self.tracker.failing or (
            projection is not None and projection.revision_of(cluster) == version.name
        )

    def _of_removal(self, rollout: PolicyRollout, key: Ref, clusters: list[str]) -> Iterator[tuple[str, Standing]]:
        binding, projection = self.bindings.get(key), self.rollouts.projection(key)
        if not (binding and projection) or is_never_withdrawn(key):
            return
        if wellknown.HELD in binding.metadata.annotations or binding.metadata.deletion_timestamp:
            return
        spec, wave = binding.spec, removal_wave(rollout, binding)
        stays: Set[str] = set()
        if not binding.is_retained:
            if projection.good == AS_IT_IS or not binding.metadata.owner_references:
                return
            parents = filter(None, (self.bindings.named(each.namespace, each.name) for each in spec.required_by))
            stays = shared_on(rollout.name, spec.required_by, parents)
        withdrawn = {each.cluster for each in spec.departures if each.withdrawn}
        for cluster in bindings.footprint(spec).intersection(clusters) - stays:
            if cluster in deletions.held_on(binding):  # it waits for an operator, as a paused cluster does
                yield cluster, Standing(wave, RevisionHealth.UNREACHABLE, f"{key}: {deletions.HELD_REASON}")
            elif cluster in withdrawn or projection.revision_of(cluster) not in (LACKING, AS_IT_IS):
                cause = f"{key} is yet to be removed" if cluster in withdrawn else ""
                yield cluster, Standing(wave, RevisionHealth.NOT_YET, cause)


def _combined(standings: list[Standing]) -> Standing:
    """A removal that is held counts before the removals that wait behind it."""
    ailing = sorted((each for each in standings if each.health in _WORST_FIRST), key=lambda each: each.wave)
    if not ailing:
        return Standing()
    first = [each for each in ailing if each.wave == ailing[0].wave]
    health = min((each.health for each in first), key=_WORST_FIRST.index)
    causes = (each.cause for each in ailing if each.cause)
    cause = min((each.cause for each in first if each.cause), default=next(causes, ""))
    overdue_wave = min(each.overdue_wave or each.wave for each in ailing)
    return Standing(ailing[0].wave, health, cause, overdue_wave if overdue_wave > ailing[0].wave else None)


def _uid(version: ObjectVersion) -> str:
    return str(version.content.template["metadata"].get("uid"))
