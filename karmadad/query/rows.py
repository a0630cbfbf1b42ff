"""Reads objects from one server as rows, or from a member's Works when there are no credentials for it."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from karmadad.api import conditions, names, wellknown
from karmadad.api.meta import decode
from karmadad.api.objects import GroupKind, Object, Resource, annotations_of, dig, labels_of, with_value
from karmadad.api.work import WORK, Work, unpack
from karmadad.core.gateway.discovery import MERGED
from karmadad.core.matching.label_query import parse_label_query
from karmadad.core.matching.selectors import labels_match
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.errors import CredentialsError, NotFound, error_from_status
from karmadad.kube.transport import HttpRequest, Stream
from karmadad.query.session import NO_CREDENTIALS

HOST = "Karmada"  # karmadactl's name for the host, which no member can have
CLUSTER_ANNOTATION = f"{wellknown.OWN_PREFIX}cluster"
# What the gateway reads from the members at its root. Events come from the host too.
MERGED_KINDS = frozenset(resource.group_kind for resource in MERGED)

_TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1,application/json"}


class Column(NamedTuple):
    """A column of a server's table. A wide one is shown only with `-o wide`."""

    name: str
    wide: bool = False


NAME = Column("NAME")


def narrowed(labels: str, clusters: Sequence[str]) -> str:
    """A selector for a merged list, which spares the gateway the other members if only one is wanted."""
    if len(clusters) != 1:
        return labels
    if not re.fullmatch(names.DNS_SUBDOMAIN, clusters[0]):
        raise KarmadadError(f'there is no cluster named "{clusters[0]}"')
    return ",".join(filter(None, (labels, f"{CLUSTER_ANNOTATION}={clusters[0]}")))


class ObjectRow(NamedTuple):
    """One object on one cluster, with its cells in that server's table."""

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

    def with_cluster(self) -> Object:
        """The object, with an annotation that names its cluster."""
        return with_value(self.obj, ("metadata", "annotations", CLUSTER_ANNOTATION), self.cluster)


class RowFilter(NamedTuple):
    """Which objects of a kind to read."""

    namespace: str  # empty for all
    names: Sequence[str]  # empty for all
    labels: str
    fields: str


class RowReader:
    """Lists and watches one kind on one server."""

    def __init__(
        self,
        cluster: str,
        client: Client,
        resource: Resource,
        selection: RowFilter,
        *,
        table: bool,
        whole: bool = False,
    ) -> None:
        """The rows of a `table` have only each object's metadata, unless the `whole` is asked for."""
        self.cluster = cluster
        self._client = client
        self._resource = resource
        self._selection = selection
        self._headers = _TABLE if table else None
        self._params = {"includeObject": "Object"} if table and whole else {}
        self._columns: list[Column] = []
        self._version = ""

    async def read(self) -> list[ObjectRow]:
        """Like `snapshot`, but it gets named objects one by one, which needs no permission to list."""
        namespace, names, _, _ = self._selection
        if not names or (self._resource.namespaced and not namespace):
            return await self.snapshot()
        rows = []
        for name in names:
            path = wire.object_path(self._resource, namespace, name)
            try:
                reply = await self._client.request("GET", path, params=self._params, headers=self._headers)
            except NotFound:
                continue
            rows += self._rows(self._decode(reply))
        return rows

    async def snapshot(self) -> list[ObjectRow]:
        rows: list[ObjectRow] = []
        request = HttpRequest("GET", self._path(), self._selectors() | self._params, self._headers)
        async for reply, is_restart in self._client.list_replies(request):
            if is_restart:
                rows.clear()
            rows += self._rows(self._decode(reply.body), listed=True)
            self._version = reply.version
        return rows

    def watch(self, seconds: int) -> AbstractAsyncContextManager[Stream]:
        """The changes since the last snapshot, for `events` to read."""
        since = {"watch": "true", "resourceVersion": self._version, "timeoutSeconds": str(seconds)}
        return self._client.stream(self._path(), self._selectors() | since, self._headers)

    async def events(self, stream: Stream) -> AsyncIterator[tuple[str, ObjectRow]]:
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

    def _rows(self, reply: Object, *, listed: bool = False) -> list[ObjectRow]:
        if reply.get("kind") == "Table" and reply.get("apiVersion") == "meta.k8s.io/v1":
            if definitions := reply.get("columnDefinitions"):  # a watch sends them only once
                self._columns = [Column(each["name"].upper(), bool(each.get("priority"))) for each in definitions]
            rows = [
                ObjectRow(
                    self.cluster, self._resource, row["object"], dict(zip(self._columns, row["cells"], strict=False))
                )
                for row in reply.get("rows") or ()
            ]
        else:
            kind = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
            rows = [
                ObjectRow(self.cluster, self._resource, kind | obj, {NAME: dig(obj, "metadata", "name")})
                for obj in (reply.get("items") or () if listed else [reply])
            ]
        return [row for row in rows if not self._selection.names or row.name in self._selection.names]


class MergedRowReader(RowReader):
    """Reads one of the gateway's merged kinds, whose objects name their own clusters."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        selection: RowFilter,
        keeps: Callable[[str], bool] = bool,
        *,
        table: bool = False,
        whole: bool = False,
    ) -> None:
        """`keeps` says whether a cluster's rows are wanted."""
        super().__init__(HOST, client, resource, selection, table=table, whole=whole)
        self._keeps = keeps
        self._names_a_template = False

    async def read(self) -> list[ObjectRow]:
        return await self.snapshot()  # a get would refuse a name that members share

    async def snapshot(self) -> list[ObjectRow]:
        knew = self._names_a_template
        rows = await super().snapshot()
        return rows if knew == self._names_a_template else await super().snapshot()

    def _selectors(self) -> dict[str, str]:
        """Asked for a name that the host has too, the gateway gives the template. Only a wider list has its copies."""
        if len(self._selection.names) != 1:
            return super()._selectors()
        if self._names_a_template:
            return wire.selectors(self._selection.labels, "")
        # The selector for one cluster would hide the template.
        return wire.selectors("", wire.field_equals("metadata.name", self._selection.names[0]))

    def _rows(self, reply: Object, *, listed: bool = False) -> list[ObjectRow]:
        rows = [
            row._replace(
                cluster=annotations_of(row.obj).get(CLUSTER_ANNOTATION, HOST),
                cells={column: cell for column, cell in row.cells.items() if column.name != "CLUSTER"},
            )
            for row in super()._rows(reply, listed=listed)
        ]
        self._names_a_template |= len(self._selection.names) == 1 and any(row.cluster == HOST for row in rows)
        # ReplicaSets of one name come as one object, which lists their clusters.
        return [row for row in rows if any(map(self._keeps, row.cluster.split(",")))]


async def rows_from_works(
    host: Client, cluster: str, wanted: Mapping[str, tuple[Sequence[Resource], RowFilter]]
) -> dict[str, list[ObjectRow]]:
    """What a member runs as far as its Works tell, for each wanted type that they hold."""
    works = [decode(obj, Work) for obj in await host.list(WORK, names.execution_namespace(cluster))]
    objects = [obj for work in works for obj in _applied(work)]
    answer = {}
    for text, (kinds, selection) in wanted.items():
        if selection.fields:
            raise CredentialsError(f"{NO_CREDENTIALS}, and Works cannot answer a field selector")
        rows = [_row(cluster, kind, obj) for kind in kinds for obj in objects if GroupKind.of(obj) == kind.group_kind]
        if rows:
            answer[text] = _selected(rows, selection)
    # Pods and events are in no Work, so an empty answer could wrongly suggest that the member has none.
    if not answer:
        raise CredentialsError(f"{NO_CREDENTIALS}, and its Works hold no {' or '.join(wanted)}")
    return answer


def _applied(work: Work) -> Iterator[Object]:
    applied = conditions.find(work.status.conditions, conditions.APPLIED)
    reports = {report.identifier.ordinal: report for report in work.status.manifest_statuses}
    for ordinal, manifest in enumerate(work.spec.workload.manifests):
        report = reports.get(ordinal)
        if report or (applied and applied.status == "True"):
            obj = with_value(unpack(manifest), ("metadata", "labels", wellknown.MANAGED), "true")
            yield {**obj, "status": report.status} if report and report.status else obj


def _selected(rows: list[ObjectRow], selection: RowFilter) -> list[ObjectRow]:
    selector = parse_label_query(selection.labels)
    return [
        row
        for row in rows
        if (not row.resource.namespaced or selection.namespace in ("", row.namespace))
        and (not selection.names or row.name in selection.names)
        and labels_match(selector, labels_of(row.obj))
    ]


def _row(cluster: str, resource: Resource, obj: Object) -> ObjectRow:
    cells: dict[Column, object] = {NAME: obj["metadata"]["name"]}
    if resource.group == "apps" and resource.kind in ("Deployment", "StatefulSet") and (status := obj.get("status")):
        cells[Column("READY")] = f"{status.get('readyReplicas', 0)}/{dig(obj, 'spec', 'replicas', default=1)}"
        if resource.kind == "Deployment":
            cells[Column("UP-TO-DATE")] = status.get("updatedReplicas", 0)
            cells[Column("AVAILABLE")] = status.get("availableReplicas", 0)
    return ObjectRow(cluster, resource, obj, cells)
