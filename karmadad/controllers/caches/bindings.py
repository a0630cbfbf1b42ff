"""Bindings of both scopes, by their template and by their clusters, and the writes that change them."""

from collections.abc import Collection, Iterable, Iterator, Set
from typing import Any

from karmadad.api import names
from karmadad.api.binding import CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING, Binding, BindingStatus
from karmadad.api.meta import decode, to_object
from karmadad.api.objects import GroupKind, Ref, group_of
from karmadad.controllers.host import HostApi
from karmadad.core.bindings import OUR_FINALIZERS, footprint, resource_of
from karmadad.runtime.controller import Cache
from karmadad.runtime.events import Subject
from karmadad.runtime.informer import Informer, SharingDecoder
from karmadad.runtime.queue import Priority
from karmadad.runtime.store import Handler
from karmadad.util.index import Index
from karmadad.util.signal import Signal


def subject_of(binding: Binding) -> Subject:
    return Subject.of_model(resource_of(binding), binding.metadata)


def template_of(binding: Binding) -> Subject:
    resource = binding.spec.resource
    return Subject(resource.api_version, resource.kind, resource.namespace, resource.name, resource.uid)


class Bindings(Cache):
    """ResourceBindings and ClusterResourceBindings together, by the key of their template."""

    def __init__(self, host: HostApi) -> None:
        self._changed = Signal[[Binding | None, Binding | None, Priority]]()
        self._informers: list[Informer[Binding]] = [
            host.informer_with(resource, SharingDecoder(lambda obj: decode(obj, Binding)))
            for resource in (RESOURCE_BINDING, CLUSTER_RESOURCE_BINDING)
        ]
        self._host = host
        self._by_template: dict[Ref, Binding] = {}
        self._by_cluster = Index[str, Ref]()
        for informer in self._informers:
            informer.subscribe(self._binding_changed)

    def informers(self) -> Iterable[Informer[Any]]:
        return self._informers

    def subscribe(self, handler: Handler[Binding]) -> None:
        self._changed.connect(handler)

    def values(self) -> Collection[Binding]:
        return self._by_template.values()

    def __iter__(self) -> Iterator[Ref]:
        return iter(self._by_template)

    def get(self, key: Ref) -> Binding | None:
        return self._by_template.get(key)

    def named(self, namespace: str, name: str) -> Binding | None:
        return self._informer(namespace).get(namespace, name)

    def on_cluster(self, cluster: str) -> Set[Ref]:
        """The templates that may have a copy there."""
        return self._by_cluster[cluster]

    def kinds(self) -> set[tuple[GroupKind, str]]:
        """The templates' kinds, each with the apiVersions that they are bound in."""
        bound = {(each.spec.resource.api_version, each.spec.resource.kind) for each in self._by_template.values()}
        return {(GroupKind(group_of(api_version), kind), api_version) for api_version, kind in bound}

    def free_name(self, key: Ref) -> str:
        usual = names.binding_name(key)
        return names.binding_name(key, disambiguate=True) if self.named(key.namespace, usual) else usual

    async def save(self, binding: Binding) -> Binding:
        """Creates the binding, or replaces the version that it was made from."""
        client, body = self._host.client, {"metadata": to_object(binding.metadata), "spec": to_object(binding.spec)}
        write = client.replace if binding.metadata.resource_version else client.create
        return self._informer(binding.metadata.namespace).record(await write(resource_of(binding), body))

    async def annotate(self, binding: Binding, key: str, value: str | None) -> None:
        """Sets or removes an annotation that only the caller writes, whatever else has changed meanwhile."""
        namespace, name, uid = binding.metadata.namespace, binding.metadata.name, binding.metadata.uid
        patch = {"metadata": {"uid": uid, "annotations": {key: value}}}
        self._informer(namespace).record(await self._host.client.patch(resource_of(binding), namespace, name, patch))

    async def save_status(self, binding: Binding, status: BindingStatus) -> None:
        await self._host.save_status(self._informer(binding.metadata.namespace), binding.metadata, status)

    async def delete(self, binding: Binding) -> Binding | None:
        """Returns the binding as it terminates, or None if nothing held it."""
        return await self._host.delete(self._informer(binding.metadata.namespace), binding.metadata)

    async def remove_finalizers(self, binding: Binding) -> None:
        await self._host.remove_finalizers(self._informer(binding.metadata.namespace), binding.metadata, OUR_FINALIZERS)

    def _informer(self, namespace: str) -> Informer[Binding]:
        return self._informers[0 if namespace else 1]

    def _binding_changed(self, old: Binding | None, new: Binding | None, priority: Priority) -> None:
        old = old if old and self._by_template.get(old.spec.resource.ref) is old else None
        if old:
            del self._by_template[old.spec.resource.ref]
        if new and not self._is_valid_for_its_template(new):
            new = None
        if new:
            self._by_template[new.spec.resource.ref] = new
        if not (old and new and old.spec == new.spec):
            if old:
                self._by_cluster.move(old.spec.resource.ref, footprint(old.spec), ())
            if new:
                self._by_cluster.move(new.spec.resource.ref, (), footprint(new.spec))
        if old or new:
            self._changed(old, new, priority)

    def _is_valid_for_its_template(self, binding: Binding) -> bool:
        """A binding reaches no further than its namespace, and a template has only one."""
        key = binding.spec.resource.ref
        return key.namespace == binding.metadata.namespace and key not in self._by_template
