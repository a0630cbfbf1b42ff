"""The daemon on clients that write to memory, and how to tell that it has nothing more to do."""

import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import anyio
from msgspec.structs import replace

from karmadad.config import Config, Embedded, Host, Tracing
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.members.running import Members
from karmadad.daemon import Daemon
from karmadad.dry_run.client import DryRunClient, Write
from karmadad.kube.client import Client
from karmadad.kube.credentials import Credentials
from karmadad.local.embedded.state import StateDirectory
from karmadad.local.errors import ServerError, file_errors
from karmadad.local.files import try_lock
from karmadad.member.executor import STALLED_AFTER
from karmadad.member.identity import cluster_id
from karmadad.runtime.environment import Environment
from karmadad.runtime.manager import Manager

_NEVER = 86400.0
_POLL = 0.05


class DryRunDaemon(Daemon):
    """It takes no lease and opens no port, so it can run beside a real daemon, or beside Karmada."""

    def __init__(self, config: Config, on_write: Callable[[Write], None]) -> None:
        self._writes = 0

        def count(write: Write) -> None:
            self._writes += 1
            on_write(write)

        super().__init__(_for_one_pass(config), environment=Environment(connect=partial(DryRunClient, on_write=count)))

    async def finish(self) -> dict[str, str]:
        """Waits until all is done. Returns the members whose writes are missing, each with the reason."""
        timers = self.config.timers
        seen, calm = -1, 0.0
        # A report may be put off for as long as an executor takes to count as stalled, and a placement for as long as
        # a member has to make contact. Time is counted in turns of the loop, so that a starved process is not done.
        while calm < timers.status_delay + (timers.first_contact if self._unready() else 0) + STALLED_AFTER:
            await anyio.sleep(_POLL)
            if self._writes != seen:
                seen, calm = self._writes, 0.0
            elif not self._is_busy():
                calm += _POLL
        return self._unready()

    def _is_busy(self) -> bool:
        members = self._get(Members).values()
        ready = [member for member in members if member.health.readiness.ready]
        clients = (self._get(Client), *(member.client for member in ready))
        return (
            any(member.health.readiness.verdict is None for member in members)
            or any(
                queue.running_for()
                for queue in (*self._get(Manager).queues.values(), *(member.executor.queue for member in ready))
            )
            or any(isinstance(client, DryRunClient) and client.reading for client in clients)
        )

    def _unready(self) -> dict[str, str]:
        members, clusters, reasons = self._get(Members), self._get(Clusters), {}
        for name in sorted({*(each.name for each in members.values()), *(c.metadata.name for c in clusters.values())}):
            member = members.get(name)
            verdict = member.health.readiness.verdict if member else None
            if member is None and not (clusters.is_pull(name) or clusters.has_left(name)):
                reasons[name] = "karmadad has no credentials for it"
            elif verdict and not verdict.ready:
                reasons[name] = verdict.message
        return reasons

    @asynccontextmanager
    async def _host_credentials(self) -> AsyncIterator[Credentials]:
        """A daemon waits for its host however long it takes. Someone who waits for an answer wants the error."""
        async with AsyncExitStack() as stack:
            if self.config.host and self.config.host.embedded:
                host = stack.enter_context(host_for_dry_run(self.config.host.embedded))
                self.config = replace(self.config, host=host)
            credentials = await stack.enter_async_context(super()._host_credentials())
            async with self._connect(credentials, None) as client:
                await cluster_id(client)
            yield credentials


def _for_one_pass(config: Config) -> Config:
    return replace(
        config,
        listen="",
        tracing=Tracing(),
        notifications=[],
        gateway=None,
        leader_election=replace(config.leader_election, enabled=False),
        health=replace(config.health, interval=_NEVER),
        timers=replace(config.timers, resync=_NEVER),
    )


@contextmanager
def host_for_dry_run(settings: Embedded) -> Iterator[Host]:
    """The embedded host itself if a daemon is running it.

    Starting a host writes to its state directory, so otherwise it is a temporary copy, on a port where no agent looks.
    """
    state = StateDirectory(settings.state_dir)
    with ExitStack() as stack:
        with file_errors(state.root):
            copy = StateDirectory(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="karmadad-dry-run-"))))
            copied = _copy_unless_running(state, copy)
        if copied:
            yield Host(embedded=replace(settings, state_dir=copy.root, listen="", backups=None))
        else:
            yield Host(kubeconfig=state.admin_kubeconfig)


def _copy_unless_running(state: StateDirectory, copy: StateDirectory) -> bool:
    if not state.root.exists() or not state.contents():
        return True  # a first run starts with an empty host too
    record = state.read()
    with ExitStack() as stack:
        # It is held while copying, so that no daemon starts meanwhile.
        if state.lock.exists() and not try_lock(stack.enter_context(state.lock.open())):
            return False
        if record.kubernetes and not state.data.exists():
            raise ServerError(f"{state.data} has lost its data; move {state.root} away and restore a backup")
        for source, target in ((state.pki, copy.pki), (state.data, copy.data)):
            if source.exists():
                shutil.copytree(source, target)
    copy.write(replace(record, port=0))
    return True
