"""A plugin that times the daemon's event loop from within.

SIGUSR1 makes it report and rest, or start again. SIGUSR2 forces a full garbage collection.
"""

import asyncio
import gc
import signal
import sys
import time

TICK = 0.01
REPORT = "longest stall:"


class Meter:
    def __init__(self, loop):
        self._loop = loop
        self._timer = None

    def toggle(self):
        if self._timer:
            self._timer.cancel()
            self._timer = None
            print(REPORT, *self._longest, file=sys.stderr, flush=True)
        else:
            self._longest = (0.0, 0.0)
            self._tick(time.perf_counter(), time.thread_time())

    def _tick(self, clock_before, cpu_before):
        clock, cpu = time.perf_counter(), time.thread_time()
        self._longest = tuple(map(max, self._longest, (clock - clock_before, cpu - cpu_before)))
        self._timer = self._loop.call_later(TICK, self._tick, clock, cpu)


def register(_plugins):
    loop = asyncio.get_running_loop()
    meter = Meter(loop)
    meter.toggle()
    loop.add_signal_handler(signal.SIGUSR1, meter.toggle)
    loop.add_signal_handler(signal.SIGUSR2, gc.collect)
