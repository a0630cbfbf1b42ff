"""The rollouts of whole policies: their records, the revisions in use, and the bindings that follow each."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field

import anyio

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import Ref
from karmadad.api.policy import PropagationPolicy
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.policies import Propagations
from karmadad.controllers.caches.policy_revisions import PolicyRevisions
from karmadad.controllers.host import HostApi
from karmadad.core.matching.claims import Claim
from karmadad.core.rollout.history import RolloutRecord, read_record
from karmadad.core.rollout.policy_revisions import PolicyRevision, SyncWave, is_staged_whole, policy_name
from karmadad.core.rollout.progress import Progress
from karmadad.core.rollout.projection import PolicyRollout, projection_of
from karmadad.kube.watch import ordinal
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index
from karmadad.util.signal import Signal


@dataclass
class _Known:
    """What this process holds of one policy's rollout."""

    policy: PropagationPolicy
    record: RolloutRecord = field(default_factory=RolloutRecord)
    revisions: dict[str, PolicyRevision | None] = field(default_factory=dict)  # by digest; None if it is lost
    reached: Mapping[tuple[str, str], SyncWave] = field(default_factory=dict)
    lock: anyio.Lock = field(default_factory=anyio.Lock)  # so that all its templates share one read


@dataclass
class PolicyRollouts:
    """By `policy_name`. It holds nothing, and reads nothing, until a policy has `rollout.scope: Policy`."""

    policies: Propagations
    bindings: Bindings
    store: PolicyRevisions
    host: HostApi

    def __post_init__(self) -> None:
        self.changed = Signal[[Iterable[Ref]]]()  # these templates' clusters may be due other versions
        self._known: dict[str, _Known] = {}
        self._projections: dict[Ref, Progress] = {}
        self._followers = Index[str, Ref]()
        self.policies.subscribe(self._policy_changed)
        self.bindings.subscribe(self._binding_changed)

    def names(self) -> Set[str]:
        return self._known.keys()

    def policy(self, name: str) -> PropagationPolicy | None:
        """None unless it is staged as a whole."""
        known = self._known.get(name)
        return known.policy if known else None

    def records(self) -> list[tuple[str, RolloutRecord]]:
        """Each with its policy's namespace."""
        return [(known.policy.metadata.namespace, known.record) for known in self._known.values()]

    def followers(self, name: str) -> Set[Ref]:
        """The templates whose bindings take their versions from that policy's rollout."""
        return self._followers[name]

    def projection(self, key: Ref) -> Progress | None:
        return self._projections.get(key)

    def restoring(self, key: Ref) -> list[PropagationPolicy]:
        """The policies that may bring the object back: after an undo, or with a revision in use beside the good one."""
        return [
            known.policy
            for known in self._reaching(key).values()
            if known.record.restored or known.record.progress.in_use - {known.record.progress.good}
        ]

    def undone(self, key: Ref) -> dict[str, str]:
        """By policy that can reach the object, the revision that an operator has returned to."""
        return {name: known.record.restored for name, known in self._reaching(key).items() if known.record.restored}

    async def get(self, policy: PropagationPolicy) -> PolicyRollout:
        """Reads each revision once, when it is first in use."""
        known = self._known.get(policy_name(policy))
        if known is None or Claim.by(known.policy) != Claim.by(policy):
            return PolicyRollout(policy, RolloutRecord(), {}, {})  # it has just gone, so nothing moves
        while lacking := [each for each in known.record.in_use.values() if each.digest not in known.revisions]:
            async with known.lock:
                if lacking[0].digest not in known.revisions:
                    known.revisions[lacking[0].digest] = await self.store.read(policy, lacking[0])
        loaded = {number: known.revisions[each.digest] for number, each in known.record.in_use.items()}
        revisions = {number: revision for number, revision in loaded.items() if revision is not None}
        return PolicyRollout(known.policy, known.record, revisions, known.reached)

    async def save_record(self, policy: PropagationPolicy, text: str | None) -> None:
        """None removes it. It fails if the policy has changed, so that an operator's command is never lost."""
        patch = {"metadata": {"annotations": {wellknown.ROLLOUT: text}}}
        await self.host.patch(self.policies.informer(policy.metadata.namespace), policy.metadata, patch)

    def remember(self, name: str, digest: str, revision: PolicyRevision) -> None:
        """For a revision that has just been stored."""
        if known := self._known.get(name):
            known.revisions[digest] = revision

    def set_reached(self, name: str, reached: Mapping[tuple[str, str], SyncWave]) -> None:
        if known := self._known.get(name):
            known.reached = reached

    def _reaching(self, key: Ref) -> dict[str, _Known]:
        """Rule 12: the policies of the object's namespace, and the cluster-wide ones."""
        namespaces = "", key.namespace
        return {name: known for name, known in self._known.items() if known.policy.metadata.namespace in namespaces}

    def _policy_changed(self, old: PropagationPolicy | None, new: PropagationPolicy | None, _: Priority) -> None:
        if (policy := new or old) is None or not (self._known or is_staged_whole(policy)):
            return
        name = policy_name(policy)
        known = self._known.pop(name, None)
        if new is None or new.metadata.deletion_timestamp or not is_staged_whole(new):
            return
        # The index has the resource version at which the spec was written, and a write needs the latest.
        new = self.policies.informer(new.metadata.namespace).get(new.metadata.namespace, new.metadata.name) or new
        if known is None or known.policy.metadata.uid != new.metadata.uid:
            known = _Known(new)
        before, record = known.record, _latest_record(known, new)
        known.policy, known.record = new, record
        for entry in before.in_use.values():
            if all(each.digest != entry.digest for each in record.in_use.values()):
                known.revisions.pop(entry.digest, None)
        self._known[name] = known

    def _binding_changed(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        before, after = (each.metadata.annotations.get(wellknown.ROLLOUT) if each else None for each in (old, new))
        if before == after or (binding := new or old) is None:
            return
        key = binding.spec.resource.ref
        earlier, later = self._projections.pop(key, None), projection_of(new)
        if later and later.policy.rpartition("/")[0] not in ("", key.namespace):
            later = None  # rule 12
        if later:
            self._projections[key] = later
        self._followers.move(key, [earlier.policy] if earlier else [], [later.policy] if later else [])


def _latest_record(known: _Known, policy: PropagationPolicy) -> RolloutRecord:
    """`kubectl replace` drops the annotation, and applying an exported policy brings an old one back.

    Neither is an order to roll back, so the controller writes the known record again. Only a restored host goes back.
    """
    previous, stored = (read_record(each.metadata.annotations) for each in (known.policy, policy))
    if stored is None:
        return known.record
    before, after = (ordinal(each.metadata.resource_version) or 0 for each in (known.policy, policy))
    is_continued = previous is not None and stored.sequence > previous.sequence  # by a leader that knew no later one
    return stored if stored.sequence >= known.record.sequence or after < before or is_continued else known.record
