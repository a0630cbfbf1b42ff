"""The cache behind an informer, which merges three sources: lists, watch events and our own writes.

They arrive in any order. Resource versions put them back in order, so that the cache never steps back in time.
Where versions are not numbers, nothing can be ordered and only lists and the watch count.
"""

import math
from collections.abc import AsyncIterator, Callable, Iterable, ValuesView
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel
import msgspec

from karmadad.api.objects import Object
from karmadad.kube.client import Page
from karmadad.kube.watch import ordinal
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority

T = TypeVar("T")

Key = tuple[str, str]  # namespace and name
Handler = Callable[[T | None, T | None, Priority], None]

TOMBSTONE_SECONDS = 600.0  # longer than any watch can lag without being restarted
BATCH = 25  # objects decoded between yields to the event loop


class Stamp(msgspec.Struct, frozen=True, gc=False):
    """The UID and resource version at which an object was seen."""

    uid: str
    version: str

    def newer_than(self, position: int | None) -> bool:
        return position is not None and self.version.isdecimal() and int(self.version) > position

    def covered_by(self, position: int | None) -> bool:
        return position is not None and self.version.isdecimal() and int(self.version) <= position


def identify(obj: Object) -> tuple[Key, Stamp]:
    metadata = obj["metadata"]
    key = metadata.get("namespace") or "", metadata["name"]
    return key, Stamp(metadata.get("uid") or "", metadata.get("resourceVersion") or "")


class Store(Generic[T]):
    """Decoded objects by namespace and name. It tells its subscribers of every change."""

    def __init__(
        self,
        name: str,
        decode: Callable[[Object], T],
        on_invalid: Callable[[Object, Exception], None] | None = None,
        **log_fields: str,
    ) -> None:
        self.synced = anyio.Event()
        self._log = get_logger("informer", resource=name, **log_fields)
        self._decode = decode
        self._on_invalid = on_invalid
        self._handlers: list[Handler[T]] = []
        self._values: dict[Key, T] = {}
        self._stamps: dict[Key, Stamp] = {}  # also of objects that failed to decode
        self._position: int | None = 0  # every change up to this version is in the cache
        self._tombstones: dict[str, float] = {}  # when each uid was forgotten, oldest first
        self._recorded: set[Key] | None = None  # since the list in progress began

    def get(self, namespace: str, name: str) -> T | None:
        return self._values.get((namespace, name))

    def values(self) -> ValuesView[T]:
        """A live view: copy it before awaiting anything in a loop over it."""
        return self._values.values()

    def __len__(self) -> int:
        return len(self._values)

    def __bool__(self) -> bool:
        return True  # an empty cache is still a cache

    def subscribe(self, handler: Handler[T]) -> None:
        """Calls the handler with the old and new value at each change from now on."""
        self._handlers.append(handler)

    def record(self, reply: Object) -> T:
        """Caches the reply to our own write without waiting for the watch, and returns it decoded.

        The object must be one that the informer selects, or no event would ever remove it.
        """
        key, stamp = identify(reply)
        if stamp.version and stamp == self._stamps.get(key) and key in self._values:
            return self._values[key]  # the watch has already delivered it
        value = self._decode(reply)
        if self._is_newer(key, stamp):
            if self._recorded is not None:
                self._recorded.add(key)
            self._set(key, stamp, value)
        return value

    def forget(self, namespace: str, name: str, uid: str) -> None:
        """Removes an object that is known to be gone. Late events about it will not bring it back."""
        now = anyio.current_time()
        self._tombstones.setdefault(uid, now)
        self._drop_tombstones(before=now - TOMBSTONE_SECONDS)
        known = self._stamps.get((namespace, name))
        if known and known.uid == uid:
            self._remove((namespace, name))

    def observe(self, event: str, obj: Object) -> None:
        version = ordinal(obj["metadata"]["resourceVersion"])
        if event != "BOOKMARK":
            key, stamp = identify(obj)
            if event == "DELETED":
                self._observe_delete(key, stamp)
            elif self._is_newer(key, stamp) or (version is None and stamp.uid not in self._tombstones):
                self._put(key, stamp, obj)
        self._position = version if version is None or self._position is None else max(self._position, version)

    async def replace(self, pages: AsyncIterator[Page]) -> None:
        """Replaces the contents with a list, but keeps newer writes of ours. A list that fails removes nothing."""
        began = anyio.current_time()
        recorded = self._recorded = set[Key]()
        listed: set[Key] = set()
        snapshot = None

        def overtaken(key: Key) -> bool:
            return key in recorded and key in self._stamps and self._stamps[key].newer_than(snapshot)

        try:
            async for page in pages:
                if page.is_restart:
                    listed.clear()
                snapshot = ordinal(page.version)
                if snapshot is not None and self._position is not None:
                    self._position = min(self._position, snapshot)  # it is lower if the server lost its data
                for count, obj in enumerate(page.items, 1):
                    key, stamp = identify(obj)
                    listed.add(key)
                    gone = self._tombstones.get(stamp.uid, -math.inf) >= began
                    if not (gone or overtaken(key) or (stamp.version and stamp == self._stamps.get(key))):
                        self._put(key, stamp, obj)
                    if count % BATCH == 0:
                        await anyio.lowlevel.checkpoint()
                del page  # before the next is read
        finally:
            self._recorded = None
        self._position = snapshot
        self._drop_tombstones(before=began)
        self._remove_all([key for key in self._stamps if key not in listed and not overtaken(key)])
        self.synced.set()

    def recognises(self, sample: Page) -> bool:
        """False if the server has lost its data: it has an old object that we never saw, or is empty and we are not."""
        if not sample.items:
            return not self._stamps
        key, stamp = identify(next(iter(sample.items)))
        return stamp.newer_than(self._position) or stamp == self._stamps.get(key)

    def _is_newer(self, key: Key, stamp: Stamp) -> bool:
        if not stamp.newer_than(self._position) or stamp.uid in self._tombstones:
            return False
        known = self._stamps.get(key)
        return known is None or stamp.newer_than(ordinal(known.version))

    def _observe_delete(self, key: Key, stamp: Stamp) -> None:
        self._tombstones.pop(stamp.uid, None)
        known = self._stamps.get(key)
        if known is None or (stamp.covered_by(self._position) and known.newer_than(ordinal(stamp.version))):
            return
        if known.uid == stamp.uid or not known.newer_than(ordinal(stamp.version)):
            self._remove(key)

    def _put(self, key: Key, stamp: Stamp, obj: Object) -> None:
        try:
            value = self._decode(obj)
        except Exception as error:
            self._restamp(key, stamp)
            self._report(key, obj, error)
        else:
            self._set(key, stamp, value)

    def _set(self, key: Key, stamp: Stamp, value: T) -> None:
        self._restamp(key, stamp)
        old = self._values.get(key)
        self._values[key] = value
        self._notify(old, value)

    def _restamp(self, key: Key, stamp: Stamp) -> None:
        known = self._stamps.get(key)
        if known and known.uid != stamp.uid:
            self._remove(key)
        self._stamps[key] = stamp

    def _remove(self, key: Key) -> None:
        self._stamps.pop(key, None)
        if key in self._values:
            self._notify(self._values.pop(key), None)

    def _remove_all(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._remove(key)

    def _drop_tombstones(self, before: float) -> None:
        while self._tombstones and self._tombstones[oldest := next(iter(self._tombstones))] < before:
            del self._tombstones[oldest]

    def _notify(self, old: T | None, new: T | None) -> None:
        priority = Priority.LIVE if self.synced.is_set() else Priority.BACKLOG
        for handler in self._handlers:
            try:
                handler(old, new, priority)
            except Exception:
                self._log.exception("a handler failed")

    def _report(self, key: Key, obj: Object, error: Exception) -> None:
        if self._on_invalid is None:
            self._log.warning("ignoring an invalid object", namespace=key[0], name=key[1], error=str(error))
            return
        try:
            self._on_invalid(obj, error)
        except Exception:
            self._log.exception("a handler failed")
