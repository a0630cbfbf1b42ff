"""Carries out the plan for each copy. A Work reaches a Push member in memory, and a Pull member through the host."""

from dataclasses import dataclass

from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding, EvictionTask
from karmadad.api.objects import Object, Ref
from karmadad.api.work import Work, unpack
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings, template_of
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.policies import Overrides
from karmadad.controllers.caches.works import Works
from karmadad.controllers.failover.users import ObjectUsers
from karmadad.controllers.members.running import Members
from karmadad.controllers.propagation.gate import Held, Kept, RemovalGate
from karmadad.controllers.propagation.planning import CachedCopyPlanner
from karmadad.controllers.propagation.prerequisites import Prerequisites
from karmadad.controllers.services import handover
from karmadad.controllers.tracker import CopyPhase, CopyTracker, TrackedCopy
from karmadad.core import bindings, restarts, works
from karmadad.core.apply.ownership import may_overwrite
from karmadad.core.deletions import KEPT_REASON
from karmadad.core.failover import departures, drain
from karmadad.core.matching import dependencies
from karmadad.core.overrides.apply import OverrideError
from karmadad.core.render.rendering import bare_work, held_work, tied_to
from karmadad.core.rollout.progress import read_progress
from karmadad.core.works import Removal
from karmadad.errors import KarmadadError
from karmadad.interpret.hooks import InterpreterError
from karmadad.kube.errors import KubeError
from karmadad.planner.copies import CopyPlan
from karmadad.planner.plan import BindingPlan
from karmadad.runtime.clock import Clock
from karmadad.runtime.events import Recorder
from karmadad.runtime.queue import Priority, TryAgain
from karmadad.runtime.tasks import give_way
from karmadad.util.signal import Signal


@dataclass(slots=True)
class Reconciliation:
    """One reconcile of one template. `template` and `binding` follow its own writes."""

    key: Ref
    priority: Priority
    since: float  # when the change that it acts on was seen
    template: Object | None
    binding: Binding | None
    cache_changed: bool = False  # the template or binding changed meanwhile, perhaps by our own write
    inputs_changed: bool = False  # anything else that its copies are made from has, so it is queued again


class Requeue(Signal[[Ref, float]]):
    """Asks for a template to be reconciled after so many seconds."""


@dataclass
class Dispatcher:
    """Sends each of a binding's clusters what the planner says, and ends the evictions and departures that are done."""

    overrides: Overrides
    bindings: Bindings
    works: Works
    clusters: Clusters
    members: Members
    tracker: CopyTracker
    planner: CachedCopyPlanner
    gate: RemovalGate
    prerequisites: Prerequisites
    users: ObjectUsers
    endpoints: handover.EndpointHandover
    requeue: Requeue
    recorder: Recorder
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self.users.released.connect(lambda key: self.requeue(key, 0))

    async def deliver(self, run: Reconciliation, plan: BindingPlan, required: set[str]) -> None:
        """`required` names the clusters where a workload needs the object up to date, whatever its own policy does."""
        binding, spec = plan.binding, plan.binding.spec
        await self.works.fetch(binding)
        known, targets = self.tracker.known_works(binding), bindings.targets(spec)
        if any(cluster not in known for cluster in targets):
            await self.overrides.catch_up(run.since)
        self.forget(run.key, but=bindings.footprint(spec))

        leaving = bool(spec.departures or spec.graceful_eviction_tasks) or plan.needed is not None
        if leaving:
            self.tracker.expect_reports(run.key)  # one may come while a Work is being stored below
        failures: list[KarmadadError] = []
        wanted, before = set(targets), dict(self.tracker.copies(run.key))
        for done, cluster in enumerate((*targets, *(bindings.footprint(spec) - wanted))):
            await give_way(done)
            previous = known.get(cluster)
            try:
                if cluster in wanted:
                    copy = await self.planner.plan_copy(
                        plan, run.template, cluster, previous, required=cluster in required
                    )
                    await self._carry_out(run, binding, cluster, copy, previous)
                elif any(isinstance(each, KubeError | TryAgain) for each in failures):
                    break  # what a replacement's Work last said may no longer hold, as it could not be stored
                elif departure := self.planner.plan_departure(binding, cluster, previous):
                    await self._carry_out(run, binding, cluster, departure, previous)
            except KarmadadError as error:  # one cluster's failure does not stop the others
                failures.append(error)

        progress = read_progress(binding.metadata.annotations)
        rolling_out = progress is not None and progress.phase == "Progressing"
        if rolling_out and self.tracker.copies(run.key) != before:
            self.requeue(run.key, 0)  # an agent reports nothing if the new revision leaves its manifest as it was
        waiting = leaving or rolling_out
        self.tracker.set_delivered(binding, plan.scheduled, moved=plan.moved, waiting=waiting)
        if failures:
            raise failures[0]
        if leaving:
            await self._finish_evictions_and_departures(run, plan)
        for task in spec.graceful_eviction_tasks:
            due = departures.deadline(task, self._timeout(binding, task))
            if due and (remaining := self.clock.until(due)) > 0:
                self.requeue(run.key, remaining)

    async def remove(
        self,
        run: Reconciliation,
        binding: Binding,
        cluster: str,
        previous: Work | None,
        how: Removal,
        *,
        foreground: bool = False,
    ) -> None:
        """Every removal of a template's copy is ordered here. `member/remover.py` carries it out."""
        if not self.tracker.has_confirmed_removal(run.key, cluster):
            binding = await self.gate.review(binding)
        if self.tracker.has_confirmed_removal(run.key, cluster):  # perhaps during the review
            return
        decision = self.gate.decide(run.key, binding, cluster, how)
        if isinstance(decision, Held):
            await self._hold(run, binding, cluster, CopyPlan(previous, decision.reason))
            return
        if isinstance(decision, Kept):
            await self._keep(run, binding, cluster, previous)
            return
        if previous:
            work = tied_to(previous, binding, cluster)
        else:
            work = bare_work(binding, cluster, self.planner.fleet.work_name(binding, cluster))
        work = works.with_annotation(work, wellknown.FOREGROUND, "true" if foreground else None)
        work = works.with_annotation(work, wellknown.DEPARTURE, decision)
        await self._send(run, cluster, work, CopyPhase.REMOVING)

    def forget(self, key: Ref, *, but: set[str] | None = None) -> None:
        """Stops looking after the copies, or after those in other clusters. They stay as they are on the members."""
        for cluster, copy in list(self.tracker.copies(key).items()):
            if cluster not in (but or ()):
                self.tracker.drop(key, cluster)
                if copy.work:
                    self.members.forget(cluster, copy.work.metadata.name)
        if but is None:
            self.tracker.forget(key)

    async def _carry_out(
        self, run: Reconciliation, binding: Binding, cluster: str, copy: CopyPlan, previous: Work | None
    ) -> None:
        if copy.error:
            event = "ApplyOverridePolicyFailed" if isinstance(copy.error, OverrideError) else "SyncWorkFailed"
            self.recorder.warning(template_of(binding), event, f"For cluster {cluster}: {copy.error}")
        is_ordered = previous is not None and works.removal_of(previous)
        if copy.remove and not is_ordered and self.endpoints.must_wait(binding, cluster):
            await self._hold(run, binding, cluster, CopyPlan(previous, handover.REASON))
            self.requeue(run.key, handover.RECHECK)
        elif copy.remove:
            await self.remove(run, binding, cluster, previous, _how_to_remove(binding, cluster, previous))
        elif copy.work is None or copy.held or copy.is_problem:
            await self._hold(run, binding, cluster, copy)
        elif unmet := self.prerequisites.first_unmet(binding, cluster, copy.work, previous):
            await self._withhold(run, cluster, TrackedCopy(CopyPhase.WAITING, previous, f"it waits for {unmet}"))
            self.prerequisites.wait(run.key, run.priority, unmet)
        else:
            await self._send(run, cluster, copy.work, CopyPhase.DISPATCHED)
        if isinstance(copy.error, InterpreterError):  # worth a retry, unlike an override, which only an edit can mend
            raise copy.error

    async def _send(self, run: Reconciliation, cluster: str, work: Work, phase: CopyPhase, problem: str = "") -> None:
        self.tracker.put(run.key, cluster, TrackedCopy(phase, work, problem))
        if restarts.RECORD in work.metadata.annotations:
            await self._store_restart(run, cluster, work)
        if self.clusters.is_pull(cluster):
            await self.works.save(work)
        elif member := self.members.get(cluster):
            stored = self.works.get(cluster, work.metadata.name)
            member.executor.submit(work, run.priority, stored=stored.status if stored else None, changed_at=run.since)

    async def _store_restart(self, run: Reconciliation, cluster: str, work: Work) -> None:
        """A restart is on the host before it is sent. After a crash, an older record would restart the pods again."""
        stored = self.works.get(cluster, work.metadata.name)
        record = work.metadata.annotations[restarts.RECORD]
        if not works.removal_of(work) and (
            stored is None or stored.metadata.annotations.get(restarts.RECORD) != record
        ):
            await self.works.save(work)
            if run.binding and run.binding.spec.rollout:
                self.requeue(run.key, 0)  # the binding's record is made from those of its Works

    async def _hold(self, run: Reconciliation, binding: Binding, cluster: str, copy: CopyPlan) -> None:
        """Keeps the copy as its last Work has it. If there is no such Work, the cluster is sent nothing."""
        if copy.work is None or works.removal_of(copy.work):
            await self._withhold(run, cluster, TrackedCopy(CopyPhase.BLOCKED, copy.work, copy.held))
        else:
            held = held_work(copy.work, binding, cluster, copy.held)
            await self._send(run, cluster, held, CopyPhase.HELD, copy.held if copy.is_problem else "")

    async def _keep(self, run: Reconciliation, binding: Binding, cluster: str, work: Work | None) -> None:
        """Leaves the copy as it is. Its Work stays on the host, so that a later binding starts from the same shares."""
        if work and not works.removal_of(work):
            work = works.with_annotation(
                held_work(work, binding, cluster, KEPT_REASON), wellknown.DEPARTURE, works.AWAITED
            )
            await self.works.save(work)
            self.members.forget(cluster, work.metadata.name)
        await self._withhold(run, cluster, TrackedCopy(CopyPhase.REMOVED, work))

    async def _withhold(self, run: Reconciliation, cluster: str, copy: TrackedCopy) -> None:
        """Sends the cluster nothing for now. The copy is wanted, so a removal that is on its way is called off."""
        if copy.work and works.removal_of(copy.work):
            name = copy.work.metadata.name
            self.members.forget(cluster, name)
            if self.clusters.is_pull(cluster) and (stored := self.works.get(cluster, name)):
                await self.works.delete(stored)  # an agent forgets a Work that vanishes
            copy = replace(copy, work=None)
        self.tracker.put(run.key, cluster, copy)

    def _timeout(self, binding: Binding, task: EvictionTask) -> float | None:
        return None if drain.outlasts_timeout(binding, task) else self.config.failover.graceful_timeout

    async def _finish_evictions_and_departures(self, run: Reconciliation, plan: BindingPlan) -> None:
        """Takes off the binding what the members have confirmed as done. That write leads to another reconcile."""
        binding, spec, now = plan.binding, plan.binding.spec, self.clock.now()
        states = self.tracker.states(run.key)
        placed = plan.scheduled.is_placed if plan.scheduled else departures.is_covered(spec)
        tasks = [
            replace(task, creation_timestamp=task.creation_timestamp or now)
            for task in spec.graceful_eviction_tasks
            if not departures.has_ended(
                task, spec, states, placed=placed, timeout=self._timeout(binding, task), now=now
            )
            or self.users.keep(binding, task)
        ]
        remaining = [each for each in spec.departures if not self.tracker.is_removed(run.key, each.cluster)]
        ended = [t.from_cluster for t in spec.graceful_eviction_tasks if t.purge_mode != "Directly"]
        wanted = bindings.with_departures(
            replace(spec, graceful_eviction_tasks=tasks, departures=remaining), ended, now, evicted=True
        )

        annotations = binding.metadata.annotations
        # If an override has changed since the plan, the copies may use what the plan found no need for.
        if plan.needed is not None and not run.inputs_changed and departures.all_up_to_date(spec, states):
            annotations = {key: value for key, value in annotations.items() if key != wellknown.DEPENDENCIES}
            if listed := dependencies.annotation_for(plan.needed):
                annotations[wellknown.DEPENDENCIES] = listed
        if (wanted, annotations) == (spec, binding.metadata.annotations):
            return
        metadata = replace(binding.metadata, annotations=annotations)
        await self.bindings.save(replace(binding, metadata=metadata, spec=wanted))
        self.forget(run.key, but={c for c in bindings.footprint(wanted) if not self.tracker.is_removed(run.key, c)})
        for cluster in {t.from_cluster for t in spec.graceful_eviction_tasks} - {t.from_cluster for t in tasks}:
            message = f"Evicted from cluster {cluster}"
            self.recorder.normal(template_of(binding), "EvictWorkloadFromClusterSucceed", message)


def _how_to_remove(binding: Binding, cluster: str, previous: Work | None) -> Removal:
    """Rule 9: an object that a revision has added may have been the member's own, and nobody has deleted it."""
    is_withdrawn = any(each.withdrawn and each.cluster == cluster for each in binding.spec.departures)
    if previous is None or not is_withdrawn or binding.is_retained:
        return Removal.KEEP_DATA
    may_be_adopted = may_overwrite(unpack(previous.spec.workload.manifests[0]), previous)
    return Removal.WITHDRAW if may_be_adopted else Removal.KEEP_DATA
