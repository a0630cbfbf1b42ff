"""Simulated time: an event loop that jumps to its next timer instead of waiting, and a clock that follows it."""

import asyncio
import heapq
import itertools
import math
from contextvars import Context, ContextVar, copy_context
from datetime import UTC, datetime, timedelta
from functools import partial

from anyio._backends import _asyncio as anyio_backend
from anyio._core import _eventloop as anyio_core

from karmadad.runtime.clock import Clock

PROCESS = ContextVar("process", default=None)  # the MemoryProcess that a task or a callback belongs to


class _Callback(asyncio.Handle):
    """A handle, for a timer too, that is quicker to make and to cancel because it knows no debug mode."""

    __slots__ = ()
    _source_traceback = _repr = None

    def __init__(self, callback, args, loop, context):
        self._callback, self._args, self._loop, self._cancelled = callback, args, loop, False
        self._context = copy_context() if context is None else context

    def cancel(self):
        self._cancelled, self._callback, self._args = True, None, None


class SimulatedLoop(asyncio.BaseEventLoop):
    """Time passes only when no task can run, so a test gives the same result on a busy machine. It does no I/O."""

    def __init__(self):
        super().__init__()
        self.frozen = {}  # by process, the callbacks that came due while it was frozen
        self.passes_left = math.inf  # `run_for` ends early when there are none, so that a busy loop cannot hang it
        self._now = 0.0
        self._timers = []
        self._order = itertools.count()  # timers that are due together run in the order in which they were set
        self._outside = Context()

    def time(self):
        return self._now

    def call_soon(self, callback, *args, context=None):
        handle = _Callback(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_at(self, when, callback, *args, context=None):
        timer = _Callback(callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def call_outside(self, delay, callback, *args):
        """Like `call_later`, for what a server or the network does: it happens even if the caller is frozen by then."""
        return self.call_at(self._now + delay, callback, *args, context=self._outside)

    def run_forever(self):
        """anyio asks for the running loop at every step, and Python 3.11 makes a system call for each answer."""
        usual = anyio_core.current_async_library, anyio_backend.get_running_loop, anyio_backend.current_task
        anyio_core.current_async_library = lambda: "asyncio"
        anyio_backend.get_running_loop = lambda: self
        anyio_backend.current_task = partial(asyncio.current_task, self)
        try:
            super().run_forever()
        finally:
            anyio_core.current_async_library, anyio_backend.get_running_loop, anyio_backend.current_task = usual

    def run_for(self, seconds):
        """Or until something calls `stop`."""
        timer = self.call_outside(seconds, self.stop)
        self.run_forever()
        timer.cancel()

    def spend(self, seconds):
        """Lets time pass within a callback, as work does that keeps the event loop from its next turn."""
        self._now += seconds

    def thaw(self, process):
        self._ready.extend(self.frozen.pop(process, ()))

    def _run_once(self):
        ready, timers = self._ready, self._timers
        self.passes_left -= 1
        if self.passes_left == 0:
            self.stop()
        while not (ready or self._stopping):
            assert timers, "every task is waiting, and no timer is set"
            when, _, timer = heapq.heappop(timers)
            if not timer._cancelled:
                self._now = max(self._now, when)
                ready.append(timer)
        while timers and timers[0][0] <= self._now:
            ready.append(heapq.heappop(timers)[2])
        for _ in range(len(ready)):
            handle = ready.popleft()
            if handle._cancelled:
                continue
            if self.frozen and (waiting := self.frozen.get(handle._context.get(PROCESS))) is not None:
                waiting.append(handle)
            else:
                handle._run()

    def _write_to_self(self):
        """There is no selector to wake."""


class SimulatedClock(Clock):
    """The time of day on a SimulatedLoop. Change `epoch` to make it jump, as a machine's clock can."""

    def __init__(self, loop):
        self.epoch = datetime(2026, 1, 1, tzinfo=UTC)
        self._loop = loop

    def precise(self):
        return self.epoch + timedelta(seconds=self._loop.time())

    def uptime(self):
        return self._loop.time()


class SkewedClock(Clock):
    """One machine's clock, which is `skew` seconds ahead of another."""

    def __init__(self, base):
        self.skew = 0.0
        self._base = base

    def precise(self):
        return self._base.precise() + timedelta(seconds=self.skew)

    def uptime(self):
        return self._base.uptime()
