"""Runs the daemon or an agent as a process: logging, the event loop and signals."""

import gc
import signal
from pathlib import Path

import anyio

from karmadad.config import Config
from karmadad.errors import KarmadadError
from karmadad.runtime import garbage, logs
from karmadad.runtime.systemd import Notifier
from karmadad.runtime.tasks import run_on_uvloop
from karmadad.service import Service
from karmadad.util.limits import allow_more_files

_log = logs.get_logger("karmadad")


def load_with_host(path: Path) -> Config:
    config = Config.load(path)
    if config.host is None:
        raise KarmadadError(f"{path}: host is missing; name its kubeconfig, as in `host: {{kubeconfig: host.yaml}}`")
    return config


def serve_until_signalled(service: Service, path: Path) -> None:
    logs.configure(service.config.log.format, service.config.log.level)
    allow_more_files()
    gc.freeze()
    garbage.collect_only_young_objects()
    run_on_uvloop(lambda: _main(service, path))


async def _main(service: Service, path: Path) -> None:
    systemd = Notifier()
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as tasks:
            serving = anyio.Event()
            tasks.start_soon(systemd.watchdog)
            tasks.start_soon(garbage.collect_young_often)
            tasks.start_soon(garbage.collect_when_grown)
            tasks.start_soon(garbage.return_free_memory)
            tasks.start_soon(_serve, service, serving, systemd)
            async for received in signals:
                if received != signal.SIGHUP:
                    break
                if serving.is_set():
                    systemd.reloading()
                systemd.status(_reload(service, path))
                if serving.is_set():
                    systemd.ready()
            _log.info("stopping")
            systemd.stopping()
            tasks.cancel_scope.cancel()


async def _serve(service: Service, serving: anyio.Event, systemd: Notifier) -> None:
    systemd.status("Waiting for the host")
    async with service:
        serving.set()
        systemd.status("Serving")
        systemd.ready()
        await anyio.sleep_forever()


def _reload(service: Service, path: Path) -> str:
    """Returns what happened, for `systemctl status`."""
    try:
        members = load_with_host(path).members
    except KarmadadError as error:
        _log.error("not reloaded; the member list stays as it was", error=error)
        return f"Not reloaded: {error}"
    service.set_members(members)
    _log.info("reloaded the member list", members=len(members))
    return f"Reloaded; members in the file: {len(members)}"
