"""The TLS side of a server that Kubernetes clients connect to."""

import ssl
from contextlib import suppress
from pathlib import Path

from karmadad.kube.errors import CredentialsError
from karmadad.util.text import shown_path


class ServingContext(ssl.SSLContext):
    """Remembers which CAs it trusts, so that a connection can be told from one that older CAs let in."""

    client_ca = ""


def serving_context(certificate: Path, key: Path, client_ca: str = "") -> ServingContext:
    """A client may show a certificate of one of the CAs in `client_ca`, or none."""
    context = ServingContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(certificate, key, password=lambda: b"")  # OpenSSL would ask at the terminal
    except OSError as error:
        cause = "they are not a matching, unencrypted PEM pair" if isinstance(error, ssl.SSLError) else error.strerror
        raise CredentialsError(
            f"cannot serve TLS with {shown_path(certificate)} and {shown_path(key)}: {cause}"
        ) from None
    with suppress(ssl.SSLError, ValueError, TypeError):  # with no usable CA, no client certificate is asked for
        context.load_verify_locations(cadata=client_ca)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.client_ca = client_ca
    return context
