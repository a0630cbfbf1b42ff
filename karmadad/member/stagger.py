"""Spreads out what all members would do at once, so that the event loop stays responsive in a large fleet."""

import math

import anyio
import anyio.lowlevel

BATCH = 25  # probes that begin together. One at a time they would cost far more CPU, as each would wake the process.
_SLOT = 0.05  # seconds from one batch to the next
_CALM_TURN = 0.02  # seconds in which a turn of the event loop ends, unless it has work piling up
_MOST_TURNS = 5  # that a member waits for a calm one, so that a busy daemon still starts it
WATCHES_AT_ONCE = 10  # that begin in two turns of the event loop
# Seconds between two tries of silent members. Each takes a TLS handshake, which costs far more than a request.
_SILENT_PROBE_SLOT = 0.01
_FIRST_RETRY_SLOT = 0.02  # of a watch, which may only have been cut
_RETRY_SLOT = 0.1  # longer, since a probe that is answered ends the wait
_SILENT_PER_INTERVAL = 1000  # at the least. Rule 15: after an outage of our own, members must return together.


class Slots:
    """Hands out times at which to begin: so many seconds apart, and each to at most `size` callers."""

    def __init__(self, seconds: float, size: int = 1) -> None:
        self._seconds, self._size = seconds, size
        self._last = -math.inf
        self._in_last = 0

    def reserve(self) -> float:
        """An `anyio.current_time()`, which may have passed."""
        now = anyio.current_time()
        if now >= self._last + self._seconds or self._in_last == self._size:
            self._last, self._in_last = max(now, self._last + self._seconds), 0
        self._in_last += 1
        return self._last


class Stagger:
    """Is shared by the members of one process. Nobody waits here for a member's answer."""

    def __init__(self, probe_interval: float = math.inf) -> None:
        self._starting = anyio.Lock()
        self._watching = anyio.Semaphore(WATCHES_AT_ONCE)
        self._probes = Slots(_SLOT, BATCH)
        self._silent_probes = Slots(min(_SILENT_PROBE_SLOT, probe_interval / _SILENT_PER_INTERVAL))
        self._first_retries, self._retries = Slots(_FIRST_RETRY_SLOT), Slots(_RETRY_SLOT)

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

    def retry_slot(self, is_first: bool) -> float:
        """When a watch that has had no answer may try again."""
        return (self._first_retries if is_first else self._retries).reserve()

    async def before_probe(self, *, is_answering: bool = True) -> None:
        """After a stall many probes are overdue, and would otherwise fall due together from then on."""
        slot = (self._probes if is_answering else self._silent_probes).reserve()
        if slot > anyio.current_time():
            await anyio.sleep_until(slot)
