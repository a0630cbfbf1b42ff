"""Puts a cluster a network away, by passing its bytes on late. TLS goes through untouched, so that costs little."""

import asyncio
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from anyio.from_thread import start_blocking_portal


@contextmanager
def distant(api, round_trip):
    """Yields a kubeconfig like the daemon's, with which each exchange takes so many seconds longer."""
    target = urlsplit(api.url)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(target.hostname, target.port)
        await asyncio.gather(_delay(reader, far_writer, round_trip / 2), _delay(far_reader, writer, round_trip / 2))

    with start_blocking_portal() as portal:
        server = portal.call(asyncio.start_server, relay, target.hostname, 0)
        address = f"{target.hostname}:{server.sockets[0].getsockname()[1]}"
        near, far = api.daemon_kubeconfig, api.daemon_kubeconfig.with_name("distant.kubeconfig")
        assert target.netloc in near.read_text()
        far.write_text(near.read_text().replace(target.netloc, address))
        try:
            yield far
        finally:
            portal.call(server.close)


async def _delay(reader, writer, seconds):
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while data := await reader.read(2**20):
            loop.call_later(seconds, lambda data=data: writer.is_closing() or writer.write(data))
    loop.call_later(seconds, writer.close)
