"""What override policies have changed in a copy, going by its Work."""

from collections.abc import Iterator

from karmadad.api import wellknown
from karmadad.api.meta import Model, read_annotation
from karmadad.api.objects import Ref
from karmadad.api.override import Overriders
from karmadad.api.work import Work


class AppliedOverride(Model, frozen=True, kw_only=True):
    """What one override rule changes in one cluster's copy."""

    cluster: str
    policy: str
    changes: list[str]


def applied_overrides(cluster: str, work: Work, template: Ref) -> Iterator[AppliedOverride]:
    annotations = work.metadata.annotations
    for key, prefix in (
        (wellknown.APPLIED_CLUSTER_OVERRIDES, "ClusterOverridePolicy "),
        (wellknown.APPLIED_OVERRIDES, f"OverridePolicy {template.namespace}/"),
    ):
        for rule in read_annotation(annotations, key, list[_AppliedRule]) or ():
            yield AppliedOverride(cluster=cluster, policy=prefix + rule.policy_name, changes=_changes(rule.overriders))


class _AppliedRule(Model, frozen=True, kw_only=True):
    """An entry in a Work's annotation of applied overrides."""

    policy_name: str
    overriders: Overriders


def _changes(overriders: Overriders) -> list[str]:
    """What each overrider touches, and never its value, which may be a secret."""
    return [
        *(f"{each.operator} image {each.component.lower()}" for each in overriders.image_overrider),
        *(f"{each.operator} command of {each.container_name}" for each in overriders.command_overrider),
        *(f"{each.operator} args of {each.container_name}" for each in overriders.args_overrider),
        *(f"{each.operator} label {key}" for each in overriders.labels_overrider for key in each.value),
        *(f"{each.operator} annotation {key}" for each in overriders.annotations_overrider for key in each.value),
        *(f"edit {each.field_path}" for each in overriders.field_overrider),
        *(f"{each.operator} {each.path}" for each in overriders.plaintext),
    ]
