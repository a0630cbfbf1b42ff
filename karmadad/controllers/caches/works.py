"""The Works stored on the host, by the binding that they come from, and the writes that change them."""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from msgspec.structs import replace

from karmadad.api import conditions, names, wellknown
from karmadad.api.binding import Binding
from karmadad.api.meta import InvalidObject, decode, to_object
from karmadad.api.objects import Object, dig
from karmadad.api.work import WORK, Work, WorkStatus
from karmadad.controllers.host import HostApi, HostInformer
from karmadad.core import trimming, works
from karmadad.core.bindings import footprint
from karmadad.errors import KarmadadError
from karmadad.kube.errors import KubeError, Unreachable
from karmadad.runtime.controller import Cache, Start
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.informer import Informer, SharingDecoder
from karmadad.runtime.queue import Priority, TryAgain
from karmadad.runtime.store import Handler
from karmadad.runtime.tasks import run_all
from karmadad.util.index import Index
from karmadad.util.sharing import share

_FETCHES_AT_ONCE = 4  # each more would open a connection, which takes longer than several reads


class Works(Cache):
    """Every Work on the host, or for an agent those in one namespace."""

    needed_by = Start.SYNCED  # by far the largest list, and an edit can do without it

    def __init__(self, host: HostApi, recorder: Recorder, namespace: str = "") -> None:
        self.informer: HostInformer[Work] = host.informer_with(WORK, self._decode_sharing, namespace=namespace)
        self._host = host
        self._recorder = recorder
        self._fetching = anyio.Semaphore(_FETCHES_AT_ONCE)
        self._by_binding = Index[tuple[str, str], tuple[str, str]]()
        self._handwritten = Index[str, str]()
        self._unanswered: set[tuple[str, str]] = set()  # the host may have a write of these that the cache lacks
        self._saving: dict[tuple[str, str], Work] = {}
        self._decode_unknown = SharingDecoder(_decode)
        self.informer.subscribe(self._work_changed)

    def informers(self) -> Iterable[Informer[Any]]:
        return [self.informer]

    def subscribe(self, handler: Handler[Work]) -> None:
        self.informer.subscribe(handler)

    def get(self, cluster: str, name: str) -> Work | None:
        return self.informer.get(names.execution_namespace(cluster), name)

    def handwritten(self, cluster: str) -> Set[str]:
        """The names of the cluster's Works that a user wrote."""
        return self._handwritten[cluster]

    def on_cluster(self, cluster: str) -> Iterable[Work] | None:
        """None until the cache has loaded."""
        namespace = names.execution_namespace(cluster)
        there = (work for work in self.informer.values() if work.metadata.namespace == namespace)
        return there if self.informer.synced.is_set() else None

    def of_binding(self, binding: Binding) -> dict[str, Work]:
        """By cluster."""
        addresses = self._by_binding[binding.metadata.namespace, binding.metadata.name]
        return {cluster: work for cluster, name in addresses if (work := self.get(cluster, name))}

    def covers(self, binding: Binding) -> bool:
        """Whether the cache is enough to act on the binding, as it can be before the first list has ended.

        That takes an applied Work in each of its clusters. A copy that was refused may belong to a Work not yet seen.
        """
        if self.informer.synced.is_set():
            return True
        known = self.of_binding(binding).items()
        applied = {cluster for cluster, work in known if works.outcome(work, work.status) is works.Outcome.APPLIED}
        return applied >= footprint(binding.spec)

    async def fetch(self, binding: Binding) -> None:
        """Returns once the cache `covers` the binding. Its Works are read by name, and the list tells the rest."""

        async def read(cluster: str) -> None:
            with suppress(KarmadadError):
                async with self._fetching:
                    self.informer.record(await self._host.client.get(WORK, names.execution_namespace(cluster), name))

        if not self.covers(binding):
            name, unknown = names.work_name(binding.spec.resource.ref), footprint(binding.spec)
            await run_all(*(partial(read, cluster) for cluster in unknown.difference(self.of_binding(binding))))
        if not self.covers(binding):
            await self.informer.synced.wait()

    def is_stored(self, work: Work) -> bool:
        stored = self.informer.get(work.metadata.namespace, work.metadata.name)
        return stored is not None and not stored.metadata.deletion_timestamp and _merged(stored, work) == stored

    async def save(self, work: Work) -> Work:
        """Stores a binding's Work, unless it is stored already."""
        address = work.metadata.namespace, work.metadata.name
        if address in self._unanswered:
            if live := await self._host.client.find(WORK, *address):
                self.informer.record(live)
            self._unanswered.discard(address)
        self._saving[address] = work
        try:
            return await self._save(work, self.informer.get(*address))
        except Unreachable:
            self._unanswered.add(address)
            raise
        finally:
            self._saving.pop(address, None)

    async def _save(self, work: Work, stored: Work | None) -> Work:
        if stored is None:
            return self.informer.record(await self._host.client.create(WORK, to_object(work)))
        if stored.metadata.deletion_timestamp:
            await self.remove_finalizer(stored)
            raise TryAgain(f"Work {work.metadata.name} was being deleted, and is to be made again")
        merged = _merged(stored, work)
        if merged == stored:
            return stored
        if works.removal_of(stored) and not works.removal_of(work) and stored.status.applied_hash:
            # The removal may be half done, so a report from before it must not pass for the answer to this Work.
            cleared = replace(stored.status, applied_hash="")
            merged = _merged(await self._host.save_status(self.informer, stored.metadata, cleared), work)
        return self.informer.record(await self._host.client.replace(WORK, to_object(merged)))

    async def save_status(self, stored: Work, status: WorkStatus) -> None:
        if status == stored.status or (status := trimming.fit_work_status(stored, status)) == stored.status:
            return
        address = stored.metadata.namespace, stored.metadata.name
        self._saving[address] = replace(stored, status=status)
        try:
            await self._host.save_status(self.informer, stored.metadata, status)
        finally:
            self._saving.pop(address, None)
        before, after = (conditions.find(each.conditions, conditions.APPLIED) for each in (stored.status, status))
        if after is None or (before and (before.status, before.message) == (after.status, after.message)):
            return
        subject, cluster = Subject.of_model(WORK, stored.metadata), names.cluster_of(stored.metadata.namespace)
        if after.status == "True":
            self._recorder.normal(subject, "SyncSucceed", f"Applied to cluster {cluster}")
        else:
            self._recorder.warning(subject, "SyncFailed", f"Not applied to cluster {cluster}: {after.message}")

    async def delete(self, stored: Work) -> None:
        """A failure does not count if the watch has shown the Work go, since no later event would prompt a retry."""
        try:
            if terminating := await self._host.delete(self.informer, stored.metadata):
                await self.remove_finalizer(terminating)
        except KubeError:
            if self.informer.get(stored.metadata.namespace, stored.metadata.name):
                raise

    async def remove_finalizer(self, stored: Work) -> None:
        await self._host.remove_finalizers(self.informer, stored.metadata, [wellknown.WORK_FINALIZER])

    def _decode_sharing(self, obj: Object) -> Work:
        """A stored Work is mostly what was sent and what was reported, which are in memory already."""
        address = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
        known = self._saving.get(address) or self.informer.get(*address)
        if known is None:
            return self._decode_unknown(obj)
        work = _decode(obj)
        return Work(
            metadata=share(work.metadata, known.metadata),
            spec=known.spec if known.spec == work.spec else work.spec,
            status=known.status if known.status == work.status else work.status,
        )

    def _work_changed(self, old: Work | None, new: Work | None, _: Priority) -> None:
        work = new or old
        if old and new and (owner := works.binding_of(new)) and owner == works.binding_of(old):
            return
        if work and (cluster := names.cluster_of(work.metadata.namespace)):
            before, after = ([owner] if each and (owner := works.binding_of(each)) else [] for each in (old, new))
            self._by_binding.move((cluster, work.metadata.name), before, after)
            self._handwritten.move(work.metadata.name, [cluster], [cluster] if new and not after else [])


def _decode(obj: Object) -> Work:
    for ordinal, manifest in enumerate(dig(obj, "spec", "workload", "manifests", default=())):
        for path in (("apiVersion",), ("kind",), ("metadata", "name")):
            if not isinstance(value := dig(manifest, *path), str) or not value:
                raise InvalidObject(f"spec.workload.manifests[{ordinal}] has no {'.'.join(path)}")
    return decode(obj, Work)


def _merged(stored: Work, wanted: Work) -> Work:
    """The wanted Work, with the marks that others have put on the stored one.

    A binding's Work needs no finalizer or owner, since the binding alone says when its copy goes.
    """
    metadata = replace(
        stored.metadata,
        labels=_others(stored.metadata.labels) | wanted.metadata.labels,
        annotations=_others(stored.metadata.annotations) | wanted.metadata.annotations,
        finalizers=[each for each in stored.metadata.finalizers if each != wellknown.WORK_FINALIZER],
        owner_references=[],
    )
    return replace(stored, metadata=metadata, spec=wanted.spec)


def _others(values: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in values.items()
        if not ("karmada.io/" in key or key.startswith(wellknown.OWN_PREFIX))
    }
