"""An agent's end of its tunnels: it dials the gateway for each member, and again whenever a tunnel ends."""

import asyncio
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import aiohttp
import anyio
from aiohttp.client_proto import ResponseHandler
from anyio.abc import TaskGroup

from karmadad.api import agents
from karmadad.api.cluster import CLUSTER
from karmadad.config import Config
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.host import HostApi
from karmadad.controllers.members.running import Members
from karmadad.kube import wire
from karmadad.kube.access import Access
from karmadad.kube.connector import Connector
from karmadad.kube.credentials import Credentials
from karmadad.kube.errors import KubeError, Unauthorized, Unreachable, error_from_reply
from karmadad.kube.failures import unreachable
from karmadad.kube.files import Files
from karmadad.kube.http1 import NotHttp
from karmadad.kube.rotation import CREDENTIALS_POLL
from karmadad.member.member import RunningMember
from karmadad.runtime.controller import Cache
from karmadad.runtime.environment import Environment
from karmadad.runtime.logs import Outage, get_logger
from karmadad.runtime.tasks import Tasks, beside
from karmadad.server.tunnel.channel import MAX_FRAME, TunnelError
from karmadad.server.tunnel.forwarder import Forwarder
from karmadad.server.tunnel.multiplexer import HEARTBEAT, PROCESS_HEADER, SUBPROTOCOL, Multiplexer

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0
RETIREMENT_POLL = 20.0
_MAX_REFUSAL = 16 << 10


@dataclass(eq=False)
class Tunnels(Cache):
    """Keeps tunnels for each member that the agent serves, on the leader and on a standby."""

    members: Members
    clusters: Clusters
    host: HostApi
    config: Config
    environment: Environment

    def __post_init__(self) -> None:
        self._tasks = Tasks[str]()
        self.members.started.connect(lambda member: self._tasks.start(member.name, partial(self._serve, member)))
        self.members.stopped.connect(self._tasks.stop)

    async def run(self) -> None:
        await self._tasks.run()

    async def _serve(self, member: RunningMember) -> None:
        assert self.config.tunnel is not None
        while not self.clusters.is_pull(member.name):  # noqa: ASYNC110 - the gateway would refuse until then
            await anyio.sleep(FIRST_PAUSE)
        forwarder = Forwarder(member, self.config.tunnel.allow)
        async with forwarder.upstream:
            await Dialer(member.name, forwarder, self.host.client.credentials, self.config, self.environment).run()


@dataclass(eq=False)
class _Link:
    """A tunnel to one gateway process."""

    session: aiohttp.ClientSession
    socket: aiohttp.ClientWebSocketResponse
    process: str
    opened_with: Access  # the host's credentials


class _GatewayConnector(aiohttp.BaseConnector):
    """Has aiohttp reach the gateway as karmadad reaches an API server, through the same proxies."""

    def __init__(self, access: Access) -> None:
        super().__init__()
        self._access = access

    # aiohttp documents this as the method that a connector must supply. Without it, every dial would fail.
    async def _create_connection(self, *_: Any, **__: Any) -> ResponseHandler:
        protocol = ResponseHandler(asyncio.get_running_loop())
        await Connector().connect(self._access, protocol)
        return protocol


class _Handshake:
    """Sees the gateway's answer. aiohttp would follow a redirect, and drop the body that gives a refusal's reason."""

    process = ""

    async def __call__(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        response = await send(request)
        if response.status == 101:
            self.process = response.headers.get(PROCESS_HEADER, "")
            return response
        async with response:
            raise error_from_reply(response.status, response.reason or "", await response.content.read(_MAX_REFUSAL))


class Dialer:
    """Keeps one member's tunnels: one to each gateway process, opened with the newest credentials."""

    def __init__(
        self, member: str, forwarder: Forwarder, credentials: Credentials, config: Config, environment: Environment
    ) -> None:
        assert config.tunnel is not None
        self._member = member
        self._forwarder = forwarder
        self._credentials = credentials
        self._settings = config.tunnel
        self._timeout = config.timers.request_timeout
        self._jitter = environment.jitter
        self._links: dict[str, _Link] = {}  # the newest to each process
        self._link_ended = asyncio.Event()
        self._log = get_logger(__name__, cluster=member)
        self._outage = Outage(self._log, "dialling the gateway")

    async def run(self) -> None:
        pause, dialled_at = FIRST_PAUSE, -math.inf
        async with anyio.create_task_group() as tasks:
            while True:
                await self._until_one_is_missing()
                # The pause also grows while tunnels open and then end at once.
                pause = FIRST_PAUSE if anyio.current_time() - dialled_at > 2 * LONGEST_PAUSE else pause
                try:
                    await self._add_link(tasks)
                    self._outage.recovered()
                except KubeError as error:
                    self._outage.failed(error)
                dialled_at = anyio.current_time()
                await anyio.sleep(self._jitter(pause))
                pause = min(2 * pause, LONGEST_PAUSE)

    async def _until_one_is_missing(self) -> None:
        while True:
            self._link_ended.clear()
            with suppress(KubeError):  # without credentials no dial can help, and what is open still works
                if len(self._reached_with(await self._credentials.access())) < self._settings.replicas:
                    return
            with anyio.move_on_after(CREDENTIALS_POLL):
                await self._link_ended.wait()

    def _reached_with(self, own: Access) -> list[str]:
        return [process for process, link in self._links.items() if link.opened_with is own]

    async def _add_link(self, tasks: TaskGroup) -> None:
        own = await self._credentials.access()
        access = self._for_gateway(own)
        handshake = _Handshake()
        session = aiohttp.ClientSession(connector=_GatewayConnector(access), middlewares=(handshake,))
        try:
            socket = await self._connect(session, access, self._reached_with(own))
        except BaseException as error:
            await _close(session)
            if isinstance(error, Unauthorized):
                self._credentials.reject(own)
            raise
        link = _Link(session, socket, handshake.process, own)
        self._links[link.process] = link
        tasks.start_soon(self._carry, link)

    def _for_gateway(self, own: Access) -> Access:
        """The gateway knows the agent by its credentials for the host. Its certificate is always checked."""
        path = self._settings.ca_file
        ca = Files().read_text(path, "tunnel.caFile").encode() if path else own.login.tls.ca
        name = own.login.server_name if own.server == self._settings.gateway.rstrip("/") else ""
        tls = replace(own.login.tls, ca=ca, insecure=False)
        return Access(replace(own.login, server=self._settings.gateway, tls=tls, server_name=name), "tunnel")

    async def _connect(
        self, session: aiohttp.ClientSession, access: Access, reached: Collection[str]
    ) -> aiohttp.ClientWebSocketResponse:
        with anyio.move_on_after(self._timeout):
            try:
                return await session.ws_connect(
                    access.server + wire.object_path(CLUSTER, "", self._member, agents.TUNNEL),
                    protocols=[SUBPROTOCOL],
                    heartbeat=HEARTBEAT,
                    max_msg_size=MAX_FRAME + 1,
                    headers=[*access.headers, (PROCESS_HEADER, ",".join(reached))],
                )
            except aiohttp.ClientResponseError:
                raise unreachable(NotHttp(), access) from None
            except (aiohttp.ClientError, OSError) as error:
                raise unreachable(error, access) from None
        raise Unreachable(f"{access.server} did not answer in {self._timeout:g}s{access.hint}")

    async def _carry(self, link: _Link) -> None:
        tunnel = Multiplexer(link.socket, self._forwarder.accept)
        self._log.info("opened a tunnel", gateway=self._settings.gateway, allow=",".join(self._settings.allow))
        try:
            with anyio.CancelScope() as scope:
                async with beside(partial(self._retire, link, tunnel, scope)):
                    await tunnel.run()
            self._log.info("a tunnel has closed")
        except TunnelError as error:
            self._log.warning("closed a tunnel", error=error)
        finally:
            if self._links.get(link.process) is link:
                del self._links[link.process]
            self._link_ended.set()
            await _close(link.session, link.socket)

    async def _retire(self, link: _Link, tunnel: Multiplexer, scope: anyio.CancelScope) -> None:
        """A tunnel that a newer one has replaced ends with its last stream."""
        while self._links.get(link.process) is link or len(tunnel):  # noqa: ASYNC110
            await anyio.sleep(RETIREMENT_POLL)
        scope.cancel()


async def _close(session: aiohttp.ClientSession, socket: aiohttp.ClientWebSocketResponse | None = None) -> None:
    if socket:
        with anyio.move_on_after(1, shield=True):
            await socket.close()
    with anyio.move_on_after(1, shield=True):
        await session.close()
