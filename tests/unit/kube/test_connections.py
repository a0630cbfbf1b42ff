"""Which connection a request takes, and when one is closed."""

import asyncio
import gc
import socket
from contextlib import suppress
from dataclasses import replace

import anyio
import pytest
from aiohttp import web

from karmadad.api.resources import SECRET
from karmadad.kube import connections, rotation
from karmadad.kube.access import Login
from karmadad.kube.client import Client
from karmadad.kube.credentials import TokenCredentials
from karmadad.kube.errors import ConnectionCut, KubeError
from karmadad.kube.responses import HttpResponse
from karmadad.runtime.informer import Informer, as_object
from tests.unit.kube.scripted import drop, events, failure, hang, item, page, running, scripted, serving, until

pytestmark = pytest.mark.anyio


def open_connections(script):
    return {request.transport for request in script.requests} - {None}


async def test_after_a_burst_one_connection_is_used_and_the_idle_ones_are_closed(monkeypatch):
    async with scripted(*[{}] * 6) as (client, script):
        await asyncio.gather(*(client.request("GET", "/") for _ in range(3)))
        for _ in range(3):
            await client.request("GET", "/")
        assert len(open_connections(script)) == 3
        assert len({request.transport for request in script.requests[3:]}) == 1
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.01)
    async with scripted({}) as (client, script):
        await client.request("GET", "/")
        await until(lambda: not open_connections(script))


async def test_rule_07_a_new_token_keeps_a_connection_and_a_new_address_does_not():
    losses = []
    async with scripted({}, {}, on_connect=losses.append) as (client, first), serving({}) as second:
        for change in ({}, {"token": "new"}, {"server": second.url}):
            client.credentials.login = replace(client.credentials.login, **change)
            await client.request("GET", "/")
    assert [request.headers["Authorization"] for request in first.requests] == ["Bearer t", "Bearer new"]
    assert (len(second.requests), losses) == (1, [False, True])


@pytest.mark.parametrize("polls", [True, False])
async def test_a_watch_moves_to_new_credentials_that_a_poll_or_a_request_has_seen(monkeypatch, caplog, polls):
    monkeypatch.setattr(rotation, "CREDENTIALS_POLL", 0.01)
    steps = page(5), events(), *[page(5)] * (1 if polls else 2), events(("ADDED", item("a", 6)))
    async with scripted(*steps, polls_credentials=polls) as (client, script):
        informer = Informer(client, SECRET, as_object)
        async with running(informer.run):
            await until(lambda: len(script.requests) == 2)
            client.credentials.login = replace(client.credentials.login, token="new")
            if not polls:
                await client.request("GET", "/readyz")
            await until(lambda: informer.get("ns", "a"))
    watches = [request.headers["Authorization"] for request in script.requests if "watch" in request.query]
    assert (watches, informer.error, caplog.messages) == (["Bearer t", "Bearer new"], "", [])


async def test_a_failed_request_leaves_nothing_for_the_garbage_collector():
    async with scripted(failure(409), drop, hang, events(), timeout=0.05) as (client, _):
        gc.collect(1)
        gc.disable()
        try:
            for _ in range(3):
                with suppress(KubeError):
                    await client.request("PUT", "/")
            client.timeout = 30
            async with client.stream("/"):
                pass
            await anyio.wait_all_tasks_blocked()
            assert [each for each in gc.get_objects(0) if isinstance(each, HttpResponse)] == []
        finally:
            gc.enable()


async def test_the_reply_to_a_cancelled_request_reaches_no_other():
    async with scripted(hang, {"second": 1}) as (client, script):
        async with running(lambda: client.request("GET", "/")):
            await until(lambda: script.requests)
        assert await client.request("GET", "/") == b'{"second": 1}'
        await until(lambda: script.requests[0].transport is None)


async def test_closing_the_client_ends_its_streams():
    async with scripted(events()) as (client, _), client.stream("/") as stream:
        await client.__aexit__()
        with pytest.raises(ConnectionCut):
            await stream.read()


async def test_only_the_body_says_where_a_request_ends():
    headers = {"Content-Length": "0", "Transfer-Encoding": "chunked"}
    async with scripted({}) as (client, script):
        await client.request("POST", "/", body=b"GET /other HTTP/1.1\r\n\r\n", headers=headers)
    assert await script.requests[0].read() == b"GET /other HTTP/1.1\r\n\r\n"


async def test_a_proxy_gets_a_request_in_plain_http_with_its_whole_url():
    async with serving(web.Response(text="ok")) as proxy:
        login = Login("http://127.0.0.1:1/prefix", proxy_url=proxy.url.replace("//", "//me:secret@"))
        async with Client(TokenCredentials(login), name="test") as client:
            assert await client.request("GET", "/version") == b"ok"
    (request,) = proxy.requests
    assert (request.raw_path, request.headers["Host"]) == ("http://127.0.0.1:1/prefix/version", "127.0.0.1:1")
    assert request.headers["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"


async def test_connections_share_a_lookup_that_outlasts_the_request_that_began_it(monkeypatch):
    lookups, answer = [], anyio.Event()

    async def look_up(host, port, **_):
        lookups.append(host)
        await answer.wait()
        return socket.getaddrinfo("127.0.0.1", port, type=socket.SOCK_STREAM)

    async with scripted({}, {}) as (client, script):
        monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
        client.credentials.login = Login(script.url.replace("127.0.0.1", "localhost"))
        async with running(lambda: client.request("GET", "/")):
            await until(lambda: lookups)
        answer.set()
        await asyncio.gather(client.request("GET", "/"), client.request("GET", "/"))
    assert lookups == ["localhost"]
