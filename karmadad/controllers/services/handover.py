"""Keeps an evicted workload's pods running until no other cluster sends them traffic."""

from dataclasses import dataclass

import anyio

from karmadad.api.binding import Binding
from karmadad.api.endpoints import ServiceKey
from karmadad.api.objects import Ref
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings, template_of
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.services import SharedServices
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.services.plans import ServicePlans
from karmadad.controllers.services.standings import Standings, evicted_from
from karmadad.core.failover.departures import is_purged_directly
from karmadad.core.services.routing import may_back
from karmadad.core.services.status import is_current
from karmadad.runtime.events import Recorder
from karmadad.runtime.queue import Priority

REASON = "it stays until its endpoints are withdrawn from other clusters"
RECHECK = 0.25  # seconds between questions


@dataclass(slots=True)
class _Wait:
    """One copy's wait."""

    since: float
    ends: float  # unless some consumer turns out to be behind
    is_over: bool = False


@dataclass
class EndpointHandover:
    """A workload that backs no shared Service never waits."""

    services: SharedServices
    plans: ServicePlans
    standings: Standings
    templates: Templates
    bindings: Bindings
    clusters: Clusters
    recorder: Recorder
    config: Config

    def __post_init__(self) -> None:
        self._waits: dict[Ref, dict[str, _Wait]] = {}
        self.bindings.subscribe(self._binding_changed)

    def must_wait(self, binding: Binding, cluster: str) -> bool:
        """Asked before the copy's removal is ordered, and again every `RECHECK` seconds for as long as it is true."""
        key, settings, now = binding.spec.resource.ref, self.config.services, anyio.current_time()
        shared = self.services.within(key.namespace)
        if not shared or cluster not in evicted_from(binding) or self.clusters.unready_reason(cluster):
            return False
        wait = self._waits.setdefault(key, {}).setdefault(cluster, _Wait(now, now))
        if wait.is_over:
            return False
        concerned = [each for each in shared if self._is_concerned(each, key, cluster)]
        pending = [each for each in concerned if not self._is_handed_over(each, binding, cluster)]
        if pending or (concerned and now == wait.since):
            wait.ends = now + settings.drain_delay  # for each node's proxy to follow the slices
        if pending and now - wait.since >= settings.drain_timeout:
            message = f"Removing it from cluster {cluster}, although {pending[0]} may still send traffic there"
            self.recorder.warning(template_of(binding), "EndpointsNotWithdrawn", message)
        wait.is_over = (now >= wait.ends and not pending) or now - wait.since >= settings.drain_timeout
        return not wait.is_over

    def _is_concerned(self, shared: ServiceKey, workload: Ref, cluster: str) -> bool:
        if (plan := self.plans.get(shared)) is None:
            return True  # it has yet to be planned, after a start
        order, provider = plan.orders.get(cluster), plan.providers.get(cluster)
        if provider is None:  # its own clients may still need the others' endpoints first
            is_shared = shared.mechanism == "MultiClusterService" and order is not None
            return is_shared and bool(self.standings.why_diverted(shared, cluster, None))
        offer = provider.offer
        if offer and not offer.ready:
            return False
        # If another workload goes on serving there, the member is not withdrawn, and its slices follow the pods.
        return may_back(self.templates.get(workload), offer) and bool(
            self.standings.why_diverted(shared, cluster, offer)
        )

    def _is_handed_over(self, shared: ServiceKey, binding: Binding, cluster: str) -> bool:
        """It is Withdrawn only once the replacement's endpoints are ready, so the same order brings those."""
        plan = self.plans.get(shared)
        if plan is None or plan.orders[cluster].prefer_local:
            return False
        has_no_replacement = is_purged_directly(binding.spec, cluster) and plan.states.get(cluster) == "Last"
        if plan.states.get(cluster, "Withdrawn") != "Withdrawn" and not has_no_replacement:
            return False
        consumers = (name for name, order in plan.orders.items() if order.consumes and not self.plans.obstacle(name))
        return all(is_current(plan.orders[name], self.plans.answer(name, shared)) for name in consumers)

    def _binding_changed(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        if old and self._waits:
            waits = self._waits.pop(key := old.spec.resource.ref, {})
            if left := {cluster: wait for cluster, wait in waits.items() if cluster in evicted_from(new)}:
                self._waits[key] = left
