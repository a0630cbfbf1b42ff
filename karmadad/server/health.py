"""The daemon's HTTP endpoints: /healthz, /readyz and /metrics."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from karmadad.runtime.metric_registry import CONTENT_TYPE
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.settings import Address, ListenError


@asynccontextmanager
async def serve(listen: str, metrics: Metrics, ready: Callable[[], str]) -> AsyncIterator[str]:
    """Serve until the block ends, and yield the bound HOST:PORT. An empty `listen` serves nothing and yields "".

    `ready` returns the reason why the daemon is not ready, or an empty string if it is.
    """
    if not listen:
        yield ""
        return
    async with listening(_application(metrics, ready), Address.parse(listen)) as bound:
        yield str(bound)


@asynccontextmanager
async def listening(application: web.Application, address: Address) -> AsyncIterator[Address]:
    """Serves plain HTTP until the block ends, and yields the bound address."""
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _bind(runner, address)
        yield Address(*runner.addresses[0][:2])
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


async def _bind(runner: web.AppRunner, address: Address) -> None:
    try:
        await web.TCPSite(runner, address.host or None, address.port).start()
    except OSError as error:
        # asyncio's own text repeats the address. A failed name lookup has a negative number and no such text.
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
        raise ListenError(f"cannot listen on {address}: {cause.lower()}") from None
    except UnicodeError:
        raise ListenError(f"cannot listen on {address}: the host name is not valid") from None


def _application(metrics: Metrics, ready: Callable[[], str]) -> web.Application:
    async def healthz(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_request: web.Request) -> web.Response:
        reason = ready()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ok'}\n")

    async def scrape(_request: web.Request) -> web.Response:
        return web.Response(body=await metrics.scrape(), headers={"Content-Type": CONTENT_TYPE})

    application = web.Application()
    application.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)])
    return application
