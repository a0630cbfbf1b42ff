"""FederatedHPAs, which scale a template by the load in all its clusters.

A FederatedHPA has the spec and status of Kubernetes' HorizontalPodAutoscaler.
"""

from datetime import datetime
from typing import Annotated, Literal

from karmadad.api import syntax
from karmadad.api.constraints import NOT_NEGATIVE, Constraints, cel, under
from karmadad.api.kinds import READ, Kind, PrinterColumn, Verbs
from karmadad.api.meta import Condition, LabelSelector, Model, ObjectMeta, Quantity
from karmadad.api.names import DNS_LABEL
from karmadad.api.objects import Object, Ref, Resource, group_of

ABLE_TO_SCALE = "AbleToScale"
SCALING_ACTIVE = "ScalingActive"
SCALING_LIMITED = "ScalingLimited"
METRICS_COMPLETE = "MetricsComplete"

MetricType = Literal["Resource", "ContainerResource", "Pods", "Object", "External"]
AcrossClusters = Annotated[
    Literal["Sum", "Once", ""],
    "Sum, the default, adds up the clusters' values. Once takes the highest, for a source that they share. "
    "karmadad's own field.",
]


class CrossVersionObjectReference(Model, frozen=True, kw_only=True):
    """An object in the same namespace."""

    api_version: Annotated[str, "Its apiVersion."] = ""
    kind: Annotated[str, "Its kind."]
    name: Annotated[str, "Its name."]

    def ref(self, namespace: str) -> Ref:
        return Ref(group_of(self.api_version), self.kind, namespace, self.name)


class MetricIdentifier(Model, frozen=True, kw_only=True):
    """A custom or external metric."""

    name: Annotated[str, "Its name."]
    selector: Annotated[LabelSelector | None, "Narrows it to the series with these labels."] = None


class MetricValues(Model, frozen=True, kw_only=True):
    """The level of a metric."""

    value: Annotated[Quantity | None, "The value itself."] = None
    average_value: Annotated[Quantity | None, "The value for each pod."] = None
    average_utilization: Annotated[int | None, "The pods' usage, as a percentage of their requests."] = None


class MetricTarget(MetricValues, frozen=True, kw_only=True):
    """The level at which a metric is to be kept."""

    type: Annotated[Literal["Utilization", "Value", "AverageValue"], "Which of the other fields is meant."]


class MetricSource(Model, frozen=True, kw_only=True):
    """What every source of a metric has."""

    target: MetricTarget


class ResourceMetricSource(MetricSource, frozen=True, kw_only=True):
    """The pods' use of a resource, from metrics.k8s.io."""

    name: Annotated[str, "cpu or memory."]


class ContainerResourceMetricSource(ResourceMetricSource, frozen=True, kw_only=True):
    """One container's use of a resource, from metrics.k8s.io."""

    container: Annotated[str, "The container's name."]


class PodsMetricSource(MetricSource, frozen=True, kw_only=True):
    """A metric of each pod, from custom.metrics.k8s.io."""

    metric: MetricIdentifier


class ObjectMetricSource(MetricSource, frozen=True, kw_only=True):
    """A metric of one object, from custom.metrics.k8s.io."""

    described_object: CrossVersionObjectReference
    metric: MetricIdentifier
    across_clusters: AcrossClusters = ""


class ExternalMetricSource(MetricSource, frozen=True, kw_only=True):
    """A metric of something outside Kubernetes, from external.metrics.k8s.io. Its series are added up."""

    metric: MetricIdentifier
    across_clusters: AcrossClusters = ""


class MetricSpec(Model, frozen=True, kw_only=True):
    """One metric to scale by."""

    type: Annotated[MetricType, "Which of the other fields is set."]
    resource: ResourceMetricSource | None = None
    container_resource: ContainerResourceMetricSource | None = None
    pods: PodsMetricSource | None = None
    object: ObjectMetricSource | None = None
    external: ExternalMetricSource | None = None

    @property
    def source(self) -> ResourceMetricSource | PodsMetricSource | ObjectMetricSource | ExternalMetricSource | None:
        """The field that the type names. Only a host without karmadad's CRD lets that be absent."""
        match self.type:
            case "Resource":
                return self.resource
            case "ContainerResource":
                return self.container_resource
            case "Pods":
                return self.pods
            case "Object":
                return self.object
            case "External":
                return self.external


class ScalingPolicy(Model, frozen=True, kw_only=True):
    """How much may change within a period."""

    type: Annotated[Literal["Pods", "Percent"], "The unit of the value."]
    value: Annotated[int, "The largest change."]
    period_seconds: Annotated[int, "The period."]


class ScalingRules(Model, frozen=True, kw_only=True):
    """How the replicas may change in one direction."""

    stabilization_window_seconds: Annotated[
        int | None, "How long a change must be called for first. The default is 0 going up, and 300 going down."
    ] = None
    select_policy: Annotated[
        Literal["Max", "Min", "Disabled"], "Whether the policy that allows most or least holds. Disabled allows none."
    ] = "Max"
    policies: Annotated[
        list[ScalingPolicy], "The default is 100 percent in 15 seconds, or going up 4 pods if that is more."
    ] = []
    tolerance: Annotated[Quantity | None, "The fraction by which a metric may miss its target with no change."] = None


class ScalingBehavior(Model, frozen=True, kw_only=True):
    """How fast the replicas may change."""

    scale_up: ScalingRules = ScalingRules()
    scale_down: ScalingRules = ScalingRules()


_DEFAULT_METRIC = MetricSpec(
    type="Resource",
    resource=ResourceMetricSource(name="cpu", target=MetricTarget(type="Utilization", average_utilization=80)),
)


class FederatedHPASpec(Model, frozen=True, kw_only=True):
    """What to scale, and by what. Replicas are the template's, so under Duplicated they are each cluster's."""

    scale_target_ref: Annotated[CrossVersionObjectReference, "The template to scale, such as a Deployment."]
    min_replicas: Annotated[int, "The fewest replicas. 0 needs an Object or External metric."] = 1
    max_replicas: Annotated[int, "The most replicas."]
    metrics: Annotated[list[MetricSpec], "The one that asks for most replicas wins. The default is 80% of CPU."] = []
    behavior: ScalingBehavior | None = None

    @property
    def metrics_or_default(self) -> list[MetricSpec]:
        return self.metrics or [_DEFAULT_METRIC]


class ResourceMetricStatus(Model, frozen=True, kw_only=True):
    """The pods' use of a resource."""

    name: Annotated[str, "The resource."]
    container: Annotated[str, "The container, if only one counts."] = ""
    current: MetricValues


class NamedMetricStatus(Model, frozen=True, kw_only=True):
    """The level of a custom or external metric."""

    metric: MetricIdentifier
    described_object: CrossVersionObjectReference | None = None
    current: MetricValues


class MetricStatus(Model, frozen=True, kw_only=True):
    """The level of one metric over all clusters. It has only a type if the metric could not be read."""

    type: Annotated[str, "Which of the other fields is set."] = ""
    resource: ResourceMetricStatus | None = None
    container_resource: ResourceMetricStatus | None = None
    pods: NamedMetricStatus | None = None
    object: NamedMetricStatus | None = None
    external: NamedMetricStatus | None = None

    @property
    def current(self) -> MetricValues | None:
        source = self.resource or self.container_resource or self.pods or self.object or self.external
        return source.current if source else None


class MissingCluster(Model, frozen=True, kw_only=True):
    """A cluster whose metrics could not be read."""

    name: Annotated[str, "The cluster's name."]
    message: Annotated[str, "Why not."] = ""


class FederatedHPAStatus(Model, frozen=True, kw_only=True):
    """What the last pass found and decided."""

    observed_generation: Annotated[int, "The generation that the status is about."] = 0
    current_replicas: Annotated[int | None, "The template's replicas before the last pass."] = None
    desired_replicas: Annotated[int | None, "The replicas that the last pass chose."] = None
    last_scale_time: Annotated[datetime | None, "When the replicas were last changed."] = None
    current_metrics: Annotated[list[MetricStatus], "The level of each metric, in the order of the spec."] = []
    missing_clusters: Annotated[
        list[MissingCluster], "While there are any, nothing scales down. karmadad's own field."
    ] = []
    conditions: Annotated[list[Condition], "AbleToScale, ScalingActive, ScalingLimited and MetricsComplete."] = []


class FederatedHPA(Model, frozen=True, kw_only=True):
    """Scales a template by the load on its pods in all member clusters."""

    metadata: ObjectMeta = ObjectMeta()
    spec: FederatedHPASpec
    status: FederatedHPAStatus = FederatedHPAStatus()

    @property
    def target(self) -> Ref:
        return self.spec.scale_target_ref.ref(self.metadata.namespace)


# These become parts of a URL.
_PATH_SEGMENT = {"pattern": "^[^/%]+$", "maxLength": 253, "not": {"enum": [".", ".."]}}
TARGET_REFERENCE: Constraints = {
    "apiVersion": {"pattern": "^([^/]+/)?[^/]*$"},
    "kind": _PATH_SEGMENT,
    "name": _PATH_SEGMENT,
}
_SOURCES = {
    "Resource": "resource",
    "ContainerResource": "containerResource",
    "Pods": "pods",
    "Object": "object",
    "External": "external",
}
_POSITIVE = {"pattern": syntax.QUANTITY, "minimum": 1, "allOf": [{"pattern": "^[+]?[0.]*[1-9]"}]}


def _target(source: str, message: str, rule: str) -> dict[str, Object]:
    return {
        f"{source}.target": cel((message, rule)),
        f"{source}.target.value": _POSITIVE,
        f"{source}.target.averageValue": _POSITIVE,
        f"{source}.target.averageUtilization": {"minimum": 1},
    }


_OF_RESOURCE = (
    "needs one of averageUtilization and averageValue",
    "has(self.averageUtilization) != has(self.averageValue)",
)
_METRIC: Constraints = {
    **_target("resource", *_OF_RESOURCE),
    **_target("containerResource", *_OF_RESOURCE),
    **_target("pods", "needs averageValue", "has(self.averageValue)"),
    **_target("object", "needs value or averageValue", "has(self.value) || has(self.averageValue)"),
    **_target("external", "needs one of value and averageValue", "has(self.value) != has(self.averageValue)"),
    **{f"{source}.name": {"minLength": 1} for source in ("resource", "containerResource")},
    **{f"{source}.metric.name": _PATH_SEGMENT for source in ("pods", "object", "external")},
    "containerResource.container": {"pattern": f"^{DNS_LABEL}$", "maxLength": 63},
    **under("object.describedObject", TARGET_REFERENCE),
}
_RULES: Constraints = {
    "stabilizationWindowSeconds": {"minimum": 0, "maximum": 3600},
    "policies": {"minItems": 1},
    "policies[].value": {"minimum": 1},
    "policies[].periodSeconds": {"minimum": 1, "maximum": 1800},
    "tolerance": {"pattern": syntax.QUANTITY, "minimum": 0, "allOf": [{"pattern": "^[^-]"}]},
}
_CONSTRAINTS: Constraints = {
    "spec": cel(
        ("maxReplicas must not be less than minReplicas", "self.maxReplicas >= self.minReplicas"),
        (
            "minReplicas: 0 needs an Object or External metric",
            "self.minReplicas > 0 || has(self.metrics) && self.metrics.exists(m, has(m.object) || has(m.external))",
        ),
    ),
    **under("spec.scaleTargetRef", TARGET_REFERENCE),
    "spec.minReplicas": NOT_NEGATIVE,
    "spec.maxReplicas": {"minimum": 1},
    "spec.metrics": {"maxItems": 50},
    "spec.metrics[]": cel(
        *(
            (f"{field} must be set exactly when the type is {name}", f"has(self.{field}) == (self.type == '{name}')")
            for name, field in _SOURCES.items()
        )
    ),
    **under("spec.metrics[]", _METRIC),
    **under("spec.behavior.scaleUp", _RULES),
    **under("spec.behavior.scaleDown", _RULES),
}

FEDERATED_HPA = Resource("autoscaling.karmada.io", "v1alpha1", "FederatedHPA", "federatedhpas", namespaced=True)

KINDS = [
    Kind(
        FEDERATED_HPA,
        FederatedHPA,
        _CONSTRAINTS,
        short_name="fhpa",
        columns=[
            PrinterColumn("Reference-Kind", ".spec.scaleTargetRef.kind"),
            PrinterColumn("Reference-Name", ".spec.scaleTargetRef.name"),
            PrinterColumn("MinPods", ".spec.minReplicas"),
            PrinterColumn("MaxPods", ".spec.maxReplicas"),
            PrinterColumn("Replicas", ".status.currentReplicas"),
            PrinterColumn("Missing", ".status.missingClusters[*].name", wide=True),
        ],
        daemon=Verbs((*READ, "patch"), on_status=["update"]),  # a CronFederatedHPA sets its bounds
        needed_for="FederatedHPAs",
    ),
]
