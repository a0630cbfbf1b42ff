"""What each FederatedHPA sees and does, from its status on the host."""

from collections.abc import Iterable
from datetime import datetime

from karmadad.api import conditions
from karmadad.api.federated_hpa import (
    ABLE_TO_SCALE,
    SCALING_ACTIVE,
    SCALING_LIMITED,
    FederatedHPA,
    MetricSpec,
    MetricStatus,
    MetricValues,
    MissingCluster,
)
from karmadad.api.meta import Model
from karmadad.api.objects import Ref
from karmadad.core.autoscaling.decision import describe


class MetricLevel(Model, frozen=True, kw_only=True):
    """One metric against its target, each as a quantity or a percentage."""

    name: str
    current: str  # empty if it is not known
    target: str

    def __str__(self) -> str:
        return f"{self.name} {self.current or '?'}/{self.target}"


class AutoscalerState(Model, frozen=True, kw_only=True):
    """One FederatedHPA."""

    namespace: str
    name: str
    target_group: str
    target_kind: str
    target_name: str
    min_replicas: int
    max_replicas: int
    replicas: int | None  # that its last pass left the target with
    last_scale_time: datetime | None
    metrics: list[MetricLevel]
    missing_clusters: list[MissingCluster]
    problems: list[str]  # why it cannot scale, or cannot scale down
    remarks: list[str]  # what holds back a change by design: a window, a rate or a bound

    @property
    def target(self) -> Ref:
        return Ref(self.target_group, self.target_kind, self.namespace, self.target_name)

    @property
    def summary(self) -> str:
        levels = ", ".join(map(str, self.metrics))
        return (
            f"FederatedHPA {self.name} keeps it between {self.min_replicas} and {self.max_replicas} replicas: {levels}"
        )


def autoscaler_states(hpas: Iterable[FederatedHPA], target: Ref | None = None) -> list[AutoscalerState]:
    states = [_state(hpa) for hpa in hpas if target in (None, hpa.target)]
    return sorted(states, key=lambda state: (state.namespace, state.name))


def _state(hpa: FederatedHPA) -> AutoscalerState:
    spec, status, target = hpa.spec, hpa.status, hpa.target
    is_current = status.observed_generation == hpa.metadata.generation
    levels = dict(enumerate(status.current_metrics if is_current else ()))
    able, active, limited = (
        conditions.find(status.conditions, each) for each in (ABLE_TO_SCALE, SCALING_ACTIVE, SCALING_LIMITED)
    )
    problems = [f"{each.reason}: {each.message}" for each in (able, active) if each and each.status == "False"]
    problems += [f"nothing scales down without {each.name}: {each.message}" for each in status.missing_clusters]
    remarks = [] if is_current else ["the daemon has yet to act on its spec"]
    if able and able.reason.endswith("Stabilized"):
        remarks.append(f"{able.reason}: {able.message}")
    if limited and limited.status == "True":
        remarks.append(f"{limited.reason}: {limited.message}")
    return AutoscalerState(
        namespace=hpa.metadata.namespace,
        name=hpa.metadata.name,
        target_group=target.group,
        target_kind=target.kind,
        target_name=target.name,
        min_replicas=spec.min_replicas,
        max_replicas=spec.max_replicas,
        replicas=status.desired_replicas if able and able.reason == "SucceededRescale" else status.current_replicas,
        last_scale_time=status.last_scale_time,
        metrics=[_level(metric, levels.get(index)) for index, metric in enumerate(spec.metrics_or_default)],
        missing_clusters=status.missing_clusters,
        problems=problems,
        remarks=remarks,
    )


def _level(metric: MetricSpec, status: MetricStatus | None) -> MetricLevel:
    current, source = status.current if status else None, metric.source
    return MetricLevel(name=describe(metric), current=_text(current), target=_text(source.target if source else None))


def _text(values: MetricValues | None) -> str:
    if values is None:
        return ""
    if values.average_utilization is not None:
        return f"{values.average_utilization}%"
    return str(values.value if values.average_value is None else values.average_value)
