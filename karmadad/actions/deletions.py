"""Ends the deletion guard's hold: stores an operator's decision on it, which the daemon then carries out."""

from datetime import datetime

import anyio
from msgspec.structs import replace

from karmadad.api.names import SYSTEM_NAMESPACE
from karmadad.api.resources import NAMESPACE
from karmadad.core import deletions
from karmadad.core.deletions import DeletionHold, GuardVerdict
from karmadad.errors import KarmadadError
from karmadad.kube.errors import Conflict
from karmadad.query.deletions import HeldDeletions, read_held_deletions
from karmadad.query.liveness import daemon_state, read_activity
from karmadad.query.session import Session
from karmadad.runtime.clock import Clock

_POLL = 0.2
_ATTEMPTS = 10
_ENDED = "the hold has just ended; `karmadad deletions list` shows whether there is another"


async def decide_deletions(
    session: Session,
    decision: GuardVerdict,
    *,
    wait: float = 30,
    since: datetime | None = None,
    digest: str | None = None,
    dry_run: bool = False,
) -> HeldDeletions:
    """`decision` is CONFIRMED or KEPT. Returns what was held, once the daemon has ended the hold or `wait` is over.

    With `since`, only the hold that began then is decided. With `digest`, only while it holds those removals.
    """
    held = await read_held_deletions(session)
    if since and (held.hold is None or held.hold.since != since):
        raise KarmadadError(_ENDED)
    if digest is not None and digest != held.digest:
        raise KarmadadError("the held removals have changed since they were listed; look at them again")
    if held.hold and not dry_run:
        await _store(session, held.hold, decision)
        await _wait_for_daemon(session, held.hold, wait)
    return held


async def _store(session: Session, listed: DeletionHold, decision: GuardVerdict) -> None:
    for _ in range(_ATTEMPTS):
        namespace = await session.system_namespace()
        hold = deletions.hold_of(namespace)
        if namespace is None or hold is None or hold.since != listed.since:
            raise KarmadadError(_ENDED)
        if hold.decision is decision:
            return
        if hold.decision is not GuardVerdict.HELD:
            raise KarmadadError(f"it is too late, as these removals are {hold.decision.lower()} already")
        try:
            patch = deletions.hold_patch(namespace, replace(hold, decision=decision))
            await session.host.patch(NAMESPACE, "", SYSTEM_NAMESPACE, patch)
            return
        except Conflict:
            continue
    raise KarmadadError(f"the namespace {SYSTEM_NAMESPACE} keeps changing; try again")


async def _wait_for_daemon(session: Session, decided: DeletionHold, wait: float) -> None:
    """Until the hold has ended, the decision also covers what a script deletes next."""
    if daemon_state(await read_activity(session), await session.clusters(), Clock().now()).state != "Stopped":
        with anyio.move_on_after(wait):
            while True:
                hold = deletions.hold_of(await session.system_namespace())
                if hold is None or hold.since != decided.since:
                    return
                await anyio.sleep(_POLL)
    session.warn("the decision is stored, but the daemon has yet to act on it; `karmadad status` shows whether it runs")
