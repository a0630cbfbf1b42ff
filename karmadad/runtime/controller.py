"""The shape of every controller: watches that turn events into keys, and a `reconcile` that handles one key.

`reconcile` is not told what happened. It reads the current state from the caches and makes it right, so a key that
was queued ten times is handled once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

import anyio

from karmadad.runtime.informer import Informer
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.runtime.tasks import Job, run_all
from karmadad.util.signal import Signal

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
P = ParamSpec("P")


class Result(NamedTuple):
    """What should happen to a key next. To retry with a growing delay, raise an exception instead."""

    delay: float | None = None
    priority: Priority | None = None  # None keeps the key's own

    @classmethod
    def done(cls) -> "Result":
        return cls()

    @classmethod
    def requeue_after(cls, seconds: float, priority: Priority | None = None) -> "Result":
        return cls(seconds, priority)


class Observable(Protocol[T_co]):
    """A cache that reports each change as the old and the new object. None stands for absent."""

    def subscribe(self, handler: Callable[[T_co | None, T_co | None, Priority], None]) -> None: ...


@dataclass(frozen=True)
class Watch(Generic[K]):
    """One source of keys for a controller. Make one with the functions below."""

    connect: Callable[[WorkQueue[K]], None] = lambda _: None  # called when the controller is built
    run: Callable[[WorkQueue[K]], Coroutine[Any, Any, None]] | None = None  # started with the controller


def on_change(
    cache: Observable[T],
    keys: Callable[[T], Iterable[K]],
    *,
    when: Callable[[T | None, T | None], object] = lambda _old, _new: True,
    delay: float = 0.0,
) -> Watch[K]:
    """Queues the keys of an object that changes in a cache. For a deletion, `keys` gets its last state."""

    def connect(queue: WorkQueue[K]) -> None:
        def changed(old: T | None, new: T | None, priority: Priority) -> None:
            if (obj := old if new is None else new) is not None and when(old, new):
                for key in keys(obj):
                    queue.add_after(key, delay, priority)

        cache.subscribe(changed)

    return Watch(connect)


def on_signal(
    signal: Signal[P], keys: Callable[P, Iterable[K]], *, priority: Priority = Priority.LIVE, delay: float = 0.0
) -> Watch[K]:
    """Queues keys when something other than a cached object changes, such as a member's health."""

    def connect(queue: WorkQueue[K]) -> None:
        def fired(*args: P.args, **kwargs: P.kwargs) -> None:
            for key in keys(*args, **kwargs):
                queue.add_after(key, delay, priority)

        signal.connect(fired)

    return Watch(connect)


def on_start(keys: Callable[[], Iterable[K]]) -> Watch[K]:
    """Queues keys once, when the controller starts."""

    async def run(queue: WorkQueue[K]) -> None:
        for key in keys():
            queue.add(key)

    return Watch(run=run)


def every(seconds: float, keys: Callable[[], Iterable[K]]) -> Watch[K]:
    """Queues keys at an interval, for what no event announces."""

    async def run(queue: WorkQueue[K]) -> None:
        while True:
            await anyio.sleep(seconds)
            for key in keys():
                queue.add(key, Priority.BACKLOG)

    return Watch(run=run)


def handled_by(subscribe: Callable[[T], None], handler: T) -> Watch[Any]:
    """For a handler that queues keys itself, because it chooses their priority or their rank."""
    return Watch(lambda _: subscribe(handler))


class Start(Enum):
    """When a leader starts a controller."""

    AT_ONCE = auto()  # before any cache has loaded
    INSTALLED = auto()  # once the host serves karmadad's CRDs
    EARLY = auto()  # once the caches that an edit needs have loaded. The Works, the largest list, come later.
    SYNCED = auto()  # once every cache has loaded


class Cache:
    """Follows an API server without writing to it, on the leader and on a standby. Most only name their informers."""

    needed_by: ClassVar[Start] = Start.EARLY  # controllers of this start, and later ones, wait until it has loaded

    def informers(self) -> Iterable[Informer[Any]]:
        return ()

    async def run(self) -> None:
        await run_all(*(informer.run for informer in self.informers()))

    async def wait_until_synced(self) -> None:
        for informer in self.informers():
            await informer.synced.wait()

    def begin_head_start(self) -> float:
        """Is called once all caches of its start have loaded. Later ones are listed after the seconds that it gives."""
        return 0.0

    async def catch_up(self, since: float) -> None:
        """Returns once what has loaded has every change that was made before that time. Raises KubeError."""
        for informer in list(self.informers()):
            if informer.synced.is_set():
                await informer.catch_up(since)

    def resync(self) -> None:
        """Lists everything again, in case a watch has missed a change."""
        for informer in self.informers():
            informer.relist()


class Controller(ABC, Generic[K]):
    """Keeps one kind of thing right. The Manager gives it a queue, and runs it only on the leader."""

    name: ClassVar[str]  # of its queue, in metrics and logs
    start: ClassVar[Start] = Start.SYNCED
    queue: WorkQueue[K]

    @abstractmethod
    def watches(self) -> Iterable[Watch[K]]: ...

    @abstractmethod
    async def reconcile(self, key: K, priority: Priority) -> Result:
        """`priority` says whether a live change queued the key, or a backlog."""

    def lane(self, key: K) -> Hashable:
        """Each lane has its own workers, so slow keys hold up only those in the same lane."""
        return None

    def rank(self, key: K) -> int:
        """Among keys of one priority, higher ranks go first."""
        return 0

    def background(self) -> Iterable[Job]:
        """Tasks that are not driven by keys. They run for as long as the controller does."""
        return ()
