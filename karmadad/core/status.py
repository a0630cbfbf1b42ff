"""A binding's status, from what each cluster has said about its copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import conditions
from karmadad.api.binding import AggregatedStatusItem, Binding, BindingStatus
from karmadad.api.meta import Condition
from karmadad.api.objects import Object, without
from karmadad.api.work import WorkStatus
from karmadad.core.member_autoscaling import with_conflict
from karmadad.core.own_trouble import THROTTLED
from karmadad.core.rollout.progress import Progress, read_progress
from karmadad.core.works import Outcome, contest_of, is_healthy, with_contest
from karmadad.util.text import first_few

SCHEDULED_MESSAGE = "Binding has been scheduled successfully."
_LISTED = 5  # clusters named in one message


class Scheduled(NamedTuple):
    """How scheduling went."""

    reason: str = "Success"
    message: str = SCHEDULED_MESSAGE
    affinity_name: str = ""
    keeps_its_grant: bool = False  # a quota refuses it more, and all that it was granted is placed

    @property
    def succeeded(self) -> bool:
        return self.reason == "Success"

    @property
    def is_placed(self) -> bool:
        """Whether each replica that may run has a cluster, so that an evicted copy has been replaced."""
        return self.succeeded or self.keeps_its_grant


@dataclass(frozen=True, slots=True)
class CopyState:
    """All that is known of one cluster's copy."""

    cluster: str
    outcome: Outcome
    status: WorkStatus
    problem: str = ""  # why the cluster has not been sent what it should have
    unready_reason: str = ""  # why the cluster cannot be asked, as a reason in CamelCase

    @property
    def applied(self) -> bool:
        return self.outcome is Outcome.APPLIED and not self.problem

    @property
    def throttled(self) -> bool:
        """Whether the member keeps answering 429 to the write, which says nothing about the copy."""
        applied = conditions.find(self.status.conditions, conditions.APPLIED)
        return self.outcome is Outcome.FAILED and applied is not None and applied.reason == THROTTLED

    @property
    def healthy(self) -> bool:
        """Unknown is not healthy, and neither is health that was reported for an older Work."""
        return self.applied and not self.unready_reason and is_healthy(self.status)


def item_for(copy: CopyState, last_heartbeat: datetime | None = None) -> AggregatedStatusItem:
    item = AggregatedStatusItem(
        cluster_name=copy.cluster, applied=copy.applied, applied_message=_why_not_applied(copy), health="Unknown"
    )
    if copy.unready_reason:
        return replace(item, reason=copy.unready_reason, last_heartbeat_time=last_heartbeat)
    if not copy.status.manifest_statuses:
        return item
    observed = copy.status.manifest_statuses[0]
    item = replace(item, status=observed.status, reason=observed.reason)
    is_about_an_older_work = copy.outcome is Outcome.PENDING or copy.throttled
    return item if is_about_an_older_work else replace(item, health=observed.health or "Unknown")


def binding_status(
    binding: Binding,
    scheduled: Scheduled | None,
    items: Sequence[AggregatedStatusItem],
    wanted: Sequence[AggregatedStatusItem],
    now: datetime,
) -> BindingStatus:
    """The new status. `items` has every copy; `wanted` leaves out those being evicted."""
    status = _with_schedule(binding, scheduled, now) if scheduled else binding.status
    updated = _with_ready(_with_fully_applied(status.conditions, wanted, now), wanted, now)
    updated = with_conflict(_with_rolled_out(updated, binding, now), binding, now)
    return replace(status, conditions=updated, aggregated_status=list(items))


def with_contests(status: BindingStatus, copies: Sequence[CopyState], now: datetime) -> BindingStatus:
    """The status with what the clusters say of other writers. What a silent one last said may no longer hold."""
    heard = [(copy.cluster, contest_of(copy.status)) for copy in copies if not copy.unready_reason]
    said = [f"{cluster}: {message}" for cluster, message in heard if message]
    more = [f"and {len(said) - _LISTED} more clusters"] if len(said) > _LISTED else []
    return replace(status, conditions=with_contest(status.conditions, "; ".join(said[:_LISTED] + more), now))


def as_unfinished(summed: Object, template: Object, progress: Progress | None) -> Object:
    """The template's status such that `kubectl rollout status` goes on waiting until the last stage is done."""
    generation = template["metadata"].get("generation", 0)
    if progress is None or progress.phase == "Complete" or summed.get("observedGeneration") != generation:
        return summed
    return {**summed, "observedGeneration": generation - 1} if generation > 1 else without(summed, "observedGeneration")


def _with_schedule(binding: Binding, scheduled: Scheduled, now: datetime) -> BindingStatus:
    status, generation = binding.status, binding.metadata.generation
    updated = conditions.with_condition(
        status.conditions, conditions.SCHEDULED, scheduled.succeeded, scheduled.reason, scheduled.message, now
    )
    status = replace(status, conditions=updated)
    if not scheduled.succeeded:
        return status
    status = replace(status, scheduler_observing_affinity_name=scheduled.affinity_name)
    if status.scheduler_observed_generation == generation and status.last_scheduled_time:
        return status
    # Never before the trigger, which another machine's clock has set, or the request would look unanswered.
    when = max(now, binding.spec.reschedule_triggered_at or now)
    return replace(status, scheduler_observed_generation=generation, last_scheduled_time=when)


def _with_fully_applied(old: list[Condition], items: Sequence[AggregatedStatusItem], now: datetime) -> list[Condition]:
    missing = [item.cluster_name for item in items if not item.applied]
    if items and not missing:
        state = True, "FullyAppliedSuccess", "All works have been successfully applied"
    elif items:
        state = False, "FullyAppliedFailed", f"Not applied to {first_few(missing, _LISTED)}"
    else:
        state = False, "FullyAppliedFailed", "No cluster has a copy"
    return conditions.with_condition(old, conditions.FULLY_APPLIED, *state, now)


def _with_ready(old: list[Condition], items: Sequence[AggregatedStatusItem], now: datetime) -> list[Condition]:
    count = sum(item.applied and item.health == "Healthy" for item in items)
    ready = 0 < count == len(items)
    reason = "AllClustersReady" if ready else "ClustersNotReady"
    return conditions.with_condition(old, conditions.READY, ready, reason, f"{count}/{len(items)} clusters ready", now)


def _with_rolled_out(old: list[Condition], binding: Binding, now: datetime) -> list[Condition]:
    progress = read_progress(binding.metadata.annotations)
    if progress is None:
        return [condition for condition in old if condition.type != conditions.ROLLED_OUT]
    done = progress.phase == "Complete"
    return conditions.with_condition(old, conditions.ROLLED_OUT, done, progress.phase, progress.message, now)


def _why_not_applied(copy: CopyState) -> str:
    explaining = {Outcome.FAILED: conditions.APPLIED, Outcome.WITHHELD: conditions.DISPATCHING}.get(copy.outcome)
    condition = conditions.find(copy.status.conditions, explaining) if explaining else None
    return copy.problem or (condition.message if condition else "")
