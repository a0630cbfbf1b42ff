"""Moves open watches to new credentials. A server checks those only when a watch begins."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio

from karmadad.kube.access import Access
from karmadad.kube.credentials import Credentials

CREDENTIALS_POLL = 2.0


class Rotation:
    """Notices new credentials when a request asks for them. Files announce no change, so it can also poll."""

    def __init__(self, credentials: Credentials, *, polls: bool) -> None:
        self._credentials = credentials
        self._polls = polls
        self._newest: Access | None = None
        self._watches: dict[anyio.CancelScope, None] = {}  # in order, so that a simulation can be replayed
        self._poller: asyncio.Task[None] | None = None

    async def access(self) -> Access:
        """The credentials to use now."""
        access = await self._credentials.access()
        if access is not self._newest:
            self._newest = access
            for scope in self._watches:
                scope.cancel()
        return access

    @contextmanager
    def until_outdated(self, access: Access) -> Iterator[anyio.CancelScope]:
        """A scope that is cancelled once there are newer credentials than these."""
        with anyio.CancelScope() as scope:
            if access is not self._newest:
                scope.cancel()
            self._watches[scope] = None
            # Only now, as a task may start at once, and the poller ends when there is no watch.
            if self._polls and (self._poller is None or self._poller.done()):
                self._poller = asyncio.create_task(self._poll())
            try:
                yield scope
            finally:
                del self._watches[scope]

    async def stop_polling(self) -> None:
        if poller := self._poller:
            self._poller = None
            poller.cancel()
            await asyncio.wait([poller])  # it may have a credential plugin to end

    async def _poll(self) -> None:
        while self._watches:
            await anyio.sleep(CREDENTIALS_POLL)
            with suppress(Exception):  # the watches still work, and the next request will report it
                await self.access()
