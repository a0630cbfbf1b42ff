import pytest

from karmadad.interpret.hooks import InterpreterError
from karmadad.interpret.native.dependencies import pod_dependencies
from tests.unit.interpret.samples import ask, holding, sample


@pytest.mark.parametrize(
    ("obj", "total"),
    [
        (sample("Deployment", replicas=None), 1),
        (sample("StatefulSet", replicas=0), 0),
        (sample("Job", parallelism=5, completions=2), 2),
        (sample("Job", parallelism=None, completions=9), 1),
        (sample("Pod"), 1),
    ],
)
def test_replicas(obj, total):
    answer, needs = ask("replicas", obj)
    assert (answer, needs.resource_request, needs.priority_class_name) == (total, {"cpu": "1"}, "high")
    assert needs.node_claim.node_selector == {"disk": "ssd"}


def test_a_pod_that_requests_nothing_still_counts_against_quotas():
    needs = ask("replicas", sample("Deployment", template={"spec": {"priorityClassName": "low"}})).requirements
    assert (needs.namespace, needs.priority_class_name) == ("shop", "low")


def test_a_count_that_is_not_one_is_named():
    with pytest.raises(InterpreterError, match=r"spec\.replicas must be a whole number .* not '3'"):
        ask("replicas", sample("Deployment", replicas="3"))


def pods(total, updated, available, observed=2):
    counts = {"replicas": total, "updatedReplicas": updated, "availableReplicas": available}
    return {**counts, "observedGeneration": observed}


STALE_DAEMONS = {"observedGeneration": 2, "desiredNumberScheduled": 2, "numberAvailable": 2}


@pytest.mark.parametrize(
    ("obj", "healthy"),
    [
        (sample("Deployment", status=pods(3, 3, 3)), True),
        (sample("Deployment", status=pods(3, 3, 3, observed=1)), False),
        (sample("Deployment", status=pods(3, 3, 2)), False),
        (sample("Deployment", status=pods(2, 1, 1), replicas=1), False),  # only the old pod is available
        (sample("Deployment"), False),
        (sample("StatefulSet", status=pods(3, 1, 3)), False),
        (sample("StatefulSet", status=pods(3, 1, 3), updateStrategy={"rollingUpdate": {"partition": 2}}), True),
        (sample("StatefulSet", status=pods(3, 0, 3), updateStrategy={"type": "OnDelete"}), True),
        (sample("ReplicaSet", status=pods(3, 0, 3)), True),
        (sample("DaemonSet", status=STALE_DAEMONS), False),
        (sample("DaemonSet", status=STALE_DAEMONS | {"updatedNumberScheduled": 2}), True),
        (sample("Job", status={"active": 1}), True),
        (sample("Job", status=holding("Failed")), False),
        (sample("Pod", status={"phase": "Running"}), False),
        (sample("Pod", status=holding("Ready", phase="Running")), True),
        (sample("Service"), False),
        (sample("Service", type="ClusterIP"), True),
        (sample("Ingress", status={"loadBalancer": {"ingress": [{"hostname": "a"}]}}), True),
        (sample("PersistentVolumeClaim", status={"phase": "Pending"}), False),
        (sample("PodDisruptionBudget", status={"currentHealthy": 1, "desiredHealthy": 2}), False),
    ],
)
def test_health(obj, healthy):
    assert ask("health", obj) is healthy


def test_pod_dependencies():
    spec = {
        "serviceAccountName": "runner",
        "imagePullSecrets": [{"name": "pull"}, {}],
        "initContainers": [{"env": [{"valueFrom": {"configMapKeyRef": {"name": "init"}}}, {"value": "plain"}]}],
        "ephemeralContainers": [{"envFrom": [{"secretRef": {"name": "pull"}}]}],
        "volumes": [
            {"projected": {"sources": [{"configMap": {"name": "projected"}}]}},
            {"csi": {"nodePublishSecretRef": {"name": "csi"}}},
            {"rbd": {"secretRef": {"name": "rbd"}}},
            {"persistentVolumeClaim": {"claimName": "data"}},
        ],
    }
    assert [f"{each.kind}/{each.name}" for each in pod_dependencies({"spec": spec}, "shop")] == [
        *("ConfigMap/init", "ConfigMap/projected", "PersistentVolumeClaim/data"),
        *("Secret/csi", "Secret/pull", "Secret/rbd", "ServiceAccount/runner"),
    ]
    assert pod_dependencies({"spec": {"serviceAccountName": "default"}}, "shop") == []


def test_a_stateful_sets_own_claims_are_not_dependencies():
    volumes = [{"persistentVolumeClaim": {"claimName": name}} for name in ("own", "shared")]
    obj = sample(
        "StatefulSet", template={"spec": {"volumes": volumes}}, volumeClaimTemplates=[{"metadata": {"name": "own"}}]
    )
    assert [each.name for each in ask("dependencies", obj)] == ["shared"]


@pytest.mark.parametrize(
    ("kind", "field", "ours", "theirs"),
    [
        ("Service", "healthCheckNodePort", 30001, 30002),
        ("PersistentVolume", "claimRef", {"uid": "host"}, {"uid": "member"}),
        ("PersistentVolumeClaim", "volumeName", None, "bound"),
        ("Job", "selector", {}, {"matchLabels": {"controller-uid": "member"}}),
        ("Pod", "volumes", [{"name": "data"}], [{"name": "data"}, {"name": "injected"}]),
    ],
)
def test_retention(kind, field, ours, theirs):
    observed = sample(kind, **{field: theirs})
    assert ask("retain", sample(kind, **{field: ours}), observed) == observed
