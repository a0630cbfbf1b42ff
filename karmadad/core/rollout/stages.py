"""Moves a rollout on as far as the clusters' health allows."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api.cluster import Cluster
from karmadad.api.policy import Rollout, RolloutStage
from karmadad.core.rollout.progress import Progress, completed, rolled_back
from karmadad.core.selectors import cluster_matches

REST = "(rest)"  # the last stage, of the clusters that no other matches


class Standing(Enum):
    """How one cluster is doing on the target revision."""

    HEALTHY = auto()  # and the report is about that revision
    NOT_YET = auto()
    UNREACHABLE = auto()  # or suspended or paused: in any case it cannot be given the revision
    UNKNOWN = auto()  # this process has not heard from it yet


class Stage(NamedTuple):
    rules: RolloutStage
    clusters: list[str]


class Step(NamedTuple):
    progress: Progress
    due: datetime | None = None  # when the passing of time alone changes something


def stages_of(rollout: Rollout, clusters: Iterable[Cluster]) -> list[Stage]:
    """A cluster belongs to the first stage that matches it."""
    stages = [Stage(rules, []) for rules in (*rollout.stages, RolloutStage(name=REST))]
    for cluster in sorted(clusters, key=lambda each: each.metadata.name):
        first = next(stage for stage in stages if cluster_matches(stage.rules.clusters, cluster))
        first.clusters.append(cluster.metadata.name)
    return stages


def advance(
    progress: Progress, rollout: Rollout, stages: Sequence[Stage], standings: Mapping[str, Standing], now: datetime
) -> Step:
    if progress.phase != "Progressing":
        return Step(progress)
    # If the policy no longer has the present stage, the rollout starts over, and passes quickly where it has been.
    position = next((index for index, stage in enumerate(stages) if stage.rules.name == progress.stage), 0)
    if not progress.good:  # a cluster that joins a stage which has passed has no other revision to get
        passed = [name for stage in stages[:position] for name in stage.clusters if name not in progress.skipped]
        progress = _admitting(progress, passed)
    if progress.started_at is None:  # the wait for an approval can outlast the health of the stages before
        ailing = (index for index in range(position) if _has_relapsed(progress, stages[index], standings))
        position = next(ailing, position)
    for stage in stages[position:]:
        clusters = [name for name in stage.clusters if name not in progress.skipped]
        lost = set(progress.stage_clusters).difference(progress.skipped) if progress.stage == stage.rules.name else ()
        if lost and not clusters:
            return _held(progress, sorted(lost))
        if not clusters:
            continue
        if progress.stage != stage.rules.name:
            progress = replace(
                progress, stage=stage.rules.name, started_at=None, healthy_since=None, was_healthy=False, stalled=False
            )
        step, done = _work_on(
            replace(progress, stage_clusters=tuple(clusters)), rollout, Stage(stage.rules, clusters), standings, now
        )
        if not done:
            return step
        progress = step.progress
    # With nothing placed there has been no trial, so the revision is not known to be good.
    return Step(completed(progress) if any(stage.clusters for stage in stages) else progress)


def _has_relapsed(progress: Progress, stage: Stage, standings: Mapping[str, Standing]) -> bool:
    watched = (name for name in stage.clusters if progress.is_updating(name) and name not in progress.skipped)
    return any(standings[name] is Standing.NOT_YET for name in watched)


def _held(progress: Progress, by: Sequence[str]) -> Step:
    who = ", ".join(by)
    message = f"Stage {progress.stage} is held by {who}, which cannot be updated. Wait for that, or skip it."
    return Step(replace(progress, stalled=True, healthy_since=None, message=message))


def _work_on(
    progress: Progress, rollout: Rollout, stage: Stage, standings: Mapping[str, Standing], now: datetime
) -> tuple[Step, bool]:
    rules, title = stage.rules, f"Stage {stage.rules.name}"
    if progress.started_at is None and rules.approval and rules.name not in progress.approved:
        message = f"{title} waits for approval of revision {progress.target}."
        return Step(replace(progress, stalled=False, message=message)), False
    progress = replace(progress, started_at=progress.started_at or now)

    updated = [name for name in stage.clusters if progress.revision_of(name) == progress.target]
    unfinished = [name for name in updated if standings[name] is not Standing.HEALTHY]
    waiting = [name for name in stage.clusters if name not in updated]
    if not (unfinished or waiting):
        return _soak(progress, stage, now)
    if not waiting and all(standings[name] is Standing.UNKNOWN for name in unfinished):
        return Step(progress), False  # after a restart, the soak goes on from where it was

    reachable = [name for name in waiting if standings[name] is not Standing.UNREACHABLE]
    admitted = reachable[: max(0, rules.max_concurrent - len(unfinished))] if rules.max_concurrent else reachable
    progress = replace(_admitting(progress, admitted), healthy_since=None)
    working = sorted([*admitted, *(name for name in unfinished if standings[name] is not Standing.UNREACHABLE)])
    if not working:
        return _held(progress, [name for name in stage.clusters if standings[name] is Standing.UNREACHABLE]), False
    if progress.stalled:
        progress = replace(progress, stalled=False, started_at=now, was_healthy=False)

    assert progress.started_at is not None
    allowed = rollout.progress_deadline_seconds + (rules.soak_seconds if progress.was_healthy else 0)
    deadline = progress.started_at + timedelta(seconds=allowed)
    late = [name for name in unfinished if standings[name] is Standing.NOT_YET]
    if now < deadline or not late:
        message = f"{title} is updating {', '.join(working)} to revision {progress.target}."
        return Step(replace(progress, message=message), deadline if now < deadline else None), False
    why = f"{title} failed: {', '.join(late)} did not become healthy within {rollout.progress_deadline_seconds}s."
    if rollout.on_failure == "Rollback" and progress.good:
        return Step(rolled_back(progress, why)), False
    return Step(replace(progress, phase="Failed", message=f"{why} The rollout is paused.")), False


def _soak(progress: Progress, stage: Stage, now: datetime) -> tuple[Step, bool]:
    since = progress.healthy_since or now
    ends = since + timedelta(seconds=stage.rules.soak_seconds)
    message = f"Stage {stage.rules.name} is healthy, and soaks for {stage.rules.soak_seconds}s."
    soaking = replace(progress, healthy_since=since, was_healthy=True, stalled=False, message=message)
    return Step(soaking, ends), now >= ends


def _admitting(progress: Progress, clusters: Sequence[str]) -> Progress:
    return replace(progress, revisions=progress.revisions | dict.fromkeys(clusters, progress.target))
