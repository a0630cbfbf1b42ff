"""Which workloads need an object beside them, and where."""

from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from karmadad.api import marks, names
from karmadad.api.binding import Binding, BindingSpec, Dependency, RequiredBy, TargetCluster
from karmadad.api.objects import Object, Ref, group_of, labels_of
from karmadad.core.bindings import footprint, permanent_id
from karmadad.core.selectors import labels_match

# Stands in `requiredBy` for the rule that namespaces follow to every member. No binding can have this name.
EVERY_MEMBER = "karmadad:every-member"


def dependencies_of(binding: Binding) -> list[Dependency]:
    """What the binding records that its workload needs."""
    text = binding.metadata.annotations.get(marks.DEPENDENCIES)
    if not text:
        return []
    try:
        return within(binding.metadata.namespace, msgspec.json.decode(text, type=list[Dependency]))
    except msgspec.DecodeError:
        return []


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


def required_by(parent: Binding) -> RequiredBy:
    """A parent needs its dependencies wherever a copy of it may still run."""
    return _entry(parent.metadata.namespace, parent.metadata.name, footprint(parent.spec))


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


def _entry(namespace: str, name: str, clusters: Collection[str]) -> RequiredBy:
    return RequiredBy(namespace=namespace, name=name, clusters=[TargetCluster(name=each) for each in sorted(clusters)])
