"""One object's part in its policy's rollout: which version of it each cluster is to have.

That is stored on the object's binding as a `Progress` whose `policy` is set, and which names versions of the object.
So the binding stays the write-ahead record, and an object that a revision leaves alone costs no write.
"""

from collections.abc import Container, Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding, BindingSpec, Departure, RequiredBy
from karmadad.api.objects import Object, Ref, annotations_of
from karmadad.api.policy import PropagationPolicy
from karmadad.core import bindings
from karmadad.core.completion import may_complete
from karmadad.core.matching.claims import Claim
from karmadad.core.rollout.history import SETTLING, RolloutRecord
from karmadad.core.rollout.policy_revisions import (
    ObjectVersion,
    PolicyRevision,
    SyncWave,
    is_never_withdrawn,
    policy_name,
)
from karmadad.core.rollout.progress import Progress, annotation_for, read_progress
from karmadad.core.rollout.revisions import template_in

# In place of a version.
LACKING = "-"  # the cluster is to have no copy
AS_IT_IS = ""  # it keeps a copy that it had before the policy's rollout took the object over

LACKING_REASON = "the cluster's revision of the policy does not have it"


@dataclass(frozen=True)
class PolicyRollout:
    """A policy's stored rollout, with the revisions that are in use."""

    policy: PropagationPolicy
    record: RolloutRecord
    revisions: Mapping[str, PolicyRevision]  # by number, less any whose Secrets are lost
    # By cluster and revision, the last wave that may begin. None opens every wave, for a preview.
    reached: Mapping[tuple[str, str], SyncWave] | None = None

    @property
    def name(self) -> str:
        return policy_name(self.policy)

    @property
    def progress(self) -> Progress:
        return self.record.progress

    def revision_on(self, cluster: str) -> PolicyRevision | None:
        """None if the cluster is to keep whatever it has."""
        return self.revisions.get(self.progress.revision_of(cluster))

    def has_reached(self, cluster: str, wave: SyncWave) -> bool:
        where = cluster, self.progress.revision_of(cluster)
        return self.reached is None or wave <= self.reached.get(where, SyncWave.DEFINITIONS)

    def is_going_back(self, cluster: str) -> bool:
        """Whether the cluster is to run the good revision, although there has been a later one."""
        good = self.progress.good
        return self.progress.revision_of(cluster) == good and good != str(self.record.history[-1].number)

    def stages_alone(self, template: Object) -> bool:
        """Whether it is a new hook, which Helm waits for before it replaces or uninstalls a release that has failed.

        The host still has that release, so a revision with the hook would fail too, and Helm would never get past it.
        """
        if self.progress.phase not in ("Failed", "RolledBack"):
            return False
        key, events = Ref.of(template), annotations_of(template).get("helm.sh/hook", "").split(",")
        uids = {each.content.template["metadata"].get("uid") for each in self.versions_of(key)}
        if uids and not key.group and key.kind in ("ConfigMap", "Secret"):
            return False  # running pods may read it
        return any(each.strip().startswith("pre-") for each in events) and template["metadata"].get("uid") not in uids

    def versions_of(self, key: Ref) -> list[ObjectVersion]:
        """Those in use, oldest first."""
        numbers = sorted(self.revisions, key=int)
        return [version for number in numbers if (version := self.revisions[number].get(key))]

    def restores(self, key: Ref) -> bool:
        """Whether clusters are to get this object from a revision, even if its template and its binding are gone."""
        return bool(self.revisions_restoring(key))

    def revisions_restoring(self, key: Ref) -> set[str]:
        """The one that an operator has returned to, and those that add the object.

        An added object may have been deleted before it had a binding, or before the record named its revision.
        """
        if may_complete(key.group_kind):
            return set()
        is_added = key not in self.revisions.get(self.progress.good, ())
        return {
            number
            for number, revision in self.revisions.items()
            if key in revision
            and (is_added or number == self.record.restored)
            and not ((entry := self.record.entry(number)) and entry.is_deleted(key))
        }

    def stand_in(self, key: Ref) -> tuple[Object, PropagationPolicy | None] | None:
        """What takes the place of a deleted template while a revision in use has it, and the policy that holds it."""
        if not (versions := self.versions_of(key)):
            return None
        claim = Claim.by(self.policy) if versions[-1].selected else None
        marks = {"labels": claim.labels, "annotations": claim.annotations} if claim else {}
        return template_in(versions[-1].content, {"metadata": marks}, None), self.policy if claim else None


class Participant(NamedTuple):
    """What is known of one object that a policy's rollout covers."""

    binding: Binding  # as it is stored, or a new one
    spec: BindingSpec  # as it is about to be stored
    live: str  # the version that is on the host, or LACKING
    wave: SyncWave
    copies: Set[str]  # the clusters that have been sent a Work
    shared_on: Set[str]  # the clusters where something outside the policy needs it


def projection_of(binding: Binding | None) -> Progress | None:
    """The binding's progress, if it is derived from a policy's."""
    progress = read_progress(binding.metadata.annotations) if binding else None
    return progress if progress and progress.policy else None


def lacks(binding: Binding, cluster: str) -> bool:
    progress = projection_of(binding)
    return progress is not None and progress.revision_of(cluster) == LACKING


def without_copy(binding: Binding) -> set[str]:
    """The clusters that the binding names, but that were never given the object or have confirmed its removal."""
    if (progress := projection_of(binding)) is None:
        return set()
    named = bindings.footprint(binding.spec).difference(each.cluster for each in binding.spec.departures)
    return {cluster for cluster in named if progress.revision_of(cluster) == LACKING}


def has_unknown_version(progress: Progress, known: Container[str]) -> bool:
    """Whether some cluster runs a version that no revision in use has."""
    return any(each != LACKING and each not in known for each in (progress.good, *progress.revisions.values()))


def shared_on(policy: str, required_by: Iterable[RequiredBy], parents: Iterable[Binding]) -> set[str]:
    """The clusters where the object is needed by anything but that policy's workloads."""
    ours = {each.metadata.name for each in parents if (progress := projection_of(each)) and progress.policy == policy}
    return {cluster.name for entry in required_by if entry.name not in ours for cluster in entry.clusters}


def project(rollout: PolicyRollout, part: Participant) -> tuple[Progress, set[str]]:
    """The object's progress, and the clusters whose copies it has just withdrawn."""
    stored = projection_of(part.binding)
    stored = stored if stored and stored.policy == rollout.name else None
    good, before = _good_version(rollout, part, stored), bindings.footprint(part.binding.spec)
    versions, withdrawn = {}, set()
    for cluster in sorted({*before, *bindings.targets(part.spec), *part.copies}):
        if stored and cluster in before:
            present = stored.revision_of(cluster)
        else:
            present = AS_IT_IS if cluster in part.copies else LACKING
        # A move is not held up by the waves, as the cluster is given only what has passed every stage.
        joins = stored is not None and cluster not in before and cluster not in rollout.progress.revisions
        versions[cluster] = _next_version(rollout, part, cluster, present, is_inherited=good == AS_IT_IS, joins=joins)
        if versions[cluster] == LACKING != present:
            withdrawn.add(cluster)
    differing = {cluster: version for cluster, version in versions.items() if version != good}
    if rollout.progress.is_under_way and part.spec.failover and part.spec.failover.application:
        # Bad configuration can make it unhealthy too, and failover must leave that to the rollout.
        differing |= {cluster: each for cluster, each in versions.items() if rollout.progress.is_updating(cluster)}
    progress = Progress(target=part.live, good=good, revisions=differing, policy=rollout.name)
    return _with_phase(progress, rollout, part), withdrawn


def removal_wave(rollout: PolicyRollout, binding: Binding) -> SyncWave:
    """Once no revision in use has the object, only its binding tells whether it is a workload."""
    if versions := rollout.versions_of(binding.spec.resource.ref):
        return versions[-1].wave.removal
    spec = binding.spec
    is_workload = spec.replicas or spec.components or wellknown.DEPENDENCIES in binding.metadata.annotations
    return SyncWave.WORKLOAD_REMOVALS if is_workload else SyncWave.OTHER_REMOVALS


def awaiting_removal(rollout: PolicyRollout, binding: Binding, clusters: Iterable[str]) -> set[str]:
    """Of those clusters, the ones that have not come to the object's removal yet."""
    wave = removal_wave(rollout, binding)
    return {name for name in clusters if rollout.revision_on(name) is None or not rollout.has_reached(name, wave)}


def withdrawn_where_due(rollout: PolicyRollout, binding: Binding, now: datetime) -> Binding:
    """For a deleted object that no revision in use has. Each cluster loses it in its own time."""
    stored = projection_of(binding) or Progress(target=LACKING, good=AS_IT_IS)
    having = {name for name in bindings.footprint(binding.spec) if stored.revision_of(name) != LACKING}
    due = (
        set() if is_never_withdrawn(binding.spec.resource.ref) else having - awaiting_removal(rollout, binding, having)
    )
    progress = Progress(
        target=LACKING,
        good=stored.good,
        revisions=stored.revisions | dict.fromkeys(due, LACKING),
        message=f"No revision of {Claim.by(rollout.policy)} that is in use has it.",
        policy=rollout.name,
    )
    annotations = {**binding.metadata.annotations, wellknown.ROLLOUT: annotation_for(progress)}
    metadata = replace(binding.metadata, annotations=annotations)
    return replace(binding, metadata=metadata, spec=with_withdrawals(binding.spec, due, now))


def with_withdrawals(spec: BindingSpec, clusters: Set[str], now: datetime) -> BindingSpec:
    """Records the removals that a revision makes, in the write that gives the clusters that revision."""
    new = sorted(clusters - {each.cluster for each in spec.departures})
    departures = [replace(each, withdrawn=True) if each.cluster in clusters else each for each in spec.departures]
    return replace(
        spec, departures=[*departures, *(Departure(cluster=each, since=now, withdrawn=True) for each in new)]
    )


def without_lapsed_withdrawals(spec: BindingSpec, annotations: Mapping[str, str | None]) -> BindingSpec:
    """A withdrawal is called off once the cluster is to have the object again."""
    progress = read_progress({wellknown.ROLLOUT: annotations.get(wellknown.ROLLOUT) or ""})

    def still(each: Departure) -> Departure:
        return each if progress and progress.revision_of(each.cluster) == LACKING else replace(each, withdrawn=False)

    return replace(spec, departures=list(map(still, spec.departures)))


def _version_in(revision: PolicyRevision, part: Participant) -> str:
    """A job that was created again under the same name is another job, and must not be given the old one's spec."""
    resource = part.spec.resource
    version = revision.get(resource.ref)
    if version is None:
        return LACKING
    is_another = (
        may_complete(resource.ref.group_kind) and version.content.template["metadata"].get("uid") != resource.uid
    )
    return LACKING if is_another and resource.uid else version.name


def _good_version(rollout: PolicyRollout, part: Participant, stored: Progress | None) -> str:
    revision = rollout.revisions.get(rollout.progress.good)
    if revision is not None and (version := _version_in(revision, part)) != LACKING:
        return version
    if stored is None:
        return AS_IT_IS if part.copies else LACKING
    return stored.good if revision is None or stored.good == AS_IT_IS else LACKING


def _next_version(
    rollout: PolicyRollout, part: Participant, cluster: str, present: str, *, is_inherited: bool, joins: bool
) -> str:
    revision, exists = rollout.revision_on(cluster), part.live != LACKING
    wanted = present if revision is None else _version_in(revision, part)
    if wanted != LACKING:
        return wanted if joins or rollout.has_reached(cluster, part.wave) else present
    if exists and cluster in part.shared_on:
        return part.live
    if present == LACKING or is_never_withdrawn(part.spec.resource.ref):
        return present
    if exists and (is_inherited or present == AS_IT_IS):
        return AS_IT_IS  # it ran before any revision had it, so no revision has added it
    return LACKING if rollout.has_reached(cluster, part.wave.removal) else present


def _with_phase(progress: Progress, rollout: PolicyRollout, part: Participant) -> Progress:
    whole, holder = rollout.progress, Claim.by(rollout.policy)
    if progress.target == progress.good and not progress.revisions:
        return replace(progress, phase="Complete", message=f"It is as {holder} has rolled it out.")
    target = rollout.revisions.get(whole.target)
    if target is None or _version_in(target, part) != part.live:
        return replace(progress, message=rollout.record.pending or SETTLING)
    return replace(progress, phase=whole.phase, message=f"It is part of revision {whole.target} of {holder}.")
