"""Objects and their differences, made fit to show: without karmadad's marks, and without a Secret's values."""

from karmadad.api.objects import GroupKind, Object, annotations_of, labels_of, with_value, without
from karmadad.api.resources import SECRET
from karmadad.core.drift import MASK, differences
from karmadad.core.ownership import release_patch
from karmadad.core.pruning import prune
from karmadad.hostless.results import FieldChange


def shown(manifest: Object) -> Object:
    obj = _unmarked(manifest)
    if GroupKind.of(obj) != SECRET.group_kind:
        return obj
    # Any field but these may be a misspelt `data`, and tools copy whole Secrets into annotations.
    masked = {
        key: value if key in ("apiVersion", "kind", "metadata", "type", "immutable") else _masked(value)
        for key, value in obj.items()
    }
    annotations = annotations_of(obj)
    return with_value(masked, ("metadata", "annotations"), _masked(annotations)) if annotations else masked


def changes(before: Object, after: Object) -> tuple[FieldChange, ...]:
    """Between two whole objects. `differences` sees only what its first argument sets, so it is asked both ways."""
    before, after = _unmarked(before), _unmarked(after)
    found = {path: FieldChange(path, old, new) for path, old, new in differences(before, after)}
    found |= {path: FieldChange(path, old, new) for path, new, old in differences(after, before)}
    return tuple(found[path] for path in sorted(found))


def _unmarked(obj: Object) -> Object:
    ours = release_patch(with_value(obj, ("metadata", "resourceVersion"), ""))["metadata"]
    obj = prune(obj)
    for field, values in (("labels", labels_of(obj)), ("annotations", annotations_of(obj))):
        kept = {key: value for key, value in values.items() if key not in ours[field]}
        obj = with_value(obj, ("metadata", field), kept) if kept else without(obj, "metadata", field)
    return obj


def _masked(value: object) -> object:
    return dict.fromkeys(value, MASK) if isinstance(value, dict) else MASK
