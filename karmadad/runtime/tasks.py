"""Ways to run tasks: by name, such as one per member; side by side; and as a process's main task."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, object]]

_IN_ONE_TURN = 32


class Tasks(Generic[K]):
    """`start` and `stop` are plain calls, so event handlers can make them. Nothing runs outside `run`."""

    def __init__(self) -> None:
        self._jobs: dict[K, tuple[Job, anyio.CancelScope]] = {}
        self._group: TaskGroup | None = None

    def start(self, key: K, job: Job) -> None:
        """Runs the job in place of any other of that name."""
        self.stop(key)
        self._jobs[key] = job, anyio.CancelScope()
        if self._group:
            self._group.start_soon(self._run, *self._jobs[key])

    def stop(self, key: K) -> None:
        if running := self._jobs.pop(key, None):
            running[1].cancel()

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            self._group = group
            try:
                for job, scope in self._jobs.values():
                    group.start_soon(self._run, job, scope)
                await anyio.sleep_forever()
            finally:
                self._group = None

    @staticmethod
    async def _run(job: Job, scope: anyio.CancelScope) -> None:
        with scope:
            await job()


async def run_all(*jobs: Job) -> None:
    """Runs the jobs side by side until all have ended."""
    async with anyio.create_task_group() as group:
        for job in jobs:
            group.start_soon(job)


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[None]], *, at_once: int) -> None:
    """Acts on each item, a few at a time. The first error stops the rest, and comes out as it was raised."""
    waiting = iter(items)

    async def work() -> None:
        for item in waiting:
            await act(item)

    try:
        await run_all(*[work] * at_once)
    except ExceptionGroup as group:
        raise group.exceptions[0] from group.exceptions[0].__cause__


async def give_way(done: int) -> None:
    """Lets other tasks run now and then in a long loop, such as one over every member. `done` counts its rounds."""
    if done and done % _IN_ONE_TURN == 0:
        await anyio.lowlevel.checkpoint()


@asynccontextmanager
async def beside(*jobs: Job) -> AsyncIterator[None]:
    """Runs the jobs for as long as the block lasts. A lone exception comes out as it was raised, not in a group."""
    try:
        async with anyio.create_task_group() as tasks:
            for job in jobs:
                tasks.start_soon(job)
            yield
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) == 1:
            raise group.exceptions[0] from group.exceptions[0].__cause__
        raise


def run_on_uvloop(main: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs the main task of a command that makes many requests."""

    async def with_handler() -> T:
        asyncio.get_running_loop().set_exception_handler(_log_loop_error)
        return await main()

    return anyio.run(with_handler, backend_options={"use_uvloop": True})


def _log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # If a request is cancelled just as its TLS handshake ends, uvloop reports the handshake's failure, or its own write
    # to the socket that it has closed, with a traceback. Nobody wants that connection any more.
    message, error = context["message"], context.get("exception")
    wrote_late = message == "Fatal error on SSL protocol" and "the handler is closed" in str(error)
    failed_late = message == "Future exception was never retrieved" and isinstance(error, ssl.SSLError)
    if not (wrote_late or failed_late):
        loop.default_exception_handler(context)
