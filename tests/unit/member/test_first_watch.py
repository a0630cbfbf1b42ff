"""A kind's first copies wait for its watch, which a large delivery asks of every member at once."""

from collections import Counter

import anyio
import anyio.lowlevel
import pytest

from karmadad.api.objects import Ref
from karmadad.api.resources import NAMESPACE
from karmadad.member.objects import ManagedObjects
from karmadad.member.stagger import WATCHES_AT_ONCE, Stagger
from karmadad.runtime.tasks import beside, run_all


def test_watches_begin_a_few_at_a_time_even_if_no_turn_is_calm(memory, monkeypatch):
    monkeypatch.setattr("karmadad.member.stagger._CALM_TURN", 0)
    stagger, began, turns = Stagger(), [], []

    async def watch():
        await stagger.before_watch()
        began.append(len(turns))

    async def count_turns():
        while len(began) < 10 * WATCHES_AT_ONCE:
            turns.append(None)
            await anyio.lowlevel.checkpoint()

    memory.call(run_all, count_turns, *[watch] * (10 * WATCHES_AT_ONCE))

    assert max(Counter(began).values()) == WATCHES_AT_ONCE
    assert len(turns) <= 22


@pytest.mark.parametrize("is_given_up", [False, True])
def test_a_work_does_not_poll_for_a_watch_that_has_yet_to_begin(memory, is_given_up):
    (member,), looks = memory.add_members(1), []

    class Counting(ManagedObjects):
        def knows(self, resource, ref):
            looks.append(ref)
            return super().knows(resource, ref)

    async def wait():
        async with memory.client(member) as client:
            objects, began = Counting(client, Stagger(), lambda _: None), anyio.current_time()
            objects.watch(NAMESPACE, not_before=began + 60)

            async def give_up():
                await anyio.sleep(30)
                objects.keep_only(lambda *_: not is_given_up)

            async with beside(objects.run, give_up):
                assert await objects.get(NAMESPACE, Ref("", "Namespace", "", "shop")) is None
            return anyio.current_time() - began

    assert memory.call(wait) == pytest.approx(30 if is_given_up else 60, abs=0.4)
    assert len(looks) <= 4
