"""Whose a member's object is, the stamp that makes it ours, and how to give it back."""

from collections.abc import Mapping

from karmadad.api import wellknown
from karmadad.api.objects import GroupKind, Object, annotations_of, dig, labels_of, with_value, without
from karmadad.api.services import SERVICE_EXPORT, SERVICE_IMPORT
from karmadad.api.work import Work
from karmadad.core.matching.claims import CLAIM_ANNOTATIONS, CLAIM_LABELS

NAMESPACE = GroupKind("", "Namespace")
DEFINITION = GroupKind("apiextensions.k8s.io", "CustomResourceDefinition")
# Deleting one of these destroys data, so a change of placement never does.
HOLDS_DATA = frozenset(
    {NAMESPACE, DEFINITION, GroupKind("", "PersistentVolumeClaim"), GroupKind("", "PersistentVolume")}
)

_STANDARD_DEFINITIONS = {f"{each.plural}.{each.group}" for each in (SERVICE_EXPORT, SERVICE_IMPORT)}
_PUSH = "push/"
_LABELS = (*CLAIM_LABELS, wellknown.MANAGED, wellknown.BINDING_ID, wellknown.CLUSTER_BINDING_ID, wellknown.WORK_ID)
_ANNOTATIONS = (
    *CLAIM_ANNOTATIONS,
    wellknown.BINDING_NAMESPACE,
    wellknown.BINDING_NAME,
    wellknown.CLUSTER_BINDING_NAME,
    wellknown.CONFLICT_RESOLUTION,
    wellknown.WORK_NAMESPACE,
    wellknown.WORK_NAME,
    wellknown.TEMPLATE_UID,
    wellknown.TEMPLATE_GENERATION,
    wellknown.MANAGED_LABELS,
    wellknown.MANAGED_ANNOTATIONS,
)


def is_managed(obj: Object) -> bool:
    return labels_of(obj).get(wellknown.MANAGED) == "true"


def push_fleet(name: str) -> str:
    """The stamp of a push. No daemon can have it, since a config's fleet is a label value."""
    return _PUSH + name


def foreign_owner(obj: Object, fleet: str) -> str:
    """Why the object is not this fleet's; empty if it is. One that Karmada left has no stamp, and is a daemon's."""
    if not is_managed(obj):
        return "is not managed by karmadad"
    owner = annotations_of(obj).get(wellknown.FLEET)
    if owner is None:
        return "is managed by Karmada" if fleet.startswith(_PUSH) else ""
    if owner == fleet:
        return ""
    return f"belongs to the {'push' if owner.startswith(_PUSH) else 'fleet'} {owner.removeprefix(_PUSH)!r}"


def is_shareable(obj: Object, fleet: str) -> bool:
    """Whether it is a push's Namespace or CRD, and the fleet is a push too."""
    owner = annotations_of(obj).get(wellknown.FLEET, "") if is_managed(obj) else ""
    return GroupKind.of(obj) in (NAMESPACE, DEFINITION) and owner.startswith(_PUSH) and fleet.startswith(_PUSH)


def is_members_own_standard(obj: Object) -> bool:
    """Whether it is the member's own CRD for ServiceExports or ServiceImports, which another product may rely on."""
    return GroupKind.of(obj) == DEFINITION and obj["metadata"]["name"] in _STANDARD_DEFINITIONS and not is_managed(obj)


def may_overwrite(manifest: Object, work: Work) -> bool:
    chosen = {**work.metadata.annotations, **annotations_of(manifest)}.get(wellknown.CONFLICT_RESOLUTION)
    return chosen == "overwrite"


def stamped(manifest: Object, work: Work, annotations: Mapping[str, str]) -> Object:
    """The manifest with the marks that lead from the member's object back to its Work."""
    traces = {wellknown.WORK_NAMESPACE: work.metadata.namespace, wellknown.WORK_NAME: work.metadata.name}
    metadata = {
        **manifest["metadata"],
        "labels": {**labels_of(manifest), wellknown.MANAGED: "true"},
        "annotations": {**annotations_of(manifest), **traces, **annotations},
    }
    return {**manifest, "metadata": metadata}


def release_patch(obj: Object) -> Object:
    """The merge patch that takes our marks off the object. An export must not come to pass for the member's own."""
    is_export = GroupKind.of(obj) == SERVICE_EXPORT.group_kind
    annotations = [key for key in annotations_of(obj) if key in _ANNOTATIONS or key.startswith(wellknown.OWN_PREFIX)]
    return {
        "metadata": {
            "resourceVersion": obj["metadata"]["resourceVersion"],
            "labels": dict.fromkeys(key for key in labels_of(obj) if key in _LABELS),
            "annotations": dict.fromkeys(annotations) | ({wellknown.RELEASED: "true"} if is_export else {}),
        }
    }


def unmarked(obj: Object) -> Object:
    """Without the labels and annotations by which karmadad keeps track of it."""
    ours = release_patch(with_value(obj, ("metadata", "resourceVersion"), ""))["metadata"]
    for field, values in (("labels", labels_of(obj)), ("annotations", annotations_of(obj))):
        kept = {key: value for key, value in values.items() if key not in ours[field]}
        obj = with_value(obj, ("metadata", field), kept) if kept else without(obj, "metadata", field)
    return obj


def makes_claims(obj: Object) -> bool:
    """Whether the member makes volume claims for the object, as for a StatefulSet. They may be set to go with it."""
    return bool(dig(obj, "spec", "volumeClaimTemplates"))


def retention_patch(obj: Object) -> Object | None:
    """The merge patch that stops the object's controller from tying its claims to it, if it does."""
    if dig(obj, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") != "Delete":
        return None
    spec = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}}
    return {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]}, "spec": spec}


def disowning_patch(obj: Object, owner_uid: str) -> Object | None:
    """The merge patch that lets the object outlive that owner, if it is one."""
    owners = obj["metadata"].get("ownerReferences") or []
    others = [owner for owner in owners if owner["uid"] != owner_uid]
    if others == owners:
        return None
    return {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"], "ownerReferences": others or None}}
