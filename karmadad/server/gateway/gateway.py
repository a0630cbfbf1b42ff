"""What every request goes through: limits, authentication, authorisation, its route, and the log (safety rule 19)."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import orjson
from aiohttp import web

from karmadad.config import GatewaySettings
from karmadad.controllers.members.running import Members
from karmadad.core.gateway.callers import ANONYMOUS
from karmadad.kube.errors import ApiError, KubeError
from karmadad.runtime.controller import Cache
from karmadad.runtime.logs import get_logger
from karmadad.runtime.manager import Manager
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.tasks import beside
from karmadad.server.gateway.allowances import Allowances
from karmadad.server.gateway.call import JSON, MAX_BODY, Call, Route, refusal, status_of
from karmadad.server.gateway.listener import ClientAuthority, Listener
from karmadad.server.gateway.reviews import Reviews
from karmadad.server.gateway.routes import ROUTES
from karmadad.server.gateway.turns import BulkTurns, current_turns
from karmadad.server.gateway.upstreams import REQUEST_TIMEOUT
from karmadad.util.text import truncated

IDLE_TIMEOUT = 100.0  # longer than client-go's 90 s, so that it is the client that closes an idle connection
MAX_LINE = 32 << 10  # of the URL and of each header; an OIDC token with many groups is long
MAX_HEADERS = 64
MAX_HEAD = 64 << 10  # of the URL and all the headers together
THROTTLE_DELAY = 0.5  # before a 429, or a caller who ignores it would keep the event loop busy with refusals

_METERED_VERBS = frozenset({"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"})
_MAX_LOGGED = 300

_log = get_logger(__name__)


class _Request(web.BaseRequest):
    """Adds the gateway's headers to whichever reply a route begins, and remembers that one has begun."""

    ATTRS = web.BaseRequest.ATTRS | {"call", "reply"}

    call: Call | None = None
    reply: web.StreamResponse | None = None

    async def _prepare_hook(self, response: web.StreamResponse) -> None:
        self.reply = response
        response.headers.update({"Karmadad-Gateway": "true", "Server": "karmadad"})
        response.headers.extend([("Warning", text) for text in (self.call.warnings if self.call else ())])


class _Connection(web.RequestHandler):
    """HTTP on one connection, within the limits on headers. It tells the listener when it has closed."""

    def __init__(self, server: web.Server, closed: Callable[[], None]) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=IDLE_TIMEOUT,
            access_log=None,  # type: ignore[arg-type]
            max_line_size=MAX_LINE,
            max_field_size=MAX_LINE,
            max_headers=MAX_HEADERS,
            auto_decompress=False,
        )
        self._closed = closed
        self._head_size = 0

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # aiohttp limits each line, but not their sum. It has a waiter for as long as no whole request has arrived.
        is_incomplete = not self._request_count or (self._waiter is not None and not self._waiter.done())
        self._head_size = self._head_size + len(data) if is_incomplete else 0
        if self._head_size > MAX_HEAD and self.transport:
            self.transport.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._closed()
        super().connection_lost(exc)

    def log_exception(self, *args: Any, **kwargs: Any) -> None:
        """aiohttp would log a traceback that quotes the line that it could not read, which may hold a token."""
        _log.debug("the gateway got a malformed request", error=type(kwargs.get("exc_info")).__name__)


@dataclass(eq=False)
class Gateway(Cache):
    """Serves the listener's connections, on the leader and on a standby. They end with the term."""

    listener: Listener
    authority: ClientAuthority
    reviews: Reviews
    members: Members
    settings: GatewaySettings
    metrics: Metrics
    manager: Manager
    turns: BulkTurns

    def __post_init__(self) -> None:
        self.listener.context()  # an unusable certificate stops the start
        self._routes: list[Route] = [self.manager.get(route) for route in ROUTES]
        self._allowances = Allowances(self.settings)
        self.metrics.gateway.open_requests.set_function(self._allowances.open_requests)

    async def run(self) -> None:
        await self.members.wait_until_synced()
        await self.authority.wait_until_tried()
        new_request = partial(_Request, loop=asyncio.get_running_loop(), client_max_size=MAX_BODY + 1)
        server = web.Server(self._handle, request_factory=new_request, handler_cancellation=True)
        _log.info("the gateway is serving", listen=self.listener.address)
        try:
            await self.listener.accept(partial(_Connection, server), self.authority, self.metrics.gateway)
        finally:
            with anyio.move_on_after(2, shield=True):
                await server.shutdown(1)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        assert isinstance(request, _Request)
        current_turns.set(self.turns)
        began, error = anyio.current_time(), None
        try:
            request.call = Call(request)
            return await self._serve(request.call)
        except Exception as failure:
            error = _as_refusal(failure)
            return await _refuse(request, error)
        finally:
            self._record(request, error, anyio.current_time() - began)

    async def _serve(self, call: Call) -> web.StreamResponse:
        route = next(route for route in self._routes if route.matches(call))
        if route.is_public(call):
            self.reviews.admit_stranger(call)
            return await _answer(route, call)
        call.caller = await self.reviews.authenticate(call)
        if "Impersonate-User" in call.request.headers:
            call.warn(f"the gateway ignores impersonation, and takes this request as {call.caller.name}'s")
        is_stream = route.is_long_running(call)
        async with self._allowances.admitted(call, is_stream=is_stream):
            for right in route.rights(call):
                await self.reviews.authorize(call, right)
            if is_stream:  # its last line may be days away
                _log.info("gateway stream", **_described(call))
            async with beside(partial(self.reviews.keep_checking, call)):
                return await _answer(route, call)

    def _record(self, request: _Request, error: ApiError | None, seconds: float) -> None:
        call = request.call
        code = request.reply.status if request.reply is not None else 499  # nginx's code for a caller who left
        verb = call.attributes.verb if call and call.attributes.verb in _METERED_VERBS else "other"
        self.metrics.gateway.requests.labels(verb, code).inc()
        fields = _described(call) if call else {"address": request.remote}
        if error:
            cause = f": {error.__cause__}" if error.__cause__ else ""
            fields["error"] = truncated(error.message + cause, _MAX_LOGGED)
        _log.info("gateway request", **fields, code=code, seconds=round(seconds, 3))


async def _answer(route: Route, call: Call) -> web.StreamResponse:
    """Writes the whole reply, so that a caller who reads slowly stays within the limits and the deadline."""
    with anyio.move_on_after(None if route.is_long_running(call) else REQUEST_TIMEOUT):
        response = await route.serve(call)
        await response.prepare(call.request)
        await response.write_eof()
        return response
    raise refusal(504, f"the request was not done in {REQUEST_TIMEOUT:g}s")


def _as_refusal(error: Exception) -> ApiError:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ApiError):
        return error
    if isinstance(error, KubeError | ConnectionError):
        unavailable = refusal(503, str(error))
        unavailable.__cause__ = error.__cause__
        return unavailable
    _log.error("the gateway failed on a request", exc_info=error)
    return refusal(500, "the gateway failed; see karmadad's log")


async def _refuse(request: _Request, error: ApiError) -> web.StreamResponse:
    if request.reply is not None:
        if request.transport:
            request.transport.abort()  # so that the caller cannot take the reply for a whole one
        return request.reply
    response = web.Response(status=error.code, body=orjson.dumps(status_of(error)), content_type=JSON)
    if error.code == 429:
        response.headers["Retry-After"] = "1"
        await anyio.sleep(THROTTLE_DELAY)
    elif request.call is None or request.call.caller is ANONYMOUS:
        response.force_close()  # a new handshake may help, and a stranger keeps no connection
    await response.prepare(request)
    return response


def _described(call: Call) -> dict[str, object]:
    """Never the query or the body: a command's arguments may hold a secret."""
    asked = call.attributes
    resource = f"{asked.resource}.{asked.group}" if asked.group else asked.resource
    fields = {
        "caller": call.caller.name,
        "verb": asked.verb,
        "resource": f"{resource}/{asked.subresource}" if asked.subresource else resource,
        "namespace": asked.namespace,
        "name": asked.name,
        "member": call.member,
        "path": call.request.raw_path.partition("?")[0],
        "address": call.request.remote,
    }
    return {key: truncated(value, _MAX_LOGGED) for key, value in fields.items() if value}
