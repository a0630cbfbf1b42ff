"""What keeps a provider's endpoints from being used: an outage, a Remedy, a drain, or a workload that is leaving."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import anyio

from karmadad.api.binding import Binding
from karmadad.api.endpoints import EndpointAnswer, EndpointOffer, ServiceKey
from karmadad.api.objects import Ref
from karmadad.api.remedy import TRAFFIC_CONTROL
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.failover.monitor import observe
from karmadad.core.failover import order
from karmadad.core.failover.drain import drain_taint
from karmadad.core.services import routing
from karmadad.core.services.routing import Provider, ProviderStanding
from karmadad.core.services.status import ServicePlan
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index

TICK = 1.0  # seconds between looks at a provider whose standing time alone may change


def evicted_from(binding: Binding | None) -> set[str]:
    """The clusters where the workload's eviction has ended, so that only its removal is left."""
    departures = binding.spec.departures if binding and order.is_workload(binding.spec) else ()
    return {each.cluster for each in departures if each.evicted}


@dataclass
class Standings:
    """Judges one provider of one Service."""

    clusters: Clusters
    heartbeats: Heartbeats
    bindings: Bindings
    templates: Templates
    config: Config

    def __post_init__(self) -> None:
        self._leaving = Index[tuple[str, str], Ref]()  # workloads, by their namespace and the cluster that they leave
        self._lost: tuple[float, set[str]] = -math.inf, set()
        # By Service and cluster: since when a ready member has given no offer, and when a workload was last leaving.
        self._unheard_since: dict[ServiceKey, dict[str, float]] = {}
        self._left_at: dict[ServiceKey, dict[str, float]] = {}
        self._unjoined_at: dict[ServiceKey, dict[str, float]] = {}
        self.bindings.subscribe(self._binding_changed)

    def forget(self, key: ServiceKey) -> None:
        self._unheard_since.pop(key, None)
        self._left_at.pop(key, None)
        self._unjoined_at.pop(key, None)

    def judge(self, key: ServiceKey, cluster: str, answer: EndpointAnswer) -> Provider:
        settings, now, unheard = self.config.services, anyio.current_time(), self._unheard_since.setdefault(key, {})
        reason, offer = self.clusters.unready_reason(cluster), answer.offer
        if reason or offer or answer.is_own_trouble:
            unheard.pop(cluster, None)
        elif now - unheard.setdefault(cluster, now) >= settings.withdraw_after + self.config.timers.first_contact:
            return Provider(ProviderStanding.LOST, None)
        if reason and cluster in self._lost_clusters():
            return Provider(ProviderStanding.LOST, None, f"it is lost: {reason}")
        offer = None if reason else offer
        if cause := self.why_diverted(key, cluster, offer):
            return Provider(ProviderStanding.DIVERTED, offer, cause)
        return (
            Provider(ProviderStanding.SILENT, None, f"it is not ready: {reason}")
            if reason
            else Provider(ProviderStanding.SOUND, offer)
        )

    def unjoined(self, key: ServiceKey, last: ServicePlan | None, providers: Mapping[str, Provider]) -> list[str]:
        """The former providers whose endpoints are the Service's last. Rule 8 keeps their pods running.

        Nothing updates those endpoints any more, so they stay only for the set time.
        """
        now, since = anyio.current_time(), self._unjoined_at.pop(key, {})
        if any(each.ready for each in providers.values()):
            return []
        since = {name: now for name in (last.providers if last else ()) if self.clusters.has_left(name)} | since
        limit = self.config.services.withdraw_after
        if kept := {name: time for name, time in since.items() if now - time < limit and name not in providers}:
            self._unjoined_at[key] = kept
        return list(kept)

    def may_change(self, key: ServiceKey, providers: Mapping[str, Provider]) -> bool:
        """Whether time alone may change a standing."""
        is_waiting = any(
            each.offer is None and each.standing is not ProviderStanding.LOST for each in providers.values()
        )
        return is_waiting or bool(self._left_at.get(key)) or key in self._unjoined_at

    def why_diverted(self, key: ServiceKey, name: str, offer: EndpointOffer | None) -> str:
        """A drained member serves on until the replacements of its pods are healthy, as they do."""
        if (cluster := self.clusters.get(name)) is None:
            return ""
        now, left_at = anyio.current_time(), self._left_at.setdefault(key, {})
        is_drained = drain_taint(cluster.spec.taints) is not None
        is_leaving = any(
            routing.may_back(self.templates.get(each), offer) for each in self._leaving[key.namespace, name]
        )
        if is_leaving:
            left_at[name] = now
        # A deleted workload's pods stay ready for a moment, and must not come back as endpoints meanwhile.
        elif now - left_at.get(name, now) >= self.config.services.drain_timeout or (offer and not offer.ready):
            left_at.pop(name, None)
        cause = ""
        if is_drained or name in left_at:
            if not any(self._staying(key, name, offer)) or (is_drained and is_leaving):
                cause = "it is drained" if is_drained else "its workload is leaving"
            elif not is_leaving:
                left_at.pop(name, None)
        return "a Remedy asks for TrafficControl" if TRAFFIC_CONTROL in cluster.status.remedy_actions else cause

    def _staying(self, key: ServiceKey, cluster: str, offer: EndpointOffer | None) -> Iterator[Ref]:
        """The workloads behind the Service that run there, and are not yet being removed."""
        for ref in self.bindings.on_cluster(cluster):
            binding = self.bindings.get(ref) if ref.namespace == key.namespace else None
            if binding is None or any(each.cluster == cluster for each in binding.spec.departures):
                continue
            if order.is_workload(binding.spec) and routing.may_back(self.templates.get(ref), offer):
                yield ref

    def _lost_clusters(self) -> set[str]:
        """Worked out once for all the Services that ask within a moment."""
        now, heartbeats = anyio.current_time(), self.heartbeats
        if now - self._lost[0] >= TICK / 2:
            lost = routing.lost_clusters(
                observe(self.clusters, heartbeats),
                late_after=heartbeats.late_after,
                failover_after=self.config.failover.after,
                withdraw_after=self.config.services.withdraw_after,
            )
            self._lost = now, lost
        return self._lost[1]

    def _binding_changed(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        if (either := new or old) and ((old and old.spec.departures) or (new and new.spec.departures)):
            ref = either.spec.resource.ref
            before, after = ([(ref.namespace, name) for name in evicted_from(each)] for each in (old, new))
            self._leaving.move(ref, before, after)
