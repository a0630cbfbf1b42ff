"""Answers WorkloadRebalancers: marks their workloads' bindings for a fresh division, and reports what came of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from karmadad.api.rebalancer import WORKLOAD_REBALANCER, ObservedWorkload, WorkloadRebalancer, WorkloadReference
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.host import HostApi
from karmadad.core.scheduling import rescheduling
from karmadad.kube.errors import ApiError, Conflict
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Cache, Controller, Result, Start, Watch, on_change
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.informer import Informer
from karmadad.runtime.queue import Priority

_FAILED = "RebalanceWorkloadFailed"


class RebalanceRequests(Cache):
    """The WorkloadRebalancers."""

    needed_by = Start.SYNCED

    def __init__(self, host: HostApi) -> None:
        self.informer = host.informer(WORKLOAD_REBALANCER, WorkloadRebalancer)

    def informers(self) -> Iterable[Informer[WorkloadRebalancer]]:
        return [self.informer]


@dataclass
class Rebalancer(Controller[str]):
    """Handles each WorkloadRebalancer once, and deletes it when its time to live has passed."""

    name = "rebalancer"

    requests: RebalanceRequests
    bindings: Bindings
    host: HostApi
    recorder: Recorder
    clock: Clock

    def watches(self) -> Iterable[Watch[str]]:
        yield on_change(self.requests.informer, lambda request: [request.metadata.name])

    async def reconcile(self, key: str, priority: Priority) -> Result:
        request = self.requests.informer.get("", key)
        if request is None or request.metadata.deletion_timestamp:
            return Result.done()
        request = await self._answer(request)
        if expiry := rescheduling.expiry(request):
            if (remaining := self.clock.until(expiry)) > 0:
                return Result.requeue_after(remaining)
            await self.host.delete(self.requests.informer, request.metadata)
        return Result.done()

    async def _answer(self, request: WorkloadRebalancer) -> WorkloadRebalancer:
        subject, recorder = Subject.of_model(WORKLOAD_REBALANCER, request.metadata), self.recorder
        asked_at = request.metadata.creation_timestamp or self.clock.now()
        results: list[ObservedWorkload] = []
        refusal: ApiError | None = None
        for workload in rescheduling.pending_workloads(request):
            try:
                results.append(await self._mark(workload, asked_at))
            except ApiError as error:  # one binding's refusal does not hold up the others
                refusal = error
                if not isinstance(error, Conflict):
                    recorder.warning(subject, _FAILED, f"{workload.ref}: {error}")
        status = rescheduling.status_with(request, results, self.clock.now())
        if status != request.status:
            request = await self.host.save_status(self.requests.informer, request.metadata, status)
        missing = [str(each.workload.ref) for each in results if each.result == "Failed"]
        if missing:
            recorder.warning(subject, _FAILED, f"No binding was found for {', '.join(missing)}")
        if marked := len(results) - len(missing):
            recorder.normal(subject, "RebalanceWorkloadSucceed", f"{marked} workload(s) will be scheduled afresh")
        if refusal:
            raise refusal
        return request

    async def _mark(self, workload: WorkloadReference, asked_at: datetime) -> ObservedWorkload:
        binding = self.bindings.get(workload.ref)
        if binding is None or binding.metadata.deletion_timestamp:
            return ObservedWorkload(workload=workload, result="Failed", reason="ReferencedBindingNotFound")
        earlier = binding.spec.reschedule_triggered_at
        if earlier is None or earlier < asked_at:
            await self.bindings.save(replace(binding, spec=replace(binding.spec, reschedule_triggered_at=asked_at)))
        return ObservedWorkload(workload=workload, result="Successful")
