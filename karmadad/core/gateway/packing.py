"""How the search cache holds an object: trimmed, as compressed JSON. A running pod takes about 1 KiB."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import orjson

from karmadad.api.objects import Object, annotations_of, labels_of, without
from karmadad.core.apply.secrets import LAST_APPLIED

_WINDOW_BITS = 14
_MEMORY_LEVEL = 5  # a compressor is made for each object, and the default's tables take longer to clear than to use


class Packed(NamedTuple):
    """One object, with what a search needs in order to pass it over unopened."""

    namespace: str
    name: str
    labels: bytes  # JSON
    data: bytes


class Packer:
    """Packs the objects of one kind on one member.

    One object alone compresses badly. Those of a kind have most of their text in common, so the first is the
    dictionary for the rest.
    """

    def __init__(self, origin: Mapping[str, str]) -> None:
        """`origin` is the annotations that name the member."""
        self._origin = origin
        self._dictionary = b""

    def pack(self, obj: Object) -> Packed:
        annotations = {**without(annotations_of(obj), LAST_APPLIED), **self._origin}
        metadata = {**without(obj["metadata"], "managedFields"), "annotations": annotations}
        text = orjson.dumps({**obj, "metadata": metadata})
        self._dictionary = self._dictionary or text[: 1 << _WINDOW_BITS]
        compressor = zlib.compressobj(wbits=-_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=self._dictionary)
        # By msgspec, as the bytes that orjson returns keep their spare room.
        labels = msgspec.json.encode(labels_of(obj))
        data = compressor.compress(text) + compressor.flush()
        return Packed(metadata.get("namespace") or "", metadata["name"], labels, data)

    def unpack(self, packed: Packed) -> bytes:
        """The object's JSON."""
        return zlib.decompressobj(-_WINDOW_BITS, self._dictionary).decompress(packed.data)
