"""One member cluster, with its own connections, caches, queue and tasks. It shares no blocking path with another."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from typing import Any

import anyio

from karmadad.api.objects import Ref
from karmadad.api.work import Work
from karmadad.config import Config
from karmadad.core.own_trouble import IDLE_CONNECTION_CUT
from karmadad.interpret.chain import Interpreters
from karmadad.kube.credentials import Credentials
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import Unreachable
from karmadad.kube.retries import RetryTurns
from karmadad.member.capacity import Capacity
from karmadad.member.executor import Executor
from karmadad.member.health import Health
from karmadad.member.identity import Identity
from karmadad.member.stagger import Stagger
from karmadad.runtime.environment import Environment
from karmadad.runtime.informer import Informer
from karmadad.runtime.logs import get_logger
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.stalls import Stalls
from karmadad.runtime.tasks import run_all

IDLE_CUT = "connections to the member keep being cut, and are opened again; raise its load balancer's idle timeout"
_CUT_MEMORY = 600.0  # seconds
_PROBE_SLACK = 0.1  # the share of its interval by which a probe may end sooner or later than the last did

_log = get_logger(__name__)


@dataclass(frozen=True, slots=True)
class Hooks:
    """How a member reaches whoever runs it. Each hook but `before_write` is given the member's name first."""

    objection: Callable[[str, str], str]  # why a cluster with this id must not be the member, if there is a reason
    probed: Callable[[str], None]
    reported: Callable[[str, Work], None]
    capacity_changed: Callable[[str], None]
    before_write: Callable[[], None] = lambda: None  # stops a write by raising
    other_users: Callable[[str, Ref], Awaitable[list[str] | None]] | None = None  # see `OtherUsers`


class RunningMember:
    """The client, health probe, capacity caches and executor of one member, which run and stop together."""

    def __init__(
        self,
        name: str,
        credentials: Credentials,
        interpreters: Interpreters,
        config: Config,
        metrics: Metrics,
        hooks: Hooks,
        environment: Environment | None = None,
        *,
        fleet: str = "",
        stalls: Stalls | None = None,
        stagger: Stagger | None = None,
        namespace: str = "",
    ) -> None:
        """`fleet` is stamped on the objects in place of the config's. With a `namespace`, nothing else is read."""
        self.name = name
        self._config = config
        self._hooks = hooks
        self._requests = cache(partial(metrics.api_requests.labels, name))  # by verb and code; `labels` is slow
        self._cuts, self._cut_at = 0, -math.inf  # the client's count, and the probe at which it was last seen to grow
        self.loses_connections = False
        self._was_answering = False
        self._failing_at_last_probe: dict[str, str] = {}
        self.failing_watches: dict[str, str] = {}  # by plural: those that failed through two probes that passed
        self._environment = environment or Environment()
        self.client = self._environment.connect(
            credentials,
            name=name,
            timeout=config.timers.request_timeout,
            on_response=self._answered,
            before_write=self._before_write,
            on_connect=lambda after_loss: self.identity.reconnected(after_loss),
            polls_credentials=False,  # each probe asks for them
            random=self._environment.random,
        )
        stalls, stagger = stalls or Stalls(metrics), stagger or Stagger()
        self._retry_turns = self.client.retry_turns = RetryTurns(stagger.retry_slot)
        self.identity: Identity = Identity(self.client, lambda found: hooks.objection(name, found), namespace)
        self.client.identity_check = self.identity.confirm
        self.discovery = Discovery(self.client)
        self.health: Health = Health(
            self.client, self.identity, self.discovery, config.health, stalls, stagger, self._probed
        )
        self.capacity = Capacity(
            self.client,
            config.gates,
            lambda: hooks.capacity_changed(name),
            on_trouble=lambda namespace: self.executor.explain_again(namespace),
            namespace=namespace,
        )
        self.executor: Executor = Executor(
            self.client,
            self.discovery,
            self.identity,
            interpreters,
            config,
            metrics,
            self._environment.clock,
            fleet=fleet or config.fleet,
            pods=self.capacity,
            stagger=stagger,
            other_users=hooks.other_users and partial(hooks.other_users, name),
            on_status=lambda work: hooks.reported(name, work),
            namespace=namespace,
        )

    async def run(self) -> None:
        async with self.client:
            await run_all(
                self.health.run,
                self._discover,
                self.capacity.run,
                self.executor.run,
                self._resync,
            )

    async def _discover(self) -> None:
        """Reads of discovery follow probes, on the same connection and while the process is awake anyway."""
        interval, probe_interval = self._config.timers.discovery, self._config.health.interval
        # The timer is for when probes fail or are too rare. Otherwise it must not go off during the probe that is due.
        await self.discovery.run(interval + (_PROBE_SLACK * probe_interval if interval >= probe_interval else 0))

    def _answered(self, verb: str, code: int) -> None:
        self._requests(verb, code).inc()
        self.health.note_reply(code)
        self._retry_turns.note_reply()

    def _before_write(self) -> None:
        self._hooks.before_write()
        self.identity.check()
        if self.executor.paused:
            raise Unreachable(f"writes to {self.name} are paused")

    def _probed(self) -> None:
        # An outage too short to change the verdict has still left Works backing off.
        if self.health.answering and not self._was_answering:
            self.executor.retry()
        self._was_answering = self.health.answering
        informers: list[Informer[Any]] = [*self.executor.objects.informers(), self.capacity.nodes, self.capacity.pods]
        failing = {each.resource.plural: each.error for each in informers if each.error and self.health.answering}
        self.failing_watches = {key: error for key, error in failing.items() if key in self._failing_at_last_probe}
        self._failing_at_last_probe = failing
        self.capacity.mark_overdue(
            self._environment.clock.now() - timedelta(seconds=self._config.scheduler.unschedulable_threshold)
        )
        self._note_cuts()
        if self.health.answering:
            self.executor.recheck_unhealthy()
            next_probe = (1 - _PROBE_SLACK) * self._config.health.interval
            self.discovery.refresh_if_older(self._config.timers.discovery - next_probe)
        self._hooks.probed(self.name)

    def _note_cuts(self) -> None:
        """One cut is an accident. Another soon after it points to a load balancer's idle timeout."""
        now, is_cut = anyio.current_time(), self.client.cuts > self._cuts
        was_cut_lately = now - self._cut_at < _CUT_MEMORY
        if is_cut and was_cut_lately and not self.loses_connections:
            _log.info(IDLE_CUT, cluster=self.name, reason=IDLE_CONNECTION_CUT)
        self.loses_connections = was_cut_lately and (is_cut or self.loses_connections)
        if is_cut:
            self._cuts, self._cut_at = self.client.cuts, now

    async def _resync(self) -> None:
        while True:
            await anyio.sleep(self._environment.jitter(self._config.timers.resync))
            self.executor.resync()
