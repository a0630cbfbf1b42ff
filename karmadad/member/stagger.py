"""Spreads out what all members would do at once, so that the event loop stays responsive in a large fleet."""

import math

import anyio
import anyio.lowlevel

BATCH = 25  # probes that begin together. One at a time they would cost far more CPU, as each would wake the process.
_SLOT = 0.05  # seconds from one batch to the next
_CALM_TURN = 0.02  # seconds in which a turn of the event loop ends, unless it has work piling up
_MOST_TURNS = 5  # that a member waits for a calm one, so that a busy daemon still starts it
WATCHES_AT_ONCE = 10  # that begin in two turns of the event loop


class Stagger:
    """Is shared by the members of one process. Nobody waits here for a member's answer."""

    def __init__(self) -> None:
        self._starting = anyio.Lock()
        self._watching = anyio.Semaphore(WATCHES_AT_ONCE)
        self._slot = -math.inf  # when the last batch of probes begins
        self._in_slot = 0

    async def before_start(self) -> None:
        """A start takes several TLS handshakes and lists, so the next waits until the loop has caught up."""
        async with self._starting:
            for _ in range(_MOST_TURNS):
                began = anyio.current_time()
                await anyio.lowlevel.checkpoint()
                if anyio.current_time() - began < _CALM_TURN:
                    return

    async def before_watch(self) -> None:
        """A kind's first copy takes a new connection, and one workload may be that on every member.

        This does not wait for a calm turn. A large delivery leaves none, and its copies would pile up behind the watch.
        """
        async with self._watching:
            await anyio.lowlevel.checkpoint()

    async def before_probe(self) -> None:
        """After a stall many probes are overdue, and would otherwise fall due together from then on."""
        now = anyio.current_time()
        if now >= self._slot + _SLOT or self._in_slot == BATCH:
            self._slot, self._in_slot = max(now, self._slot + _SLOT), 0
        self._in_slot += 1
        if self._slot > now:
            await anyio.sleep(self._slot - now)
