"""One read of a server that answers everyone who is waiting for it."""

import asyncio
import math
from collections.abc import Awaitable, Callable

import anyio

from karmadad.kube.errors import KubeError


class SharedRead:
    """Lets callers who each need a fresh read share one request, as long as it began after they asked."""

    def __init__(self, read: Callable[[], Awaitable[None]]) -> None:
        self._read = read
        self._turn = asyncio.Lock()  # anyio's walks all of a task's cancel scopes, even when nobody holds it
        self._began = -math.inf
        self._failure: KubeError | None = None

    def note(self, began: float) -> None:
        """Records a successful read that was made some other way, such as an informer's list."""
        self._began = max(self._began, began)

    def covers(self, since: float) -> bool:
        return self._began > since

    async def after(self, since: float) -> None:
        """Returns once a read that began after `since` has succeeded. If it fails, all its waiters get the error."""
        if self.covers(since):
            return
        earlier_failure = self._failure
        async with self._turn:
            if self.covers(since):
                return
            if self._failure and self._failure is not earlier_failure:
                raise self._failure
            began = anyio.current_time()
            try:
                await self._read()
            except KubeError as error:
                self._failure = error
                raise
            self.note(began)
