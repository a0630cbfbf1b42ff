"""What this process has decided for each template and sent to each cluster, ahead of what the host has stored."""

from dataclasses import dataclass, field

from karmadad.api.binding import Binding
from karmadad.api.objects import Object, Ref
from karmadad.api.work import Work
from karmadad.core.status import Scheduled
from karmadad.runtime.queue import Priority


@dataclass(slots=True)
class Copy:
    """One cluster's copy of a template."""

    work: Work | None  # what the cluster was last asked for; None if that is not known
    problem: str = ""  # why that is not what it should have
    waits_for: Ref | None = None  # what must reach the cluster first
    erasing: bool = False  # its stored Work is being deleted, so a pass must not take the gap for a loss
    erased: bool = False  # the member has confirmed its removal, and the stored Work is gone


@dataclass(slots=True)
class Record:
    copies: dict[str, Copy] = field(default_factory=dict)  # by cluster
    binding_version: tuple[str, int] = ("", 0)  # the UID and generation that the copies were made from
    scheduled: Scheduled | None = None
    announce: bool = False  # the placement is new, and its event is still owed
    awaits_reports: bool = False  # the next step depends on how the copies are doing
    condemned: str = ""  # the UID of a binding whose deletion a live read has confirmed to be meant
    updated_at: float = 0.0


@dataclass(slots=True)
class Pass:
    """One run of the reconciler. `template` and `binding` follow our own writes."""

    key: Ref
    priority: Priority
    since: float  # when the change that it acts on was seen
    template: Object | None
    binding: Binding | None
    disturbed: bool = False  # the template or binding changed in the cache meanwhile, perhaps by our own write


class Ledger:
    def __init__(self) -> None:
        self._records: dict[Ref, Record] = {}
        self._owners: dict[tuple[str, str], Ref] = {}  # by cluster and Work name
        self.failing: set[Ref] = set()  # their last pass ended in an error

    def get(self, key: Ref) -> Record | None:
        return self._records.get(key)

    def open(self, key: Ref) -> Record:
        return self._records.get(key) or self._records.setdefault(key, Record())

    def close(self, key: Ref) -> None:
        self._records.pop(key, None)

    def owner(self, cluster: str, work_name: str) -> Ref | None:
        return self._owners.get((cluster, work_name))

    def put(self, key: Ref, cluster: str, copy: Copy) -> None:
        copies = self.open(key).copies
        if cluster in copies:
            self.drop(key, cluster)
        copies[cluster] = copy
        if copy.work:
            self._owners[cluster, copy.work.metadata.name] = key

    def drop(self, key: Ref, cluster: str) -> Copy:
        copy = self._records[key].copies.pop(cluster)
        if copy.work:
            self._owners.pop((cluster, copy.work.metadata.name), None)
        return copy


def version_of(binding: Binding) -> tuple[str, int]:
    return binding.metadata.uid, binding.metadata.generation
