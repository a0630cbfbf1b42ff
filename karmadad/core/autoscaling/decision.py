"""One pass of a FederatedHPA: from what its clusters answered to the replicas to have, with the reasons."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from karmadad.api.federated_hpa import (
    ABLE_TO_SCALE,
    METRICS_COMPLETE,
    SCALING_ACTIVE,
    SCALING_LIMITED,
    FederatedHPASpec,
    MetricSpec,
    MetricStatus,
    MetricValues,
    NamedMetricStatus,
    ResourceMetricStatus,
)
from karmadad.api.meta import Quantity
from karmadad.core.autoscaling.behavior import ScalingHistory, limited, stabilized
from karmadad.core.autoscaling.proposals import FleetLoad, Tolerance, UnusableMetric, propose
from karmadad.util.quantity import InvalidQuantity, milli
from karmadad.util.text import first_few

_CLUSTERS_IN_MESSAGE = 10  # the status lists them all
_LIMITS = {
    "ScaleUpLimit": "more replicas are called for than may be added at once",
    "ScaleDownLimit": "fewer replicas are called for than may be removed at once",
    "TooManyReplicas": "more replicas are called for than maxReplicas",
    "TooFewReplicas": "fewer replicas are called for than minReplicas",
}


class ScalingDefaults(NamedTuple):
    """What holds where a spec's `behavior` says nothing."""

    tolerance: float = 0.1
    downscale_stabilization: float = 300.0


class Assertion(NamedTuple):
    """A condition without its time."""

    type: str
    holds: bool
    reason: str
    message: str


class ScalingDecision(NamedTuple):
    """What a pass has found."""

    replicas: int | None  # None if it could not tell
    conditions: Sequence[Assertion]
    cause: str = ""  # of a change
    metrics: Sequence[MetricStatus] = ()
    missing: Mapping[str, str] = {}  # by cluster, why its metrics are missing

    @classmethod
    def unable(cls, reason: str, message: str) -> "ScalingDecision":
        return cls(None, [Assertion(ABLE_TO_SCALE, False, reason, message)])

    @classmethod
    def inactive(cls, reason: str, message: str, replicas: int | None = None) -> "ScalingDecision":
        return cls(replicas, [_GOT_SCALE, Assertion(SCALING_ACTIVE, False, reason, message)])


_GOT_SCALE = Assertion(ABLE_TO_SCALE, True, "SucceededGetScale", "the target's replicas were read")
_READY = Assertion(ABLE_TO_SCALE, True, "ReadyForNewScale", "no stabilisation window holds back a change")
_HELD_UP = Assertion(ABLE_TO_SCALE, True, "ScaleUpStabilized", "fewer replicas were called for within the window")
_HELD_DOWN = Assertion(ABLE_TO_SCALE, True, "ScaleDownStabilized", "more replicas were called for within the window")
_IN_RANGE = Assertion(SCALING_LIMITED, False, "DesiredWithinRange", "the replicas called for are within the limits")
_COMPLETE = Assertion(METRICS_COMPLETE, True, "AllClustersReported", "every cluster's metrics were read")


def decide(
    spec: FederatedHPASpec,
    current: int,
    load: FleetLoad,
    history: ScalingHistory,
    defaults: ScalingDefaults,
    now: float,
) -> tuple[ScalingDecision, ScalingHistory]:
    """`current` is the template's replicas. The history that is returned has this pass's proposal."""
    if decision := _without_metrics(spec, current, load):
        return decision, history.proposing(current if decision.replicas is None else decision.replicas, now)

    metrics, missing = spec.metrics_or_default, load.missing(spec.metrics_or_default)
    proposals: list[tuple[int, MetricSpec]] = []
    failures: list[Assertion] = []
    statuses = []
    for index, metric in enumerate(metrics):
        try:
            proposal = propose(metric, index, load, current, _tolerance(spec, defaults))
        except (UnusableMetric, InvalidQuantity) as error:
            reason = f"FailedGet{metric.type}Metric" if metric.source else "InvalidMetricSourceType"
            failures.append(Assertion(SCALING_ACTIVE, False, reason, f"{describe(metric)} is not known: {error}"))
            statuses.append(MetricStatus(type=metric.type))
        else:
            proposals.append((proposal.replicas, metric))
            statuses.append(_status_of(metric, proposal.current))
    wanted, winner = max(proposals, key=lambda each: each[0], default=(current, None))
    completeness = _completeness(missing)
    # What is not known may call for all the replicas that there are. So the window begins anew once it is known.
    history = history.proposing(max(wanted, current) if missing or failures else wanted, now)
    if winner is None or (failures and wanted < current):
        return ScalingDecision(None, [_GOT_SCALE, failures[0], completeness], "", statuses, missing), history

    steady = stabilized(spec, history, current, defaults.downscale_stabilization, now)
    replicas, limit = limited(spec, history, current, steady, now)
    held = _within_bounds(spec, steady) - _within_bounds(spec, history.proposal)
    conditions = [
        _HELD_DOWN if held > 0 else _HELD_UP if held < 0 else _READY,
        Assertion(SCALING_ACTIVE, True, "ValidMetricFound", f"the replicas follow from {describe(winner)}"),
        Assertion(SCALING_LIMITED, True, limit, _LIMITS[limit]) if limit else _IN_RANGE,
        completeness,
    ]
    cause = f"{describe(winner)} above target" if replicas > current else "all metrics below target"
    return ScalingDecision(replicas, conditions, cause, statuses, missing), history


def describe(metric: MetricSpec) -> str:
    """A metric's name, for people."""
    if resource := metric.resource or metric.container_resource:
        where = f" of container {metric.container_resource.container}" if metric.container_resource else ""
        return f"{resource.name} {'utilization' if resource.target.average_value is None else 'usage'}{where}"
    if source := metric.object:
        return f"{source.metric.name} of {source.described_object.kind} {source.described_object.name}"
    named = metric.pods or metric.external
    return f"{metric.type.lower()} metric {named.metric.name if named else ''}".rstrip()


def _without_metrics(spec: FederatedHPASpec, current: int, load: FleetLoad) -> ScalingDecision | None:
    if not current and spec.min_replicas:
        return ScalingDecision.inactive("ScalingDisabled", "the target was scaled to 0, and is left there", 0)
    if (replicas := _within_bounds(spec, current)) != current:
        cause = "more replicas than maxReplicas" if replicas < current else "fewer replicas than minReplicas"
        return ScalingDecision(replicas, [_GOT_SCALE], cause)
    if not load.shares:
        return ScalingDecision.unable("FailedGetTargetClusters", "the target is not placed on any cluster")
    if shared := min(filter(None, (each.shared_with for each in load.answers.values())), default=""):
        return ScalingDecision.inactive("AmbiguousSelector", f"the autoscaled {shared} selects some of the same pods")
    return None


def _within_bounds(spec: FederatedHPASpec, replicas: int) -> int:
    return min(max(replicas, spec.min_replicas), spec.max_replicas)


def _tolerance(spec: FederatedHPASpec, defaults: ScalingDefaults) -> Tolerance:
    def fraction(stated: Quantity | None) -> float:
        return defaults.tolerance if stated is None else milli(stated) / 1000

    if spec.behavior is None:
        return Tolerance(defaults.tolerance, defaults.tolerance)
    return Tolerance(fraction(spec.behavior.scale_down.tolerance), fraction(spec.behavior.scale_up.tolerance))


def _completeness(missing: Mapping[str, str]) -> Assertion:
    if not missing:
        return _COMPLETE
    names = first_few(sorted(missing), _CLUSTERS_IN_MESSAGE)
    return Assertion(METRICS_COMPLETE, False, "MetricsMissing", f"nothing scales down without the metrics of {names}")


def _status_of(metric: MetricSpec, current: MetricValues) -> MetricStatus:
    if metric.type == "Resource" and metric.resource:
        return MetricStatus(type=metric.type, resource=ResourceMetricStatus(name=metric.resource.name, current=current))
    if metric.type == "ContainerResource" and (source := metric.container_resource):
        status = ResourceMetricStatus(name=source.name, container=source.container, current=current)
        return MetricStatus(type=metric.type, container_resource=status)
    if metric.type == "Object" and metric.object:
        of = metric.object.described_object
        named = NamedMetricStatus(metric=metric.object.metric, described_object=of, current=current)
        return MetricStatus(type=metric.type, object=named)
    if metric.type == "Pods" and metric.pods:
        return MetricStatus(type=metric.type, pods=NamedMetricStatus(metric=metric.pods.metric, current=current))
    assert metric.external is not None
    return MetricStatus(type=metric.type, external=NamedMetricStatus(metric=metric.external.metric, current=current))
