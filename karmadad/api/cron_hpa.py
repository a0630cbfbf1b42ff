"""Scaling by the calendar: of a template, or of a FederatedHPA's bounds."""

from datetime import datetime
from typing import Annotated

from karmadad.api.constraints import NOT_NEGATIVE, Constraints, cel, keyed_by, under, unique
from karmadad.api.federated_hpa import FEDERATED_HPA, TARGET_REFERENCE, CrossVersionObjectReference
from karmadad.api.kinds import READ, Kind, PrinterColumn, Verbs
from karmadad.api.meta import Condition, Model, ObjectMeta
from karmadad.api.objects import Ref, Resource

EFFECTIVE = "Effective"


class CronRule(Model, frozen=True, kw_only=True):
    """When to scale, and to what."""

    name: Annotated[str, "Its name, unique among the rules."]
    schedule: Annotated[str, "Five cron fields, or one of @yearly, @monthly, @weekly, @daily and @hourly."]
    time_zone: Annotated[str, "An IANA name such as Europe/Paris. The default is the daemon's own zone."] = ""
    target_replicas: Annotated[int | None, "For a workload, the replicas to set."] = None
    target_min_replicas: Annotated[int | None, "For a FederatedHPA, the minReplicas to set."] = None
    target_max_replicas: Annotated[int | None, "For a FederatedHPA, the maxReplicas to set."] = None
    suspend: Annotated[bool, "Keeps it from firing."] = False
    successful_history_limit: Annotated[int, "How many successes the status keeps."] = 3
    failed_history_limit: Annotated[int, "How many failures the status keeps."] = 3


class CronSpec(Model, frozen=True, kw_only=True):
    """What to scale, and when."""

    scale_target_ref: Annotated[CrossVersionObjectReference, "A template, or a FederatedHPA."]
    rules: Annotated[list[CronRule], "Of those that fire in the same minute, the last wins."]


class SuccessfulExecution(Model, frozen=True, kw_only=True):
    """A firing that left the target as the rule asks."""

    schedule_time: Annotated[datetime, "When it was due."]
    execution_time: Annotated[datetime, "When it ran."]
    applied_replicas: Annotated[int | None, "The rule's targetReplicas."] = None
    applied_min_replicas: Annotated[int | None, "The rule's targetMinReplicas."] = None
    applied_max_replicas: Annotated[int | None, "The rule's targetMaxReplicas."] = None


class FailedExecution(Model, frozen=True, kw_only=True):
    """A firing that could not change the target."""

    schedule_time: Annotated[datetime, "When it was due."]
    execution_time: Annotated[datetime, "When it first failed in this way."]
    message: Annotated[str, "Why."]


class ExecutionHistory(Model, frozen=True, kw_only=True):
    """What one rule has done, the latest first."""

    rule_name: Annotated[str, "The rule's name."]
    next_execution_time: Annotated[datetime | None, "When it is due. It stays until that firing has succeeded."] = None
    successful_executions: Annotated[list[SuccessfulExecution], "The firings that succeeded."] = []
    failed_executions: Annotated[list[FailedExecution], "The firings that failed."] = []
    digest: Annotated[str, "A hash of the schedule, zone and target that it is due by. karmadad's own field."] = ""


class CronStatus(Model, frozen=True, kw_only=True):
    """What the rules have done."""

    execution_histories: Annotated[list[ExecutionHistory], "One for each rule."] = []
    conditions: Annotated[list[Condition], "Effective. karmadad's own field."] = []


class CronFederatedHPA(Model, frozen=True, kw_only=True):
    """Sets a template's replicas, or a FederatedHPA's bounds, at the times that its rules give."""

    metadata: ObjectMeta = ObjectMeta()
    spec: CronSpec
    status: CronStatus = CronStatus()

    @property
    def target(self) -> Ref:
        return self.spec.scale_target_ref.ref(self.metadata.namespace)

    @property
    def sets_bounds(self) -> bool:
        return self.target.group_kind == FEDERATED_HPA.group_kind


_IS_OURS = f"(has(self.scaleTargetRef.apiVersion) && self.scaleTargetRef.apiVersion == '{FEDERATED_HPA.api_version}')"
_FIELD = "[-0-9A-Za-z*?,/#]+"
_CONSTRAINTS: Constraints = {
    **under("spec.scaleTargetRef", TARGET_REFERENCE),
    "spec": cel(
        (
            f"a target in {FEDERATED_HPA.api_version} must be a FederatedHPA",
            f"!{_IS_OURS} || self.scaleTargetRef.kind == 'FederatedHPA'",
        ),
        (
            "each rule for a FederatedHPA needs targetMinReplicas or targetMaxReplicas",
            f"!{_IS_OURS} || self.rules.all(r, has(r.targetMinReplicas) || has(r.targetMaxReplicas))",
        ),
        ("each rule for a workload needs targetReplicas", f"{_IS_OURS} || self.rules.all(r, has(r.targetReplicas))"),
    ),
    "spec.rules": {"maxItems": 200, **cel(unique("name"))},
    "spec.rules[]": cel(
        (
            "targetMinReplicas must not be above targetMaxReplicas",
            "!has(self.targetMinReplicas) || !has(self.targetMaxReplicas)"
            " || self.targetMinReplicas <= self.targetMaxReplicas",
        )
    ),
    "spec.rules[].name": {"minLength": 1, "maxLength": 32},
    "spec.rules[].schedule": {
        "maxLength": 512,
        "pattern": rf"^\s*(@(yearly|annually|monthly|weekly|daily|midnight|hourly)|({_FIELD}\s+){{4}}{_FIELD})\s*$",
    },
    "spec.rules[].timeZone": {"maxLength": 64, "pattern": "^[-+_/0-9A-Za-z]*$"},
    "spec.rules[].targetReplicas": NOT_NEGATIVE,
    "spec.rules[].targetMinReplicas": NOT_NEGATIVE,
    "spec.rules[].targetMaxReplicas": {"minimum": 1},
    "spec.rules[].suspend": {"default": False},
    "spec.rules[].successfulHistoryLimit": {"minimum": 1, "maximum": 32},
    "spec.rules[].failedHistoryLimit": {"minimum": 0, "maximum": 32},
    "status.conditions": keyed_by("type"),
}

CRON_FEDERATED_HPA = Resource(
    "autoscaling.karmada.io", "v1alpha1", "CronFederatedHPA", "cronfederatedhpas", namespaced=True
)

KINDS = [
    Kind(
        CRON_FEDERATED_HPA,
        CronFederatedHPA,
        _CONSTRAINTS,
        short_name="cronfhpa",
        columns=[
            PrinterColumn("Reference-Kind", ".spec.scaleTargetRef.kind"),
            PrinterColumn("Reference-Name", ".spec.scaleTargetRef.name"),
        ],
        daemon=Verbs(READ, on_status=["update"]),
        needed_for="CronFederatedHPAs",
    )
]
