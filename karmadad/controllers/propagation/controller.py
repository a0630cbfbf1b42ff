"""Takes one template from the caches to the members: claim, bind, deliver. No step waits for a watch event."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import anyio

from karmadad.api.binding import Binding
from karmadad.api.objects import GroupKind, Object, Ref
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.caches.works import Works
from karmadad.controllers.deletions.guard import DeletionGuard
from karmadad.controllers.propagation.affected import AffectedTemplates
from karmadad.controllers.propagation.binder import Binder, Claimer
from karmadad.controllers.propagation.dispatch import Dispatcher, Reconciliation
from karmadad.controllers.propagation.finalizer import BindingFinalizer, is_template_deleted
from karmadad.controllers.propagation.retention import Retention
from karmadad.controllers.quota.book import CachedQuotaBook
from karmadad.controllers.scheduling.turns import Turns
from karmadad.controllers.tracker import CopyPhase, CopyTracker
from karmadad.core import bindings
from karmadad.core.changes import binding_changed, template_changed
from karmadad.kube.errors import Conflict, Unreachable
from karmadad.kube.watch import ordinal
from karmadad.planner.claims import Claimed
from karmadad.planner.plan import BindingPlan
from karmadad.runtime import tracing
from karmadad.runtime.controller import Controller, Result, Start, Watch, handled_by
from karmadad.runtime.metrics import Metrics, timed
from karmadad.runtime.queue import Priority, TryAgain
from karmadad.runtime.sweep import Sweep
from karmadad.runtime.tasks import Job

HEAD_START = 4  # templates of each kind that count as live while the Works load, in case they were just edited
WIDE = 32  # a change that affects more templates is a backlog, and must not hold up the edits that follow it


@dataclass
class PropagationController(Controller[Ref]):
    """Makes a template's binding and copies match the template, its policy, its overrides and the fleet."""

    name = "propagation"
    start = Start.EARLY

    templates: Templates
    bindings: Bindings
    works: Works
    requirements: Requirements
    tracker: CopyTracker
    affected: AffectedTemplates
    claimer: Claimer
    binder: Binder
    dispatcher: Dispatcher
    finalizer: BindingFinalizer
    retention: Retention
    guard: DeletionGuard
    turns: Turns
    quotas: CachedQuotaBook
    metrics: Metrics

    def __post_init__(self) -> None:
        self._started = False  # a standby queues nothing, since its backlog is made when it starts to lead
        self._changed_at: dict[Ref, float] = {}
        self._newest: set[Ref] = set()
        self._running: dict[Ref, Reconciliation] = {}
        self._open_traces: dict[Ref, tracing.Parent] = {}
        self._backlog = Sweep[Ref](lambda key: self.queue.add(key, Priority.BACKLOG, self.rank(key)))

    def watches(self) -> Iterable[Watch[Ref]]:
        yield handled_by(self.templates.subscribe, self._template_changed)
        yield handled_by(self.bindings.subscribe, self._binding_changed)
        yield handled_by(self.templates.kind_loaded.connect, self._queue_backlog)
        yield handled_by(self.affected.requeue.connect, self._requeue_after)
        yield handled_by(self.quotas.wake.connect, self._requeue_after)
        yield from self.affected.by_inputs(self._changed, self._policy_changed)
        yield from self.affected.by_progress()

    def background(self) -> Iterable[Job]:
        return [self._queue_backlogs, self._backlog.run]

    def lane(self, key: Ref) -> Hashable:
        return key.group_kind  # so that a kind whose webhook is slow holds up no other

    def rank(self, key: Ref) -> int:
        return self.claimer.priority_of(key)

    def is_due(self, key: Ref) -> bool:
        """Whether a change has been seen that has not been acted on."""
        return key in self._changed_at or key in self._running or not self.tracker.is_tracked(key)

    async def reconcile(self, key: Ref, priority: Priority) -> Result:
        with self.guard.planning(key):
            return await self._reconcile(key, priority)

    async def _reconcile(self, key: Ref, priority: Priority) -> Result:
        if not self.works.informer.synced.is_set():
            priority = Priority.LIVE if key in self._newest else priority
            await self._wait_for_works(key, priority)
        if self.templates.is_loading(key.group_kind):
            return Result.done()  # it is queued again when its kind has loaded
        changed_at = self._changed_at.pop(key, 0.0)
        since = max(changed_at, self.templates.loaded_at(key.group_kind))
        run = self._running[key] = Reconciliation(key, priority, since, self.templates.get(key), self.bindings.get(key))
        try:
            with self.turns.contending(key, self.rank), self.quotas.reserving(key):
                await (self._sync_traced(run) if self._is_worth_tracing(run, changed_at) else self._sync(run))
            self.tracker.set_failing(key, False)
        except Exception as error:
            self._changed_at.setdefault(key, since)
            if not isinstance(error, TryAgain | Conflict | Unreachable):
                self.tracker.set_failing(key, True)
            raise
        finally:
            del self._running[key]
            if run.cache_changed and self._is_outdated(run):
                self._changed([key])
            self.tracker.reconciled(key, priority)
        return Result.done()

    async def _sync(self, run: Reconciliation) -> None:
        """Deletes the copies of a template that is gone, and propagates any other."""
        self.dispatcher.gate.forget(run.key)
        run.binding = run.binding or await self.finalizer.recreate(run)
        if run.binding and run.binding.is_retained:
            await self._keep_retained(run, run.binding)
            return
        if (
            run.binding
            and not run.binding.metadata.deletion_timestamp
            and is_template_deleted(run.template, run.binding)
        ):
            if not run.binding.metadata.owner_references:
                await self._keep_orphaned(run, run.binding)
                return
            run.binding = await self.finalizer.delete_binding(run, run.binding)
            if run.binding and not run.binding.metadata.deletion_timestamp:
                return  # the cache is behind, or the template's API is down
        if run.binding and run.binding.metadata.deletion_timestamp:
            await self.finalizer.finalize(run, run.binding)
        elif run.template and (run.binding or "deletionTimestamp" not in run.template["metadata"]):
            await self._propagate(run, run.template)
        elif run.template is None and (restored := await self.retention.restored(run.key)):
            await self._bind_and_deliver(run, restored)
        else:
            self.dispatcher.forget(run.key)

    async def _propagate(self, run: Reconciliation, template: Object) -> None:
        with tracing.span("claim"):
            claimed = await self.claimer.claim(template, run.binding)
        run.template = claimed.template
        await self._bind_and_deliver(run, claimed)

    async def _bind_and_deliver(self, run: Reconciliation, claimed: Claimed) -> None:
        needs = self.requirements.of(claimed.template, run.binding)
        if not (run.binding or claimed.active or needs.required_by):
            self.dispatcher.forget(run.key)
            return
        with (
            timed(self.metrics.resource_apply_policy_duration),
            tracing.span("schedule"),
            self.requirements.storing(run.key, needs, run.binding),
        ):
            plan = await self.binder.bind(run.key, claimed, needs, run.binding, run.since)
        run.binding = plan.binding
        if claimed.policy is None and _is_unused(run.binding):
            if claimed.retained:
                return  # that write leads to another reconcile, which ends the retention
            if terminating := await self.bindings.delete(run.binding):
                await self.finalizer.finalize(run, terminating)
            return
        with timed(self.metrics.binding_sync_work_duration), tracing.span("render"):
            await self._deliver_from(claimed.template, run, plan, needs.following)
        if plan.failure:
            raise plan.failure

    async def _keep_orphaned(self, run: Reconciliation, binding: Binding) -> None:
        """After `kubectl delete --cascade=orphan` the copies stay, and a new template of that name takes them over."""
        if run.template is None or "deletionTimestamp" in run.template["metadata"]:
            await self._deliver_from(None, run, BindingPlan(binding), set())
        else:
            await self.bindings.save(bindings.adopted_by(binding, run.template))

    async def _keep_retained(self, run: Reconciliation, binding: Binding) -> None:
        """A deleted template is rendered from its policy's revisions, for as long as one that is in use has it."""
        if rollout := await self.retention.review(run, binding):
            if claimed := Claimed.from_revision(rollout, run.key):
                await self._bind_and_deliver(run, claimed)
            else:
                run.binding = await self.retention.withdraw(rollout, binding)
                await self._deliver_from(None, run, BindingPlan(run.binding), set())

    async def _deliver_from(
        self, template: Object | None, run: Reconciliation, plan: BindingPlan, required: set[str]
    ) -> None:
        run.template, cached = template, run.template
        try:
            await self.dispatcher.deliver(run, plan, required)
        finally:
            run.template = cached

    async def _wait_for_works(self, key: Ref, priority: Priority) -> None:
        """A live change to a bound template needs only its own Works. All else, any removal too, waits for the list."""
        while priority is Priority.LIVE and (binding := self.bindings.get(key)):
            if binding.metadata.deletion_timestamp or is_template_deleted(self.templates.get(key), binding):
                break
            if self.works.covers(binding):
                return
            await self.works.fetch(binding)
        await self.works.informer.synced.wait()

    def _is_outdated(self, run: Reconciliation) -> bool:
        template, binding = self.templates.get(run.key), self.bindings.get(run.key)
        return template_changed(run.template, template) or binding_changed(run.binding, binding)

    def _is_worth_tracing(self, run: Reconciliation, changed_at: float) -> bool:
        """A resync is not, and neither are the many objects of a watched kind that no policy selects."""
        if not tracing.is_on():
            return False
        if run.binding:
            return bool(changed_at) or run.key in self._open_traces
        return run.template is not None and self.claimer.choose(run.template).policy is not None

    async def _sync_traced(self, run: Reconciliation) -> None:
        """One trace follows a change, through any wait for a namespace or a dependency."""
        with tracing.trace("propagate", self._open_traces.pop(run.key, None), object=run.key):
            await self._sync(run)
            waiting = any(copy.phase is CopyPhase.WAITING for copy in self.tracker.copies(run.key).values())
            if waiting and (current := tracing.current()):
                self._open_traces[run.key] = current

    # From events to keys. A cache's first list is left out here, and queued as a backlog once it is whole.

    def _changed(self, keys: Iterable[Ref]) -> None:
        """Something that these templates' copies are made from has changed."""
        affected = set(keys) if self._started else ()
        for key in affected:
            self._changed_at[key] = anyio.current_time()
            if run := self._running.get(key):
                run.inputs_changed = True
            if len(affected) <= WIDE:
                self.queue.add(key, Priority.LIVE, self.rank(key))
        if len(affected) > WIDE:
            self._add_to_backlog(affected)

    def _policy_changed(self, keys: Iterable[Ref]) -> None:
        affected = set(keys) if self._started else ()
        self.guard.expect_plans(affected)
        self._changed(affected)

    def _object_changed(self, key: Ref) -> None:
        """During a reconcile, a change to its template or binding is most likely its own write. It checks that."""
        if run := self._running.get(key):
            run.cache_changed = True
        else:
            self._changed([key])

    def _template_changed(self, old: Object | None, new: Object | None, priority: Priority) -> None:
        if self._started and priority is Priority.LIVE and (template := new or old) and template_changed(old, new):
            if new is None:
                self.finalizer.saw_deletion(template)
            self._object_changed(Ref.of(template))

    def _binding_changed(self, old: Binding | None, new: Binding | None, priority: Priority) -> None:
        if priority is Priority.LIVE and binding_changed(old, new):
            for binding in filter(None, (old, new)):
                self._object_changed(binding.spec.resource.ref)

    def _requeue_after(self, key: Ref, delay: float) -> None:
        self.queue.add_after(key, delay, Priority.BACKLOG, self.rank(key))

    async def _queue_backlogs(self) -> None:
        self._started = True
        for kind in self.templates.kinds():
            if not self.templates.is_loading(kind):
                self._queue_backlog(kind)

    def _queue_backlog(self, kind: GroupKind) -> None:
        """What was written last goes first, as it is the likeliest to be an edit that someone is waiting for."""
        if not self._started:
            return
        keys = list(map(Ref.of, sorted(self.templates.of_kind(kind), key=_resource_version, reverse=True)))
        self._newest.update(keys[:HEAD_START])
        bound = [key for key in self.bindings if key.group_kind == kind]
        self.guard.expect_plans(bound)
        self._add_to_backlog(dict.fromkeys((*keys, *bound)))

    def _add_to_backlog(self, keys: Iterable[Ref]) -> None:
        """Many keys reach the queue in slices, so the higher ranks have to be in the first."""
        self._backlog.add(sorted(keys, key=self.rank, reverse=True))


def _resource_version(template: Object) -> int:
    return ordinal(template["metadata"]["resourceVersion"]) or 0


def _is_unused(binding: Binding) -> bool:
    """A dependency's binding that no workload needs any more, and whose copies are all gone."""
    return binding.spec.placement is None and not binding.spec.required_by and not bindings.footprint(binding.spec)
