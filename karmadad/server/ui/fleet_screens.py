"""The screens about the whole fleet. Each function gives the values for the template of its name."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import anyio

from karmadad.api.cluster import CLUSTER
from karmadad.api.work import WORK
from karmadad.core.clusters import is_paused
from karmadad.query.health import ClusterShare, Grade, shares_of
from karmadad.query.liveness import last_heartbeat
from karmadad.query.overview import Application
from karmadad.query.rights import right_to
from karmadad.query.status import MemberState
from karmadad.query.unpropagated import Unpropagated, find_unpropagated
from karmadad.server.ui.visit import BadLink, Visit

Values = dict[str, Any]

_ROWS = 25
_PROBLEMS = 6
_FEW_MEMBERS = 12  # up to so many always have a column; of more, only those that the rows are on
_COLUMNS = 100
_SEARCH_INTERVAL = 30.0  # what goes nowhere may be of any kind, and is too much to watch
_SEARCH_DELAY = 1.0  # lets the rest of the screen go first


async def overview(visit: Visit) -> Values:
    fleet, namespace = visit.fleet.overview, visit.text("namespace")
    applications = list(fleet.applications.values())
    rows = visit.window(_filtered(visit, applications), _ROWS)
    shares = [shares_of(each.objects) for each in rows.items]
    members = {each.name: each for each in fleet.report.members or ()}
    columns = _columns(members, shares)
    active = [each for each in applications if each.objects]
    return {
        "title": "Overview",
        "problems": visit.window(fleet.problems, _PROBLEMS, "problems"),
        "faults": sum(each.grade >= Grade.UNKNOWN for each in fleet.problems),
        "rows": rows,
        "shares": shares,
        "columns": columns[:_COLUMNS],
        "more_columns": max(0, len(columns) - _COLUMNS),
        "members": members,
        "member_names": sorted(members or {name for each in active for name in each.state.clusters}),
        "namespaces": sorted({each.name.namespace for each in applications} - {""}),
        "policies": len(applications),
        "grades": Counter(each.grade for each in active),
        "replicas": sum(each.state.replicas for each in active),
        "ready_replicas": sum(each.state.ready_replicas for each in active),
        "rolling": [position for _, position in fleet.rollouts if position.progress.is_under_way],
        "quotas": visit.window([each for each in fleet.quotas if namespace in ("", each.namespace)], 6, "quotas"),
        "services": visit.window([each for each in fleet.services if namespace in ("", each.namespace)], 6, "services"),
        "unpropagated": visit.window(await _unpropagated(visit), 10, "nowhere"),
    }


def _filtered(visit: Visit, applications: list[Application]) -> list[Application]:
    if namespace := visit.text("namespace"):
        applications = [each for each in applications if each.name.namespace == namespace]
    if member := visit.text("member"):
        applications = [each for each in applications if _is_on(each, member)]
    if health := visit.text("health"):
        applications = [each for each in applications if each.objects and (health == "healthy") == (not each.grade)]
    if visit.text("q"):
        applications = [
            each for each in applications if visit.matches(str(each.name), *(one.state.name for one in each.objects))
        ]
    return applications


def _is_on(application: Application, member: str) -> bool:
    return any(copy.cluster == member for each in application.objects for copy in each.state.copies)


def _columns(members: dict[str, MemberState], shares: Sequence[dict[str, ClusterShare]]) -> list[str]:
    used = {name for row in shares for name in row}
    return sorted(used.union(members) if len(members) <= _FEW_MEMBERS else used)


async def _unpropagated(visit: Visit) -> list[Unpropagated]:
    fleet, scopes = visit.fleet.overview, visit.fleet.namespaces or [""]

    async def search() -> list[Unpropagated]:
        await anyio.sleep(_SEARCH_DELAY)
        return [each for scope in scopes for each in (await find_unpropagated(visit.session, scope, ())).objects]

    reading = await visit.readings.get("unpropagated", search, every=_SEARCH_INTERVAL, wait=False)
    return [
        each
        for each in reading.value or ()
        if each.ref not in fleet.objects and visit.text("namespace") in ("", each.namespace)
        if visit.matches(each.namespace, each.name)
    ]


async def members(visit: Visit) -> Values:
    report, clusters = visit.fleet.overview.report, visit.fleet.clusters or {}

    def is_shown(member: MemberState) -> bool:
        labels = (f"{key}={value}" for key, value in clusters[member.name].metadata.labels.items())
        return visit.matches(member.name, member.version, clusters[member.name].spec.region, *member.notes, *labels)

    found = sorted(filter(is_shown, report.members or ()), key=lambda each: each.ready)
    return {
        "title": "Members",
        "everyone": report.members,
        "members": visit.window(found, 24),
        "clusters": dict(clusters),
        "applications": Counter(name for each in report.applications for name in each.clusters),
    }


async def member(visit: Visit) -> Values:
    fleet, name = visit.fleet.overview, visit.text("name")
    state = next((each for each in fleet.report.members or () if each.name == name), None)
    if state is None or visit.fleet.clusters is None:
        raise BadLink(f'there is no member named "{name}", or you may not read it')
    cluster = visit.fleet.clusters[name]
    rows = visit.window([each for each in fleet.applications.values() if _is_on(each, name)], _ROWS)
    return {
        "title": name,
        "member": state,
        "cluster": cluster,
        "heartbeat": last_heartbeat(visit.fleet.activity, name),
        "is_paused": is_paused(cluster),
        "rows": rows,
        "shares": [shares_of(each.objects)[name] for each in rows.items],
        "may_edit": await visit.may(right_to("patch", CLUSTER, name=name)),
    }


async def rollouts(visit: Visit) -> Values:
    everything = visit.fleet.overview.rollouts
    found = [each for each in everything if visit.matches(str(each[0].name), each[1].ref.name, each[1].progress.phase)]
    return {"title": "Rollouts", "total": len(everything), "rollouts": visit.window(found, _ROWS)}


async def what_if(visit: Visit) -> Values:
    return {"title": "What if", "may_plan": await visit.may(right_to("list", WORK))}
