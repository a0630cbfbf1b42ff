"""Keeps everyone but the user's own browser away from the page, which acts with the user's credentials."""

import ipaddress
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from karmadad.runtime.settings import Address, ListenError

KEY_HEADER = "X-Karmadad-Key"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_OPEN_THE_URL = "Open the address that `karmadad ui` printed when it started. Its token lets this browser in.\n"


def loopback_address(text: str) -> Address:
    address = Address.parse(text)
    if not _is_loopback(address.host):
        raise ListenError(
            f"cannot listen on {address}: the page acts with your credentials, so it is only for loopback addresses; "
            "reach it from another machine with ssh -L"
        )
    return address._replace(host="127.0.0.1") if address.host == "localhost" else address


class BrowserGuard:
    """Exchanges the token for a cookie and a key. Reading takes the cookie, and acting takes both.

    A browser sends a cookie to every port of a host, so the key is kept in storage that only this origin can read.
    """

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        self._cookie = secrets.token_urlsafe(24)
        self._key = secrets.token_urlsafe(24)
        self._single_use = ""

    def single_use_token(self) -> str:
        """For starting a browser, whose command line every user of the machine can read."""
        self._single_use = secrets.token_urlsafe(24)
        return self._single_use

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        is_read = request.method in ("GET", "HEAD")
        # Any port will do, as a tunnel may have another. It is the name that DNS rebinding needs.
        if not _is_loopback(_name_in(host)):
            raise web.HTTPMisdirectedRequest(text="This page is served only to loopback addresses.\n")
        is_embedded = request.headers.get("Sec-Fetch-Dest", "document") != "document"
        is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
        if (origin != f"http://{host}" and (origin or not is_read)) or (is_foreign and is_embedded):
            raise web.HTTPForbidden(text="Another site may not use this page.\n")
        if is_read and "token" in request.query:
            return self._exchange(request)
        if not _same(request.cookies.get(self._cookie_name(request), ""), self._cookie):
            raise web.HTTPUnauthorized(text=_OPEN_THE_URL)
        if not (is_read or _same(request.headers.get(KEY_HEADER, ""), self._key)):
            raise web.HTTPUnauthorized(text=_OPEN_THE_URL)
        return await handler(request)

    def _exchange(self, request: web.Request) -> web.Response:
        if self._single_use and _same(request.query["token"], self._single_use):
            self._single_use = ""
        elif not _same(request.query["token"], self.token):
            raise web.HTTPUnauthorized(text=_OPEN_THE_URL)
        url = request.rel_url.without_query_params("token")
        # A path that began with two slashes would name another site.
        response = web.Response(status=303, headers={"Location": f"/{url.raw_path_qs.lstrip('/')}#key={self._key}"})
        response.set_cookie(self._cookie_name(request), self._cookie, httponly=True, samesite="Lax")
        return response

    @staticmethod
    def _cookie_name(request: web.Request) -> str:
        """With the port, so that the pages of two fleets can be open at once."""
        return f"karmadad-{urlsplit('//' + request.headers['Host']).port or 80}"


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _name_in(host: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(f"//{host}")
        if parts.netloc == host and parts.username is None and parts.port != 0:
            return parts.hostname or ""
    return ""


def _is_loopback(name: str) -> bool:
    with suppress(ValueError):
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    return False
