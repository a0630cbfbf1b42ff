"""Reads and writes on the host. A write puts its reply into the cache, so no one waits for the watch to echo it."""

from collections.abc import Awaitable, Callable, Collection
from functools import cached_property
from typing import Any, TypeVar

import anyio

from karmadad.api.meta import M, Model, ObjectMeta, decode, to_object
from karmadad.api.objects import Object, Resource
from karmadad.api.resources import CRD
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import KubeError, NotFound
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.informer import Informer
from karmadad.util.signal import Signal

T = TypeVar("T")


class HostInformer(Informer[T]):
    """An informer that also passes on the watch's last word about a deleted object. A list has no such word."""

    @cached_property
    def deleted(self) -> Signal[[Object]]:
        """Gives the object's final state, at the resource version of its deletion, before the cache drops it."""
        return Signal()

    def observe(self, event: str, obj: Object) -> None:
        if event == "DELETED":
            self.deleted(obj)
        super().observe(event, obj)


class HostApi:
    """The host's API server, as the controllers use it."""

    def __init__(self, client: Client, recorder: Recorder) -> None:
        self.client = client
        self.discovery = Discovery(client)
        self._recorder = recorder

    def informer(self, resource: Resource, model: type[M], **selectors: Any) -> Informer[M]:
        return self.informer_with(resource, lambda obj: decode(obj, model), **selectors)

    def informer_with(self, resource: Resource, decoder: Callable[[Object], T], **selectors: Any) -> HostInformer[T]:
        return HostInformer(self.client, resource, decoder, on_invalid=self.report_invalid, **selectors)

    async def patch(self, cache: Informer[T], metadata: ObjectMeta, patch: Object) -> T:
        """A merge patch that fails unless the object is still as it was read."""
        guarded = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": metadata.resource_version}}
        address = cache.resource, metadata.namespace, metadata.name
        return cache.record(await self.client.patch(*address, guarded))

    async def save_status(self, cache: Informer[T], metadata: ObjectMeta, status: Model) -> T:
        """For our CRDs' objects. The server takes only the status from the body, so nothing else is sent."""
        address = {"namespace": metadata.namespace, "name": metadata.name, "resourceVersion": metadata.resource_version}
        body = {"metadata": address, "status": to_object(status)}
        return cache.record(await self.client.replace(cache.resource, body, subresource="status"))

    async def delete(self, cache: Informer[T], metadata: ObjectMeta) -> T | None:
        """Deletes the object if it is still as it was read. Returns it if a finalizer holds it."""
        namespace, name, uid = metadata.namespace, metadata.name, metadata.uid
        version = metadata.resource_version
        if reply := await self.client.delete(cache.resource, namespace, name, uid=uid, resource_version=version):
            return cache.record(reply)
        cache.forget(namespace, name, uid)
        return None

    async def remove_finalizers(self, cache: Informer[T], metadata: ObjectMeta, finalizers: Collection[str]) -> None:
        """Takes our finalizers off an object, which ends it if it is terminating and has no others."""
        rest = [finalizer for finalizer in metadata.finalizers if finalizer not in finalizers]
        if rest == metadata.finalizers:
            return
        try:
            await self.patch(cache, metadata, {"metadata": {"finalizers": rest}})
        except NotFound:
            rest = []
        if not rest and metadata.deletion_timestamp:
            cache.forget(metadata.namespace, metadata.name, metadata.uid)

    async def definition(self, resource: Resource) -> Object | None:
        """The kind's CRD, by a live read."""
        return await self.client.find(CRD, "", f"{resource.plural}.{resource.group}")

    async def is_being_uninstalled(self, resource: Resource) -> bool:
        """Whether the kind's CRD is being deleted. That makes all its objects terminate, and is no order to act."""
        definition = await self.definition(resource)
        return definition is not None and "deletionTimestamp" in definition["metadata"]

    async def retry(self, read: Callable[[], Awaitable[T]]) -> T:
        """Repeats a read until it succeeds. The informers report the outage meanwhile."""
        delay = 0.1
        while True:
            try:
                return await read()
            except KubeError:
                await anyio.sleep(delay := min(delay * 2, 5))

    def report_invalid(self, obj: Object, error: Exception) -> None:
        self._recorder.warning(Subject.of(obj), "InvalidObject", str(error))
