"""Workloads with several pod templates land whole, on a member that holds all their pods."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import manifest, pod_template
from tests.harness.placement import AGGREGATED, DYNAMIC, TIMEOUT, await_apis, open_crd
from tests.harness.placement import pool as pool
from tests.harness.waiting import consistently, eventually

FLINK = "flink.apache.org/v1beta1", "FlinkDeployment"
SPARK = "sparkoperator.k8s.io/v1beta2", "SparkApplication"
ONE_CLUSTER = {"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]}
GPU = "example.com/gpu"


def specs():
    """For each kind, a workload of three pods that need a GPU each."""
    pod = pod_template("train", requests={GPU: "1"})
    one, two = ({"replicas": count, "template": pod} for count in (1, 2))
    ray = {"headGroupSpec": {"template": pod}, "workerGroupSpecs": [{"groupName": "small", **two}]}
    spark = {"cores": 1, "memory": "1g", "gpu": {"name": GPU, "quantity": 1}}
    return {
        SPARK: {"type": "Scala", "driver": spark, "executor": {"instances": 2, **spark}},
        ("batch.volcano.sh/v1alpha1", "Job"): {"tasks": [{"name": "ps", **one}, {"name": "worker", **two}]},
        ("kubeflow.org/v2beta1", "MPIJob"): {"mpiReplicaSpecs": {"Launcher": one, "Worker": two}},
        ("kubeflow.org/v1", "TFJob"): {"tfReplicaSpecs": {"PS": one, "Worker": two}},
        ("kubeflow.org/v1", "PyTorchJob"): {"pytorchReplicaSpecs": {"Master": one, "Worker": two}},
        ("ray.io/v1", "RayCluster"): ray,
        ("ray.io/v1", "RayJob"): {"rayClusterSpec": ray},
    }


@pytest.fixture(scope="module")
def crds(fleet):
    crds = [open_crd(*kind) for kind in (FLINK, *specs())]
    for cluster in fleet.clusters:
        cluster.install_crds(*crds)
    yield
    for cluster in fleet.clusters:
        for crd in crds:
            cluster.delete(*key_of(crd))


@pytest.fixture
def served(crds, fleet, daemon):
    for member in fleet.members:
        await_apis(fleet.host, member.name, FLINK, *specs())


def copies_of(pool, template):
    return {name: copy["spec"] for name, copy in pool.fleet.copies(*key_of(template)).items()}


def flink(pool, name):
    spec = {
        "jobManager": {"replicas": 1, "resource": {"cpu": 1, "memory": "1024m"}},
        "taskManager": {"replicas": 2, "resource": {"cpu": 2, "memory": "2048m"}},
        "podTemplate": {"spec": pool.claim},
    }
    return manifest(*FLINK, name, pool.namespace, spec=spec)


def test_flink_lands_where_nodes_and_quota_hold_all_three_pods_and_stays(served, pool):
    limited = pool.fleet["member2"]
    pool.create(manifest("v1", "Namespace", pool.namespace), limited)
    quota = manifest("v1", "ResourceQuota", "limit", pool.namespace, spec={"hard": {"requests.memory": "4Gi"}})
    limited.apply(quota)
    eventually(lambda: "used" in limited.get(*key_of(quota))["status"], TIMEOUT)
    pool.add_nodes(member1=[3, "1500m", "1500m"], member2=32)
    pool.add_nodes(member3=5, memory="5Gi")
    first, second = flink(pool, "first"), flink(pool, "second")
    pool.place(first, scheduling=AGGREGATED, placement=ONE_CLUSTER)
    eventually(lambda: copies_of(pool, first) == {"member3": first["spec"]}, TIMEOUT)
    parts = [{"name": "jobmanager", "replicas": 1}, {"name": "taskmanager", "replicas": 2}]
    assert pool.binding("first", FLINK[1])["spec"]["clusters"] == [{"name": "member3", "components": parts}]

    pool.place(second, placement=ONE_CLUSTER)
    assert "no cluster has room for all components" in pool.refusal("second", FLINK[1])["message"]
    limited.apply(quota | {"spec": {"hard": {"requests.memory": "50Gi"}}})
    eventually(lambda: copies_of(pool, second) == {"member2": second["spec"]}, TIMEOUT)
    pool.place(first, scheduling=DYNAMIC)
    consistently(lambda: list(copies_of(pool, first)) == ["member3"])


def test_duplicated_gives_each_member_all_of_it(served, pool):
    everywhere = flink(pool, "everywhere")
    pool.place(everywhere, clusters=["member1", "member2"])
    eventually(
        lambda: copies_of(pool, everywhere) == dict.fromkeys(["member1", "member2"], everywhere["spec"]), TIMEOUT
    )


def test_each_other_kind_lands_whole_on_the_member_that_fits(served, pool):
    """Spark's pods cannot be given tolerations, so these nodes are told apart by their GPUs alone."""
    for member, gpus in {"member1": 2, "member2": 2, "member3": 3 * len(specs())}.items():
        pool.add_nodes(**{member: 32}, resources={GPU: str(gpus)}, tainted=False)
    templates = [manifest(*kind, "train", pool.namespace, spec=spec) for kind, spec in specs().items()]
    pool.place(*templates, weights={"member1": 9, "member2": 9, "member3": 1})
    for template in templates:
        assert eventually(lambda each=template: copies_of(pool, each), TIMEOUT) == {"member3": template["spec"]}
        (target,) = pool.binding("train", template["kind"])["spec"]["clusters"]
        assert sorted(component["replicas"] for component in target["components"]) == [1, 2]
