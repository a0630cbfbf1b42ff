"""A cache of one collection that a watch keeps current, and that can be brought fully up to date on demand."""

from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

import anyio

from karmadad.api.objects import Object, Resource, without
from karmadad.core.apply.secrets import holds_secret
from karmadad.kube import wire
from karmadad.kube.client import Client, Page, Query
from karmadad.kube.errors import KubeError
from karmadad.kube.shared_read import SharedRead
from karmadad.kube.watch import ListWatch, ordinal
from karmadad.runtime.store import Key, Stamp, Store, identify
from karmadad.util.sharing import share

T = TypeVar("T")

MAX_FETCHES = 25  # a cache that lacks more objects than this is better served by a list


def as_object(obj: Object) -> Object:
    """A decoder that keeps the object as a dict, without its managedFields."""
    return without(obj, "metadata", "managedFields")


class SharingDecoder(Generic[T]):
    """A decoder each of whose results shares what it can with the one before."""

    def __init__(self, decode: Callable[[Object], T]) -> None:
        self._decode = decode
        self._last: dict[bool, T] = {}  # with and without a status, as new and settled objects arrive mixed

    def __call__(self, obj: Object) -> T:
        if holds_secret(obj):  # the last result is kept even after its object is deleted
            return self._decode(obj)
        has_status = bool(obj.get("status"))
        value = self._last[has_status] = share(self._decode(obj), self._last.get(has_status))
        return value


class Informer(Store[T]):
    """Handlers are called at BACKLOG priority during the first list, and at LIVE after it.

    An object that fails `decode` is reported to `on_invalid` and left out; its last good version stays.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        decode: Callable[[Object], T],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        on_invalid: Callable[[Object, Exception], None] | None = None,
    ) -> None:
        super().__init__(str(resource.group_kind), decode, on_invalid, cluster=client.name)
        self.resource = resource
        self._client = client
        self._query = Query(resource, namespace, labels, fields, metadata_only)
        self._watch = ListWatch(client, self._query, self)
        self._reads = SharedRead(self._read)
        self._lists = 0

    @property
    def error(self) -> str:
        """Why the cache is not being kept current, or "" while it is."""
        return self._watch.error

    async def run(self) -> None:
        """Runs until it is cancelled, through any outage."""
        await self._watch.run()

    def record(self, reply: Object) -> T:
        if self._query.metadata_only:
            reply = {key: reply[key] for key in ("apiVersion", "kind", "metadata")}
        return super().record(reply)

    def relist(self) -> None:
        """Asks for a fresh list. Objects that have not changed call no handler."""
        self._watch.relist()

    def check_not_paused(self) -> None:
        """Raises while the server has asked us, by Retry-After, not to read this collection."""
        self._watch.check_not_paused()

    async def catch_up(self, since: float) -> None:
        """Returns once the cache reflects a consistent read that began after `since`, an `anyio.current_time()`.

        Raises KubeError if the server cannot be read.
        """
        if not self._reads.covers(since):
            self.check_not_paused()
            await self._watch.list_in_progress()
            await self._reads.after(since)

    async def replace(self, pages: AsyncIterator[Page]) -> None:
        began = anyio.current_time()
        self._lists += 1
        await super().replace(pages)
        self._reads.note(began)

    def outage(self, error: Exception | None) -> None:
        if error is None:
            self._log.info("watching again")
        elif isinstance(error, KubeError):
            self._log.warning("cannot watch; retrying", error=str(error))
        else:
            self._log.error("cannot watch; retrying", exc_info=error)

    async def _read(self) -> None:
        if not await self._top_up():
            await self._watch.fresh_list()

    async def _top_up(self) -> bool:
        """Compares the cache with a list of metadata, and fetches what it lacks. False if only a full list will do."""
        lists, position = self._lists, self._position
        if not self.synced.is_set() or self._recorded is not None or position is None:
            return False
        await self._client.confirm_server()
        listed, snapshot = await self._list_stamps()
        if snapshot is None or snapshot < position:
            return False
        if any(stamp.covered_by(position) and self._has_lost(key, snapshot, stamp) for key, stamp in listed.items()):
            return False
        lacking = [key for key, stamp in listed.items() if self._is_newer(key, stamp)]
        if len(lacking) > MAX_FETCHES:
            return False
        fetched = {key: await self._fetch(key) for key in lacking}
        await self._client.confirm_server()
        if lists != self._lists or self._position is None:
            return False

        # Nothing is awaited from here on, so that the cache moves to the snapshot in one step.
        for key, obj in fetched.items():
            if obj is None:
                del listed[key]
            elif self._is_newer(*(identity := identify(obj))):
                self._put(*identity, obj)
        self._position = max(self._position, snapshot)
        self._remove_all(
            [key for key, stamp in self._stamps.items() if key not in listed and stamp.covered_by(snapshot)]
        )
        return True

    def _has_lost(self, key: Key, snapshot: int, listed: Stamp) -> bool:
        """Whether the server had, at the snapshot, a version that the cache had by then seen replaced or deleted."""
        if known := self._stamps.get(key):
            return known != listed and known.covered_by(snapshot)
        return listed.uid not in self._tombstones and (self._position or 0) <= snapshot

    async def _list_stamps(self) -> tuple[dict[Key, Stamp], int | None]:
        listed: dict[Key, Stamp] = {}
        version = ""
        async for page in self._client.pages(self._query._replace(metadata_only=True)):
            if page.is_restart:
                listed.clear()
            listed.update(map(identify, page.items))
            version = page.version
        return listed, ordinal(version)

    async def _fetch(self, key: Key) -> Object | None:
        """Uses a list of one name, since a get would also return an object that the selectors no longer match."""
        resource, _, labels, fields, metadata_only = self._query
        fields = ",".join(filter(None, (fields, wire.field_equals("metadata.name", key[1]))))
        found = await self._client.list(resource, key[0], labels=labels, fields=fields, metadata_only=metadata_only)
        return found[0] if found else None
