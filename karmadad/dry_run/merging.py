"""What a write makes of a stored object, as nearly as that can be told without the server's schemas and defaults."""

from typing import Any

import msgspec

from karmadad.api.objects import Object, annotations_of


def merge_patched(stored: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    base = stored if isinstance(stored, dict) else {}
    changed = {key: merge_patched(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (base | changed).items() if key not in patch or patch[key] is not None}


def applied(stored: Object, body: Object, manager: str) -> Object:
    """A forced server-side apply: the body's fields are set, and those that the manager no longer sets are removed."""
    entries = stored["metadata"].get("managedFields") or ()
    ours = (each for each in entries if (each.get("manager"), each.get("operation")) == (manager, "Apply"))
    return _applied_map(stored, body, next((each.get("fieldsV1") or {} for each in ours), {}))


def raises_generation(before: Object, after: Object) -> bool:
    if (after["apiVersion"], after["kind"]) == ("apps/v1", "Deployment"):
        return (before.get("spec"), annotations_of(before)) != (after.get("spec"), annotations_of(after))
    return any(before.get(key) != after.get(key) for key in (before | after).keys() - {"metadata", "status"})


def _applied(stored: Any, wanted: Any, owned: Object) -> Any:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return _applied_map(stored, wanted, owned)
    if isinstance(stored, list) and isinstance(wanted, list) and any(key.startswith("k:") for key in owned):
        return _applied_list(stored, wanted, owned)
    return wanted


def _applied_map(stored: Object, wanted: Object, owned: Object) -> Object:
    merged = {}
    for key, value in stored.items():
        ours = owned.get(f"f:{key}")
        if ours is None:
            merged[key] = value
        elif ours and isinstance(value, dict | list) and (others := _applied(value, type(value)(), ours)):
            merged[key] = others
    for key, value in wanted.items():
        if value is not None:
            merged[key] = _applied(stored.get(key), value, owned.get(f"f:{key}", {}))
    return merged


def _applied_list(stored: list[Any], wanted: list[Any], owned: Object) -> list[Any]:
    """managedFields name the entries of a merged list by their keys, as in `k:{"name":"web"}`."""
    keyed = [(msgspec.json.decode(key[2:]), fields) for key, fields in owned.items() if key.startswith("k:")]

    def identity(entry: Object) -> tuple[Any, ...]:
        return tuple(entry.get(name, "TCP" if name == "protocol" else None) for name in keyed[0][0])

    ours = {identity(key): fields for key, fields in keyed}
    present = {identity(entry): entry for entry in stored}
    merged = [_applied(present.pop(identity(entry), None), entry, ours.get(identity(entry), {})) for entry in wanted]
    return merged + [entry for key, entry in present.items() if key not in ours]
