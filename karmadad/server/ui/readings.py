"""Repeats slow queries in the background for as long as a screen shows them, so that no screen waits for a member."""

import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import anyio

from karmadad.errors import KarmadadError
from karmadad.kube.errors import Forbidden
from karmadad.runtime.logs import get_logger
from karmadad.runtime.tasks import Tasks
from karmadad.util.signal import Signal

T = TypeVar("T")

_FIRST_WAIT = 0.4  # most answers come within this, and spare the screen a placeholder
_UNUSED = 5.0  # after this long without a viewer, an answer is too old to pass for a live one
_RETRY = 2.0  # a failure is not shown for as long as an answer would be
_REST = 2  # a query rests this many times as long as it took, so that a large fleet is asked less often
_log = get_logger("ui")


@dataclass
class Reading(Generic[T]):
    """The last outcome of one query. Before the first, it has neither a value nor an error."""

    value: T | None = None
    error: KarmadadError | None = None
    stamp: object = None  # what the outcome was asked for with
    answered: anyio.Event = field(default_factory=anyio.Event)
    is_running: bool = False
    ended: float = -math.inf
    took: float = 0.0
    used: float = 0.0


class Readings:
    """All screens share them. Nothing is read outside `run`."""

    def __init__(self, changed: Signal[[]]) -> None:
        self._changed = changed
        self._readings: dict[Hashable, Reading[Any]] = {}
        self._tasks = Tasks[Hashable]()
        self.run = self._tasks.run

    async def get(
        self, key: Hashable, query: Callable[[], Awaitable[T]], *, every: float, stamp: object = None, wait: bool = True
    ) -> Reading[T]:
        """The query runs again after `every` seconds, or as soon as the `stamp` has changed."""
        now = anyio.current_time()
        for unused in [name for name, each in self._readings.items() if now - each.used > _UNUSED]:
            del self._readings[unused]
            self._tasks.stop(unused)
        is_new, reading = key not in self._readings, self._readings.setdefault(key, Reading())
        reading.used = now
        if reading.error and not isinstance(reading.error, Forbidden):
            every = min(every, _RETRY)
        pause = max(every if stamp == reading.stamp else 0, reading.took * _REST)
        if not reading.is_running and now - reading.ended >= pause:
            reading.is_running = True
            self._tasks.start(key, partial(self._read, reading, query, stamp))
        if is_new and wait:
            with anyio.move_on_after(_FIRST_WAIT):
                await reading.answered.wait()
        return reading

    async def _read(self, reading: Reading[T], query: Callable[[], Awaitable[T]], stamp: object) -> None:
        began = anyio.current_time()
        try:
            reading.value, reading.error = await query(), None
        except KarmadadError as error:
            reading.value, reading.error = None, error
        except Exception as error:  # one odd object must not take the whole page down
            _log.exception("a query failed")
            reading.value, reading.error = None, KarmadadError(f"unexpected {type(error).__name__}; see the terminal")
        reading.ended = anyio.current_time()
        reading.stamp, reading.took, reading.is_running = stamp, reading.ended - began, False
        reading.answered.set()
        self._changed()
