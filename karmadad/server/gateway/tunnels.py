"""The gateway's end of a tunnel: it takes an agent's connection, and reaches that agent's member through it."""

import asyncio
import secrets
from dataclasses import dataclass

from aiohttp import web

from karmadad.api import agents
from karmadad.api.cluster import CLUSTER
from karmadad.controllers.caches.clusters import Clusters
from karmadad.kube.access import Access, Login
from karmadad.kube.credentials import TokenCredentials
from karmadad.kube.errors import Unreachable
from karmadad.runtime.logs import get_logger
from karmadad.server.gateway.call import Call, Route, refusal
from karmadad.server.gateway.upstreams import REQUEST_TIMEOUT, MemberUpstreams, Upstream
from karmadad.server.tunnel.channel import MAX_FRAME, TunnelError
from karmadad.server.tunnel.multiplexer import HEARTBEAT, PROCESS_HEADER, SUBPROTOCOL, Multiplexer

_log = get_logger(__name__)


class TunnelUpstream(Upstream):
    """A Pull member's API server. It speaks plain HTTP to the agent, which adds the member's credentials."""

    def __init__(self, member: str, tunnel: Multiplexer) -> None:
        # The address is never looked up, and shows only in errors.
        super().__init__(TokenCredentials(Login(f"http://{member}.tunnel")), name=member, timeout=REQUEST_TIMEOUT)
        self._tunnel = tunnel

    async def _connect(self, access: Access, protocol: asyncio.Protocol) -> None:
        """Each connection is a channel in the tunnel."""
        try:
            self._tunnel.open(protocol)
        except TunnelError as error:
            raise Unreachable(f"cannot reach {self.name}: {error}") from None


@dataclass
class TunnelRoute(Route):
    """Serves `clusters/NAME/tunnel`. The right to get that is what makes a caller the member's agent."""

    clusters: Clusters
    upstreams: MemberUpstreams

    def __post_init__(self) -> None:
        self._process = secrets.token_hex(8)

    def matches(self, call: Call) -> bool:
        # The whole path, since with a namespace in it a right in that namespace would do.
        path = ("apis", CLUSTER.group, CLUSTER.version, CLUSTER.plural, call.attributes.name, agents.TUNNEL)
        return call.method == "GET" and call.target.parts == path

    def is_long_running(self, call: Call) -> bool:
        return True

    async def serve(self, call: Call) -> web.StreamResponse:
        name = call.member = call.attributes.name
        socket = web.WebSocketResponse(
            protocols=[SUBPROTOCOL], heartbeat=HEARTBEAT, compress=False, max_msg_size=MAX_FRAME + 1, timeout=1
        )
        if socket.can_prepare(call.request).protocol != SUBPROTOCOL:
            raise refusal(400, f"a tunnel is a WebSocket with the subprotocol {SUBPROTOCOL}")
        if not self.clusters.is_pull(name):
            raise refusal(404, f"there is no member {name} in Pull mode")
        if self._process in call.request.headers.get(PROCESS_HEADER, "").split(","):
            raise refusal(409, "the agent has a tunnel to this process already, and looks for another")
        socket.headers[PROCESS_HEADER] = self._process
        await socket.prepare(call.request)
        tunnel = Multiplexer(socket)
        async with TunnelUpstream(name, tunnel) as upstream:
            with self.upstreams.attached(name, upstream):
                try:
                    await tunnel.run()
                except TunnelError as error:
                    _log.warning("closed a tunnel", cluster=name, error=error)
        return socket
