"""What `resume` would change and delete on the members."""

from collections.abc import Iterator, Sequence

from karmadad.api import wellknown
from karmadad.api.cluster import Cluster
from karmadad.api.meta import Model
from karmadad.api.work import unpack
from karmadad.core import deletions, works
from karmadad.core.apply import ownership
from karmadad.core.clusters import is_paused
from karmadad.core.completion import has_run
from karmadad.core.resumption import Consequence, ResumeAction, is_withheld, on_leaving, on_staying
from karmadad.errors import KarmadadError
from karmadad.query.diff import ExpectedCopy
from karmadad.query.fleet_diff import ComparedCopy, compare_members, read_expected, warn_if_stopped
from karmadad.query.session import Session

_NAMED_FIELDS = 3


class PendingChange(Model, frozen=True, kw_only=True):
    """One write that waits for the end of a pause."""

    cluster: str
    group: str
    kind: str
    namespace: str
    name: str
    action: ResumeAction
    detail: str  # the fields that change, never their values, or what the change waits for

    @property
    def loses_something(self) -> bool:
        return self.action in (ResumeAction.DELETE, ResumeAction.REVERT)


class ResumePreview(Model, frozen=True, kw_only=True):
    """All that waits, with deletions first."""

    changes: list[PendingChange]
    # Why some members could not be asked. Their changes are those that the host knows of, which never go back.
    unchecked: dict[str, str]

    @property
    def may_lose_something(self) -> bool:
        return bool(self.unchecked) or any(change.loses_something for change in self.changes)


async def preview_resume(session: Session, members: Sequence[str] = ()) -> ResumePreview:
    """For the end of the named members' pauses, or of the fleet's. A member that the other pause holds is left out."""
    clusters, is_fleet_paused = await session.clusters(members), await session.is_fleet_paused()
    if members:
        resumed = [] if is_fleet_paused else list(filter(is_paused, clusters))
    else:
        resumed = [each for each in clusters if is_fleet_paused and not is_paused(each)]
    if not resumed:
        return ResumePreview(changes=[], unchecked={})
    try:
        return await _preview(session, resumed)
    except KarmadadError as error:  # whoever may end a pause can do so, even without the right to read Works
        return ResumePreview(changes=[], unchecked={each.metadata.name: str(error) for each in resumed})


async def _preview(session: Session, resumed: Sequence[Cluster]) -> ResumePreview:
    await warn_if_stopped(session, await session.clusters())
    expected = {
        name: [each for each in copies if not is_withheld(each.binding, each.work, name)]
        for name, copies in (await read_expected(session, resumed)).items()
    }
    answers = await compare_members(session, resumed, expected)
    changes = [change for name, copies in expected.items() for change in _changes(copies, answers.values.get(name, ()))]
    order = list(ResumeAction)
    changes.sort(key=lambda each: (order.index(each.action), each.namespace, each.kind, each.name, each.cluster))
    return ResumePreview(changes=changes, unchecked={name: str(error) for name, error in answers.errors.items()})


def _changes(copies: Sequence[ExpectedCopy], compared: Sequence[ComparedCopy]) -> Iterator[PendingChange]:
    """Those of one member."""
    found = {(each.expected.ref, each.expected.is_leaving): each for each in compared}
    leaving = {
        (each.binding.metadata.namespace, each.binding.metadata.name)
        for each in copies
        if each.binding and (each.is_leaving or _is_evicted(each))
    }
    for copy in copies:
        seen = found.get((copy.ref, copy.is_leaving))
        if (when := _departure(copy, leaving)) is not None:
            is_gone = seen and (seen.comparison.same if copy.is_leaving else seen.comparison.state == "Missing")
            result = None if is_gone else on_leaving(copy.ref, copy.binding, copy.work, copy.cluster, when)
        else:
            result = (_from_member(seen) if seen else _from_work(copy)) or on_staying(copy.binding, copy.cluster)
        if result:
            yield PendingChange(cluster=copy.cluster, **copy.ref._asdict(), **result._asdict())


def _is_evicted(copy: ExpectedCopy) -> bool:
    tasks = copy.binding.spec.graceful_eviction_tasks if copy.binding else ()
    return any(task.from_cluster == copy.cluster for task in tasks)


def _departure(copy: ExpectedCopy, leaving: set[tuple[str, str]]) -> str | None:
    """What the copy's removal waits for, which may be nothing. None if it is wanted."""
    if copy.is_leaving:
        return ""
    if _is_evicted(copy):
        return "once its replacement is healthy"
    unneeded = copy.binding and deletions.unneeded_on(
        copy.binding, lambda parent, _: (copy.ref.namespace, parent) in leaving
    )
    return "with the workloads that need it" if unneeded and copy.cluster in unneeded else None


def _from_member(seen: ComparedCopy) -> Consequence | None:
    (copy, comparison, live), work = seen, seen.expected.work
    if comparison.same:
        return None
    if work is None or copy.manifest is None:
        return Consequence(ResumeAction.UPDATE if live else ResumeAction.CREATE, "once its Work is stored")
    manifest = unpack(copy.manifest)
    if live is None:
        return None if _has_run(copy) else Consequence(ResumeAction.CREATE)
    if not (ownership.is_managed(live) or ownership.may_overwrite(manifest, work)):
        return None  # it is refused
    if comparison.older and wellknown.HELD in work.metadata.annotations:
        return None  # a held Work never replaces a newer object
    paths = [change.path for change in comparison.changes]
    more = f" and {len(paths) - _NAMED_FIELDS} more" if len(paths) > _NAMED_FIELDS else ""
    fields = ", ".join(paths[:_NAMED_FIELDS]) + more or "only karmadad's own marks"
    return Consequence(ResumeAction.REVERT if comparison.older else ResumeAction.UPDATE, fields)


def _has_run(copy: ExpectedCopy) -> bool:
    reports = copy.work.status.manifest_statuses if copy.work else ()
    previous = next((each for each in reports if works.ref_of(each) == copy.ref), None)
    return copy.manifest is not None and has_run(unpack(copy.manifest), previous)


def _from_work(copy: ExpectedCopy) -> Consequence | None:
    if copy.work and works.outcome(copy.work, copy.work.status) is works.Outcome.APPLIED:
        return None
    was_applied = copy.work is not None and bool(copy.work.status.applied_hash)
    return Consequence(ResumeAction.UPDATE if was_applied else ResumeAction.CREATE)
