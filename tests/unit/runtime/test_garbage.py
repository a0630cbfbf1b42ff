"""A full garbage collection waits for a sign of garbage."""

import pytest

from karmadad.runtime import garbage


@pytest.mark.parametrize(
    ("peaks", "found", "days"),
    [
        ([100, 105, 109], [], []),
        ([200, 200, 215], [0], [0]),
        ([200, 200, 200], [garbage.LITTLE, 0], [0, 1]),
    ],
    ids=["steady", "the caches have grown", "a leak"],
)
def test_a_full_collection_follows_growth_until_one_finds_little(memory, monkeypatch, peaks, found, days):
    readings, results, collected = iter([100, *peaks]), iter(found), []

    def collect():
        collected.append(int(memory.loop.time() // garbage.INTERVAL) - 1)
        return next(results)

    with monkeypatch.context() as patch:
        patch.setattr(garbage, "_peak_memory", readings.__next__)
        patch.setattr(garbage.gc, "collect", collect)
        memory.spawn(garbage.collect_when_grown)
        memory.advance(3.5 * garbage.INTERVAL)
    assert collected == days
