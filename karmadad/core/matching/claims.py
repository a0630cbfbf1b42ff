"""The marks by which a policy claims a template, and when a Lazy policy's claim takes effect."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from karmadad.api import wellknown
from karmadad.api.binding import Binding
from karmadad.api.meta import ObjectMeta
from karmadad.api.objects import Object, annotations_of, labels_of
from karmadad.api.policy import PropagationPolicy
from karmadad.api.work import pack

CLAIM_LABELS = (wellknown.POLICY_ID, wellknown.CLUSTER_POLICY_ID)
CLAIM_ANNOTATIONS = (wellknown.POLICY_NAMESPACE, wellknown.POLICY_NAME, wellknown.CLUSTER_POLICY_NAME)


class Claim(NamedTuple):
    """A policy's identity, as a template carries it. A cluster-wide policy has no namespace."""

    namespace: str
    name: str
    policy_id: str

    @classmethod
    def by(cls, policy: PropagationPolicy) -> "Claim":
        metadata = policy.metadata
        return cls(metadata.namespace, metadata.name, metadata.labels.get(id_label(policy)) or metadata.uid)

    @classmethod
    def on(cls, template: Object) -> "Claim | None":
        return cls._from_marks(labels_of(template), annotations_of(template))

    @classmethod
    def in_metadata(cls, metadata: ObjectMeta) -> "Claim | None":
        """As `on`, for a model such as a binding."""
        return cls._from_marks(metadata.labels, metadata.annotations)

    @classmethod
    def _from_marks(cls, labels: Mapping[str, str], annotations: Mapping[str, str]) -> "Claim | None":
        if policy_id := labels.get(wellknown.POLICY_ID):
            return cls(
                annotations.get(wellknown.POLICY_NAMESPACE, ""), annotations.get(wellknown.POLICY_NAME, ""), policy_id
            )
        if policy_id := labels.get(wellknown.CLUSTER_POLICY_ID):
            return cls("", annotations.get(wellknown.CLUSTER_POLICY_NAME, ""), policy_id)
        return None

    @property
    def labels(self) -> dict[str, str]:
        return {wellknown.POLICY_ID if self.namespace else wellknown.CLUSTER_POLICY_ID: self.policy_id}

    @property
    def annotations(self) -> dict[str, str]:
        if self.namespace:
            return {wellknown.POLICY_NAMESPACE: self.namespace, wellknown.POLICY_NAME: self.name}
        return {wellknown.CLUSTER_POLICY_NAME: self.name}

    def __str__(self) -> str:
        if self.namespace:
            return f"PropagationPolicy {self.namespace}/{self.name}"
        return f"ClusterPropagationPolicy {self.name}"


def id_label(policy: PropagationPolicy) -> str:
    return wellknown.POLICY_ID if policy.metadata.namespace else wellknown.CLUSTER_POLICY_ID


def claim_patch(template: Object, claim: Claim | None, lazy_digest: str = "") -> Object | None:
    """The merge patch that leaves exactly this claim on the template, or None if it is there already."""
    annotations = claim.annotations if claim else {}
    if lazy_digest:
        annotations[wellknown.LAZY_DIGEST] = lazy_digest
    changes = {
        "labels": _changes(labels_of(template), claim.labels if claim else {}, CLAIM_LABELS),
        "annotations": _changes(annotations_of(template), annotations, (*CLAIM_ANNOTATIONS, wellknown.LAZY_DIGEST)),
    }
    if not any(changes.values()):
        return None
    return {"metadata": {"resourceVersion": template["metadata"]["resourceVersion"], **changes}}


def is_lazy(policy: PropagationPolicy) -> bool:
    return policy.spec.activation_preference == "Lazy"


def user_digest(template: Object) -> str:
    """A hash of all that a user can change in a template."""
    content = {key: value for key, value in template.items() if key not in ("metadata", "status")}
    content["metadata"] = [_users_own(labels_of(template)), _users_own(annotations_of(template))]
    return hashlib.blake2b(pack(content), digest_size=8).hexdigest()


def is_active(policy: PropagationPolicy, template: Object, binding: Binding | None) -> bool:
    """Whether the policy's present spec applies to the template. A Lazy one waits for the user's next change.

    The content that it waits on is stored, on the binding or else on the template, so the wait survives a restart.
    """
    if not is_lazy(policy):
        return True
    digest = user_digest(template)
    if binding:
        return binding.metadata.annotations.get(wellknown.LAZY_DIGEST, digest) != digest
    claim = Claim.on(template)
    if claim == Claim.by(policy):
        return annotations_of(template).get(wellknown.LAZY_DIGEST) != digest
    return claim is None and _written_after(template, policy)


def _written_after(template: Object, policy: PropagationPolicy) -> bool:
    # Timestamps keep whole seconds, so only the versions can order two writes of one `kubectl apply`.
    ours, theirs = template["metadata"]["resourceVersion"], policy.metadata.resource_version
    if ours.isdecimal() and theirs.isdecimal() and int(ours) > int(theirs):
        return True
    created = policy.metadata.creation_timestamp
    unedited = policy.metadata.generation == 1
    return bool(unedited and created and template["metadata"]["creationTimestamp"] > f"{created:%Y-%m-%dT%H:%M:%SZ}")


def _users_own(values: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in values.items()
        if key == wellknown.SKIP_AUTO_PROPAGATION or not (".karmada.io" in key or key.startswith(wellknown.OWN_PREFIX))
    }


def _changes(present: Mapping[str, str], wanted: Mapping[str, str], keys: tuple[str, ...]) -> dict[str, str | None]:
    return {key: wanted.get(key) for key in keys if present.get(key) != wanted.get(key)}
