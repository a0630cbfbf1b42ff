"""The agent's side of its members' metrics: it answers the queries in their MetricsReports, once a period."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from karmadad.api import names
from karmadad.api.hpa_reports import METRICS_REPORT, MetricsReport, MetricsReportStatus
from karmadad.api.meta import decode
from karmadad.controllers.autoscaling.readers import LoadReaders
from karmadad.controllers.caches.optional import OptionalInformer
from karmadad.controllers.host import HostApi
from karmadad.controllers.members.running import Members
from karmadad.core.autoscaling.queries import RENEWAL_PERIODS
from karmadad.member.member import RunningMember
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Cache, Controller, Result, Watch, on_signal
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import Tasks
from karmadad.util.signal import Signal

_SHORTEST_PERIOD = 0.1


class MemberReports(Cache):
    """For each member that the agent serves, the reports in its execution namespace."""

    def __init__(self, members: Members, host: HostApi) -> None:
        self.asked = Signal[[str]]()  # that member's queries have changed
        self.by_member: dict[str, OptionalInformer[MetricsReport]] = {}
        self._host = host
        self._watches = Tasks[str]()
        members.started.connect(self._member_started)
        members.stopped.connect(self._member_stopped)

    async def run(self) -> None:
        await self._watches.run()

    def _member_started(self, member: RunningMember) -> None:
        namespace = names.execution_namespace(member.name)
        reports = OptionalInformer(
            self._host.client, METRICS_REPORT, partial(decode, model=MetricsReport), namespace=namespace
        )
        reports.subscribe(partial(self._changed, member.name))
        self.by_member[member.name] = reports
        self._watches.start(member.name, reports.run)

    def _member_stopped(self, name: str) -> None:
        self._watches.stop(name)
        del self.by_member[name]

    def _changed(self, member: str, old: MetricsReport | None, new: MetricsReport | None, _: Priority) -> None:
        if not (old and new and old.metadata.generation == new.metadata.generation):
            self.asked(member)


@dataclass
class MetricsReporter(Controller[str]):
    """Reads a member's load and writes it to its reports. Its key is the member's name."""

    name = "metrics-reports"

    reports: MemberReports
    readers: LoadReaders
    host: HostApi
    clock: Clock

    def watches(self) -> Iterable[Watch[str]]:
        yield on_signal(self.reports.asked, lambda member: [member])

    def lane(self, key: str) -> Hashable:
        return key

    async def reconcile(self, key: str, priority: Priority) -> Result:
        cache = self.reports.by_member.get(key)
        reports = list(cache.values()) if cache else []
        queries = [query for report in reports for query in report.spec.queries]
        reader = self.readers.following(key, queries)
        if cache is None or reader is None:
            return Result.done()
        times, now = reports[0].spec.times, self.clock.now()
        period = max(times.period / 1000, _SHORTEST_PERIOD)
        # Asked for before the work, so that the period is kept whatever that takes, and whether or not it fails.
        self.queue.add_after(key, period)
        readings = {reading.id: reading for reading in await reader.read(queries, times)}
        for report in reports:
            old, new = report.status, [readings[query.id] for query in report.spec.queries]
            is_recent = old.read_at and abs(now - old.read_at) < timedelta(seconds=RENEWAL_PERIODS * period)
            if new != old.readings or not is_recent:
                await self.host.save_status(cache, report.metadata, MetricsReportStatus(read_at=now, readings=new))
        return Result.done()
