"""Finds where in the fleet something runs, by a part of its name or of its image."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from karmadad.api.objects import Object, Resource, annotations_of
from karmadad.api.search import CACHE_PATH, CACHED_HEADER, WHOLE_HEADER
from karmadad.core.gateway.merging import CLUSTER
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.errors import ApiError
from karmadad.kube.transport import HttpRequest
from karmadad.query.kinds import UnknownType, find_kinds
from karmadad.query.rows import ObjectRow
from karmadad.query.search import Search, SearchResult, find_objects
from karmadad.query.session import Session

_PAGE = 2000


async def search_fleet(session: Session, search: Search, words: Sequence[str], *, live: bool = False) -> SearchResult:
    """The objects that have every word in their name or in one of their images.

    With no namespace in the search or in the context, it looks in all. A gateway's search cache answers if it has the
    kinds and the caller may read it, unless the search is `live`. Otherwise the members are asked.
    """
    if not search.namespace and session.namespace == "default":
        search = replace(search, all_namespaces=True)
    rows = None if live or not session.has_host else await _from_cache(session, search, words)
    if rows is not None:
        return SearchResult(rows, empty_message="No resources found in the search cache; --live asks the members.")
    result = await find_objects(session, replace(search, scope="members"))
    return replace(result, rows=[row for row in result.rows if _matches(row.obj, words)])


def images_of(obj: Object) -> list[str]:
    """Of every container in the spec, whatever the kind."""
    return list(dict.fromkeys(_images(obj.get("spec"))))


def _images(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(image := value.get("image"), str):
            yield image
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _images(each)


def _matches(obj: Object, words: Sequence[str]) -> bool:
    text = " ".join([obj["metadata"]["name"], *images_of(obj)]).lower() if words else ""
    return all(word.lower() in text for word in words)


async def _from_cache(session: Session, search: Search, words: Sequence[str]) -> list[ObjectRow] | None:
    """None if the cache cannot answer."""
    await session.discovery.refresh()
    rows: list[ObjectRow] = []
    warnings: dict[str, None] = {}
    with suppress(ApiError, UnknownType):
        for kind in (kind for text in search.types for kind in find_kinds(session.discovery.served(), text)):
            namespace = "" if search.all_namespaces else search.namespace or session.namespace
            found = await _read(session.host, kind, namespace, search, words, warnings)
            if found is None:
                return None
            rows += sorted(found, key=lambda row: row.order)
        for text in warnings:
            session.warn(text)
        return rows
    return None


async def _read(
    host: Client, kind: Resource, namespace: str, search: Search, words: Sequence[str], warnings: dict[str, None]
) -> list[ObjectRow] | None:
    path, rows = CACHE_PATH + wire.collection_path(kind, namespace), []
    chosen = f"{CLUSTER} in ({','.join(search.clusters)})" if search.clusters else ""
    params = {**wire.selectors(",".join(filter(None, (search.labels, chosen))), ""), "limit": str(_PAGE)}
    while True:
        reply = await host.exchange(HttpRequest("GET", path, params, quiet=True))
        # A member that the cache does not follow, or a name that is mistyped, must not look like an empty one.
        cached = reply.headers.get(CACHED_HEADER, "")
        if not cached.isdecimal() or int(cached) < max(len(search.clusters), 1):
            return None
        warnings |= dict.fromkeys(wire.warnings(text for key, text in reply.headers.items() if key == "Warning"))
        if reply.headers.get(WHOLE_HEADER) != "true":
            warnings[f"the search cache has {kind.plural} of only some members or namespaces; --live asks all"] = None
        page = wire.decode(reply.body, host.name)
        rows += [
            ObjectRow(annotations_of(obj)[CLUSTER], kind, obj, {}) for obj in page["items"] if _matches(obj, words)
        ]
        if not (token := page["metadata"].get("continue")):
            return rows
        params["continue"] = token
