"""The two writes before anything is sent to a member: the policy's claim on the template, and the binding.

The binding is the write-ahead record. It names a cluster before anything is applied there, and the write that drops a
cluster also records its departure.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import anyio

from karmadad.api.binding import Binding
from karmadad.api.objects import GroupKind, Object, Ref, labels_of
from karmadad.api.policy import PropagationPolicy
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings, subject_of, template_of
from karmadad.controllers.caches.policies import Overrides, PriorityClasses, Propagations
from karmadad.controllers.caches.revisions import Revisions
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.caches.unjoins import UnjoinDetector
from karmadad.controllers.host import HostApi
from karmadad.controllers.propagation.dispatch import Requeue
from karmadad.controllers.propagation.planning import CachedPlanner
from karmadad.controllers.propagation.protections import Protections
from karmadad.core.matching import claims, dependencies, precedence
from karmadad.core.matching.claims import Claim
from karmadad.core.render import versions
from karmadad.core.rollout.progress import Progress, event_reason, read_own_progress
from karmadad.kube.errors import ApiError, Conflict, NotFound
from karmadad.planner.claims import Claimed, Needs, PolicyChoice, choose_policy
from karmadad.planner.plan import BindingPlan
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import TryAgain


@dataclass
class Claimer:
    """Gives each template to the policy that should hold it, and reads it in the version that the policy names."""

    templates: Templates
    policies: Propagations
    priority_classes: PriorityClasses
    bindings: Bindings
    host: HostApi
    recorder: Recorder
    metrics: Metrics
    config: Config

    def choose(self, template: Object) -> PolicyChoice:
        with self.metrics.resource_match_policy_duration.time():
            served = self.host.discovery.versions(GroupKind.of(template))
            preemption = self.config.gates.propagation_policy_preemption
            return choose_policy(template, self.policies.index, self.config.skips, served, preemption=preemption)

    def priority_of(self, key: Ref) -> int:
        """The value of the PriorityClass that the template's policy names, or 0."""
        if binding := self.bindings.get(key):
            return binding.spec.schedule_priority.priority if binding.spec.schedule_priority else 0
        if not (self.policies.with_priority and self.config.gates.priority_based_scheduling):
            return 0
        template = self.templates.get(key)
        policy = self.choose(template).policy if template else None
        named = policy.spec.schedule_priority if policy else None
        return (self.priority_classes.get(named.priority_class_name) or 0) if named else 0

    async def claim(self, template: Object, binding: Binding | None) -> Claimed:
        """The result has the template as the host returned it, since a claim raises the generation of some kinds."""
        policy, holder, _, barred = self.choose(template)
        if policy is None:
            self._warn_if_skipped(template, (each for each, _ in barred))
        template = await self.read(template, policy, binding)
        active = policy is not None and claims.is_active(policy, template, binding)
        # Until there is a binding, the template is the only place to record what a Lazy policy waits on.
        waiting = claims.user_digest(template) if policy and not active and binding is None else ""
        patch = claims.claim_patch(template, Claim.by(policy) if policy else None, waiting)
        if patch is None:
            return Claimed(template, policy, active)
        try:
            claimed = await self.templates.patch(template, patch)
        except ApiError as error:
            if not isinstance(error, Conflict | NotFound):
                self.metrics.policy_apply_attempts.labels("error").inc()
                self.recorder.warning(Subject.of(template), "ApplyPolicyFailed", f"Cannot claim it: {error}")
            raise
        if policy:
            self.metrics.policy_apply_attempts.labels("success").inc()
        if policy and holder and policy is not holder and precedence.selects(holder, template):
            self.metrics.policy_preemption.labels("success").inc()
            message = f"{Claim.by(policy)} has taken it from {Claim.by(holder)}"
            self.recorder.normal(Subject.of(template), "PreemptPolicySucceed", message)
        return Claimed(claimed, policy, active)

    async def read(self, template: Object, policy: PropagationPolicy | None, binding: Binding | None) -> Object:
        """The template as it is propagated."""
        if policy or binding:
            return await self._read_whole(template, self._version(template, policy, binding))
        return template

    async def _read_whole(self, template: Object, api_version: str) -> Object:
        """The template in that version, or in the one that it was written in if this has no place for a field."""
        converted = await self.templates.in_version(template, api_version)
        for version in sorted(self.templates.written_in(template) - {api_version}):
            written = await self.templates.in_version(template, version)
            if await self.templates.pruned_fields(written, converted):
                return written
        return converted

    def _version(self, template: Object, policy: PropagationPolicy | None, binding: Binding | None) -> str:
        served = self.host.discovery.versions(GroupKind.of(template))
        if len(served) <= 1:
            return str(template["apiVersion"])
        bound = binding.spec.resource.api_version if binding else ""
        if policy is None:
            return versions.version_to_read(served, named=(), written=(), bound=bound)
        named = [selector.api_version for selector in precedence.selectors_for(policy, template)]
        return versions.version_to_read(served, named=named, written=self.templates.written_in(template), bound=bound)

    def _warn_if_skipped(self, template: Object, policies: Iterable[PropagationPolicy]) -> None:
        """Only for Helm's objects and those that a policy picks by name or label, as the host has many of its own."""
        for policy in policies:
            selectors = precedence.selectors_for(policy, template)
            singled_out = any(each.name or each.label_selector for each in selectors) or _is_from_helm(template)
            if singled_out and (reason := self.config.skips.why(template, policy)):
                message = f"{Claim.by(policy)} selects it, but {reason}"
                self.recorder.warning(Subject.of(template), "PropagationSkipped", message)
                return


@dataclass
class Binder:
    """Asks the planner for a template's binding, and stores it in one write if it has changed."""

    overrides: Overrides
    bindings: Bindings
    revisions: Revisions
    unjoins: UnjoinDetector
    planner: CachedPlanner
    protections: Protections
    requeue: Requeue
    recorder: Recorder
    metrics: Metrics

    async def bind(self, key: Ref, claimed: Claimed, needs: Needs, stored: Binding | None, since: float) -> BindingPlan:
        """The plan, with its binding as the host has stored it."""
        template, began = claimed.template, anyio.current_time()
        plan = await self.planner.plan_binding(claimed, needs, stored, since)
        for note in plan.notes:
            self.recorder.warning(Subject.of(template), "SchedulingNote", note)
        if plan.failure:
            self.recorder.warning(Subject.of(template), plan.failure.reason, str(plan.failure))
        if plan.replan_after is not None:
            self.requeue(key, plan.replan_after)
        if plan.binding is not stored:
            if stored:
                plan.binding = await self.protections.carry_over(stored, plan.binding, since)
            plan.binding = await self._save(key, stored, plan.binding, template, began)
            await self._follow_rollout(stored, plan.binding)
        if stored is None and plan.overrides not in (None, self.overrides.index.matching(template)):
            # An override changed during the write. It found no binding to queue, so the template is planned again now.
            again = await self.bind(key, claimed, needs, plan.binding, since)
            again.moved = plan.moved
            return again
        if plan.binding.spec.placement is None and dependencies.disagree(needs.parents):
            message = "The workloads that need it differ in conflictResolution or preserveResourcesOnDeletion"
            self.recorder.warning(subject_of(plan.binding), "DependencyPolicyConflict", message)
        return plan

    async def _save(self, key: Ref, old: Binding | None, binding: Binding, template: Object, began: float) -> Binding:
        try:
            kept = {target.name for target in binding.spec.clusters}
            if old and await self.unjoins.is_any_lost({target.name for target in old.spec.clusters} - kept, began):
                raise TryAgain("a Cluster is missing but was not unjoined, so its replicas are not moved")
            return await self.bindings.save(binding)
        except BaseException as error:
            self.planner.scheduler.abandon(key)
            if not (isinstance(error, TryAgain) or (isinstance(error, ApiError) and error.code < 500)):
                self.planner.quotas.doubt(key)
            if isinstance(error, ApiError) and not (
                isinstance(error, Conflict) or error.has_cause("NamespaceTerminating")
            ):
                self.recorder.warning(Subject.of(template), "ApplyPolicyFailed", f"Cannot bind it: {error}")
            raise

    async def _follow_rollout(self, before: Binding | None, after: Binding) -> None:
        """Records an event if the rollout has moved on, and deletes the revisions that are no longer needed."""
        old = read_own_progress(before.metadata.annotations) if before else None
        new = read_own_progress(after.metadata.annotations)
        if old == new:
            return
        if new and (reason := event_reason(old, new)):
            self._announce(after, new, reason)
        if old and new and old.good != new.good:
            self.requeue(after.spec.resource.ref, 0)  # it was scheduled by the earlier good revision's requests
        # An operator's undo has dropped its revisions from `old` already.
        if old and (_kept(old) - _kept(new) or old.announced != old.phase):
            await self.revisions.keep_only(after, _kept(new))

    def _announce(self, binding: Binding, progress: Progress, reason: str) -> None:
        self.metrics.rollout_events.labels(reason).inc()
        failed = progress.phase in ("Failed", "RolledBack")
        record = self.recorder.warning if failed else self.recorder.normal
        record(template_of(binding), reason, progress.message or f"Revision {progress.target} is to be rolled out.")


def _kept(progress: Progress | None) -> set[str]:
    return progress.in_use | {progress.before_good} - {""} if progress else set()


def _is_from_helm(template: Object) -> bool:
    return labels_of(template).get("app.kubernetes.io/managed-by") == "Helm"
