"""Serves the site over HTTP. A screen's own URL also gives a stream of its changes, as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import orjson
from aiohttp import web

from karmadad.errors import KarmadadError
from karmadad.runtime.settings import Address
from karmadad.runtime.tasks import beside
from karmadad.server.health import binding
from karmadad.server.ui.application_screens import log_request
from karmadad.server.ui.guard import HEADERS, BrowserGuard
from karmadad.server.ui.logs import LogFollower
from karmadad.server.ui.site import LOGS, WebSite
from karmadad.server.ui.visit import BadLink, Visit

MAX_PASTE = 4 << 20
_STATIC = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_TICK = 0.5  # a screen is drawn at least this often, which also tells the browser that we are still there
_SHORTEST_PAUSE = 0.1  # gathers a burst of changes


@asynccontextmanager
async def serve_site(site: WebSite, guard: BrowserGuard, address: Address) -> AsyncIterator[Address]:
    """Serves until the block ends, and yields the bound address."""
    routes = _SiteRoutes(site)
    application = web.Application(middlewares=[guard.check], client_max_size=MAX_PASTE)
    application.on_response_prepare.append(_add_headers)
    application.on_shutdown.append(routes.end_streams)
    application.add_routes(
        [
            *(web.get(f"/static/{name}", partial(_static, _read(name), kind)) for name, kind in _STATIC.items()),
            web.get("/act", routes.question),
            web.post("/act", routes.act),
            web.post("/what-if", routes.what_if),
            web.get("/{path:.*}", routes.screen),
        ]
    )
    async with listening(application, address) as bound:
        yield bound


@asynccontextmanager
async def listening(application: web.Application, address: Address) -> AsyncIterator[Address]:
    """Serves plain HTTP until the block ends, and yields the bound address."""
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        with binding(address):
            await web.TCPSite(runner, address.host or None, address.port).start()
        yield Address(*runner.addresses[0][:2])
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


def _read(name: str) -> bytes:
    return (Path(__file__).with_name("static") / name).read_bytes()


async def _static(data: bytes, kind: str, _request: web.Request) -> web.Response:
    return web.Response(body=data, content_type=kind, charset="utf-8")


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _html(text: str, status: int = 200) -> web.Response:
    return web.Response(text=text, status=status, content_type="text/html")


class _SiteRoutes:
    """The handlers. Only a request that has passed the guard reaches one."""

    def __init__(self, site: WebSite) -> None:
        self._site = site
        self._changed = anyio.Event()
        self._is_ending = False
        site.fleet.changed.connect(self._wake)

    async def screen(self, request: web.Request) -> web.StreamResponse:
        visit = self._site.visit(request.path, dict(request.query))
        if request.headers.get("Accept") == "text/event-stream":
            return await self._stream(request, visit)
        screen = await self._site.screen(visit)
        return _html(self._site.page(visit, screen), screen.status)

    async def question(self, request: web.Request) -> web.Response:
        return _html(await self._site.question(dict(request.query)))

    async def act(self, request: web.Request) -> web.Response:
        try:
            return web.Response(text=await self._site.perform(dict(request.query)))
        except KarmadadError as error:
            return web.Response(text=str(error), status=400 if isinstance(error, BadLink) else 409)

    async def what_if(self, request: web.Request) -> web.Response:
        try:
            manifests = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return web.Response(text=f"That is more than {MAX_PASTE >> 20} MiB; use karmadad plan --live.", status=413)
        return _html(await self._site.what_if(manifests, request.query.get("namespace", "").strip()))

    async def end_streams(self, _application: web.Application) -> None:
        self._is_ending = True
        self._wake()

    def _wake(self) -> None:
        self._changed.set()

    async def _stream(self, request: web.Request, visit: Visit) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        logs = LogFollower(self._site.session, partial(log_request, visit), self._wake)

        async def send(event: str, data: object) -> None:
            await response.write(b"event: %s\ndata: %s\n\n" % (event.encode(), orjson.dumps(data)))

        async def follow_logs() -> None:
            if visit.path == LOGS:
                await visit.fleet.wait_until_loaded()
                await logs.run()

        shown = None
        with suppress(ConnectionError):  # the browser has left
            async with beside(follow_logs):
                while not self._is_ending:
                    if self._changed.is_set():
                        self._changed = anyio.Event()
                    changed, began = self._changed, anyio.current_time()
                    if (screen := await self._site.screen(visit)) != shown:
                        await send("screen", {"title": screen.title, "html": screen.html})
                        shown = screen
                    if lines := logs.take():
                        await send("lines", lines)
                    await send("pulse", {"current": not visit.fleet.outage})
                    # Drawing takes at most half of the time, however large and busy the fleet is.
                    await anyio.sleep(min(max(_SHORTEST_PAUSE, anyio.current_time() - began), _TICK))
                    with anyio.move_on_at(began + _TICK):
                        await changed.wait()
        return response
