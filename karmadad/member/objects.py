"""The managed objects on one member, cached for just the kinds that are in use there."""

import math
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import lru_cache, partial

import anyio
import msgspec

from karmadad.api import wellknown
from karmadad.api.objects import Object, Ref, Resource, annotations_of, shared_ref_of, with_value
from karmadad.api.work import pack, unpack
from karmadad.core.apply.managers import WRITTEN_FIELDS, is_shared
from karmadad.core.apply.ownership import is_managed
from karmadad.core.completion import ending_of, may_complete
from karmadad.kube.client import Client
from karmadad.kube.errors import KubeError, Unreachable
from karmadad.member.stagger import Stagger
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import Tasks


class DeletedJobs:
    """The last state of finished jobs that are being deleted or gone, as they are at once with a time to live of 0."""

    def __init__(self) -> None:
        self._recent: dict[Ref, msgspec.Raw] = {}
        self._older: dict[Ref, msgspec.Raw] = {}

    def note(self, ref: Ref, state: msgspec.Raw, *, gone: bool) -> None:
        """Takes an object's latest state. A deleted one may linger, as Volcano's do until their pods are gone."""
        if not may_complete(ref.group_kind):
            return
        self._recent.pop(ref, None)
        self._older.pop(ref, None)
        obj = unpack(state)
        if (gone or "deletionTimestamp" in obj["metadata"]) and ending_of(obj, obj.get("status")):
            self._recent[ref] = state

    def last_state(self, ref: Ref) -> Object | None:
        packed = self._recent.get(ref) or self._older.get(ref)
        return unpack(packed) if packed else None

    def expire(self) -> None:
        """Forgets those that were already known at the last call. Their Works have had time to take note."""
        self._recent, self._older = {}, self._recent


_PATIENCE = 0.5  # between looks at a first list that has not finished
_FIELD_LISTS = (WRITTEN_FIELDS, wellknown.MANAGED_ANNOTATIONS, wellknown.MANAGED_LABELS)  # over a kilobyte together


class Cached(msgspec.Struct, frozen=True, gc=False):
    """Kept as JSON, which takes a tenth of a dict's memory and is parsed only when its Work is looked at.

    Its managedFields are kept only if someone else has written it too.
    """

    ref: Ref
    fleet: str
    packed: msgspec.Raw  # without the lists of fields
    field_lists: dict[str, str]  # those annotations, which are often the same on every object of the kind

    @classmethod
    def of(cls, obj: Object) -> "Cached":
        obj, others = obj if is_shared(obj) else as_object(obj), dict(annotations_of(obj))
        field_lists = _field_lists(*[others.pop(key, None) for key in _FIELD_LISTS])
        packed = pack(with_value(obj, ("metadata", "annotations"), others) if field_lists else obj)
        return cls(shared_ref_of(obj), sys.intern(others.get(wellknown.FLEET) or ""), packed, field_lists)

    def unpacked(self) -> Object:
        obj = unpack(self.packed)
        if self.field_lists:
            obj["metadata"]["annotations"].update(self.field_lists)
        return obj


@lru_cache(maxsize=256)
def _field_lists(*texts: str | None) -> dict[str, str]:
    return {key: text for key, text in zip(_FIELD_LISTS, texts, strict=True) if text is not None}


class ManagedObjects:
    """A cache of the member's objects that carry karmadad's label."""

    def __init__(self, client: Client, stagger: Stagger, on_change: Callable[[Ref], None], namespace: str = "") -> None:
        self._client = client
        self._stagger = stagger
        self._namespace = namespace  # the only one that is watched, if there is one
        self._on_change = on_change
        self._informers: dict[Resource, Informer[Cached]] = {}
        self._due_to_begin: dict[Resource, anyio.Event] = {}  # each is set when its watch begins, or is given up
        self._tasks = Tasks[Resource]()
        self.deleted_jobs = DeletedJobs()
        self._applying: dict[Ref, bool] = {}  # with whether the cache has changed meanwhile
        self._leaving: set[Ref] = set()  # cached objects that we may have removed

    def __iter__(self) -> Iterator[Cached]:
        return (cached for informer in self._informers.values() for cached in informer.values())

    async def run(self) -> None:
        await self._tasks.run()

    def watch(self, resource: Resource, *, not_before: float = -math.inf) -> Informer[Cached]:
        """If the kind is not watched yet, its first list waits until `not_before`, an `anyio.current_time()`."""
        if resource not in self._informers:
            managed = f"{wellknown.MANAGED}=true"
            informer = Informer(self._client, resource, Cached.of, namespace=self._namespace, labels=managed)
            informer.subscribe(self._changed)
            self._informers[resource] = informer
            self._due_to_begin[resource] = anyio.Event()
            self._tasks.start(resource, partial(self._run_from, not_before, informer))
        return self._informers[resource]

    def knows(self, resource: Resource, ref: Ref) -> bool:
        """Whether `get` can answer at once."""
        informer = self.watch(resource)
        return informer.synced.is_set() or informer.get(ref.namespace, ref.name) is not None

    async def get(self, resource: Resource, ref: Ref) -> Object | None:
        found = await self.get_with_managers(resource, ref)
        return as_object(found) if found else None

    async def get_with_managers(self, resource: Resource, ref: Ref) -> Object | None:
        """As `get`, but with the managedFields of an object that is shared."""
        # Looked up each time round, as a watch that is stopped meanwhile would never finish its list.
        while not self.knows(resource, ref):
            if begun := self._due_to_begin.get(resource):
                await begun.wait()  # with no timer, as thousands of Works may wait here in a large fleet
                continue
            if (informer := self.watch(resource)).error:
                informer.check_not_paused()
                await self._explain(resource)
            with anyio.move_on_after(_PATIENCE):
                await informer.synced.wait()
        if ref in self._leaving:
            await self._read_again(resource, ref)
        cached = self.watch(resource).get(ref.namespace, ref.name)
        return cached.unpacked() if cached else None

    def expect_removal(self, refs: Iterable[Ref]) -> None:
        """If one is wanted again before the watch has told of its end, it must not pass for applied."""
        for ref in refs:
            informers = (each for resource, each in self._informers.items() if resource.group_kind == ref.group_kind)
            if any(each.get(ref.namespace, ref.name) for each in informers):
                self._leaving.add(ref)

    async def fetch(self, resource: Resource, ref: Ref) -> None:
        """Reads one object ahead of its kind's first list, so that `get` need not wait for that if it is there."""
        if not self.knows(resource, ref):
            found = await self._find(resource, ref)
            if found and is_managed(found) and not self.knows(resource, ref):
                self.watch(resource).record(found)

    async def reread(self, ref: Ref) -> None:
        """Caches the object as it is now, in case its watch has been cut in silence."""
        for informer in self.informers():
            if informer.resource.group_kind == ref.group_kind and informer.get(ref.namespace, ref.name):
                found = await self._find(informer.resource, ref)
                if found and is_managed(found) and informer.get(ref.namespace, ref.name):
                    informer.record(found)

    async def record(self, resource: Resource, ref: Ref, write: Awaitable[Object]) -> Object:
        """Awaits a write and caches its reply. The caller has seen that version, so its echo is not announced."""
        recorded = None
        self._applying[ref] = False
        try:
            reply = await write
            recorded = self.watch(resource).record(reply)
            return reply
        finally:
            changed = self._applying.pop(ref, True)
            if changed and (recorded is None or self.watch(resource).get(ref.namespace, ref.name) is not recorded):
                self._on_change(ref)

    def informers(self) -> list[Informer[Cached]]:
        return list(self._informers.values())

    def relist(self) -> None:
        self.deleted_jobs.expire()
        for informer in self._informers.values():
            informer.relist()

    def keep_only(self, wanted: Callable[[Resource, int], bool]) -> None:
        """Stops watching each kind for which `wanted`, given the number of its objects, says no."""
        for resource, informer in list(self._informers.items()):
            if not wanted(resource, len(informer)):
                del self._informers[resource]
                self._tasks.stop(resource)
                self._end_wait(resource)

    async def _run_from(self, time: float, informer: Informer[Cached]) -> None:
        if time > anyio.current_time():
            await anyio.sleep_until(time)
        await self._stagger.before_watch()
        self._end_wait(informer.resource)
        await informer.run()

    def _end_wait(self, resource: Resource) -> None:
        if begun := self._due_to_begin.pop(resource, None):
            begun.set()

    async def _find(self, resource: Resource, ref: Ref) -> Object | None:
        await self._client.confirm_server()
        found = await self._client.find(resource, ref.namespace, ref.name)
        await self._client.confirm_server()
        return found

    async def _read_again(self, resource: Resource, ref: Ref) -> None:
        found, informer = await self._find(resource, ref), self.watch(resource)
        if found and is_managed(found):
            informer.record(found)
        elif found:  # it was released, and under the same UID it may be adopted again
            await informer.catch_up(anyio.current_time())
        elif cached := informer.get(ref.namespace, ref.name):
            informer.forget(ref.namespace, ref.name, cached.unpacked()["metadata"]["uid"])
        self._leaving.discard(ref)

    async def _explain(self, resource: Resource) -> None:
        """Raises the error that keeps the kind from being listed, as its own type, unless it has passed."""
        try:
            await self._client.list(resource, self._namespace, metadata_only=True, limit=1)
        except Unreachable:
            raise
        except KubeError as error:
            raise KubeError(f"cannot watch {resource.plural}: {error}") from None

    def _changed(self, old: Cached | None, new: Cached | None, priority: Priority) -> None:
        cached = new or old
        if cached is None or not (old or priority is Priority.LIVE):
            return  # what the first list adds is seen by the Works that wait for it
        if new is None:
            self._leaving.discard(cached.ref)
        self.deleted_jobs.note(cached.ref, cached.packed, gone=new is None)
        if cached.ref in self._applying:
            self._applying[cached.ref] = True
        else:
            self._on_change(cached.ref)
