"""What a Work asks of a member, and how to read the member's answer."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from enum import Enum, StrEnum, auto

import msgspec
from msgspec.structs import replace

from karmadad.api import conditions, names, wellknown
from karmadad.api.meta import Condition
from karmadad.api.objects import Object, Ref, shared_ref_of
from karmadad.api.work import ManifestStatus, ResourceIdentifier, Work, WorkStatus, unpack

REMOVED = "Removed"  # the condition by which a member confirms a departure
LEFT = "LeftOnMember"  # its reason when the object was kept for the sake of its data
DROPPED = "Dropped"  # the reason of an object whose manifest has left the Work, until it leaves the member
AWAITED = "Awaited"  # a departure that removes nothing yet, as it waits for the replacement


class Removal(StrEnum):
    """How a departing Work's objects leave the member."""

    DELETE = "Delete"  # their template is gone
    KEEP_DATA = "Move"  # the placement changed: as Delete, but whatever holds data is left
    WITHDRAW = "Withdraw"  # a rollback: as Move, but what karmadad did not create is released
    RELEASE = "Release"  # they stay, with our marks taken off


class Outcome(Enum):
    """What has come of a Work on its member."""

    PENDING = auto()  # the member has not answered for this version of the Work
    WITHHELD = auto()  # dispatching is suspended or paused
    FAILED = auto()
    APPLIED = auto()
    REMOVED = auto()


def manifest_hash(manifest: msgspec.Raw) -> str:
    return hashlib.blake2b(manifest, digest_size=12).hexdigest()


def content_hash(work: Work) -> str:
    """Identifies what the Work asks for, so that a status can say which version it is about."""
    digest = hashlib.blake2b((removal_of(work) or "").encode(), digest_size=12)
    for manifest in work.spec.workload.manifests:
        digest.update(manifest)
    return digest.hexdigest()


def has_same_content(one: Work, other: Work) -> bool:
    return one.spec.workload == other.spec.workload and removal_of(one) == removal_of(other)


def revision_of(annotations: dict[str, str]) -> int:
    text = annotations.get(wellknown.REVISION, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else 0


def removal_of(work: Work) -> Removal | None:
    try:
        return Removal(how) if (how := work.metadata.annotations.get(wellknown.DEPARTURE)) else None
    except ValueError:
        return None


def is_foreground(work: Work) -> bool:
    """Whether the Work's removal is done only when its objects and their dependents are gone."""
    return wellknown.FOREGROUND in work.metadata.annotations


def awaits_replacement(work: Work) -> bool:
    return work.metadata.annotations.get(wellknown.DEPARTURE) == AWAITED


def binding_of(work: Work) -> tuple[str, str] | None:
    """The namespace and name of the binding that the Work comes from. One that a user wrote has none."""
    annotations = work.metadata.annotations
    if name := annotations.get(wellknown.BINDING_NAME):
        return annotations.get(wellknown.BINDING_NAMESPACE, ""), name
    if name := annotations.get(wellknown.CLUSTER_BINDING_NAME):
        return "", name
    # Karmada propagates namespaces with no binding. Their Works are adopted by the bindings that we give them.
    for owner in work.metadata.owner_references:
        if owner.kind == "Namespace" and owner.controller:
            return "", names.binding_name(Ref("", "Namespace", "", owner.name))
    return None


def refs_of(work: Work) -> tuple[Ref, ...]:
    return tuple(shared_ref_of(unpack(manifest)) for manifest in work.spec.workload.manifests)


def wants(work: Work, ref: Ref) -> bool:
    """Whether the Work holds the object, and is not on its way out."""
    return not (removal_of(work) or work.metadata.deletion_timestamp) and ref in refs_of(work)


def dropped_from(work: Work, status: WorkStatus, earlier: Iterable[Ref] = ()) -> list[Ref]:
    """The objects that a user's Work has reported on, or held `earlier`, and no longer holds.

    The status is stored in the same object as the manifests, so lost data or an old backup drops nothing.
    """
    if binding_of(work):
        return []
    held = set(refs_of(work))
    return [ref for ref in dict.fromkeys((*map(ref_of, status.manifest_statuses), *earlier)) if ref not in held]


def with_annotation(work: Work, key: str, value: str | None) -> Work:
    annotations = work.metadata.annotations
    if annotations.get(key) == value:
        return work
    others = {name: text for name, text in annotations.items() if name != key}
    return replace(work, metadata=replace(work.metadata, annotations={**others, key: value} if value else others))


def asks_the_same(one: Work, other: Work) -> bool:
    return one.spec == other.spec and one.metadata.annotations == other.metadata.annotations


def outcome(work: Work, status: WorkStatus) -> Outcome:
    departing = removal_of(work) is not None
    if status.applied_hash == content_hash(work):
        if departing:
            return Outcome.REMOVED if conditions.is_true(status.conditions, REMOVED) else Outcome.FAILED
        return Outcome.APPLIED if conditions.is_true(status.conditions, conditions.APPLIED) else Outcome.FAILED
    dispatching = conditions.find(status.conditions, conditions.DISPATCHING)
    return Outcome.WITHHELD if dispatching and dispatching.status == "False" else Outcome.PENDING


def is_healthy(status: WorkStatus) -> bool:
    return bool(status.manifest_statuses) and all(each.health == "Healthy" for each in status.manifest_statuses)


def identifier(ordinal: int, manifest: Object, plural: str) -> ResourceIdentifier:
    ref, version = Ref.of(manifest), manifest["apiVersion"].rpartition("/")[2]
    return ResourceIdentifier(
        ordinal=ordinal,
        group=ref.group,
        version=version,
        kind=ref.kind,
        resource=plural,
        namespace=ref.namespace,
        name=ref.name,
    )


def ref_of(reported: ManifestStatus) -> Ref:
    found = reported.identifier
    return Ref(found.group, found.kind, found.namespace, found.name)


def applied_status(
    work: Work, old: WorkStatus, observed: list[ManifestStatus], errors: list[str], withheld: bool, now: datetime
) -> WorkStatus:
    """The status after a pass over the manifests. While a write is withheld, `Applied` stays as it was."""
    if work.spec.suspend_dispatching:
        dispatching = False, "SuspendDispatching", "Work dispatching is in a suspended state."
    elif withheld:
        dispatching = False, "Paused", "Writes to the member are paused."
    else:
        dispatching = True, "Dispatching", "Work is being dispatched to member clusters."
    updated = [each for each in old.conditions if each.type != REMOVED]
    updated = conditions.with_condition(updated, conditions.DISPATCHING, *dispatching, now)
    if withheld and not errors:
        return WorkStatus(conditions=updated, manifest_statuses=observed, applied_hash=old.applied_hash)
    if errors:
        applied = False, "AppliedFailed", "; ".join(errors)
    else:
        applied = True, "AppliedSuccessful", "Manifest has been successfully applied"
    updated = conditions.with_condition(updated, conditions.APPLIED, *applied, now)
    return WorkStatus(conditions=updated, manifest_statuses=observed, applied_hash=content_hash(work))


def contest_of(status: WorkStatus) -> str:
    """Who keeps undoing what the Work applies, if anything does."""
    contested = conditions.find(status.conditions, conditions.CONTESTED)
    return contested.message if contested else ""


def with_contest(old: list[Condition], message: str, now: datetime) -> list[Condition]:
    """The condition is there only while the contest lasts."""
    if message:
        return conditions.with_condition(old, conditions.CONTESTED, True, "AnotherWriter", message, now)
    return [each for each in old if each.type != conditions.CONTESTED]


def removed_status(work: Work, old: WorkStatus, left: list[str], error: str, now: datetime) -> WorkStatus:
    if error:
        removed = False, "RemoveFailed", error
    elif left:
        removed = True, LEFT, "; ".join(left)
    else:
        removed = True, "Removed", "The member has no copy."
    updated = conditions.with_condition(old.conditions, REMOVED, *removed, now)
    return replace(old, conditions=updated, applied_hash=content_hash(work))
