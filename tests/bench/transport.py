"""What a request and an open connection cost the client, beside aiohttp's session. It needs Linux, for /proc.

The server is SIMULATED: it speaks TLS, and answers with as many bytes as the path asks for. Each client runs in a
process of its own.
"""

import argparse
import asyncio
import multiprocessing
import os
import socket
import ssl
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from karmadad.kube.access import Access, Login, Tls
from karmadad.kube.client import Client
from karmadad.kube.credentials import TokenCredentials
from karmadad.local.pki import Authority
from karmadad.util.limits import allow_more_files

BODY = b"x" * 1500
OBJECT, LIST = 4000, 300_000  # bytes of a reply
AT_ONCE = 16


def serve(listening, pair):
    async def handle(request):
        await request.read()
        return web.Response(body=bytes(int(request.path[1:])))

    async def run():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pair.certificate, pair.key)
        await asyncio.get_running_loop().create_server(web.Server(handle), sock=listening, ssl=context)
        await asyncio.Event().wait()

    uvloop.run(run())


@asynccontextmanager
async def karmadad(login):
    async with Client(TokenCredentials(login), name="bench") as client:
        yield lambda size: client.request("PUT", f"/{size}", body=BODY)


@asynccontextmanager
async def aiohttp_session(login):
    async def request(size):
        async with session.put(f"{login.server}/{size}", data=BODY, ssl=access.context) as reply:
            return await reply.read()

    access = Access(login, "bench")
    async with aiohttp.ClientSession(headers=access.headers) as session:
        yield request


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def measure(client, login, size):
    async def repeat():
        for _ in range(size * 10 // AT_ONCE):
            await request(OBJECT)

    async with client(login) as request:
        await asyncio.gather(*(request(LIST) for _ in range(AT_ONCE)))
        began = time.process_time()
        await asyncio.gather(*(repeat() for _ in range(AT_ONCE)))
        figures = [(time.process_time() - began) / (size * 10 // AT_ONCE * AT_ONCE) * 1e6]
        async with AsyncExitStack() as stack:
            before = resident()
            requests = [await stack.enter_async_context(client(login)) for _ in range(size)]
            for reply in (OBJECT, LIST):
                for request in requests:
                    assert len(await request(reply)) == reply
                figures.append((resident() - before) / size / 1024)
    return figures


def measured(*arguments):
    return uvloop.run(measure(*arguments))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=500, help="and ten times as many requests")
    size = parser.parse_args().connections
    allow_more_files()
    with tempfile.TemporaryDirectory() as directory, socket.create_server(("127.0.0.1", 0)) as listening:
        authority = Authority(Path(directory), "bench")
        pair = authority.issue("server", hosts=["127.0.0.1"])
        login = Login(f"https://127.0.0.1:{listening.getsockname()[1]}", Tls(authority.certificate.read_bytes()))
        multiprocessing.Process(target=serve, args=(listening, pair), daemon=True).start()
        print(f"{'':<18}{'CPU for a request, µs':>24}{'A connection, KiB':>20}{'After a list, KiB':>20}")
        for client in (aiohttp_session, karmadad):
            with ProcessPoolExecutor(1) as process:
                cpu, fresh, used = process.submit(measured, client, login, size).result()
            print(f"{client.__name__:<18}{cpu:>24.0f}{fresh:>20.0f}{used:>20.0f}")


if __name__ == "__main__":
    main()
