"""The planner's part for a template that members' own HorizontalPodAutoscalers scale."""

from dataclasses import dataclass

from msgspec.structs import replace

from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.objects import Object
from karmadad.api.work import Work, unpack
from karmadad.core import member_autoscaling
from karmadad.core.bindings import runs_once
from karmadad.core.member_autoscaling import MemberScaling
from karmadad.core.quota.grants import is_divisible
from karmadad.core.works import Outcome, removal_of
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import Operation
from karmadad.planner.inputs import FleetState


@dataclass
class MemberScalingPlanner:
    """Members keep their own counts, and a Divided binding takes them for its shares."""

    fleet: FleetState
    interpreters: Interpreters

    async def annotations(
        self, stored: Binding, spec: BindingSpec, template: Object, since: float
    ) -> dict[str, str | None]:
        """What the binding is to note: an autoscaler's target, or a target's autoscalers."""
        if spec.replicas:  # a first placement may take over copies that are autoscaled already
            await self.fleet.sync_member_scaling(0.0 if stored.spec.clusters else since)
        scaling = self._scaling(spec, template)
        if scaling and spec.replicas and {each.replicas for each in stored.spec.clusters} == {0}:
            scaling = replace(scaling, starting=True)
        return {
            member_autoscaling.SCALE_TARGET: member_autoscaling.annotation_for(member_autoscaling.target_in(template)),
            member_autoscaling.AUTOSCALED_BY: member_autoscaling.annotation_for(scaling),
        }

    def follow(self, stored: Binding, spec: BindingSpec, template: Object) -> tuple[Binding, BindingSpec]:
        """The binding and the spec to schedule from. The template's own replicas count only if they are 0."""
        scaling = self._scaling(spec, template)
        goes_on = scaling and not scaling.federated and spec.replicas and is_divisible(spec)
        if not (goes_on and member_autoscaling.follows_members(stored)):
            return stored, spec
        counts = {
            cluster: report.replicas
            for cluster, copy in self.fleet.copy_states(spec.resource.ref).items()
            for report in copy.status.manifest_statuses
            if copy.outcome is Outcome.APPLIED and report.replicas is not None
        }
        followed = member_autoscaling.with_member_counts(stored, counts)
        return followed, replace(spec, replicas=followed.spec.replicas, clusters=followed.spec.clusters)

    async def keeps_its_count(self, binding: Binding, cluster: str, previous: Work | None) -> bool:
        """A copy that was sent 0 replicas is first brought above that. Left to its autoscaler, it would stay there."""
        if previous is None or removal_of(previous):
            return True
        manifest = unpack(previous.spec.workload.manifests[0])
        if member_autoscaling.is_retaining(manifest):
            return True
        state = self.fleet.copy_states(binding.spec.resource.ref).get(cluster)
        sent = await self.interpreters.replicas(manifest)
        return bool(sent and sent.total) and (state is None or state.outcome is Outcome.APPLIED)

    def _scaling(self, spec: BindingSpec, template: Object) -> MemberScaling | None:
        scaling = self.fleet.member_scaling(spec.resource.ref)
        if scaling and self.interpreters.handles(template, Operation.REVISE_REPLICAS):
            return None if runs_once(spec.resource.ref) else scaling
        return None
