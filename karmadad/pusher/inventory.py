"""A push's memory: one ConfigMap on each member, which lists what the push has there.

It plays the part of the daemon's bindings. An object is listed before it is applied, and struck off once it is gone.
Each entry has the object's whole placement, so a run that dies between two members' inventories loses none of it.
"""

import base64
import gzip
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, NamedTuple, Self

import anyio
import msgspec
from msgspec.structs import replace

from karmadad.api.binding import ObjectReference, TargetCluster
from karmadad.api.meta import Model
from karmadad.api.objects import Object, Ref, annotations_of, dig, labels_of, with_value, without
from karmadad.api.resources import CONFIG_MAP
from karmadad.core.completion import Ending
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.errors import Conflict, Forbidden, NotFound

NAMESPACE = "kube-system"
LABEL = "karmadad.io/push"

_PREFIX = "karmadad-push-"
_KEY = "v1.json.gz"
_LOCK = "karmadad.io/lock"
_MAX_BYTES = 64 << 20  # unpacked

# Makes a write once it is sure that the server is the right one.
Guard = Callable[[Callable[[], Awaitable[Object | None]]], Awaitable[Object | None]]


class InventoryError(KarmadadError):
    """An inventory is damaged, or cannot be used."""


class Superseded(InventoryError):
    """Another run has written the inventory since this one did, or read it."""


class HookRun(Model, frozen=True, kw_only=True):
    """How far a Helm hook has got on one member."""

    release: str  # a digest of the input that it runs for
    rendered: str = ""  # and of this member's hooks, as overridden
    due: list[str] = msgspec.field(default_factory=list)  # the events that it has yet to succeed at
    started: bool = False  # its Job or Pod on the member, if there is one, is for the first of those


class Entry(Model, frozen=True, kw_only=True):
    """One object that a push has on a member."""

    resource: ObjectReference
    # The same on every member. Where they disagree, the highest revision is the truth.
    revision: int = 0
    clusters: list[TargetCluster] = msgspec.field(default_factory=list)
    record: str = ""  # the scheduler's
    abandoned: list[str] = msgspec.field(default_factory=list)  # forgotten members that had a share of this Job
    placed_as: str = ""  # a digest of a job's spec in the input
    # About this member's copy.
    preserve: bool = False
    digest: str = ""  # of where the member stores something other than what was applied
    ran: bool = False  # it runs to completion, and must not be created again
    ran_as: str = ""  # a digest of the spec that it was given
    ending: Ending | None = None  # as a push has seen it, for a kind that its member may delete afterwards
    graceful: bool = False  # karmadad moved it away, so it stays until its replacement is healthy
    hook: HookRun | None = None


class Contents(Model, frozen=True, kw_only=True):
    """An inventory as it is stored."""

    members: dict[str, str]  # the id of each member on which the push has anything
    entries: list[Entry]
    expires: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    # The members that were unreachable at a prune or a deletion, each with all that it may keep.
    missed_prunes: dict[str, list[Ref]] = msgspec.field(default_factory=dict)
    # What pushes have asked of this member while others were unreachable. Those may hold an older prune.
    asked_in_outage: list[Ref] = msgspec.field(default_factory=list)
    leaving: list[Ref] = msgspec.field(default_factory=list)  # Namespaces and CRDs that the push is giving up


class Holder(Model, frozen=True, kw_only=True):
    """The run that has locked an inventory."""

    name: str
    renewed: datetime  # only its changes count, so clocks need not agree
    seconds: float  # for how long the lock outlasts its last renewal


class Stored(NamedTuple):
    """An inventory's ConfigMap, as it was read or written."""

    obj: Object
    contents: Contents
    holder: Holder | None

    @classmethod
    def of(cls, obj: Object) -> Self:
        try:
            packed = base64.b64decode(dig(obj, "binaryData", _KEY, default=""))
            text = zlib.decompressobj(wbits=31).decompress(packed, _MAX_BYTES)
            lock = annotations_of(obj).get(_LOCK)
            holder = msgspec.json.decode(lock, type=Holder) if lock else None
            return cls(obj, msgspec.json.decode(text, type=Contents), holder)
        except (ValueError, zlib.error, msgspec.DecodeError):
            raise InventoryError(
                f"ConfigMap {_address(obj)} is not an inventory that this version of karmadad can read"
            ) from None

    @property
    def refs(self) -> list[Ref]:
        return [entry.resource.ref for entry in self.contents.entries]

    def outside(self, namespace: str) -> list[Ref]:
        """What it lists besides that namespace and the objects in it."""
        return [ref for ref in self.refs if ref.namespace != namespace and ref != namespace_ref(namespace)]


_EMPTY = Contents(members={}, entries=[])


class Inventory:
    """Reads and writes the inventory of one push on one member. Each write is over the version that was read."""

    def __init__(self, client: Client, push: str, guard: Guard) -> None:
        self.entries: dict[Ref, Entry] = {}
        self.summary = _EMPTY  # all but the entries
        self.stored: Stored | None = None
        self._client = client
        self._push = push
        self._guard = guard
        self._namespace = NAMESPACE
        self._saved = _EMPTY
        self._turn = anyio.Lock(fast_acquire=True)

    @property
    def holder(self) -> Holder | None:
        return self.stored.holder if self.stored else None

    @property
    def needs_saving(self) -> bool:
        return self._contents() != self._saved or self._is_misplaced

    async def read(self, namespace: str, *, optional: bool = False) -> Stored | None:
        """The push's inventory in that namespace. If it is `optional`, one that may not be read counts as absent."""
        try:
            found = await self._client.find(CONFIG_MAP, namespace, _PREFIX + self._push)
        except Forbidden:
            if optional:
                return None
            raise
        return Stored.of(found) if found else None

    async def load(self, namespace: str = "") -> None:
        """With a `namespace` it is kept there, and one from `kube-system` moves there at the first write."""
        async with self._turn:
            self._namespace = namespace or NAMESPACE
            stored = await self.read(self._namespace)
            if namespace and not stored:
                former = await self.read(NAMESPACE, optional=True)
                stored = former if former and any(ref.namespace == namespace for ref in former.refs) else None
            if namespace and stored and (outside := stored.outside(namespace)):
                raise InventoryError(
                    f"ConfigMap {_address(stored.obj)} lists {outside[0]}, which is outside the namespace {namespace}"
                )
            self.stored, contents = stored, stored.contents if stored else _EMPTY
            # A namespace that holds the inventory is not the push's to remove.
            kept = [entry for entry in contents.entries if entry.resource.namespace or not namespace]
            self.entries, self.summary = {entry.resource.ref: entry for entry in kept}, replace(contents, entries=[])
            self._saved = self._contents()

    async def exists(self) -> bool:
        return await self.read(self._namespace) is not None

    async def save(self, run: str) -> None:
        """Writes only a change, and only for the run that has the lock."""
        async with self._turn:
            if self.needs_saving:
                await self._write(self._contents(), self._held_by(run), run)

    async def lock(self, holder: Holder) -> None:
        """Takes or renews the lock. Changes that have not been saved are not written."""
        async with self._turn:
            await self._write(self._saved, holder, holder.name)

    async def unlock(self, run: str) -> None:
        """An inventory with nothing in it goes with its lock."""
        async with self._turn:
            found = await self.read(self._namespace)  # a write that was cancelled may have been stored
            if found and found.holder and found.holder.name == run:
                self.stored = found
                await self._write(found.contents, None, run)

    def _held_by(self, run: str) -> Holder:
        if self.holder is None or self.holder.name != run:
            raise Superseded(f"another run of the push {self._push} has taken over")
        return self.holder

    @property
    def _is_misplaced(self) -> bool:
        return self.stored is not None and self.stored.obj["metadata"]["namespace"] != self._namespace

    def _contents(self) -> Contents:
        if not (self.entries or self.summary.missed_prunes):
            return _EMPTY
        return replace(self.summary, entries=[self.entries[ref] for ref in sorted(self.entries)])

    async def _write(self, contents: Contents, holder: Holder | None, run: str) -> None:
        former = self.stored if self._is_misplaced else None
        current = None if former else self.stored
        while True:
            try:
                reply = await self._guard(partial(self._put, current and current.obj, contents, holder))
                break
            except (Conflict, NotFound) as error:
                if isinstance(error, NotFound) and not current:
                    raise
                # If this run still has the lock, the reply to an earlier write was lost.
                current = await self.read(self._namespace)
                if not (current and current.holder and current.holder.name == run):
                    raise Superseded(f"another run of the push {self._push} has taken over") from None
        self.stored, self._saved = Stored(reply, contents, holder) if reply else None, contents
        if former:
            with suppress(Forbidden, Conflict):
                await self._guard(partial(self._delete, former.obj))

    async def _put(self, current: Object | None, contents: Contents, holder: Holder | None) -> Object | None:
        if current and not holder and contents == _EMPTY:
            await self._delete(current)
            return None
        metadata = {"name": _PREFIX + self._push, "namespace": self._namespace, "labels": {LABEL: self._push}}
        data = {_KEY: base64.b64encode(gzip.compress(msgspec.json.encode(contents), mtime=0)).decode()}
        body, path = {**(current or {"metadata": metadata}), "binaryData": data}, ("metadata", "annotations", _LOCK)
        body = with_value(body, path, msgspec.json.encode(holder).decode()) if holder else without(body, *path)
        return await (self._client.replace if current else self._client.create)(CONFIG_MAP, body)

    async def _delete(self, obj: Object) -> None:
        namespace, name, uid, version = map(obj["metadata"].get, ("namespace", "name", "uid", "resourceVersion"))
        await self._client.delete(CONFIG_MAP, namespace, name, uid=uid, resource_version=version)


async def list_inventories(client: Client, namespace: str) -> list[tuple[str, Object]]:
    """Each push's name and ConfigMap, in that namespace or with "" in all."""
    found = await client.list(CONFIG_MAP, namespace, labels=LABEL)
    named = ((labels_of(obj)[LABEL], obj) for obj in found)
    return [(push, obj) for push, obj in named if obj["metadata"]["name"] == _PREFIX + push]


async def other_users(client: Client, push: str, ref: Ref) -> list[str] | None:
    """The other pushes that list the object and are not giving it up. None if their inventories may not be listed."""
    try:
        inventories = await list_inventories(client, NAMESPACE)
    except Forbidden:
        return None
    return sorted(name for name, obj in inventories if name != push and _wants(obj, ref))


def _wants(inventory: Object, ref: Ref) -> bool:
    try:
        stored = Stored.of(inventory)
    except InventoryError:
        return True
    return ref in stored.refs and ref not in stored.contents.leaving


def namespace_ref(name: str) -> Ref:
    return Ref("", "Namespace", "", name)


def _address(obj: Object) -> str:
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"
