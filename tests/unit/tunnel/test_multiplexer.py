"""Channels over a pair of message queues that stand for a WebSocket."""

import asyncio
from contextlib import asynccontextmanager
from random import Random

import anyio
import pytest
from aiohttp import WSMessage, WSMsgType

from karmadad.runtime.tasks import beside
from karmadad.server.tunnel import multiplexer
from karmadad.server.tunnel.channel import MAX_PAYLOAD, WINDOW, Frame, FrameType, TunnelError
from karmadad.server.tunnel.multiplexer import Multiplexer

pytestmark = pytest.mark.anyio


class Socket:
    def __init__(self, inbox, outbox):
        self.inbox, self.outbox = inbox, outbox

    async def receive(self):
        data = await self.inbox.get()
        return WSMessage(WSMsgType.CLOSED if data is None else WSMsgType.BINARY, data, None)

    async def send_bytes(self, data):
        await self.outbox.put(data)


class End(asyncio.Protocol):
    def __init__(self):
        self.received, self.may_write, self.lost = bytearray(), True, []

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data

    def pause_writing(self):
        assert self.may_write
        self.may_write = False

    def resume_writing(self):
        assert not self.may_write
        self.may_write = True

    def connection_lost(self, error):
        self.lost.append(error)


class Tunnel:
    def __init__(self):
        self.up, self.down, self.accepted = asyncio.Queue(2), asyncio.Queue(2), []
        self.gateway = Multiplexer(Socket(self.up, self.down))
        self.agent = Multiplexer(Socket(self.down, self.up), lambda: self.accepted.append(End()) or self.accepted[-1])

    async def open(self):
        near = End()
        self.gateway.open(near)
        await settle()
        return near, self.accepted[-1]


@asynccontextmanager
async def running():
    tunnel = Tunnel()
    async with beside(tunnel.gateway.run, tunnel.agent.run):
        yield tunnel


async def settle(turns=200):
    for _ in range(turns):
        await asyncio.sleep(0)


async def test_a_reader_that_stops_holds_back_its_own_writer_and_no_other():
    async with running() as tunnel:
        (slow, flood), (quick, talker) = await tunnel.open(), await tunnel.open()
        slow.transport.pause_reading()
        written = 0
        while flood.may_write:
            flood.transport.write(b"x" * MAX_PAYLOAD)
            written += MAX_PAYLOAD
            await settle(20)
        assert written == WINDOW + 3 * MAX_PAYLOAD

        talker.transport.write(b"y" * 2 * WINDOW)
        await settle()
        assert (len(quick.received), len(slow.received), flood.may_write) == (2 * WINDOW, 0, False)

        flood.transport.close()
        slow.transport.resume_reading()
        await settle()
        assert (len(slow.received), slow.lost, flood.lost) == (written, [None], [None])
        assert len(tunnel.gateway) == len(tunnel.agent) == 1


@pytest.mark.parametrize("seed", range(5))
async def test_every_byte_arrives_in_order_however_the_ends_pause(seed):
    random = Random(seed)
    async with running() as tunnel:
        pairs = [await tunnel.open() for _ in range(3)]
        sent = {end: bytearray() for pair in pairs for end in pair}
        for _ in range(150):
            end = random.choice([*sent])
            sent[end] += (data := random.randbytes(random.choice([1, 500, MAX_PAYLOAD + 1, WINDOW // 2])))
            end.transport.write(data)
            random.choice([end.transport.pause_reading, end.transport.resume_reading])()
            await settle(random.randrange(8))
        for end in sent:
            end.transport.resume_reading()
        await settle(1000)
        assert all(near.received == sent[far] and far.received == sent[near] for near, far in pairs)


async def test_two_ends_that_close_with_full_buffers_both_finish():
    async with running() as tunnel:
        ends = await tunnel.open()
        for end in ends:
            end.transport.pause_reading()
            end.transport.write(b"x" * 3 * WINDOW)
        await settle()
        for end in ends:
            end.transport.close()
        await settle()
        assert [end.lost for end in ends] == [[None], [None]]
        assert len(tunnel.gateway) == len(tunnel.agent) == 0


async def test_the_end_of_the_connection_ends_every_channel_and_the_number_of_channels_is_limited(monkeypatch):
    monkeypatch.setattr(multiplexer, "MAX_CHANNELS", 1)
    async with running() as tunnel:
        near, _ = await tunnel.open()
        with pytest.raises(TunnelError, match="carries 1 streams already"):
            tunnel.gateway.open(End())
        await tunnel.up.put(None)
        await settle()
        assert [type(error) for error in near.lost] == [ConnectionResetError]
        with pytest.raises(TunnelError, match="has closed"):
            tunnel.gateway.open(End())


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([b""], "malformed"),
        ([b"\x09\0\0\0\1"], "malformed"),
        ([Frame(FrameType.OPEN, 2).encode()], "opened that may not be"),
        ([Frame(FrameType.DATA, 1).encode()], "no data"),
        ([Frame(FrameType.DATA, 1, b"x" * MAX_PAYLOAD).encode()] * 9, "more than its window"),
    ],
)
async def test_the_gateway_ends_a_tunnel_that_breaks_the_rules(messages, complaint):
    inbox = asyncio.Queue()
    gateway = Multiplexer(Socket(inbox, asyncio.Queue()))
    gateway.open(End()).pause_reading()
    for message in messages:
        inbox.put_nowait(message)
    with anyio.fail_after(5), pytest.raises(TunnelError, match=complaint):
        await gateway.run()
