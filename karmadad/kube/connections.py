"""The connections to one API server: their pool, and the hooks that see each new one and each write."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping

import anyio
from multidict import CIMultiDict

from karmadad.kube.access import Access, Destination
from karmadad.kube.errors import Unreachable
from karmadad.kube.failures import certificate_alert, unreachable
from karmadad.kube.http1 import HttpConnection, NotHttp, request_head
from karmadad.kube.responses import HttpResponse

# Idle connections are dropped well before the 60 s after which common load balancers forget them.
IDLE_SECONDS = 30.0
WRITE_PATIENCE = 2.0  # seconds that a write waits for another's connection to open, before it opens its own

Hook = Callable[[], None]
ConnectHook = Callable[[bool], None]  # is told whether an earlier connection has closed since the last call
Connect = Callable[[Access, asyncio.Protocol], Awaitable[None]]


class Dropped(Exception):
    """The connection closed before any answer, as one does that went stale in the pool."""


class Pool:
    """It has no cap, so that no request waits behind a watch or a backlog. It never sends a request twice."""

    def __init__(self, connect: Connect, before_write: Hook | None, on_connect: ConnectHook | None) -> None:
        self._connect = connect
        self._before_write = before_write
        self._on_connect = on_connect
        self._loop = asyncio.get_running_loop()
        self._is_closed = False
        # Those that were open when the last one was made, and where each leads. None stands for discarded.
        self._known: dict[HttpConnection, Destination | None] = {}
        # Since when each has been idle. The newest is used first, so that those left over from a burst expire.
        self._idle: dict[HttpConnection, float] = {}
        self._attempts = itertools.count(1)
        self._newest: HttpConnection | None = None  # by when it was begun, as that is when its address was looked up
        self._newest_attempt = 0
        self._sweep: asyncio.TimerHandle | None = None
        self._opening_for_writes = 0
        self._waiting_writes: list[anyio.Event] = []  # oldest first

    async def send(
        self,
        access: Access,
        method: str,
        target: str,
        body: bytes | None,
        headers: Mapping[str, str] | None,
        on_newest: Hook | None = None,
    ) -> HttpResponse:
        """The start of the reply, whatever its code. Raises Dropped or Unreachable. See `HttpRequest.on_newest`."""
        request = _request(access, method, target, body or b"", headers)
        if on_newest:
            connection = await self._take_newest(access)
            on_newest()
        else:
            connect = self._open if method == "GET" else self._wait_or_open
            connection = self._reuse(access.destination) or await connect(access)
        # Checked after connecting, because the lease can run out while the connection is being made.
        if self._before_write and method != "GET":
            try:
                self._before_write()
            except BaseException:
                self._release(connection)
                raise
        response = connection.send(method, request)
        try:
            await response.wait_for_head()
        except OSError as error:
            if isinstance(error, NotHttp) or certificate_alert(error):
                raise unreachable(error, access) from None
            raise Dropped from error
        except BaseException:
            response.close()
            raise
        return response

    def discard_connections(self) -> None:
        """Those in use are closed once their replies have ended."""
        self._known = dict.fromkeys(self._known)
        while self._idle:
            self._idle.popitem()[0].close()

    def close(self) -> None:
        """Cuts every connection. Whoever reads from one gets an error."""
        self._is_closed = True
        if self._sweep:
            self._sweep.cancel()
        self._idle.clear()
        while self._known:
            self._known.popitem()[0].close()

    def _reuse(self, destination: Destination) -> HttpConnection | None:
        while self._idle:
            if connection := self._take(next(reversed(self._idle)), destination):
                return connection
        return None

    async def _take_newest(self, access: Access) -> HttpConnection:
        while True:
            if self._newest in self._idle and (connection := self._take(self._newest, access.destination)):
                return connection
            if (connection := await self._open(access)) is self._newest:
                return connection
            self._release(connection)  # one that was begun later has overtaken it

    def _take(self, idle: HttpConnection, destination: Destination) -> HttpConnection | None:
        """The connection, if it is still good. Otherwise it is closed."""
        is_fresh = self._loop.time() - self._idle.pop(idle) < IDLE_SECONDS
        if is_fresh and idle.is_open and self._known.get(idle) == destination:
            return idle
        idle.close()
        return None

    async def _wait_or_open(self, access: Access) -> HttpConnection:
        """A handshake costs more than a write. So a burst opens one connection at a time, and shares the others."""
        with anyio.move_on_after(WRITE_PATIENCE):
            while self._opening_for_writes:
                await self._wait_for_change()
                if connection := self._reuse(access.destination):
                    return connection
        self._opening_for_writes += 1
        try:
            return await self._open(access)
        finally:
            self._opening_for_writes -= 1
            for waiting in self._waiting_writes:
                waiting.set()

    async def _wait_for_change(self) -> None:
        """Until a connection is idle, or an attempt to open one has ended."""
        self._waiting_writes.append(changed := anyio.Event())
        try:
            await changed.wait()
        finally:
            self._waiting_writes.remove(changed)

    async def _open(self, access: Access) -> HttpConnection:
        connection, attempt = HttpConnection(self._release), next(self._attempts)
        await self._connect(access, connection)
        if self._is_closed:
            connection.close()
            raise Unreachable(f"the client for {access.server} is closed")
        closed = [each for each in self._known if not each.is_open]
        for each in closed:
            del self._known[each]
        self._known[connection] = access.destination
        if attempt > self._newest_attempt:
            self._newest, self._newest_attempt = connection, attempt
        if self._on_connect:
            self._on_connect(bool(closed))
        return connection

    def _release(self, connection: HttpConnection) -> None:
        if self._known.get(connection) is None:
            connection.close()
            return
        self._idle[connection] = self._loop.time()
        if waiting := next((each for each in self._waiting_writes if not each.is_set()), None):
            waiting.set()
        self._sweep = self._sweep or self._loop.call_later(IDLE_SECONDS, self._close_expired)

    def _close_expired(self) -> None:
        now = self._loop.time()
        for connection in [each for each, since in self._idle.items() if now - since >= IDLE_SECONDS]:
            del self._idle[connection]
            connection.close()
        self._sweep = self._loop.call_later(IDLE_SECONDS, self._close_expired) if self._idle else None


def _request(access: Access, method: str, target: str, body: bytes, headers: Mapping[str, str] | None) -> bytes:
    fields = CIMultiDict(access.headers)
    if headers:
        fields.extend(headers)
    fields.setdefault("Host", access.authority)
    fields.setdefault("Accept", "*/*")
    if body:
        fields.setdefault("Content-Type", "application/json")
    # Only the body says where the request ends.
    fields.popall("Transfer-Encoding", None)
    fields.popall("Content-Length", None)
    if body or method not in ("GET", "HEAD"):
        fields["Content-Length"] = str(len(body))
    return request_head(method, access.target_prefix + target, fields) + body
