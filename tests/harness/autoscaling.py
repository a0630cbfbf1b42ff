"""Builders of autoscalers and their metrics, and questions about them."""

from tests.harness.api import key_of
from tests.harness.builders import manifest, policy
from tests.harness.records import condition

AUTOSCALING_API = "autoscaling.karmada.io/v1alpha1"


def cpu(utilization=50):
    target = {"type": "Utilization", "averageUtilization": utilization}
    return {"type": "Resource", "resource": {"name": "cpu", "target": target}}


def per_pod(name, average):
    return {"type": "Pods", "pods": {"metric": {"name": name}, "target": _target(average=average)}}


def of_service(service, name, across="", **target):
    described = {"apiVersion": "v1", "kind": "Service", "name": service}
    return {"type": "Object", "object": {"describedObject": described, **_source(name, across, target)}}


def external(name, across="", **target):
    """`value=` or `average=` is the target."""
    return {"type": "External", "external": _source(name, across, target)}


def autoscaler(target, *metrics, least=1, most=100, **spec):
    """A FederatedHPA that is named after its target. By default it keeps CPU at 50% of the requests."""
    spec = {"metrics": list(metrics) or [cpu()], "minReplicas": least, "maxReplicas": most, **spec}
    return _beside(target, AUTOSCALING_API, "FederatedHPA", **spec)


def member_hpa(target, least=1, most=20, **spec):
    return _beside(target, "autoscaling/v2", "HorizontalPodAutoscaler", minReplicas=least, maxReplicas=most, **spec)


def bounds_for(target, least, most):
    """A FederatedHPA that is given no load."""
    return _beside(target, AUTOSCALING_API, "FederatedHPA", minReplicas=least, maxReplicas=most)


def cron_for(target, **rules):
    """Each rule is a schedule with its replicas, or with a dict of its fields."""
    listed = [
        {"name": name, "schedule": when, "timeZone": "UTC", **({"targetReplicas": to} if type(to) is int else to)}
        for name, (when, to) in rules.items()
    ]
    return _beside(target, AUTOSCALING_API, "CronFederatedHPA", rules=listed)


def by_room(target, clusters=None):
    """A policy that divides the target by the members' room."""
    scheduling = {"replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"}}
    return policy(target, clusters=clusters, placement={"replicaScheduling": scheduling})


def replicas_of(api, target):
    return api.get(*key_of(target))["spec"]["replicas"]


def status_of(host, hpa):
    return host.get(*key_of(hpa)).get("status", {})


def reason_of(host, hpa, kind):
    return condition(host.get(*key_of(hpa)), kind).get("reason")


def missing_from(host, hpa):
    return {each["name"]: each["message"] for each in status_of(host, hpa).get("missingClusters", ())}


def _beside(target, api_version, kind, **spec):
    target_version, target_kind, name, namespace = key_of(target)
    reference = {"apiVersion": target_version, "kind": target_kind, "name": name}
    return manifest(api_version, kind, name, namespace, spec={"scaleTargetRef": reference, **spec})


def _source(name, across, target):
    return {"metric": {"name": name}, "target": _target(**target), **({"acrossClusters": across} if across else {})}


def _target(value=None, average=None):
    return {"type": "Value", "value": value} if value else {"type": "AverageValue", "averageValue": average}
