"""What a Cluster object should say, what follows from it, and when a run of probes changes its readiness."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.cluster import APIEnablement, APIResource, Cluster
from karmadad.api.meta import Condition
from karmadad.api.objects import Object, Resource, annotations_of
from karmadad.core import own_trouble

_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def recorded_id(cluster: Cluster) -> str:
    """The UID that the member's `kube-system` namespace must have, or "" if none is on record.

    The annotation comes first, as it is how an operator accepts a rebuilt cluster. `spec.id` is what `join` and Karmada
    record. It may also be a name that somebody chose, which says nothing of the namespace.
    """
    joined = cluster.spec.id if _UID.fullmatch(cluster.spec.id) else ""
    return cluster.metadata.annotations.get(wellknown.MEMBER_ID) or joined


def unready_reason(cluster: Cluster | None) -> str:
    """Why the cluster cannot be relied on to answer, in CamelCase. Empty if it is ready."""
    if cluster is None:
        return "ClusterNotFound"
    ready = conditions.find(cluster.status.conditions, conditions.READY)
    if ready is None:
        return "ClusterStatusNeverUpdated"
    return "" if ready.status == "True" else ready.reason or "ClusterNotReady"


def is_away(cluster: Cluster | None) -> bool:
    """Whether it is silent, or has only just returned: the scheduler keeps off it until its taint is lifted."""
    if cluster is None or unready_reason(cluster):
        return True
    barring = {taint.key for taint in cluster.spec.taints if taint.effect == "NoSchedule"}
    return not (cluster.metadata.deletion_timestamp or barring.isdisjoint(wellknown.READINESS_TAINTS))


def with_ready(old: list[Condition], status: bool | None, reason: str, message: str, now: datetime) -> list[Condition]:
    """Sets the Ready condition. Tolerations count from its time, so an outage after our own trouble starts anew."""
    stored = conditions.find(old, conditions.READY)
    if stored and stored.reason in own_trouble.REASONS and reason not in own_trouble.REASONS:
        old = [replace(each, last_transition_time=now) if each is stored else each for each in old]
    return conditions.with_condition(old, conditions.READY, status, reason, message, now)


def reachability_changed(old: Cluster | None, new: Cluster | None) -> bool:
    return (unready_reason(old), is_away(old)) != (unready_reason(new), is_away(new))


def has_agent(cluster: Cluster) -> bool:
    """Whether an agent is expected to report for it."""
    return cluster.spec.sync_mode == "Pull" and wellknown.UNLISTED not in cluster.metadata.annotations


def is_paused(cluster: Cluster | None) -> bool:
    """Whether the member is paused by itself, whatever the fleet is."""
    return cluster is not None and cluster.metadata.annotations.get(wellknown.PAUSED) == "true"


def is_fleet_paused(system_namespace: Object | None) -> bool:
    return system_namespace is not None and annotations_of(system_namespace).get(wellknown.PAUSED) == "true"


def is_being_emptied(cluster: Cluster | None) -> bool:
    """Whether the cluster is leaving and its objects are to be deleted first. Otherwise they stay."""
    if cluster is None or cluster.metadata.deletion_timestamp is None:
        return False
    return cluster.metadata.annotations.get(wellknown.DELETE_OBJECTS) == "true"


def is_released(cluster: Cluster) -> bool:
    """Whether the cluster is leaving and its objects are to stay."""
    return cluster.metadata.deletion_timestamp is not None and not is_being_emptied(cluster)


def api_enablements(resources: Iterable[Resource]) -> list[APIEnablement]:
    by_version: dict[str, list[APIResource]] = {}
    for resource in sorted(resources, key=lambda each: (each.api_version, each.plural)):
        by_version.setdefault(resource.api_version, []).append(APIResource(name=resource.plural, kind=resource.kind))
    return [APIEnablement(group_version=version, resources=kinds) for version, kinds in by_version.items()]


class Probe(NamedTuple):
    """The result of one health check."""

    ready: bool
    reason: str
    message: str
    # No threshold applies to a failure that is not a matter of luck, such as a member that is another cluster.
    conclusive: bool = False


PASSED = Probe(True, "ClusterReady", "cluster is healthy and ready to accept workloads")


class Readiness(NamedTuple):
    """The verdict on a member, and since when the probes have disagreed with it."""

    verdict: Probe | None = None  # None until the first probe, which counts at once
    contradicted_since: float | None = None
    own_failure: Probe | None = None  # the last probe that failed through our own fault, until one passes
    blamed_since: float | None = None  # since when the probes after that one have failed through the member's

    @property
    def ready(self) -> bool:
        return self.verdict is not None and self.verdict.ready

    def after(self, probe: Probe, now: float, *, failure_threshold: float, success_threshold: float) -> "Readiness":
        own, blamed = None, None
        if probe.reason in own_trouble.REASONS:
            own = probe
        elif self.own_failure and not (probe.ready or probe.conclusive):
            # Our own trouble stays the reason until the member has failed for the whole threshold by itself.
            own, blamed = self.own_failure, now if self.blamed_since is None else self.blamed_since
            probe = own if now - blamed < failure_threshold else probe
        if self.verdict is None or probe.conclusive:
            return Readiness(probe, None, own, blamed)
        if probe.ready == self.verdict.ready:
            # The wording of an outage varies from probe to probe, and is not worth a write each time.
            return Readiness(self.verdict if probe.reason == self.verdict.reason else probe, None, own, blamed)
        since = now if self.contradicted_since is None else self.contradicted_since
        if now - since >= (success_threshold if probe.ready else failure_threshold):
            return Readiness(probe, None, own, blamed)
        return Readiness(self.verdict, since, own, blamed)
