"""What the daemon and the agent share: a host connection, a listener, and leader election."""

import asyncio
import gc
import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from types import TracebackType
from typing import ClassVar, Self

import anyio

from karmadad.api.cluster import SyncMode
from karmadad.api.names import EMBEDDED_LEADER, EMBEDDED_LEASE_SLACK
from karmadad.api.objects import Resource
from karmadad.config import Config, Member
from karmadad.controllers import registry
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.members.running import Members
from karmadad.controllers.role import Role
from karmadad.errors import KarmadadError, require_type
from karmadad.kube.client import Client
from karmadad.kube.credentials import Credentials
from karmadad.kube.election import Election
from karmadad.plugins import Plugins, plugins_for
from karmadad.runtime import tracing
from karmadad.runtime.background import BackgroundRun
from karmadad.runtime.controller import Start
from karmadad.runtime.environment import Environment
from karmadad.runtime.logs import Outage, get_logger
from karmadad.runtime.manager import Manager
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.process_lock import ProcessLock
from karmadad.runtime.settings import ConfigError
from karmadad.runtime.tasks import beside
from karmadad.server.health import serve

_log = get_logger(__name__)


class Service(ABC):
    """Connects to the host, stands for election, and runs a Manager with its controllers for each term."""

    _mode: ClassVar[SyncMode]
    _controllers: ClassVar[Sequence[type]]

    def __init__(
        self, config: Config, plugins: Plugins | None = None, *, environment: Environment | None = None
    ) -> None:
        require_type("the config", config, Config, "a Config, as from Config.load")
        require_type("plugins", plugins, Plugins | None, "a Plugins")
        if config.host is None:
            raise ConfigError("is needed, to say which API server holds the templates and policies", "host")
        self.config = config
        self.metrics = Metrics()
        self.address = ""  # of the listener, once it is bound
        self._plugins = plugins or Plugins()
        self._members: Sequence[Member] = config.members
        self._environment = environment or Environment()
        self._manager: Manager | None = None
        self._earlier_kinds: dict[str, list[Resource]] = {}
        self._election: Election | None = None
        self._run: BackgroundRun | None = None
        self._block: asyncio.Task[object] | None = None  # the task that is inside `async with`
        self._interrupted: asyncio.Task[object] | None = None
        self.metrics.leader.set_function(lambda: self.is_leader)

    @abstractmethod
    def _lease(self) -> tuple[str, str]:
        """The namespace and name of the Lease."""

    def _built(self, manager: Manager) -> None:  # noqa: B027
        """Called for each term, before anything runs."""

    def _stopped(self) -> None:  # noqa: B027
        """Called once everything has stopped."""

    async def start(self) -> None:
        """Returns once it is serving, as the leader or as a standby. While the host is down, this waits."""
        if self._run and not self._run.ended.is_set():
            raise KarmadadError("the daemon is running already")
        run = self._run = BackgroundRun(self._running(), self._failed)
        if not await run.opened():
            raise run.failure or KarmadadError("the daemon was stopped as it started")

    async def stop(self) -> None:
        """Stops everything that it started, from any task. It does nothing if the daemon is not running."""
        if self._run:
            await self._run.end()

    async def wait_stopped(self) -> None:
        """Returns once it has been stopped. If it has died instead, this raises the error that it died of."""
        if run := self._run:
            await run.ended.wait()
            if run.failure:
                raise run.failure

    async def __aenter__(self) -> Self:
        await self.start()
        self._block = asyncio.current_task()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        run, interrupted, self._block, self._interrupted = self._run, self._interrupted, None, None
        assert run is not None
        if interrupted:
            interrupted.uncancel()
        await run.end(abruptly=isinstance(error, asyncio.CancelledError))
        if run.failure:
            raise run.failure from run.failure.__cause__
        return None

    def _failed(self, error: Exception) -> None:
        """As in a task group, a failure interrupts the `async with` block, and is raised at its end."""
        if self._block and self._block.cancel():
            self._interrupted = self._block
        else:
            _log.error("the daemon has died", error=error)

    @property
    def is_leader(self) -> bool:
        return self._manager is not None and (self._election is None or self._election.leading)

    def set_members(self, members: Sequence[Member]) -> None:
        """Replaces the config's member list. One that is left out is cordoned and held; its workloads stay."""
        require_type("members", members, Iterable, "a list")
        listed = list(members)
        for member in listed:
            require_type("a member", member, Member, "a Member")
        self._members = listed
        if self._manager:
            self._manager.get(Clusters).set_listed(self._members)

    def _members_but(self, name: str) -> list[Member]:
        return [member for member in self._members if member.name != name]

    def _unjoined(self, name: str) -> None:
        """An unjoined member stays out in later terms too."""
        self._members = self._members_but(name)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        plugins_for(self.config, self._plugins)
        async with AsyncExitStack() as stack:
            self.address = await stack.enter_async_context(serve(self.config.listen, self.metrics, self._why_not_ready))
            credentials = await stack.enter_async_context(self._host_credentials())
            credentials.check()
            lock = stack.enter_context(self._environment.hold_lock(self._has_lease))
            if self.config.leader_election.enabled:
                self._election = await stack.enter_async_context(self._election_for(credentials, lock))
            try:
                async with beside(partial(self._serve, credentials, lock)):
                    await self._until_ready()
                    yield
            finally:
                self._manager = None
                self._stopped()

    @asynccontextmanager
    async def _host_credentials(self) -> AsyncIterator[Credentials]:
        host = self.config.host
        assert host is not None
        async with AsyncExitStack() as stack:
            if host.embedded:
                from karmadad.local.embedded.host import embedded_host  # its libraries cost memory that others can save

                await stack.enter_async_context(embedded_host(host.embedded, self.metrics))
            yield self.config.host_credentials()

    @asynccontextmanager
    async def _election_for(self, credentials: Credentials, lock: ProcessLock) -> AsyncIterator[Election]:
        timing = self.config.leader_election
        async with self._connect(credentials, None) as client:
            # One process at a time can run an embedded host, so a lease in this name is ours, even after a reboot.
            embedded = self.config.host and self.config.host.embedded
            identity = EMBEDDED_LEADER if embedded else lock.identity
            # Nor does it have a standby that a short lease would let in sooner.
            slack = EMBEDDED_LEASE_SLACK if embedded else 0
            durations = timing.lease_duration + slack, timing.renew_deadline + slack, timing.retry_period
            election = Election(client, *self._lease(), identity, *durations, clock=self._environment.clock)
            try:
                yield election
            finally:
                if election.leading:
                    await election.release()

    def _has_lease(self, identity: str) -> bool:
        return self._election is not None and self._election.holder == identity

    def _connect(self, credentials: Credentials, before_write: Callable[[], None] | None) -> Client:
        return self._environment.connect(
            credentials,
            name="host",
            timeout=self.config.timers.request_timeout,
            on_response=lambda verb, code: self.metrics.api_requests.labels("host", verb, code).inc(),
            before_write=before_write,
            random=self._environment.random,
        )

    async def _serve(self, credentials: Credentials, lock: ProcessLock) -> None:
        election = self._election
        before_write = election.check if election else lambda: None
        async with tracing.exporting(self.config.tracing.endpoint):
            for lost_terms in itertools.count():
                async with self._connect(credentials, before_write) as client:
                    if election:
                        client.watch_broke.connect(election.doubt)
                    self._manager = self._build(client, before_write)
                    if lost_terms:
                        gc.collect()  # the last term's caches refer to each other, and would stay beside the new ones
                    await self._term(self._manager, lock)
                    self._earlier_kinds |= self._manager.get(Members).kinds_with_copies()
                _log.warning("lost the lease; writing nothing until it is won again", error=election and election.error)

    def _build(self, client: Client, before_write: Callable[[], None]) -> Manager:
        role = Role(self._mode, self._members, before_write, self._earlier_kinds)
        manager = registry.new_manager(role, client, self.config, self._plugins, self.metrics, self._environment)
        for controller in self._controllers:
            manager.get(controller)
        manager.get(Clusters).unjoined.connect(self._unjoined)
        self._built(manager)
        return manager

    async def _term(self, manager: Manager, lock: ProcessLock) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(manager.observe)
            stood_by = self._election is not None and await self._win(self._election, lock)
            tasks.start_soon(partial(manager.lead, catch_up=stood_by))
            await (self._election.hold() if self._election else anyio.sleep_forever())
            tasks.cancel_scope.cancel()

    async def _win(self, election: Election, lock: ProcessLock) -> bool:
        """Returns as the leader, and says whether this process was a standby first."""
        predecessor = ""

        def is_dead(holder: str) -> bool:
            nonlocal predecessor
            predecessor = holder
            return lock.proves_dead(holder)

        waited = await election.acquire(is_dead)
        lock.remove_lock(predecessor)
        _log.info("leading", identity=election.identity)
        return waited

    def _why_not_ready(self) -> str:
        election, manager = self._election, self._manager
        if election and election.error and not election.leading:
            return f"cannot reach the host: {election.error}"
        if manager and (error := manager.get(Clusters).informer.error):
            return f"cannot watch the host: {error}"
        if manager is None or not manager.ready[Start.SYNCED].is_set():
            return "loading from the host"
        return "waiting for the election" if election and not election.holder else ""

    async def _until_ready(self) -> None:
        outage = Outage(_log, "reaching the host")
        while reason := self._why_not_ready():
            if reason.startswith("cannot"):
                outage.failed(reason)
            await anyio.sleep(0.02)
        outage.recovered()
        _log.info("serving", listen=self.address, role="leader" if self.is_leader else "standby")
