"""Manifests of the autoscalers that need no metrics from karmadad."""

from tests.harness.builders import manifest

AUTOSCALING_API = "autoscaling.karmada.io/v1alpha1"


def _reference(target):
    return {"apiVersion": target["apiVersion"], "kind": target["kind"], "name": target["metadata"]["name"]}


def _beside(target, api_version, kind, **spec):
    address = target["metadata"]["name"], target["metadata"]["namespace"]
    return manifest(api_version, kind, *address, spec={"scaleTargetRef": _reference(target), **spec})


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
