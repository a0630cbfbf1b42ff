"""Makes one collection out of several members': its resource version, its pages, and each object's origin.

A merged version is Karmada's: the unpadded base64url of a JSON map from each member to its own version.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from karmadad.api.objects import Object, dig, with_value, without
from karmadad.errors import KarmadadError

CLUSTER = "karmadad.io/cluster"
CACHED_FROM = "resource.karmada.io/cached-from-cluster"  # what Karmada's own URLs call it
ANY_VERSION = "0"

CLUSTER_COLUMN = {
    "name": "Cluster",
    "type": "string",
    "format": "",
    "description": "The member cluster that has the object.",
    "priority": 0,
}


class InvalidToken(KarmadadError):
    """A `continue` parameter that no merged list has given out."""


def merged_version(versions: Mapping[str, str]) -> str:
    return _encode({cluster: version for cluster, version in versions.items() if version})


def member_versions(merged: str) -> dict[str, str]:
    """Each member's part of a merged version. Anything else, such as one member's own version, has no parts."""
    try:
        parts = msgspec.json.decode(_decode(merged), type=dict[str, str])
    except ValueError:
        return {}
    return {cluster: version for cluster, version in parts.items() if version}


class Position(msgspec.Struct, frozen=True):
    """Where a merged list goes on. Members are read in order of name, each at the version of the first page."""

    versions: dict[str, str]
    pending: list[str] = []  # the members that have more
    token: str = ""  # the first of those's own continue token, if it has been read in part

    def encode(self) -> str:
        """The list's `continue`, which is empty at the end."""
        return _encode(self) if self.pending else ""

    @classmethod
    def decode(cls, text: str) -> "Position":
        try:
            return msgspec.json.decode(_decode(text), type=cls)
        except ValueError:
            raise InvalidToken("the continue token is not one that this list has given out") from None


class Extent(NamedTuple):
    """How much one member has answered."""

    size: int
    version: str
    token: str


def first_page(answers: Mapping[str, Extent], limit: int) -> tuple[list[str], Position]:
    """Whose answers make the first page, and where the second begins.

    A member's token resumes only after all that it has sent, so an answer that does not fit waits whole.
    """
    taken: list[str] = []
    pending: list[str] = []
    room, token = limit, ""
    for cluster, answer in sorted(answers.items()):
        if not answer.size and not answer.token:
            continue
        if pending or (taken and answer.size > room):
            pending.append(cluster)
            continue
        taken.append(cluster)
        room -= answer.size
        if answer.token:
            pending, token = [cluster], answer.token
    return taken, Position({cluster: answer.version for cluster, answer in answers.items()}, pending, token)


def marked(obj: Object, origin: Mapping[str, str], version: str) -> Object:
    """The object with the annotations that name its member, at a merged version."""
    annotations = {**dig(obj, "metadata", "annotations", default={}), **origin}
    return {**obj, "metadata": {**obj.get("metadata", {}), "annotations": annotations, "resourceVersion": version}}


def for_member(obj: Object, cluster: str) -> Object:
    """An object that was read from a merged view, as its own member would have given it."""
    for key in (CLUSTER, CACHED_FROM):
        obj = without(obj, "metadata", "annotations", key)
    merged = dig(obj, "metadata", "resourceVersion")
    own = member_versions(merged).get(cluster) if isinstance(merged, str) else None
    return with_value(obj, ("metadata", "resourceVersion"), own) if own else obj


def is_table(obj: Object) -> bool:
    return obj.get("kind") == "Table" and str(obj.get("apiVersion")).startswith("meta.k8s.io/")


def aligned(cells: Sequence[Any], columns: Sequence[Object], wanted: Sequence[Object]) -> list[Any]:
    """A row's cells under other columns. Members of different Kubernetes versions do not all have the same."""
    by_name = dict(zip((column.get("name") for column in columns), cells, strict=False))
    return [by_name.get(column.get("name")) for column in wanted]


def _encode(value: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(value, order="sorted")).rstrip(b"=").decode()


def _decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))
