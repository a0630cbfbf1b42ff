"""`proxying/karmada/proxy/PATH`: the host's API, in which the registered kinds are the members'."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import orjson
from aiohttp import web

from karmadad.api.objects import Resource
from karmadad.api.resources import SECRET
from karmadad.api.search import RESOURCE_REGISTRY
from karmadad.controllers.host import HostApi
from karmadad.core.gateway import merging
from karmadad.core.gateway.registries import Slice
from karmadad.core.gateway.requests import Attributes
from karmadad.kube import wire
from karmadad.server.gateway.call import Call, refusal
from karmadad.server.gateway.fanout import Body, Reader
from karmadad.server.gateway.host import HostRoute
from karmadad.server.gateway.karmada.inner import (
    ProxyRoute,
    check_scope,
    host_resource,
    is_merged_read,
    serve_merged,
    take_member,
)
from karmadad.server.gateway.karmada.rights import ProxyRights
from karmadad.server.gateway.karmada.search_cache import ORIGIN, SearchCache
from karmadad.server.gateway.merged import MergedView
from karmadad.server.gateway.namespaces import PropagatedNamespaces
from karmadad.server.gateway.relay import relay_to_member
from karmadad.server.gateway.reviews import Reviews
from karmadad.server.gateway.upstreams import MemberUpstreams


@dataclass
class GlobalProxyRoute(ProxyRoute):
    """The caller needs the proxy and also the request within it. All but a plain read needs the member's consent."""

    prefix = ("apis", RESOURCE_REGISTRY.group, RESOURCE_REGISTRY.version, "proxying")

    cache: SearchCache
    upstreams: MemberUpstreams
    reviews: Reviews
    proxy_rights: ProxyRights
    host: HostApi
    host_route: HostRoute

    async def serve(self, call: Call) -> web.StreamResponse:
        grant = call.attributes
        call.redirect(self.inner_target(call))
        await self.cache.loaded()
        resource = host_resource(self.host.discovery, call.attributes)
        if resource is None or not self.cache.is_followed(resource):
            await self.reviews.authorize(call, call.attributes)
            if resource == SECRET and not await self.proxy_rights.is_administrator(call):
                raise refusal(403, "Secrets are not served through the global proxy")
            return await self.host_route.relay(call, call.target)

        check_scope(resource, call.attributes)
        member = take_member(call, self.upstreams)
        await self.reviews.authorize(call, _inner_right(call.attributes))
        sees_all = await self.proxy_rights.is_administrator(call)
        view = self._view(call, resource, member, sees_all=sees_all)
        if is_merged_read(call):
            # A member's continue token holds an object's name, which across namespaces may be a hidden one's.
            spans_hidden = not sees_all and resource.namespaced and not call.attributes.namespace
            return await serve_merged(call, view, paged=not spans_hidden)
        call.member, _ = await view.find(call.attributes.name)
        return await self._relay(call, grant)

    def _view(self, call: Call, resource: Resource, member: str, *, sees_all: bool) -> MergedView:
        wanted = Slice(resource, call.attributes.namespace if resource.namespaced else "")
        may_see = self.proxy_rights.visibility(sees_all=sees_all)

        def members() -> Mapping[str, Reader | str]:
            known = self.upstreams.readers()
            names = (name for name in self.cache.members(wanted) if name in known and member in ("", name))
            return {name: guarded(name, known[name]) for name in names}

        def guarded(cluster: str, reader: Reader | str) -> Reader | str:
            if sees_all or not wanted.namespace or isinstance(reader, str):
                return reader
            return _NamespaceReader(reader, self.proxy_rights.namespaces, cluster, wanted.namespace)

        async def visible(cluster: str, namespace: str) -> bool:
            return self.cache.is_registered(cluster, Slice(resource, namespace)) and await may_see(cluster, namespace)

        path = wire.collection_path(resource, wanted.namespace)
        return MergedView(members, path, resource, visible, "write NAME@CLUSTER", ORIGIN)

    async def _relay(self, call: Call, grant: Attributes) -> web.StreamResponse:
        await self.proxy_rights.check_account(call.caller, grant, call.member)
        headers = await self.proxy_rights.impersonation(call.caller, grant)
        body = _for_member(await call.body(), call.member) if call.method in ("PUT", "PATCH") else None
        return await relay_to_member(call, self.upstreams.get(call.member), call.target, headers, body)


@dataclass(frozen=True)
class _NamespaceReader:
    """Does not read a member's own namespace at all. Its objects would be dropped, but its pages would name them."""

    reader: Reader
    namespaces: PropagatedNamespaces
    cluster: str
    namespace: str

    @asynccontextmanager
    async def stream(
        self, path: str, params: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[Body]:
        if await self.namespaces.verdict(self.cluster, self.namespace) is False:
            raise refusal(403, f"the namespace {self.namespace} is not shown, as karmadad did not make it")
        async with self.reader.stream(path, params, headers) as body:
            yield body


def _inner_right(asked: Attributes) -> Attributes:
    """A WebSocket begins with a GET, but the right to read must not be enough to run a command."""
    return asked._replace(verb="create") if asked.subresource in ("exec", "attach", "portforward") else asked


def _for_member(body: bytes, member: str) -> bytes:
    """Only an object in JSON can be given its member's own version back."""
    try:
        obj = orjson.loads(body)
    except orjson.JSONDecodeError:
        return body
    restored = merging.for_member(obj, member) if isinstance(obj, dict) else obj
    return body if restored is obj else wire.encode_for_apply(restored)
