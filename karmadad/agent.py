"""The agent: it runs beside members that the daemon cannot reach, and pulls their Works from the host."""

import random
from collections.abc import Callable

import anyio

from karmadad.api import names
from karmadad.config import Config
from karmadad.controllers.fleet.heartbeats import Heartbeats
from karmadad.controllers.fleet.members import Fleet
from karmadad.controllers.fleet.pulling import Puller
from karmadad.controllers.fleet.registration import Registration
from karmadad.controllers.fleet.status import ClusterReporter
from karmadad.controllers.host import Host
from karmadad.controllers.interpreters import Affects, HostInterpreters
from karmadad.plugins import Plugins
from karmadad.runtime.settings import ConfigError
from karmadad.runtime.tasks import run_all
from karmadad.service import Service

# No member's name has a dot, so this is never the name of a heartbeat.
LEASE_PREFIX = "karmadad-agent."


class AgentPlane:
    def __init__(self, host: Host, plugins: Plugins, before_write: Callable[[], None]) -> None:
        self.loaded = anyio.Event()
        self._host = host
        # With no recorder: it is the daemon that tells authors about their broken scripts.
        self._interpreters = HostInterpreters(
            host.client, plugins, None, self._reinterpret, components=host.gates.multiple_pod_templates_scheduling
        )
        self.fleet = Fleet(host, self._interpreters.chain, "Pull", before_write)
        self._heartbeats = Heartbeats(host)
        self._puller = Puller(host, self.fleet)
        self._registration = Registration(host, self.fleet, agent=host.config.members[0].name)
        self._reporter = ClusterReporter(host, self.fleet, self._heartbeats)

    async def observe(self) -> None:
        watches = self.fleet.run, self._interpreters.run, self._heartbeats.leases.run, self._puller.observe
        await run_all(*watches, self._load)

    async def lead(self) -> None:
        await self.loaded.wait()
        await run_all(self._registration.run, self._reporter.run, self._puller.lead, self._host.recorder.run)

    async def _load(self) -> None:
        for loaded in (self.fleet.loaded, self._interpreters.loaded, self._heartbeats.leases.synced):
            await loaded.wait()
        self.loaded.set()
        while True:
            await anyio.sleep(self._host.config.timers.resync * random.uniform(0.8, 1.2))
            self.fleet.clusters.relist()
            self._puller.resync()

    def _reinterpret(self, affects: Affects) -> None:
        for member in self.fleet.members.values():
            member.executor.reinterpret(affects)


class Agent(Service[AgentPlane]):
    """Serves the config's members in Pull mode. Agents whose lists begin with the same member elect a leader."""

    def __init__(self, config: Config, plugins: Plugins | None = None) -> None:
        super().__init__(config, plugins)
        if config.host and config.host.embedded:
            raise ConfigError("is for the daemon; an agent needs the host's kubeconfig", "host", "embedded")
        if not config.members:
            raise ConfigError("must list the members that the agent serves", "members")

    def _lease(self) -> tuple[str, str]:
        return names.CLUSTER_NAMESPACE, LEASE_PREFIX + self.config.members[0].name

    def _assemble(self, host: Host, before_write: Callable[[], None]) -> AgentPlane:
        return AgentPlane(host, self._plugins, before_write)
