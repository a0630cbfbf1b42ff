"""Where an application's rollouts stand in their stages, and what their latest revision has changed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from karmadad.api.binding import Binding
from karmadad.api.objects import Object, Ref, without
from karmadad.api.policy import (
    CLUSTER_PROPAGATION_POLICY,
    PROPAGATION_POLICY,
    PropagationPolicy,
    Rollout,
    RolloutStage,
)
from karmadad.controllers.caches.policy_revisions import PolicyRevisions
from karmadad.controllers.caches.revisions import Revisions
from karmadad.core.apply import drift
from karmadad.core.apply.ownership import unmarked
from karmadad.core.render.pruning import prune
from karmadad.core.rollout.history import HistoryEntry, RolloutRecord, read_record
from karmadad.core.rollout.policy_revisions import is_staged_whole
from karmadad.core.rollout.progress import Progress, read_own_progress
from karmadad.core.rollout.revisions import Revision
from karmadad.core.rollout.stages import REST
from karmadad.core.rollout.verdict import ClusterRollout
from karmadad.errors import KarmadadError
from karmadad.query.health import BoundObject, Grade, grade_of
from karmadad.query.session import Session


class RolloutPosition(NamedTuple):
    """A rollout that can be steered: a whole policy's, or one template's."""

    ref: Ref
    rules: Rollout
    progress: Progress
    holder: PropagationPolicy | Binding  # which stores the progress
    history: Sequence[HistoryEntry] = ()  # oldest first; only a policy keeps one

    @property
    def awaits_approval(self) -> bool:
        progress = self.progress
        is_gated = any(each.name == progress.stage and each.approval for each in self.rules.stages)
        is_waiting = progress.is_under_way and progress.started_at is None
        return is_gated and is_waiting and progress.stage not in progress.approved

    @property
    def grade(self) -> Grade:
        return max(grade_of(self.progress.phase), Grade.WAITING if self.awaits_approval else Grade.HEALTHY)


class StageState(NamedTuple):
    """One stage, and its clusters."""

    rules: RolloutStage
    state: Literal["Done", "Current", "Ahead", "Undone"]
    clusters: list[ClusterRollout]


class RevisionChange(NamedTuple):
    """How one object differs between two revisions. A Secret's values are masked."""

    ref: Ref
    change: Literal["added", "changed", "removed"]
    fields: list[drift.Difference]  # `desired` is the newer value, and `live` the older
    overrides: list[str]  # the override policies that differ


def positions_of(policy: PropagationPolicy | None, objects: Iterable[BoundObject]) -> list[RolloutPosition]:
    if policy and policy.spec.rollout and is_staged_whole(policy):
        metadata = policy.metadata
        kind = PROPAGATION_POLICY if metadata.namespace else CLUSTER_PROPAGATION_POLICY
        record = read_record(metadata.annotations) or RolloutRecord()
        ref = Ref(*kind.group_kind, metadata.namespace, metadata.name)
        return [RolloutPosition(ref, policy.spec.rollout, record.as_told, policy, record.history)]
    return [
        RolloutPosition(binding.spec.resource.ref, binding.spec.rollout, progress, binding)
        for binding in (each.binding for each in objects)
        if binding.spec.rollout and (progress := read_own_progress(binding.metadata.annotations))
    ]


def stage_states(position: RolloutPosition, clusters: Sequence[ClusterRollout]) -> list[StageState]:
    """The clusters that no stage names are a last stage, if there are any."""
    progress, stages = position.progress, list(position.rules.stages)
    if progress.stage == REST or any(each.stage == REST for each in clusters):
        stages.append(RolloutStage(name=REST))
    current = next((place for place, each in enumerate(stages) if each.name == progress.stage), 0)

    def state(place: int) -> Literal["Done", "Current", "Ahead", "Undone"]:
        if not progress.is_under_way:
            return "Done" if progress.phase == "Complete" else "Undone"
        return "Done" if place < current else "Current" if place == current else "Ahead"

    return [
        StageState(rules, state(place), [each for each in clusters if each.stage == rules.name])
        for place, rules in enumerate(stages)
    ]


def compared_revisions(progress: Progress) -> tuple[str, str]:
    """The revision that clusters had before the rollout, which is empty for the first, and the one that it brings."""
    return (progress.before_good if progress.good == progress.target else progress.good), progress.target


async def read_changes(session: Session, position: RolloutPosition) -> list[RevisionChange]:
    """Between the `compared_revisions`. It needs the right to read the Secrets in which they are stored."""
    old, new = [await _read_revision(session, position, name) for name in compared_revisions(position.progress)]
    found = [RevisionChange(ref, "added", [], []) for ref in new.keys() - old.keys()]
    found += [RevisionChange(ref, "removed", [], []) for ref in old.keys() - new.keys()]
    changed = (_change(ref, old[ref], new[ref]) for ref in old.keys() & new.keys())
    return sorted([*found, *(each for each in changed if each.fields or each.overrides)], key=lambda each: each.ref)


async def _read_revision(session: Session, position: RolloutPosition, name: str) -> Mapping[Ref, Revision]:
    if not name:
        return {}
    holder, entry = position.holder, next((each for each in position.history if str(each.number) == name), None)
    if isinstance(holder, Binding):
        if revision := await Revisions(session.host).get(holder, name):
            return {position.ref: revision}
    elif entry and (versions := await PolicyRevisions(session.host).read(holder, entry)) is not None:
        return {ref: each.content for ref, each in versions.items()}
    raise KarmadadError(f"revision {name} is no longer stored")


def _change(ref: Ref, old: Revision, new: Revision) -> RevisionChange:
    before, after = _as_written(old.template), _as_written(new.template)
    # `differences` sees only what its first argument sets, so it is asked both ways.
    fields = {path: drift.Difference(path, now, was) for path, was, now in drift.differences(before, after)}
    fields |= {each.path: each for each in drift.differences(after, before)}
    overrides = {each.metadata.name for each in (*old.overrides, *new.overrides)}
    overrides -= {each.metadata.name for each in old.overrides if each in new.overrides}
    return RevisionChange(ref, "changed", [fields[path] for path in sorted(fields)], sorted(overrides))


def _as_written(template: Object) -> Object:
    """Without the marks of its claim, and without its replicas, since scaling is no rollout."""
    return without(unmarked(drift.as_stored(prune(template))), "spec", "replicas")
