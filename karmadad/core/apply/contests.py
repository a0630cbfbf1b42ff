"""A contest: something on a member keeps undoing what karmadad applies. How often to repair, and whom to name."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import orjson

from karmadad.api.objects import Object, Ref, dig
from karmadad.core.apply.drift import differences
from karmadad.util.text import first_few, printable, truncated

FIRST_INTERVAL = 1.0  # between the first repair and the second
NAMED_AFTER = 3  # repairs. One or two are a person's edits, and nothing to report.
_MEMORY = 10  # a repair is remembered for this many of the longest intervals, so that a slow writer is noticed too
_LOOKS = 4  # how often a contested object is read between two repairs, and so the most status writes
_LISTED = 5
_NAME_BYTES = 160

_Path = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Contest:
    """The recent repairs of one object. Times are seconds on a monotonic clock."""

    longest: float  # the interval between repairs stops growing here
    manifest: str  # the hash of the manifest that was last applied
    repairs: int = 0
    repaired_at: float = 0.0
    seen_at: float = 0.0  # when the object was last found to differ
    lull: float = 0.0  # how long the other writer took to undo the last repair
    message: str = ""  # for the condition; empty until the writer is named

    @property
    def interval(self) -> float:
        return min(FIRST_INTERVAL * 2.0 ** min(self.repairs - 1, 32), self.longest) if self.repairs else 0.0

    @property
    def due_at(self) -> float:
        """When the next repair may be made."""
        return self.repaired_at + self.interval

    @property
    def ends_at(self) -> float:
        """When the contest is over, unless the object differs again. A slow writer is given longer to return."""
        return self.seen_at + (max(self.longest, 2 * self.lull) if self.message else _MEMORY * self.longest)

    @property
    def is_worth_naming(self) -> bool:
        """Whether the next repair should find out who the other writer is."""
        return self.repairs + 1 >= NAMED_AFTER

    def edited(self, manifest: str) -> Self:
        return replace(self, manifest=manifest)

    def seen(self, now: float) -> Self:
        is_first_since_repair = self.repairs > 0 and self.seen_at == self.repaired_at
        return replace(self, seen_at=now, lull=now - self.repaired_at if is_first_since_repair else self.lull)

    def repaired(self, now: float, message: str = "") -> Self:
        return replace(self, repairs=self.repairs + 1, repaired_at=now, seen_at=now, message=message or self.message)


class Contests:
    """The objects of each Work that were repaired lately."""

    def __init__(self, longest: float) -> None:
        self.longest = longest
        self._by_work: dict[str, dict[Ref, Contest]] = {}

    def get(self, work: str, ref: Ref) -> Contest | None:
        return self._by_work.get(work, {}).get(ref)

    def put(self, work: str, ref: Ref, contest: Contest) -> None:
        self._by_work.setdefault(work, {})[ref] = contest

    def forget(self, work: str) -> None:
        self._by_work.pop(work, None)

    def review(self, work: str, held: Container[Ref], began: float) -> tuple[str, float]:
        """Ends the contests that are over, after a pass that `began` then over a Work that holds those objects.

        Returns the message for the Work's condition, and the time at which it needs another pass.
        """
        going = {ref: each for ref, each in self._by_work.pop(work, {}).items() if ref in held and began < each.ends_at}
        if not going:
            return "", math.inf
        self._by_work[work] = going
        soonest = min(each.due_at if began < each.due_at else each.ends_at for each in going.values())
        return "; ".join(each.message for each in going.values() if each.message), soonest

    def delay(self, work: str, ref: Ref) -> float:
        """How long a change of the object waits for its pass, so that a busy writer does not cause one each time."""
        contest = self.get(work, ref)
        return contest.interval / _LOOKS if contest and contest.message else 0.0


def describe(before: Object | None, after: Object) -> str:
    """Who keeps changing what, from the object before a repair, with its managedFields, and after it.

    Empty if the repair changed nothing. What the member adds or owns is the same in both, so nobody is blamed for
    that. The message has no values, which may be secret.
    """
    ref = Ref.of(after)
    if before is None:
        return f"something keeps deleting {ref}; the member's audit log says who"
    old, new = _content(before), _content(after)
    fields = sorted({each.path for each in differences(new, old) + differences(old, new)})
    if not fields:
        return ""
    if writers := _writers(before, old, new):
        return f"{_listed(writers)} {'keeps' if len(writers) == 1 else 'keep'} rewriting {_listed(fields)} of {ref}"
    # Whoever removes a field owns nothing afterwards, and so is not in managedFields.
    return f"something keeps removing {_listed(fields)} from {ref}; the member's audit log says who"


def _content(obj: Object) -> Object:
    metadata = {key: obj["metadata"].get(key, {}) for key in ("labels", "annotations")}
    return {**{key: value for key, value in obj.items() if key != "status"}, "metadata": metadata}


def _writers(before: Object, old: Object, new: Object) -> list[str]:
    """The field managers that owned something which the repair changed."""
    owned = [
        (entry.get("manager") or "an unnamed writer", path, _at(old, path) != _at(new, path))
        for entry in dig(before, "metadata", "managedFields", default=())
        for path in _leaves(entry.get("fieldsV1") or {}, ())
    ]
    # A manager that once created a map or a list keeps owning it, though not the entries that others have taken.
    parents = {path[:end] for _, path, _ in owned for end in range(len(path))}
    return sorted({manager for manager, path, changed in owned if changed and path not in parents})


def _leaves(fields: Object, path: _Path) -> Iterator[_Path]:
    for step, inner in fields.items():
        if inner:
            yield from _leaves(inner, (*path, step))
        elif step != ".":
            yield *path, step


def _at(value: Any, path: _Path) -> Any:
    """Follows a path of managedFields: `f:` is a field, and `k:`, `v:` and `i:` pick from a list."""
    for how, _, text in (step.partition(":") for step in path):
        if how == "f":
            value = value.get(text) if isinstance(value, dict) else None
        else:
            wanted, entries = orjson.loads(text), value if isinstance(value, list) else []
            value = next((each for index, each in enumerate(entries) if _is_entry(how, wanted, index, each)), None)
    return value


def _is_entry(how: str, wanted: Any, index: int, entry: Any) -> bool:
    if how == "k":
        return isinstance(entry, dict) and all(entry.get(key, value) == value for key, value in wanted.items())
    return bool(wanted == (index if how == "i" else entry))


def _listed(names: Sequence[str]) -> str:
    return first_few([truncated(printable(name), _NAME_BYTES) for name in names], _LISTED)
