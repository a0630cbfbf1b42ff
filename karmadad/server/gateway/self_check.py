"""Tries the gateway as an agent would, so that a fault of the gateway does not pass for a dead member (rule 15)."""

import asyncio
import ipaddress
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

import anyio

from karmadad.actions.gateway import gateway_ca
from karmadad.config import Config, GatewaySettings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.core.clusters import has_agent
from karmadad.core.gateway.callers import ANONYMOUS
from karmadad.core.gateway.limits import RecentAnswers
from karmadad.core.gateway.requests import Attributes
from karmadad.errors import KarmadadError
from karmadad.kube.access import Access, Login, Tls
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Cache
from karmadad.runtime.settings import Address
from karmadad.server.gateway.host import HostUpstreams
from karmadad.server.gateway.listener import Listener
from karmadad.server.gateway.reviews import Reviews

URL_RETRY = 60.0


@dataclass(eq=False)
class GatewaySelfCheck(Cache):
    """Is asked only when an agent has fallen silent."""

    listener: Listener
    reviews: Reviews
    host: HostUpstreams
    clusters: Clusters
    heartbeats: Heartbeats
    settings: GatewaySettings
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self.has_reached_url = False
        self._recent = RecentAnswers[None, str](self.config.health.interval / 2)  # agents fall silent together
        self._checking = anyio.Lock()
        self.heartbeats.check_gateway = self.fault

    async def run(self) -> None:
        """Many a machine cannot dial its own public address, so a failure there counts only once it has worked."""
        await self.clusters.wait_until_synced()
        while self.settings.url and not self.has_reached_url:
            has_agents = any(map(has_agent, self.clusters.values()))
            self.has_reached_url = has_agents and not await self._fault_at_url()
            await anyio.sleep(URL_RETRY if has_agents else self.config.health.interval)

    async def fault(self) -> str:
        """Why an agent could not reach the host through the gateway now. Empty if it could."""
        async with self._checking:
            if (found := self._recent.get(None, anyio.current_time())) is None:
                found = await self._fault_in_listener() or await self._fault_in_reviews()
                found = found or (await self._fault_at_url() if self.has_reached_url else "")
                self._recent.put(None, found, anyio.current_time())
            return found

    async def _fault_in_listener(self) -> str:
        """Only the certificate's dates are checked, as a load balancer may show agents another."""
        from cryptography import x509

        host, port = Address.parse(self.listener.address)
        if ipaddress.ip_address(host).is_unspecified:
            host = "::1" if ":" in Address.parse(self.settings.listen).host else "127.0.0.1"
        try:
            served = x509.load_der_x509_certificate(await self._handshake(host, port, Tls(insecure=True)))
        except OSError:
            return "it takes no new connection; see gateway.limits, and the daemon's log"
        since, until = served.not_valid_before_utc, served.not_valid_after_utc
        if not since <= self.clock.precise() <= until:
            return f"its certificate is valid only from {since:%FT%TZ} to {until:%FT%TZ}"
        return ""

    async def _fault_in_reviews(self) -> str:
        try:
            await self.reviews.allows(ANONYMOUS, Attributes("get", path="/version"))
        except KarmadadError:
            return "it cannot ask the host what its callers may do; run `karmadad check`"
        return ""

    async def _fault_at_url(self) -> str:
        url = urlsplit(self.settings.url)
        try:
            ca = gateway_ca(self.settings, (await self.host.as_daemon.credentials.access()).login.tls.ca)
            await self._handshake(url.hostname or "", url.port or 443, Tls(ca))
        except ssl.SSLCertVerificationError as error:
            return f"the certificate at {self.settings.url} is not trusted ({error.verify_message})"
        except (KarmadadError, OSError, ValueError):
            return f"{self.settings.url} does not answer"
        return ""

    async def _handshake(self, host: str, port: int, tls: Tls) -> bytes:
        """Gives the server's certificate. Raises OSError."""
        context = Access(Login(f"https://{Address(host, port)}", tls), "the gateway").context
        with anyio.fail_after(self.config.health.timeout):
            _, writer = await asyncio.open_connection(host, port, ssl=context)
        try:
            return bytes(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))
        finally:
            writer.transport.abort()
