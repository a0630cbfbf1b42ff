"""Room counted node by node, since a pod cannot use what is spread over two, and what quotas admit of it.

How many pods of a shape fit is remembered per node, and an estimate revisits only the nodes that have changed.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec

from karmadad.api.binding import NodeClaim
from karmadad.api.meta import Requirement, Taint
from karmadad.api.objects import Object, dig, labels_of
from karmadad.core.matching.selectors import label_meets, node_matches, tolerates
from karmadad.core.scheduling.demand import UNLIMITED, Demand, Requests, Shape, times_within, total_requests
from karmadad.util.quantity import amounts_of

_REMEMBERED_SHAPES = 256  # about 50 KiB each on 2,000 nodes
_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")

# Pods by node: its name, each pod's requests, and how many.
Reservations = list[tuple[str, Requests, int]]


class Node(NamedTuple):
    """The part of a Node that scheduling reads. A heartbeat leaves it equal."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    allocatable: dict[str, int]
    ready: bool | None  # None until its kubelet has reported
    ranges: tuple[str, ...] = ()  # of its pods' addresses, where the network sets them

    @classmethod
    def of(cls, node: Object) -> Self:
        taints = [
            Taint(key=taint["key"], value=taint.get("value", ""), effect=taint["effect"])
            for taint in dig(node, "spec", "taints", default=())
            if taint["effect"] != "PreferNoSchedule"
        ]
        if dig(node, "spec", "unschedulable"):
            taints.append(_CORDON)
        conditions = dig(node, "status", "conditions", default=())
        ready = next((c["status"] == "True" for c in conditions if c["type"] == "Ready"), None)
        allocatable = dict(amounts_of(dig(node, "status", "allocatable", default={})))
        ranges = tuple(dig(node, "spec", "podCIDRs", default=()))
        return cls(node["metadata"]["name"], labels_of(node), tuple(taints), allocatable, ready, ranges)

    @property
    def usable(self) -> bool:
        return self.ready is not False and _CORDON not in self.taints

    def admits(self, claim: NodeClaim) -> bool:
        return (
            self.ready is not False
            and claim.node_selector.items() <= self.labels.items()
            and (claim.hard_node_affinity is None or node_matches(claim.hard_node_affinity, self.name, self.labels))
            and not (self.taints and self._repels(claim))
        )

    def _repels(self, claim: NodeClaim) -> bool:
        return not all(any(tolerates(each, taint) for each in claim.tolerations) for taint in self.taints)


@dataclass(slots=True)
class _Fit:
    """How many pods of one shape fit on each node, as of one version of the pool."""

    claim: NodeClaim
    by_node: dict[str, int] = field(default_factory=dict)  # only nodes with room
    total: int = 0
    version: int = 0


class NodePool:
    """One cluster's nodes and what is left on each."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        # Allocatable less requests. It is negative for a node whose pods were seen before it.
        self._left: dict[str, dict[str, int]] = {}
        self._version = 0
        self._changed: OrderedDict[str, int] = OrderedDict()  # each node's last change, oldest first
        self._fits: OrderedDict[Shape, _Fit] = OrderedDict()  # least recently used first

    def put(self, node: Node) -> None:
        if old := self.nodes.get(node.name):
            self.take(node.name, old.allocatable.items())
        self.nodes[node.name] = node
        self.take(node.name, node.allocatable.items(), -1)

    def remove(self, name: str) -> None:
        self.take(name, self.nodes.pop(name).allocatable.items())
        if len(self._changed) > 2 * len(self.nodes) + 100:
            # An autoscaler keeps making new node names. Starting afresh forgets those that are gone.
            self._changed = OrderedDict.fromkeys(self.nodes, self._version)
            self._fits.clear()

    def take(self, node: str, requests: Iterable[tuple[str, int]], count: int = 1) -> None:
        """Charge a node for that many pods. A negative count gives their room back."""
        left = self._left.setdefault(node, {})
        for name, amount in requests:
            left[name] = left.get(name, 0) - amount * count
        if node not in self.nodes and not any(left.values()):
            del self._left[node]
        self._version += 1
        self._changed[node] = self._version
        self._changed.move_to_end(node)

    def is_overcommitted(self, node: str) -> bool:
        return any(amount < 0 for amount in self._left.get(node, {}).values())

    def reserve(self, pods: Iterable[tuple[Shape, int]]) -> Reservations:
        """Reserve room for as many of the pods as fit, first fit, starting with the shape that has the least choice."""
        reservations: Reservations = []
        for shape, wanted in sorted(pods, key=lambda pod: self._fit(pod[0]).total):
            for node, room in self._fit(shape).by_node.items():
                if wanted <= 0:
                    break
                reservations.append((node, shape.requests, min(room, wanted)))
                self.take(*reservations[-1])
                wanted -= room
        return reservations

    def release(self, reservations: Reservations) -> None:
        for node, requests, count in reservations:
            self.take(node, requests, -count)

    def restore(self, reservations: Reservations) -> None:
        for reservation in reservations:
            self.take(*reservation)

    def room(self, demand: Demand) -> int:
        """How many units fit. With several shapes, one set is tried on the nodes, and more is an upper bound."""
        units = UNLIMITED
        for shape, count in demand.pods:
            units = min(units, self._fit(shape).total // count)
        if units and len(demand.pods) > 1:
            trial = self.reserve(demand.pods)
            self.release(trial)
            if sum(count for _, _, count in trial) < demand.size:
                return 0
        return units

    def totals(self) -> tuple[Counter[str], Counter[str]]:
        """What the usable nodes offer, and what is taken of it."""
        allocatable: Counter[str] = Counter()
        left: Counter[str] = Counter()
        for node in self.nodes.values():
            if node.usable:
                allocatable.update(node.allocatable)
                left.update(self._left[node.name])
        return allocatable, allocatable - left

    def _fit(self, shape: Shape) -> _Fit:
        fit = self._fits.get(shape)
        if fit is None:
            fit = self._fits[shape] = _Fit(msgspec.json.decode(shape.node_claim or "{}", type=NodeClaim))
            if len(self._fits) > _REMEMBERED_SHAPES:
                self._fits.popitem(last=False)
        self._fits.move_to_end(shape)
        if fit.version != self._version:
            for name, version in reversed(self._changed.items()):
                if version <= fit.version:
                    break
                node = self.nodes.get(name)
                room = times_within(self._left[name], shape.requests) if node and node.admits(fit.claim) else 0
                fit.total += room - fit.by_node.get(name, 0)
                if room:
                    fit.by_node[name] = room
                else:
                    fit.by_node.pop(name, None)
            fit.version = self._version
        return fit


Pods = Iterable[tuple[Shape, int]]


class Quota(NamedTuple):
    """What is left of one ResourceQuota, and the scopes that say which pods it counts."""

    namespace: str
    name: str
    left: dict[str, int]  # thousandths, by the name that pods request the resource under
    scopes: tuple[Requirement, ...]

    @classmethod
    def of(cls, quota: Object) -> Self:
        hard = amounts_of(dig(quota, "status", "hard") or dig(quota, "spec", "hard", default={}))
        used = amounts_of(dig(quota, "status", "used", default={}))
        left: dict[str, int] = {}
        for key, limit in hard.items():
            # A limit is never below its request, so a quota on limits caps requests too.
            name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
            left[name] = min(limit - used[key], left.get(name, limit))
        scopes = [Requirement(key=scope, operator="Exists") for scope in dig(quota, "spec", "scopes", default=())]
        scopes += [
            Requirement(key=term["scopeName"], operator=term["operator"], values=term.get("values") or [])
            for term in dig(quota, "spec", "scopeSelector", "matchExpressions", default=())
        ]
        return cls(quota["metadata"]["namespace"], quota["metadata"]["name"], left, tuple(scopes))

    def room(self, unit: Pods, coming: Pods = (), leaving: Pods = ()) -> int:
        """How many units it admits once the coming pods are charged and the leaving ones refunded."""
        needed, charged, refunded = (
            total_requests((shape, count) for shape, count in pods if self._covers(shape))
            for pods in (unit, coming, leaving)
        )
        fits = (
            (self.left[name] - charged[name] + refunded[name]) // amount
            for name, amount in needed.items()
            if name in self.left
        )
        return max(0, min(fits, default=UNLIMITED))

    def _covers(self, shape: Shape) -> bool:
        best_effort = not any(name in ("cpu", "memory") for name, _ in shape.requests)
        scopes = {"BestEffort" if best_effort else "NotBestEffort": "", "NotTerminating": ""}
        if shape.priority_class:
            scopes["PriorityClass"] = shape.priority_class
        return all(label_meets(scope, scopes) for scope in self.scopes)
