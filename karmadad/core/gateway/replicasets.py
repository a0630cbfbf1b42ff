"""Shows members' ReplicaSets as those of one cluster.

The copies of a Deployment make ReplicaSets of one name, which a client would take for one object that keeps changing.
So they are folded into one, with the sum of their counts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from karmadad.api import names, wellknown
from karmadad.api.objects import Object, Ref, annotations_of, dig, is_unobserved, without
from karmadad.core.gateway.merging import CLUSTER

TemplateOf = Callable[[Ref], Object | None]  # looks up an object of the host

_COUNTS = ("replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas", "terminatingReplicas")
_REVISION = "deployment.kubernetes.io/revision"


class ReplicaShare(NamedTuple):
    """What one member's ReplicaSet adds to the folded one."""

    desired: int
    counts: tuple[int, ...]
    is_unobserved: bool

    @classmethod
    def of(cls, obj: Object) -> Self:
        counts = tuple(dig(obj, "status", count, default=0) for count in _COUNTS)
        return cls(dig(obj, "spec", "replicas", default=0), counts, is_unobserved(obj))


def shown_uid(ref: Ref, template_of: TemplateOf) -> str:
    """The uid by which the gateway knows an object that several members have. Empty if it keeps each member's own."""
    if template := template_of(ref):
        return str(template["metadata"]["uid"])
    return names.derived_id(*ref) if ref.group_kind == ("apps", "ReplicaSet") else ""


def key_of(obj: Object) -> tuple[str, str]:
    return obj["metadata"]["namespace"], obj["metadata"]["name"]


def cluster_of(obj: Object) -> str:
    return annotations_of(obj)[CLUSTER]


def folded(base: Object, shares: Mapping[str, ReplicaShare]) -> Object:
    """One member's ReplicaSet, with the counts of all those in `shares`, and their clusters in its annotation."""
    generation = base["metadata"].get("generation", 1)
    sums = zip(_COUNTS, map(sum, zip(*(share.counts for share in shares.values()), strict=True)), strict=True)
    status = {key: value for key, value in base.get("status", {}).items() if key not in _COUNTS}
    status |= {count: total for count, total in sums if total or count == "replicas"}
    status["observedGeneration"] = generation - any(share.is_unobserved for share in shares.values())
    metadata = {**base["metadata"], "annotations": {**annotations_of(base), CLUSTER: ",".join(sorted(shares))}}
    spec = {**base["spec"], "replicas": sum(share.desired for share in shares.values())}
    return {**base, "metadata": metadata, "spec": spec, "status": status}


def folded_by_name(objects: Iterable[Object]) -> list[Object]:
    groups = defaultdict[tuple[str, str], list[Object]](list)
    for obj in objects:
        groups[key_of(obj)].append(obj)
    return [_fold(group) for _, group in sorted(groups.items())]


def folded_for_deployments(objects: Iterable[Object], template_of: TemplateOf) -> list[Object]:
    """As `folded_by_name`, but with one ReplicaSet for the version of each Deployment that the host has now.

    Helm and kubectl look for the one whose pod template is the Deployment's, and compare their counts. Overrides change
    a copy's pod template, and with it the name of its ReplicaSet, so the host's template and counts are shown.
    """
    by_owner = defaultdict[Ref | None, list[Object]](list)
    for obj in objects:
        by_owner[_deployment_of(obj)].append(obj)
    shown: list[Object] = []
    for owner, owned in by_owner.items():
        deployment = template_of(owner) if owner else None
        if deployment and (current := _current(owned, deployment)):
            shown.append(_as_the_host_has_it(_fold(current), deployment))
            # One of an earlier time, before an override was added, would be taken for the current one.
            taken, wanted = set(map(key_of, current)), deployment["spec"]["template"]
            owned = [each for each in owned if key_of(each) not in taken and _pod_template(each) != wanted]
        shown += folded_by_name(owned)
    return sorted(shown, key=key_of)


def folding(known: Iterable[Object]) -> Callable[[str, Object], tuple[str, Object]]:
    """Turns each event of a merged watch into one about a folded ReplicaSet. It keeps only the members' counts."""
    shares = defaultdict[tuple[str, str], dict[str, ReplicaShare]](dict)
    for obj in known:
        shares[key_of(obj)][cluster_of(obj)] = ReplicaShare.of(obj)

    def fold(event: str, obj: Object) -> tuple[str, Object]:
        key, cluster = key_of(obj), cluster_of(obj)
        if event != "DELETED":
            shares[key][cluster] = ReplicaShare.of(obj)
            return event if len(shares[key]) == 1 else "MODIFIED", folded(obj, shares[key])
        shares[key].pop(cluster, None)
        if shares[key]:
            return "MODIFIED", folded(without(obj, "metadata", "deletionTimestamp"), shares[key])
        del shares[key]
        return event, obj

    return fold


def _fold(group: Sequence[Object]) -> Object:
    return folded(min(group, key=cluster_of), {cluster_of(obj): ReplicaShare.of(obj) for obj in group})


def _deployment_of(obj: Object) -> Ref | None:
    for owner in obj["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and owner["kind"] == "Deployment":
            return Ref("apps", "Deployment", obj["metadata"]["namespace"], owner["name"])
    return None


def _current(owned: Iterable[Object], deployment: Object) -> list[Object]:
    """Each member's newest ReplicaSet, if it is for this generation. A Deployment passes its annotations on to it."""
    newest = {cluster_of(obj): obj for obj in sorted(owned, key=_revision)}
    wanted = deployment["metadata"]["uid"], str(deployment["metadata"].get("generation"))
    keys = wellknown.TEMPLATE_UID, wellknown.TEMPLATE_GENERATION
    return [obj for obj in newest.values() if tuple(map(annotations_of(obj).get, keys)) == wanted]


def _revision(obj: Object) -> tuple[int, str]:
    text = annotations_of(obj).get(_REVISION, "")
    return len(text), text  # the order of whole numbers


def _pod_template(obj: Object) -> Object:
    return without(obj["spec"]["template"], "metadata", "labels", "pod-template-hash")


def _as_the_host_has_it(obj: Object, deployment: Object) -> Object:
    """The host does not say how many updated pods are ready, so every old pod is taken to be among the ready ones."""
    status = {} if is_unobserved(deployment) else deployment.get("status") or {}
    updated = status.get("updatedReplicas", 0)
    old = max(status.get("replicas", 0) - updated, 0)
    counts = {count: max(status.get(count, 0) - old, 0) for count in ("readyReplicas", "availableReplicas")}
    spec = {
        **obj["spec"],
        "replicas": deployment["spec"].get("replicas", 1),
        "template": deployment["spec"]["template"],
    }
    counts |= {"replicas": updated, "fullyLabeledReplicas": updated}
    return {**obj, "spec": spec, "status": {**obj["status"], **counts}}
