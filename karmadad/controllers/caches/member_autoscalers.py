"""The HorizontalPodAutoscalers that are propagated, by the template that they scale."""

from contextlib import suppress
from dataclasses import dataclass

import anyio

from karmadad.api.binding import Binding
from karmadad.api.federated_hpa import FederatedHPA
from karmadad.api.objects import Object, Ref
from karmadad.config import Config
from karmadad.controllers.caches.autoscalers import FederatedHPAs
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.policies import Propagations
from karmadad.controllers.caches.templates import Templates
from karmadad.core.bindings import footprint
from karmadad.core.matching.claims import is_active
from karmadad.core.member_autoscaling import HPA, MemberScaling, ScaleTarget, scaling_by, target_in, target_of
from karmadad.kube.errors import KubeError
from karmadad.planner.claims import choose_policy
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index
from karmadad.util.signal import Signal

_LONGEST_WAIT = 5.0  # seconds, so that trouble with the list of autoscalers stops no other kind
_POLL_INTERVAL = 0.02  # between looks at that list while it loads


@dataclass
class MemberAutoscalers:
    """An index of their bindings and templates, which needs no watch of its own.

    One that a policy selects counts before its binding says so. Otherwise a target that is planned first would reset
    the replicas of copies that already run.
    """

    bindings: Bindings
    templates: Templates
    policies: Propagations
    federated: FederatedHPAs
    config: Config

    def __post_init__(self) -> None:
        self.changed = Signal[[Ref]]()  # with the template whose autoscalers have changed
        self._bound: dict[Ref, dict[str, ScaleTarget]] = {}
        self._written = Index[Ref, Ref]()  # the templates that name each target
        self.bindings.subscribe(self._binding_changed)
        self.templates.subscribe(self._template_changed)
        self.federated.informer.subscribe(self._federated_changed)

    async def sync(self, since: float) -> None:
        """Returns once it knows of those that were written before that time. Only kinds in a policy are read."""
        if self.templates.resource(HPA) is None:
            return
        with anyio.move_on_after(_LONGEST_WAIT), suppress(KubeError):
            while self.templates.is_loading(HPA):
                if HPA in self.templates.unlisted():
                    return
                await anyio.sleep(_POLL_INTERVAL)
            await self.templates.catch_up_with(HPA, since)

    def of_target(self, key: Ref) -> list[str]:
        return sorted(self._by_name(key))

    def scaling(self, key: Ref) -> MemberScaling | None:
        if not (autoscalers := self._by_name(key)):
            return None
        return scaling_by(autoscalers, [each.metadata.name for each in self.federated.of_target(key)])

    def _by_name(self, key: Ref) -> dict[str, ScaleTarget]:
        found = dict(self._bound.get(key, {}))
        for autoscaler in self._written[key]:
            template = self.templates.get(autoscaler)
            if template and (target := target_in(template)) and self._is_yet_to_be_noted(template):
                found[autoscaler.name] = target
        return {name: target for name, target in found.items() if target.ref(key.namespace) == key}

    def _is_yet_to_be_noted(self, template: Object) -> bool:
        """Whether it is propagated, or about to be, though it has no binding or one that an earlier release wrote."""
        binding = self.bindings.get(Ref.of(template))
        is_settled = binding and (target_of(binding) or not footprint(binding.spec))
        if is_settled or "deletionTimestamp" in template["metadata"]:
            return False
        policy = choose_policy(template, self.policies.index, self.config.skips, None, preemption=False).policy
        return policy is not None and (binding is not None or is_active(policy, template, None))

    def _binding_changed(self, old: Binding | None, new: Binding | None, priority: Priority) -> None:
        if (binding := new or old) is None or binding.spec.resource.kind != HPA.kind:
            return
        autoscaler = binding.spec.resource.ref
        before, after = (target_of(each) if each else None for each in (old, new))
        if before:
            del self._bound[key := before.ref(autoscaler.namespace)][autoscaler.name]
            if not self._bound[key]:
                del self._bound[key]
        if after:
            self._bound.setdefault(after.ref(autoscaler.namespace), {})[autoscaler.name] = after
        if before != after or not (old and new):
            written = self.templates.get(autoscaler)
            self._announce(autoscaler, priority, before, after, target_in(written) if written else None)

    def _template_changed(self, old: Object | None, new: Object | None, priority: Priority) -> None:
        if (template := new or old) is None or template["kind"] != HPA.kind:
            return
        autoscaler = Ref.of(template)
        before, after = (target_in(each) if each else None for each in (old, new))
        if before != after:
            keys = ([each.ref(autoscaler.namespace)] if each else [] for each in (before, after))
            self._written.move(autoscaler, *keys)
            self._announce(autoscaler, priority, before, after)

    def _announce(self, autoscaler: Ref, priority: Priority, *targets: ScaleTarget | None) -> None:
        for target in filter(None, targets) if priority is Priority.LIVE else ():
            self.changed(target.ref(autoscaler.namespace))

    def _federated_changed(self, old: FederatedHPA | None, new: FederatedHPA | None, _: Priority) -> None:
        before, after = (each.target if each else None for each in (old, new))
        for key in (before, after) if before != after else ():
            if key and self._by_name(key):
                self.changed(key)
