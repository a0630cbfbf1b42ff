"""One read that is put to several members, and what becomes of it when some of them fail."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

import anyio
import anyio.lowlevel
import orjson
from aiohttp import web
from multidict import CIMultiDict

from karmadad.api.meta import LabelSelector
from karmadad.api.objects import Object, Resource, dig, with_value
from karmadad.core.gateway import merging
from karmadad.core.gateway.merging import CLUSTER
from karmadad.core.gateway.splicing import Element
from karmadad.core.matching.label_query import label_query, parse_label_query
from karmadad.core.matching.selectors import label_meets
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.errors import ApiError, KubeError, NotFound, Unreachable
from karmadad.server.gateway.answers import BadAnswer, check_size
from karmadad.server.gateway.call import JSON, warning_header

SILENCE_TIMEOUT = 10.0  # seconds for which a member may be silent before a read goes on without it
MAX_WARNINGS = 10
HOST = ""  # the name for the host, when it is read beside the members. Its objects get no annotation.
GONE = "it is no longer part of this list"


class Body(Protocol):
    """A reply that is still arriving."""

    async def read(self) -> bytes:
        """Empty at the end."""


class Reader(Protocol):
    """Reads from one member. Any failure, a refusal too, raises KubeError."""

    def stream(
        self, path: str, params: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[Body]: ...


@dataclass(frozen=True)
class NarrowedReader:
    """Adds headers, such as those that impersonate, and a field selector to each read."""

    reader: Reader
    headers: Sequence[tuple[str, str]] = ()
    fields: str = ""

    def stream(
        self, path: str, params: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[Body]:
        params = dict(params or {})
        if self.fields:
            params["fieldSelector"] = ",".join(filter(None, (self.fields, params.get("fieldSelector"))))
        return self.reader.stream(path, params, CIMultiDict([*self.headers, *(headers or {}).items()]))


async def _always(_cluster: str, _namespace: str) -> bool:
    return True


@dataclass(frozen=True)
class MergedCollection:
    """A collection that several members have, and how much of it one caller may see."""

    members: Callable[[], Mapping[str, Reader | str]]  # a text says why that member cannot be asked
    path: str  # on the members, escaped
    resource: Resource
    visible: Callable[[str, str], Awaitable[bool]] = _always  # is given a member and a namespace
    hint: str = ""  # how to name a member, for when several have an object of one name
    annotations: Sequence[str] = (CLUSTER,)  # those that name an object's member
    # Edits or drops a visible object of a member. With it, lists are decoded whole, at several times the cost.
    adapt: Callable[[str, Object], Awaitable[Object | None]] | None = None
    owner_uid: Callable[[str, Object], str] | None = None  # the uid to show, given a namespace and an owner reference


class FanOut:
    """One request's reads from the members."""

    def __init__(self, collection: MergedCollection, query: Mapping[str, str], accept: str = "") -> None:
        self.collection = collection
        self.query = query
        self.failures: dict[str, KubeError] = {}
        self._row_objects = query.get("includeObject") != "None"
        labels, self._clusters = split_selector(query.get("labelSelector", ""))
        self._params = wire.selectors(labels, query.get("fieldSelector", ""))
        if query.get("includeObject") == "Object":  # otherwise rows come with metadata, which `visible` needs
            self._params["includeObject"] = "Object"
        wanted = [each.strip() for each in accept.split(",") if each.strip().startswith(f"{JSON};")]
        self._headers = {"Accept": ",".join([*wanted, JSON])}

    def members(self) -> dict[str, Reader | str]:
        """In order of name."""
        members, terms = self.collection.members(), self._clusters.match_expressions
        return {name: members[name] for name in sorted(members) if all(label_meets(t, {CLUSTER: name}) for t in terms)}

    def origin(self, cluster: str) -> dict[str, str]:
        return {} if cluster == HOST else dict.fromkeys(self.collection.annotations, cluster)

    async def shown_elements(self, cluster: str, elements: Sequence[Element]) -> list[bytes]:
        """Those of a list's items or rows that the caller may see, as the caller gets them."""
        collection, origin, shown = self.collection, self.origin(cluster), []
        edited: dict[tuple[str, bytes], bytes] = {}
        namespaces = [element.namespace for element in elements]
        visible = {namespace for namespace in set(namespaces) if await collection.visible(cluster, namespace)}
        for element, namespace in zip(elements, namespaces, strict=True):
            if namespace not in visible:
                continue
            if collection.adapt:
                if (obj := await collection.adapt(cluster, element.decoded())) is None:
                    continue
                element.replace(obj)
            if collection.owner_uid and (owners := element.owners):
                if (namespace, owners) not in edited:  # replicas share an owner
                    edited[namespace, owners] = wire.encode(self._shown_owners(namespace, orjson.loads(owners)))
                element.owners = edited[namespace, owners]
            shown.append(element.marked(cluster, origin, row_object=self._row_objects))
        return shown

    async def shown(self, cluster: str, obj: Object, version: str) -> Object | None:
        """An object, or a Table of it, as the caller gets it. None if the caller may not see it."""
        if not merging.is_table(obj):
            namespace = dig(obj, "metadata", "namespace", default="")
            if not await self.collection.visible(cluster, namespace):
                return None
            adapted = await self.collection.adapt(cluster, obj) if self.collection.adapt else obj
            if adapted and (owners := dig(adapted, "metadata", "ownerReferences")):
                adapted = with_value(adapted, ("metadata", "ownerReferences"), self._shown_owners(namespace, owners))
            return adapted and merging.marked(adapted, self.origin(cluster), version)
        rows = [
            {**row, "cells": [*row["cells"], cluster], "object": inner if self._row_objects else None}
            for row in obj.get("rows") or ()
            if (inner := await self.shown(cluster, row.get("object") or {}, version))
        ]
        columns = [*(obj.get("columnDefinitions") or ()), merging.CLUSTER_COLUMN]
        table = {**obj, "metadata": {"resourceVersion": version}, "columnDefinitions": columns, "rows": rows}
        return table if rows else None

    def _shown_owners(self, namespace: str, owners: Sequence[Object]) -> Sequence[Object]:
        uid = self.collection.owner_uid
        return [{**owner, "uid": uid(namespace, owner)} for owner in owners] if uid else owners

    def empty_list(self) -> Object:
        """The kind of list that was asked for, less its items, for when there is no member to say."""
        form = re.search(r"as=(Table|PartialObjectMetadataList)\b", self._headers["Accept"].partition(",")[0])
        return {"kind": form[1], "apiVersion": "meta.k8s.io/v1"} if form else {}

    def wants_a_table(self) -> bool:
        return merging.is_table(self.empty_list())

    def open(
        self, member: Reader | str, params: Mapping[str, str], name: str = ""
    ) -> AbstractAsyncContextManager[Body]:
        if isinstance(member, str):
            raise NotAsked(member)
        path = f"{self.collection.path}/{wire.segment(name)}" if name else self.collection.path
        return member.stream(path, {**self._params, **params}, self._headers)

    async def read(
        self,
        member: Reader | str,
        params: Mapping[str, str],
        consume: Callable[[bytes], Awaitable[None]],
        name: str = "",
    ) -> None:
        """Hands over the reply in chunks, with a turn of the event loop after each."""
        with anyio.move_on_after(SILENCE_TIMEOUT) as silence:
            async with self.open(member, params, name) as body:
                while chunk := await body.read():
                    silence.deadline = math.inf
                    await consume(chunk)
                    await anyio.lowlevel.checkpoint()
                    silence.deadline = anyio.current_time() + SILENCE_TIMEOUT
                return
        raise Unreachable(f"it was silent for {SILENCE_TIMEOUT:g}s")

    async def read_object(self, member: Reader | str, params: Mapping[str, str], name: str = "") -> Object:
        data = bytearray()

        async def collect(chunk: bytes) -> None:
            data.extend(chunk)
            check_size(len(data))

        await self.read(member, params, collect, name)
        return wire.decode(bytes(data), "the member")

    def failed(self, cluster: str, error: KubeError) -> None:
        """Notes a failure for a warning. Raises it if the member cannot go on from where the caller has left off."""
        resumes = self.query.get("continue") or self.query.get("resourceVersion", "") not in ("", merging.ANY_VERSION)
        if resumes and _blames_the_request(error):
            raise error
        self.failures[cluster] = error

    def require_an_answer(self, asked: int) -> None:
        """Raises if every member has failed, since an empty answer would then be no answer at all."""
        if not asked or len(self.failures) < asked:
            return
        errors = list(self.failures.values())
        if blame := next(filter(_blames_the_request, errors), None):
            raise blame
        if all(isinstance(error, ApiError) and error.code in (403, 404) for error in errors):
            raise min(errors, key=lambda error: isinstance(error, NotFound))
        raise ApiError(503, "ServiceUnavailable", "no member has answered: " + "; ".join(self.warnings()))

    def warnings(self) -> list[str]:
        plural = self.collection.resource.plural
        return warnings({cluster: _cause(error, plural) for cluster, error in self.failures.items()})

    def response(self) -> web.StreamResponse:
        return web.StreamResponse(headers=json_headers(self.warnings()))


class WaitGroup:
    """Waits until each of some members is done."""

    def __init__(self, clusters: Iterable[str]) -> None:
        self._missing = set(clusters)
        self._complete = anyio.Event()

    def done(self, cluster: str) -> None:
        self._missing.discard(cluster)
        if not self._missing:
            self._complete.set()

    async def wait(self) -> None:
        if self._missing:
            await self._complete.wait()


class NotAsked(Unreachable):
    """A member that is known to be out of reach. The message is fit for any caller."""


def warnings(causes: Mapping[str, str]) -> list[str]:
    """A line for each member that is missing from an answer, up to a limit."""
    lines = [f"{describe(cluster)} is left out: {causes[cluster]}" for cluster in sorted(causes)]
    if len(lines) > MAX_WARNINGS:
        lines[MAX_WARNINGS:] = [f"{len(lines) - MAX_WARNINGS} more clusters are left out"]
    return lines


def describe(cluster: str) -> str:
    return "the host" if cluster == HOST else f"cluster {cluster}"


def json_headers(texts: Sequence[str]) -> CIMultiDict[str]:
    """The headers of a JSON reply with these warnings."""
    return CIMultiDict([("Content-Type", JSON), *(("Warning", warning_header(text)) for text in texts)])


def whole_number(query: Mapping[str, str], key: str) -> int:
    text = query.get(key) or "0"
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise ApiError(400, "BadRequest", f"{key} must be a whole number")
    return int(text)


def is_set(query: Mapping[str, str], key: str) -> bool:
    """As an API server reads a flag: anything but these is true, even no value."""
    return query.get(key, "false").lower() not in ("0", "false")


def _blames_the_request(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.code in (400, 410, 422)


def _cause(error: KubeError, plural: str) -> str:
    if isinstance(error, NotFound):
        return f"it does not serve {plural} in this API"
    # Other messages give the member's address and the place of its credentials, which are not the caller's to know.
    return str(error) if isinstance(error, NotAsked | BadAnswer | ApiError) else "it did not answer"


def split_selector(text: str) -> tuple[str, LabelSelector]:
    """The label selector for the members, and the part of it that chooses among them."""
    if CLUSTER not in text:
        return text, LabelSelector()
    try:
        terms = parse_label_query(text).match_expressions
    except KarmadadError as error:
        raise ApiError(400, "BadRequest", str(error)) from None
    labels = LabelSelector(match_expressions=[term for term in terms if term.key != CLUSTER])
    return label_query(labels), LabelSelector(match_expressions=[term for term in terms if term.key == CLUSTER])
