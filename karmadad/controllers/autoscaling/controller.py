"""Scales each FederatedHPA's target, once a period and soon after the FederatedHPA is edited."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import anyio

from karmadad.api import wellknown
from karmadad.api.federated_hpa import ABLE_TO_SCALE, FEDERATED_HPA, SCALING_ACTIVE, FederatedHPA
from karmadad.api.objects import Object, labels_of
from karmadad.config import Config
from karmadad.controllers.autoscaling.rounds import MetricsRounds, ObservedLoad
from karmadad.controllers.caches.autoscalers import FederatedHPAs
from karmadad.controllers.caches.member_autoscalers import MemberAutoscalers
from karmadad.controllers.host import HostApi
from karmadad.controllers.scaler import TemplateScaler, Unscalable
from karmadad.core.autoscaling.behavior import ScalingHistory
from karmadad.core.autoscaling.decision import ScalingDecision, ScalingDefaults, decide
from karmadad.core.autoscaling.proposals import FleetLoad
from karmadad.core.autoscaling.queries import RENEWAL_PERIODS, query_of
from karmadad.core.autoscaling.status import is_news, rescaled, status_after, warnings_of
from karmadad.errors import KarmadadError
from karmadad.kube.errors import Conflict, NotFound, Unreachable
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Controller, Result, Watch, handled_by
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority
from karmadad.runtime.store import Key
from karmadad.runtime.tasks import Job

_SETTLE = 0.5  # seconds in which a burst of edits shares one round, and a target that came with them is placed


@dataclass(slots=True)
class _Memory:
    """What is kept of one FederatedHPA between passes."""

    written_at: float
    target_uid: str = ""
    history: ScalingHistory | None = None


@dataclass
class FederatedHPAController(Controller[Key]):
    """Each round queues the FederatedHPAs that it has read for, and each reading is used for one pass.

    So a failure never repeats a step, and never delays the next period.
    """

    name = "federated-hpa"

    autoscalers: FederatedHPAs
    member_autoscalers: MemberAutoscalers
    rounds: MetricsRounds
    scaler: TemplateScaler
    host: HostApi
    recorder: Recorder
    metrics: Metrics
    config: Config
    clock: Clock

    def __post_init__(self) -> None:
        self._settings = self.config.autoscaling
        self._defaults = ScalingDefaults(self._settings.tolerance, self._settings.downscale_stabilization)
        self._observations: dict[Key, tuple[ObservedLoad, float]] = {}  # each with its time
        self._memories: dict[Key, _Memory] = {}
        self._edited: set[Key] = set()
        self._has_edits = anyio.Event()
        self._missing = Counter[str]()

    def watches(self) -> Iterable[Watch[Key]]:
        yield handled_by(self.autoscalers.informer.subscribe, self._autoscaler_changed)

    def background(self) -> Iterable[Job]:
        return [self._read_every_period, self._read_after_edits]

    async def reconcile(self, key: Key, priority: Priority) -> Result:
        hpa, (observation, now) = self.autoscalers.informer.get(*key), self._observations.pop(key, (None, 0.0))
        if hpa is None or observation is None or observation.query_id != query_of(hpa).id:
            return Result.done()
        memory = self._memories.setdefault(key, _Memory(written_at=now))
        try:
            template = await self.scaler.find(hpa.target)
            current = await self.scaler.replicas(template)
        except KarmadadError as error:
            reason = "FailedGetScaleTargetRef" if isinstance(error, Unscalable) else "FailedGetScale"
            await self._report(hpa, memory, None, ScalingDecision.unable(reason, str(error)), now)
            return Result.done()
        decision = self._decide(hpa, memory, template, current, observation.load, now)
        if decision.replicas is not None and decision.replicas != current:
            decision = await self._rescale(hpa, memory, template, current, decision, now)
        await self._report(hpa, memory, current, decision, now)
        return Result.done()

    def _decide(
        self, hpa: FederatedHPA, memory: _Memory, template: Object, current: int, load: FleetLoad | None, now: float
    ) -> ScalingDecision:
        uid = template["metadata"]["uid"]
        if (obstacle := self._rival(hpa, template)) or load is None:
            memory.history = None
            return obstacle or ScalingDecision.unable("FailedGetBinding", f"no policy has placed {hpa.target}")
        if memory.history is None or memory.target_uid != uid:
            scaled = hpa.status.last_scale_time
            # That time was rounded down to a second.
            last_rescale = anyio.current_time() + min(0, self.clock.until(scaled) + 1) if scaled else None
            memory.target_uid, memory.history = uid, ScalingHistory.unknown(current, last_rescale)
        decision, memory.history = decide(hpa.spec, current, load, memory.history, self._defaults, now)
        return decision

    def _rival(self, hpa: FederatedHPA, template: Object) -> ScalingDecision | None:
        """Why the target's replicas are not this FederatedHPA's to set, if they are not."""
        if others := {each.metadata.name for each in self.autoscalers.of_target(hpa.target)} - {hpa.metadata.name}:
            return ScalingDecision.inactive("AmbiguousSelector", f"FederatedHPA {min(others)} has the same target")
        if theirs := self.member_autoscalers.of_target(hpa.target):
            message = f"members keep their own replicas, as HorizontalPodAutoscaler {theirs[0]} is propagated to them"
            return ScalingDecision.unable("ReplicasRetained", message)
        if labels_of(template).get(wellknown.RETAIN_REPLICAS) == "true":
            message = f"members keep their own replicas, as the target has the label {wellknown.RETAIN_REPLICAS}"
            return ScalingDecision.unable("ReplicasRetained", message)
        return None

    async def _rescale(
        self, hpa: FederatedHPA, memory: _Memory, template: Object, current: int, decision: ScalingDecision, now: float
    ) -> ScalingDecision:
        assert decision.replicas is not None and memory.history is not None
        change = decision.replicas - current
        try:
            await self.scaler.scale(template, decision.replicas)
        except KarmadadError as error:
            if isinstance(error, Unreachable):  # the write may have happened, and then counts against the rates
                memory.history = memory.history.rescaled(None, now)
            return rescaled(decision, f"the target could not be scaled: {error}")
        memory.history = memory.history.rescaled(change, now)
        self.metrics.autoscaling.rescales.labels("up" if change > 0 else "down").inc()
        message = f"New size: {decision.replicas}; reason: {decision.cause}"
        self.recorder.normal(Subject.of_model(FEDERATED_HPA, hpa.metadata), "SuccessfulRescale", message)
        return rescaled(decision)

    async def _report(
        self, hpa: FederatedHPA, memory: _Memory, current: int | None, decision: ScalingDecision, now: float
    ) -> None:
        status = status_after(hpa, current, decision, self.clock.now())
        troubled = any(not each.holds for each in decision.conditions if each.type in (ABLE_TO_SCALE, SCALING_ACTIVE))
        self.metrics.autoscaling.passes.labels("error" if troubled else "success").inc()
        is_due = now - memory.written_at >= RENEWAL_PERIODS * self._settings.sync_period
        if status == hpa.status or not (is_due or is_news(hpa.status, status)):
            return
        for reason, message in warnings_of(hpa.status, status):
            self.recorder.warning(Subject.of_model(FEDERATED_HPA, hpa.metadata), reason, message)
        with suppress(Conflict, NotFound):  # it was edited or deleted meanwhile
            await self.host.save_status(self.autoscalers.informer, hpa.metadata, status)
            memory.written_at = now

    async def _read_every_period(self) -> None:
        due = anyio.current_time()
        try:
            while True:
                self._edited.clear()
                await self._read(due)
                self._count_missing(self.autoscalers.informer.values())
                due = max(due + self._settings.sync_period, anyio.current_time())
                await anyio.sleep_until(due)
        finally:
            self._count_missing(())  # the next leader tells

    def _count_missing(self, hpas: Iterable[FederatedHPA]) -> None:
        before, self._missing = (
            self._missing,
            Counter(each.name for hpa in hpas for each in hpa.status.missing_clusters),
        )
        if self._missing != before:
            self.metrics.autoscaling.missing.clear()
            for cluster, count in self._missing.items():
                self.metrics.autoscaling.missing.labels(cluster).set(count)

    async def _read_after_edits(self) -> None:
        while True:
            await self._has_edits.wait()
            await anyio.sleep(_SETTLE)
            self._has_edits, edited, self._edited = anyio.Event(), self._edited, set()
            if edited:
                await self._read(anyio.current_time(), edited)

    async def _read(self, at: float, only: set[Key] | None = None) -> None:
        observations = await self.rounds.read(only)
        if observations:
            self.metrics.autoscaling.read_duration.observe(max(0, anyio.current_time() - at))
        # A round counts from when it was due. After a stall, that would make a window look older than it is.
        at = max(at, anyio.current_time() - self._settings.timeout - _SETTLE)
        for key, observation in observations.items():
            self._observations[key] = observation, at
            self.queue.add(key)

    def _autoscaler_changed(self, old: FederatedHPA | None, new: FederatedHPA | None, _: Priority) -> None:
        if new and (old is None or old.metadata.generation != new.metadata.generation):
            self._edited.add((new.metadata.namespace, new.metadata.name))
            self._has_edits.set()
        elif old and not new:
            key = old.metadata.namespace, old.metadata.name
            self._memories.pop(key, None)
            self._edited.discard(key)
