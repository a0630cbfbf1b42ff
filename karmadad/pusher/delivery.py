"""Takes a push through its steps in a safe sequence, and records each in the inventories.

Nothing is removed unless all that replaces it is in place. Helm hooks run before and after the rest, as under Helm.
"""

from collections.abc import Container, Sequence

import anyio
from msgspec.structs import replace

from karmadad.api.objects import Ref
from karmadad.core import works
from karmadad.core.completion import time_to_live
from karmadad.core.failover.departures import replacement_applied
from karmadad.core.status import CopyState
from karmadad.core.works import Removal
from karmadad.pusher.following import OrderFollower
from karmadad.pusher.hooks import HookError, HookRunner, PushStopped
from karmadad.pusher.options import Options
from karmadad.pusher.orders import Order
from karmadad.pusher.preview import HAS_EXPIRED, KEPT_BY_CHART
from karmadad.pusher.report import CopyKey, OnProgress, PushReport
from karmadad.pusher.results import Plan, PushError, PushResult, State
from karmadad.pusher.sequence import sequence_of, stages_of
from karmadad.pusher.session import PushSession

_SAVE_TIMEOUT = 10.0
_SHORT_LIFE = 60  # seconds to live, under which a Job's pods could be gone before their logs are read


class PushDelivery:
    """Carries out the orders of one push."""

    def __init__(
        self,
        session: PushSession,
        orders: Sequence[Order],
        plan: Plan,
        options: Options,
        on_progress: OnProgress | None,
    ) -> None:
        self._session = session
        self._orders = orders
        self._options = options
        self.report = report = PushReport(session, orders, plan, on_progress)
        self._follower = OrderFollower(session, report, plan)
        # These get their time to live once the push is done with them.
        self._short_lived = {order.key: order for order in orders if self._is_short_lived(order)}
        orders = [order.with_time_to_live(None) if order.key in self._short_lived else order for order in orders]
        self._writes = [order for order in orders if not (order.removal or order.hook)]
        hooks = [order for order in orders if order.hook]
        self._idle_hooks = [order for order in hooks if report[order.key].action in ("skip", "keep")]
        due = [order for order in hooks if order not in self._idle_hooks]
        self._hooks = HookRunner(session, report, due, self._deliver)

    async def begin(self) -> None:
        """Lists every object in its member's inventory, before any is written."""
        for order in self._orders:
            entries = self._session.inventories[order.member].entries
            if order.key not in self.report.copies:
                del entries[order.ref]
            elif order.again and order.ref in entries:
                entries[order.ref] = order.entry_before(entries[order.ref])
            else:
                entries[order.ref] = order.entry
            if order.removal or order.hook or order.again:
                self._session.members[order.member].executor.forget(order.work.metadata.name)
        await self._session.must_save()

    async def run(self, *, wait: bool, timeout: float) -> PushResult:
        problems: Sequence[str] = ()
        for copy in (self.report[order.key] for order in self._idle_hooks):
            self.report.set((copy.ref, copy.member), "skipped" if copy.action == "skip" else "kept", copy.reason)
        try:
            problems = await self._carry_out(wait, timeout)
            await self.report.explain_failures()
            await self._give_times_to_live()
        finally:
            for key in self.report.having("pending"):
                self.report.set(key, "skipped", "the push stopped before it was done")
            unsaved = await self._save()
        return self.report.result(unsaved or problems)

    async def remember(self) -> list[str]:
        """Stores what the next run needs in order to write nothing, and to run no Job again."""
        # Under --watch, a later push may have left a member out.
        for order in (each for each in self._writes if each.member in self._session.inventories):
            entries = self._session.inventories[order.member].entries
            for observed in self._follower.status(order).manifest_statuses:
                entries[order.ref] = self._short_lived.get(order.key, order).entry_after(observed)
        return await self._session.save()

    def report_contests(self) -> None:
        """Tells of each copy that something on its member keeps undoing."""
        for order in self._writes:
            if message := works.contest_of(self._follower.status(order)):
                self.report.set(order.key, self.report[order.key].state, f"contested: {message}")

    async def _save(self) -> list[str]:
        with anyio.move_on_after(_SAVE_TIMEOUT, shield=True):
            return await self.remember()
        return ["the inventories could not be written in time"]

    async def _carry_out(self, wait: bool, timeout: float) -> Sequence[str]:
        """Returns the problems that are not those of a copy."""
        try:
            with anyio.move_on_after(timeout):
                await (self._uninstall() if self._options.delete else self._deploy(wait))
                return ()
            self._follower.time_out(timeout)
            return () if self.report.having("failed") else [f"timed out after {timeout:g}s; push again to finish"]
        except PushStopped:
            pass
        except HookError as error:
            self.report.set(error.order.key, "failed", str(error))
        except PushError as error:
            return error.problems
        return ()

    async def _deploy(self, wait: bool) -> None:
        foundations, supports, waves = sequence_of(self._writes)
        wait = wait or "test" in self._options.hooks
        vanished = self._vanished({order.key for wave in (waves if wait else waves[:-1]) for order in wave})
        self._writes = [order for order in self._writes if order.key not in vanished]
        await self._follower.apply([foundations])
        await self._hooks.run("pre")
        await self._follower.apply([supports])
        for wave in waves:
            present = [order for order in wave if order.key not in vanished]
            if reruns := [order for order in present if order.again]:
                await self._hooks.make_way(reruns)
            self.report.started.update(order.key for order in present if self.report[order.key].action == "create")
            await self._follower.apply(stages_of(present))
            await self._save()  # before the wait, during which a pipeline is most likely to be killed
            if wave is not waves[-1]:
                await self._follower.until([order for order in present if order.step.waits], _is_settled)
                if any(self.report[order.key].state == "failed" for order in wave):
                    raise PushStopped
        await self._await_health(wait)
        await self._hooks.run("post")
        await self._hooks.run("test")
        await self._remove(stages_of(self._leaving()))

    def _vanished(self, awaited: Container[CopyKey]) -> set[CopyKey]:
        """Reports the jobs that are gone without having been seen to succeed. They are not created again."""
        copies = ((order, self.report[order.key]) for order in self._writes)
        gone = [(order, copy) for order, copy in copies if copy.action == "lost" or copy.reason == HAS_EXPIRED]
        for order, copy in gone:
            matters = copy.action == "lost" or (order.key in awaited and order.step.waits)
            self.report.set(order.key, "failed" if matters else "kept", copy.reason)
        return {order.key for order, _ in gone}

    def _is_short_lived(self, order: Order) -> bool:
        if order.removal or not order.is_run or self.report[order.key].action != "create":
            return False
        seconds = time_to_live(order.manifest)
        return isinstance(seconds, int) and seconds < _SHORT_LIFE

    async def _give_times_to_live(self) -> None:
        """If this is cut short, the next push does it, as it would repair any other drift."""
        jobs = [order for key, order in self._short_lived.items() if key in self._follower.submitted]
        # As having run, or a hook that has been deleted would be created again.
        await self._follower.try_to_apply([order._replace(entry=replace(order.entry, ran=True)) for order in jobs])
        self._hooks.forget([order for order in jobs if order.hook])

    async def _uninstall(self) -> None:
        await self._hooks.run("pre")
        foundations, *rest = stages_of(self._leaving())
        await self._remove(rest)
        await self._hooks.run("post")
        await self._hooks.remove_all()
        await self._remove([foundations])

    async def _deliver(self, hooks: Sequence[Order]) -> None:
        try:
            await self._follower.apply(stages_of(hooks))
            await self._follower.until(hooks, lambda _, state: state == "healthy")
        except PushStopped:
            await self.report.explain_failures()  # now, since hook-failed deletes the pods
            raise

    async def _await_health(self, wait: bool) -> None:
        moved = {order.ref for order in self._orders if order.removal and order.entry.graceful and not order.stale}
        awaited = [order for order in self._writes if (wait and order.step.waits) or order.ref in moved]
        await self._follower.until(awaited, _is_settled)

    def _leaving(self) -> list[Order]:
        """The removals to carry out. The others are reported as kept."""
        leaving = []
        for order in self._orders:
            if order.removal and (copy := self.report.copies.get(order.key)):
                if copy.action == "keep":
                    self.report.set(order.key, "kept", copy.reason)
                    # It keeps this push's marks, so that a later push of this name takes it back, as Helm would.
                    if copy.reason == KEPT_BY_CHART:
                        del self._session.inventories[order.member].entries[order.ref]
                else:
                    leaving.append(order)
        # A copy that has to stay may be using any other, so everything on its member stays with it.
        pinned = self._pinned_members()
        for order in leaving:
            if order.member in pinned:
                self.report.set(order.key, "kept", f"{pinned[order.member]} cannot leave this member yet")
        return [order for order in leaving if order.member not in pinned]

    async def _remove(self, stages: Sequence[Sequence[Order]]) -> None:
        for stage in reversed(stages):
            self._follower.submit(stage)
            await self._follower.until(stage, lambda _, state: state != "pending")
            for order in stage:
                self._session.members[order.member].executor.forget(order.work.metadata.name)
                del self._session.inventories[order.member].entries[order.ref]

    def _pinned_members(self) -> dict[str, Ref]:
        copies: dict[Ref, dict[str, CopyState]] = {}
        for order in self._writes:
            status = self._follower.status(order)
            state = CopyState(order.member, works.outcome(order.work, status), status)
            copies.setdefault(order.ref, {})[order.member] = state
        return {
            order.member: order.ref
            for order in self._orders
            if order.removal is Removal.KEEP_DATA and order.key in self.report.copies
            if not order.entry.hook  # a hook's run needs no replacement
            if order.work.spec.suspend_dispatching or not replacement_applied(order.spec, copies.get(order.ref, {}))
        }


def _is_settled(_: Order, state: State) -> bool:
    return state in ("healthy", "kept")
