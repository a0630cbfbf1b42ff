"""The connections to one API server: their pools, and the hooks that see each new one and each write."""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from karmadad.kube.failures import certificate_alert

# A peer that has vanished is noticed after about a minute. macOS calls the first option TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}

Hook = Callable[[], None]
ConnectHook = Callable[[bool], None]  # is told whether an earlier connection has closed since the last call


class Dropped(Exception):
    """The connection closed before any answer, as one does that went stale in the pool."""


async def _never_resend(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Hides a dropped connection from aiohttp, which would resend a PUT or DELETE that may have been carried out."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if certificate_alert(error):
            raise aiohttp.ClientConnectionError from error
        raise Dropped from error


class Pool(aiohttp.BaseConnector):
    """A pool without a cap, so that no request waits behind a watch or a backlog. A subclass makes the connections."""

    def __init__(self, before_write: Hook | None, on_connect: ConnectHook | None) -> None:
        # Idle connections are dropped well before the 60 s after which common load balancers forget them.
        super().__init__(limit=0, keepalive_timeout=30)
        self._before_write = before_write
        self._on_connect = on_connect
        self._known = set[ResponseHandler]()  # those that were open when the last one was made
        self._discarded = WeakSet[object]()

    def discard_connections(self) -> None:
        self._discarded |= self._known

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        while (connection := await super().connect(req, *args, **kwargs)).protocol in self._discarded:
            if connection.transport:
                connection.transport.abort()  # a normal TLS close would wait for a peer that may be gone
            connection.close()
        # Any connection not seen here before counts as new, so that each one triggers a check of the member's identity.
        if connection.protocol is not None and connection.protocol not in self._known:
            closed = {each for each in self._known if not each.is_connected()}
            self._known = self._known - closed | {connection.protocol}
            _keep_alive(connection)
            keep_unread_data(connection.transport)
            if self._on_connect:
                self._on_connect(bool(closed))
        # Checked after connecting, because the lease can run out while the connection is being made.
        if self._before_write and req.method != "GET":
            try:
                self._before_write()
            except BaseException:
                connection.release()
                raise
        return connection


class _TcpPool(Pool, aiohttp.TCPConnector):
    """Connects directly, or through the http or https proxy that a request names."""


def new_pool(socks: URL | None, before_write: Hook | None, on_connect: ConnectHook | None) -> Pool:
    if socks:
        from karmadad.kube.socks import SocksPool

        return SocksPool(socks, before_write=before_write, on_connect=on_connect)
    return _TcpPool(before_write, on_connect)


def new_session(socks: URL | None, before_write: Hook | None, on_connect: ConnectHook | None) -> aiohttp.ClientSession:
    return session_on(new_pool(socks, before_write, on_connect))


def session_on(pool: Pool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=pool,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        middlewares=(_never_resend,),
    )


def keep_unread_data(transport: object) -> None:
    """While reading is paused, uvloop's TLS layer reads on, and drops what it has read if the server then closes.

    With this it stops after the first read, and so comes to the end of the stream only after all the data.
    """
    if limit := getattr(transport, "set_read_buffer_limits", None):
        limit(high=1, low=0)


def _keep_alive(connection: Connection) -> None:
    if connection.transport and (sock := connection.transport.get_extra_info("socket")):
        with suppress(OSError):  # it has been closed already, which the request will find
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEPALIVE.items():
                if hasattr(socket, option):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
