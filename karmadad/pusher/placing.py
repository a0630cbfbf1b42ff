"""Runs the planner for a push, whose inventories stand in for the host's bindings."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from karmadad.api import conditions, names
from karmadad.api.binding import Binding, Dependency, RequiredBy
from karmadad.api.meta import Condition
from karmadad.api.objects import Object, Ref, Resource, with_value
from karmadad.api.placement import ClusterAffinity, Placement
from karmadad.api.policy import PropagationPolicy, PropagationSpec
from karmadad.api.work import Work
from karmadad.core import bindings, completion
from karmadad.core.apply.ownership import DEFINITION, NAMESPACE
from karmadad.core.clusters import api_enablements
from karmadad.core.matching import dependencies, precedence
from karmadad.core.matching.claims import Claim, is_lazy
from karmadad.core.member_autoscaling import by_target, target_in
from karmadad.core.render.pruning import prune
from karmadad.core.scheduling.attempt import needs_room
from karmadad.core.scheduling.filters import tier_of
from karmadad.core.scheduling.request import Request
from karmadad.core.scheduling.schedule import settled
from karmadad.interpret.hooks import Operation
from karmadad.planner.claims import Claimed, Needs, choose_policy
from karmadad.planner.plan import BindingPlan
from karmadad.planner.snapshot import FleetSnapshot
from karmadad.pusher.bundle import ALWAYS_SKIPPED, Bundle, defined_by
from karmadad.pusher.options import Options
from karmadad.pusher.reach import obstacle
from karmadad.pusher.results import PlannedCopy, PushError
from karmadad.pusher.session import PushSession
from karmadad.pusher.steps import step_of
from karmadad.util.text import suggestion

_AWAY = "the member is unreachable; the next push catches it up"


class Placed(NamedTuple):
    """A template with its binding."""

    template: Object
    binding: Binding
    graceful: bool = False  # karmadad decided a move, and no user asked for it


class Placer:
    """Plans the templates of one push. It collects `problems`, so that a run can report all of them at once."""

    def __init__(self, session: PushSession, bundle: Bundle, previous: Mapping[Ref, Binding], options: Options) -> None:
        self.placed: dict[Ref, Placed] = {}
        self.problems: list[str] = []
        self._session = session
        self._bundle = bundle
        self._previous = previous
        self._options = options
        self._finished: set[Ref] = set()  # jobs that have ended, and so stay where they ran
        self._named: dict[Ref, list[Dependency]] = {}  # what each workload's template needs, before overrides
        self._measured = False
        self._eligible: dict[Ref, list[str]] = {}  # the unreachable members that each template's policy allows
        self._fleet = FleetSnapshot(
            session.clusters(),
            session.config,
            session.interpreters.chain,
            session.plugins.strategies,
            bundle.overrides,
            {name: member.capacity for name, member in session.members.items()},
            before_scheduling=self._before_scheduling,
            selection=session.plugins.selection,
        )

    async def place_all(self) -> None:
        """Fills `placed` with the bundle's templates, and with the namespaces that those are in."""
        session, bundle, options = self._session, self._bundle, self._options
        templates = bundle.templates = {ref: _with_uid(prune(obj), session) for ref, obj in bundle.templates.items()}
        self._finished = await _finished_jobs(session, templates)
        fallback = _fallback(session, options.clusters)
        chosen = {ref: self._policy_of(template) for ref, template in templates.items()}
        bundle.warnings += () if options.delete else _policy_warnings(bundle)

        self._fleet.member_autoscalers = by_target((ref, target_in(obj)) for ref, obj in templates.items())

        # CRDs are placed first, as they decide which members can take their objects.
        await self._place({ref: policy or fallback for ref, policy in chosen.items() if ref.group_kind == DEFINITION})
        for template, binding, _ in self.placed.values():
            for name in self._fleet.clusters.keys() & bindings.targets(binding.spec):
                self._serve(name, defined_by(template))
        await self._place({ref: policy for ref, policy in chosen.items() if ref not in self.placed})
        self._add_dependencies()

        rest = [ref for ref in templates if ref not in self.placed and ref.group_kind != NAMESPACE]
        if fallback:
            await self._place(dict.fromkeys(rest, fallback))
        else:
            self.problems += [_unselected(bundle, templates[ref]) for ref in rest]
        if not (options.delete or session.namespace):
            self._add_namespaces()
        if session.unreachable:
            self._postpone()

    async def render(self, placed: Placed, cluster: str) -> Work | None:
        plan = BindingPlan(placed.binding)
        copy = await self._fleet.copy_planner.plan_copy(plan, placed.template, cluster, None, required=True)
        if copy.work is None:
            self.problems.append(f"{self._bundle.about(Ref.of(placed.template))} on {cluster}: {copy.held}")
        return copy.work

    def replicas(self, placed: Placed, cluster: str) -> int | None:
        if not self._fleet.interpreters.handles(placed.template, Operation.REPLICAS):
            return None
        return next((target.replicas for target in placed.binding.spec.clusters if target.name == cluster), None)

    def _postpone(self) -> None:
        """An unreachable member keeps its shares, which a later push delivers."""
        session, clusters = self._session, self._fleet.clusters
        steps = {ref: step_of(placed.template, self._options.rerun) for ref, placed in self.placed.items()}
        listed = {ref for each in session.inventories.values() for ref in each.entries}
        last = max((step.order or 0 for step in steps.values()), default=0)
        for ref, placed in self.placed.items():
            targets, step = bindings.targets(placed.binding.spec), steps[ref]
            self._bundle.postponed += [
                PlannedCopy(ref=ref, member=name, action="skip", replicas=self.replicas(placed, name), reason=_AWAY)
                for name in targets
                if name in session.unreachable
            ]
            is_unknown = step.rerun != "always" and ref not in listed
            problem = obstacle(
                placed.template,
                placed.binding.spec,
                [clusters[name] for name in targets if name in clusters],
                session.unreachable,
                unsure=[name for name in self._eligible.get(ref, ()) if is_unknown and session.ledger.may_hold(name)],
                is_awaited=step.waits and (step.order or 0) < last,
            )
            self.problems += [f"{self._bundle.about(ref)}: {problem}"] if problem else []

    def _policy_of(self, template: Object) -> PropagationPolicy | None:
        allowed = Ref.of(template).namespace in self._options.allow_namespaces
        skips = ALWAYS_SKIPPED if allowed else self._session.config.skips
        return choose_policy(template, self._bundle.policies, skips, None, preemption=False).policy

    async def _place(self, policies: Mapping[Ref, PropagationPolicy | None]) -> None:
        claims = ((self._bundle.templates[ref], policy) for ref, policy in policies.items() if policy)
        asked = [(template, policy, self._stored_binding(template)) for template, policy in claims]
        # Every workload's earlier place is known before any is decided, or the first would not see its peers.
        for template, policy, stored in asked:
            groups = bindings.affinity_groups(policy.spec.placement, template)
            self._fleet.add_placement(replace(stored.spec, workload_affinity_groups=groups))
        for template, policy, stored in asked:
            self.placed[Ref.of(template)] = await self._plan(template, policy, stored)

    def _serve(self, name: str, resources: Iterable[Resource]) -> None:
        """Counts kinds as served by the cluster, because their CRD is on its way there."""
        cluster = self._fleet.clusters[name]
        enablements = [*cluster.status.api_enablements, *api_enablements(resources)]
        self._fleet.update_cluster(replace(cluster, status=replace(cluster.status, api_enablements=enablements)))

    def _add_dependencies(self) -> None:
        """Sends the templates that workloads use after them. What is not among the templates is not ours to send."""
        templates = self._bundle.templates
        parents: dict[Ref, dict[Ref, Binding]] = {}
        for ref, named in self._named.items():
            binding = self.placed[ref].binding
            # One that the overrides replace in every copy goes nowhere, but must not be reported as having no policy.
            for need in (*named, *dependencies.dependencies_of(binding)):
                for found in [dependencies.ref_of(need)] if need.name else templates:
                    if found in templates and dependencies.selects(need, templates[found]):
                        parents.setdefault(found, {})[ref] = binding
        for ref, needing in parents.items():
            entries = (dependencies.required_by(parent, templates[ref]) for parent in needing.values())
            self._require(templates[ref], entries, list(needing.values()))

    def _add_namespaces(self) -> None:
        """A namespace goes wherever anything in it does. One in the input with no policy also goes to every member."""
        session, templates = self._session, self._bundle.templates
        needed: dict[Ref, set[str]] = {ref: set() for ref in templates if ref.group_kind == NAMESPACE}
        for ref in needed:
            if ref not in self.placed and session.config.skips.follows_automatically(templates[ref]):
                needed[ref].update(self._options.clusters or self._fleet.clusters)
        for ref, (_, binding, _) in self.placed.items():
            if ref.namespace:
                needed.setdefault(Ref(*NAMESPACE, "", ref.namespace), set()).update(bindings.targets(binding.spec))
        for ref, members in needed.items():
            implied = _with_uid({"apiVersion": "v1", "kind": ref.kind, "metadata": {"name": ref.name}}, session)
            if ref in templates or ref.name not in ("default", "kube-system"):
                self._require(templates.get(ref, implied), [dependencies.required_everywhere(members)])

    def _require(self, template: Object, by: Iterable[RequiredBy], parents: Sequence[Binding] = ()) -> None:
        """Sends the template to more clusters than its policy does, if it has one."""
        ref = Ref.of(template)
        if placed := self.placed.get(ref):
            spec = placed.binding.spec
        else:
            placed = Placed(template, bindings.new_binding(template, names.binding_name(ref)))
            spec = dependencies.inherit(placed.binding.spec, parents)
        spec = replace(spec, required_by=[*spec.required_by, *by])
        self.placed[ref] = placed._replace(binding=replace(placed.binding, spec=spec))

    def _stored_binding(self, template: Object) -> Binding:
        """The binding that a host would have from the last push."""
        ref = Ref.of(template)
        new = bindings.new_binding(template, names.binding_name(ref))
        if (old := self._previous.get(ref)) is None:
            return new
        finished = {completion.FINISHED: new.spec.resource.uid} if ref in self._finished else {}
        metadata = replace(new.metadata, annotations=old.metadata.annotations | finished)
        return Binding(metadata=metadata, spec=replace(old.spec, resource=new.spec.resource))

    async def _plan(self, template: Object, policy: PropagationPolicy, stored: Binding) -> Placed:
        # A push stores no revisions and runs the stages itself. It has no PriorityClasses to look up.
        asked = replace(policy.spec, rollout=None, schedule_priority=None, restart_on_dependency_change=False)
        simplified = replace(policy, spec=asked)
        plan = await self._fleet.planner.plan_binding(Claimed(template, simplified, True), Needs([], [], set()), stored)
        ref, problem = Ref.of(template), plan.problem
        if policy.spec.scheduler_name != self._fleet.config.scheduler.name:
            problem = f"its policy {policy.metadata.name} leaves it to another scheduler, {policy.spec.scheduler_name}"
        if problem:
            self.problems.append(f"{self._bundle.about(ref)}: {problem}")
            return Placed(template, stored)
        self._bundle.warnings += [f"{self._bundle.about(ref)}: {note}" for note in plan.notes]
        if plan.named is not None:
            self._named[ref] = plan.named
        # The inventories say which copies are leaving, so the binding need not.
        spec = replace(plan.binding.spec, rollout=policy.spec.rollout, departures=[], graceful_eviction_tasks=[])
        return Placed(template, replace(plan.binding, spec=spec), plan.graceful)

    async def _before_scheduling(self, request: Request) -> None:
        """An unreachable member's room is unknown, so where that counts, it keeps what it has and gets no more."""
        ready = [Condition(type=conditions.READY, status="False" if needs_room(request) else "True")]
        for name in self._session.unreachable:
            cluster = self._fleet.clusters[name]
            self._fleet.update_cluster(replace(cluster, status=replace(cluster.status, conditions=ready)))
            if any(tier_of(group, cluster) is not None for group in request.groups):
                self._eligible.setdefault(Ref.of(request.template), []).append(name)
        await self._measure(request)

    async def _measure(self, request: Request) -> None:
        """Waits for the members' nodes and pods, if the placement goes by free room."""
        if not needs_room(request) or settled(request, self._fleet.clusters):
            return
        if self._options.namespaced:
            why = "its placement goes by free room, which --namespaced cannot measure; use static weights"
            raise PushError([f"{self._bundle.about(Ref.of(request.template))}: {why}"])
        for name, capacity in () if self._measured else self._fleet.capacities.items():
            with anyio.move_on_after(self._fleet.config.timers.request_timeout):
                await capacity.synced.wait()
            if not capacity.synced.is_set():
                cause = capacity.nodes.error or capacity.pods.error or "no answer"
                raise PushError([f"{name}: a placement goes by free room, and nodes and pods cannot be read: {cause}"])
            cluster = self._fleet.clusters[name]
            status = replace(
                cluster.status, node_summary=capacity.node_summary(), resource_summary=capacity.resource_summary()
            )
            self._fleet.update_cluster(replace(cluster, status=status))
        self._measured = True
        for capacity in self._fleet.capacities.values() if request.strategy == "LeastUtilized" else ():
            capacity.usage.ask()
            await capacity.usage.first_poll()


async def _finished_jobs(session: PushSession, templates: Mapping[Ref, Object]) -> set[Ref]:
    """Those that a new placement would run again. A Job is not among them, as its shares are fixed from the start."""
    jobs = {ref for ref, obj in templates.items() if completion.runs_to_completion(obj) and not bindings.runs_once(ref)}
    finished: set[Ref] = set()
    for name, inventory in session.inventories.items():
        member = session.members[name]
        for ref in (jobs & inventory.entries.keys()) - finished:
            resource = member.discovery.resource(templates[ref]["apiVersion"], ref.kind)
            live = await member.executor.objects.get(resource, ref) if resource else None
            if completion.ending_of(templates[ref], live.get("status")) if live else inventory.entries[ref].ran:
                finished.add(ref)
    return finished


def _with_uid(template: Object, session: PushSession) -> Object:
    """Ties in a division are broken by the UID, so it has to be the same in every run."""
    return with_value(template, ("metadata", "uid"), names.derived_id(session.fleet, *Ref.of(template)))


def _fallback(session: PushSession, clusters: Collection[str]) -> PropagationPolicy | None:
    members = [member.name for member in session.config.members]
    if unknown := [name for name in clusters if name not in members]:
        raise PushError(f"{name} is not a member; {suggestion(name, members)}" for name in unknown)
    if not clusters:
        return None
    placement = Placement(cluster_affinity=ClusterAffinity(cluster_names=sorted(clusters)))
    scheduler = session.config.scheduler.name
    return PropagationPolicy(spec=PropagationSpec(resource_selectors=[], placement=placement, scheduler_name=scheduler))


def _unselected(bundle: Bundle, template: Object) -> str:
    misses = (
        f"{Claim.by(each)} is close, but {why}"
        for each in bundle.policies
        if (why := precedence.explain(each, template))
    )
    hint = next(misses, "add one, or pass --all-clusters or --cluster")
    return f"{bundle.about(Ref.of(template))}: no policy selects it; {hint}"


def _policy_warnings(bundle: Bundle) -> Iterator[str]:
    used = {Claim.by(match.policy) for obj in bundle.templates.values() for match in bundle.policies.matching(obj)}
    for policy in bundle.policies:
        if Claim.by(policy) not in used:
            yield f"{Claim.by(policy)} selects nothing in the input"
        if policy.spec.failover:
            yield f"{Claim.by(policy)}: failover needs the daemon, and has no effect on a push"
        if policy.spec.rollout and policy.spec.rollout.on_failure == "Rollback":
            yield f"{Claim.by(policy)}: a push stops at a failed stage; to roll back, push the earlier files"
        if policy.spec.rollout and policy.spec.rollout.scope == "Policy":
            yield f"{Claim.by(policy)}: a push stages each object alone, as rollout.scope: Policy needs the daemon"
        if policy.spec.restart_on_dependency_change:
            yield f"{Claim.by(policy)}: restartOnDependencyChange needs the daemon, and has no effect on a push"
        if is_lazy(policy):
            yield f"{Claim.by(policy)}: a push applies a policy at once, even if it is Lazy"
