"""Runs a drain or an undrain ahead: what becomes of each object, by the decisions that the daemon itself makes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from karmadad.api import conditions, wellknown
from karmadad.api.binding import Binding, BindingSpec, EvictionTask, TargetCluster
from karmadad.api.meta import Model
from karmadad.api.objects import Object, Ref, labels_of
from karmadad.core import bindings, deletions
from karmadad.core.apply.ownership import HOLDS_DATA, NAMESPACE
from karmadad.core.clusters import is_away, unready_reason
from karmadad.core.failover import departures, drain, eviction, failback, order, undrain
from karmadad.core.failover.drain import Prospects
from karmadad.core.failover.eviction import CannotEvict
from karmadad.core.failover.failback import DrainPhase
from karmadad.core.failover.outages import Availability
from karmadad.core.quota.grants import as_granted, is_refused
from karmadad.core.services.membership import is_shared_on
from karmadad.planner.plan import BindingPlan
from karmadad.planner.snapshot import FleetSnapshot

# Stays: it is meant to remain. Blocked: it should move and cannot, and the daemon goes on trying.
MoveState = Literal["Pending", "Moving", "Done", "Stays", "Blocked"]
UNDER_WAY = ("Pending", "Moving")


class ObjectMove(Model, frozen=True, kw_only=True):
    """What a drain or an undrain does with one template."""

    kind: str
    namespace: str
    name: str
    workload: bool
    state: MoveState
    before: dict[str, int]  # its replicas by cluster, as they are now
    after: dict[str, int]
    note: str  # why it cannot move, what it waits for, or what to know about the move


class _Step(NamedTuple):
    """An ObjectMove, less what its binding says."""

    state: MoveState
    note: str = ""
    after: Sequence[TargetCluster] | None = None  # None if its shares stay as they are


def is_concerned(binding: Binding, member: str, *, returning: bool) -> bool:
    """Namespaces are on every member, drained or not."""
    is_there = not returning and member in bindings.footprint(binding.spec)
    return (is_there or member in failback.drained_clusters(binding)) and _key(binding).group_kind != NAMESPACE


@dataclass
class DrainForecast:
    """In `fleet`, the member has the drain's taint or has lost it. Each move takes its room from those after it."""

    fleet: FleetSnapshot
    member: str
    bound: Sequence[Binding]  # all that the host has
    manifests: Mapping[Ref, Sequence[Object]]  # of each concerned binding: its template, and what the member was sent
    availability: Mapping[str, Availability]

    def __post_init__(self) -> None:
        self._cluster = self.fleet.clusters[self.member]
        self._steps: dict[Ref, _Step] = {}
        self._named = {(each.metadata.namespace, each.metadata.name): each for each in self.bound}
        self._users: dict[str, list[Binding]] = defaultdict(list)  # by namespace, and all of them under ""
        for binding in self.bound:
            self.fleet.add_placement(binding.spec)
            for namespace in {"", binding.metadata.namespace} if order.wave_of(binding.spec) < max(order.Wave) else ():
                self._users[namespace].append(binding)

    async def moves(self, *, returning: bool) -> list[ObjectMove]:
        """Workloads come first, as what they use follows from what becomes of them."""
        concerned = [each for each in self.bound if is_concerned(each, self.member, returning=returning)]
        moves = []
        for binding in sorted(concerned, key=_in_order):
            key, spec = _key(binding), binding.spec
            step = self._steps[key] = await (self._return(binding) if returning else self._leave(binding))
            move = partial(ObjectMove, kind=key.kind, namespace=key.namespace, name=key.name, state=step.state)
            before = _shares(spec.clusters)
            after = before if step.after is None else _shares(step.after)
            moves.append(move(workload=order.is_workload(spec), before=before, after=after, note=step.note))
        return moves

    async def _leave(self, binding: Binding) -> _Step:
        spec, member = binding.spec, self.member
        if member not in bindings.footprint(spec):
            return _Step("Done")
        if order.is_workload(spec) and order.has_finished(binding, member):
            return _Step("Stays", "it has run to completion")
        if is_shared_on(spec, member):
            return _Step("Stays", "its MultiClusterService names the cluster")
        has_share = member in _shares(spec.clusters) and not binding.metadata.deletion_timestamp
        step = await self._evict(binding) if has_share else self._departure(binding)
        if step.state not in UNDER_WAY:
            return step
        users = [each for each in self._users[binding.metadata.namespace] if order.may_use(each, binding, member)]
        parents = [each for each in spec.required_by if member in _shares(each.clusters)]
        named = (self._named.get((each.namespace, each.name)) for each in parents)
        users += (each for each in named if each and member in bindings.footprint(each.spec))
        for user in users:
            if self._steps.get(_key(user), step).state not in UNDER_WAY:
                goes_elsewhere = step.after and eviction.destinations(spec.clusters, step.after)
                return _Step("Stays", f"{_key(user)} stays, and may need it", step.after if goes_elsewhere else None)
        if _key(binding).group_kind in HOLDS_DATA:
            return step._replace(note="a move never deletes what holds data")
        return step._replace(note=f"it goes after {_key(users[0])}") if users else step

    async def _evict(self, binding: Binding) -> _Step:
        spec, taint, manifests = binding.spec, drain.drain_taint(self._cluster.spec.taints), self._manifests(binding)
        assert taint is not None
        if (cause := drain.drain_cause(spec, taint)) is None:
            return _Step("Stays", "its policy tolerates the drain")
        try:
            self._check_member(manifests)
            reported = (item.status for item in binding.status.aggregated_status if item.cluster_name == self.member)
            prospects = self._prospects(binding, manifests[0])
            evicted = drain.plan_drain(binding, manifests, next(reported, None), self.member, taint, prospects)
        except CannotEvict as error:
            runs_something = order.is_workload(spec) or drain.has_volumes(manifests)
            return _Step("Blocked" if runs_something else "Stays", str(error))
        after = await self._place(binding, manifests[0], evicted)
        if cause.due > prospects.now:
            return _Step("Pending", f"its policy tolerates the drain until {cause.due:%Y-%m-%dT%H:%M:%SZ}", after)
        return _Step("Pending", _caveat(evicted, manifests), after)

    def _departure(self, binding: Binding) -> _Step:
        """It has no share there any more, but may still have a copy."""
        spec, member = binding.spec, self.member
        stuck: MoveState = "Blocked" if order.is_workload(spec) else "Stays"
        task = next((each for each in spec.graceful_eviction_tasks if each.from_cluster == member), None)
        if task and task.suppress_deletion:
            return _Step(stuck, "suppressDeletion on its binding keeps the copy")
        if member in deletions.held_on(binding):
            return _Step(stuck, f"{deletions.HELD_REASON}; see `karmadad deletions`")
        if bindings.is_suspended(spec, member):
            return _Step(stuck, "its policy suspends dispatching")
        scheduled = conditions.find(binding.status.conditions, conditions.SCHEDULED)
        has_its_grant = is_refused(binding) and spec.clusters and departures.is_covered(as_granted(spec, binding))
        if task and scheduled and scheduled.status == "False" and not has_its_grant:
            return _Step(stuck, f"it has nowhere to go: {scheduled.message}")
        if task and (awaited := _first_unhealthy(binding)):
            return _Step("Moving", awaited)
        if self.availability[member].exempt:
            return _Step(stuck, self._why_exempt())
        if is_away(self._cluster) and not task:
            return _Step("Done", f"its old copy goes when {member} is back")
        return _Step("Moving" if spec.placement or spec.departures else "Pending")

    async def _return(self, binding: Binding) -> _Step:
        spec, member, manifests = binding.spec, self.member, self._manifests(binding)
        if failback.drained_clusters(binding)[member] is DrainPhase.RETURNING:
            return self._returning(binding)
        try:
            self._check_member(manifests)
            if reason := undrain.why_barred(spec, self._cluster):
                raise CannotEvict(reason)
            if is_away(self._cluster):
                return _Step("Pending", f"it waits for {member} to be ready: {unready_reason(self._cluster)}")
            planned = undrain.plan_return(binding, manifests[0], [member], self._prospects(binding, manifests[0]))
        except CannotEvict as error:
            return _Step("Blocked", str(error))
        if planned.why_not:
            return _Step("Moving") if member in _shares(spec.clusters) else _Step("Stays", planned.why_not)
        return _Step("Pending", "", await self._place(binding, manifests[0], (planned.begun or binding).spec))

    def _returning(self, binding: Binding) -> _Step:
        if reason := eviction.why_immovable(binding):
            return _Step("Blocked", reason)
        if awaited := _first_unhealthy(binding):
            return _Step("Moving", awaited)
        for task in binding.spec.graceful_eviction_tasks:
            if user := self._lasting_user(binding, task):
                return _Step("Stays", f"it is also kept on {task.from_cluster}, where {_key(user)} may need it")
        return _Step("Moving")

    def _lasting_user(self, binding: Binding, task: EvictionTask) -> Binding | None:
        tainted = bool(self.availability.get(task.from_cluster, Availability()).taints)
        for user in self._users[binding.metadata.namespace]:
            is_under_way = _key(user) in self._steps and self._steps[_key(user)].state in UNDER_WAY
            has_share = task.from_cluster in _shares(user.spec.clusters)
            if has_share and not is_under_way and order.keeps(user, binding, task, tainted=tainted):
                return user
        return None

    def _manifests(self, binding: Binding) -> Sequence[Object]:
        return self.manifests.get(_key(binding), ())

    def _check_member(self, manifests: Sequence[Object]) -> None:
        if self.availability[self.member].exempt:
            raise CannotEvict(self._why_exempt())
        if not manifests:
            raise CannotEvict("its template is gone")

    def _why_exempt(self) -> str:
        if self.availability[self.member].unresponsive:
            return f"nothing moves while {self.member} is paused or unlisted, or most members are silent"
        return f"writes to {self.member} are paused"

    def _prospects(self, binding: Binding, template: Object) -> Prospects:
        fleet = self.fleet
        return Prospects(
            partial(fleet.scheduling.dry_run, _key(binding), template, stored=binding),
            lambda name: self.availability[name].accepts_workloads,
            fleet.clusters.get,
            fleet.config.scheduler.name,
            fleet.config.gates,
            fleet.clock.now(),
        )

    async def _place(self, binding: Binding, template: Object, spec: BindingSpec) -> list[TargetCluster]:
        spec = as_granted(spec, binding)
        return (await self.fleet.planner.schedule(BindingPlan(binding), spec, template, binding)).clusters


def _caveat(evicted: BindingSpec, manifests: Sequence[Object]) -> str:
    """What an operator may not expect of a move."""
    task = evicted.graceful_eviction_tasks[-1]
    operated = any(map(drain.asks_operator_for_storage, manifests))
    autoscaled = any(labels_of(each).get(wellknown.RETAIN_REPLICAS) == "true" for each in manifests)
    found = {
        "it stops before its replacement starts, as purgeMode is Directly": departures.awaits_purge(evicted),
        "it does not wait for its replacement, as GracefulEviction is off": task.suppress_deletion is False,
        "its volumes stay behind": drain.has_volumes(manifests) and not operated,
        "its operator may delete its volumes": operated,
        "under retain-replicas, only their autoscalers add replicas to the copies that exist": autoscaled,
        "its old copy runs on unmanaged, under preserveResourcesOnDeletion": evicted.preserve_resources_on_deletion,
    }
    return "; ".join(text for text, holds in found.items() if holds)


def _first_unhealthy(binding: Binding) -> str:
    items = {item.cluster_name: item for item in binding.status.aggregated_status}
    for target in binding.spec.clusters:
        item = items.get(target.name)
        if item is None or not item.applied or item.health != "Healthy":
            reason = (item.applied_message or item.reason) if item else ""
            return f"it waits to be healthy on {target.name}{reason and ': '}{reason}"
    return ""


def _shares(clusters: Iterable[TargetCluster]) -> dict[str, int]:
    return {target.name: target.replicas for target in clusters}


def _key(binding: Binding) -> Ref:
    return binding.spec.resource.ref


def _in_order(binding: Binding) -> tuple[object, ...]:
    key = _key(binding)
    return order.wave_of(binding.spec), binding.spec.placement is None, key.namespace, key.kind, key.name
