"""`search/cache/PATH`: lists from the search cache, which asks no member for objects."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import anyio.lowlevel
import orjson
from aiohttp import web

from karmadad.api.meta import LabelSelector
from karmadad.api.resources import SECRET
from karmadad.api.search import CACHE_PATH, CACHED_HEADER, WHOLE_HEADER
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.host import HostApi
from karmadad.core.gateway.merging import CLUSTER, InvalidToken, Position
from karmadad.core.gateway.packing import Packed
from karmadad.core.gateway.registries import Slice
from karmadad.core.matching.label_query import parse_label_query
from karmadad.core.matching.selectors import labels_match
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.errors import KubeError
from karmadad.server.gateway.call import JSON, Call, Route, refusal
from karmadad.server.gateway.fanout import split_selector, whole_number
from karmadad.server.gateway.karmada.inner import check_scope, host_resource
from karmadad.server.gateway.karmada.registry_status import RegistryStatusController
from karmadad.server.gateway.karmada.rights import ProxyRights
from karmadad.server.gateway.karmada.search_cache import CachedSlice, SearchCache
from karmadad.server.gateway.reviews import Reviews

BATCH = 200  # objects between turns of the event loop

_PREFIX = tuple(CACHE_PATH.split("/")[1:])


@dataclass
class SearchRoute(Route):
    """The caller needs the search API and also the request within it."""

    cache: SearchCache
    status: RegistryStatusController  # named so that it runs wherever the cache is served
    clusters: Clusters
    reviews: Reviews
    proxy_rights: ProxyRights
    host: HostApi

    def matches(self, call: Call) -> bool:
        return call.target.parts[: len(_PREFIX) - 1] == _PREFIX[:-1]

    async def serve(self, call: Call) -> web.StreamResponse:
        if call.attributes.name != _PREFIX[-1]:
            raise refusal(404, f"only {CACHE_PATH} is served; karmadad has no OpenSearch")
        call.redirect(call.target.after(len(_PREFIX)))
        asked = call.attributes
        if call.method != "GET" or asked.verb not in ("get", "list") or asked.subresource:
            raise refusal(405, "the search cache serves only get and list; the global proxy serves the rest")
        await self.reviews.authorize(call, asked)
        await self.cache.loaded()
        if (resource := host_resource(self.host.discovery, asked)) is None:
            raise refusal(404, f"the host has no resource at {call.target.path}")
        if resource == SECRET:
            raise refusal(403, "members' Secrets are never cached or served")
        check_scope(resource, asked)
        wanted = Slice(resource, asked.namespace if resource.namespaced else "")
        query = _CacheQuery(call, self.cache, wanted, self.clusters.names())
        sees_all = await self.proxy_rights.is_administrator(call)
        return await query.answer(self.proxy_rights.visibility(sees_all=sees_all))


class _CacheQuery:
    """One request's way through the cache: members in order of name, and their objects by namespace and name."""

    def __init__(self, call: Call, cache: SearchCache, wanted: Slice, fleet: Iterable[str]) -> None:
        self._call = call
        self._cache = cache
        self._wanted = wanted
        self._limit = whole_number(dict(reversed(call.target.query)), "limit")
        labels, clusters = split_selector(call.target.get("labelSelector"))
        chosen = {name for name in fleet if labels_match(clusters, {CLUSTER: name})}
        self._members = [name for name in cache.members(wanted) if name in chosen]
        self._is_whole = all(cache.is_registered(name, wanted) for name in chosen)
        try:
            self._has_labels = _label_test(parse_label_query(labels))
            self._after = _last_sent(call.target.get("continue"))
        except KarmadadError as error:
            raise refusal(400, str(error)) from None

    async def answer(self, visible: Callable[[str, str], Awaitable[bool]]) -> web.StreamResponse:
        call, resource = self._call, self._wanted.resource
        call.member = ",".join(self._members)
        self._warn()
        # Settled before the first byte, since a member that cannot say costs a warning.
        shown = {name: await self._namespaces(name, visible) for name in self._members if name >= self._after[0]}
        coverage = {CACHED_HEADER: str(len(self._members)), WHOLE_HEADER: str(self._is_whole).lower()}
        response = web.StreamResponse(headers={"Content-Type": JSON, **coverage})
        await response.prepare(call.request)
        head = wire.encode({"kind": f"{resource.kind}List", "apiVersion": resource.api_version})
        await response.write(head[:-1] + b',"items":[')
        count, metadata = 0, {}
        async for cluster, cached, batch in self._batches(shown):
            batch = batch[: self._limit - count] if self._limit else batch
            await response.write(b"," * bool(count) + b",".join(map(cached.packer.unpack, batch)))
            count += len(batch)
            if count == self._limit:
                metadata["continue"] = Position({}, [cluster], f"{batch[-1].namespace}/{batch[-1].name}").encode()
                break
        await response.write_eof(b'],"metadata":%b}\n' % wire.encode(metadata))
        return response

    def _warn(self) -> None:
        if not self._members:
            self._call.warn(f"no ResourceRegistry selects these {self._wanted.resource.plural}")
        if self._call.target.get("fieldSelector"):
            self._call.warn("the search cache reads no field selector but metadata.name=NAME")
        for name in self._members:
            if trouble := self._cache.trouble(name, self._wanted):
                self._call.warn(f"cluster {name} may be out of date: {trouble}")

    async def _namespaces(self, cluster: str, visible: Callable[[str, str], Awaitable[bool]]) -> set[str]:
        held = self._cache.held(cluster, self._wanted)
        only = self._wanted.namespace
        present = {only} if only else {packed.namespace for cached in held for packed in cached.values()}
        await anyio.lowlevel.checkpoint()
        try:
            return {namespace for namespace in present if await visible(cluster, namespace)}
        except KubeError:
            self._call.warn(f"cluster {cluster} is left out: it cannot say which of its namespaces are propagated")
            return set()

    async def _batches(self, shown: dict[str, set[str]]) -> AsyncIterator[tuple[str, CachedSlice, list[Packed]]]:
        name = self._call.attributes.name
        for cluster, namespaces in shown.items():
            after = self._after[1:] if cluster == self._after[0] else ()
            for cached in self._cache.held(cluster, self._wanted):
                found = sorted(
                    each
                    for each in cached.values()
                    if each.namespace in namespaces and name in ("", each.name) and each[:2] > after
                )
                for start in range(0, len(found), BATCH):
                    await anyio.lowlevel.checkpoint()
                    if batch := [each for each in found[start : start + BATCH] if self._has_labels(each.labels)]:
                        yield cluster, cached, batch


def _label_test(selector: LabelSelector) -> Callable[[bytes], bool]:
    """Replicas have the same labels, and are next to each other."""
    return lru_cache(maxsize=64)(lambda labels: labels_match(selector, orjson.loads(labels)))


def _last_sent(token: str) -> tuple[str, str, str]:
    """The member, namespace and name after which a list goes on."""
    if not token:
        return "", "", ""
    position = Position.decode(token)
    if len(position.pending) != 1:
        raise InvalidToken("the continue token is not one that this list has given out")
    namespace, _, name = position.token.partition("/")
    return position.pending[0], namespace, name
