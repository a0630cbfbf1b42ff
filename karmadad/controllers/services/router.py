"""Decides, in memory, which endpoints each consumer of a Service is to have. It makes no request."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from karmadad.api.binding import Binding
from karmadad.api.cluster import Cluster
from karmadad.api.endpoints import DERIVED_PREFIX, EndpointAnswer, EndpointOrder, ServiceKey
from karmadad.api.objects import GroupKind, Object, Ref
from karmadad.api.resources import SERVICE
from karmadad.api.services import SERVICE_EXPORT, SERVICE_IMPORT
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.services import SharedServices, selection_changed
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.services.plans import ServicePlans
from karmadad.controllers.services.standings import TICK, Standings
from karmadad.core.bindings import footprint
from karmadad.core.clusters import is_paused, unready_reason
from karmadad.core.render.versions import versions_on
from karmadad.core.services import exports, membership, routing
from karmadad.core.services.routing import Provider, ProviderStanding
from karmadad.core.services.slices import NOT_EXPORTED
from karmadad.core.services.status import ServicePlan
from karmadad.runtime.controller import Controller, Result, Watch, on_change, on_signal
from karmadad.runtime.queue import Priority


@dataclass
class EndpointRouter(Controller[ServiceKey]):
    """Turns the providers' offers into an order for each member."""

    name = "endpoint-router"

    services: SharedServices
    plans: ServicePlans
    standings: Standings
    templates: Templates
    bindings: Bindings
    clusters: Clusters
    config: Config

    def watches(self) -> Iterable[Watch[ServiceKey]]:
        yield on_signal(self.services.changed, lambda key: [key])
        yield on_signal(self.plans.offered, lambda key: [key])
        yield on_change(self.templates, self._of_service)
        yield on_signal(self.templates.kind_loaded, self._after_load)
        yield on_change(self.bindings, self._beside, when=lambda old, new: not (old and new and old.spec == new.spec))
        yield on_change(self.clusters, lambda _: self.services, when=self._matters)
        yield on_change(self.clusters.system_namespace, lambda _: self.services)
        yield on_signal(self.clusters.listing_changed, lambda: self.services)

    async def reconcile(self, key: ServiceKey, priority: Priority) -> Result:
        if self.templates.is_loading(SERVICE.group_kind) and key in self.services:
            return Result.done()  # it is queued again when they have loaded
        if key not in self.services:
            self.standings.forget(key)
            self.plans.put(key, None)
            return Result.done()
        plan = self._plan_import(key) if key.mechanism == "ServiceImport" else self._plan_shared(key)
        self.plans.put(key, plan)
        if not plan.orders:
            self.standings.forget(key)
        return Result.requeue_after(TICK) if self.standings.may_change(key, plan.providers) else Result.done()

    def _plan_shared(self, key: ServiceKey) -> ServicePlan:
        shared, service = self.services.multi_cluster.active(key.namespace, key.name), self.templates.get(key.provided)
        if shared is None:
            return self._plan_inactive(key)
        if (problem := membership.why_not_shared(service, self.config.skips)) or service is None:
            return ServicePlan(problem=problem)
        members = membership.membership(shared.spec, self.clusters.values())
        exposed, lacking = membership.exposed_ports(shared.spec, service)
        providers = self._providers(key, members.providers)
        for name, provider in providers.items() if exposed is not None else ():
            if offer := provider.offer:
                slices = membership.with_only_ports(offer.slices, exposed or ())
                providers[name] = provider._replace(offer=replace(offer, slices=slices))

        def relies_on_own_pods(name: str) -> bool:
            """Not if they are about to stop."""
            if name in providers:
                return providers[name].standing is not ProviderStanding.DIVERTED
            return not self.standings.why_diverted(key, name, None)

        states = routing.route(providers)
        local = set(filter(relies_on_own_pods, members.consumers)) if shared.spec.prefer_local else ()
        consumers = {*members.consumers, *self._unrecorded(key)}
        unjoined = self.standings.unjoined(key, self.plans.get(key), providers)
        orders = routing.orders(key, providers, states, consumers, prefer_local=local, unjoined=unjoined)
        problems = [f"there is no cluster {name}" for name in members.unknown]
        problems += [f"the Service has no port {number}" for number in lacking]
        return ServicePlan(providers, states, orders, "; ".join(problems[:5]))

    def _plan_inactive(self, key: ServiceKey) -> ServicePlan:
        """Another type, or the gate turned off, leaves the Service in place. So an empty order ends the copies."""
        cache, binding = self.services.multi_cluster, self.bindings.get(key.provided)
        shared, entry = cache.informer.get(key.namespace, key.name), binding and membership.stored_entry(binding.spec)
        if shared is None or cache.is_served(shared) or not entry:
            return ServicePlan()
        names = (each.name for each in entry.clusters if not self.clusters.has_left(each.name))
        return ServicePlan(orders=dict.fromkeys(names, EndpointOrder(**key._asdict())))

    def _plan_import(self, key: ServiceKey) -> ServicePlan:
        """Objects that no policy propagates are left alone, as another controller on the host may serve them."""
        imported, derived = self.services.imports.get(key.namespace, key.name), self.templates.get(key.consumed)
        placed, exporters = (self._placed(Ref(*kind.group_kind, *key[1:])) for kind in (SERVICE_IMPORT, SERVICE_EXPORT))
        consumers, problem = set[str](), ""
        if derived and exports.is_derived(derived):  # it stays in place while a deleted binding is made again
            placed |= self._placed(key.consumed)
        if imported and placed and not (problem := exports.why_not_derived(imported, derived)):
            consumers = placed
            # An export that a member has made by itself counts too.
            serving = (each for each in self.clusters.values() if versions_on(each, SERVICE_EXPORT.group_kind))
            exporters |= {each.metadata.name for each in serving if not each.metadata.deletion_timestamp}
        providers = self._providers(key, sorted(exporters))
        states = routing.route(providers)
        offers = ServicePlan(providers).offers
        conflict = exports.merge(offers).conflict
        by_export = {
            name: exports.export_conditions({name: offer}, conflict)
            for name, offer in offers.items()
            if offer.reason != NOT_EXPORTED
        }
        unjoined = self.standings.unjoined(key, self.plans.get(key), providers)
        orders = routing.orders(key, providers, states, consumers, unjoined=unjoined, export_conditions=by_export)
        return ServicePlan(providers, states, orders, problem)

    def _providers(self, key: ServiceKey, names: Sequence[str]) -> dict[str, Provider]:
        answers = {name: self.plans.answer(name, key) for name in (*names, *self._unrecorded(key, provides=True))}
        return {name: self.standings.judge(key, name, each or EndpointAnswer()) for name, each in answers.items()}

    def _unrecorded(self, key: ServiceKey, *, provides: bool = False) -> list[str]:
        """Rule 2: a member of the config file whose Cluster the host has lost keeps the part that it had."""
        orders = plan.orders.items() if (plan := self.plans.get(key)) else ()
        lost = (each for each in orders if self.clusters.get(each[0]) is None and not self.clusters.has_left(each[0]))
        return [name for name, order in lost if (order.provides if provides else order.consumes)]

    def _placed(self, template: Ref) -> set[str]:
        binding = self.bindings.get(template)
        return {name for name in footprint(binding.spec) if not self.clusters.has_left(name)} if binding else set()

    def _of_service(self, template: Object) -> list[ServiceKey]:
        if template["kind"] != SERVICE.kind:
            return []
        _, _, namespace, name = Ref.of(template)
        derived = ServiceKey("ServiceImport", namespace, name.removeprefix(DERIVED_PREFIX))
        return [key for key in (ServiceKey("MultiClusterService", namespace, name), derived) if key in self.services]

    def _after_load(self, kind: GroupKind) -> Iterable[ServiceKey]:
        return self.services if kind == SERVICE.group_kind else ()

    def _beside(self, binding: Binding) -> list[ServiceKey]:
        return self.services.within(binding.metadata.namespace)

    def _matters(self, old: Cluster | None, new: Cluster | None) -> bool:
        return bool(self.services.kinds()) and (selection_changed(old, new) or _inputs(old) != _inputs(new))


def _inputs(cluster: Cluster | None) -> object:
    return cluster and (
        unready_reason(cluster),
        is_paused(cluster),
        cluster.spec.sync_mode,
        cluster.spec.taints,
        cluster.status.remedy_actions,
        cluster.status.api_enablements,
    )
