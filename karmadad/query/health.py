"""Sorts the states of `status` into a few grades, and sums them up for each cluster. Pure."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from karmadad.api import conditions
from karmadad.api.binding import Binding
from karmadad.core.completion import may_complete
from karmadad.core.deletions import held_on
from karmadad.query.applications import PolicyName
from karmadad.query.workloads import CopyReport, WorkloadState


class Grade(IntEnum):
    """How much attention something needs. Of several, the greatest counts."""

    HEALTHY = 0
    PROGRESSING = 1
    WAITING = 2  # for a person
    UNKNOWN = 3
    FAILING = 4


# The states of copies, and the phases of rollouts. Any other is on its way.
_GRADES = {
    **dict.fromkeys(("Healthy", "Complete"), Grade.HEALTHY),
    **dict.fromkeys(("Paused", "Suspended"), Grade.WAITING),
    **dict.fromkeys(("Unhealthy", "Failed", "RolledBack", "Degraded"), Grade.FAILING),
    "Unknown": Grade.UNKNOWN,
}


def grade_of(state: str) -> Grade:
    return _GRADES.get(state, Grade.PROGRESSING)


class BoundObject(NamedTuple):
    """A template that has a binding, with its state and its applications."""

    binding: Binding
    state: WorkloadState
    policies: list[PolicyName]

    @property
    def is_unplaced(self) -> bool:
        scheduled = conditions.find(self.binding.status.conditions, conditions.SCHEDULED)
        return bool(scheduled and scheduled.status != "True")

    @property
    def rollout_phase(self) -> str:
        """Empty unless a staged rollout has yet to complete."""
        rollout = conditions.find(self.binding.status.conditions, conditions.ROLLED_OUT)
        return rollout.reason if rollout and rollout.status != "True" else ""

    @property
    def grade(self) -> Grade:
        grades = [grade_of(copy.state) for copy in self.state.copies]
        if self.state.problems:
            grades.append(grade_of(self.rollout_phase))
            grades += [Grade.FAILING] * self.is_unplaced + [Grade.WAITING] * bool(held_on(self.binding))
        return max(grades, default=Grade.HEALTHY)


class ClusterShare(NamedTuple):
    """All of an application's copies on one cluster."""

    worst: CopyReport
    objects: int
    desired: int | None  # None if nothing there has replicas
    ready: int | None  # None if the cluster cannot say

    @property
    def grade(self) -> Grade:
        return grade_of(self.worst.state)


def shares_of(objects: Iterable[BoundObject]) -> dict[str, ClusterShare]:
    """By cluster, in order of name."""
    copies: dict[str, list[CopyReport]] = {}
    counted: dict[str, list[CopyReport]] = {}
    for each in objects:
        # A Job that has finished has no ready pods, and lacks none.
        counts = not may_complete(each.binding.spec.resource.ref.group_kind)
        for copy in each.state.copies:
            copies.setdefault(copy.cluster, []).append(copy)
            if counts and copy.desired is not None:
                counted.setdefault(copy.cluster, []).append(copy)
    return {name: _share(copies[name], counted.get(name, [])) for name in sorted(copies)}


def _share(copies: list[CopyReport], counted: list[CopyReport]) -> ClusterShare:
    known = [each.ready for each in counted if each.ready is not None]
    return ClusterShare(
        worst=max(copies, key=lambda each: grade_of(each.state)),
        objects=len(copies),
        desired=sum(each.desired or 0 for each in counted) if counted else None,
        ready=sum(known) if known else None,
    )
