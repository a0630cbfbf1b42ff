"""config/kubernetes/: the manifests apply, and their RBAC is enough for the daemon and for little else."""

from pathlib import Path

import pytest
import yaml

from karmadad.config import Config
from tests.harness.api import ApiFailure, key_of
from tests.harness.bastion import api_for
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.fleet import Fleet, started_fleet
from tests.harness.waiting import eventually

MANIFESTS = Path(__file__).parents[2] / "config/kubernetes"
RBAC = "rbac.authorization.k8s.io/v1"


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


def test_the_daemon_is_refused_nothing(new_host, account, bare_fleet, start_daemon, namespace):
    member = bare_fleet["member1"]
    daemon = start_daemon(Fleet(new_host, [member]), host={"kubeconfig": account.kubeconfig}, fleet="least-privilege")
    web, settings = deployment("web", namespace, replicas=2), config_map("settings", namespace)
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "settings", "configMap": {"name": "settings"}}]
    new_host.create_namespace(namespace)
    for obj in (settings, web, policy(web, propagateDeps=True)):
        new_host.apply(obj)

    eventually(lambda: member.find(*key_of(web)) and member.find(*key_of(settings)), timeout=60)
    member.patch(*key_of(web), {"status": {"replicas": 2, "readyReplicas": 2}}, subresource="status")
    eventually(lambda: new_host.get(*key_of(web))["status"].get("readyReplicas") == 2)
    eventually(lambda: new_host.events(namespace, reason="ScheduleBindingSucceed"))
    new_host.delete(*key_of(web))
    eventually(lambda: not member.find(*key_of(web)) and not member.find(*key_of(settings)))

    def has_tidied_up():
        assert new_host.list("work.karmada.io/v1alpha2", "ResourceBinding", namespace) == []
        return True

    eventually(has_tidied_up, timeout=60)

    assert new_host.list("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding")
    assert daemon.metric("karmadad_api_requests_total", cluster="host", code="200")
    assert daemon.metric("karmadad_api_requests_total", cluster="host", code="403") is None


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
