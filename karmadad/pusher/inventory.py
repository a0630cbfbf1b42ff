"""A push's memory: one ConfigMap on each member, which lists what the push has there.

It plays the part of the daemon's bindings. An object is listed before it is applied, and struck off once it is gone.
Each entry has the object's whole placement, so a run that dies between two members' inventories loses none of it.
"""

import base64
import gzip
import zlib

import msgspec

from karmadad.api.binding import ObjectReference, TargetCluster
from karmadad.api.meta import Model
from karmadad.api.objects import Object, Ref, dig
from karmadad.api.resources import CONFIG_MAP
from karmadad.core.completion import Ending
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.errors import Conflict

NAMESPACE = "kube-system"
LABEL = "karmadad.io/push"

_KEY = "v1.json.gz"


class InventoryError(KarmadadError):
    """An inventory is damaged, or is in use by another run."""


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


class _Contents(Model, frozen=True, kw_only=True):
    """An inventory as it is stored."""

    members: dict[str, str]
    entries: list[Entry]


class Inventory:
    """Reads and writes the inventory of one push on one member."""

    def __init__(self, client: Client, push: str) -> None:
        self.entries: dict[Ref, Entry] = {}
        self.members: dict[str, str] = {}  # the id of each member on which the push has anything
        self._client = client
        self._push = push
        self._name = f"karmadad-push-{push}"
        self._stored: Object | None = None
        self._saved: tuple[dict[Ref, Entry], dict[str, str]] = {}, {}

    async def load(self) -> None:
        stored = await self._client.find(CONFIG_MAP, NAMESPACE, self._name)
        contents = self._decode(stored) if stored else _Contents(members={}, entries=[])
        self.entries, self.members = {entry.resource.ref: entry for entry in contents.entries}, contents.members
        self._stored, self._saved = stored, (dict(self.entries), dict(self.members))

    async def save(self) -> None:
        """Writes only a change, and only over the version that was read. An empty inventory is deleted."""
        state = dict(self.entries), (dict(self.members) if self.entries else {})
        if state == self._saved:
            return
        try:
            self._stored = await self._write()
        except Conflict:
            raise InventoryError(f"another push named {self._push} is running; try again when it is done") from None
        self._saved = state

    async def _write(self) -> Object | None:
        metadata = {"name": self._name, "namespace": NAMESPACE, "labels": {LABEL: self._push}}
        contents = _Contents(members=self.members, entries=[self.entries[ref] for ref in sorted(self.entries)])
        data = {_KEY: base64.b64encode(gzip.compress(msgspec.json.encode(contents), mtime=0)).decode()}
        if self._stored is None:
            return await self._client.create(CONFIG_MAP, {"metadata": metadata, "binaryData": data})
        if self.entries:
            return await self._client.replace(CONFIG_MAP, {**self._stored, "binaryData": data})
        uid, version = self._stored["metadata"]["uid"], self._stored["metadata"]["resourceVersion"]
        await self._client.delete(CONFIG_MAP, NAMESPACE, self._name, uid=uid, resource_version=version)
        return None

    def _decode(self, stored: Object) -> _Contents:
        try:
            packed = base64.b64decode(dig(stored, "binaryData", _KEY, default=""))
            return msgspec.json.decode(gzip.decompress(packed), type=_Contents)
        except (ValueError, OSError, EOFError, zlib.error, msgspec.DecodeError):
            raise InventoryError(
                f"ConfigMap {NAMESPACE}/{self._name} is not an inventory that this version of karmadad can read"
            ) from None
