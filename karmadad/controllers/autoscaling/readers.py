"""Keeps a `LoadReader` running for each member that this process serves and that has autoscaled workloads."""

from collections.abc import Iterable, KeysView
from dataclasses import dataclass

from karmadad.api.hpa_reports import MetricsQuery
from karmadad.controllers.members.running import Members
from karmadad.member.load import LoadReader
from karmadad.runtime.clock import Clock
from karmadad.runtime.controller import Cache
from karmadad.runtime.tasks import Tasks


@dataclass
class LoadReaders(Cache):
    """The readers, by member. A standby asks for none."""

    members: Members
    clock: Clock

    def __post_init__(self) -> None:
        self._readers: dict[str, LoadReader] = {}
        self._tasks = Tasks[str]()
        self.members.stopped.connect(self._stop)

    async def run(self) -> None:
        await self._tasks.run()

    def names(self) -> KeysView[str]:
        return self._readers.keys()

    def following(self, name: str, queries: Iterable[MetricsQuery]) -> LoadReader | None:
        """The member's reader, set up for these queries and no others. None if there are none, or no such member."""
        member, targets = self.members.get(name), {query.target.ref(query.namespace) for query in queries}
        if member is None or not targets:
            self._stop(name)
            return None
        if name not in self._readers:
            self._readers[name] = LoadReader(member, self.clock)
            self._tasks.start(name, self._readers[name].run)
        self._readers[name].follow(targets)
        return self._readers[name]

    def _stop(self, name: str) -> None:
        self._readers.pop(name, None)
        self._tasks.stop(name)
