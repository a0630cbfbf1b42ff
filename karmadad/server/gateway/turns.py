"""Keeps the gateway's bulk work from delaying deliveries, with which it shares the event loop.

A delivery takes dozens of passes of the loop. If each open list and stream handled a chunk in every pass, a caller with
many of them would make each pass long. So they take turns, and leave gaps while something is being delivered.
"""

from contextvars import ContextVar

import anyio

from karmadad.controllers.members.running import Members
from karmadad.runtime.manager import Manager

SMALL = 4096  # bytes. A keystroke or a line of a log does not queue behind other callers' lists.
GAP = 0.005


class BulkTurns:
    """Lets one large chunk be handled at a time."""

    def __init__(self, manager: Manager, members: Members) -> None:
        self._queues = manager.queues
        self._members = members
        self._lock = anyio.Lock()

    async def take(self) -> None:
        async with self._lock:
            await anyio.sleep(GAP if self._is_delivering() else 0)

    def _is_delivering(self) -> bool:
        propagation = self._queues.get("propagation")
        if propagation is not None and propagation.running_for():
            return True
        return any(member.executor.queue.running_for() for member in self._members.values())


# Set for the length of a call, so that it holds for every read on the call's behalf, whichever route makes it.
current_turns = ContextVar[BulkTurns | None]("current_turns", default=None)


async def in_turn(chunk: bytes) -> bytes:
    """Gives the chunk back once it may be handled. Until then, its connection is not read."""
    if len(chunk) > SMALL and (turns := current_turns.get()):
        await turns.take()
    return chunk
