"""The report of `status`, indexed by application and by object, with all its problems in one list. Pure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from karmadad.api.binding import Binding
from karmadad.api.federated_hpa import FEDERATED_HPA
from karmadad.api.objects import Ref
from karmadad.api.policy import PropagationPolicy
from karmadad.core.deletions import held_on
from karmadad.query.applications import ApplicationState, PolicyName, policies_of
from karmadad.query.autoscalers import AutoscalerState
from karmadad.query.causes import shortfall
from karmadad.query.health import BoundObject, Grade, grade_of
from karmadad.query.quotas import QuotaState
from karmadad.query.schedules import ScheduleState
from karmadad.query.services import SharedServiceState
from karmadad.query.stages import RolloutPosition, positions_of
from karmadad.query.status import FleetReport
from karmadad.query.workloads import HEALTHY, CopyReport, WorkloadState


class Application(NamedTuple):
    """A policy with all that it holds, and what that needs."""

    state: ApplicationState
    objects: list[BoundObject]
    grade: Grade

    @property
    def name(self) -> PolicyName:
        return self.state.policy

    def in_order(self) -> list[BoundObject]:
        """The objects that matter most come first: those in trouble, then those with replicas."""
        return sorted(
            self.objects,
            key=lambda each: (-each.grade, not each.binding.spec.replicas, each.state.kind, each.state.name),
        )


class FleetProblem(NamedTuple):
    """Something that needs attention, and where to look for more."""

    grade: Grade
    topic: Literal["member", "placement", "rollout", "copies", "other"]
    subject: str
    about: str  # which part of the subject, or what kind of thing it is
    cause: str
    policy: PolicyName | None = None
    ref: Ref | None = None
    namespace: str = ""


@dataclass
class FleetOverview:
    """The fleet at one moment. Each index is built when it is first used."""

    report: FleetReport
    bound: Sequence[Binding]
    state_of: Callable[[Binding], WorkloadState]
    stored_policies: Sequence[PropagationPolicy]
    autoscalers: list[AutoscalerState]
    schedules: list[ScheduleState]
    quotas: list[QuotaState]
    services: list[SharedServiceState]

    @cached_property
    def objects(self) -> dict[Ref, BoundObject]:
        return {
            binding.spec.resource.ref: BoundObject(binding, self.state_of(binding), policies)
            for binding, policies in zip(self.bound, policies_of(self.bound), strict=True)
        }

    @cached_property
    def policies(self) -> dict[PolicyName, PropagationPolicy]:
        return {PolicyName(namespace=p.metadata.namespace, name=p.metadata.name): p for p in self.stored_policies}

    @cached_property
    def applications(self) -> dict[PolicyName, Application]:
        """The worst come first, and policies that hold nothing come last."""
        groups: dict[PolicyName, list[BoundObject]] = {}
        for each in self.objects.values():
            for policy in each.policies:
                groups.setdefault(policy, []).append(each)
        found = [self._application(state, groups[state.policy]) for state in self.report.applications]
        found.sort(key=lambda each: -each.grade)
        found += [Application(_idle(name), [], Grade.HEALTHY) for name in sorted(self.policies.keys() - groups.keys())]
        return {each.name: each for each in found}

    def _application(self, state: ApplicationState, objects: list[BoundObject]) -> Application:
        grades = [each.grade for each in objects] if state.need_attention else []
        if state.rollout:
            grades += [each.grade for each in positions_of(self.policies.get(state.policy), objects)]
        return Application(state, objects, max(grades, default=Grade.HEALTHY))

    def rollouts_of(self, application: Application) -> list[RolloutPosition]:
        return positions_of(self.policies.get(application.name), application.objects)

    @cached_property
    def rollouts(self) -> list[tuple[Application, RolloutPosition]]:
        """The worst come first."""
        staged = (each for each in self.applications.values() if each.state.rollout)
        found = [(each, position) for each in staged for position in self.rollouts_of(each)]
        return sorted(found, key=lambda each: -each[1].grade)

    def scaled_by(self, cron: ScheduleState) -> Ref | None:
        """The template that it scales, directly or through a FederatedHPA's bounds. None if none is known."""
        return self._scale_targets.get((cron.target_kind, cron.namespace, cron.target_name))

    @cached_property
    def _scale_targets(self) -> dict[tuple[str, str, str], Ref]:
        bounded = {(FEDERATED_HPA.kind, hpa.namespace, hpa.name): hpa.target for hpa in self.autoscalers}
        return {(ref.kind, ref.namespace, ref.name): ref for ref in self.objects} | bounded

    @cached_property
    def held(self) -> int:
        """How many templates' removals the deletion guard holds. A tenant can tell this, but cannot read the hold."""
        return sum(bool(held_on(each)) for each in self.bound)

    @cached_property
    def problems(self) -> list[FleetProblem]:
        """The worst come first. An application has one, however many of its objects are in trouble."""
        return sorted(self._problems(), key=lambda each: -each.grade)

    def _problems(self) -> Iterator[FleetProblem]:
        for member in self.report.members or ():
            if not member.ready:
                cause = "; ".join(member.notes) or "it has no status yet"
                yield FleetProblem(Grade.FAILING, "member", member.name, "Member", cause)
        yield from (self._worst_of(each) for each in self.applications.values() if each.grade)
        loose = {(each.kind, each.namespace, each.name) for each in self.report.need_attention if not each.policies}
        yield from (_problem_of(each, None) for ref, each in self.objects.items() if loose and ref[1:] in loose)
        for hpa in self.autoscalers:
            where = hpa.namespace, hpa.name, "FederatedHPA"
            yield from (_other_problem(Grade.UNKNOWN, *where, cause, hpa.target) for cause in hpa.problems[:1])
        for cron in self.schedules:
            where = cron.namespace, cron.name, "CronFederatedHPA"
            yield from (
                _other_problem(Grade.UNKNOWN, *where, cause, self.scaled_by(cron)) for cause in cron.problems[:1]
            )
        for quota in self.quotas:
            where = quota.namespace, quota.name, "FederatedResourceQuota"
            yield from (_other_problem(Grade.FAILING, *where, cause) for cause in quota.problems[:1])
        for service in self.services:
            where = service.namespace, service.name, service.kind
            yield from (_other_problem(Grade.FAILING, *where, cause) for cause in service.problems[:1])

    def _worst_of(self, application: Application) -> FleetProblem:
        name, worst = application.name, application.in_order()[0]
        position = max(self.rollouts_of(application), key=lambda each: each.grade, default=None)
        if position and position.grade >= application.grade and not worst.is_unplaced:
            progress, ref = position.progress, position.ref if isinstance(position.holder, Binding) else None
            about = f"Rollout of revision {progress.target}" if progress.target else "Rollout"
            return FleetProblem(position.grade, "rollout", str(name), about, progress.message, name, ref)
        problem, more = _problem_of(worst, name), application.state.need_attention - 1
        return problem._replace(about=f"{problem.about} and {more} more") if more > 0 else problem


def _idle(name: PolicyName) -> ApplicationState:
    return ApplicationState(
        policy=name, objects=0, need_attention=0, replicas=0, ready_replicas=0, clusters=[], rollout=""
    )


def _other_problem(
    grade: Grade, namespace: str, name: str, kind: str, cause: str, ref: Ref | None = None
) -> FleetProblem:
    """A problem of something that has no binding, and acts on the template `ref` or on its namespace."""
    return FleetProblem(grade, "other", f"{namespace}/{name}", kind, cause, ref=ref, namespace=namespace)


def _problem_of(troubled: BoundObject, policy: PolicyName | None) -> FleetProblem:
    ref, state = troubled.binding.spec.resource.ref, troubled.state
    subject = str(policy or PolicyName(namespace=ref.namespace, name=ref.name))
    problem = FleetProblem(troubled.grade, "copies", subject, f"{ref.kind} {ref.name}", "", policy, ref)
    if troubled.is_unplaced:
        return problem._replace(topic="placement", cause="; ".join(state.problems))
    ailing = sorted((each for each in state.copies if each.state != HEALTHY), key=lambda each: -grade_of(each.state))
    causes = [_cause_of(each) for each in ailing]
    is_on_a_copy = ailing and grade_of(ailing[0].state) >= max(troubled.grade, Grade.UNKNOWN)
    first, *others = [*causes, *state.problems] if is_on_a_copy else [*state.problems, *causes]
    return problem._replace(cause=first + (f" (and {len(others)} more)" if others else ""))


def _cause_of(copy: CopyReport) -> str:
    reason = copy.reason or (shortfall(copy) if copy.state == "Unhealthy" else "")
    return f"{copy.state} on {copy.cluster}" + (f": {reason}" if reason else "")
