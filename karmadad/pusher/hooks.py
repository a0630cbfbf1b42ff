"""Runs the Helm hooks of one push, a phase at a time, and records on each member which of them have run.

A job that runs again makes way for its next run as a hook does, so that is here too.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.objects import Object
from karmadad.core import works
from karmadad.core.apply import ownership
from karmadad.core.completion import Ending, ending_of
from karmadad.core.works import Removal
from karmadad.errors import KarmadadError
from karmadad.pusher import helm
from karmadad.pusher.inventory import HookRun
from karmadad.pusher.orders import Order
from karmadad.pusher.progress import progress_of
from karmadad.pusher.report import PushReport
from karmadad.pusher.session import PushSession
from karmadad.runtime.queue import Priority

_LOOK_EVERY = 0.05


class PushStopped(Exception):
    """A copy has failed, so the steps after it are not begun."""


class HookError(KarmadadError):
    """A hook's object cannot be read or deleted on its member."""

    def __init__(self, order: Order, cause: object) -> None:
        super().__init__(str(cause))
        self.order = order


@dataclass
class HookRunner:
    """Does all that surrounds a hook's run. Creating it and waiting for its end is left to `deliver`."""

    session: PushSession
    report: PushReport
    orders: Sequence[Order]
    deliver: Callable[[Sequence[Order]], Awaitable[None]]  # raises PushStopped if one of the hooks fails

    async def run(self, phase: helm.Phase) -> None:
        """Runs the hooks that are due in this phase. Raises PushStopped if one fails."""
        due = [order for order in self.orders if phase in map(helm.phase_of, self._run_of(order).due)]
        if not due:
            return
        runs = [order for order in due if helm.runs_to_completion(order.ref)]
        await self._delete([order for order in runs if await self._is_in_the_way(order)])
        for order in runs:
            if await self._live(order) is None:
                self.report.started.add(order.key)
            self._record(order, replace(self._run_of(order), started=True))
        await self.session.must_save()
        try:
            await self._deliver_in_sequence(due)
        except PushStopped:
            await self._clean_up([order for order in runs if await self._has_failed(order)], Ending.FAILED)
            raise
        for order in due:
            run = self._run_of(order)
            self._record(order, replace(run, due=[e for e in run.due if helm.phase_of(e) != phase], started=False))
            if self._run_of(order).due:  # it has not passed until it has run in its later phases too
                self.report.set(order.key, "pending", "")
        await self.session.must_save()  # first, since a hook that is deleted leaves no other sign of having run
        await self._clean_up(due, Ending.SUCCEEDED)

    async def make_way(self, jobs: Sequence[Order]) -> None:
        """Deletes the earlier runs of jobs that are no hooks. Their pods go first, so that no two runs overlap."""
        await self._delete([o._replace(work=works.with_annotation(o.work, wellknown.FOREGROUND, "true")) for o in jobs])
        for order in jobs:
            self.session.inventories[order.member].entries[order.ref] = order.entry
        await self.session.must_save()

    async def remove_all(self) -> None:
        """Ends a deletion: no later push would remove what its hooks have left."""
        await self._delete(self.orders)
        for order in self.orders:
            del self.session.inventories[order.member].entries[order.ref]

    async def _deliver_in_sequence(self, orders: Sequence[Order]) -> None:
        """Each hook has succeeded on every member before the next begins on any."""
        steps: dict[tuple[int, str, str], list[Order]] = {}
        for order in orders:
            assert order.hook is not None
            steps.setdefault(helm.sequence_key(order.hook, order.ref), []).append(order)
        try:
            for key in sorted(steps):
                await self.deliver(steps[key])
        finally:
            self.forget(orders)  # or an executor would bring back a hook that is deleted

    async def _is_in_the_way(self, order: Order) -> bool:
        """A run that an interrupted push started is waited for, and only started again if it has failed."""
        return await self._has_failed(order) if self._run_of(order).started else await self._live(order) is not None

    async def _has_failed(self, order: Order) -> bool:
        live = await self._live(order)
        return live is not None and ending_of(live, live.get("status")) is Ending.FAILED

    async def _clean_up(self, orders: Sequence[Order], ending: Ending) -> None:
        # Helm never deletes a CRD that is a hook, as its objects would go with it.
        spent = [order for order in orders if order.hook and order.hook.is_deleted_once(ending)]
        await self._delete([order for order in spent if order.ref.group_kind != ownership.DEFINITION])

    async def _delete(self, orders: Sequence[Order]) -> None:
        """Returns once the executors have seen the objects go, so that none takes an old run's end for a new one's."""
        leaving = [o._replace(work=works.with_annotation(o.work, wellknown.DEPARTURE, Removal.DELETE)) for o in orders]
        for order in leaving:
            self.session.members[order.member].executor.submit(order.work, Priority.LIVE)
        try:
            for order in leaving:
                while not await self._is_gone(order):
                    await self.session.wait_for_change(_LOOK_EVERY)
        finally:
            self.forget(leaving)

    def forget(self, orders: Sequence[Order]) -> None:
        for order in orders:
            self.session.members[order.member].executor.forget(order.work.metadata.name)

    async def _is_gone(self, order: Order) -> bool:
        state, reason, refused = progress_of(order, self.session.status(order.member, order.work))
        if unready_reason := self.session.unready_reason(order.member):
            raise HookError(order, f"the member is {unready_reason}")
        if refused:
            raise HookError(order, reason)
        return state != "pending" and not (order.is_run and await self._live(order))

    async def _live(self, order: Order) -> Object | None:
        """This push's Job or Pod, as the member's executor sees it."""
        member = self.session.members[order.member]
        resource = member.discovery.preferred(order.ref.group_kind)
        try:
            live = await member.executor.objects.get(resource, order.ref) if resource else None
        except KarmadadError as error:
            raise HookError(order, error) from None
        return None if live is None or ownership.foreign_owner(live, self.session.fleet) else live

    def _run_of(self, order: Order) -> HookRun:
        return self.session.inventories[order.member].entries[order.ref].hook or HookRun(release="")

    def _record(self, order: Order, run: HookRun) -> None:
        self.session.inventories[order.member].entries[order.ref] = replace(order.entry, hook=run)
