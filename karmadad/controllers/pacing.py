"""Keeps what is written behind from competing with deliveries for the API servers, without starving it."""

from collections.abc import Sized

import anyio

from karmadad.controllers.fleet.members import Fleet

TRICKLE = 1.0  # seconds between turns while deliveries are queued up; one turn can be a dozen writes


class Pacing:
    def __init__(self, deliveries: Sized, fleet: Fleet, workers: int) -> None:
        self._deliveries = deliveries
        self._fleet = fleet
        self._workers = workers
        self._line = anyio.Lock()

    async def turn(self) -> None:
        if self._is_congested():
            async with self._line:
                if self._is_congested():
                    await anyio.sleep(TRICKLE)

    def _is_congested(self) -> bool:
        executors = (member.executor for member in self._fleet.members.values())
        return len(self._deliveries) > self._workers or any(
            len(executor.queue) > self._workers and executor.progressing for executor in executors
        )
