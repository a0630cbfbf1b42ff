"""Installs karmadad's CRDs and admission policies, and puts them back if the host loses them."""

from collections.abc import Iterable
from dataclasses import dataclass

import anyio

from karmadad.api import admission, crds, names, resources, wellknown
from karmadad.api.cluster import CLUSTER
from karmadad.api.kinds import declared_kinds
from karmadad.api.objects import Object, Resource, annotations_of
from karmadad.config import Config
from karmadad.controllers.host import HostApi
from karmadad.kube.errors import Forbidden
from karmadad.runtime.controller import Cache, Controller, Result, Start, Watch, on_change, on_start
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import Job

_CLUSTER_CRD = f"{CLUSTER.plural}.{CLUSTER.group}"
_KEY = "installation"  # the only key, as everything is installed together
_log = get_logger(__name__)


class HostDiscovery(Cache):
    """Follows which kinds the host serves. It counts as loaded once those that karmadad cannot do without are."""

    needed_by = Start.INSTALLED

    def __init__(self, host: HostApi, config: Config) -> None:
        self._discovery = host.discovery
        self._interval = config.timers.discovery

    async def run(self) -> None:
        await self._discovery.run(self._interval)

    async def wait_until_synced(self) -> None:
        changed = anyio.Event()
        self._discovery.subscribe(lambda: changed.set())
        wanted = [kind.resource for kind in declared_kinds() if not kind.needed_for]
        while not all(self._discovery.resource(each.api_version, each.kind) for each in wanted):
            await changed.wait()
            changed = anyio.Event()


@dataclass
class Installer(Controller[str]):
    """Brings the host's definitions up to this version's. Those of a newer karmadad are left alone."""

    name = "installer"
    start = Start.AT_ONCE

    host: HostApi

    def __post_init__(self) -> None:
        self._ours = {kind.crd_name for kind in declared_kinds()}
        self._optional = {kind.crd_name for kind in declared_kinds() if kind.needed_for}
        self._standard = {kind.crd_name for kind in declared_kinds() if kind.is_standard}
        self._definitions = Informer(self.host.client, resources.CRD, as_object, metadata_only=True)

    def watches(self) -> Iterable[Watch[str]]:
        yield on_start(lambda: [_KEY])
        yield on_change(self._definitions, lambda _: [_KEY], when=self._is_ours_deleted)

    def background(self) -> Iterable[Job]:
        return [self._definitions.run]

    def _is_ours_deleted(self, old: Object | None, new: Object | None) -> bool:
        return old is not None and new is None and old["metadata"]["name"] in self._ours

    async def reconcile(self, key: str, priority: Priority) -> Result:
        await self._definitions.synced.wait()
        discovery = self.host.discovery
        # They are made here and not kept, as they are large and are seldom needed again.
        wanted = {definition["metadata"]["name"]: crds.hashed(definition) for definition in crds.definitions()}
        # Nothing waits for the optional kinds, so they go first, to be served by the time that the others are.
        for name in sorted(wanted, key=lambda name: name not in self._optional):
            present = self._definitions.get("", name)
            if name == _CLUSTER_CRD and present is None and await self._clusters_are_aggregated():
                continue
            await self._ensure(resources.CRD, wanted[name], present)
        for name in (names.SYSTEM_NAMESPACE, names.CLUSTER_NAMESPACE):
            if not await self.host.client.find(resources.NAMESPACE, "", name):
                metadata = {"name": name, "labels": {wellknown.SYSTEM: "true"}}
                await self.host.client.create(resources.NAMESPACE, {"metadata": metadata})
        for policy in map(crds.hashed, admission.policies()):
            resource = await discovery.resolve(policy["apiVersion"], policy["kind"])
            if resource is None:
                _log.warning("the host is older than Kubernetes 1.30, so deletion protection is not enforced")
                break
            await self._ensure(resource, policy, await self.host.client.find(resource, "", policy["metadata"]["name"]))
        return Result.done()

    async def _clusters_are_aggregated(self) -> bool:
        """Karmada serves Clusters from an API server of its own, which a CRD would only be hidden behind."""
        name = f"{CLUSTER.version}.{CLUSTER.group}"
        service = await self.host.client.find(resources.API_SERVICE, "", name)
        return service is not None and bool(service["spec"].get("service"))

    async def _ensure(self, resource: Resource, wanted: Object, present: Object | None) -> None:
        name = wanted["metadata"]["name"]
        if present is None:
            try:
                await self.host.client.create(resource, wanted)
                _log.info("installed", kind=resource.kind, name=name)
            except Forbidden as error:
                if name not in self._optional:
                    raise
                _log.warning("not allowed to install; going on without", kind=resource.kind, name=name, error=error)
            return
        if name in self._standard and not crds.version_of(present):
            return  # somebody else installed it
        # An older schema would have the API server drop the newer fields from every object that is written.
        if crds.version_of(present) > crds.VERSION:
            _log.warning("a newer karmadad installed it; using it as it is", kind=resource.kind, name=name)
            return
        current = annotations_of(wanted).items() <= annotations_of(present).items()
        if current or "deletionTimestamp" in present["metadata"]:
            return
        # Replaced whole: an apply would keep parts of Karmada's definition, such as its conversion webhook.
        annotations = annotations_of(present) | annotations_of(wanted)
        metadata = {**as_object(present)["metadata"], "annotations": annotations}
        try:
            await self.host.client.replace(resource, {**wanted, "metadata": metadata})
            _log.info("updated", kind=resource.kind, name=name)
        except Forbidden as error:
            _log.warning("not allowed to update; using it as it is", kind=resource.kind, name=name, error=error)
