"""Propagation and override policies, namespaced and cluster-wide together, indexed for matching."""

from collections.abc import Iterable
from typing import Any, Generic

import anyio
from msgspec.structs import replace

from karmadad.api.defaults import P, with_defaults
from karmadad.api.meta import decode
from karmadad.api.objects import Object, Resource
from karmadad.api.override import CLUSTER_OVERRIDE_POLICY, OVERRIDE_POLICY, OverridePolicy
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.api.resources import PRIORITY_CLASS
from karmadad.config import Config
from karmadad.controllers.host import HostApi, HostInformer
from karmadad.core.matching.precedence import PolicyIndex
from karmadad.runtime.controller import Cache
from karmadad.runtime.informer import Informer, SharingDecoder
from karmadad.runtime.manager import Manager
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.runtime.store import Handler
from karmadad.runtime.tasks import run_all
from karmadad.util.signal import Signal


class Policies(Cache, Generic[P]):
    """The policies of one model, in both scopes."""

    def __init__(self, host: HostApi, model: type[P], namespaced: Resource, cluster_wide: Resource) -> None:
        def decoder(obj: Object) -> P:
            return with_defaults(decode(obj, model))

        self.index: PolicyIndex[P] = PolicyIndex()
        self._changed: Signal[[P | None, P | None, Priority]] = Signal()
        self._informers: list[HostInformer[P]] = [
            host.informer_with(each, SharingDecoder(decoder)) for each in (namespaced, cluster_wide)
        ]
        for informer in self._informers:
            informer.subscribe(self._policy_changed)

    def informers(self) -> Iterable[HostInformer[P]]:
        return self._informers

    def subscribe(self, handler: Handler[P]) -> None:
        self._changed.connect(handler)

    def informer(self, namespace: str) -> Informer[P]:
        return self._informers[0 if namespace else 1]

    def _policy_changed(self, old: P | None, new: P | None, priority: Priority) -> None:
        if new:
            self.index.add(new)
        elif old:
            self.index.remove(old)
        self._changed(old, new, priority)


class Propagations(Policies[PropagationPolicy]):
    """PropagationPolicies and ClusterPropagationPolicies."""

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, PropagationPolicy, PROPAGATION_POLICY, CLUSTER_PROPAGATION_POLICY)
        self.with_priority = 0  # how many name a PriorityClass

    def _policy_changed(self, old: PropagationPolicy | None, new: PropagationPolicy | None, priority: Priority) -> None:
        self.with_priority += bool(new and new.spec.schedule_priority) - bool(old and old.spec.schedule_priority)
        # A Lazy policy compares its version with a template's. So the index keeps the version at which the spec was
        # written, which our id label would otherwise move past the templates that were applied just after it.
        indexed = self.index.get(new.metadata.namespace, new.metadata.name) if new else None
        if new and indexed and indexed.metadata.generation == new.metadata.generation:
            new = replace(new, metadata=replace(new.metadata, resource_version=indexed.metadata.resource_version))
        super()._policy_changed(old, new, priority)


class Overrides(Policies[OverridePolicy]):
    """OverridePolicies and ClusterOverridePolicies. A deleted one stays in the index for a moment."""

    def __init__(self, host: HostApi, propagations: Propagations, config: Config, manager: Manager) -> None:
        super().__init__(host, OverridePolicy, OVERRIDE_POLICY, CLUSTER_OVERRIDE_POLICY)
        self._propagations = propagations
        self._settle = config.timers.override_settle
        self._deleted: WorkQueue[tuple[str, str]] = manager.queue("deleted-override")

    async def run(self) -> None:
        await run_all(super().run, lambda: self._deleted.run(self._expire))

    def _policy_changed(self, old: OverridePolicy | None, new: OverridePolicy | None, priority: Priority) -> None:
        if new and not new.metadata.deletion_timestamp:
            super()._policy_changed(self.index.get(new.metadata.namespace, new.metadata.name), new, priority)
        elif gone := new or old:
            # Its propagation policy may be going too. Then the copies are to stay as they are, overrides and all.
            self._deleted.add_after((gone.metadata.namespace, gone.metadata.name), self._settle)

    async def _expire(self, key: tuple[str, str], priority: Priority) -> None:
        await self._propagations.catch_up(anyio.current_time())  # their watch may be later than the settle time
        present = self.informer(key[0]).get(*key)
        if (present is None or present.metadata.deletion_timestamp) and (indexed := self.index.get(*key)):
            super()._policy_changed(indexed, None, priority)


class PriorityClasses(Cache):
    """The values of the PriorityClasses, which policies name."""

    def __init__(self, host: HostApi) -> None:
        self._informer = host.informer_with(PRIORITY_CLASS, lambda obj: int(obj.get("value", 0)))

    def informers(self) -> Iterable[Informer[Any]]:
        return [self._informer]

    def subscribe(self, handler: Handler[int]) -> None:
        self._informer.subscribe(handler)

    def get(self, name: str) -> int | None:
        return self._informer.get("", name)
