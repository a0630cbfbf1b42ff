"""The sandbox and the harness do what every other end-to-end test takes for granted."""

import json
import os
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from karmadad.local.sandbox.layout import Layout
from tests.harness.api import Api, ApiFailure, key_of
from tests.harness.builders import config_map, deployment
from tests.harness.command_line import as_process, running
from tests.harness.fleet import borrowed_fleet
from tests.harness.proxy import WriteCounter
from tests.harness.waiting import consistently, eventually


def ready_replicas(api, template):
    return api.get(*key_of(template))["status"].get("readyReplicas", 0)


def as_user_of(kubeconfig):
    return Api("client", kubeconfig, kubectl=None)


def sandbox_command(*args):
    return as_process("sandbox", *args)


def processes_naming(directory):
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
    return [line for line in listing.splitlines() if str(directory) in line]


@pytest.fixture
def member(fleet, namespace):
    fleet["member1"].create_namespace(namespace)
    return fleet["member1"]


@pytest.fixture
def directory(tmp_path):
    yield tmp_path / "my sandbox"
    sandbox_command("down", "--dir", tmp_path / "my sandbox")


@pytest.mark.portable
def test_a_member_runs_and_removes_pods(member, namespace):
    web = member.apply(deployment("web", namespace, 2))
    eventually(lambda: ready_replicas(member, web) == 2, timeout=120)

    member.delete(*key_of(web))
    eventually(lambda: member.list("v1", "Pod", namespace) == [], timeout=60)


def test_a_broken_image_never_becomes_ready(member, namespace):
    web = member.apply(deployment("web", namespace, image="nginx:broken"))

    def statuses():
        return [s for pod in member.list("v1", "Pod", namespace) for s in pod["status"].get("containerStatuses", [])]

    assert eventually(statuses)[0]["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    consistently(lambda: ready_replicas(member, web) == 0, duration=0.5)

    member.apply(deployment("web", namespace))
    member.kubectl("rollout", "status", "deployment/web", "-n", namespace, "--timeout=30s")


def test_a_member_keeps_its_objects_and_runs_pods_after_a_restart(member, namespace):
    web = member.apply(deployment("web", namespace))
    eventually(lambda: ready_replicas(member, web) == 1)
    with member.stopped(), pytest.raises(ConnectionRefusedError):
        member.get(*key_of(web))

    member.patch(*key_of(web), {"spec": {"replicas": 2}})
    eventually(lambda: ready_replicas(member, web) == 2, timeout=60)


def test_the_host_runs_no_workload_but_finishes_deleting_namespaces(fleet, namespace):
    fleet.host.create_namespace(namespace)
    fleet.host.apply(deployment("web", namespace))
    consistently(lambda: fleet.host.list("apps/v1", "ReplicaSet", namespace) == [], duration=0.5)

    fleet.host.delete("v1", "Namespace", namespace)
    eventually(lambda: not fleet.host.find("v1", "Namespace", namespace))


def test_rbac_is_on(bare_fleet):
    host = bare_fleet.host
    with pytest.raises(ApiFailure, match="403"):
        as_user_of(host.kubeconfig_for("stranger")).list("v1", "Secret")

    token = host.token("operator")
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "metadata": {}, "spec": {"token": token}}
    assert host.create(review)["status"]["user"]["username"] == "system:serviceaccount:default:operator"


def test_a_frozen_server_answers_only_once_thawed(bare_fleet):
    member = bare_fleet["member2"]
    with member.frozen(), pytest.raises(TimeoutError):
        member.endpoint.send("GET", "/readyz", timeout=0.3)
    assert member.request("GET", "/livez/ping") == "ok"


def test_the_audit_lists_the_daemon_users_writes_since_the_mark(bare_fleet, namespace):
    member = bare_fleet["member1"]
    client = as_user_of(member.daemon_kubeconfig)
    client.create_namespace(namespace)

    audit = bare_fleet.audit()
    member.create(config_map("by-the-admin", namespace))
    created = client.create(config_map("settings", namespace))
    client.get(*key_of(created))
    client.delete("v1", "ConfigMap", "absent", namespace)
    client.create({**config_map("lock", namespace), "apiVersion": "coordination.k8s.io/v1", "kind": "Lease"})

    assert audit.writes() == [
        ("member1", "create", "configmaps", "", namespace, "settings", 201),
        ("member1", "delete", "configmaps", "", namespace, "absent", 404),
    ]
    assert [write.name for write in audit.leases()] == ["lock"]


def test_proxies_count_writes_together(bare_fleet, start_proxy, namespace):
    counter = WriteCounter()
    first, second = (as_user_of(start_proxy(api, counter).kubeconfig) for api in bare_fleet.members[:2])
    seen = []
    counter.after(2, lambda: seen.extend(bare_fleet.copies("v1", "Namespace", namespace)))

    first.create_namespace(namespace)
    first.get("v1", "Namespace", namespace)
    assert not counter.fired.is_set()
    second.create_namespace(namespace)
    first.create(config_map("large", namespace, {"text": "🚀" * 200_000}))

    assert seen == ["member1", "member2"]
    assert len(counter) == 3


def test_a_proxy_streams_watches(bare_fleet, start_proxy, namespace):
    member = bare_fleet["member1"]
    member.create_namespace(namespace)
    member.create(config_map("first", namespace))
    proxy = start_proxy(member)
    path = f"/api/v1/namespaces/{namespace}/configmaps?watch=1"
    argv = [Layout(member.kubeconfig.parent).kubectl, "--kubeconfig", proxy.kubeconfig, "get", "--raw", path]

    with subprocess.Popen(argv, stdout=subprocess.PIPE) as watch:
        try:
            assert json.loads(watch.stdout.readline())["object"]["metadata"]["name"] == "first"
            member.create(config_map("second", namespace))
            assert json.loads(watch.stdout.readline())["object"]["metadata"]["name"] == "second"
            proxy.cut()
            watch.wait(20)
        finally:
            watch.kill()


def test_a_proxy_misbehaves_until_healed(bare_fleet, start_proxy):
    proxy = start_proxy(bare_fleet["member1"])
    endpoint = as_user_of(proxy.kubeconfig).endpoint

    def status(timeout=30):
        endpoint.hang_up()
        return endpoint.send("GET", "/version", timeout=timeout)[0]

    for code in (429, 500):
        proxy.fail(code)
        assert status() == code
    proxy.heal()
    proxy.freeze()
    with pytest.raises(TimeoutError):
        status(timeout=0.3)
    proxy.heal()
    proxy.cut()
    with pytest.raises(OSError):
        status()
    proxy.heal()
    proxy.delay(0.2)
    began = time.monotonic()
    assert status() == 200
    assert time.monotonic() - began > 0.15
    proxy.rotate_token()
    assert status() == 401


@pytest.mark.slow
def test_up_and_down(directory):
    nodes = [
        "--nodes=count=9",
        "--nodes=member1:count=2,cpu=4,label.disk=ssd",
        "--nodes=member1:count=1,resource.a.io/b=2",
    ]
    up = sandbox_command("up", "--dir", directory, "--members=1", "--no-controllers", *nodes)
    assert up.returncode == 0, up.stderr

    member = borrowed_fleet(directory)["member1"]
    nodes = member.list("v1", "Node")
    assert [node["status"]["allocatable"]["cpu"] for node in nodes] == ["4", "4", "32"]
    assert [node["metadata"]["labels"].get("disk") for node in nodes] == ["ssd", "ssd", None]
    assert nodes[2]["status"]["allocatable"]["a.io/b"] == "2"
    assert stat.S_IMODE(member.kubeconfig.stat().st_mode) == 0o600
    config = yaml.safe_load((directory / "karmadad.yaml").read_text())
    assert directory / config["members"][0]["kubeconfig"] == member.daemon_kubeconfig

    again = sandbox_command("up", "--dir", directory)
    assert again.returncode != 0
    assert "already running" in again.stderr

    (directory / "notes.txt").write_text("mine")
    assert processes_naming(directory)
    assert sandbox_command("down", "--dir", directory).returncode == 0
    assert processes_naming(directory) == []
    assert [path.name for path in directory.iterdir()] == ["notes.txt"]


def test_no_process_outlives_a_killed_owner(directory, tmp_path):
    with running(tmp_path, "sandbox", "up", "--dir", directory, "--members=0"):
        eventually(lambda: any("kube-apiserver" in line for line in processes_naming(directory)), timeout=90)
        os.kill(int(Layout(directory).lock.read_text()), signal.SIGKILL)
        eventually(lambda: processes_naming(directory) == [])
    sandbox_command("down", "--dir", directory)
    assert not directory.exists()


def test_a_directory_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "karmadad.yaml").write_text("mine")
    up = sandbox_command("up", "--dir", tmp_path)
    sandbox_command("down", "--dir", tmp_path)

    assert up.returncode != 0
    assert "is not empty" in up.stderr
    assert (tmp_path / "karmadad.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--nodes=cpu=lots", "lots"),
        ("--nodes=count=-1", "count must be a number"),
        ("--nodes=member9:count=1", "no member named 'member9'"),
        ("--nodes=colour=red", "'colour' is not one of"),
        ("--kubernetes-version=../1", "not a Kubernetes version"),
        (f"--binaries={Path(__file__).parent}", "no executable named etcd"),
    ],
)
def test_bad_options_are_explained(directory, option, message):
    up = sandbox_command("up", "--dir", directory, option)
    assert up.returncode != 0
    assert message in up.stderr
    assert "Traceback" not in up.stderr
