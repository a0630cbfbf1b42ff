"""Tells the author of a MultiClusterIngress that karmadad does not serve it."""

from collections.abc import Iterable
from dataclasses import dataclass

from karmadad.api.ingress import MULTI_CLUSTER_INGRESS, MultiClusterIngress
from karmadad.api.services import NEEDS_CONTROLLER
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.host import HostApi
from karmadad.runtime.controller import Controller, Result, Start, Watch, on_change
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.queue import Priority


class MultiClusterIngresses(OptionalKind[MultiClusterIngress]):
    """The MultiClusterIngresses."""

    needed_by = Start.SYNCED

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, MULTI_CLUSTER_INGRESS, MultiClusterIngress)


@dataclass
class IngressReviewer(Controller[tuple[str, str]]):
    """Records an event for each new spec that has no address. The status is left to the outside controller."""

    name = "multiclusteringress"

    ingresses: MultiClusterIngresses
    recorder: Recorder

    def watches(self) -> Iterable[Watch[tuple[str, str]]]:
        yield on_change(
            self.ingresses.informer,
            lambda each: [(each.metadata.namespace, each.metadata.name)],
            when=lambda old, new: new and (old is None or old.spec != new.spec),
        )

    async def reconcile(self, key: tuple[str, str], priority: Priority) -> Result:
        ingress = self.ingresses.informer.get(*key)
        if ingress and not (ingress.status.load_balancer and ingress.status.load_balancer.ingress):
            message = "karmadad only stores a MultiClusterIngress; an outside controller has to serve it"
            self.recorder.warning(Subject.of_model(MULTI_CLUSTER_INGRESS, ingress.metadata), NEEDS_CONTROLLER, message)
        return Result.done()
