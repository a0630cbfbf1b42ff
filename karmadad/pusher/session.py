"""The members of one push, which run as they would under the daemon, with their inventories and the lock on those."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

import anyio

from karmadad.api import conditions
from karmadad.api.cluster import Cluster, ClusterSpec, ClusterStatus
from karmadad.api.meta import Condition, ObjectMeta
from karmadad.api.objects import Ref
from karmadad.api.work import Work, WorkStatus
from karmadad.config import Config, Member
from karmadad.core.apply.ownership import push_fleet
from karmadad.core.clusters import api_enablements
from karmadad.errors import KarmadadError
from karmadad.interpret.configured import ConfiguredInterpreters
from karmadad.kube import terminal
from karmadad.kube.errors import CredentialsError
from karmadad.member.identity import Unconfirmed
from karmadad.member.member import Hooks, RunningMember
from karmadad.plugins import Plugins, plugins_for
from karmadad.pusher.inventory import NAMESPACE, Inventory, other_users
from karmadad.pusher.ledger import Ledger
from karmadad.pusher.lock import PushLock
from karmadad.pusher.options import Options, require_name
from karmadad.pusher.results import PushError
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.tasks import beside, run_all

T = TypeVar("T")

# Refused credentials and another cluster at the address are faults to fix, and not outages to wait out.
_OUTAGES = ("ClusterNotReachable", "ClusterNotReady")
_needs_lock = ContextVar("needs_lock", default=True)


class PushSession:
    """The connections and inventories of one push. After `load`, `members` and `inventories` lack the unreachable."""

    def __init__(
        self, config: Config, name: str, options: Options, plugins: Plugins, interpreters: ConfiguredInterpreters
    ) -> None:
        self.config = config
        self.name = name
        self.fleet = push_fleet(name)
        self.plugins = plugins
        self.interpreters = interpreters
        self.metrics = Metrics()
        self.namespace = options.default_namespace if options.namespaced else ""  # the push is confined to it
        self.unreachable: dict[str, str] = {}  # with the reason
        self._options = options
        self._changed = anyio.Event()
        self._wants_lock = anyio.Event()
        self._all = {listed.name: self._member(listed) for listed in config.members}
        self._all_inventories = {
            each.name: Inventory(each.client, name, partial(without_lock, each)) for each in self._all.values()
        }
        self.members, self.inventories = dict(self._all), dict(self._all_inventories)
        self.ledger = Ledger(self.inventories)
        self.lock = PushLock(name, config, self.inventories)

    async def run(self) -> None:
        await run_all(self.lock.run, self._lock_on_demand, *(member.run for member in self._all.values()))

    async def wait_for_change(self, at_most: float) -> None:
        """Waits until a member has been probed or has reported on a Work, if neither has happened since last time."""
        with anyio.move_on_after(at_most):
            await self._changed.wait()
        self._changed = anyio.Event()

    def unready_reason(self, name: str) -> str:
        """Why the member cannot be relied on. Empty if it is ready."""
        if self.lock.lost.is_set():
            return f"no longer locked, as {self.lock.superseded}"
        verdict = self._all[name].health.readiness.verdict
        return "" if verdict is None or verdict.ready else f"not ready: {verdict.message}"

    def has_returned(self) -> bool:
        """Whether a member that was left out is ready again."""
        return any(self._all[name].health.readiness.ready for name in self.unreachable)

    def status(self, name: str, work: Work) -> WorkStatus:
        """What the member's executor has found so far."""
        return self._all[name].executor.status(work.metadata.name) or WorkStatus()

    async def connect(self) -> None:
        """Every member must answer, but for as many as the options allow."""
        while any(member.health.readiness.verdict is None for member in self._all.values()):
            await self.wait_for_change(1)
        verdicts = ((name, member.health.readiness.verdict) for name, member in self._all.items())
        unready = {name: verdict for name, verdict in verdicts if verdict and not verdict.ready}
        is_outage = all(verdict.reason in _OUTAGES for verdict in unready.values())
        if unready and not (is_outage and len(unready) <= min(self._options.allow_unreachable, len(self._all) - 1)):
            raise PushError(f"{name}: not ready: {_with_hint(verdict.message)}" for name, verdict in unready.items())
        self.unreachable = {name: verdict.message for name, verdict in unready.items()}
        self.members = {name: member for name, member in self._all.items() if name not in unready}
        self.inventories.clear()
        self.inventories.update((name, self._all_inventories[name]) for name in self.members)

    async def load(self, *, to_write: bool) -> None:
        """Reads the inventories. A run that is `to_write` first waits until no other has them locked."""
        await self.connect()
        await self._read_inventories()
        if to_write:
            await self.lock.wait_until_free(self._read_inventories, self._options.lock_timeout)
        self.ledger = Ledger(self.inventories, self._options.forget)
        if problems := list(self.ledger.changed_members(self._ids(), self.unreachable)):
            raise PushError(problems)

    async def save(self) -> list[str]:
        """Writes the inventories that have changed, and returns a line for each that could not be written."""
        self.ledger.distribute(self._ids())
        if not (changed := [name for name, inventory in self.inventories.items() if inventory.needs_saving]):
            return []
        try:
            await self.require_lock(changed)
        except PushError as error:
            return list(error.problems)
        return await self._on_each(lambda name: self.inventories[name].save(self.lock.name))

    async def must_save(self) -> None:
        """Like `save`, for a step that may go on only once it is recorded."""
        if problems := await self.save():
            raise PushError(problems)

    def clusters(self) -> dict[str, Cluster]:
        """The Cluster objects that a host would have. An unreachable member is taken to be like the others."""
        served = {name: [each.resource for each in member.discovery.served()] for name, member in self.members.items()}
        anywhere = dict.fromkeys(resource for name in served if self.unreachable for resource in served[name])
        return {
            listed.name: Cluster(
                metadata=ObjectMeta(name=listed.name, labels=listed.labels),
                spec=ClusterSpec(sync_mode="Push", provider=listed.provider, region=listed.region, zones=listed.zones),
                status=ClusterStatus(
                    conditions=[Condition(type=conditions.READY, status="True")],
                    api_enablements=api_enablements(served.get(listed.name, anywhere)),
                ),
            )
            for listed in self.config.members
        }

    def _member(self, listed: Member) -> RunningMember:
        hooks = Hooks(
            self._objection,
            self._probed,
            lambda *_: self._changed.set(),
            lambda _: None,
            partial(self._before_write, listed.name),
            self._other_users,
        )
        credentials, chain = self.config.member_credentials(listed), self.interpreters.chain
        return RunningMember(
            listed.name,
            credentials,
            chain,
            self.config,
            self.metrics,
            hooks,
            fleet=self.fleet,
            namespace=self.namespace,
        )

    def _ids(self) -> dict[str, str]:
        return {name: member.identity.id for name, member in self.members.items()}

    async def _read_inventories(self) -> None:
        problems = await self._on_each(lambda name: self.inventories[name].load(self.namespace))
        if problems:
            raise PushError(problems)
        if not self.namespace and await self._was_namespaced():
            self.namespace = self._options.default_namespace
            await self._read_inventories()

    async def _was_namespaced(self) -> bool:
        """Whether earlier runs were --namespaced. This one then has to share their inventories, and their lock."""
        namespace, found = self._options.default_namespace, []
        in_use = [each.stored for each in self.inventories.values() if each.stored]
        if namespace == NAMESPACE or any(stored.outside(namespace) for stored in in_use):
            return False

        async def look(name: str) -> None:
            found.append(await self.inventories[name].read(namespace, optional=True))

        if problems := await self._on_each(look):
            raise PushError(problems)
        return any(stored and stored.refs for stored in found)

    async def _on_each(self, job: Callable[[str], Awaitable[None]]) -> list[str]:
        problems = []

        async def run(name: str) -> None:
            try:
                await job(name)
            except KarmadadError as error:
                problems.append(f"{name}: inventory: {error}")

        await run_all(*(partial(run, name) for name in self.members))
        return sorted(problems)

    async def require_lock(self, members: Collection[str] = ()) -> None:
        """For a run that cannot plan again. If another has come between, it has lost."""
        if not await self.lock.take(members):
            self.lock.lost.set()
            raise PushError([self.lock.superseded])

    async def _lock_on_demand(self) -> None:
        """For a run that found nothing to change, and then meets drift while it waits."""
        while True:
            await self._wants_lock.wait()
            self._wants_lock = anyio.Event()
            with suppress(PushError):  # the write that asked for it fails, and asks again
                await self.require_lock()

    def _before_write(self, name: str) -> None:
        if _needs_lock.get():
            if not self.lock.has_taken(name):
                self._wants_lock.set()
            self.lock.check(name)

    async def _other_users(self, name: str, ref: Ref) -> list[str] | None:
        return await other_users(self._all[name].client, self.name, ref)

    def _objection(self, name: str, found: str) -> str:
        if self._all[name].identity.id not in ("", found):
            return "the server is not the cluster that it was when this run began"
        twin = next((other for other, each in self._all.items() if other != name and each.identity.id == found), "")
        return f"the server is the same cluster as {twin}" if twin else ""

    def _probed(self, name: str) -> None:
        member = self._all[name]
        member.executor.enable(member.health.readiness.ready)
        self._changed.set()


async def without_lock(member: RunningMember, write: Callable[[], Awaitable[T]]) -> T:
    """For dry runs and inventories. A write that a new connection stopped was never sent, so it is tried again."""
    token = _needs_lock.set(False)
    try:
        while True:
            await member.identity.confirm()
            with suppress(Unconfirmed):
                return await write()
    finally:
        _needs_lock.reset(token)


def _with_hint(problem: str) -> str:
    is_confined = f'"{NAMESPACE}" is forbidden' in problem
    return problem + ("; an account with rights in one namespace needs --namespaced" if is_confined else "")


async def _log_in(member: RunningMember) -> None:
    try:
        await member.client.credentials.access()
    except CredentialsError as error:
        raise PushError([f"{member.name}: {error}"]) from None


@asynccontextmanager
async def open_session(
    config: Config, name: str, options: Options, plugins: Plugins | None = None
) -> AsyncIterator[PushSession]:
    require_name("name", name)
    if not config.members:
        raise PushError(["the config lists no members"])
    plugins = plugins_for(config, plugins)
    components = config.gates.multiple_pod_templates_scheduling
    async with ConfiguredInterpreters(plugins.interpreters, components=components) as interpreters:
        session = PushSession(config, name, options, plugins, interpreters)
        if terminal.is_available():  # a person may take longer to log in than a probe would wait
            await run_all(*(partial(_log_in, member) for member in session.members.values()))
        # A run that is cancelled still needs its connections, to save its inventories and release the lock.
        running = anyio.CancelScope(shield=True)

        async def run() -> None:
            with running:
                await session.run()

        async with beside(run):
            try:
                yield session
            finally:
                try:
                    await session.lock.close()
                finally:
                    running.cancel()
