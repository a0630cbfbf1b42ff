import asyncio
import socket
import struct
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import anyio
import pytest

from karmadad.errors import KarmadadError
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.settings import Address
from karmadad.server import health
from karmadad.server.health import serve

pytestmark = pytest.mark.anyio


async def get(address, path):
    async with aiohttp.ClientSession() as session, session.get(f"http://{address}{path}") as response:
        return response.status, await response.text()


async def test_endpoints():
    reason = "caches are filling"
    async with serve("127.0.0.1:0", Metrics(), lambda: reason) as address:
        assert await get(address, "/healthz") == (200, "ok\n")
        assert await get(address, "/readyz") == (503, "caches are filling\n")
        reason = ""
        assert await get(address, "/readyz") == (200, "ok\n")
        assert "\nkarmadad_leader 0.0\n" in (await get(address, "/metrics"))[1]


async def reply_to(address, *parts):
    """All that the server sends before it closes the connection."""
    reply = b""
    async with await anyio.connect_tcp(*Address.parse(address)) as stream:
        with suppress(anyio.BrokenResourceError):
            for part in parts:
                await stream.send(part)
            async for chunk in stream:
                reply += chunk
    return reply


@pytest.mark.parametrize(
    ("line", "status", "body"),
    [
        (b"GET /healthz?verbose HTTP/1.0", b"200 OK", b"ok\n"),
        (b"GET http://here:8080/healthz HTTP/1.1", b"200 OK", b"ok\n"),
        (b"HEAD /metrics HTTP/1.1", b"200 OK", b""),
        (b"GET /healthz/more HTTP/1.1", b"404 Not Found", b"404: Not Found\n"),
        (b"POST /readyz HTTP/1.1", b"405 Method Not Allowed", b"405: Method Not Allowed\n"),
        (b"\x16\x03\x01", b"400 Bad Request", b"400: Bad Request\n"),
    ],
)
async def test_other_requests(line, status, body):
    async with serve("127.0.0.1:0", Metrics(), str) as address:
        head, _, rest = (await reply_to(address, line, b"\r\nHost: here\r\n", b"\r\n")).partition(b"\r\n\r\n")
    assert (head.splitlines()[0], rest) == (b"HTTP/1.1 " + status, body)


async def test_a_client_that_says_too_much_or_nothing_is_cut_off(monkeypatch):
    async with serve("127.0.0.1:0", Metrics(), str) as address:
        assert await reply_to(address, b"GET /" + b"a" * health.MAX_HEAD_BYTES + b" HTTP/1.1\r\n\r\n") == b""
        monkeypatch.setattr(health, "TIMEOUT", 0.01)
        assert await reply_to(address) == b""


on_both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", ("asyncio", {"use_uvloop": True})])


@on_both_loops
async def test_a_scrape_that_takes_many_writes_arrives_whole_with_no_error(anyio_backend):
    async def scrape():
        return body

    body = bytes(8 << 20)  # more than the system's buffers hold
    async with serve("127.0.0.1:0", SimpleNamespace(scrape=scrape), str) as address:
        assert await get(address, "/metrics") == (200, body.decode())
        assert await get(address, "/healthz") == (200, "ok\n")


@on_both_loops
async def test_a_client_that_gives_up_on_a_scrape_is_no_error(anyio_backend):
    async def scrape():
        scraping.set_result(asyncio.current_task())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # so that closing resets
        client.close()
        await get(address, "/healthz")  # by then the server has seen it
        return b"late"

    scraping = asyncio.get_running_loop().create_future()
    async with serve("127.0.0.1:0", SimpleNamespace(scrape=scrape), str) as address:
        with socket.create_connection(Address.parse(address)) as client:
            client.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
            answering = await scraping
        await answering


async def test_a_port_in_use_is_one_line():
    async with serve("127.0.0.1:0", Metrics(), str) as address:
        with pytest.raises(KarmadadError, match=f"^cannot listen on {address}: address already in use$"):
            async with serve(address, Metrics(), str):
                pass


async def test_cancellation_frees_the_port():
    with anyio.CancelScope() as scope:
        async with serve("127.0.0.1:0", Metrics(), str) as address:
            scope.cancel()
            await anyio.sleep_forever()
    async with serve(address, Metrics(), str) as again:
        assert again == address


async def test_an_empty_address_serves_nothing():
    async with serve("", Metrics(), str) as address:
        assert address == ""
