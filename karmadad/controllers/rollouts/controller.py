"""Takes a whole policy's revisions from stage to stage. It writes only the policy's record and the revisions.

The propagation controller derives each binding's part from that record, and sends and removes the copies.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import anyio
import msgspec

from karmadad.api import wellknown
from karmadad.api.binding import AggregatedStatusItem, Binding
from karmadad.api.objects import Ref
from karmadad.api.policy import PropagationPolicy
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.policies import Propagations
from karmadad.controllers.caches.policy_revisions import PolicyRevisions, owner_id
from karmadad.controllers.caches.policy_rollouts import PolicyRollouts
from karmadad.controllers.propagation.planning import CachedPlanner
from karmadad.controllers.rollouts.assessment import Assessor, Standing
from karmadad.controllers.rollouts.revising import Observation, Reviser
from karmadad.controllers.rollouts.triggers import RolloutTriggers
from karmadad.core import bindings
from karmadad.core.rollout.history import RolloutRecord, record_annotation, trimmed, with_progress
from karmadad.core.rollout.policy_revisions import SyncWave
from karmadad.core.rollout.progress import RevisionHealth, event_reason
from karmadad.core.rollout.projection import LACKING, PolicyRollout, removal_wave
from karmadad.runtime.controller import Controller, Result, Watch
from karmadad.runtime.events import Recorder, Subject
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority


@dataclass
class PolicyRolloutController(Controller[str]):
    """Its keys are policies' names, as `policy_name` gives them."""

    name = "policy-rollout"

    policies: Propagations
    rollouts: PolicyRollouts
    store: PolicyRevisions
    bindings: Bindings
    triggers: RolloutTriggers
    reviser: Reviser
    assessor: Assessor
    planner: CachedPlanner
    recorder: Recorder
    metrics: Metrics

    def watches(self) -> Iterable[Watch[str]]:
        return self.triggers.watches()

    async def reconcile(self, key: str, priority: Priority) -> Result:
        policy = self.rollouts.policy(key)
        if policy is None:
            await self._release(key)
            return Result.done()
        seen, rollout = self.triggers.observation(policy), await self.rollouts.get(policy)
        record, delay = await self.reviser.revise(rollout, seen)
        if record.progress.target != rollout.progress.target:
            delay = 0  # the new revision is loaded, and takes its first step, once the record names it
        else:
            record, due = self._advance(rollout, record, seen)
            delay = min(delay, due)
        await self._save(rollout, record)
        rollout = await self.rollouts.get(policy)
        delay = min(delay, self._open_waves(rollout, seen))
        await self._collect_revisions(rollout, seen)
        return Result.done() if delay == math.inf else Result.requeue_after(delay)

    def _advance(self, rollout: PolicyRollout, record: RolloutRecord, seen: Observation) -> tuple[RolloutRecord, float]:
        if rollout.progress.target not in rollout.revisions:
            return record, math.inf
        progress, target = record.progress, rollout.revisions[rollout.progress.target]
        live = seen.live.objects.keys() if seen.live else target.keys()
        if any(self.assessor.is_unplanned(key) for key, each in target.items() if each.selected and key in live):
            return record, math.inf  # a stage must not be passed over for want of a binding
        bound = filter(None, map(self.bindings.get, sorted({*target, *self.rollouts.followers(rollout.name)})))
        covered = [each for each in bound if wellknown.HELD not in each.metadata.annotations]
        trying = set(progress.revisions) if progress.phase == "Progressing" else set()
        standings = self.assessor.standings(rollout, trying, live)
        healths = {cluster: each.health for cluster, each in standings.items() if progress.is_updating(cluster)}
        before, seen.shares = seen.shares, _shares(covered)
        for cluster, health in healths.items():
            if health.can_try and before.get(cluster) not in (None, seen.shares.get(cluster)):
                healths[cluster] = RevisionHealth.RESCALED
        progress, due = self.planner.policy_rollouts.advance(
            rollout,
            covered,
            healths,
            [AggregatedStatusItem(cluster_name=cluster, reason=each.cause) for cluster, each in standings.items()],
        )
        return with_progress(record, progress), math.inf if due is None else due

    async def _save(self, rollout: PolicyRollout, record: RolloutRecord) -> None:
        policy, old = rollout.policy, rollout.record
        assert policy.spec.rollout is not None
        reason = event_reason(old.progress, record.progress) if record.history else ""
        record = trimmed(
            with_progress(record, record.progress.as_announced()), policy.spec.rollout.revision_history_limit
        )
        if record != old:
            record = msgspec.structs.replace(record, sequence=old.sequence + 1)
        text, stored = record_annotation(record), policy.metadata.annotations.get(wellknown.ROLLOUT)
        if text == stored or not (stored or record.history or record.pending):
            return
        await self.rollouts.save_record(policy, text)
        self._announce(policy, old, record, reason)

    def _announce(self, policy: PropagationPolicy, old: RolloutRecord, new: RolloutRecord, reason: str) -> None:
        progress = new.progress
        subject = Subject.of_model(self.policies.informer(policy.metadata.namespace).resource, policy.metadata)
        if new.is_blocked and not old.is_blocked:
            self.metrics.rollout_events.labels("RolloutFailed").inc()
            self.recorder.warning(subject, "RolloutFailed", new.pending)
        if reason:
            self.metrics.rollout_events.labels(reason).inc()
            record = self.recorder.warning if progress.phase in ("Failed", "RolledBack") else self.recorder.normal
            record(subject, reason, progress.message or f"Revision {progress.target} is to be rolled out.")

    def _open_waves(self, rollout: PolicyRollout, seen: Observation) -> float:
        """Lets each cluster go on to its next wave, and queues the templates that have something new to do.

        Returns the seconds until time alone opens another.
        """
        lagging = list(self._lagging(rollout))
        live = seen.live.objects.keys() if seen.live else rollout.revisions.get(rollout.progress.target, {}).keys()
        standings = self.assessor.standings(rollout, {cluster for _, cluster, _ in lagging}, live)
        reached, delay = _reached_waves(rollout, standings, seen)
        self.rollouts.set_reached(rollout.name, reached)
        after = replace(rollout, reached=reached)
        due = {key for key, at, wave in lagging if after.has_reached(at, wave) and not rollout.has_reached(at, wave)}

        progress, record = rollout.progress, rollout.record
        state = progress.target, progress.good, progress.phase, progress.revisions, record.is_blocked
        if seen.told != state:
            seen.told = state
            keys = self.rollouts.followers(rollout.name) | {key for each in rollout.revisions.values() for key in each}
            due.update(key for key in keys if not self._is_at_rest(rollout, key))
        self.triggers.set_waiting(rollout.name, progress.phase == "Progressing" or bool(lagging))
        if due:
            self.rollouts.changed(sorted(due))
        return delay

    def _lagging(self, rollout: PolicyRollout) -> Iterator[tuple[Ref, str, SyncWave]]:
        """Each object and cluster whose binding does not give it the cluster's revision yet, with its wave."""
        for key in self.rollouts.followers(rollout.name):
            binding, projection = self.bindings.get(key), self.rollouts.projection(key)
            if binding is None or projection is None or self._is_at_rest(rollout, key):
                continue
            for cluster in bindings.footprint(binding.spec):
                revision, present = rollout.revision_on(cluster), projection.revision_of(cluster)
                if revision is None:
                    continue
                if (version := revision.get(key)) and version.name != present:
                    yield key, cluster, version.wave
                elif version is None and present != LACKING:
                    yield key, cluster, removal_wave(rollout, binding)

    def _is_at_rest(self, rollout: PolicyRollout, key: Ref) -> bool:
        """Whether every revision in use has the object as every cluster does."""
        binding, projection = self.bindings.get(key), self.rollouts.projection(key)
        if binding is None or projection is None or binding.is_retained:
            return False
        if projection.phase != "Complete" or projection.revisions:
            return False
        if binding.spec.failover and binding.spec.failover.application and rollout.progress.is_under_way:
            return False
        return all(key in each and each[key].name == projection.good for each in rollout.revisions.values())

    async def _collect_revisions(self, rollout: PolicyRollout, seen: Observation) -> None:
        """Also at a start, since a crash may have come between storing a revision and naming it."""
        kept = {each.digest for each in rollout.record.history}
        if seen.kept is None:
            await self._sweep()
        if seen.kept != kept or seen.has_stored:
            await self.store.keep_only(rollout.policy, kept)
        seen.kept, seen.has_stored = kept, False

    async def _release(self, name: str) -> None:
        """The policy is gone, or is no longer staged as a whole."""
        self.triggers.forget(name)
        self.rollouts.changed(sorted(self.rollouts.followers(name)))
        namespace, _, own = name.rpartition("/")
        policy = self.policies.informer(namespace).get(namespace, own)
        if policy and wellknown.ROLLOUT in policy.metadata.annotations and not policy.metadata.deletion_timestamp:
            await self.rollouts.save_record(policy, None)
        await self._sweep()

    async def _sweep(self) -> None:
        rollouts = self.rollouts
        await self.store.sweep(lambda: set(map(owner_id, filter(None, map(rollouts.policy, rollouts.names())))))


def _shares(covered: Iterable[Binding]) -> dict[str, dict[Ref, int]]:
    found: dict[str, dict[Ref, int]] = {}
    for binding in covered:
        for cluster in binding.spec.clusters:
            if cluster.replicas:
                found.setdefault(cluster.name, {})[binding.spec.resource.ref] = cluster.replicas
    return found


def _reached_waves(
    rollout: PolicyRollout, standings: Mapping[str, Standing], seen: Observation
) -> tuple[dict[tuple[str, str], SyncWave], float]:
    """A rollback's removals wait for health only until the deadline, as what was added may be the very cause.

    A NetworkPolicy can be, or a quota. The second result is the seconds until the next such deadline.
    """
    assert rollout.policy.spec.rollout is not None
    deadline, now = rollout.policy.spec.rollout.progress_deadline_seconds, anyio.current_time()
    reached, unhealthy_since, delay = {}, {}, math.inf
    for cluster, standing in standings.items():
        where = cluster, rollout.progress.revision_of(cluster)
        reached[where] = standing.wave
        if standing.overdue_wave and standing.health is RevisionHealth.NOT_YET and rollout.is_going_back(cluster):
            since = unhealthy_since[where] = seen.unhealthy_since.get(where, now)
            if now >= since + deadline:
                reached[where] = standing.overdue_wave
            else:
                delay = min(delay, since + deadline - now)
    seen.unhealthy_since = unhealthy_since
    return reached, delay
