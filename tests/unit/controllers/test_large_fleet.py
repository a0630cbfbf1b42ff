"""What keeps a large fleet from doing everything at once, shown on a small one."""

from collections import Counter

import anyio

from karmadad.controllers.propagation import affected
from karmadad.member.stagger import BATCH, Stagger
from karmadad.runtime.tasks import run_all


def test_probes_that_fall_due_together_begin_in_batches(memory):
    stagger, began = Stagger(), []

    async def probe():
        await stagger.before_probe()
        began.append(anyio.current_time())

    memory.call(run_all, *[probe] * (2 * BATCH + 1))

    assert list(Counter(began).values()) == [BATCH, BATCH, 1]
    assert began[-1] - began[0] < 0.2


def test_a_namespace_is_not_planned_again_for_each_member_that_joins(memory, monkeypatch):
    monkeypatch.setattr(affected, "_MANY_MEMBERS", 2)
    monkeypatch.setattr(affected, "_PAUSE_PER_MEMBER", 5)
    members, listed = memory.add_members(5), memory.config().members
    memory.host.create_namespace("shop")
    daemon = memory.start_daemon(members=[{"name": "member1", "kubeconfig": str(members[0].kubeconfig)}])
    memory.advance(10)
    memory.host.take_writes()

    for count in range(2, 6):
        memory.call(daemon.set_members, listed[:count])
        memory.advance(1)
    memory.until(lambda: all(member.find("v1", "Namespace", "shop") for member in members))

    assert memory.host.take_writes().count("update clusterresourcebindings shop-namespace") == 2
