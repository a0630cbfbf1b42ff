"""What one call at the gateway's root may read of the members (safety rule 19).

The members are read with the daemon's credentials, so it is here that a caller is kept to the fleet's namespaces.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import anyio

from karmadad.api import wellknown
from karmadad.api.objects import Object, Ref, Resource, group_of, with_value
from karmadad.controllers.caches.templates import Templates
from karmadad.core.gateway.discovery import REPLICA_SET
from karmadad.core.gateway.naming import Named, named
from karmadad.core.gateway.replicasets import shown_uid
from karmadad.kube import wire
from karmadad.kube.errors import InvalidName, KubeError
from karmadad.runtime.tasks import for_each
from karmadad.server.gateway.call import Call, refusal
from karmadad.server.gateway.fanout import HOST, Body, NarrowedReader, Reader
from karmadad.server.gateway.host import HostRoute
from karmadad.server.gateway.merged import MergedView
from karmadad.server.gateway.merged_list import AT_ONCE
from karmadad.server.gateway.namespaces import PropagatedNamespaces
from karmadad.server.gateway.upstreams import MemberUpstreams

MAX_EXCLUDED = 200  # namespaces in one field selector
_FIRST_LOOK = 2.0  # seconds for the members to say whose a namespace is, before the read begins without knowing


@dataclass(eq=False)
class MemberViews:
    """Makes each call's merged view."""

    upstreams: MemberUpstreams
    namespaces: PropagatedNamespaces
    templates: Templates
    host: HostRoute

    def named(self, call: Call) -> Named:
        return named(call.attributes, call.target, self.upstreams)

    async def view(self, call: Call, resource: Resource, *, with_host: bool = False) -> MergedView:
        asked, _, member = self.named(call)
        try:
            path = wire.collection_path(resource, asked.namespace)
            wire.segment(asked.name or "any")
        except InvalidName as error:
            raise refusal(400, str(error)) from None
        sources = _CallSources(call, member, self.upstreams, self.namespaces)
        await sources.look()
        host = {HOST: self.host.upstream_for(call)} if with_host and not member else {}
        return MergedView(
            lambda: {**host, **sources.readers()},
            path,
            resource,
            visible=self._is_visible,
            hint=f"name one as {asked.name}@CLUSTER",
            adapt=partial(self._adapt, resource, member) if member or resource == REPLICA_SET else None,
            owner_uid=self._owner_uid,
        )

    async def _is_visible(self, cluster: str, namespace: str) -> bool:
        return cluster == HOST or await self.namespaces.is_visible(cluster, namespace)

    async def _adapt(self, resource: Resource, member: str, _cluster: str, obj: Object) -> Object:
        metadata = obj["metadata"]
        if resource == REPLICA_SET:
            ref = Ref(resource.group, resource.kind, metadata["namespace"], metadata["name"])
            obj = with_value(obj, ("metadata", "uid"), shown_uid(ref, self.templates.get))
        # kubectl gets a pod, and then asks for its log by the name in the answer.
        is_renamed = member and resource.kind != "Event"
        return with_value(obj, ("metadata", "name"), f"{metadata['name']}@{member}") if is_renamed else obj

    def _owner_uid(self, namespace: str, owner: Object) -> str:
        """Tools draw their trees by uid, and it is the host's Deployment that they have."""
        ref = Ref(group_of(owner["apiVersion"]), owner["kind"], namespace, owner["name"])
        return shown_uid(ref, self.templates.get) or str(owner["uid"])


class _CallSources:
    """The members that one call reads."""

    def __init__(self, call: Call, only: str, upstreams: MemberUpstreams, namespaces: PropagatedNamespaces) -> None:
        self._call = call
        self._only = only
        self._upstreams = upstreams
        self._namespaces = namespaces
        self._namespace = call.attributes.namespace
        self._verdicts: dict[str, bool | None] = {}  # on the call's namespace, as it began
        self._read: set[str] = set()

    async def look(self) -> None:
        """Leaves out the members whose namespace is their own. With all left out, a list is empty and no error."""

        async def ask(member: str) -> None:
            with suppress(KubeError):  # the read will meet it again, and report it
                self._verdicts[member] = await self._namespaces.verdict(member, self._namespace)

        if self._namespace:
            with anyio.move_on_after(_FIRST_LOOK):
                await for_each(self.readers(), ask, at_once=AT_ONCE)
        if own := sorted(member for member, verdict in self._verdicts.items() if verdict is False):
            self._call.warn(f"{self._not_ours(', '.join(own))}; to show it, label it {wellknown.MANAGED}=true there")

    def readers(self) -> dict[str, Reader | str]:
        return {
            member: upstream if isinstance(upstream, str) else _MemberSource(self, member, upstream)
            for member, upstream in self._upstreams.readers().items()
            if self._only in ("", member) and self._verdicts.get(member) is not False
        }

    async def narrowed(self, member: str, reader: Reader, params: dict[str, str]) -> Reader:
        """Each object is filtered later. This is for the rest of a reply: a continue token holds an object's name."""
        if member not in self._read:
            self._read.add(member)
            self._call.member = ",".join(sorted(self._read))
        if self._namespace:
            verdict = self._verdicts.get(member) or await self._namespaces.verdict(member, self._namespace)
            if verdict is False:
                raise refusal(403, self._not_ours(member))
        elif "watch" not in params:
            hidden = [name for name, visible in (await self._namespaces.verdicts(member)).items() if not visible]
            if len(hidden) <= MAX_EXCLUDED:
                return NarrowedReader(reader, fields=",".join(f"metadata.namespace!={name}" for name in hidden))
            params.pop("limit", None)
        return reader

    def _not_ours(self, members: str) -> str:
        return f"the namespace {self._namespace} on {members} is not shown, as karmadad did not make it"


@dataclass(frozen=True)
class _MemberSource:
    """One member, as one call reads it."""

    sources: _CallSources
    member: str
    reader: Reader

    @asynccontextmanager
    async def stream(
        self, path: str, params: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[Body]:
        params = dict(params or {})
        reader = await self.sources.narrowed(self.member, self.reader, params)
        async with reader.stream(path, params, headers) as body:
            yield body
