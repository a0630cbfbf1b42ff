"""Which workloads need an object beside them, and where."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import asdict, replace

from karmadad.api import names, wellknown
from karmadad.api.binding import Binding, BindingSpec, Dependency, RequiredBy, TargetCluster
from karmadad.api.meta import read_annotation
from karmadad.api.objects import Object, Ref, group_of, labels_of
from karmadad.core.bindings import footprint, permanent_id
from karmadad.core.matching.selectors import labels_match

# Stands in `requiredBy` for the rule that namespaces follow to every member. No binding can have this name.
EVERY_MEMBER = "karmadad:every-member"


class ClusterDependency(Dependency, frozen=True, kw_only=True):
    """A dependency that overrides have made particular to some of a workload's clusters."""

    clusters: list[str] | None = None


def dependencies_of(binding: Binding) -> list[Dependency]:
    """What the binding records that its workload needs."""
    if not (listed := read_annotation(binding.metadata.annotations, wellknown.DEPENDENCIES, list[ClusterDependency])):
        return []
    return within(binding.metadata.namespace, (_limited(each, each.clusters) for each in listed))


def by_cluster(of_template: Sequence[Dependency], of_copies: Mapping[str, Sequence[Dependency]]) -> list[Dependency]:
    """What a workload needs where. What the template names and every copy keeps is listed with no clusters.

    What only overrides name always has its clusters, so that it cannot reach a new one that they leave alone.
    """
    everywhere = [each for each in of_template if all(each in needed for needed in of_copies.values())]
    limited = (_limited(each, [name]) for name, needed in of_copies.items() for each in needed)
    return merged([*everywhere, *limited])


def merged(dependencies: Iterable[Dependency]) -> list[Dependency]:
    """One entry for each object, with all the clusters that any entry has for it."""
    found: dict[bytes, Dependency] = {}
    for each in dependencies:
        key = _identity(each)
        ours, theirs = _clusters_of(each), _clusters_of(found.get(key, each))
        found[key] = _limited(each, None if ours is None or theirs is None else {*ours, *theirs})
    return list(found.values())


def still_listed(
    listed: Iterable[Dependency], needed: Sequence[Dependency], copies: Collection[str]
) -> list[Dependency]:
    """What is needed now, and what the clusters with `copies` may need until those are up to date."""
    narrowed = {_identity(each) for each in needed if _clusters_of(each) is not None}
    earlier = (
        _limited(each, copies) if narrowed and _clusters_of(each) is None and _identity(each) in narrowed else each
        for each in listed
    )
    return merged([*earlier, *needed])


def annotation_for(dependencies: Iterable[Dependency]) -> str | None:
    entries = sorted({msgspec.json.encode(dependency).decode() for dependency in dependencies})
    return f"[{','.join(entries)}]" if entries else None


def within(namespace: str, dependencies: Iterable[Dependency]) -> list[Dependency]:
    """The dependencies in the workload's own namespace. A policy there must not reach into another."""
    return [each for each in dependencies if namespace and each.namespace == namespace]


def ref_of(dependency: Dependency) -> Ref:
    """The dependency's identity. One that selects by label has no name."""
    return Ref(group_of(dependency.api_version), dependency.kind, dependency.namespace, dependency.name)


def selects(dependency: Dependency, obj: Object) -> bool:
    if dependency.name:
        return ref_of(dependency) == Ref.of(obj)
    selector = dependency.label_selector
    same_place = ref_of(dependency) == Ref.of(obj)._replace(name="")
    return same_place and selector is not None and labels_match(selector, labels_of(obj))


def needed_on(parent: Binding, obj: Object) -> set[str]:
    """The clusters where a copy of the parent may still run, and needs the object."""
    present, needing = footprint(parent.spec), set[str]()
    for each in dependencies_of(parent):
        if selects(each, obj):
            limit = _clusters_of(each)
            needing |= present if limit is None else present.intersection(limit)
    return needing


def required_by(parent: Binding, obj: Object | None = None) -> RequiredBy:
    """Where the parent needs this object. With none given, wherever a copy of the parent may still run."""
    clusters = footprint(parent.spec) if obj is None else needed_on(parent, obj)
    return _entry(parent.metadata.namespace, parent.metadata.name, clusters)


def on_cluster(parent: Binding, cluster: str) -> Binding:
    """The binding with only those dependencies listed that its copy on this cluster has."""
    if wellknown.DEPENDENCIES not in parent.metadata.annotations:
        return parent
    kept = (each for each in dependencies_of(parent) if (limit := _clusters_of(each)) is None or cluster in limit)
    return with_listed(parent, kept)


def only_on(cluster: str, dependencies: Iterable[Dependency]) -> list[Dependency]:
    return [_limited(each, [cluster]) for each in dependencies]


def as_recorded(parent: Binding, children: Iterable[Binding]) -> list[Dependency]:
    """What the parent needs where, going by the `requiredBy` of its dependencies' own bindings."""
    found = []
    for child in children:
        obj = child.spec.resource
        dependency = Dependency(api_version=obj.api_version, kind=obj.kind, namespace=obj.namespace, name=obj.name)
        for entry in child.spec.required_by:
            if (entry.namespace, entry.name) == (parent.metadata.namespace, parent.metadata.name):
                found.append(_limited(dependency, (each.name for each in entry.clusters)))
    return found


def with_listed(parent: Binding, dependencies: Iterable[Dependency]) -> Binding:
    annotations = {**parent.metadata.annotations, wellknown.DEPENDENCIES: annotation_for(dependencies) or "[]"}
    return replace(parent, metadata=replace(parent.metadata, annotations=annotations))


def required_everywhere(clusters: Collection[str]) -> RequiredBy:
    return _entry("", EVERY_MEMBER, clusters)


def depended_by_labels(parents: Iterable[Binding]) -> dict[str, str]:
    return {names.depended_by_label(p.metadata.namespace, p.metadata.name): permanent_id(p) for p in parents}


def inherit(spec: BindingSpec, parents: Sequence[Binding]) -> BindingSpec:
    """The spec of a dependency with no policy of its own: it overwrites, or is preserved, if any parent is."""
    if not parents:
        return spec
    overwrite = any(parent.spec.conflict_resolution == "Overwrite" for parent in parents)
    return replace(
        spec,
        conflict_resolution="Overwrite" if overwrite else "Abort",
        preserve_resources_on_deletion=any(parent.spec.preserve_resources_on_deletion for parent in parents),
    )


def disagree(parents: Iterable[Binding]) -> bool:
    return len({(p.spec.conflict_resolution, p.spec.preserve_resources_on_deletion) for p in parents}) > 1


def _clusters_of(dependency: Dependency) -> list[str] | None:
    """None stands for every cluster that has a copy."""
    return dependency.clusters if isinstance(dependency, ClusterDependency) else None


def _limited(dependency: Dependency, clusters: Iterable[str] | None) -> Dependency:
    fields = asdict(dependency)
    fields.pop("clusters", None)
    return Dependency(**fields) if clusters is None else ClusterDependency(**fields, clusters=sorted(clusters))


def _identity(dependency: Dependency) -> bytes:
    return msgspec.json.encode(_limited(dependency, None), order="deterministic")


def _entry(namespace: str, name: str, clusters: Collection[str]) -> RequiredBy:
    return RequiredBy(namespace=namespace, name=name, clusters=[TargetCluster(name=each) for each in sorted(clusters)])
