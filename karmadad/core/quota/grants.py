"""What a workload is charged, and what it keeps when a quota refuses it more.

The charge is stored on the binding, in the write that places the replicas. It outlasts an eviction, so no other
workload can take the room that the replacements need.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.binding import Binding, BindingSpec, ReplicaRequirements, TargetCluster
from karmadad.api.meta import read_annotation
from karmadad.core.bindings import is_divided, runs_once
from karmadad.core.scheduling.record import read_record
from karmadad.util.quantity import InvalidQuantity, milli, resource_list

GRANT = f"{wellknown.OWN_PREFIX}quota-grant"
QUOTA_EXCEEDED = "QuotaExceeded"  # the reason of the Scheduled condition

# Thousandths by resource. Those of pods with a priority class are under "RESOURCE@CLASS".
Charge = Counter[str]


class QuotaGrant(NamedTuple):
    """So many units of one size. A unit is a replica, or one cluster's whole set of components."""

    units: int
    size: Charge

    @property
    def charge(self) -> Charge:
        return Charge({name: amount * self.units for name, amount in self.size.items() if self.units})

    @property
    def annotation(self) -> str | None:
        stored = _StoredGrant(self.units, resource_list(self.size))
        return msgspec.json.encode(stored).decode() if self.units else None


class _StoredGrant(msgspec.Struct):
    """A grant as its annotation spells it."""

    units: int
    each: dict[str, str | int]


def read_grant(annotations: Mapping[str, str]) -> QuotaGrant | None:
    if stored := read_annotation(annotations, GRANT, _StoredGrant):
        with suppress(InvalidQuantity):
            return QuotaGrant(max(stored.units, 0), +Charge({name: milli(each) for name, each in stored.each.items()}))
    return None


def grant_of(annotations: Mapping[str, str], spec: BindingSpec) -> QuotaGrant:
    """What a binding has been granted. Whatever is placed counts, even if it was placed before there was a quota."""
    placed = units_of(spec, spec.clusters)
    if (stored := read_grant(annotations)) is None:
        return QuotaGrant(placed, size_of(spec))
    # A cancelled eviction may put back a share that has since been replaced. That is no grant of more.
    if is_divisible(spec) and (record := read_record(annotations)) and record.replicas is not None:
        placed = min(placed, record.replicas)
    return stored if spec.graceful_eviction_tasks else stored._replace(units=max(stored.units, placed))


def may_run_pods(spec: BindingSpec) -> bool:
    return bool(spec.replicas or spec.components or units_of(spec, spec.clusters))


def size_of(spec: BindingSpec) -> Charge:
    if spec.components:
        return sum((_pods(each.replica_requirements, each.replicas) for each in spec.components), Charge())
    return _pods(spec.replica_requirements, 1)


def units_of(spec: BindingSpec, clusters: Collection[TargetCluster]) -> int:
    return len(clusters) if spec.components else sum(each.replicas for each in clusters)


def is_divisible(spec: BindingSpec) -> bool:
    """Whether its units are its replicas, wherever they go."""
    return is_divided(spec) and not spec.components and not runs_once(spec.resource.ref)


def still_needed(spec: BindingSpec, units: int) -> int:
    """How many of the granted units it has a use for, counting the copies that are yet to be replaced."""
    if is_divisible(spec):
        return min(units, spec.replicas)
    copies = {each.name for each in spec.clusters} | {task.from_cluster for task in spec.graceful_eviction_tasks}
    return min(units, len(copies) * (1 if spec.components else granted_replicas(spec) or spec.replicas))


def granted_replicas(spec: BindingSpec) -> int:
    """For a workload that is not divided: the replicas that each copy may have without asking."""
    sizes = [each.replicas for each in spec.clusters] + [task.replicas or 0 for task in spec.graceful_eviction_tasks]
    return min(spec.replicas, max(sizes, default=0))


def copies_within(
    spec: BindingSpec, decided: Iterable[TargetCluster], units: int, leaving: Collection[str]
) -> list[TargetCluster]:
    """For a workload that is not divided: the copies that it has, and as many replacements as its units cover."""
    if runs_once(spec.resource.ref):
        return spec.clusters
    replicas = granted_replicas(spec)
    kept = [replace(each, replicas=min(each.replicas, replicas)) for each in spec.clusters if each.name not in leaving]
    for target in decided if replicas or spec.components else ():
        more = [*kept, replace(target, replicas=replicas)]
        if all(each.name != target.name for each in kept) and units_of(spec, more) <= units:
            kept = sorted(more, key=lambda each: each.name)
    return kept


def is_refused(binding: Binding) -> bool:
    scheduled = conditions.find(binding.status.conditions, conditions.SCHEDULED)
    return scheduled is not None and scheduled.reason == QUOTA_EXCEEDED


def as_granted(spec: BindingSpec, stored: Binding) -> BindingSpec:
    """The spec without the replicas that a quota has refused, for which a failover need find no room."""
    grant = read_grant(stored.metadata.annotations) if is_refused(stored) and is_divisible(spec) else None
    return replace(spec, replicas=min(spec.replicas, grant.units)) if grant else spec


def _pods(requirements: ReplicaRequirements | None, count: int) -> Charge:
    amounts = {"pods": 1000}
    for name, quantity in requirements.resource_request.items() if requirements else ():
        with suppress(InvalidQuantity):  # the scheduler reports it, and places nothing
            amounts[name] = milli(quantity)
    suffix = f"@{requirements.priority_class_name}" if requirements and requirements.priority_class_name else ""
    return +Charge({name + suffix: amount * count for name, amount in amounts.items()})
