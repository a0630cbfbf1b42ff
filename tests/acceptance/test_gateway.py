"""One kubeconfig for the whole fleet, with the real kubectl and Helm. member3 is behind NAT."""

import json
from pathlib import Path

import pytest
import yaml

from karmadad.local.binaries import FOLDER_VARIABLE, Binaries
from karmadad.local.processes import free_ports
from karmadad.local.sandbox.spec import numbered_members
from tests.harness.agents import Registration
from tests.harness.api import key_of
from tests.harness.bastion import Bastion, api_for
from tests.harness.builders import POLICY_API, deployment, manifest, policy
from tests.harness.command_line import as_process, column, karmadad, table
from tests.harness.daemon import member_entries
from tests.harness.fleet import Fleet, started_fleet
from tests.harness.gateway import Gateway, cluster_of, forwarded_page, gateway_settings, running_pods
from tests.harness.helm import Helm
from tests.harness.records import propagate
from tests.harness.waiting import eventually

MANIFESTS = Path(__file__).parents[2] / "config/kubernetes"
MEMBERS = ["member1", "member2", "member3"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with started_fleet(tmp_path_factory.mktemp("gateway"), numbered_members(3, metrics=True)) as fleet:
        yield fleet


def start_gateway(fleet, start_daemon, **config):
    """The daemon has neither an address nor credentials for member3."""
    members = member_entries(fleet.members[:2])
    return Gateway(start_daemon(fleet, members=members, gateway=gateway_settings(fleet), **config))


def test_the_shipped_rbac_is_enough_and_check_names_what_is_missing(fleet, start_daemon, namespace, tmp_path):
    host = fleet.host
    host.kubectl("apply", "--server-side", "-f", MANIFESTS / "rbac.yaml")
    kubeconfig = yaml.safe_load(host.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {
        "token": host.kubectl("create", "token", "karmadad", "-n", "karmada-system").strip()
    }
    (account := tmp_path / "account.kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    gateway = start_gateway(fleet, start_daemon, host={"kubeconfig": account})
    tenant = gateway.tenant(namespace, "--kubeconfig", host.kubeconfig)
    pods = f"/api/v1/namespaces/{namespace}/pods"
    assert tenant.endpoint.send("GET", pods)[0] == 503
    assert "may not create tokenreviews" in karmadad("check", "--config", gateway.daemon.config_path, code=1).stdout

    host.kubectl("apply", "-f", MANIFESTS / "gateway-rbac.yaml")
    web = deployment("web", namespace)
    eventually(lambda: tenant.create(web))
    tenant.create(policy(web, clusters=["member1"]))
    running_pods(tenant, namespace, 1)
    assert "only callers with tokens" in karmadad("check", "--config", gateway.daemon.config_path).stdout
    role = "--clusterrole=karmadad-gateway-impersonator"
    host.kubectl("create", "clusterrolebinding", "impersonator", role, "--serviceaccount=karmada-system:karmadad")
    eventually(lambda: gateway.admin.kubectl("get", "deployments", "-n", namespace, "-o", "name"), timeout=90)
    tenant.delete(*key_of(web))


def test_a_tenant_uses_three_members_as_one_cluster(fleet, start_daemon, namespace, tmp_path, monkeypatch):
    gateway = start_gateway(fleet, start_daemon)
    edge = Registration(gateway.daemon, fleet.host, "member3", fleet["member3"], tmp_path / "agent")
    edge.register(edge.new_command(), "--allow", "read,logs,exec,portforward")
    agent = edge.start_agent(start_daemon)
    assert (edge.cluster()["spec"]["syncMode"], edge.cluster()["spec"].get("secretRef")) == ("Pull", None)
    tenant = gateway.tenant(namespace, "--exec")
    install_with_helm(tenant, namespace, tmp_path)

    pods = {cluster_of(pod): pod["metadata"]["name"] for pod in running_pods(tenant, namespace, 3)}
    assert sorted(pods) == MEMBERS
    with tenant.kubectl_running("get", "pods", "-w") as watching:
        rows = table("".join(watching.stdout.readline() for _ in range(4)))
        assert {row["CLUSTER"]: row["NAME"] for row in rows} == pods
        fleet["member3"].patch("v1", "Pod", pods["member3"], namespace, {"metadata": {"labels": {"seen": "yes"}}})
        assert watching.stdout.readline().split()[::5] == [pods["member3"], "member3"]
    with tenant.kubectl_running("logs", "-f", "deploy/web") as logs:
        assert logs.stdout.readline().startswith("Found 3 pods")
        assert "started on member" in logs.stdout.readline()
        for member, pod in pods.items():
            fleet[member].patch(
                "v1", "Pod", pod, namespace, {"metadata": {"annotations": {"sandbox.karmadad.io/log": "later"}}}
            )
        assert logs.stdout.readline() == "later\n"
    for websockets in ("true", "false"):
        monkeypatch.setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
        monkeypatch.setenv("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets)
        for member, pod in pods.items():
            assert tenant.kubectl("exec", pod, "--", "printenv", "MEMBER") == f"{member}\n"
            assert forwarded_page(tenant, pod) == f"{pod} on {member}, port 80\n"
    monkeypatch.setenv(FOLDER_VARIABLE, str(Binaries.locate().directory))
    behind_nat = "deploy/web", "-C", "member3", "--kubeconfig", tenant.kubeconfig, "--timeout", "30s"
    assert as_process("exec", *behind_nat, "--", "printenv", "MEMBER").stdout == "member3\n"
    assert as_process("attach", "-iq", *behind_nat, stdin="typed\n").stdout.endswith("typed\n")
    config = "--config", gateway.daemon.config_path
    direct = as_process("exec", "deploy/web", "-C", "member3", "-n", namespace, *config, "--", "true")
    assert "karmadad kubeconfig --gateway" in direct.stderr
    (tmp_path / "sent").write_bytes(bytes(range(256)) * 20_000)
    tenant.kubectl("cp", tmp_path / "sent", f"{pods['member3']}:/tmp/file")
    tenant.kubectl("cp", f"{pods['member3']}:/tmp/file", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == (tmp_path / "sent").read_bytes()
    fleet.set_load("deployment/web", namespace, cpu="250m", each=True)
    eventually(lambda: column(tenant.kubectl("top", "pod"), "CPU(cores)") == ["250m"] * 3)
    assert "3/3 replicas created" in tenant.kubectl("describe", "deployment", "web")

    agent.stop()
    listed = eventually(lambda: (done := tenant.kubectl("get", "pods", check=False)).stderr and done)
    assert (column(listed.stdout, "CLUSTER"), "member3" in listed.stderr) == (MEMBERS[:2], True)


def install_with_helm(tenant, namespace, directory):
    """The replicas are divided and one member has another image, so no member has the ReplicaSet that Helm seeks."""
    web = deployment("web", namespace, replicas=3, image="{{ .Values.image }}")
    rules = policy(web, weights=dict.fromkeys(MEMBERS, 1))
    mirror = {"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.example"}]}
    override = {"targetCluster": {"clusterNames": ["member2"]}, "overriders": mirror}
    spec = {"resourceSelectors": rules["spec"]["resourceSelectors"], "overrideRules": [override]}
    tenant.create(manifest(POLICY_API, "OverridePolicy", "mirror", namespace, spec=spec))
    tenant.create(rules)
    chart = directory / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: web, version: 1.0.0}")
    (chart / "templates/web.yaml").write_text(json.dumps(web, indent=1))
    helm = Helm(tenant, directory)

    def upgrade(image, timeout):
        flags = "--install", "--wait=legacy", f"--timeout={timeout}", f"--set=image={image}"
        return helm("upgrade", "web", chart, *flags, check=False)

    assert (done := upgrade("nginx:1.27", "60s")).returncode == 0, done.stderr
    assert tenant.get(*key_of(web))["status"]["readyReplicas"] == 3
    assert "deadline exceeded" in upgrade("broken:1", "6s").stderr
    assert (done := upgrade("nginx:1.28", "60s")).returncode == 0, done.stderr
    assert tenant.get(*key_of(web))["status"]["updatedReplicas"] == 3


def test_a_standby_serves_and_nothing_is_served_without_the_host(fleet, start_daemon, namespace):
    leader, standby = (start_gateway(fleet, start_daemon) for _ in range(2))
    assert standby.daemon.metric("karmadad_leader") == 0
    tenant, web = standby.tenant(namespace, "--exec"), deployment("web", namespace)
    tenant.create(web)
    tenant.create(policy(web, clusters=["member1"]))
    running_pods(tenant, namespace, 1)
    assert tenant.kubectl("exec", "deploy/web", "--", "printenv", "MEMBER") == "member1\n"

    with tenant.kubectl_running("logs", "-f", "deploy/web") as logs:
        assert any("started on member1" in line for line in logs.stdout)
        with fleet.host.stopped():
            logs.wait(30)
            assert tenant.endpoint.send("GET", f"/api/v1/namespaces/{namespace}/pods")[0] == 503
    assert running_pods(tenant, namespace, 1)
    assert leader.daemon.stop() == standby.daemon.stop() == 0
    assert "Traceback" not in leader.daemon.logs() + standby.daemon.logs()


def test_an_embedded_host_issues_the_pair(fleet, namespace, tmp_path):
    with Bastion(Fleet(fleet.host, fleet.members), tmp_path / "bastion") as bastion:
        bastion.configure(gateway={"listen": f"127.0.0.1:{free_ports(1)[0]}"})
        bastion.start()
        made = karmadad("kubeconfig", "--config", bastion.config_path, "--gateway").stdout
        (tmp_path / "own.kubeconfig").write_text(made)
        admin, web = api_for(tmp_path / "own.kubeconfig"), deployment("web", namespace)
        admin.create_namespace(namespace)
        propagate(admin, web, policy(web))
        assert list(map(cluster_of, running_pods(admin, namespace, 1))) == ["member1"]
