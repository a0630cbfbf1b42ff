"""What passes between a caller and a member that is not trusted."""

from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer, TestClient

from karmadad.config import Config, GatewaySettings
from karmadad.core.gateway.callers import Caller
from karmadad.core.gateway.requests import Attributes
from karmadad.kube.access import Login
from karmadad.kube.credentials import TokenCredentials
from karmadad.kube.errors import ApiError, Forbidden, Unreachable
from karmadad.server.gateway.answers import BadAnswer
from karmadad.server.gateway.call import Call
from karmadad.server.gateway.karmada.rights import ProxyRights
from karmadad.server.gateway.namespaces import PropagatedNamespaces
from karmadad.server.gateway.relay import relay_to_member
from karmadad.server.gateway.upstreams import Upstream

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def member(handler):
    async with RawTestServer(handler, handler_cancellation=True) as server:
        login = Login(str(server.make_url("/")), token="daemon")
        async with Upstream(TokenCredentials(login), name="edge") as upstream:
            yield upstream


@asynccontextmanager
async def caller_of(handler):
    async def gateway(request):
        try:
            return await relay_to_member(call := Call(request), upstream, call.target)
        except ApiError as error:
            return web.Response(status=error.code, text=error.message)

    async with member(handler) as upstream, TestClient(RawTestServer(gateway)) as client:
        yield client


async def test_rule_19_a_member_gets_no_credential_of_the_caller_and_sets_no_cookie():
    async def echo(request):
        return web.json_response(dict(request.headers), headers={"Set-Cookie": "session=mine"})

    private = dict.fromkeys(("Authorization", "Cookie", "X-Auth-Request-Access-Token", "Referer"), "Bearer hunter2")
    needed = {"Accept": "text/plain", "X-Stream-Protocol-Version": "v4.channel.k8s.io"}
    async with caller_of(echo) as client:
        reply = await client.get("/version", headers=private | needed)
        seen = await reply.json()
    assert "hunter2" not in str(seen)
    assert seen.items() >= {**needed, "Authorization": "Bearer daemon"}.items()
    assert (reply.headers.get("Set-Cookie"), reply.headers["Content-Security-Policy"]) == (None, "sandbox")


@pytest.mark.parametrize(("code", "passed"), [(301, 502), (302, 502), (307, 502), (308, 502), (304, 304)])
async def test_rule_19_a_member_cannot_send_a_caller_elsewhere(code, passed):
    async def redirect(_):
        return web.Response(status=code, headers={"Location": "/api/v1/secrets"})

    async with caller_of(redirect) as client:
        assert (await client.get("/version", allow_redirects=False)).status == passed


async def test_rule_19_a_grant_to_a_group_makes_nobody_one_of_a_members_own_components():
    async def allows(caller, asked):
        by_name = caller.name == "system:named" or "ops" in caller.groups
        return "system:masters" in caller.groups or (by_name and asked == grant)

    grant = Attributes("get", "cluster.karmada.io", "v1alpha1", "clusters", "proxy", name="edge")
    rights = ProxyRights(SimpleNamespace(allows=allows), None)
    for name, group in (("ada", "ops"), ("system:named", "ops"), ("system:admin", "system:masters")):
        await rights.check_account(Caller(name, groups=(group,)), grant, "edge")
    for name in ("system:admin", "system:kube-controller-manager", "system:node:one"):
        with pytest.raises(Forbidden, match="bind clusters/proxy to that name"):
            await rights.check_account(Caller(name, groups=("ops",)), grant, "edge")


@pytest.mark.parametrize("code", [200, 500])
async def test_an_endless_reply_is_not_read_whole(code):
    async def endless(request):
        response = web.StreamResponse(status=code)
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(bytes(64 << 10))
        return response

    async with member(endless) as upstream:
        upstream.max_reply = 1 << 20
        with pytest.raises(Unreachable, match="more than 1 MiB"):
            await upstream.request("GET", "/version")


@pytest.mark.parametrize("metadata", [7, {}, {"name": "a" * 64}, {"name": "a,b=c"}])
async def test_a_malformed_namespace_fails_only_its_member(metadata):
    async def answer(_):
        return web.json_response({"metadata": metadata, "items": [{"metadata": metadata}]})

    async with member(answer) as upstream:
        namespaces = PropagatedNamespaces(SimpleNamespace(get=lambda _: upstream), Config(), GatewaySettings())
        for asking in (namespaces.verdict("edge", "shop"), namespaces.verdicts("edge")):
            with pytest.raises(BadAnswer):
                await asking
