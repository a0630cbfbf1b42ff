"""The end of a stream reaches a slow reader, although the server has closed long before."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

from karmadad.kube.access import Access, Login, Tls
from karmadad.kube.http1 import keep_unread_data
from karmadad.kube.serving import serving_context
from karmadad.local.pki import Authority
from karmadad.runtime.tasks import run_on_uvloop

DATA = b"x" * 20_000


def test_what_a_server_sent_before_it_closed_waits_for_a_paused_reader(tmp_path):
    authority = Authority(tmp_path, "test")
    pair = authority.issue("server", hosts=["127.0.0.1"])
    trusting = Access(Login("https://127.0.0.1", Tls(authority.certificate.read_bytes())), "test").context

    def serve(listening):
        context = serving_context(pair.certificate, pair.key, "")
        with context.wrap_socket(listening.accept()[0], server_side=True) as connection:
            connection.recv(1)
            connection.sendall(DATA)

    async def read(address, served):
        reader, writer = await asyncio.open_connection(*address, ssl=trusting)
        keep_unread_data(writer.transport)
        writer.transport.pause_reading()
        writer.write(b"?")
        await asyncio.wrap_future(served)
        for _ in range(20):  # the loop's turns in which it could see the end
            await asyncio.sleep(0)
        writer.transport.resume_reading()
        try:
            return await reader.read()
        finally:
            writer.transport.abort()

    with socket.create_server(("127.0.0.1", 0)) as listening, ThreadPoolExecutor() as pool:
        listening.settimeout(30)
        served = pool.submit(serve, listening)
        assert len(run_on_uvloop(lambda: read(listening.getsockname(), served))) == len(DATA)
