"""The agent: it runs beside members that the daemon cannot reach, and pulls their Works from the host."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from karmadad.api import names
from karmadad.config import Config
from karmadad.controllers import registry
from karmadad.plugins import Plugins
from karmadad.runtime.environment import Environment
from karmadad.runtime.manager import Manager
from karmadad.runtime.settings import ConfigError
from karmadad.service import Service


class Agent(Service):
    """Serves the config's members in Pull mode. Agents whose lists begin with the same member elect a leader."""

    _mode = "Pull"
    _controllers = registry.AGENT

    def __init__(
        self, config: Config, plugins: Plugins | None = None, *, environment: Environment | None = None
    ) -> None:
        super().__init__(config, plugins, environment=environment)
        if config.host and config.host.embedded:
            raise ConfigError("is for the daemon; an agent needs the host's kubeconfig", "host", "embedded")
        if not config.members:
            raise ConfigError("must list the members that the agent serves", "members")

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        if self.config.renewal:  # with an expired token, it would wait for the host for ever
            from karmadad.controllers.agents.renewal import check_token

            check_token(self.config.renewal, self._environment.clock.now())
        async with super()._running():
            yield

    def _built(self, manager: Manager) -> None:
        if self.config.tunnel:
            from karmadad.server.tunnel.dialer import Tunnels

            manager.get(Tunnels)
        if self.config.renewal:
            from karmadad.controllers.agents.renewal import ExpiryReporter

            manager.get(ExpiryReporter)

    def _lease(self) -> tuple[str, str]:
        return names.CLUSTER_NAMESPACE, names.AGENT_LEASE_PREFIX + self.config.members[0].name
