"""The kubelet's listener, which an API server calls for logs, exec, attach and port-forward."""

import math
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler

from karmadad.kube.errors import ApiError
from karmadad.local.pki import KeyPair
from karmadad.local.sandbox.kubelet.containers import LogLine, SimulatedContainer
from karmadad.local.sandbox.kubelet.pods import Kubelet
from karmadad.local.sandbox.kubelet.programs import Programs, Stdio
from karmadad.local.sandbox.kubelet.streaming import serve_command, serve_ports
from karmadad.runtime.tasks import beside

_KILLED = 137


@asynccontextmanager
async def listening(routes: Iterable[web.RouteDef], port: int, keys: Path) -> AsyncIterator[None]:
    """Serves on loopback. The authority in `keys` has given a client's certificate to the API server alone."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=KeyPair.at(keys, "ca").certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    serving = KeyPair.at(keys, "kubelet")
    tls.load_cert_chain(serving.certificate, serving.key)
    application = web.Application(middlewares=[_failures])
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, max_line_size=1 << 20)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


@web.middleware
async def _failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        status = {"status": "Failure", "code": error.code, "reason": error.reason, "message": error.message}
        return web.json_response({"apiVersion": "v1", "kind": "Status", **status}, status=error.code)


class KubeletRoutes:
    """The kubelet's API for the pods of one cluster."""

    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/containerLogs/{namespace}/{pod}/{container}", self._logs),
            web.route("*", "/exec/{namespace}/{pod}/{container}", self._exec),
            web.route("*", "/attach/{namespace}/{pod}/{container}", self._attach),
            web.route("*", "/portForward/{namespace}/{pod}", self._port_forward),
        ]

    async def _logs(self, request: web.Request) -> web.StreamResponse:
        container, query = await self._container(request), request.query
        previous, timestamps = query.get("previous") == "true", query.get("timestamps") == "true"
        if (log := container.previous_log if previous else container.log) is None:
            raise web.HTTPBadRequest(
                text=f'previous terminated container "{container.name}" in pod "{container.pod}" not found'
            )
        lines, later = select_lines(list(log), query, datetime.now(UTC)), container.follow()
        room = int(query.get("limitBytes", 1 << 62))
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        await response.prepare(request)
        with suppress(ConnectionError, StopAsyncIteration):
            while True:
                text = _as_text(lines, timestamps)[:room]
                await response.write(text)
                room -= len(text)
                if previous or not room or query.get("follow") != "true":
                    break
                lines = await anext(later)
        return response

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        container = await self._running_container(request)
        if not (argv := request.query.getall("command", [])):
            raise web.HTTPBadRequest(text="there is no command to run")
        return await serve_command(request, partial(_execute, container, argv))

    async def _attach(self, request: web.Request) -> web.StreamResponse:
        container = await self._running_container(request)
        return await serve_command(request, partial(_attach_to, container, request.query.get("input") == "1"))

    async def _port_forward(self, request: web.Request) -> web.StreamResponse:
        return await serve_ports(request, await self._running_container(request))

    async def _running_container(self, request: web.Request) -> SimulatedContainer:
        if (container := await self._container(request)).ended:
            raise web.HTTPBadRequest(text=f'container "{container.name}" in pod "{container.pod}" has ended')
        return container

    async def _container(self, request: web.Request) -> SimulatedContainer:
        namespace, pod, name = (request.match_info.get(key, "") for key in ("namespace", "pod", "container"))
        if container := await self._kubelet.container(namespace, pod, name):
            return container
        raise web.HTTPBadRequest(text=f'container "{name}" in pod "{pod}" is waiting to start: ContainerCreating')


def select_lines(lines: list[LogLine], query: Mapping[str, str], now: datetime) -> list[LogLine]:
    """The API server has checked the options."""
    lines = lines[max(0, len(lines) - int(query.get("tailLines", len(lines)))) :]
    age = float(query.get("sinceSeconds", math.inf))
    if "sinceTime" in query:
        age = (now - datetime.fromisoformat(query["sinceTime"])).total_seconds()
    return [line for line in lines if (now - line.time).total_seconds() <= age]


def _as_text(lines: list[LogLine], timestamps: bool = False) -> bytes:
    stamp = "%Y-%m-%dT%H:%M:%S.%f000Z " if timestamps else ""
    return b"".join(line.time.strftime(stamp).encode() + line.text + b"\n" for line in lines)


async def _execute(container: SimulatedContainer, argv: list[str], stdio: Stdio) -> int:
    async def end_with_the_container() -> None:
        await container.wait_ended()
        scope.cancel()

    code = _KILLED
    with anyio.CancelScope() as scope:
        async with beside(end_with_the_container):
            code = await Programs(container, stdio).run(argv)
    return code


async def _attach_to(container: SimulatedContainer, has_input: bool, stdio: Stdio) -> int:
    """The container's process acts like `cat`: what it is sent goes into its log. The end of the input detaches."""
    if not has_input:
        async for lines in container.follow():
            await stdio.write(_as_text(lines))
        return 0

    async def log_and_write(data: bytes) -> None:
        for line in data.splitlines():
            container.write_log(line)
        await stdio.write(data)

    return await _execute(container, ["cat"], Stdio(stdio.read, log_and_write, stdio.write_error))
