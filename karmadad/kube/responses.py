"""A server's reply as its reader sees it: the head at once, and the body as it arrives."""

import asyncio
import math
import zlib
from copy import copy
from typing import Protocol

import anyio.lowlevel
from multidict import CIMultiDict

BUFFER = 128 << 10  # reading pauses while this much of a body waits for its reader

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS  # zlib tells them apart by their first bytes


class TooLarge(Exception):
    """A body is longer than its reader allows."""


class Carrier(Protocol):
    """The connection on which a response is still arriving."""

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    async def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class HttpResponse:
    """Read it to its end, or close it. A read raises OSError once all that came before a break has been read."""

    def __init__(self, loop: asyncio.AbstractEventLoop, carrier: Carrier) -> None:
        self.status = 0  # until the head has arrived
        self.reason = ""
        self.headers = CIMultiDict[str]()
        self._loop = loop
        self._carrier: Carrier | None = carrier  # None once nothing more will arrive
        self._failure: OSError | None = None
        self._chunks: list[bytes] = []
        self._size = 0
        self._inflater: _Inflater | None = None
        self._reader: asyncio.Future[None] | None = None

    async def wait_for_head(self) -> None:
        while not self.status:
            await self._wait()

    async def read(self, limit: float = math.inf) -> bytes:
        """The whole body, decompressed."""
        chunks, size = [], 0
        try:
            while chunk := await self.read_chunk():
                chunks.append(chunk)
                size += len(chunk)
                if size > limit:
                    raise TooLarge
        finally:
            self.close()
        return b"".join(chunks)

    async def read_chunk(self) -> bytes:
        """What has arrived of the body, decompressed, as soon as anything has. Empty at the end."""
        if self._inflater is None:
            return await self._take()
        await anyio.lowlevel.checkpoint()  # one read can inflate to thousands of chunks
        while not (chunk := self._inflater.next_chunk()):
            if not (data := await self._take()):
                self._inflater.check_complete()
                break
            self._inflater.feed(data)
        return chunk

    async def write(self, data: bytes) -> None:
        """Sends bytes to a server that has switched protocols, and waits while it is behind."""
        if self._carrier is None:
            raise ConnectionResetError
        await self._carrier.write(data)

    def close(self) -> None:
        """Cuts the connection, unless all of the response has arrived."""
        if self._carrier:
            self._carrier.close()

    # The connection calls these three.

    def begin(self, status: int) -> None:
        self.status = status
        if self.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate"):
            self._inflater = _Inflater()
        self._wake()

    def feed(self, data: bytes) -> None:
        self._chunks.append(data)
        self._size += len(data)
        if self._size >= BUFFER and self._carrier:
            self._carrier.pause_reading()
        self._wake()

    def end(self, failure: OSError | None = None) -> None:
        self._carrier, self._failure = None, failure
        self._wake()

    async def _take(self) -> bytes:
        while not self._size and (self._carrier or self._failure):
            await self._wait()
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._size = 0
        if len(data) >= BUFFER and self._carrier:
            self._carrier.resume_reading()
        return data

    def _wait(self) -> asyncio.Future[None]:
        if self._failure:
            raise copy(self._failure)  # if it were kept, its traceback would form a cycle with this response
        self._reader = self._loop.create_future()
        return self._reader

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)


class _Inflater:
    """Decompresses a body a buffer at a time, so that a small one cannot fill the memory."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._input = b""
        self._has_begun = False

    def feed(self, data: bytes) -> None:
        self._input += data
        self._has_begun = True

    def next_chunk(self) -> bytes:
        """Empty if it needs more input."""
        while True:
            if self._stream.eof:
                if not self._input:
                    return b""
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)  # gzip allows one stream after another
            try:
                chunk = self._stream.decompress(self._input, BUFFER)
            except zlib.error:
                raise ConnectionError("the body cannot be decompressed") from None
            self._input = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if chunk or not self._input:
                return chunk

    def check_complete(self) -> None:
        if self._has_begun and not self._stream.eof:
            raise ConnectionError("the compressed body is cut short")
