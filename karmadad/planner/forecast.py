"""Runs the planner ahead to where the daemon would come to rest, if every copy that it sends became healthy."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.objects import Object, Ref
from karmadad.api.policy import PropagationPolicy
from karmadad.api.work import WorkStatus
from karmadad.core import bindings, member_autoscaling, works
from karmadad.core.apply.ownership import NAMESPACE
from karmadad.core.clusters import unready_reason
from karmadad.core.matching import dependencies
from karmadad.core.quota.grants import QUOTA_EXCEEDED
from karmadad.core.rollout.progress import read_progress
from karmadad.core.services.membership import membership
from karmadad.core.status import CopyState
from karmadad.core.works import Outcome
from karmadad.planner.claims import Claimed, Needs
from karmadad.planner.copies import CopyPlan
from karmadad.planner.inputs import Delivery
from karmadad.planner.plan import BindingPlan
from karmadad.planner.snapshot import FleetSnapshot


class Forecast(NamedTuple):
    """Where one template ends up."""

    plan: BindingPlan  # its binding no longer names the clusters whose copies would be removed
    copies: dict[str, CopyPlan]  # by cluster, those included


async def forecast(
    fleet: FleetSnapshot, claims: Mapping[Ref, Claimed], stored: Mapping[Ref, Binding]
) -> dict[Ref, Forecast]:
    """A forecast for each template that has a binding, or would get one."""
    for binding in stored.values():
        fleet.add_placement(binding.spec)
    fleet.templates = {ref: claimed.template for ref, claimed in claims.items()}
    autoscalers = {ref: member_autoscaling.target_of(binding) for ref, binding in stored.items()}
    autoscalers |= {ref: member_autoscaling.target_in(each.template) for ref, each in claims.items() if each.active}
    fleet.member_autoscalers = member_autoscaling.by_target(autoscalers.items())

    def may_be_parent(ref: Ref) -> bool:
        policy = claims[ref].policy
        return bool(policy and policy.spec.propagate_deps) or (ref in stored and stored[ref].spec.propagate_deps)

    def is_following(parent: Binding) -> bool:
        claimed = claims.get(parent.spec.resource.ref)
        return bool(claimed and claimed.policy) and wellknown.HELD not in parent.metadata.annotations

    results: dict[Ref, Forecast] = {}
    restarting: dict[Ref, tuple[BindingPlan, Needs]] = {}
    refused: dict[Ref, Needs] = {}
    # Workloads go first, since their dependencies follow them.
    for is_parent in (True, False):
        parents = _by_dependency({**stored, **{ref: each.plan.binding for ref, each in results.items()}}.values())
        for ref in (ref for ref in claims if may_be_parent(ref) == is_parent):
            template, skips = claims[ref].template, fleet.config.skips
            if ref.group_kind == NAMESPACE:
                needs = Needs.of_namespace(template, fleet.clusters.values(), skips)
            else:
                candidates = (parents.get(ref, {}) | parents.get(ref._replace(name=""), {})).values()
                needing = [p for p in candidates if dependencies.needed_on(p, template) and not skips.object(template)]
                needs = Needs.of_parents(template, needing, is_following).with_stored_sharing(stored.get(ref))
            if shared := fleet.shared_services.get(ref):
                needs = needs.with_sharing(template, membership(shared.spec, fleet.clusters.values()), skips)
            if ref in stored or claims[ref].active or needs.required_by:
                plan = await _through_stages(fleet, claims[ref], needs, stored.get(ref))
                if plan.scheduled and plan.scheduled.reason == QUOTA_EXCEEDED:
                    refused[ref] = needs
                if plan.binding.spec.restart_on_dependency_change:
                    restarting[ref] = dataclasses.replace(plan), needs
                results[ref] = await _delivered(fleet, plan, template, needs, stored.get(ref))
    # What was planned after a workload that a quota refused may have made room for it.
    for ref, needs in refused.items():
        plan = await _through_stages(fleet, claims[ref], needs, stored.get(ref))
        if ref in restarting:
            restarting[ref] = dataclasses.replace(plan), needs
        results[ref] = await _delivered(fleet, plan, claims[ref].template, needs, stored.get(ref))
    # A restart follows the dependencies in turn.
    for ref, (plan, needs) in restarting.items():
        results[ref] = await _delivered(fleet, plan, claims[ref].template, needs, stored.get(ref))
    return results


def _by_dependency(parents: Iterable[Binding]) -> dict[Ref, dict[Ref, Binding]]:
    """The parents of each dependency. Those that select by label are under a key with no name."""
    found: dict[Ref, dict[Ref, Binding]] = {}
    for parent in parents:
        for dependency in dependencies.dependencies_of(parent):
            found.setdefault(dependencies.ref_of(dependency), {})[parent.spec.resource.ref] = parent
    return found


async def _through_stages(fleet: FleetSnapshot, claimed: Claimed, needs: Needs, stored: Binding | None) -> BindingPlan:
    """Plans again for as long as a rollout advances. It stops at an approval, or a cluster that cannot be updated."""
    claimed = claimed._replace(policy=claimed.policy and without_soaking(claimed.policy))
    while True:
        plan = await fleet.planner.plan_binding(claimed, needs, stored)
        before = read_progress(stored.metadata.annotations) if stored else None
        has_shrunk = plan.over_quota and plan.moved  # which may have made room for its larger pods
        if read_progress(plan.binding.metadata.annotations) == before and not has_shrunk:
            return plan
        stored = plan.binding


def without_soaking(policy: PropagationPolicy) -> PropagationPolicy:
    if (rollout := policy.spec.rollout) is None:
        return policy
    stages = [replace(stage, soak_seconds=0) for stage in rollout.stages]
    return replace(policy, spec=replace(policy.spec, rollout=replace(rollout, stages=stages)))


async def _delivered(
    fleet: FleetSnapshot, plan: BindingPlan, template: Object, needs: Needs, stored: Binding | None
) -> Forecast:
    """Plans each copy, and then takes off the binding what the daemon would once the members had confirmed them."""
    planner, spec, previous = fleet.copy_planner, plan.binding.spec, fleet.works(plan.binding)
    copies = {
        cluster: await planner.plan_copy(
            plan, template, cluster, previous.get(cluster), required=cluster in needs.following
        )
        for cluster in bindings.targets(spec)
    }
    states = fleet.states[spec.resource.ref] = {}
    for cluster, copy in copies.items():
        outcome = Outcome.APPLIED if copy.work else Outcome.PENDING
        if copy.work and bindings.is_suspended(spec, cluster):
            outcome = works.outcome(copy.work, previous[cluster].status) if cluster in previous else Outcome.PENDING
            outcome = Outcome.WITHHELD if outcome is Outcome.PENDING else outcome
        problem = copy.held if copy.is_problem else ""
        states[cluster] = CopyState(cluster, outcome, WorkStatus(), problem, unready_reason(fleet.cluster(cluster)))
        fleet.deliveries[spec.resource.ref, cluster] = Delivery(copy.work, Outcome.WITHHELD if copy.held else outcome)
    all_applied = all(state.applied for state in states.values())

    if all_applied and plan.scheduled and plan.scheduled.is_placed:  # the evictions that this plan began would end
        earlier = replace(spec, graceful_eviction_tasks=stored.spec.graceful_eviction_tasks if stored else [])
        spec = bindings.with_departures(earlier, bindings.footprint(spec), fleet.clock.now())
    binding = replace(plan.binding, spec=spec)
    for cluster in bindings.footprint(spec).difference(copies):
        if departure := planner.plan_departure(binding, cluster, previous.get(cluster)):
            copies[cluster] = departure
    spec = replace(spec, departures=[each for each in spec.departures if not copies[each.cluster].remove])
    plan.binding = replace(binding, spec=spec)

    if plan.needed is not None and all_applied and not (spec.departures or spec.graceful_eviction_tasks):
        plan.binding = dependencies.with_listed(plan.binding, plan.needed)
    return Forecast(plan, copies)
