"""How metrics are kept and served in Prometheus's text format. `metrics.py` says which there are."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from types import SimpleNamespace
from typing import TypeVar

from anyio.lowlevel import checkpoint
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.metrics_core import GaugeMetricFamily

M = TypeVar("M", bound=MetricWrapperBase)
Counts = Mapping[str, Mapping[tuple[str, ...], float]]  # by gauge, then by the values of its labels

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SAMPLES_AT_ONCE = 1000  # each member adds about 70


class MetricRegistry:
    """The metrics of one daemon. It is not prometheus_client's global registry, so a process can have several."""

    def __init__(self, census_gauges: Mapping[str, Sequence[str]], bare_counters: Sequence[bytes]) -> None:
        """`census_gauges` has each one's help text and labels. `bare_counters` are served without `_total`."""
        # Yields the counts so far after each slice of its work, so that a scrape can let other tasks run.
        self.census: Callable[[], Iterator[Counts]] = lambda: iter(())
        self._census_gauges = census_gauges
        self._bare_counters = bare_counters
        self._registry = CollectorRegistry()
        self._labels: dict[MetricWrapperBase, Sequence[str]] = {}
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterator[Metric]:
        """The current values. This makes the object a collector, which a caller can add to its own registry."""
        *_, counts = {}, *self.census()
        return self._families(counts)

    def render(self) -> bytes:
        """The current values in Prometheus's text format."""
        return self._as_text(self.collect())

    async def scrape(self) -> bytes:
        """As `render`, but other tasks get their turns while the workloads are counted and the text is made."""
        counts: Counts = {}
        for counts in self.census():  # noqa: B007 - the last is the whole
            await checkpoint()
        parts = []
        for family in self._families(counts):
            for start in range(0, len(family.samples) or 1, _SAMPLES_AT_ONCE):
                await checkpoint()
                some = copy(family)
                some.samples = family.samples[start : start + _SAMPLES_AT_ONCE]
                text = self._as_text([some])
                parts.append(text.split(b"\n", 2)[2] if start else text)  # HELP and TYPE come once
        return b"".join(parts)

    def _families(self, counts: Counts) -> Iterator[Metric]:
        self._before_collection()
        for family in self._registry.collect():
            family.samples = [sample for sample in family.samples if sample.name != f"{family.name}_created"]
            yield family
        for name, (text, *labels) in self._census_gauges.items():
            gauge = GaugeMetricFamily(name, text, labels=labels)
            for values, count in counts[name].items() if name in counts else ():
                gauge.add_metric(values, count)
            yield gauge

    def _before_collection(self) -> None:
        """Sets the gauges that are read only when they are wanted."""

    def _as_text(self, families: Iterable[Metric]) -> bytes:
        text = generate_latest(SimpleNamespace(collect=lambda: families))
        for name in self._bare_counters:
            text = text.replace(name + b"_total", name)
        return text

    def _drop(self, label: str, value: str) -> None:
        for metric, labels in self._labels.items():
            if label in labels:
                series = (sample.labels for family in metric.collect() for sample in family.samples)
                for values in {tuple(found[name] for name in labels) for found in series if found[label] == value}:
                    metric.remove(*values)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return self._keep(Counter(name, text, labels, registry=self._registry), labels)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return self._keep(Gauge(name, text, labels, registry=self._registry), labels)

    def _histogram(self, name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return self._keep(Histogram(name, text, labels, registry=self._registry, buckets=buckets), labels)

    def _keep(self, metric: M, labels: Sequence[str]) -> M:
        self._labels[metric] = labels
        return metric
