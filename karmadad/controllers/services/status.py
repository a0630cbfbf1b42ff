"""Writes who provides and who consumes into the statuses on the host, behind the endpoints and far less often."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio
from msgspec.structs import replace

from karmadad.api import conditions, services
from karmadad.api.endpoints import ServiceKey
from karmadad.api.meta import Condition, to_object
from karmadad.api.objects import Object
from karmadad.api.services import (
    ADDRESSES_OVERLAP,
    DISPATCHED,
    SERVED,
    SERVICE_APPLIED,
    MultiClusterService,
    ServiceExport,
    ServiceImport,
    ServiceMember,
)
from karmadad.config import Config
from karmadad.controllers.caches.services import SharedServices
from karmadad.controllers.host import HostApi
from karmadad.controllers.services.plans import ServicePlans
from karmadad.core.matching.claims import Claim
from karmadad.core.services import exports, status
from karmadad.core.services.routing import ProviderStanding
from karmadad.core.services.slices import LACKS_SERVICE
from karmadad.core.services.status import ServicePlan
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Watch, on_signal
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.informer import Informer
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority

_SETTLE = 0.5  # seconds in which a change reaches the consumers, so that its status is written once
_OURS = (SERVICE_APPLIED, DISPATCHED, ADDRESSES_OVERLAP, SERVED)
_EVENTS = {SERVICE_APPLIED: "SyncService", DISPATCHED: "DispatchEndpointSlice"}


@dataclass
class ServiceStatusController(Controller[ServiceKey]):
    """A change of state is written at once. A change of counts alone waits for `services.countInterval`."""

    name = "service-status"

    services: SharedServices
    plans: ServicePlans
    host: HostApi
    recorder: Recorder
    metrics: Metrics
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self._counts_due: dict[ServiceKey, float] = {}
        self._unanswered_since: dict[ServiceKey, float] = {}
        self._sent: dict[ServiceKey, dict[str, tuple[str, Object]]] = {}  # by kind: a patch, and the version it gave
        self._measured: dict[ServiceKey, Counter[tuple[str, str]]] = {}

    def watches(self) -> Iterable[Watch[ServiceKey]]:
        for signal in (self.plans.planned, self.plans.received, self.services.status_changed):
            yield on_signal(signal, lambda key: [key], priority=Priority.BACKLOG, delay=_SETTLE)

    async def reconcile(self, key: ServiceKey, priority: Priority) -> Result:
        if (plan := self.plans.get(key)) is None:
            self._measure(key, [])
            for by_key in (self._counts_due, self._unanswered_since, self._sent, self._measured):
                by_key.pop(key, None)
            return Result.done()
        answers = self.plans.answers(key, plan)
        members = status.members_of(plan, answers, {name: self.plans.obstacle(name) for name in plan.orders})
        self._measure(key, members)
        found = status.findings(plan, members, answers)
        if key.mechanism == "MultiClusterService":
            return await self._of_shared(key, members, found)
        return await self._of_import(key, plan, members, found)

    async def _of_shared(self, key: ServiceKey, members: list[ServiceMember], found: list[Condition]) -> Result:
        cache = self.services.multi_cluster
        shared = cache.informer.get(key.namespace, key.name)
        if shared is None or shared.metadata.deletion_timestamp:
            return Result.done()
        if not cache.is_served(shared):
            members, found = [], _unserved(shared)
        elif cache.active(key.namespace, key.name) is None:
            return Result.done()
        return await self._save(key, cache.informer, shared, members, found)

    async def _of_import(
        self, key: ServiceKey, plan: ServicePlan, members: list[ServiceMember], found: list[Condition]
    ) -> Result:
        if export := self.services.exports.get(key.namespace, key.name):
            await self._of_export(key, plan, export)
        imported = self.services.imports.get(key.namespace, key.name)
        is_placed = plan.problem or any(order.consumes for order in plan.orders.values())
        if imported is None or not (is_placed or imported.status.members):
            return Result.done()
        return await self._save(key, self.services.imports, imported, members, found)

    async def _of_export(self, key: ServiceKey, plan: ServicePlan, export: ServiceExport) -> None:
        """One that no policy selects, and no member has, is left alone."""
        stored, offers = export.status.conditions, plan.offers
        is_awaited = any(
            each.offer is None and each.standing is ProviderStanding.SOUND for each in plan.providers.values()
        )
        if is_awaited or not (offers or Claim.in_metadata(export.metadata)):
            return
        found = exports.export_conditions(offers, exports.merge(offers).conflict)
        if (updated := status.with_findings(stored, found, self.clock.now())) != stored:
            await self._patch(key, self.services.exports, export, {"conditions": list(map(to_object, updated))})

    async def _save(
        self,
        key: ServiceKey,
        cache: Informer[Any],
        obj: MultiClusterService | ServiceImport,
        members: list[ServiceMember],
        found: list[Condition],
    ) -> Result:
        stored, now = obj.status, anyio.current_time()
        updated = [
            replace(each, observed_generation=obj.metadata.generation) if each.type in _OURS else each
            for each in status.with_findings(stored.conditions, found, self.clock.now(), ours=_OURS)
        ]
        # A Service that has only just been shared is still on its way to the members.
        awaited = [status.UNANSWERED] if stored.conditions else [status.UNANSWERED, LACKS_SERVICE]
        is_unanswered = any(text in each.message for each in members for text in awaited)
        if not is_unanswered:
            self._unanswered_since.pop(key, None)
        if (members, updated) == (stored.members, stored.conditions):
            self._counts_due.pop(key, None)
            return Result.done()
        due = now
        if status.without_counts(members, updated) == status.without_counts(stored.members, stored.conditions):
            due = self._counts_due.setdefault(key, now + self.config.services.count_interval)
        elif is_unanswered:  # as every member is after a start, which is no news
            due = self._unanswered_since.setdefault(key, now) + self.config.timers.first_contact
        if due > now:
            return Result.requeue_after(due - now)
        fields = {"members": list(map(to_object, members)), "conditions": list(map(to_object, updated))}
        if isinstance(obj, ServiceImport):
            exporting = (each for each in members if each.provider in ("Serving", "Last", "Withdrawn"))
            fields["clusters"] = [{"cluster": each.name} for each in exporting]
        if await self._patch(key, cache, obj, fields):
            self._announce(Subject.of_model(cache.resource, obj.metadata), stored.conditions, found)
        self._counts_due.pop(key, None)
        return Result.done()

    async def _patch(
        self,
        key: ServiceKey,
        cache: Informer[Any],
        obj: MultiClusterService | ServiceImport | ServiceExport,
        fields: dict[str, list[Object]],
    ) -> bool:
        """Another product's CRD may drop some of the fields, so the same patch is not sent twice."""
        metadata, sent = obj.metadata, self._sent.setdefault(key, {})
        timeless = {name: [each | {"lastTransitionTime": None} for each in value] for name, value in fields.items()}
        if sent.get(cache.resource.kind) == (metadata.resource_version, timeless):
            return False
        fields["conditions"] = [{"message": "", **each} for each in fields["conditions"]]
        patch = {"metadata": {"resourceVersion": metadata.resource_version}, "status": fields}
        address = cache.resource, metadata.namespace, metadata.name
        saved = cache.record(await self.host.client.patch(*address, patch, subresource="status"))
        sent[cache.resource.kind] = saved.metadata.resource_version, timeless
        return True

    def _announce(self, subject: Subject, before: Sequence[Condition], found: Iterable[Condition]) -> None:
        for each in found:
            if (old := conditions.find(before, each.type)) and old.reason == each.reason:
                continue
            is_fine = each.type in _EVENTS and each.status == "True"
            reason = (
                f"{_EVENTS[each.type]}{'Succeed' if is_fine else 'Failed'}" if each.type in _EVENTS else each.reason
            )
            (self.recorder.normal if is_fine else self.recorder.warning)(subject, reason, each.message)

    def _measure(self, key: ServiceKey, members: Iterable[ServiceMember]) -> None:
        states = ((each.name, state) for each in members for state in (each.provider, each.consumer) if state)
        counts = Counter[tuple[str, str]](states)
        before, self._measured[key] = self._measured.get(key, Counter()), counts
        for labels in before.keys() ^ counts.keys():
            self.metrics.services.members.labels(*labels).inc(counts[labels] - before[labels])


def _unserved(shared: MultiClusterService) -> list[Condition]:
    if "CrossCluster" in shared.spec.types:
        reason, message = "FeatureGateOff", "the feature gate MultiClusterService is off"
    elif not shared.spec.types:
        reason, message = "NoType", "spec.types is empty, so nothing serves it"
    elif shared.status.load_balancer and shared.status.load_balancer.ingress:
        return []
    else:
        reason, message = services.NEEDS_CONTROLLER, "karmadad makes no load balancer; an outside controller has to"
    return [Condition(type=SERVED, status="False", reason=reason, message=message)]
