"""The HorizontalPodAutoscalers that are propagated, by the template that they scale."""

from karmadad.api.binding import Binding
from karmadad.api.federated_hpa import FederatedHPA
from karmadad.api.objects import Ref
from karmadad.controllers.caches.autoscalers import FederatedHPAs
from karmadad.controllers.caches.bindings import Bindings
from karmadad.core.member_autoscaling import MemberScaling, ScaleTarget, scaling_by, target_of
from karmadad.runtime.queue import Priority
from karmadad.util.signal import Signal


class MemberAutoscalers:
    """An index of their bindings, which needs no watch of its own."""

    def __init__(self, bindings: Bindings, federated: FederatedHPAs) -> None:
        self.changed = Signal[[Ref]]()  # that template's autoscalers have
        self._federated = federated
        self._by_target: dict[Ref, dict[str, ScaleTarget]] = {}
        bindings.subscribe(self._binding_changed)
        federated.informer.subscribe(self._federated_changed)

    def of_target(self, key: Ref) -> list[str]:
        return sorted(self._by_target.get(key, ()))

    def scaling(self, key: Ref) -> MemberScaling | None:
        if key not in self._by_target:
            return None
        return scaling_by(self._by_target[key], [each.metadata.name for each in self._federated.of_target(key)])

    def _binding_changed(self, old: Binding | None, new: Binding | None, priority: Priority) -> None:
        before, after = (target_of(each) if each else None for each in (old, new))
        if before == after or (binding := new or old) is None:
            return
        namespace, name = binding.spec.resource.namespace, binding.spec.resource.name
        if before:
            del self._by_target[key := before.ref(namespace)][name]
            if not self._by_target[key]:
                del self._by_target[key]
        if after:
            self._by_target.setdefault(after.ref(namespace), {})[name] = after
        for target in filter(None, (before, after)) if priority is Priority.LIVE else ():
            self.changed(target.ref(namespace))

    def _federated_changed(self, old: FederatedHPA | None, new: FederatedHPA | None, _: Priority) -> None:
        before, after = (each.target if each else None for each in (old, new))
        for key in (before, after) if before != after else ():
            if key and key in self._by_target:
                self.changed(key)
