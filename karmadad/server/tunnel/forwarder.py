"""What an agent does with a request that arrives in a tunnel. It goes to the member's API server, or nowhere."""

import asyncio
from collections.abc import Collection
from functools import partial

import orjson
from aiohttp import web

from karmadad.core.gateway.uses import why_not_allowed
from karmadad.kube.errors import ApiError, KubeError, Unreachable
from karmadad.member.member import RunningMember
from karmadad.runtime.logs import get_logger
from karmadad.server.gateway.call import JSON, MAX_BODY, Call, refusal, status_of
from karmadad.server.gateway.relay import relay
from karmadad.server.gateway.upstreams import Upstream
from karmadad.util.text import truncated

# More than the gateway takes, as it escapes a URL anew and adds a header for each of a caller's groups.
_MAX_LINE = 128 << 10
_MAX_HEADERS = 1000
_MAX_LOGGED = 300

_log = get_logger(__name__)


class Forwarder:
    """The HTTP server behind one member's tunnels."""

    def __init__(self, member: RunningMember, allowed: Collection[str]) -> None:
        self._member = member
        self._allowed = allowed
        # Connections of its own, so that no caller delays a delivery.
        self.upstream = Upstream(member.client.credentials, name=member.name, timeout=member.client.timeout)
        self._server = web.Server(
            self._handle,
            request_factory=partial(web.BaseRequest, loop=asyncio.get_running_loop(), client_max_size=MAX_BODY + 1),
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            max_line_size=_MAX_LINE,
            max_field_size=_MAX_LINE,
            max_headers=_MAX_HEADERS,
        )

    def accept(self) -> asyncio.Protocol:
        """The protocol for a new channel."""
        return self._server()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._forward(Call(request))
        except (KubeError, ConnectionError) as failure:
            if request.writer.output_size and request.transport:
                request.transport.abort()  # the reply has begun, and must not pass for a whole one
            error = failure if isinstance(failure, ApiError) else refusal(503, f"{self._member.name}: {failure}")
            return web.Response(status=error.code, body=orjson.dumps(status_of(error)), content_type=JSON)

    async def _forward(self, call: Call) -> web.StreamResponse:
        name, asked, headers = self._member.name, call.attributes, call.request.headers
        user = headers.get("Impersonate-User", "").strip()
        objection = why_not_allowed(asked, self._allowed, impersonates=bool(user))
        is_routine = asked.verb in ("get", "list", "watch") and not (asked.subresource or user or objection)
        fields = {"verb": asked.verb, "path": call.target.path, "user": user, "refused": objection}
        shown = {key: truncated(value, _MAX_LOGGED) for key, value in fields.items() if value}
        (_log.debug if is_routine else _log.info)("tunnel request", cluster=name, **shown)
        if objection:
            what = f"{asked.verb} {asked.full_resource or asked.path}"
            raise refusal(403, f"the agent of {name} does not let the gateway {what}: {objection}")
        if not self._member.health.answering:  # the probe also checks that it is the right cluster
            raise Unreachable("it does not answer its agent")
        as_user = tuple(pair for pair in headers.items() if user and pair[0].lower().startswith("impersonate-"))
        return await relay(call, self.upstream, call.target, as_user)
