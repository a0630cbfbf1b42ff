"""Kubernetes' protocols for a command's streams and for forwarded ports, on an upgraded connection."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import anyio
import orjson
from aiohttp import WSMsgType, web

from karmadad.local.sandbox.kubelet.containers import SimulatedContainer
from karmadad.local.sandbox.kubelet.programs import Stdio
from karmadad.local.sandbox.kubelet.spdy import Inbox, SpdyConnection, SpdyStream
from karmadad.runtime.tasks import beside

_PROTOCOL_HEADER = "X-Stream-Protocol-Version"
_COMMAND_PROTOCOL = "v4.channel.k8s.io"
_PORT_PROTOCOL = "portforward.k8s.io"
_STREAM_OPTIONS = {"stdin": "input", "stdout": "output", "stderr": "error", "resize": "tty"}
_LINGER = 5.0  # hanging up before the client does could cost it the last output
_MAX_REQUEST_HEAD = 1 << 16

Run = Callable[[Stdio], Awaitable[int]]


async def serve_command(request: web.Request, run: Run) -> web.StreamResponse:
    """Connects the client to a command's streams, and tells it the exit code."""
    wanted = {name for name, option in _STREAM_OPTIONS.items() if request.query.get(option) == "1"}
    if "resize" in wanted:
        wanted.discard("stderr")  # a terminal has one output
    if request.headers.get("Upgrade", "").lower() == "websocket":
        return await _over_websocket(request, wanted, run)

    response, connection = await _upgrade(request, _COMMAND_PROTOCOL)
    streams: dict[str, SpdyStream] = {}
    all_open = anyio.Event()

    def on_stream(stream: SpdyStream) -> None:
        streams[name := stream.headers.get("streamtype", "")] = stream
        if name != "stdin":
            stream.discard()
        if streams.keys() >= {"error", *wanted}:
            all_open.set()

    async def write(name: str, data: bytes) -> None:
        if name in streams:
            await streams[name].write(data)

    async def command() -> None:
        await all_open.wait()
        read = streams["stdin"].read if "stdin" in streams else _no_input
        stdio = Stdio(read, partial(write, "stdout"), partial(write, "stderr"))
        await write("error", _outcome(await run(_terminal(stdio) if "resize" in wanted else stdio)))
        for stream in streams.values():
            await stream.close()
        scope.deadline = anyio.current_time() + _LINGER

    with anyio.CancelScope() as scope:
        async with beside(command):
            await connection.serve(on_stream)
    return response


async def _over_websocket(request: web.Request, wanted: set[str], run: Run) -> web.StreamResponse:
    """An API server passes on the clients of version 4, such as Python's. Each message starts with its channel."""
    socket = web.WebSocketResponse(protocols=[_COMMAND_PROTOCOL])
    if not socket.can_prepare(request).protocol:
        raise web.HTTPBadRequest(text=f"the sandbox speaks only {_COMMAND_PROTOCOL}")
    await socket.prepare(request)
    stdin = Inbox()

    async def write(channel: bytes, name: str, data: bytes) -> None:
        if name in wanted:
            await socket.send_bytes(channel + data)

    async def receive() -> None:
        async for message in socket:
            data = message.data.encode() if message.type is WSMsgType.TEXT else message.data
            if isinstance(data, bytes) and data.startswith(b"\0"):
                await stdin.put(data[1:])
        scope.cancel()

    read = stdin.read if "stdin" in wanted else _no_input
    stdio = Stdio(read, partial(write, b"\1", "stdout"), partial(write, b"\2", "stderr"))
    with anyio.CancelScope() as scope:
        async with beside(receive):
            await stdio.write(b"")  # clients take this to mean that the command has started
            await socket.send_bytes(b"\3" + _outcome(await run(_terminal(stdio) if "resize" in wanted else stdio)))
    stdin.discard()
    return socket


async def serve_ports(request: web.Request, container: SimulatedContainer) -> web.StreamResponse:
    """Answers one HTTP request on each forwarded connection, whatever the port. Nothing is dialled."""
    response, connection = await _upgrade(request, _PORT_PROTOCOL)

    async def answer(stream: SpdyStream) -> None:
        if stream.headers.get("streamtype") == "data":
            head = b""
            while b"\r\n\r\n" not in head and len(head) < _MAX_REQUEST_HEAD and (data := await stream.read()):
                head += data
            if head:
                container.write_log(head.splitlines()[0])
                body = f"{container.pod} on {container.member}, port {stream.headers.get('port')}\n".encode()
                fields = b"Content-Type: text/plain\r\nContent-Length: %d\r\nConnection: close" % len(body)
                await stream.write(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (fields, body))
        await stream.close()

    async def hang_up_with_the_pod() -> None:
        await container.wait_ended()
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(hang_up_with_the_pod)
        await connection.serve(lambda stream: tasks.start_soon(answer, stream))
        tasks.cancel_scope.cancel()
    return response


class UnparsedInput(asyncio.StreamReader):
    """Takes the place of aiohttp's WebSocket parser, and so is given an upgraded connection's bytes."""

    def feed_data(self, data: Any) -> Any:
        super().feed_data(data)
        return False, b""


async def _upgrade(request: web.Request, protocol: str) -> tuple[web.StreamResponse, SpdyConnection]:
    offered = [name.strip() for header in request.headers.getall(_PROTOCOL_HEADER, []) for name in header.split(",")]
    if request.headers.get("Upgrade", "").upper() != "SPDY/3.1" or protocol not in offered or not request.transport:
        raise web.HTTPBadRequest(text=f"the sandbox needs an upgrade to SPDY/3.1, with {protocol}")
    reader = UnparsedInput()
    reader.set_transport(request.transport)
    request.protocol.set_parser(cast(Any, reader))
    headers = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1", _PROTOCOL_HEADER: protocol}
    response = web.StreamResponse(status=101, headers=headers)
    response.force_close()
    await response.prepare(request)
    return response, SpdyConnection(reader, request.writer.write)


async def _no_input() -> bytes:
    return b""


def _terminal(stdio: Stdio) -> Stdio:
    """The streams as a terminal has them: input is echoed and read by line, and Ctrl-C or Ctrl-D ends it."""
    typed = bytearray()

    async def write(data: bytes) -> None:
        await stdio.write(data.replace(b"\n", b"\r\n"))

    async def read() -> bytes:
        line = b""
        while not line.endswith(b"\n") and len(line) < 4096:
            if not typed:
                typed.extend(await stdio.read())
            key = bytes(typed[:1]).replace(b"\r", b"\n")
            del typed[:1]
            if key in (b"", b"\x03", b"\x04"):
                break
            if key != b"\x7f":
                line += key
                await write(key)
            elif line:
                line = line[:-1]
                await write(b"\b \b")
        return line

    return replace(stdio, read=read, write=write, write_error=write, tty=True)


def _outcome(code: int) -> bytes:
    if code == 0:
        return orjson.dumps({"metadata": {}, "status": "Success"})
    failure = {
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: {code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }
    return orjson.dumps({"metadata": {}, "status": "Failure", **failure})
