"""Passes on a member's list as it arrives, and decodes no more of each item than the keys of its metadata.

Decoding 10,000 pods whole would take about a second and 500 MB, on the event loop that also delivers.
"""

import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Raw

from karmadad.api.objects import Object
from karmadad.core.gateway.merging import aligned

Fields = dict[str, Raw]  # one JSON object, whose values are still text

_ARRAY = re.compile(rb'"(items|rows)":\s*\[')
_FIRST_KEY = re.compile(rb'\s*(\{\s*"[^"]*":)')
_MAX_GUESSES = 4

_decode_elements = msgspec.json.Decoder(list[Fields]).decode
_decode_fields = msgspec.json.Decoder(Fields).decode
_decode_cells = msgspec.json.Decoder(list[Raw]).decode
_decode_text = msgspec.json.Decoder(str).decode
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_NULL, _EMPTY = Raw(b"null"), Raw(b'""')


class ListSplitter:
    """Takes a List or a Table in chunks, and gives out the items or rows that are complete.

    Elements begin with the same key, so where one ends can be guessed. A guess is right exactly if all before it
    parses as an array. What no guess finds is parsed at the end. Malformed input raises ValueError.
    """

    def __init__(self) -> None:
        self.envelope: Object = {}  # all but the elements: at first, only what comes before them
        self._head = b""
        self._buffer = bytearray()
        self._next_try = 0  # doubles while guesses fail, so that the work stays linear

    @property
    def held(self) -> int:
        """The bytes that have not been given out."""
        return len(self._head) + len(self._buffer)

    def feed(self, chunk: bytes) -> list[Fields]:
        buffer = self._buffer
        buffer += chunk
        if len(buffer) < self._next_try:
            return []
        self._next_try = 2 * len(buffer)
        if not (self._head or self._find_head()) or not (first := _FIRST_KEY.match(buffer)):
            return []
        separator, end = b"," + first[1], len(buffer)
        for _ in range(_MAX_GUESSES):
            if (end := buffer.rfind(separator, 0, end)) < 0:
                break
            try:
                elements = _decode_elements(b"".join((b"[", buffer[:end], b"]")))
            except ValueError:
                continue
            del buffer[: end + 1]
            self._next_try = 0
            return elements
        return []

    def finish(self) -> list[Fields]:
        fields = _decode_fields(self._head + self._buffer)
        elements = fields.pop("rows", None) or fields.pop("items", _NULL)
        self.envelope = {key: _decode(value) for key, value in fields.items()}
        return [] if elements == _NULL else _decode_elements(elements)

    def _find_head(self) -> bool:
        if not (start := _ARRAY.search(self._buffer)):
            return False
        head = bytes(self._buffer[: start.end()])
        try:
            self.envelope = msgspec.json.decode(head + b"]}", type=Object)
        except ValueError:
            return False
        del self.envelope[start[1].decode()], self._buffer[: len(head)]
        self._head = head
        return True


class Element:
    """An item of a List or a row of a Table, opened as far as the keys of its object's metadata."""

    __slots__ = ("_metadata", "_object", "_row")

    def __init__(self, fields: Fields, *, is_row: bool) -> None:
        self._row = fields if is_row else None
        self._object = _decode_fields(fields.get("object", _NULL)) if is_row else fields
        self._metadata = _decode_fields(self._object.get("metadata", _NULL))

    @property
    def namespace(self) -> str:
        return _decode_text(self._metadata.get("namespace", _EMPTY))

    @property
    def owners(self) -> bytes:
        """Its ownerReferences as JSON. Empty if it has none."""
        owners = self._metadata.get("ownerReferences", _NULL)
        return b"" if owners == _NULL else bytes(owners)

    @owners.setter
    def owners(self, text: bytes) -> None:
        self._metadata["ownerReferences"] = Raw(text)

    def decoded(self) -> Object:
        return {key: _decode(value) for key, value in self._object.items()}

    def replace(self, obj: Object) -> None:
        self._object = _decode_fields(_encode(obj))
        self._metadata = _decode_fields(self._object["metadata"])

    def marked(self, cluster: str, origin: Mapping[str, str], *, row_object: bool = True) -> bytes:
        """As JSON, with the annotations that name its member. A row also gets a cell for that."""
        own = self._metadata.get("annotations", _NULL)
        annotations = origin if own == _NULL else {**_decode_fields(own), **origin}
        obj = {**self._object, "metadata": {**self._metadata, "annotations": annotations}}
        if self._row is None:
            return _encode(obj)
        cells = [*_decode_cells(self._row.get("cells", _NULL)), cluster]
        return _encode({**self._row, "cells": cells, "object": obj if row_object else None})


def realigned(row: bytes, columns: Sequence[Object], wanted: Sequence[Object]) -> bytes:
    """A marked row under another member's columns. Its last cell, the cluster, stays last."""
    fields = _decode_fields(row)
    *cells, cluster = _decode(fields["cells"])
    return _encode({**fields, "cells": [*aligned(cells, columns, wanted), cluster]})
