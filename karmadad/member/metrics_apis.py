"""Reads a member's resource, custom and external metrics APIs. Queries that need the same request share it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

import anyio
import msgspec

from karmadad.api import syntax
from karmadad.api.meta import LabelSelector
from karmadad.api.objects import Resource
from karmadad.core.autoscaling.samples import PodSample
from karmadad.core.matching.label_query import label_query
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.errors import ApiError, NotFound
from karmadad.runtime.tasks import for_each
from karmadad.util.durations import parse_duration
from karmadad.util.quantity import milli

_RESOURCE, _CUSTOM, _EXTERNAL = "metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"
_POD_METRICS = Resource(_RESOURCE, "v1beta1", "PodMetrics", "pods", namespaced=True)
_AT_ONCE = 8


class MetricsUnavailable(KarmadadError):
    """A member did not give what was asked for."""


class _Reply(msgspec.Struct, rename="camel", gc=False):
    """The base of the replies' parts. Skipping the other fields makes a large list several times cheaper."""


class _Named(_Reply):
    name: str = ""
    namespace: str = ""


class _ContainerUsage(_Reply):
    name: str
    usage: dict[str, str | int | float] = {}


class PodUsage(_Reply):
    """What a pod's containers used in a window of time."""

    metadata: _Named
    timestamp: datetime | None = None
    window: str = "0"
    containers: list[_ContainerUsage] | None = None

    def sample(self, resource: str, container: str) -> PodSample | None:
        """None unless every container that counts was measured."""
        counted = [each.usage for each in self.containers or () if container in ("", each.name)]
        if not counted or any(resource not in usage for usage in counted):
            return None
        ended = self.timestamp.timestamp() if self.timestamp else 0.0
        return PodSample(sum(milli(usage[resource]) for usage in counted), ended - _seconds(self.window))


class _PodUsages(_Reply):
    items: list[PodUsage] | None


class _Value(_Reply):
    value: str | int | float
    described_object: _Named | None = None


class _Values(_Reply):
    items: list[_Value] | None


class _GroupVersion(_Reply):
    version: str


class _ApiGroup(_Reply):
    preferred_version: _GroupVersion


_seconds = lru_cache(maxsize=1024)(parse_duration)


class MetricsRequest(NamedTuple):
    """One GET. The path of a custom metric lacks its root, as members serve that API in different versions."""

    api: str
    path: str
    params: tuple[tuple[str, str], ...] = ()
    namespace: str = ""  # that asks an adapter for it

    @classmethod
    def for_usage(cls, namespace: str) -> "MetricsRequest":
        """With no namespace, for all of them."""
        return cls(_RESOURCE, wire.collection_path(_POD_METRICS, namespace))

    @classmethod
    def for_custom(
        cls, namespace: str, steps: Iterable[str], series: LabelSelector | None, pods: LabelSelector | None = None
    ) -> "MetricsRequest":
        """`steps` name what is described, and then the metric."""
        path = "/".join(step if step == "*" else wire.segment(step) for step in ("namespaces", namespace, *steps))
        params = _selecting("metricLabelSelector", series) + _selecting("labelSelector", pods)
        return cls(_CUSTOM, path, params, namespace)

    @classmethod
    def for_external(cls, namespace: str, metric: str, series: LabelSelector | None) -> "MetricsRequest":
        path = f"/apis/{_EXTERNAL}/v1beta1/namespaces/{wire.segment(namespace)}/{wire.segment(metric)}"
        return cls(_EXTERNAL, path, _selecting("labelSelector", series), namespace)


class MetricsReplies:
    """One period's replies from one member. A reply that is missing raises when it is asked for."""

    def __init__(self, client: Client, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._replies: dict[MetricsRequest, Any] = {}  # or the error
        self._custom_root = ""
        self._finding_root = anyio.Lock()

    async def fetch(self, requests: Iterable[MetricsRequest]) -> None:
        """If it is cancelled, the replies that have come are kept."""
        by_namespace = defaultdict[str, list[MetricsRequest]](list)
        for request in dict.fromkeys(requests):
            by_namespace[request.namespace].append(request)
        # The lists of usage go first: most autoscalers need only those, and a slow adapter must not hold them up.
        groups = [by_namespace[namespace] for namespace in sorted(by_namespace)]
        # Rule 11: one namespace's slow metrics must not use up the others' time.
        slots, each = anyio.Semaphore(_AT_ONCE), _AT_ONCE if len(groups) == 1 else _AT_ONCE // 2

        async def fetch_one(request: MetricsRequest) -> None:
            async with slots:
                await self._fetch(request)

        async def fetch_group(group: list[MetricsRequest]) -> None:
            await for_each(group, fetch_one, at_once=min(each, len(group)))

        await for_each(groups, fetch_group, at_once=min(_AT_ONCE, len(groups)))

    def usage(self, request: MetricsRequest) -> dict[tuple[str, str], PodUsage]:
        """By the pod's namespace and name."""
        found: dict[tuple[str, str], PodUsage] = self._reply(request)
        return found

    def by_name(self, request: MetricsRequest) -> Counter[str]:
        """The values in thousandths, by the name of what they describe."""
        found: Counter[str] = self._reply(request)
        return found

    def total(self, request: MetricsRequest) -> int:
        if not (values := self.by_name(request)):
            raise MetricsUnavailable(f"{request.api} has no value for it")
        return values.total()

    def _reply(self, request: MetricsRequest) -> Any:
        reply = self._replies.get(request)
        if reply is None:
            raise MetricsUnavailable(f"{request.api} did not answer in {self._timeout:g}s")
        if isinstance(reply, str):
            raise MetricsUnavailable(reply)
        return reply

    async def _fetch(self, request: MetricsRequest) -> None:
        read: Callable[[bytes], object] = _usage_by_pod if request.api == _RESOURCE else _named_values
        try:
            root = await self._root_of_custom() if request.api == _CUSTOM else ""
            body = await self._client.request("GET", root + request.path, params=dict(request.params))
            self._replies[request] = read(body)
        except msgspec.DecodeError:
            self._replies[request] = f"{request.api} sent a malformed reply"
        except KarmadadError as error:
            self._replies[request] = _explained(request.api, error)

    async def _root_of_custom(self) -> str:
        async with self._finding_root:
            if not self._custom_root:
                group = msgspec.json.decode(await self._client.request("GET", f"/apis/{_CUSTOM}"), type=_ApiGroup)
                self._custom_root = f"/apis/{_CUSTOM}/{wire.segment(group.preferred_version.version)}/"
        return self._custom_root


def _explained(api: str, error: KarmadadError) -> str:
    if isinstance(error, NotFound) and ("could not find the requested" in error.message or "404" in error.message):
        return f"{api} is not served"  # an adapter that lacks only the metric says so in its own words
    return f"{api} answered: {error}" if isinstance(error, ApiError) else str(error)


def _usage_by_pod(body: bytes) -> dict[tuple[str, str], PodUsage]:
    items = msgspec.json.decode(body, type=_PodUsages).items or ()
    return {(each.metadata.namespace, each.metadata.name): each for each in items}


def _named_values(body: bytes) -> Counter[str]:
    values = Counter[str]()
    for each in msgspec.json.decode(body, type=_Values).items or ():
        values[each.described_object.name if each.described_object else ""] += milli(each.value)
    return values


def _selecting(parameter: str, selector: LabelSelector | None) -> tuple[tuple[str, str], ...]:
    """A key or value that is not a label's could change the meaning of the selector's text, so it is refused."""
    if selector is None:
        return ()
    terms = [(key, [value]) for key, value in selector.match_labels.items()]
    for key, values in (*terms, *((each.key, each.values) for each in selector.match_expressions)):
        if not (syntax.is_label_key(key) and all(map(syntax.is_label_value, values))):
            raise MetricsUnavailable(f"the selector's test of {key!r:.80} is not valid for a label")
    return ((parameter, text),) if (text := label_query(selector)) else ()
