"""Custom resources are divided, retained and reported through interpreters, and a faulty one harms nothing."""

import base64
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest
import yaml
from cryptography import x509

from examples.interpreter.webhook_server import self_signed
from tests.harness.api import key_of
from tests.harness.builders import deployment, manifest
from tests.harness.interpreters import DIVIDED, EXAMPLE, Thumbnails, check_the_example, example
from tests.harness.placement import DYNAMIC, TIMEOUT, await_apis, open_crd
from tests.harness.placement import pool as pool
from tests.harness.waiting import consistently, eventually


@pytest.fixture(scope="module", autouse=True)
def crd(fleet):
    crd, clusters = example("crd.yaml"), fleet.clusters[:3]
    for cluster in clusters:
        cluster.install_crds(crd)
    yield
    for cluster in clusters:
        cluster.delete(*key_of(crd))


@pytest.fixture
def thumbnails(pool):
    return Thumbnails(pool)


@pytest.fixture
def by_lua(daemon, pool):
    pool.create(example("customization.yaml"))


@pytest.fixture(scope="module")
def webhook_configuration():
    with subprocess.Popen([sys.executable, EXAMPLE / "webhook_server.py"], stdout=subprocess.PIPE, text=True) as server:
        yield yaml.safe_load("".join(iter(lambda: server.stdout.readline() or "\n", "\n")))
        server.terminate()


@pytest.fixture
def by_webhook(daemon, pool, webhook_configuration):
    pool.create(webhook_configuration)


@pytest.mark.parametrize("way", ["by_lua", "by_webhook"])
def test_the_example(request, way, pool):
    request.getfixturevalue(way)
    check_the_example(pool)


def customization(**scripts):
    obj = example("customization.yaml")
    obj["spec"]["customizations"] |= {key: {"luaScript": script} for key, script in scripts.items()}
    return obj


def test_objects_follow_an_interpreter_that_is_added_edited_and_removed(daemon, fleet, pool, thumbnails):
    thumbnails.apply()
    thumbnails.wait_for({"member1": 6, "member2": 6})
    eventually(lambda: thumbnails.health() == ["Healthy"] * 2)

    pool.create(customization())
    thumbnails.wait_for(DIVIDED)
    eventually(lambda: thumbnails.health() == ["Unhealthy"] * 2)
    eventually(lambda: list(fleet.copies("v1", "ConfigMap", "thumbnails", pool.namespace)) == list(DIVIDED))

    pool.create(customization(healthInterpretation="function InterpretHealth(p) return p.spec.workers > 3 end"))
    eventually(lambda: thumbnails.health() == ["Healthy", "Unhealthy"])

    audit = fleet.audit()
    daemon.restart()  # nothing is decided until the scripts are loaded
    consistently(lambda: [w for w in audit.writes(namespace=pool.namespace) if w.cluster in DIVIDED] == [])

    fleet.host.delete(*key_of(customization()))
    thumbnails.wait_for({"member1": 6, "member2": 6})
    eventually(lambda: thumbnails.health() == ["Healthy"] * 2)
    assert pool.shares("thumbnails", "WorkerPool") == {"member1": 0, "member2": 0}


def test_a_scale_subresource_needs_no_configuration(daemon, fleet, pool):
    kind, paths = (
        ("scaled.example.com/v1", "Herd"),
        {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"},
    )
    crd = open_crd(*kind, scale=paths)
    for cluster in fleet.clusters[:3]:
        cluster.install_crds(pool.create(crd, cluster) and crd)
    for member in DIVIDED:
        await_apis(fleet.host, member, kind)
    herd = manifest(*kind, "goats", pool.namespace, spec={"size": 6})

    def sizes():
        return {name: copy["spec"]["size"] for name, copy in fleet.copies(*key_of(herd)).items()}

    pool.place(herd, weights={"member1": 2, "member2": 1})
    assert eventually(lambda: len(found := sizes()) == 2 and found, TIMEOUT) == DIVIDED
    fleet.host.patch(*key_of(herd), {"spec": {"replicas": 9}}, subresource="scale")
    eventually(lambda: sizes() == {"member1": 6, "member2": 3}, TIMEOUT)


@pytest.fixture(scope="module")
def stalling_webhook():
    """The address and certificate of a server that never answers."""
    released = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            released.wait()

    tls, certificate = self_signed(x509.IPAddress(ip_address("127.0.0.1")))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}", base64.b64encode(certificate).decode()
        released.set()
        server.shutdown()


BOMB = "local text = 'x' while true do text = text .. text end"


def test_a_faulty_interpreter_is_reported_and_changes_nothing(
    by_webhook, webhook_configuration, stalling_webhook, fleet, pool, thumbnails
):
    def script(body):
        return customization(replicaResource=f"function GetReplicas() {body} end")

    def webhook(**client):
        (hook,) = webhook_configuration["webhooks"]
        changed = hook | {"clientConfig": hook["clientConfig"] | client, "timeoutSeconds": 1}
        return webhook_configuration | {"webhooks": [changed]}

    url, certificate = stalling_webhook
    faults = [
        (webhook(url=url, caBundle=certificate), "timed out after 1s"),
        (script(BOMB), "memory"),
    ]
    thumbnails.apply()
    thumbnails.wait_for(DIVIDED)
    pool.place(deployment("web", pool.namespace, 0), scheduling=DYNAMIC, clusters=["member3"])
    audit = fleet.audit()

    for number, (interpreter, words) in enumerate(faults, 1):
        pool.create(interpreter)
        assert pool.event("thumbnails", "GetReplicasFailed", words)["type"] == "Warning"
        thumbnails.edit(workers=6 + number * 3)
        pool.scale("web", number)
        pool.wait_for("web", member3=number)
        assert thumbnails.copies("workers") == DIVIDED
    assert [write for member in DIVIDED for write in audit.writes(namespace=pool.namespace, cluster=member)] == []
    eventually(lambda: "memory" in pool.refusal("thumbnails", "WorkerPool")["message"])

    pool.create(customization())
    thumbnails.wait_for({"member1": 8, "member2": 4})
    pool.condition("thumbnails", "Scheduled", "True", "WorkerPool")


def test_each_failing_operation_has_its_event_and_leaves_the_copies_alone(by_lua, pool, thumbnails):
    thumbnails.apply()
    thumbnails.wait_for(DIVIDED)
    for slot, function, reason in [
        ("healthInterpretation", "InterpretHealth", "InterpretStatusFailed"),
        ("statusAggregation", "AggregateStatus", "AggregateStatusFailed"),
        ("dependencyInterpretation", "GetDependencies", "GetDependenciesFailed"),
        ("replicaRevision", "ReviseReplica", "SyncWorkFailed"),
        ("retention", "Retain", "SyncFailed"),
    ]:
        pool.create(customization(**{slot: f"function {function}() error('{slot} is broken') end"}))
        pool.event("thumbnails", reason, f"{slot} is broken")
        assert thumbnails.copies("workers") == DIVIDED
        assert list(pool.fleet.copies("v1", "ConfigMap", "thumbnails", pool.namespace)) == list(DIVIDED)
