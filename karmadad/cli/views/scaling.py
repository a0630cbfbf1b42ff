"""Prints CronFederatedHPAs and FederatedResourceQuotas for `status`."""

from karmadad.cli.common.output import Cell, Coloured
from karmadad.query.quotas import QuotaState, QuotaUsage
from karmadad.query.schedules import ScheduleState

SCHEDULE_HEADERS = ["SCHEDULE", "TARGET", "NEXT", "PROBLEM"]
QUOTA_HEADERS = ["QUOTA", "USED", "ENFORCED", "WAITING", "PROBLEM"]


def schedule_row(state: ScheduleState) -> list[Cell]:
    target = f"{state.target_kind.lower()}/{state.target_name}"
    return [f"{state.namespace}/{state.name}", target, state.next_firing, Coloured("; ".join(state.problems), "red")]


def quota_row(state: QuotaState) -> list[Cell]:
    enforced = [each.resource for each in state.resources if each.enforced]
    return [
        f"{state.namespace}/{state.name}",
        ", ".join(map(_usage, state.resources)) or "-",
        "no" if not enforced else "yes" if len(enforced) == len(state.resources) else ",".join(enforced),
        len(state.refused),
        Coloured("; ".join(state.problems), "red"),
    ]


def _usage(usage: QuotaUsage) -> str:
    return f"{usage.resource} {usage.used or '?'}/{usage.hard}"
