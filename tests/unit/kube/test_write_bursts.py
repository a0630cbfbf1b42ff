"""How many connections a burst of writes opens, and what a write never waits for."""

import asyncio
import itertools
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import anyio
import pytest

from karmadad.kube import connections
from karmadad.kube.access import Login
from karmadad.kube.credentials import TokenCredentials
from tests.unit.kube.scripted import running, serving, until

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    monkeypatch.setattr(connections, "WRITE_PATIENCE", 3600)


@asynccontextmanager
async def pooled(*steps, hanging=(), refused=()):
    """Gives a maker of requests, and the server's script. Attempts to connect are numbered from 0."""
    attempts = itertools.count()

    async def connect(_, protocol):
        attempt = next(attempts)
        await anyio.sleep(3600 if attempt in hanging else 0)
        if attempt in refused:
            raise ConnectionRefusedError
        await asyncio.get_running_loop().create_connection(lambda: protocol, "127.0.0.1", urlsplit(script.url).port)

    async with serving(*steps) as script:
        access = await TokenCredentials(Login(script.url)).access()
        with closing(connections.Pool(connect, None, None)) as pool:
            yield (lambda method: lambda: pool.send(access, method, "/", None, None)), script


async def test_a_burst_shares_what_is_open_while_one_more_connection_opens():
    async with pooled(*[{}] * 7, hanging=[1]) as (request, script), running(*[request("PUT")] * 8):
        await until(lambda: len(script.requests) == 7)
        assert len({each.transport for each in script.requests}) == 1


async def test_no_write_waits_for_the_answer_to_another():
    async with pooled() as (request, script), running(*[request("PUT")] * 8):
        await until(lambda: len(script.requests) == 8)


async def test_a_connection_that_hangs_holds_up_no_read_and_a_write_only_briefly(monkeypatch):
    async with pooled(hanging=[0]) as (request, script), running(request("PUT"), request("GET")):
        await until(lambda: script.requests)
        monkeypatch.setattr(connections, "WRITE_PATIENCE", 0.01)
        async with running(request("POST")):
            await until(lambda: [each.method for each in script.requests] == ["GET", "POST"])


async def test_a_connection_that_is_refused_fails_only_its_own_write():
    async with pooled({}, refused=[0]) as (request, _):
        first, second = await asyncio.gather(request("PUT")(), request("PUT")(), return_exceptions=True)
    assert (type(first), second.status) == (ConnectionRefusedError, 200)
