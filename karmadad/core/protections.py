"""What policies say against deleting a copy, brought into a binding that has not caught up with them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.binding import Binding, BindingSpec, BindingSuspension
from karmadad.api.policy import PropagationPolicy, SuspendedClusters, Suspension


def position(policy: PropagationPolicy) -> int:
    """Its resource version, which orders it among the host's other writes."""
    version = policy.metadata.resource_version
    return int(version) if version.isdecimal() else 0


def in_force_since(versions: Sequence[PropagationPolicy], moment: int) -> Sequence[PropagationPolicy]:
    """Of a policy's versions, oldest first, the one that it had at that resource version and all later ones."""
    earlier = sum(position(each) <= moment for each in versions)
    return versions[max(earlier - 1, 0) :]


def protects(policy: PropagationPolicy | None) -> bool:
    return policy is not None and bool(policy.spec.preserve_resources_on_deletion or policy.spec.suspension)


def with_suspensions(spec: BindingSpec, suspensions: Iterable[Suspension | None]) -> BindingSpec:
    """The spec with dispatching suspended wherever one of these suspends it, and nowhere else."""
    given = list(filter(None, suspensions))
    everywhere = any(each.dispatching for each in given)
    lists = [each.dispatching_on_clusters.cluster_names for each in given if each.dispatching_on_clusters]
    names = list(dict.fromkeys(name for listed in lists for name in listed))
    suspension = BindingSuspension(
        dispatching=everywhere,
        dispatching_on_clusters=SuspendedClusters(cluster_names=names) if lists and not everywhere else None,
        scheduling=bool(spec.suspension and spec.suspension.scheduling),
    )
    return replace(spec, suspension=None if suspension == BindingSuspension() else suspension)


def preserved_on(dependency: Binding) -> set[str]:
    """The clusters where a released copy uses it. Such a copy has no binding left to say so."""
    return set(dependency.metadata.annotations.get(wellknown.PRESERVED_ON, "").split(",")) - {""}


def with_preserved_on(dependency: Binding, clusters: set[str]) -> Binding:
    if clusters == preserved_on(dependency):
        return dependency
    annotations = {**dependency.metadata.annotations, wellknown.PRESERVED_ON: ",".join(sorted(clusters))}
    if not clusters:
        del annotations[wellknown.PRESERVED_ON]
    return replace(dependency, metadata=replace(dependency.metadata, annotations=annotations))
