"""Turns a login from a kubeconfig, a Secret or a service account into the headers and TLS context of a request."""

import base64
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from yarl import URL

from karmadad.kube.errors import CredentialsError
from karmadad.kube.proxies import environment_proxy, is_loopback

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Tls:
    """PEM data. Without a CA, the system's roots are trusted."""

    ca: bytes = field(default=b"", repr=False)
    insecure: bool = False
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, slots=True)
class Login:
    """Where a server is and who we are to it."""

    server: str
    tls: Tls = Tls()
    server_name: str = ""
    token: str = field(default="", repr=False)
    basic: str = field(default="", repr=False)  # user:password
    impersonation: Headers = ()
    headers: Headers = field(default=(), repr=False)  # any others, which may hold credentials
    proxy_url: str = field(default="", repr=False)
    proxy_headers: Headers = field(default=(), repr=False)  # for that proxy alone
    proxy_from_environment: bool = False  # whether HTTPS_PROXY and its like count where there is no `proxy_url`


class Destination(NamedTuple):
    """All that a connection depends on. A new token keeps the connections, and a new certificate does not."""

    host: str
    port: int
    context: ssl.SSLContext | None  # None for plain HTTP
    server_name: str  # that the certificate must have
    proxy: URL | None
    proxy_headers: Headers  # for an HTTP proxy, with its password

    def __repr__(self) -> str:
        return f"Destination({self.host}:{self.port})"


# Equal TLS settings share one context, since loading the system's roots takes about 50 ms and a megabyte.
_CONTEXTS: WeakValueDictionary[Tls, ssl.SSLContext] = WeakValueDictionary()


class Access:
    """A login, checked and prepared once so that requests pay nothing for it. A changed login is a new Access."""

    def __init__(self, login: Login, source: str) -> None:
        url = _server_url(login.server, source)
        self.login = login
        self.server = str(url).rstrip("/")
        self.proxy = _proxy_url(login.proxy_url, source)
        self.proxy_headers = _checked(login.proxy_headers, source) if self.proxy and login.proxy_headers else None
        self.hint = ""  # to add to the message when the server cannot be reached
        if not self.proxy and (variable := environment_proxy(url, os.environ)):
            if login.proxy_from_environment:
                self.proxy = _proxy_url(variable.url, f"${variable.name}")
            else:
                self.hint = f"; ${variable.name} is ignored unless karmadad.yaml has `proxyFromEnvironment: true`"
        self.headers = _checked(_headers(login, url, source), source)
        self.context = _CONTEXTS.get(login.tls) or _CONTEXTS.setdefault(login.tls, _tls_context(login.tls, source))
        self.authority = url.host_port_subcomponent or ""  # for the Host header
        self.target_prefix = url.raw_path.rstrip("/")  # what a request's path is appended to
        host, context = url.raw_host or "", self.context if url.scheme == "https" else None
        proxy_headers = _for_proxy(self.proxy, self.proxy_headers or ()) if self.proxy else ()
        server_name = (login.server_name or host).rstrip(".")
        if context and not _is_host_name(server_name):
            raise CredentialsError(f"{source}: tls-server-name must be a host name or an IP address")
        self.destination = Destination(host, url.port or 0, context, server_name, self.proxy, proxy_headers)
        if self.proxy and self.proxy.scheme.startswith("http") and not context:  # it gets each request, not a tunnel
            self.target_prefix = self.server
            self.headers += tuple(pair for pair in proxy_headers if pair[0].lower() == "proxy-authorization")


def _server_url(server: str, source: str) -> URL:
    url = _parsed(server if "://" in server else f"https://{server}")
    if url.scheme not in ("http", "https") or not url.host or url.user or url.query_string or url.fragment:
        raise CredentialsError(f"{source}: the server must be a URL like https://host:6443")
    return url


def _proxy_url(proxy: str, source: str) -> URL | None:
    if not proxy:
        return None
    url = _parsed(proxy)
    if url.scheme not in ("http", "https", "socks5", "socks5h") or not url.host:
        raise CredentialsError(f"{source}: the proxy must be an http, https or socks5 URL, like http://host:3128")
    # Anything else cannot be sent, and the error for it would quote the password.
    user, password = url.user or "", url.password or ""
    if url.scheme.startswith("socks"):
        if not all(part.isascii() and len(part) <= 255 for part in (user, password)):
            raise CredentialsError(f"{source}: a SOCKS proxy's user and password must be ASCII, up to 255 bytes each")
    elif ":" in user or max(user + password, default="") > "\xff":
        raise CredentialsError(f"{source}: the proxy's user and password must be Latin-1, with no colon in the user")
    return url


def _parsed(text: str) -> URL:
    """An empty URL if it is malformed, or has a host that cannot be looked up, such as `a..b`."""
    try:
        url = URL(text)
        return url if _is_host_name(url.raw_host or "") else URL()
    except ValueError:
        return URL()


def _is_host_name(name: str) -> bool:
    """Whether the resolver and TLS take it. An IP address counts."""
    try:
        return bool(name.encode("idna")) and name.isprintable()
    except UnicodeError:
        return False


def _headers(login: Login, url: URL, source: str) -> Headers:
    local = is_loopback(url) and not login.proxy_url
    # The server names the field manager of a create, update or patch after the user agent.
    headers = [("User-Agent", "karmadad"), ("Accept-Encoding", "identity" if local else "gzip"), *login.impersonation]
    if (login.token or login.basic or login.headers) and url.scheme == "http" and not local:
        raise CredentialsError(f"{source}: credentials are not sent to {url.host} over plain http; use https")
    if login.token:
        headers.append(("Authorization", f"Bearer {login.token}"))
    elif login.basic:
        headers.append(("Authorization", f"Basic {base64.b64encode(login.basic.encode()).decode()}"))
    return (*headers, *login.headers)


def _for_proxy(proxy: URL, given: Headers) -> Headers:
    """A password in the proxy's URL takes the place of one in the headers."""
    headers = {"User-Agent": "karmadad"}
    for name, value in given:
        headers["Proxy-Authorization" if name.lower() in ("authorization", "proxy-authorization") else name] = value
    if proxy.user or proxy.password:
        pair = f"{proxy.user or ''}:{proxy.password or ''}".encode("latin-1")
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    return tuple(headers.items())


def _checked(headers: Headers, source: str) -> Headers:
    for name, value in headers:
        if not (name + value).isprintable():
            raise CredentialsError(f"{source}: the header {name!r} would hold a line break or control character")
    return headers


def _tls_context(tls: Tls, source: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in kubectl, an intermediate can be the trusted CA
    if tls.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif tls.ca:
        try:
            context.load_verify_locations(cadata=tls.ca.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise CredentialsError(f"{source}: the certificate authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if tls.certificate or tls.key:
        try:
            with _as_file(tls.certificate + b"\n" + tls.key) as path:
                context.load_cert_chain(path, password=lambda: b"")  # OpenSSL would ask at the terminal
        except ssl.SSLError:
            raise CredentialsError(
                f"{source}: the client certificate and key are not a matching, unencrypted PEM pair"
            ) from None
    return context


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """A path to the data, since `ssl` loads keys only from files: in memory on Linux, else private and short-lived."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("key"), "wb") as memory:
            memory.write(data)
            memory.flush()
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile() as file:
            file.write(data)
            file.flush()
            yield file.name
