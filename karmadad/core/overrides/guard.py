"""What no override may do: turn an object into another one, or break the metadata that later stages rely on."""

from typing import Any

from karmadad.api import syntax
from karmadad.api.objects import Object, dig
from karmadad.core.overrides.patch import Inapplicable

# Whoever can write an OverridePolicy in one namespace could otherwise write anything, anywhere on a member.
_IDENTITY = (("apiVersion",), ("kind",), ("metadata", "namespace"), ("metadata", "name"))


def check_outcome(before: Object, after: Any, pointer: str) -> None:
    if not isinstance(dig(after, "metadata"), dict):
        raise Inapplicable(pointer, "an override must leave metadata a map")
    for path in _IDENTITY:
        if dig(after, *path) != dig(before, *path):
            raise Inapplicable(pointer, f"an override cannot change {'.'.join(path)}")
    for field in ("labels", "annotations"):
        old, new = before["metadata"].get(field), after["metadata"].get(field)
        if new is old or new is None:
            continue
        if not isinstance(new, dict) or not all(isinstance(value, str) for value in new.values()):
            raise Inapplicable(pointer, f"an override must leave metadata.{field} a map of strings")
        for key, value in new.items():
            if value != dig(old, key) and not _well_formed(field, key, value):
                raise Inapplicable(pointer, f"the entry {key!r} would not be valid in metadata.{field}")


def _well_formed(field: str, key: str, value: str) -> bool:
    if field == "annotations":
        return syntax.is_annotation_key(key)
    return syntax.is_label_key(key) and syntax.is_label_value(value)
