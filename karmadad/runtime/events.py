"""Kubernetes Events, written in the background.

Recording never blocks and never fails. A new event costs one write; its repeats become a count that is patched in
every few minutes. A warning's name follows from its content, so a restarted daemon finds it instead of repeating it.
"""

import hashlib
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, Self

import anyio
import msgspec

from karmadad.api.meta import ObjectMeta
from karmadad.api.objects import Object, Resource
from karmadad.api.resources import EVENT
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.errors import AlreadyExists, ApiError, Forbidden, NotFound, pause_asked_by
from karmadad.runtime.clock import Clock
from karmadad.runtime.logs import get_logger
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority, WorkQueue
from karmadad.util.signal import Signal
from karmadad.util.text import printable, truncated

COMPONENT = "karmadad"
REPEAT_INTERVAL = 300.0
# As in client-go, an object gets a burst of 25 new events of a type, and then one every five minutes.
BURST = 25
REFILL_INTERVAL = 300.0
MAX_MESSAGE_BYTES = 1024
MAX_UNWRITTEN = 20_000
MAX_REMEMBERED = 4096
MAX_ATTEMPTS = 5

_HASH_LENGTH = 16
_log = get_logger(__name__)


class Subject(NamedTuple):
    """The object that an event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, obj: Object) -> Self:
        metadata = obj["metadata"]
        namespace, uid = metadata.get("namespace") or "", metadata.get("uid") or ""
        return cls(obj["apiVersion"], obj["kind"], namespace, metadata["name"], uid)

    @classmethod
    def of_model(cls, resource: Resource, metadata: ObjectMeta) -> Self:
        return cls(resource.api_version, resource.kind, metadata.namespace, metadata.name, metadata.uid)


class RecordedEvent(NamedTuple):
    """What an event says. Equal values are repeats of one event."""

    subject: Subject
    type: str
    reason: str
    message: str

    @property
    def namespace(self) -> str:
        return self.subject.namespace or "default"

    def new_name(self, first_seen: datetime) -> str:
        """A valid name, whatever the subject is called. A warning always gets the same one; other events do not."""
        salt = 0 if self.type == "Warning" else first_seen.isoformat()
        digest = hashlib.sha256(repr((*self.subject, self.reason, self.message, salt)).encode()).hexdigest()
        prefix = re.sub(r"[^a-z0-9]+", "-", self.subject.name.lower())[: 252 - _HASH_LENGTH].strip("-")
        return f"{prefix or 'event'}.{digest[:_HASH_LENGTH]}"


class _Series(msgspec.Struct, gc=False):
    """The occurrences of one event."""

    first_seen: datetime
    last_seen: datetime
    unwritten: int = 0
    stored: int = 0
    name: str = ""
    next_write: float = 0.0
    attempts: int = 0


class Recorder:
    """Takes events from controllers at once, and writes them to the host from a queue."""

    def __init__(
        self, client: Client, metrics: Metrics, clock: Clock, *, repeat_interval: float = REPEAT_INTERVAL
    ) -> None:
        self.queue = WorkQueue[RecordedEvent]("events", metrics, workers=4, random=client.random)
        self.recorded = Signal[[RecordedEvent]]()  # each new event, but not its repeats
        self._client = client
        self._clock = clock
        self._repeat_interval = repeat_interval
        self._unwritten: dict[RecordedEvent, _Series] = {}
        # These two go by hash, which lets go of the texts. A collision would only merge two counts.
        self._written: OrderedDict[int, _Series] = OrderedDict()  # by event
        self._refilled_at: OrderedDict[int, float] = OrderedDict()  # by subject and type

    def normal(self, subject: Subject, reason: str, message: str) -> None:
        self._record(subject, "Normal", reason, message)

    def warning(self, subject: Subject, reason: str, message: str) -> None:
        self._record(subject, "Warning", reason, message)

    async def run(self, turn: Callable[[], Awaitable[None]] | None = None) -> None:
        """Normal events wait for their `turn`, unless so many are waiting that some might be dropped."""

        async def flush(event: RecordedEvent, priority: Priority) -> None:
            if turn and priority is not Priority.LIVE and len(self._unwritten) < MAX_UNWRITTEN // 2:
                await turn()
            await self._flush(event)

        await self.queue.run(flush)

    def _record(self, subject: Subject, event_type: str, reason: str, message: str) -> None:
        event = RecordedEvent(subject, event_type, reason, truncated(printable(message), MAX_MESSAGE_BYTES))
        now = self._clock.precise()
        series = self._unwritten.get(event)
        if series is None:
            is_repeat = hash(event) in self._written
            if len(self._unwritten) >= MAX_UNWRITTEN or not (is_repeat or self._admit(event)):
                return
            if not is_repeat:
                self.recorded(event)
            series = self._unwritten[event] = self._written.pop(hash(event), _Series(now, now))
            priority = Priority.LIVE if event_type == "Warning" else Priority.BACKLOG
            self.queue.add_after(event, series.next_write - anyio.current_time(), priority)
        series.unwritten += 1
        series.last_seen = now

    def _admit(self, event: RecordedEvent) -> bool:
        """Takes a token from the subject's rate limit. The bucket is stored as the time at which it is full again."""
        bucket, now = hash((event.subject, event.type)), anyio.current_time()
        refilled_at = max(self._refilled_at.pop(bucket, now), now)
        admitted = refilled_at - now <= (BURST - 1) * REFILL_INTERVAL
        self._refilled_at[bucket] = refilled_at + REFILL_INTERVAL if admitted else refilled_at
        if len(self._refilled_at) > MAX_REMEMBERED:
            self._refilled_at.popitem(last=False)
        return admitted

    async def _flush(self, event: RecordedEvent) -> None:
        series = self._unwritten[event]
        occurrences = series.unwritten
        try:
            await self._write(event, series, occurrences)
        except KarmadadError as error:
            series.attempts += 1
            refused = isinstance(error, ApiError) and error.code < 500 and error.code != 429
            if refused or series.attempts >= MAX_ATTEMPTS:
                _log.debug("event dropped", reason=event.reason, error=error)
                del self._unwritten[event]
            else:
                self.queue.add_after(event, max(2 ** (series.attempts - 1), pause_asked_by(error)), Priority.BACKLOG)
            return
        series.attempts = 0
        series.unwritten -= occurrences
        series.next_write = anyio.current_time() + self._repeat_interval
        if series.unwritten:
            self.queue.add_after(event, self._repeat_interval, Priority.BACKLOG)
            return
        self._written[hash(event)] = self._unwritten.pop(event)
        if len(self._written) > MAX_REMEMBERED:
            self._written.popitem(last=False)

    async def _write(self, event: RecordedEvent, series: _Series, occurrences: int) -> None:
        series.name = series.name or event.new_name(series.first_seen)
        count = series.stored + occurrences
        if series.stored:
            patch = {"count": count, "lastTimestamp": _timestamp(series.last_seen)}
            try:
                await self._client.patch(EVENT, event.namespace, series.name, patch)
            except NotFound:  # the server keeps an event for about an hour
                await self._create(event, series, count)
        elif event.type == "Warning" and (found := await self._find(event, series)):
            count = found.get("count") or 1
        else:
            await self._create(event, series, count)
        series.stored = count

    async def _find(self, event: RecordedEvent, series: _Series) -> Object | None:
        try:
            return await self._client.find(EVENT, event.namespace, series.name)
        except Forbidden:  # the read only avoids a duplicate write, so the warning is written without it
            return None

    async def _create(self, event: RecordedEvent, series: _Series, count: int) -> None:
        involved = zip(("apiVersion", "kind", "namespace", "name", "uid"), event.subject, strict=True)
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": event.namespace, "name": series.name},
            "involvedObject": {key: value for key, value in involved if value},
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "count": count,
            "firstTimestamp": _timestamp(series.first_seen),
            "lastTimestamp": _timestamp(series.last_seen),
            "source": {"component": COMPONENT},
            "reportingComponent": COMPONENT,
        }
        with suppress(AlreadyExists):  # an attempt that timed out went through after all
            await self._client.create(EVENT, body)


def _timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
