"""What `why` reads about one template. Whatever the caller may not read is left out, and named."""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import anyio

from karmadad.api.binding import RESOURCE_BINDING, Binding
from karmadad.api.cluster import CLUSTER, Cluster
from karmadad.api.defaults import with_defaults
from karmadad.api.objects import Object, Ref, Resource
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PROPAGATION_POLICY, PropagationPolicy
from karmadad.api.work import WORK, Work
from karmadad.config import Config
from karmadad.core.clusters import unready_reason
from karmadad.core.render.extensions import restored
from karmadad.core.render.pruning import without_allocations
from karmadad.core.scheduling import relevance
from karmadad.kube.errors import Forbidden
from karmadad.member.capacity import Capacity
from karmadad.query import records, workloads
from karmadad.query.liveness import DaemonState, FleetActivity, daemon_state, read_activity
from karmadad.query.session import Session
from karmadad.runtime.clock import Clock
from karmadad.runtime.informer import as_object
from karmadad.runtime.tasks import beside

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class HostFacts:
    """What has been read from the host."""

    template: Object
    config: Config
    daemon: DaemonState
    activity: FleetActivity
    policies: Sequence[PropagationPolicy]
    clusters: Mapping[str, Cluster]
    binding: Binding | None
    works: Mapping[str, Work]
    peers: Sequence[Binding]  # the bindings in its namespace, if it has affinity groups
    hidden: Sequence[Resource]  # the kinds that whoever asks may not read
    served: Sequence[str]  # the apiVersions in which the host serves the template's kind


async def gather_facts(session: Session, template: Object, binding: Binding | None) -> HostFacts:
    ref, config = Ref.of(template), session.config or Config()
    hidden: list[Resource] = []

    async def if_allowed(kind: Resource, read: Awaitable[T], otherwise: T) -> T:
        try:
            return await read
        except Forbidden:
            hidden.append(kind)
            return otherwise

    clusters: list[Cluster] = await if_allowed(CLUSTER, session.clusters(), [])
    activity = await read_activity(session)
    has_peers = binding and binding.spec.workload_affinity_groups and config.gates.workload_affinity
    policies = await _policies(session, ref.namespace)
    policies += await if_allowed(
        CLUSTER_PROPAGATION_POLICY, records.read_all(session, CLUSTER_PROPAGATION_POLICY, PropagationPolicy), []
    )
    return HostFacts(
        template=as_object(restored(without_allocations(template))),
        config=config,
        daemon=daemon_state(activity, clusters, Clock().now()),
        activity=activity,
        policies=sorted(
            map(with_defaults, policies), key=lambda each: each.metadata.namespace not in ("", ref.namespace)
        ),
        clusters={cluster.metadata.name: cluster for cluster in clusters},
        binding=binding,
        works=await if_allowed(WORK, records.works_of(session, binding), {}) if binding else {},
        peers=await records.read_all(session, RESOURCE_BINDING, Binding, ref.namespace) if has_peers else [],
        hidden=hidden,
        served=session.discovery.versions(ref.group_kind),
    )


async def _policies(session: Session, namespace: str) -> list[PropagationPolicy]:
    """Those of every namespace if we may, since a policy in the wrong one is a common near miss."""
    try:
        return await records.read_all(session, PROPAGATION_POLICY, PropagationPolicy)
    except Forbidden:
        return await records.read_all(session, PROPAGATION_POLICY, PropagationPolicy, namespace) if namespace else []


async def measure_room(session: Session, facts: HostFacts) -> dict[str, Capacity]:
    """Of the members that could take the template, those that answer in time."""
    answers = await session.ask(_worth_measuring(facts), lambda cluster: _measure(session, cluster, facts.config))
    return {name: capacity for name, capacity in answers.values.items() if capacity}


def _worth_measuring(facts: HostFacts) -> list[Cluster]:
    spec = facts.binding.spec if facts.binding and facts.config.scheduler.estimator else None
    if spec is None or spec.placement is None or not (workloads.has_replicas(spec) or spec.components):
        return []
    return [
        cluster
        for cluster in facts.clusters.values()
        if cluster.spec.sync_mode == "Push"
        and not unready_reason(cluster)
        and relevance.membership(spec.placement, cluster)
    ]


async def _measure(session: Session, cluster: Cluster, config: Config) -> Capacity | None:
    """None if the member cannot be asked in time. Its room is then estimated from its summary."""
    with anyio.move_on_after(session.host.timeout):
        if member := await session.member(cluster):
            capacity = Capacity(member, config.gates, lambda: None)
            async with beside(capacity.run):
                await capacity.synced.wait()
            return capacity
    return None
