"""A bounded cache of values that their users keep up to date."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Makes a value when its key is first used, and keeps those of the `size` keys that were used last."""

    def __init__(self, size: int, make: Callable[[], V]) -> None:
        self._size, self._make = size, make
        self._values: dict[K, V] = {}  # least recently used first

    def __getitem__(self, key: K) -> V:
        value = self._values[key] = self._values.pop(key) if key in self._values else self._make()
        if len(self._values) > self._size:
            del self._values[next(iter(self._values))]
        return value

    def values(self) -> Iterable[V]:
        return self._values.values()
