"""Reads a staged rollout's progress from its binding."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Ref
from karmadad.api.policy import Rollout
from karmadad.core.bindings import targets
from karmadad.core.matching.claims import user_digest
from karmadad.core.rollout.progress import Progress, read_progress
from karmadad.core.rollout.stages import stages_of
from karmadad.core.rollout.verdict import ClusterRollout, RolloutVerdict, judge
from karmadad.errors import KarmadadError
from karmadad.kube.errors import Forbidden
from karmadad.query.causes import explained_copies
from karmadad.query.kinds import Wanted
from karmadad.query.records import find_binding
from karmadad.query.session import Session
from karmadad.query.workloads import HEALTHY

RUNNING = ("Progressing", "Paused")
POLL = 0.5
STATUS_POLLS = 6  # how often to look for the status that goes with the progress, as it is written a moment later
_COMPARED = 200  # characters of a message, which the status may have cut short


class RolloutReport(NamedTuple):
    """A template's rollout, with its clusters in the order of their stages. The verdict is drawn from those."""

    ref: Ref
    progress: Progress
    clusters: list[ClusterRollout]
    verdict: RolloutVerdict


async def read_rollout(session: Session, wanted: Wanted, namespace: str = "") -> RolloutReport:
    _, key = await session.resolve(wanted, namespace)
    return await _report(session, *await _read_current(session, key))


async def wait_for_rollout(
    session: Session, wanted: Wanted, namespace: str, on_message: Callable[[str], None]
) -> RolloutReport:
    """Passes on each new message until the rollout ends, and returns how it ended."""
    _, key = await session.resolve(wanted, namespace)
    last, reported, due = "", None, 0.0
    while True:
        binding, progress = await _read_current(session, key)
        is_running = progress.phase in RUNNING
        if is_running and (held := binding.metadata.annotations.get(wellknown.HELD)):
            raise KarmadadError(f"{key} cannot go on: {held}")
        # A report reads the Clusters and may ask members, which is too much for every poll.
        if not is_running or (progress, binding.status) != reported or anyio.current_time() > due:
            report = await _report(session, binding, progress)
            if report.progress.phase not in RUNNING:
                return report
            reported, due = (progress, binding.status), anyio.current_time() + 20 * POLL
            if report.verdict.message != last:
                on_message(last := report.verdict.message)
        await anyio.sleep(POLL)


async def read_stored_progress(session: Session, key: Ref) -> tuple[Binding, Progress]:
    binding = await find_binding(session.host, key)
    if binding is None:
        raise KarmadadError(f"{key} is not being propagated; `karmadad why` says why")
    if (progress := read_progress(binding.metadata.annotations)) and progress.policy:
        namespace, _, name = progress.policy.rpartition("/")
        instead = f"policy/{name} -n {namespace}" if namespace else f"cpp/{name}"
        raise KarmadadError(f"{key} is rolled out together with all that its policy selects; name {instead}")
    if progress:
        return binding, progress
    raise KarmadadError(f"{key} has no staged rollout, as its policy has no spec.rollout")


async def _read_current(session: Session, key: Ref) -> tuple[Binding, Progress]:
    """The stored progress, but Progressing if the template has an edit that the daemon has not seen yet."""
    for remaining in reversed(range(STATUS_POLLS)):
        binding, progress = await read_stored_progress(session, key)
        if not remaining or has_status_of(binding, progress):
            break
        await anyio.sleep(POLL)
    resource, template = session.discovery.resource(binding.spec.resource.api_version, key.kind), None
    with suppress(Forbidden):
        template = await session.host.find(resource, key.namespace, key.name) if resource else None
    if template is None or user_digest(template) == progress.seen:
        return binding, progress
    message = "The daemon has yet to act on the template's latest change."
    return binding, replace(progress, phase="Progressing", message=message)


def has_status_of(binding: Binding, progress: Progress) -> bool:
    """Whether the copies' states were written since the rollout last moved."""
    told = conditions.find(binding.status.conditions, conditions.ROLLED_OUT)
    return bool(told and (told.reason, told.message[:_COMPARED]) == (progress.phase, progress.message[:_COMPARED]))


async def _report(session: Session, binding: Binding, progress: Progress) -> RolloutReport:
    visible = await session.visible_clusters()
    clusters = None if visible is None else {each.metadata.name: each for each in visible}
    copies = await explained_copies(session, binding, clusters)
    stored = read_progress(binding.metadata.annotations) or progress
    is_behind, rows = not has_status_of(binding, stored), []
    for stage, name in in_stages(binding.spec.rollout, clusters, sorted({*targets(binding.spec), *progress.absent})):
        copy, absent = copies.get(name), name in progress.absent
        state, healthy = f"{copy.state} {copy.reason}".rstrip() if copy else "Unknown", False
        if copy and copy.state == HEALTHY:
            state, healthy = ("Unknown the daemon has yet to report", False) if is_behind else (HEALTHY, True)
        state += (", failed over" if absent else "") + (", skipped" if name in progress.skipped else "")
        revision = "" if absent else progress.revision_of(name)
        rows.append(ClusterRollout(stage, name, revision or "-", state, healthy))
    # A cluster that failover has emptied is missed by a running stage, but not by a workload that runs elsewhere.
    judged = [row for row in rows if progress.is_under_way or row.cluster not in progress.absent]
    return RolloutReport(binding.spec.resource.ref, progress, rows, judge(progress, judged))


def in_stages(
    rollout: Rollout | None, clusters: Mapping[str, Cluster] | None, names: list[str]
) -> list[tuple[str, str]]:
    """Pairs of stage and cluster. The stage is unknown to a caller who may not read Clusters."""
    if clusters is None:
        return [("-", name) for name in names]
    plan = stages_of(rollout, filter(None, map(clusters.get, names))) if rollout else []
    return [(stage.rules.name, name) for stage in plan for name in stage.clusters]
