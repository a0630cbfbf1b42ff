"""The Works that carry a quota's static assignments, and the quota's status."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime

from karmadad.api import conditions, names, wellknown
from karmadad.api.meta import Condition, ObjectMeta, ResourceList
from karmadad.api.objects import Object, Ref, dig
from karmadad.api.quota import (
    ASSIGNED,
    ENFORCED,
    NAME_LABEL,
    NAMESPACE_LABEL,
    ClusterQuotaStatus,
    FederatedResourceQuota,
    QuotaSpec,
    QuotaStatus,
)
from karmadad.api.resources import RESOURCE_QUOTA
from karmadad.api.work import Work, Workload, WorkSpec, pack
from karmadad.core import works
from karmadad.core.quota.ledger import charged_as, quantities_of, quantity_of
from karmadad.util.quantity import amounts_of
from karmadad.util.text import first_few

PENDING = "Pending"  # the reason of `Assigned` while members are only yet to answer
_UNANSWERED = "it has yet to be applied"
_UNCHARGED = "DaemonSets, CronJobs, what overrides add, and what members' autoscalers add to a Duplicated workload"
_LISTED = 5  # members named in one message


def assignments_of(spec: QuotaSpec) -> dict[str, ResourceList]:
    """By cluster. Of a cluster's two entries, the first counts."""
    return {each.cluster_name: each.hard for each in reversed(spec.static_assignments)}


def problems_of(spec: QuotaSpec) -> Iterator[str]:
    """Why the assignments do not fit within `overall`."""
    overall, assigned = amounts_of(spec.overall), Counter[str]()
    for hard in assignments_of(spec).values():
        assigned.update(amounts_of(hard))
    for name, amount in sorted(assigned.items()):
        if name not in overall:
            yield f"{name} is assigned, but is not in overall"
        elif amount > overall[name] and not spec.allow_overcommit:
            yield f"{quantity_of(name, amount)} {name} is assigned, but overall has {spec.overall[name]}"


def copy_of(quota: FederatedResourceQuota) -> Ref:
    return Ref(*RESOURCE_QUOTA.group_kind, quota.metadata.namespace, quota.metadata.name)


def quota_of(work: Work) -> tuple[str, str] | None:
    """The namespace and name of the quota whose assignment the Work carries."""
    labels = work.metadata.labels
    is_assignment = NAMESPACE_LABEL in labels and NAME_LABEL in labels and not works.binding_of(work)
    return (labels[NAMESPACE_LABEL], labels[NAME_LABEL]) if is_assignment else None


def work_for(quota: FederatedResourceQuota, cluster: str, hard: ResourceList, name: str) -> Work:
    copy = copy_of(quota)
    spec: Object = {"hard": hard}
    if classes := quota.spec.priority_class_names:
        scope = {"scopeName": "PriorityClass", "operator": "In", "values": classes}
        spec["scopeSelector"] = {"matchExpressions": [scope]}
    metadata = {"namespace": copy.namespace, "name": copy.name}
    manifest = {"apiVersion": RESOURCE_QUOTA.api_version, "kind": copy.kind, "metadata": metadata, "spec": spec}
    return Work(
        metadata=ObjectMeta(
            name=name,
            namespace=names.execution_namespace(cluster),
            labels={NAMESPACE_LABEL: copy.namespace, NAME_LABEL: copy.name},
            finalizers=[wellknown.WORK_FINALIZER],
        ),
        spec=WorkSpec(workload=Workload(manifests=[pack(manifest)])),
    )


def status_of(
    quota: FederatedResourceQuota,
    stored: Mapping[str, Work],
    charged: Mapping[str, int] | None,
    refusal: str,
    now: datetime,
) -> QuotaStatus:
    """`stored` has its Works by cluster. `charged` is None unless the limit is enforced."""
    assigned = assignments_of(quota.spec)
    reports = [
        ClusterQuotaStatus(cluster_name=cluster, hard=_reported(work, "hard"), used=_reported(work, "used"))
        for cluster, work in sorted(stored.items())
        if cluster in assigned and conditions.is_true(work.status.conditions, conditions.APPLIED)
    ]
    used = Counter[str]()
    for report in reports:
        used.update(amounts_of(report.used))
    kept = [each for each in quota.status.conditions if assigned or each.type != ASSIGNED]
    updated = _with_enforced(kept, quota.spec, charged is not None, now)
    if assigned:
        updated = conditions.with_condition(updated, ASSIGNED, *_assigned(assigned, stored, refusal), now)
    return QuotaStatus(
        overall=quota.spec.overall,
        overall_used=quantities_of({**used, **(charged or {})}),
        aggregated_status=reports,
        conditions=updated,
    )


def _reported(work: Work, field: str) -> ResourceList:
    found = next((dig(each.status, field) for each in work.status.manifest_statuses), None)
    return {name: each for name, each in found.items() if isinstance(each, str | int)} if type(found) is dict else {}


def _with_enforced(old: list[Condition], spec: QuotaSpec, enforced: bool, now: datetime) -> list[Condition]:
    if not enforced:
        state = False, "GateOff", "Nothing enforces overall, as the feature gate FederatedQuotaEnforcement is off."
    elif ignored := sorted(name for name in spec.overall if not charged_as(name)):
        message = f"Only static assignments can limit {', '.join(ignored)}. Not charged either: {_UNCHARGED}."
        state = len(ignored) < len(spec.overall), "SomeResourcesIgnored", message
    else:
        state = True, "Enforced", f"Not charged: {_UNCHARGED}."
    return conditions.with_condition(old, ENFORCED, *state, now)


def _assigned(assigned: Mapping[str, ResourceList], stored: Mapping[str, Work], refusal: str) -> tuple[bool, str, str]:
    if refusal:
        return False, "InvalidAssignments", f"The members keep what they have: {refusal}."
    lacking = [f"{cluster}: {why}" for cluster in sorted(assigned) if (why := _why_unapplied(stored.get(cluster)))]
    if not lacking:
        return True, "Applied", "Each member has its ResourceQuota."
    reason = PENDING if all(each.endswith(_UNANSWERED) for each in lacking) else "NotApplied"
    return False, reason, first_few(lacking, _LISTED, "; ")


def _why_unapplied(work: Work | None) -> str:
    if work is None:
        return "it is not in the fleet"
    outcome, applied = works.outcome(work, work.status), conditions.find(work.status.conditions, conditions.APPLIED)
    if outcome is works.Outcome.FAILED and applied:
        return applied.message
    return "" if outcome is works.Outcome.APPLIED else _UNANSWERED
