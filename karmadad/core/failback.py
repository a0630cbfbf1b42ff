"""When a workload goes back to a member that has recovered, and how its old replicas wait for the new ones."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from karmadad.api import conditions, marks
from karmadad.api.binding import Binding, BindingSpec, TargetCluster
from karmadad.api.cluster import Cluster
from karmadad.core.status import CopyState

SURGE = (
    f"{marks.OWN_PREFIX}surge"  # on a binding: the shares from before a failback, until its new replicas are healthy
)


class Return(NamedTuple):
    cluster: str
    due: datetime


def delay_of(spec: BindingSpec) -> int | None:
    return spec.failover.cluster.failback_seconds if spec.failover and spec.failover.cluster else None


def returns(binding: Binding, clusters: Iterable[Cluster]) -> Iterator[Return]:
    """The clusters that run none of the workload, and have become ready since it was last divided afresh.

    The time counts from the cluster's last change of readiness, so one that flaps is never due.
    """
    spec, delay = binding.spec, delay_of(binding.spec)
    if delay is None or spec.graceful_eviction_tasks or SURGE in binding.metadata.annotations:
        return
    running = {target.name for target in spec.clusters if target.replicas or not spec.replicas}
    for cluster in clusters:
        ready = conditions.find(cluster.status.conditions, conditions.READY)
        since = ready.last_transition_time if ready and ready.status == "True" else None
        if since is None or cluster.metadata.name in running:
            continue
        due, created = since + timedelta(seconds=delay), binding.metadata.creation_timestamp
        answered = spec.reschedule_triggered_at is not None and spec.reschedule_triggered_at >= due
        if not answered and created and created < since:
            yield Return(cluster.metadata.name, due)


def gains(cluster: str, spec: BindingSpec, decided: Iterable[TargetCluster]) -> bool:
    return any(target.name == cluster and (target.replicas or not spec.replicas) for target in decided)


def begun(binding: Binding, now: datetime) -> Binding:
    """The binding asking for a fresh division, with the present shares noted so that none shrinks too early."""
    shares = {target.name: target.replicas for target in binding.spec.clusters}
    annotations = {**binding.metadata.annotations, SURGE: msgspec.json.encode(shares, order="sorted").decode()}
    metadata = replace(binding.metadata, annotations=annotations)
    return replace(binding, metadata=metadata, spec=replace(binding.spec, reschedule_triggered_at=now))


def with_surge(binding: Binding) -> BindingSpec:
    """The spec to render from: each cluster has the larger of its old share and its new. Scaling ends that."""
    spec, before = binding.spec, _shares_before(binding)
    if not before or sum(before.values()) != spec.replicas:
        return spec
    surged = [replace(each, replicas=max(each.replicas, before.get(each.name, 0))) for each in spec.clusters]
    return replace(spec, clusters=surged)


def finished(binding: Binding, copies: Mapping[str, CopyState]) -> Binding:
    """The binding without its surge, once every cluster whose share has grown is healthy."""
    if SURGE not in binding.metadata.annotations:
        return binding
    before = _shares_before(binding)
    grown = (target.name for target in binding.spec.clusters if target.replicas > before.get(target.name, -1))
    if with_surge(binding) != binding.spec and not all(name in copies and copies[name].healthy for name in grown):
        return binding
    annotations = {key: value for key, value in binding.metadata.annotations.items() if key != SURGE}
    return replace(binding, metadata=replace(binding.metadata, annotations=annotations))


def _shares_before(binding: Binding) -> dict[str, int]:
    text = binding.metadata.annotations.get(SURGE)
    try:
        return msgspec.json.decode(text, type=dict[str, int]) if text else {}
    except msgspec.DecodeError:
        return {}
