"""What fits on one member, from watches of its nodes, pods and quotas, and from its nodes' live usage."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime
from typing import Any

import anyio
import orjson

from karmadad.api import resources
from karmadad.api.cluster import NodeSummary, ResourceSummary
from karmadad.api.meta import InvalidObject, LabelSelector, decode
from karmadad.api.objects import Object, dig
from karmadad.core.gates import Gates
from karmadad.core.matching.selectors import labels_match
from karmadad.core.scheduling.demand import Demand, Shape
from karmadad.core.scheduling.division import Headroom
from karmadad.core.scheduling.nodes import Node, Quota
from karmadad.core.scheduling.summary import headroom_of
from karmadad.kube.client import Client
from karmadad.kube.errors import KubeError
from karmadad.member.occupancy import Occupancy, Pod, Trouble
from karmadad.runtime.informer import Informer
from karmadad.runtime.logs import get_logger
from karmadad.runtime.queue import Priority
from karmadad.util.quantity import amounts_of, resource_list
from karmadad.util.signal import Signal

_NODE_METRICS = "/apis/metrics.k8s.io/v1beta1/nodes"
_INTERVAL = 15.0  # metrics-server's default resolution
_FIRST_POLL_SECONDS = 2.0


class Usage:
    """Polls the CPU and memory use of a member's nodes from metrics.k8s.io, once someone has asked for it."""

    def __init__(self, client: Client) -> None:
        self.by_node: dict[str, Counter[str]] = {}  # in thousandths; empty while the API does not answer
        self._wanted = anyio.Event()
        self._first_poll_due = math.inf
        self._polled = anyio.Event()
        self._client = client
        self._log = get_logger("usage", cluster=client.name)

    def ask(self) -> None:
        if not self._wanted.is_set():
            self._first_poll_due = anyio.current_time() + _FIRST_POLL_SECONDS
            self._wanted.set()

    async def first_poll(self) -> None:
        """Waits for the first answer, but not for long after the first `ask`: a dead member delays only a moment."""
        if not self._polled.is_set() and anyio.current_time() < self._first_poll_due:
            with anyio.CancelScope(deadline=self._first_poll_due):
                await self._polled.wait()

    async def run(self) -> None:
        await self._wanted.wait()
        while True:
            try:
                items = orjson.loads(await self._client.request("GET", _NODE_METRICS))["items"]
                self.by_node = {item["metadata"]["name"]: amounts_of(item["usage"]) for item in items}
            except (KubeError, ValueError, KeyError, TypeError, AttributeError) as error:
                if self.by_node or not self._polled.is_set():
                    self._log.info("no live usage; going by requests", error=str(error))
                self.by_node = {}
            self._polled.set()
            await anyio.sleep(_INTERVAL)


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Capacity:
    """A member's room, and the pods that are in trouble there.

    `on_change` is called when the member may have gained room, and `on_trouble` with a namespace in which the
    troubled pods have changed. With a `namespace`, only its pods are watched, and the room is never known.
    """

    def __init__(
        self,
        client: Client,
        gates: Gates,
        on_change: Callable[[], None],
        on_trouble: Callable[[str], None] | None = None,
        *,
        namespace: str = "",
    ) -> None:
        self._namespace = namespace
        self.synced = anyio.Event()
        self.revised = Signal[[]]()  # an earlier answer of `room` may no longer hold
        self._on_change, self._on_trouble = on_change, on_trouble
        self._occupancy = Occupancy()
        self.usage = Usage(client)
        self._headroom: tuple[object, Headroom] | None = None  # with the poll that it was computed from
        self._summary: ResourceSummary | None = None  # each probe asks for it, and a new one takes every node
        self.revised.connect(self._forget_summary)
        self._quotas: dict[str, dict[str, Quota]] = {}
        self._troubled: dict[str, dict[str, Pod]] = {}
        self._overdue_before = datetime.min.replace(tzinfo=UTC)
        self.nodes = Informer(client, resources.NODE, Node.of)
        self.nodes.subscribe(self._node_changed)
        self.pods = Informer(client, resources.POD, Pod.of, namespace=namespace, fields=_UNFINISHED)
        self.pods.subscribe(self._pod_changed)
        self.quotas = Informer(client, resources.RESOURCE_QUOTA, Quota.of)
        self.quotas.subscribe(self._quota_changed)
        self._watch_quotas = gates.resource_quota_estimate

    async def run(self) -> None:
        if self._namespace:
            await self.pods.run()
            return
        informers: list[Informer[Any]] = [self.nodes, self.pods, *([self.quotas] if self._watch_quotas else [])]
        async with anyio.create_task_group() as tasks:
            for informer in informers:
                tasks.start_soon(informer.run)
            tasks.start_soon(self.usage.run)
            await self.nodes.synced.wait()
            await self.pods.synced.wait()
            # Credentials that may not list quotas should still get estimates from nodes.
            with anyio.move_on_after(2 if self._watch_quotas else 0):
                await self.quotas.synced.wait()
            self.synced.set()
            self._on_change()

    def node_summary(self) -> NodeSummary:
        nodes = self._occupancy.pool.nodes.values()
        return NodeSummary(total_num=len(nodes), ready_num=sum(node.ready is True for node in nodes))

    def resource_summary(self) -> ResourceSummary:
        """Nodes that are cordoned or not ready are left out, with their pods."""
        if self._summary is None:
            allocatable, allocated = self._occupancy.totals()
            self._summary = ResourceSummary(
                allocatable=resource_list(allocatable),
                allocated=resource_list(allocated),
                allocating=resource_list(+self._occupancy.allocating),
            )
        return self._summary

    def room(self, demand: Demand, replacing: Shape | None = None, *, added: int = 0) -> int:
        """How many more units the nodes and quotas hold; or how many in all, if its pods of that shape make way.

        `added` units are taken to fit on nodes that are yet to come.
        """
        return self._occupancy.room(demand, self._quotas.get(demand.namespace, {}).values(), replacing, added)

    def promise(self, key: Hashable, demand: Demand, total: int, coming: int) -> None:
        """Count `coming` of the workload's `total` pods as here already, until they are. 0 ends the promise."""
        self._occupancy.promise(key, demand, total, coming)
        self.revised()

    def namespaces_with_quotas(self) -> Iterable[str]:
        return self._quotas.keys()

    def headroom(self) -> Headroom | None:
        """What the usable nodes are not using, or None if the member does not measure it."""
        self.usage.ask()
        usage = self.usage.by_node
        if not usage:
            return None
        if self._headroom is None or self._headroom[0] is not usage:
            idle: Counter[str] = Counter()
            for node in self._occupancy.pool.nodes.values():
                if node.usable and node.name in usage:
                    idle += Counter(node.allocatable) - usage[node.name]
            self._headroom = usage, headroom_of(idle)
        return self._headroom[1]

    def mark_overdue(self, before: datetime) -> None:
        """From now on, pods that the member's scheduler has refused since before that time are `unschedulable`."""
        earlier, self._overdue_before = self._overdue_before, before
        for namespace, pods in self._troubled.items():
            times = (pod.trouble.since for pod in pods.values() if pod.trouble and pod.trouble.since)
            if self._on_trouble and any(earlier < since <= before for since in times):
                self._on_trouble(namespace)

    def unschedulable(self, obj: Object) -> int:
        """How many of the object's pods are overdue for a node."""
        return sum(1 for each in self._troubles_of(obj) if each.since and each.since <= self._overdue_before)

    def trouble(self, obj: Object) -> str:
        """The commonest reason why the object's pods are not ready, such as CrashLoopBackOff, or ""."""
        reasons = Counter(each.reason for each in self._troubles_of(obj))
        return min(reasons, key=lambda reason: (-reasons[reason], reason), default="")

    def _troubles_of(self, obj: Object) -> list[Trouble]:
        namespace, name = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
        troubled = self._troubled.get(namespace)
        if not troubled:
            return []
        selector = _selector_of(obj)
        return [
            pod.trouble
            for pod in troubled.values()
            if pod.trouble and (labels_match(selector, pod.trouble.labels) if selector else pod.workload[1] == name)
        ]

    def _node_changed(self, old: Node | None, new: Node | None, _: Priority) -> None:
        if old == new:
            return
        self.revised()
        if new:
            self._occupancy.pool.put(new)
            self._may_have_room()
        elif old:
            self._occupancy.pool.remove(old.name)

    def _pod_changed(self, old: Pod | None, new: Pod | None, _: Priority) -> None:
        if old == new:
            return
        self.revised()
        if old:
            self._occupancy.remove(old)
        if new:
            self._occupancy.add(new)
        if old and old.node and (new is None or new.requests != old.requests):
            self._may_have_room()
        if (pod := new or old) and (old and old.trouble) != (new and new.trouble):
            namespace = pod.workload[0]
            _index(self._troubled, namespace, pod.name, new if new and new.trouble else None)
            if self._on_trouble:
                self._on_trouble(namespace)

    def _quota_changed(self, old: Quota | None, new: Quota | None, _: Priority) -> None:
        if (quota := new or old) and old != new:
            _index(self._quotas, quota.namespace, quota.name, new)
            self.revised()
            self._may_have_room()

    def _forget_summary(self) -> None:
        self._summary = None

    def _may_have_room(self) -> None:
        if self.synced.is_set():
            self._on_change()


def _index(index: dict[str, dict[str, Any]], namespace: str, name: str, value: object | None) -> None:
    if value is not None:
        index.setdefault(namespace, {})[name] = value
    elif index.get(namespace, {}).pop(name, None) and not index[namespace]:
        del index[namespace]


def _selector_of(obj: Object) -> LabelSelector | None:
    """The selector of a workload's pods. Without one, they are known by their owner's name."""
    try:
        selector = decode(dig(obj, "spec", "selector", default={}), LabelSelector)
    except InvalidObject:
        return None
    return selector if selector.match_labels or selector.match_expressions else None
