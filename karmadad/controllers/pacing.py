"""Keeps what is written behind from competing for the API servers with what is more urgent, without starving it."""

from collections.abc import Callable

import anyio

TRICKLE = 1.0  # seconds between turns under congestion; one turn can be a dozen writes
CLEAR_FOR = 0.02  # a look for congestion goes over every member, so it is not taken for each write


class Pacing:
    def __init__(self, is_congested: Callable[[], bool]) -> None:
        self._is_congested = is_congested
        self._line = anyio.Lock()
        self._clear_until = 0.0

    async def turn(self) -> None:
        if self._must_wait():
            async with self._line:
                if self._must_wait():
                    await anyio.sleep(TRICKLE)

    def _must_wait(self) -> bool:
        now = anyio.current_time()
        if now < self._clear_until:
            return False
        if not self._is_congested():
            self._clear_until = now + CLEAR_FOR
        return now >= self._clear_until
