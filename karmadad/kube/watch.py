"""List, then watch, for ever: the protocol that keeps a copy of a collection current, apart from any store.

    LIST ──> WATCH ── timed out as asked ──> WATCH
      ^        │ ended in any other way
      │        v
      └──── VERIFY ── the server still has the history that we followed ──> WATCH

A 410 or a request for a fresh list leads to LIST from anywhere. Any other failure backs off and tries again.
"""

import asyncio
from collections.abc import AsyncIterator
from enum import Enum, auto
from typing import Protocol

import anyio

from karmadad.api.objects import Object
from karmadad.kube import wire
from karmadad.kube.client import Client, Page, Query
from karmadad.kube.errors import (
    ApiError,
    ConnectionCut,
    Gone,
    KubeError,
    NotFound,
    Unreachable,
    error_from_status,
)
from karmadad.kube.transport import Stream

FIRST_BACKOFF = 0.1
MAX_BACKOFF = 5.0
WATCH_SECONDS = 120  # a watch lasts between this and twice this, so a stalled one is noticed within that time
STEADY = 0.5  # seconds; a watch that ends sooner without an event counts as failed

_METADATA = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"}


def ordinal(version: str) -> int | None:
    """A resource version as a number. Those from etcd are numbers, but an aggregated API's need not be."""
    return int(version) if version.isdecimal() else None


class Sink(Protocol):
    """What a ListWatch keeps current."""

    async def replace(self, pages: AsyncIterator[Page]) -> None:
        """Takes in a whole snapshot. The pages may fail part of the way."""

    def observe(self, event: str, obj: Object) -> None:
        """Takes in an ADDED, MODIFIED, DELETED or BOOKMARK event."""

    def recognises(self, sample: Page) -> bool:
        """Whether the first item of a fresh list agrees with the sink. If not, the server has lost its data."""

    def outage(self, error: Exception | None) -> None:
        """Called with the error when the watch starts to fail, and with None when it works again."""


class WatchState(Enum):
    """The step that a ListWatch takes next. The picture above shows how they follow each other."""

    LIST = auto()
    WATCH = auto()
    VERIFY = auto()


class _Listing:
    """One attempt at a list, for others to wait on."""

    def __init__(self) -> None:
        self.done = anyio.Event()
        self.failure: KubeError | None = None

    async def wait(self) -> None:
        await self.done.wait()
        if self.failure:
            raise self.failure


class ListWatch:
    """Lists a collection into a sink and then passes on its changes, as client-go's Reflector does."""

    def __init__(self, client: Client, query: Query, sink: Sink, *, watch_seconds: int = WATCH_SECONDS) -> None:
        self.error = ""
        self.state = WatchState.LIST
        self._client = client
        self._query = query
        self._sink = sink
        self._watch_seconds = watch_seconds
        self._version = ""
        self._server = ""
        self._backoff = 0.0
        self._was_cut = False
        self._paused: tuple[ApiError, float] | None = None  # by which refusal, and until when
        self._list_wanted = False
        self._waiting: anyio.CancelScope | None = None  # around the watch or the back-off; `relist` cancels it
        self._current_list: _Listing | None = None
        self._next_list = _Listing()

    def relist(self) -> None:
        """Asks for a list that begins after this call."""
        self._list_wanted = True
        if self._waiting:
            self._waiting.cancel()

    async def fresh_list(self) -> None:
        """Asks for a list and waits until the sink has it. Raises if that attempt fails."""
        self.check_not_paused()
        self.relist()
        await self._next_list.wait()

    def check_not_paused(self) -> None:
        """Raises the server's refusal again for as long as the pause that it has asked for lasts."""
        if self._paused:
            refusal, until = self._paused
            error = ApiError(refusal.code, refusal.reason, refusal.message)
            error.retry_after = max(until - anyio.current_time(), 0.0)
            raise error

    async def list_in_progress(self) -> None:
        """Waits for the list under way, if there is one. Raises if it fails."""
        if self._current_list:
            await self._current_list.wait()

    async def run(self) -> None:
        """Runs until it is cancelled, whatever the server does."""
        steps = {WatchState.LIST: self._list, WatchState.WATCH: self._watch, WatchState.VERIFY: self._verify}
        self._next_list = _Listing() if self._next_list.done.is_set() else self._next_list
        try:
            while True:
                if self._list_wanted:
                    self.state = WatchState.LIST
                step, failure = self.state, None
                try:
                    self.state = await steps[step]()
                except Exception as error:  # a malformed reply, too, must not end the watch
                    self._failed(error)
                    failure = error
                if step is WatchState.WATCH and (failure or self.state is WatchState.VERIFY):
                    self._client.watch_broke()
                if isinstance(failure, ApiError) and failure.retry_after:
                    await self._pause(failure)
                elif failure:
                    await self._back_off(failure)
        finally:
            self.state = WatchState.LIST
            self._next_list.failure = self._stopped()
            self._next_list.done.set()

    async def _list(self) -> WatchState:
        self._list_wanted = False
        listing = self._current_list = self._next_list
        self._next_list = _Listing()
        try:
            await self._sink.replace(self._pages())
        except BaseException as error:
            listing.failure = error if isinstance(error, KubeError) else self._stopped()
            raise
        finally:
            self._current_list = None
            listing.done.set()
        return WatchState.WATCH

    async def _pages(self) -> AsyncIterator[Page]:
        self._server = (await self._client.credentials.access()).server
        await self._client.confirm_server()
        async for page in self._client.pages(self._query):
            await self._client.confirm_server()
            self._version = page.version
            yield page
            del page

    async def _verify(self) -> WatchState:
        """Checks for lost data. Such a server accepts a watch from a version that it never had, and sends nothing."""
        sample = await anext(self._client.pages(self._query._replace(metadata_only=True), size=1))
        ours, theirs = ordinal(self._version), ordinal(sample.version)
        if ours is None or theirs is None or theirs < ours:
            return WatchState.LIST
        return WatchState.WATCH if self._sink.recognises(sample) else WatchState.LIST

    async def _watch(self) -> WatchState:
        resource, namespace, labels, fields, metadata_only = self._query
        seconds = self._client.random.randint(self._watch_seconds, 2 * self._watch_seconds)
        params = {
            **wire.selectors(labels, fields),
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        path, began, version = wire.collection_path(resource, namespace), anyio.current_time(), self._version
        with anyio.move_on_after(seconds + min(seconds, self._client.timeout)) as self._waiting:
            await self._client.confirm_server()
            async with self._client.stream(path, params, _METADATA if metadata_only else None) as stream:
                if stream.access.server != self._server:
                    return WatchState.LIST  # the credentials now name another server
                await self._client.confirm_server()
                with self._client.rotation.until_outdated(stream.access) as rotated:
                    await self._follow(stream)
                if rotated.cancelled_caught:
                    return WatchState.VERIFY
        lasted = anyio.current_time() - began
        if self._list_wanted:
            return WatchState.LIST
        if self._waiting.cancelled_caught:
            raise ConnectionCut(f"the watch of {resource.plural} on {self._client.name} has stalled")
        if lasted < STEADY and version == self._version:
            raise Unreachable(f"{self._client.name} ended the watch of {resource.plural} at once")
        return WatchState.WATCH if lasted >= seconds * 0.9 else WatchState.VERIFY

    async def _follow(self, stream: Stream) -> None:
        """Passes events on until the stream ends. A read takes all that has arrived, so the next lets others run."""
        steady = asyncio.get_running_loop().call_later(STEADY, self._working)
        try:
            while lines := await stream.read_lines():
                for line in filter(None, lines):
                    self._deliver(wire.decode(line, self._client.name))
                lines.clear()  # or a quiet watch would hold its last events
        finally:
            steady.cancel()

    def _deliver(self, event: Object) -> None:
        obj = event["object"]
        if event["type"] == "ERROR":
            raise error_from_status(obj)
        if self._query.metadata_only:
            obj.update(apiVersion=self._query.resource.api_version, kind=self._query.resource.kind)
        self._version = obj["metadata"]["resourceVersion"]
        self._sink.observe(event["type"], obj)
        self._working()

    def _working(self) -> None:
        self._client.cuts += self._was_cut
        self._backoff, self._was_cut = 0.0, False
        if self.error:
            self.error = ""
            self._sink.outage(None)

    def _failed(self, error: Exception) -> None:
        expired = isinstance(error, Gone) or (
            isinstance(error, ApiError) and error.has_cause("ResourceVersionTooLarge")
        )
        if expired or isinstance(error, NotFound):
            self.state = WatchState.LIST
        elif self.state is WatchState.WATCH:
            self.state = WatchState.VERIFY
        # A watch that worked until its connection was cut says nothing about the server. The next request will.
        self._was_cut = isinstance(error, ConnectionCut) and not self._backoff
        if self._was_cut:
            self._client.discard_connections()
            return
        if expired and not self._backoff:
            return  # routine, unless it keeps happening
        if not self.error:
            self._sink.outage(error)
        self.error = str(error) if isinstance(error, KubeError) else f"unexpected {type(error).__name__}"

    async def _back_off(self, failure: Exception) -> None:
        self._backoff = min(2 * self._backoff, MAX_BACKOFF) or FIRST_BACKOFF
        with anyio.CancelScope() as self._waiting:
            if not self._list_wanted:
                turns = self._client.retry_turns if isinstance(failure, Unreachable) else None
                await (turns.wait if turns else anyio.sleep)(self._backoff * self._client.random.uniform(0.7, 1))

    async def _pause(self, refusal: ApiError) -> None:
        """Unlike a back-off, `relist` does not cut this short. So those who wait for a list get the refusal."""
        waiting, self._next_list = self._next_list, _Listing()
        waiting.failure = refusal
        waiting.done.set()
        self._paused = refusal, anyio.current_time() + refusal.retry_after
        try:
            await anyio.sleep(refusal.retry_after)
        finally:
            self._paused = None

    def _stopped(self) -> KubeError:
        return KubeError(f"the list of {self._query.resource.plural} on {self._client.name} was cut short")
