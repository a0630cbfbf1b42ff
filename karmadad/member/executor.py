"""Keeps one member's objects as its Works say.

Its only input is Works. The daemon hands them over in memory, an agent watches them on the host, and `push` renders
them from files. Its only output is their statuses.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice

import anyio
import msgspec
from msgspec.structs import replace

from karmadad.api.objects import GroupKind, Ref
from karmadad.api.work import Work, WorkStatus, unpack
from karmadad.config import Config
from karmadad.core import works
from karmadad.core.apply.contests import Contests
from karmadad.core.apply.ownership import NAMESPACE
from karmadad.interpret.chain import Interpreters
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import KubeError
from karmadad.member.applier import Applier, ExecutionResult
from karmadad.member.capacity import Capacity
from karmadad.member.identity import Identity
from karmadad.member.objects import ManagedObjects
from karmadad.member.pruner import Pruner
from karmadad.member.remover import OtherUsers, Remover
from karmadad.member.stagger import Stagger
from karmadad.runtime import tracing
from karmadad.runtime.clock import Clock
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.runtime.tasks import run_all
from karmadad.util.index import Index
from karmadad.util.sharing import share

STALLED_AFTER = 2.0  # without finishing a Work. Nothing waits for a stalled executor.
PATIENCE = 10.0  # with a failure that should pass, before it goes into the Work's status
_REREADS = 4  # of unhealthy objects, after each probe


class _WorkEntry(msgspec.Struct, gc=False):
    """A Work that the executor looks after, and how its tries have gone."""

    work: Work
    refs: tuple[Ref, ...]
    status: WorkStatus
    changed_at: float | None  # when the change that the Work carries was first seen; None once it has been tried
    trace: tracing.Parent  # of that change
    submitted_at: float
    unpruned: Sequence[Ref]  # what a user has dropped from the Work, even before any status listed it
    tried: bool = False
    failing: bool = False
    failing_since: float = math.inf


class Executor:
    """Applies and removes one member's Works from a queue, and again whenever their objects change."""

    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        identity: Identity,
        interpreters: Interpreters,
        config: Config,
        metrics: Metrics,
        clock: Clock,
        *,
        fleet: str,
        pods: Capacity,
        stagger: Stagger,
        on_status: Callable[[Work], None],
        namespace: str = "",
        other_users: OtherUsers | None = None,
    ) -> None:
        self.objects = ManagedObjects(client, stagger, self._object_changed, namespace)
        self.queue = WorkQueue[str](
            f"member-{client.name}",
            metrics,
            workers=config.concurrency.member,
            lane=self._kind_of,
            prioritized=config.gates.controller_priority_queue,
            max_backoff=config.timers.max_backoff,
            random=client.random,
        )
        self.queue.pause()
        self.paused = False
        self._enabled = False
        self._cluster = client.name
        self._discovery = discovery
        self._identity = identity
        self._metrics = metrics
        self._on_status = on_status
        self._entries: dict[str, _WorkEntry] = {}
        self._holders = Index[Ref, str]()
        self._unhealthy: dict[str, None] = {}  # the Works with an unhealthy object, in the order of their turns
        self._recheck = anyio.Event()
        self._progressed_at = 0.0
        self._last_status = WorkStatus()  # the next is much like it
        self._contests = Contests(config.timers.max_backoff)
        self.applier = Applier(
            client,
            discovery,
            self.objects,
            pods,
            interpreters,
            metrics,
            clock,
            fleet,
            self._contests,
            self._is_applied_by,
            other_users,
        )
        self.pruner = Pruner(Remover(client, discovery, metrics, fleet, other_users), clock, self._is_wanted)
        discovery.subscribe(self._kinds_changed)

    async def run(self) -> None:
        await run_all(self.objects.run, self._reread_unhealthy, lambda: self.queue.run(self._execute))

    def submit(
        self, work: Work, priority: Priority, *, stored: WorkStatus | None = None, changed_at: float | None = None
    ) -> None:
        """Takes a Work in place of any of its name. `stored` is what an earlier process last reported about it."""
        name = work.metadata.name
        old = self._entries.get(name)
        if old and not works.binding_of(work) and old.work.metadata.uid != work.metadata.uid:
            self.forget(name)  # another Work had the name, and what it held was not dropped from this one
            old = None
        if old and works.asks_the_same(old.work, work):
            return
        refs = works.refs_of(work)
        self._holders.move(name, old.refs if old else (), refs)
        status = old.status if old else stored or WorkStatus()
        if old and (works.removal_of(old.work) != works.removal_of(work) or works.awaits_replacement(old.work)):
            # The other order may be half done, so an answer from before it no longer holds.
            status = replace(status, applied_hash="")
        unpruned = works.dropped_from(work, status, (*old.unpruned, *old.refs) if old else ())
        self._entries[name] = _WorkEntry(
            work, refs, status, changed_at, tracing.current(), anyio.current_time(), unpruned
        )
        if not self.queue.busy:
            self._progressed_at = anyio.current_time()
        self.queue.add(name, priority)

    def forget(self, name: str) -> None:
        """Stops looking after a Work. Its objects stay as they are."""
        if entry := self._entries.pop(name, None):
            self._holders.move(name, entry.refs, ())
            self._contests.forget(name)
            self._unhealthy.pop(name, None)

    def status(self, name: str) -> WorkStatus | None:
        entry = self._entries.get(name)
        return entry.status if entry else None

    @property
    def progressing(self) -> bool:
        return self._enabled and anyio.current_time() - self._progressed_at < STALLED_AFTER

    def has_tried(self, name: str) -> bool:
        """Whether the Work's status is this process's own finding, about the Work as it is now."""
        return name in self._entries and self._entries[name].tried

    def will_report(self, name: str) -> bool:
        """Whether the Work's status is about to change, so that it is not yet worth writing down."""
        return name in self._entries and not self.has_tried(name) and self.progressing

    def enable(self, enabled: bool) -> None:
        """Works wait while the executor is disabled, as it is at first and whenever its member is not ready."""
        if enabled == self._enabled:
            return
        self._enabled, self._progressed_at = enabled, anyio.current_time()
        if enabled:
            self.queue.resume()
            self.retry()
        else:
            self.queue.pause()

    def pause(self, paused: bool) -> None:
        """While paused, nothing is written and status keeps flowing."""
        if paused != self.paused:
            self.paused = paused
            if not paused:
                self._revisit(self._entries, Priority.BACKLOG)

    def retry(self) -> None:
        """Cuts short the back-off of every Work that has failed."""
        self._revisit([name for name, entry in self._entries.items() if entry.failing], Priority.BACKLOG)

    def reinterpret(self, affects: Callable[[str, str], bool]) -> None:
        """Looks again at the Works that hold a kind whose interpreter has changed."""
        for name, entry in self._entries.items():
            manifests = map(unpack, entry.work.spec.workload.manifests)
            if any(affects(manifest["apiVersion"], manifest["kind"]) for manifest in manifests):
                self.queue.add(name, Priority.BACKLOG)

    def explain_again(self, namespace: str) -> None:
        """Pods in the namespace have got into or out of trouble, which may be why some workload there is unhealthy."""
        for name in self._unhealthy:
            if any(ref.namespace == namespace for ref in _unhealthy_in(self._entries[name].status)):
                self.queue.add(name, Priority.BACKLOG)

    def recheck_unhealthy(self) -> None:
        """Reads a few unhealthy objects afresh. A workload is moved for being unhealthy, so that must not be stale."""
        if self._unhealthy:
            self._recheck.set()

    def resync(self) -> None:
        """Catches what the watches missed, and stops watching kinds that are no longer in use."""
        held = self._holders.keys()
        in_use = {(ref.group, ref.kind) for ref in held}
        self.objects.keep_only(lambda resource, count: count > 0 or resource.group_kind in in_use)
        self.objects.relist()
        self.queue.spot_check(self._entries)
        # A namespace that was already there is not marked as managed, so no list or watch would tell of its deletion.
        for ref in held:
            if (ref.group, ref.kind) == NAMESPACE:
                self._revisit(self._holders[ref], Priority.RESYNC)

    def strays(self) -> set[Ref]:
        """This fleet's objects, among the watched kinds, that no Work holds."""
        fleet, held = self.applier.fleet, self._holders.keys()
        return {each.ref for each in self.objects if each.fleet == fleet and each.ref not in held}

    async def _execute(self, name: str, priority: Priority) -> None:
        entry = self._entries.get(name)
        if entry is None:
            return
        removal = works.removal_of(entry.work)
        if removal and (self.paused or works.outcome(entry.work, entry.status) is works.Outcome.REMOVED):
            entry.tried = True
            return
        began = anyio.current_time()
        entry.failing, entry.failing_since = True, entry.failing_since if entry.failing else began
        patient = began - entry.failing_since < PATIENCE
        try:
            with tracing.span("remove" if removal else "apply", entry.trace, cluster=self._cluster, work=name):
                await self._identity.confirm()
                result = await self._apply_or_remove(entry, patient=patient, is_live=priority is Priority.LIVE)
                if removal:  # only writes are guarded, and another cluster would say too that the copy is gone
                    await self._identity.confirm()
            entry.failing = result.retry is not None
        finally:
            outcome = "error" if entry.failing else "success"
            self._metrics.work_sync_workload_duration.labels(outcome).observe(anyio.current_time() - began)
        self._progressed_at = anyio.current_time()
        if entry.changed_at and not entry.failing and result.status.applied_hash != entry.status.applied_hash:
            self._metrics.propagation_latency.observe(self._progressed_at - entry.changed_at)
        is_new = not entry.tried or result.status != entry.status
        entry.tried, entry.changed_at, entry.trace = True, None, None
        entry.unpruned = result.unpruned
        # A newer Work may have taken the entry's place meanwhile, and inherits what was learnt.
        if current := self._entries.get(name):
            if result.status != current.status:  # an equal one may be shared with the stored Work
                current.status = self._last_status = share(result.status, self._last_status)
            if _unhealthy_in(result.status) and not removal:
                self._unhealthy[name] = None
            else:
                self._unhealthy.pop(name, None)
            if is_new:
                self._on_status(current.work)
        if result.again_after < math.inf:
            self.queue.add_after(name, result.again_after, Priority.BACKLOG)
        if result.retry:
            raise result.retry

    async def _apply_or_remove(self, entry: _WorkEntry, *, patient: bool, is_live: bool) -> ExecutionResult:
        work, old, dropped = entry.work, entry.status, entry.unpruned
        age = anyio.current_time() - entry.submitted_at
        removal = works.removal_of(work)
        self.objects.expect_removal((*entry.refs, *dropped) if removal else dropped)
        if removal:
            self._contests.forget(work.metadata.name)
            return await self.pruner.remove(work, old, removal, dropped, age=age, patience=self._contests.longest)
        result = await self.applier.apply(work, old, paused=self.paused, patient=patient, is_live=is_live)
        if not dropped:
            return result
        for ref in dropped:  # a Work that the manifest has moved to may be backing off from a refusal
            self._revisit(self._holders[ref], Priority.LIVE)
        return await self.pruner.prune(work, old, result, dropped, paused=self.paused, age=age)

    async def _reread_unhealthy(self) -> None:
        while True:
            await self._recheck.wait()
            self._recheck = anyio.Event()
            refs = []
            for name in list(islice(self._unhealthy, _REREADS)):
                self._unhealthy[name] = self._unhealthy.pop(name)
                refs += _unhealthy_in(self._entries[name].status)
            for ref in refs:
                with suppress(KubeError):  # the probes report a member that cannot be read
                    await self.objects.reread(ref)

    def _kind_of(self, name: str) -> GroupKind | None:
        """Each kind has its own lane, so one whose webhook is slow holds up no other."""
        entry = self._entries.get(name)
        return entry.refs[0].group_kind if entry and entry.refs else None

    def _is_applied_by(self, name: str, ref: Ref) -> bool:
        return name in self._holders[ref] and works.removal_of(self._entries[name].work) is None

    def _is_wanted(self, ref: Ref) -> bool:
        return any(self._is_applied_by(name, ref) for name in self._holders[ref])

    def _object_changed(self, ref: Ref) -> None:
        for name in self._holders[ref]:
            self.queue.add_after(name, self._contests.delay(name, ref))

    def _kinds_changed(self) -> None:
        self.objects.keep_only(lambda each, _: self._discovery.resource(each.api_version, each.kind) == each)
        self.retry()

    def _revisit(self, names: Iterable[str], priority: Priority) -> None:
        for name in names:
            self.queue.add(name, priority)


def _unhealthy_in(status: WorkStatus) -> list[Ref]:
    return [works.ref_of(each) for each in status.manifest_statuses if each.health == "Unhealthy"]
