"""The daemon's side of Pull members' metrics: it puts its queries in MetricsReports, and the agents fill those in."""

from collections.abc import Iterable
from dataclasses import dataclass

import anyio

from karmadad.api import names
from karmadad.api.binding import Binding
from karmadad.api.federated_hpa import FederatedHPA
from karmadad.api.hpa_reports import METRICS_REPORT, MetricsQuery, MetricsReport, MetricsReportSpec, TargetReading
from karmadad.api.meta import ObjectMeta, to_object
from karmadad.config import Config
from karmadad.controllers.caches.autoscalers import FederatedHPAs
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.host import HostApi
from karmadad.core.autoscaling.queries import STALE_PERIODS, clusters_to_ask, query_of, shares_of
from karmadad.kube.errors import Forbidden, NotFound, one_line
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Start, Watch, handled_by, on_change
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index

_QUERIES_IN_REPORT = 200  # which keeps one far below the host's limit on the size of an object
_SETTLE = 0.2  # seconds in which a burst of changes becomes one write


class MetricsReports(OptionalKind[MetricsReport]):
    """Every Pull member's reports. One counts only for the member in whose namespace it is."""

    needed_by = Start.SYNCED

    def __init__(self, host: HostApi, heartbeats: Heartbeats, config: Config, clock: Clock) -> None:
        super().__init__(host, METRICS_REPORT, MetricsReport)
        self.refusals: dict[str, str] = {}  # by cluster, why its reports cannot be written
        self._heartbeats, self._clock = heartbeats, clock
        self._trusted_for = STALE_PERIODS * config.autoscaling.sync_period
        self._names = Index[str, str]()  # by namespace
        self._arrivals: dict[str, float] = {}  # by UID, when the last readings came, on our own clock
        self.informer.subscribe(self._changed)

    def of_cluster(self, cluster: str) -> list[MetricsReport]:
        namespace = names.execution_namespace(cluster)
        return [found for name in sorted(self._names[namespace]) if (found := self.informer.get(namespace, name))]

    def answers(self, cluster: str, queries: Iterable[MetricsQuery]) -> list[TargetReading]:
        """The agent's latest reading for each query, if it can be trusted."""
        known: dict[str, TargetReading] = {}
        problem = self.refusals.get(cluster) or "its agent has not reported them"
        if self._heartbeats.age(cluster) > self._heartbeats.late_after:
            problem = "the cluster or its agent is not answering"
        else:
            oldest = anyio.current_time() - self._trusted_for
            fresh = (
                each for each in self.of_cluster(cluster) if self._arrivals.get(each.metadata.uid, oldest) > oldest
            )
            known = {reading.id: reading for report in fresh for reading in report.status.readings}
        return [
            reading
            if (reading := known.get(query.id)) and (reading.error or len(reading.metrics) == len(query.metrics))
            else TargetReading(id=query.id, error=problem)
            for query in queries
        ]

    def _changed(self, old: MetricsReport | None, new: MetricsReport | None, priority: Priority) -> None:
        if either := new or old:
            namespace = [either.metadata.namespace]
            self._names.move(either.metadata.name, namespace, namespace if new else [])
        if new and new.status.read_at and (old is None or old.status != new.status):
            # The agent's clock matters only for what was written before this process began to watch.
            age = 0 if old or priority is Priority.LIVE else max(0, -self._clock.until(new.status.read_at))
            self._arrivals[new.metadata.uid] = anyio.current_time() - age
        elif old and not new:
            self._arrivals.pop(old.metadata.uid, None)


@dataclass
class MetricsRequester(Controller[str]):
    """Keeps the queries in a cluster's reports current. A cluster with none, or in Push mode, has no report."""

    name = "metrics-requests"

    reports: MetricsReports
    autoscalers: FederatedHPAs
    bindings: Bindings
    clusters: Clusters
    host: HostApi
    config: Config

    def watches(self) -> Iterable[Watch[str]]:
        yield handled_by(self.autoscalers.informer.subscribe, self._autoscaler_changed)
        yield handled_by(self.bindings.subscribe, self._binding_changed)
        yield on_change(
            self.clusters,
            lambda cluster: [cluster.metadata.name],
            when=lambda old, new: (
                self.autoscalers.informer.values() and (old and old.spec.sync_mode) != (new and new.spec.sync_mode)
            ),
        )
        yield on_change(
            self.reports.informer,
            lambda report: filter(None, [names.cluster_of(report.metadata.namespace)]),
            when=lambda old, new: not (old and new and old.metadata.generation == new.metadata.generation),
        )

    async def reconcile(self, key: str, priority: Priority) -> Result:
        self.reports.refusals.pop(key, None)
        stored = {report.metadata.name: report for report in self.reports.of_cluster(key)}
        queries, times = self._queries(key), self.config.autoscaling.reading_times
        try:
            for number, start in enumerate(range(0, len(queries), _QUERIES_IN_REPORT)):
                name = f"autoscalers-{number}"
                spec = MetricsReportSpec(times=times, queries=queries[start : start + _QUERIES_IN_REPORT])
                if (report := stored.pop(name, None)) is None or report.spec != spec:
                    new = ObjectMeta(namespace=names.execution_namespace(key), name=name)
                    await self._save(report.metadata if report else new, spec)
        except (Forbidden, NotFound) as error:
            self.reports.refusals[key] = one_line(f"its agent cannot be asked: {error}", 300)
            raise
        for report in stored.values():
            await self.host.delete(self.reports.informer, report.metadata)
        return Result.done()

    def _queries(self, cluster: str) -> list[MetricsQuery]:
        if not self.clusters.is_pull(cluster) or self.clusters.has_left(cluster):
            return []
        return [
            query_of(hpa)
            for target in sorted(self.bindings.on_cluster(cluster))
            for hpa in self.autoscalers.of_target(target)
            if cluster in clusters_to_ask(hpa, self.bindings.get(target))
        ]

    async def _save(self, metadata: ObjectMeta, spec: MetricsReportSpec) -> None:
        write = self.host.client.replace if metadata.resource_version else self.host.client.create
        body = {"metadata": to_object(metadata), "spec": to_object(spec)}
        self.reports.informer.record(await write(METRICS_REPORT, body))

    def _autoscaler_changed(self, old: FederatedHPA | None, new: FederatedHPA | None, _: Priority) -> None:
        if not (old and new and old.metadata.generation == new.metadata.generation):
            self._queue_clusters(*(self.bindings.get(hpa.target) for hpa in (old, new) if hpa))

    def _binding_changed(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        either = new or old
        if not (either and self.autoscalers.of_target(either.spec.resource.ref)):
            return
        if not (old and new and shares_of(old.spec) == shares_of(new.spec)):
            self._queue_clusters(old, new)

    def _queue_clusters(self, *bindings: Binding | None) -> None:
        for binding in filter(None, bindings):
            for cluster in filter(self.clusters.is_pull, shares_of(binding.spec)):
                self.queue.add_after(cluster, _SETTLE)
