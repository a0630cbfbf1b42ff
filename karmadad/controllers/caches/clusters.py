"""The members as they are declared: by their Cluster objects on the host, and by the config file."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import anyio
import msgspec
from msgspec.structs import replace

from karmadad import config
from karmadad.api import names, wellknown
from karmadad.api.cluster import CLUSTER, APIEnablement, Cluster, ClusterStatus
from karmadad.api.meta import decode, to_object
from karmadad.api.objects import Object
from karmadad.api.resources import NAMESPACE
from karmadad.controllers.host import HostApi
from karmadad.controllers.role import Role
from karmadad.core import clusters
from karmadad.kube.wire import field_equals
from karmadad.runtime.controller import Cache
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.store import Handler
from karmadad.util.quantity import InvalidQuantity, parse
from karmadad.util.signal import Signal


class Clusters(Cache):
    """Answers questions about a member by its name."""

    def __init__(self, host: HostApi, role: Role, metrics: Metrics) -> None:
        self.informer = host.informer_with(CLUSTER, _decode_sharing)
        # The fleet's pause and the deletion guard's hold are annotations on this namespace, so they survive restarts.
        only_ours = field_equals("metadata.name", names.SYSTEM_NAMESPACE)
        self.system_namespace = host.informer_with(NAMESPACE, as_object, fields=only_ours)
        self.listed = {member.name: member for member in role.members}  # those in the config file
        self.listing_changed = Signal[[]]()
        self.unjoined = Signal[[str]]()
        self._host = host
        self.informer.subscribe(lambda _old, new, _: _publish_metrics(metrics, new) if new else None)

    def informers(self) -> Iterable[Informer[Any]]:
        return self.informer, self.system_namespace

    def subscribe(self, handler: Handler[Cluster]) -> None:
        self.informer.subscribe(handler)

    def get(self, name: str) -> Cluster | None:
        return self.informer.get("", name)

    def values(self) -> Iterable[Cluster]:
        return self.informer.values()

    def names(self) -> set[str]:
        """All that have a Cluster or are in the config file."""
        return {*self.listed, *(cluster.metadata.name for cluster in self.values())}

    def unready_reason(self, name: str) -> str:
        """Empty if the member is ready."""
        return clusters.unready_reason(self.get(name))

    def is_paused(self, name: str) -> bool:
        system = self.system_namespace.get("", names.SYSTEM_NAMESPACE)
        return clusters.is_fleet_paused(system) or clusters.is_paused(self.get(name))

    async def is_paused_now(self, name: str) -> bool:
        """The same by a fresh read, for what a pause that has just been set must stop."""
        await self.catch_up(anyio.current_time())
        return self.is_paused(name)

    def is_pull(self, name: str) -> bool:
        cluster = self.get(name)
        return cluster is not None and cluster.spec.sync_mode == "Pull"

    def is_being_emptied(self, name: str) -> bool:
        return clusters.is_being_emptied(self.get(name))

    def has_left(self, name: str) -> bool:
        """Whether nothing more is to be done on it. A member in the config file with no Cluster is about to get one."""
        cluster = self.get(name)
        return clusters.is_released(cluster) if cluster else name not in self.listed

    async def save_status(self, cluster: Cluster, status: ClusterStatus) -> None:
        if status != cluster.status:
            body = to_object(replace(cluster, status=status))
            self.informer.record(await self._host.client.replace(CLUSTER, body, subresource="status"))

    def set_listed(self, members: Sequence[config.Member]) -> None:
        """Takes a new member list, as after a reload of the config file."""
        self.listed = {member.name: member for member in members}
        self.listing_changed()

    def unjoin(self, name: str) -> None:
        """Its Cluster was deleted on purpose, so the config file does not bring it back until it is read again."""
        self.listed.pop(name, None)
        self.unjoined(name)


def _decode_sharing(obj: Object) -> Cluster:
    """The kinds that it serves are the bulk of a Cluster, and most members serve the same."""
    cluster = decode(obj, Cluster)
    shared = _api_enablements(msgspec.json.encode(cluster.status.api_enablements))
    return replace(cluster, status=replace(cluster.status, api_enablements=shared))


@lru_cache(maxsize=64)
def _api_enablements(data: bytes) -> list[APIEnablement]:
    return msgspec.json.decode(data, type=list[APIEnablement])


def _publish_metrics(metrics: Metrics, cluster: Cluster) -> None:
    """Sets the gauges that mirror a Cluster's status."""
    name, nodes, resources = cluster.metadata.name, cluster.status.node_summary, cluster.status.resource_summary
    metrics.cluster_ready_state.labels(name).set(not clusters.unready_reason(cluster))
    _publish_expiry(metrics, cluster)
    if nodes:
        metrics.cluster_node_number.labels(name).set(nodes.total_num)
        metrics.cluster_ready_node_number.labels(name).set(nodes.ready_num)
    if resources is None:
        return
    for gauge, amounts, resource in (
        (metrics.cluster_cpu_allocatable_number, resources.allocatable, "cpu"),
        (metrics.cluster_cpu_allocated_number, resources.allocated, "cpu"),
        (metrics.cluster_memory_allocatable_bytes, resources.allocatable, "memory"),
        (metrics.cluster_memory_allocated_bytes, resources.allocated, "memory"),
        (metrics.cluster_pod_allocatable_number, resources.allocatable, "pods"),
        (metrics.cluster_pod_allocated_number, resources.allocated, "pods"),
    ):
        with suppress(InvalidQuantity):
            gauge.labels(name).set(float(parse(amounts.get(resource, 0))))


def _publish_expiry(metrics: Metrics, cluster: Cluster) -> None:
    gauge, metadata = metrics.agent_credentials_expiry_timestamp, cluster.metadata
    noted = metadata.annotations.get(wellknown.CREDENTIALS_EXPIRE, "") if cluster.spec.sync_mode == "Pull" else ""
    try:
        seconds = datetime.fromisoformat(noted).timestamp()
    except (ValueError, OverflowError):
        with suppress(KeyError):
            gauge.remove(metadata.name)
    else:
        gauge.labels(metadata.name).set(seconds)
