"""The gateway over loopback, before a scripted host: its limits, its doubts and its relay."""

import asyncio
import logging
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import aiohttp
import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from karmadad.config import Config, ConfigError, GatewayLimits, GatewaySettings, HealthSettings
from karmadad.errors import KarmadadError
from karmadad.kube.access import Login
from karmadad.kube.client import Client
from karmadad.kube.credentials import TokenCredentials
from karmadad.local.pki import Authority
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.tasks import beside, run_all
from karmadad.server.gateway.allowances import LISTS_AT_ONCE
from karmadad.server.gateway.gateway import Gateway
from karmadad.server.gateway.host import HostRoute, HostUpstreams
from karmadad.server.gateway.listener import ClientAuthority, listening
from karmadad.server.gateway.reviews import Reviews
from karmadad.server.gateway.self_check import GatewaySelfCheck
from karmadad.server.gateway.turns import SMALL, BulkTurns, current_turns, in_turn

pytestmark = pytest.mark.anyio
WATCH = "/api/v1/namespaces/shop/pods?watch=true"
ADA = {"Authorization": "Bearer ada"}
CHUNK = bytes(64 << 10)


class Scene:
    """A host whose users are named by their tokens, and a gateway in front of it."""

    def __init__(self, directory):
        self.authority = Authority(directory, "ca")
        self.pair = self.authority.issue("gateway", hosts=["127.0.0.1"])
        self.published = {"data": {"client-ca-file": self.authority.certificate.read_text()}}
        self.now = datetime.now(UTC)
        self.users, self.review_code = {"ada", "grace"}, 201
        self.reviews, self.passed, self.sent = [], [], 0

    async def host(self, request):
        if request.path.endswith("reviews"):
            spec = (await request.json())["spec"]
            self.reviews.append(spec)
            user = {"authenticated": spec.get("token") in self.users, "user": {"username": spec.get("token")}}
            return web.json_response({"status": {**user, "allowed": True}}, status=self.review_code)
        self.passed.append(request.headers)
        if request.path == "/flood":
            return await self._flood(request)
        if "watch" in request.query:
            await web.StreamResponse().prepare(request)
            await anyio.sleep_forever()
        return web.Response(body=await request.read())

    async def _flood(self, request):
        upgrade = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"} if "Upgrade" in request.headers else None
        response = web.StreamResponse(status=101 if upgrade else 200, headers=upgrade)
        await response.prepare(request)
        with suppress(ConnectionError):
            while self.sent < 200 << 20:
                await response.write(CHUNK)
                self.sent += len(CHUNK)
                await asyncio.sleep(0)
        return response

    def tls(self, user=None):
        context = ssl.create_default_context(cafile=self.authority.certificate)
        if user:
            pair = self.authority.issue(user, groups=["ops"])
            context.load_cert_chain(pair.certificate, pair.key)
        return context

    async def code(self, path="/version", headers=ADA, **more):
        async with self.session.request("POST" if "data" in more else "GET", path, headers=headers, **more) as reply:
            await reply.read()
            return reply.status

    async def connect(self):
        return await asyncio.open_connection(*self.address.split(":"), ssl=self.tls())


@asynccontextmanager
async def serving(directory, cache_for=60, **limits):
    async def at_once():
        pass

    scene = Scene(directory)
    files = {"cert_file": scene.pair.certificate, "key_file": scene.pair.key}
    settings = GatewaySettings(listen="127.0.0.1:0", **files, cache_for=cache_for, limits=GatewayLimits(**limits))
    published = SimpleNamespace(get=lambda *_: scene.published, synced=SimpleNamespace(is_set=lambda: True))
    clock = SimpleNamespace(precise=lambda: scene.now)
    authority = ClientAuthority(SimpleNamespace(informer_with=lambda *_, **__: published), clock)
    async with RawTestServer(scene.host, handler_cancellation=True) as server:
        # The daemon's own login impersonates an administrator, which must never rub off on a caller.
        own = (("Impersonate-User", "root"), ("Impersonate-Group", "system:masters"))
        login = Login(str(server.make_url("/")), token="daemon", impersonation=own)
        host = HostUpstreams(Client(TokenCredentials(login), name="host"))
        manager = SimpleNamespace(get=lambda _: HostRoute(host), queues={})
        members = SimpleNamespace(wait_until_synced=at_once, values=list)
        reviews, turns = Reviews(host, authority, settings), BulkTurns(manager, members)
        with listening(Config(gateway=settings)) as listener:
            gateway = Gateway(listener, authority, reviews, members, settings, Metrics(), manager, turns)
            scene.address, connector = listener.address, aiohttp.TCPConnector(ssl=scene.tls())
            public = replace(settings, url=f"https://{listener.address}", ca_file=scene.authority.certificate)
            often = Config(health=HealthSettings(interval=1e-6))
            scene.check = GatewaySelfCheck(listener, reviews, host, None, SimpleNamespace(), public, often, clock)
            session = aiohttp.ClientSession(f"https://{listener.address}", connector=connector)
            async with beside(host.run, gateway.run), session as scene.session:
                with anyio.fail_after(30):
                    yield scene


def identity(headers):
    return [value for name, value in headers.items() if name.startswith(("Authorization", "Impersonate", "X-Remote"))]


async def test_rule_19_the_host_gets_the_callers_identity_and_none_of_the_daemons(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "karmadad")
    async with serving(tmp_path) as scene:
        forged = {"Impersonate-Group": "system:masters", "X-Remote-User": "root"}
        assert await scene.code("/version?command=hunter2", ADA | forged) == 200
        assert await scene.code(headers=forged, ssl=scene.tls("grace")) == 200
        assert list(map(identity, scene.passed)) == [["Bearer ada"], ["Bearer daemon", "grace", "ops"]]
        reader, writer = await scene.connect()
        writer.write(b"GET / HTTP/1.1\r\nAuthorization: Bearer hunter2\x00\r\n\r\n")
        assert b" 400 " in await reader.readline()
        writer.transport.abort()
    assert "caller=grace verb=get path=/version address=127.0.0.1 code=200" in caplog.text
    assert "hunter2" not in caplog.text


async def test_rule_19_a_connection_outlasts_neither_its_certificate_nor_its_ca(tmp_path):
    async with serving(tmp_path) as scene:
        certified, now = {"headers": {}, "ssl": scene.tls("grace")}, scene.now
        assert await scene.code(**certified) == 200
        scene.now += timedelta(days=400)
        assert await scene.code(**certified) == 401
        scene.now = now
        assert await scene.code(**certified) == 200
        scene.published = None
        assert await scene.code(**certified) == 401


@pytest.mark.parametrize(("change", "code"), [({"users": set()}, 401), ({"review_code": 500}, 503)])
async def test_rule_19_a_stream_ends_with_its_token_or_with_the_hosts_word(tmp_path, change, code):
    async with serving(tmp_path, cache_for=0.1) as scene, scene.session.get(WATCH, headers=ADA) as watch:
        vars(scene).update(change)
        with pytest.raises(aiohttp.ClientPayloadError):
            await watch.read()
        assert (await scene.code(), len(scene.passed)) == (code, 1)


async def test_answers_are_kept_and_each_caller_has_their_own_limits(tmp_path):
    async with serving(tmp_path, requests_per_caller=1, rate=0.001, burst=3) as scene:
        assert [await scene.code() for _ in range(4)] == [200, 200, 200, 429]
        assert len(scene.reviews) == 2
        assert await scene.code("/apis/coordination.k8s.io/v1/namespaces/a/leases/b") == 200
        grace = {"Authorization": "Bearer grace"}
        async with scene.session.get(WATCH, headers=grace) as watch:
            assert (watch.status, await scene.code(headers=grace)) == (200, 429)


async def test_a_callers_lists_wait_for_each_other_and_for_nobody_elses(tmp_path):
    async with serving(tmp_path) as scene:
        slow = partial(scene.code, "/api/v1/pods?watch=false")  # the host never ends it
        async with beside(*[slow] * (LISTS_AT_ONCE + 2)):
            while len(scene.passed) < LISTS_AT_ONCE:  # noqa: ASYNC110
                await asyncio.sleep(0)
            assert await scene.code() == await scene.code("/api/v1/pods", {"Authorization": "Bearer grace"}) == 200
            assert len(scene.passed) == LISTS_AT_ONCE + 2
            assert len(scene.reviews) == 5  # requests that arrive together share theirs


async def test_strangers_cannot_keep_the_host_busy(tmp_path):
    async with serving(tmp_path, rate=0.001, burst=3) as scene:
        assert await scene.code() == 200
        codes = [await scene.code(headers={"Authorization": f"Bearer {guess}"}) for guess in "abc"]
        assert (codes, len(scene.reviews)) == ([401, 401, 429], 4)
        assert await scene.code() == 200


async def test_too_much_is_refused(tmp_path):
    async with serving(tmp_path, connections=9) as scene:
        assert await scene.code(headers={**ADA, "Large": "x" * 40_000}) == 400
        assert await scene.code(headers={**ADA, **{f"H{number}": "x" for number in range(70)}}) == 400
        reader, writer = await scene.connect()
        writer.write(b"POST /a HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer ada\r\nContent-Length: 4000000\r\n\r\n")
        assert b" 413 " in await reader.readline()
        assert scene.passed == []
        writer.transport.abort()
        reader, writer = await scene.connect()
        writer.write(b"GET / HTTP/1.1\r\n" + b"Endless: %b\r\n" % (b"x" * 20_000) * 5)
        with suppress(ConnectionError):
            assert await reader.read() == b""
    async with serving(tmp_path, connections=1) as scene:
        assert await scene.code() == 200
        with pytest.raises(ConnectionError):
            await scene.connect()


@pytest.mark.parametrize("upgrade", [b"", b"Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"])
async def test_a_caller_who_does_not_read_holds_the_server_back(tmp_path, upgrade):
    async def settled():
        before = -1
        while before != scene.sent:
            before = scene.sent
            for _ in range(200):
                await asyncio.sleep(0)
        return before

    async with serving(tmp_path) as scene:
        reader, writer = await scene.connect()
        writer.write(b"GET /flood HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer ada\r\n%b\r\n" % upgrade)
        assert (b" 101 " if upgrade else b" 200 ") in await reader.readline()
        held = await settled()
        assert held < 40 << 20  # nearly all of it is in the kernel's buffers
        await reader.readexactly(held + (1 << 20))
        writer.transport.abort()


async def test_however_many_bulk_reads_there_are_a_pass_of_the_loop_handles_one():
    current_turns.set(BulkTurns(SimpleNamespace(queues={}), SimpleNamespace(values=list)))
    passes, handled = 0, []

    async def count():
        nonlocal passes
        while True:
            passes += 1
            await asyncio.sleep(0)

    async def read(size=SMALL + 1):
        handled.append((len(await in_turn(bytes(size))), passes))

    async with beside(count):
        await run_all(*[read] * 20, lambda: read(1))
    current_turns.set(None)
    assert handled[0][0] == 1
    assert len({number for _, number in handled[1:]}) == 20


async def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(tmp_path):
    async def served():
        _, writer = await scene.connect()
        serial = writer.get_extra_info("peercert")["serialNumber"]
        writer.transport.abort()
        return serial

    async with serving(tmp_path) as scene:
        first = await served()
        scene.pair.key.unlink()
        assert await served() == first
        scene.authority.issue("gateway", hosts=["127.0.0.1"])
        assert await served() != first


async def test_rule_15_the_gateway_finds_the_faults_that_would_silence_agents(tmp_path):
    async with serving(tmp_path, cache_for=0.1) as scene:
        fault, now = scene.check.fault, datetime.now(UTC)
        scene.review_code = 403
        assert "cannot ask the host" in await fault()
        scene.review_code, scene.now = 201, now + timedelta(days=400)
        assert "its certificate is valid only from" in await fault()
        scene.now, scene.check.has_reached_url = now, True
        assert await fault() == ""
        other = Authority(tmp_path, "other").certificate
        scene.check.settings = replace(scene.check.settings, ca_file=other)
        assert "is not trusted" in await fault()
        scene.check.has_reached_url = False
        assert await fault() == ""
    async with serving(tmp_path, connections=1) as scene:
        assert await scene.code() == 200
        assert "takes no new connection" in await scene.check.fault()


def test_a_gateway_that_cannot_serve_says_why(tmp_path):
    files = {"cert_file": tmp_path / "tls.crt", "key_file": tmp_path / "tls.key"}
    with pytest.raises(ConfigError, match="gateway: needs certFile and keyFile, unless the host is embedded"):
        Config(gateway=GatewaySettings())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = Config(gateway=GatewaySettings(listen=f"127.0.0.1:{taken.getsockname()[1]}", **files))
        with pytest.raises(KarmadadError, match="address already in use"), listening(config):
            pass
    with listening(config) as listener, pytest.raises(KarmadadError, match=r"tls\.key: No such file"):
        listener.context()
