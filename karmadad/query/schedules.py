"""What each CronFederatedHPA has done and will do, from its status on the host."""

from collections.abc import Collection, Iterable
from datetime import datetime

from karmadad.api import conditions
from karmadad.api.cron_hpa import EFFECTIVE, CronFederatedHPA, CronRule, ExecutionHistory
from karmadad.api.federated_hpa import FEDERATED_HPA, FederatedHPA
from karmadad.api.meta import Model
from karmadad.api.objects import Ref
from karmadad.core.cron.firings import described, values_of


class RuleState(Model, frozen=True, kw_only=True):
    """One rule of a CronFederatedHPA."""

    name: str
    schedule: str
    time_zone: str  # empty for the daemon's own
    sets: dict[str, int]  # by the target's field
    suspended: bool
    next_time: datetime | None
    last_success_time: datetime | None


class ScheduleState(Model, frozen=True, kw_only=True):
    """One CronFederatedHPA."""

    namespace: str
    name: str
    target_kind: str
    target_name: str
    rules: list[RuleState]
    problems: list[str]

    @property
    def next_firing(self) -> str:
        """Of the rules that are due at the same time, the last wins."""
        upcoming = [(rule.next_time, rule) for rule in reversed(self.rules) if rule.next_time]
        if not upcoming:
            return "no rule is due"
        when, rule = min(upcoming, key=lambda each: each[0])
        return f"{rule.name} sets {described(rule.sets)} at {when:%Y-%m-%d %H:%M} UTC"

    @property
    def summary(self) -> str:
        return f"CronFederatedHPA {self.name}: {self.next_firing}"


def schedule_states(
    crons: Iterable[CronFederatedHPA], target: Ref | None = None, hpas: Iterable[FederatedHPA] = ()
) -> list[ScheduleState]:
    """All of them, or those that scale the target or set the bounds of its FederatedHPAs."""
    ours = (each.metadata for each in hpas if each.target == target)
    targets: Collection[Ref | None] = {target, *(Ref(*FEDERATED_HPA.group_kind, m.namespace, m.name) for m in ours)}
    states = [_state(cron) for cron in crons if target is None or cron.target in targets]
    return sorted(states, key=lambda state: (state.namespace, state.name))


def _state(cron: CronFederatedHPA) -> ScheduleState:
    histories = {each.rule_name: each for each in cron.status.execution_histories}
    effective = conditions.find(cron.status.conditions, EFFECTIVE)
    return ScheduleState(
        namespace=cron.metadata.namespace,
        name=cron.metadata.name,
        target_kind=cron.target.kind,
        target_name=cron.target.name,
        rules=[_rule(cron, rule, histories.get(rule.name)) for rule in cron.spec.rules],
        problems=[f"{effective.reason}: {effective.message}"] if effective and effective.status != "True" else [],
    )


def _rule(cron: CronFederatedHPA, rule: CronRule, history: ExecutionHistory | None) -> RuleState:
    successes = history.successful_executions if history else []
    return RuleState(
        name=rule.name,
        schedule=rule.schedule,
        time_zone=rule.time_zone,
        sets=values_of(cron, rule),
        suspended=rule.suspend,
        next_time=history.next_execution_time if history else None,
        last_success_time=successes[0].execution_time if successes else None,
    )
