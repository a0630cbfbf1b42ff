"""Many keys are visited in slices, and few at once."""

import anyio

from karmadad.runtime import sweep
from karmadad.runtime.sweep import Sweep


def test_few_keys_are_visited_at_once_and_many_over_several_turns_in_order(memory, monkeypatch):
    monkeypatch.setattr(sweep, "SLICE", 2)
    visited = []
    keys = Sweep(visited.append)
    keys.add("ab")
    assert visited == ["a", "b"]
    memory.spawn(keys.run)
    memory.advance()

    async def add_many():
        keys.add("cdefg")
        keys.add("gh")
        sizes = {len(visited)}
        while len(visited) < 8:
            await anyio.lowlevel.checkpoint()
            sizes.add(len(visited))
        return sizes

    assert (memory.call(add_many), "".join(visited)) == ({4, 6, 8}, "abcdefgh")
