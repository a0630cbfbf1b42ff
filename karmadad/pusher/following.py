"""Hands orders to the members' executors, and follows them until they are done, have failed, or time is up."""

from collections.abc import Callable, Iterable, Sequence

import anyio

from karmadad.api.objects import Ref
from karmadad.api.work import WorkStatus
from karmadad.core import works
from karmadad.core.apply.ownership import DEFINITION
from karmadad.core.works import Outcome
from karmadad.pusher.bundle import defined_by
from karmadad.pusher.hooks import PushStopped
from karmadad.pusher.orders import Order
from karmadad.pusher.preview import SUSPENDED
from karmadad.pusher.progress import CopyProgress, StagedRollout, needs_stages, progress_of
from karmadad.pusher.report import CopyKey, PushReport
from karmadad.pusher.results import Plan, State
from karmadad.pusher.session import PushSession
from karmadad.runtime.queue import Priority

# A refusal may be a matter of moments, as when a new namespace has no default ServiceAccount yet.
REFUSAL_TIMEOUT = 5.0
# A job's copies start together and tend to end together, and it matters whether a test fails on one member or on all.
PEER_GRACE = 10.0
_LOOK_EVERY = 0.25
_PAUSE_PER_COPY = 0.0001  # between looks, or looking at many copies would starve the executors


class OrderFollower:
    """Keeps the report up to date with what the executors find. Its waits raise PushStopped once a copy has failed."""

    def __init__(self, session: PushSession, report: PushReport, plan: Plan) -> None:
        self.submitted: set[CopyKey] = set()
        self._session = session
        self._report = report
        self._revised = {each.ref for each in plan.copies if needs_stages(each)}
        self._awaited: Sequence[Order] = ()
        self._refused_at: dict[CopyKey, float] = {}
        self._last_seen: dict[CopyKey, tuple[Order, WorkStatus, CopyProgress]] = {}

    def status(self, order: Order) -> WorkStatus:
        return self._session.status(order.member, order.work)

    def submit(self, orders: Iterable[Order]) -> None:
        for order in orders:
            stored = WorkStatus(manifest_statuses=[known]) if (known := order.remembered) else None
            self._session.members[order.member].executor.submit(order.work, Priority.LIVE, stored=stored)
            self.submitted.add(order.key)

    async def apply(self, stages: Iterable[Sequence[Order]]) -> None:
        """Each stage is applied on every member before the next begins."""
        for stage in stages:
            rollouts = self._rollouts(stage)
            self.submit(order for order in stage if order.ref not in rollouts)
            await self._roll_out(list(rollouts.values()))
            await self.until(stage, lambda order, state: state != "pending" and self._is_served(order))

    async def try_to_apply(self, orders: Sequence[Order]) -> None:
        """For writes that are no part of the report. It waits only briefly, and nothing fails."""
        self.submit(orders)
        with anyio.move_on_after(REFUSAL_TIMEOUT):
            while any(works.outcome(order.work, self.status(order)) is Outcome.PENDING for order in orders):
                await self._session.wait_for_change(_LOOK_EVERY)

    async def until(self, orders: Sequence[Order], done: Callable[[Order, State], bool]) -> None:
        while True:
            states = [self._look_at(order) for order in orders]
            if "failed" in states:
                await self._await_peers(orders)
                raise PushStopped
            self._awaited = [order for order, state in zip(orders, states, strict=True) if not done(order, state)]
            if not self._awaited:
                return
            await self._session.wait_for_change(_LOOK_EVERY)
            await anyio.sleep(_PAUSE_PER_COPY * len(orders))

    def time_out(self, timeout: float) -> None:
        # With nothing awaited, time ran out in a soak or between two steps, and what has not begun is what failed.
        for key in [order.key for order in self._awaited] or self._report.having("pending"):
            self._report.set(key, "failed", f"timed out after {timeout:g}s: {self._report[key].reason or 'not done'}")

    async def _await_peers(self, orders: Sequence[Order]) -> None:
        """Gives a job that has failed on one member a moment to end on the others."""
        failed = {ref for ref, _ in self._report.having("failed")}
        peers = [order for order in orders if order.ref in failed and order.is_run and order.step.waits]
        with anyio.move_on_after(PEER_GRACE):
            while peers := [order for order in peers if self._report[order.key].state in ("pending", "applied")]:
                self._awaited = peers
                await self._session.wait_for_change(_LOOK_EVERY)
                for order in peers:
                    self._look_at(order)

    def _rollouts(self, orders: Sequence[Order]) -> dict[Ref, StagedRollout]:
        """For the objects whose policies have stages, unless nothing changes but their replicas."""
        by_object: dict[Ref, list[Order]] = {}
        for order in orders:
            by_object.setdefault(order.ref, []).append(order)
        return {
            ref: StagedRollout(rollout, copies, self._session.clusters())
            for ref, copies in by_object.items()
            if (rollout := copies[0].spec.rollout) and ref in self._revised
        }

    async def _roll_out(self, rollouts: list[StagedRollout]) -> None:
        def is_done(order: Order) -> bool:
            if (state := self._look_at(order)) == "failed":
                raise PushStopped
            return state in ("healthy", "kept")

        while rollouts := [each for each in rollouts if each.progress.phase != "Complete"]:
            for rollout in rollouts:
                self.submit(rollout.advance(is_done))
                if holders := rollout.holders:
                    for order in holders:
                        why = f"it holds stage {rollout.progress.stage}, as {SUSPENDED}"
                        self._report.set(order.key, "failed", why)
                    raise PushStopped
                if rollout.progress.phase == "Failed":
                    for order in [order for order in rollout.begun if not is_done(order)]:
                        why = f"stage {rollout.progress.stage} missed its deadline: {self._report[order.key].reason}"
                        self._report.set(order.key, "failed", why)
                    raise PushStopped
            self._awaited = [order for rollout in rollouts for order in rollout.begun if not is_done(order)]
            await self._session.wait_for_change(_LOOK_EVERY)

    def _look_at(self, order: Order) -> State:
        key, now = order.key, anyio.current_time()
        state, reason, refused = self._progress_of(order)
        if state == "failed" and not order.step.waits:
            state = "applied"  # how it ends is no concern of the push
        if not refused:
            self._refused_at.pop(key, None)
        elif now - self._refused_at.setdefault(key, now) >= REFUSAL_TIMEOUT:
            state = "failed"
        if unready_reason := self._session.unready_reason(order.member):
            state, reason = "failed", f"the member is {unready_reason}"
        self._report.set(key, state, reason)
        return state

    def _progress_of(self, order: Order) -> CopyProgress:
        """Each look is at every copy of a stage, and few of them have changed since the last."""
        status, last = self.status(order), self._last_seen.get(order.key)
        if last is None or last[0] is not order or last[1] is not status:
            last = self._last_seen[order.key] = order, status, progress_of(order, status)
        return last[2]

    def _is_served(self, order: Order) -> bool:
        """Whether the member has come to serve the kind, if the order is for a CRD."""
        if order.ref.group_kind != DEFINITION or works.outcome(order.work, self.status(order)) is not Outcome.APPLIED:
            return True
        discovery = self._session.members[order.member].discovery
        return all(discovery.resource(each.api_version, each.kind) for each in defined_by(order.manifest))
