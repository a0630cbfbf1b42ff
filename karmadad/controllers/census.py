"""Counts the workloads and rollouts that need attention. It does so only for a scrape, so deliveries pay nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.policy_rollouts import PolicyRollouts
from karmadad.controllers.quota.book import Quotas
from karmadad.core import census
from karmadad.core.rollout.progress import read_own_progress
from karmadad.runtime.metric_registry import Counts
from karmadad.runtime.metrics import Metrics

_SLICE = 500  # bindings and copies that are looked at between two turns of the event loop


@dataclass
class Census:
    """The source of the gauges of unhealthy, unplaced and out-of-sync workloads, and of failed and waiting rollouts."""

    bindings: Bindings
    rollouts: PolicyRollouts
    quotas: Quotas
    metrics: Metrics

    def __post_init__(self) -> None:
        self.metrics.census = self._count

    def _count(self) -> Iterator[Counts]:
        counts: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
        for namespace, record in self.rollouts.records():
            for series in census.rollout_series(namespace, record.as_told):
                census.add_bounded(counts, series)
        effort = 0
        for binding in list(self.bindings.values()):  # the cache goes on changing between the slices
            for series in census.workload_series(binding):
                census.add_bounded(counts, series)
                effort += 1
            if progress := read_own_progress(binding.metadata.annotations):
                for series in census.rollout_series(binding.metadata.namespace, progress):
                    census.add_bounded(counts, series)
            effort += 1
            if effort >= _SLICE:
                effort = 0
                yield counts
        amounts = (series for quota in self.quotas.informer.values() for series in census.quota_series(quota))
        yield {**counts, "karmadad_quota_resources": dict(amounts)}
