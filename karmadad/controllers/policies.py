"""Does for policies what an admission webhook would: labels them with their id, and warns of what is wrong in them."""

from typing import NamedTuple

from karmadad.api import lint, marks
from karmadad.api.objects import GroupKind, group_of
from karmadad.api.policy import PropagationPolicy, ResourceSelector
from karmadad.controllers.caches.caches import Caches
from karmadad.controllers.host import Host
from karmadad.controllers.pacing import Pacing
from karmadad.core.claims import Claim, id_label
from karmadad.core.matching import Policy
from karmadad.runtime.events import Subject
from karmadad.runtime.queue import Priority, WorkQueue


class _Key(NamedTuple):
    is_override: bool
    namespace: str
    name: str


class PolicyReviewer:
    def __init__(self, host: Host, caches: Caches, pacing: Pacing) -> None:
        self.queue: WorkQueue[_Key] = host.queue("policy")
        self._host = host
        self._caches = caches
        self._pacing = pacing
        caches.policies.changed.connect(self._policy_changed)
        caches.overrides.changed.connect(self._policy_changed)

    async def run(self) -> None:
        await self.queue.run(self._review)

    def _policy_changed(self, old: Policy | None, new: Policy | None, priority: Priority) -> None:
        if new and (old is None or old.spec != new.spec or new.metadata.deletion_timestamp):
            key = _Key(not isinstance(new, PropagationPolicy), new.metadata.namespace, new.metadata.name)
            self.queue.add_after(key, self._host.config.timers.status_delay, priority)

    async def _review(self, key: _Key, _: Priority) -> None:
        await self._pacing.turn()
        if key.is_override:
            overrides = self._caches.overrides.informer(key.namespace)
            if override := overrides.get(key.namespace, key.name):
                await self._warn(Subject.of_model(overrides.resource, override.metadata), override)
            return
        policies = self._caches.policies.informer(key.namespace)
        policy = policies.get(key.namespace, key.name)
        if policy is None:
            return
        if policy.metadata.deletion_timestamp:
            # Karmada's. We need none: a claim by a policy that is gone is released whenever it is next looked at.
            await self._host.release(
                policies, policy.metadata, [marks.POLICY_FINALIZER, marks.CLUSTER_POLICY_FINALIZER]
            )
            return
        await self._warn(Subject.of_model(policies.resource, policy.metadata), policy)
        if id_label(policy) not in policy.metadata.labels:
            await self._host.patch(policies, policy.metadata, {"metadata": {"labels": Claim.by(policy).labels}})

    async def _warn(self, subject: Subject, policy: Policy) -> None:
        for problem in lint.problems(policy):
            self._host.recorder.warning(subject, "PolicyProblem", problem)
        for index, selector in enumerate(policy.spec.resource_selectors):
            if problem := await self._why_unmatchable(selector, policy.metadata.namespace):
                self._host.recorder.warning(subject, "PolicyProblem", f"spec.resourceSelectors[{index}]: {problem}")

    async def _why_unmatchable(self, selector: ResourceSelector, namespace: str) -> str:
        api_version, kind = selector.api_version, selector.kind
        if self._host.skips.kind(api_version, kind):
            return f"{api_version} {kind} is never propagated"
        resource = await self._host.discovery.resolve(api_version, kind)
        preferred = self._host.discovery.preferred(GroupKind(group_of(api_version), kind))
        if preferred and resource != preferred:
            return f"{kind} is read in the host's preferred version, {preferred.api_version}, and not as {api_version}"
        if resource is None:
            return f"the host does not serve {api_version} {kind}"
        if namespace and not resource.namespaced:
            return f"{kind} is cluster-scoped, so only a cluster-wide policy can select it"
        return ""
