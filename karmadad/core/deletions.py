"""The deletion guard's decisions and records: which removals belong to a burst, and what is to become of each.

A hold is an annotation on the karmada-system Namespace. Each removal under it has a verdict in an annotation on its
binding, which outlasts the hold, since a member that is away may carry out the removal days later.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import takewhile
from math import inf
from typing import Annotated

import msgspec

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.meta import Model, read_annotation
from karmadad.api.objects import Object, Ref, annotations_of
from karmadad.api.work import Work
from karmadad.core.bindings import footprint

# Why a Work no longer follows its template.
HELD_REASON = "the deletion guard holds its removal"
KEPT_REASON = "an operator has kept it with `karmadad deletions keep`"

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class GuardVerdict(StrEnum):
    """What is to become of one copy that is no longer wanted."""

    HELD = "Held"  # it runs on, and its binding waits
    CONFIRMED = "Confirmed"  # it is removed
    KEPT = "Kept"  # it runs on, and its binding lets go of it


class DeletionHold(Model, frozen=True, kw_only=True):
    """A burst of removals that the guard has stopped."""

    cause: str
    since: _Time
    renewed: _Time  # when the last burst came, from which the time of the hold is counted
    until: _Time | None = None  # None if it waits for an operator
    decision: GuardVerdict = GuardVerdict.HELD

    @property
    def outlook(self) -> str:
        """What happens next, as the end of a sentence."""
        if self.decision is not GuardVerdict.HELD:
            return f"they are {self.decision.lower()}, and the daemon has yet to act on that"
        return f"they go ahead at {self.until:%Y-%m-%dT%H:%M:%SZ}" if self.until else "they wait for an operator"


class SlidingWindow:
    """The templates that were added in the last so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._added: dict[Ref, float] = {}  # oldest first

    def add(self, keys: Iterable[Ref], now: float) -> None:
        for key in keys:
            self._added.pop(key, None)
            self._added[key] = now

    def recent(self, now: float) -> set[Ref]:
        for key in list(takewhile(lambda key: now - self._added[key] >= self._seconds, self._added)):
            del self._added[key]
        return set(self._added)

    def clear(self) -> None:
        self._added.clear()


def hold_of(system_namespace: Object | None) -> DeletionHold | None:
    """One that cannot be read counts as none. The daemon then starts another for the removals that are marked Held."""
    annotations = annotations_of(system_namespace) if system_namespace else {}
    return read_annotation(annotations, wellknown.DELETION_HOLD, DeletionHold)


def hold_patch(system_namespace: Object, hold: DeletionHold | None) -> Object:
    """It fails if the Namespace has changed, so that the end of a hold and an operator's decision cannot both win."""
    annotations = {wellknown.DELETION_HOLD: msgspec.json.encode(hold).decode() if hold else None}
    return {
        "metadata": {"resourceVersion": system_namespace["metadata"]["resourceVersion"], "annotations": annotations}
    }


def timed(hold: DeletionHold, seconds: float, now: datetime, *, not_before: datetime) -> DeletionHold:
    """The hold with its end worked out from the present setting. Once that has come, it is confirmed."""
    until = None if seconds == inf else max(hold.renewed + timedelta(seconds=seconds), not_before)
    is_over = until is not None and until <= now
    return msgspec.structs.replace(hold, until=until, decision=GuardVerdict.CONFIRMED if is_over else hold.decision)


def verdicts_of(binding: Binding) -> dict[str, GuardVerdict]:
    """By cluster."""
    return read_annotation(binding.metadata.annotations, wellknown.DELETION_GUARD, dict[str, GuardVerdict]) or {}


def annotation_for(verdicts: Mapping[str, GuardVerdict]) -> str | None:
    return msgspec.json.encode(verdicts, order="sorted").decode() if verdicts else None


def held_on(binding: Binding) -> list[str]:
    """The clusters whose copies the guard is holding."""
    return sorted(cluster for cluster, verdict in verdicts_of(binding).items() if verdict is GuardVerdict.HELD)


def next_verdicts(
    verdicts: Mapping[str, GuardVerdict], leaving: Iterable[str], *, held: GuardVerdict, new: GuardVerdict | None
) -> dict[str, GuardVerdict]:
    """A verdict lasts while its copy is leaving. One that was Held becomes `held`, and a copy with none gets `new`."""
    earlier = {cluster: verdicts.get(cluster) for cluster in leaving}
    later = {cluster: held if verdict is GuardVerdict.HELD else verdict or new for cluster, verdict in earlier.items()}
    return {cluster: verdict for cluster, verdict in later.items() if verdict}


def ordered_removals(binding: Binding) -> dict[str, datetime | None]:
    """By cluster, since when the binding has recorded a removal that a user's act has led to.

    Evictions are left out. They are karmadad's own moves, which have a rate limit and keep a workload running.
    """
    evicted = {each.cluster for each in binding.spec.departures if each.evicted}
    if deleted_at := binding.metadata.deletion_timestamp:
        return dict.fromkeys(footprint(binding.spec) - evicted, deleted_at)
    return {each.cluster: each.since for each in binding.spec.departures if not each.evicted}


def began_together(binding: Binding, cluster: str, others: Iterable[Binding], window: float) -> list[Binding]:
    """Those with a removal that was recorded within the window of this one. Older ones are stuck, and are no burst."""
    began = ordered_removals(binding).get(cluster)
    return [
        other
        for other in others
        if began and any(at and abs((at - began).total_seconds()) < window for at in ordered_removals(other).values())
    ]


def unneeded_on(dependency: Binding, is_leaving: Callable[[str, str], bool]) -> set[str]:
    """The clusters where it is only for workloads that leave. `is_leaving` takes their binding's name and a cluster."""
    needs = [(parent.name, each.name) for parent in dependency.spec.required_by for each in parent.clusters]
    staying = {cluster for parent, cluster in needs if not is_leaving(parent, cluster)}
    return {cluster for _, cluster in needs} - staying - {each.name for each in dependency.spec.clusters}


def is_kept(work: Work) -> bool:
    """Whether its copy runs on with no binding to account for it, until its template is applied again."""
    return work.metadata.annotations.get(wellknown.HELD) == KEPT_REASON


def is_spared(work: Work) -> bool:
    """Whether the guard has held or kept its copy, so that a template which is applied again takes it back."""
    return work.metadata.annotations.get(wellknown.HELD) in (HELD_REASON, KEPT_REASON)
