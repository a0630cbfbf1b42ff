"""When a workload goes back to a member that has recovered, and how its old replicas wait for the new ones."""

from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from karmadad.api import conditions, marks
from karmadad.api.binding import Binding, BindingSpec, TargetCluster
from karmadad.api.cluster import Cluster
from karmadad.core.status import CopyState

# On a binding: the clusters that it was evicted from, and its shares from before a failback that is under way.
LOST = f"{marks.OWN_PREFIX}failed-over-from"
SURGE = f"{marks.OWN_PREFIX}surge"


class Return(NamedTuple):
    cluster: str
    due: datetime


def delay_of(spec: BindingSpec) -> int | None:
    """None without failback. What must never run twice at once has none, as old replicas wait for the new."""
    rules = spec.failover.cluster if spec.failover else None
    return rules.failback_seconds if rules and rules.purge_mode != "Directly" else None


def lost_clusters(binding: Binding) -> set[str]:
    return set(filter(None, binding.metadata.annotations.get(LOST, "").split(",")))


def with_lost(binding: Binding, clusters: Set[str]) -> Binding:
    wanted = ",".join(sorted(clusters)) if delay_of(binding.spec) is not None else ""
    return _with_annotation(binding, LOST, wanted)


def returns(binding: Binding, clusters: Iterable[Cluster]) -> Iterator[Return]:
    """The ready clusters that the workload was evicted from.

    The time counts from the cluster's last change of readiness, so one that flaps is never due.
    """
    spec, delay, lost = binding.spec, delay_of(binding.spec), lost_clusters(binding)
    if not lost or delay is None or spec.graceful_eviction_tasks or SURGE in binding.metadata.annotations:
        return
    for cluster in clusters:
        ready = conditions.find(cluster.status.conditions, conditions.READY)
        if cluster.metadata.name in lost and ready and ready.status == "True" and ready.last_transition_time:
            yield Return(cluster.metadata.name, ready.last_transition_time + timedelta(seconds=delay))


def gains(cluster: str, spec: BindingSpec, decided: Iterable[TargetCluster]) -> bool:
    return any(target.name == cluster and (target.replicas or not spec.replicas) for target in decided)


def begun(binding: Binding, now: datetime) -> Binding:
    """The binding asking for a fresh division, with the present shares noted so that none shrinks too early."""
    shares = {target.name: target.replicas for target in binding.spec.clusters}
    surging = _with_annotation(binding, SURGE, msgspec.json.encode(shares, order="sorted").decode())
    return replace(surging, spec=replace(binding.spec, reschedule_triggered_at=now))


def with_surge(binding: Binding) -> BindingSpec:
    """The spec to render from: each cluster has the larger of its old share and its new. Scaling ends that."""
    spec, before = binding.spec, _shares_before(binding)
    if not before or sum(before.values()) != spec.replicas:
        return spec
    surged = [replace(each, replicas=max(each.replicas, before.get(each.name, 0))) for each in spec.clusters]
    return replace(spec, clusters=surged)


def finished(binding: Binding, copies: Mapping[str, CopyState]) -> Binding:
    """The binding less the lost clusters that have a share again, and its surge once the grown ones are healthy."""
    spec, before = binding.spec, _shares_before(binding)
    binding = with_lost(binding, {name for name in lost_clusters(binding) if not gains(name, spec, spec.clusters)})
    grown = (target.name for target in spec.clusters if target.replicas > before.get(target.name, -1))
    waiting = with_surge(binding) != spec and not all(name in copies and copies[name].healthy for name in grown)
    return binding if waiting else _with_annotation(binding, SURGE, "")


def _with_annotation(binding: Binding, key: str, value: str) -> Binding:
    if binding.metadata.annotations.get(key, "") == value:
        return binding
    others = {name: text for name, text in binding.metadata.annotations.items() if name != key}
    return replace(binding, metadata=replace(binding.metadata, annotations=others | {key: value} if value else others))


def _shares_before(binding: Binding) -> dict[str, int]:
    text = binding.metadata.annotations.get(SURGE)
    try:
        return msgspec.json.decode(text, type=dict[str, int]) if text else {}
    except msgspec.DecodeError:
        return {}
