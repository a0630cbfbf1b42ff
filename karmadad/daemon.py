"""The daemon, as a library: `async with Daemon(config)`, or `start` and `stop`, run it in the caller's event loop."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import anyio
from anyio.abc import ObjectReceiveStream
from msgspec.structs import replace

from karmadad.api import names
from karmadad.api.cluster import CLUSTER
from karmadad.api.objects import Ref, group_of
from karmadad.config import Config, ConfiguredCredentials, GatewaySettings, Member
from karmadad.controllers import registry
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.controllers.propagation.controller import PropagationController
from karmadad.controllers.tracker import CopyTracker
from karmadad.errors import KarmadadError, require_type
from karmadad.events import ON_ITS_WAY, Event, Subscribers, is_ready, problems, shares
from karmadad.kube.errors import InvalidName, KubeError
from karmadad.kube.watch import ordinal
from karmadad.operations import Operations
from karmadad.plugins import Plugins
from karmadad.runtime.controller import Start
from karmadad.runtime.environment import Environment
from karmadad.runtime.events import Recorder
from karmadad.runtime.logs import get_logger
from karmadad.runtime.manager import Manager
from karmadad.service import Service

if TYPE_CHECKING:
    from karmadad.query.session import Session
    from karmadad.server.gateway.listener import Listener

T = TypeVar("T")

_log = get_logger(__name__)

_POLL = 0.05  # of our own caches, which outlasts a change of leader more simply than a subscription would


class NotReady(KarmadadError, TimeoutError):
    """A workload did not become ready in time. The message says how far it got."""


class Daemon(Service, Operations):
    """Entered once it is serving, as the leader or as a standby. Leaving the block stops everything that it started."""

    _mode = "Push"
    _controllers = registry.DAEMON

    def __init__(
        self, config: Config, plugins: Plugins | None = None, *, environment: Environment | None = None
    ) -> None:
        super().__init__(config, plugins, environment=environment)
        self._subscribers = Subscribers()
        self._gateway_listener: Listener | None = None

    def events(self) -> AbstractAsyncContextManager[ObjectReceiveStream[Event]]:
        """`async with daemon.events() as events: async for event in events`. The loop ends when the daemon stops."""
        return self._subscribers.subscribe()

    def add_member(self, member: Member) -> None:
        """Adds a member to those of the config, in place of any of the same name."""
        require_type("the member", member, Member, "a Member")
        self.set_members([*self._members_but(member.name), member])

    async def remove_member(self, name: str) -> None:
        """Unjoins a member, and returns once it has left. Its share moves to the others, and its objects stay."""
        require_type("the member", name, str, "its name")
        host = self._get(HostApi)
        cluster = await host.client.find(CLUSTER, "", name)
        if cluster is None and all(member.name != name for member in self._members):
            raise KarmadadError(f"there is no member named {name!r}")
        self.set_members(self._members_but(name))
        if cluster:
            await host.client.delete(CLUSTER, "", name, uid=cluster["metadata"]["uid"])
            await self._until(lambda: self._get(Clusters).get(name) is None)

    async def wait_ready(
        self, api_version: str, kind: str, name: str, namespace: str = "", *, timeout: float | None = None
    ) -> dict[str, int]:
        """Waits until the template, as the host has it now, is healthy on all its clusters. Returns their replicas.

        A namespaced kind needs its namespace. As with kubectl, any other kind ignores it.
        """
        for what, text in {"api_version": api_version, "kind": kind, "name": name, "namespace": namespace}.items():
            require_type(what, text, str, "text")
        require_type("timeout", timeout, int | float | None, "a number of seconds")
        key = Ref(group_of(api_version), kind, namespace, name)
        with anyio.move_on_after(timeout):
            key, version = await self._find_on_host(api_version, key)
            while True:
                await self._until(lambda: not self.is_leader or self._has_caught_up(key, version))
                if (binding := self._get(Bindings).get(key)) and is_ready(binding):
                    return shares(binding)
                await anyio.sleep(_POLL)
        raise NotReady(f"{key} is not ready after {timeout:g}s: {self._progress(key)}")

    def _lease(self) -> tuple[str, str]:
        return names.SYSTEM_NAMESPACE, names.LEADER_LEASE

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self.config.gateway:
                from karmadad.server.gateway.listener import listening

                self._gateway_listener = stack.enter_context(listening(self.config))
            await stack.enter_async_context(super()._running())
            yield

    def _built(self, manager: Manager) -> None:
        if self.config.gateway and self._gateway_listener:
            from karmadad.controllers.agents.accounts import AgentRights
            from karmadad.server.gateway.gateway import Gateway
            from karmadad.server.gateway.self_check import GatewaySelfCheck

            manager.provide(GatewaySettings, self.config.gateway)
            manager.provide(type(self._gateway_listener), self._gateway_listener)
            manager.get(Gateway)
            manager.get(GatewaySelfCheck)
            manager.get(AgentRights)
        for controller in registry.configured(self.config):
            manager.get(controller)
        manager.get(Clusters).subscribe(self._subscribers.cluster_changed)
        manager.get(Bindings).subscribe(self._subscribers.binding_changed)
        manager.get(Recorder).recorded.connect(self._subscribers.recorded)

    def _stopped(self) -> None:
        self._subscribers.end()

    def _get(self, kind: type[T]) -> T:
        """A component of the present term. Do not keep it across an await, as the term may end."""
        return self._running_manager().get(kind)

    def _running_manager(self) -> Manager:
        if self._manager:
            return self._manager
        if failure := self._run and self._run.failure:
            raise KarmadadError(f"the daemon has died: {failure}") from failure
        raise KarmadadError("the daemon is not running; use it inside `async with`, or after `start`")

    @cached_property
    def _session_credentials(self) -> ConfiguredCredentials:
        """Kept from one session to the next, so that a credential plugin does not run for each."""
        return self.config.host_credentials()

    @asynccontextmanager
    async def _session(self) -> AsyncIterator["Session"]:
        from karmadad.query.session import Session

        self._running_manager()
        config = replace(self.config, members=list(self._members))
        timeout = config.timers.request_timeout
        async with AsyncExitStack() as stack:
            session = Session(config, self._session_credentials, timeout, _log.warning, stack, self._plugins)
            await stack.enter_async_context(session.host)
            yield session

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not (self._get(Manager).ready[Start.SYNCED].is_set() and holds()):  # noqa: ASYNC110
            await anyio.sleep(_POLL)

    def _has_caught_up(self, key: Ref, version: str) -> bool:
        """Whether that version of the template, or a later one, has reached all its clusters and is healthy there."""
        template = self._get(Templates).get(key)
        if template is None or (ordinal(template["metadata"]["resourceVersion"]) or 0) < (ordinal(version) or 0):
            return False
        states = self._get(CopyTracker).states(key).values()
        return not self._get(PropagationController).is_due(key) and all(state.healthy for state in states)

    async def _find_on_host(self, api_version: str, key: Ref) -> tuple[Ref, str]:
        """The template's key and version. The caller may have written it an instant ago, so the cache will not do."""
        while True:
            host = self._get(HostApi)
            try:
                resource = await host.discovery.resolve(api_version, key.kind)
                if resource and not resource.namespaced:
                    key = key._replace(namespace="")
                if resource and (template := await host.client.find(resource, key.namespace, key.name)):
                    return key, str(template["metadata"]["resourceVersion"])
            except InvalidName as error:
                raise KarmadadError(f"cannot wait for {key}: {error}") from None
            except KubeError:
                pass  # the host may come back
            await anyio.sleep(10 * _POLL)

    def _progress(self, key: Ref) -> str:
        binding = self._get(Bindings).get(key)
        if binding is None:
            return "it does not exist, or no policy selects it"
        return "; ".join(problems(binding)) or ON_ITS_WAY
