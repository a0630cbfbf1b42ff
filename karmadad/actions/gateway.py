"""Where users reach the gateway, and what they are to trust there."""

import ipaddress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from karmadad.config import Config, GatewaySettings
from karmadad.errors import KarmadadError
from karmadad.kube.access import Login, Tls
from karmadad.query.session import Session
from karmadad.runtime.settings import Address
from karmadad.util.text import shown_path


async def gateway_endpoint(session: Session, url: str = "") -> Login:
    """A login with no credentials. `url` stands for the config's; with no config, the host's CA is the one to trust."""
    config, host_ca = session.config, (await session.host.credentials.access()).login.tls.ca
    if config is None or config.gateway is None:
        if url:
            return Login(url, Tls(host_ca))
        lack = "the config has no `gateway`" if config else "there is no config to say where the gateway is"
        raise KarmadadError(f"{lack}; give the daemon's --config, or the gateway's URL")
    settings = config.gateway
    server = (url or settings.url or _listening_at(config, settings)).rstrip("/")
    login = Login(server, Tls(gateway_ca(settings, host_ca)))
    embedded = config.host.embedded if config.host and not settings.cert_file else None
    if embedded and urlsplit(login.server).hostname not in (*embedded.names, "127.0.0.1", "localhost"):
        return replace(login, server_name="localhost")  # a name that the embedded host's certificate does have
    return login


def gateway_ca(settings: GatewaySettings, host_ca: bytes) -> bytes:
    """What the gateway's clients are to trust. Empty stands for the system's roots."""
    if settings.ca_file:
        return _read(settings.ca_file)
    return _trust_for(settings.cert_file, host_ca) if settings.cert_file else host_ca


def _listening_at(config: Config, settings: GatewaySettings) -> str:
    host, port = Address.parse(settings.listen)
    try:
        is_everywhere = ipaddress.ip_address(host or "0.0.0.0").is_unspecified
    except ValueError:
        is_everywhere = False
    names = config.host.embedded.names if config.host and config.host.embedded else []
    if not port or (is_everywhere and not names):
        raise KarmadadError(f"gateway.listen is {settings.listen}, which is no address to dial; set gateway.url")
    return f"https://{Address(names[0] if is_everywhere else host, port)}"


def _trust_for(chain_file: Path, host_ca: bytes) -> bytes:
    """The CA for a certificate whose own is not configured. Empty stands for the system's roots."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        chain = x509.load_pem_x509_certificates(_read(chain_file))
        host_authorities = x509.load_pem_x509_certificates(host_ca) if host_ca else []
    except ValueError:
        raise KarmadadError(f"{shown_path(chain_file)} is not a PEM certificate") from None
    last = chain[-1]
    if last.issuer != last.subject and any(last.issuer == each.subject for each in host_authorities):
        return host_ca
    # A public CA always signs through an intermediate, and leaves its root out. Anything else is trusted as it is.
    is_public = len(chain) > 1 and last.issuer != last.subject
    return b"" if is_public else last.public_bytes(Encoding.PEM)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KarmadadError(f"cannot read {shown_path(path)}: {error.strerror}") from None
