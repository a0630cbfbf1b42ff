"""The commands that look at pods, with nothing but a kubeconfig for the gateway."""

import json
from functools import partial

import pytest

from karmadad.local.binaries import FOLDER_VARIABLE, Binaries
from tests.harness.api import key_of
from tests.harness.builders import deployment, manifest, policy
from tests.harness.command_line import as_process, column, karmadad, running, table
from tests.harness.gateway import cluster_of
from tests.harness.records import propagate
from tests.harness.waiting import eventually


@pytest.fixture
def tenant(fleet, gateway, namespace, monkeypatch, tmp_path):
    """The options of a tenant whose Deployment web and Pod db-0 each run on member1 and on member2."""
    monkeypatch.setenv(FOLDER_VARIABLE, str(Binaries.locate().directory))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))
    kubeconfig = gateway.tenant(namespace, "--exec").kubeconfig
    pod = manifest("v1", "Pod", "db-0", namespace, spec={"containers": [{"name": "db", "image": "db"}]})
    templates = deployment("web", namespace), pod
    propagate(fleet.host, *templates, policy(*templates, clusters=["member1", "member2"]))
    for member in fleet.members[:2]:
        eventually(lambda m=member: len(m.list("v1", "Pod", namespace, fields="status.phase=Running")) == 2)
    yield "--kubeconfig", kubeconfig, "--timeout", "30s"
    for template in templates:
        fleet.host.delete(*key_of(template))


def test_a_tenant_sees_and_enters_pods(fleet, tenant, namespace, tmp_path):
    def run(*args, **more):
        return karmadad(*args, *tenant, **more)

    pods = table(run("get", "pods").stdout)
    assert list(pods[0]) == ["NAME", "CLUSTER", "READY", "STATUS", "RESTARTS", "AGE"]
    assert sorted(row["CLUSTER"] for row in pods) == ["member1", "member1", "member2", "member2"]
    assert column(run("get", "pod", "db-0").stdout, "CLUSTER") == ["member1", "member2"]
    assert column(run("get", "pod", "db-0", "-C", "member2").stdout, "CLUSTER") == ["member2"]
    assert column(run("get", "deploy").stdout, "CLUSTER") == ["Karmada"]
    assert "forbidden" in run("get", "nodes", code=1).stderr
    assert "forbidden" in run("logs", "db-0", "-n", "default", code=1).stderr
    assert run("describe", "pod", "db-0").stdout.count("Successfully assigned") == 2
    assert run("logs", "db-0").stdout.splitlines() == [
        f"[{member}/db-0/db] db of db-0 started on {member}" for member in ("member1", "member2")
    ]
    assert run("logs", "deploy/web", "-C", "member2").stdout.endswith(" started on member2\n")

    assert "name one with -C member1" in as_process("exec", "db-0", *tenant, "--", "true").stderr
    assert as_process("exec", "-i", "db-0", "-C", "member2", *tenant, "--", "tee", "/a", stdin="in").stdout == "in"
    assert as_process("cp", "db-0:/a", tmp_path / "a", "-C", "member2", *tenant).returncode == 0
    assert (tmp_path / "a").read_text() == "in"
    assert as_process("exec", "deploy/web", *tenant, "--", "printenv", "MEMBER").stdout == "member1\n"

    with fleet.serving_metrics():
        fleet.set_load("pod/db-0", namespace, cpu="2", cluster="member2")
        rows = table(run("top", "pod", "db-0").stdout)
        assert [(row["CLUSTER"], row["CPU(cores)"]) for row in rows] == [("member1", "1m"), ("member2", "2000m")]

    with running(tmp_path, "get", "pod", "db-0", "-w", "--show-labels", *tenant) as (_, stdout, _):
        eventually(lambda: stdout.read_text().count("db-0") == 2)
        fleet["member2"].patch("v1", "Pod", "db-0", namespace, {"metadata": {"labels": {"seen": "yes"}}})
        eventually(lambda: "seen=yes" in stdout.read_text())


def test_an_administrator_reaches_other_kinds_by_the_proxy(gateway, tenant, namespace):
    run = partial(karmadad, "get", "--kubeconfig", gateway.admin.kubeconfig, "--timeout", "30s", "-n", namespace)

    eventually(lambda: column(run("deploy").stdout, "CLUSTER") == ["member1", "member2"])
    items = json.loads(run("all", "-C", "member2", "-o", "json").stdout)["items"]
    assert sorted(item["kind"] for item in items) == ["Deployment", "Pod", "Pod", "ReplicaSet"]
    assert set(map(cluster_of, items)) == {"member2"}
    with gateway.fleet.serving_metrics():
        nodes = karmadad("top", "node", "-C", "member3", "--kubeconfig", gateway.admin.kubeconfig, "--timeout", "30s")
        assert column(nodes.stdout, "NAME") == ["member3-node1", "member3-node2", "member3-node3"]
