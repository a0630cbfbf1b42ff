"""What keeps a large fleet from doing everything at once, shown on a small one."""

import re
from collections import Counter

import anyio

from karmadad.controllers.cluster.registration import Registration
from karmadad.controllers.propagation import affected
from karmadad.member.stagger import BATCH, Stagger
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.tasks import run_all
from tests.memory.process import MemoryClient


def test_probes_that_fall_due_together_begin_in_batches(memory):
    stagger, began = Stagger(), []

    async def probe():
        await stagger.before_probe()
        began.append(anyio.current_time())

    memory.call(run_all, *[probe] * (2 * BATCH + 1))

    assert list(Counter(began).values()) == [BATCH, BATCH, 1]
    assert began[-1] - began[0] < 0.2


def test_an_idle_member_is_read_only_at_its_probes(memory, monkeypatch):
    (member,), reads, attempt = memory.add_members(1), [], MemoryClient._attempt

    async def counted(client, access, method, target, *rest):
        if client.name == member.name:
            reads.append((anyio.current_time(), target))
        return await attempt(client, access, method, target, *rest)

    def comparisons():
        text = daemon._get(Metrics).render().decode()
        return float(re.search(r"cluster_sync_status_duration_seconds_count\S+ (\S+)", text)[1])

    monkeypatch.setattr(MemoryClient, "_attempt", counted)
    daemon = memory.start_daemon(health={"interval": "10s"}, timers={"discovery": "30s"})
    memory.advance(15)
    began = reads[0][0]
    assert [round(time - began) for time, target in reads if target == "/apis" and time > began + 0.1] == [3]
    before = comparisons()
    reads.clear()
    memory.advance(90)

    counts = Counter(target for _, target in reads)
    assert counts == {"/readyz": 9, "/api/v1/namespaces/kube-system": 9, "/api": 3, "/apis": 3, "/version": 1}
    probes = [time for time, target in reads if target == "/readyz"]
    assert all(any(0 <= time - probe < 0.1 for probe in probes) for time, _ in reads)
    assert comparisons() - before == 9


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


def test_a_dead_members_watches_take_turns_and_all_return_with_it(memory, monkeypatch):
    (member,), tries, attempt = memory.add_members(1), [], MemoryClient._attempt

    async def counted(client, access, method, target, *rest):
        if client.name == member.name:
            tries.append(target)
        return await attempt(client, access, method, target, *rest)

    monkeypatch.setattr(MemoryClient, "_attempt", counted)
    memory.start_controllers(Registration)
    memory.advance(5)
    watches = sum("watch=true" in target for target in tries)
    member.stop()
    memory.advance(30)
    tries.clear()
    memory.advance(35)
    assert 9 <= len([target for target in tries if target != "/readyz"]) <= 11  # one in 3.5 s

    tries.clear()
    member.start()
    memory.advance(5.5)
    assert sum("watch=true" in target for target in tries) == watches >= 5
