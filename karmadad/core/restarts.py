"""Restarts for `restartOnDependencyChange`: a mark in the pod template that changes when configuration does.

A record notes the content of each ConfigMap and Secret when it was first seen, and what has changed since. There is no
mark until something has, so turning the field on restarts nothing. Content that changes back brings its mark back, so
a rollback returns to the pods that ran before it.

Every digest is keyed. The key is only in Works, whose readers can read the Secrets themselves.
"""

import hashlib
from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from karmadad.api import wellknown
from karmadad.api.meta import Model, read_annotation
from karmadad.api.objects import GroupKind, Object, dig, with_value, without

MARK = f"{wellknown.OWN_PREFIX}restarted-for"  # on a copy's pod template
RECORD = f"{wellknown.OWN_PREFIX}restarts"  # on a Work; under a rollout also on the binding, without the key
_POD_ANNOTATIONS = ("spec", "template", "metadata", "annotations")

# The kinds that replace their pods when `spec.template` changes. Any other might refuse that, or run a job again.
KINDS = frozenset(
    {
        *(GroupKind("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
        *(GroupKind("apps.kruise.io", kind) for kind in ("CloneSet", "StatefulSet", "DaemonSet")),
    }
)


class RestartRecord(Model, frozen=True, kw_only=True):
    """The configuration that pods were started with, by names such as Secret/tls. Its field names are stored."""

    key: str = ""  # on a binding, only the key's fingerprint
    base: str = ""  # the mark while nothing has changed
    first: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    changed: dict[str, str] = {}  # noqa: RUF012
    revision: str = ""  # with `good`, the last good revision of a rollout
    good: "RestartRecord | None" = None  # the record as it was on that revision

    @property
    def digests(self) -> dict[str, str]:
        return self.first | self.changed

    @property
    def mark(self) -> str:
        return digest("", [self.base, self.changed]) if self.changed else self.base


def digest(key: str, value: object) -> str:
    content = msgspec.json.encode(value, order="sorted")
    return hashlib.blake2b(content, key=key.encode()[:64], digest_size=8).hexdigest()


def content_of(obj: Object) -> list[Object]:
    """What a pod can read of a ConfigMap or a Secret."""
    return [obj.get(field) or {} for field in ("data", "binaryData", "stringData")]


def followed(record: RestartRecord, names: Collection[str], digests: Mapping[str, str]) -> RestartRecord:
    """The record with these digests. One of `names` that has none keeps its last, so a deletion restarts nothing."""
    if any(name not in names for name in record.changed):  # no longer using one must not move the mark either
        record = replace(record, base=record.mark, first=record.digests, changed={})
    present = {name: value for name, value in (record.digests | dict(digests)).items() if name in names}
    first = {name: record.first.get(name, value) for name, value in present.items()}
    return replace(record, first=first, changed={name: each for name, each in present.items() if each != first[name]})


def stopped(record: RestartRecord) -> RestartRecord:
    """It keeps only the mark, as taking that off would restart the pods."""
    return RestartRecord(base=record.mark)


def on_revision(record: RestartRecord, before: str, after: str, *, good: str, target: str) -> RestartRecord:
    """The record of a copy that goes from one revision of a rollout to another. A rollback takes its restart back."""
    if before == after:
        return record
    if record.good and after == record.revision != target:
        return record.good
    return replace(record, revision=good, good=replace(record, revision="", good=None)) if before == good else record


def marked(obj: Object, mark: str) -> Object:
    return with_value(obj, (*_POD_ANNOTATIONS, MARK), mark) if mark else obj


def unmarked(obj: Object, mark: str) -> Object:
    """The object as it was before `marked`."""
    if not mark:
        return obj
    obj = without(obj, *_POD_ANNOTATIONS, MARK)
    return obj if dig(obj, *_POD_ANNOTATIONS) else without(obj, *_POD_ANNOTATIONS)


def read_restarts(annotations: Mapping[str, str]) -> RestartRecord:
    return read_annotation(annotations, RECORD, RestartRecord) or RestartRecord()


def annotation_for(record: RestartRecord) -> str | None:
    return msgspec.json.encode(record, order="sorted").decode() if record != RestartRecord() else None
