"""Who needs an object beside them. It all derives from stored bindings, so a restart knows the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import anyio

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import GroupKind, Object, Ref
from karmadad.api.resources import SERVICE
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.policies import Propagations
from karmadad.controllers.caches.services import SharedServices
from karmadad.controllers.caches.templates import Templates
from karmadad.core.apply.ownership import NAMESPACE
from karmadad.core.matching import dependencies
from karmadad.core.matching.claims import CLAIM_LABELS
from karmadad.kube.errors import Conflict
from karmadad.planner.claims import Needs
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index
from karmadad.util.signal import Signal

MAX_REMEMBERED = 1000  # deleted parents. Each matters only for as long as a write may be on its way.


@dataclass
class Requirements:
    """An index from workloads to their dependencies and back. A workload is the parent of what it needs."""

    templates: Templates
    policies: Propagations
    bindings: Bindings
    clusters: Clusters
    services: SharedServices
    config: Config

    def __post_init__(self) -> None:
        self.changed = Signal[[Ref, Priority]]()  # the needs for this object may have changed
        self.released = Signal[[Ref]]()  # an object has stopped being required by this parent
        self._parents = Index[Ref, Ref]()  # of a dependency; under a nameless key, of those that select by label
        self._children = Index[tuple[str, str], Ref]()  # that list a parent binding in their `requiredBy`
        self._adding = Index[tuple[str, str], Ref]()  # whose write to list it is under way
        self._failed_at: float | None = None  # when such a write last failed, which the host may have stored anyway
        self._finalized: set[str] = set()  # the UIDs of parent bindings whose copies are all gone
        self._deleted: dict[tuple[str, str], str] = {}  # the latest of those that left no copy running, by address
        self.bindings.subscribe(self._binding_changed)
        self.services.multi_cluster.needs_changed.connect(self.changed)

    def kinds(self) -> set[GroupKind]:
        needed = {key.group_kind for key in self._parents.keys()}  # noqa: SIM118 - an Index is not a dict
        return needed.union(self.services.kinds())

    def of(self, template: Object, stored: Binding | None) -> Needs:
        key = Ref.of(template)
        if key.group_kind == NAMESPACE:
            return Needs.of_namespace(template, self.clusters.values(), self.config.skips)
        candidates = self._parents[key] | self._parents[key._replace(name="")]
        parents = [
            parent
            for candidate in sorted(candidates)
            if (parent := self.bindings.get(candidate))
            and parent.metadata.uid not in self._finalized
            and dependencies.needed_on(parent, template)
            and not self.config.skips.object(template)
        ]
        # A parent whose binding has vanished may have copies running still, unless we have just deleted them.
        unaccounted = [
            entry
            for entry in (stored.spec.required_by if stored else ())
            if self.bindings.named(entry.namespace, entry.name) is None
            and (entry.namespace, entry.name) not in self._deleted
        ]
        needs = Needs.of_parents(template, parents, self._follows_its_template)
        needs = needs._replace(required_by=sorted([*needs.required_by, *unaccounted], key=lambda entry: entry.name))
        is_service = key.group_kind == SERVICE.group_kind
        return self.services.multi_cluster.with_needs(needs, template, stored) if is_service else needs

    def needed_by(self, parent: Binding) -> Iterator[Ref]:
        """The parent's dependencies that exist, or that may turn out to."""
        for dependency in dependencies.dependencies_of(parent):
            key = dependencies.ref_of(dependency)
            if self.templates.is_loading(key.group_kind):
                yield key
                continue
            found = [self.templates.get(key)] if key.name else self.templates.of_kind(key.group_kind, key.namespace)
            for obj in found:
                if obj and dependencies.selects(dependency, obj) and not self.config.skips.object(obj):
                    yield Ref.of(obj)

    def bindings_required_by(self, parent: Binding) -> list[Binding]:
        """Those that list a binding of the parent's name in their `requiredBy`. It may have been an earlier one."""
        return list(filter(None, map(self.bindings.get, self._children[_address_of(parent)])))

    @contextmanager
    def storing(self, key: Ref, needs: Needs, stored: Binding | None) -> Iterator[None]:
        """Keeps the parents' bindings while the block writes these needs to the dependency's.

        If one went first and the term ended, the next leader would take it for lost, and keep the dependency for good.
        """
        added = {_address_of(parent) for parent in needs.parents} - _listed_parents(stored)
        self._adding.move(key, (), added)
        try:
            yield
        except Exception as error:
            if added and not isinstance(error, Conflict):
                self._failed_at = anyio.current_time()
            raise
        finally:
            self._adding.move(key, added, ())
            for parent in needs.parents:
                if parent.metadata.uid in self._finalized:
                    self.changed(key, Priority.LIVE)
                    self.released(parent.spec.resource.ref)

    async def release(self, parent: Binding, *, leaves_copies: bool) -> bool:
        """The parent is done with its copies. Returns whether every dependency has taken note of that.

        A write whose sender gave up may yet add the parent to a dependency's binding, so a deletion is remembered.
        """
        address = _address_of(parent)
        if parent.metadata.uid not in self._finalized:
            self._finalized.add(parent.metadata.uid)
            if not leaves_copies:
                self._deleted[address] = parent.metadata.uid
            if len(self._deleted) > MAX_REMEMBERED:
                del self._deleted[next(iter(self._deleted))]
            for child in self._children[address]:
                self.changed(child, Priority.LIVE)
        if self._adding[address]:
            return False
        if self._failed_at is not None:
            await self.bindings.catch_up(self._failed_at)
        return not self._children[address]

    def _follows_its_template(self, parent: Binding) -> bool:
        """A deleted policy counts at once, since the parent's turn to be marked as held may come after ours."""
        annotations = parent.metadata.annotations
        name = annotations.get(wellknown.POLICY_NAME) or annotations.get(wellknown.CLUSTER_POLICY_NAME, "")
        holder = self.policies.index.get(annotations.get(wellknown.POLICY_NAMESPACE, ""), name)
        return holder is not None and wellknown.HELD not in annotations

    def _binding_changed(self, old: Binding | None, new: Binding | None, priority: Priority) -> None:
        binding = new or old
        if binding is None or (old and new and old.spec == new.spec and _marks(old) == _marks(new)):
            return
        key, address = binding.spec.resource.ref, _address_of(binding)
        if new is None:
            self._finalized.discard(binding.metadata.uid)
        elif self._deleted.get(address) != new.metadata.uid:
            self._deleted.pop(address, None)

        before, after = (
            {dependencies.ref_of(each) for each in dependencies.dependencies_of(version)} if version else set()
            for version in (old, new)
        )
        self._parents.move(key, before, after)
        for dependency in dependencies.dependencies_of(new) if new else ():
            if not self.config.skips.kind(dependency.api_version, dependency.kind):
                self.templates.watch(dependencies.ref_of(dependency).group_kind)
        needed = set(self.needed_by(new)) if new else set()
        if new and new.spec.rollout and new.spec.rollout.scope == "Policy":  # a revision may have a deleted one
            needed.update(each for each in after if each.name)
        if old and before != after:  # one that is about to list the parent is not among its children yet
            needed.update(self.needed_by(old))
        for child in needed | self._children[address]:
            self.changed(child, priority)

        listed, listing = _listed_parents(old), _listed_parents(new)
        self._children.move(key, listed, listing)
        for dropped in listed - listing:
            if parent := self.bindings.named(*dropped):
                self.released(parent.spec.resource.ref)


def _address_of(binding: Binding) -> tuple[str, str]:
    return binding.metadata.namespace, binding.metadata.name


def _marks(binding: Binding) -> tuple[object, ...]:
    metadata = binding.metadata
    claim = map(metadata.labels.get, CLAIM_LABELS)
    return *claim, *map(metadata.annotations.get, (wellknown.DEPENDENCIES, wellknown.HELD)), metadata.deletion_timestamp


def _listed_parents(binding: Binding | None) -> set[tuple[str, str]]:
    if binding is None or binding.metadata.deletion_timestamp:
        return set()
    return {(entry.namespace, entry.name) for entry in binding.spec.required_by}
