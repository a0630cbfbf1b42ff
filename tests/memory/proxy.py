"""The harness's `Proxy`, in memory: a second address for a cluster, at which the network can misbehave."""

import asyncio
from functools import partial
from urllib.parse import urlsplit

from karmadad.kube.errors import Unreachable
from tests.harness.proxy import WriteCounter

_POLL = 0.1  # how often what is held back looks whether it may pass


class MemoryProxy:
    """`front` is an unused cluster. It lends its address and its connections to the server of `cluster`."""

    def __init__(self, cluster, front, counter=None):
        self.name, self.url, self.kubeconfig = cluster.name, front.url, front.kubeconfig
        self.counter = WriteCounter() if counter is None else counter
        self.requests = []  # (method, path and query) of all that arrived, answered or not
        self._front = front
        self.point_at(cluster)
        self.heal()

    def cut(self):
        self._cut = True
        self.drop_connections()

    def drop_connections(self):
        self._front.stop()
        self._front.start()

    def freeze(self):
        self._frozen = True

    def stall_watches(self, *plurals):
        self._stalled = plurals

    def fail(self, code, *, when=lambda method, path: True):
        self._fault = code, when

    def heal(self):
        self._cut, self._frozen, self._stalled, self._fault = False, False, (), None

    def point_at(self, cluster):
        self.drop_connections()
        self.upstream, self._front.server = cluster, cluster.server

    async def forward(self, method, target, body, send):
        """`send()` makes the request, and `send(code)` has it refused with that code."""
        self.requests.append((method, target))
        path = urlsplit(target).path
        await self._flowing()
        if self._cut:
            raise Unreachable(f"{self.url} closed the connection without an answer")
        if self._fault and self._fault[1](method, path):
            return await send(self._fault[0])
        is_write = method != "GET" and not path.startswith("/apis/coordination.k8s.io/")
        if is_write and not self.counter.admits(path.encode() + (body or b"")):
            return await send(503)
        response = await send()
        if is_write:
            self.counter.record((self.name, method, path, response.status))
        if hasattr(response, "read_chunk"):
            response.read_chunk = partial(self._read_watch, response.read_chunk, path.rpartition("/")[2])
        return response

    async def _read_watch(self, read, plural):
        chunk = await read()
        await self._flowing(plural)
        return chunk

    async def _flowing(self, watched=None):
        while self._frozen or watched in self._stalled:  # noqa: ASYNC110
            await asyncio.sleep(_POLL)
