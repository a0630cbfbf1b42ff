"""HTTP/1.1 on one connection, one request at a time. llhttp, the parser of Node.js, reads the replies."""

import asyncio
from collections.abc import Callable
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from multidict import CIMultiDict

from karmadad.kube.errors import KubeError
from karmadad.kube.responses import HttpResponse

MAX_HEAD = 1 << 20  # bytes that may arrive in a row with none of a body among them

_CONTROL_CHARACTERS = bytes([*range(0x09), *range(0x0A, 0x20), 0x7F])  # all but the tab


class NotHttp(ConnectionError):
    """What the server has sent is not a reply."""


def request_head(method: str, target: str, headers: CIMultiDict[str]) -> bytes:
    """Raises KubeError if any of the texts would end its line or its field."""
    lines = [f"{method} {target} HTTP/1.1", *[f"{name}: {value}" for name, value in headers.items()], "\r\n"]
    head = "\r\n".join(lines).encode(errors="surrogateescape")
    control_characters = len(head) - len(head.translate(None, _CONTROL_CHARACTERS))
    if control_characters != 2 * len(lines) or " " in method or " " in target:  # each line ends in two
        raise KubeError("the request cannot be sent: it has a control character, or a space in its URL")
    return head


class HttpConnection(asyncio.Protocol):
    """Calls `on_idle` when a reply has arrived whole and another request can follow."""

    def __init__(self, on_idle: Callable[["HttpConnection"], None] = lambda _: None) -> None:
        self.transport: asyncio.Transport | None = None  # while it is open
        self._on_idle = on_idle
        self._loop = asyncio.get_running_loop()
        self._failure: OSError | None = None  # why it has closed
        self._reply: _ReplyParser | None = None
        self._is_paused = False
        self._drained: asyncio.Future[None] | None = None  # while the transport has too much to write

    @property
    def is_open(self) -> bool:
        return self.transport is not None and not self.transport.is_closing()

    def send(self, method: str, request: bytes) -> HttpResponse:
        """The response, of which nothing has arrived yet."""
        response = HttpResponse(self._loop, self)
        self._reply = _ReplyParser(method, response)
        if self.transport and self.is_open:
            self.transport.write(request)
        else:
            self.close()
        return response

    async def write(self, data: bytes) -> None:
        if not (self.transport and self.is_open):
            raise ConnectionResetError
        self.transport.write(data)
        if self._drained:
            await asyncio.shield(self._drained)

    def pause_reading(self) -> None:
        if self.transport and not self._is_paused:
            self._is_paused = True
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if self.transport and self._is_paused:
            self._is_paused = False
            self.transport.resume_reading()

    def hand_over(self, protocol: asyncio.Protocol) -> None:
        """Gives the connection to another protocol, once a proxy has made a tunnel of it."""
        if not (self.transport and self.is_open):
            raise ConnectionResetError
        self._end_reply(None)
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)

    def close(self, cause: Exception | None = None) -> None:
        """Cuts it at once, and drops what is still to be written."""
        self._failure = self._failure or (cause if isinstance(cause, OSError) else ConnectionResetError())
        if transport := self.transport:
            self.transport = None
            transport.abort()
        self._end_reply(self._failure)
        self.resume_writing()

    def _end_reply(self, failure: OSError | None) -> None:
        if self._reply:
            self._reply.end(failure)
            self._reply = None

    # The transport calls the rest.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if (reply := self._reply) is None:
            self.close()  # nobody asked, and it must not pass for the reply to the next request
            return
        try:
            reply.feed(data)
        except NotHttp:
            self.close(NotHttp())
            return
        if reply.is_complete:
            self._end_reply(None)
            if reply.keeps_alive and not self._drained:
                self.resume_reading()
                self._on_idle(self)
            else:
                self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.transport = None
        if exc is None and self._reply and self._reply.ends_with_connection:
            self._end_reply(None)
        self.close(exc)

    def pause_writing(self) -> None:
        self._drained = self._drained or self._loop.create_future()

    def resume_writing(self) -> None:
        if self._drained:
            self._drained.set_result(None)
            self._drained = None


class _ReplyParser:
    """Fills in one response from the bytes that arrive."""

    def __init__(self, method: str, response: HttpResponse) -> None:
        self.is_complete = False
        self.keeps_alive = False
        self._method = method
        self._response = response
        self._parser = HttpResponseParser(self)
        self._has_switched = False  # to another protocol, whose bytes are passed on as the body
        self._without_body = 0

    @property
    def ends_with_connection(self) -> bool:
        headers = self._response.headers
        is_framed = "Content-Length" in headers or "Transfer-Encoding" in headers
        return self._has_switched or (bool(self._response.status) and not is_framed)

    def feed(self, data: bytes) -> None:
        if self._has_switched:
            self._response.feed(data)
            return
        self._without_body += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._response.feed(data[upgrade.args[0] :])
        except HttpParserError:
            self.keeps_alive = False
            if not self.is_complete:
                raise NotHttp from None
        if self._without_body > MAX_HEAD:
            raise NotHttp

    def end(self, failure: OSError | None) -> None:
        self._response.end(failure)
        del self._parser  # it refers to this, and the two would wait for the garbage collector

    # llhttp calls the rest.

    def on_message_begin(self) -> None:
        if self._response.status:
            raise NotHttp  # a second reply to one request

    def on_status(self, reason: bytes) -> None:
        self._response.reason += reason.decode(errors="replace")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._response.status:  # or else it is a trailer
            self._response.headers.add(name.decode(), value.rstrip().decode(errors="surrogateescape"))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200 and status != 101:  # such as 100 Continue, which the real reply follows
            self._response.reason = ""
            self._response.headers.clear()
            return
        self._has_switched = status == 101 or (self._method == "CONNECT" and status < 300)
        self._response.begin(status)
        if self._method == "HEAD":  # llhttp would wait for the body that the headers describe
            self.on_message_complete()

    def on_body(self, data: bytes) -> None:
        self._without_body = 0
        if self.is_complete:
            raise NotHttp
        self._response.feed(data)

    def on_message_complete(self) -> None:
        if self._response.status and not self._has_switched:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()
