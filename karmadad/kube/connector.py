"""Opens connections to a server: directly or through a proxy, and with TLS from end to end."""

import asyncio
import math
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress

import aiohappyeyeballs
from aiohappyeyeballs import AddrInfoType
from multidict import CIMultiDict
from yarl import URL

from karmadad.kube.access import Access, Destination
from karmadad.kube.failures import ProxyRefusal, ProxyUnreachable, unreachable
from karmadad.kube.http1 import HttpConnection, request_head
from karmadad.kube.tls import TlsLayer

ADDRESS_LIFETIME = 10.0
NEXT_ADDRESS_DELAY = 0.25  # as RFC 8305 recommends

# A peer that has vanished is noticed after about a minute. macOS calls the first option TCP_KEEPALIVE.
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Connector:
    """Connections share one lookup of a name, so a silent resolver takes up one thread for each server."""

    def __init__(self) -> None:
        self._looked_up: tuple[str, int] | None = None
        self._lookup: asyncio.Task[Sequence[AddrInfoType] | OSError] | None = None
        self._expires = math.inf

    async def connect(self, access: Access, protocol: asyncio.Protocol) -> None:
        """Gives the protocol a connection on which to send requests. Raises Unreachable."""
        to = access.destination
        try:
            if to.proxy is None:
                await _attach(await self._open(to.host, to.port), protocol, to.context, to.server_name)
            elif to.proxy.scheme.startswith("socks"):
                from karmadad.kube.socks import open_tunnel

                await _attach(await open_tunnel(to.proxy, to.host, to.port), protocol, to.context, to.server_name)
            elif to.context is None:  # each request names the server
                await self._connect_to_proxy(to.proxy, access.context, protocol)
            else:
                await self._connect_to_proxy(to.proxy, to.context, proxy := HttpConnection())
                await _tunnel(proxy, to, to.context, protocol)
        except OSError as error:
            raise unreachable(error, access) from None

    async def _connect_to_proxy(self, proxy: URL, context: ssl.SSLContext, protocol: asyncio.Protocol) -> None:
        host = proxy.raw_host or ""
        try:
            sock = await self._open(host, proxy.port or 0)
            await _attach(sock, protocol, context if proxy.scheme == "https" else None, host.rstrip("."))
        except (socket.gaierror, ssl.SSLError):
            raise
        except OSError as error:
            raise ProxyUnreachable(error.errno, error.strerror) from error

    async def _open(self, host: str, port: int) -> socket.socket:
        addresses = await self._addresses(host, port)
        delay = NEXT_ADDRESS_DELAY if len(addresses) > 1 else None
        return await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=delay)

    async def _addresses(self, host: str, port: int) -> Sequence[AddrInfoType]:
        with suppress(socket.gaierror):  # with this flag it asks nobody, and fails for anything but an IP address
            return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
        loop = asyncio.get_running_loop()
        if self._lookup is None or self._looked_up != (host, port) or loop.time() >= self._expires:
            self._looked_up, self._expires = (host, port), math.inf
            self._lookup = loop.create_task(self._look_up(host, port))
        found = await asyncio.shield(self._lookup)
        if isinstance(found, OSError):
            raise type(found)(*found.args)
        return found

    async def _look_up(self, host: str, port: int) -> Sequence[AddrInfoType] | OSError:
        """A failure is returned, since all who waited for it may have left."""
        loop, lifetime = asyncio.get_running_loop(), 0.0
        try:
            found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_ADDRCONFIG)
            lifetime = ADDRESS_LIFETIME
            return found
        except OSError as error:
            return error
        finally:
            self._expires = loop.time() + lifetime


async def _attach(sock: socket.socket, protocol: asyncio.Protocol, context: ssl.SSLContext | None, name: str) -> None:
    with suppress(OSError):  # it has been reset already, which the first request will find
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _TCP_OPTIONS.items():
            if hasattr(socket, option):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    loop = asyncio.get_running_loop()
    if context is None:
        await loop.create_connection(lambda: protocol, sock=sock)
        return
    layer = TlsLayer(protocol, context, name)
    await loop.create_connection(lambda: layer, sock=sock)
    await layer.handshake()


async def _tunnel(proxy: HttpConnection, to: Destination, context: ssl.SSLContext, protocol: asyncio.Protocol) -> None:
    """Has an HTTP proxy connect to the server, and starts TLS inside that tunnel."""
    address = f"[{to.host}]:{to.port}" if ":" in to.host else f"{to.host}:{to.port}"
    try:
        reply = proxy.send("CONNECT", request_head("CONNECT", address, CIMultiDict(to.proxy_headers, Host=address)))
        await reply.wait_for_head()
        if reply.status != 200:
            raise ProxyRefusal(reply.status, reply.reason)
        proxy.hand_over(layer := TlsLayer(protocol, context, to.server_name))
        await layer.handshake()
    except BaseException:
        proxy.close()
        raise
