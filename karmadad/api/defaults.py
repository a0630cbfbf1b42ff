"""The defaults that depend on other fields. A schema cannot express them, so they are filled in on reading."""

from typing import TypeVar

from msgspec.structs import replace

from karmadad.api.override import OverridePolicy
from karmadad.api.placement import Placement, SpreadConstraint
from karmadad.api.policy import Failover, PropagationPolicy, ResourceSelector

GRACE_PERIOD_SECONDS = 600

_SERVICE_IMPORT = ("multicluster.x-k8s.io/v1alpha1", "ServiceImport")

P = TypeVar("P", PropagationPolicy, OverridePolicy)


def with_defaults(policy: P) -> P:
    """The policy as Karmada's admission webhook would have stored it."""
    selectors = [_in_namespace(selector, policy.metadata.namespace) for selector in policy.spec.resource_selectors]
    if isinstance(policy, OverridePolicy):
        return replace(policy, spec=replace(policy.spec, resource_selectors=selectors))
    spec = policy.spec
    imports_service = any((selector.api_version, selector.kind) == _SERVICE_IMPORT for selector in selectors)
    spec = replace(
        spec,
        resource_selectors=selectors,
        propagate_deps=spec.propagate_deps or imports_service,
        placement=_placement(spec.placement or Placement()),
        failover=_failover(spec.failover) if spec.failover else None,
    )
    return replace(policy, spec=spec)


def _in_namespace(selector: ResourceSelector, namespace: str) -> ResourceSelector:
    return selector if selector.namespace else replace(selector, namespace=namespace)


def _placement(placement: Placement) -> Placement:
    scheduling = placement.replica_scheduling
    if scheduling and scheduling.replica_scheduling_type == "Divided" and not scheduling.replica_division_preference:
        scheduling = replace(scheduling, replica_division_preference="Weighted")
    constraints = [_spread(constraint) for constraint in placement.spread_constraints]
    return replace(placement, replica_scheduling=scheduling, spread_constraints=constraints)


def _spread(constraint: SpreadConstraint) -> SpreadConstraint:
    if not constraint.spread_by_field and not constraint.spread_by_label:
        constraint = replace(constraint, spread_by_field="cluster")
    return replace(constraint, min_groups=constraint.min_groups or 1)


def _failover(failover: Failover) -> Failover:
    application = failover.application
    if application and application.purge_mode == "Gracefully" and application.grace_period_seconds is None:
        return replace(failover, application=replace(application, grace_period_seconds=GRACE_PERIOD_SECONDS))
    return failover
