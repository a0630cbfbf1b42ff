"""Steers a staged rollout by editing the progress that its binding or its policy records."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from karmadad.api import wellknown
from karmadad.api.objects import Ref
from karmadad.core.bindings import resource_of, targets
from karmadad.core.rollout.history import record_annotation, returned, with_progress
from karmadad.core.rollout.progress import (
    CannotSteer,
    Progress,
    annotation_for,
    approved,
    paused,
    resumed,
    skipping,
    undone,
)
from karmadad.errors import KarmadadError
from karmadad.kube.errors import Conflict
from karmadad.query.kinds import Wanted
from karmadad.query.policy_rollout import covered_bindings, find_policy, read_staged_policy
from karmadad.query.rollout import read_stored_progress
from karmadad.query.session import Session
from karmadad.util.text import suggestion

RolloutAction = Literal["approve", "pause", "resume", "skip", "undo"]


class SteeredRollout(NamedTuple):
    """The template or policy, and the revision that an action applied to."""

    ref: Ref
    revision: str
    returned_to: str = ""  # after a policy's undo


def possible_actions(progress: Progress) -> list[RolloutAction]:
    """Those that would not be refused in the rollout's present phase."""
    possible: list[RolloutAction] = []
    for action, change in _changes("", ()).items():
        with suppress(CannotSteer):
            change(progress)
            possible.append(action)
    return possible


def _changes(stage: str, clusters: Sequence[str]) -> dict[RolloutAction, Callable[[Progress], Progress]]:
    return {
        "approve": lambda progress: approved(progress, stage),
        "pause": paused,
        "resume": resumed,
        "skip": lambda progress: skipping(progress, clusters),
        "undo": undone,
    }


async def steer_rollout(
    session: Session,
    wanted: Wanted,
    action: RolloutAction,
    *,
    namespace: str = "",
    stage: str = "",
    clusters: Sequence[str] = (),
    to_revision: int | None = None,
    expected: str = "",
    dry_run: bool = False,
) -> SteeredRollout:
    """`stage` is what to approve, if not the stage that waits. `clusters` are those to skip.

    `to_revision` is where to undo a policy's rollout to. With `expected`, no other revision than that is acted on.
    """
    changes = _changes(stage, clusters)
    if policy := await find_policy(session, wanted, namespace):
        return await _steer_policy(session, policy, changes[action], stage, clusters, to_revision, expected, dry_run)
    _, key = await session.resolve(wanted, namespace)
    binding, progress = await read_stored_progress(session, key)
    if to_revision is not None:
        raise KarmadadError(f"{key} keeps no numbered revisions; only a policy with rollout.scope: Policy does")
    stages = [each.name for each in binding.spec.rollout.stages] if binding.spec.rollout else []
    _check_names("cluster", clusters, sorted({*targets(binding.spec), *progress.stage_clusters, *progress.absent}))
    _check_names("stage", [stage] if stage else [], stages)
    revision = expected or progress.target
    while True:
        _check_revision(key, progress, revision)
        try:
            annotations = {wellknown.ROLLOUT: annotation_for(changes[action](progress))}
        except CannotSteer as error:
            raise KarmadadError(f"{key}: {error}") from None
        metadata = binding.metadata
        patch = {"metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}}
        try:
            if not dry_run:
                await session.host.patch(resource_of(binding), metadata.namespace, metadata.name, patch)
            return SteeredRollout(key, revision)
        except Conflict:
            binding, progress = await read_stored_progress(session, key)


async def _steer_policy(
    session: Session,
    key: Ref,
    change: Callable[[Progress], Progress],
    stage: str,
    clusters: Sequence[str],
    to_revision: int | None,
    expected: str,
    dry_run: bool,
) -> SteeredRollout:
    resource, policy, record = await read_staged_policy(session, key)
    assert policy.spec.rollout is not None
    progress, revision = record.progress, expected or record.progress.target
    if not record.history:
        raise KarmadadError(f"{key} has no revision yet")
    _check_names("stage", [stage] if stage else [], [each.name for each in policy.spec.rollout.stages])
    if clusters:
        placed = {each.name for binding, _ in await covered_bindings(session, policy) for each in binding.spec.clusters}
        _check_names("cluster", clusters, sorted({*placed, *progress.stage_clusters, *progress.absent}))
    while True:
        _check_revision(key, record.progress, revision)
        try:
            steered = (
                returned(record, to_revision) if change is undone else with_progress(record, change(record.progress))
            )
        except CannotSteer as error:
            raise KarmadadError(f"{key}: {error}") from None
        annotations = {wellknown.ROLLOUT: record_annotation(steered)}
        patch = {"metadata": {"resourceVersion": policy.metadata.resource_version, "annotations": annotations}}
        try:
            if not dry_run:
                await session.host.patch(resource, key.namespace, key.name, patch)
            return SteeredRollout(key, revision, steered.progress.good if change is undone else "")
        except Conflict:
            resource, policy, record = await read_staged_policy(session, key)


def _check_revision(key: Ref, progress: Progress, revision: str) -> None:
    if progress.target != revision:
        raise KarmadadError(f"{key} has just changed to a newer revision; look at that one first")


def _check_names(what: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise KarmadadError(f'the rollout has no {what} "{name}"; {suggestion(name, known)}')
