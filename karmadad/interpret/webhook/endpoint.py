"""Reaching one webhook: its address, its certificate, and limits on how long and how much it may answer."""

import ssl

import aiohttp
import anyio
import anyio.to_thread
from yarl import URL

from karmadad.api.interpreter import Webhook
from karmadad.api.objects import Object, dig
from karmadad.errors import KarmadadError
from karmadad.interpret.answers import Failure
from karmadad.interpret.webhook.source import FindService

MAX_TIMEOUT_SECONDS = 30
# Several times the largest object that etcd stores.
MAX_REPLY_BYTES = 8 * 2**20
# How long a Service's address is trusted before it is read again.
ADDRESS_SECONDS = 10.0


def open_session() -> aiohttp.ClientSession:
    """Connections are limited per server only, so that one that hangs cannot use up the others' share."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, limit_per_host=32),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        headers={"Content-Type": "application/json", "Accept": "application/json", "Accept-Encoding": "identity"},
    )


class Endpoint:
    """The connection to one interpreter webhook."""

    def __init__(self, webhook: Webhook, find_service: FindService | None) -> None:
        self._config = webhook.client_config
        self._timeout = max(1, min(webhook.timeout_seconds, MAX_TIMEOUT_SECONDS))
        self._find_service = find_service
        self._preparing = anyio.Lock()
        self._tls: ssl.SSLContext | None = None
        self._address = ""
        self._address_expires = 0.0

    async def post(self, session: aiohttp.ClientSession, body: bytes) -> bytes:
        try:
            with anyio.fail_after(self._timeout):
                return await self._post(session, body)
        except TimeoutError:
            raise Failure(f"timed out after {self._timeout}s") from None
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
            raise Failure(f"has a certificate that is not trusted: {reason}") from None
        except aiohttp.ClientConnectorError as error:
            raise Failure(f"is unreachable at {error.host}:{error.port}: {error.strerror or 'no TLS'}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Failure("broke off its reply", str(error)) from None

    async def _post(self, session: aiohttp.ClientSession, body: bytes) -> bytes:
        named = self._url()
        async with self._preparing:
            self._tls = self._tls or await anyio.to_thread.run_sync(_trusting, self._config.ca_bundle)
            dialled = await self._resolve(named)
        async with session.post(
            dialled.with_query(timeout=f"{self._timeout}s"),
            data=body,
            headers={"Host": named.host_port_subcomponent or ""},
            ssl=self._tls,
            server_hostname=named.raw_host,
            allow_redirects=False,
        ) as response:
            if not 200 <= response.status < 300:
                raise Failure(f"answered with HTTP status {response.status}")
            reply = bytearray()
            async for chunk in response.content.iter_any():
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES:
                    raise Failure(f"sent a reply of more than {MAX_REPLY_BYTES >> 20} MiB")
            return bytes(reply)

    def _url(self) -> URL:
        """The host's schema checks this too, but a configuration may also come from a file."""
        service = self._config.service
        if bool(self._config.url) == (service is not None):
            raise Failure("needs exactly one of url and service")
        try:
            if service is not None:
                host, path = f"{service.name}.{service.namespace}.svc", "/" + service.path.removeprefix("/")
                return URL.build(scheme="https", host=host, port=service.port, path=path)
            url = URL(self._config.url)
        except ValueError:
            raise Failure("has a malformed address") from None
        if url.scheme != "https" or not url.host or url.user or url.password or url.query_string or url.fragment:
            raise Failure("needs an https url with no user, query or fragment")
        return url

    async def _resolve(self, named: URL) -> URL:
        service = self._config.service
        if service is None or self._find_service is None:
            return named
        if anyio.current_time() >= self._address_expires:
            try:
                found = await self._find_service(service.namespace, service.name)
            except KarmadadError as error:
                raise Failure(f"has a Service that cannot be read: {error}") from None
            self._address = "" if found is None else _address_of(found, service.port)
            self._address_expires = anyio.current_time() + ADDRESS_SECONDS
        return named.with_host(self._address) if self._address else named


def _address_of(service: Object, port: int) -> str:
    spec = service["spec"]
    if spec.get("type") == "ExternalName":
        return str(spec["externalName"])
    if spec.get("clusterIP", "") in ("", "None"):
        raise Failure("has a headless Service")
    if port not in (entry.get("port") for entry in dig(spec, "ports", default=[])):
        raise Failure(f"has a Service without port {port}")
    return str(spec["clusterIP"])


def _trusting(ca_bundle: bytes) -> ssl.SSLContext:
    """Only the bundle's certificates, or the system's if it is empty."""
    # Not create_default_context, whose strict mode in Python 3.13 refuses certificates that Go accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not ca_bundle:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(cadata=ca_bundle.decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise Failure("has a caBundle with no PEM certificate") from None
    return context
