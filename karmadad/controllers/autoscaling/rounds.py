"""Gathers what all FederatedHPAs need to know in one round: every member at once, and each within a deadline."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from karmadad.api.federated_hpa import FederatedHPA
from karmadad.api.hpa_reports import MetricsQuery, TargetReading
from karmadad.config import Config
from karmadad.controllers.autoscaling.readers import LoadReaders
from karmadad.controllers.autoscaling.requests import MetricsReports
from karmadad.controllers.caches.autoscalers import FederatedHPAs
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.core.autoscaling.proposals import FleetLoad
from karmadad.core.autoscaling.queries import clusters_to_ask, query_of, shares_of
from karmadad.core.scheduling.request import strategy_of
from karmadad.runtime.logs import get_logger
from karmadad.runtime.store import Key
from karmadad.runtime.tasks import run_all

_log = get_logger(__name__)


class ObservedLoad(NamedTuple):
    """What a round has found for one FederatedHPA."""

    query_id: str
    load: FleetLoad | None  # None if its target has no binding


@dataclass
class MetricsRounds:
    """Reads Push members, and takes Pull members' readings from their agents' reports."""

    autoscalers: FederatedHPAs
    bindings: Bindings
    clusters: Clusters
    readers: LoadReaders
    reports: MetricsReports
    config: Config

    async def read(self, only: Collection[Key] | None = None) -> dict[Key, ObservedLoad]:
        """For every FederatedHPA, or only for some."""
        observations: dict[Key, ObservedLoad] = {}
        readings: dict[str, dict[str, TargetReading]] = {}  # by query and cluster
        asked = defaultdict[str, list[MetricsQuery]](list, {name: [] for name in self.readers.names()})
        for hpa in self.autoscalers.informer.values():
            query, key = query_of(hpa), (hpa.metadata.namespace, hpa.metadata.name)
            for cluster in clusters_to_ask(hpa, self.bindings.get(hpa.target)):
                asked[cluster].append(query)
            if only is None or key in only:
                observations[key] = ObservedLoad(query.id, self._load(hpa, readings.setdefault(query.id, {})))

        async def ask(cluster: str) -> None:
            wanted = [query for query in asked[cluster] if query.id in readings]
            for reading in await self._ask(cluster, asked[cluster], wanted):
                readings[reading.id][cluster] = reading

        await run_all(*(partial(ask, cluster) for cluster in asked))
        return observations

    def _load(self, hpa: FederatedHPA, readings: dict[str, TargetReading]) -> FleetLoad | None:
        binding = self.bindings.get(hpa.target)
        if binding is None or binding.spec.placement is None:
            return None
        return FleetLoad(shares_of(binding.spec), not strategy_of(binding.spec.placement), readings)

    async def _ask(
        self, cluster: str, every: Sequence[MetricsQuery], now: Sequence[MetricsQuery]
    ) -> list[TargetReading]:
        reader = self.readers.following(cluster, every)
        if not now:
            return []
        if self.clusters.is_pull(cluster):
            return self.reports.answers(cluster, now)
        problem = "karmadad has no connection to the cluster"
        try:
            if reader:
                return await reader.read(now, self.config.autoscaling.reading_times)
        except Exception:  # one member's nonsense must not stop the others' autoscaling
            _log.exception("reading metrics failed", cluster=cluster)
            problem = "karmadad could not make sense of its answers; see the log"
        return [TargetReading(id=query.id, error=problem) for query in now]
