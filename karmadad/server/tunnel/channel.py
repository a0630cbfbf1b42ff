"""One byte stream inside a tunnel, with flow control of its own, so that a slow reader stalls no other stream.

A sender may have `WINDOW` bytes under way. The receiver gives credit for more only as its protocol takes them.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Self

from karmadad.errors import KarmadadError
from karmadad.runtime.logs import get_logger

WINDOW = 256 << 10  # lets one stream carry 5 MB a second over a link with a round trip of 50 ms
MAX_PAYLOAD = 32 << 10  # what one channel sends before the next has its turn

_HEADER = struct.Struct("!BI")
MAX_FRAME = _HEADER.size + MAX_PAYLOAD

_log = get_logger(__name__)


class TunnelError(KarmadadError):
    """The other end does not keep to the protocol."""


class FrameType(IntEnum):
    """What a frame does to its channel."""

    OPEN = 1
    DATA = 2
    CREDIT = 3  # the payload says how many more bytes may be sent
    CLOSE = 4


class Frame(NamedTuple):
    """One binary WebSocket message."""

    type: FrameType
    channel: int
    payload: bytes = b""

    def encode(self) -> bytes:
        return _HEADER.pack(self.type, self.channel) + self.payload

    @classmethod
    def decode(cls, message: bytes) -> Self:
        try:
            kind, channel = _HEADER.unpack_from(message)
            return cls(FrameType(kind), channel, message[_HEADER.size :])
        except (struct.error, ValueError):
            raise TunnelError("a frame is malformed") from None


class Channel(asyncio.Transport):
    """To its protocol it is a connection like any other. `wake` is called when it may have a frame to send."""

    def __init__(
        self, number: int, protocol: asyncio.Protocol, wake: Callable[["Channel"], None], *, announce: bool
    ) -> None:
        super().__init__()
        self.number = number
        self._protocol = protocol
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        self._must_announce = announce
        self._unsent = bytearray()
        self._credit = WINDOW  # what we may still send
        self._unread = deque[bytes]()
        self._allowance = WINDOW  # what the other end may still send
        self._owed = 0  # what was read here and is not credited yet
        self._is_reading = self._is_writing = True
        self._is_closing = self._is_closed_by_peer = self._is_lost = self._has_reported_loss = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._is_closing or self._is_closed_by_peer:
            return
        self._unsent += data
        self._wake(self)
        if self._is_writing and len(self._unsent) > 2 * MAX_PAYLOAD:
            self._is_writing = False
            self._protocol.pause_writing()

    def get_write_buffer_size(self) -> int:
        return len(self._unsent)

    def can_write_eof(self) -> bool:
        return False

    def is_reading(self) -> bool:
        return self._is_reading

    def pause_reading(self) -> None:
        self._is_reading = False

    def resume_reading(self) -> None:
        if not self._is_reading:
            self._is_reading = True
            self._loop.call_soon(self._deliver)

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self._protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        assert isinstance(protocol, asyncio.Protocol)
        self._protocol = protocol

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        """What was written is still sent."""
        if not self._is_closing:
            self._is_closing = True
            self._wake(self)
            self._loop.call_soon(self._deliver)

    def abort(self) -> None:
        self._unsent.clear()
        self._is_closing = True
        self._wake(self)
        self._lose()

    def cut(self) -> None:
        """The tunnel has gone. The protocol hears at once, and as an error, so that no reply passes for whole."""
        self._lose()
        self._report_loss(ConnectionResetError("the tunnel has closed"))

    def _lose(self) -> None:
        if not self._is_lost:
            self._is_lost = self._is_closing = True
            self._unread.clear()
            self._loop.call_soon(self._report_loss, None)

    def _report_loss(self, error: Exception | None) -> None:
        if not self._has_reported_loss:
            self._has_reported_loss = True
            self._protocol.connection_lost(error)

    def next_frame(self) -> Frame | None:
        """What to send now, if anything."""
        if self._must_announce:
            self._must_announce = False
            return Frame(FrameType.OPEN, self.number)
        if self._owed >= WINDOW // 4:
            owed, self._owed = self._owed, 0
            self._allowance += owed
            return Frame(FrameType.CREDIT, self.number, owed.to_bytes(4))
        if size := min(len(self._unsent), self._credit, MAX_PAYLOAD):
            payload = bytes(self._unsent[:size])
            del self._unsent[:size]
            self._credit -= size
            if len(self._unsent) <= MAX_PAYLOAD:
                self._resume_writing()
            return Frame(FrameType.DATA, self.number, payload)
        if self._is_closing and not self._unsent:
            self._lose()
            return Frame(FrameType.CLOSE, self.number)
        return None

    def receive(self, frame: Frame) -> None:
        if frame.type is FrameType.CREDIT:
            self._credit += int.from_bytes(frame.payload[:4])
            self._wake(self)
        elif frame.type is FrameType.CLOSE:
            self._is_closed_by_peer = True
            self._unsent.clear()
            self._resume_writing()
        elif 0 < len(frame.payload) <= self._allowance:
            self._allowance -= len(frame.payload)
            self._unread.append(frame.payload)
        else:
            raise TunnelError("a channel was sent no data, or more than its window allows")
        self._deliver()

    def _resume_writing(self) -> None:
        if not (self._is_writing or self._is_lost):
            self._is_writing = True
            self._protocol.resume_writing()

    def _deliver(self) -> None:
        # A closing channel drops what arrives but gives credit, or two that close together would wait for each other.
        while self._unread and (self._is_reading or self._is_closing):
            data = self._unread.popleft()
            self._owed += len(data)
            try:
                if not self._is_closing:
                    self._protocol.data_received(data)
            except Exception:
                _log.exception("a stream in the tunnel failed")
                self.abort()
        if self._is_closed_by_peer:
            if not self._unread:
                self._lose()
        elif self._owed >= WINDOW // 4:
            self._wake(self)
