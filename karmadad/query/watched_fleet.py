"""All that the caller may see of the fleet on the host, kept current by watches, for a view that stays open."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio

from karmadad.api import names
from karmadad.api.binding import CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING, Binding
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.cron_hpa import CRON_FEDERATED_HPA, CronFederatedHPA
from karmadad.api.federated_hpa import FEDERATED_HPA, FederatedHPA
from karmadad.api.meta import M, decode
from karmadad.api.objects import Object, Resource
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.api.quota import FEDERATED_RESOURCE_QUOTA, FederatedResourceQuota
from karmadad.api.resources import LEASE, NAMESPACE
from karmadad.core.clusters import is_fleet_paused, is_paused, unready_reason
from karmadad.errors import KarmadadError
from karmadad.kube.client import Query
from karmadad.kube.errors import Forbidden, KubeError, NotFound
from karmadad.kube.wire import field_equals
from karmadad.query import status, workloads
from karmadad.query.autoscalers import autoscaler_states
from karmadad.query.liveness import DaemonState, FleetActivity, by_address, daemon_state
from karmadad.query.overview import FleetOverview
from karmadad.query.quotas import quota_states
from karmadad.query.schedules import schedule_states
from karmadad.query.services import SHARING_KINDS, shared_service_states
from karmadad.query.session import Session
from karmadad.query.unpropagated import HostSearch
from karmadad.query.workloads import WorkloadState
from karmadad.runtime.clock import Clock
from karmadad.runtime.informer import Informer, as_object
from karmadad.runtime.tasks import beside, for_each
from karmadad.util.signal import Signal

T = TypeVar("T")

_PROBE_INTERVAL = 2.0  # a watch takes minutes to notice a host that has gone silent
_PROBE_TIMEOUT = 3.0
_AT_ONCE = 8


class WatchedFleet:
    """Call `prepare`, and then keep `run` going. A workload's state is worked out once for each of its changes."""

    def __init__(self, session: Session) -> None:
        self.changed = Signal[[]]()
        self.namespaces: list[str] = []  # those that are watched; empty for all
        self._session = session
        self._informers: list[Informer[Any]] = []
        self._clusters: list[Informer[Cluster]] = []  # each of these lists lacks what the caller may not read
        self._system: list[Informer[Object]] = []
        self._leases: list[Informer[Object]] = []
        self._bindings: list[Informer[Binding]] = []
        self._policies: list[Informer[PropagationPolicy]] = []
        self._autoscalers: list[Informer[FederatedHPA]] = []
        self._schedules: list[Informer[CronFederatedHPA]] = []
        self._quotas: list[Informer[FederatedResourceQuota]] = []
        self._sharing: list[Informer[Any]] = []
        self._by_name: dict[str, Cluster] = {}
        self._states: dict[str, WorkloadState] = {}  # by the binding's UID
        self._overview: FleetOverview | None = None
        self._silence = ""
        self._is_looked_at = False

    async def prepare(self, namespaces: Sequence[str] = ()) -> None:
        """Finds out what the caller may watch. Raises if that is no binding at all."""
        await self._session.detect_gateway()
        await self._session.visible_clusters()  # raises if this is not a host
        self.namespaces = await self._readable(namespaces)
        system = Query(NAMESPACE, fields=field_equals("metadata.name", names.SYSTEM_NAMESPACE))
        leases = [Query(LEASE, each) for each in (names.SYSTEM_NAMESPACE, names.CLUSTER_NAMESPACE)]
        self._clusters = await self._watch([Query(CLUSTER)], partial(decode, model=Cluster), self._cluster_changed)
        self._system = await self._watch([system], as_object, self._system_changed)
        self._leases = await self._watch(leases, as_object, lambda *_: None)
        self._bindings = await self._watch_kinds(Binding, RESOURCE_BINDING, CLUSTER_RESOURCE_BINDING)
        self._policies = await self._watch_kinds(PropagationPolicy, PROPAGATION_POLICY, CLUSTER_PROPAGATION_POLICY)
        self._autoscalers = await self._watch_kinds(FederatedHPA, FEDERATED_HPA)
        self._schedules = await self._watch_kinds(CronFederatedHPA, CRON_FEDERATED_HPA)
        self._quotas = await self._watch_kinds(FederatedResourceQuota, FEDERATED_RESOURCE_QUOTA)
        for kind, model in SHARING_KINDS.items():
            self._sharing += await self._watch_kinds(model, kind)
        for informer in self._bindings:
            informer.subscribe(self._binding_changed)

    async def run(self) -> None:
        # A workload's state depends on the Clusters and the pause, so those are loaded first.
        first: list[Informer[Any]] = [*self._clusters, *self._system]
        async with beside(self._probe, *(each.run for each in first)):
            for informer in first:
                await informer.synced.wait()
            async with beside(*(each.run for each in self._informers if each not in first)):
                await self.wait_until_loaded()
                self.changed()
                await anyio.sleep_forever()

    async def wait_until_loaded(self) -> None:
        for informer in self._informers:
            await informer.synced.wait()

    @property
    def is_loaded(self) -> bool:
        return all(each.synced.is_set() for each in self._informers)

    @property
    def outage(self) -> str:
        """Why the caches may be out of date. Empty while they are current."""
        self._is_looked_at = True
        return self._silence or next((each.error for each in self._informers if each.error), "")

    @property
    def clusters(self) -> dict[str, Cluster] | None:
        """By name. None for a caller who may not read them."""
        return self._by_name if self._clusters else None

    @property
    def activity(self) -> FleetActivity:
        return FleetActivity(by_address(_all(self._leases)) if len(self._leases) == 2 else None, self._system_namespace)

    @property
    def daemon(self) -> DaemonState:
        if self.outage:  # the Leases in a stale cache would look expired
            return DaemonState(state="Unknown", message="the host does not answer")
        return daemon_state(self.activity, self._by_name.values(), Clock().now())

    @property
    def overview(self) -> FleetOverview:
        """It is the same object for as long as nothing has changed."""
        if self._overview is None:
            bound, clusters = _all(self._bindings), _all(self._clusters) if self._clusters else None
            nothing = HostSearch(objects=[], unsearched=[])
            report = status.fleet_report(self.activity, clusters, bound, nothing, Clock().now(), self._state_of)
            self._overview = FleetOverview(
                report,
                bound,
                self._state_of,
                _all(self._policies),
                autoscaler_states(_all(self._autoscalers)),
                schedule_states(_all(self._schedules)),
                quota_states(_all(self._quotas), bound),
                shared_service_states(_all(self._sharing)),
            )
        return self._overview

    @property
    def _system_namespace(self) -> Object | None:
        return next(iter(_all(self._system)), None)

    def _state_of(self, binding: Binding) -> WorkloadState:
        return self._states.get(binding.metadata.uid) or self._work_out(binding)

    def _work_out(self, binding: Binding) -> WorkloadState:
        return workloads.workload_state(binding, self.clusters, is_fleet_paused(self._system_namespace))

    def _binding_changed(self, old: Binding | None, new: Binding | None, _priority: object) -> None:
        if new:
            self._states[new.metadata.uid] = self._work_out(new)
        elif old:
            del self._states[old.metadata.uid]

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None, _priority: object) -> None:
        cluster = new or old
        assert cluster is not None
        name = cluster.metadata.name
        if new:
            self._by_name[name] = new
        else:
            del self._by_name[name]
        if _bearing_on_copies(old) != _bearing_on_copies(new):
            self._work_out_again(lambda state: any(copy.cluster == name for copy in state.copies))
        self._note_change()

    def _system_changed(self, old: Object | None, new: Object | None, _priority: object) -> None:
        if is_fleet_paused(old) != is_fleet_paused(new):
            self._work_out_again(lambda _: True)
        self._note_change()

    def _work_out_again(self, is_affected: Callable[[WorkloadState], bool]) -> None:
        for binding in _all(self._bindings):
            if is_affected(self._state_of(binding)):
                self._states[binding.metadata.uid] = self._work_out(binding)

    def _note_change(self, *_: object) -> None:
        self._overview = None
        self.changed()

    async def _readable(self, wanted: Sequence[str]) -> list[str]:
        """The namespaces whose bindings the caller may list. Empty for all."""
        session, found = self._session, list[str]()
        if not wanted and await self._may_list(Query(RESOURCE_BINDING)):
            return []
        candidates = set(wanted or [session.namespace])
        with suppress(Forbidden):
            listed = [] if wanted else await session.host.list(NAMESPACE, metadata_only=True)
            candidates |= {each["metadata"]["name"] for each in listed}

        async def check(namespace: str) -> None:
            if await self._may_list(Query(RESOURCE_BINDING, namespace)):
                found.append(namespace)

        await for_each(candidates, check, at_once=_AT_ONCE)
        if not found or (wanted and len(found) < len(candidates)):
            refused = ", ".join(sorted(set(wanted or [session.namespace]).difference(found)))
            raise KarmadadError(f"you may not list the ResourceBindings in {refused}; name your namespaces with -n")
        return sorted(found)

    async def _may_list(self, query: Query) -> bool:
        """False also if the host does not serve the kind."""
        with suppress(Forbidden, NotFound):
            await self._session.host.list(
                query.resource, query.namespace, fields=query.fields, metadata_only=True, limit=1
            )
            return True
        return False

    async def _watch_kinds(self, model: type[M], *kinds: Resource) -> list[Informer[M]]:
        scopes = self.namespaces or [""]
        queries = [Query(kind, scope) for kind in kinds for scope in scopes if kind.namespaced or not scope]
        return await self._watch(queries, partial(decode, model=model), self._note_change)

    async def _watch(
        self,
        queries: Iterable[Query],
        decoder: Callable[[Object], T],
        on_change: Callable[[T | None, T | None, object], None],
    ) -> list[Informer[T]]:
        informers = [
            Informer(self._session.host, query.resource, decoder, namespace=query.namespace, fields=query.fields)
            for query in queries
            if await self._may_list(query)
        ]
        for informer in informers:
            informer.subscribe(on_change)
        self._informers += informers
        return informers

    async def _probe(self) -> None:
        while True:
            await anyio.sleep(_PROBE_INTERVAL)
            if not (self._is_looked_at or self._silence):
                continue
            self._is_looked_at, silence = False, f"it has not answered for {_PROBE_TIMEOUT:g} seconds"
            with anyio.move_on_after(_PROBE_TIMEOUT):
                try:
                    await self._session.host.request("GET", "/version")
                    silence = ""
                except KubeError as error:
                    silence = str(error)
            self._silence = silence or (self._silence and await self._watch_anew())

    async def _watch_anew(self) -> str:
        """A watch may have died unnoticed while the host was silent. Returns why the caches are still behind."""
        since = anyio.current_time()

        async def renew(informer: Informer[Any]) -> None:
            informer.relist()
            await informer.catch_up(since)

        try:
            await for_each([each for each in self._informers if each.synced.is_set()], renew, at_once=_AT_ONCE)
        except KubeError as error:
            return str(error)
        return ""


def _all(informers: Iterable[Informer[T]]) -> list[T]:
    return [value for informer in informers for value in informer.values()]


def _bearing_on_copies(cluster: Cluster | None) -> object:
    """A Cluster's resource summary changes all the time, and no copy's state depends on it."""
    return cluster and (unready_reason(cluster), is_paused(cluster), cluster.metadata.labels, cluster.spec)
