"""Many channels over one WebSocket. The gateway opens them, and the agent accepts them.

All share one connection, so that they reach the same gateway process whatever load balancer is in front of it.
"""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol
from weakref import WeakSet

import anyio.lowlevel
from aiohttp import WSMessage, WSMsgType

from karmadad.runtime.tasks import beside
from karmadad.server.tunnel.channel import Channel, Frame, FrameType, TunnelError

SUBPROTOCOL = "v1.tunnel.karmadad.io"
HEARTBEAT = 20.0  # seconds of silence before a ping: well within the time after which a NAT forgets a connection
MAX_CHANNELS = 1000
# The gateway answers with an id of its process. An agent sends those of the processes that it has reached already.
PROCESS_HEADER = "Karmadad-Gateway-Process"


class MessageSocket(Protocol):
    """Either end of an aiohttp WebSocket."""

    async def receive(self) -> WSMessage: ...

    async def send_bytes(self, data: bytes) -> None: ...


class Multiplexer:
    """One end of a tunnel. `accept` makes the protocol for a channel that the other end opens; without it none may."""

    def __init__(self, socket: MessageSocket, accept: Callable[[], asyncio.Protocol] | None = None) -> None:
        self._socket = socket
        self._accept = accept
        self._numbers = itertools.count(1)
        self._channels: dict[int, Channel] = {}
        self._draining = WeakSet[Channel]()  # closed by the other end, perhaps with data that is still unread
        self._turns: dict[Channel, None] = {}  # those that may have something to send, in order
        self._has_turns = asyncio.Event()
        self._has_ended = False

    def __len__(self) -> int:
        return len(self._channels)

    def open(self, protocol: asyncio.Protocol) -> Channel:
        """A new channel, which can be written to at once."""
        if self._has_ended:
            raise TunnelError("the tunnel has closed")
        if len(self) >= MAX_CHANNELS:
            raise TunnelError(f"the tunnel carries {MAX_CHANNELS} streams already")
        channel = self._add(next(self._numbers) % 2**32, protocol, announce=True)
        self._wake(channel)
        return channel

    async def run(self) -> None:
        """Returns when the connection ends, and raises TunnelError for a frame that breaks the rules."""
        try:
            with suppress(ConnectionError):
                async with beside(self._send):
                    while (message := await self._socket.receive()).type is WSMsgType.BINARY:
                        self._receive(Frame.decode(message.data))
        finally:
            self._has_ended = True
            channels, self._channels = [*self._channels.values(), *self._draining], {}
            for channel in channels:
                channel.cut()

    def _add(self, number: int, protocol: asyncio.Protocol, *, announce: bool) -> Channel:
        channel = self._channels[number] = Channel(number, protocol, self._wake, announce=announce)
        protocol.connection_made(channel)
        return channel

    def _wake(self, channel: Channel) -> None:
        if self._channels.get(channel.number) is channel:
            self._turns[channel] = None
            self._has_turns.set()

    def _receive(self, frame: Frame) -> None:
        if frame.type is FrameType.OPEN:
            if self._accept is None or frame.channel in self._channels or len(self) >= MAX_CHANNELS:
                raise TunnelError("a channel was opened that may not be")
            self._add(frame.channel, self._accept(), announce=False)
        elif channel := self._channels.get(frame.channel):  # if not, the frame has crossed our CLOSE
            channel.receive(frame)
            if frame.type is FrameType.CLOSE:
                self._remove(channel)
                self._draining.add(channel)

    def _remove(self, channel: Channel) -> None:
        del self._channels[channel.number]
        self._turns.pop(channel, None)

    async def _send(self) -> None:
        """Frames are made only as the connection takes them, so nothing piles up outside the channels' buffers."""
        while True:
            await self._has_turns.wait()
            self._has_turns.clear()
            while self._turns:
                channel = next(iter(self._turns))
                del self._turns[channel]
                if frame := channel.next_frame():
                    if frame.type is FrameType.CLOSE:
                        self._remove(channel)
                    else:
                        self._wake(channel)
                    await self._socket.send_bytes(frame.encode())
                    await anyio.lowlevel.checkpoint()  # a write that fits the socket's buffer does not yield
