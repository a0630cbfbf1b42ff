"""Registers a Pull member: exchanges a token at the gateway for credentials, and writes the agent's files."""

import base64
import hashlib
import re
import secrets
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from karmadad.actions.gateway import gateway_endpoint
from karmadad.api.objects import Object
from karmadad.api.registration import CA_PATH, REGISTER_PATH, RegistrationReply, RegistrationRequest
from karmadad.config import Config, Member, TunnelSettings
from karmadad.errors import KarmadadError
from karmadad.kube.access import Login, Tls
from karmadad.kube.client import Client
from karmadad.kube.credentials import KubeconfigCredentials, TokenCredentials
from karmadad.kube.errors import ApiError, KubeError, Unreachable
from karmadad.kube.kubeconfig import new_kubeconfig
from karmadad.local.files import write_private
from karmadad.member.identity import cluster_id
from karmadad.query.session import Session
from karmadad.util.documents import dump_yaml

CONFIG_FILE = "agent.yaml"
_KUBECONFIG, _TOKEN_FILE, _CA_FILE, _CLAIM_FILE = "host.kubeconfig", "host.token", "gateway-ca.crt", ".claim"
_HEADING = "# Run it with `karmadad agent --config agent.yaml`. Registering again leaves this file as it is.\n"


@dataclass(frozen=True, kw_only=True)
class RegisterRequest:
    """The gateway, the token, and what the agent's config should say."""

    gateway: str
    token: str = field(repr=False)
    ca_hashes: list[str]
    directory: Path
    name: str  # by default the one that the token is for
    cluster_kubeconfig: Path
    cluster_context: str
    labels: dict[str, str]
    provider: str
    region: str
    zones: list[str]
    allow: list[str]  # with none, there is no tunnel
    valid_for: float
    proxy_from_environment: bool
    timeout: float


class RegisterResult(NamedTuple):
    """What a registration has left in the directory."""

    cluster: str
    config: Path
    expires: str
    kept_config: bool  # whether the config was there already


def ca_hashes(pem: bytes) -> dict[str, bytes]:
    """Each certificate by the hash of its public key, as kubeadm and karmadactl write it."""
    found = {}
    with suppress(ValueError, x509.InvalidVersion, UnsupportedAlgorithm), warnings.catch_warnings(action="ignore"):
        for certificate in x509.load_pem_x509_certificates(pem):
            key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
            found[f"sha256:{hashlib.sha256(key).hexdigest()}"] = certificate.public_bytes(Encoding.PEM)
    return found


async def register_command(session: Session) -> list[str]:
    """The start of the command that a member runs, with the gateway's address and the hash of its CA."""
    if not (session.config and session.config.gateway):
        raise KarmadadError("the gateway's address is not known; give the daemon's --config, with `gateway` in it")
    gateway = await gateway_endpoint(session)
    if gateway.server_name:
        raise KarmadadError(f"the gateway's certificate is not for {gateway.server}; add that to host.embedded.names")
    if not (pins := ca_hashes(gateway.tls.ca)):
        raise KarmadadError("the gateway's CA is not known, so it cannot be pinned; set gateway.caFile")
    return ["karmadad", "register", gateway.server, "--discovery-token-ca-cert-hash", ",".join(pins)]


async def register_member(request: RegisterRequest) -> RegisterResult:
    """Whatever can be checked is checked before the token is sent. After a failure, the same command can run again."""
    config = request.directory / CONFIG_FILE
    listed = _listed_name(config, request.name)
    _check_settings(request)
    member_id = await _member_id(request)
    ca = await _trusted_ca(request)
    asked = RegistrationRequest(
        token=request.token,
        claim=_claim(request.directory / _CLAIM_FILE),
        member_id=member_id,
        cluster=request.name or listed,
        valid_for=int(request.valid_for),
    )
    reply = await _exchange(request, ca, asked)
    server, host_ca = (reply.host_url, reply.host_ca.encode()) if reply.host_url else (request.gateway, ca)
    _write(request.directory / _TOKEN_FILE, reply.token.encode())
    _write(request.directory / _CA_FILE, ca)
    _write(request.directory / _KUBECONFIG, dump_yaml(_kubeconfig(server, host_ca)).encode())
    if not listed:
        _write(config, (_HEADING + dump_yaml(_config(request, reply))).encode())
    await _check_credentials(request)
    return RegisterResult(reply.cluster, config, reply.expires, kept_config=bool(listed))


def _listed_name(config: Path, name: str) -> str:
    """The member of an earlier registration in this directory. Another's credentials must not replace its own."""
    if not config.exists():
        return ""
    earlier = Config.load(config)
    names = [member.name for member in earlier.members]
    if len(names) != 1 or name not in ("", *names) or not earlier.renewal:
        raise KarmadadError(f"{config} is not from a registration of this member; give another --dir")
    return names[0]


def _check_settings(request: RegisterRequest) -> None:
    Member(name=request.name or "member", kubeconfig=request.cluster_kubeconfig, labels=request.labels)
    if request.allow:
        TunnelSettings(gateway=request.gateway, allow=request.allow)


async def _member_id(request: RegisterRequest) -> str:
    try:
        async with _client_for(request, request.cluster_kubeconfig, request.cluster_context) as member:
            return await cluster_id(member)
    except KubeError as error:
        raise KarmadadError(f"the member cannot be reached: {error}") from None


async def _trusted_ca(request: RegisterRequest) -> bytes:
    """The first request cannot be verified, so it carries no secret, and only what matches a hash is kept."""
    try:
        async with _gateway(request, Tls(insecure=True)) as gateway:
            offered = ca_hashes(await gateway.request("GET", CA_PATH))
    except ApiError as error:
        raise KarmadadError(f"{request.gateway} gives no CA; is it karmadad's gateway? ({error})") from None
    if trusted := [pem for pin, pem in offered.items() if pin in request.ca_hashes]:
        return b"".join(trusted)
    if not offered:
        raise KarmadadError(f"{request.gateway} does not know its own CA; set gateway.caFile in the daemon's config")
    raise KarmadadError(
        f"the CA of {request.gateway} does not have the given hash, so the token was not sent; "
        "check the address, and the hash that `karmadad token create` printed"
    )


async def _exchange(request: RegisterRequest, ca: bytes, asked: RegistrationRequest) -> RegistrationReply:
    try:
        async with _gateway(request, Tls(ca=ca)) as gateway:
            answer = await gateway.request("POST", REGISTER_PATH, body=msgspec.json.encode(asked))
        return msgspec.json.decode(answer, type=RegistrationReply)
    except Unreachable as error:
        raise KarmadadError(f"{error}; the token still serves for another run with this --dir") from None
    except msgspec.DecodeError:
        raise KarmadadError(f"{request.gateway} does not answer as karmadad's gateway does") from None


async def _check_credentials(request: RegisterRequest) -> None:
    """Reaches the host as the agent will."""
    try:
        async with _client_for(request, request.directory / _KUBECONFIG) as host:
            await cluster_id(host)
    except KubeError as error:
        raise KarmadadError(f"the member is registered, but its agent would not reach the host: {error}") from None


def _client_for(request: RegisterRequest, kubeconfig: Path, context: str = "") -> Client:
    credentials = KubeconfigCredentials(kubeconfig, context, proxy_from_environment=request.proxy_from_environment)
    return Client(credentials, name=kubeconfig.name, timeout=request.timeout)


def _gateway(request: RegisterRequest, tls: Tls) -> Client:
    login = Login(request.gateway, tls, proxy_from_environment=request.proxy_from_environment)
    return Client(TokenCredentials(login, "the gateway"), name="the gateway", timeout=request.timeout)


def _claim(path: Path) -> str:
    """Saved before it is sent, which also shows that the directory can be written to."""
    claim = secrets.token_hex(16)
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{32}", earlier := path.read_text()):
            claim = earlier
    _write(path, claim.encode())
    return claim


def _write(path: Path, data: bytes) -> None:
    try:
        write_private(path, data)
    except OSError as error:
        raise KarmadadError(f"cannot write {path}: {error.strerror}") from None


def _kubeconfig(server: str, ca: bytes) -> Object:
    cluster = {"server": server, **({"certificate-authority-data": base64.b64encode(ca).decode()} if ca else {})}
    return new_kubeconfig("host", ("host", cluster), ("agent", {"tokenFile": _TOKEN_FILE}))


def _config(request: RegisterRequest, reply: RegistrationReply) -> Object:
    member = {
        "name": reply.cluster,
        "kubeconfig": str(request.cluster_kubeconfig.absolute()),
        "context": request.cluster_context,
        "labels": request.labels,
        "provider": request.provider,
        "region": request.region,
        "zones": request.zones,
    }
    hours, rest = divmod(int(request.valid_for), 3600)
    config = {
        "host": {"kubeconfig": _KUBECONFIG},
        "members": [{key: value for key, value in member.items() if value}],
        "fleet": reply.fleet,
        "renewal": {"tokenFile": _TOKEN_FILE, "validFor": f"{int(request.valid_for)}s" if rest else f"{hours}h"},
        "tunnel": request.allow and {"gateway": request.gateway, "caFile": _CA_FILE, "allow": request.allow},
        "proxyFromEnvironment": request.proxy_from_environment,
    }
    return {key: value for key, value in config.items() if value}
