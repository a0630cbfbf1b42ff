"""Makes a silent server's watches take turns at trying it again.

A member has about eight, and behind a load balancer each try costs a TLS handshake. With a hundred members down,
those would take all of the process's time.
"""

import math
from collections.abc import Callable

import anyio

# Seconds between two turns. They are a watch's own shortest back-offs, so one that is alone is not held up.
_FIRST_PAUSE = 0.07
_LONGEST_PAUSE = 3.5


class RetryTurns:
    """Lets one try through at a time, ever more rarely, and all of them once the server has answered anything."""

    def __init__(self, next_slot: Callable[[bool], float] = lambda _: -math.inf) -> None:
        """`next_slot` gives a try its time among those of all servers. It is told whether the try is the first."""
        self._next_slot = next_slot
        self._line = anyio.Lock(fast_acquire=True)
        self._answered: anyio.Event | None = None  # while the server is silent
        self._pause, self._next_turn = _FIRST_PAUSE, -math.inf

    @property
    def is_down(self) -> bool:
        """Whether a second turn has come with no answer, so that a stale connection is not the cause."""
        return self._pause > 2 * _FIRST_PAUSE

    def note_reply(self) -> None:
        if self._answered:
            self._answered.set()
            self._answered, self._pause, self._next_turn = None, _FIRST_PAUSE, -math.inf

    async def wait(self, back_off: float) -> None:
        """For one whose try has had no answer. It waits out its own back-off in any case."""
        answered = self._answered = self._answered or anyio.Event()
        await anyio.sleep(back_off)
        async with self._line:
            await _wait_until(self._next_turn, answered)
            if not answered.is_set():
                await _wait_until(self._next_slot(self._pause == _FIRST_PAUSE), answered)
            if not answered.is_set():
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                self._next_turn = anyio.current_time() + self._pause


async def _wait_until(deadline: float, event: anyio.Event) -> None:
    if deadline > anyio.current_time():
        with anyio.CancelScope(deadline=deadline):
            await event.wait()
