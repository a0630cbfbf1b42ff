"""Every member's heartbeat: a Lease on the host, renewed by whoever probes the member."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import anyio

from karmadad.api import names, wellknown
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.objects import Object, annotations_of, dig, without
from karmadad.api.resources import LEASE
from karmadad.config import Config
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.host import HostApi
from karmadad.core.clusters import has_agent, unready_reason
from karmadad.kube.errors import KubeError
from karmadad.runtime.controller import Cache, Start
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.manager import Manager
from karmadad.runtime.queue import Priority
from karmadad.runtime.stalls import Stalls

# On an agent's heartbeat, in place of a renewal: why and when its last probe failed through a fault of its own.
OWN_TROUBLE = f"{wellknown.OWN_PREFIX}own-trouble"
_MANY_MEMBERS = 200  # with more, a write for each probe would be most of the host's work


@dataclass(slots=True)
class _Arrivals:
    """When one Lease last brought each kind of report, in running time."""

    renewed: float = -math.inf
    resumed: float = -math.inf  # the first renewal after a gap
    written: float = -math.inf  # by this process
    own_trouble: float = -math.inf
    gateway_failed: float = -math.inf  # when its agent's silence was last put down to the gateway
    gateway_fault: str = ""


class Heartbeats(Cache):
    """Times heartbeats by when they arrive here, so that no other machine's clock matters.

    Time in which this process was stalled, or could not watch the host, is no member's silence.
    """

    def __init__(self, host: HostApi, clusters: Clusters, config: Config, stalls: Stalls, manager: Manager) -> None:
        # Seconds without a heartbeat, after which an agent counts as gone.
        self.grace = config.health.interval + config.health.failure_threshold
        self.late_after = 2 * config.health.interval
        self.check_gateway: Callable[[], Awaitable[str]] | None = None  # says why agents cannot use it, if there is one
        self._host = host
        self._clusters = clusters
        self._config = config
        self._stalls = stalls
        self._now = stalls.running_time
        self._leases = host.informer_with(LEASE, as_object, namespace=names.CLUSTER_NAMESPACE)
        self._arrivals = defaultdict[str, _Arrivals](_Arrivals)  # by the name of the Lease
        self._counting_from = self._now()
        self._leases.subscribe(self._lease_changed)
        clusters.subscribe(self._cluster_changed)
        manager.add_job(self._start_leading, Start.SYNCED)

    def informers(self) -> Iterable[Informer[Any]]:
        return [self._leases]

    def last(self, name: str) -> datetime | None:
        """When the member last answered, by the clock of whoever probed it."""
        renewed: Any = dig(self._leases.get(names.CLUSTER_NAMESPACE, name), "spec", "renewTime")
        with suppress(TypeError, ValueError):
            return datetime.fromisoformat(renewed).replace(microsecond=0)
        return None

    def age(self, name: str) -> float:
        """Seconds since its last heartbeat."""
        counting_from = self._listening_since()
        return self._now() - max(self._arrivals[name].renewed, counting_from)

    def late(self) -> list[str]:
        """The names of the Leases whose `age` is over `late_after`."""
        counting_from, due = self._listening_since(), self._now() - self.late_after
        return [name for name, each in self._arrivals.items() if each.renewed < due] if counting_from < due else []

    def report_age(self, name: str) -> float:
        """Seconds since its agent last sent a heartbeat, or said why it had none to send."""
        return min(self.age(name), self._now() - self._arrivals[name].own_trouble)

    def own_trouble_age(self, cluster: Cluster) -> float:
        """Seconds since a fault on our side last kept us from hearing the member."""
        arrivals = self._arrivals[cluster.metadata.name]
        age = self._now() - max(arrivals.own_trouble, arrivals.gateway_failed)
        return min(age, self._mute_agent_age(cluster)) if unready_reason(cluster) == "ClusterStatusUnknown" else age

    def has_told_of_trouble(self, name: str) -> bool:
        """Whether its agent goes on reporting while it has trouble of its own. Older agents do not."""
        lease = self._leases.get(names.CLUSTER_NAMESPACE, name)
        return lease is not None and OWN_TROUBLE in annotations_of(lease)

    def has_live_agent(self, cluster: Cluster) -> bool:
        """Whether its agent has yet to miss a renewal of its own lease."""
        return self._agent_age(cluster) < 1.5 * self._config.leader_election.retry_period

    def has_mute_agent(self, cluster: Cluster) -> bool:
        """Whether its agent sends no reports, and yet keeps its own lease, as one does that the host throttles."""
        return self._mute_agent_age(cluster) < self._config.leader_election.lease_duration

    def is_steady(self, name: str) -> bool:
        """Whether we have been hearing the member for a while. If not, what it last said of a copy may be stale."""
        arrivals, now, interval = self._arrivals[name], self._now(), self._config.health.interval
        return (
            now - arrivals.renewed <= self.late_after
            and now - max(arrivals.resumed, arrivals.own_trouble) >= interval
            and arrivals.renewed >= arrivals.own_trouble
            and not self._stalls.any_within(interval)
        )

    async def confirm_silence(self, name: str) -> bool:
        """Reads the Leases from the host, as a watch that has been cut looks just like an agent that has stopped."""
        began = anyio.current_time()
        try:
            await self._leases.catch_up(began)
        except KubeError:
            self._counting_from = self._now()
            raise
        if anyio.current_time() - began > self._config.health.timeout:
            self._counting_from = self._now()  # a host that keeps us waiting does the same to the agents
        elif self.report_age(name) < self.grace:
            self._leases.relist()  # which opens a new watch
        return self.report_age(name) >= self.grace

    async def gateway_fault(self, name: str) -> str:
        """The fault of the gateway that may be why the agent is silent. After it, the agent gets time to come back."""
        fault, arrivals = await self.check_gateway() if self.check_gateway else "", self._arrivals[name]
        if fault:
            arrivals.gateway_failed, arrivals.gateway_fault = self._now(), fault
        return arrivals.gateway_fault if self._now() - arrivals.gateway_failed < self.grace else ""

    def renew_in_memory(self, name: str) -> bool:
        """Counts a heartbeat without a write, if the fleet is large and the Lease outlasts the next probe.

        An agent's heartbeats are always written, as the daemon has no other way to hear of them.
        """
        cluster = self._clusters.get(name)
        if cluster is None or has_agent(cluster) or len(self._clusters.informer) <= _MANY_MEMBERS:
            return False
        if self._now() + 1.5 * self._config.health.interval > self._arrivals[name].written + self.grace:
            return False
        self._renewed(name)
        return True

    async def renew(self, cluster: Cluster, now: datetime) -> None:
        name, began = cluster.metadata.name, self._now()
        self._renewed(name)  # the member has answered, whether or not the host takes the write
        await self._write(cluster, {}, renewTime=_timestamp(now), leaseDurationSeconds=math.ceil(self.grace))
        self._arrivals[name].written = began

    async def note_own_trouble(self, cluster: Cluster, reason: str, now: datetime) -> None:
        """Takes the place of a heartbeat. An agent writes it down, or the daemon would take it for dead."""
        self._arrivals[cluster.metadata.name].own_trouble = self._now()
        if has_agent(cluster):
            await self._write(cluster, {OWN_TROUBLE: f"{reason} at {_timestamp(now)}"})

    async def _write(self, cluster: Cluster, annotations: dict[str, str], **spec: object) -> None:
        name = cluster.metadata.name
        if lease := self._leases.get(names.CLUSTER_NAMESPACE, name):
            annotations = without(annotations_of(lease), OWN_TROUBLE) | annotations
            metadata = without(lease["metadata"], "annotations")
        else:
            owner = {"apiVersion": CLUSTER.api_version, "kind": CLUSTER.kind, "name": name, "uid": cluster.metadata.uid}
            metadata = {"namespace": names.CLUSTER_NAMESPACE, "name": name, "ownerReferences": [owner]}
        body = {
            "metadata": metadata | {"annotations": annotations} if annotations else metadata,
            "spec": {**dig(lease, "spec", default={}), "holderIdentity": name, **spec},
        }
        client = self._host.client
        self._leases.record(await (client.replace(LEASE, body) if lease else client.create_by_name(LEASE, body)))

    def _listening_since(self) -> float:
        if self._leases.error:
            self._counting_from = self._now()
        return self._counting_from

    def _agent_age(self, cluster: Cluster) -> float:
        """Seconds since its agent renewed the lease by which it leads."""
        agent = cluster.metadata.annotations.get(wellknown.AGENT)
        return self._now() - self._arrivals[names.AGENT_LEASE_PREFIX + agent].renewed if agent else math.inf

    def _mute_agent_age(self, cluster: Cluster) -> float:
        """The same, but only if it did so when a report was already overdue."""
        age = self._agent_age(cluster)
        return age if age < self.report_age(cluster.metadata.name) - self.late_after else math.inf

    async def _start_leading(self) -> None:
        """Nobody renews the heartbeats while there is no leader, so that time does not count either."""
        self._counting_from = self._now()

    def _renewed(self, name: str) -> None:
        arrivals, now = self._arrivals[name], self._now()
        if self.late_after < now - arrivals.renewed < math.inf or arrivals.own_trouble > arrivals.renewed:
            arrivals.resumed = now
        arrivals.renewed = now

    def _lease_changed(self, old: Object | None, new: Object | None, _: Priority) -> None:
        if new is None:
            return
        name, trouble = new["metadata"]["name"], annotations_of(new).get(OWN_TROUBLE)
        if trouble and trouble != dig(old, "metadata", "annotations", OWN_TROUBLE):
            self._arrivals[name].own_trouble = self._now()
        elif dig(new, "spec", "renewTime") != dig(old, "spec", "renewTime"):
            self._renewed(name)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _: Priority) -> None:
        # A member that has just joined, or moved to an agent, has had no chance to send a heartbeat.
        if new and (old is None or has_agent(old) != has_agent(new)):
            self._arrivals[new.metadata.name].renewed = self._now()
        elif old and not new:
            self._arrivals.pop(old.metadata.name, None)


def _timestamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
