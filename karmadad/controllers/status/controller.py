"""Writes behind: a template's Works, their statuses, its binding's status and its own, each only if it differs."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

from msgspec import structs

from karmadad.api import conditions
from karmadad.api.binding import AggregatedStatusItem, Binding, BindingStatus
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Ref
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings, subject_of, template_of
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.heartbeats import Heartbeats
from karmadad.controllers.caches.works import Works
from karmadad.controllers.members.running import Members
from karmadad.controllers.pacing import Pacing
from karmadad.controllers.role import Role
from karmadad.controllers.status.templates import TemplateStatuses
from karmadad.controllers.tracker import CopyPhase, CopyTracker, TrackedCopy
from karmadad.core import bindings, run_records, status, trimming, works
from karmadad.core.clusters import reachability_changed
from karmadad.core.status import CopyState
from karmadad.core.works import Outcome
from karmadad.interpret.native.conditions import listed
from karmadad.kube.errors import ApiError
from karmadad.member.applier import is_transient
from karmadad.member.executor import STALLED_AFTER
from karmadad.member.member import RunningMember
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Watch, handled_by
from karmadad.runtime.events import Recorder
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import Job, give_way

_MANY_COPIES = 200  # with more, the delay before a status is written grows in proportion


@dataclass
class StatusController(Controller[Ref]):
    """Stores a template's Works, and brings what its members report into the binding and the template."""

    name = "status"

    bindings: Bindings
    works: Works
    clusters: Clusters
    members: Members
    role: Role
    heartbeats: Heartbeats
    tracker: CopyTracker
    template_statuses: TemplateStatuses
    pacing: Pacing
    recorder: Recorder
    metrics: Metrics
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self._backlog: set[Ref] = set()  # queued by a backlog, so their members' first reports are no more urgent

    def watches(self) -> Iterable[Watch[Ref]]:
        yield handled_by(self.tracker.reconciled.connect, self._queue_soon)
        yield handled_by(self.tracker.reported.connect, self._member_reported)
        yield handled_by(self.tracker.work_drifted.connect, self._work_drifted)
        yield handled_by(self.clusters.subscribe, self._cluster_changed)
        yield handled_by(self.members.started.connect, self._count_orphans)

    def background(self) -> Iterable[Job]:
        return [self._watch_for_orphans]

    def lane(self, key: Ref) -> Hashable:
        return key.group_kind

    async def reconcile(self, key: Ref, priority: Priority) -> Result:
        if priority is not Priority.LIVE:
            await self.pacing.turn()
        binding = self.bindings.get(key)
        if binding is None or not self.tracker.is_current(binding):
            self._backlog.discard(key)
            return Result.done()  # propagation is behind, and will queue the key again
        if self._expects_reports(key):
            return Result.requeue_after(STALLED_AFTER / 2)
        self._backlog.discard(key)
        # Taken before any write, so that the statuses speak of exactly the Works that have been stored.
        snapshot = [(copy, self.tracker.state(name, copy)) for name, copy in sorted(self.tracker.copies(key).items())]
        states: list[CopyState] = []
        for copy, state in snapshot:
            await give_way(len(states))
            states.append(await self._store_work(key, binding, copy, state))
        if not binding.metadata.deletion_timestamp:
            await self._store_statuses(key, binding, states)
        return Result.done()

    def _queue_soon(self, key: Ref, priority: Priority) -> None:
        """The delay lets one write carry what several members have to say. A wide binding is dear to write."""
        if self.tracker.is_tracked(key):
            (self._backlog.discard if priority is Priority.LIVE else self._backlog.add)(key)
            width = max(1, len(self.tracker.copies(key)) / _MANY_COPIES)
            self.queue.add_after(key, self.config.timers.status_delay * width, priority)

    def _member_reported(self, key: Ref, _cluster: str) -> None:
        self._queue_soon(key, Priority.BACKLOG if key in self._backlog else Priority.LIVE)

    def _work_drifted(self, key: Ref, cluster: str, priority: Priority) -> None:
        if not self.clusters.is_pull(cluster):  # propagation stores a Pull member's Works
            self._queue_soon(key, priority)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, priority: Priority) -> None:
        if priority is Priority.LIVE and (cluster := new or old) and reachability_changed(old, new):
            for key in self.bindings.on_cluster(cluster.metadata.name):
                self._queue_soon(key, Priority.BACKLOG)

    def _count_orphans(self, member: RunningMember) -> None:
        orphans = self.metrics.orphans.labels(member.name)
        orphans.set_function(lambda: len(member.executor.strays() - self.bindings.on_cluster(member.name)))

    async def _watch_for_orphans(self) -> None:
        """A term ends when the host loses its data, and then no Work says which kinds the members have."""
        for member in self.members.values():
            for resource in self.role.earlier_kinds.get(member.name, ()):
                member.executor.objects.watch(resource)

    async def _store_statuses(self, key: Ref, binding: Binding, states: list[CopyState]) -> None:
        departing = _departing(binding)
        items = [self._item(key, binding, state) for state in states if state.cluster not in departing]
        targets = set(bindings.targets(binding.spec))
        wanted = [item for item in items if item.cluster_name in targets]
        updated = status.binding_status(binding, self.tracker.scheduled(key), items, wanted, self.clock.now())
        updated = status.with_contests(
            updated, [state for state in states if state.cluster in targets], self.clock.now()
        )
        updated = trimming.fit_binding_status(binding, updated)
        if updated != binding.status:
            await self.bindings.save_status(binding, updated)
        self._record_events(key, binding, updated)
        await self.template_statuses.update(binding, wanted)

    def _expects_reports(self, key: Ref) -> bool:
        """Whether a member is about to report, so that a write now would soon be followed by another."""
        recent = self.tracker.age(key) < STALLED_AFTER
        return any(
            recent and not self.clusters.unready_reason(cluster)
            if copy.phase is CopyPhase.WAITING
            else self.tracker.will_report(key, cluster)
            for cluster, copy in self.tracker.copies(key).items()
        )

    async def _store_work(self, key: Ref, binding: Binding, copy: TrackedCopy, state: CopyState) -> CopyState:
        work, cluster, stored = copy.work, state.cluster, self.works
        # The phase is read again, as an operator may have kept the copy since, and its Work then says so.
        if (
            work is None
            or self.tracker.phase(key, cluster) in (None, CopyPhase.REMOVED)
            or self.clusters.has_left(cluster)
        ):
            return state
        if works.removal_of(work):
            await self._finish_removal(key, binding, copy, state)
        elif not self.clusters.is_pull(cluster):
            try:
                await stored.save_status(await stored.save(work), state.status)
            except ApiError as error:
                if is_transient(error) or error.code == 404 or error.has_cause("NamespaceTerminating"):
                    raise
                # Such as a manifest that fits on the member, but not inside a Work.
                self.recorder.warning(template_of(binding), "SyncWorkFailed", f"For cluster {cluster}: {error}")
                self.queue.add_after(key, self.config.timers.max_backoff, Priority.BACKLOG)
                return replace(state, problem=f"the Work cannot be stored: {error}")
        return state

    async def _finish_removal(self, key: Ref, binding: Binding, copy: TrackedCopy, state: CopyState) -> None:
        assert copy.work is not None
        removed = conditions.find(state.status.conditions, works.REMOVED)
        if removed and state.outcome is Outcome.FAILED:
            message = f"Not removed from cluster {state.cluster}: {removed.message}"
            self.recorder.warning(subject_of(binding), "CleanupWorkFailed", message)
        if removed is None or state.outcome is not Outcome.REMOVED:
            return
        is_moving = state.cluster in _departing(binding) and not binding.metadata.deletion_timestamp
        if is_moving and run_records.recorded_run(binding, state.cluster):
            # That record goes first, in this pass. Left behind, it would keep a job that returns from being created.
            self._queue_soon(key, Priority.LIVE)
            return
        with self.tracker.deleting_work(key, state.cluster):
            if stored := self.works.get(state.cluster, copy.work.metadata.name):
                await self.works.delete(stored)
            if removed.reason == works.LEFT:
                self.recorder.warning(template_of(binding), works.LEFT, removed.message)

    def _item(self, key: Ref, binding: Binding, state: CopyState) -> AggregatedStatusItem:
        item = status.item_for(state, self.heartbeats.last(state.cluster) if state.unready_reason else None)
        copy = self.tracker.copies(key).get(state.cluster)
        run = run_records.run_state(binding, state.cluster, copy.work if copy else None, state.status)
        return structs.replace(item, run_state=run) if run else item

    def _record_events(self, key: Ref, binding: Binding, updated: BindingStatus) -> None:
        recorder, template = self.recorder, template_of(binding)
        before, after = (conditions.find(each.conditions, conditions.SCHEDULED) for each in (binding.status, updated))
        moved = self.tracker.take_move(key)
        changed = after is not None and (before is None or before.message != after.message)
        if after and after.status == "False" and changed:
            recorder.warning(template, "ScheduleBindingFailed", after.message)
        elif after and after.status == "True" and (changed or moved):
            shares = ", ".join(f"{target.name}:{target.replicas}" for target in binding.spec.clusters)
            recorder.normal(template, "ScheduleBindingSucceed", f"{after.message} Result: {{{shares}}}")
        was, contested = (conditions.find(each.conditions, conditions.CONTESTED) for each in (binding.status, updated))
        if contested and contested != was:
            recorder.warning(template, conditions.CONTESTED, contested.message)

        known = {item.cluster_name for item in binding.status.aggregated_status if trimming.is_trimmed(item.status)}
        trimmed = {item.cluster_name for item in updated.aggregated_status if trimming.is_trimmed(item.status)}
        if trimmed - known:
            message = f"The status from {listed(trimmed)} is too large to store, and was trimmed in the binding"
            recorder.warning(template, "StatusTrimmed", message)

        reasons = {item.cluster_name: item.reason for item in binding.status.aggregated_status}
        for item in updated.aggregated_status:
            # Where the member answers, health is unknown for a reason only if an interpreter has failed.
            unread = item.health == "Unknown" and item.applied and not self.clusters.unready_reason(item.cluster_name)
            if unread and item.reason and item.reason != reasons.get(item.cluster_name):
                recorder.warning(template, "InterpretStatusFailed", f"For cluster {item.cluster_name}: {item.reason}")

        earlier = {item.cluster_name: item.applied_message for item in binding.status.aggregated_status}
        for item in updated.aggregated_status:
            copy = self.tracker.copies(key).get(item.cluster_name)
            if copy and item.applied_message and item.applied_message != earlier.get(item.cluster_name):
                state = self.tracker.state(item.cluster_name, copy)
                if state.outcome is Outcome.FAILED and not state.problem:
                    message = f"Not applied to cluster {item.cluster_name}: {item.applied_message}"
                    recorder.warning(template, "SyncFailed", message)


def _departing(binding: Binding) -> set[str]:
    return {departure.cluster for departure in binding.spec.departures}
