"""What pods and nodes use, as the members' metrics APIs report it."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, Resource, dig
from karmadad.api.resources import NODE
from karmadad.core.gateway.discovery import NODE_METRICS, POD_METRICS
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.errors import NotFound
from karmadad.kube.wire import field_equals
from karmadad.query.pods import by_cluster
from karmadad.query.rows import narrowed
from karmadad.query.session import Answers, Session
from karmadad.util.quantity import parse


class Consumption(NamedTuple):
    """Cores and bytes."""

    cpu: Fraction
    memory: Fraction

    @classmethod
    def of(cls, resources: Object) -> "Consumption":
        return cls(parse(resources.get("cpu", 0)), parse(resources.get("memory", 0)))

    @classmethod
    def sum(cls, parts: Iterable["Consumption"]) -> "Consumption":
        total = cls(Fraction(), Fraction())
        for part in parts:
            total = cls(total.cpu + part.cpu, total.memory + part.memory)
        return total


class PodConsumption(NamedTuple):
    """One pod's sample."""

    namespace: str
    name: str
    cluster: str
    total: Consumption
    containers: dict[str, Consumption]


class NodeConsumption(NamedTuple):
    """One node's sample."""

    name: str
    cluster: str
    total: Consumption | None  # None if it has reported none
    allocatable: Consumption
    capacity: Consumption


class UsageQuery(NamedTuple):
    """Which pods or nodes to ask about."""

    name: str = ""
    labels: str = ""
    fields: str = ""
    clusters: Sequence[str] = ()
    namespace: str = ""
    all_namespaces: bool = False

    @property
    def field_selector(self) -> str:
        return field_equals("metadata.name", self.name) if self.name else self.fields


async def pod_usage(session: Session, query: UsageQuery) -> Answers[list[PodConsumption]]:
    namespace = "" if query.all_namespaces else query.namespace or session.namespace

    async def ask(cluster: Cluster) -> list[Object]:
        client = await session.require_member(cluster)
        return await _samples(client, POD_METRICS, namespace, query.labels, query.field_selector)

    if await session.detect_gateway():
        labels = narrowed(query.labels, query.clusters)
        merged = await _samples(session.host, POD_METRICS, namespace, labels, query.field_selector)
        found = Answers(by_cluster(merged, query.clusters), {})
    else:
        found = await session.ask(await session.clusters(query.clusters), ask)
    values = {cluster: [_pod(cluster, sample) for sample in samples] for cluster, samples in found.values.items()}
    return Answers(values, found.errors)


async def node_usage(session: Session, query: UsageQuery) -> Answers[list[NodeConsumption]]:
    async def ask(cluster: Cluster) -> list[NodeConsumption]:
        client = await session.require_member(cluster)
        samples = await _samples(client, NODE_METRICS, "", query.labels, query.field_selector)
        used = {sample["metadata"]["name"]: Consumption.of(sample["usage"]) for sample in samples}
        return [
            NodeConsumption(
                node["metadata"]["name"],
                client.name,
                used.get(node["metadata"]["name"]),
                Consumption.of(dig(node, "status", "allocatable", default={})),
                Consumption.of(dig(node, "status", "capacity", default={})),
            )
            for node in await client.list(NODE, labels=query.labels, fields=query.field_selector)
        ]

    await session.detect_gateway()
    return await session.ask(await session.clusters(query.clusters), ask)


async def _samples(client: Client, resource: Resource, namespace: str, labels: str, fields: str) -> list[Object]:
    try:
        return await client.list(resource, namespace, labels=labels, fields=fields)
    except NotFound:
        raise KarmadadError(f"{resource.api_version} is not served; is metrics-server installed?") from None


def _pod(cluster: str, sample: Object) -> PodConsumption:
    usage = {container["name"]: container.get("usage") or {} for container in sample.get("containers") or ()}
    containers = {name: Consumption.of(usage[name]) for name in sorted(usage)}
    metadata = sample["metadata"]
    return PodConsumption(
        metadata["namespace"], metadata["name"], cluster, Consumption.sum(containers.values()), containers
    )
