"""Does for policies what an admission webhook would: labels them with their id, and warns of what is wrong in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from karmadad.api import lint, wellknown
from karmadad.api.objects import GroupKind, group_of
from karmadad.api.policy import PropagationPolicy, ResourceSelector
from karmadad.config import Config
from karmadad.controllers.caches.policies import Overrides, Propagations
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.controllers.pacing import BookkeepingPacing, Pacing
from karmadad.core.matching.claims import Claim, id_label
from karmadad.core.matching.precedence import Policy, covers, wildcard_reaches
from karmadad.core.matching.wildcard import ANY, is_wildcard
from karmadad.runtime.controller import Controller, Result, Watch, on_change, on_signal
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.queue import Priority


class _PolicyKey(NamedTuple):
    """A policy of any of the four kinds."""

    is_override: bool
    namespace: str
    name: str


@dataclass
class PolicyReviewer(Controller[_PolicyKey]):
    """Looks at each policy when its spec changes, or when a kind that it selects cannot be listed."""

    name = "policy"

    templates: Templates
    policies: Propagations
    overrides: Overrides
    pacing: Pacing
    host: HostApi
    recorder: Recorder
    config: Config

    def watches(self) -> Iterable[Watch[_PolicyKey]]:
        delay = self.config.timers.status_delay
        yield on_change(self.policies, _keys_of, when=_needs_review, delay=delay)
        yield on_change(self.overrides, _keys_of, when=_needs_review, delay=delay)
        yield on_signal(self.templates.kind_failed, self._selecting, priority=Priority.BACKLOG, delay=delay)

    async def reconcile(self, key: _PolicyKey, priority: Priority) -> Result:
        await self.pacing.turn()
        if key.is_override:
            overrides = self.overrides.informer(key.namespace)
            if override := overrides.get(key.namespace, key.name):
                await self._warn(Subject.of_model(overrides.resource, override.metadata), override)
        elif policy := self.policies.informer(key.namespace).get(key.namespace, key.name):
            await self._review(policy)
        return Result.done()

    def _selecting(self, kind: GroupKind) -> Iterable[_PolicyKey]:
        policies = self.policies.index if self.templates.is_loading(kind) else ()
        return [key for policy in policies if self._needs(policy, kind) for key in _keys_of(policy)]

    def _needs(self, policy: PropagationPolicy, kind: GroupKind) -> bool:
        resource = self.templates.resource(kind)
        named = any(covers(each, kind) and not is_wildcard(each) for each in policy.spec.resource_selectors)
        return named or (resource is not None and wildcard_reaches(policy, kind, namespaced=resource.namespaced))

    async def _review(self, policy: PropagationPolicy) -> None:
        policies = self.policies.informer(policy.metadata.namespace)
        if policy.metadata.deletion_timestamp:
            # Karmada put these there. karmadad needs none: it releases a deleted policy's claims as it finds them.
            await self.host.remove_finalizers(
                policies, policy.metadata, [wellknown.POLICY_FINALIZER, wellknown.CLUSTER_POLICY_FINALIZER]
            )
            return
        await self._warn(Subject.of_model(policies.resource, policy.metadata), policy)
        self._warn_of_unlisted(Subject.of_model(policies.resource, policy.metadata), policy)

    async def _warn(self, subject: Subject, policy: Policy) -> None:
        for problem in lint.problems(policy):
            self.recorder.warning(subject, "PolicyProblem", problem)
        for index, selector in enumerate(policy.spec.resource_selectors):
            if problem := await self._why_unmatchable(selector, policy):
                self.recorder.warning(subject, "PolicyProblem", f"spec.resourceSelectors[{index}]: {problem}")

    def _warn_of_unlisted(self, subject: Subject, policy: PropagationPolicy) -> None:
        unlisted = self.templates.unlisted()
        if kinds := sorted(kind for kind in unlisted if self._needs(policy, kind)):
            names = ", ".join(kind.kind for kind in kinds)
            message = f"these kinds cannot be listed on the host, and do not travel: {names}; {unlisted[kinds[0]]}"
            self.recorder.warning(subject, "PolicyProblem", message)

    async def _why_unmatchable(self, selector: ResourceSelector, policy: Policy) -> str:
        skips, api_version, kind = self.config.skips, selector.api_version, selector.kind
        propagates = isinstance(policy, PropagationPolicy)
        if skips.kind(api_version, kind):
            return f"{api_version} {kind} is never propagated"
        kept_out = isinstance(policy, PropagationPolicy) and not skips.is_asked_for(policy, selector)
        if kept_out and (reason := skips.why_namespace(selector.namespace)):
            return reason
        if is_wildcard(selector):
            return await self._why_wildcard_is_idle(selector)
        resource = await self.host.discovery.resolve(api_version, kind)
        if resource is None:
            others = self.host.discovery.versions(GroupKind(group_of(api_version), kind))
            if others and propagates:
                return f"the host does not serve {api_version} {kind}, so nothing new is claimed; name {others[0]}"
            return "" if others else f"the host does not serve {api_version} {kind}"
        if policy.metadata.namespace and not resource.namespaced:
            return f"{kind} is cluster-scoped, so only a cluster-wide policy can select it"
        return ""

    async def _why_wildcard_is_idle(self, selector: ResourceSelector) -> str:
        if selector.api_version == selector.kind == ANY:
            return ""
        await self.host.discovery.refresh()
        served = (each.resource for each in self.host.discovery.served())
        covered = {each.api_version for each in served if covers(selector, each.group_kind)}
        if covered and selector.api_version in (ANY, *covered):
            return ""
        return f"the host does not serve {selector.api_version} {selector.kind}"


@dataclass
class PolicyLabeler(Controller[_PolicyKey]):
    """Labels each propagation policy with its id. Claims use the policy's UID meanwhile, which is the same value."""

    name = "policy-id"

    policies: Propagations
    pacing: BookkeepingPacing
    host: HostApi
    config: Config

    def watches(self) -> Iterable[Watch[_PolicyKey]]:
        delay = self.config.timers.status_delay
        yield on_change(self.policies, _keys_of, when=lambda _, new: _lacks_id(new), delay=delay)

    async def reconcile(self, key: _PolicyKey, priority: Priority) -> Result:
        await self.pacing.turn()
        policies = self.policies.informer(key.namespace)
        if (policy := policies.get(key.namespace, key.name)) and _lacks_id(policy):
            await self.host.patch(policies, policy.metadata, {"metadata": {"labels": Claim.by(policy).labels}})
        return Result.done()


def _lacks_id(policy: PropagationPolicy | None) -> bool:
    return bool(policy and not policy.metadata.deletion_timestamp and id_label(policy) not in policy.metadata.labels)


def _keys_of(policy: Policy) -> list[_PolicyKey]:
    return [_PolicyKey(not isinstance(policy, PropagationPolicy), policy.metadata.namespace, policy.metadata.name)]


def _needs_review(old: Policy | None, new: Policy | None) -> bool:
    return bool(new and (old is None or old.spec != new.spec or new.metadata.deletion_timestamp))
