"""A FederatedHPA's status after a pass, and whether it is worth a write."""

from datetime import datetime

from msgspec.structs import replace

from karmadad.api.conditions import find, with_condition
from karmadad.api.federated_hpa import (
    ABLE_TO_SCALE,
    SCALING_LIMITED,
    FederatedHPA,
    FederatedHPAStatus,
    MetricStatus,
    MissingCluster,
)
from karmadad.core.autoscaling.decision import Assertion, ScalingDecision
from karmadad.util.quantity import InvalidQuantity, milli

_EVENT_REASONS = {"FailedGetBinding": "FailedGetBindings", "FailedUpdateScale": "FailedRescale"}  # as Karmada has them
_NOTABLE = 0.1  # the fraction by which a metric must move to be written at once


def rescaled(decision: ScalingDecision, error: str = "") -> ScalingDecision:
    """The decision once its replicas have been written, or have been refused."""
    if error:
        outcome = Assertion(ABLE_TO_SCALE, False, "FailedUpdateScale", error)
    else:
        outcome = Assertion(ABLE_TO_SCALE, True, "SucceededRescale", f"the target was scaled to {decision.replicas}")
    conditions = [outcome if each.type == ABLE_TO_SCALE else each for each in decision.conditions]
    return decision._replace(replicas=None if error else decision.replicas, conditions=conditions)


def status_after(
    hpa: FederatedHPA, current: int | None, decision: ScalingDecision, now: datetime
) -> FederatedHPAStatus:
    """A pass that could not tell keeps the last desired count. Conditions that it did not reach are dropped."""
    old, found = hpa.status, {each.type for each in decision.conditions}
    conditions = [each for each in old.conditions if each.type in found]
    for each in decision.conditions:
        conditions = with_condition(conditions, each.type, each.holds, each.reason, each.message, now)
    return FederatedHPAStatus(
        observed_generation=hpa.metadata.generation,
        current_replicas=current,
        desired_replicas=(old.desired_replicas or 0) if decision.replicas is None else decision.replicas,
        last_scale_time=old.last_scale_time if decision.replicas in (None, current) else now,
        current_metrics=list(decision.metrics),
        missing_clusters=[MissingCluster(name=name, message=why) for name, why in sorted(decision.missing.items())],
        conditions=conditions,
    )


def is_news(old: FederatedHPAStatus, new: FederatedHPAStatus) -> bool:
    """Whether more has changed than the metrics' small ups and downs, which would cost a write in every period."""
    if replace(new, current_metrics=old.current_metrics) != old or len(old.current_metrics) != len(new.current_metrics):
        return True
    for before, after in zip(old.current_metrics, new.current_metrics, strict=True):
        was, now = _level(before), _level(after)
        if was != now and (was is None or now is None or abs(now - was) > _NOTABLE * abs(was)):
            return True
    return False


def warnings_of(old: FederatedHPAStatus, new: FederatedHPAStatus) -> list[tuple[str, str]]:
    """The reason and message of each trouble that has just begun."""
    return [
        (_EVENT_REASONS.get(each.reason, each.reason), each.message)
        for each in new.conditions
        if each.status == "False" and each.type != SCALING_LIMITED and each.reason != "ScalingDisabled"
        if find(old.conditions, each.type) != each
    ]


def _level(status: MetricStatus) -> int | None:
    if (current := status.current) is None:
        return None
    try:
        return milli(current.value or current.average_value or 0)
    except InvalidQuantity:  # someone else wrote it
        return None
