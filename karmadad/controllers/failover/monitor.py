"""Keeps each member's availability up to date. A missing heartbeat causes no event, so this looks on a timer."""

from collections.abc import Iterator
from dataclasses import dataclass

import anyio

from karmadad.api.cluster import CLUSTER
from karmadad.config import Config
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.core.failover import outages
from karmadad.core.failover.drain import drain_taint
from karmadad.core.failover.outages import Availability, ObservedCluster
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.logs import get_logger
from karmadad.util.signal import Signal

_TICK = 1.0
_UNKNOWN = Availability(unresponsive=True, exempt=True)
_log = get_logger(__name__)


def observe(clusters: Clusters, heartbeats: Heartbeats) -> Iterator[ObservedCluster]:
    for cluster in clusters.values():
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
        self.changed = Signal[[str]]()
        self.drained: list[str] = []
        self._current: dict[str, Availability] = {}

    def __getitem__(self, name: str) -> Availability:
        return self._current.get(name, _UNKNOWN)

    async def run(self) -> None:
        while True:
            self.refresh()
            await anyio.sleep(min(_TICK, self.config.health.interval))

    def refresh(self) -> None:
        before, config = self._current, self.config
        observed = observe(self.clusters, self.heartbeats)
        after = outages.availabilities(
            observed, late_after=self.heartbeats.late_after, lost_after=config.failover.after
        )
        if after == before:
            return
        self._current, self.drained = after, [name for name, each in after.items() if drain_taint(each.taints)]
        if config.gates.failover:
            for name in outages.awaiting_failover(after) - outages.awaiting_failover(before):
                self._warn_suspended(name)
        for name in before.keys() | after.keys():
            if before.get(name) != after.get(name):
                self.changed(name)

    def _warn_suspended(self, name: str) -> None:
        message = "More than half of the members are silent, so the fault may be karmadad's own. Nothing is evicted."
        _log.warning("failover is suspended while more than half of the members are silent", cluster=name)
        if cluster := self.clusters.get(name):
            self.recorder.warning(Subject.of_model(CLUSTER, cluster.metadata), "FailoverSuspended", message)
