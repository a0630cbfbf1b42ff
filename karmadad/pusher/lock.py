"""Keeps two runs of one push apart, by a lease on each inventory that the run uses.

It is in the inventory, and is no Lease object, so it takes no further rights. It is taken over the versions that the
run has planned from, and only once there is something to write, so a push that changes nothing still writes nothing.
As in leader election, the holder stops writing before anyone may take over, and each side goes by its own clock.
"""

import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial

import anyio

from karmadad.config import Config
from karmadad.errors import KarmadadError
from karmadad.kube.errors import Forbidden, Unreachable
from karmadad.pusher.inventory import NAMESPACE, Holder, Inventory, Superseded
from karmadad.pusher.results import PushError
from karmadad.runtime.clock import Clock
from karmadad.runtime.tasks import Tasks, run_all

_LOOK_EVERY = 0.5
_LONGEST_LEASE = 600.0  # whatever a holder has asked for
_RELEASE_TIMEOUT = 5.0


class Unlocked(Unreachable):
    """A write was stopped because the run does not hold the lock on that member."""


class PushLock:
    """One run's hold on the inventories of its push."""

    def __init__(self, push: str, config: Config, inventories: Mapping[str, Inventory]) -> None:
        self.lost = anyio.Event()
        self.superseded = f"another run of the push {push} has taken over"
        self._push = push
        self._timing = config.leader_election
        self._inventories = inventories
        self.name = f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}"
        self._tried: dict[str, Inventory] = {}
        self._renewed: dict[str, tuple[float, datetime]] = {}
        self._dead: set[Holder] = set()  # others' locks that were seen to run out
        self._renewals = Tasks[str]()
        self._turn = anyio.Lock(fast_acquire=True)

    async def run(self) -> None:
        await self._renewals.run()

    @property
    def is_abandoned(self) -> bool:
        """Whether another run's lock is still there. After `wait_until_free`, that run is dead."""
        return bool(self._others())

    def has_taken(self, member: str) -> bool:
        return member in self._renewed

    def check(self, member: str) -> None:
        """Stops a write unless no other run can have the lock."""
        if self.lost.is_set():
            raise Unlocked(self.superseded)
        if member not in self._renewed:
            raise Unlocked(f"the push {self._push} is not locked on {member}")
        # The event loop's clock stands still while the machine sleeps.
        by_loop, by_day = self._renewed[member]
        age = max(anyio.current_time() - by_loop, (Clock().precise() - by_day).total_seconds())
        if age >= self._timing.renew_deadline:
            raise Unlocked(f"the lock on {member} could not be renewed")

    async def wait_until_free(self, reload: Callable[[], Awaitable[None]], patience: float) -> None:
        """Returns once every other lock is released or has run out. One that is renewed gets `patience` seconds."""
        began, is_alive = anyio.current_time(), False
        seen: dict[str, tuple[Holder, float]] = {}
        while True:
            now, others = anyio.current_time(), self._others()
            for member, holder in others.items():
                if member not in seen or seen[member][0] != holder:
                    is_alive |= member in seen
                    seen[member] = holder, now
            held = [each for name, each in others.items() if now - seen[name][1] < min(each.seconds, _LONGEST_LEASE)]
            if not held:
                self._dead = set(others.values())
                return
            if is_alive and now - began >= patience:
                advice = "try again when it is done, or wait for it with --lock-timeout"
                raise PushError([f"another push named {self._push} is running, as {held[0].name}; {advice}"])
            await anyio.sleep(_LOOK_EVERY)
            await reload()

    async def take(self, members: Collection[str]) -> bool:
        """Locks these members, and all that have an inventory.

        False if another run has written one since it was loaded. Raises PushError for other failures.
        """
        async with self._turn:
            if self.lost.is_set() or not self._dead.issuperset(self._others().values()):
                return False
            in_use = (name for name, inventory in self._inventories.items() if inventory.stored)
            wanted = sorted({*members, *in_use}.difference(self._renewed))
            # Of two runs that start together, the first member picks one. The others then have no contest.
            taken = await self._on_all(wanted[:1], self._take) and await self._on_all(wanted[1:], self._take)
            # The other run may use none of these members. Each writes before it reads, so one sees the other.
            unused = [name for name in self._inventories if wanted and name not in self._renewed]
            return taken and await self._on_all(unused, self._require_unused)

    async def release(self) -> None:
        """Stops all writes. A lock that cannot be released runs out by itself."""

        async def unlock(inventory: Inventory) -> None:
            with suppress(KarmadadError):
                await inventory.unlock(self.name)

        tried, self._tried, self._renewed = self._tried, {}, {}
        for member in tried:
            self._renewals.stop(member)
        with anyio.move_on_after(_RELEASE_TIMEOUT, shield=True):
            await run_all(*(partial(unlock, inventory) for inventory in tried.values()))

    async def close(self) -> None:
        """Releases the lock for good."""
        self.lost.set()
        await self.release()

    def _others(self) -> dict[str, Holder]:
        holders = ((member, inventory.holder) for member, inventory in self._inventories.items())
        return {member: holder for member, holder in holders if holder and holder.name != self.name}

    async def _on_all(self, members: Collection[str], job: Callable[[str], Awaitable[None]]) -> bool:
        superseded, problems = [], []

        async def run(member: str) -> None:
            try:
                await job(member)
            except Superseded:
                superseded.append(member)
            except KarmadadError as error:
                is_closed = isinstance(error, Forbidden) and NAMESPACE in error.message
                hint = "; --namespaced keeps it in the push's own namespace" if is_closed else ""
                problems.append(f"{member}: inventory: {error}{hint}")

        await run_all(*(partial(run, member) for member in members))
        if problems:
            raise PushError(sorted(problems))
        return not superseded

    async def _take(self, member: str) -> None:
        inventory = self._tried[member] = self._inventories[member]
        await self._renew(member, inventory)
        self._renewals.start(member, partial(self._keep, member, inventory))

    async def _require_unused(self, member: str) -> None:
        if await self._inventories[member].exists():
            raise Superseded

    async def _renew(self, member: str, inventory: Inventory) -> None:
        began = anyio.current_time(), Clock().precise()
        await inventory.lock(Holder(name=self.name, renewed=began[1], seconds=self._timing.lease_duration))
        if member in self._tried:
            self._renewed[member] = began

    async def _keep(self, member: str, inventory: Inventory) -> None:
        """A lock that has run out is still this run's if nobody has taken it, which a renewal finds out."""
        while not self.lost.is_set():
            await anyio.sleep(self._timing.retry_period)
            try:
                if inventory.holder is None or inventory.holder.name != self.name:
                    raise Superseded  # as it was loaded again since
                with anyio.move_on_after(self._timing.renew_deadline / 2):
                    await self._renew(member, inventory)
            except Superseded:
                self.lost.set()
            except KarmadadError:
                continue
