"""Each FederatedResourceQuota's limits and usage, and the workloads that it holds back."""

from collections.abc import Iterable, Sequence

from karmadad.api import conditions
from karmadad.api.binding import Binding
from karmadad.api.meta import Model
from karmadad.api.quota import (
    ASSIGNED,
    ENFORCED,
    ClusterQuotaStatus,
    FederatedResourceQuota,
)
from karmadad.core.quota import grants
from karmadad.core.quota.ledger import charged_as, quantity_of
from karmadad.util.quantity import amounts_of


class QuotaUsage(Model, frozen=True, kw_only=True):
    """One resource of a quota."""

    resource: str
    hard: str
    used: str | None  # None if nothing counts it
    fraction: float | None  # of the limit that is used, which is above 1 after the limit was lowered
    enforced: bool


class RefusedWorkload(Model, frozen=True, kw_only=True):
    """A workload that waits for room."""

    kind: str
    name: str
    message: str


class QuotaState(Model, frozen=True, kw_only=True):
    """One FederatedResourceQuota."""

    namespace: str
    name: str
    resources: list[QuotaUsage]
    members: list[ClusterQuotaStatus]
    refused: list[RefusedWorkload]
    problems: list[str]


def quota_states(quotas: Iterable[FederatedResourceQuota], bound: Sequence[Binding]) -> list[QuotaState]:
    refused = list(filter(grants.is_refused, bound))
    return sorted((_state(quota, refused) for quota in quotas), key=lambda each: (each.namespace, each.name))


def charge_note(binding: Binding) -> str:
    """What the workload counts against its namespace's quotas, if any is enforced."""
    grant = grants.read_grant(binding.metadata.annotations)
    amounts = sorted((name.partition("@")[0], amount) for name, amount in grant.charge.items()) if grant else []
    listed = ", ".join(f"{quantity_of(name, amount)} {name}" for name, amount in amounts)
    return listed and f"it is charged {listed} against its namespace's quotas"


def _state(quota: FederatedResourceQuota, refused: Iterable[Binding]) -> QuotaState:
    namespace, name, status = quota.metadata.namespace, quota.metadata.name, quota.status
    enforced, assigned = conditions.is_true(status.conditions, ENFORCED), conditions.find(status.conditions, ASSIGNED)
    used = amounts_of(status.overall_used)
    return QuotaState(
        namespace=namespace,
        name=name,
        resources=[
            QuotaUsage(
                resource=resource,
                hard=quantity_of(resource, hard),
                used=quantity_of(resource, used[resource]) if resource in used else None,
                fraction=used[resource] / hard if resource in used and hard else None,
                enforced=enforced and charged_as(resource) is not None,
            )
            for resource, hard in sorted(amounts_of(quota.spec.overall).items())
        ],
        members=status.aggregated_status,
        refused=[
            RefusedWorkload(kind=each.spec.resource.kind, name=each.spec.resource.name, message=scheduled.message)
            for each in refused
            if (scheduled := conditions.find(each.status.conditions, conditions.SCHEDULED))
            and f" {namespace}/{name} " in scheduled.message
        ],
        problems=[assigned.message] if assigned and assigned.status != "True" else [],
    )
