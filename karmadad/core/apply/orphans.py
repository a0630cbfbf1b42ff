"""Which of a member's objects the host no longer accounts for."""

from collections.abc import Iterable

from karmadad.api import names, wellknown
from karmadad.api.binding import Binding
from karmadad.api.endpoints import COPIERS, MANAGED_BY
from karmadad.api.objects import Object, Ref, annotations_of, dig, labels_of
from karmadad.api.work import Work, unpack
from karmadad.core.apply import ownership
from karmadad.core.bindings import footprint
from karmadad.core.works import binding_of


def is_copy(obj: Object, fleet: str, manager: str) -> bool:
    """Whether this fleet put the object there, and it is not on its way out.

    Controllers pass an object's labels and annotations on to what they derive from it, so the stamp alone proves
    nothing: the object must also have been written by our field manager. Copied endpoints have no record on the host.
    """
    managers = {entry.get("manager") for entry in dig(obj, "metadata", "managedFields", default=())}
    return (
        ownership.is_managed(obj)
        and annotations_of(obj).get(wellknown.FLEET) == fleet
        and (not managers or manager in managers)
        and not obj["metadata"].get("deletionTimestamp")
        and labels_of(obj).get(MANAGED_BY) not in COPIERS.values()
    )


class KnownCopies:
    """The copies that some bindings and Works account for.

    A binding names a cluster before anything is applied there. So if the host is read after the member, every copy
    that is wanted is known.
    """

    def __init__(self, bindings: Iterable[Binding], works: Iterable[Work]) -> None:
        self._placed: dict[Ref, set[str]] = {}
        self._written: set[tuple[str, Ref]] = set()
        self._rendered: dict[tuple[str, Ref], list[Work]] = {}
        for binding in bindings:
            self._placed.setdefault(binding.spec.resource.ref, set()).update(footprint(binding.spec))
        for work in works:
            cluster = names.cluster_of(work.metadata.namespace) or ""
            for ref in _refs_in(work):
                if binding_of(work):
                    self._rendered.setdefault((cluster, ref), []).append(work)
                else:
                    self._written.add((cluster, ref))

    def accounts_for(self, cluster: str, ref: Ref) -> bool:
        return cluster in self._placed.get(ref, ()) or (cluster, ref) in self._written

    def is_bound(self, ref: Ref) -> bool:
        return ref in self._placed

    def stale_works(self, cluster: str, ref: Ref) -> list[Work]:
        """The Works that a binding left behind for an orphan."""
        return [] if self.accounts_for(cluster, ref) else self._rendered.get((cluster, ref), [])


def _refs_in(work: Work) -> list[Ref]:
    manifests = map(unpack, work.spec.workload.manifests)
    return [Ref.of(each) for each in manifests if all(isinstance(part, str) for part in _identity(each))]


def _identity(manifest: Object) -> tuple[object, ...]:
    return dig(manifest, "apiVersion"), dig(manifest, "kind"), dig(manifest, "metadata", "name")
