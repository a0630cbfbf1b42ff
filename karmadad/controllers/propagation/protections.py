"""Finds what protects a template's copies on the host, however far behind its binding and the caches are.

A user who sets `preserveResourcesOnDeletion` and then deletes a template has made two writes, which arrive here on two
watches in either order. So before a copy is removed, the caches catch up with a read that began after the deletion was
seen, and the policy is asked, not just the binding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.objects import Object, Ref
from karmadad.api.policy import PropagationPolicy
from karmadad.api.work import unpack
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.policies import Propagations
from karmadad.controllers.caches.policy_history import PolicyHistory
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.caches.works import Works
from karmadad.core.bindings import footprint, is_suspended
from karmadad.core.matching import claims, precedence
from karmadad.core.matching.claims import Claim
from karmadad.core.protections import position, preserved_on, protects, with_preserved_on, with_suspensions
from karmadad.kube.watch import ordinal
from karmadad.planner.claims import choose_policy
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import for_each


class Protection(NamedTuple):
    """What stands in the way of deleting one template's copies."""

    binding: Binding  # with its preservation and suspension up to date
    suspended: set[str]  # the clusters where a removal waits
    released: set[str]  # those where no policy is left to lift the suspension, or a released workload needs it

    @property
    def keeps_any(self) -> bool:
        return self.binding.spec.preserve_resources_on_deletion or bool(self.released)


class _Need(NamedTuple):
    """One copy of a workload, which needs a dependency beside it."""

    parent: str  # the name of the workload's binding
    cluster: str


class _Deletion(NamedTuple):
    """A template's deletion, as this process saw it."""

    template: Object
    version: int | None  # None if only a list showed it
    seen_at: float


@dataclass
class Protections:
    """Reads the protections from the policies that govern a binding, or governed it when its template was deleted."""

    templates: Templates
    policies: Propagations
    history: PolicyHistory
    bindings: Bindings
    requirements: Requirements
    works: Works
    clusters: Clusters
    config: Config

    def __post_init__(self) -> None:
        self._deletions: dict[Ref, _Deletion] = {}  # of bound templates
        self._released_with: dict[Ref, set[_Need]] = {}  # by dependency, the needs of copies that are being released
        self.templates.deleted.connect(self._note_deletion)
        self.templates.subscribe(self._template_changed)
        self.bindings.subscribe(self._binding_changed)

    async def catch_up(self, since: float) -> None:
        """Returns once the policies, the Clusters and the fleet's pause are as the host had them after that time."""
        informers = [*self.policies.informers(), *self.clusters.informers()]
        await for_each(informers, lambda each: each.catch_up(since), at_once=len(informers))

    def deleted_at(self, binding: Binding) -> float | None:
        """When the deletion of its template was seen."""
        deletion = self._deletion_of(binding)
        return deletion.seen_at if deletion else None

    async def of(self, binding: Binding) -> Protection:
        """Call `catch_up` first."""
        moment = self._moment_of(binding)
        own = await self._by_policies(binding, moment)
        # A dependency with no policy of its own stays if a workload that needs it does.
        for entry in binding.spec.required_by if binding.spec.placement is None else ():
            if (parent := self.bindings.named(entry.namespace, entry.name)) and parent.spec.placement is not None:
                theirs = await self._by_policies(parent, self._moment_of(parent) or moment)
                own.suspended.update(theirs.suspended.intersection(each.name for each in entry.clusters))
                if theirs.keeps_any and not own.binding.spec.preserve_resources_on_deletion:
                    own = own._replace(binding=replace(binding, spec=_preserved(own.binding.spec)))
        own.released.update(self._beside_released_copies(binding))
        return own

    def note_removal(self, workload: Binding, cluster: str, *, is_released: bool) -> None:
        """What a released copy needs is released after it, even if the protection is lifted between the two."""
        need = _Need(workload.metadata.name, cluster)
        for key in self.requirements.needed_by(workload) if is_released or self._released_with else ():
            dependency = self.bindings.get(key)
            if is_released and dependency and dependency.spec.placement is None and need in _needs_of(dependency):
                self._released_with.setdefault(key, set()).add(need)
            elif key in self._released_with:
                self._released_with[key].discard(need)

    async def carry_over(self, old: Binding, new: Binding, since: float) -> Binding:
        """The new binding, with the protections of a policy or a workload that it is about to lose track of.

        Nothing else could tell of them later, when the template is deleted or the copy is removed.
        """
        claim, spec = _claim_on(old), new.spec
        if claim and claim != _claim_on(new) and not _follows(new, self.history):
            await self.catch_up(since)
            # A policy that still exists may have been edited again since it let the template go.
            versions = await self.history.since(claim, self._stored_at(old) if self.history.present(claim) else None)
            spec = _preserved(spec) if _any_preserves(versions) else spec
            if versions:
                spec = with_suspensions(spec, [versions[-1].spec.suspension])
        if spec.placement is None:
            kept = {(entry.namespace, entry.name) for entry in spec.required_by}
            lost = {(entry.namespace, entry.name) for entry in old.spec.required_by} - kept
            for parent in filter(None, (self.bindings.named(*address) for address in sorted(lost))):
                if parent.metadata.deletion_timestamp and (await self.of(parent)).keeps_any:
                    spec = _preserved(spec)
        new = with_preserved_on(new, self._beside_released_copies(old))
        return new if spec == new.spec else replace(new, spec=spec)

    def _beside_released_copies(self, dependency: Binding) -> set[str]:
        """The clusters where a released copy uses it. They count until it has been released there itself."""
        noted = self._released_with.get(dependency.spec.resource.ref, ())
        clusters = preserved_on(dependency).union(need.cluster for need in noted)
        return clusters and clusters & footprint(dependency.spec)

    async def _by_policies(self, binding: Binding, moment: int | None) -> Protection:
        claim, spec = _claim_on(binding), binding.spec
        versions = await self.history.since(claim, moment) if claim else self._came_and_went(binding)
        # Another policy may have been about to take the template over.
        present = list(filter(None, (claim and self.history.present(claim), self._chosen(binding))))
        preserved = spec.preserve_resources_on_deletion and not self._was_lifted(binding, versions)
        spec = replace(spec, preserve_resources_on_deletion=preserved or _any_preserves([*versions, *present]))

        is_terminating = binding.metadata.deletion_timestamp is not None
        if last := present or versions[-1:]:
            # A binding that lives on follows its policy in its own time. A terminating one does so only here.
            suspensions = [each.spec.suspension for each in last]
            spec = with_suspensions(spec, suspensions if is_terminating else [*suspensions, spec.suspension])
        everywhere = footprint(spec).union(self.works.of_binding(binding))
        suspended = {cluster for cluster in everywhere if is_suspended(spec, cluster)}
        binding = binding if spec == binding.spec else replace(binding, spec=spec)
        if is_terminating and not present:
            return Protection(binding, set(), suspended)
        return Protection(binding, suspended, set())

    def _was_lifted(self, binding: Binding, versions: Sequence[PropagationPolicy]) -> bool:
        """Whether the policy that the template followed at its deletion is known, and so outranks the binding."""
        deletion = self._deletion_of(binding)
        if not (versions and deletion and deletion.version) or position(versions[0]) > deletion.version:
            return False
        return not claims.is_lazy(versions[0]) and precedence.selects(versions[0], deletion.template)

    def _chosen(self, binding: Binding) -> PropagationPolicy | None:
        """The policy that would hold the template now."""
        if (template := self._template_of(binding)) is None:
            return None
        preemption = self.config.gates.propagation_policy_preemption
        return choose_policy(template, self.policies.index, self.config.skips, None, preemption=preemption).policy

    def _came_and_went(self, binding: Binding) -> list[PropagationPolicy]:
        """The protecting policies that selected an unclaimed template, and were deleted before they could claim it."""
        gone = list(filter(protects, self.history.deleted_after(self._stored_at(binding))))
        template = self._template_of(binding) if gone else None
        return [policy for policy in gone if template and precedence.selects(policy, template)]

    def _template_of(self, binding: Binding) -> Object | None:
        """After a restart, a deleted one is known only from its Works."""
        if deletion := self._deletion_of(binding):
            return deletion.template
        template = self.templates.get(binding.spec.resource.ref)
        if template and template["metadata"]["uid"] == binding.spec.resource.uid:
            return template
        work = next(iter(self.works.of_binding(binding).values()), None)
        return unpack(work.spec.workload.manifests[0]) if work else None

    def _moment_of(self, binding: Binding) -> int | None:
        """The resource version of the template's deletion, or else an earlier one. None if it is not being deleted."""
        deletion = self._deletion_of(binding)
        if deletion and deletion.version:
            return deletion.version
        return self._stored_at(binding) if deletion or binding.metadata.deletion_timestamp else None

    def _stored_at(self, binding: Binding) -> int:
        """When its Works were last written. They carry the protections, so they are written when those change."""
        stored = self.works.of_binding(binding).values()
        return min((ordinal(work.metadata.resource_version) or 0 for work in stored), default=0)

    def _deletion_of(self, binding: Binding) -> _Deletion | None:
        deletion = self._deletions.get(binding.spec.resource.ref)
        return deletion if deletion and deletion.template["metadata"]["uid"] == binding.spec.resource.uid else None

    def _note_deletion(self, template: Object, *, is_dated: bool = True) -> None:
        """The first sign of it counts, since a finalizer may keep the template for long after."""
        binding = self.bindings.get(Ref.of(template))
        if binding and binding.spec.resource.uid == template["metadata"]["uid"] and not self._deletion_of(binding):
            version = ordinal(template["metadata"]["resourceVersion"]) if is_dated else None
            self._deletions[Ref.of(template)] = _Deletion(template, version, anyio.current_time())

    def _template_changed(self, old: Object | None, new: Object | None, _: Priority) -> None:
        if old and (new is None or "deletionTimestamp" in new["metadata"]):
            self._note_deletion(new or old, is_dated=new is not None)

    def _binding_changed(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        if old and not new:
            self._deletions.pop(old.spec.resource.ref, None)
        # The write that has dropped a need has also stored its cluster.
        noted = self._released_with.pop(old.spec.resource.ref, None) if old else None
        if noted and new and (unfinished := noted & _needs_of(new)):
            self._released_with[new.spec.resource.ref] = unfinished


def _needs_of(dependency: Binding) -> set[_Need]:
    return {_Need(parent.name, each.name) for parent in dependency.spec.required_by for each in parent.clusters}


def _claim_on(binding: Binding) -> Claim | None:
    return Claim.in_metadata(binding.metadata)


def _follows(binding: Binding, history: PolicyHistory) -> bool:
    """Whether a policy's present spec decides the binding. A Lazy one leaves it as the last policy had it."""
    policy = (claim := _claim_on(binding)) and history.present(claim)
    return policy is not None and not claims.is_lazy(policy)


def _any_preserves(policies: Sequence[PropagationPolicy]) -> bool:
    return any(each.spec.preserve_resources_on_deletion for each in policies)


def _preserved(spec: BindingSpec) -> BindingSpec:
    return replace(spec, preserve_resources_on_deletion=True)
