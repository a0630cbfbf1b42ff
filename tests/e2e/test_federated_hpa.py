"""FederatedHPAs on real API servers. `tests/acceptance/` has the longer stories."""

import pytest

from karmadad.api import crds
from karmadad.api.objects import with_value
from tests.harness.api import ApiFailure, key_of
from tests.harness.autoscaling import autoscaler, cpu, external, of_service, per_pod, status_of
from tests.harness.builders import deployment, policy
from tests.harness.waiting import eventually

WEB = deployment("web", "default")
RATE = {"type": "Pods", "value": 1, "periodSeconds": 60}
BOTH_TARGETS = with_value(cpu(), ("resource", "target", "averageValue"), "1")
REFUSED = [
    (autoscaler(WEB, least=3, most=2), "maxReplicas must not be less than minReplicas"),
    (autoscaler(WEB, least=0), "minReplicas: 0 needs an Object or External metric"),
    (autoscaler(WEB, {"type": "Pods"}), "pods must be set exactly when the type is Pods"),
    (autoscaler(WEB, cpu() | per_pod("a", 1)), "resource must be set exactly when the type is Resource"),
    (autoscaler(WEB, BOTH_TARGETS), "needs one of averageUtilization and averageValue"),
    (autoscaler(WEB, cpu(0)), "averageUtilization"),
    *((autoscaler(WEB, per_pod("a", amount)), "averageValue") for amount in (0, "0m", "-1", "many")),
    *((autoscaler(WEB, external(name, value=1)), "metric.name") for name in ("..", "a/b", "a%2Fb")),
    (autoscaler(WEB, behavior={"scaleUp": {"stabilizationWindowSeconds": 3601}}), "stabilizationWindowSeconds"),
    (autoscaler(WEB, behavior={"scaleDown": {"policies": [RATE | {"periodSeconds": 0}]}}), "periodSeconds"),
]


def test_what_the_host_accepts_and_refuses(host):
    host.install_crds(*crds.definitions())
    metrics = cpu(), per_pod("a", "0.5"), of_service("web", "b", value="2k"), external("c|d", "Once", average=3)
    behavior = {"scaleUp": {"tolerance": "0.05", "policies": [RATE]}, "scaleDown": {"stabilizationWindowSeconds": 0}}
    stored = host.create(autoscaler(WEB, *metrics, least=0, behavior=behavior), dryRun="All")
    assert stored["spec"]["metrics"] == list(metrics)
    for hpa, message in REFUSED:
        with pytest.raises(ApiFailure, match=message):
            host.create(hpa, dryRun="All")


def test_a_workload_is_scaled_by_the_load_on_its_members(fleet, start_daemon, namespace):
    start_daemon(fleet, autoscaling={"syncPeriod": "300ms", "cpuInitializationPeriod": 0})
    fleet.host.create_namespace(namespace)
    web = deployment("web", namespace, 2, requests={"cpu": "10m"})
    hpa = autoscaler(web, most=4)
    with fleet.serving_metrics():
        fleet.set_load("deployment/web", namespace, cpu="20m")
        for obj in (web, policy(web, weights={"member1": 1, "member2": 1}), hpa):
            fleet.host.create(obj)
        eventually(lambda: fleet.replicas("web", namespace) == {"member1": 2, "member2": 2})
        eventually(lambda: status_of(fleet.host, hpa)["currentReplicas"] == 4)
        assert fleet.host.kubectl("get", "fhpa", "-n", namespace).split()[7:13] == [
            "web",
            "Deployment",
            "web",
            "1",
            "4",
            "4",
        ]
        for obj in (hpa, web):
            fleet.host.delete(*key_of(obj))
