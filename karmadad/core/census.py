"""What is wrong with a workload or a rollout, as the series of the gauges that count it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from karmadad.api import conditions
from karmadad.api.binding import Binding
from karmadad.api.quota import FederatedResourceQuota
from karmadad.core import bindings
from karmadad.core.apply.ownership import NAMESPACE
from karmadad.core.member_autoscaling import scaling_of
from karmadad.core.quota.grants import QUOTA_EXCEEDED
from karmadad.core.rollout.progress import Progress
from karmadad.core.rollout.projection import without_copy
from karmadad.util.quantity import amounts_of

# A thousand silent members with a thousand namespaces each must not make a scrape of a million lines.
MAX_SERIES = 1000
OTHER = "(other)"


class Series(NamedTuple):
    """A gauge's name, and the values of its labels."""

    gauge: str
    labels: tuple[str, ...]


def workload_series(binding: Binding) -> Iterator[Series]:
    """By the stored status. Namespaces are left out: all go to every member, so an outage would count them all."""
    resource, status = binding.spec.resource, binding.status
    scheduled = conditions.find(status.conditions, conditions.SCHEDULED)
    if binding.metadata.deletion_timestamp or resource.ref.group_kind == NAMESPACE:
        return
    if scheduled and scheduled.status == "False":
        yield Series("karmadad_unplaced_workloads", (resource.namespace,))
    if scheduled and scheduled.reason == QUOTA_EXCEEDED:
        yield Series("karmadad_quota_refused_workloads", (resource.namespace,))
    if scaling := scaling_of(binding):
        yield Series("karmadad_member_autoscaled_workloads", (resource.namespace, str(bool(scaling.federated)).lower()))
    if conditions.is_true(status.conditions, conditions.READY):
        return
    items = {item.cluster_name: item for item in status.aggregated_status}
    for cluster in sorted(set(bindings.targets(binding.spec)) - without_copy(binding)):
        item = items.get(cluster)
        if item is None or not item.applied:
            yield Series("karmadad_out_of_sync_workloads", (resource.namespace, cluster))
        if item and (item.health == "Unhealthy" or (item.applied and item.health != "Healthy")):  # rule 6
            yield Series("karmadad_unhealthy_workloads", (resource.namespace, cluster))


def quota_series(quota: FederatedResourceQuota) -> Iterator[tuple[tuple[str, ...], float]]:
    """The labels and the value of each, in cores, bytes and counts."""
    for kind, quantities in (("hard", quota.spec.overall), ("used", quota.status.overall_used)):
        for resource, amount in amounts_of(quantities).items():
            yield (quota.metadata.namespace, quota.metadata.name, resource, kind), amount / 1000


def rollout_series(namespace: str, progress: Progress) -> Iterator[Series]:
    if progress.phase in ("Failed", "RolledBack"):
        yield Series("karmadad_failed_rollouts", (namespace,))
    elif progress.phase == "Paused":
        yield Series("karmadad_waiting_rollouts", (namespace, "Paused"))
    elif awaits_approval(progress):
        yield Series("karmadad_waiting_rollouts", (namespace, "AwaitingApproval"))
    elif progress.phase == "Progressing" and progress.stalled:
        yield Series("karmadad_waiting_rollouts", (namespace, "Stalled"))


def awaits_approval(progress: Progress) -> bool:
    is_at_a_gate = progress.phase == "Progressing" and progress.stage != "" and progress.started_at is None
    return is_at_a_gate and not progress.stalled and progress.stage not in progress.approved


def add_bounded(counts: Mapping[str, Counter[tuple[str, ...]]], series: Series) -> None:
    """Counts one more. Once a gauge has too many series, any new one counts under `OTHER`, so the sum stays right."""
    of_gauge = counts[series.gauge]
    has_room = series.labels in of_gauge or len(of_gauge) < MAX_SERIES
    of_gauge[series.labels if has_room else (OTHER,) * len(series.labels)] += 1
