"""Starts and stops a connection to each member that this process serves."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import anyio

from karmadad.api import wellknown
from karmadad.api.cluster import Cluster, SecretReference
from karmadad.api.objects import Resource
from karmadad.api.work import Work
from karmadad.config import Config
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.interpreters import Affects, InterpreterChanges
from karmadad.controllers.host import HostApi
from karmadad.controllers.members.credentials import SecretCredentials
from karmadad.controllers.members.identities import MemberIdentities
from karmadad.controllers.role import Role
from karmadad.core.clusters import is_released
from karmadad.interpret.chain import Interpreters
from karmadad.kube.credentials import Credentials
from karmadad.member.capacity import Capacity
from karmadad.member.identity import cluster_id
from karmadad.member.member import Hooks, RunningMember
from karmadad.member.stagger import Stagger
from karmadad.runtime.controller import Cache
from karmadad.runtime.environment import Environment
from karmadad.runtime.logs import get_logger
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority
from karmadad.runtime.stalls import Stalls
from karmadad.runtime.tasks import Job, Tasks, give_way, run_all
from karmadad.util.signal import Signal

_log = get_logger(__name__)


class _Listed(NamedTuple):
    """Where the config says that a member's credentials are. If that changes, the member is started again."""

    kubeconfig: object
    kubeconfig_data: object
    client: object
    context: str


@dataclass(eq=False)
class Members(Cache):
    """The running members, by name."""

    role: Role
    host: HostApi
    clusters: Clusters
    interpreters: Interpreters
    interpreter_changes: InterpreterChanges
    config: Config
    metrics: Metrics
    stalls: Stalls
    environment: Environment

    def __post_init__(self) -> None:
        self.mode = self.role.mode
        self.synced = anyio.Event()
        self.started = Signal[[RunningMember]]()
        self.stopped = Signal[[str]]()
        self.probed = Signal[[str]]()
        self.reported = Signal[[str, Work]]()  # the status of a Work on that member has changed
        self.discovered = Signal[[RunningMember]]()  # the kinds that it serves have changed
        self.measured = Signal[[str]]()  # its room is known for the first time
        self.capacity_changed = Signal[[str]]()
        self._may_start = False
        self._unvisited: set[str] = set()  # at the start, those whose turn is still to come
        self._running: dict[str, RunningMember] = {}
        self._sources: dict[str, _Listed | SecretReference] = {}
        self._unmeasured: set[str] = set()
        self._identities = MemberIdentities(self.clusters.get)
        self._tasks = Tasks[str]()
        self._stagger = Stagger(self.config.health.interval)
        self._hooks = Hooks(
            self._identities.objection, self._probed, self.reported, self._capacity_changed, self.role.before_write
        )
        self.clusters.subscribe(self._cluster_changed)
        self.clusters.system_namespace.subscribe(lambda *_: self._refresh_all())
        self.clusters.listing_changed.connect(self._refresh_all)
        self.clusters.unjoined.connect(self._refresh)
        self.interpreter_changes.connect(self._reinterpret)

    async def run(self) -> None:
        await run_all(self._tasks.run, self._load)

    async def wait_until_synced(self) -> None:
        await self.synced.wait()

    def get(self, name: str) -> RunningMember | None:
        return self._running.get(name)

    def values(self) -> Collection[RunningMember]:
        return self._running.values()

    def capacity(self, name: str) -> Capacity | None:
        member = self.get(name)
        return member.capacity if member else None

    def kinds_with_copies(self) -> dict[str, list[Resource]]:
        """By member, the watched kinds of which it has managed objects."""
        watches = {name: member.executor.objects.informers() for name, member in self._running.items()}
        return {name: [each.resource for each in watched if len(each)] for name, watched in watches.items() if watched}

    def submit(self, name: str, stored: Work, priority: Priority) -> None:
        """Gives a Work from the host to the member's executor, if that runs in this process."""
        if member := self.get(name):
            member.executor.submit(stored, priority, stored=stored.status)

    def forget(self, name: str, work_name: str) -> None:
        if member := self.get(name):
            member.executor.forget(work_name)

    def _reinterpret(self, affects: Affects) -> None:
        for member in self.values():
            member.executor.reinterpret(affects)

    async def _load(self) -> None:
        self._identities.host_id = await self.host.retry(lambda: cluster_id(self.host.client))
        await self.clusters.wait_until_synced()
        self._may_start, self._unvisited = True, self.clusters.names()
        for done, name in enumerate(sorted(self._unvisited)):
            await give_way(done)
            self._unvisited.remove(name)
            self._refresh(name)
        self.synced.set()

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _: Priority) -> None:
        if cluster := new or old:
            name = cluster.metadata.name
            self._identities.update(name)
            self._refresh(name)
            if new is None and name not in self._running:
                self.metrics.drop_cluster(name)

    def _probed(self, name: str) -> None:
        self._refresh(name)
        self.probed(name)

    def _capacity_changed(self, name: str) -> None:
        self.capacity_changed(name)
        if name in self._unmeasured:
            self._unmeasured.remove(name)
            self.measured(name)

    def _refresh_all(self) -> None:
        for name in (self.clusters.names() - self._unvisited).union(self._running):
            self._refresh(name)

    def _refresh(self, name: str) -> None:
        """Starts, stops, pauses or resumes the member, as its Cluster and the config file now say."""
        if not self._may_start:
            return
        cluster, paused = self.clusters.get(name), self.clusters.is_paused(name)
        source = self._source(name, cluster)
        if source != self._sources.get(name):
            self._stop(name)
            if source:
                self._start(name, source, cluster)
        if cluster:
            self.metrics.paused.labels(name).set(paused)
        if member := self.get(name):
            if cluster and isinstance(member.client.credentials, SecretCredentials):
                member.client.credentials.follow(cluster.spec)
            # A member is written to only once its identity is on record, so that a restart can check it against that.
            on_record = (
                cluster is not None and cluster.metadata.annotations.get(wellknown.MEMBER_ID) == member.identity.id
            )
            member.executor.pause(paused)
            member.executor.enable(member.health.readiness.ready and on_record)

    def _source(self, name: str, cluster: Cluster | None) -> _Listed | SecretReference | None:
        """Where the member's credentials are. None if this process is not to serve it."""
        if cluster and (cluster.spec.sync_mode != self.mode or is_released(cluster)):
            return None
        if listed := self.clusters.listed.get(name):
            return _Listed(listed.kubeconfig, listed.kubeconfig_data, listed.client, listed.context)
        return cluster.spec.secret_ref if cluster and self.mode == "Push" else None

    def _start(self, name: str, source: _Listed | SecretReference, cluster: Cluster | None) -> None:
        credentials: Credentials
        use_proxy = self.config.proxy_from_environment
        if isinstance(source, _Listed):
            credentials = self.config.member_credentials(self.clusters.listed[name])
        else:
            assert cluster is not None
            credentials = SecretCredentials(self.host.client, cluster.spec, source, proxy_from_environment=use_proxy)
        member = RunningMember(
            name,
            credentials,
            self.interpreters,
            self.config,
            self.metrics,
            self._hooks,
            self.environment,
            stalls=self.stalls,
            stagger=self._stagger,
        )
        jobs: list[Job] = [member.run]
        if isinstance(credentials, SecretCredentials):
            credentials.on_change = member.health.probe_soon
            jobs.append(credentials.run)
        member.discovery.subscribe(lambda: self.discovered(member))
        self._unmeasured.add(name)
        self._running[name], self._sources[name] = member, source
        self._tasks.start(name, lambda: self._serve(name, jobs))
        self.started(member)

    async def _serve(self, name: str, jobs: Sequence[Job]) -> None:
        """A crash while serving one member restarts only that member."""
        await self._stagger.before_start()
        try:
            await run_all(*jobs)
        except Exception:
            _log.exception("serving the member failed; starting afresh", cluster=name)
            if member := self.get(name):
                member.health.fail("karmadad could not make sense of the server's answers; see its log")
            await anyio.sleep(self.config.health.interval)
            self._stop(name)
            self._refresh(name)

    def _stop(self, name: str) -> None:
        self._tasks.stop(name)
        self._sources.pop(name, None)
        if self._running.pop(name, None):
            self._identities.member_stopped(name)
            self.stopped(name)
