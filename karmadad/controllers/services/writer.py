"""Writes a member's copies of other members' slices, and finds those that an earlier process has left."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import anyio

from karmadad.api.endpoints import (
    COPIERS,
    ENDPOINT_SLICE,
    MANAGED_BY,
    EndpointOffer,
    EndpointOrder,
    EndpointReceipt,
    ServiceKey,
)
from karmadad.api.meta import to_object
from karmadad.api.objects import Object
from karmadad.config import Config
from karmadad.controllers.members.running import Members
from karmadad.controllers.services.local import LocalEndpoints
from karmadad.core.services.slices import SliceWrites, keeps_copies, slice_writes, why_no_copies, why_unusable
from karmadad.core.services.status import with_findings
from karmadad.kube.errors import ApiError, Conflict, Forbidden, NotFound, one_line, refuses_object
from karmadad.member.endpoints import MemberEndpoints
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Watch, handled_by, on_signal
from karmadad.runtime.manager import Manager
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority

_UNDECIDED_RETRY = 2.0  # seconds between looks at copies whose Service may yet turn out to be shared
_FIRST_REPAIR_DELAY = 0.2
_FIGHT = 3  # repairs in a row, from which the receipt says so


class _LastWrite(NamedTuple):
    """When a member's copies were last written, and for what."""

    time: float
    inputs: object
    repairs: int  # how many writes in a row had the same inputs


@dataclass
class EndpointWriter(Controller[tuple[str, ServiceKey]]):
    """Carries out one member's order for one Service. It shares no queue with the member's workloads."""

    name = "endpoint-writer"

    local: LocalEndpoints
    config: Config
    metrics: Metrics
    clock: Clock

    def __post_init__(self) -> None:
        self._written: dict[tuple[str, ServiceKey], _LastWrite] = {}

    def watches(self) -> Iterable[Watch[tuple[str, ServiceKey]]]:
        yield on_signal(self.local.ordered, lambda cluster, key: [(cluster, key)])
        yield on_signal(self.local.changed, lambda cluster, key: [(cluster, key)])

    def lane(self, key: tuple[str, ServiceKey]) -> Hashable:
        return key[0]

    async def reconcile(self, key: tuple[str, ServiceKey], priority: Priority) -> Result:
        cluster, shared = key
        watched, order = self.local.get(cluster), self.local.order(cluster, shared)
        if watched is None or (order is None and not watched.copies(shared)):
            self._written.pop(key, None)
            return Result.done()
        if not (watched.is_listed and watched.member.health.readiness.ready) or watched.member.executor.paused:
            return Result.done()
        if order is None and not self.local.is_unwanted(cluster, shared):
            return Result.requeue_after(_UNDECIDED_RETRY, Priority.BACKLOG)
        is_kept = keeps_copies(shared, order, watched.services.get(shared.namespace, shared.consumed.name))
        order = order or EndpointOrder(**shared._asdict())
        delay = 0.0 if is_kept else await self._sync_copies(watched, order)
        await self._sync_export(watched, order)
        return Result.requeue_after(delay) if delay else Result.done()

    async def _sync_copies(self, watched: MemberEndpoints, order: EndpointOrder) -> float:
        """Returns the seconds for which the writes have to wait, if they do."""
        key, address = order.key, (watched.member.name, order.key)
        service = watched.services.get(key.namespace, key.consumed.name)
        has_ready_pod = order.prefer_local and any(each.ready for each in watched.own_slices(key))

        def is_taken(name: str) -> bool:
            return watched.slices.get(key.namespace, name) is not None

        writes = slice_writes(
            order, service, watched.copies(key), is_taken, self.config.fleet, has_ready_pod=has_ready_pod
        )
        refusal = None
        if writes.saved or writes.deleted:
            inputs, last, now = (order, service, has_ready_pod), self._written.get(address), anyio.current_time()
            repairs = last.repairs + 1 if last and self._is_repair(last, inputs) else 0
            if last and (wait := last.time + self._pause(repairs) - now) > 0:
                if repairs >= _FIGHT:
                    self._note(watched, order, "something in it keeps changing the copied slices", is_done=False)
                return wait
            refusal = await self._write(watched, writes)
            self._written[address] = _LastWrite(now, inputs, 0 if refusal else repairs)
        if refusal:
            self._note(watched, order, f"it refuses a slice: {one_line(str(refusal), 200)}", is_done=False)
            raise refusal
        taken = f"the name of the slice {writes.blocked[0]} is taken" if writes.blocked else ""
        self._note(watched, order, why_no_copies(key, service) or taken or why_unusable(order, service), is_done=True)
        return 0.0

    def _is_repair(self, last: _LastWrite, inputs: object) -> bool:
        return last.inputs == inputs and anyio.current_time() - last.time < 2 * self.config.timers.max_backoff

    def _pause(self, repairs: int) -> float:
        """A first change goes at once, and those that follow it go together. Rule 17: repairs slow down."""
        damped = min(_FIRST_REPAIR_DELAY * 2.0 ** min(repairs, 20), self.config.timers.max_backoff) if repairs else 0
        return max(self.config.services.min_interval, damped)

    async def _write(self, watched: MemberEndpoints, writes: SliceWrites) -> ApiError | None:
        """Returns a refusal. One provider's bad slice holds up neither another's nor a withdrawal."""
        member, refusal = watched.member, None
        count = self.metrics.services.slice_writes.labels(member.name).inc
        await member.identity.confirm()
        for manifest in writes.saved:
            try:
                await self._save(watched, manifest)
                count()
            except ApiError as error:
                if not refuses_object(error):
                    raise
                refusal = error
        for each in writes.deleted:
            address = each.namespace, each.content.name
            await member.client.delete(ENDPOINT_SLICE, *address, uid=each.uid, resource_version=each.version)
            watched.slices.forget(*address, each.uid)
            count()
        return refusal

    async def _save(self, watched: MemberEndpoints, manifest: Object) -> None:
        """Neither a create nor an update of a known version can take over a slice that has become another's."""
        client = watched.member.client
        write = client.replace if "resourceVersion" in manifest["metadata"] else client.create
        watched.slices.record(await write(ENDPOINT_SLICE, manifest))

    def _note(self, watched: MemberEndpoints, order: EndpointOrder, problem: str, *, is_done: bool) -> None:
        key = order.key
        receipt = EndpointReceipt(
            revision=order.revision if is_done else "",
            has_service=not why_no_copies(key, watched.services.get(key.namespace, key.consumed.name)),
            ready=EndpointOffer(slices=[each.content for each in watched.copies(key)]).ready,
            problem=problem,
        )
        if order.consumes:
            self.local.note_receipt(watched.member.name, key, receipt)

    async def _sync_export(self, watched: MemberEndpoints, order: EndpointOrder) -> None:
        exports = watched.exports
        export = exports.get(order.namespace, order.name) if exports and order.export_conditions else None
        if exports is None or export is None or not export.takes_status:
            return
        wanted = with_findings(export.conditions, order.export_conditions, self.clock.now())
        if wanted != export.conditions:
            # Later versions of the CRD require a message, even an empty one.
            status = {"conditions": [{"message": "", **to_object(each)} for each in wanted]}
            patch = {"metadata": {"resourceVersion": export.version}, "status": status}
            await watched.member.identity.confirm()
            with suppress(Conflict, NotFound):  # the watch will tell of what has changed
                address = exports.resource, order.namespace, order.name
                exports.record(await watched.member.client.patch(*address, patch, subresource="status", strict=True))


@dataclass
class LeftoverFinder(Controller[str]):
    """Asks each member, at the start and at each resync, whether it has copies. If so, it is watched."""

    name = "endpoint-leftovers"

    local: LocalEndpoints
    members: Members
    manager: Manager

    def __post_init__(self) -> None:
        self._asked: set[str] = set()

    def watches(self) -> Iterable[Watch[str]]:
        yield handled_by(self.manager.resynced.connect, self._asked.clear)
        yield handled_by(self.members.stopped.connect, self._asked.discard)
        yield on_signal(self.members.probed, self._if_unasked, priority=Priority.BACKLOG)
        yield on_signal(self.members.discovered, lambda each: self._if_unasked(each.name), priority=Priority.BACKLOG)

    def lane(self, key: str) -> Hashable:
        return key

    def _if_unasked(self, name: str) -> list[str]:
        member = self.members.get(name)
        if member is None or name in self._asked or self.local.get(name) or not member.health.answering:
            return []
        return [name] if member.discovery.preferred(ENDPOINT_SLICE.group_kind) else []

    async def reconcile(self, key: str, priority: Priority) -> Result:
        if self._if_unasked(key) and (member := self.members.get(key)):
            copies = f"{MANAGED_BY} in ({','.join(COPIERS.values())})"
            with suppress(Forbidden, NotFound):
                if await member.client.list(ENDPOINT_SLICE, labels=copies, metadata_only=True, limit=1):
                    self.local.watch(key)
            self._asked.add(key)
        return Result.done()
