"""A full garbage collection waits for a sign of garbage."""

import ctypes
from types import SimpleNamespace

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


@pytest.mark.parametrize(("share_of_a_core", "collections"), [(1, 20), (0.1, 1), (0, 0)])
def test_young_objects_are_collected_by_the_cpu_time_used(memory, monkeypatch, share_of_a_core, collections):
    generations = []
    with monkeypatch.context() as patch:
        patch.setattr(garbage, "time", SimpleNamespace(process_time=lambda: memory.loop.time() * share_of_a_core))
        patch.setattr(garbage, "gc", SimpleNamespace(collect=generations.append))
        memory.spawn(garbage.collect_young_often)
        memory.advance(20.1)
    assert generations == [1] * collections


@pytest.mark.parametrize("is_glibc", [True, False])
def test_free_memory_is_given_back_where_the_c_library_can(memory, monkeypatch, is_glibc):
    calls = []
    library = SimpleNamespace(malloc_trim=calls.append) if is_glibc else SimpleNamespace()
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    memory.spawn(garbage.return_free_memory)
    memory.advance(2.5 * garbage.TRIM_INTERVAL)
    assert len(calls) == (2 if is_glibc else 0)
