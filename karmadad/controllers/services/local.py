"""The orders for the members that this process serves, and those members' answers."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from karmadad.api.endpoints import EndpointAnswer, EndpointOrder, EndpointReceipt, ServiceKey
from karmadad.config import Config
from karmadad.controllers.members.running import Members
from karmadad.core.scheduling.nodes import Node
from karmadad.member.endpoints import MemberEndpoints
from karmadad.member.member import RunningMember
from karmadad.runtime.controller import Cache
from karmadad.runtime.queue import Priority
from karmadad.runtime.tasks import Tasks
from karmadad.util.signal import Signal


class LocalEndpoints(Cache):
    """A member is watched from its first order, until a resync finds that it has neither an order nor a copy."""

    def __init__(self, members: Members, config: Config) -> None:
        self.changed = Signal[[str, ServiceKey]]()  # in that member, which may change its answer or call for a write
        self.ordered = Signal[[str, ServiceKey]]()
        self.received = Signal[[str, ServiceKey]]()  # its receipt has changed
        # Whether it is certain that the host has no order for the member, and not that one has yet to load.
        self.is_unwanted: Callable[[str, ServiceKey], bool] = lambda _cluster, _key: False
        self._members, self._fleet = members, config.fleet
        self._orders = defaultdict[str, dict[ServiceKey, EndpointOrder]](dict)
        self._receipts = defaultdict[str, dict[ServiceKey, EndpointReceipt]](dict)
        self._watched: dict[str, MemberEndpoints] = {}
        self._conditions: dict[str, object] = {}  # of each watched member, as they were last seen
        self._tasks = Tasks[str]()
        members.started.connect(self._member_started)
        members.stopped.connect(self._stop)
        members.discovered.connect(lambda member: self._follow_orders(member.name))
        members.probed.connect(self._check_writable)
        members.clusters.subscribe(lambda _old, new, _: self._check_writable(new.metadata.name) if new else None)
        members.clusters.system_namespace.subscribe(lambda *_: self._check_all())

    async def run(self) -> None:
        await self._tasks.run()

    def resync(self) -> None:
        for name, watched in list(self._watched.items()):
            if watched.is_listed and not (self._orders.get(name) or watched.copied_services()):
                self._stop(name)
            for informer in watched.informers():
                informer.relist()

    def get(self, cluster: str) -> MemberEndpoints | None:
        return self._watched.get(cluster)

    def order(self, cluster: str, key: ServiceKey) -> EndpointOrder | None:
        return self._orders[cluster].get(key)

    def put(self, cluster: str, key: ServiceKey, order: EndpointOrder | None) -> None:
        """None says that the member has no part in the Service any more."""
        if order == self.order(cluster, key):
            return
        if order:
            self._orders[cluster][key] = order
            self._follow(cluster, order)
        else:
            del self._orders[cluster][key]
            self._receipts[cluster].pop(key, None)
        self.ordered(cluster, key)

    def answer(self, cluster: str, key: ServiceKey) -> EndpointAnswer | None:
        watched, order = self.get(cluster), self.order(cluster, key)
        if watched is None or order is None:
            return None
        return EndpointAnswer(
            offer=watched.offer(key) if order.provides else None,
            receipt=self._receipts[cluster].get(key) if order.consumes else None,
            pod_ranges=watched.pod_ranges(),
            problem=watched.problem(key),
            is_own_trouble=watched.has_own_trouble(key),
        )

    def note_receipt(self, cluster: str, key: ServiceKey, receipt: EndpointReceipt) -> None:
        if self.order(cluster, key) and receipt != self._receipts[cluster].get(key):
            self._receipts[cluster][key] = receipt
            self.received(cluster, key)

    def watch(self, cluster: str) -> MemberEndpoints | None:
        if cluster not in self._watched and (member := self._members.get(cluster)):
            hooks = partial(self._changed, cluster), partial(self._all_changed, cluster)
            watched = self._watched[cluster] = MemberEndpoints(member, self._fleet, *hooks)
            self._tasks.start(cluster, watched.run)
        return self.get(cluster)

    def _follow(self, cluster: str, order: EndpointOrder) -> None:
        if (watched := self.watch(cluster)) and order.provides and order.mechanism == "ServiceImport":
            watched.follow_exports()

    def _follow_orders(self, cluster: str) -> None:
        for order in self._orders.get(cluster, {}).values():
            self._follow(cluster, order)

    def _member_started(self, member: RunningMember) -> None:
        member.capacity.nodes.subscribe(partial(self._node_changed, member.name))
        self._follow_orders(member.name)

    def _node_changed(self, cluster: str, old: Node | None, new: Node | None, _: Priority) -> None:
        if watched := self.get(cluster):
            watched.node_changed(old, new)

    def _stop(self, cluster: str) -> None:
        self._tasks.stop(cluster)
        for by_cluster in (self._watched, self._receipts, self._conditions):
            by_cluster.pop(cluster, None)

    def _check_writable(self, cluster: str) -> None:
        if watched := self.get(cluster):
            now = watched.member.health.readiness.ready, watched.member.executor.paused
            if self._conditions.get(cluster) != now:
                self._conditions[cluster] = now
                self._all_changed(cluster)

    def _check_all(self) -> None:
        for cluster in self._watched:
            self._check_writable(cluster)

    def _changed(self, cluster: str, key: ServiceKey) -> None:
        if (watched := self.get(cluster)) and (key in self._orders[cluster] or key in watched.copied_services()):
            self.changed(cluster, key)

    def _all_changed(self, cluster: str) -> None:
        if watched := self.get(cluster):
            for key in sorted({*self._orders[cluster], *watched.copied_services()}):
                self.changed(cluster, key)
