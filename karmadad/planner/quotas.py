"""Keeps a workload within its namespace's FederatedResourceQuotas.

Two things are asked for, each as a whole: larger pods, before any rollout begins, and then more of them. Neither
concerns what it has been granted already, so it can always shrink, move and fail over.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.objects import Object, Ref
from karmadad.config import Config
from karmadad.core.bindings import runs_once
from karmadad.core.quota import grants
from karmadad.core.quota.grants import QUOTA_EXCEEDED, Charge, QuotaGrant
from karmadad.core.quota.ledger import Excess, QuotaLedger
from karmadad.core.status import Scheduled
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import Operation
from karmadad.planner.inputs import ClusterScheduler, FleetState, QuotaBook
from karmadad.planner.placement import Verdict

OVER_QUOTA = "a quota has no room for its template as it is now"


@dataclass
class Admission:
    """One template's way past the quotas, in one plan. It is the `ClusterScheduler` for that plan."""

    book: QuotaBook
    scheduler: ClusterScheduler
    fleet: FleetState
    before: BindingSpec  # with the demand that was last admitted
    grant: QuotaGrant
    can_resize: bool  # whether a copy can be given fewer replicas than its template has
    holds_copies: bool = False  # the template as it is now must not reach the members
    _excess: Sequence[Excess] = ()
    _is_placed: bool = True

    def admit_size(self, spec: BindingSpec, *, is_scheduled: bool) -> None:
        """Asks whether the pods that it has can grow to the template's size."""
        size, units = grants.size_of(spec), self.grant.units
        if spec.rollout and units:
            size |= self.grant.size  # until the last stage, pods of both sizes may run
        if is_scheduled and self.can_resize:
            units = grants.still_needed(spec, units)
        self.holds_copies = not self._admit(spec, QuotaGrant(units, size))

    def with_old_size(self, spec: BindingSpec) -> BindingSpec:
        before = self.before
        replicas = spec.replicas if self.can_resize else before.replicas
        return replace(
            spec, replicas=replicas, replica_requirements=before.replica_requirements, components=before.components
        )

    async def place(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding | None) -> Verdict:
        if grants.is_divisible(spec):
            verdict = await self._place_divided(key, template, spec, stored)
        else:
            verdict = await self._place_copies(key, template, spec, stored)
        shares = [each.replicas for each in verdict.clusters]
        self.holds_copies |= bool(self._excess and shares) and not self.can_resize and max(shares) < spec.replicas
        self._is_placed &= bool(shares)
        return verdict

    def abandon(self, key: Ref) -> None:
        self.scheduler.abandon(key)

    def final_grant(self, spec: BindingSpec, asked: BindingSpec) -> QuotaGrant:
        """For the scheduled spec, which under a rollout has the good revision's size. `asked` has the template's."""
        units = max(grants.units_of(spec, spec.clusters), grants.still_needed(spec, self.grant.units))
        if self.holds_copies:
            return self.grant._replace(units=units)
        return QuotaGrant(units, self.grant.size & (grants.size_of(spec) | grants.size_of(asked)))

    def outcome(self, scheduled: Scheduled | None) -> Scheduled | None:
        """The Scheduled condition, given the scheduler's word on what was granted."""
        if not self._excess:
            return scheduled
        message = "; ".join(map(str, self._excess))
        if scheduled and not scheduled.succeeded:
            return Scheduled(QUOTA_EXCEEDED, f"{message}; {scheduled.message}")
        return Scheduled(QUOTA_EXCEEDED, message, keeps_its_grant=self._is_placed)

    async def _place_divided(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding | None) -> Verdict:
        """A refused workload is scheduled with the replicas that it was granted, as if it had asked for no more."""
        granted = self.grant
        if not self._admit(spec, granted._replace(units=spec.replicas)):
            if not granted.units:
                return Verdict.unchanged(spec, stored)
            spec = replace(spec, replicas=granted.units)
        verdict = await self.scheduler.place(key, template, spec, stored)
        placed = grants.units_of(spec, verdict.clusters)
        self.grant = granted._replace(units=max(granted.units, placed))  # not what found no room
        return verdict

    async def _place_copies(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding | None) -> Verdict:
        """What it would use depends on how many clusters the scheduler chooses."""
        verdict = await self.scheduler.place(key, template, spec, stored)
        units = grants.units_of(spec, verdict.clusters)
        if units <= self.grant.units or self._admit(spec, self.grant._replace(units=units)):
            return verdict
        self.scheduler.abandon(key)
        if self.can_resize and not spec.components and 0 < (replicas := grants.granted_replicas(spec)) < spec.replicas:
            # As if it had asked for no more replicas, so that it can still move or leave a cluster.
            verdict = await self.scheduler.place(key, template, replace(spec, replicas=replicas), stored)
            if grants.units_of(spec, verdict.clusters) <= self.grant.units:
                return verdict
            self.scheduler.abandon(key)
        present = {each.name: self.fleet.cluster(each.name) for each in spec.clusters}
        leaving = [name for name, cluster in present.items() if cluster and cluster.metadata.deletion_timestamp]
        kept = grants.copies_within(spec, verdict.clusters, self.grant.units, leaving)
        return Verdict.unchanged(spec, stored)._replace(clusters=kept)

    def _admit(self, spec: BindingSpec, wanted: QuotaGrant) -> bool:
        priority = spec.schedule_priority.priority if spec.schedule_priority else 0
        excess = self.book.admit(spec.resource.ref, self.grant.charge, wanted.charge, priority)
        self._excess = self._excess or excess
        if not excess:
            self.grant = wanted
        return not excess


@dataclass
class QuotaPlanner:
    """The part of the planner that finds out whether a quota concerns a template."""

    book: QuotaBook
    scheduler: ClusterScheduler
    fleet: FleetState
    interpreters: Interpreters
    config: Config

    async def begin(
        self, binding: Binding, spec: BindingSpec, template: Object, since: float, *, is_scheduled: bool
    ) -> Admission | None:
        """Its admission, with the size of its pods decided. `binding` is the earlier one."""
        key = spec.resource.ref
        if not (self.config.gates.federated_quota_enforcement and key.namespace and grants.may_run_pods(spec)):
            return None
        before = replace(binding.spec, clusters=spec.clusters)
        if before != spec:
            await self.book.sync(since)  # a quota that was applied just before the workload holds for it
        if not self.book.is_limited(key.namespace):
            return None
        can_resize = self.interpreters.handles(template, Operation.REVISE_REPLICAS) and not runs_once(key)
        grant = grants.grant_of(binding.metadata.annotations, before)
        admission = Admission(self.book, self.scheduler, self.fleet, before, grant, can_resize)
        admission.admit_size(spec, is_scheduled=is_scheduled)
        return admission


@dataclass
class QuotaSnapshot:
    """A `QuotaBook` for a preview. With an empty ledger it limits nothing."""

    ledger: QuotaLedger = field(default_factory=QuotaLedger)

    async def sync(self, since: float) -> None:
        """A snapshot does not change."""

    def is_limited(self, namespace: str) -> bool:
        return self.ledger.is_limited(namespace)

    def admit(self, key: Ref, granted: Charge, wanted: Charge, priority: int) -> Sequence[Excess]:
        if not (excess := self.ledger.excess(key, granted, wanted)):
            self.ledger.store(key, wanted)
        return excess
