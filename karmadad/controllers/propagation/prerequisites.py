"""What must reach a cluster before a copy does: its namespace, its dependencies and its CRD."""

from dataclasses import dataclass

from karmadad.api import wellknown
from karmadad.api.binding import Binding, ObjectReference
from karmadad.api.objects import GroupKind, Ref
from karmadad.api.work import Work
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.tracker import CopyPhase, CopyTracker
from karmadad.core import works
from karmadad.core.apply.ownership import DEFINITION, NAMESPACE
from karmadad.core.matching.dependencies import on_cluster
from karmadad.core.render.versions import version_for
from karmadad.core.status import CopyState
from karmadad.runtime.queue import Priority
from karmadad.util.signal import Signal

DEFINITION_TIMEOUT = 20.0  # seconds from a CRD's delivery, after which a member that does not serve it is passed over


@dataclass
class Prerequisites:
    """Holds a copy back until its namespace and its dependencies have been tried on the same cluster."""

    templates: Templates
    bindings: Bindings
    requirements: Requirements
    clusters: Clusters
    tracker: CopyTracker
    config: Config

    def __post_init__(self) -> None:
        self.met = Signal[[Ref, Priority]]()  # something that this template waits for has made progress
        self._waiting: dict[Ref, dict[Ref, Priority]] = {}
        self.tracker.reported.connect(lambda key, _: self._progressed(key))
        self.tracker.reconciled.connect(lambda key, _: self._progressed(key))
        self.templates.kind_loaded.connect(self._kind_loaded)

    def first_unmet(self, binding: Binding, cluster: str, work: Work, previous: Work | None) -> Ref | None:
        """What the Work must wait for. One that would write nothing new waits for nothing."""
        if work.spec.suspend_dispatching or (previous and works.has_same_content(previous, work)):
            return None
        # A copy that an earlier process applied shows that its namespace is there.
        was_applied = previous is not None and works.outcome(previous, previous.status) is works.Outcome.APPLIED
        needed = self._of(binding, cluster, with_namespace=not was_applied)
        return next((key for key in needed if not self._was_tried(key, cluster)), None)

    def awaiting_definition(self, template: ObjectReference) -> list[str]:
        """The clusters that are about to serve the template's kind.

        A placement made now would give everything to the quickest of them, and a divided workload would stay there.
        """
        resource = self.templates.resource(template.ref.group_kind)
        key = Ref(*DEFINITION, "", f"{resource.plural}.{resource.group}") if resource else None
        if key is None or self.tracker.age(key) > DEFINITION_TIMEOUT:
            return []

        def is_coming(state: CopyState) -> bool:
            cluster, on_its_way = self.clusters.get(state.cluster), (works.Outcome.PENDING, works.Outcome.APPLIED)
            if cluster is None or state.unready_reason or state.problem or state.outcome not in on_its_way:
                return False
            return not version_for(cluster, template.kind, [template.api_version])

        return sorted(state.cluster for state in self.tracker.states(key).values() if is_coming(state))

    def wait(self, key: Ref, priority: Priority, prerequisite: Ref) -> None:
        waiting = self._waiting.setdefault(prerequisite, {})
        waiting[key] = min(priority, waiting.get(key, priority))

    def _progressed(self, prerequisite: Ref) -> None:
        for key, priority in self._waiting.pop(prerequisite, {}).items():
            self.met(key, priority)

    def _kind_loaded(self, kind: GroupKind) -> None:
        for prerequisite in [each for each in self._waiting if each.group_kind == kind]:
            self._progressed(prerequisite)

    def _of(self, binding: Binding, cluster: str, *, with_namespace: bool) -> list[Ref]:
        needed = list(filter(self._is_sure_to_come, self.requirements.needed_by(on_cluster(binding, cluster))))
        name = binding.metadata.namespace
        key = Ref(*NAMESPACE, "", name)
        if not (name and with_namespace) or self._was_tried(key, cluster):
            return needed
        # The namespace exists, as the template is in it, even if its watch has yet to say so.
        namespace = self.templates.get(key) or {"apiVersion": "v1", "kind": key.kind, "metadata": {"name": name}}
        follows = self.config.skips.follows_automatically(namespace) and not self.config.skips.object(namespace)
        return [key, *needed] if follows and "deletionTimestamp" not in namespace["metadata"] else needed

    def _is_sure_to_come(self, key: Ref) -> bool:
        template, binding = self.templates.get(key), self.bindings.get(key)
        if template and "deletionTimestamp" in template["metadata"]:
            return False
        # One with dependencies of its own might be waiting for us.
        return binding is None or wellknown.DEPENDENCIES not in binding.metadata.annotations

    def _was_tried(self, key: Ref, cluster: str) -> bool:
        """Success is not required: a ConfigMap that conflicts with the member's own must not block its workload."""
        if key in self.tracker.failing:
            return True
        copy = self.tracker.copies(key).get(cluster)
        if copy is None or copy.phase is CopyPhase.WAITING or (copy.work and works.removal_of(copy.work)):
            return False
        return bool(copy.problem) or self.tracker.state(cluster, copy).outcome is not works.Outcome.PENDING
