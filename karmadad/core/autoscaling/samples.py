"""Sums one member's pods and their samples into a reading, by the rules of Kubernetes' own autoscaler.

Only these sums leave the member. So pods of one name in two clusters never meet, and an agent's report is small.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, Self

from karmadad.api.federated_hpa import MetricTarget
from karmadad.api.hpa_reports import MetricReading, ReadingTimes
from karmadad.api.meta import LabelSelector
from karmadad.api.objects import Object, dig, labels_of
from karmadad.core.matching.selectors import labels_match
from karmadad.util.quantity import milli

_Pairs = tuple[tuple[str, str], ...]
_Requests = Mapping[str, Mapping[str, int]]  # by container and resource, in thousandths
_WHOLE_POD = ""  # in place of a container's name, for the requests that a pod makes as a whole
_LARGEST = 2**63 - 1  # of a sum in a report


class ScaledPod(NamedTuple):
    """A member's pod, cut down to what autoscaling needs. Times are in seconds since the epoch."""

    namespace: str
    name: str
    labels: Mapping[str, str]
    requests: _Requests
    phase: str
    terminating: bool
    ready: str  # the status of its Ready condition, or "" if it has none
    started_at: float | None
    ready_changed_at: float

    @classmethod
    def of(cls, pod: Object) -> Self:
        metadata, status = pod["metadata"], pod.get("status") or {}
        ready: Object = next((each for each in status.get("conditions") or () if each["type"] == "Ready"), {})
        return cls(
            metadata["namespace"],
            metadata["name"],
            _shared_labels(tuple(labels_of(pod).items())),
            _requests_of(pod["spec"]),
            status.get("phase", "Pending"),
            "deletionTimestamp" in metadata,
            ready.get("status", ""),
            _seconds(status.get("startTime")),
            _seconds(ready.get("lastTransitionTime")) or 0.0,
        )

    @property
    def is_leaving(self) -> bool:
        return self.terminating or self.phase == "Failed"

    @property
    def is_ready(self) -> bool:
        return self.phase == "Running" and self.ready == "True"


class PodSample(NamedTuple):
    """One pod's value of a metric."""

    value: int  # in thousandths
    since: float = 0.0  # when the time that it covers began; only CPU needs that


class PodMetric(NamedTuple):
    """What is measured of each pod. A custom metric has no resource."""

    target: MetricTarget
    resource: str = ""
    container: str = ""


class PodIndex:
    """Finds the pods of many selectors without looking at every pod for each."""

    def __init__(self, pods: Iterable[ScaledPod]) -> None:
        self._by_namespace = defaultdict[str, list[ScaledPod]](list)
        self._by_value: dict[tuple[str, str], dict[str, list[ScaledPod]]] = {}  # by namespace and label, when asked
        for pod in pods:
            self._by_namespace[pod.namespace].append(pod)

    def select(self, namespace: str, selector: LabelSelector) -> list[ScaledPod]:
        required = [(key, [value]) for key, value in selector.match_labels.items()]
        required += [(each.key, each.values) for each in selector.match_expressions if each.operator == "In"]
        narrowed = [self._having(namespace, key, values) for key, values in required]
        fewest = min(narrowed, key=lambda groups: sum(map(len, groups)), default=[self._by_namespace[namespace]])
        return [pod for group in fewest for pod in group if labels_match(selector, pod.labels)]

    def _having(self, namespace: str, key: str, values: Sequence[str]) -> list[list[ScaledPod]]:
        if (index := self._by_value.get((namespace, key))) is None:
            index = self._by_value[namespace, key] = {}
            for pod in self._by_namespace[namespace]:
                if key in pod.labels:
                    index.setdefault(pod.labels[key], []).append(pod)
        return [index[value] for value in dict.fromkeys(values) if value in index]


def reading_of(
    metric: PodMetric, pods: Iterable[ScaledPod], samples: Mapping[str, PodSample], times: ReadingTimes, now: float
) -> MetricReading:
    """Sorts each pod into one of three classes, and sums each class. `samples` are by the pod's name."""
    utilization = metric.target.average_utilization if metric.target.average_value is None else None
    value = assumed = 0
    sampled: list[int] = []  # each pod's request
    unready: list[int] = []
    missing: list[int] = []
    for pod in pods:
        if pod.is_leaving:
            continue
        try:
            request = _request(pod, metric) if utilization else 0
        except LookupError as error:
            return MetricReading(invalid=str(error))
        sample = samples.get(pod.name)
        if pod.phase == "Pending" or (sample and metric.resource == "cpu" and _is_starting(pod, sample, times, now)):
            unready.append(request)
        elif sample is None:
            missing.append(request)
            assumed += (
                request * max(100, utilization) // 100 if utilization else milli(metric.target.average_value or 0)
            )
        else:
            sampled.append(request)
            value += sample.value
    return MetricReading(
        value=bounded(value),
        sampled=len(sampled),
        sampled_requests=bounded(sum(sampled)),
        unready=len(unready),
        unready_requests=bounded(sum(unready)),
        missing=len(missing),
        missing_requests=bounded(sum(missing)),
        missing_value=bounded(assumed),
    )


def bounded(amount: int) -> int:
    return max(-_LARGEST, min(amount, _LARGEST))


def _is_starting(pod: ScaledPod, sample: PodSample, times: ReadingTimes, now: float) -> bool:
    """Whether the sample may show the cost of starting rather than the load."""
    if not pod.ready or pod.started_at is None:
        return True
    if now < pod.started_at + times.cpu_initialization_period / 1000:
        return pod.ready == "False" or sample.since < pod.ready_changed_at
    return pod.ready == "False" and pod.ready_changed_at < pod.started_at + times.initial_readiness_delay / 1000


def _request(pod: ScaledPod, metric: PodMetric) -> int:
    if not metric.container and metric.resource in pod.requests.get(_WHOLE_POD, ()):
        return pod.requests[_WHOLE_POD][metric.resource]
    total = 0
    for container in [metric.container] if metric.container else filter(None, pod.requests):
        if metric.resource not in pod.requests.get(container, ()):
            raise LookupError(f"container {container} has no request for {metric.resource}")
        total += pod.requests[container][metric.resource]
    return total


def _requests_of(spec: Object) -> _Requests:
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    owners = [(_WHOLE_POD, spec), *((each["name"], each) for each in (*spec["containers"], *sidecars))]
    return _shared_requests(
        tuple((name, tuple(dig(owner, "resources", "requests", default={}).items())) for name, owner in owners)
    )


# A workload's pods are alike, so they share one copy of each of these.


@lru_cache(maxsize=4096)
def _shared_requests(requests: tuple[tuple[str, _Pairs], ...]) -> _Requests:
    return {name: {resource: milli(amount) for resource, amount in amounts} for name, amounts in requests}


@lru_cache(maxsize=4096)
def _shared_labels(labels: _Pairs) -> Mapping[str, str]:
    return dict(labels)


def _seconds(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None
