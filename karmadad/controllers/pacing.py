"""Keeps what is written behind from competing for the API servers with what is more urgent, without starving it."""

import anyio

from karmadad.config import Config
from karmadad.controllers.members.running import Members
from karmadad.runtime.controller import Start
from karmadad.runtime.events import Recorder
from karmadad.runtime.manager import Manager
from karmadad.runtime.metrics import Metrics

TRICKLE = 1.0  # seconds between turns under congestion; one turn can be a dozen writes
RECHECK = 0.1  # so that the servers are not left idle for the rest of a turn, once the congestion is over
# A look for congestion goes over every member. So a clear one holds for a moment, and for longer in a large fleet.
CLEAR_FOR = 0.02
CLEAR_PER_MEMBER = 0.0002

_WRITING_BEHIND = ("status", "policy", "policy-id")


class Pacing:
    """Lets writes through freely, but only one at a time while deliveries are queued."""

    def __init__(self, manager: Manager, members: Members, config: Config) -> None:
        self._queues = manager.queues
        self._members = members
        self._workers = config.concurrency.host
        self._lock = anyio.Lock()
        self._clear_until = 0.0

    async def turn(self) -> None:
        if self._must_wait():
            async with self._lock:
                for _ in range(round(TRICKLE / RECHECK)):
                    if not self._must_wait():
                        return
                    await anyio.sleep(RECHECK)

    def _must_wait(self) -> bool:
        now = anyio.current_time()
        if now < self._clear_until:
            return False
        if not self._is_congested():
            self._clear_until = now + max(CLEAR_FOR, CLEAR_PER_MEMBER * len(self._members.values()))
        return now >= self._clear_until

    def _is_congested(self) -> bool:
        executors = (member.executor for member in self._members.values())
        return self._is_long("propagation") or any(
            len(executor.queue) > self._workers and executor.progressing for executor in executors
        )

    def _is_long(self, queue: str) -> bool:
        return len(self._queues.get(queue, ())) > self._workers


class BookkeepingPacing(Pacing):
    """For the writes that nobody waits for, normal events and policies' ids. They give way to statuses too."""

    def _is_congested(self) -> bool:
        return self._is_long("status") or super()._is_congested()


class EventWriter:
    """Writes events, and reports how many writes are still owed."""

    def __init__(self, recorder: Recorder, pacing: BookkeepingPacing, manager: Manager, metrics: Metrics) -> None:
        manager.add_job(lambda: recorder.run(pacing.turn), Start.AT_ONCE)
        metrics.write_behind_backlog.set_function(
            lambda: len(recorder.queue) + sum(len(manager.queues.get(name, ())) for name in _WRITING_BEHIND)
        )
