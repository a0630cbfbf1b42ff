"""Answers autoscalers' queries about one member: finds each target's pods, and sums their metrics.

It watches pods only once it is asked. However many queries there are, a period takes at most a few lists of usage.
"""

from collections import Counter
from collections.abc import Collection, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from karmadad.api.federated_hpa import ContainerResourceMetricSource, MetricSpec, ResourceMetricSource
from karmadad.api.hpa_reports import MetricReading, MetricsQuery, ReadingTimes, TargetReading
from karmadad.api.meta import LabelSelector, decode
from karmadad.api.objects import Ref, Resource, dig
from karmadad.api.resources import POD
from karmadad.core.apply.normal_forms import is_built_in
from karmadad.core.autoscaling.samples import PodIndex, PodMetric, PodSample, ScaledPod, bounded, reading_of
from karmadad.core.matching.label_query import parse_label_query
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.errors import one_line
from karmadad.member.member import RunningMember
from karmadad.member.metrics_apis import MetricsReplies, MetricsRequest, MetricsUnavailable
from karmadad.runtime.clock import Clock
from karmadad.runtime.informer import Informer
from karmadad.runtime.tasks import Tasks, for_each
from karmadad.util.quantity import InvalidQuantity

_MAX_NAMESPACES = 8  # with more, one watch and one list cover the whole member
_POLL = 0.05  # between looks at a member or a cache that is still starting
_MAX_MESSAGE = 300
_BATCH = 100  # targets that are worked through between turns of the event loop


@dataclass
class _Target:
    """One query on its way to an answer."""

    query: MetricsQuery
    selector: LabelSelector | None = None
    error: str = ""
    requests: list[MetricsRequest | str] = field(default_factory=list)  # for each metric; or why there can be none

    @property
    def ref(self) -> Ref:
        return self.query.target.ref(self.query.namespace)


class LoadReader:
    """The pods and metrics of one member's autoscaled workloads."""

    def __init__(self, member: RunningMember, clock: Clock) -> None:
        self._member, self._clock = member, clock
        self._pods: dict[str, Informer[ScaledPod]] = {}  # by namespace; "" stands for all
        self._watches = Tasks[str]()
        self._scale_selectors: dict[Ref, tuple[object, LabelSelector]] = {}  # with the copy's UID and generation

    async def run(self) -> None:
        await self._watches.run()

    def follow(self, targets: Set[Ref]) -> None:
        """Watches the pods that these may have, and no others."""
        namespaces = {key.namespace for key in targets}
        wanted = namespaces if len(namespaces) <= _MAX_NAMESPACES else {""}
        for namespace in self._pods.keys() - wanted:
            del self._pods[namespace]
            self._watches.stop(namespace)
        for namespace in sorted(wanted - self._pods.keys()):
            self._pods[namespace] = Informer(self._member.client, POD, ScaledPod.of, namespace=namespace)
            self._watches.start(namespace, self._pods[namespace].run)
        self._scale_selectors = {key: known for key, known in self._scale_selectors.items() if key in targets}

    async def read(self, queries: Sequence[MetricsQuery], times: ReadingTimes) -> list[TargetReading]:
        """A reading for each query, within the timeout. The queries' targets must be among those followed."""
        timeout = times.timeout / 1000
        targets, replies = [_Target(query) for query in queries], MetricsReplies(self._member.client, timeout)
        with anyio.move_on_after(timeout):
            while self._is_starting():  # noqa: ASYNC110 - no one event says so
                await anyio.sleep(_POLL)
            if self._member.health.answering:
                await self._find_selectors(targets)
                await replies.fetch(self._plan_requests([each for each in targets if each.selector]))
        if not self._member.health.answering:
            return [TargetReading(id=query.id, error="the cluster is not answering") for query in queries]
        pods = PodIndex(pod for informer in self._pods.values() for pod in informer.values())
        selected = [pods.select(each.query.namespace, each.selector) if each.selector else [] for each in targets]
        answer = partial(self._answer, replies, times, self._clock.precise().timestamp())
        readings = []
        for reading in map(answer, targets, selected, _sharers(targets, selected)):
            readings.append(reading)
            if len(readings) % _BATCH == 0:
                await anyio.lowlevel.checkpoint()
        return readings

    def _is_starting(self) -> bool:
        health = self._member.health
        caches: list[Informer[Any]] = [*self._pods.values(), *self._member.executor.objects.informers()]
        return health.last is None or (
            health.answering and not all(each.synced.is_set() or each.error for each in caches)
        )

    def _scope(self, namespace: str) -> str:
        return namespace if namespace in self._pods else ""

    async def _find_selectors(self, targets: Sequence[_Target]) -> None:
        """Each is taken from the member's copy, which an override may have changed."""
        copies = self._member.executor.objects.informers()
        to_ask: list[tuple[_Target, Resource, object]] = []
        for count, target in enumerate(targets, 1):
            if count % _BATCH == 0:
                await anyio.lowlevel.checkpoint()
            key = target.ref
            of_kind = (each for each in copies if each.resource.group_kind == key.group_kind)
            found = next(
                ((each.resource, copy) for each in of_kind if (copy := each.get(key.namespace, key.name))), None
            )
            if found is None:
                target.error = "its copy is not there yet"
                continue
            resource, obj = found[0], found[1].unpacked()
            served = self._member.discovery.details(resource)
            if is_built_in(obj) or served is None or "scale" not in served.subresources:
                _set_selector(target, dig(obj, "spec", "selector"))
                continue
            version = obj["metadata"]["uid"], obj["metadata"].get("generation")
            known_at, known = self._scale_selectors.get(key, (None, None))
            if known_at == version:
                target.selector = known
            else:
                to_ask.append((target, resource, version))
        await for_each(to_ask, lambda each: self._read_scale(*each), at_once=min(4, len(to_ask)))

    async def _read_scale(self, target: _Target, resource: Resource, version: object) -> None:
        """Only its scale subresource says where a custom kind keeps its selector."""
        client, key = self._member.client, target.ref
        try:
            body = await client.request("GET", wire.object_path(resource, key.namespace, key.name, "scale"))
            _set_selector(target, dig(wire.decode(body, client.name), "status", "selector"))
        except KarmadadError as error:
            target.error = f"its scale cannot be read: {error}"
        if target.selector:
            self._scale_selectors[key] = version, target.selector

    def _plan_requests(self, targets: Collection[_Target]) -> list[MetricsRequest]:
        # One request serves all the workloads of a namespace that scale by the same metric of their pods.
        users = Counter(
            (each.query.namespace, m.pods.metric.name) for each in targets for m in each.query.metrics if m.pods
        )
        for target in targets:
            for metric in target.query.metrics:
                is_shared = metric.pods and users[target.query.namespace, metric.pods.metric.name] > 1
                try:
                    target.requests.append(
                        self._request(target.query.namespace, metric, None if is_shared else target.selector)
                    )
                except KarmadadError as error:
                    target.requests.append(str(error))
        return [request for target in targets for request in target.requests if not isinstance(request, str)]

    def _request(self, namespace: str, metric: MetricSpec, pods: LabelSelector | None) -> MetricsRequest:
        if metric.type == "Pods" and metric.pods:
            named = metric.pods.metric
            return MetricsRequest.for_custom(namespace, ("pods", "*", named.name), named.selector, pods)
        if metric.type == "External" and metric.external:
            return MetricsRequest.for_external(namespace, metric.external.metric.name, metric.external.metric.selector)
        if metric.type == "Object" and metric.object:
            key, named = metric.object.described_object.ref(namespace), metric.object.metric
            if key.group_kind == ("", "Namespace"):  # always the autoscaler's own, whichever is named
                return MetricsRequest.for_custom(namespace, ("metrics", named.name), named.selector)
            if (resource := self._member.discovery.preferred(key.group_kind)) is None:
                raise MetricsUnavailable(f"the cluster does not serve {key.group_kind}")
            plural = f"{resource.plural}.{resource.group}".removesuffix(".")
            return MetricsRequest.for_custom(namespace, (plural, key.name, named.name), named.selector)
        return MetricsRequest.for_usage(self._scope(namespace))

    def _answer(
        self,
        replies: MetricsReplies,
        times: ReadingTimes,
        now: float,
        target: _Target,
        pods: list[ScaledPod],
        sharer: str,
    ) -> TargetReading:
        query, watch = target.query, self._pods.get(self._scope(target.query.namespace))
        error = target.error
        if watch and watch.error:
            error = f"its pods cannot be watched: {watch.error}"
        elif not error and (watch is None or not watch.synced.is_set() or not target.requests):
            error = f"the cluster did not answer in {times.timeout / 1000:g}s"
        if error:
            return TargetReading(id=query.id, error=one_line(error, _MAX_MESSAGE))
        return TargetReading(
            id=query.id,
            pods=sum(not pod.is_leaving for pod in pods),
            ready_pods=sum(pod.is_ready for pod in pods),
            shared_with=sharer,
            metrics=[
                _reading(metric, request, replies, pods, times, now)
                for metric, request in zip(query.metrics, target.requests, strict=True)
            ],
        )


def _reading(
    metric: MetricSpec,
    request: MetricsRequest | str,
    replies: MetricsReplies,
    pods: list[ScaledPod],
    times: ReadingTimes,
    now: float,
) -> MetricReading:
    if isinstance(request, str) or (source := metric.source) is None:
        return MetricReading(error=request if isinstance(request, str) else "the metric has no source")
    samples: dict[str, PodSample] = {}
    measured, problem = PodMetric(source.target), ""
    try:
        if isinstance(source, ResourceMetricSource):
            container = source.container if isinstance(source, ContainerResourceMetricSource) else ""
            measured = PodMetric(source.target, source.name, container)
            usage = replies.usage(request)
            for pod in pods:
                if (used := usage.get((pod.namespace, pod.name))) and (sample := used.sample(source.name, container)):
                    samples[pod.name] = sample
        elif metric.type == "Pods":
            values = replies.by_name(request)
            samples = {pod.name: PodSample(values[pod.name]) for pod in pods if pod.name in values}
        else:
            return MetricReading(value=bounded(replies.total(request)))
    except KarmadadError as error:
        problem, samples = one_line(str(error), _MAX_MESSAGE), {}
    if metric.type in ("Object", "External"):
        return MetricReading(error=problem)
    try:
        return replace(reading_of(measured, pods, samples, times, now), error=problem)
    except InvalidQuantity as error:
        return MetricReading(invalid=str(error))


def _set_selector(target: _Target, selector: object) -> None:
    """It may be text, a label selector or, as a ReplicationController has it, a map of labels."""
    parsed = LabelSelector()
    with suppress(KarmadadError):
        if isinstance(selector, str):
            parsed = parse_label_query(selector)
        elif isinstance(selector, dict):
            is_map = selector.keys().isdisjoint(("matchLabels", "matchExpressions"))
            parsed = decode({"matchLabels": selector} if is_map else selector, LabelSelector)
    if parsed.match_labels or parsed.match_expressions:
        target.selector = parsed
    else:
        target.error = "its copy has no selector of pods"


def _sharers(targets: Sequence[_Target], selected: Sequence[list[ScaledPod]]) -> list[str]:
    """For each target, another that has some of the same pods, if there is one."""
    sharers = [""] * len(targets)
    first: dict[tuple[str, str], int] = {}
    for index, pods in enumerate(selected):
        for pod in pods:
            if (other := first.setdefault((pod.namespace, pod.name), index)) != index:
                sharers[index], sharers[other] = str(targets[other].ref), str(targets[index].ref)
    return sharers
