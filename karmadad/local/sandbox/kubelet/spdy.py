"""The server's side of SPDY/3.1, as far as Kubernetes uses it: the client opens streams, and there is no flow control.

An API server speaks it to a kubelet for exec, attach and port-forward, also when kubectl has come by WebSocket.
"""

import asyncio
import struct
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING = 1, 2, 3, 6
_CONTROL = 0x8003_0000  # the control bit and the version
_FIN = 1
_MAX_HEADERS = 1 << 16
_MAX_DATA = 1 << 15

# The protocol fixes the dictionary with which headers are compressed.
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,age,allow,"
    "authorization,cache-control,connection,content-base,content-encoding,content-language,content-length,"
    "content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,"
    "if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,"
    "proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    "user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,"
    "keep-alive,origin"
)
_DICTIONARY = b"".join(struct.pack("!I", len(word)) + word.encode() for word in _WORDS.split(",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized"
    b"403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable"
    b"Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT"
    b"chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,"
    b"text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)

Send = Callable[[bytes], Awaitable[None]]


class Inbox:
    """Bytes on their way from a connection's reader to whoever uses them. A full inbox holds the reader up."""

    def __init__(self) -> None:
        self._sender, self._receiver = anyio.create_memory_object_stream[bytes](16)

    async def put(self, data: bytes) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            if data:
                await self._sender.send(data)

    def end(self) -> None:
        self._sender.close()

    async def read(self) -> bytes:
        """Some bytes, or none at the end."""
        try:
            return await self._receiver.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            return b""

    def discard(self) -> None:
        """Drops what has come and what will."""
        self._sender.close()
        self._receiver.close()


class SpdyStream(Inbox):
    """One stream of a connection."""

    def __init__(self, number: int, headers: dict[str, str], send: Send) -> None:
        super().__init__()
        self.headers = headers
        self._number = number
        self._send = send

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _MAX_DATA):
            await self._send(_frame(self._number, 0, data[start : start + _MAX_DATA]))

    async def close(self) -> None:
        self.discard()
        await self._send(_frame(self._number, _FIN, b""))


class SpdyConnection:
    """A connection that has been upgraded."""

    def __init__(self, reader: asyncio.StreamReader, send: Send) -> None:
        self._reader = reader
        self._send = send
        self._inflater = zlib.decompressobj(zdict=_DICTIONARY)
        self._deflater = zlib.compressobj(zdict=_DICTIONARY)
        self._open: dict[int, SpdyStream] = {}

    async def serve(self, on_stream: Callable[[SpdyStream], object]) -> None:
        """Accepts every stream and feeds it, until the client hangs up or stops making sense."""
        try:
            with suppress(asyncio.IncompleteReadError, struct.error, zlib.error):
                while True:
                    await self._read_frame(on_stream)
        finally:
            for stream in self._open.values():
                stream.discard()

    async def _read_frame(self, on_stream: Callable[[SpdyStream], object]) -> None:
        kind, flags_and_length = struct.unpack("!II", await self._reader.readexactly(8))
        body = await self._reader.readexactly(flags_and_length & 0xFF_FFFF)
        number, ends = kind, bool(flags_and_length >> 24 & _FIN)
        if kind == _CONTROL | _PING:
            await self._send(_frame(kind, 0, body))
        elif kind == _CONTROL | _SYN_STREAM:
            (number,) = struct.unpack_from("!I", body)
            headers = _parse_headers(self._inflater.decompress(body[10:], _MAX_HEADERS))
            no_headers = self._deflater.compress(bytes(4)) + self._deflater.flush(zlib.Z_SYNC_FLUSH)
            await self._send(_frame(_CONTROL | _SYN_REPLY, 0, body[:4] + no_headers))
            self._open[number] = SpdyStream(number, headers, self._send)
            on_stream(self._open[number])
        elif kind == _CONTROL | _RST_STREAM:
            (number,), ends = struct.unpack_from("!I", body), True
        elif number in self._open:
            await self._open[number].put(body)
        if ends and number in self._open:
            self._open.pop(number).end()


def _frame(kind: int, flags: int, body: bytes) -> bytes:
    return struct.pack("!II", kind, flags << 24 | len(body)) + body


def _parse_headers(block: bytes) -> dict[str, str]:
    (count,), offset, texts = struct.unpack_from("!I", block), 4, []
    for _ in range(2 * count):
        (length,) = struct.unpack_from("!I", block, offset)
        texts.append(block[offset + 4 : offset + 4 + length].decode(errors="replace"))
        offset += 4 + length
    return dict(zip(texts[::2], texts[1::2], strict=True))
