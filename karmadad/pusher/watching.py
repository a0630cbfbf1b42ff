"""A push that stays up: the executors repair drift, and each change to the files is pushed in its turn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from karmadad.config import Config
from karmadad.pusher.delivery import PushDelivery
from karmadad.pusher.options import Options
from karmadad.pusher.report import OnProgress
from karmadad.pusher.results import PushedCopy, PushError, PushResult
from karmadad.pusher.runs import prepare
from karmadad.pusher.session import PushSession, open_session
from karmadad.pusher.sources import File, parse, read_files
from karmadad.runtime.tasks import beside

_POLL = 0.5
_RETRY = 10.0


@dataclass
class PushWatcher:
    """Pushes again whenever the files change. While they are at fault, their last good version stays in force."""

    paths: Sequence[Path]
    options: Options
    wait: bool
    timeout: float
    on_progress: OnProgress | None
    on_result: Callable[[PushResult], object]
    has_result: bool = False  # for the version of the files that is being pushed
    _delivery: PushDelivery | None = None
    _underway: PushDelivery | None = None

    @property
    def unfinished(self) -> list[PushedCopy]:
        """The copies of the push that has no result yet."""
        return list(self._underway.report.copies.values()) if self._underway else []

    async def run(self, config: Config, name: str) -> None:
        """Runs until it is cancelled. Raises PushError if another run takes the lock."""
        async with open_session(config, name, self.options) as session, beside(partial(_stop_once_unlocked, session)):
            files = await _read(self.paths)
            while True:
                async with beside(partial(self._keep, session, name, files)):
                    files = await _next_version(self.paths, files)

    async def _keep(self, session: PushSession, name: str, files: list[File] | str) -> None:
        """Pushes one version of the files until that succeeds, and reports each new outcome."""
        outcome, self.has_result, self._underway = None, False, None
        while True:
            result = await self._push(session, name, files)
            self.has_result = True
            if (result.errors, result.unreachable) != outcome:
                self.on_result(result)
            outcome = result.errors, result.unreachable
            with anyio.move_on_after(_RETRY if result.errors else math.inf):
                await self._remember_repairs(session)

    async def _push(self, session: PushSession, name: str, files: list[File] | str) -> PushResult:
        if isinstance(files, str):
            return PushResult(errors=(files,))
        in_force = session.interpreters.loaded
        try:
            manifests = parse(files, pruning=self.options.prune, push=name)
            self._delivery = self._underway = await prepare(session, manifests, self.options, self.on_progress)
            await session.require_lock()  # even with nothing to change, as it stays to repair drift
        except PushError as error:
            session.interpreters.load(in_force)
            return PushResult(errors=error.problems)
        return await self._delivery.run(wait=self.wait, timeout=self.timeout)

    async def _remember_repairs(self, session: PushSession) -> None:
        """Returns once there is a member to catch up."""
        while True:
            with anyio.move_on_after(_RETRY):
                while True:
                    await anyio.sleep(_POLL)
                    if self._delivery:
                        self._delivery.report_contests()
            if self._delivery:
                await self._delivery.remember()
            if session.has_returned():
                return


async def _stop_once_unlocked(session: PushSession) -> None:
    await session.lock.lost.wait()
    raise PushError([session.lock.superseded])


async def _read(paths: Sequence[Path]) -> list[File] | str:
    """The files, or why they cannot be read."""
    try:
        return await anyio.to_thread.run_sync(read_files, paths)
    except PushError as error:
        return str(error)


async def _next_version(paths: Sequence[Path], current: list[File] | str) -> list[File] | str:
    """A version counts once it has been read twice, as half a checkout would have the other half pruned."""
    last = current
    while True:
        await anyio.sleep(_POLL)
        files = await _read(paths)
        if files == last != current:
            return files
        last = files
