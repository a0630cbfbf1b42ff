"""The FederatedHPAs on the host, by name and by the template that they scale."""

from karmadad.api.federated_hpa import FEDERATED_HPA, FederatedHPA
from karmadad.api.objects import Ref
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.host import HostApi
from karmadad.runtime.queue import Priority
from karmadad.util.index import Index


class FederatedHPAs(OptionalKind[FederatedHPA]):
    """The FederatedHPAs."""

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, FEDERATED_HPA, FederatedHPA)
        self._names = Index[Ref, str]()
        self.informer.subscribe(self._changed)

    def of_target(self, key: Ref) -> list[FederatedHPA]:
        """Those that name the template, in the order of their names."""
        return [found for name in sorted(self._names[key]) if (found := self.informer.get(key.namespace, name))]

    def _changed(self, old: FederatedHPA | None, new: FederatedHPA | None, _: Priority) -> None:
        if either := new or old:
            self._names.move(either.metadata.name, [old.target] if old else [], [new.target] if new else [])
