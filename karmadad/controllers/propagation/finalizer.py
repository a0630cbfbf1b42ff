"""The end of a binding: its copies are deleted only on positive evidence that this is what a user meant."""

from dataclasses import dataclass
from enum import Enum, auto

from msgspec.structs import replace

from karmadad.api.binding import Binding, BindingStatus
from karmadad.api.meta import ObjectMeta
from karmadad.api.objects import Object, Ref
from karmadad.api.resources import CRD, NAMESPACE
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.revisions import Revisions
from karmadad.controllers.host import HostApi
from karmadad.controllers.propagation.binder import Claimer
from karmadad.controllers.propagation.dispatch import Dispatcher, Reconciliation
from karmadad.controllers.propagation.retention import Retention
from karmadad.controllers.tracker import CopyTracker
from karmadad.core import bindings
from karmadad.core.completion import runs_to_completion
from karmadad.core.deletions import held_on, is_kept
from karmadad.core.matching.claims import CLAIM_LABELS, Claim
from karmadad.core.rollout.progress import read_own_progress
from karmadad.core.rollout.projection import without_copy
from karmadad.core.services.exports import is_definition_lost, sharing_kind
from karmadad.core.works import Removal, removal_of
from karmadad.kube.errors import Forbidden, KubeError, NotFound
from karmadad.runtime.queue import Priority


class _Evidence(Enum):
    """What a live read says about why a binding is terminating."""

    INTENDED = auto()  # the template is gone, or no policy holds it
    STILL_WANTED = auto()
    UNINSTALLING = auto()
    INCONCLUSIVE = auto()


def is_template_deleted(template: Object | None, binding: Binding) -> bool:
    """Whether the binding's template is gone, or waits only for its dependents to go."""
    gone = template is None or template["metadata"]["uid"] != binding.spec.resource.uid
    return gone or _is_deleted_in_foreground(template, binding)


def _is_deleted_in_foreground(template: Object | None, binding: Binding) -> bool:
    """Such a template stays for as long as its binding does, and whoever deleted it waits."""
    metadata = template["metadata"] if template else {}
    return (
        metadata.get("uid") == binding.spec.resource.uid
        and "deletionTimestamp" in metadata
        and "foregroundDeletion" in metadata.get("finalizers", ())
    )


@dataclass
class BindingFinalizer:
    """Removes all of a template's copies, once a live read shows that it is deleted or no longer wanted.

    A copy that goes because the placement has changed is decided by `CopyPlanner.plan_departure`.
    """

    bindings: Bindings
    requirements: Requirements
    clusters: Clusters
    tracker: CopyTracker
    dispatcher: Dispatcher
    claimer: Claimer
    revisions: Revisions
    retention: Retention
    host: HostApi

    def __post_init__(self) -> None:
        self._seen_deleted: set[str] = set()  # the UIDs of bound templates
        self._to_recreate: dict[Ref, Binding] = {}
        self._handed_over: dict[Ref, Binding] = {}  # those that left copies to a successor which has no binding yet
        self.bindings.subscribe(self._binding_changed)

    def saw_deletion(self, template: Object) -> None:
        if self.bindings.get(Ref.of(template)):
            self._seen_deleted.add(template["metadata"]["uid"])

    async def delete_binding(self, run: Reconciliation, binding: Binding) -> Binding | None:
        """Deletes the binding of a template that the cache has lost, once a live read agrees.

        The garbage collector would too, but it can take half a minute to notice a new kind.
        """
        served, live = await self._read_template(run.key)
        if is_template_deleted(live, binding) and (served or binding.spec.resource.uid in self._seen_deleted):
            return await self.bindings.delete(binding)
        return binding

    async def finalize(self, run: Reconciliation, binding: Binding) -> None:
        """Removes a terminating binding's copies, and then its finalizer."""
        if not set(bindings.OUR_FINALIZERS).intersection(binding.metadata.finalizers):
            return
        if not self.tracker.is_deletion_confirmed(binding):
            evidence = await self._evidence(run, binding)
            if evidence is _Evidence.STILL_WANTED:
                self._to_recreate[run.key] = binding
            if evidence in (_Evidence.STILL_WANTED, _Evidence.UNINSTALLING):
                await self._remove_finalizers(binding)
            if evidence is not _Evidence.INTENDED:
                return

        known = self.tracker.known_works(binding)
        present = bindings.footprint(binding.spec) - without_copy(binding)
        present.update(name for name, work in known.items() if not is_kept(work))
        clusters = {each for each in present if not self.clusters.has_left(each)}
        if not all(self.tracker.has_confirmed_removal(run.key, cluster) for cluster in clusters):
            # A protection that the binding had missed is stored, as its policy may be gone before the copies are.
            protected = await self.dispatcher.gate.review(binding)
            if protected is not binding:
                binding = run.binding = await self.bindings.save(protected)
        if is_template_deleted(run.template, binding) and await self._is_staged(run, binding):
            return
        self.tracker.set_deletion_confirmed(binding)
        # Whatever holds data goes only with its template.
        how = Removal.DELETE if is_template_deleted(run.template, binding) else Removal.KEEP_DATA
        foreground = _is_deleted_in_foreground(run.template, binding)
        for cluster in clusters:
            await self.dispatcher.remove(run, binding, cluster, known.get(cluster), how, foreground=foreground)
        remaining = {cluster for cluster in clusters if not self.tracker.is_removed(run.key, cluster)}
        if remaining and not self._may_hand_over(run, binding, remaining):
            return
        self._handed_over.pop(run.key, None)
        if remaining:
            self._handed_over[run.key] = binding
        if remaining or await self.requirements.release(binding, leaves_copies=self._leaves_copies(run.key)):
            if read_own_progress(binding.metadata.annotations):
                await self.revisions.keep_only(binding, set())
            await self._remove_finalizers(binding)
            self.dispatcher.forget(run.key, but=remaining or None)

    def _leaves_copies(self, key: Ref) -> bool:
        """Whether a copy was released or kept, and so runs on."""
        sent = (copy.work and removal_of(copy.work) for copy in self.tracker.copies(key).values())
        return any(how not in (Removal.DELETE, Removal.KEEP_DATA) for how in sent)

    async def _is_staged(self, run: Reconciliation, binding: Binding) -> bool:
        """Leaves the copies to the rollout of their policy, if that is staged as a whole."""
        if adopted := self.retention.adopted(run, binding):
            self._to_recreate[run.key] = adopted
            await self._remove_finalizers(binding)
            return True
        return await self.retention.begin(run, binding)

    async def recreate(self, run: Reconciliation) -> Binding | None:
        """Puts back, as it was, a binding that was deleted while its template is still wanted.

        It does the same for one whose successor went before it took the copies over, so that the deletion can finish.
        """
        key = run.key
        if (handed_over := self._handed_over.get(key)) and not self._has_successor(run, handed_over):
            self._to_recreate[key] = self._handed_over.pop(key)
        if (old := self._to_recreate.get(key)) is None:
            # If the reply to a binding's last write was lost, a new Job would inherit the old one's run.
            left = {cluster for cluster in self.tracker.copies(key) if not self.tracker.is_removed(key, cluster)}
            self.dispatcher.forget(key, but=left)
            return None
        metadata = ObjectMeta(
            name=old.metadata.name,
            namespace=old.metadata.namespace,
            labels=old.metadata.labels,
            annotations=old.metadata.annotations,
            owner_references=old.metadata.owner_references,
            finalizers=[each for each in old.metadata.finalizers if each in bindings.OUR_FINALIZERS],
        )
        try:
            remade = await self.bindings.save(replace(old, metadata=metadata, status=BindingStatus()))
        except (Forbidden, NotFound):
            remade = None  # its namespace or its CRD has gone
        self._to_recreate.pop(key, None)
        return remade

    async def _remove_finalizers(self, binding: Binding) -> None:
        await self.bindings.remove_finalizers(binding)
        self._seen_deleted.discard(binding.spec.resource.uid)

    async def _evidence(self, run: Reconciliation, binding: Binding) -> _Evidence:
        served, live = await self._read_template(run.key)
        if await self.host.is_being_uninstalled(bindings.resource_of(binding)):
            return _Evidence.UNINSTALLING
        # Rule 2: these kinds are templates, but their CRDs are karmadad's too.
        kind = sharing_kind(binding) if live is None else None
        if kind and is_definition_lost(await self.host.definition(kind), binding):
            return _Evidence.UNINSTALLING
        # The garbage collector takes the 404 from a CRD that serves no version for the end of the template.
        if not served and await self._is_defined(run.key):
            return _Evidence.INCONCLUSIVE
        if live is None or is_template_deleted(live, binding):
            return _Evidence.INTENDED if is_template_deleted(run.template, binding) else _Evidence.INCONCLUSIVE
        # A namespace is emptied kind by kind, so the template's turn may be yet to come, and its policy's past.
        namespace = await self.host.client.find(NAMESPACE, "", run.key.namespace) if run.key.namespace else None
        if namespace and "deletionTimestamp" in namespace["metadata"]:
            return _Evidence.INCONCLUSIVE
        # A binding that still names a policy may have been deleted before that was, when this asked for nothing.
        was_claimed = any(label in binding.metadata.labels for label in CLAIM_LABELS)
        if not (was_claimed or Claim.on(live) or self.requirements.of(live, binding).required_by):
            return _Evidence.INTENDED
        return _Evidence.INCONCLUSIVE if "deletionTimestamp" in live["metadata"] else _Evidence.STILL_WANTED

    async def _read_template(self, key: Ref) -> tuple[bool, Object | None]:
        """Whether the host serves the kind, and the template as the host has it now."""
        discovery = self.host.discovery
        if resource := discovery.preferred(key.group_kind):
            try:
                return True, await self.host.client.get(resource, key.namespace, key.name)
            except NotFound as error:
                if error.is_object:
                    return True, None
        await discovery.refresh()
        if discovery.preferred(key.group_kind) or key.group in discovery.broken_groups:
            raise KubeError(f"cannot tell whether {key} exists, as discovery of its API is unsettled")
        return False, None

    async def _is_defined(self, key: Ref) -> bool:
        """Whether a CRD that is not being deleted defines the template's kind, and so may still store it."""
        client = self.host.client
        for metadata in (each["metadata"] for each in await client.list(CRD, metadata_only=True)):
            if metadata["name"].partition(".")[2] == key.group and "deletionTimestamp" not in metadata:
                definition = await client.get(CRD, "", metadata["name"])
                if definition["spec"]["names"]["kind"] == key.kind:
                    return True
        return False

    def _may_hand_over(self, run: Reconciliation, binding: Binding, remaining: set[str]) -> bool:
        """A template made anew waits for no dead, paused or suspended member, and no hold. It takes over the copies."""

        def is_out_of_reach(cluster: str) -> bool:
            is_held = self.clusters.is_paused(cluster) or self.dispatcher.gate.is_suspended(run.key, cluster)
            return is_held or bool(self.clusters.unready_reason(cluster))

        return all(map(is_out_of_reach, remaining.difference(held_on(binding)))) and self._has_successor(run, binding)

    def _has_successor(self, run: Reconciliation, binding: Binding) -> bool:
        """A Job is none: the old copy has had its run, and would pass that off as the new one's."""
        successor = run.template
        return (
            successor is not None
            and not runs_to_completion(successor)
            and successor["metadata"]["uid"] != binding.spec.resource.uid
            and "deletionTimestamp" not in successor["metadata"]
            and bool(self.claimer.choose(successor).policy or self.requirements.of(successor, None).required_by)
        )

    def _binding_changed(self, _old: Binding | None, new: Binding | None, _: Priority) -> None:
        """Once there is a later binding, an earlier one must never come back, even if the reply to it was lost."""
        for earlier in (self._handed_over, self._to_recreate):
            if new and (key := new.spec.resource.ref) in earlier and earlier[key].metadata.uid != new.metadata.uid:
                del earlier[key]
