"""What keeps a large fleet from doing everything at once, shown on a small one."""

import re
from collections import Counter
from functools import partial

import anyio
import pytest

from karmadad.controllers.caches import heartbeats
from karmadad.controllers.cluster.registration import Registration
from karmadad.controllers.propagation import affected
from karmadad.kube.retries import RetryTurns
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


def test_silent_members_are_probed_one_at_a_time_and_hold_up_no_other(memory):
    stagger, began = Stagger(), {True: [], False: []}

    async def probe(is_answering):
        await stagger.before_probe(is_answering=is_answering)
        began[is_answering].append(anyio.current_time())

    memory.call(run_all, *[partial(probe, False)] * BATCH, *[partial(probe, True)] * BATCH)

    assert len(set(began[False])) == BATCH
    assert set(began[True]) == {began[False][0]}


def test_the_watches_of_all_silent_members_share_one_rate_of_tries(memory):
    stagger, began = Stagger(), []
    healthy, *silent = (RetryTurns(stagger.retry_slot) for _ in range(101))

    async def retry(turns):
        await turns.wait(0)
        began.append(turns)

    memory.call(run_all, *[partial(turns.wait, 0) for turns in silent])
    memory.advance(1)
    for turns in (*silent, healthy):
        memory.spawn(partial(retry, turns))
    memory.advance(0.95)
    assert len(began) == 11
    assert healthy in began  # its first try does not wait behind their later ones

    for turns in silent:
        turns.note_reply()
    memory.advance(0.01)
    assert len(began) == 101


def test_rule_15_a_thousand_silent_members_are_probed_within_a_short_interval(memory):
    stagger, began = Stagger(probe_interval=2), memory.loop.time()

    memory.call(run_all, *[partial(stagger.before_probe, is_answering=False)] * 1000)

    assert memory.loop.time() - began < 2.01


@pytest.mark.parametrize(("many", "has_agent", "writes"), [(1, False, 9), (0, False, 3), (0, True, 9)])
def test_a_large_fleet_renews_a_push_lease_only_before_it_would_run_out(memory, monkeypatch, many, has_agent, writes):
    monkeypatch.setattr(heartbeats, "_MANY_MEMBERS", many)
    (member,) = memory.add_members(1)
    health = {"interval": "10s", "failureThreshold": "30s"}
    daemon = memory.start_daemon(health=health, **{"members": []} if has_agent else {})
    if has_agent:
        memory.start_agent(member, health=health)
    memory.advance(15)
    memory.host.take_writes()

    for _ in range(90):
        memory.advance(1)
        assert memory.call(daemon._get(heartbeats.Heartbeats).age, member.name) < 11
    assert memory.host.take_writes(ignore=()).count(f"update leases karmada-cluster/{member.name}") == writes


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
