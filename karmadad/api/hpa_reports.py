"""What FederatedHPAs ask of a member and what it answers. For a Pull member, a MetricsReport carries both."""

from datetime import datetime
from typing import Annotated

from karmadad.api.federated_hpa import (
    CrossVersionObjectReference,
    MetricSpec,
)
from karmadad.api.kinds import READ, Kind, Verbs
from karmadad.api.meta import Model, ObjectMeta
from karmadad.api.objects import Resource


class MetricsQuery(Model, frozen=True, kw_only=True):
    """What one FederatedHPA needs to know of a member."""

    id: Annotated[str, "Names the FederatedHPA and its generation."]
    namespace: Annotated[str, "The FederatedHPA's namespace."]
    target: CrossVersionObjectReference
    metrics: Annotated[list[MetricSpec], "The metrics to read."]


class MetricReading(Model, frozen=True, kw_only=True):
    """One metric on one member, summed over its pods. Amounts are in thousandths."""

    value: Annotated[int, "The sum of the samples that count, or an Object or External metric's value."] = 0
    sampled: Annotated[int, "The pods whose samples count."] = 0
    sampled_requests: Annotated[int, "What those request."] = 0
    unready: Annotated[int, "The pods that have yet to start properly."] = 0
    unready_requests: Annotated[int, "What those request."] = 0
    missing: Annotated[int, "The pods that have no sample."] = 0
    missing_requests: Annotated[int, "What those request."] = 0
    missing_value: Annotated[int, "What those are taken to use before a scale-down."] = 0
    error: Annotated[str, "Why the metric could not be read."] = ""
    invalid: Annotated[str, "Why the metric cannot be computed for these pods."] = ""


class TargetReading(Model, frozen=True, kw_only=True):
    """A member's answer to one query."""

    id: Annotated[str, "The query's id."]
    error: Annotated[str, "Why nothing is known."] = ""
    pods: Annotated[int, "The target's pods that are not on their way out."] = 0
    ready_pods: Annotated[int, "Its pods that are running and ready."] = 0
    shared_with: Annotated[str, "Another query's target that selects some of the same pods."] = ""
    metrics: Annotated[list[MetricReading], "In the order of the query."] = []


class ReadingTimes(Model, frozen=True, kw_only=True):
    """The daemon's settings for reading metrics, in milliseconds."""

    period: Annotated[int, "The time between readings."]
    timeout: Annotated[int, "How long a member has to answer."]
    cpu_initialization_period: Annotated[int, "For this long after a pod starts, its CPU use may be set aside."]
    initial_readiness_delay: Annotated[int, "A pod that last turned unready this soon has never been ready."]


class MetricsReportSpec(Model, frozen=True, kw_only=True):
    """What the daemon asks."""

    times: ReadingTimes
    queries: Annotated[list[MetricsQuery], "One for each FederatedHPA."] = []


class MetricsReportStatus(Model, frozen=True, kw_only=True):
    """What the agent answers."""

    read_at: Annotated[datetime | None, "When it read them. Readings that stay the same are renewed less often."] = None
    readings: Annotated[list[TargetReading], "One for each query."] = []


class MetricsReport(Model, frozen=True, kw_only=True):
    """Carries a Pull member's metrics to the FederatedHPAs. karmadad's own kind, in the namespace karmada-es-NAME."""

    metadata: ObjectMeta = ObjectMeta()
    spec: MetricsReportSpec
    status: MetricsReportStatus = MetricsReportStatus()


_AMOUNTS = ("value", "sampledRequests", "unreadyRequests", "missingRequests", "missingValue")

METRICS_REPORT = Resource("autoscaling.karmada.io", "v1alpha1", "MetricsReport", "metricsreports", namespaced=True)

KINDS = [
    Kind(
        METRICS_REPORT,
        MetricsReport,
        {f"status.readings[].metrics[].{field}": {"format": "int64"} for field in _AMOUNTS},
        in_category=False,
        daemon=Verbs((*READ, "create", "update", "delete")),
        agent=Verbs(READ, on_status=["update"]),
        needed_for="Pull members' metrics",
    ),
]
