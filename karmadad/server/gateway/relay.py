"""Passes a call to a server and its answer back, with no more in memory than a few buffers.

After an upgrade, the bytes of WebSocket or SPDY are copied as they are, and no frame is read.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
from aiohttp import web
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import StreamWriter

from karmadad.core.gateway.callers import Headers, from_a_member, reply_headers, to_a_member
from karmadad.core.gateway.requests import RequestTarget
from karmadad.kube.errors import ConnectionCut, Unreachable
from karmadad.kube.responses import HttpResponse
from karmadad.server.gateway.call import Call, refusal
from karmadad.server.gateway.turns import in_turn
from karmadad.server.gateway.upstreams import Upstream

BUFFER = 64 << 10  # reading pauses once this much waits to be written


async def relay(call: Call, upstream: Upstream, target: RequestTarget, headers: Headers = ()) -> web.StreamResponse:
    """`headers` are sent beside the caller's own. Once the reply has begun, an error can only cut it."""
    sent = (*call.headers, *headers, *_upgrade(call))
    async with upstream.forward(call.method, str(target), sent, await call.body()) as reply:
        return await pass_back(call, reply)


async def relay_to_member(
    call: Call, upstream: Upstream, target: RequestTarget, headers: Headers = (), body: bytes | None = None
) -> web.StreamResponse:
    """Like `relay`, for a server that is not trusted with the caller's credentials. `body` stands for the call's."""
    sent = (*to_a_member(call.headers), *headers, *_upgrade(call))
    async with upstream.forward(call.method, str(target), sent, await call.body() if body is None else body) as reply:
        if reply.status == 401:  # kubectl would ask its user to log in
            raise Unreachable(f"{upstream.name} does not accept karmadad's credentials")
        if 300 <= reply.status < 400 and reply.status != 304:  # kubectl would follow it, with the caller's token
            raise refusal(502, f"{upstream.name} answered with a redirect, which the gateway does not pass on")
        return await _pass_back(call, reply, from_a_member(reply_headers(reply.headers.items())))


def _upgrade(call: Call) -> Headers:
    return (("Connection", "Upgrade"), ("Upgrade", call.upgrade)) if call.upgrade else ()


async def pass_back(call: Call, reply: HttpResponse) -> web.StreamResponse:
    return await _pass_back(call, reply, reply_headers(reply.headers.items()))


async def _pass_back(call: Call, reply: HttpResponse, headers: Headers) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, headers=headers)
    if reply.status == 101:
        return await _switch(call, reply, response)
    if "Content-Length" in reply.headers and "Content-Encoding" not in reply.headers:
        response.content_length = int(reply.headers["Content-Length"])
    await response.prepare(call.request)
    while chunk := await _read(reply):
        await response.write(chunk)
        await anyio.lowlevel.checkpoint()  # neither of those waits while both sides are fast
    return response


async def read_whole(reply: HttpResponse) -> bytes:
    data = bytearray()
    while chunk := await _read(reply):
        data += chunk
    return bytes(data)


async def _read(reply: HttpResponse) -> bytes:
    try:
        return await in_turn(await reply.read_chunk())
    except OSError:
        raise ConnectionCut("the connection to the server broke") from None


async def _switch(call: Call, reply: HttpResponse, response: web.StreamResponse) -> web.StreamResponse:
    if not call.upgrade:
        raise Unreachable("the server switched protocols, and was not asked to")
    caller = call.request.protocol
    # aiohttp gives a connection's bytes to a parser, and expects one for WebSocket frames.
    from_caller: Any = _Inflow(caller)
    caller.set_parser(from_caller)
    response.headers.update({"Connection": "Upgrade", "Upgrade": reply.headers.get("Upgrade", call.upgrade)})
    await response.prepare(call.request)
    response.force_close()
    to_caller = partial(_write, StreamWriter(caller, asyncio.get_running_loop()))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_copy, from_caller.read, reply.write)
        await _copy(reply.read_chunk, to_caller)  # a caller that leaves cancels this
        tasks.cancel_scope.cancel()
    return response


class _Inflow:
    """The bytes that a caller sends after an upgrade. It stops the reading while too many of them wait."""

    def __init__(self, protocol: BaseProtocol) -> None:
        self._protocol = protocol
        self._chunks = deque[bytes]()
        self._size = 0
        self._paused = False
        self._ended = False
        self._arrived = asyncio.Event()

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._chunks.append(data)
        self._size += len(data)
        if self._size >= BUFFER and not self._paused and self._protocol.transport:
            self._paused = True
            self._protocol.transport.pause_reading()
        self._arrived.set()
        return False, b""

    def feed_eof(self) -> None:
        self._ended = True
        self._arrived.set()

    async def read(self) -> bytes:
        """All that has arrived, as soon as anything has. Empty at the end."""
        while not self._size and not self._ended:
            self._arrived.clear()
            await self._arrived.wait()
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._size = 0
        if self._paused and self._protocol.transport:
            self._paused = False
            self._protocol.transport.resume_reading()
        return data


async def _write(writer: StreamWriter, data: bytes) -> None:
    await writer.write(data)
    await writer.drain()


async def _copy(read: Callable[[], Awaitable[bytes]], write: Callable[[bytes], Awaitable[None]]) -> None:
    """Until the source ends or the destination has gone."""
    with suppress(OSError):
        while data := await in_turn(await read()):
            await write(data)
