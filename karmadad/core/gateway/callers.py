"""Who a caller is, and which of a request's headers may go on to another server."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from karmadad.api.objects import Object

Headers = tuple[tuple[str, str], ...]

AUTHENTICATED = "system:authenticated"

_PROTOCOLS = "sec-websocket-protocol"
_TOKEN_PROTOCOL = "base64url.bearer.authorization.k8s.io."  # how a browser sends its token with a WebSocket
# Each of these is about one connection, or about a body that is framed anew.
_HOP_BY_HOP = frozenset(
    {"connection", "content-length", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
)
# By these a server learns who is asking, and from where.
_IDENTITY = (
    "authorization",
    "impersonate-",
    "x-remote-",
    "proxy-",
    "x-forwarded-",
    "forwarded",
    "x-real-ip",
    "audit-id",
)
# All that a member is told. Any other header may be a credential: a cookie, or what a proxy before the gateway adds.
_FOR_A_MEMBER = (
    "accept",
    "content-encoding",
    "content-type",
    "if-",
    "range",
    "sec-websocket-",
    "user-agent",
    "x-stream-protocol-version",
)


class Caller(NamedTuple):
    """A user, as the host has authenticated them."""

    name: str
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def for_review(self) -> Object:
        """The part of a SubjectAccessReview's spec that says who asks."""
        return {"user": self.name, "uid": self.uid, "groups": self.groups, "extra": dict(self.extra)}


ANONYMOUS = Caller("system:anonymous", groups=("system:unauthenticated",))


def from_token_review(status: Object) -> Caller | None:
    user = status.get("user") or {}
    if status.get("authenticated") is not True or not user.get("username"):
        return None
    extra = tuple(sorted((key, tuple(values)) for key, values in (user.get("extra") or {}).items()))
    return Caller(user["username"], user.get("uid") or "", tuple(user.get("groups") or ()), extra)


def from_certificate(subject: Sequence[tuple[str, str]]) -> Caller | None:
    """The user is the common name, and the groups are the organisations."""
    names = [value for key, value in subject if key == "commonName"]
    groups = [value for key, value in subject if key == "organizationName"]
    # A header loses the spaces around its value, so " admin" would be passed on as "admin".
    if not names or not all(text and text == text.strip() and text.isprintable() for text in (*names, *groups)):
        return None
    return Caller(names[-1], groups=tuple(dict.fromkeys([*groups, AUTHENTICATED])))


def impersonation(caller: Caller) -> Headers:
    """The headers by which a server takes a request for the caller's. It adds `system:authenticated` by itself."""
    groups = (("Impersonate-Group", group) for group in caller.groups if group != AUTHENTICATED)
    extra = ((f"Impersonate-Extra-{quote(key, safe='')}", value) for key, values in caller.extra for value in values)
    uid = [("Impersonate-Uid", caller.uid)] if caller.uid else []
    return (("Impersonate-User", caller.name), *uid, *groups, *extra)


def request_headers(headers: Iterable[tuple[str, str]]) -> Headers:
    """Those of a caller's headers that may be passed on. None of them says who the caller is."""
    passed = []
    for name, value in _end_to_end(headers):
        key = name.lower().replace("_", "-")  # some servers take one for the other
        if key == _PROTOCOLS:
            offered = (each.strip() for each in value.split(","))
            value = ", ".join(each for each in offered if not each.startswith(_TOKEN_PROTOCOL))
        if value and key != "accept-encoding" and not key.startswith(_IDENTITY):
            passed.append((name, value))
    return tuple(passed)


def reply_headers(headers: Iterable[tuple[str, str]]) -> Headers:
    """Those of a server's headers that may be passed back. The body has been decompressed by then."""
    return tuple((name, value) for name, value in _end_to_end(headers) if name.lower() != "content-encoding")


def to_a_member(headers: Headers) -> Headers:
    """Those of `request_headers` that the Kubernetes API needs."""
    return tuple(pair for pair in headers if pair[0].lower().startswith(_FOR_A_MEMBER))


def from_a_member(headers: Headers) -> Headers:
    """In a browser, a member's reply must set no cookie and run no script in the gateway's name."""
    kept = (pair for pair in headers if pair[0].lower() != "set-cookie")
    return (*kept, ("Content-Security-Policy", "sandbox"))


def _end_to_end(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    pairs = list(headers)
    named = {each.strip().lower() for name, value in pairs if name.lower() == "connection" for each in value.split(",")}
    dropped = _HOP_BY_HOP | named
    return [(name, value) for name, value in pairs if name.lower() not in dropped]
