"""Bounded memories for a listener that strangers can reach. The time is passed in."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

MAX_ENTRIES = 4096


class RecentAnswers(Generic[K, V]):
    """Keeps answers for a short time. When it is full, the one that was given longest ago makes room."""

    def __init__(self, lifetime: float, size: int = MAX_ENTRIES) -> None:
        self._lifetime = lifetime
        self._size = size
        self._entries = OrderedDict[K, tuple[float, V]]()

    def __contains__(self, key: K) -> bool:
        """Whether it was ever answered, as far as there is room to remember."""
        return key in self._entries

    def get(self, key: K, now: float) -> V | None:
        entry = self._entries.get(key)
        return entry[1] if entry and now - entry[0] < self._lifetime else None

    def put(self, key: K, answer: V, asked_at: float) -> None:
        """An answer ages from when it was asked for, so a slow one is not trusted for longer."""
        self._entries[key] = asked_at, answer
        self._entries.move_to_end(key)
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)


class RateLimiter(Generic[K]):
    """A token bucket for each key."""

    def __init__(self, rate: float, burst: int) -> None:
        self._rate = rate
        self._burst = burst
        self._buckets = RecentAnswers[K, tuple[float, float]](burst / rate)  # by then it is full again

    def admit(self, key: K, now: float) -> bool:
        tokens, since = self._buckets.get(key, now) or (self._burst, now)
        tokens = min(self._burst, tokens + (now - since) * self._rate)
        if tokens >= 1:
            self._buckets.put(key, (tokens - 1, now), now)
        return tokens >= 1
