"""The replicas that one metric calls for, given every cluster's reading of it.

With one cluster this is Kubernetes' arithmetic, in floats and with its roundings, so that both choose the same.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from karmadad.api.federated_hpa import ExternalMetricSource, MetricSpec, MetricTarget, MetricValues, ObjectMetricSource
from karmadad.api.hpa_reports import MetricReading, TargetReading
from karmadad.errors import KarmadadError
from karmadad.util.quantity import canonical, milli


class UnusableMetric(KarmadadError):
    """No replica count follows from a metric."""


class Tolerance(NamedTuple):
    """By which fractions a metric may be under and over its target with no change."""

    down: float
    up: float

    def allows(self, ratio: float) -> bool:
        return 1 - self.down <= ratio <= 1 + self.up


class Proposal(NamedTuple):
    """What one metric calls for, and the level at which it was found."""

    replicas: int
    current: MetricValues


@dataclass(frozen=True)
class FleetLoad:
    """What a target's clusters answered in one period."""

    shares: Mapping[str, int]  # the replicas that the binding gives each cluster
    duplicated: bool
    readings: Mapping[str, TargetReading]  # of the clusters that were asked

    @cached_property
    def answers(self) -> dict[str, TargetReading]:
        return {name: reading for name, reading in self.readings.items() if not reading.error}

    @cached_property
    def pods_per_replica(self) -> float:
        """The pods in the clusters that answered, for each replica of the template.

        It is 1 under Divided and the number of clusters under Duplicated. A silent cluster lowers it, so the others'
        load is taken to be there too. It follows from the shares, so replicas that are yet to be placed do not count.
        """
        heard = sum(self.shares[name] for name in self.answers)
        if not heard:
            return len(self.shares) if self.duplicated else 1
        return heard / (max if self.duplicated else sum)(self.shares.values())

    def replicas_for(self, pods: float) -> int:
        return max(0, math.ceil(pods / self.pods_per_replica))

    def missing(self, metrics: Sequence[MetricSpec]) -> dict[str, str]:
        """The clusters without which the load may be higher than it looks, and what is wrong with each."""
        found = {name: each.error for name, each in self.readings.items() if each.error and self.shares[name]}
        for index, metric in enumerate(metrics):
            problems = {name: each.error or _problem(each.metrics[index]) for name, each in self.readings.items()}
            if _is_taken_once(metric) and not all(problems.values()):
                continue
            for name, problem in problems.items():
                if problem and (self.shares[name] or not needs_pods(metric)):
                    found.setdefault(name, problem)
        return found


def _problem(reading: MetricReading) -> str:
    return reading.error or ("none of its pods has a sample" if reading.missing and not reading.sampled else "")


def needs_pods(metric: MetricSpec) -> bool:
    """Whether it is measured on pods, so that a cluster with no share has nothing to say of it."""
    return metric.type not in ("Object", "External")


def propose(metric: MetricSpec, index: int, load: FleetLoad, current: int, tolerance: Tolerance) -> Proposal:
    """`index` is the metric's place in each reading, and `current` the template's replicas."""
    if (source := metric.source) is None:
        raise UnusableMetric(f"a metric of type {metric.type} lacks the field of that name")
    readings = {name: answer.metrics[index] for name, answer in sorted(load.answers.items())}
    for name, reading in readings.items():
        if reading.invalid:
            raise UnusableMetric(f"in {name}, {reading.invalid}")
    values = [reading.value for reading in readings.values() if not reading.error]
    if not values:
        errors = {name: each.error or each.metrics[index].error for name, each in load.readings.items()}
        raise UnusableMetric(f"in {min(errors)}, {errors[min(errors)]}" if errors else "no cluster has any pods")
    if needs_pods(metric):
        return _by_pods(source.target, _summed(list(readings.values())), load, current, tolerance)
    return _by_value(source.target, max(values) if _is_taken_once(metric) else sum(values), load, current, tolerance)


def _is_taken_once(metric: MetricSpec) -> bool:
    source = metric.source
    return isinstance(source, ObjectMetricSource | ExternalMetricSource) and source.across_clusters == "Once"


def _summed(readings: Sequence[MetricReading]) -> MetricReading:
    return MetricReading(
        value=sum(each.value for each in readings),
        sampled=sum(each.sampled for each in readings),
        sampled_requests=sum(each.sampled_requests for each in readings),
        unready=sum(each.unready for each in readings),
        unready_requests=sum(each.unready_requests for each in readings),
        missing=sum(each.missing for each in readings),
        missing_requests=sum(each.missing_requests for each in readings),
        missing_value=sum(each.missing_value for each in readings),
    )


def _by_pods(
    target: MetricTarget, total: MetricReading, load: FleetLoad, current: int, tolerance: Tolerance
) -> Proposal:
    if not total.sampled:
        raise UnusableMetric(
            "no ready pod has a sample" if total.unready or total.missing else "no cluster has any pods"
        )
    by_utilization = target.average_value is None
    if by_utilization and not total.sampled_requests:
        raise UnusableMetric("the pods request none of it" if target.average_utilization else "it has no target")
    goal = _positive(target.average_utilization if by_utilization else milli(target.average_value or 0))

    def level(value: int, pods: int, requests: int) -> int:
        return value * 100 // requests if by_utilization else value // pods

    value, pods, requests = total.value, total.sampled, total.sampled_requests
    found = level(value, pods, requests)
    shown = MetricValues(
        average_value=_quantity(value // pods), average_utilization=min(found, 2**31 - 1) if by_utilization else None
    )
    ratio = found / goal
    if not total.missing and (not total.unready or ratio <= 1):
        return Proposal(current if tolerance.allows(ratio) else load.replicas_for(ratio * pods), shown)

    # Pods without a usable sample are assumed to speak against the change: idle going up, and busy going down.
    if ratio > 1:
        pods, requests = (
            pods + total.missing + total.unready,
            requests + total.missing_requests + total.unready_requests,
        )
    elif ratio < 1:
        value, pods, requests = value + total.missing_value, pods + total.missing, requests + total.missing_requests
    cautious = level(value, pods, requests) / goal
    if tolerance.allows(cautious) or (ratio - 1) * (cautious - 1) < 0:
        return Proposal(current, shown)
    replicas = load.replicas_for(cautious * pods)
    return Proposal(max(replicas, current) if cautious > 1 else min(replicas, current), shown)


def _by_value(target: MetricTarget, value: int, load: FleetLoad, current: int, tolerance: Tolerance) -> Proposal:
    if target.average_value is not None and (target.type == "AverageValue" or target.value is None):
        goal, pods = _positive(milli(target.average_value)), sum(each.pods for each in load.answers.values())
        is_close = pods and tolerance.allows(value / (goal * pods))
        shown = MetricValues(average_value=_quantity(-(-value // (pods or 1))))
        # A rollout's extra pods are no reason to grow.
        return Proposal(min(current, load.replicas_for(pods)) if is_close else load.replicas_for(value / goal), shown)
    ratio, shown = value / _positive(milli(target.value or 0)), MetricValues(value=_quantity(value))
    if not current:
        return Proposal(load.replicas_for(ratio), shown)
    ready = sum(each.ready_pods for each in load.answers.values())
    return Proposal(current if tolerance.allows(ratio) else load.replicas_for(ratio * ready), shown)


def _positive(goal: int | None) -> int:
    if goal is None or goal <= 0:
        raise UnusableMetric("its target is not greater than 0")
    return goal


def _quantity(thousandths: int) -> str:
    return canonical(Fraction(thousandths, 1000))
