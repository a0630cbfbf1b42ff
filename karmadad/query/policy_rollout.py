"""Reads a whole policy's rollout: its record, and how the copies of all that it covers are doing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import RESOURCE_BINDING, Binding
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Model, decode
from karmadad.api.objects import Ref, Resource
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.core.bindings import targets
from karmadad.core.completion import may_complete
from karmadad.core.render.extensions import restored
from karmadad.core.render.pruning import without_allocations
from karmadad.core.rollout.history import SETTLING, RolloutRecord, read_record
from karmadad.core.rollout.policy_revisions import is_never_withdrawn, is_staged_whole, policy_name, seen_mark
from karmadad.core.rollout.progress import Progress
from karmadad.core.rollout.projection import AS_IT_IS, LACKING, projection_of
from karmadad.core.rollout.verdict import ClusterRollout, judge
from karmadad.errors import KarmadadError
from karmadad.kube.errors import Forbidden
from karmadad.query import records
from karmadad.query.causes import explained_copies
from karmadad.query.kinds import Wanted
from karmadad.query.rollout import (
    POLL,
    RUNNING,
    STATUS_POLLS,
    RolloutReport,
    has_status_of,
    in_stages,
    read_rollout,
    wait_for_rollout,
)
from karmadad.query.session import Session
from karmadad.query.workloads import HEALTHY, workload_state

_EITHER_KIND = ("policy", "policies")
_UNSEEN = "The daemon has yet to act on the latest changes to the policy's objects."


class StagedPolicy(NamedTuple):
    """A policy with `rollout.scope: Policy`, as the host has it."""

    resource: Resource
    policy: PropagationPolicy
    record: RolloutRecord


class PolicyRevisionSummary(Model, frozen=True, kw_only=True):
    """One line of a policy's history."""

    revision: int
    created_at: datetime
    outcome: str
    last_good: bool  # it is what a cluster runs outside a rollout, and what a rollback returns to
    changes: list[str]
    more_changes: int


async def report_rollout(
    session: Session, wanted: Wanted, namespace: str = "", on_message: Callable[[str], None] | None = None
) -> RolloutReport:
    """A policy's rollout or a template's. With `on_message`, it waits for the end and passes on each new message."""
    if key := await find_policy(session, wanted, namespace):
        return await (_wait(session, key, on_message) if on_message else _report(session, key))
    if on_message:
        return await wait_for_rollout(session, wanted, namespace, on_message)
    return await read_rollout(session, wanted, namespace)


async def read_history(session: Session, wanted: Wanted, namespace: str = "") -> list[PolicyRevisionSummary]:
    """Oldest first."""
    key = await find_policy(session, wanted, namespace)
    if key is None:
        raise KarmadadError("only a policy with rollout.scope: Policy keeps a history; name it as policy/NAME")
    record = (await read_staged_policy(session, key)).record
    return [
        PolicyRevisionSummary(
            revision=each.number,
            created_at=each.created_at,
            outcome=each.outcome,
            last_good=str(each.number) == record.progress.good,
            changes=list(each.changes),
            more_changes=each.more_changes,
        )
        for each in record.history
    ]


async def find_policy(session: Session, wanted: Wanted, namespace: str = "") -> Ref | None:
    """None if the type is not a policy's. With no namespace given, `policy/NAME` may also be a cluster-wide one."""
    if wanted.type.lower() not in _EITHER_KIND:
        _, ref = await session.resolve(wanted, namespace)
        return ref if ref.group_kind in (PROPAGATION_POLICY.group_kind, CLUSTER_PROPAGATION_POLICY.group_kind) else None
    namespaced = Ref(*PROPAGATION_POLICY.group_kind, namespace or session.namespace, wanted.name)
    if await session.host.find(PROPAGATION_POLICY, namespaced.namespace, wanted.name):
        return namespaced
    with suppress(Forbidden):
        if await session.host.find(CLUSTER_PROPAGATION_POLICY, "", wanted.name):
            if namespace:
                raise KarmadadError(f"{namespaced} does not exist; for the cluster-wide policy, leave out -n")
            return Ref(*CLUSTER_PROPAGATION_POLICY.group_kind, "", wanted.name)
    return namespaced


async def read_staged_policy(session: Session, key: Ref) -> StagedPolicy:
    resource = PROPAGATION_POLICY if key.namespace else CLUSTER_PROPAGATION_POLICY
    found = await session.host.find(resource, key.namespace, key.name)
    if found is None:
        raise KarmadadError(f"{key} does not exist")
    policy = decode(found, PropagationPolicy)
    if not is_staged_whole(policy):
        instead = "; name one of its objects, as TYPE/NAME" if policy.spec.rollout else ""
        raise KarmadadError(f"{key} has no rollout as a whole, as its spec.rollout.scope is not Policy{instead}")
    return StagedPolicy(resource, policy, read_record(policy.metadata.annotations) or RolloutRecord())


async def _report(session: Session, key: Ref) -> RolloutReport:
    for remaining in reversed(range(STATUS_POLLS)):
        staged = await read_staged_policy(session, key)
        covered = await covered_bindings(session, staged.policy)
        if not remaining or all(has_status_of(binding, progress) for binding, progress in covered):
            break
        await anyio.sleep(POLL)
    progress = await _current(session, staged.record, covered)
    visible = await session.visible_clusters()
    clusters = None if visible is None else {each.metadata.name: each for each in visible}
    placed = {target.name for binding, _ in covered for target in binding.spec.clusters}
    troubles = await _troubles(session, staged.record.progress, covered, clusters)
    rows = []
    for stage, name in in_stages(staged.policy.spec.rollout, clusters, sorted({*placed, *progress.absent})):
        found, absent = troubles.get(name, []), name in progress.absent
        if not (found or absent or progress.revision_of(name)):
            found = ["Pending its stage has not come"]
        state = (found[0] + (f" (and {len(found) - 1} more)" if len(found) > 1 else "")) if found else HEALTHY
        state += (", failed over" if absent else "") + (", skipped" if name in progress.skipped else "")
        rows.append(ClusterRollout(stage, name, progress.revision_of(name) or "-", state, not (found or absent)))
    judged = [row for row in rows if progress.is_under_way or row.cluster not in progress.absent]
    return RolloutReport(key, progress, rows, judge(progress, judged))


async def _wait(session: Session, key: Ref, on_message: Callable[[str], None]) -> RolloutReport:
    """Passes on each new message until the rollout ends, and returns how it ended."""
    last, reported, due = "", None, 0.0
    while True:
        record = (await read_staged_policy(session, key)).record
        # A report lists every binding, which is too much for every poll.
        if record != reported or record.progress.phase not in RUNNING or anyio.current_time() > due:
            report = await _report(session, key)
            if report.progress.phase not in RUNNING:
                return report
            reported, due = record, anyio.current_time() + 20 * POLL
            if report.verdict.message != last:
                on_message(last := report.verdict.message)
        await anyio.sleep(POLL)


async def covered_bindings(session: Session, policy: PropagationPolicy) -> list[tuple[Binding, Progress]]:
    """Those that follow the policy's rollout, each with its own part in it."""
    namespace, name = policy.metadata.namespace, policy_name(policy)
    listing = (
        records.read_all(session, RESOURCE_BINDING, Binding, namespace) if namespace else records.read_bindings(session)
    )
    return [
        (binding, progress)
        for binding in await listing
        if (progress := projection_of(binding)) and progress.policy == name
        if wellknown.HELD not in binding.metadata.annotations
        if binding.metadata.owner_references or binding.is_retained
    ]


async def _current(session: Session, record: RolloutRecord, covered: Sequence[tuple[Binding, Progress]]) -> Progress:
    """The stored progress, unless the host has changes that are not a revision yet."""
    progress = record.progress
    if record.is_blocked:
        return replace(progress, phase="Failed", message=record.pending)
    if record.pending:
        return replace(progress, phase="Paused" if progress.phase == "Paused" else "Progressing", message=SETTLING)
    if not record.history:
        return replace(progress, message="It has no revision yet: it selects nothing, or no daemon has seen it.")
    if progress.phase in RUNNING or not await _has_unseen_change(session, covered):
        return progress
    return replace(progress, phase="Progressing", message=_UNSEEN)


async def _has_unseen_change(session: Session, covered: Sequence[tuple[Binding, Progress]]) -> bool:
    seen: dict[tuple[str, str, str], dict[str, str]] = {}  # by apiVersion, kind and namespace, then by name
    for binding, progress in covered:
        resource = binding.spec.resource
        if binding.metadata.deletion_timestamp and may_complete(resource.ref.group_kind):
            continue
        if progress.message == SETTLING and (binding.spec.placement or progress.good not in (LACKING, AS_IT_IS)):
            return True
        if not binding.is_retained:
            seen.setdefault((resource.api_version, resource.kind, resource.namespace), {})[resource.name] = (
                progress.seen
            )
    await session.discovery.refresh()
    for (api_version, kind, namespace), digests in seen.items():
        with suppress(Forbidden):
            if served := session.discovery.resource(api_version, kind):
                listed = (restored(without_allocations(each)) for each in await session.host.list(served, namespace))
                live = {each["metadata"]["name"]: each for each in listed}
                if any(name not in live or seen_mark(live[name]) != digest for name, digest in digests.items()):
                    return True
    return False


async def _troubles(
    session: Session,
    whole: Progress,
    covered: Sequence[tuple[Binding, Progress]],
    clusters: Mapping[str, Cluster] | None,
) -> dict[str, list[str]]:
    """By cluster, the state of each object that is not healthy there. Those with a reason come first."""
    found: dict[str, list[str]] = {}
    updating: dict[str, list[str]] = {}
    for binding, progress in covered:
        key, copies = binding.spec.resource.ref, workload_state(binding, clusters, False).copies
        if binding.metadata.deletion_timestamp:
            continue
        withdrawn = {each.cluster for each in binding.spec.departures if each.withdrawn}
        due = [name for name in targets(binding.spec) if progress.revision_of(name) not in (LACKING, AS_IT_IS)]
        if any(each.cluster in due and each.state != HEALTHY for each in copies):
            copies = list((await explained_copies(session, binding, clusters)).values())
        for copy in copies:
            name, is_on_good = copy.cluster, copy.cluster not in whole.revisions
            is_behind = is_on_good and progress.revision_of(name) != progress.good and bool(whole.good)
            if name in due and copy.state != HEALTHY:
                found.setdefault(name, []).append(f"{copy.state} {key}: {copy.reason}".rstrip(": "))
            elif name in withdrawn:
                updating.setdefault(name, []).append(f"Updating {key} is being removed")
            elif name in due and not has_status_of(binding, progress):
                updating.setdefault(name, []).append(f"Unknown the daemon has yet to report on {key}")
            elif is_behind and not (is_never_withdrawn(key) or progress.good == AS_IT_IS or binding.spec.required_by):
                updating.setdefault(name, []).append(f"Updating {key} waits for its turn")
    for name, trial in whole.trials.items():
        if trial.ailing_since and whole.phase == "Progressing" and name not in found:
            updating.setdefault(name, [f"Updating to revision {whole.target}"])
    return {name: [*found.get(name, ()), *updating.get(name, ())] for name in {*found, *updating}}
