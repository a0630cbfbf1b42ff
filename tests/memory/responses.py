"""What a server in memory answers with: as much of an HttpResponse as the transport uses."""

import asyncio
from collections import deque

import orjson


class MemoryResponse:
    """A whole reply."""

    reason = ""

    def __init__(self, status, body, **headers):
        self.status, self.headers, self._body = status, headers, encoded(body)

    async def read(self, _limit=None):
        return self._body

    def close(self):
        """There is no connection to close."""


class WatchResponse(MemoryResponse):
    """An open watch. Its events arrive in order, `lag()` seconds late, and not at all while it is held."""

    def __init__(self, cluster, request, backlog):
        super().__init__(200, backlog)
        self.request = request
        self.lag = None
        self.is_over = False  # its reader has seen the end, or has left
        self._cluster = cluster
        self._loop = asyncio.get_running_loop()
        self._sent = deque()
        self._arrived = deque([self._body] if backlog else [])
        self._holds = []
        self._reader = None
        self._timeout = self._loop.call_outside(int(request.params["timeoutSeconds"]), self.close)
        cluster.watches.append(self)
        cluster.server.storage.watchers[request.collection].append(self._changed)
        if backlog and backlog[-1]["type"] == "ERROR":
            self.close()

    async def read_chunk(self):
        while self._holds or not self._arrived:
            self._reader = self._loop.create_future()
            try:
                await self._reader
            except asyncio.CancelledError:
                self.is_over = True
                raise
        self.is_over = not self._arrived[0]
        return self._arrived.popleft()

    def hold(self, reason):
        self._holds.append(reason)

    def release(self, reason):
        if reason in self._holds:
            self._holds.remove(reason)
            self._wake()

    def close(self):
        """Ends the stream, after the events that were sent before."""
        if self in self._cluster.watches:
            self._cluster.watches.remove(self)
            self._cluster.server.storage.watchers[self.request.collection].remove(self._changed)
            self._timeout.cancel()
            self._send(b"")

    def abort(self):
        """Breaks the connection. The events that are on their way or held are lost."""
        self.close()
        self._sent.clear()
        self._holds.clear()
        self._arrived = deque([b""])
        self._wake()

    def _changed(self, change):
        if event := self._cluster.server.event(self.request, change):
            self._send(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE))

    def _send(self, chunk):
        self._sent.append(chunk)
        if self.lag:
            self._loop.call_outside(self.lag(), self._arrive)
        else:
            self._arrive()

    def _arrive(self):
        if self._sent:
            self._arrived.append(self._sent.popleft())
            self._wake()

    def _wake(self):
        if self._reader and not self._reader.done():
            self._reader.set_result(None)


def encoded(reply):
    return b"".join(orjson.dumps(each) + b"\n" for each in reply) if isinstance(reply, list) else orjson.dumps(reply)
