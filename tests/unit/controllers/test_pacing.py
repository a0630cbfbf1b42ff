"""What is written behind gives way to what is more urgent, and no longer than it has to."""

from types import SimpleNamespace

import anyio
import pytest

from karmadad.config import Config
from karmadad.controllers.pacing import RECHECK, TRICKLE, Pacing
from karmadad.runtime.tasks import run_all
from tests.harness.builders import config_map, policy


def test_writes_trickle_under_congestion_and_all_resume_when_it_ends(memory):
    config, turns = Config(), []
    queued = [None] * (config.concurrency.host + 1)
    pacing = Pacing(SimpleNamespace(queues={"propagation": queued}), {}, config)

    async def write():
        began = anyio.current_time()
        await pacing.turn()
        turns.append(anyio.current_time() - began)

    async def deliver():
        await anyio.sleep(2 * TRICKLE + RECHECK / 2)
        queued.clear()

    memory.call(run_all, deliver, *[write] * 4)

    assert turns == pytest.approx([TRICKLE, 2 * TRICKLE, *[2 * TRICKLE + RECHECK] * 2], abs=0.01)


@pytest.mark.parametrize(("size", "looks"), [(3, 50), (1000, 5)])
def test_a_large_fleet_is_searched_for_congestion_more_rarely(memory, size, looks):
    seen = []

    class Member:
        @property
        def executor(self):
            seen.append(self)
            return SimpleNamespace(queue=())

    pacing = Pacing(SimpleNamespace(queues={}), {number: Member() for number in range(size)}, Config())

    async def write_for_a_second():
        for _ in range(1000):
            await pacing.turn()
            await anyio.sleep(0.001)

    memory.call(write_for_a_second)

    assert len(seen) / size == pytest.approx(looks, rel=0.05)


def test_policies_are_labelled_after_a_backlog_of_statuses(memory):
    memory.add_members(1)
    daemon = memory.start_daemon(concurrency={"host": 1}, timers={"statusDelay": 0.25})
    memory.advance(3)
    memory.process_of(daemon).delay("create works|patch propagationpolicies", 0.1)
    memory.host.take_writes()
    templates = [memory.host.create(config_map(f"map-{number}", "default")) for number in range(6)]
    for template in templates:
        memory.host.create(policy(template))
    memory.advance(3)

    writes = [write.split()[1] for write in memory.host.take_writes()]
    assert writes.count("propagationpolicies") == writes.count("resourcebindings/status") == 6
    # The last two are under way, and no backlog. One label may have been due before any status was.
    backlog_end = [index for index, write in enumerate(writes) if write == "resourcebindings/status"][3]
    assert writes[:backlog_end].count("propagationpolicies") <= 1
