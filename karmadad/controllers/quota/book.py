"""The daemon's account of what each namespace uses, and of the workloads that wait for room in it.

Only the leader places workloads, and it asks and reserves here in one step. So no two placements share the same room,
and no webhook or lock on the host is needed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import anyio

from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Ref
from karmadad.api.quota import FEDERATED_RESOURCE_QUOTA, FederatedResourceQuota
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.core.matching.claims import Claim
from karmadad.core.quota.grants import GRANT, Charge, grant_of
from karmadad.core.quota.ledger import Excess, Limit, QuotaLedger
from karmadad.core.scheduling.relevance import scheduling_fields
from karmadad.runtime.queue import Priority
from karmadad.util.signal import Signal

_IN_DOUBT = 60.0  # seconds after which an API server has given up on a request
_REWORD_DELAY = 1.0  # seconds, so that a burst of changes rewrites a refusal's figures once


class Quotas(OptionalKind[FederatedResourceQuota]):
    """The FederatedResourceQuotas on the host."""

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, FEDERATED_RESOURCE_QUOTA, FederatedResourceQuota)


class _Waiter(NamedTuple):
    """What a refused workload has asked for, and what it was told."""

    granted: Charge
    wanted: Charge
    priority: int
    excess: Sequence[Excess]


@dataclass
class CachedQuotaBook:
    """The daemon's `QuotaBook`. With the gate off it follows nothing and limits nothing."""

    quotas: Quotas
    bindings: Bindings
    templates: Templates
    clusters: Clusters
    config: Config

    def __post_init__(self) -> None:
        self.ledger = QuotaLedger()
        self.wake = Signal[[Ref, float]]()  # a template is to be planned again, after so many seconds
        self.usage_changed = Signal[[str]]()  # in that namespace
        self._waiting: dict[str, dict[Ref, _Waiter]] = {}  # by namespace, the longest first
        self._refused: set[Ref] = set()  # in the reconcile that is running
        self._in_doubt: dict[Ref, float] = {}  # when a write that got no answer can no longer arrive
        self.is_enforcing = self.config.gates.federated_quota_enforcement
        if self.is_enforcing:
            self.quotas.informer.subscribe(self._quota_changed)
            self.bindings.subscribe(self._binding_changed)
            self.clusters.subscribe(self._cluster_changed)

    async def sync(self, since: float) -> None:
        await self.quotas.catch_up(since)

    def is_limited(self, namespace: str) -> bool:
        return self.ledger.is_limited(namespace)

    def admit(self, key: Ref, granted: Charge, wanted: Charge, priority: int) -> Sequence[Excess]:
        if not (excess := self.ledger.excess(key, granted, wanted)):
            self.ledger.reserve(key, wanted)
        elif key not in self._refused:
            self._refused.add(key)
            self._waiting.setdefault(key.namespace, {})[key] = _Waiter(granted, wanted, priority, excess)
        return excess

    @contextmanager
    def reserving(self, key: Ref) -> Iterator[None]:
        """Around a template's reconcile. By its end, what was reserved is on the stored binding or is not needed."""
        try:
            yield
        except BaseException:
            self._refused.discard(key)  # it is tried again anyway, and must not be woken meanwhile
            raise
        finally:
            if self.is_enforcing:
                self._settle(key)

    def doubt(self, key: Ref) -> None:
        """Keeps the reservation past this reconcile, as the host may have a binding, or come to, that we lack."""
        if self.is_limited(key.namespace):
            self._in_doubt[key] = anyio.current_time() + _IN_DOUBT

    def _settle(self, key: Ref) -> None:
        waiting = self._waiting.get(key.namespace, {})
        if key in waiting and key not in self._refused:
            del waiting[key]
            if not waiting:
                del self._waiting[key.namespace]
        self._refused.discard(key)
        if (remaining := self._in_doubt.get(key, 0) - anyio.current_time()) > 0:
            self.wake(key, remaining)
            return
        self._in_doubt.pop(key, None)
        if self.ledger.release(key):
            self._review(key.namespace)
        elif key in waiting:  # room that came during this reconcile was not kept for it
            self._reconsider(key, waiting[key])

    def _review(self, namespace: str) -> None:
        """Reserves room for those that now fit, the highest priority first, so that no newcomer gets ahead of them."""
        for key, waiter in sorted(self._waiting.get(namespace, {}).items(), key=lambda each: -each[1].priority):
            self._reconsider(key, waiter)

    def _reconsider(self, key: Ref, waiter: _Waiter) -> None:
        if not (excess := self.ledger.excess(key, waiter.granted, waiter.wanted)):
            self.ledger.reserve(key, waiter.wanted)
            self.wake(key, 0)
        elif excess != waiter.excess:
            self.wake(key, _REWORD_DELAY)

    def _quota_changed(
        self, old: FederatedResourceQuota | None, new: FederatedResourceQuota | None, priority: Priority
    ) -> None:
        before, after = (None if q is None or q.metadata.deletion_timestamp else Limit.of(q) for q in (old, new))
        if (limit := after or before) is None or before == after:
            return
        namespace, was_limited = limit.namespace, self.is_limited(limit.namespace)
        self.ledger.set_limit(namespace, limit.name, after)
        self._review(namespace)
        if self.is_limited(namespace) != was_limited and priority is Priority.LIVE:
            for key in self.bindings:  # each gains or loses the record of its grant
                if key.namespace == namespace:
                    self.wake(key, 0)

    def _binding_changed(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        if (binding := new or old) is None or not (key := binding.spec.resource.ref).namespace:
            return
        if new and key in self._in_doubt:
            self._in_doubt[key] = 0  # the write has arrived, or the version that it names has gone
            self.wake(key, 0)
        if old and new and _charged_for(old) == _charged_for(new):
            return
        charge = grant_of(binding.metadata.annotations, binding.spec).charge
        if new is None and charge and self._will_be_bound_again(binding):
            self.ledger.reserve(key, charge)  # its copies still run
            self.doubt(key)
            self.wake(key, 0)
        if self.ledger.store(key, charge if new else Charge()):
            self._review(key.namespace)
            self.usage_changed(key.namespace)

    def _will_be_bound_again(self, deleted: Binding) -> bool:
        """Whether its template is still claimed, or has a successor that takes the copies over."""
        template = self.templates.get(deleted.spec.resource.ref)
        if template is None or "deletionTimestamp" in template["metadata"]:
            return False
        return template["metadata"]["uid"] != deleted.spec.resource.uid or Claim.on(template) is not None

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _: Priority) -> None:
        """What a Duplicated workload asks for depends on the clusters that it may use."""
        if self._waiting and scheduling_fields(old) != scheduling_fields(new):
            for waiting in self._waiting.values():
                for key in waiting:
                    self.wake(key, 0)


def _charged_for(binding: Binding) -> object:
    return binding.spec, binding.metadata.annotations.get(GRANT)
