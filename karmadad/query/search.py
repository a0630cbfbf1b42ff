"""Looks for objects on the members, the host or both."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from karmadad.api.cluster import Cluster
from karmadad.api.objects import Resource
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery, Served
from karmadad.query.kinds import UnknownType, Wanted, find_kinds
from karmadad.query.rows import (
    HOST,
    MERGED_KINDS,
    MergedRowReader,
    ObjectRow,
    RowFilter,
    RowReader,
    narrowed,
    rows_from_works,
)
from karmadad.query.session import Session
from karmadad.util.jsonpath_output import FieldPath


@dataclass(frozen=True)
class Search:
    """Which objects to look for, and where. Give either names or selectors, not both."""

    wanted: Sequence[Wanted]
    namespace: str = ""
    all_namespaces: bool = False
    labels: str = ""
    fields: str = ""
    clusters: Sequence[str] = ()
    scope: str | None = None  # members, karmada or all; by default it depends on the type
    sort_by: FieldPath | None = None  # in place of namespace, name and cluster

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys(each.type for each in self.wanted))


@dataclass
class SearchResult:
    """What a search found, and what it could not find or reach."""

    rows: list[ObjectRow] = field(default_factory=list)  # by kind, namespace, name and cluster
    errors: dict[str, KarmadadError] = field(default_factory=dict)  # by cluster
    unknown: list[str] = field(default_factory=list)  # a message for each type that no server has
    missing: list[str] = field(default_factory=list)  # a message for each name that no server has
    empty_message: str = "No resources found."


# The rows of each type that a server knows.
_Answer = dict[str, list[ObjectRow]]


async def find_objects(session: Session, search: Search, *, table: bool = False) -> SearchResult:
    """With `table`, rows hold the servers' own table cells and only each object's metadata, unless they are sorted."""
    return await Finder(session, search, table=table).find()


class Finder:
    """A search, with each of its types assigned to the host, the members or both."""

    def __init__(self, session: Session, search: Search, *, table: bool) -> None:
        self.members: list[Cluster] = []
        self.host_types: list[str] = []
        self.member_types: list[str] = []
        self._session = session
        self._search = search
        self._table = table
        self._whole = search.sort_by is not None
        self._namespace = "" if search.all_namespaces else search.namespace or session.namespace
        self._namespaced = False  # whether any of the types is namespaced
        self._on_host: Sequence[Served] = ()
        self._scopes: dict[str, str] = {}  # by type
        self._unknown_types: dict[str, str] = {}

    async def prepare(self) -> None:
        """Decides which servers to ask about which types."""
        if self._session.has_host or self._search.scope in ("karmada", "all"):
            await self._session.discovery.refresh()
            self._on_host = self._session.discovery.served()
        gateway = await self._session.detect_gateway()
        for text in self._search.types:
            kinds = self._kinds(self._on_host, text)
            merged = [gateway and kind.group_kind in MERGED_KINDS for kind in kinds]
            scope = self._scopes[text] = self._search.scope or await self._usual_scope(kinds)
            if scope != "members" or any(merged):
                self.host_types.append(text)
            if scope != "karmada" and not (merged and all(merged)) and not (scope == "all" and await self._is_tenant()):
                self.member_types.append(text)
        if self.member_types or (self._search.clusters and not await self._is_tenant()):
            clusters = await self._session.clusters(self._search.clusters)
            self.members = clusters if self.member_types else []

    async def find(self) -> SearchResult:
        await self.prepare()
        asked = await self._session.ask(self.members, self._ask_member)
        answers, result = list(asked.values.values()), SearchResult(errors=asked.errors)
        try:
            answers.append(await _read(await self.readers(None)) if self.host_types else {})
        except KarmadadError as error:
            result.errors[HOST] = error

        if self.member_types and not self.members and not self.host_types:
            result.empty_message = "No member Clusters found in Karmada control plane."
            result.missing = [f'{text} "{name}" not found' for text, name in self._search.wanted if name]
            return result
        if self._namespace and self._namespaced:
            result.empty_message = f"No resources found in {self._namespace} namespace."
        for text in self._search.types:
            rows = [row for answer in answers for row in answer.get(text, ())]
            result.rows += _sorted(rows)
            if result.errors:
                continue  # what seems to be missing may be on the cluster that failed
            if not any(text in answer for answer in answers):
                result.unknown.append(self.unknown_type_message(text))
            else:
                absent = [name for name in self._selection(text).names if all(row.name != name for row in rows)]
                result.missing += [f'{text} "{name}" not found' for name in absent]
        if order := self._search.sort_by:
            result.rows = order.ordered(result.rows, [row.with_cluster() for row in result.rows])
        return result

    async def readers(self, member: Cluster | None) -> dict[str, list[RowReader]]:
        """The readers for each type that a member serves. None stands for the host."""
        if member is None:
            return self._readers(HOST, self._session.host, self._session.discovery, self.host_types)
        client = await self._session.require_member(member)
        discovery = Discovery(client)
        await discovery.refresh()
        return self._readers(member.metadata.name, client, discovery, self.member_types)

    def unknown_type_message(self, text: str) -> str:
        return self._unknown_types.get(text, f'no member has the resource type "{text}"; try --operation-scope karmada')

    async def _usual_scope(self, kinds: list[Resource]) -> str:
        if kinds and all(kind.group.endswith(".karmada.io") for kind in kinds):
            return "karmada"
        return "all" if await self._is_tenant() else "members"

    async def _is_tenant(self) -> bool:
        """Whether the caller has only the gateway's root, where kinds that are not merged are the host's."""
        return self._session.is_gateway and not await self._session.may_proxy()

    async def _ask_member(self, member: Cluster) -> _Answer:
        if await self._session.member(member):
            return await _read(await self.readers(member))
        name, served = member.metadata.name, self._on_host
        wanted = {text: (self._kinds(served, text), self._selection(text)) for text in self.member_types}
        answer = await rows_from_works(self._session.host, name, wanted)
        self._session.warn(f"{name}: there are no credentials for it, so this is what its Works say")
        return answer

    def _readers(self, name: str, client: Client, discovery: Discovery, types: list[str]) -> dict[str, list[RowReader]]:
        return {
            text: [reader for kind in kinds if (reader := self._reader(name, client, kind, text))]
            for text in types
            if (kinds := self._kinds(discovery.served(), text))
        }

    def _reader(self, name: str, client: Client, kind: Resource, text: str) -> RowReader | None:
        """None for a kind that another server is asked about, as happens with a category such as `all`."""
        selection, scope, clusters = self._selection(text), self._scopes[text], self._search.clusters
        if not (self._session.is_gateway and kind.group_kind in MERGED_KINDS):
            reader = RowReader(name, client, kind, selection, table=self._table, whole=self._whole)
            return None if name == HOST and scope == "members" else reader

        def keeps(cluster: str) -> bool:
            if cluster == HOST:
                return scope != "members"
            return scope != "karmada" and (cluster in clusters or not clusters)

        selection = selection._replace(labels=narrowed(selection.labels, clusters))
        merged = MergedRowReader(client, kind, selection, keeps, table=self._table, whole=self._whole)
        return merged if name == HOST else None

    def _kinds(self, served: Sequence[Served], text: str) -> list[Resource]:
        try:
            kinds = find_kinds(served, text)
        except UnknownType as error:
            if served is self._on_host or not self._session.has_host:
                self._unknown_types[text] = str(error)
            return []
        self._namespaced |= any(kind.namespaced for kind in kinds)
        return kinds

    def _selection(self, text: str) -> RowFilter:
        names = [each.name for each in self._search.wanted if each.type == text and each.name]
        return RowFilter(self._namespace, names, self._search.labels, self._search.fields)


async def _read(readers: dict[str, list[RowReader]]) -> _Answer:
    return {text: [row for reader in readers[text] for row in await reader.read()] for text in readers}


def _sorted(rows: list[ObjectRow]) -> list[ObjectRow]:
    return sorted(rows, key=lambda row: (row.resource.group_kind, row.order))
