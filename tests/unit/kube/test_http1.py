"""One connection, fed by hand: how replies are framed, and what a request may hold."""

import asyncio
import gzip
import zlib
from itertools import pairwise
from random import Random

import pytest
from multidict import CIMultiDict

from karmadad.kube.errors import KubeError
from karmadad.kube.http1 import MAX_HEAD, HttpConnection, NotHttp, request_head
from karmadad.kube.responses import BUFFER, TooLarge

pytestmark = pytest.mark.anyio

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
HELLO = b"Content-Length: 5\r\n\r\nhello"


class Wire(asyncio.Transport):
    """A connection that has sent a request, and the transport under it."""

    def __init__(self, method="GET"):
        self.written, self.idle, self.is_paused, self.is_cut = [], [], False, False
        self.connection = HttpConnection(self.idle.append)
        self.connection.connection_made(self)
        self.response = self.connection.send(method, b"request")

    def receive(self, *pieces):
        for piece in pieces:
            self.connection.data_received(piece)
        return self

    def write(self, data):
        self.written.append(data)

    def pause_reading(self):
        self.is_paused = True

    def resume_reading(self):
        self.is_paused = False

    def abort(self):
        self.is_cut = True

    def is_closing(self):
        return self.is_cut


def compressed(data, encoding=b"gzip"):
    return OK + b"Content-Encoding: %s\r\nContent-Length: %d\r\n\r\n%s" % (encoding, len(data), data)


@pytest.mark.parametrize(
    ("method", "reply", "status", "body", "is_kept"),
    [
        ("GET", OK + HELLO, 200, b"hello", True),
        ("GET", CHUNKED + b"2\r\nhe\r\n3;a=b\r\nllo\r\n0\r\nLate: 1\r\n\r\n", 200, b"hello", True),
        ("GET", b"HTTP/1.1 103 Early Hints\r\nLate: 1\r\n\r\n" + OK + HELLO, 200, b"hello", True),
        ("GET", OK + b"Upgrade: h2\r\nConnection: Upgrade\r\n" + HELLO, 200, b"hello", True),
        ("GET", OK + b"Connection: close\r\n" + HELLO, 200, b"hello", False),
        ("GET", b"HTTP/1.0 200 OK\r\n\r\nhello", 200, b"hello", False),
        ("GET", b"HTTP/1.1 304 OK\r\nContent-Length: 5\r\n\r\n", 304, b"", True),
        ("GET", b"HTTP/1.1 101 OK\r\nUpgrade: SPDY/3.1\r\nConnection: Upgrade\r\n\r\n" + OK, 101, OK, False),
        ("HEAD", OK + b"Content-Encoding: gzip\r\nContent-Length: 5\r\n\r\n", 200, b"", True),
        ("GET", compressed(gzip.compress(b"he", mtime=0) + gzip.compress(b"llo", mtime=0)), 200, b"hello", True),
        ("GET", compressed(zlib.compress(b"hello"), b"deflate"), 200, b"hello", True),
    ],
)
async def test_a_reply_reads_the_same_however_it_is_split(method, reply, status, body, is_kept):
    random = Random(0)
    for count in (0, *range(1, 5), len(reply) - 1):
        cuts = [0, *sorted(random.sample(range(1, len(reply)), count)), len(reply)]
        wire = Wire(method).receive(*(reply[start:end] for start, end in pairwise(cuts)))
        assert len(wire.idle) == is_kept
        wire.connection.connection_lost(None)
        response = wire.response
        assert (response.status, response.reason, await response.read()) == (status, "OK", body)
        assert "Late" not in response.headers


@pytest.mark.parametrize(
    "reply",
    [
        OK + HELLO[:-1],
        CHUNKED + b"5\r\nhello\r\n",
        CHUNKED + b"5\r\nhello\r\nnonsense\r\n",
        compressed(gzip.compress(b"hello", mtime=0)[:-1]),
        compressed(b"hello"),
    ],
)
async def test_a_part_of_a_body_never_passes_for_the_whole(reply):
    wire = Wire().receive(reply)
    wire.connection.connection_lost(None)
    with pytest.raises(ConnectionError):
        await wire.response.read()


@pytest.mark.parametrize(
    "pieces",
    [
        [b"SSH-2.0-OpenSSH\r\n"],
        [OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n"],
        [OK + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"],
        [OK + b"Endless: ", b"a" * MAX_HEAD],
        [CHUNKED + b"0\r\nEndless: ", b"a" * MAX_HEAD],
    ],
)
async def test_what_is_not_http_or_has_no_end_is_refused(pieces):
    wire = Wire().receive(*pieces)
    with pytest.raises(NotHttp):
        await wire.response.read()
    assert wire.is_cut


@pytest.mark.parametrize("pieces", [[OK + HELLO + OK + HELLO], [OK + HELLO + b"H"], [OK + HELLO, OK]])
async def test_what_follows_a_reply_is_never_the_next_requests(pieces):
    wire = Wire().receive(*pieces)
    assert (await wire.response.read(), wire.is_cut) == (b"hello", True)


async def test_a_slow_reader_pauses_the_connection_and_the_next_request_finds_it_reading():
    wire = Wire().receive(OK + b"Content-Length: %d\r\n\r\n" % (2 * BUFFER), b"a" * BUFFER)
    assert wire.is_paused
    assert (len(await wire.response.read_chunk()), wire.is_paused) == (BUFFER, False)
    wire.receive(b"a" * BUFFER)
    assert (len(wire.idle), wire.is_paused) == (1, False)
    wire.response.close()
    assert not wire.is_cut


async def test_a_small_body_inflates_a_buffer_at_a_time_and_counts_against_the_limit():
    reply = compressed(gzip.compress(bytes(20 * BUFFER)))
    assert len(await Wire().receive(reply).response.read_chunk()) == BUFFER
    assert len(await Wire().receive(reply).response.read(20 * BUFFER)) == 20 * BUFFER
    with pytest.raises(TooLarge):
        await Wire().receive(reply).response.read(20 * BUFFER - 1)


async def test_after_an_upgrade_a_writer_waits_for_a_slow_server():
    wire = Wire().receive(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
    wire.connection.pause_writing()
    writing = asyncio.create_task(wire.response.write(b"frame"))
    await asyncio.sleep(0)
    assert (wire.written, writing.done()) == ([b"request", b"frame"], False)
    wire.connection.connection_lost(None)
    await writing
    with pytest.raises(ConnectionError):
        await wire.response.write(b"frame")


@pytest.mark.parametrize("text", ["a\r\nX: y", "a\n", "\r", "a\0", "\x7f"])
def test_no_text_can_add_a_line_to_a_request(text):
    for method, target, headers in (
        (text, "/", {}),
        ("GET", text, {}),
        ("GET", "/ HTTP/1.0", {}),
        ("GET", "/", {text: "b"}),
        ("GET", "/", {"A": text}),
    ):
        with pytest.raises(KubeError, match="cannot be sent"):
            request_head(method, target, CIMultiDict(headers))
    assert request_head("GET", "/", CIMultiDict(A="é\tb")) == "GET / HTTP/1.1\r\nA: é\tb\r\n\r\n".encode()
