"""Each member's room, counting replicas that were just placed and whose pods it has not shown yet.

Without that, every decision in a burst would see the same free room and together they would overfill the member.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse

import anyio

from karmadad.api.cluster import Cluster
from karmadad.api.objects import Ref
from karmadad.config import Config
from karmadad.core.scheduling import summary
from karmadad.core.scheduling.demand import Demand, Shape, total_requests
from karmadad.core.scheduling.division import Headroom
from karmadad.member.capacity import Capacity
from karmadad.util.index import Index
from karmadad.util.recent import Recent

_REMEMBERED_SHAPES = 256  # up to 60 KiB each among 1,000 members


@dataclass(slots=True)
class _Assumed:
    """Pods of one workload that are assumed to be on their way to a cluster."""

    demand: Demand
    total: int  # the workload's pods on the cluster
    added: int  # those of them that were placed lately
    unseen: int  # those of the added that the cluster's summary does not include yet
    expires: float


class _MemberRoom:
    """One cluster's summary, and the pods that are assumed on top of it."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.assumed: dict[Ref, _Assumed] = {}
        self.spare = summary.spare(cluster)
        self.unseen: Counter[str] = Counter()

    def assume(self, key: Ref, new: _Assumed) -> None:
        """Replace the key's assumption. One that adds nothing is dropped."""
        if old := self.assumed.pop(key, None):
            self.unseen -= total_requests(old.demand.last_pods(old.unseen))
        if new.added > 0:
            self.assumed[key] = new
            self.unseen += total_requests(new.demand.last_pods(new.unseen))

    def summarised(self, cluster: Cluster) -> bool:
        """Take in a new summary, and tell whether it shows more of anything."""
        arrived = (summary.requested(cluster)["pods"] - summary.requested(self.cluster)["pods"]) // 1000
        before, self.spare = self.spare, summary.spare(cluster)
        # A summary does not say whose pods are new, so they are taken to be those that were placed first.
        for assumed in self.assumed.values():
            if arrived <= 0:
                break
            seen = min(arrived, assumed.unseen)
            self.unseen -= total_requests(assumed.demand.last_pods(assumed.unseen))
            assumed.unseen -= seen
            self.unseen += total_requests(assumed.demand.last_pods(assumed.unseen))
            arrived -= seen
        return bool(self.spare - before)


class Estimates:
    """Per node where a member's nodes are watched, and from its summary otherwise."""

    def __init__(
        self, config: Config, capacity_of: Callable[[str], Capacity | None], on_room: Callable[[str, float], None]
    ) -> None:
        """`on_room` is called with a cluster that gains room, and when it will have it."""
        self._settings, self._summary_age = config.scheduler, config.health.interval
        self._assuming = config.gates.scheduling_overcommit_protection
        self._capacity_of, self._on_room = capacity_of, on_room
        self._members: dict[str, _MemberRoom] = {}
        self._followed: dict[str, Capacity] = {}  # by member, the one that has been told of the assumptions
        self._expiries: list[tuple[float, str, Ref]] = []  # a heap; an entry may have been overtaken
        # The room of each member that has not changed since, by a pod's shape and, if a quota is there, its namespace.
        self._rooms = Recent[tuple[Shape, str], dict[str, int]](_REMEMBERED_SHAPES, dict)
        self._changed: set[str] = set()  # members that are still to be dropped from those
        self._with_quota = Index[str, str]()  # members, by namespace
        self._quota_namespaces: dict[str, list[str]] = {}  # the reverse

    def room(self, cluster: str, demand: Demand, replacing: tuple[Shape, int] | None = None, *, added: int = 0) -> int:
        capacity = self._followed.get(cluster)
        if self._capacity_of(cluster) is not capacity:
            capacity = self._follow(cluster)
        if capacity is None:
            member = self._members[cluster]
            return summary.summary_room(member.cluster, member.spare - member.unseen, demand, replacing) + added
        return capacity.room(demand, replacing[0] if replacing else None, added=added)

    def rooms(self, clusters: Sequence[str], demand: Demand) -> dict[str, int]:
        """The `room` of each of these. Only members that have changed since the last such pod are asked again."""
        if demand.head or len(demand.pods) != 1 or demand.size != 1:
            return {name: self.room(name, demand) for name in clusters}
        # Both passes over every member avoid a Python loop, which would take a quarter of a placement's time.
        if list(map(self._capacity_of, clusters)) != list(map(self._followed.get, clusters)):
            for name in clusters:
                if self._capacity_of(name) is not self._followed.get(name):
                    self._follow(name)
        self._drop_changed()
        known = self._rooms[demand.pods[0][0], demand.namespace if self._with_quota[demand.namespace] else ""]
        for name in filterfalse(known.__contains__, clusters):
            known[name] = self.room(name, demand)
        return known.copy() if len(known) == len(clusters) else {name: known[name] for name in clusters}

    def headroom(self, cluster: str) -> Headroom:
        member, capacity = self._members[cluster], self._capacity_of(cluster)
        return (capacity and capacity.headroom()) or summary.headroom_of(member.spare - member.unseen)

    def knows_room(self, cluster: Cluster) -> bool:
        """Whether the best estimate that the cluster will have is ready."""
        if self._settings.estimator and cluster.spec.sync_mode == "Push":
            return self._per_node(cluster.metadata.name) is not None
        return cluster.status.resource_summary is not None

    def cluster_changed(self, name: str, cluster: Cluster | None) -> None:
        self._changed.add(name)
        if cluster is None:
            self._members.pop(name, None)
            self._followed.pop(name, None)
        elif member := self._members.get(name):
            changed = cluster.status.resource_summary != member.cluster.status.resource_summary
            gained = changed and member.summarised(cluster)
            member.cluster = cluster
            if gained and self._per_node(name) is None:
                self._on_room(name, anyio.current_time())
        else:
            self._members[name] = _MemberRoom(cluster)

    def moved(self, key: Ref, demand: Demand, before: Mapping[str, int], after: Mapping[str, int]) -> None:
        """Count a workload's change in pods per cluster."""
        if not self._assuming:
            return
        now = anyio.current_time()
        for name in before.keys() | after.keys():
            member, total = self._members.get(name), after.get(name, 0)
            if member is None or not (change := total - before.get(name, 0)):
                continue
            old = member.assumed.get(key) or _Assumed(demand, 0, 0, 0, now)
            expires = now + self._settings.assume_for if change > 0 else old.expires
            self._assume(name, key, _Assumed(demand, total, old.added + change, max(0, old.unseen + change), expires))
            if change > 0:
                heapq.heappush(self._expiries, (expires, name, key))
            elif old.added:
                self._on_room(name, now)

    def running(self, key: Ref, cluster: str) -> None:
        """The workload's pods run there, so the cluster's next summary at the latest includes them."""
        member, expires = self._members.get(cluster), anyio.current_time() + self._summary_age
        if member and (assumed := member.assumed.get(key)) and expires < assumed.expires:
            assumed.expires = expires
            heapq.heappush(self._expiries, (expires, cluster, key))
            self._on_room(cluster, expires)

    def expire(self) -> float:
        """Drop the assumptions whose time is up, and tell when the next one's may be."""
        now = anyio.current_time()
        while self._expiries and self._expiries[0][0] <= now:
            _, cluster, key = heapq.heappop(self._expiries)
            member = self._members.get(cluster)
            if member and (assumed := member.assumed.get(key)) and assumed.expires <= now:
                self._assume(cluster, key, _Assumed(assumed.demand, 0, 0, 0, now))
        return self._expiries[0][0] if self._expiries else math.inf

    def _assume(self, cluster: str, key: Ref, assumed: _Assumed) -> None:
        self._changed.add(cluster)
        self._members[cluster].assume(key, assumed)
        if capacity := self._followed.get(cluster):
            capacity.promise(key, assumed.demand, assumed.total, assumed.added)

    def _follow(self, cluster: str) -> Capacity | None:
        """The member's nodes, if they are watched. A watch that is new is told of the assumptions."""
        capacity = self._per_node(cluster)
        if capacity is not self._followed.get(cluster):
            self._followed.pop(cluster, None)
            self._changed.add(cluster)
            if capacity:
                self._followed[cluster] = capacity
                capacity.revised.connect(lambda: self._changed.add(cluster))
                for key, assumed in self._members[cluster].assumed.items():
                    capacity.promise(key, assumed.demand, assumed.total, assumed.added)
        return capacity

    def _drop_changed(self) -> None:
        for name in self._changed:
            for known in self._rooms.values():
                known.pop(name, None)
            capacity = self._followed.get(name)
            namespaces = list(capacity.namespaces_with_quotas()) if capacity else []
            self._with_quota.move(name, self._quota_namespaces.pop(name, ()), namespaces)
            if namespaces:
                self._quota_namespaces[name] = namespaces
        self._changed.clear()

    def _per_node(self, cluster: str) -> Capacity | None:
        capacity = self._capacity_of(cluster) if self._settings.estimator else None
        return capacity if capacity and capacity.synced.is_set() else None
