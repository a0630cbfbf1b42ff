"""Keeps each member's standing up to date. Silence is the absence of events, so this also looks by the clock."""

import anyio

from karmadad.api.resources import CLUSTER
from karmadad.controllers.fleet.heartbeats import Heartbeats
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.host import Host
from karmadad.core import outages
from karmadad.core.outages import Observed, Standing
from karmadad.runtime.events import Subject
from karmadad.runtime.logs import get_logger
from karmadad.runtime.signal import Signal

_TICK = 1.0
_ABSENT = Standing(quiet=True, spared=True)
_log = get_logger(__name__)


class Standings:
    def __init__(self, host: Host, fleet: Fleet, heartbeats: Heartbeats) -> None:
        self.changed = Signal[[str]]()
        self._host = host
        self._fleet = fleet
        self._heartbeats = heartbeats
        self._current: dict[str, Standing] = {}

    def __getitem__(self, name: str) -> Standing:
        return self._current.get(name, _ABSENT)

    async def run(self) -> None:
        while True:
            self.refresh()
            await anyio.sleep(min(_TICK, self._host.config.health.interval))

    def refresh(self) -> None:
        fleet, config, before = self._fleet, self._host.config, self._current
        observed = (
            Observed(cluster, self._heartbeats.silent_for(cluster.metadata.name), fleet.brake.holds(cluster))
            for cluster in fleet.clusters.values()
        )
        late_after = 2 * config.health.interval
        self._current = after = outages.standings(observed, late_after=late_after, lost_after=config.failover.after)
        if after == before:
            return
        if self._host.gates.failover:
            for name in outages.awaiting_failover(after) - outages.awaiting_failover(before):
                self._explain(name)
        for name in before.keys() | after.keys():
            if before.get(name) != after.get(name):
                self.changed(name)

    def _explain(self, name: str) -> None:
        message = "More than half of the members are silent, so the fault may be karmadad's own. Nothing is evicted."
        _log.warning("failover is suspended while more than half of the members are silent", cluster=name)
        if cluster := self._fleet.cluster(name):
            self._host.recorder.warning(Subject.of_model(CLUSTER, cluster.metadata), "FailoverSuspended", message)
