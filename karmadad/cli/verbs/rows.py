"""Reads objects from one server, as they are or as the rows of its own table."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from karmadad.api.objects import Object, Resource, dig
from karmadad.kube import wire
from karmadad.kube.client import PAGE_SIZE, Client
from karmadad.kube.errors import NotFound, error_from_status
from karmadad.kube.transport import Stream

HOST = "Karmada"  # karmadactl's name for the host, which no member can have

_TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1,application/json"}


class Column(NamedTuple):
    name: str
    wide: bool = False


NAME = Column("NAME")


class Row(NamedTuple):
    cluster: str
    resource: Resource
    obj: Object  # in a table, only its metadata
    cells: dict[Column, object]

    @property
    def namespace(self) -> str:
        return str(dig(self.obj, "metadata", "namespace", default=""))

    @property
    def name(self) -> str:
        return str(dig(self.obj, "metadata", "name", default=""))

    @property
    def order(self) -> tuple[str, str, str]:
        return self.namespace, self.name, self.cluster


class Selection(NamedTuple):
    namespace: str  # empty for all
    names: Sequence[str]  # empty for all
    labels: str
    fields: str


class Reader:
    """One kind on one server."""

    def __init__(self, cluster: str, client: Client, resource: Resource, selection: Selection, *, table: bool) -> None:
        self.cluster = cluster
        self._client = client
        self._resource = resource
        self._selection = selection
        self._headers = _TABLE if table else None
        self._columns: list[Column] = []
        self._version = ""

    async def read(self) -> list[Row]:
        """Like `snapshot`, but it takes no permission to list to read objects by name."""
        namespace, names, _, _ = self._selection
        if not names or (self._resource.namespaced and not namespace):
            return await self.snapshot()
        rows = []
        for name in names:
            path = wire.object_path(self._resource, namespace, name)
            try:
                rows += self._rows(self._decode(await self._client.request("GET", path, headers=self._headers)))
            except NotFound:
                continue
        return rows

    async def snapshot(self) -> list[Row]:
        rows: list[Row] = []
        params = {**self._selectors(), "limit": str(PAGE_SIZE)}
        while True:
            page = self._decode(await self._client.request("GET", self._path(), params=params, headers=self._headers))
            rows += self._rows(page, listed=True)
            self._version = dig(page, "metadata", "resourceVersion", default="")
            params["continue"] = dig(page, "metadata", "continue")
            if not params["continue"]:
                return rows

    def watch(self, seconds: int) -> AbstractAsyncContextManager[Stream]:
        """The changes since the last snapshot, for `events` to read."""
        since = {"watch": "true", "resourceVersion": self._version, "timeoutSeconds": str(seconds)}
        return self._client.stream(self._path(), self._selectors() | since, self._headers)

    async def events(self, stream: Stream) -> AsyncIterator[tuple[str, Row]]:
        while lines := await stream.read_lines():
            for event in map(self._decode, filter(None, lines)):
                if event["type"] == "ERROR":
                    raise error_from_status(event["object"])
                for row in self._rows(event["object"]):
                    yield event["type"], row

    def _path(self) -> str:
        return wire.collection_path(self._resource, self._selection.namespace)

    def _selectors(self) -> dict[str, str]:
        _, names, labels, fields = self._selection
        return wire.selectors(labels, wire.field_equals("metadata.name", names[0]) if len(names) == 1 else fields)

    def _decode(self, data: bytes) -> Object:
        return wire.decode(data, self.cluster)

    def _rows(self, reply: Object, *, listed: bool = False) -> list[Row]:
        if reply.get("kind") == "Table" and reply.get("apiVersion") == "meta.k8s.io/v1":
            if definitions := reply.get("columnDefinitions"):  # a watch sends them only once
                self._columns = [Column(each["name"].upper(), bool(each.get("priority"))) for each in definitions]
            rows = [
                Row(self.cluster, self._resource, row["object"], dict(zip(self._columns, row["cells"], strict=False)))
                for row in reply.get("rows") or ()
            ]
        else:
            kind = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
            rows = [
                Row(self.cluster, self._resource, kind | obj, {NAME: dig(obj, "metadata", "name")})
                for obj in (reply.get("items") or () if listed else [reply])
            ]
        return [row for row in rows if not self._selection.names or row.name in self._selection.names]
