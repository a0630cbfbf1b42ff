"""Webhooks, against a real TLS server on loopback."""

import base64
import json
import socket
from ipaddress import ip_address

import anyio
import pytest
from aiohttp import web
from cryptography import x509

from examples.interpreter.webhook_server import self_signed
from karmadad.api.binding import AggregatedStatusItem
from karmadad.api.interpreter import WebhookConfiguration
from karmadad.api.meta import decode
from karmadad.interpret.hooks import InterpreterError, Operation
from karmadad.interpret.webhook.source import WebhookSource, operations_of

pytestmark = pytest.mark.anyio

LOOPBACK = x509.IPAddress(ip_address("127.0.0.1"))
POOL = {"apiVersion": "example.io/v1", "kind": "Pool", "metadata": {"name": "p", "namespace": "shop"}, "spec": {"n": 1}}
EVERYTHING = {"operations": list(Operation), "apiGroups": ["*"], "apiVersions": ["*"], "kinds": ["*"]}


def encoded(data):
    return base64.b64encode(data).decode()


def patch(*operations):
    return {"patchType": "JSONPatch", "patch": encoded(json.dumps(operations).encode())}


def configuration(client_config, name="pools", rule=None, **fields):
    webhook = {
        "name": "pools.example.io",
        "clientConfig": client_config,
        "rules": [EVERYTHING | (rule or {})],
        "interpreterContextVersions": ["v1alpha1"],
    }
    return decode({"metadata": {"name": name}, "webhooks": [webhook | fields]}, WebhookConfiguration)


class Server:
    """Answers with `reply`: the fields of a successful response, or a handler of its own."""

    def __init__(self, name):
        self.tls, self.certificate = self_signed(name)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.reply = {"healthy": True}
        self.requests = []
        self.service = None
        self.source = WebhookSource(self.find_service)

    async def find_service(self, namespace, name):
        assert (namespace, name) == ("hooks", "pools")
        return {"spec": self.service}

    async def handle(self, request):
        context = await request.json()
        self.requests.append((request, context))
        if callable(self.reply):
            return await self.reply()
        return web.json_response({"response": {"uid": context["request"]["uid"], "successful": True} | self.reply})

    def client_config(self, path="/ask"):
        return {"url": f"https://127.0.0.1:{self.port}{path}", "caBundle": encoded(self.certificate)}

    def hooks(self, client_config=None, **fields):
        self.source.update([configuration(client_config or self.client_config(), **fields)])
        return self.source.interpreter_for("example.io/v1", "Pool")


@pytest.fixture
async def server(request):
    server = Server(getattr(request, "param", LOOPBACK))
    runner = web.ServerRunner(web.Server(server.handle, handler_cancellation=True))
    await runner.setup()
    await web.SockSite(runner, server.listener, ssl_context=server.tls).start()
    yield server
    await server.source.aclose()
    await runner.cleanup()


async def test_the_request_is_upstreams(server):
    server.reply = {"replicas": 0, "replicaRequirements": {"resourceRequest": {"cpu": 0.5}}}
    total, requirements = await server.hooks().replicas(POOL)
    assert (total, requirements.resource_request) == (0, {"cpu": "0.5"})
    ((request, context),) = server.requests
    assert (request.method, request.path_qs, request.content_type) == ("POST", "/ask?timeout=10s", "application/json")
    assert context["request"].pop("uid")
    assert context == {
        "apiVersion": "config.karmada.io/v1alpha1",
        "kind": "ResourceInterpreterContext",
        "request": {
            "kind": {"group": "example.io", "version": "v1", "kind": "Pool"},
            "name": "p",
            "namespace": "shop",
            "operation": "InterpretReplica",
            "object": POOL,
            "replicas": 0,
        },
    }


async def test_patches_apply_to_a_copy_and_optional_answers_may_be_absent(server):
    hooks = server.hooks()
    server.reply = patch({"op": "replace", "path": "/spec/n", "value": 7})
    assert await hooks.revise_replicas(POOL, 7) == POOL | {"spec": {"n": 7}}
    assert POOL["spec"] == {"n": 1}
    server.reply = patch({"op": "add", "path": "/status", "value": {"n": 2}})
    assert await hooks.aggregate_status(POOL, [AggregatedStatusItem(cluster_name="a")]) == {"n": 2}
    for server.reply in ({}, patch()):
        assert await hooks.retain(POOL, {"theirs": 1}) is POOL
    assert await hooks.components(POOL) == await hooks.dependencies(POOL) == []

    revise, aggregate, retain, *_ = sent = [context["request"] for _, context in server.requests]
    assert (revise["replicas"], aggregate["aggregatedStatus"]) == (7, [{"clusterName": "a"}])
    assert (retain["object"], retain["observedObject"]) == (POOL, {"theirs": 1})
    assert len({request["uid"] for request in sent}) == len(sent)


@pytest.mark.parametrize(
    ("hook", "reply", "message"),
    [
        ("health", {"healthy": True, "uid": "other"}, "wrong uid"),
        ("health", {"successful": False, "status": {"code": 500, "message": "no\nluck"}}, r"code 500: no\\nluck"),
        ("health", {"successful": "yes"}, "malformed reply"),
        ("health", {}, "malformed health"),
        ("replicas", {}, "malformed replica count"),
        ("replicas", {"replicas": -1}, "out of range"),
        ("reflect_status", {}, "malformed rawStatus"),
        ("components", {"components": {"name": "a"}}, "malformed list of components"),
        ("dependencies", {"dependencies": [7]}, "malformed list of dependencies"),
        ("retain", {"patchType": "JSONPatch"}, "both a patch and"),
        ("retain", patch() | {"patchType": "MergePatch"}, "both a patch and"),
        ("retain", patch() | {"patch": "[]"}, "malformed reply"),
        ("retain", patch() | {"patch": encoded(b"[")}, "malformed patch"),
        ("retain", patch() | {"patch": encoded(b"{}")}, "malformed patch"),
        ("retain", patch({"op": "remove", "path": "/absent"}), "does not apply"),
        ("retain", patch({"op": "add", "path": 7, "value": 1}), "does not apply"),
        ("retain", patch({"op": "move", "from": 7, "path": "/a"}), "does not apply"),
        ("retain", patch({"op": "replace", "path": "", "value": 1}), "malformed patch"),
        ("retain", patch(*({"op": "copy", "from": "/spec", "path": f"/spec/{n}"} for n in range(60))), "copies more"),
        ("retain", patch(*[{"op": "test", "path": "/spec/n", "value": 1}] * 10_001), "more than 10000 operations"),
    ],
)
async def test_wrong_answers(server, hook, reply, message):
    server.reply = reply
    with pytest.raises(InterpreterError, match=f"^webhook pools/pools.example.io .*{message}"):
        await getattr(server.hooks(), hook)(*[POOL] * (2 if hook == "retain" else 1))


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (lambda: web.Response(text="<html>"), "not JSON"),
        (lambda: web.json_response([]), "malformed reply"),
        (lambda: web.json_response({"kind": "AdmissionReview", "response": {}}), "not a ResourceInterpreterContext"),
        (lambda: web.Response(status=503), "HTTP status 503"),
        (lambda: web.Response(status=307, headers={"Location": "/elsewhere"}), "HTTP status 307"),
        (lambda: web.Response(body=b" " * (9 * 2**20)), "more than 8 MiB"),
    ],
)
async def test_wrong_http_replies(server, response, message):
    async def reply():
        return response()

    server.reply = reply
    with pytest.raises(InterpreterError, match=message):
        await server.hooks().health(POOL)
    assert len(server.requests) == 1


async def test_a_timeout_fails_the_call_and_the_next_one_works(server):
    hooks = server.hooks(timeoutSeconds=1)
    server.reply = anyio.sleep_forever
    with pytest.raises(InterpreterError, match="timed out after 1s"):
        await hooks.health(POOL)
    server.reply = {"healthy": False}
    assert await server.hooks().health(POOL) is False


async def test_errors_about_secrets_leave_out_what_the_webhook_says(server):
    server.reply = {"successful": False, "status": {"message": "hunter2"}}
    with pytest.raises(InterpreterError, match=r"pools\.example\.io failed$"):
        await server.hooks().health(POOL | {"apiVersion": "v1", "kind": "Secret"})


async def test_a_server_that_cannot_be_verified_is_sent_nothing(server):
    url = f"https://127.0.0.1:{server.port}"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for change, message in [
            ({"caBundle": encoded(self_signed(LOOPBACK)[1])}, "certificate that is not trusted"),
            ({"caBundle": ""}, "certificate that is not trusted"),
            ({"caBundle": encoded(b"junk")}, "no PEM certificate"),
            ({"url": url.replace("https", "http")}, "needs an https url"),
            ({"url": url.replace("//", "//user:hunter2@")}, "needs an https url"),
            ({"url": f"https://127.0.0.1:{closed.getsockname()[1]}"}, "unreachable at 127.0.0.1"),
        ]:
            with pytest.raises(InterpreterError, match=message):
                await server.hooks(server.client_config() | change).health(POOL)
    with pytest.raises(InterpreterError, match="interpreterContextVersions"):
        await server.hooks(interpreterContextVersions=["v2"]).health(POOL)
    assert server.requests == []


async def test_an_empty_bundle_means_the_systems_roots(server, tmp_path, monkeypatch):
    (tmp_path / "roots.pem").write_bytes(server.certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    assert await server.hooks({"url": server.client_config()["url"]}).health(POOL)


@pytest.mark.parametrize("server", [x509.DNSName("pools.hooks.svc")], indirect=True)
async def test_a_service_is_dialled_by_address_and_verified_by_name(server):
    service = {"namespace": "hooks", "name": "pools", "port": server.port, "path": "/a?b"}

    async def ask(spec):
        server.service = spec
        server.source.update([])
        return await server.hooks({"service": service, "caBundle": encoded(server.certificate)}).health(POOL)

    assert await ask({"clusterIP": "127.0.0.1", "ports": [{"port": server.port}]})
    assert await ask({"type": "ExternalName", "externalName": "127.0.0.1"})
    assert {(request.host, request.path) for request, _ in server.requests} == {
        (f"pools.hooks.svc:{server.port}", "/a?b")
    }
    with pytest.raises(InterpreterError, match="headless"):
        await ask({"clusterIP": "None"})
    with pytest.raises(InterpreterError, match=f"without port {server.port}"):
        await ask({"clusterIP": "127.0.0.1", "ports": [{"port": 1}]})
    with pytest.raises(InterpreterError, match="IP address mismatch"):
        await server.hooks().health(POOL)


async def test_the_smallest_name_among_the_matching_webhooks_is_called(server):
    server.source.update(
        [
            configuration(server.client_config("/c"), "c"),
            configuration(server.client_config("/b"), "b", {"operations": ["InterpretHealth"]}),
            configuration(server.client_config("/a"), "a", {"apiGroups": [""]}),
        ]
    )
    hooks = server.source.interpreter_for("example.io/v1", "Pool")
    await hooks.health(POOL)
    await hooks.dependencies(POOL)
    assert [request.path for request, _ in server.requests] == ["/b", "/c"]


def test_updates_report_the_webhooks_that_changed():
    source, address = WebhookSource(), {"url": "https://127.0.0.1"}
    pools, secrets = (
        configuration(address, rule={"kinds": [kind], "operations": ["*"]}) for kind in ("Pool", "Secret")
    )
    assert source.update([pools]) == pools.webhooks
    assert source.update([pools]) == []
    assert source.update([secrets]) == pools.webhooks + secrets.webhooks
    assert source.interpreter_for("example.io/v1", "Pool") is None
    assert operations_of(secrets.webhooks[0], "v1", "Secret") == set(Operation) - {Operation.COMPONENTS}
