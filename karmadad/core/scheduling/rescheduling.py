"""What makes the scheduler place replicas again: the descheduler, and a WorkloadRebalancer.

The descheduler takes replicas from clusters that cannot start them. A rebalancer's result for a workload is final.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import dig
from karmadad.api.policy import DEFAULT_SCHEDULER
from karmadad.api.rebalancer import ObservedWorkload, RebalancerStatus, WorkloadRebalancer, WorkloadReference
from karmadad.core.member_autoscaling import AUTOSCALED_BY
from karmadad.core.scheduling.record import RECORD_ANNOTATION, SchedulingRecord, encode_record, read_record
from karmadad.core.scheduling.request import strategy_of
from karmadad.core.status import CopyState


def may_deschedule(binding: Binding, scheduler: str, now: datetime, cooldown: timedelta) -> bool:
    """Whether it is a Deployment that was divided with regard to room, and has been still for the cooldown.

    Nothing is taken unless the scheduler will act on the shortfall. In particular, a rollout whose new pods fit nowhere
    must not lose its old ones a few at a time.
    """
    spec, record = binding.spec, read_record(binding.metadata.annotations)
    return (
        (spec.resource.api_version, spec.resource.kind) == ("apps/v1", "Deployment")
        and spec.placement is not None
        and strategy_of(spec.placement) not in ("", "StaticWeight")
        and record is not None
        and (record.placed_at is None or now >= record.placed_at + cooldown)
        and (spec.scheduler_name or DEFAULT_SCHEDULER) == scheduler
        and spec.suspension is None
        and wellknown.HELD not in binding.metadata.annotations
        and AUTOSCALED_BY not in binding.metadata.annotations  # its copies would keep their counts
        and binding.metadata.deletion_timestamp is None
        and binding.status.scheduler_observed_generation == binding.metadata.generation
        and conditions.is_true(binding.status.conditions, conditions.SCHEDULED)
    )


def stuck_replicas(binding: Binding, copies: Iterable[CopyState]) -> dict[str, int]:
    """How many replicas each cluster gives up. Ready ones are never among them, and only a current report counts."""
    shares = {target.name: target.replicas for target in binding.spec.clusters}
    stuck = {
        copy.cluster: min(seen.unschedulable, shares[copy.cluster] - dig(seen.status, "readyReplicas", default=0))
        for copy in copies
        if copy.cluster in shares and copy.applied and not copy.unready_reason
        for seen in copy.status.manifest_statuses
    }
    return {name: count for name, count in stuck.items() if count > 0}


def without_replicas(binding: Binding, taken: Mapping[str, int], now: datetime) -> Binding:
    """The binding with smaller shares. The same write starts the cooldown, and names the clusters to avoid."""
    metadata, spec = binding.metadata, binding.spec
    clusters = [replace(target, replicas=target.replicas - taken.get(target.name, 0)) for target in spec.clusters]
    record = replace(
        read_record(metadata.annotations) or SchedulingRecord(), placed_at=now, stuck_on=tuple(sorted(taken))
    )
    annotations = {**metadata.annotations, RECORD_ANNOTATION: encode_record(record)}
    return replace(binding, metadata=replace(metadata, annotations=annotations), spec=replace(spec, clusters=clusters))


def pending_workloads(request: WorkloadRebalancer) -> list[WorkloadReference]:
    answered = {each.workload for each in request.status.observed_workloads if each.result}
    return [workload for workload in dict.fromkeys(request.spec.workloads) if workload not in answered]


def status_with(request: WorkloadRebalancer, results: Sequence[ObservedWorkload], now: datetime) -> RebalancerStatus:
    """The status with these new results. A success stays listed after its workload is dropped from the spec."""
    entries = {workload: ObservedWorkload(workload=workload) for workload in request.spec.workloads}
    for each in (*request.status.observed_workloads, *results):
        if each.workload in entries or each.result == "Successful":
            entries[each.workload] = each
    finish_time = now if results else request.status.finish_time or now
    return RebalancerStatus(
        observed_workloads=[entries[workload] for workload in sorted(entries, key=_order)],
        observed_generation=request.metadata.generation,
        finish_time=finish_time if all(each.result for each in entries.values()) else None,
    )


def expiry(request: WorkloadRebalancer) -> datetime | None:
    ttl, finished = request.spec.ttl_seconds_after_finished, request.status.finish_time
    return None if ttl is None or finished is None else finished + timedelta(seconds=ttl)


def _order(workload: WorkloadReference) -> tuple[str, ...]:
    return workload.api_version, workload.kind, workload.namespace, workload.name
