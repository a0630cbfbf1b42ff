"""The gateway's socket, its certificate, and the host's CA for client certificates."""

import asyncio
import os
import socket
import ssl
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from aiohttp import web

from karmadad.api.names import HOST_AUTHENTICATION
from karmadad.api.objects import dig
from karmadad.api.resources import CONFIG_MAP
from karmadad.config import Config, GatewayLimits
from karmadad.controllers.host import HostApi
from karmadad.core.gateway import callers
from karmadad.core.gateway.limits import RateLimiter
from karmadad.kube.errors import CredentialsError
from karmadad.kube.serving import serving_context
from karmadad.kube.wire import field_equals
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Cache
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.logs import Outage, get_logger
from karmadad.runtime.metrics import GatewayMeters
from karmadad.runtime.settings import Address, ListenError
from karmadad.util.limits import allow_more_files

HANDSHAKE_TIMEOUT = 10.0

_ACCEPT_RETRY = 0.5

_log = get_logger(__name__)


class ClientAuthority(Cache):
    """The CAs whose client certificates the host accepts."""

    def __init__(self, host: HostApi, clock: Clock) -> None:
        namespace, name = HOST_AUTHENTICATION
        only_it = field_equals("metadata.name", name)
        self._published = host.informer_with(CONFIG_MAP, as_object, namespace=namespace, fields=only_it)
        self._clock = clock

    def informers(self) -> Iterable[Informer[Any]]:
        return [self._published]

    async def wait_until_synced(self) -> None:
        """No controller waits for this. Without it, callers need tokens."""

    async def wait_until_tried(self) -> None:
        while not (self._published.synced.is_set() or self._published.error):  # noqa: ASYNC110
            await anyio.sleep(0.02)

    @property
    def pem(self) -> str:
        return str(dig(self._published.get(*HOST_AUTHENTICATION) or {}, "data", "client-ca-file", default=""))

    def caller_of(self, request: web.BaseRequest) -> callers.Caller | None:
        """The handshake has checked the certificate. A connection can outlast both the certificate and its CA."""
        certificate, context = request.get_extra_info("peercert"), request.get_extra_info("sslcontext")
        if not certificate or context.client_ca != self.pem:
            return None
        if ssl.cert_time_to_seconds(certificate["notAfter"]) < self._clock.precise().timestamp():
            return None
        return callers.from_certificate([pair for name in certificate["subject"] for pair in name])


class Listener:
    """A bound socket, which outlasts a change of leader."""

    def __init__(self, bound: socket.socket, certificate: Path, key: Path, limits: GatewayLimits) -> None:
        self.address = str(Address(*bound.getsockname()[:2]))
        self._socket = bound
        self._files = certificate, key
        self._limits = limits
        self._loaded: tuple[object, ssl.SSLContext] | None = None
        self._outage = Outage(_log, "reloading the gateway's certificate")
        self._open = Counter[str]()  # connections, by the address that they come from
        self._handshakes = RateLimiter[str](limits.rate, limits.burst)

    def context(self, client_ca: str = "") -> ssl.SSLContext:
        """Follows the files. While they are unusable, as between the writes of a renewal, the last good pair serves."""
        version = client_ca, list(map(_version_of, self._files))
        try:
            if self._loaded is None or self._loaded[0] != version:
                self._loaded = version, serving_context(*self._files, client_ca)
                self._outage.recovered()
        except CredentialsError as error:
            if self._loaded is None:
                raise
            self._outage.failed(error)
        return self._loaded[1]

    async def accept(
        self,
        protocol: Callable[[Callable[[], None]], asyncio.Protocol],
        authority: ClientAuthority,
        meters: GatewayMeters,
    ) -> None:
        """Serves until it is cancelled. `protocol` is given what to call when its connection has closed.

        A connection past the limits is closed before its handshake, which is what costs.
        """
        meters.connections.set_function(self._open.total)
        async with anyio.create_task_group() as tasks:
            while True:
                await anyio.wait_readable(self._socket)
                try:
                    connection, (address, *_) = self._socket.accept()
                except (BlockingIOError, ConnectionError):
                    continue
                except OSError as error:  # out of descriptors or memory
                    _log.warning("the gateway cannot accept a connection", error=error)
                    await anyio.sleep(_ACCEPT_RETRY)
                    continue
                if self._has_room_for(address):
                    self._open[address] += 1
                    tasks.start_soon(self._serve, connection, address, protocol, self.context(authority.pem))
                else:
                    meters.refused_connections.inc()
                    connection.close()

    def _has_room_for(self, address: str) -> bool:
        limits = self._limits
        has_room = self._open.total() < limits.connections and self._open[address] < limits.connections_per_address
        return has_room and self._handshakes.admit(address, anyio.current_time())

    async def _serve(
        self,
        connection: socket.socket,
        address: str,
        protocol: Callable[[Callable[[], None]], asyncio.Protocol],
        context: ssl.SSLContext,
    ) -> None:
        closed, transport = asyncio.Event(), None
        try:
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol(closed.set), connection, ssl=context, ssl_handshake_timeout=HANDSHAKE_TIMEOUT
            )
            await closed.wait()
        except OSError as error:
            _log.debug("a TLS handshake with the gateway failed", address=address, error=error)
        finally:
            self._open[address] -= 1
            if not self._open[address]:
                del self._open[address]
            if transport and not closed.is_set():
                transport.abort()


@contextmanager
def listening(config: Config) -> Iterator[Listener]:
    assert config.gateway is not None
    address = Address.parse(config.gateway.listen)
    everywhere = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if everywhere or ":" in address.host else socket.AF_INET
    try:
        bound = socket.create_server(address, family=family, backlog=512, dualstack_ipv6=everywhere)
    except (OSError, TypeError) as error:  # the latter is for a name that cannot be encoded
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else "the host name is not known"
        raise ListenError(f"the gateway cannot listen on {address}: {cause}") from None
    with bound:
        bound.setblocking(False)
        allow_more_files()  # callers must not use up the descriptors that delivery needs
        yield Listener(bound, *config.gateway_pair(), config.gateway.limits)


def _version_of(path: Path) -> object:
    with suppress(OSError):
        return (stat := path.stat()).st_ino, stat.st_mtime_ns
    return None
