"""Every member's heartbeat: a Lease on the host, renewed by whoever probes the member."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import anyio

from karmadad.api import names
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, dig
from karmadad.api.resources import CLUSTER, LEASE
from karmadad.controllers.host import Host
from karmadad.kube.creation import create_by_name
from karmadad.runtime.informer import as_object
from karmadad.runtime.queue import Priority


class Heartbeats:
    def __init__(self, host: Host) -> None:
        self.leases = host.informer_with(LEASE, as_object, namespace=names.CLUSTER_NAMESPACE)
        self.grace = host.config.health.interval + host.config.health.failure_threshold
        self._host = host
        self._heard_at: dict[str, float] = {}
        self._listening_since = anyio.current_time()
        self.leases.subscribe(self._lease_changed)

    def last(self, name: str) -> datetime | None:
        """When the member last answered, by the clock of whoever asked it."""
        renewed: Any = dig(self.leases.get(names.CLUSTER_NAMESPACE, name), "spec", "renewTime")
        with suppress(TypeError, ValueError):
            return datetime.fromisoformat(renewed).replace(microsecond=0)
        return None

    def silent_for(self, name: str) -> float:
        """Seconds on our own clock. Time in which we could not have heard a heartbeat does not count."""
        if self.leases.error:
            self.listen_afresh()
        return anyio.current_time() - max(self._heard_at.get(name, -math.inf), self._listening_since)

    def listen_afresh(self) -> None:
        self._listening_since = anyio.current_time()

    def expect(self, name: str) -> None:
        """Starts the count for a member that has just joined."""
        self._heard_at[name] = anyio.current_time()

    async def renew(self, cluster: Cluster) -> None:
        name = cluster.metadata.name
        spec = {
            "holderIdentity": name,
            "leaseDurationSeconds": math.ceil(self.grace),
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if lease := self.leases.get(names.CLUSTER_NAMESPACE, name):
            reply = await self._host.client.replace(LEASE, {**lease, "spec": spec})
        else:
            owner = {"apiVersion": CLUSTER.api_version, "kind": CLUSTER.kind, "name": name, "uid": cluster.metadata.uid}
            metadata = {"namespace": names.CLUSTER_NAMESPACE, "name": name, "ownerReferences": [owner]}
            reply = await create_by_name(self._host.client, LEASE, {"metadata": metadata, "spec": spec})
        self.leases.record(reply)

    def _lease_changed(self, old: Object | None, new: Object | None, _: Priority) -> None:
        if new and dig(new, "spec", "renewTime") != dig(old, "spec", "renewTime"):
            self._heard_at[new["metadata"]["name"]] = anyio.current_time()
