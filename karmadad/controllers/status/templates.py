"""Gives a template the status that its copies add up to, unless the host's own controllers write it."""

from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from karmadad.api.binding import AggregatedStatusItem, Binding
from karmadad.api.objects import GroupKind, Object, Resource
from karmadad.api.resources import NODE
from karmadad.controllers.caches.bindings import template_of
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.core.completion import keeps_result
from karmadad.core.rollout.progress import read_progress
from karmadad.core.status import as_unfinished
from karmadad.core.trimming import fit_template_status
from karmadad.interpret.aggregation import template_status
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import InterpreterError
from karmadad.kube import wire
from karmadad.kube.errors import Forbidden, Invalid, NotFound
from karmadad.runtime.controller import Cache, Start
from karmadad.runtime.events import Recorder
from karmadad.runtime.logs import get_logger

_REPLICA_SET = Resource("apps", "v1", "ReplicaSet", "replicasets", True)
_JOB = GroupKind("batch", "Job")
_SUCCESS_CRITERIA = "SuccessCriteriaMet"
_log = get_logger(__name__)


@dataclass
class TemplateStatuses(Cache):
    """Writes each template's status, when it differs from what is stored."""

    needed_by = Start.SYNCED

    templates: Templates
    interpreters: Interpreters
    host: HostApi
    recorder: Recorder

    def __post_init__(self) -> None:
        self.host_runs_workloads = False
        self._host_version = ""  # read when a Job first succeeds
        self._inspected = anyio.Event()
        self._resync_due = anyio.Event()

    async def run(self) -> None:
        while True:
            self._resync_due = anyio.Event()
            await self.host.retry(self._inspect_host)
            self._inspected.set()
            await self._resync_due.wait()

    async def wait_until_synced(self) -> None:
        await self._inspected.wait()

    def resync(self) -> None:
        self._resync_due.set()

    async def _inspect_host(self) -> None:
        """A bare API server has no nodes, and nothing that makes ReplicaSets."""
        self._host_version = ""
        if self.host_runs_workloads:
            return
        try:
            nodes = await self.host.client.list(NODE, metadata_only=True, limit=1)
            replica_sets = await self.host.client.list(_REPLICA_SET, metadata_only=True, limit=20)
        except (Forbidden, NotFound):
            return
        if nodes or any(each["metadata"].get("ownerReferences") for each in replica_sets):
            self.host_runs_workloads = True
            _log.warning("the host runs workloads itself: templates will run there too, and their status is left alone")

    async def update(self, binding: Binding, items: Sequence[AggregatedStatusItem]) -> None:
        key = binding.spec.resource.ref
        template, resource = self.templates.get(key), self.templates.resource(key.group_kind)
        served = self.host.discovery.details(resource) if resource else None
        if self.host_runs_workloads or template is None or served is None or "status" not in served.subresources:
            return
        if template["metadata"]["uid"] != binding.spec.resource.uid:
            return  # made again under the same name, as Helm's hooks are: these copies belong to the old one
        if keeps_result(template, items):
            return
        template = await self.templates.in_version(template, binding.spec.resource.api_version)
        try:
            summed = await template_status(template, binding.spec, items, self.interpreters)
            summed = summed and as_unfinished(summed, template, read_progress(binding.metadata.annotations))
            if summed is not None:
                await self._store(binding, template, await self._acceptable(template, summed))
        except (InterpreterError, Invalid, Forbidden) as error:
            self.recorder.warning(template_of(binding), "AggregateStatusFailed", str(error))
            raise

    async def _acceptable(self, template: Object, status: Object) -> Object:
        """Kubernetes 1.30 refuses the condition that later versions demand of a Job that has succeeded."""
        conditions = status.get("conditions", ()) if GroupKind.of(template) == _JOB else ()
        others = [each for each in conditions if each["type"] != _SUCCESS_CRITERIA]
        if len(others) == len(conditions):
            return status
        if not self._host_version:
            client = self.host.client
            self._host_version = wire.decode(await client.request("GET", "/version"), client.name).get("gitVersion", "")
        return {**status, "conditions": others} if self._host_version.startswith("v1.30.") else status

    async def _store(self, binding: Binding, template: Object, summed: Object) -> None:
        status = fit_template_status(template, summed)
        if status == template.get("status", {}):
            return
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": template["metadata"]["resourceVersion"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        await self.templates.patch(template, patch, subresource="status")
        if status is not summed:
            message = "Its status is too large to store, and was trimmed. The copies on the members have all of it."
            self.recorder.warning(template_of(binding), "StatusTrimmed", message)
