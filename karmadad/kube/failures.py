"""Says why a request got no answer, and whether the fault is on our side of the network or may be the server's."""

import errno
import os
import re
import socket
import ssl

from karmadad.core import own_trouble
from karmadad.kube.access import Access
from karmadad.kube.errors import LocalFailure, Unreachable, one_line
from karmadad.kube.http1 import NotHttp

_EXHAUSTED = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EADDRNOTAVAIL})
# With any other code, such as 502, the proxy says that it cannot reach the server.
_PROXY_REFUSALS = frozenset({401, 403, 405, 407, 429})
_CERTIFICATE_ALERT = re.compile(r"ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA|ACCESS_DENIED)")
# SOCKS5's codes for "not allowed", and for a command or an address type that the proxy lacks.
_SOCKS_REFUSALS = frozenset({2, 7, 8})


class ProxyUnreachable(OSError):
    """No connection to the proxy could be made."""


class ProxyRefusal(ConnectionError):
    """An HTTP proxy has not opened the tunnel."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"{status} {reason}")
        self.status = status


class SocksRefusal(ConnectionError):
    """A SOCKS proxy has not opened the tunnel. There is no code if it failed before we could name the server."""

    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.code = code


def unreachable(error: BaseException, access: Access) -> Unreachable:
    """The error to raise for one from opening a connection, or from waiting for a reply on it."""
    reason, cause = _diagnose(error, access)
    message = f"cannot reach {access.server}: {cause}{access.hint}"
    return LocalFailure(reason, message) if reason else Unreachable(message)


def certificate_alert(error: BaseException | None) -> str:
    """The alert by which a server has refused our client certificate, if it has. TLS 1.3 sends it late."""
    while error and error.__cause__:
        error = error.__cause__
    alert = _CERTIFICATE_ALERT.search(str(error)) if isinstance(error, ssl.SSLError) else None
    return alert[1].lower().replace("_", " ") if alert else ""


def _diagnose(error: BaseException, access: Access) -> tuple[str, str]:
    """The reason if the fault is ours, and the cause. The errors' own messages can hold a proxy's password."""
    if alert := certificate_alert(error):
        return own_trouble.CREDENTIALS_FAILED, f"it refuses our client certificate: {alert}"
    match error:
        case ssl.SSLCertVerificationError():
            detail = getattr(error, "verify_message", error)
            return own_trouble.CERTIFICATE_NOT_TRUSTED, f"its certificate is not trusted: {detail}"
        case ProxyRefusal():
            reason = own_trouble.PROXY_FAILED if error.status in _PROXY_REFUSALS else ""
            return reason, one_line(f"the proxy answered {error}")
        case SocksRefusal():
            is_ours = error.code in _SOCKS_REFUSALS or re.search("authentication|version", str(error))
            return own_trouble.PROXY_FAILED if is_ours else "", one_line(f"the SOCKS proxy failed: {error}")
        case ssl.SSLError():
            return "", _text_of(error)
        case OSError(errno=int(number)) if number in _EXHAUSTED:
            return own_trouble.OUT_OF_RESOURCES, os.strerror(number).lower()
        case socket.gaierror() if access.proxy:  # the proxy looks up the server's name itself
            return own_trouble.PROXY_FAILED, f"the proxy's name does not resolve: {_text_of(error)}"
        case socket.gaierror():
            # A name that does not exist may have gone with its cluster. No answer at all says nothing of the cluster.
            return own_trouble.RESOLVER_FAILED if error.errno == socket.EAI_AGAIN else "", _text_of(error)
        case ProxyUnreachable():
            return own_trouble.PROXY_FAILED, "the proxy does not accept connections"
        case NotHttp():
            return "", "its answer is not HTTP"
        case OSError(errno=int(number)):
            return "", os.strerror(number).lower()
        case ConnectionError():
            return "", "the connection broke"
    return "", type(error).__name__


def _text_of(error: OSError) -> str:
    return one_line(error.strerror or str(error))
