"""Builds controllers and what they need, and runs them in the right order, for one term of leadership."""

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, TypeVar, cast

import anyio
from anyio.lowlevel import checkpoint

from karmadad.kube.errors import KubeError
from karmadad.runtime.controller import Cache, Controller, Start
from karmadad.runtime.environment import Environment
from karmadad.runtime.logs import Outage, get_logger
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.runtime.tasks import Job, run_all
from karmadad.util.signal import Signal

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_CATCH_UP_RETRY = 0.5
BACKLOG_AT_ONCE = 4  # reconciles that begin in two turns of the event loop, of all controllers together

_log = get_logger(__name__)


class Manager:
    """Owns the caches, the queues and their start-up order.

    A class says what it needs by the types of its constructor's parameters. `get` builds each type once and passes it
    to all who ask, so a process runs exactly the caches that its controllers use.

    Every process runs `observe`, which only reads, so a standby's caches are warm. The leader also runs `lead`.
    Cancelling the two is the shutdown. A new term gets a new Manager, so nothing decided in a term outlasts it.
    """

    def __init__(
        self,
        metrics: Metrics,
        environment: Environment,
        factories: Iterable[Callable[..., object]] = (),
        *,
        workers: int,
        resync: float,
        max_backoff: float,
        prioritized: bool = True,
    ) -> None:
        """A factory builds the type that it returns, for a class whose own constructor takes more than types."""
        self.ready = {start: anyio.Event() for start in Start}  # each is set once its caches have loaded
        self.resynced = Signal[[]]()  # only on the leader, as keys queued on a standby would go ahead of its backlog
        self.queues: dict[str, WorkQueue[Any]] = {}
        self._new_queue = partial(
            WorkQueue,
            metrics=metrics,
            workers=workers,
            max_backoff=max_backoff,
            prioritized=prioritized,
            random=environment.random,
        )
        self._leading = False
        self._backlog_turns = anyio.Semaphore(BACKLOG_AT_ONCE)
        self._resync_delay = partial(environment.jitter, resync)
        self._factories = {inspect.signature(factory).return_annotation: factory for factory in factories}
        self._built: dict[type, object] = {Manager: self, Metrics: metrics, Environment: environment}
        self._caches: dict[Start, list[Cache]] = {start: [] for start in Start}
        self._leader_jobs: dict[Start, list[Job]] = {start: [] for start in Start}

    def provide(self, kind: type[T], value: T) -> None:
        """Supplies what is made elsewhere, such as the config."""
        self._built[kind] = value

    def get(self, kind: type[T]) -> T:
        """The one instance of the class. If it is a Cache or a Controller, it runs from when the Manager does."""
        if kind not in self._built:
            build = self._factories.get(kind, kind)
            needs = [each for each in inspect.signature(build).parameters.values() if each.default is each.empty]
            built = self._built[kind] = build(**{each.name: self.get(each.annotation) for each in needs})
            if isinstance(built, Cache):
                self._caches[built.needed_by].append(built)
            if isinstance(built, Controller):
                self._add(built)
        return cast(T, self._built[kind])

    def add_job(self, job: Job, start: Start) -> None:
        """Runs a task on the leader."""
        self._leader_jobs[start].append(job)

    def queue(self, name: str, *, lane: Callable[[K], Hashable] | None = None) -> WorkQueue[K]:
        self.queues[name] = self._new_queue(name, lane=lane)
        return self.queues[name]

    async def observe(self) -> None:
        """Loads the caches, stage by stage. Nothing is decided, and above all nothing is deleted, on a partial view."""
        async with anyio.create_task_group() as tasks:
            for start in Start:
                for cache in self._caches[start]:
                    tasks.start_soon(cache.run)
                for cache in self._caches[start]:
                    await cache.wait_until_synced()
                self.ready[start].set()
                if seconds := max((cache.begin_head_start() for cache in self._caches[start]), default=0):
                    await anyio.sleep(seconds)
            while True:
                await anyio.sleep(self._resync_delay())
                for caches in self._caches.values():
                    for cache in caches:
                        cache.resync()
                if self._leading:
                    self.resynced()

    async def lead(self, *, catch_up: bool = False) -> None:
        """Starts each controller as soon as the caches that it waits for have loaded.

        A standby must `catch_up` first. Its watches may be behind, and it would undo what the last leader has done.
        """
        self._leading, since = True, anyio.current_time()
        async with anyio.create_task_group() as tasks:
            for start in Start:
                await self.ready[start].wait()
                if catch_up and start is Start.EARLY:
                    caches = itertools.chain(*self._caches.values())
                    await run_all(*(partial(_catch_up, cache, since) for cache in caches))
                tasks.start_soon(run_all, *self._leader_jobs[start])

    def _add(self, controller: Controller[K]) -> None:
        """Its watches queue keys from now on, and the leader reconciles them."""
        queue = controller.queue = self.queue(controller.name, lane=controller.lane)
        jobs = self._leader_jobs[controller.start]
        for watch in controller.watches():
            watch.connect(queue)
            if watch.run:
                jobs.append(partial(watch.run, queue))
        jobs += controller.background()
        jobs.append(partial(queue.run, partial(self._reconcile, controller)))

    async def _reconcile(self, controller: Controller[K], key: K, priority: Priority) -> None:
        if priority is not Priority.LIVE:
            # A live change takes about ten turns of the event loop, so a backlog must keep each of them short.
            async with self._backlog_turns:
                await checkpoint()
        result = await controller.reconcile(key, priority)
        if result.delay is not None:
            again = priority if result.priority is None else result.priority
            controller.queue.add_after(key, result.delay, again, controller.rank(key))


async def _catch_up(cache: Cache, since: float) -> None:
    outage = Outage(_log, f"bringing the cache of {type(cache).__name__} up to date")
    while True:
        try:
            await cache.catch_up(since)
        except KubeError as error:
            outage.failed(error)
            await anyio.sleep(_CATCH_UP_RETRY)
        else:
            outage.recovered()
            return
