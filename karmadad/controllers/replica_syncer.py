"""Makes a template's replicas on the host follow what members' own autoscalers have made of its copies."""

from collections.abc import Iterable
from dataclasses import dataclass

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import Ref
from karmadad.controllers.caches.bindings import Bindings, template_of
from karmadad.controllers.caches.member_autoscalers import MemberAutoscalers
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.scaler import TemplateScaler, Unscalable
from karmadad.controllers.status.templates import TemplateStatuses
from karmadad.core.member_autoscaling import follows_members
from karmadad.runtime.controller import Controller, Result, Watch, on_change
from karmadad.runtime.events import Recorder
from karmadad.runtime.queue import Priority

_DELAY = 1.0  # seconds, so that one write follows several members, and none undoes an edit that drops the autoscaler


@dataclass
class ReplicaSyncer(Controller[Ref]):
    """The planner puts the members' counts into a Divided binding. This copies their sum to the template."""

    name = "replica-syncer"

    templates: Templates
    bindings: Bindings
    autoscalers: MemberAutoscalers
    statuses: TemplateStatuses
    scaler: TemplateScaler
    recorder: Recorder

    def watches(self) -> Iterable[Watch[Ref]]:
        yield on_change(self.bindings, lambda binding: self._if_autoscaled(binding.spec.resource.ref), delay=_DELAY)
        yield on_change(self.templates, lambda template: self._if_autoscaled(Ref.of(template)), delay=_DELAY)

    async def reconcile(self, key: Ref, priority: Priority) -> Result:
        binding, template = self.bindings.get(key), self.templates.get(key)
        # On a host that runs workloads, its own autoscaler sets the template's replicas.
        if not (binding and template and self._follows(binding)) or self.statuses.host_runs_workloads:
            return Result.done()
        if template["metadata"]["uid"] != binding.spec.resource.uid or "deletionTimestamp" in template["metadata"]:
            return Result.done()
        try:
            # 0 is a user's order to stop, as it is for an autoscaler in one cluster.
            if (before := await self.scaler.replicas(template)) not in (0, binding.spec.replicas):
                await self.scaler.scale(template, binding.spec.replicas)
                message = (
                    f"Replicas go from {before} to {binding.spec.replicas}, the sum of what members' autoscalers set"
                )
                self.recorder.normal(template_of(binding), "ReplicasFollowMembers", message)
        except Unscalable:
            pass  # a kind that runs to completion keeps the count that it was given
        return Result.done()

    def _follows(self, binding: Binding) -> bool:
        scaling = self.autoscalers.scaling(binding.spec.resource.ref)  # which is ahead of the binding's note
        is_planned = not (binding.metadata.deletion_timestamp or wellknown.HELD in binding.metadata.annotations)
        return scaling is not None and not scaling.federated and is_planned and follows_members(binding)

    def _if_autoscaled(self, key: Ref) -> list[Ref]:
        return [key] if self.autoscalers.of_target(key) else []
