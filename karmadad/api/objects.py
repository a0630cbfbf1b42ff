"""How any Kubernetes object is held, named and addressed."""

from functools import lru_cache
from typing import Any, NamedTuple, Self

# A user's object, as JSON. Never mutated once cached: a change copies the path to what it changes.
Object = dict[str, Any]


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def labels_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def dig(value: Any, *path: str, default: Any = None) -> Any:
    """The value at a path of map keys, or the default where the path ends early or in null."""
    for key in path:
        if not isinstance(value, dict):
            return default
        value = value.get(key)
    return default if value is None else value


def with_value(obj: Object, path: tuple[str, ...], value: Any) -> Object:
    """A copy with the value set, which shares everything off the path with the original."""
    key, rest = path[0], path[1:]
    return {**obj, key: with_value(obj.get(key) or {}, rest, value) if rest else value}


def without(obj: Object, *path: str) -> Object:
    """The object less the value at a path. It is copied along the path only if the value is there."""
    key, rest = path[0], path[1:]
    if key not in obj:
        return obj
    if not rest:
        return {name: value for name, value in obj.items() if name != key}
    if not isinstance(obj[key], dict):
        return obj
    inner = without(obj[key], *rest)
    return obj if inner is obj[key] else {**obj, key: inner}


class GroupKind(NamedTuple):
    """A kind, whichever version of its API is used."""

    group: str
    kind: str

    @classmethod
    def of(cls, obj: Object) -> Self:
        return cls(group_of(obj["apiVersion"]), obj["kind"])

    def __str__(self) -> str:
        return f"{self.kind}.{self.group}" if self.group else self.kind


class Ref(NamedTuple):
    """An object's identity, the same in every cluster and API version. Cluster-scoped objects have no namespace."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Object) -> Self:
        metadata = obj["metadata"]
        return cls(group_of(obj["apiVersion"]), obj["kind"], metadata.get("namespace") or "", metadata["name"])

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.group, self.kind)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


@lru_cache(maxsize=1024)
def shared_ref(api_version: str, kind: str, namespace: str, name: str) -> Ref:
    """For a Ref that is kept. A workload is named in a dozen tables, and this way most of them hold the same one."""
    return Ref(group_of(api_version), kind, namespace, name)


def shared_ref_of(obj: Object) -> Ref:
    return shared_ref(obj["apiVersion"], obj["kind"], obj["metadata"].get("namespace") or "", obj["metadata"]["name"])


class Resource(NamedTuple):
    """A kind as one version of an API serves it."""

    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def group_kind(self) -> GroupKind:
        return GroupKind(self.group, self.kind)


def is_unobserved(obj: Object) -> bool:
    """Whether the object's controller has yet to see its latest spec."""
    observed = dig(obj, "status", "observedGeneration")
    return isinstance(observed, int) and observed < obj["metadata"].get("generation", 0)
