"""What the deletion guard is holding."""

import hashlib

import msgspec

from karmadad.api.binding import Binding
from karmadad.api.meta import Model
from karmadad.core import deletions
from karmadad.core.deletions import DeletionHold
from karmadad.query import records
from karmadad.query.session import Session


class HeldRemoval(Model, frozen=True, kw_only=True):
    """A template whose copies would be gone from some clusters but for the guard."""

    group: str
    kind: str
    namespace: str
    name: str
    clusters: list[str]
    cause: str  # Deleted, Moved, or Unneeded for a dependency that would go with its workloads


class HeldDeletions(Model, frozen=True, kw_only=True):
    """The guard's hold, if there is one, and all that is under it."""

    hold: DeletionHold | None
    removals: list[HeldRemoval]

    @property
    def digest(self) -> str:
        """It changes when a removal joins the hold or leaves it."""
        return hashlib.sha256(msgspec.json.encode(self.removals)).hexdigest()[:16]


async def read_held_deletions(session: Session) -> HeldDeletions:
    await session.clusters()  # raises if this is not a host, where an empty answer would mislead
    hold, removals = deletions.hold_of(await session.system_namespace()), []
    for binding in await records.read_bindings(session):
        if clusters := deletions.held_on(binding):
            cause = _cause(binding, clusters)
            removals.append(HeldRemoval(**binding.spec.resource.ref._asdict(), clusters=clusters, cause=cause))
    return HeldDeletions(hold=hold, removals=sorted(removals, key=lambda each: (each.namespace, each.kind, each.name)))


def _cause(binding: Binding, clusters: list[str]) -> str:
    spec = binding.spec
    if binding.metadata.deletion_timestamp:
        return "Deleted"
    if spec.placement is not None and any(each.cluster in clusters for each in spec.departures):
        return "Moved"
    # What is left is in a namespace that is being deleted, and its turn is yet to come.
    return "Unneeded" if spec.placement is None or spec.required_by else "Deleted"
