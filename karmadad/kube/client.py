"""The Kubernetes verbs, on plain dicts."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from karmadad.api.objects import Object, Resource, dig, with_value
from karmadad.api.resources import LEASE
from karmadad.kube import wire
from karmadad.kube.errors import Gone, InvalidName, NotFound
from karmadad.kube.pages import ListReply, PageItems
from karmadad.kube.transport import HttpRequest, Transport
from karmadad.util.signal import Signal

FIELD_MANAGER = "karmadad"
# Half of client-go's, as at a start several lists run at once.
PAGE_SIZE = 250

_METADATA_LIST = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"}
_MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
_JSON_PATCH = {"Content-Type": "application/json-patch+json"}
_APPLY_PATCH = {"Content-Type": "application/apply-patch+yaml"}

# With the default, Warn, the server parses each body twice only to warn of the fields that it drops.
_UNWARNED = {"fieldValidation": "Ignore"}

Objects = list[Object]


class Query(NamedTuple):
    """Which objects to list and watch."""

    resource: Resource
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False


class Page(NamedTuple):
    """One page of a list."""

    items: Objects | PageItems
    version: str  # of the snapshot, so the same on every page of a list
    is_restart: bool = False  # the snapshot expired: forget the earlier pages, as this one holds all of a newer one


class Client(Transport):
    """One API server. Every object that it returns has its apiVersion and kind."""

    identity_check: Callable[[], Awaitable[None]] | None = None  # see `confirm_server`

    async def confirm_server(self) -> None:
        """Raises a KubeError unless the server is the cluster that it should be. Safety rule 7.

        A cache calls it both before a read and after it, as the address may change, or change back, at either moment.
        """
        if self.identity_check:
            await self.identity_check()

    @cached_property
    def watch_broke(self) -> Signal[[]]:
        """Fires when a watch ends before its time, as all do when the server restarts."""
        return Signal()

    async def get(self, resource: Resource, namespace: str, name: str) -> Object:
        return self._decode(await self.request("GET", wire.object_path(resource, namespace, name)))

    async def find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        """The object, or None for a 404. To tell a missing object from a missing API, use `get`."""
        try:
            return await self.get(resource, namespace, name)
        except NotFound:
            return None

    async def pages(self, query: Query, size: int = PAGE_SIZE, *, quiet: bool = False) -> AsyncIterator[Page]:
        """One consistent snapshot, in at least one page. A `quiet` list ignores the server's warnings."""
        resource, namespace, labels, fields, metadata_only = query
        path, selectors = wire.collection_path(resource, namespace), wire.selectors(labels, fields)
        # Metadata is listed for karmadad's own bookkeeping, often of every kind, so deprecations are no news to users.
        request = HttpRequest(
            "GET", path, selectors, _METADATA_LIST if metadata_only else None, quiet=quiet or metadata_only
        )
        async for reply, is_restart in self.list_replies(request, size):
            yield Page(PageItems(reply, resource), reply.version, is_restart)
            del reply  # so that only one page is in memory at a time

    async def list_replies(self, request: HttpRequest, size: int = PAGE_SIZE) -> AsyncIterator[tuple[ListReply, bool]]:
        """Each reply to a list, and whether it replaces those before it.

        If the snapshot expires on the way, the list is read again in one piece, which cannot expire. So does client-go.
        """
        params = {**(request.params or {}), "limit": str(size)}
        while True:
            try:
                reply = ListReply((await self.exchange(request._replace(params=params))).body, self.name)
            except Gone:
                if "continue" not in params:
                    raise
                break
            token = reply.token
            yield reply, False
            del reply
            if not token:
                return
            params["continue"] = token
        yield ListReply((await self.exchange(request)).body, self.name), True

    async def list(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        quiet: bool = False,
        limit: int = 0,
    ) -> Objects:
        """All matching objects, or the first `limit` of them."""
        items: Objects = []
        # With a selector, a page can be short or empty, and tiny pages would make for a great many requests.
        size = PAGE_SIZE if labels or fields or not limit else min(limit, PAGE_SIZE)
        async for page in self.pages(Query(resource, namespace, labels, fields, metadata_only), size, quiet=quiet):
            if page.is_restart:
                items.clear()
            items += page.items
            if 0 < limit <= len(items):
                return items[:limit]
        return items

    async def create(self, resource: Resource, body: Object, *, strict: bool = False, dry_run: bool = False) -> Object:
        """With `strict`, the server refuses a field that it does not know, where it would otherwise drop it."""
        namespace, name = _address(body)
        if resource.namespaced and not namespace:
            raise InvalidName(f"{resource.kind} {name!r} needs a namespace")
        path = wire.collection_path(resource, namespace)
        return self._decode(
            await self.request("POST", path, params=_options(strict, dry_run), body=_typed(resource, body))
        )

    async def create_by_name(self, resource: Resource, body: Object) -> Object:
        """Creates the object at its own URL. RBAC can limit that to one name, which it cannot do for a POST.

        The body carries a resourceVersion that no object has. The server ignores it if it creates the object, and
        answers 409 if the object exists.
        """
        write = self.replace if resource == LEASE else self.apply  # few kinds can be created by a PUT
        return await write(resource, with_value(body, ("metadata", "resourceVersion"), "1"))

    async def replace(
        self, resource: Resource, body: Object, *, subresource: str = "", strict: bool = False, dry_run: bool = False
    ) -> Object:
        path = wire.object_path(resource, *_address(body), subresource)
        return self._decode(
            await self.request("PUT", path, params=_options(strict, dry_run), body=_typed(resource, body))
        )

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
        """A dict is a merge patch, and a list is a JSON patch."""
        path = wire.object_path(resource, namespace, name, subresource)
        headers = _MERGE_PATCH if isinstance(patch, dict) else _JSON_PATCH
        params = _options(strict, dry_run)
        return self._decode(await self.request("PATCH", path, params=params, body=patch, headers=headers))

    async def apply(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object:
        """A forced server-side apply. A uid or resourceVersion in the body is a precondition."""
        path = wire.object_path(resource, *_address(body))
        params = {"fieldManager": FIELD_MANAGER, "force": "true", **_UNWARNED}
        if dry_run:
            params["dryRun"] = "All"
        data = wire.encode_for_apply(_typed(resource, body))
        return self._decode(await self.request("PATCH", path, params=params, body=data, headers=_APPLY_PATCH))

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
        """Deletes, by default in the background. Returns the object if it is only terminating, and None if it is gone.

        Raises Conflict if the name now belongs to another uid, or the object to another version.
        """
        preconditions = {"uid": uid, "resourceVersion": resource_version} if resource_version else {"uid": uid}
        options = {"propagationPolicy": "Foreground" if foreground else "Background", "preconditions": preconditions}
        path = wire.object_path(resource, namespace, name)
        try:
            reply = self._decode(await self.request("DELETE", path, body=options))
        except NotFound:
            return None
        return reply if _is_terminating(reply) else None

    def _decode(self, data: bytes) -> Object:
        return wire.decode(data, self.name)


def _options(strict: bool, dry_run: bool) -> dict[str, str]:
    options = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"} if strict else _UNWARNED
    return {**options, "dryRun": "All"} if dry_run else options


def _address(body: Object) -> tuple[str, str]:
    return dig(body, "metadata", "namespace", default=""), dig(body, "metadata", "name", default="")


def _typed(resource: Resource, body: Object) -> Object:
    if "apiVersion" in body and "kind" in body:
        return body
    return {"apiVersion": resource.api_version, "kind": resource.kind, **body}


def _is_terminating(reply: Object) -> bool:
    """Some kinds answer a delete with the object's last state even when nothing holds it."""
    metadata = reply.get("metadata") or {}
    held = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds") or dig(reply, "spec", "finalizers")
    return bool(metadata.get("deletionTimestamp") and held)
