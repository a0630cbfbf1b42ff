"""Finds objects across the fleet, each with its events."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, dig, without
from karmadad.api.resources import EVENT
from karmadad.core.apply.secrets import LAST_APPLIED, masked
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.wire import field_equals
from karmadad.query.rows import HOST, MERGED_KINDS, ObjectRow
from karmadad.query.search import Finder, Search, SearchResult
from karmadad.query.session import Session

# By cluster, and by the UID of the object that they are about.
_Events = dict[str, dict[str, list[Object]]]


class Description(NamedTuple):
    """One object on one cluster, with a Secret's values masked, and its events from oldest to newest."""

    row: ObjectRow
    events: list[Object] | None  # None if they were not asked for or could not be read


async def describe_objects(
    session: Session, search: Search, *, with_events: bool = True
) -> tuple[list[Description], SearchResult]:
    """The objects that a search finds, and the search's result, which says what it could not find or reach."""
    finder = Finder(session, search, table=False)
    result = await finder.find()
    result.rows = [row._replace(obj=_redacted(row.obj)) for row in result.rows]
    events = await _all_events(session, finder.members, result.rows, result.errors) if with_events else {}
    return [
        Description(row, events[row.cluster].get(_uid(row), []) if row.cluster in events else None)
        for row in result.rows
    ], result


async def _all_events(
    session: Session, members: Sequence[Cluster], rows: Sequence[ObjectRow], errors: dict[str, KarmadadError]
) -> _Events:
    def rows_on(cluster: str) -> list[ObjectRow]:
        return [row for row in rows if server_of(row) == cluster and _uid(row)]  # those from Works have no UID

    def server_of(row: ObjectRow) -> str:
        return HOST if session.is_gateway and row.resource.group_kind in MERGED_KINDS else row.cluster

    async def ask(member: Cluster) -> dict[str, list[Object]]:
        return await _events(await session.require_member(member), rows_on(member.metadata.name))

    answers = await session.ask([member for member in members if rows_on(member.metadata.name)], ask)
    errors |= answers.errors
    if not rows_on(HOST):
        return answers.values
    try:
        events = await _events(session.host, rows_on(HOST))
    except KarmadadError as error:
        errors[HOST] = error
        return answers.values
    return answers.values | {name: events | answers.values.get(name, {}) for name in {r.cluster for r in rows_on(HOST)}}


async def _events(client: Client, rows: Sequence[ObjectRow]) -> dict[str, list[Object]]:
    """One list for each kind and namespace, however many objects there are."""
    places: dict[tuple[str, str], list[ObjectRow]] = {}
    for row in rows:
        places.setdefault((row.namespace, row.resource.kind), []).append(row)
    by_uid: dict[str, list[Object]] = {}
    for (namespace, kind), here in places.items():
        fields = [field_equals("involvedObject.kind", kind)]
        if len(here) == 1:
            fields.append(field_equals("involvedObject.name", here[0].name))
        uids = {row.name: _uid(row) for row in here}
        for event in sorted(await client.list(EVENT, namespace, fields=",".join(fields)), key=last_seen):
            about = event["involvedObject"]
            # Kubelets give their node's name as its UID, and some sources give none.
            named = about.get("uid", "") in ("", about.get("name"))
            by_uid.setdefault(uids.get(about.get("name"), "") if named else about["uid"], []).append(_redacted(event))
    return by_uid


def last_seen(event: Object) -> datetime:
    times = dig(event, "series", "lastObservedTime"), event.get("lastTimestamp"), event.get("eventTime")
    return datetime.fromisoformat(next(filter(None, times), event["metadata"]["creationTimestamp"]))


def _redacted(obj: Object) -> Object:
    """The object without managedFields, its last applied configuration or a Secret's values."""
    obj = without(without(obj, "metadata", "managedFields"), "metadata", "annotations", LAST_APPLIED)
    return masked(obj, _size)


def _size(field: str, value: object) -> str:
    text = str(value)
    return f"{len(text.rstrip('=')) * 3 // 4 if field == 'data' else len(text.encode())} bytes"


def _uid(row: ObjectRow) -> str:
    return str(dig(row.obj, "metadata", "uid", default=""))
