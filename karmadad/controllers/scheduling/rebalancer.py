"""Answers WorkloadRebalancers: marks their workloads' bindings for a fresh division, and reports what came of it."""

from datetime import datetime

from msgspec.structs import replace

from karmadad.api.rebalancer import ObservedWorkload, WorkloadRebalancer, WorkloadReference
from karmadad.api.resources import WORKLOAD_REBALANCER
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.host import Host
from karmadad.core.scheduling import rebalancing
from karmadad.kube.errors import ApiError, Conflict
from karmadad.runtime import clock
from karmadad.runtime.events import Subject
from karmadad.runtime.queue import Priority, WorkQueue

_FAILED = "RebalanceWorkloadFailed"


class Rebalancer:
    def __init__(self, host: Host, bindings: Bindings) -> None:
        self.requests = host.informer(WORKLOAD_REBALANCER, WorkloadRebalancer)
        self._host = host
        self._bindings = bindings
        self._queue: WorkQueue[str] = host.queue("rebalancer")
        self.requests.subscribe(self._request_changed)

    async def run(self) -> None:
        await self._queue.run(self._reconcile)

    def _request_changed(
        self, _: WorkloadRebalancer | None, new: WorkloadRebalancer | None, priority: Priority
    ) -> None:
        if new:
            self._queue.add(new.metadata.name, priority)

    async def _reconcile(self, name: str, _: Priority) -> None:
        request = self.requests.get("", name)
        if request is None or request.metadata.deletion_timestamp:
            return
        request = await self._answer(request)
        if expiry := rebalancing.expiry(request):
            if (remaining := (expiry - clock.now()).total_seconds()) > 0:
                self._queue.add_after(name, remaining)
            else:
                await self._host.delete(self.requests, request.metadata)

    async def _answer(self, request: WorkloadRebalancer) -> WorkloadRebalancer:
        subject, recorder = Subject.of_model(WORKLOAD_REBALANCER, request.metadata), self._host.recorder
        asked_at = request.metadata.creation_timestamp or clock.now()
        results: list[ObservedWorkload] = []
        refusal: ApiError | None = None
        for workload in rebalancing.unanswered(request):
            try:
                results.append(await self._mark(workload, asked_at))
            except ApiError as error:  # one binding's refusal does not hold up the others
                refusal = error
                if not isinstance(error, Conflict):
                    recorder.warning(subject, _FAILED, f"{workload.ref}: {error}")
        status = rebalancing.status_with(request, results, clock.now())
        if status != request.status:
            request = await self._host.save_status(self.requests, request.metadata, status)
        missing = [str(each.workload.ref) for each in results if each.result == "Failed"]
        if missing:
            recorder.warning(subject, _FAILED, f"No binding was found for {', '.join(missing)}")
        if marked := len(results) - len(missing):
            recorder.normal(subject, "RebalanceWorkloadSucceed", f"{marked} workload(s) will be scheduled afresh")
        if refusal:
            raise refusal
        return request

    async def _mark(self, workload: WorkloadReference, asked_at: datetime) -> ObservedWorkload:
        binding = self._bindings.get(workload.ref)
        if binding is None or binding.metadata.deletion_timestamp:
            return ObservedWorkload(workload=workload, result="Failed", reason="ReferencedBindingNotFound")
        earlier = binding.spec.reschedule_triggered_at
        if earlier is None or earlier < asked_at:
            await self._bindings.save(replace(binding, spec=replace(binding.spec, reschedule_triggered_at=asked_at)))
        return ObservedWorkload(workload=workload, result="Successful")
