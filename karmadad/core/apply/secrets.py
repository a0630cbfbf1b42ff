"""Where a Secret's values can be in an object, and the object without them, for whatever shows one."""

from collections.abc import Callable, Sequence
from typing import Any

from karmadad.api import wellknown
from karmadad.api.objects import Object, dig, with_value

MASK = "***"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

Hide = Callable[[str, Any], Any]  # gives what to show, from the name of the map that holds a value, and the value

# Any other field may be a misspelt `data`.
_PLAIN_FIELDS = ("apiVersion", "kind", "metadata", "type", "immutable")
_ANNOTATIONS = ("metadata", "annotations")
_MANIFESTS = ("spec", "workload", "manifests")
_QUOTING_ANNOTATIONS = (wellknown.APPLIED_OVERRIDES, wellknown.APPLIED_CLUSTER_OVERRIDES, LAST_APPLIED)


def is_secret(obj: Object) -> bool:
    return obj.get("kind") == "Secret" and obj.get("apiVersion") == "v1"


def holds_secret(obj: Object) -> bool:
    """Whether it is a Secret, or a Work with one among its manifests."""
    if obj.get("kind") != "Work":
        return is_secret(obj)
    return any(isinstance(each, dict) and is_secret(each) for each in dig(obj, *_MANIFESTS, default=()))


def is_confidential(path: Sequence[object]) -> bool:
    """Whether that part of a Secret may hold its values."""
    if tuple(path[:2]) != _ANNOTATIONS:
        return path[0] not in _PLAIN_FIELDS
    # Tools copy whole Secrets into annotations. Only Karmada's are known to hold no value, nor a hash of one.
    key = str(path[2]) if len(path) > 2 else ""
    return key in _QUOTING_ANNOTATIONS or not key.partition("/")[0].endswith(".karmada.io")


def masked(obj: Object, hide: Hide = lambda _field, _value: MASK) -> Object:
    """A Secret, or a Work that holds one, with its keys but not its values. Any other object is as it was."""
    if is_secret(obj):
        for path in (*((field,) for field in obj), _ANNOTATIONS):
            if is_confidential(path) and (values := dig(obj, *path)):
                obj = with_value(obj, path, _hidden(path, values, hide))
    elif holds_secret(obj):
        obj = with_value(obj, _MANIFESTS, [masked(each, hide) for each in dig(obj, *_MANIFESTS)])
        for key in _QUOTING_ANNOTATIONS:
            if text := dig(obj, *_ANNOTATIONS, key):
                obj = with_value(obj, (*_ANNOTATIONS, key), hide("annotations", text))
    return obj


def _hidden(path: tuple[str, ...], values: Any, hide: Hide) -> Any:
    if not isinstance(values, dict):
        return hide(path[-1], values)
    return {key: hide(path[-1], value) if is_confidential((*path, key)) else value for key, value in values.items()}
