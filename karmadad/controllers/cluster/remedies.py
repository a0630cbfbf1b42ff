"""Keeps each Cluster's `status.remedyActions` equal to what the Remedies ask for."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from karmadad.api.remedy import REMEDY, Remedy
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.host import HostApi
from karmadad.core.services.remedies import remedy_actions
from karmadad.runtime.controller import Controller, Result, Start, Watch, on_change
from karmadad.runtime.queue import Priority


class Remedies(OptionalKind[Remedy]):
    """The Remedies."""

    needed_by = Start.SYNCED

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, REMEDY, Remedy)


@dataclass
class RemedyController(Controller[str]):
    """Its key is a cluster's name. A Remedy that was deleted while no daemon ran loses its action too."""

    name = "remedy"

    remedies: Remedies
    clusters: Clusters

    def watches(self) -> Iterable[Watch[str]]:
        yield on_change(self.remedies.informer, lambda _: sorted(self.clusters.names()))
        yield on_change(
            self.clusters,
            lambda cluster: [cluster.metadata.name],
            when=lambda _, new: new and (new.status.remedy_actions or self.remedies.informer.values()),
        )

    async def reconcile(self, key: str, priority: Priority) -> Result:
        cluster = self.clusters.get(key)
        if cluster is None or cluster.metadata.deletion_timestamp:
            return Result.done()
        if not self.remedies.informer.synced.is_set():
            return Result.requeue_after(5, Priority.BACKLOG)
        actions = remedy_actions(cluster, self.remedies.informer.values())
        await self.clusters.save_status(cluster, replace(cluster.status, remedy_actions=actions))
        return Result.done()
