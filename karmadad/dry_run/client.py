"""A client that sends only GETs. Its writes go to an overlay, and it shows the server as they would have left it."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import jsonpatch

from karmadad.api.objects import Object, Ref, Resource, with_value, without
from karmadad.core.apply.drift import as_stored
from karmadad.dry_run import merging
from karmadad.dry_run.overlay import Address, Overlay, OverlayWatch, address_of, timestamp
from karmadad.kube import wire
from karmadad.kube.client import FIELD_MANAGER, PAGE_SIZE, Client, Page, Query
from karmadad.kube.credentials import Credentials
from karmadad.kube.errors import AlreadyExists, Conflict, KubeError, NotFound
from karmadad.kube.transport import HttpRequest, Params, Reply, Stream
from karmadad.member.writer import CREATE_ONLY


class Write(NamedTuple):
    """One write that a real daemon would have made."""

    cluster: str
    verb: str  # create, update or delete
    subresource: str
    before: Object | None
    after: Object

    @property
    def ref(self) -> Ref:
        return Ref.of(self.after)


class DryRunClient(Client):
    """Tells `on_write` of each write that a real client would have made, and replies as a server would."""

    def __init__(self, credentials: Credentials, *, on_write: Callable[[Write], None], **options: Any) -> None:
        super().__init__(credentials, **options)
        self.reading = 0  # requests that are under way
        self.overlay = Overlay()
        self._on_write = on_write

    async def exchange(self, request: HttpRequest) -> Reply:
        # Every request passes here, so not even a write that the simulation knows nothing of gets through.
        if request.method != "GET":
            raise KubeError(f"a dry run sends no {request.method} to {self.name}")
        amend = request.path == "/apis" and bool(self.overlay.definitions)
        if amend:
            headers = {key: value for key, value in (request.headers or {}).items() if key != "If-None-Match"}
            request = request._replace(headers=headers)
        self.reading += 1
        try:
            reply = await super().exchange(request)
        finally:
            self.reading -= 1
        if not amend:
            return reply
        return Reply(reply.code, {}, wire.encode(self.overlay.with_kinds(self._decode(reply.body))))

    async def get(self, resource: Resource, namespace: str, name: str) -> Object:
        written = self.overlay.of(resource)
        if not ((namespace, name) in written or self.overlay.defines(resource)):
            return await super().get(resource, namespace, name)
        if found := written.get((namespace, name)):
            return found
        raise NotFound(404, "NotFound", f'{resource.plural} "{name}" not found', {"name": name})

    async def pages(self, query: Query, size: int = PAGE_SIZE, *, quiet: bool = False) -> AsyncIterator[Page]:
        resource, namespace, labels, fields, _ = query
        written, listed, version = self.overlay.of(resource), set[Address](), "1"
        if not self.overlay.defines(resource):
            async for page in super().pages(query, size, quiet=quiet):
                items, version, is_restart = list(page.items), page.version, page.is_restart
                if is_restart:
                    listed.clear()
                listed.update(map(address_of, items))
                yield Page([obj for item in items if (obj := written.get(address_of(item), item))], version, is_restart)
        # Selectors are the server's to evaluate, so a list that has some shows nothing that is new.
        new = () if labels or fields else (obj for address, obj in written.items() if address not in listed)
        yield Page([obj for obj in new if obj and namespace in ("", address_of(obj)[0])], version)

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params | None = None, headers: Params | None = None
    ) -> AsyncIterator[Stream]:
        """A watch hears only of our own writes. So a busy fleet stands still, and the dry run comes to an end."""
        yield OverlayWatch(self.overlay, path, params or {}, await self.rotation.access())

    async def create(self, resource: Resource, body: Object, *, strict: bool = False, dry_run: bool = False) -> Object:
        if await self._stored(resource, *address_of(body)):
            raise AlreadyExists(409, "AlreadyExists", f'{resource.plural} "{address_of(body)[1]}" already exists')
        return body if dry_run else self._write(resource, None, body)

    async def replace(
        self, resource: Resource, body: Object, *, subresource: str = "", strict: bool = False, dry_run: bool = False
    ) -> Object:
        stored = await self._existing(resource, *address_of(body))
        kept = _picked(stored["metadata"], "managedFields")
        wanted = {**body, "metadata": {**kept, **body["metadata"], **_picked(stored["metadata"], "deletionTimestamp")}}
        return wanted if dry_run else self._write(resource, stored, wanted, subresource)

    async def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        patch: Object | Sequence[Object],
        *,
        subresource: str = "",
        strict: bool = False,
        dry_run: bool = False,
    ) -> Object:
        stored = await self._existing(resource, namespace, name)
        wanted = (
            merging.merge_patched(stored, patch) if isinstance(patch, dict) else jsonpatch.apply_patch(stored, patch)
        )
        return wanted if dry_run else self._write(resource, stored, wanted, subresource)

    async def apply(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object:
        stored, body = await self._stored(resource, *address_of(body)), as_stored(body)
        wanted = merging.applied(stored, body, FIELD_MANAGER) if stored else body
        return wanted if dry_run else self._write(resource, stored, wanted)

    async def delete(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        *,
        uid: str,
        resource_version: str = "",
        foreground: bool = False,
    ) -> Object | None:
        stored = await self._stored(resource, namespace, name)
        if stored is None:
            return None
        if stored["metadata"]["uid"] != uid:
            raise Conflict(409, "Conflict", f"{Ref.of(stored)} has been made anew")
        self._on_write(Write(self.name, "delete", "", stored, stored))
        if not stored["metadata"].get("finalizers"):
            self.overlay.remove(resource, stored)
            return None
        return self.overlay.store(resource, stored, with_value(stored, ("metadata", "deletionTimestamp"), timestamp()))

    async def _stored(self, resource: Resource, namespace: str, name: str) -> Object | None:
        if self._before_write:
            self._before_write()
        found = await self.find(resource, namespace, name)
        return self.overlay.of(resource).get((namespace, name), found)  # another task may have written meanwhile

    async def _existing(self, resource: Resource, namespace: str, name: str) -> Object:
        return await self._stored(resource, namespace, name) or await self.get(resource, namespace, name)

    def _write(self, resource: Resource, stored: Object | None, wanted: Object, subresource: str = "") -> Object:
        wanted = {"apiVersion": resource.api_version, "kind": resource.kind, **wanted}
        if stored:
            self._check_version(resource, stored, wanted["metadata"].get("resourceVersion", ""))
            rest, status = (stored, wanted) if subresource == "status" else (wanted, stored)
            wanted = {**without(rest, "status"), **_picked(status, "status")}
        self._on_write(Write(self.name, "update" if stored else "create", subresource, stored, wanted))
        if "deletionTimestamp" in wanted["metadata"] and not wanted["metadata"].get("finalizers"):
            return self.overlay.remove(resource, wanted)
        return self.overlay.store(resource, stored, wanted)

    def _check_version(self, resource: Resource, stored: Object, version: str) -> None:
        """What others have written since the caches loaded is no conflict, as no watch would ever tell of it."""
        is_ours = address_of(stored) in self.overlay.of(resource)
        if version == CREATE_ONLY or (is_ours and version not in ("", stored["metadata"]["resourceVersion"])):
            raise Conflict(409, "Conflict", f"{Ref.of(stored)} has been modified")


def _picked(obj: Object, *keys: str) -> Object:
    return {key: obj[key] for key in keys if key in obj}
