"""A loopback proxy that speaks both HTTP CONNECT and SOCKS5, and sends every tunnel to one local port."""

import base64
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.abc import SocketAttribute
from anyio.streams.tls import TLSListener

from tests.unit.kube.scripted import running


class Tunnels:
    def __init__(self, target_port, password=""):
        self.target_port = target_port
        self.password = password
        self.socks_reply = 0
        self.address = ""
        self.asked = []  # the HOST:PORT of each tunnel
        self.seen = bytearray()  # all that clients have sent

    async def handle(self, near):
        async with near:
            with anyio.CancelScope() as scope, suppress(anyio.EndOfStream, anyio.BrokenResourceError):
                first = await self._receive(near)
                if await (self._socks(near, first) if first[0] == 5 else self._connect(near, first)):
                    far = await anyio.connect_tcp("127.0.0.1", self.target_port)
                    async with far, running(partial(self._answer, far, near, scope)):
                        await self._pipe(partial(self._receive, near), far)

    async def _receive(self, stream):
        self.seen += (data := await stream.receive())
        return data

    async def _pipe(self, receive, target):
        with suppress(anyio.EndOfStream, anyio.BrokenResourceError):
            while True:
                await target.send(await receive())

    async def _answer(self, far, near, scope):
        await self._pipe(far.receive, near)
        scope.cancel()

    async def _connect(self, near, request):
        self.asked.append(request.split()[1].decode())
        allowed = not self.password or base64.b64encode(f"me:{self.password}".encode()) in request
        await near.send(b"HTTP/1.1 200 OK\r\n\r\n" if allowed else b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        return allowed

    async def _socks(self, near, _greeting):
        await near.send(b"\5\2" if self.password else b"\5\0")
        if self.password:
            allowed = await near.receive() == b"\1\2me" + bytes([len(self.password)]) + self.password.encode()
            await near.send(b"\1\0" if allowed else b"\1\1")
        request = await self._receive(near)
        host = request[5:-2].decode() if request[3] == 3 else ".".join(map(str, request[4:8]))
        self.asked.append(f"{host}:{int.from_bytes(request[-2:])}")
        await near.send(bytes([5, self.socks_reply, 0, 1, 0, 0, 0, 0, 0, 0]))
        return self.socks_reply == 0


@asynccontextmanager
async def tunnels_to(url, password="", tls=None):
    proxy = Tunnels(int(url.rpartition(":")[2]), password)
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        proxy.address = f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
        async with running(partial((TLSListener(listener, tls, False) if tls else listener).serve, proxy.handle)):
            yield proxy
