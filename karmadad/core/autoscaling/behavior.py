"""Holds a proposal to the stabilisation windows, the rates and the bounds. Times are seconds on any steady clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from karmadad.api.federated_hpa import FederatedHPASpec, ScalingPolicy, ScalingRules

# The longest that the CRD allows, so that an edit to the spec finds the history that it needs.
_LONGEST_WINDOW = 3600
_LONGEST_PERIOD = 1800

_UP = [
    ScalingPolicy(type="Pods", value=4, period_seconds=15),
    ScalingPolicy(type="Percent", value=100, period_seconds=15),
]
_DOWN = _UP[1:]


class Rescale(NamedTuple):
    """A change that the autoscaler made."""

    at: float
    change: int | None  # the replicas that it added; None if a restart or a lost reply left that unknown


class ScalingHistory(NamedTuple):
    """What an autoscaler has proposed and done lately. It is kept only in memory.

    A proposal stands until the next replaces it. So neither a restart nor a gap between passes shortens a window.
    """

    proposal: int
    earlier: Sequence[tuple[int, float]] = ()  # each proposal, and when it was replaced
    rescales: Sequence[Rescale] = ()

    @classmethod
    def unknown(cls, replicas: int, last_rescale: float | None) -> Self:
        """At a first pass: the replicas are taken to have been right until now."""
        return cls(replicas, (), () if last_rescale is None else [Rescale(last_rescale, None)])

    def proposing(self, replicas: int, now: float) -> "ScalingHistory":
        if replicas == self.proposal:
            return self
        # A value's last time is the only one that any window asks for.
        kept = [
            (value, until)
            for value, until in self.earlier
            if value != self.proposal and _is_within(_LONGEST_WINDOW, until, now)
        ]
        return ScalingHistory(replicas, [*kept, (self.proposal, now)], self.rescales)

    def rescaled(self, change: int | None, now: float) -> "ScalingHistory":
        kept = [each for each in self.rescales if _is_within(_LONGEST_PERIOD, each.at, now)]
        return self._replace(rescales=[*kept, Rescale(now, change)])

    def proposals_within(self, window: float, now: float) -> list[int]:
        return [self.proposal, *(value for value, until in self.earlier if _is_within(window, until, now))]


class Limited(NamedTuple):
    """The replicas to have, and what kept them from being more or fewer."""

    replicas: int
    limit: str = ""  # a reason of the ScalingLimited condition


def stabilized(spec: FederatedHPASpec, history: ScalingHistory, current: int, down_window: float, now: float) -> int:
    """The latest proposal, as far as the others in the window agree. `down_window` holds where the spec has none."""
    if spec.behavior is None:
        return max(history.proposals_within(down_window, now))
    up, down = (
        spec.behavior.scale_up.stabilization_window_seconds,
        spec.behavior.scale_down.stabilization_window_seconds,
    )
    least = min(history.proposals_within(up or 0, now))
    most = max(history.proposals_within(down_window if down is None else down, now))
    return min(max(current, least), most)


def limited(spec: FederatedHPASpec, history: ScalingHistory, current: int, wanted: int, now: float) -> Limited:
    """`current` is within the bounds."""
    if wanted > current:
        rate = _rate(spec.behavior.scale_up, history, current, 1, now) if spec.behavior else max(2 * current, 4)
        if wanted > min(rate, spec.max_replicas):
            is_tighter = rate < spec.max_replicas
            return Limited(rate, "ScaleUpLimit") if is_tighter else Limited(spec.max_replicas, "TooManyReplicas")
    elif wanted < current:
        rate = _rate(spec.behavior.scale_down, history, current, -1, now) if spec.behavior else 0
        if wanted < max(rate, spec.min_replicas):
            is_tighter = rate > spec.min_replicas
            return Limited(rate, "ScaleDownLimit") if is_tighter else Limited(spec.min_replicas, "TooFewReplicas")
    return Limited(wanted)


def _rate(rules: ScalingRules, history: ScalingHistory, current: int, direction: int, now: float) -> int:
    """The furthest that the rules let the replicas go now. The direction is 1 for up and -1 for down."""
    if rules.select_policy == "Disabled":
        return current
    policies = rules.policies or (_UP if direction > 0 else _DOWN)
    steps = [direction * (_reach(policy, history, current, direction, now) - current) for policy in policies]
    return current + direction * max(0, min(steps) if rules.select_policy == "Min" else max(steps))


def _reach(policy: ScalingPolicy, history: ScalingHistory, current: int, direction: int, now: float) -> int:
    changes = [each.change for each in history.rescales if _is_within(policy.period_seconds, each.at, now)]
    if None in changes:
        return current  # it may have used up this period
    start = current - sum(filter(None, changes))
    if policy.type == "Pods":
        return start + direction * policy.value
    scaled = start * (1 + direction * policy.value / 100)
    return math.ceil(scaled) if direction > 0 else math.trunc(scaled)


def _is_within(seconds: float, moment: float, now: float) -> bool:
    return round(now - moment, 3) < seconds  # or a float's last bit would decide, as passes are whole periods apart
