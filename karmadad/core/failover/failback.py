"""When a workload goes back to a member that has recovered, and how its old replicas wait for the new ones."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.binding import Binding, BindingSpec, TargetCluster
from karmadad.api.cluster import Cluster
from karmadad.api.meta import read_annotation
from karmadad.core.failover.taints import eviction_time
from karmadad.core.status import CopyState

# On a binding: the clusters that it was evicted from, and its shares from before a move that is under way.
LOST = f"{wellknown.OWN_PREFIX}failed-over-from"
SURGE = f"{wellknown.OWN_PREFIX}surge"


class DrainPhase(StrEnum):
    """Where a binding stands with a cluster that a drain has kept it off."""

    AWAY = "Away"
    RETURNING = "Returning"  # it has been placed afresh since the undrain


class DueFailback(NamedTuple):
    """A recovered cluster, and the time from which the workload may move back to it."""

    cluster: str
    due: datetime


def with_annotation(binding: Binding, key: str, value: str) -> Binding:
    """The same binding if it has that value. An empty one removes the annotation."""
    if binding.metadata.annotations.get(key, "") == value:
        return binding
    others = {name: text for name, text in binding.metadata.annotations.items() if name != key}
    return replace(binding, metadata=replace(binding.metadata, annotations=others | {key: value} if value else others))


def delay_of(spec: BindingSpec) -> int | None:
    """The failbackSeconds, if any. `purgeMode: Directly` rules failback out, as both copies run during one."""
    rules = spec.failover.cluster if spec.failover else None
    return rules.failback_seconds if rules and rules.purge_mode != "Directly" else None


def lost_clusters(binding: Binding) -> dict[str, datetime | None]:
    """Each with the time since which it has had no taint that evicts the workload, or None while it has one."""
    found = read_annotation(binding.metadata.annotations, LOST, dict[str, datetime | None]) or {}
    return {name: since for name, since in found.items() if since is None or (since.tzinfo and since.year < 9000)}


def with_lost(binding: Binding, clusters: Mapping[str, datetime | None]) -> Binding:
    wanted = clusters and delay_of(binding.spec) is not None
    return with_annotation(binding, LOST, msgspec.json.encode(clusters, order="sorted").decode() if wanted else "")


def without_lost(binding: Binding, clusters: Collection[str]) -> Binding:
    return with_lost(binding, {name: since for name, since in lost_clusters(binding).items() if name not in clusters})


def drained_clusters(binding: Binding) -> dict[str, DrainPhase]:
    return read_annotation(binding.metadata.annotations, wellknown.DRAINED_FROM, dict[str, DrainPhase]) or {}


def with_drained(binding: Binding, changes: Mapping[str, DrainPhase | None]) -> Binding:
    """None takes a cluster off the record."""
    phases = {name: phase for name, phase in {**drained_clusters(binding), **changes}.items() if phase}
    text = msgspec.json.encode(phases, order="sorted").decode() if phases else ""
    return with_annotation(binding, wellknown.DRAINED_FROM, text)


def awaited_clusters(binding: Binding) -> set[str]:
    """The clusters that it is to return to, by a failback or an undrain."""
    away = (name for name, phase in drained_clusters(binding).items() if phase is DrainPhase.AWAY)
    return {*lost_clusters(binding), *away}


def is_displaced(binding: Binding) -> bool:
    """Whether it has yet to return to some cluster, or to finish doing so."""
    return any(key in binding.metadata.annotations for key in (LOST, SURGE, wellknown.DRAINED_FROM))


def with_taints_noted(binding: Binding, clusters: Iterable[Cluster], now: datetime) -> Binding:
    """Records on the binding when each lost cluster's taints were removed, as a Cluster does not say."""
    lost = lost_clusters(binding)
    for cluster in clusters if lost else ():
        if (name := cluster.metadata.name) in lost:
            tainted = eviction_time(cluster.spec.taints, binding.spec.tolerations)
            lost[name] = None if tainted else lost[name] or now
    return with_lost(binding, lost)


def returns(binding: Binding, clusters: Iterable[Cluster]) -> Iterator[DueFailback]:
    """The ready and untainted clusters that the workload was evicted from.

    The delay starts again whenever a cluster's readiness or taints change, so one that flaps is never due.
    """
    spec, delay, lost = binding.spec, delay_of(binding.spec), lost_clusters(binding)
    if not lost or delay is None or spec.graceful_eviction_tasks or SURGE in binding.metadata.annotations:
        return
    for cluster in clusters:
        ready = conditions.find(cluster.status.conditions, conditions.READY)
        untainted = lost.get(cluster.metadata.name)
        if untainted and ready and ready.status == "True" and ready.last_transition_time:
            yield DueFailback(
                cluster.metadata.name, max(ready.last_transition_time, untainted) + timedelta(seconds=delay)
            )


def growing_clusters(spec: BindingSpec, decided: Iterable[TargetCluster]) -> set[str]:
    """The clusters that would have more of the workload than they have now."""
    return _grown({target.name: target.replicas for target in spec.clusters}, spec, decided)


def begun(binding: Binding, now: datetime) -> Binding:
    """Starts a failback: asks for rescheduling, and records the present shares so that none shrinks too early."""
    # A request counts only if it is later than the last, which may be from this second or from a clock that is ahead.
    last = binding.spec.reschedule_triggered_at
    asked_at = max(now, last + timedelta(seconds=1)) if last and last.year < 9000 else now
    return replace(with_shares_kept(binding), spec=replace(binding.spec, reschedule_triggered_at=asked_at))


def with_shares_kept(binding: Binding) -> Binding:
    """Starts a surge. One that is under way goes on, as the shares that it keeps are those that were last ready."""
    if 0 < sum(_shares_before(binding).values()) <= binding.spec.replicas:
        return binding
    shares = {target.name: target.replicas for target in binding.spec.clusters}
    return with_annotation(binding, SURGE, msgspec.json.encode(shares, order="sorted").decode())


def with_surge(binding: Binding) -> BindingSpec:
    """The spec to render from: each cluster has the larger of its old share and its new. Scaling down ends that."""
    spec, before = binding.spec, _shares_before(binding)
    if not before or sum(before.values()) > spec.replicas:
        return spec
    surged = [replace(each, replicas=max(each.replicas, before.get(each.name, 0))) for each in spec.clusters]
    return replace(spec, clusters=surged)


def finished(binding: Binding, copies: Mapping[str, CopyState]) -> Binding:
    """Forgets the lost clusters that have regained replicas, and ends the surge once their copies are healthy."""
    if SURGE not in binding.metadata.annotations:
        return binding
    spec = binding.spec
    grown = _grown(_shares_before(binding), spec, spec.clusters)
    binding = without_lost(binding, grown)
    has_old_replicas = with_surge(binding) != spec or bool(spec.graceful_eviction_tasks)
    waiting = has_old_replicas and not all(name in copies and copies[name].healthy for name in grown)
    return binding if waiting else with_annotation(binding, SURGE, "")


def _grown(before: Mapping[str, int], spec: BindingSpec, after: Iterable[TargetCluster]) -> set[str]:
    return {target.name for target in after if target.replicas > before.get(target.name, 0 if spec.replicas else -1)}


def _shares_before(binding: Binding) -> dict[str, int]:
    return read_annotation(binding.metadata.annotations, SURGE, dict[str, int]) or {}
