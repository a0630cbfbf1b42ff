"""Certificates and kubeconfigs for control planes. Keys are elliptic: they are made at once and shake hands cheaply."""

import base64
import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from karmadad.kube.kubeconfig import new_kubeconfig
from karmadad.local.errors import ServerError
from karmadad.local.files import write_private

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
YEAR = timedelta(days=365)
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class KeyPair:
    """The files of a certificate and its private key."""

    certificate: Path
    key: Path

    @classmethod
    def at(cls, directory: Path, name: str) -> Self:
        return cls(directory / f"{name}.crt", directory / f"{name}.key")


class Authority:
    """A certificate authority, which keeps its own files and those it issues in one directory.

    A key that is already there is kept and signs itself anew, so what trusted the authority goes on trusting it.
    """

    def __init__(self, directory: Path, name: str) -> None:
        self._directory = directory
        own = KeyPair.at(directory, "ca")
        self._key = _read_key(own.key) if own.key.exists() else _new_key()
        self._name = _subject(name)
        signs_only = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        draft = (
            self._draft(self._name, self._key, 10 * YEAR)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_only, critical=True)
        )
        self.certificate = self._sign("ca", draft, self._key).certificate

    def issue(
        self, name: str, *, groups: Sequence[str] = (), hosts: Sequence[str] = (), life: timedelta = YEAR
    ) -> KeyPair:
        """A client certificate for a user in some groups. With hosts, it is also a server's certificate for those."""
        key = _new_key()
        draft = self._draft(_subject(name, groups), key, life)
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if hosts:
            usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
            draft = draft.add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
        return self._sign(name, draft.add_extension(x509.ExtendedKeyUsage(usages), critical=False), key)

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + life)
            # Python 3.13 and later refuse a chain that lacks key identifiers.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def _sign(self, name: str, draft: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> KeyPair:
        pair = KeyPair.at(self._directory, name)
        write_private(pair.certificate, draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        write_private(pair.key, _pem(key))
        return pair


def write_signing_key(path: Path) -> Path:
    """Make the key with which an API server signs service account tokens."""
    return write_private(path, _pem(_new_key()))


def write_kubeconfig(path: Path, name: str, server: str, authority: Path, user: KeyPair | str) -> Path:
    """Write a self-contained kubeconfig with one context, whose user has a certificate or a token."""
    if isinstance(user, KeyPair):
        credentials = {"client-certificate-data": _inline(user.certificate), "client-key-data": _inline(user.key)}
    else:
        credentials = {"token": user}
    cluster = {"server": server, "certificate-authority-data": _inline(authority)}
    kubeconfig = new_kubeconfig(name, (name, cluster), (name, credentials))
    return write_private(path, yaml.safe_dump(kubeconfig, sort_keys=False).encode())


def _read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    with suppress(ValueError, TypeError):
        if isinstance(key := serialization.load_pem_private_key(path.read_bytes(), None), ec.EllipticCurvePrivateKey):
            return key
    raise ServerError(f"{path} is not an elliptic-curve private key")


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _subject(name: str, groups: Sequence[str] = ()) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _inline(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()
