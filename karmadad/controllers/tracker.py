"""What this process has decided for each template and sent to each cluster, ahead of what the host has stored.

Each copy is in one phase. Propagation moves it between the upper four, and on to REMOVING. The status controller takes
it from there. A copy that is wanted again returns to one of the upper four, from any phase.

    WAITING ──> DISPATCHED <──> HELD        BLOCKED
                    │            │             │
                    └────────────┴─────────────┴──> REMOVING ──> DELETING_WORK ──> REMOVED
"""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto

import anyio
import msgspec

from karmadad.api import names
from karmadad.api.binding import Binding
from karmadad.api.meta import ObjectMeta
from karmadad.api.objects import Ref
from karmadad.api.work import Work, WorkStatus
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.works import Works
from karmadad.controllers.members.running import Members
from karmadad.core import works
from karmadad.core.failover.failback import SURGE
from karmadad.core.status import CopyState, Scheduled
from karmadad.core.works import Outcome
from karmadad.runtime.queue import Priority
from karmadad.util.sharing import share
from karmadad.util.signal import Signal


class CopyPhase(Enum):
    """How far this process has got with one cluster's copy."""

    WAITING = auto()  # its namespace or a dependency must reach the cluster first
    DISPATCHED = auto()  # the member has been sent what the template says
    HELD = auto()  # the member has been sent its last Work again, as the template cannot or must not be used
    BLOCKED = auto()  # the template cannot be used, and there is no earlier Work to hold
    REMOVING = auto()  # the member has been told to remove it
    DELETING_WORK = auto()  # the member has confirmed that, and the Work on the host is being deleted
    REMOVED = auto()  # the Work is gone too, so the binding may forget the cluster


class TrackedCopy(msgspec.Struct, frozen=True, gc=False):
    """One cluster's copy of a template."""

    phase: CopyPhase
    work: Work | None  # what the cluster was last asked for; None if that is not known
    problem: str = ""  # why that is not what it should have


class _TrackedTemplate(msgspec.Struct, gc=False):
    """A template's copies, and what its last reconcile found."""

    copies: dict[str, TrackedCopy] = msgspec.field(default_factory=dict)  # by cluster
    binding_version: tuple[object, ...] = ()  # of the binding that the copies were made from
    scheduled: Scheduled | None = None
    moved: bool = False  # the placement is new, and has had no event yet
    awaits_reports: bool = False  # the next step depends on how the copies are doing
    deleted_binding: str = ""  # the UID of a binding whose deletion a live read has confirmed
    updated_at: float = 0.0


class _LazyStates(Mapping[str, CopyState]):
    """Works out only the states that are read, as each of a thousand copies may ask for its own."""

    def __init__(self, copies: Mapping[str, TrackedCopy], state: Callable[[str, TrackedCopy], CopyState]) -> None:
        self._copies, self._state = copies, state

    def __getitem__(self, cluster: str) -> CopyState:
        return self._state(cluster, self._copies[cluster])

    def __iter__(self) -> Iterator[str]:
        return iter(self._copies)

    def __len__(self) -> int:
        return len(self._copies)


class CopyTracker:
    """The one place where controllers learn about copies. They change it only through its methods."""

    def __init__(self, works: Works, members: Members, clusters: Clusters) -> None:
        self.reconciled = Signal[[Ref, Priority]]()  # propagation has looked at the template
        self.reported = Signal[[Ref, str]]()  # that cluster has something new to say about its copy
        self.removed = Signal[[Ref]]()  # a removal has got further
        self.work_drifted = Signal[[Ref, str, Priority]]()  # someone has changed or deleted that cluster's stored Work
        self._works = works
        self._members = members
        self._clusters = clusters
        self._templates: dict[Ref, _TrackedTemplate] = {}
        self._owners: dict[tuple[str, str], Ref] = {}  # by cluster and Work name
        self._failing: set[Ref] = set()
        self._last_metadata = ObjectMeta()  # of a Work; the next is much like it
        members.reported.connect(self._member_reported)
        works.subscribe(self._stored_work_changed)

    # Templates.

    @property
    def failing(self) -> Set[Ref]:
        """Those whose last reconcile ended in an error."""
        return self._failing

    def is_tracked(self, key: Ref) -> bool:
        return key in self._templates

    def is_current(self, binding: Binding) -> bool:
        """Whether the copies were made from this version of the binding."""
        return self._get(binding.spec.resource.ref).binding_version == _version(binding)

    def age(self, key: Ref) -> float:
        """Seconds since the template's copies were last decided."""
        return anyio.current_time() - self._get(key).updated_at

    def scheduled(self, key: Ref) -> Scheduled | None:
        return self._get(key).scheduled

    def expect_reports(self, key: Ref) -> None:
        """Until the next `set_delivered`."""
        self._open(key).awaits_reports = True

    def awaits_reports(self, key: Ref) -> bool:
        return self._get(key).awaits_reports

    def is_deletion_confirmed(self, binding: Binding) -> bool:
        return self._get(binding.spec.resource.ref).deleted_binding == binding.metadata.uid

    def set_failing(self, key: Ref, failing: bool) -> None:
        (self._failing.add if failing else self._failing.discard)(key)

    def set_delivered(self, binding: Binding, scheduled: Scheduled | None, *, moved: bool, waiting: bool) -> None:
        tracked = self._touch(binding)
        tracked.scheduled, tracked.awaits_reports = scheduled, waiting
        tracked.moved |= moved

    def set_deletion_confirmed(self, binding: Binding) -> None:
        tracked = self._touch(binding)
        tracked.deleted_binding, tracked.awaits_reports = binding.metadata.uid, True

    def take_move(self, key: Ref) -> bool:
        """Whether the placement has changed since this was last asked."""
        tracked = self._get(key)
        moved, tracked.moved = tracked.moved, False
        return moved

    def forget(self, key: Ref) -> None:
        """Call it once all the template's copies have been dropped."""
        self._templates.pop(key, None)

    # Copies.

    def copies(self, key: Ref) -> Mapping[str, TrackedCopy]:
        """By cluster."""
        return self._get(key).copies

    def phase(self, key: Ref, cluster: str) -> CopyPhase | None:
        copy = self.copies(key).get(cluster)
        return copy.phase if copy else None

    def is_removed(self, key: Ref, cluster: str) -> bool:
        return self.phase(key, cluster) is CopyPhase.REMOVED

    def has_confirmed_removal(self, key: Ref, cluster: str) -> bool:
        """Whether the member has said that the copy is gone. Its Work may still be stored."""
        copy = self.copies(key).get(cluster)
        if copy is None or copy.phase is not CopyPhase.REMOVING:
            return copy is not None and copy.phase in (CopyPhase.DELETING_WORK, CopyPhase.REMOVED)
        return self.state(cluster, copy).outcome is Outcome.REMOVED

    def works(self, key: Ref) -> dict[str, Work]:
        """By cluster, the Work that was last sent."""
        return {cluster: copy.work for cluster, copy in self.copies(key).items() if copy.work}

    def known_works(self, binding: Binding) -> dict[str, Work]:
        """The same, or else the Work that an earlier process stored."""
        return self._works.of_binding(binding) | self.works(binding.spec.resource.ref)

    def owner(self, cluster: str, work_name: str) -> Ref | None:
        return self._owners.get((cluster, work_name))

    def put(self, key: Ref, cluster: str, copy: TrackedCopy) -> None:
        self.drop(key, cluster)
        self._open(key).copies[cluster] = copy
        if copy.work:
            stored = self._works.get(cluster, copy.work.metadata.name)
            self._last_metadata = share(copy.work.metadata, stored.metadata if stored else self._last_metadata)
            self._owners[cluster, copy.work.metadata.name] = key

    def drop(self, key: Ref, cluster: str) -> None:
        copy = self._get(key).copies.pop(cluster, None)
        if copy and copy.work:
            self._owners.pop((cluster, copy.work.metadata.name), None)

    @contextmanager
    def deleting_work(self, key: Ref, cluster: str) -> Iterator[None]:
        """Around the deletion of a removed copy's Work. A copy that is wanted again meanwhile keeps its new phase."""
        self._advance(key, cluster, CopyPhase.REMOVING, CopyPhase.DELETING_WORK)
        try:
            yield
        except BaseException:
            self._advance(key, cluster, CopyPhase.DELETING_WORK, CopyPhase.REMOVING)
            raise
        if self._advance(key, cluster, CopyPhase.DELETING_WORK, CopyPhase.REMOVED):
            self.removed(key)

    # What members report.

    def states(self, key: Ref) -> dict[str, CopyState]:
        return {cluster: self.state(cluster, copy) for cluster, copy in self.copies(key).items()}

    def confirmed_states(self, key: Ref) -> Mapping[str, CopyState]:
        """As `states`, but a Push copy is pending until this process has seen it. The last one may have removed it."""
        return _LazyStates(self.copies(key), self._confirmed_state)

    def state(self, cluster: str, copy: TrackedCopy) -> CopyState:
        status = self.work_status(cluster, copy.work.metadata.name) if copy.work else WorkStatus()
        outcome = works.outcome(copy.work, status) if copy.work else Outcome.PENDING
        return CopyState(cluster, outcome, status, copy.problem, self._clusters.unready_reason(cluster))

    def work_status(self, cluster: str, name: str) -> WorkStatus:
        """From the member's executor if that runs in this process, and otherwise from the host."""
        member = self._members.get(cluster)
        if member and (status := member.executor.status(name)):
            return status
        stored = self._works.get(cluster, name)
        return stored.status if stored else WorkStatus()

    def will_report(self, key: Ref, cluster: str) -> bool:
        """Whether the member's executor is about to say something new about the copy."""
        member, copy = self._members.get(cluster), self.copies(key).get(cluster)
        return bool(member and copy and copy.work and member.executor.will_report(copy.work.metadata.name))

    def _confirmed_state(self, cluster: str, copy: TrackedCopy) -> CopyState:
        state, member = self.state(cluster, copy), self._members.get(cluster)
        is_unseen = member and copy.work and not member.executor.has_tried(copy.work.metadata.name)
        return replace(state, outcome=Outcome.PENDING) if is_unseen else state

    def _get(self, key: Ref) -> _TrackedTemplate:
        return self._templates.get(key) or _TrackedTemplate()

    def _open(self, key: Ref) -> _TrackedTemplate:
        return self._templates.get(key) or self._templates.setdefault(key, _TrackedTemplate())

    def _touch(self, binding: Binding) -> _TrackedTemplate:
        tracked = self._open(binding.spec.resource.ref)
        tracked.binding_version, tracked.updated_at = _version(binding), anyio.current_time()
        return tracked

    def _advance(self, key: Ref, cluster: str, before: CopyPhase, after: CopyPhase) -> bool:
        if self.phase(key, cluster) is not before:
            return False
        copies = self._templates[key].copies
        copies[cluster] = msgspec.structs.replace(copies[cluster], phase=after)
        return True

    def _member_reported(self, cluster: str, work: Work) -> None:
        if key := self.owner(cluster, work.metadata.name):
            self.reported(key, cluster)

    def _stored_work_changed(self, old: Work | None, new: Work | None, priority: Priority) -> None:
        work = new or old
        cluster = names.cluster_of(work.metadata.namespace) if work else None
        if work is None or cluster is None or (key := self.owner(cluster, work.metadata.name)) is None:
            return
        sent, pull = self.copies(key)[cluster].work, self._clusters.is_pull(cluster)
        if pull and new and (old is None or old.status != new.status):
            self.reported(key, cluster)
        if sent and not works.removal_of(sent) and not self._works.is_stored(sent):
            self.work_drifted(key, cluster, priority)
        elif pull and new is None:
            self.removed(key)


def _version(binding: Binding) -> tuple[object, ...]:
    """The end of a surge changes the copies' replicas, and not the binding's generation."""
    return binding.metadata.uid, binding.metadata.generation, binding.metadata.annotations.get(SURGE)
