"""What a propagation policy said before it was edited or deleted."""

from dataclasses import dataclass, field

import anyio

from karmadad.api.defaults import with_defaults
from karmadad.api.meta import InvalidObject, decode
from karmadad.api.objects import Object
from karmadad.api.policy import PropagationPolicy
from karmadad.controllers.caches.policies import Propagations
from karmadad.core.matching.claims import Claim
from karmadad.core.protections import in_force_since, position
from karmadad.kube.client import Client
from karmadad.kube.history import read_history
from karmadad.runtime.queue import Priority

_KEPT_FOR = 600.0  # seconds, after which the host is asked again


@dataclass
class _Record:
    """What is known of one policy, apart from its present version."""

    began: float = field(default_factory=anyio.current_time)
    lock: anyio.Lock = field(default_factory=anyio.Lock)  # so that a burst of deletions shares one read
    final: PropagationPolicy | None = None  # as the watch reported it deleted
    deleted_at: int = 0  # the resource version of that
    versions: list[PropagationPolicy] = field(default_factory=list)
    read_up_to: int | None = -1  # the version that `versions` was read for; None for a policy that went unseen


class PolicyHistory:
    """It asks the host only about a policy that was deleted unseen, or was edited after the moment in question."""

    def __init__(self, policies: Propagations, client: Client) -> None:
        self._policies = policies
        self._client = client
        self._records: dict[Claim, _Record] = {}  # oldest first
        policies.subscribe(self._policy_changed)
        for informer in policies.informers():
            informer.deleted.connect(self._policy_deleted)

    def present(self, claim: Claim) -> PropagationPolicy | None:
        policy = self._policies.index.get(claim.namespace, claim.name)
        return policy if policy and Claim.by(policy) == claim else None

    def deleted_after(self, moment: int) -> list[PropagationPolicy]:
        """The last versions of the policies that this process has seen go since that resource version."""
        return [each.final for each in self._records.values() if each.final and each.deleted_at > moment]

    async def since(self, claim: Claim, moment: int | None) -> list[PropagationPolicy]:
        """The versions that have been in force since that resource version, or with None just the last.

        They come oldest first, and lack what the host has forgotten.
        """
        present = self.present(claim)
        last = present or self._record(claim).final
        if last and (moment is None or last.metadata.generation == 1 or position(last) <= moment):
            return [last]
        record = self._record(claim)
        wanted = position(present) if present else record.deleted_at or None
        async with record.lock:
            if record.read_up_to != wanted:
                record.versions, record.read_up_to = await self._read(claim, wanted), wanted
        versions = record.versions or ([last] if last else [])
        return versions[-1:] if moment is None else list(in_force_since(versions, moment))

    async def _read(self, claim: Claim, up_to: int | None) -> list[PropagationPolicy]:
        def is_last(obj: Object) -> bool:
            """A deletion need not be the last word, as the policy may have come back."""
            return up_to is not None and int(obj["metadata"]["resourceVersion"]) >= up_to

        resource = self._policies.informer(claim.namespace).resource
        found = await read_history(self._client, resource, claim.namespace, claim.name, is_last)
        return [policy for obj in found if (policy := _decoded(obj)) and Claim.by(policy) == claim]

    def _policy_changed(self, old: PropagationPolicy | None, new: PropagationPolicy | None, _: Priority) -> None:
        """A backup or an exported manifest brings a policy back with its id. What it said at its end is outdated."""
        if new and not old:
            self._records.pop(Claim.by(new), None)

    def _policy_deleted(self, obj: Object) -> None:
        if final := _decoded(obj):
            # The cached version says when the spec was written, and the event only when it was deleted.
            cached = self.present(Claim.by(final))
            if cached and cached.metadata.uid != final.metadata.uid:
                return  # a list has already shown that it is back
            record = self._record(Claim.by(final))
            record.final, record.deleted_at = cached if cached and cached.spec == final.spec else final, position(final)

    def _record(self, claim: Claim) -> _Record:
        expired = anyio.current_time() - _KEPT_FOR
        while self._records and self._records[oldest := next(iter(self._records))].began < expired:
            del self._records[oldest]
        return self._records.get(claim) or self._records.setdefault(claim, _Record())


def _decoded(obj: Object) -> PropagationPolicy | None:
    try:
        return with_defaults(decode(obj, PropagationPolicy))
    except InvalidObject:
        return None  # the cache has reported it
