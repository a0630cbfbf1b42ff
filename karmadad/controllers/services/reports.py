"""Both ends of an EndpointReport: the daemon writes a Pull member's order there, and its agent the answer."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial

import anyio
from msgspec.structs import replace

from karmadad.api import names
from karmadad.api.endpoints import ENDPOINT_REPORT, EndpointAnswer, EndpointReport, ServiceKey
from karmadad.api.meta import ObjectMeta, decode, to_object
from karmadad.config import Config
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.optional import OptionalInformer
from karmadad.controllers.host import HostApi
from karmadad.controllers.members.running import Members
from karmadad.controllers.services.local import LocalEndpoints
from karmadad.controllers.services.plans import EndpointReports, ServicePlans, report_address, subject_of
from karmadad.kube.errors import ApiError, Conflict, one_line, refuses_object
from karmadad.member.member import RunningMember
from karmadad.runtime.controller import Cache, Controller, Result, Watch, on_change, on_signal
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import Tasks
from karmadad.util.signal import Signal

_UNDECIDED_RETRY = 2.0
# Seconds that the daemon gets to write a missing report: of a member that an agent has just taken over, or one that
# somebody else has deleted.
_HANDOVER = 10.0

_Subject = tuple[str, ServiceKey]


@dataclass
class EndpointRequester(Controller[_Subject]):
    """Keeps a report's spec equal to its member's order. A member with none, or in Push mode, has no report."""

    name = "endpoint-requests"

    plans: ServicePlans
    reports: EndpointReports
    clusters: Clusters
    host: HostApi
    config: Config

    def watches(self) -> Iterable[Watch[_Subject]]:
        pause = self.config.services.min_interval / 4  # a burst becomes one write
        yield on_signal(self.plans.pull_ordered, lambda cluster, key: [(cluster, key)], delay=pause)
        yield on_change(
            self.reports.informer,
            lambda report: filter(None, [subject_of(report)]),
            when=lambda old, new: not (old and new and old.spec == new.spec),
            delay=pause,
        )

    def lane(self, key: _Subject) -> Hashable:
        return key[0]

    async def reconcile(self, key: _Subject, priority: Priority) -> Result:
        cluster, shared = key
        if not self.plans.is_decided(shared):
            return Result.requeue_after(_UNDECIDED_RETRY, Priority.BACKLOG)
        order, report = self.plans.order(*key) if self.clusters.is_pull(cluster) else None, self.reports.get(*key)
        if order is None and report:
            await self.host.delete(self.reports.informer, report.metadata)
        elif order and (report is None or report.spec != order):
            namespace, name = report_address(*key)
            metadata = report.metadata if report else ObjectMeta(namespace=namespace, name=name)
            write = self.host.client.replace if report else self.host.client.create
            try:
                reply = await write(ENDPOINT_REPORT, {"metadata": to_object(metadata), "spec": to_object(order)})
            except ApiError as error:
                if not isinstance(error, Conflict):
                    problem = one_line(f"its agent cannot be asked: {error}", 200)
                    self._note(key, EndpointAnswer(problem=problem, is_own_trouble=not refuses_object(error)))
                raise
            self.reports.informer.record(reply)
        self._note(key, None)
        return Result.done()

    def _note(self, key: _Subject, refusal: EndpointAnswer | None) -> None:
        before = self.reports.refusals.pop(key, None)
        if refusal:
            self.reports.refusals[key] = refusal
        if refusal != before:
            self.plans.offered(key[1])


class AgentOrders(Cache):
    """For each member that the agent serves, the reports in its execution namespace."""

    def __init__(self, members: Members, local: LocalEndpoints, host: HostApi) -> None:
        self.by_member: dict[str, OptionalInformer[EndpointReport]] = {}
        self.changed = Signal[[str, ServiceKey]]()
        self._host, self._local = host, local
        self._started_at: dict[str, float] = {}
        self._dropped_at: dict[_Subject, float] = {}  # the reports that were lately seen to go
        self._watches = Tasks[str]()
        local.is_unwanted = self._is_unwanted
        members.started.connect(self._member_started)
        members.stopped.connect(self._member_stopped)

    async def run(self) -> None:
        await self._watches.run()

    async def catch_up(self, since: float) -> None:
        for reports in list(self.by_member.values()):
            if reports.synced.is_set():
                await reports.catch_up(since)

    def resync(self) -> None:
        recent = anyio.current_time() - _HANDOVER
        self._dropped_at = {subject: time for subject, time in self._dropped_at.items() if time > recent}
        for reports in self.by_member.values():
            reports.relist()

    def _is_unwanted(self, cluster: str, key: ServiceKey) -> bool:
        reports = self.by_member.get(cluster)
        if reports is None or not reports.synced.is_set():
            return False
        missing_since = max(self._started_at[cluster], self._dropped_at.get((cluster, key), -math.inf))
        return anyio.current_time() - missing_since >= _HANDOVER

    def _member_started(self, member: RunningMember) -> None:
        namespace, decoder = names.execution_namespace(member.name), partial(decode, model=EndpointReport)
        reports = OptionalInformer(self._host.client, ENDPOINT_REPORT, decoder, namespace=namespace)
        reports.subscribe(self._changed)
        self.by_member[member.name], self._started_at[member.name] = reports, anyio.current_time()
        self._watches.start(member.name, reports.run)

    def _member_stopped(self, name: str) -> None:
        self._watches.stop(name)
        for report in self.by_member.pop(name).values():
            self._local.put(name, report.spec.key, None)

    def _changed(self, old: EndpointReport | None, new: EndpointReport | None, _: Priority) -> None:
        if (either := new or old) and (subject := subject_of(either)):
            if new is None:
                self._dropped_at[subject] = anyio.current_time()
            self._local.put(*subject, new.spec if new else None)
            self.changed(*subject)


@dataclass
class EndpointReporter(Controller[_Subject]):
    """Writes a member's answer into the status of its report."""

    name = "endpoint-reports"

    orders: AgentOrders
    local: LocalEndpoints
    host: HostApi
    config: Config

    def watches(self) -> Iterable[Watch[_Subject]]:
        for signal in (self.orders.changed, self.local.changed, self.local.received):
            yield on_signal(signal, lambda cluster, key: [(cluster, key)], delay=self.config.services.min_interval / 4)

    def lane(self, key: _Subject) -> Hashable:
        return key[0]

    async def reconcile(self, key: _Subject, priority: Priority) -> Result:
        reports, answer = self.orders.by_member.get(key[0]), self.local.answer(*key)
        report = reports.get(*report_address(*key)) if reports else None
        if reports is None or report is None or answer is None:
            return Result.done()
        is_loading = (report.spec.provides and not answer.offer) or (report.spec.consumes and not answer.receipt)
        if is_loading and not answer.problem:  # a restart does not take back what the last process has said
            stored = report.status
            answer = replace(stored, offer=answer.offer or stored.offer, receipt=answer.receipt or stored.receipt)
        try:
            if answer != report.status:
                await self.host.save_status(reports, report.metadata, answer)
        except ApiError as error:
            if not (answer.offer and refuses_object(error)):
                raise
            # Or the last offer that fitted would pass for current, for good.
            answer = replace(answer, offer=None, problem="the host refuses the report of its endpoints")
            if answer != report.status:
                await self.host.save_status(reports, report.metadata, answer)
            raise
        return Result.done()
