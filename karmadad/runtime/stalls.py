"""Notices when this process does not get to run, as when a hook blocks or the machine swaps."""

import math

import anyio

from karmadad.core.own_trouble import EVENT_LOOP_STALLED
from karmadad.runtime.controller import Cache, Start
from karmadad.runtime.logs import get_logger
from karmadad.runtime.metrics import Metrics

_TICK = 0.5
_ORDINARY = 0.1  # seconds by which a timer may be late on a loop that is merely busy
_STALL = 2.0
# A stall that ends between two ticks goes unseen. So after a late tick they come more often, for `_STALL` seconds.
_SHORT_TICK = 0.1

_log = get_logger(__name__)


class Stalls(Cache):
    """Measures how late the event loop is, so that time in which we could not listen is not held against a member.

    After a stall, overdue timers run in any order. So every answer includes a tick that is late and has yet to run.
    """

    needed_by = Start.AT_ONCE

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._due = math.inf
        self._lost = 0.0
        self._late_at = self._ended_at = -math.inf

    async def run(self) -> None:
        while True:
            tick = _SHORT_TICK if anyio.current_time() - self._late_at < _STALL else _TICK
            self._due = anyio.current_time() + tick
            await anyio.sleep(tick)
            self._metrics.event_loop_lag.observe(lag := self._lag())
            if lag > _ORDINARY:
                self._lost += lag - _ORDINARY
                self._late_at = anyio.current_time()
            if lag >= _STALL:
                self._ended_at = anyio.current_time()
                _log.warning(
                    "karmadad was stalled; that time does not count against any member",
                    reason=EVENT_LOOP_STALLED,
                    seconds=round(lag, 1),
                )

    def running_time(self) -> float:
        """The event loop's time, on a clock that stands still while the loop does."""
        return min(anyio.current_time(), self._due + _ORDINARY) - self._lost

    def any_within(self, seconds: float) -> bool:
        return self._lag() >= _STALL or anyio.current_time() - self._ended_at < seconds

    def _lag(self) -> float:
        return max(0.0, anyio.current_time() - self._due)
