"""Where a rollout stands. It is an annotation of the binding, and so is stored before any cluster acts on it."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Literal

import msgspec
from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.meta import Model, read_annotation
from karmadad.errors import KarmadadError

FLAPPING = 3  # after it has turned unhealthy this often, a cluster gets no new deadline


class RevisionHealth(Enum):
    """How one cluster is doing on the target revision."""

    HEALTHY = auto()  # by a status that is about the target revision
    NOT_YET = auto()
    UNREACHABLE = auto()  # or suspended or paused: in any case it cannot be given the revision
    UNKNOWN = auto()  # this process has not heard from it yet
    RESCALED = auto()  # its share is changing, so its last report says nothing of the new one
    IDLE = auto()  # it has no replicas, so its health says nothing about the revision

    @property
    def can_try(self) -> bool:
        return self not in (RevisionHealth.UNREACHABLE, RevisionHealth.IDLE)


class Trial(Model, frozen=True, kw_only=True):
    """One cluster's health since it got the target revision. It is stored as part of `Progress`."""

    began_at: datetime
    ailing_since: datetime | None = None  # when it got the revision or turned unhealthy; None while healthy
    relapses: int = 0  # how often it has turned unhealthy, other than by scaling


def updated_trial(trial: Trial | None, health: RevisionHealth, now: datetime) -> Trial:
    trial = trial or Trial(began_at=now, ailing_since=now)
    if health is RevisionHealth.HEALTHY:
        return replace(trial, ailing_since=None)
    if health is RevisionHealth.UNKNOWN or trial.ailing_since:
        return trial
    return replace(trial, ailing_since=now, relapses=trial.relapses + (health is RevisionHealth.NOT_YET))


def expiry(trial: Trial, deadline: int, soak: int, watched_since: datetime | None) -> datetime:
    """When an unhealthy cluster fails its stage. The deadline restarts with each relapse, unless the cluster flaps."""
    assert trial.ailing_since is not None
    # The revision may not have reached the cluster before the last daemon stopped.
    ends = max(trial.ailing_since, watched_since or trial.ailing_since) + timedelta(seconds=deadline)
    return min(ends, trial.began_at + timedelta(seconds=deadline + soak)) if trial.relapses >= FLAPPING else ends


Phase = Literal["Progressing", "Paused", "Failed", "RolledBack", "Complete"]


class CannotSteer(KarmadadError):
    """An operator's command, such as approve or undo, does not apply in the rollout's present phase."""


class Progress(Model, frozen=True, kw_only=True):
    """The state of one template's rollout. Its field names are stored, so they cannot be renamed."""

    target: str  # the revision that the template and its overrides now amount to
    phase: Phase = "Progressing"
    good: str = ""  # the last one that went through every stage; empty if none has
    before_good: str = ""  # what `undo` returns to once the rollout is complete
    revisions: dict[str, str] = {}  # noqa: RUF012 - by cluster, for those that are not on the good revision
    stage: str = ""  # the name of the present one; empty before the first
    stage_clusters: tuple[str, ...] = ()  # as they last were, so that a stage that loses them all does not pass
    started_at: datetime | None = None  # the stage's; None until it may start
    healthy_since: datetime | None = None
    trials: dict[str, Trial] = {}  # noqa: RUF012 - of the stage's updated clusters that are reachable and have replicas
    stalled: bool = False  # the stage waits only for clusters that are unreachable or have no replicas
    absent: tuple[str, ...] = ()  # clusters that failover has emptied; they block their stages, in later rollouts too
    approved: tuple[str, ...] = ()  # stages
    skipped: tuple[str, ...] = ()  # clusters
    message: str = ""
    announced: str = ""  # the phase that the daemon last saw, so an operator's change of phase gets an event
    seen: str = ""  # the digest of the template that the daemon last saw
    policy: str = ""  # on a binding: the policy whose rollout this is derived from, and which alone can be steered

    def revision_of(self, cluster: str) -> str:
        """Empty if the cluster is to stay with whatever it has, which may be nothing."""
        return self.revisions.get(cluster, self.good)

    @property
    def in_use(self) -> set[str]:
        """The revisions that some cluster runs, or may be given at any moment."""
        return {self.target, self.good, *self.revisions.values()} - {""}

    @property
    def is_under_way(self) -> bool:
        return self.phase in ("Progressing", "Paused", "Failed")

    def as_announced(self) -> "Progress":
        return replace(self, announced=self.phase)

    def is_updating(self, cluster: str) -> bool:
        """Whether the cluster runs the revision that is being rolled out."""
        return self.is_under_way and self.revisions.get(cluster) == self.target


def read_progress(annotations: Mapping[str, str]) -> Progress | None:
    return read_annotation(annotations, wellknown.ROLLOUT, Progress)


def read_own_progress(annotations: Mapping[str, str]) -> Progress | None:
    """None also for an object that only takes part in its policy's rollout."""
    progress = read_progress(annotations)
    return None if progress is None or progress.policy else progress


def annotation_for(progress: Progress) -> str:
    return msgspec.json.encode(progress, order="deterministic").decode()


def begun(progress: Progress | None, target: str) -> Progress:
    """A newer change starts again from the first stage. Each cluster keeps what it has until its turn."""
    if progress is None:
        return Progress(target=target)
    if target == progress.target:
        return progress
    fresh = replace(_between_rollouts(progress), target=target, revisions=progress.revisions)
    if target == progress.good:
        return completed(fresh)
    return paused(fresh) if progress.phase == "Paused" else fresh


def completed(progress: Progress) -> Progress:
    before = progress.before_good if progress.good == progress.target else progress.good
    message = f"Revision {progress.target} is on every cluster."
    return replace(
        _between_rollouts(progress), phase="Complete", good=progress.target, before_good=before, message=message
    )


def rolled_back(progress: Progress, why: str) -> Progress:
    message = f"{why} Every cluster is back on revision {progress.good}."
    return replace(_between_rollouts(progress), phase="RolledBack", message=message)


def approved(progress: Progress, stage: str = "") -> Progress:
    """Approves a stage for this revision: by default the one that is waiting."""
    _require(progress.is_under_way, "no rollout is under way")
    _require(stage or (progress.stage and progress.started_at is None), "no stage is waiting for approval")
    return replace(progress, approved=_adding(progress.approved, [stage or progress.stage]))


def paused(progress: Progress) -> Progress:
    _require(progress.phase in ("Progressing", "Paused"), "no rollout is progressing")
    return replace(progress, phase="Paused", message="Paused by an operator.")


def resumed(progress: Progress) -> Progress:
    """Goes on with a new deadline and soak. After a rollback, it tries the same revision again from the start."""
    _require(progress.phase in ("Paused", "Failed", "RolledBack"), "the rollout is not paused")
    return replace(progress, phase="Progressing", trials={}, healthy_since=None, message="")


def skipping(progress: Progress, clusters: Iterable[str]) -> Progress:
    """The stages stop waiting for these clusters, which get the revision when the last stage is done."""
    _require(progress.is_under_way, "no rollout is under way")
    return replace(progress, skipped=_adding(progress.skipped, clusters))


def undone(progress: Progress) -> Progress:
    """Returns every cluster to the last good revision, or if that is the present one, to the one before it."""
    if progress.phase == "Complete":
        progress = replace(progress, good=progress.before_good, before_good="")
    _require(progress.phase != "RolledBack", "it is rolled back already")
    _require(progress.good, "there is no earlier revision to return to")
    return rolled_back(progress, "Undone by an operator.")


def event_reason(old: Progress | None, new: Progress) -> str:
    """The reason of the event to record when `new` replaces `old`, or "" if there is none."""
    if old is None or (old.target, old.announced) != (new.target, new.phase):
        if new.phase != "Progressing":
            return "RolloutCompleted" if new.phase == "Complete" else f"Rollout{new.phase}"
        return "RolloutResumed" if old and old.target == new.target else "RolloutStarted"
    return "RolloutStageStarted" if new.started_at and (new.stage != old.stage or old.started_at is None) else ""


def _between_rollouts(progress: Progress) -> Progress:
    return Progress(
        target=progress.target,
        good=progress.good,
        before_good=progress.before_good,
        absent=progress.absent,
        seen=progress.seen,
    )


def _adding(names: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({*names, *more}))


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise CannotSteer(problem)
