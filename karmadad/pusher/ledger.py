"""What the inventories of one push say together, and what each of them is to say of the whole."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from karmadad.api.objects import Ref
from karmadad.member.identity import basis_of
from karmadad.pusher.inventory import Contents, Inventory
from karmadad.pusher.results import PushError
from karmadad.runtime.clock import Clock


class NotExpired(PushError):
    """A push that was to be removed for its age has a new time to live, or none."""


class Ledger:
    """Made afresh from the inventories of the reachable members, each time that they are loaded."""

    def __init__(self, inventories: Mapping[str, Inventory], forget: Collection[str] = ()) -> None:
        summaries = [each.summary for each in inventories.values() if each.summary.members]
        self._inventories = inventories
        self._ids = {pair for each in summaries for pair in each.members.items() if pair[0] not in forget}
        self._is_blank = not summaries
        self._leaving: set[tuple[Ref, str]] = set()
        self.expires = latest_expiry(summaries)
        self._missed_prunes: dict[str, set[Ref]] = {}
        for summary in summaries:
            for name in summary.missed_prunes.keys() - forget:
                self._missed_prunes.setdefault(name, set()).update(summary.missed_prunes[name])
        self._asked_in_outage = {name: set(each.summary.asked_in_outage) for name, each in inventories.items()}
        for name, kept in self._missed_prunes.items():
            kept.update(self._asked_in_outage.get(name, ()))

    def may_hold(self, member: str) -> bool:
        """Whether an unreachable member may have part of the push. If no other has any, there is no telling."""
        return self._is_blank or any(name == member for name, _ in self._ids)

    def is_pruned(self, member: str, ref: Ref) -> bool:
        """Whether an earlier push would have removed the object, had its member answered."""
        return member in self._missed_prunes and ref not in self._missed_prunes[member]

    def changed_members(self, ids: Mapping[str, str], unreachable: Collection[str]) -> Iterable[str]:
        """A line for each member that is not, or is no longer, the cluster that the inventories know it as."""
        for name, known in sorted(self._ids):
            if name in unreachable:
                continue
            if name not in ids:
                yield f"{name}: holds part of this push, and is not in the config; add it, or pass --forget {name}"
            elif ids[name] != known and basis_of(ids[name]) == basis_of(known):
                advice = f"if it{' or its namespace' if basis_of(known) else ''} was rebuilt, pass --forget {name}"
                yield f"{name}: is not the cluster it was at the last push; {advice}"

    def note_input(self, wanted: Collection[Ref], missing_a_prune: Iterable[str]) -> None:
        """Whatever a push asks for is spared by the prunes that are still owed."""
        for kept in self._missed_prunes.values():
            kept.update(wanted)
        self._missed_prunes |= {name: set(wanted) for name in missing_a_prune if self.may_hold(name)}

    def note_outage(self, unreachable: Collection[str], asked: Collection[Ref]) -> None:
        """An unreachable member may know of a prune that is owed, and must not come back to undo this push with it."""
        for name, earlier in self._asked_in_outage.items():
            self._asked_in_outage[name] = earlier.union(asked) if unreachable else set()

    def note_leaving(self, copies: Iterable[tuple[Ref, str]]) -> None:
        """Says which Namespaces and CRDs the push is giving up. Two that left together would else keep them."""
        self._leaving = set(copies)

    def distribute(self, ids: Mapping[str, str]) -> None:
        """Brings each inventory's summary up to date. `ids` are those of the reachable members."""
        inventories = self._inventories
        owed = {
            name: sorted(kept)
            for name, kept in sorted(self._missed_prunes.items())
            if name not in inventories or inventories[name].entries.keys() - kept
        }
        holders = {name: known for name, known in sorted(self._ids) if name not in ids}
        holders |= {name: ids[name] for name, each in inventories.items() if each.entries}
        for name, inventory in inventories.items():
            inventory.summary = Contents(
                members=holders,
                entries=[],
                expires=self.expires,
                # After a deletion, an inventory stays for as long as it has to tell of a member that missed it.
                missed_prunes=owed if inventory.entries or inventory.stored else {},
                asked_in_outage=sorted(inventory.entries.keys() & self._asked_in_outage.get(name, ())),
                leaving=[ref for ref in sorted(inventory.entries) if (ref, name) in self._leaving],
            )


def has_expired(expires: datetime | None) -> bool:
    return expires is not None and expires <= Clock().now()


def latest_expiry(summaries: Iterable[Contents]) -> datetime | None:
    """Where the members disagree, the push lives as long as any says."""
    times = [each.expires for each in summaries]
    return None if None in times else max(filter(None, times), default=None)
