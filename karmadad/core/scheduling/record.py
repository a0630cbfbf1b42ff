"""What the scheduler remembers about a binding. It is kept in annotations, so it is written with the clusters."""

import hashlib
from collections.abc import Mapping
from datetime import datetime

import msgspec

from karmadad.api import wellknown
from karmadad.api.meta import read_annotation
from karmadad.api.placement import Placement
from karmadad.core.scheduling.demand import Shape

RECORD_ANNOTATION = f"{wellknown.OWN_PREFIX}scheduled"


class SchedulingRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """The inputs of the last decision that succeeded."""

    placement: str = ""  # its digest
    affinity_name: str = ""
    replicas: int | None = None  # None for what has no replicas
    shape: Shape | None = None  # of the pods when they were last placed
    rescheduled_for: datetime | None = None  # the rescheduleTriggeredAt that was last honoured
    placed_at: datetime | None = None  # when the shares last changed; cooldowns count from here
    strays: tuple[str, ...] = ()  # clusters that Karmada had kept although they no longer matched
    stuck_on: tuple[str, ...] = ()  # clusters that replicas were descheduled from, until those are placed again
    evicted_from: tuple[str, ...] = ()  # clusters that only a failback returns to, even if they have a minimum
    cluster_uids: dict[str, str] = {}  # by name, the Clusters that a Job was placed on


def read_record(annotations: Mapping[str, str]) -> SchedulingRecord | None:
    return read_annotation(annotations, RECORD_ANNOTATION, SchedulingRecord)


def encode_record(record: SchedulingRecord) -> str:
    return msgspec.json.encode(record).decode()


def read_applied_placement(annotations: Mapping[str, str]) -> Placement | None:
    return read_annotation(annotations, wellknown.APPLIED_PLACEMENT, Placement)


def annotations_for(record: SchedulingRecord | None, placement: Placement, stored: Mapping[str, str]) -> dict[str, str]:
    """Our annotations on the binding. Karmada's names the placement last applied, which after a failure is the old."""
    annotations = {key: stored[key] for key in (RECORD_ANNOTATION, wellknown.APPLIED_PLACEMENT) if key in stored}
    if record is not None:
        annotations[RECORD_ANNOTATION] = encode_record(record)
        if record.placement == digest(placement) and read_applied_placement(stored) != placement:
            annotations[wellknown.APPLIED_PLACEMENT] = _as_karmada_writes(placement)
    return annotations


def digest(placement: Placement) -> str:
    return hashlib.blake2b(msgspec.json.encode(placement, order="deterministic"), digest_size=8).hexdigest()


def _as_karmada_writes(placement: Placement) -> str:
    """It spells out the type of scheduling, which our models leave out where it is the default."""
    fields = msgspec.to_builtins(placement)
    if scheduling := placement.replica_scheduling:
        fields["replicaScheduling"]["replicaSchedulingType"] = scheduling.replica_scheduling_type
    return msgspec.json.encode(fields, order="deterministic").decode()
