"""HTTP to one API server: connections, credentials, deadlines, and which failures may be tried again."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from random import Random
from typing import Any, NamedTuple, Self

import anyio

from karmadad.kube import terminal, wire
from karmadad.kube.access import Access
from karmadad.kube.connections import ConnectHook, Dropped, Hook, Pool
from karmadad.kube.connector import Connector
from karmadad.kube.credentials import Credentials
from karmadad.kube.errors import ApiError, ConnectionCut, Unreachable, error_from_reply, one_line
from karmadad.kube.responses import HttpResponse, TooLarge
from karmadad.kube.retries import RetryTurns
from karmadad.kube.rotation import Rotation

MAX_ATTEMPTS = 10
MAX_RECONNECTS = 2
MAX_RETRY_AFTER = 3600.0
MAX_REMEMBERED_WARNINGS = 1000

Params = Mapping[str, str]


class HttpRequest(NamedTuple):
    """What to send. The path is escaped already."""

    method: str
    path: str
    params: Params | None = None
    headers: Params | None = None
    body: bytes | None = None
    timeout: float | None = None  # by default the transport's
    quiet: bool = False  # whether to ignore the server's warnings
    # With this, it goes on the newest connection, or on a new one if that is busy. The hook runs as it is sent.
    on_newest: Hook | None = None


class Reply(NamedTuple):
    """A successful response, read to its end."""

    code: int
    headers: Mapping[str, str]
    body: bytes


class Stream:
    """The body of a reply that is still arriving."""

    def __init__(self, response: HttpResponse, access: Access) -> None:
        self._response = response
        self._partial = bytearray()
        self.access = access

    async def read(self) -> bytes:
        """What has arrived, as soon as anything has. Empty at the end."""
        try:
            return await self._response.read_chunk()
        except OSError:
            raise ConnectionCut(f"the connection to {self.access.server} broke") from None

    async def read_lines(self) -> list[bytes]:
        """The whole lines that have arrived, however long they are. Empty at the end."""
        while chunk := await self.read():
            *lines, rest = chunk.split(b"\n")
            if lines and self._partial:
                lines[0] = bytes(self._partial + lines[0])
                self._partial.clear()
            self._partial += rest
            if lines:
                return lines
        last, self._partial = self._partial, bytearray()
        return [bytes(last)] if last else []


class Transport:
    """Requests by path. Open it with `async with`.

    `before_write` runs just before each attempt at a write, with the connection in hand, and stops it by raising.
    `on_connect` runs when a new connection has been made, and `on_response` with the method and code of each reply.
    A client that makes regular requests sees new credentials by those, and can do without `polls_credentials`.
    """

    max_reply = math.inf  # bytes of a reply that is read whole
    # Only for a server that is probed. A watch that waits for its turn cannot tell that the server is down.
    retry_turns: RetryTurns | None = None

    def __init__(
        self,
        credentials: Credentials,
        *,
        name: str,
        timeout: float = 30.0,
        on_response: Callable[[str, int], None] | None = None,
        before_write: Hook | None = None,
        on_connect: ConnectHook | None = None,
        polls_credentials: bool = True,
        random: Random | None = None,
    ) -> None:
        self.credentials = credentials
        self.rotation = Rotation(credentials, polls=polls_credentials)
        self.name = name
        self.timeout = timeout
        self.random = random or Random()  # spreads out the retries of everything that uses this connection
        self.cuts = 0  # how often a connection has died although a new one worked at once
        self._on_response = on_response
        self._before_write = before_write
        self._on_connect = on_connect
        self._connector = Connector()
        self._pool: Pool | None = None  # while it is open
        self._warnings: set[str] = set()

    async def __aenter__(self) -> Self:
        self._pool = self._pool or Pool(self._connect, self._before_write, self._on_connect)
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None
        with anyio.move_on_after(1, shield=True):
            await self.rotation.stop_polling()

    @property
    def server(self) -> str:
        return self.credentials.server

    def discard_connections(self) -> None:
        """Makes later requests use new connections. Whatever has cut one in silence has probably cut the others."""
        if self._pool:
            self._pool.discard_connections()

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        body: Any = None,
        headers: Params | None = None,
        timeout: float | None = None,
    ) -> bytes:
        """The body of a successful reply. The path is escaped already; a body that is not bytes is sent as JSON."""
        if body is not None:
            body = body if isinstance(body, bytes) else wire.encode(body)
            headers = {"Content-Type": "application/json", **(headers or {})}
        return (await self.exchange(HttpRequest(method, path, params, headers, body, timeout))).body

    async def exchange(self, request: HttpRequest) -> Reply:
        """Like `request`, for callers that need the reply's code or headers."""
        access = await self.rotation.access()
        timeout = request.timeout or self.timeout
        with anyio.move_on_after(timeout) as scope:
            response, access = await self._send(access, request, scope)
            return Reply(response.status, response.headers, await _read(response, access, self.max_reply))
        self.discard_connections()
        raise Unreachable(f"{access.server} did not answer in {timeout:g}s{access.hint}")

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params | None = None, headers: Params | None = None
    ) -> AsyncIterator[Stream]:
        """A GET whose body is read as it arrives. The timeout covers only the wait for the reply to begin."""
        access = await self.rotation.access()
        response = None
        with anyio.move_on_after(self.timeout) as scope:
            response, access = await self._send(access, HttpRequest("GET", path, params, headers), scope)
        if response is None:
            self.discard_connections()
            raise Unreachable(f"{access.server} did not answer in {self.timeout:g}s{access.hint}")
        try:
            yield Stream(response, access)
        finally:
            response.close()

    async def _send(
        self, access: Access, request: HttpRequest, scope: anyio.CancelScope
    ) -> tuple[HttpResponse, Access]:
        """The start of a successful reply. A write is sent again only if the server says that it did not act."""
        method, path, params, headers, body, _, _, on_newest = request
        target = wire.target(path, params)
        attempts, reauthenticated = 0, False
        while True:
            attempts += 1
            try:
                response = await self._attempt(access, method, target, body, headers, on_newest)
            except Dropped:
                self.discard_connections()
                is_down = self.retry_turns and self.retry_turns.is_down
                if method == "GET" and attempts <= MAX_RECONNECTS and not is_down:
                    continue
                raise Unreachable(f"{access.server} closed the connection without an answer") from None
            code = response.status
            if self._on_response:
                self._on_response(method, code)
            if "Warning" in response.headers and not request.quiet:
                self._pass_on_warnings(request, response)
            if code < 300 or code == 304:
                return response, access
            failure = await _read(response, access, self.max_reply)
            if code == 401 and not reauthenticated:
                self.credentials.reject(access)
                # A login has its own time limit, and may wait for a person.
                time_left, scope.deadline = scope.deadline - anyio.current_time(), math.inf
                refused, access, reauthenticated = access, await self.rotation.access(), True
                scope.deadline = anyio.current_time() + time_left
                if access is not refused:
                    continue
            pause = _retry_after(response)
            delay = pause * self.random.uniform(1, 1.2) if pause is not None else math.inf
            did_not_act = code in (429, 503) or method == "GET"
            if not did_not_act or attempts >= MAX_ATTEMPTS or anyio.current_time() + delay >= scope.deadline:
                raise _refusal(request, response, failure, request.timeout or self.timeout)
            await anyio.sleep(delay)

    def _pass_on_warnings(self, request: HttpRequest, response: HttpResponse) -> None:
        """Each text is passed on once, with the first request that drew it."""
        for text in wire.warnings(response.headers.getall("Warning")):
            if _carries_secret(request.path, request.body):
                text = "the server's warning is withheld, as it may quote a Secret"
            if text not in self._warnings:
                if len(self._warnings) >= MAX_REMEMBERED_WARNINGS:
                    self._warnings.clear()
                self._warnings.add(text)
                terminal.warn(one_line(f"{self.name}: {text} ({request.method} {request.path})"))

    async def _connect(self, access: Access, protocol: asyncio.Protocol) -> None:
        await self._connector.connect(access, protocol)

    async def _attempt(
        self,
        access: Access,
        method: str,
        target: str,
        body: bytes | None,
        headers: Params | None,
        on_newest: Hook | None = None,
    ) -> HttpResponse:
        if self._pool is None:
            raise Unreachable(f"the client for {self.name} is closed")
        return await self._pool.send(access, method, target, body, headers, on_newest)


async def _read(response: HttpResponse, access: Access, limit: float) -> bytes:
    try:
        return await response.read(limit)
    except TooLarge:
        raise Unreachable(f"{access.server} answered with more than {limit / 2**20:g} MiB") from None
    except OSError:
        raise Unreachable(f"the connection to {access.server} broke") from None


def _refusal(request: HttpRequest, response: HttpResponse, body: bytes, timeout: float) -> ApiError:
    """Made apart from where it is raised. A frame that held it would form a cycle with its traceback."""
    secret = _carries_secret(request.path, request.body)
    error = error_from_reply(response.status, response.reason, body, secret=secret)
    error.retry_after = _retry_after(response) or 0.0  # for the caller's own retries
    if error.retry_after >= timeout:
        error.args = (f"{error.message} (the server asks for a pause of {error.retry_after:g}s)",)
    return error


def _retry_after(response: HttpResponse) -> float | None:
    """As in client-go, only whole seconds count, and only with a 429 or a server's error."""
    seconds = response.headers.get("Retry-After", "")
    is_busy = response.status == 429 or response.status >= 500
    return min(float(seconds), MAX_RETRY_AFTER) if is_busy and seconds.isdecimal() else None


def _carries_secret(path: str, body: bytes | None) -> bool:
    """Whether a request writes a Secret, or an object such as a Work that wraps one."""
    return body is not None and ("/secrets/" in f"{path}/" or b'"kind":"Secret"' in body)
