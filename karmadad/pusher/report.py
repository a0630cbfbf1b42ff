"""What a push has to say of each copy: how far it has got, whether that is a pass, and what is behind a failure."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import anyio

from karmadad.api.objects import GroupKind, Ref
from karmadad.pusher.failures import FailureDetails, values_of
from karmadad.pusher.orders import Order
from karmadad.pusher.progress import COMPLETE
from karmadad.pusher.results import Plan, PushedCopy, PushResult, State, Verdict
from karmadad.pusher.session import PushSession
from karmadad.runtime.tasks import for_each

OnProgress = Callable[[PushedCopy], object]
CopyKey = tuple[Ref, str]

STARTED_EARLIER = "complete, but an earlier push started it"

_SECRET = GroupKind("", "Secret")
_DETAILS_TIMEOUT = 10.0
_DETAILS_AT_ONCE = 16


class PushReport:
    """The copies of one push, as they stand."""

    def __init__(
        self, session: PushSession, orders: Sequence[Order], plan: Plan, on_progress: OnProgress | None
    ) -> None:
        self.copies = {
            (each.ref, each.member): PushedCopy(
                ref=each.ref,
                member=each.member,
                action=each.action,
                state="skipped" if each.member in plan.unreachable else "pending",
                reason=each.reason,
            )
            for each in plan.copies
        }
        self.started: set[CopyKey] = set()  # the jobs whose run this push has begun
        self._session = session
        self._orders = {order.key: order for order in orders}
        self._plan = plan
        self._on_progress = on_progress
        self._explained: set[CopyKey] = set()

    def __getitem__(self, key: CopyKey) -> PushedCopy:
        return self.copies[key]

    def having(self, state: State) -> list[CopyKey]:
        return [key for key, copy in self.copies.items() if copy.state == state]

    def set(self, key: CopyKey, state: State, reason: str) -> None:
        if reason == COMPLETE and key not in self.started:
            reason = STARTED_EARLIER
        old = self.copies[key]
        if (old.state, old.reason) != (state, reason):
            verdict = _verdict(self._orders[key], state, reason)
            self.copies[key] = new = replace(old, state=state, reason=reason, verdict=verdict)
            if self._on_progress and (state != "pending" or reason):
                self._on_progress(new)

    async def explain_failures(self) -> None:
        """Gives each failed copy its details. That has to happen before anything deletes the failed pods."""
        failed = [key for key in self.having("failed") if key not in self._explained]
        asked = [key for key in failed if not self._session.unready_reason(key[1])]
        if not asked:
            return
        secrets = values_of(order.manifest for order in self._orders.values() if order.ref.group_kind == _SECRET)
        details = {key: FailureDetails(self._session.members[key[1]], secrets) for key in asked}

        async def read(key: CopyKey) -> None:
            await details[key].read(key[0], is_run=self._orders[key].is_run)
            self._explained.add(key)

        with anyio.move_on_after(_DETAILS_TIMEOUT):
            await for_each(asked, read, at_once=_DETAILS_AT_ONCE)
        for key, found in details.items():
            late = [] if key in self._explained else [f"no more could be read in {_DETAILS_TIMEOUT:g}s"]
            self.copies[key] = replace(self.copies[key], details=(*found.lines, *late))
        self._explained.update(asked)

    def result(self, problems: Sequence[str] = ()) -> PushResult:
        failed = (self.copies[key].message for key in self.having("failed"))
        return PushResult(
            copies=tuple(self.copies.values()),
            errors=(*failed, *problems),
            warnings=self._plan.warnings,
            skipped=self._plan.skipped,
            unreachable=self._plan.unreachable,
        )


def _verdict(order: Order, state: State, reason: str) -> Verdict:
    if state == "failed":
        return "failed"
    has_succeeded = state == "healthy" and (reason == COMPLETE or not order.is_run)
    return "passed" if has_succeeded or state == "removed" else "skipped"
