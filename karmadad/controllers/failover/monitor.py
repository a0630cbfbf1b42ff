"""Keeps each member's availability up to date. A missing heartbeat causes no event, so this looks on a timer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import anyio

from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.config import Config
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.core.failover import outages
from karmadad.core.failover.drain import drain_taint
from karmadad.core.failover.outages import Availability, ObservedCluster
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority
from karmadad.util.signal import Signal

_TICK = 1.0
_UNKNOWN = Availability(unresponsive=True, exempt=True)
_log = get_logger(__name__)


def observe(
    clusters: Clusters, heartbeats: Heartbeats, names: Iterable[str] | None = None
) -> Iterator[ObservedCluster]:
    """The members of these names, or else all."""
    for cluster in clusters.values() if names is None else filter(None, map(clusters.get, names)):
        name = cluster.metadata.name
        yield ObservedCluster(
            cluster, heartbeats.age(name), clusters.is_paused(name), heartbeats.own_trouble_age(cluster)
        )


@dataclass
class OutageMonitor:
    """`monitor[name]` is a member's availability, and `changed` names each member whose availability changes."""

    clusters: Clusters
    heartbeats: Heartbeats
    recorder: Recorder
    config: Config

    def __post_init__(self) -> None:
        self.changed = Signal[[list[str]]]()
        self.drained: list[str] = []
        self._current: dict[str, Availability] = {}
        self._by_itself: dict[str, Availability] = {}
        # Time changes nothing for a member that is ready and is heard, so only the others are looked at again.
        self._in_doubt = self.clusters.names()
        self.clusters.subscribe(self._cluster_changed)
        self.clusters.system_namespace.subscribe(lambda *_: self._in_doubt.update(self._by_itself))

    def __getitem__(self, name: str) -> Availability:
        return self._current.get(name, _UNKNOWN)

    async def run(self) -> None:
        while True:
            self.refresh()
            await anyio.sleep(min(_TICK, self.config.health.interval))

    def refresh(self) -> None:
        config, names = self.config, sorted(self._in_doubt.union(self.heartbeats.late()))
        earlier = {name: self._by_itself.pop(name) for name in names if name in self._by_itself}
        found = outages.each_by_itself(
            observe(self.clusters, self.heartbeats, names),
            late_after=self.heartbeats.late_after,
            lost_after=config.failover.after,
        )
        self._by_itself |= found
        self._in_doubt = {name for name, each in found.items() if each.unresponsive}
        if found == earlier:
            return
        before, after = self._current, outages.as_a_fleet(self._by_itself)
        self._current, self.drained = after, [name for name, each in after.items() if drain_taint(each.taints)]
        if config.gates.failover:
            for name in outages.awaiting_failover(after) - outages.awaiting_failover(before):
                self._warn_suspended(name)
        if changed := [name for name in before.keys() | after.keys() if before.get(name) != after.get(name)]:
            self.changed(changed)  # together, so that a workload on all of them is looked at once

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _: Priority) -> None:
        if cluster := new or old:
            self._in_doubt.add(cluster.metadata.name)

    def _warn_suspended(self, name: str) -> None:
        message = "More than half of the members are silent, so the fault may be karmadad's own. Nothing is evicted."
        _log.warning("failover is suspended while more than half of the members are silent", cluster=name)
        if cluster := self.clusters.get(name):
            self.recorder.warning(Subject.of_model(CLUSTER, cluster.metadata), "FailoverSuspended", message)
