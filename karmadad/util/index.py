"""A map from a key to a set, for finding what a change affects without a scan."""

from collections.abc import Hashable, Iterable, KeysView, Set
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

_FEW = 4  # most keys have no more values than this, and a tuple holds them in a quarter of a set's memory
_NONE: frozenset[Any] = frozenset()


class Index(Generic[K, V]):
    """The values that are listed under each key. A key with no values takes no memory."""

    def __init__(self) -> None:
        self._values: dict[K, set[V] | tuple[V, ...]] = {}

    def __getitem__(self, key: K) -> Set[V]:
        """It may be a live view: copy it before awaiting anything in a loop over it."""
        values = self._values.get(key, _NONE)
        return frozenset(values) if isinstance(values, tuple) else values

    def keys(self) -> KeysView[K]:
        return self._values.keys()

    def move(self, value: V, old: Iterable[K], new: Iterable[K]) -> None:
        """Removes the value from the old keys, and lists it under the new ones."""
        for key in old:
            self._remove(key, value)
        for key in new:
            self._add(key, value)

    def _add(self, key: K, value: V) -> None:
        values = self._values.get(key, ())
        if isinstance(values, set):
            values.add(value)
        elif value not in values:
            self._values[key] = (*values, value) if len(values) < _FEW else {*values, value}

    def _remove(self, key: K, value: V) -> None:
        values = self._values.get(key, ())
        if value not in values:
            return
        if len(values) == 1:
            del self._values[key]
        elif isinstance(values, set):
            values.remove(value)
        else:
            self._values[key] = tuple(each for each in values if each != value)
