"""Whose fault it is that a request got no answer, on real sockets."""

import asyncio
import errno
import socket
import ssl
from contextlib import asynccontextmanager

import anyio
import pytest
from aiohttp import web

from karmadad.api.resources import SECRET
from karmadad.kube.access import Login, Tls
from karmadad.kube.client import Client
from karmadad.kube.credentials import TokenCredentials
from karmadad.kube.errors import LocalFailure, Unreachable
from karmadad.local.pki import LOOPBACK_NAMES, Authority
from karmadad.local.processes import free_ports
from karmadad.runtime.informer import Informer, as_object
from tests.unit.kube.scripted import drop, events, item, page, running, scripted, serving, until

pytestmark = pytest.mark.anyio


async def blame(server, **login):
    """The reason if the fault is ours, and else None."""
    async with Client(TokenCredentials(Login(server, token="t", **login)), name="test") as client:
        with pytest.raises(Unreachable) as caught:
            await client.request("GET", "/readyz")
    return caught.value.reason if isinstance(caught.value, LocalFailure) else None


def closed_port(scheme="https"):
    return f"{scheme}://127.0.0.1:{free_ports(1)[0]}"


def authority(directory, name):
    (directory / name).mkdir()
    return Authority(directory / name, name)


@asynccontextmanager
async def tls_server(issuer):
    """It demands a client certificate from the same authority. Python's own servers close without an alert."""
    pair, tls = issuer.issue("server", hosts=LOOPBACK_NAMES), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.certificate, pair.key)
    tls.load_verify_locations(issuer.certificate)
    tls.verify_mode = ssl.CERT_REQUIRED

    def refuse():
        with tls.wrap_socket(listener.accept()[0], server_side=True, do_handshake_on_connect=False) as connection:
            with pytest.raises(OSError):
                connection.do_handshake()
            while socket.socket.recv(connection, 4096):  # a close with unread data would reset the connection
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        refusing = asyncio.create_task(asyncio.to_thread(refuse))
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        await asyncio.gather(refusing, return_exceptions=True)


async def test_a_closed_port_may_be_the_servers_fault():
    assert await blame(closed_port()) is None


async def test_rule_15_a_stale_ca_and_a_refused_client_certificate_are_ours(tmp_path):
    present, old = authority(tmp_path, "present"), authority(tmp_path, "old")
    async with tls_server(present) as url:
        assert await blame(url, tls=Tls(ca=old.certificate.read_bytes())) == "CertificateNotTrusted"
    user = old.issue("user")
    stale = Tls(
        ca=present.certificate.read_bytes(), certificate=user.certificate.read_bytes(), key=user.key.read_bytes()
    )
    async with tls_server(present) as url:
        assert await blame(url, tls=stale) == "StatusCollectionFailed"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_rule_15_a_dead_proxy_is_ours(scheme):
    assert await blame(closed_port(), proxy_url=closed_port(scheme)) == "ProxyFailed"


@pytest.mark.parametrize(("code", "reason"), [(407, "ProxyFailed"), (403, "ProxyFailed"), (502, None), (504, None)])
async def test_rule_15_a_proxy_that_refuses_us_is_ours_and_one_that_cannot_get_through_is_not(code, reason):
    async with serving(web.Response(status=code)) as proxy:
        assert await blame(closed_port(), proxy_url=proxy.url) == reason


@pytest.mark.parametrize(("number", "reason"), [(socket.EAI_AGAIN, "ResolverFailed"), (socket.EAI_NONAME, None)])
async def test_rule_15_a_silent_resolver_is_ours_and_a_name_that_is_gone_is_not(monkeypatch, number, reason):
    async def look_up(*_, **__):
        raise socket.gaierror(number, "as the resolver says")

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    assert await blame(closed_port().replace("127.0.0.1", "localhost")) == reason


async def test_rule_15_running_out_of_file_descriptors_is_ours(monkeypatch):
    async def exhausted(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("aiohappyeyeballs.start_connection", exhausted)
    assert await blame(closed_port()) == "OutOfResources"


async def test_rule_15_after_one_dead_connection_the_others_in_the_pool_are_not_tried():
    ports, everyone = [], anyio.Event()

    async def answer(request):
        port = request.transport.get_extra_info("peername")[1]
        if port in ports:
            return await drop(request)  # as a load balancer that has forgotten the connection does
        ports.append(port)
        if len(ports) == 5:
            everyone.set()
        await everyone.wait()
        return web.json_response({})

    async with scripted(*[answer] * 10) as (client, script):
        await asyncio.gather(*(client.request("GET", "/") for _ in range(5)))
        assert await client.request("GET", "/") == b"{}"
    assert len(script.requests) == 7


async def test_rule_15_a_watch_that_is_cut_goes_on_with_no_warning(caplog):
    async def cut(request):
        await until(lambda: informer.get("ns", "a"))
        request.transport.abort()

    steps = page(5), events(("ADDED", item("a", 6)), then=cut), page(6, item("a", 6)), events(("ADDED", item("b", 7)))
    async with scripted(*steps) as (client, _):
        informer = Informer(client, SECRET, as_object)
        async with running(informer.run):
            await until(lambda: informer.get("ns", "b"))
    assert (client.cuts, [each.message for each in caplog.records if each.name.startswith("karmadad")]) == (1, [])
