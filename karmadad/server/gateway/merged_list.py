"""Lists a collection on several members, as one list."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import anyio
import anyio.lowlevel
from aiohttp import web

from karmadad.api.objects import Object
from karmadad.core.gateway import merging
from karmadad.core.gateway.merging import Extent, Position
from karmadad.core.gateway.splicing import Element, Fields, ListSplitter, realigned
from karmadad.kube import wire
from karmadad.kube.errors import ApiError, Gone, KubeError
from karmadad.runtime.tasks import for_each
from karmadad.server.gateway.answers import check_size, columns_of, reading_an_answer, token_of, version_of
from karmadad.server.gateway.fanout import GONE, FanOut, WaitGroup, describe, whole_number

MAX_PAGE = 1000  # items. A page is held in memory, and a server may always send fewer than were asked for.
MAX_HELD = 2 << 20  # bytes. A longer unpaged list is passed on as it arrives, so its members are interleaved.
AT_ONCE = 32


@dataclass
class _Part:
    """One member's answer."""

    splitter: ListSplitter = field(default_factory=ListSplitter)
    batches: list[list[bytes]] = field(default_factory=list)  # of marked elements that have not been sent
    held: int = 0  # their bytes
    size: int = 0
    version: str = ""
    token: str = ""

    @property
    def extent(self) -> Extent:
        return Extent(self.size, self.version, self.token)


class MergedList:
    """One list request."""

    def __init__(self, fan: FanOut, request: web.BaseRequest) -> None:
        self._fan = fan
        self._request = request
        self._members = fan.members()
        self._version = fan.query.get("resourceVersion", "")
        self._versions = merging.member_versions(self._version)
        self._parts: dict[str, _Part] = {}
        self._response: web.StreamResponse | None = None
        self._envelope: Object = {}
        self._separator = b""
        # For a list that is passed on as it arrives. Warnings are headers, so every member must have been heard first.
        self._room: float = float("inf")
        self._heard = WaitGroup(self._members)
        self._writing = anyio.Lock()

    async def serve(self) -> web.StreamResponse:
        limit = min(whole_number(self._fan.query, "limit"), MAX_PAGE)
        if token := self._fan.query.get("continue"):
            try:
                position = Position.decode(token)
            except merging.InvalidToken as error:
                raise ApiError(400, "BadRequest", str(error)) from None
            clusters, position = await self._next_page(position, limit or MAX_PAGE)
        elif limit and self._version != merging.ANY_VERSION:  # at which API servers, too, ignore the limit
            clusters, position = await self._first_page(limit)
        else:
            clusters, position = await self._whole()
        for cluster in clusters:
            await self._send(self._parts[cluster])
        return await self._finish(position)

    async def _whole(self) -> tuple[list[str], Position]:
        self._room = MAX_HELD
        await for_each(self._members, lambda name: self._read(name, self._start(name)), at_once=len(self._members))
        self._fan.require_an_answer(len(self._members))
        return sorted(self._parts), Position({name: part.version for name, part in self._parts.items()})

    async def _first_page(self, limit: int) -> tuple[list[str], Position]:
        """Asks every member, since clients watch from the version of the first page."""
        gathered = 0

        async def ask(cluster: str) -> None:
            nonlocal gathered
            await self._read(cluster, {**self._start(cluster), "limit": str(max(limit - gathered, 1))})
            gathered += self._parts[cluster].size if cluster in self._parts else 0

        await for_each(self._members, ask, at_once=AT_ONCE)
        self._fan.require_an_answer(len(self._members))
        return merging.first_page({name: part.extent for name, part in self._parts.items()}, limit)

    async def _next_page(self, position: Position, room: int) -> tuple[list[str], Position]:
        versions, pending, token = dict(position.versions), sorted(set(position.pending)), position.token
        while pending and room > 0:
            cluster = pending[0]
            params = {"continue": token} if token else _exactly(versions.get(cluster, ""))
            await self._read(cluster, {**params, "limit": str(room)})
            if part := self._parts.get(cluster):
                room, token = room - part.size, part.token
            elif not self._fan.wants_a_table():
                # A cache watches from the first page's version, and so would never get the rest of this member.
                raise Gone(410, "Expired", f"{describe(cluster)} has dropped out between two pages; list again")
            else:
                versions.pop(cluster, None)
                token = ""
            if token:
                break
            del pending[0]
        return list(self._parts), Position(versions, pending, token)

    def _start(self, cluster: str) -> dict[str, str]:
        """The member's part of the version that was asked for."""
        version = self._version if self._version == merging.ANY_VERSION else self._versions.get(cluster)
        if not version:
            return {}
        match = self._fan.query.get("resourceVersionMatch")
        return {"resourceVersion": version, **({"resourceVersionMatch": match} if match else {})}

    async def _read(self, cluster: str, params: Mapping[str, str]) -> None:
        part = _Part()
        member = self._members.get(cluster, GONE)

        async def keep(elements: list[Fields]) -> None:
            is_row = merging.is_table(part.splitter.envelope)
            columns_of(part.splitter.envelope)
            if batch := await self._fan.shown_elements(cluster, [Element(each, is_row=is_row) for each in elements]):
                part.batches.append(batch)
                part.size += len(batch)
                part.held += (added := sum(map(len, batch)))
                self._room -= added

        async def consume(chunk: bytes) -> None:
            self._heard.done(cluster)
            await keep(part.splitter.feed(chunk))
            check_size(part.held + part.splitter.held)
            if self._room < 0 and part.batches:
                await self._heard.wait()
                await self._send(part)

        try:
            with reading_an_answer():
                await self._fan.read(member, params, consume)
                await keep(part.splitter.finish())
                part.version, part.token = version_of(part.splitter.envelope), token_of(part.splitter.envelope)
            self._parts[cluster] = part
        except KubeError as error:
            if self._response is not None:  # too late for a warning, and the list must not look complete
                if transport := self._request.transport:
                    transport.abort()
                raise ConnectionAbortedError(f"{cluster} failed in the middle of a list: {error}") from None
            self._fan.failed(cluster, error)
        self._heard.done(cluster)

    async def _send(self, part: _Part) -> None:
        async with self._writing:
            response = await self._begin(part.splitter.envelope)
            columns, wanted = part.splitter.envelope.get("columnDefinitions"), self._envelope.get("columnDefinitions")
            while part.batches:
                batch = part.batches.pop(0)
                if columns and wanted and columns != wanted[:-1]:
                    batch = [realigned(row, columns, wanted[:-1]) for row in batch]
                await response.write(self._separator + b",".join(batch))
                self._separator = b","
                await anyio.lowlevel.checkpoint()
            part.held = 0

    async def _begin(self, envelope: Object) -> web.StreamResponse:
        """Sends the headers and the start of the body, once."""
        if self._response is None:
            resource = self._fan.collection.resource
            self._envelope = {"kind": f"{resource.kind}List", "apiVersion": resource.api_version, **envelope}
            self._envelope.pop("metadata", None)  # it comes last, when every member's version is known
            if is_table := merging.is_table(envelope):
                columns = envelope.get("columnDefinitions") or ()
                self._envelope["columnDefinitions"] = [*columns, merging.CLUSTER_COLUMN]
            self._response = self._fan.response()
            await self._response.prepare(self._request)
            await self._response.write(wire.encode(self._envelope)[:-1] + (b',"rows":[' if is_table else b',"items":['))
        return self._response

    async def _finish(self, position: Position) -> web.StreamResponse:
        envelopes = (part.splitter.envelope for part in self._parts.values())
        response = await self._begin(next(envelopes, self._fan.empty_list()))
        metadata = {"resourceVersion": merging.merged_version(position.versions)}
        if token := position.encode():
            metadata["continue"] = token
        await response.write_eof(b'],"metadata":%b}\n' % wire.encode(metadata))
        return response


def _exactly(version: str) -> dict[str, str]:
    return {"resourceVersion": version, "resourceVersionMatch": "Exact"} if version else {}
