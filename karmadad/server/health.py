"""The daemon's HTTP endpoints: /healthz, /readyz and /metrics.

Each connection gets one answer, which depends only on its first line. That needs no web framework, and aiohttp would
add a third to the time that the daemon takes to load.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

from karmadad.runtime.metric_registry import CONTENT_TYPE
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.settings import Address, ListenError

MAX_HEAD_BYTES = 32 * 1024
TIMEOUT = 30.0  # seconds for a client to ask and to read, so that a silent one does not keep its connection

_REQUEST_LINE = re.compile(rb"(?P<method>[A-Z]+) (?:http://[^/ ]+)?(?P<path>/[^ ?]*)[^ ]* HTTP/1\.[01]\r\n")


class _Answer(NamedTuple):
    """A reply to one request."""

    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"

    @classmethod
    def refusal(cls, status: HTTPStatus) -> "_Answer":
        return cls(status, f"{status.value}: {status.phrase}\n".encode())

    def head(self) -> bytes:
        return (
            f"HTTP/1.1 {self.status.value} {self.status.phrase}\r\n"
            f"Content-Type: {self.content_type}\r\n"
            f"Content-Length: {len(self.body)}\r\n"
            "Allow: GET, HEAD\r\n"
            "Connection: close\r\n\r\n"
        ).encode()


@asynccontextmanager
async def serve(listen: str, metrics: Metrics, ready: Callable[[], str]) -> AsyncIterator[str]:
    """Serve until the block ends, and yield the bound HOST:PORT. An empty `listen` serves nothing and yields "".

    `ready` returns the reason why the daemon is not ready, or an empty string if it is.
    """
    if not listen:
        yield ""
        return
    address, endpoints = Address.parse(listen), _Endpoints(metrics, ready)
    with binding(address):
        server = await asyncio.start_server(endpoints.accept, address.host or None, address.port, limit=MAX_HEAD_BYTES)
    try:
        yield str(Address(*server.sockets[0].getsockname()[:2]))
    finally:
        server.close()
        endpoints.close()


@contextmanager
def binding(address: Address) -> Iterator[None]:
    """Turns a failure to listen into a ListenError."""
    try:
        yield
    except OSError as error:
        # asyncio's own text repeats the address. A failed name lookup has a negative number and no such text.
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
        raise ListenError(f"cannot listen on {address}: {cause.lower()}") from None
    except UnicodeError:
        raise ListenError(f"cannot listen on {address}: the host name is not valid") from None


class _Endpoints:
    """Answers each connection in a task of its own, and closes it when that ends."""

    def __init__(self, metrics: Metrics, ready: Callable[[], str]) -> None:
        self._metrics = metrics
        self._ready = ready
        self._tasks: set[asyncio.Task[None]] = set()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._converse(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.transport.abort())

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):  # a timeout is an OSError
            async with asyncio.timeout(TIMEOUT):
                request = _REQUEST_LINE.match(await reader.readuntil(b"\r\n\r\n"))
                answer = await self._answer(request) if request else _Answer.refusal(HTTPStatus.BAD_REQUEST)
                if writer.is_closing():  # the client has left, and uvloop would raise RuntimeError
                    return
                writer.transport.set_write_buffer_limits(0)  # so that `drain` waits for the last byte
                is_head = request and request["method"] == b"HEAD"
                writer.write(answer.head() if is_head else answer.head() + answer.body)
                await writer.drain()

    async def _answer(self, request: re.Match[bytes]) -> _Answer:
        if request["method"] not in (b"GET", b"HEAD"):
            return _Answer.refusal(HTTPStatus.METHOD_NOT_ALLOWED)
        match request["path"]:
            case b"/readyz" if reason := self._ready():
                return _Answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode(errors="replace"))
            case b"/healthz" | b"/readyz":
                return _Answer(HTTPStatus.OK, b"ok\n")
            case b"/metrics":
                return _Answer(HTTPStatus.OK, await self._metrics.scrape(), CONTENT_TYPE)
        return _Answer.refusal(HTTPStatus.NOT_FOUND)
