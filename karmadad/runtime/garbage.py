"""When a process that serves collects garbage, and gives free memory back.

Reference counts free nearly everything, and the young generations catch the cycles that exceptions leave. A full
collection walks every cache while the event loop stands still, so it waits for a sign that there is something to find.
"""

import gc
import resource
import time

import anyio

_THRESHOLDS = (10_000, 2, 2**31 - 1)  # the last turns Python's own full collections off
YOUNG_FOR = 1.0  # seconds of CPU
WARM_UP = 3600.0  # seconds, in which the caches fill
INTERVAL = 86400.0
GROWTH = 1.1
LITTLE = 10_000  # objects
TRIM_INTERVAL = 60.0


def collect_only_young_objects() -> None:
    gc.set_threshold(*_THRESHOLDS)


async def collect_young_often() -> None:
    """Python counts new objects less freed ones. While caches only change, it would save up one long collection."""
    while True:
        due = time.process_time() + YOUNG_FOR
        while (remaining := due - time.process_time()) > 0:  # noqa: ASYNC110 - no event tells of CPU time
            await anyio.sleep(max(remaining, YOUNG_FOR / 4))
        gc.collect(1)


async def collect_when_grown() -> None:
    """At most once a day, and only if the peak of memory is a tenth above what was last known to be needed."""
    await anyio.sleep(WARM_UP)
    needed = _peak_memory()
    while True:
        await anyio.sleep(INTERVAL)
        # If it was garbage, the mark stays, so that a leak is collected daily and cannot raise it step by step.
        if (peak := _peak_memory()) > needed * GROWTH and gc.collect() < LITTLE:
            needed = peak


async def return_free_memory() -> None:
    """glibc keeps the pages that a list's buffers have used, so memory would step up at each of the first resyncs."""
    await anyio.sleep(TRIM_INTERVAL)
    try:
        import ctypes  # only now, to keep it out of the start

        trim = ctypes.CDLL(None).malloc_trim
    except (ImportError, OSError, AttributeError):  # another C library, or a Python that is built without ctypes
        return
    while True:
        trim(ctypes.c_size_t(0))
        await anyio.sleep(TRIM_INTERVAL)


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
