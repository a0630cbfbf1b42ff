"""member2 and member3 are served by one agent, which has only the shipped RBAC on the host."""

import signal
from pathlib import Path

import pytest
import yaml

from karmadad.core.trimming import TRIMMED
from karmadad.local.pki import write_kubeconfig
from tests.harness.api import Api, ApiFailure, key_of
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.faults import fault
from tests.harness.records import BINDING, CLUSTER, WORK, await_garbage_collector, binding_of
from tests.harness.rivals import insisting
from tests.harness.waiting import consistently, eventually

CHECKOUT = Path(__file__).parents[3]
RBAC = CHECKOUT / "config" / "kubernetes" / "agent-rbac.yaml"
ACCOUNT = "agent-member2-account"
PULLED = ("member2", "member3")
THIRDS = {"member1": 1, "member2": 1, "member3": 1}
PLUGIN = """
from karmadad import Interpreter

def register(plugins):
    plugins.add_interpreter(Interpreter("v1", "ServiceAccount", health=lambda account: False))
"""


def grant(host, directory):
    """Applies the RBAC as its header says, and returns a kubeconfig for the account."""
    for name in PULLED:
        for obj in yaml.safe_load_all(
            RBAC.read_text().replace("agent-MEMBER-account", ACCOUNT).replace("MEMBER", name)
        ):
            host.apply(obj)
    path = f"/api/v1/namespaces/karmada-cluster/serviceaccounts/{ACCOUNT}/token"
    token = host.request("POST", path, {"spec": {}})["status"]["token"]
    (directory / "ca.pem").write_text(host.endpoint.ca)
    write_kubeconfig(directory / "agent.kubeconfig", "host", host.url, directory / "ca.pem", token)
    return directory / "agent.kubeconfig"


def forget_clusters(host):
    """Lets the next process register them in its own mode."""
    for name in PULLED:
        if host.find(*CLUSTER, name):
            host.patch(*CLUSTER, name, patch={"metadata": {"finalizers": None}})
            host.delete(*CLUSTER, name)


def works_of_web(scene):
    return [work for work in scene.host.list(*WORK) if work["metadata"]["name"].startswith("web-")]


@pytest.fixture
def agent(scene, tmp_path):
    forget_clusters(scene.host)
    daemon = scene.start(members=scene.listing("member1"), health={"failureThreshold": "3s"})
    config = {"host": {"kubeconfig": grant(scene.host, tmp_path)}, "members": scene.listing(*PULLED)}
    (tmp_path / "agent_hooks.py").write_text(PLUGIN)
    config |= {"plugins": ["agent_hooks"], "env": {"PYTHONPATH": f"{CHECKOUT}:{tmp_path}"}}
    eager = {"deschedulerInterval": "200ms", "unschedulableThreshold": "0s"}
    agent = scene.launch(command="agent", scheduler=eager, **config)
    eventually(lambda: all(map(scene.is_usable, PULLED)), 60)
    yield agent
    try:
        scene.clear()
    finally:
        agent.stop()
        daemon.stop()
        forget_clusters(scene.host)


def test_an_agent_delivers_reports_and_removes_with_the_least_rbac(scene, agent, namespace):
    script = 'function InterpretHealth(object) return object.data.key == "well" end'
    spec = {
        "target": {"apiVersion": "v1", "kind": "ConfigMap"},
        "customizations": {"healthInterpretation": {"luaScript": script}},
    }
    interpreter = manifest("config.karmada.io/v1alpha1", "ResourceInterpreterCustomization", namespace, spec=spec)
    web = deployment("web", namespace, 3)
    scene.place(web, weights=THIRDS)
    scene.place(config_map("settings", namespace), clusters=["member2"])
    scene.place(manifest("v1", "ServiceAccount", "robot", namespace), clusters=["member2"])
    scene.place(deployment("huge", namespace, 2, requests={"cpu": "64"}), clusters=["member3"])

    def reported(cluster, name):
        works = scene.host.list(*WORK, f"karmada-es-{cluster}")
        statuses = (each for work in works for each in work.get("status", {}).get("manifestStatuses", []))
        return next((each for each in statuses if each["identifier"]["name"] == name), {})

    eventually(lambda: scene.fleet["member2"].find("v1", "Namespace", namespace))
    taken = scene.fleet["member2"].apply(config_map("taken", namespace))
    scene.place(config_map("taken", namespace), clusters=["member2"])
    eventually(
        lambda: any(
            namespace in each["message"] for each in scene.host.events("karmada-es-member2", reason="SyncFailed")
        )
    )
    scene.fleet["member2"].delete(*key_of(taken))

    scene.await_ready("web")
    eventually(lambda: reported("member2", "robot").get("health") == "Unhealthy")  # says the agent's own plugin
    eventually(lambda: reported("member3", "huge").get("unschedulable") == 2)
    eventually(lambda: scene.host.get(*key_of(web))["status"].get("readyReplicas") == 3)
    cluster = eventually(lambda: (found := scene.host.get(*CLUSTER, "member3"))["status"].get("nodeSummary") and found)
    assert cluster["spec"]["syncMode"] == "Pull"
    assert cluster["status"]["resourceSummary"]["allocatable"]["cpu"] == "96"

    scene.host.apply(interpreter)
    try:
        eventually(lambda: reported("member2", "settings").get("health") == "Unhealthy")
    finally:
        scene.host.delete(*key_of(interpreter))

    # An agent, too, removes a dropped manifest, and names a writer that it contends with.
    member, kept, dropped = scene.fleet["member2"], config_map("kept", namespace), config_map("dropped", namespace)
    written = manifest(*WORK, "written", "karmada-es-member2", spec={"workload": {"manifests": [kept, dropped]}})
    scene.host.apply(written)
    eventually(lambda: member.find(*key_of(dropped)))
    scene.host.apply({**written, "spec": {"workload": {"manifests": [kept]}}})
    settings = key_of(config_map("settings", namespace))
    with insisting(lambda: member.patch(*settings, patch={"data": {"key": "mine"}}, fieldManager="rival")):
        eventually(lambda: "member2: rival keeps" in str(scene.host.get(*BINDING, "settings-configmap", namespace)))
    eventually(lambda: member.find(*key_of(kept)) and not member.find(*key_of(dropped)))
    scene.host.delete(*key_of(written))

    scene.fleet["member2"].delete(*key_of(web))
    eventually(lambda: scene.replicas("web") == THIRDS)
    scene.host.apply(policy(web, weights={"member2": 1}))
    eventually(lambda: scene.replicas("web") == {"member2": 3})
    scene.host.delete(*key_of(web))
    eventually(lambda: scene.replicas("web") == {} and not scene.host.find(*BINDING, "web-deployment", namespace))
    consistently(lambda: works_of_web(scene) == [], 0.5)
    assert agent.metric("karmadad_api_requests_total", cluster="host", code="403") is None

    account = Api("agent", agent.config["host"]["kubeconfig"], None)
    push = {"spec": {"syncMode": "Push", "secretRef": {"namespace": "default", "name": "any"}}}
    for code, call in (
        (403, lambda: account.list(*WORK, "karmada-es-member1")),
        (403, lambda: account.list("v1", "Secret", "karmada-cluster")),
        (403, lambda: account.patch(*CLUSTER, "member1", patch={"metadata": {"labels": {"a": "b"}}})),
        (403, lambda: account.create(manifest(*CLUSTER, "member9", spec={"syncMode": "Pull"}))),
        (403, lambda: account.replace(scene.host.get("coordination.k8s.io/v1", "Lease", "member1", "karmada-cluster"))),
        (422, lambda: account.patch(*CLUSTER, "member2", patch=push, dryRun="All")),
    ):
        with pytest.raises(ApiFailure) as refusal:
            call()
        assert refusal.value.code == code

    check_faults(scene, agent, namespace)
    check_leaving(scene, agent)


def check_faults(scene, agent, namespace):
    """The fault cases whose answers pass through an agent's reports."""
    host, member, group = scene.host, scene.fleet["member2"], f"{namespace}.example"
    old_crd, new_crd, queue, _ = fault("host-default", namespace, group)
    scan_crd, scan, _ = fault("large-status", namespace, group)
    scan["spec"]["rules"] = "x" * 700_000  # so that its Work has no room for the status
    held, _ = fault("foreground-deletion", namespace)
    [work] = fault("dropped-manifest", namespace)
    work["metadata"] |= {"name": namespace, "namespace": "karmada-es-member2"}
    kept, dropped = work["spec"]["workload"]["manifests"]
    host.install_crds(new_crd, scan_crd)
    member.install_crds(old_crd, scan_crd)
    for template in (queue, scan, held):
        scene.place(template, clusters=["member2"])
    host.apply(work)

    eventually(lambda: member.get(*key_of(queue))["spec"] == {"size": 1}, 60)
    eventually(lambda: member.patch(*key_of(scan), {"status": {"log": "x" * 400_000}}, subresource="status"))
    eventually(lambda: TRIMMED in str(binding_of(host, scan).get("status")))

    eventually(lambda: member.patch(*key_of(held), {"metadata": {"finalizers": ["faults.example/hold"]}}))
    await_garbage_collector(host, namespace)
    host.kubectl("delete", "-n", namespace, "configmap/foreground-deletion", "--cascade=foreground", "--wait=false")
    eventually(lambda: "deletionTimestamp" in member.get(*key_of(held))["metadata"])
    consistently(lambda: host.find(*key_of(held)), 0.5)

    # The copy goes, and a manifest is dropped, while the agent is down.
    eventually(lambda: len(host.get(*key_of(work)).get("status", {}).get("manifestStatuses", [])) == 2)
    agent.stop()
    member.patch(*key_of(held), {"metadata": {"finalizers": None}})
    host.patch(*key_of(work), {"spec": {"workload": {"manifests": [kept]}}})
    assert host.find(*key_of(held))
    agent.start()
    eventually(lambda: not host.find(*key_of(held)) and not member.find(*key_of(dropped)), 60)
    assert member.find(*key_of(kept))

    for obj in (work, queue, scan):
        host.delete(*key_of(obj))
    eventually(lambda: not any(member.find(*key_of(obj)) for obj in (kept, queue, scan)))
    for cluster in (host, member):
        for crd in (new_crd, scan_crd):
            cluster.delete(*key_of(crd))


def check_leaving(scene, agent):
    """The agent may cordon a member that its file has dropped, take it back, and see it unjoined."""
    agent.configure(members=scene.listing("member2"))
    agent.signal(signal.SIGHUP)
    eventually(lambda: scene.ready("member3") == ("Unknown", "ClusterNotListed"))
    assert "cluster.karmada.io/unschedulable:NoSchedule" in scene.taints("member3")

    agent.configure(members=scene.listing(*PULLED))
    agent.signal(signal.SIGHUP)
    eventually(lambda: scene.is_usable("member3"))
    scene.host.delete(*CLUSTER, "member3")
    eventually(lambda: not scene.host.find(*CLUSTER, "member3"), 90)


def test_rule_15_an_agent_tells_of_its_own_trouble_with_the_shipped_rights(scene, agent):
    def note():
        lease = scene.host.get("coordination.k8s.io/v1", "Lease", "member3", "karmada-cluster")
        return lease["metadata"].get("annotations", {}).get("karmadad.io/own-trouble", "")

    scene.proxies["member3"].fail(429)
    eventually(lambda: scene.ready("member3") == ("False", "Throttled") and note().startswith("Throttled"))
    assert scene.taints("member3") == set()
    scene.proxies["member3"].heal()
    eventually(lambda: scene.is_usable("member3") and not note())
