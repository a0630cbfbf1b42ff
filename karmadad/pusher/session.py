"""One push's options, and its members, which run as they would under the daemon, with their inventories."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import anyio

from karmadad.api import conditions, names
from karmadad.api.cluster import Cluster, ClusterSpec, ClusterStatus
from karmadad.api.meta import Condition, ObjectMeta
from karmadad.api.work import Work, WorkStatus
from karmadad.config import Config
from karmadad.core.apply.ownership import push_fleet
from karmadad.core.clusters import api_enablements
from karmadad.errors import KarmadadError
from karmadad.interpret.configured import ConfiguredInterpreters
from karmadad.kube import terminal
from karmadad.kube.errors import CredentialsError
from karmadad.member.identity import Unconfirmed
from karmadad.member.member import Hooks, RunningMember
from karmadad.plugins import Plugins, plugins_for
from karmadad.pusher.helm import ON_REQUEST
from karmadad.pusher.inventory import Inventory
from karmadad.pusher.results import PushError
from karmadad.pusher.steps import RERUNS, Rerun
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.tasks import beside, run_all
from karmadad.util.text import suggestion

T = TypeVar("T")

_MAX_NAME_LENGTH = 63


@dataclass(frozen=True, slots=True)
class Options:
    """What the user asked of a push, apart from its input. `push` describes each field."""

    namespace: str | None
    clusters: Collection[str]
    prune: bool
    delete: bool
    forget: Collection[str]
    hooks: Collection[str]
    allow_namespaces: Collection[str]
    rerun: Rerun = "never"

    def __post_init__(self) -> None:
        if isinstance(self.hooks, str) or isinstance(self.allow_namespaces, str):
            raise PushError(["hooks and allow_namespaces are lists of names"])
        if unknown := [name for name in self.hooks if name not in ON_REQUEST]:
            raise PushError(f"there are no {key!r} hooks to ask for; {suggestion(key, ON_REQUEST)}" for key in unknown)
        if any((name == "delete") != self.delete for name in self.hooks):
            raise PushError(["delete hooks run only with --delete, and other hooks only without it"])
        if self.rerun not in RERUNS:
            raise PushError([f"rerun must be one of {', '.join(RERUNS)}"])
        for name in self.allow_namespaces:
            require_name("namespace", name)

    @property
    def default_namespace(self) -> str:
        """For the objects that name none."""
        return "default" if self.namespace is None else self.namespace


class PushSession:
    """The connections and inventories of the members of one push."""

    def __init__(self, config: Config, name: str, plugins: Plugins, interpreters: ConfiguredInterpreters) -> None:
        self.config = config
        self.fleet = push_fleet(name)
        self.plugins = plugins
        self.interpreters = interpreters
        self.metrics = Metrics()
        self._changed = anyio.Event()
        hooks = Hooks(self._objection, self._probed, lambda *_: self._changed.set(), lambda _: None)
        self.members = {
            listed.name: RunningMember(
                listed.name,
                config.member_credentials(listed),
                interpreters.chain,
                config,
                self.metrics,
                hooks,
                fleet=self.fleet,
            )
            for listed in config.members
        }
        self.inventories = {member.name: Inventory(member.client, name) for member in self.members.values()}

    async def wait_for_change(self, at_most: float) -> None:
        """Waits until a member has been probed or has reported on a Work, if neither has happened since last time."""
        with anyio.move_on_after(at_most):
            await self._changed.wait()
        self._changed = anyio.Event()

    def unready_reason(self, name: str) -> str:
        """Why the member cannot be relied on. Empty if it is ready."""
        verdict = self.members[name].health.readiness.verdict
        return "" if verdict is None or verdict.ready else f"not ready: {verdict.message}"

    def status(self, name: str, work: Work) -> WorkStatus:
        """What the member's executor has found so far."""
        return self.members[name].executor.status(work.metadata.name) or WorkStatus()

    async def load(self, forget: Collection[str]) -> None:
        """Reads the inventories. Every member must answer, since what a silent one holds would be placed twice."""
        while any(member.health.readiness.verdict is None for member in self.members.values()):
            await self.wait_for_change(1)
        problems = [f"{name}: {reason}" for name in self.members if (reason := self.unready_reason(name))]
        problems = problems or await self._on_each(lambda name: self.inventories[name].load())
        problems = problems or self._changed_members(forget)
        if problems:
            raise PushError(problems)

    async def save(self) -> list[str]:
        """Writes the inventories that have changed, and returns a line for each that could not be written."""
        holders = {name: self.members[name].identity.id for name, each in self.inventories.items() if each.entries}
        for inventory in self.inventories.values():
            inventory.members = holders
        return await self._on_each(lambda name: confirmed(self.members[name], self.inventories[name].save))

    async def must_save(self) -> None:
        """Like `save`, for a step that may go on only once it is recorded."""
        if problems := await self.save():
            raise PushError(problems)

    def clusters(self) -> dict[str, Cluster]:
        """The Cluster objects that a host would have."""
        clusters = {}
        for listed in self.config.members:
            served = (each.resource for each in self.members[listed.name].discovery.served())
            clusters[listed.name] = Cluster(
                metadata=ObjectMeta(name=listed.name, labels=listed.labels),
                spec=ClusterSpec(sync_mode="Push", provider=listed.provider, region=listed.region, zones=listed.zones),
                status=ClusterStatus(
                    conditions=[Condition(type=conditions.READY, status="True")],
                    api_enablements=api_enablements(served),
                ),
            )
        return clusters

    async def _on_each(self, job: Callable[[str], Awaitable[None]]) -> list[str]:
        problems = []

        async def run(name: str) -> None:
            try:
                await job(name)
            except KarmadadError as error:
                problems.append(f"{name}: inventory: {error}")

        await run_all(*(partial(run, name) for name in self.members))
        return sorted(problems)

    def _changed_members(self, forget: Collection[str]) -> list[str]:
        """The members that are not, or are no longer, the clusters that the inventories know them as."""
        problems = []
        recorded = {pair for inventory in self.inventories.values() for pair in inventory.members.items()}
        for name, known in sorted(recorded):
            if name in forget:
                continue
            if name not in self.members:
                problems.append(
                    f"{name}: holds part of this push, and is not in the config; add it, or pass --forget {name}"
                )
            elif self.members[name].identity.id != known:
                problems.append(
                    f"{name}: is not the cluster it was at the last push; if it was rebuilt, pass --forget {name}"
                )
        return problems

    def _objection(self, name: str, found: str) -> str:
        if self.members[name].identity.id not in ("", found):
            return "the server is not the cluster that it was when this run began"
        twin = next((other for other, each in self.members.items() if other != name and each.identity.id == found), "")
        return f"the server is the same cluster as {twin}" if twin else ""

    def _probed(self, name: str) -> None:
        member = self.members[name]
        member.executor.enable(member.health.readiness.ready)
        self._changed.set()


async def confirmed(member: RunningMember, write: Callable[[], Awaitable[T]]) -> T:
    """Makes a write outside the executor. One that a new connection stopped was never sent, so it is tried again."""
    while True:
        await member.identity.confirm()
        try:
            return await write()
        except Unconfirmed:
            continue


def require_name(what: str, name: str) -> None:
    if len(name) > _MAX_NAME_LENGTH or not re.fullmatch(names.DNS_LABEL, name):
        rule = f"at most {_MAX_NAME_LENGTH} lower-case letters, digits or '-', with a letter or digit at each end"
        raise PushError([f"the {what} {name!r} must be {rule}"])


async def _log_in(member: RunningMember) -> None:
    try:
        await member.client.credentials.access()
    except CredentialsError as error:
        raise PushError([f"{member.name}: {error}"]) from None


@asynccontextmanager
async def open_session(config: Config, name: str, plugins: Plugins | None) -> AsyncIterator[PushSession]:
    require_name("name", name)
    if not config.members:
        raise PushError(["the config lists no members"])
    plugins = plugins_for(config, plugins)
    components = config.gates.multiple_pod_templates_scheduling
    async with ConfiguredInterpreters(plugins.interpreters, components=components) as interpreters:
        session = PushSession(config, name, plugins, interpreters)
        if terminal.is_available():  # a person may take longer to log in than a probe would wait
            await run_all(*(partial(_log_in, member) for member in session.members.values()))
        async with beside(*(member.run for member in session.members.values())):
            yield session
