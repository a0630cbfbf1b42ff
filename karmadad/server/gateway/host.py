"""Passes requests to the host as the caller, so that the host's own admission, rights and audit log apply."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from aiohttp import web
from multidict import CIMultiDict

from karmadad.core.gateway.callers import Headers, impersonation
from karmadad.core.gateway.requests import RequestTarget
from karmadad.kube.access import Access
from karmadad.kube.client import Client
from karmadad.kube.credentials import Credentials
from karmadad.kube.transport import Params, Stream
from karmadad.runtime.controller import Cache
from karmadad.runtime.tasks import run_all
from karmadad.server.gateway.call import Call, Route
from karmadad.server.gateway.relay import relay
from karmadad.server.gateway.upstreams import Upstream


class _Anonymous:
    """The way to a server, without anything by which it would know the daemon."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._derived: tuple[Access, Access] | None = None

    @property
    def server(self) -> str:
        return self._credentials.server

    def check(self) -> None:
        self._credentials.check()

    async def access(self) -> Access:
        own = await self._credentials.access()
        if self._derived is None or self._derived[0] is not own:
            tls = replace(own.login.tls, certificate=b"", key=b"")
            login = replace(own.login, tls=tls, token="", basic="", impersonation=(), headers=())
            self._derived = own, Access(login, "the host's address")
        return self._derived[1]

    def reject(self, access: Access) -> None:
        """It was a caller's token that the server refused."""


class HostUpstreams(Cache):
    """The gateway's connections to the host. Unlike the controllers', they take writes on a standby too."""

    def __init__(self, client: Client) -> None:
        self.as_daemon = Upstream(client.credentials, name="the host", timeout=client.timeout)
        self.anonymous = Upstream(_Anonymous(client.credentials), name="the host", timeout=client.timeout)

    async def run(self) -> None:
        await run_all(self.as_daemon.hold_open, self.anonymous.hold_open)


class AsCaller(NamedTuple):
    """A server, and the headers that make a request there the caller's."""

    upstream: Upstream
    headers: Headers

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params | None = None, headers: Params | None = None
    ) -> AsyncIterator[Stream]:
        async with self.upstream.stream(path, params, CIMultiDict([*(headers or {}).items(), *self.headers])) as body:
            yield body


@dataclass
class HostRoute(Route):
    """Serves whatever no other route does."""

    host: HostUpstreams

    def matches(self, call: Call) -> bool:
        return True

    async def serve(self, call: Call) -> web.StreamResponse:
        return await self.relay(call, call.target)

    async def relay(self, call: Call, target: RequestTarget) -> web.StreamResponse:
        upstream, headers = self.upstream_for(call)
        return await relay(call, upstream, target, headers)

    def upstream_for(self, call: Call) -> AsCaller:
        """A token is passed on, so the daemon needs the right to impersonate only for callers with certificates."""
        if call.token:
            return AsCaller(self.host.anonymous, (("Authorization", f"Bearer {call.token}"),))
        return AsCaller(self.host.as_daemon, impersonation(call.caller))
