"""Which connections a read of the cluster's id covers, against a server on loopback."""

import asyncio
import itertools
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest
from aiohttp import web

from karmadad.api.resources import CONFIG_MAP
from karmadad.kube.errors import Unreachable
from karmadad.kube.transport import Transport
from karmadad.member.identity import Identity, Unconfirmed, WrongCluster
from karmadad.server.gateway.upstreams import Upstream
from tests.unit.kube.scripted import drop, hang, item, running, scripted, until

pytestmark = pytest.mark.anyio

OBJECT, OURS, OTHER = item("a", 1), item("kube-system", 1, "ours"), item("kube-system", 1, "other")


@asynccontextmanager
async def guarded(monkeypatch, *steps):
    monkeypatch.setattr("karmadad.member.identity.GRACE", 3600)
    hooks = {"before_write": lambda: identity.check(), "on_connect": lambda lost: identity.reconnected(lost)}
    async with scripted(*steps, **hooks) as (client, script):
        identity = Identity(client, lambda found: "" if found == "ours" else "another cluster")
        yield client, identity, script.requests


def and_close(obj):
    response = web.json_response(obj)
    response.force_close()
    return response


async def test_rule_07_a_lost_connection_ends_the_grace_period(monkeypatch):
    async with guarded(monkeypatch, OURS, drop, OBJECT, OTHER) as (client, identity, requests):
        await identity.confirm()
        await client.get(CONFIG_MAP, "ns", "a")

        with anyio.fail_after(30), pytest.raises(Unconfirmed):
            await client.create(CONFIG_MAP, OBJECT)
        with pytest.raises(WrongCluster):
            await identity.confirm()
    assert {each.method for each in requests} == {"GET"}


async def test_rule_07_a_connection_that_led_to_another_cluster_is_not_used_again(monkeypatch):
    async def by_connection(request):
        """As when a DNS name is put right: only connections that are made afterwards reach the member."""
        return web.json_response(OTHER if request.protocol is requests[0].protocol else OURS)

    async with guarded(monkeypatch, *[by_connection] * 3) as (_, identity, requests):
        with pytest.raises(WrongCluster):
            await identity.confirm()
        await identity.confirm()
    assert identity.id == "ours"


@pytest.mark.parametrize("newer_is_busy", [False, True])
async def test_rule_07_an_older_connection_does_not_vouch_for_a_newer_one(monkeypatch, newer_is_busy):
    async def by_connection(request):
        """The address changes after the first connection. That one answers last, so the pool would use it next."""
        is_first = request.protocol is requests[0].protocol
        if request.path.endswith("/older"):
            await may_answer.wait()
        elif request.path.endswith("/newer") and newer_is_busy:
            await anyio.sleep_forever()
        return web.json_response(OURS if is_first else OTHER)

    may_answer = anyio.Event()
    async with guarded(monkeypatch, *[by_connection] * 4) as (client, identity, requests):
        monkeypatch.setattr("karmadad.member.identity.GRACE", 0)
        await identity.confirm()
        older = asyncio.create_task(client.get(CONFIG_MAP, "ns", "older"))
        await until(lambda: len(requests) == 2)
        newer = asyncio.create_task(client.get(CONFIG_MAP, "ns", "newer"))
        await until(lambda: len(requests) == 3 if newer_is_busy else newer.done())
        may_answer.set()
        await older

        with pytest.raises(WrongCluster):
            await identity.confirm()
        newer.cancel()
    assert len({each.protocol for each in requests}) == 2 + newer_is_busy


async def test_rule_07_a_connection_that_was_slow_to_open_does_not_pass_for_the_newest(monkeypatch):
    async def first_is_slow(client, access, protocol):
        is_first = next(attempts) == 0
        if is_first:
            await until(lambda: requests)
        await connect(client, access, protocol)

    async def by_connection(request):
        """Only the attempt that was begun before the address changed reaches the member."""
        is_ours = len(requests) > 1 and request.protocol is requests[1].protocol
        return web.json_response(OURS if is_ours else OTHER)

    attempts, connect = itertools.count(), Transport._connect
    monkeypatch.setattr(Transport, "_connect", first_is_slow)
    async with guarded(monkeypatch, *[by_connection] * 3) as (client, identity, requests):
        await asyncio.gather(client.get(CONFIG_MAP, "ns", "slow"), client.get(CONFIG_MAP, "ns", "quick"))
        with pytest.raises(WrongCluster):
            await identity.confirm()


async def test_rule_07_a_read_on_an_old_connection_covers_no_new_one(monkeypatch):
    async def by_connection(request):
        """The address changes while the first connection is idle."""
        if request.path.endswith("/busy"):
            await anyio.sleep_forever()
        return web.json_response(OURS if request.protocol is requests[0].protocol else OTHER)

    async with guarded(monkeypatch, *[by_connection] * 4) as (client, identity, requests):
        await client.get(CONFIG_MAP, "ns", "a")
        later = SimpleNamespace(current_time=lambda: anyio.current_time() + 7200)
        monkeypatch.setattr("karmadad.member.identity.anyio", later)
        await identity.confirm()
        async with running(lambda: client.get(CONFIG_MAP, "ns", "busy")):
            await until(lambda: len(requests) == 3)

            with pytest.raises(Unconfirmed):
                await client.create(CONFIG_MAP, OBJECT)
            with pytest.raises(WrongCluster):
                await identity.confirm()
    assert {each.method for each in requests} == {"GET"}


async def test_rule_07_the_gateway_drops_a_connection_that_led_to_another_cluster():
    async def by_connection(request):
        return web.json_response(OTHER if request.protocol is script.requests[0].protocol else OURS)

    async with scripted(*[by_connection] * 2) as (client, script), Upstream(client.credentials, name="a") as upstream:
        upstream.expected_id = "ours"
        with pytest.raises(Unreachable, match="at first contact"):
            await upstream.confirm_server()
        await upstream.confirm_server()


async def test_a_read_covers_the_connection_that_it_opens(monkeypatch):
    async with guarded(monkeypatch, OURS, OBJECT) as (client, identity, requests):
        monkeypatch.setattr("karmadad.member.identity.GRACE", 0)
        await identity.confirm()
        await client.create(CONFIG_MAP, OBJECT)
    assert [each.method for each in requests] == ["GET", "POST"]


async def test_a_connection_beside_those_that_are_open_needs_no_read(monkeypatch):
    async with guarded(monkeypatch, OURS, hang, OBJECT) as (client, identity, requests):
        await identity.confirm()
        async with running(lambda: client.get(CONFIG_MAP, "ns", "a")):
            await until(lambda: len(requests) == 2)

            assert await client.create(CONFIG_MAP, OBJECT) == OBJECT


async def test_writes_pass_a_proxy_that_keeps_no_connection_alive(monkeypatch):
    steps = map(and_close, (OBJECT, OURS, OURS, OBJECT, OBJECT))
    async with guarded(monkeypatch, *steps) as (client, identity, requests):
        await client.get(CONFIG_MAP, "ns", "a")
        for _ in range(2):
            await identity.confirm()
            await client.create(CONFIG_MAP, OBJECT)
    assert [each.method for each in requests] == ["GET", "GET", "GET", "POST", "POST"]
