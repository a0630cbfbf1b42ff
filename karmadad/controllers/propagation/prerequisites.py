"""Holds a copy back until its namespace and its dependencies have been tried on the same cluster."""

from karmadad.api import marks
from karmadad.api.binding import Binding
from karmadad.api.objects import GroupKind, Ref
from karmadad.controllers.caches.caches import Caches
from karmadad.controllers.propagation.copies import Copies
from karmadad.core import works
from karmadad.core.ownership import NAMESPACE
from karmadad.core.skipping import Skips
from karmadad.runtime.queue import Priority, WorkQueue


class Prerequisites:
    def __init__(self, skips: Skips, caches: Caches, copies: Copies, queue: WorkQueue[Ref]) -> None:
        self._skips = skips
        self._caches = caches
        self._copies = copies
        self._queue = queue
        self._waiting: dict[Ref, dict[Ref, Priority]] = {}

    def of(self, binding: Binding) -> list[Ref]:
        needed = [key for key in self._caches.requirements.needed_by(binding) if self._is_sure_to_come(key)]
        name = binding.metadata.namespace
        if not name:
            return needed
        # The namespace exists, as the template is in it, even if its watch has yet to say so.
        key = Ref(*NAMESPACE, "", name)
        namespace = self._caches.templates.get(key) or {
            "apiVersion": "v1",
            "kind": key.kind,
            "metadata": {"name": name},
        }
        follows = self._skips.follows_automatically(namespace) and not self._skips.object(namespace)
        return [key, *needed] if follows and "deletionTimestamp" not in namespace["metadata"] else needed

    def first_unmet(self, prerequisites: list[Ref], cluster: str) -> Ref | None:
        return next((key for key in prerequisites if not self._was_tried(key, cluster)), None)

    def wait(self, key: Ref, priority: Priority, prerequisite: Ref) -> None:
        waiting = self._waiting.setdefault(prerequisite, {})
        waiting[key] = min(priority, waiting.get(key, priority))

    def progressed(self, prerequisite: Ref) -> None:
        for key, priority in self._waiting.pop(prerequisite, {}).items():
            self._queue.add(key, priority)

    def kind_loaded(self, kind: GroupKind) -> None:
        for prerequisite in [each for each in self._waiting if each.group_kind == kind]:
            self.progressed(prerequisite)

    def _is_sure_to_come(self, key: Ref) -> bool:
        template, binding = self._caches.templates.get(key), self._caches.bindings.get(key)
        if template and "deletionTimestamp" in template["metadata"]:
            return False
        # One with dependencies of its own might be waiting for us.
        return binding is None or marks.DEPENDENCIES not in binding.metadata.annotations

    def _was_tried(self, key: Ref, cluster: str) -> bool:
        """Success is not required: a ConfigMap that conflicts with the member's own must not block its workload."""
        if key in self._copies.ledger.failing:
            return True
        record = self._copies.ledger.get(key)
        copy = record.copies.get(cluster) if record else None
        if copy is None or copy.waits_for or (copy.work and works.removal_of(copy.work)):
            return False
        return bool(copy.problem) or self._copies.state(cluster, copy).outcome is not works.Outcome.PENDING
