"""`why`: asks the planner about one template as the host has it now, and collects the reasons."""

from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from karmadad.api import conditions
from karmadad.api.binding import Binding
from karmadad.api.cluster import CLUSTER
from karmadad.api.meta import Model
from karmadad.api.objects import Object, Ref
from karmadad.api.policy import CLUSTER_PROPAGATION_POLICY, PropagationPolicy
from karmadad.core import bindings, deletions
from karmadad.core.apply import ownership
from karmadad.core.clusters import is_paused
from karmadad.core.failover import failback
from karmadad.core.matching import claims
from karmadad.core.matching.claims import Claim
from karmadad.core.matching.precedence import PolicyIndex
from karmadad.core.quota.grants import is_refused
from karmadad.core.restarts import read_restarts
from karmadad.core.rollout.projection import LACKING_REASON, lacks
from karmadad.core.scheduling.request import Decision, Request
from karmadad.core.services.membership import SHARED
from karmadad.errors import KarmadadError
from karmadad.interpret.chain import Interpreters
from karmadad.planner.claims import choose_policy
from karmadad.planner.placement import explain_division, explain_outcome
from karmadad.planner.plan import BindingPlan
from karmadad.planner.snapshot import FleetSnapshot
from karmadad.query import records, workloads
from karmadad.query.facts import HostFacts, gather_facts, measure_room
from karmadad.query.held_removals import how_to_take_back, namespace_under_hold
from karmadad.query.kinds import Wanted
from karmadad.query.liveness import read_activity
from karmadad.query.overrides import AppliedOverride, applied_overrides
from karmadad.query.scaling import read_scaling, scaling_notes
from karmadad.query.services import read_shared_services
from karmadad.query.session import Session
from karmadad.runtime.clock import Clock


class PolicyResult(Model, frozen=True, kw_only=True):
    """Why a propagation policy holds the template, or does not."""

    policy: str
    result: str  # Won, Lost or NearMiss
    reason: str


class ClusterResult(Model, frozen=True, kw_only=True):
    """Why a cluster has a copy, or has none."""

    cluster: str
    chosen: bool
    replicas: int | None
    room: int | None
    room_from: str  # "nodes" or "summary", where there is room to tell of
    reason: str


class Explanation(Model, frozen=True, kw_only=True):
    """How a template came to be where it is, or why it is nowhere."""

    subject: str
    propagated: bool
    verdict: str
    notes: list[str]
    policies: list[PolicyResult]
    division: str
    clusters: list[ClusterResult]
    overrides: list[AppliedOverride]


async def explain(session: Session, wanted: Wanted, namespace: str = "") -> Explanation:
    """Raises KarmadadError if the template does not exist, unless the deletion guard or a rollout holds its copies."""
    resource, ref = await session.resolve(wanted, namespace)
    template = await session.host.find(resource, ref.namespace, ref.name)
    binding = await records.find_binding(session.host, ref)
    if template is None:
        return await _explain_deleted(session, ref, binding)
    facts = await gather_facts(session, template, binding)
    measured = await measure_room(session, facts)
    autoscalers, schedules, _ = await read_scaling(session, ref.namespace, [], ref)
    fleet = FleetSnapshot(
        dict(facts.clusters),
        facts.config,
        Interpreters(),  # never asked, as the binding already says what the template needs
        session.plugins.strategies,
        selection=session.plugins.selection,
        capacities=measured,
        stored_works={ref: facts.works},
        versions_of=session.discovery.versions,
        autoscaled={each.target: each.name for each in autoscalers},
        explain=True,
    )
    for peer in facts.peers:
        fleet.add_placement(peer.spec)
    skipped = _why_skipped(facts)
    winner, policies = (None, []) if skipped else _policy_results(facts)
    notes = [*_why_stopped(facts), *_obstacles(facts, winner, skipped)]
    notes += [note for each in autoscalers for note in (each.summary, *each.problems, *each.remarks)]
    notes += [note for each in schedules for note in (each.summary, *each.problems)]
    notes += scaling_notes(binding) if binding else []
    notes += [note for each in await read_shared_services(session, about=ref) for note in each.notes]
    if ref.group_kind == ownership.NAMESPACE:
        notes += await namespace_under_hold(session, template, facts.activity)
    elif binding and deletions.held_on(binding):
        notes += await how_to_take_back(session, binding, facts.activity)
    request = None
    if binding and binding.spec.placement is not None:
        request = fleet.scheduling.request(facts.template, binding.spec, binding)
        if CLUSTER not in facts.hidden:
            notes += await _scheduling_notes(fleet, facts.template, binding)
    return Explanation(
        subject=str(Ref.of(facts.template)),
        propagated=bool(binding and bindings.targets(binding.spec)),
        verdict=_placed(binding) if binding else f"is not propagated: {skipped or _why_unbound(facts, winner)}",
        notes=list(dict.fromkeys(notes)),
        policies=policies,
        division=explain_division(request) if request else "",
        clusters=list(_clusters(facts, request, fleet.decisions.get(ref), list(measured))),
        overrides=[each for name in sorted(facts.works) for each in applied_overrides(name, facts.works[name], ref)],
    )


async def _explain_deleted(session: Session, ref: Ref, binding: Binding | None) -> Explanation:
    if binding and binding.is_retained and not deletions.held_on(binding):
        return _explain_retained(ref, binding)
    if binding is None or not (held := deletions.held_on(binding)):
        rest = "its binding is still there, and `karmadad status` shows the copies" if binding else ""
        raise KarmadadError(f"{ref} does not exist on the host; {rest or '`karmadad orphans` lists any copies left'}")
    kept = partial(ClusterResult, chosen=False, replicas=None, room=None, room_from="", reason=deletions.HELD_REASON)
    return Explanation(
        subject=str(ref),
        propagated=False,
        verdict=f"is deleted, but the deletion guard holds its copies on {', '.join(held)}",
        notes=await how_to_take_back(session, binding, await read_activity(session)),
        policies=[],
        division="",
        clusters=[kept(cluster=name) for name in held],
        overrides=[],
    )


def _explain_retained(ref: Ref, binding: Binding) -> Explanation:
    targets = bindings.targets(binding.spec)
    kept = [name for name in targets if not lacks(binding, name)]
    result = partial(ClusterResult, replicas=None, room=None, room_from="")
    return Explanation(
        subject=str(ref),
        propagated=bool(kept),
        verdict=f"is deleted, but a revision of its policy keeps it on {', '.join(kept) or 'no cluster'}",
        notes=workloads.workload_state(binding, None, False).problems,
        policies=[],
        division="",
        clusters=[
            result(cluster=name, chosen=name in kept, reason="its revision has it" if name in kept else LACKING_REASON)
            for name in targets
        ],
        overrides=[],
    )


def _why_skipped(facts: HostFacts) -> str:
    """Nothing, if some policy has asked for the object."""
    skips, template = facts.config.skips, facts.template
    return skips.why(template) if all(skips.object(template, policy) for policy in facts.policies) else ""


def _policy_results(facts: HostFacts) -> tuple[PropagationPolicy | None, list[PolicyResult]]:
    template, claim = facts.template, Claim.on(facts.template)
    if claim and not claim.namespace and CLUSTER_PROPAGATION_POLICY in facts.hidden:
        return None, [PolicyResult(policy=str(claim), result="Won", reason="it holds the claim")]
    index = PolicyIndex[PropagationPolicy]()
    for policy in facts.policies:
        index.add(policy)
    preemption = facts.config.gates.propagation_policy_preemption
    choice = choose_policy(template, index, facts.config.skips, facts.served, preemption=preemption)
    reasons = choice.reasons(template, facts.policies)
    return choice.policy, [
        PolicyResult(policy=str(Claim.by(p)), result=result, reason=why) for p, result, why in reasons
    ]


def _why_unbound(facts: HostFacts, winner: PropagationPolicy | None) -> str:
    template, skips = facts.template, facts.config.skips
    if template["metadata"].get("deletionTimestamp"):
        return "it is being deleted"
    if winner and not claims.is_active(winner, template, None):
        return f"{Claim.by(winner)} is Lazy, and waits for the object's next change"
    is_namespace = Ref.of(template).group_kind == ownership.NAMESPACE
    if winner or (is_namespace and skips.follows_automatically(template)):
        if facts.daemon.state == "Stopped":
            return "the daemon is not running"
        return "it has no binding yet; if that lasts, its events say why"
    if is_namespace:
        return "no policy selects it, and it is one of the namespaces that do not go to members by themselves"
    return "no policy selects it, and no propagated workload needs it"


def _placed(binding: Binding) -> str:
    ready = conditions.find(binding.status.conditions, conditions.READY)
    if targets := bindings.targets(binding.spec):
        return f"is placed on {', '.join(targets)}" + (f"; {ready.message}" if ready else "")
    return "is placed on no cluster"


def _why_stopped(facts: HostFacts) -> Iterator[str]:
    if facts.hidden:
        yield f"this leaves out what you may not read: {', '.join(kind.plural for kind in facts.hidden)}"
    if facts.daemon.state == "Stopped":
        yield f"the daemon is not running; {facts.daemon.message}"
    present = bindings.footprint(facts.binding.spec) if facts.binding else set()
    if facts.activity.paused:
        yield "the fleet is paused, so no member is written to until `karmadad resume`"
    elif paused := [name for name, cluster in facts.clusters.items() if name in present and is_paused(cluster)]:
        yield f"writes to {', '.join(paused)} are paused"


def _obstacles(facts: HostFacts, winner: PropagationPolicy | None, skipped: str) -> Iterator[str]:
    binding = facts.binding
    if binding is None:
        return
    if skipped:
        yield skipped
    if winner and not claims.is_active(winner, facts.template, binding):
        wanted = bindings.with_policy(binding.spec, winner)
        if msgspec.structs.replace(wanted, schedule_priority=binding.spec.schedule_priority) != binding.spec:
            yield f"{Claim.by(winner)} is Lazy, and its present spec waits for the object's next change"
    if binding.spec.restart_on_dependency_change:
        used = {name for work in facts.works.values() for name in read_restarts(work.metadata.annotations).first}
        yield f"its pods restart for new content in {', '.join(sorted(used)) or 'its ConfigMaps and Secrets'}"
    clusters = None if CLUSTER in facts.hidden else facts.clusters
    yield from workloads.workload_state(binding, clusters, facts.activity.paused).all_problems


async def _scheduling_notes(fleet: FleetSnapshot, template: Object, binding: Binding) -> list[str]:
    """Has the planner schedule the binding again, and says what it would do."""
    plan = BindingPlan(binding)
    spec = await fleet.planner.schedule(plan, binding.spec, template, binding)
    notes = [plan.unscheduled] if plan.unscheduled else []
    if plan.moved and not (plan.problem or is_refused(binding)):
        shares = (f"{each.name} ({each.replicas})" if each.replicas else each.name for each in spec.clusters)
        notes.append(f"if it were scheduled now, it would go to {', '.join(shares)}")
    notes += plan.notes
    for cluster, due in failback.returns(binding, fleet.clusters.values()):
        if due > Clock().now():
            notes.append(f"{cluster} has recovered, and a failback to it will be considered at {due:%H:%M:%S} UTC")
    return notes


def _clusters(
    facts: HostFacts, request: Request | None, decision: Decision | None, measured: Sequence[str]
) -> Iterator[ClusterResult]:
    if facts.binding is None:
        return
    spec, targets = facts.binding.spec, bindings.targets(facts.binding.spec)
    outcomes = {outcome.cluster: outcome for outcome in decision.explanation} if decision else {}
    for name in sorted({*outcomes, *targets}):
        outcome, needing = outcomes.get(name), [p.name for p in spec.required_by for c in p.clusters if c.name == name]
        needing = ["its MultiClusterService" if each == SHARED else each for each in needing]
        reasons = [f"needed by {', '.join(needing)}"] if needing else []
        reasons += [LACKING_REASON] if name in targets and lacks(facts.binding, name) else []
        reasons += workloads.remarks(facts.binding, name, facts.clusters.get(name))
        if request and outcome and (name in request.held or not needing):
            reasons.insert(0, explain_outcome(request, facts.clusters[name], outcome))
        room = outcome.room if outcome else None
        yield ClusterResult(
            cluster=name,
            chosen=name in targets,
            replicas=request.held.get(name) if request and request.has_replicas else None,
            room=room,
            room_from="" if room is None else "nodes" if name in measured else "summary",
            reason="; ".join(reasons) or ("its binding names it" if request else "a namespace goes to every member"),
        )
