"""The TLS layer, against OpenSSL as a server."""

import asyncio
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from types import SimpleNamespace

import pytest

from karmadad.kube.access import Access, Login, Tls
from karmadad.kube.connector import Connector
from karmadad.kube.serving import serving_context
from karmadad.kube.tls import TlsLayer
from karmadad.local.pki import Authority
from karmadad.runtime.tasks import run_on_uvloop

DATA = Random(0).randbytes(50_000)


@pytest.fixture(scope="module")
def trust(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("tls"), "test")
    pair = authority.issue("server", hosts=["127.0.0.1"])
    return SimpleNamespace(client=Tls(authority.certificate.read_bytes()), pair=pair)


class Peers(asyncio.Protocol):
    """A layer with this as its protocol, and a server in memory as the transport under it."""

    def __init__(self, trust, name="127.0.0.1", version=ssl.TLSVersion.TLSv1_3):
        context = serving_context(trust.pair.certificate, trust.pair.key, "")
        context.maximum_version = version
        self.to_server, self.to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.server = context.wrap_bio(self.to_server, self.to_client, server_side=True)
        self.transport, self.received, self.losses = None, b"", []
        self.layer = TlsLayer(self, Access(Login("https://127.0.0.1", trust.client), "test").context, name)
        under = SimpleNamespace(write=self.to_server.write, abort=lambda: self.layer.connection_lost(None))
        under.is_closing = lambda: bool(self.losses)
        self.layer.connection_made(under)
        for _ in range(2):
            with suppress(ssl.SSLError):
                self.server.do_handshake()
            self.layer.data_received(self.to_client.read())

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data

    def connection_lost(self, exc):
        self.losses.append(exc)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("size", [7, 5000, 1 << 20])
def test_data_passes_both_ways_in_reads_of_any_size_and_comes_before_the_end(trust, version, size):
    peers = Peers(trust, version=version)
    peers.transport.write(DATA)
    sent = b""
    while peers.to_server.pending:
        sent += peers.server.read(len(DATA))
    for piece in (b"a", b"b", DATA, b"c"):
        peers.server.write(piece)
    while peers.to_client.pending:
        peers.layer.data_received(peers.to_client.read(size))
    assert (sent, peers.received, peers.losses) == (DATA, b"ab" + DATA + b"c", [])
    peers.server.write(b"d")
    with suppress(ssl.SSLWantReadError):
        peers.server.unwrap()
    peers.layer.data_received(peers.to_client.read())
    assert (peers.received[-2:], peers.losses) == (b"cd", [None])


def test_a_damaged_record_breaks_the_connection(trust):
    peers = Peers(trust)
    peers.server.write(b"hello")
    record = peers.to_client.read()
    peers.layer.data_received(record[:-1] + bytes([record[-1] ^ 1]))
    assert (peers.received, [type(each) for each in peers.losses]) == (b"", [ssl.SSLError])


@pytest.mark.anyio
async def test_a_server_of_another_name_gets_no_protocol(trust):
    peers = Peers(trust, name="other.test")
    with pytest.raises(ssl.SSLCertVerificationError, match="Hostname mismatch"):
        await peers.layer.handshake()
    assert peers.transport is None


def test_what_a_server_sent_before_it_closed_waits_for_a_paused_reader(trust):
    def serve():
        context = serving_context(trust.pair.certificate, trust.pair.key, "")
        with context.wrap_socket(listening.accept()[0], server_side=True) as connection:
            connection.recv(1)
            connection.sendall(DATA[:20_000])

    async def read():
        access = Access(Login(f"https://127.0.0.1:{listening.getsockname()[1]}", trust.client), "test")
        reader, transports = asyncio.StreamReader(), []
        protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: transports.append(writer))
        await Connector().connect(access, protocol)
        transports[0].transport.pause_reading()
        transports[0].write(b"?")
        await asyncio.wrap_future(served)
        for _ in range(20):  # the loop's turns in which it could see the end
            await asyncio.sleep(0)
        transports[0].transport.resume_reading()
        return await reader.read()

    with socket.create_server(("127.0.0.1", 0)) as listening, ThreadPoolExecutor() as pool:
        listening.settimeout(30)
        served = pool.submit(serve)
        assert run_on_uvloop(read) == DATA[:20_000]
