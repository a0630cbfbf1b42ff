"""SOCKS5, and the proxies that the environment names. No name is ever looked up: the proxy or a fixture maps it."""

import socket
import ssl
from dataclasses import replace
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from karmadad.api.resources import CONFIG_MAP
from karmadad.core import own_trouble
from karmadad.kube.access import Access, Login, Tls
from karmadad.kube.client import Client
from karmadad.kube.credentials import TokenCredentials
from karmadad.kube.errors import CredentialsError, Unreachable
from karmadad.kube.proxies import environment_proxy
from karmadad.local.pki import Authority
from karmadad.member.identity import Identity, Unconfirmed, WrongCluster
from tests.unit.kube.scripted import hang, item, serving
from tests.unit.kube.tunnels import tunnels_to

pytestmark = pytest.mark.anyio

SERVER = "https://member.test:6443"
OBJECT = item("a", 1)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _host, *args, **more: resolve("127.0.0.1", *args, **more))


@pytest.fixture
def tls(tmp_path):
    """The server's side, and a login that trusts it."""
    authority = Authority(tmp_path, "ca")
    pair = authority.issue("server", hosts=["member.test"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pair.certificate, pair.key)
    return context, Login(SERVER, Tls(ca=authority.certificate.read_bytes()), token="hunter2")


async def fetch(login, **options):
    async with Client(TokenCredentials(login), name="test", **options) as client:
        return await client.get(CONFIG_MAP, "ns", "a")


@pytest.mark.parametrize("scheme", ["socks5", "http"])
@pytest.mark.parametrize("source", ["kubeconfig", "environment"])
async def test_rule_13_a_proxy_gets_its_password_and_the_name_but_never_the_token(tls, monkeypatch, scheme, source):
    context, login = tls
    async with serving(OBJECT, tls=context) as server, tunnels_to(server.url, "p@ss") as proxy:
        url = f"{scheme}://me:p%40ss@{proxy.address}"
        monkeypatch.setenv("HTTPS_PROXY", url if source == "environment" else "127.0.0.1:1")
        login = replace(login, proxy_url=url if source == "kubeconfig" else "", proxy_from_environment=True)
        assert await fetch(login) == OBJECT
    assert proxy.asked == ["member.test:6443"]
    assert b"hunter2" not in proxy.seen
    assert server.requests[0].headers["Authorization"] == "Bearer hunter2"
    assert "Proxy-Authorization" not in server.requests[0].headers


@pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": each}) for each in (False, True)])
async def test_an_https_proxy_carries_tls_inside_tls(tls, anyio_backend):
    context, login = tls
    async with serving(OBJECT, tls=context) as server, tunnels_to(server.url, tls=context) as proxy:
        assert (
            await fetch(replace(login, proxy_url="https://" + proxy.address.replace("127.0.0.1", "member.test")))
            == OBJECT
        )
    assert proxy.asked == ["member.test:6443"]
    assert b"hunter2" not in proxy.seen


@pytest.mark.parametrize("scheme", ["socks5", "http"])
async def test_the_certificate_is_checked_through_a_proxy_against_the_tls_server_name(tls, scheme):
    context, login = tls
    async with serving(OBJECT, tls=context) as server, tunnels_to(server.url) as proxy:
        login = replace(login, server=server.url, proxy_url=f"{scheme}://{proxy.address}")
        assert await fetch(replace(login, server_name="member.test")) == OBJECT
        with pytest.raises(Unreachable, match="certificate is not trusted") as caught:
            await fetch(login)
    assert caught.value.reason == own_trouble.CERTIFICATE_NOT_TRUSTED
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("password", "reply", "cause", "is_ours"),
    [("hunter2", 0, "authentication failure", True), ("p", 2, "not allowed", True), ("p", 5, "refused", False)],
)
async def test_rule_15_a_socks_proxy_that_refuses_us_is_not_the_members_outage(tls, password, reply, cause, is_ours):
    async with tunnels_to("unused:0", "p") as proxy:
        proxy.socks_reply = reply
        login = replace(tls[1], proxy_url=f"socks5://me:{password}@{proxy.address}")
        with pytest.raises(Unreachable, match=f"the SOCKS proxy failed: .*{cause}") as caught:
            await fetch(login)
    assert getattr(caught.value, "reason", "") == (own_trouble.PROXY_FAILED if is_ours else "")
    assert "hunter2" not in str(caught.value)
    with pytest.raises(Unreachable, match="the proxy does not accept connections") as caught:
        await fetch(login)
    assert caught.value.reason == own_trouble.PROXY_FAILED


@pytest.mark.parametrize("scheme", ["socks5", "http"])
async def test_rule_07_a_new_tunnel_to_another_cluster_gets_no_write(tls, scheme):
    context, login = tls
    async with (
        serving(OBJECT, item("kube-system", 1, "ours"), OBJECT, tls=context) as ours,
        serving(item("kube-system", 1, "other"), tls=context) as other,
        tunnels_to(ours.url) as proxy,
    ):
        credentials = TokenCredentials(replace(login, proxy_url=f"{scheme}://{proxy.address}"))
        hooks = {"before_write": lambda: identity.check(), "on_connect": lambda lost: identity.reconnected(lost)}
        async with Client(credentials, name="test", **hooks) as client:
            identity = Identity(client, lambda found: "" if found == "ours" else "another cluster")
            await client.get(CONFIG_MAP, "ns", "a")
            await identity.confirm()
            await client.create(CONFIG_MAP, OBJECT)
            proxy.target_port = URL(other.url).port
            client.discard_connections()
            with pytest.raises(Unconfirmed):
                await client.create(CONFIG_MAP, OBJECT)
            with pytest.raises(WrongCluster):
                await identity.confirm()
    assert [request.method for request in other.requests] == ["GET"]


async def test_the_environment_is_ignored_by_default_and_a_failure_names_the_key(tls, monkeypatch):
    context, login = tls
    hint = r"; \$https_proxy is ignored unless karmadad.yaml has `proxyFromEnvironment: true`$"
    async with serving(hang, tls=context) as server, tunnels_to(server.url) as proxy:
        monkeypatch.setenv("https_proxy", f"http://me:hunter2@{proxy.address}")
        login = replace(login, server=server.url.replace("127.0.0.1", "member.test"))
        with pytest.raises(Unreachable, match=rf"did not answer in 0\.2s{hint}"):
            await fetch(login, timeout=0.2)
    assert proxy.asked == []
    with pytest.raises(Unreachable, match=f"connection refused{hint}"):
        await fetch(login)
    monkeypatch.setenv("NO_PROXY", ".test")
    with pytest.raises(Unreachable, match=r"connection refused$"):
        await fetch(login)


def test_rule_13_headers_for_a_clusters_own_proxy_do_not_go_to_the_environments(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    login = Login(SERVER, Tls(insecure=True), proxy_headers=(("X-Key", "k"),), proxy_from_environment=True)
    access = Access(login, "test")
    assert (access.proxy, access.proxy_headers) == (URL("http://127.0.0.1:3128"), None)
    monkeypatch.setenv("HTTPS_PROXY", "ftp://me:hunter2@127.0.0.1")
    with pytest.raises(CredentialsError, match=r"^\$HTTPS_PROXY: the proxy must be") as caught:
        Access(login, "test")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "direct", "proxied"),
    [
        ("a.b.test", ["*", "b.test", ".b.test", "*.b.test", "x, A.B.test ", "b.test:443"], ["", ".a.b.test", "*test"]),
        ("ab.test:6443", ["ab.test:6443"], ["b.test", "ab.test:443", ":6443", "10.0.0.0/8", ",,"]),
        ("10.1.2.3", ["10.1.2.3", "10.0.0.0/8", "10.1.2.9/24", "10.1.2.3:443"], ["10.1.2.0", "2.3", "::/0", "10/8"]),
        ("[fd00::1]:6443", ["fd00::1", "fd00::/8", "[fd00::1]:6443"], ["[fd00::1]:443", "0.0.0.0/0"]),
        ("bücher.test", ["bücher.test", "xn--bcher-kva.test"], ["bucher.test"]),
        *((local, [""], []) for local in ("localhost", "127.0.0.2", "[::1]")),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(host, direct, proxied):
    for entries in (*direct, *proxied):
        found = environment_proxy(URL(f"https://{host}"), {"HTTPS_PROXY": "p", "no_proxy": entries})
        assert (found is None) == (entries in direct), entries


def test_upper_case_goes_first_and_each_scheme_has_its_own_variable():
    environment = {"HTTPS_PROXY": "upper:1", "https_proxy": "lower:1", "ALL_PROXY": "all:1"}
    assert environment_proxy(URL(SERVER), environment) == ("HTTPS_PROXY", "http://upper:1")
    assert environment_proxy(URL("http://member.test"), environment) is None


@given(st.ip_addresses(v=4).filter(lambda address: not address.is_loopback), st.integers(0, 32), st.text())
def test_a_range_covers_its_addresses_whatever_else_is_listed(address, bits, junk):
    environment = {"HTTPS_PROXY": "p", "NO_PROXY": f"{junk},{ip_network((address, bits), strict=False)}"}
    assert environment_proxy(URL(f"https://{address}"), environment) is None
