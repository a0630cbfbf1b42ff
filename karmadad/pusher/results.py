"""What `push` and `plan` answer. These types are public, and none of them holds a Secret's values."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from karmadad.api.objects import Object, Ref
from karmadad.errors import KarmadadError

Action = Literal["create", "update", "unchanged", "delete", "release", "keep", "lost", "skip"]
State = Literal["pending", "applied", "healthy", "removed", "kept", "skipped", "failed"]
Verdict = Literal["passed", "failed", "skipped"]

_PROBLEMS_IN_MESSAGE = 10


class PushError(KarmadadError):
    """The input or a member is not fit for the run, and no object has been written. `problems` has a line for each."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        more = len(self.problems) - _PROBLEMS_IN_MESSAGE
        super().__init__("; ".join(self.problems[:_PROBLEMS_IN_MESSAGE]) + (f"; and {more} more" if more > 0 else ""))


@dataclass(frozen=True, slots=True)
class FieldChange:
    """None stands for a field that is absent."""

    path: str
    before: Any
    after: Any


@dataclass(frozen=True, slots=True)
class Skipped:
    """An object in the input that goes to no member. The reason says how to ask for it."""

    ref: Ref
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class PlannedCopy:
    """What would happen to one object on one member."""

    ref: Ref
    member: str
    action: Action
    replicas: int | None = None  # the member's share, for a kind that has replicas
    manifest: Object | None = None  # as rendered for the member, less karmadad's marks
    changes: tuple[FieldChange, ...] = ()
    reason: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What a push would do."""

    copies: tuple[PlannedCopy, ...] = ()
    errors: tuple[str, ...] = ()  # what would make a push fail
    warnings: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()  # each is among the warnings too
    unreachable: tuple[str, ...] = ()  # the members that were left out, as `allow_unreachable` allows

    @property
    def ok(self) -> bool:
        return not self.errors


@dataclass(frozen=True, slots=True, kw_only=True)
class PushedCopy:
    """What was to happen to one object on one member, and how far that got."""

    ref: Ref
    member: str
    action: Action
    state: State
    reason: str = ""
    verdict: Verdict = "skipped"  # as a test: it has passed only if this push saw its own work succeed
    details: tuple[str, ...] = ()  # of a failure: lines of the pod's log, and events, with control characters escaped

    @property
    def message(self) -> str:
        return f"{self.ref} on {self.member}: {self.reason or self.state}"


@dataclass(frozen=True, slots=True, kw_only=True)
class PushResult:
    """What a push did."""

    copies: tuple[PushedCopy, ...] = ()
    errors: tuple[str, ...] = ()  # a line for each failed copy, and for any other failure
    warnings: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()  # each is among the warnings too
    unreachable: tuple[str, ...] = ()  # the members that were left out, as `allow_unreachable` allows

    @property
    def ok(self) -> bool:
        return not self.errors
