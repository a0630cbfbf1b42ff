"""The screens about one application. Each function gives the values for the template of its name."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

from karmadad.actions.rollout import possible_actions
from karmadad.api.binding import Binding
from karmadad.api.objects import Ref
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY
from karmadad.core.bindings import resource_of
from karmadad.core.rollout.verdict import judge
from karmadad.query.copies import read_manifests, read_override_uses
from karmadad.query.diff import compare_copies
from karmadad.query.health import BoundObject
from karmadad.query.logs import LogRequest
from karmadad.query.overview import Application
from karmadad.query.policy_rollout import report_rollout
from karmadad.query.quotas import charge_note
from karmadad.query.rights import Right, right_to
from karmadad.query.running import read_events, read_pods, wanted_for
from karmadad.query.services import SharedServiceState
from karmadad.query.stages import RolloutPosition, compared_revisions, read_changes, stage_states
from karmadad.query.why import explain
from karmadad.server.ui import graph
from karmadad.server.ui.fleet_screens import Values
from karmadad.server.ui.readings import Reading
from karmadad.server.ui.visit import BadLink, Visit

T = TypeVar("T")

_MEMBER_INTERVAL = 0.5  # for what only members know, and no watch of the host tells of
_PLANNER_INTERVAL = 15.0  # `why` lists the members' nodes and pods; it also runs at each change on the host
_LOG_TAIL = 200


class Selection(NamedTuple):
    """The application and the object that a URL names. An object that no policy holds has no application."""

    application: Application | None
    ref: Ref | None  # None for a policy that holds nothing
    bound: BoundObject | None  # None for a template that has no binding

    @property
    def version(self) -> str:
        return self.bound.binding.metadata.resource_version if self.bound else ""


def selection_of(visit: Visit) -> Selection:
    fleet, policy, ref = visit.fleet.overview, visit.policy, visit.ref
    if policy is None and ref is None:
        raise BadLink("this address names no application")
    if policy is None and ref in fleet.objects:
        policy = next(iter(fleet.objects[ref].policies), None)
    if policy and policy not in fleet.applications:
        raise BadLink(f'there is no application "{policy}"; its policy may have been deleted')
    found = fleet.applications[policy] if policy else None
    if ref is None and found and found.objects:
        # Not the object in most trouble, or the screen would change its subject while someone reads it.
        main = min(found.objects, key=lambda each: (not each.binding.spec.replicas, each.state.kind, each.state.name))
        ref = main.binding.spec.resource.ref
    return Selection(found, ref, fleet.objects.get(ref) if ref else None)


def _frame(visit: Visit, selected: Selection) -> Values:
    """What the heading and the tabs need."""
    application, ref = selected.application, selected.ref
    return {
        "title": application.name.name if application else ref.name if ref else "",
        "application": application,
        "ref": ref,
        "bound": selected.bound,
        "positions": visit.fleet.overview.rollouts_of(application) if application else [],
    }


def _answering(visit: Visit, bound: BoundObject | None) -> tuple[list[str], list[str]]:
    """The clusters with a copy that are worth asking, and those that are known not to answer."""
    ready = {each.name: each.ready for each in visit.fleet.overview.report.members or ()}
    names = [copy.cluster for copy in bound.state.copies] if bound else []
    names = [each for each in names if visit.text("member") in ("", each)]
    return [each for each in names if ready.get(each, True)], [each for each in names if not ready.get(each, True)]


async def application(visit: Visit) -> Values:
    fleet, selected = visit.fleet.overview, selection_of(visit)
    objects = selected.application.in_order() if selected.application else list(filter(None, [selected.bound]))
    refs, drawn = {each.binding.spec.resource.ref for each in objects}, [e.binding for e in objects[: graph.MOST]]
    values = _frame(visit, selected) | {
        "objects": visit.window(objects, 25),
        "autoscalers": [each for each in fleet.autoscalers if each.target in refs],
        "schedules": [each for each in fleet.schedules if fleet.scaled_by(each) in refs],
        "quotas": [each for each in fleet.quotas if each.namespace in {ref.namespace for ref in refs}],
        "services": [each for each in fleet.services if _is_for(each, objects)],
        "charges": [(each.state, note) for each in objects if (note := charge_note(each.binding))],
    }
    key, stamp = ("overrides", *(each.metadata.uid for each in drawn)), [e.metadata.resource_version for e in drawn]
    uses = await visit.readings.get(key, partial(read_override_uses, visit.session, drawn), every=1, stamp=stamp)
    name = selected.application.name if selected.application else None
    return values | {"graph": graph.draw(name, objects, uses.value or [], visit.fleet.clusters is not None)}


def _is_for(service: SharedServiceState, objects: list[BoundObject]) -> bool:
    """Whether it has the name of one of the objects, as it has of its Service, and mostly of the workload behind it."""
    return any((each.state.namespace, each.state.name) == (service.namespace, service.name) for each in objects)


async def placement(visit: Visit) -> Values:
    selected = selection_of(visit)
    values, ref = _frame(visit, selected), selected.ref
    if ref is None:
        return values
    clusters = [(each.name, each.ready, each.notes) for each in visit.fleet.overview.report.members or ()]
    query = partial(explain, visit.session, wanted_for(ref), ref.namespace)
    why = await visit.readings.get(("why", ref), query, every=_PLANNER_INTERVAL, stamp=(selected.version, clusters))
    results = sorted(why.value.clusters, key=lambda each: not each.chosen) if why.value else []
    return values | {"why": why, "results": visit.window(results, 50)}


async def manifests(visit: Visit) -> Values:
    selected = selection_of(visit)
    values, ref, bound = _frame(visit, selected), selected.ref, selected.bound
    if not (ref and bound):
        return values
    copies = visit.window([each for each in bound.state.copies if visit.text("member") in ("", each.cluster)], 10)
    asked = [name for name in _answering(visit, bound)[0] if any(each.cluster == name for each in copies.items)]
    query = partial(read_manifests, visit.session, bound.binding)
    sent = await visit.readings.get(("sent", ref), query, every=_MEMBER_INTERVAL, stamp=selected.version)
    compare = partial(compare_copies, visit.session, wanted_for(ref), ref.namespace, asked)
    return values | {
        "copies": copies,
        "sent": sent,
        "compared": await _from_members(visit, "diff", ref, asked, compare),
    }


async def pods(visit: Visit) -> Values:
    selected = selection_of(visit)
    values, ref, (asked, away) = _frame(visit, selected), selected.ref, _answering(visit, selected.bound)
    if ref is None:
        return values
    reading = await _from_members(visit, "pods", ref, asked, partial(read_pods, visit.session, ref, asked))
    found = [pod for each in reading.value.values.values() for pod in each] if reading and reading.value else []
    return values | {"reading": reading, "away": away, "pods": visit.window(found, 100)}


async def events(visit: Visit) -> Values:
    selected = selection_of(visit)
    values, ref, (asked, away) = _frame(visit, selected), selected.ref, _answering(visit, selected.bound)
    if ref is None:
        return values
    query = partial(read_events, visit.session, ref, asked)
    reading = await visit.readings.get(("events", ref, *asked), query, every=_MEMBER_INTERVAL)
    found = [event for each in reading.value.values.values() for event in each] if reading.value else []
    found = [each for each in found if visit.text("member") in ("", each.cluster)]
    found.sort(key=lambda each: (each.last_seen, each.uid), reverse=True)
    return values | {"reading": reading, "away": away, "events": visit.window(found, 50)}


async def logs(visit: Visit) -> Values:
    selected = selection_of(visit)
    asked, away = _answering(visit, selected.bound)
    return _frame(visit, selected) | {"asked": asked, "away": away}


def log_request(visit: Visit) -> LogRequest | None:
    """Whose logs the screen is to follow now. None if no member can have any."""
    selected = selection_of(visit)
    ref, (asked, _) = selected.ref, _answering(visit, selected.bound)
    if not (ref and asked):
        return None
    return LogRequest(wanted_for(ref), "", ref.namespace, asked, all_containers=True, follow=True, tail=_LOG_TAIL)


async def _from_members(
    visit: Visit, topic: str, ref: Ref, asked: list[str], query: Callable[[], Awaitable[T]]
) -> Reading[T] | None:
    """None if there is nobody to ask, which a query would take to mean everybody."""
    return await visit.readings.get((topic, ref, *asked), query, every=_MEMBER_INTERVAL) if asked else None


async def rollout(visit: Visit) -> Values:
    selected = selection_of(visit)
    values = _frame(visit, selected)
    positions: list[RolloutPosition] = values["positions"]
    if not (positions and selected.application):
        return values | {"position": None}
    position = next((each for each in positions if each.ref == selected.ref), positions[0])
    ref, progress, session = position.ref, position.progress, visit.session
    stamp = progress, [each.binding.metadata.resource_version for each in selected.application.objects]
    query = partial(report_rollout, session, wanted_for(ref), ref.namespace)
    reading = await visit.readings.get(("rollout", ref), query, every=2, stamp=stamp)
    report, revisions = reading.value, compared_revisions(progress)
    clusters = report.clusters if report else []
    # The watch is ahead of the report, which waits for the status that goes with the progress.
    is_current = isinstance(reading.stamp, tuple) and reading.stamp[0] == progress
    changes = await visit.readings.get(("changes", ref, revisions), partial(read_changes, session, position), every=60)
    may_steer = await visit.may(_right_to_steer(position))
    return values | {
        "position": position,
        "reading": reading,
        "verdict": report.verdict if report and is_current else judge(progress, []),
        "stages": stage_states(position, clusters),
        "unstaged": [each for each in clusters if each.stage == "-"],
        "revisions": revisions,
        "changes": changes,
        "actions": possible_actions(progress) if may_steer else [],
        "may_steer": may_steer,
    }


def _right_to_steer(position: RolloutPosition) -> Right:
    holder = position.holder
    policies = PROPAGATION_POLICY if holder.metadata.namespace else CLUSTER_PROPAGATION_POLICY
    kind = resource_of(holder) if isinstance(holder, Binding) else policies
    return right_to("patch", kind, holder.metadata.namespace, holder.metadata.name)
