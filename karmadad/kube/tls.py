"""TLS between a transport and a protocol, for a process that keeps thousands of connections open.

asyncio's and uvloop's own layers give each connection a buffer of 256 KiB, and let OpenSSL's grow as large. Neither
shrinks, so a watch would pay for the list before it for as long as it lasts. This hands OpenSSL a little at a time.
"""

import asyncio
import ssl
from contextlib import suppress
from typing import Any, cast

_STEP = 8 << 10  # OpenSSL's input and output buffers stay about as large as the most that they were given at once
_MAX_RECORD = 16 << 10


class TlsLayer(asyncio.Transport, asyncio.Protocol):
    """A protocol to the connection under it, and a transport to `protocol`, which it gets after the handshake.

    The context does all the checking of certificates.
    """

    _under: asyncio.Transport

    def __init__(self, protocol: asyncio.Protocol, context: ssl.SSLContext, server_name: str) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server_name)
        self._protocol: asyncio.Protocol | None = protocol  # until the connection is lost
        self._is_established = False
        self._handshake_ended = asyncio.Event()
        self._failure: Exception | None = None

    async def handshake(self) -> None:
        """Returns once the protocol has its connection. Raises OSError."""
        try:
            await self._handshake_ended.wait()
        except BaseException:
            self.abort()
            raise
        if not self._is_established:
            raise self._take_failure() or ConnectionResetError

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self.is_closing():
            return
        records = []
        try:
            for start in range(0, len(data), _STEP):
                self._tls.write(data[start : start + _STEP])
                records.append(self._outgoing.read())
        except ssl.SSLError as error:
            self._fail(error)
        else:
            self._under.write(b"".join(records))

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = cast(asyncio.Protocol, protocol)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._under.get_extra_info(name, default)

    def get_write_buffer_size(self) -> int:
        return self._under.get_write_buffer_size()

    def pause_reading(self) -> None:
        self._under.pause_reading()

    def resume_reading(self) -> None:
        self._under.resume_reading()

    def is_closing(self) -> bool:
        return self._under.is_closing()

    def close(self) -> None:
        """Tells the server, and does not wait for its answer."""
        if not self.is_closing():
            with suppress(ssl.SSLError):
                self._tls.unwrap()
            self._flush()
            self._under.close()

    def abort(self) -> None:
        self._under.abort()

    def _flush(self) -> None:
        if self._outgoing.pending and not self.is_closing():
            self._under.write(self._outgoing.read())

    def _fail(self, error: ssl.SSLError) -> None:
        self._failure = error.with_traceback(None)
        self._flush()  # the alert that tells the server why
        self.abort()

    def _take_failure(self) -> Exception | None:
        """It is given away, since its traceback would form a cycle with this."""
        failure, self._failure = self._failure, None
        return failure

    def _shake_hands(self) -> None:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return
        self._flush()
        self._is_established = True
        self._handshake_ended.set()
        if self._protocol is not None:
            self._protocol.connection_made(self)

    def _decrypt(self, into: list[bytes]) -> None:
        with suppress(ssl.SSLWantReadError):  # the rest of a record is still to come
            while self._incoming.pending:
                if not (data := self._tls.read(_MAX_RECORD)):
                    raise ssl.SSLZeroReturnError
                into.append(data)

    # The transport under it calls the rest.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._under = cast(asyncio.Transport, transport)
        try:
            self._shake_hands()
        except ssl.SSLError as error:
            self._fail(error)
        self._flush()

    def data_received(self, data: bytes) -> None:
        plain: list[bytes] = []
        failure = None
        try:
            for start in range(0, len(data), _STEP):
                self._incoming.write(data[start : start + _STEP])
                if not self._is_established:
                    self._shake_hands()
                if self._is_established:
                    self._decrypt(plain)
        except ssl.SSLError as error:
            failure = error.with_traceback(None)
        if plain and self._protocol is not None:
            self._protocol.data_received(b"".join(plain))
        if failure is None:
            self._flush()
        elif isinstance(failure, ssl.SSLZeroReturnError):  # the server has closed in good order
            self.abort()
        else:
            self._fail(failure)

    def connection_lost(self, exc: Exception | None) -> None:
        protocol, self._protocol = self._protocol, None
        self._failure = self._failure or exc
        self._handshake_ended.set()
        if protocol is not None and self._is_established:
            protocol.connection_lost(self._take_failure())

    def pause_writing(self) -> None:
        if self._protocol is not None and self._is_established:
            self._protocol.pause_writing()

    def resume_writing(self) -> None:
        if self._protocol is not None and self._is_established:
            self._protocol.resume_writing()
