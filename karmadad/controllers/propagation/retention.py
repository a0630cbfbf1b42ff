"""A deleted template that its policy's rollout still needs: clusters keep it until their stage, or get it back.

Its binding is *retained*. It keeps its finalizer, lets go of its owner, and is planned from a stored revision as if it
were not terminating. When no revision in use has the object, the binding is finalized like any other.
"""

from dataclasses import dataclass

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import Ref
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.controllers.caches.bindings import Bindings, subject_of
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.policy_rollouts import PolicyRollouts
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.controllers.propagation.binder import Claimer
from karmadad.controllers.propagation.dispatch import Reconciliation
from karmadad.core import bindings
from karmadad.core.apply.ownership import NAMESPACE
from karmadad.core.completion import may_complete
from karmadad.core.matching.claims import Claim
from karmadad.core.rollout.history import record_annotation, with_deletion
from karmadad.core.rollout.policy_revisions import is_never_withdrawn, policy_name
from karmadad.core.rollout.progress import read_own_progress
from karmadad.core.rollout.projection import PolicyRollout, awaiting_removal, withdrawn_where_due, without_copy
from karmadad.kube.errors import Forbidden, Invalid, KubeError
from karmadad.planner.claims import Claimed
from karmadad.runtime.clock import Clock
from karmadad.runtime.events import Recorder
from karmadad.runtime.queue import Priority


@dataclass
class Retention:
    """Decides which deletions wait for their policy's rollout, and for how long."""

    rollouts: PolicyRollouts
    templates: Templates
    bindings: Bindings
    clusters: Clusters
    claimer: Claimer
    host: HostApi
    recorder: Recorder
    clock: Clock

    def __post_init__(self) -> None:
        self._unrecorded: dict[Ref, set[str]] = {}  # the policies whose revisions could not be read at its deletion
        self._restored_before: dict[Ref, dict[str, str]] = {}  # each policy's `restored`, when its deletion began
        self.bindings.subscribe(self._binding_changed)

    def policy_of(self, binding: Binding) -> PropagationPolicy | None:
        """The policy whose rollout stages the deletion of the binding's template, if one does."""
        key, metadata = binding.spec.resource.ref, binding.metadata
        if not (self.rollouts.names() and self.may_retain(key)):
            return None
        if claim := Claim.in_metadata(metadata):
            name = f"{claim.namespace}/{claim.name}".removeprefix("/")
            return self.rollouts.policy(name) if claim.namespace in ("", key.namespace) else None
        # It is a dependency, or the release that deletes it has first dropped it from the policy's selectors.
        projection = self.rollouts.projection(key)
        return self.rollouts.policy(projection.policy) if projection else None

    def may_retain(self, key: Ref) -> bool:
        """A namespace must be free to finish terminating, and a job that came back would run again."""
        if key.group_kind == NAMESPACE or may_complete(key.group_kind):
            return False
        if not key.namespace or self.templates.is_loading(NAMESPACE):
            return True
        namespace = self.templates.get(Ref(*NAMESPACE, "", key.namespace))
        return namespace is not None and "deletionTimestamp" not in namespace["metadata"]

    def adopted(self, run: Reconciliation, binding: Binding) -> Binding | None:
        """The binding for a template that was created again. It takes the copies over, and the change is staged."""
        successor, policy = run.template, self.policy_of(binding)
        if successor is None or policy is None or "deletionTimestamp" in successor["metadata"]:
            return None
        chosen = self.claimer.choose(successor).policy
        is_ours = Claim.by(chosen) == Claim.by(policy) if chosen else binding.spec.placement is None
        return bindings.adopted_by(binding, successor) if is_ours else None

    async def begin(self, run: Reconciliation, binding: Binding) -> bool:
        """Retains a terminating binding if its policy's rollout needs that."""
        await self._record_deletion(binding)
        policy = None if _has_successor(run) else self.policy_of(binding)
        rollout = await self.rollouts.get(policy) if policy else None
        if rollout is None or _is_outside(rollout, binding) or not self._is_needed(rollout, binding):
            return False
        await self.bindings.save(bindings.retained(binding))
        return True

    async def review(self, run: Reconciliation, binding: Binding) -> PolicyRollout | None:
        """The rollout that still needs a retained binding. If there is none, the binding is left to terminate."""
        policy = None if _has_successor(run) else self.policy_of(binding)
        rollout = await self.rollouts.get(policy) if policy else None
        if rollout and self._is_needed(rollout, binding):
            return rollout
        if terminating := await self.bindings.delete(binding):
            if policy is None and await self._is_uninstalling():  # rule 2: the loss of its policy was no order
                await self.bindings.remove_finalizers(terminating)
            else:
                await self.bindings.annotate(terminating, wellknown.RETAINED, None)
        return None

    async def restored(self, key: Ref) -> Claimed | None:
        """For an object with no template and no binding, if clusters are still to get it from a revision."""
        failure = None
        for policy in self.rollouts.restoring(key):
            try:
                rollout = await self.rollouts.get(policy)
            except KubeError as error:
                failure = error  # rule 11: another policy may still bring it back
                continue
            if rollout.name in self._unrecorded.get(key, ()):
                await self._record_in(rollout, key)
                rollout = await self.rollouts.get(policy)
            if rollout.restores(key) and self.may_retain(key):
                return Claimed.from_revision(rollout, key)
        if failure:
            raise failure
        self._unrecorded.pop(key, None)
        return None

    async def withdraw(self, rollout: PolicyRollout, binding: Binding) -> Binding:
        """For a retained binding with nothing to be planned from. Its copies only wait for their turn to go."""
        updated = withdrawn_where_due(rollout, binding, self.clock.now())
        return binding if updated == binding else await self.bindings.save(updated)

    async def _record_deletion(self, binding: Binding) -> None:
        """Keeps the revisions of a policy that the object has left from bringing it back.

        Only the binding shows that another policy had it, so this is stored before the binding goes.
        """
        key, own = binding.spec.resource.ref, self.policy_of(binding)
        if binding.spec.placement is None:
            return  # it is only a dependency, which a revision's workloads may still need
        undone = self.rollouts.undone(key)
        before = self._restored_before.setdefault(key, undone)
        for policy in self.rollouts.restoring(key):
            name = policy_name(policy)
            if (own and policy_name(own) == name) or not self.may_retain(key):
                continue
            if name in undone and undone[name] != before.get(name):
                continue  # an operator has asked for that revision since the deletion
            try:
                rollout = await self.rollouts.get(policy)
            except KubeError:
                # Rule 11: that policy may never have had the object. `restored` tries again once the binding has gone.
                self._unrecorded.setdefault(key, set()).add(name)
                continue
            try:
                await self._record_in(rollout, key)
            except (Forbidden, Invalid) as error:
                message = f"The copies stay until policy {name} can record the deletion: {error}"
                self.recorder.warning(subject_of(binding), "CleanupWorkFailed", message)
                raise

    async def _record_in(self, rollout: PolicyRollout, key: Ref) -> None:
        """A revision that has the object as a dependency keeps it, since its workloads still need it."""
        if revisions := {each for each in rollout.revisions_restoring(key) if rollout.revisions[each][key].selected}:
            text = record_annotation(with_deletion(rollout.record, key, revisions))
            await self.rollouts.save_record(rollout.policy, text)

    def _binding_changed(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        if old and (new is None or new.metadata.uid != old.metadata.uid):
            self._restored_before.pop(old.spec.resource.ref, None)
        if new and (old is None or new.metadata.uid != old.metadata.uid):
            self._unrecorded.pop(new.spec.resource.ref, None)

    def _is_needed(self, rollout: PolicyRollout, binding: Binding) -> bool:
        """While a revision in use has the object, and then until every cluster has lost it in its turn."""
        key, present = binding.spec.resource.ref, bindings.footprint(binding.spec)
        if rollout.versions_of(key):
            return bool(present) or binding.spec.placement is not None or rollout.restores(key)
        copies = {name for name in present - without_copy(binding) if not self.clusters.has_left(name)}
        return bool(awaiting_removal(rollout, binding, copies) if is_never_withdrawn(key) else copies)

    async def _is_uninstalling(self) -> bool:
        for resource in (PROPAGATION_POLICY, CLUSTER_PROPAGATION_POLICY):
            definition = await self.host.definition(resource)
            if definition is None or "deletionTimestamp" in definition["metadata"]:
                return True
        return False


def _is_outside(rollout: PolicyRollout, binding: Binding) -> bool:
    """Whether it has left the policy or is staged alone, and no revision in use has it."""
    annotations = binding.metadata.annotations
    is_apart = wellknown.HELD in annotations or read_own_progress(annotations) is not None
    return is_apart and bool(rollout.record.history) and not rollout.versions_of(binding.spec.resource.ref)


def _has_successor(run: Reconciliation) -> bool:
    return run.template is not None and "deletionTimestamp" not in run.template["metadata"]
