"""An agent's tunnels over loopback: the real dialer, forwarder and route, before a scripted member."""

import asyncio
import itertools
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web

from karmadad.config import Config, TunnelSettings
from karmadad.core.gateway.requests import RequestTarget, attributes_of
from karmadad.core.gateway.uses import why_not_allowed
from karmadad.kube.access import Login
from karmadad.kube.client import Client
from karmadad.kube.credentials import TokenCredentials
from karmadad.kube.errors import ApiError, ConnectionCut, Forbidden, Unreachable
from karmadad.kube.serving import serving_context
from karmadad.local.pki import Authority
from karmadad.runtime.tasks import beside
from karmadad.server.gateway.call import Call
from karmadad.server.gateway.tunnels import TunnelRoute
from karmadad.server.tunnel import dialer
from karmadad.server.tunnel.forwarder import Forwarder
from tests.unit.kube.scripted import until

pytestmark = pytest.mark.anyio
PODS = "/api/v1/namespaces/shop/pods"
USES = ("read", "logs", "exec", "portforward", "search", "proxy")


@pytest.mark.parametrize(
    ("request_line", "uses"),
    [
        ("GET /apis/apps/v1", USES),
        ("GET /api/v1/namespaces/kube-system", USES),
        (f"GET {PODS}?watch=1", ("read", "search")),
        ("GET /apis/metrics.k8s.io/v1beta1/pods", ("read",)),
        ("GET /apis/apps/v1/deployments", ("search",)),
        (f"GET {PODS}/web/log", ("logs",)),
        (f"GET {PODS}/web/exec", ("exec",)),
        (f"POST {PODS}/web/attach", ("exec",)),
        (f"GET {PODS}/web/log/../exec", ("exec",)),
        (f"POST {PODS}/web/portforward", ("portforward",)),
        (f"DELETE {PODS}/web", ()),
        (f"DELETE {PODS}", ()),
        (f"POST {PODS}", ()),
        (f"PATCH {PODS}/web/ephemeralcontainers", ()),
        (f"GET {PODS}/web/proxy/admin", ()),
        ("GET /api/v1/proxy/nodes/one", ()),
        ("GET /api/v1/nodes/one/proxy/logs", ()),
        ("GET /api/v1/secrets", ()),
        ("GET /api/v1/watch/namespaces/shop/secrets", ()),
        ("GET /logs/kube-apiserver.log", ()),
        ("GET /", ()),
        ("POST /version", ()),
    ],
)
def test_which_uses_admit_a_request(request_line, uses):
    method, url = request_line.split()
    asked = attributes_of(method, RequestTarget.parse(url))
    assert tuple(use for use in USES if not why_not_allowed(asked, [use], impersonates=False)) == uses
    assert [use for use in USES if not why_not_allowed(asked, [use], impersonates=True)] == ["proxy"]


class GatewayProcess:
    """The tunnel's route, and the upstreams that it has attached."""

    def __init__(self):
        self.attached_now = []
        self.route = TunnelRoute(SimpleNamespace(is_pull="edge".__eq__), self)

    @contextmanager
    def attached(self, name, upstream):
        self.attached_now.append(upstream)
        try:
            yield
        finally:
            self.attached_now.remove(upstream)


class Site:
    """Gateway processes that take turns behind one address, and an agent with its member."""

    def __init__(self, processes):
        self.processes = [GatewayProcess() for _ in range(processes)]
        self.turns = itertools.cycle(self.processes)
        self.dials, self.seen, self.pauses, self.flooded, self.refusal = [], [], [], 0, None
        self.credentials = TokenCredentials(Login("https://127.0.0.1:1", token="first"))

    async def gateway(self, request):
        self.dials.append(request)
        try:
            return self.refusal() if self.refusal else await next(self.turns).route.serve(Call(request))
        except ApiError as error:
            return web.Response(status=error.code)

    async def member(self, request):
        self.seen.append(request)
        if "follow" not in request.query:
            return web.json_response({}, status=int(request.query.get("code", 200)), headers={"Location": "/version"})
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"x" * 65536)
            self.flooded += 65536
            await asyncio.sleep(0)

    async def upstream(self):
        await until(lambda: self.processes[0].attached_now)
        return self.processes[0].attached_now[-1]


@pytest.fixture
def running(tmp_path, monkeypatch):
    for name in ("CREDENTIALS_POLL", "RETIREMENT_POLL"):
        monkeypatch.setattr(dialer, name, 0.005)
    authority = Authority(tmp_path, "test")
    pair = authority.issue("gateway", hosts=["127.0.0.1"])

    async def serve(stack, handler, **options):
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, **options).start()
        return f"127.0.0.1:{runner.addresses[0][1]}"

    @asynccontextmanager
    async def running(allow=("read", "logs"), processes=1, refusal=None):
        site = Site(processes)
        site.refusal = refusal
        async with AsyncExitStack() as stack:
            address = await serve(stack, site.gateway, ssl_context=serving_context(pair.certificate, pair.key, ""))
            login = Login(f"http://{await serve(stack, site.member)}", token="of-the-member")
            client, site.health = Client(TokenCredentials(login), name="edge"), SimpleNamespace(answering=True)
            forwarder = Forwarder(SimpleNamespace(name="edge", client=client, health=site.health), allow)
            tunnel = TunnelSettings(gateway=f"https://{address}", ca_file=authority.certificate, replicas=processes)
            environment = SimpleNamespace(jitter=lambda pause: site.pauses.append(pause) or 0.001)
            dialling = dialer.Dialer("edge", forwarder, site.credentials, Config(tunnel=tunnel), environment)
            async with forwarder.upstream, beside(dialling.run):
                yield site

    return running


async def test_a_request_reaches_the_member_with_its_credentials_and_only_if_the_agent_allows_it(running):
    async with running() as site:
        upstream = await site.upstream()
        await upstream.request("GET", PODS, headers={"Authorization": "Bearer other", "Impersonate-Group": "admins"})
        with pytest.raises(Forbidden, match=r'edge does not let the gateway create pods/exec: .* lacks "exec"'):
            await upstream.request("POST", f"{PODS}/web/exec")
        with pytest.raises(Forbidden, match='lacks "proxy"'):
            await upstream.request("GET", PODS, headers={"Impersonate-User": "ada"})
        async with upstream.forward("GET", f"{PODS}?code=302") as reply:
            assert reply.status == 302
        site.health.answering = False
        with pytest.raises(ApiError, match="edge: it does not answer its agent"):
            await upstream.request("GET", PODS)

    assert [request.path for request in site.seen] == [PODS, PODS]
    assert site.seen[0].headers.getall("Authorization") == ["Bearer of-the-member"]
    assert "Impersonate-Group" not in site.seen[0].headers
    assert [request.headers["Authorization"] for request in site.dials] == ["Bearer first"]


async def test_the_proxy_passes_only_requests_that_name_a_user(running):
    async with running(["proxy"]) as site:
        upstream, groups = await site.upstream(), [("Impersonate-Group", "a"), ("Impersonate-Group", "b")]
        for user, code in (("", 403), ("ada", 200)):
            async with upstream.forward("PUT", f"{PODS}/web", (("Impersonate-User", user), *groups), b"{}") as reply:
                assert reply.status == code
    [request] = site.seen
    assert (request.headers["Impersonate-User"], request.headers.getall("Impersonate-Group")) == ("ada", ["a", "b"])


async def test_a_stream_that_nobody_reads_stops_its_source_and_no_other_request(running):
    async with running() as site:
        upstream = await site.upstream()
        async with upstream.stream(f"{PODS}/web/log", {"follow": "true"}) as stream:
            for _ in range(100):
                before = site.flooded
                for _ in range(20):
                    await upstream.request("GET", PODS)
                if site.flooded == before:
                    break
            assert site.flooded == before < 32 << 20  # most of it is in the sockets between member and agent
            while site.flooded == before:
                assert await stream.read()
        await until(lambda: site.seen[0].transport is None)


async def test_a_lost_tunnel_cuts_its_streams_and_is_dialled_again(running):
    async with running() as site:
        lost = await site.upstream()
        async with lost.stream(f"{PODS}/web/log", {"follow": "true"}) as stream:
            site.dials[0].transport.abort()
            with pytest.raises(ConnectionCut):
                while await stream.read():
                    pass
        await until(lambda: site.processes[0].attached_now not in ([], [lost]))
        await (await site.upstream()).request("GET", PODS)
        with pytest.raises(Unreachable):
            await lost.request("GET", PODS)


async def test_a_refusal_is_logged_once_and_tried_again_at_a_falling_rate(running, caplog):
    def redirect():
        return web.json_response({"kind": "Status", "message": "go away"}, status=307, headers={"Location": "/other"})

    async with running(refusal=redirect) as site:
        await until(lambda: len(site.pauses) >= 8)
    assert site.pauses[:8] == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert {request.path for request in site.dials} == {"/apis/cluster.karmada.io/v1alpha1/clusters/edge/tunnel"}
    assert caplog.text.count('error="go away"') == 1


async def test_new_credentials_open_a_new_tunnel_and_the_old_one_ends_with_its_last_stream(running):
    async with running() as site:
        old = await site.upstream()
        async with old.stream(f"{PODS}/web/log", {"follow": "true"}) as stream:
            site.credentials.login = Login("https://127.0.0.1:1", token="second")
            await until(lambda: len(site.processes[0].attached_now) == 2)
            for _ in range(50):
                assert await stream.read()
        await until(lambda: old not in site.processes[0].attached_now)
        await (await site.upstream()).request("GET", PODS)
    assert [request.headers["Authorization"] for request in site.dials] == ["Bearer first", "Bearer second"]


async def test_an_agent_dials_until_it_has_reached_each_process_behind_an_address(running):
    async with running(processes=2) as site:
        one, two = site.processes
        site.turns = iter([one, one, one, two])
        await until(lambda: two.attached_now)
        assert (len(one.attached_now), len(two.attached_now), len(site.dials)) == (1, 1, 4)
