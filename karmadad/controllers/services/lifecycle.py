"""What sharing a Service keeps on the host: a MultiClusterService's finalizer, and an import's derived Service."""

from collections.abc import Iterable
from dataclasses import dataclass

from karmadad.api import services
from karmadad.api.binding import Binding
from karmadad.api.endpoints import ServiceKey
from karmadad.api.objects import Object, Ref, dig
from karmadad.api.resources import SERVICE
from karmadad.api.services import ServiceImport
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.services import MultiClusterServices, SharedServices, key_of
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.controllers.services.plans import ServicePlans
from karmadad.core.services import exports, membership
from karmadad.kube.errors import ApiError, Conflict, NotFound
from karmadad.runtime.controller import Controller, Result, Watch, on_change, on_signal
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.queue import Priority

_SETTLE = 0.1  # seconds


@dataclass
class MultiClusterServiceFinalizer(Controller[Ref]):
    """Holds a deleted MultiClusterService until its Service's binding has let go of its clusters."""

    name = "multiclusterservice"

    shared: MultiClusterServices
    bindings: Bindings
    host: HostApi

    def watches(self) -> Iterable[Watch[Ref]]:
        yield on_change(self.shared.informer, lambda each: [key_of("MultiClusterService", each.metadata).provided])
        yield on_change(self.bindings, self._if_shared)

    def _if_shared(self, binding: Binding) -> list[Ref]:
        key = binding.spec.resource.ref
        return [key] if key.group_kind == SERVICE.group_kind and self.shared.informer.get(*key[2:]) else []

    async def reconcile(self, key: Ref, priority: Priority) -> Result:
        cache = self.shared.informer
        if (shared := cache.get(key.namespace, key.name)) is None:
            return Result.done()
        metadata = shared.metadata
        if not metadata.deletion_timestamp:
            if self.shared.is_served(shared) and services.FINALIZER not in metadata.finalizers:
                labels = {services.PERMANENT_ID: membership.permanent_id(key.namespace, key.name)} | metadata.labels
                marks = {"finalizers": [*metadata.finalizers, services.FINALIZER], "labels": labels}
                await self.host.patch(cache, metadata, {"metadata": marks})
        elif services.FINALIZER in metadata.finalizers:
            if not await self.host.is_being_uninstalled(cache.resource):
                self.shared.release(key)
                if self._is_still_bound(key):
                    return Result.done()
            await self.host.remove_finalizers(cache, metadata, [services.FINALIZER])
        return Result.done()

    def _is_still_bound(self, key: Ref) -> bool:
        binding = self.bindings.get(key)
        if binding is None or binding.metadata.deletion_timestamp or not binding.metadata.owner_references:
            return False
        return membership.stored_entry(binding.spec) is not None


@dataclass
class DerivedServiceController(Controller[ServiceKey]):
    """Keeps the host's Service `derived-NAME` in step with the exports. It follows its import as a dependency.

    The import owns it, so the host's garbage collector deletes it.
    """

    name = "derived-service"

    services: SharedServices
    plans: ServicePlans
    templates: Templates
    host: HostApi
    recorder: Recorder

    def __post_init__(self) -> None:
        self._warned: dict[ServiceKey, str] = {}

    def watches(self) -> Iterable[Watch[ServiceKey]]:
        yield on_signal(self.plans.planned, lambda key: [key] * (key.mechanism == "ServiceImport"), delay=_SETTLE)

    async def reconcile(self, key: ServiceKey, priority: Priority) -> Result:
        imported, plan = self.services.imports.get(key.namespace, key.name), self.plans.get(key)
        if imported is None or imported.metadata.deletion_timestamp or plan is None:
            self._warned.pop(key, None)
            return Result.done()
        if plan.problem:
            self._warn(key, imported, plan.problem)
        if not any(order.consumes for order in plan.orders.values()):
            return Result.done()
        present, exported = self.templates.get(key.consumed), exports.merge(plan.offers).service
        if present and not exports.is_derived(present):
            return Result.done()
        if exported:
            self._warn(key, imported, exports.derived_ports(imported.spec.ports, exported.ports)[1])
        wanted = exports.derived_service(imported, exported, dual_stack=exports.has_ipv6(plan.offers))
        if present and (exported is None or "Unheard" in plan.states.values()):
            wanted = exports.with_present_shape(wanted, present, is_exported=exported is not None)
        if not (wanted["spec"]["ports"] or imported.spec.type == "Headless"):
            return Result.done()  # Kubernetes would refuse it
        try:
            if await self._save(key, present, wanted):
                self.recorder.normal(_subject(imported), "SyncDerivedServiceSucceed", f"Synced {key.consumed}")
        except ApiError as error:
            if not isinstance(error, Conflict | NotFound):
                self._warn(key, imported, f"cannot write {key.consumed}: {error}")
            raise
        return Result.done()

    async def _save(self, key: ServiceKey, present: Object | None, wanted: Object) -> bool:
        if present is None:
            self.templates.record(await self.host.client.create(SERVICE, wanted))
        elif (dig(present, "spec", "clusterIP") == "None") != ("clusterIP" in wanted["spec"]):
            # That cannot be changed. Its deletion leads to another reconcile, which creates it again.
            if "deletionTimestamp" not in present["metadata"]:
                await self.host.client.delete(SERVICE, key.namespace, key.consumed.name, uid=present["metadata"]["uid"])
            return False
        elif patch := exports.derived_patch(present, wanted):
            await self.templates.patch(present, patch)
        else:
            return False
        return True

    def _warn(self, key: ServiceKey, imported: ServiceImport, message: str) -> None:
        if message and self._warned.get(key) != message:
            self.recorder.warning(_subject(imported), "SyncDerivedServiceFailed", message)
        self._warned[key] = message


def _subject(imported: ServiceImport) -> Subject:
    return Subject.of_model(services.SERVICE_IMPORT, imported.metadata)
