"""Kubernetes' own controllers accept what the sandbox's kubelet reports."""

import pytest

from karmadad.local.sandbox.spec import numbered_members
from tests.harness.builders import deployment, manifest
from tests.harness.fleet import started_fleet
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    with started_fleet(tmp_path_factory.mktemp("measured"), numbered_members(1, metrics=True)) as fleet:
        yield fleet


def test_the_real_autoscaler_follows_each_kind_of_load(measured):
    member = measured["member1"]
    service = {"apiVersion": "v1", "kind": "Service", "name": "object"}
    target = {"target": {"type": "AverageValue", "averageValue": "1"}}
    metrics = {
        "resource": {"name": "cpu", **target},
        "pods": {"metric": {"name": "requests"}, **target},
        "object": {"metric": {"name": "hits"}, "describedObject": service, **target},
        "external": {"metric": {"name": "queue"}, **target},
    }
    for name, metric in metrics.items():
        member.create(deployment(name, "default"))
        spec = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "maxReplicas": 10,
            "metrics": [{"type": name.capitalize(), name: metric}],
        }
        member.create(manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, "default", spec=spec))
    measured.set_load("deployment/resource", "default", cpu="3")
    measured.set_load("deployment/pods", "default", requests="2")
    measured.set_load("service/object", "default", hits="4")
    measured.set_load("", "default", queue="5")

    def replicas():
        return [measured.replicas(name, "default")["member1"] for name in metrics]

    with member.cluster.running_controllers(["horizontalpodautoscaling"], "--horizontal-pod-autoscaler-sync-period=1s"):
        eventually(lambda: replicas() == [3, 2, 4, 5], timeout=60)


def test_services_get_endpoints_and_namespaces_are_still_deleted(measured):
    member = measured["member1"]
    member.create_namespace("shop")
    member.create(deployment("web", "shop", 2))
    member.create(manifest("v1", "Service", "web", "shop", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}))

    def addresses():
        slices = member.list("discovery.k8s.io/v1", "EndpointSlice", "shop")
        return {endpoint["addresses"][0] for each in slices for endpoint in each["endpoints"] or []}

    with member.cluster.running_controllers(["endpointslice"]):
        eventually(lambda: len(addresses()) == 2)
    assert addresses() == {pod["status"]["podIP"] for pod in member.list("v1", "Pod", "shop")}
    member.delete("v1", "Namespace", "shop")
    eventually(lambda: not member.find("v1", "Namespace", "shop"), timeout=60)


def test_metrics_come_back_with_the_api_server(measured):
    member = measured["member1"]
    with member.stopped():
        pass
    eventually(lambda: "member1-node1" in member.kubectl("top", "node"), timeout=60)
    member.wipe()
    assert len(member.list("metrics.k8s.io/v1beta1", "NodeMetrics")) == 3
