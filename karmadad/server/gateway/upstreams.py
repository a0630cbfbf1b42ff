"""The gateway's connections to the host and the members. They share credentials with delivery, and nothing else."""

import copy
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import anyio
from multidict import CIMultiDict

from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.members.running import Members
from karmadad.core.clusters import is_released, recorded_id
from karmadad.core.gateway.callers import Headers
from karmadad.kube.access import Access
from karmadad.kube.client import Client
from karmadad.kube.connections import Dropped, Hook
from karmadad.kube.errors import KubeError, Unreachable
from karmadad.kube.responses import HttpResponse
from karmadad.kube.transport import MAX_RECONNECTS, HttpRequest, Params, Stream
from karmadad.member.identity import cluster_id
from karmadad.member.member import RunningMember
from karmadad.runtime.controller import Cache
from karmadad.runtime.tasks import Tasks
from karmadad.server.gateway.answers import MAX_ANSWER, check_size
from karmadad.server.gateway.call import refusal
from karmadad.server.gateway.turns import in_turn
from karmadad.util.signal import Signal

REQUEST_TIMEOUT = 60.0  # the API server's own, for all but long-running requests


class _StreamInTurns(Stream):
    """A reply whose chunks wait for their turns."""

    def __init__(self, stream: Stream) -> None:
        vars(self).update(vars(stream))

    async def read(self) -> bytes:
        check_size(len(self._partial))  # a line that never ends
        return await in_turn(await super().read())


class Upstream(Client):
    """An API server that callers' requests are passed to. A request's headers replace the login's of the same name."""

    expected_id = ""  # of a member: the UID that its `kube-system` namespace must have
    max_reply = MAX_ANSWER

    async def hold_open(self) -> None:
        """Keeps it usable until this is cancelled."""
        async with self:
            await anyio.sleep_forever()

    async def confirm_server(self) -> None:
        """It reads the id each time, as it does not count its connections."""
        if self.expected_id and await cluster_id(self) != self.expected_id:
            self.discard_connections()  # they would still lead there once the address is put right
            raise Unreachable(f"the server is not the cluster that {self.name} was at first contact")

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params | None = None, headers: Params | None = None
    ) -> AsyncIterator[Stream]:
        async with super().stream(path, params, headers) as stream:
            yield _StreamInTurns(stream)

    @asynccontextmanager
    async def forward(
        self, method: str, target: str, headers: Headers = (), body: bytes | None = None
    ) -> AsyncIterator[HttpResponse]:
        """The server's reply, whatever its code, with its body still to be read."""
        response = None
        with anyio.move_on_after(REQUEST_TIMEOUT):
            try:
                response = await self._begin(method, target, body, CIMultiDict(headers))
            except KubeError as error:  # its address and the place of its credentials are for the log, not for callers
                raise Unreachable(f"the gateway cannot reach {self.name}") from error
        if response is None:
            raise Unreachable(f"{self.name} did not answer in {REQUEST_TIMEOUT:g}s")
        try:
            yield response
        finally:
            response.close()

    async def _begin(self, method: str, target: str, body: bytes | None, headers: Params) -> HttpResponse:
        only_reads = method == "GET" and "Upgrade" not in headers  # an exec is a GET too
        # Safety rule 7: nothing is done on a cluster that has taken the member's address since it was last probed.
        if not only_reads:
            await self.confirm_server()
        access = await self.credentials.access()
        for _ in range(1 + MAX_RECONNECTS if only_reads else 1):
            try:
                response = await self._attempt(access, method, target, body, headers)
            except Dropped:
                self.discard_connections()
            else:
                if response.status == 401:
                    self.credentials.reject(access)
                return response
        raise Unreachable("it closed the connection without an answer")

    async def _attempt(
        self,
        access: Access,
        method: str,
        target: str,
        body: bytes | None,
        headers: Params | None,
        on_newest: Hook | None = None,
    ) -> HttpResponse:
        if headers:
            given = {name.lower() for name in headers}
            # The login may impersonate someone too, whose groups must not become the caller's.
            replaced = ("impersonate-",) if "impersonate-user" in given else ()
            access = copy.copy(access)
            access.headers = tuple(
                pair for pair in access.headers if not ((name := pair[0].lower()) in given or name.startswith(replaced))
            )
        return await super()._attempt(access, method, target, body, headers, on_newest)

    def _pass_on_warnings(self, request: HttpRequest, response: HttpResponse) -> None:
        """Callers drew them, so they do not belong in the daemon's log."""


@dataclass(eq=False)
class MemberUpstreams(Cache):
    """An Upstream for each member: a Push member's is dialled, and a Pull member's is attached by its agent."""

    clusters: Clusters
    members: Members

    def __post_init__(self) -> None:
        self.changed = Signal[[str]]()  # what `get` gives for that member may have changed
        self._dialled: dict[str, Upstream] = {}
        self._attached: dict[str, list[Upstream]] = {}
        self._tasks = Tasks[str]()
        self.members.started.connect(self._started)
        self.members.stopped.connect(self._stopped)
        self.members.probed.connect(self.changed)
        self.clusters.subscribe(lambda old, new, _: self.changed(each.metadata.name) if (each := new or old) else None)

    async def run(self) -> None:
        await self._tasks.run()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.clusters.get(name) is not None

    def names(self) -> list[str]:
        return sorted(cluster.metadata.name for cluster in self.clusters.values() if not is_released(cluster))

    def get(self, name: str) -> Upstream:
        """Raises NotFound if there is no such member, and Unreachable if it is known not to answer."""
        cluster = self.clusters.get(name)
        if cluster is None or is_released(cluster):
            raise refusal(404, f'clusters.cluster.karmada.io "{name}" not found', {"name": name, "kind": "clusters"})
        upstream = self._tunnel_to(name) if cluster.spec.sync_mode == "Pull" else self._route_to(name)
        upstream.expected_id = recorded_id(cluster)
        return upstream

    def readers(self) -> dict[str, Upstream | str]:
        """Each member's Upstream, or why it has none now."""
        found: dict[str, Upstream | str] = {}
        for name in self.names():
            try:
                found[name] = self.get(name)
            except KubeError as error:
                found[name] = str(error)
        return found

    @contextmanager
    def attached(self, name: str, upstream: Upstream) -> Iterator[None]:
        """Reaches a Pull member through this, until the block ends or a newer one is attached."""
        self._attached.setdefault(name, []).append(upstream)
        try:
            self.changed(name)
            yield
        finally:
            self._attached[name].remove(upstream)
            if not self._attached[name]:
                del self._attached[name]
            self.changed(name)

    def _tunnel_to(self, name: str) -> Upstream:
        if name not in self._attached:
            raise Unreachable(f"{name} is in Pull mode, and its agent has no tunnel to this gateway")
        return self._attached[name][-1]

    def _route_to(self, name: str) -> Upstream:
        member = self.members.get(name)
        if member is None:
            raise Unreachable(f"karmadad has no credentials for {name}")
        if not member.health.answering:  # the probe also checks that it is the right cluster
            raise Unreachable(f"{name} is not ready: {member.health.last.reason if member.health.last else 'Starting'}")
        return self._dialled[name]

    def _started(self, member: RunningMember) -> None:
        upstream = Upstream(member.client.credentials, name=member.name, timeout=member.client.timeout)
        self._dialled[member.name] = upstream
        self._tasks.start(member.name, upstream.hold_open)

    def _stopped(self, name: str) -> None:
        self._tasks.stop(name)
        self._dialled.pop(name, None)
        self.changed(name)
