"""Which of a CronFederatedHPA's rules are due, and its status once they have fired.

Each rule's next time is in the status, and moves on only when that firing has succeeded. So one that failed, or that
was missed while no daemon ran, is still due.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import conditions
from karmadad.api.cron_hpa import (
    EFFECTIVE,
    CronFederatedHPA,
    CronRule,
    CronStatus,
    ExecutionHistory,
    FailedExecution,
    SuccessfulExecution,
)
from karmadad.api.federated_hpa import FederatedHPA
from karmadad.core.cron.schedule import InvalidSchedule, Schedule
from karmadad.util.text import first_few

REPLICAS, MIN_REPLICAS, MAX_REPLICAS = "replicas", "minReplicas", "maxReplicas"
_LISTED = 5  # problems named in the condition


class Timing(NamedTuple):
    """Where one rule stands."""

    rule: CronRule
    history: ExecutionHistory  # as it is stored, with the present digest
    due: datetime | None = None  # the last time that has come and has not been fired
    upcoming: datetime | None = None
    problem: str = ""


class Firing(NamedTuple):
    """One write for all the rules that are due."""

    values: dict[str, int]  # by the target's field
    rules: dict[str, datetime]  # those that take part, and when each was due


def timings(cron: CronFederatedHPA, zone_named: Callable[[str], tzinfo], now: datetime) -> list[Timing]:
    """`zone_named` raises InvalidSchedule for a name that it does not know. A bad rule holds up no other."""
    stored = {each.rule_name: each for each in cron.status.execution_histories}
    found = []
    for rule in cron.spec.rules:
        history, digest = stored.get(rule.name, ExecutionHistory(rule_name=rule.name)), _digest(cron, rule)
        timing = Timing(rule, replace(history, digest=digest))
        try:
            schedule = Schedule(rule.schedule, zone_named(rule.time_zone))
            upcoming, noted = schedule.after(now), history.next_execution_time
            # A status that Karmada wrote has no digest. An edited rule starts afresh.
            if noted and history.digest in ("", digest) and _is_plausible(noted, now) and schedule.includes(noted):
                # A time that is still ahead stays, so a clock that is set back repeats no firing.
                timing = timing._replace(due=schedule.latest(noted, now) if noted <= now else None)
                upcoming = max(upcoming, noted)
            found.append(timing._replace(due=None) if rule.suspend else timing._replace(upcoming=upcoming))
        except InvalidSchedule as error:
            found.append(timing._replace(problem=f"rule {rule.name}: {error}"))
    return found


def firing_of(cron: CronFederatedHPA, rules: Sequence[Timing]) -> Firing | None:
    """Later times win, and then later rules. A missed firing that a later one would undo is left out."""
    due = sorted(((each.due, index, each.rule) for index, each in enumerate(rules) if each.due), reverse=True)
    firing = Firing({}, {})
    for when, _, rule in due:
        values = values_of(cron, rule)
        if when == due[0][0] or values.keys() - firing.values.keys():
            firing.rules[rule.name] = when
            firing.values.update(values | firing.values)
    return firing if due else None


def values_of(cron: CronFederatedHPA, rule: CronRule) -> dict[str, int]:
    bounds = {MIN_REPLICAS: rule.target_min_replicas, MAX_REPLICAS: rule.target_max_replicas}
    values = bounds if cron.sets_bounds else {REPLICAS: rule.target_replicas}
    return {field: value for field, value in values.items() if value is not None}


def described(values: Mapping[str, int]) -> str:
    return " and ".join(f"{field} to {value}" for field, value in sorted(values.items(), reverse=True))


def conflicts(cron: CronFederatedHPA, federated: Sequence[FederatedHPA], members: Sequence[str]) -> Iterator[str]:
    """What will refuse or undo a firing. `federated` is the target, or those that scale it; `members` are its HPAs."""
    active = [rule for rule in cron.spec.rules if not rule.suspend]
    for autoscaler in federated if active else ():
        name, spec = autoscaler.metadata.name, autoscaler.spec
        if not cron.sets_bounds:
            yield f"FederatedHPA {name} will scale the target back; make that the target, and set its bounds"
            continue
        highest = max(spec.max_replicas, *(rule.target_max_replicas or 0 for rule in active))
        lowest = min([spec.min_replicas, *(r.target_min_replicas for r in active if r.target_min_replicas is not None)])
        for rule in active:
            if (rule.target_min_replicas or 0) > highest:
                yield f"rule {rule.name}: its minimum is above the maxReplicas of FederatedHPA {name}, {highest}"
            elif rule.target_max_replicas is not None and rule.target_max_replicas < lowest:
                yield f"rule {rule.name}: its maximum is below the minReplicas of FederatedHPA {name}, {lowest}"
    if members and active and all(rule.target_replicas for rule in active):
        yield f"members keep the replicas that HorizontalPodAutoscaler {members[0]} sets, unless a rule sets 0"


def status_after(
    cron: CronFederatedHPA,
    rules: Sequence[Timing],
    firing: Firing | None,
    failure: str,
    warnings: Sequence[str],
    now: datetime,
) -> CronStatus:
    fired = firing.rules if firing else {}
    histories = [_history(cron, each, fired.get(each.rule.name), failure, now) for each in rules]
    invalid = [each.problem for each in rules if each.problem]
    problems = [*filter(None, [failure]), *invalid, *warnings]
    reason = "ScaleFailed" if failure else "InvalidRule" if invalid else "Conflict" if warnings else "Scheduled"
    message = first_few(problems, _LISTED, "; ") or "Each rule that is not suspended has its next time."
    updated = conditions.with_condition(cron.status.conditions, EFFECTIVE, not problems, reason, message, now)
    return CronStatus(execution_histories=histories, conditions=updated)


def _history(
    cron: CronFederatedHPA, timing: Timing, fired: datetime | None, failure: str, now: datetime
) -> ExecutionHistory:
    rule, history = timing.rule, timing.history
    successes, failures = history.successful_executions, history.failed_executions
    if fired and not failure:
        values = values_of(cron, rule)
        success = SuccessfulExecution(
            schedule_time=fired,
            execution_time=now,
            applied_replicas=values.get(REPLICAS),
            applied_min_replicas=values.get(MIN_REPLICAS),
            applied_max_replicas=values.get(MAX_REPLICAS),
        )
        successes = [success, *successes]
    elif fired and not (failures and (failures[0].schedule_time, failures[0].message) == (fired, failure)):
        failures = [FailedExecution(schedule_time=fired, execution_time=now, message=failure), *failures]
    return replace(
        history,
        next_execution_time=fired if fired and failure else timing.upcoming,
        successful_executions=successes[: rule.successful_history_limit],
        failed_executions=failures[: rule.failed_history_limit],
    )


def _is_plausible(noted: datetime, now: datetime) -> bool:
    """Anyone who may write the status can put there a time that no calendar arithmetic survives."""
    return noted.tzinfo is not None and abs(noted.year - now.year) < 100


def _digest(cron: CronFederatedHPA, rule: CronRule) -> str:
    return hashlib.blake2b("\0".join((*cron.target, rule.schedule, rule.time_zone)).encode(), digest_size=6).hexdigest()
