"""Remembers what users' hooks answered, by the content of the question, so that a repeat costs no script or request."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import msgspec

from karmadad.api.objects import without
from karmadad.interpret.hooks import Operation

_ENTRY_OVERHEAD = 200  # the key, two object headers and a slot in the ordered map


def question_key(operation: Operation, arguments: Sequence[Any]) -> bytes:
    """A digest of a question. A write that changes only the resourceVersion asks nothing new."""
    content = [without(each, "metadata", "resourceVersion") if isinstance(each, dict) else each for each in arguments]
    return hashlib.sha256(msgspec.json.encode([operation, content], order="deterministic")).digest()


class AnswerCache:
    """Answers as JSON, which is compact and which nobody can mutate. The least recently used go first."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._answers: OrderedDict[bytes, bytes] = OrderedDict()
        self._bytes = 0

    def get(self, key: bytes) -> bytes | None:
        answer = self._answers.get(key)
        if answer is not None:
            self._answers.move_to_end(key)
        return answer

    def put(self, key: bytes, answer: bytes) -> None:
        if key in self._answers or len(answer) + _ENTRY_OVERHEAD > self.max_bytes:
            return
        self._answers[key] = answer
        self._bytes += len(answer) + _ENTRY_OVERHEAD
        while self._bytes > self.max_bytes:
            self._bytes -= len(self._answers.popitem(last=False)[1]) + _ENTRY_OVERHEAD
