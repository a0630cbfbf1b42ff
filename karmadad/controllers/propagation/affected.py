"""Which templates need a reconcile when something other than the template or its binding changes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import anyio

from karmadad.api.cluster import Cluster
from karmadad.api.objects import Ref
from karmadad.api.override import OverridePolicy
from karmadad.api.policy import PropagationPolicy
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.interpreters import InterpreterChanges
from karmadad.controllers.caches.member_autoscalers import MemberAutoscalers
from karmadad.controllers.caches.policies import Overrides, PriorityClasses, Propagations
from karmadad.controllers.caches.policy_rollouts import PolicyRollouts
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.members.running import Members
from karmadad.controllers.propagation.dispatch import Requeue
from karmadad.controllers.propagation.gate import RemovalGate
from karmadad.controllers.propagation.prerequisites import Prerequisites
from karmadad.controllers.tracker import CopyTracker
from karmadad.core import clusters
from karmadad.core.apply.ownership import NAMESPACE
from karmadad.core.clusters import reachability_changed
from karmadad.core.matching import precedence
from karmadad.core.matching.claims import Claim
from karmadad.core.render import host_defaults
from karmadad.core.render.versions import versions_on
from karmadad.core.rollout.policy_revisions import policy_name
from karmadad.runtime.controller import Observable, Watch, handled_by, on_change, on_signal
from karmadad.runtime.manager import Manager
from karmadad.runtime.queue import Priority

_Queue = Callable[[Iterable[Ref]], None]

_MANY_MEMBERS = 50  # with fewer, a namespace is quick to plan again
_PAUSE_PER_MEMBER = 0.01  # seconds


@dataclass
class AffectedTemplates:
    """The watches of the propagation controller that reach a template from somewhere else."""

    templates: Templates
    bindings: Bindings
    policies: Propagations
    overrides: Overrides
    priority_classes: PriorityClasses
    requirements: Requirements
    rollouts: PolicyRollouts
    autoscalers: MemberAutoscalers
    clusters: Clusters
    members: Members
    interpreter_changes: InterpreterChanges
    tracker: CopyTracker
    prerequisites: Prerequisites
    gate: RemovalGate
    requeue: Requeue
    manager: Manager

    def __post_init__(self) -> None:
        self._namespaces_due = -math.inf

    def by_inputs(self, changed: _Queue, policy_changed: _Queue) -> Iterable[Watch[Ref]]:
        """What copies are made from. A cache's first list is left out, as the backlog covers it."""

        def on_live_change(
            cache: Observable[Any], keys: Callable[[Any, Any], Iterable[Ref]], queue: _Queue = changed
        ) -> Watch[Ref]:
            def handle(old: Any, new: Any, priority: Priority) -> None:
                if priority is Priority.LIVE:
                    queue(keys(old, new))

            return handled_by(cache.subscribe, handle)

        def needs_changed(dependency: Ref, priority: Priority) -> None:
            if priority is Priority.LIVE:
                self.gate.guard.expect_plan_of_dependency(dependency)
                changed([dependency])

        yield on_live_change(self.policies, self._by_policy, policy_changed)
        yield on_live_change(self.overrides, self._by_override)
        yield on_live_change(self.clusters, self._by_cluster)
        yield on_live_change(self.priority_classes, lambda _old, _new: self.tracker.failing)
        yield handled_by(self.requirements.changed.connect, needs_changed)
        yield handled_by(self.interpreter_changes.connect, lambda kinds: changed(self._by_interpreter(kinds)))
        yield handled_by(self.members.started.connect, lambda member: changed(self.bindings.on_cluster(member.name)))
        yield handled_by(self.autoscalers.changed.connect, lambda key: changed([key]))
        yield handled_by(self.gate.changed.connect, changed)
        yield handled_by(self.rollouts.changed.connect, policy_changed)

    def by_progress(self) -> Iterable[Watch[Ref]]:
        """What a template may be waiting for, and what calls for a repair."""
        tracker = self.tracker
        yield on_signal(tracker.reported, self._if_report_matters)
        yield on_signal(tracker.removed, self._if_waiting)
        yield on_signal(self.requirements.released, self._if_waiting)
        yield on_change(self.clusters, self._waiting_on, when=reachability_changed)
        yield Watch(lambda queue: self.prerequisites.met.connect(queue.add))
        yield on_signal(tracker.work_drifted, lambda key, cluster, _: [key] if self.clusters.is_pull(cluster) else [])
        yield Watch(lambda queue: self.manager.resynced.connect(lambda: queue.spot_check(self.bindings)))

    def _by_policy(self, old: PropagationPolicy | None, new: PropagationPolicy | None) -> Iterable[Ref]:
        if old and new and _policy_inputs(old) == _policy_inputs(new):
            return
        for policy in filter(None, (old, new)):
            yield from self.rollouts.followers(policy_name(policy))  # also its dependencies, and what is deleted
            reached = self.templates.within_reach(policy.spec.resource_selectors, policy.metadata.namespace)
            yield from (Ref.of(template) for template in reached if precedence.selects(policy, template))

    def _by_override(self, old: OverridePolicy | None, new: OverridePolicy | None) -> Iterable[Ref]:
        if old and new and old.spec == new.spec:
            return
        yield from self.tracker.failing  # some may be waiting for this override by name
        for policy in filter(None, (old, new)):
            namespace, selectors = policy.metadata.namespace, policy.spec.resource_selectors
            if selectors:  # labels are not looked at, since an earlier override may have changed them
                yield from filter(self.bindings.get, map(Ref.of, self.templates.within_reach(selectors, namespace)))
            else:
                yield from (key for key in self.bindings if namespace in ("", key.namespace))

    def _by_cluster(self, old: Cluster | None, new: Cluster | None) -> Iterable[Ref]:
        """The scheduler asks by itself for the templates whose placement may change."""
        if (cluster := new or old) is None:
            return ()
        there = self.bindings.on_cluster(cluster.metadata.name)
        if _membership(old) != _membership(new):
            return {*there, *self._namespaces(cluster)}
        if _override_inputs(old) != _override_inputs(new) and len(self.overrides.index):
            return there
        if old and new and old.status.api_enablements != new.status.api_enablements:
            kinds = {key.group_kind for key in there}
            changed = {kind for kind in kinds if versions_on(old, kind) != versions_on(new, kind)}
            return [key for key in there if key.group_kind in changed]
        return ()

    def _namespaces(self, changed: Cluster) -> Iterable[Ref]:
        """Each names every member. So while members join a large fleet, it is planned only now and then."""
        keys, now = map(Ref.of, self.templates.of_kind(NAMESPACE)), anyio.current_time()
        members = len(self.clusters.informer)
        if members < _MANY_MEMBERS or changed.metadata.deletion_timestamp or now >= self._namespaces_due:
            self._namespaces_due = now + members * _PAUSE_PER_MEMBER
            return keys
        for key in keys:
            self.requeue(key, self._namespaces_due - now)
        return ()

    def _by_interpreter(self, affects: Callable[[str, str], bool]) -> Iterable[Ref]:
        resources = (binding.spec.resource for binding in self.bindings.values())
        return (resource.ref for resource in resources if affects(resource.api_version, resource.kind))

    def _if_waiting(self, key: Ref) -> Iterable[Ref]:
        return [key] if self.tracker.awaits_reports(key) else []

    def _if_report_matters(self, key: Ref, cluster: str) -> Iterable[Ref]:
        """A field that the member does not know may be a default of the host's, which the copy can go without."""
        if self.autoscalers.of_target(key):
            return [key]  # its shares follow what members report
        work = self.tracker.copies(key)[cluster].work
        refused = work and host_defaults.unknown_fields(self.tracker.work_status(cluster, work.metadata.name))
        return [key] if refused else self._if_waiting(key)

    def _waiting_on(self, cluster: Cluster) -> Iterable[Ref]:
        return filter(self.tracker.awaits_reports, self.bindings.on_cluster(cluster.metadata.name))


def _policy_inputs(policy: PropagationPolicy) -> object:
    return policy.spec, Claim.by(policy), policy.metadata.deletion_timestamp


def _membership(cluster: Cluster | None) -> object:
    return cluster and (cluster.spec.sync_mode, clusters.is_released(cluster), clusters.is_being_emptied(cluster))


def _override_inputs(cluster: Cluster | None) -> object:
    """What overrides can select a cluster by, or substitute."""
    return cluster and (cluster.metadata.labels, cluster.spec.provider, cluster.spec.region, cluster.spec.all_zones)
