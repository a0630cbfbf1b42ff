"""Goes through any number of keys without holding up the event loop."""

from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import Generic, TypeVar

import anyio
from anyio.lowlevel import checkpoint

K = TypeVar("K", bound=Hashable)

SLICE = 1000  # keys that are visited between two turns of the event loop


class Sweep(Generic[K]):
    """Visits keys in order. A few are visited at once, and `run` takes the rest of many a slice at a time."""

    def __init__(self, visit: Callable[[K], None]) -> None:
        self._visit = visit
        self._pending: dict[K, None] = {}
        self._wake: anyio.Event | None = None

    def add(self, keys: Iterable[K]) -> None:
        """A key that is still waiting is visited only once."""
        was_idle = not self._pending
        self._pending.update(dict.fromkeys(keys))
        if was_idle:
            self._visit_slice()
        if self._pending and self._wake:
            self._wake.set()

    async def run(self) -> None:
        while True:
            while self._pending:
                self._visit_slice()
                await checkpoint()
            self._wake = anyio.Event()
            await self._wake.wait()

    def _visit_slice(self) -> None:
        for key in list(islice(self._pending, SLICE)):
            del self._pending[key]
            self._visit(key)
        if not self._pending:
            self._pending = {}  # a dict keeps the room of its deleted keys
