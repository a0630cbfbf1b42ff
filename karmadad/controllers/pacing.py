"""Keeps what is written behind from competing for the API servers with what is more urgent, without starving it."""

from collections.abc import Callable

import anyio

TRICKLE = 1.0  # seconds between turns under congestion; one turn can be a dozen writes


class Pacing:
    def __init__(self, is_congested: Callable[[], bool]) -> None:
        self._is_congested = is_congested
        self._line = anyio.Lock()

    async def turn(self) -> None:
        if self._is_congested():
            async with self._line:
                if self._is_congested():
                    await anyio.sleep(TRICKLE)
