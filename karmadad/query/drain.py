"""What a drain or an undrain would do, and how far one has got. All of its state is on the host."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import anyio
from msgspec.structs import replace

from karmadad.api import names
from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.cluster import Cluster
from karmadad.api.federated_hpa import FEDERATED_HPA, FederatedHPA
from karmadad.api.meta import Model, Taint
from karmadad.api.objects import Object, Ref
from karmadad.api.work import WORK, Work, unpack
from karmadad.config import Config
from karmadad.core.clusters import is_paused, unready_reason
from karmadad.core.failover import order, outages
from karmadad.core.failover.drain import drain_taint
from karmadad.core.failover.outages import Availability, ObservedCluster
from karmadad.core.scheduling.request import strategy_of
from karmadad.errors import KarmadadError
from karmadad.interpret.chain import Interpreters
from karmadad.kube.errors import Forbidden, KubeError, NotFound
from karmadad.member.capacity import Capacity
from karmadad.planner.drain import UNDER_WAY, DrainForecast, ObjectMove, is_concerned
from karmadad.planner.snapshot import FleetSnapshot
from karmadad.query import records
from karmadad.query.liveness import DaemonState, daemon_state, read_activity
from karmadad.query.session import Session
from karmadad.runtime.clock import Clock
from karmadad.runtime.tasks import beside, for_each

_POLL = 0.5
_IDLE_FOR_EACH_BUSY = 4  # a large fleet is read less often, so that waiting does not load the host
_AT_ONCE = 8
_IGNORE_ROOM = ("", "StaticWeight")
_NOT_PROBED = Availability(unresponsive=True, exempt=True)


class DrainReport(Model, frozen=True, kw_only=True):
    """Each object that a member's drain or undrain concerns. The workloads come first."""

    member: str
    drained: bool  # false for an undrain
    daemon: DaemonState
    moves: list[ObjectMove]

    @property
    def under_way(self) -> list[ObjectMove]:
        return [each for each in self.moves if each.state in UNDER_WAY]

    @property
    def blocked(self) -> list[ObjectMove]:
        return [each for each in self.moves if each.state == "Blocked"]


async def preview_drain(session: Session, member: str, edit: Callable[[Cluster], list[Taint]]) -> DrainReport:
    """What would follow if the member had the taints that `edit` gives it."""
    async with _reading(session, member) as reader:
        return await reader.read(edit)


async def follow_drain(
    session: Session, begun: DrainReport, on_report: Callable[[DrainReport], None], timeout: float
) -> DrainReport:
    """Reports until nothing more is under way, or for `timeout` seconds, and returns the last report."""
    report, is_failing, deadline = begun, False, anyio.current_time() + timeout
    async with _reading(session, begun.member) as reader:
        while True:
            began, earlier = anyio.current_time(), report
            try:
                latest = await reader.read(lambda cluster: cluster.spec.taints)
            except (Forbidden, NotFound):
                raise
            except KubeError as error:  # the daemon carries on by itself when the host is back
                if not is_failing:
                    session.warn(f"cannot read the host, and will try again: {error}")
                is_failing = True
            else:
                if latest.drained != begun.drained:
                    raise KarmadadError(f"{begun.member} was {'un' * begun.drained}drained in the meantime")
                report, is_failing = _with_ended(latest, report), False
                on_report(report)
            # What seems blocked in the middle of other moves may not be, so it has to seem so twice.
            now, is_uncertain = anyio.current_time(), is_failing or (report.blocked and earlier.under_way)
            if now >= deadline or not (is_uncertain or report.under_way):
                return report
            await anyio.sleep(min(max(_POLL, (now - began) * _IDLE_FOR_EACH_BUSY), deadline - now))


def _with_ended(latest: DrainReport, earlier: DrainReport) -> DrainReport:
    """The host keeps no record of a dependency that has left, or of a return that has ended."""
    present = {(each.kind, each.namespace, each.name) for each in latest.moves}
    ended = [
        each if each.state == "Stays" else replace(each, state="Done", note="")
        for each in earlier.moves
        if (each.kind, each.namespace, each.name) not in present
    ]
    return replace(latest, moves=sorted([*latest.moves, *ended], key=lambda each: not each.workload))


@asynccontextmanager
async def _reading(session: Session, member: str) -> AsyncIterator["_DrainReader"]:
    async with AsyncExitStack() as stack:
        yield _DrainReader(session, member, stack)


@dataclass
class _DrainReader:
    """Reads the Clusters and bindings each time, and the templates once. It keeps watching the members' room."""

    session: Session
    member: str
    stack: AsyncExitStack

    def __post_init__(self) -> None:
        self._config = self.session.config or Config()
        self._templates: dict[str, Object | None] = {}  # by UID
        self._sent: dict[Ref, Object] | None = None  # what overrides made of them for the member
        self._capacities: dict[str, Capacity] | None = None

    async def read(self, edit: Callable[[Cluster], list[Taint]]) -> DrainReport:
        session, config, cluster = self.session, self._config, await self.session.cluster(self.member)
        clusters = {each.metadata.name: each for each in await session.clusters()}
        clusters[self.member] = cluster = replace(cluster, spec=replace(cluster.spec, taints=edit(cluster)))
        drained = drain_taint(cluster.spec.taints) is not None
        activity, bound = await read_activity(session), await records.read_bindings(session)
        concerned = [each for each in bound if is_concerned(each, self.member, returning=not drained)]
        manifests = await self._manifests(concerned)
        hpas = await records.read_optional(session, FEDERATED_HPA, FederatedHPA)
        fleet = FleetSnapshot(
            clusters,
            config,
            Interpreters(),  # never asked, as the bindings already say what their templates need
            session.plugins.strategies,
            selection=session.plugins.selection,
            capacities=await self._measure(list(clusters.values()), concerned),
            versions_of=session.discovery.versions,
            autoscaled={hpa.target: hpa.metadata.name for hpa in hpas},
        )
        observed = [ObservedCluster(each, 0, activity.paused or is_paused(each)) for each in clusters.values()]
        availability = dict.fromkeys(clusters, _NOT_PROBED) | outages.availabilities(
            observed, late_after=config.health.interval, lost_after=config.failover.after
        )
        moves = await DrainForecast(fleet, self.member, bound, manifests, availability).moves(returning=not drained)
        daemon = daemon_state(activity, clusters.values(), Clock().now())
        return DrainReport(member=self.member, drained=drained, daemon=daemon, moves=moves)

    async def _manifests(self, concerned: Sequence[Binding]) -> dict[Ref, list[Object]]:
        if self._sent is None:
            await self.session.discovery.refresh()
            works = await records.read_all(self.session, WORK, Work, names.execution_namespace(self.member))
            workloads = {each.spec.resource.ref for each in concerned if order.is_workload(each.spec)}
            sent = (unpack(manifest) for work in works for manifest in work.spec.workload.manifests)
            self._sent = {Ref.of(each): each for each in sent if Ref.of(each) in workloads}
        unread = [each for each in concerned if each.spec.resource.uid not in self._templates]
        await for_each(unread, self._read_template, at_once=_AT_ONCE)
        return {
            resource.ref: list(filter(None, (template, self._sent.get(resource.ref))))
            for resource in (each.spec.resource for each in concerned)
            if (template := self._templates[resource.uid])
        }

    async def _read_template(self, binding: Binding) -> None:
        """No decision looks inside a Service or a Secret, so its name will do."""
        ref = binding.spec.resource
        metadata = {"name": ref.name, "namespace": ref.namespace}
        template: Object | None = {"apiVersion": ref.api_version, "kind": ref.kind, "metadata": metadata}
        if order.wave_of(binding.spec) is not order.Wave.SUPPORT:
            resource = self.session.discovery.resource(ref.api_version, ref.kind)
            template = await self.session.host.find(resource, ref.namespace, ref.name) if resource else None
        self._templates[ref.uid] = template

    async def _measure(self, clusters: list[Cluster], concerned: Sequence[Binding]) -> dict[str, Capacity]:
        """As the daemon does. The room of a member that cannot be asked in time is estimated from its summary."""
        if self._capacities is None:
            self._capacities = {}
            if self._config.scheduler.estimator and any(_depends_on_room(each.spec) for each in concerned):
                reachable = [each for each in clusters if each.spec.sync_mode == "Push" and not unready_reason(each)]
                clients = (await self.session.ask(reachable, self.session.member)).values
                gates = self._config.gates
                self._capacities = {name: Capacity(each, gates, lambda: None) for name, each in clients.items() if each}
                await self.stack.enter_async_context(beside(*(each.run for each in self._capacities.values())))
                with anyio.move_on_after(self.session.host.timeout):
                    for capacity in self._capacities.values():
                        await capacity.synced.wait()
        return self._capacities


def _depends_on_room(spec: BindingSpec) -> bool:
    """A member's pods are many, so they are not read for static weights or plain duplicates."""
    if spec.placement is None or not order.is_workload(spec):
        return False
    return bool(spec.components or spec.placement.spread_constraints) or strategy_of(spec.placement) not in _IGNORE_ROOM
