"""Where a whole policy's rollout stands, and the revisions that it has had. It is an annotation of the policy."""

from collections.abc import Container, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.meta import Model, read_annotation
from karmadad.api.names import derived_id
from karmadad.api.objects import Ref
from karmadad.core.rollout.progress import CannotSteer, Phase, Progress, begun, completed, rolled_back, undone
from karmadad.util.text import truncated

SETTLING = "The policy's objects have changed, and become a revision once they have settled."

# Annotations share 256 KiB, so an entry names only so many changes.
_NAMED_CHANGES = 12
_MAX_CHANGE = 120


class HistoryEntry(Model, frozen=True, kw_only=True):
    """One revision of a policy. Its content is in Secrets."""

    number: int
    digest: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{1,64}$")]  # of the content, which is found by it
    parts: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1  # how many Secrets it takes
    created_at: Annotated[datetime, msgspec.Meta(tz=True)]
    outcome: Phase | Literal["Superseded"] = "Progressing"
    changes: tuple[str, ...] = ()  # from the revision before it, such as "changed Deployment shop/web"
    more_changes: int = 0
    deleted: tuple[str, ...] = ()  # the ids of its objects that were deleted under another policy

    def is_deleted(self, key: Ref) -> bool:
        return bool(self.deleted) and _id_of(key) in self.deleted


class RolloutRecord(Model, frozen=True, kw_only=True):
    """Its field names are stored, so they cannot be renamed. `progress` names revisions by their numbers."""

    progress: Progress = Progress(target="")
    history: tuple[HistoryEntry, ...] = ()  # oldest first
    pending: str = ""  # why the host's objects are not the target revision; SETTLING, or else a problem
    restored: str = ""  # the revision that an operator has returned to, whose deleted objects are to be made again
    sequence: int = 0  # the daemon raises it with each change, so that an old copy of the record can be told apart

    def entry(self, revision: str) -> HistoryEntry | None:
        return next((each for each in self.history if str(each.number) == revision), None)

    @property
    def in_use(self) -> dict[str, HistoryEntry]:
        """By number, the revisions that some cluster runs, or may be given at any moment."""
        numbers = self.progress.in_use
        return {str(each.number): each for each in self.history if str(each.number) in numbers}

    @property
    def is_blocked(self) -> bool:
        """Whether the latest changes cannot become a revision."""
        return self.pending not in ("", SETTLING)

    @property
    def as_told(self) -> Progress:
        """The progress for operators, to whom changes that cannot become a revision are a failed rollout."""
        if self.is_blocked:
            return Progress(target="", phase="Failed", announced="Failed", message=self.pending)
        return self.progress


def read_record(annotations: Mapping[str, str]) -> RolloutRecord | None:
    return read_annotation(annotations, wellknown.ROLLOUT, RolloutRecord)


def record_annotation(record: RolloutRecord) -> str:
    return msgspec.json.encode(record, order="deterministic").decode()


def with_revision(
    record: RolloutRecord, digest: str, parts: int, changes: Sequence[tuple[str, Ref]], now: datetime
) -> RolloutRecord:
    """Adds a revision, and starts to roll it out."""
    entry = HistoryEntry(
        number=max((each.number for each in record.history), default=0) + 1,
        digest=digest,
        parts=parts,
        created_at=now,
        changes=tuple(truncated(f"{change} {key}", _MAX_CHANGE) for change, key in changes[:_NAMED_CHANGES]),
        more_changes=max(0, len(changes) - _NAMED_CHANGES),
    )
    return with_target(replace(record, history=(*record.history, entry)), str(entry.number))


def with_target(record: RolloutRecord, revision: str) -> RolloutRecord:
    """The host's objects now amount to that revision."""
    return replace(with_progress(record, begun(record.progress, revision)), pending="")


def with_progress(record: RolloutRecord, progress: Progress) -> RolloutRecord:
    """A revision's outcome is its last phase. One that a newer change has cut short is Superseded."""

    def updated(entry: HistoryEntry) -> HistoryEntry:
        if str(entry.number) == progress.target:
            return replace(entry, outcome=progress.phase)
        return replace(entry, outcome="Superseded") if entry.outcome in ("Progressing", "Paused") else entry

    restored = record.restored if record.restored == progress.good else ""
    return replace(record, progress=progress, history=tuple(map(updated, record.history)), restored=restored)


def with_deletion(record: RolloutRecord, key: Ref, revisions: Container[str]) -> RolloutRecord:
    """Those revisions no longer bring the object back. A later one that has it again does."""
    history = (
        replace(each, deleted=(*each.deleted, _id_of(key))) if str(each.number) in revisions else each
        for each in record.history
    )
    return replace(record, history=tuple(history), sequence=record.sequence + 1)


def trimmed(record: RolloutRecord, limit: int) -> RolloutRecord:
    """Keeps the latest `limit` revisions, and any older one that a cluster runs or that `undo` would return to."""
    needed, first = record.progress.in_use | {record.progress.before_good}, len(record.history) - max(limit, 1)
    kept = (each for place, each in enumerate(record.history) if place >= first or str(each.number) in needed)
    in_use = record.progress.in_use  # only `undo` returns to another, and it forgets the deletions
    history = (each if str(each.number) in in_use else replace(each, deleted=()) for each in kept)
    return replace(record, history=tuple(history))


def returned(record: RolloutRecord, number: int | None = None) -> RolloutRecord:
    """Returns every cluster to that revision at once, or by default to where `undone` does."""
    progress, revision = record.progress, str(number)
    if number is None:
        progress = undone(progress)
    elif record.entry(revision) is None:
        kept = ", ".join(str(each.number) for each in record.history) or "none"
        raise CannotSteer(f"it has no revision {number}; those that are kept are {kept}")
    elif revision == progress.good and not progress.is_under_way:
        raise CannotSteer(f"every cluster is to run revision {number} already")
    elif revision == progress.target:
        progress = completed(progress)
    else:
        progress = rolled_back(replace(progress, good=revision), "Undone by an operator.")
    # The operator asks for all of that revision, whatever was deleted since.
    history = tuple(replace(each, deleted=()) if str(each.number) == progress.good else each for each in record.history)
    return replace(with_progress(replace(record, history=history), progress), restored=progress.good)


def _id_of(key: Ref) -> str:
    """Shorter than its name, so that the annotation has room for all the objects of a revision."""
    return derived_id(*key)[-12:]
