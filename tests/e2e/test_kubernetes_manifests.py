"""A new host, set up from config/kubernetes/, and a member that joins it.

The manifests' RBAC is enough for the daemon and for little else.
"""

from pathlib import Path

import pytest
import yaml

from karmadad.config import Config
from tests.harness.agents import Registration
from tests.harness.api import ApiFailure, key_of
from tests.harness.bastion import api_for
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.command_line import column, karmadad
from tests.harness.fleet import Fleet, started_fleet
from tests.harness.gateway import Gateway, gateway_settings, running_pods
from tests.harness.records import CLUSTER, propagate, works_of
from tests.harness.waiting import eventually

MANIFESTS = Path(__file__).parents[2] / "config/kubernetes"
RBAC = "rbac.authorization.k8s.io/v1"
EDGE = (*CLUSTER, "edge")

pytestmark = pytest.mark.usefixtures("fleet")  # which keeps the tests in one lane, where they share the new host


@pytest.fixture(scope="module")
def new_host(tmp_path_factory):
    """One that has never seen karmadad, so that the daemon must install its CRDs."""
    with started_fleet(tmp_path_factory.mktemp("rbac"), []) as fleet:
        fleet.host.create_namespace("karmada-system")
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        fleet.host.patch("v1", "Namespace", "karmada-system", "", {"metadata": {"labels": labels}})
        result = fleet.host.kubectl("apply", "--server-side", "--warnings-as-errors", "-k", MANIFESTS, check=False)
        assert result.returncode == 0, result.stderr
        yield fleet.host


@pytest.fixture(scope="module")
def account(new_host, tmp_path_factory):
    token = new_host.kubectl("create", "token", "karmadad", "--namespace", "karmada-system").strip()
    kubeconfig = yaml.safe_load(new_host.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {"token": token}
    path = tmp_path_factory.mktemp("account") / "account.kubeconfig"
    path.write_text(yaml.safe_dump(kubeconfig))
    return api_for(path)


def grants(member):
    return member.list("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", labels="karmada.io/system")


def use_the_fleet(host, member, namespace):
    """Has the daemon make each kind of write. Returns the key of an object that stays on the member."""
    web, needed = deployment("web", namespace, replicas=2), config_map("needed", namespace)
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "needed", "configMap": {"name": "needed"}}]
    settings = config_map("settings", namespace)
    host.create_namespace(namespace)
    for obj in (settings, needed, web, policy(web, settings, propagateDeps=True)):
        host.apply(obj)

    eventually(lambda: all(member.find(*key_of(obj)) for obj in (settings, needed, web)), timeout=60)
    eventually(lambda: host.get(*key_of(web))["status"].get("readyReplicas") == 2, timeout=60)
    eventually(lambda: host.events(namespace, reason="ScheduleBindingSucceed"))
    host.delete(*key_of(web))
    eventually(lambda: not member.find(*key_of(web)) and not member.find(*key_of(needed)))
    eventually(lambda: len(host.list("work.karmada.io/v1alpha2", "ResourceBinding", namespace)) == 1, timeout=60)
    return key_of(settings)


def test_a_cluster_joins_once_and_leaves_with_its_objects_and_the_daemon_is_refused_nothing(
    fleet, new_host, account, start_daemon, namespace
):
    def run(*args, **more):
        return karmadad(*args, "--kubeconfig", host.kubeconfig, "--timeout", "30s", **more)

    host, edge = new_host, fleet["member3"]
    daemon = start_daemon(Fleet(host, []), host={"kubeconfig": account.kubeconfig}, fleet="least-privilege")
    join = ("join", "edge", "--cluster-kubeconfig", edge.kubeconfig)
    assert "No member Clusters" in run("get", "pods").stderr
    assert run(*join, "--dry-run").stdout.endswith("(dry run)\n")
    assert "spec.region" in run(*join, "--cluster-region", "not valid", code=1).stderr
    assert "the host itself" in run("join", "self", "--cluster-kubeconfig", host.kubeconfig, code=1).stderr
    assert "cannot name a cluster" in run("join", "Edge", "--cluster-kubeconfig", edge.kubeconfig, code=1).stderr
    assert (host.list(*EDGE[:2]), grants(edge)) == ([], [])

    run(*join, "--cluster-region", "eu", "--cluster-zones", "a,b", "--labels", "tier=gold")

    settings = use_the_fleet(host, edge, namespace)
    assert column(run("get", "cm/settings", "-n", namespace).stdout, "ADOPTION") == ["Y"]  # through the Secret
    assert set(host.get("v1", "Secret", "edge", "karmada-cluster")["data"]) == {"token", "caBundle"}
    twin = run("join", "twin", "--cluster-kubeconfig", edge.kubeconfig, code=1)
    assert "is already a member, as edge" in twin.stderr
    assert "joined again" in run(*join).stdout
    cluster = host.get(*EDGE)
    assert (cluster["spec"]["region"], cluster["spec"]["zones"]) == ("eu", ["a", "b"])
    assert cluster["metadata"]["labels"] == {"tier": "gold"}
    # The garbage collector of a new host takes half a minute to learn of Clusters, so this does not wait for it.
    (owner,) = host.get("v1", "Secret", "edge", "karmada-cluster")["metadata"]["ownerReferences"]
    assert (owner["apiVersion"], owner["kind"], owner["name"], owner["uid"]) == (*EDGE, cluster["metadata"]["uid"])
    run("unjoin", "edge", "--delete-objects", "--dry-run")
    assert "karmadad.io/delete-objects" not in host.get(*EDGE)["metadata"]["annotations"]
    assert len(grants(edge)) == 1

    left = run("unjoin", "edge")

    assert (left.stdout, left.stderr) == ("cluster/edge unjoined, and its objects stay on it\n", "")
    assert (host.find(*EDGE), grants(edge)) == (None, [])
    assert edge.find(*settings)
    eventually(lambda: not edge.list("v1", "Secret", "karmada-cluster"), timeout=60)

    assert host.list("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding")
    assert daemon.metric("karmadad_api_requests_total", cluster="host", code="200")
    assert daemon.metric("karmadad_api_requests_total", cluster="host", code="403") is None


def test_unjoin_lists_what_remains_on_a_dead_member(fleet, new_host, start_daemon, start_proxy, namespace):
    """It has only just died, so it still counts as ready, and only the unconfirmed removals can tell."""
    proxy, settings = start_proxy(fleet["member3"]), config_map("settings", namespace)
    start_daemon(
        Fleet(new_host, []),
        members=[{"name": "dead", "kubeconfig": proxy.kubeconfig}],
        fleet="least-privilege",
        timers={"leaveTimeout": "1s"},
        health={"failureThreshold": "1m"},
    )
    propagate(new_host, settings, policy(settings))
    eventually(lambda: works_of(new_host, settings))

    proxy.cut()
    said = karmadad(
        "unjoin", "dead", "--delete-objects", "--kubeconfig", new_host.kubeconfig, "--timeout", "30s"
    ).stdout

    assert "with deletion of its objects" not in said
    assert f"  ConfigMap {namespace}/settings: its deletion was not confirmed" in said
    assert fleet["member3"].find(*key_of(settings))
    eventually(lambda: not new_host.find("v1", "Namespace", "karmada-es-dead"), timeout=60)


def test_a_registered_member_is_reached_through_its_agent_until_it_is_unjoined(
    fleet, new_host, start_daemon, namespace, tmp_path, monkeypatch
):
    empty = Fleet(new_host, [])
    gateway = Gateway(start_daemon(empty, gateway=gateway_settings(empty), fleet="least-privilege"))
    edge = Registration(gateway.daemon, new_host, "pulled", fleet["member3"], tmp_path / "agent")
    command = edge.new_command()
    edge.register(command, "--allow", "read,logs,exec")
    assert "has been used" in edge.register(command, "--dir", tmp_path / "other", code=1).stderr
    agent = edge.start_agent(start_daemon)
    tenant, web = gateway.tenant(namespace, "--exec"), deployment("web", namespace)
    tenant.create(policy(web))
    tenant.create(web)

    [pod] = running_pods(tenant, namespace, 1)
    assert tenant.kubectl("logs", pod["metadata"]["name"]).endswith("started on member3\n")
    text = "0123456789abcde\n" * 70_000  # several times a channel's window
    for websockets in ("true", "false"):
        monkeypatch.setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
        assert tenant.kubectl("exec", "-i", pod["metadata"]["name"], "--", "cat", stdin=text) == text
    assert 'lacks "portforward"' in tenant.kubectl("port-forward", pod["metadata"]["name"], ":80", check=False).stderr

    tenant.delete(*key_of(web))
    eventually(lambda: not edge.member.find(*key_of(web)))
    agent.stop()
    eventually(lambda: "its agent has no tunnel" in tenant.kubectl("get", "pods", check=False).stderr)
    edge.cli("unjoin", "pulled")
    assert not new_host.find("v1", "ServiceAccount", "karmadad-agent-pulled", "karmada-cluster")


def test_the_account_cannot_create_workloads_or_grant_roles(account):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    for attempt in (
        lambda: account.create(manifest(RBAC, "ClusterRoleBinding", "mine", roleRef=role)),
        lambda: account.create(manifest("v1", "Pod", "mine", "default")),
        lambda: account.create(deployment("mine", "default")),
        lambda: account.delete("v1", "Secret", "any", "default"),
        lambda: account.delete("apiextensions.k8s.io/v1", "CustomResourceDefinition", "works.work.karmada.io"),
        lambda: account.get("coordination.k8s.io/v1", "Lease", "kube-scheduler", "kube-system"),
    ):
        with pytest.raises(ApiFailure) as refusal:
            attempt()
        assert refusal.value.code == 403


def test_the_pod_gets_a_valid_config(new_host):
    pod = new_host.get("apps/v1", "Deployment", "karmadad", "karmada-system")["spec"]["template"]["spec"]
    mounted = new_host.get("v1", "ConfigMap", pod["volumes"][0]["configMap"]["name"], "karmada-system")
    assert mounted["data"] == {"karmadad.yaml": (MANIFESTS / "karmadad.yaml").read_text()}
    config = Config.load(MANIFESTS / "karmadad.yaml")
    assert config.host.in_cluster
    assert config.listen == f":{pod['containers'][0]['ports'][0]['containerPort']}"
