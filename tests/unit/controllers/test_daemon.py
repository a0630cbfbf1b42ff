"""Every controller together, in memory."""

from karmadad.controllers.caches import kinds
from karmadad.daemon import Daemon
from tests.harness.api import key_of
from tests.harness.builders import deployment, policy


def reconciles(daemon):
    samples = (sample for family in daemon.metrics.collect() for sample in family.samples)
    return sum(each.value for each in samples if each.name == "workqueue_work_duration_seconds_count")


def test_an_edit_is_one_write_on_each_member_and_a_restart_is_none(memory):
    members, host = memory.add_members(2), memory.host
    daemon = memory.start_daemon()
    web = host.create(deployment("web", "default", 4))
    host.create(policy(web, weights={"member1": 3, "member2": 1}))
    memory.advance()
    assert [member.get(*key_of(web))["spec"]["replicas"] for member in members] == [3, 1]
    assert host.get(*key_of(web))["status"]["readyReplicas"] == 4

    for member in members:
        member.take_writes()
    host.patch(*key_of(web), {"spec": {"replicas": 8}})
    memory.advance()
    assert [member.take_writes() for member in members] == [["apply deployments default/web"]] * 2

    memory.advance(10)
    host.take_writes()
    memory.stop(daemon)
    memory.start_daemon()
    memory.advance(30)
    assert [cluster.take_writes() for cluster in (host, *members)] == [[], [], []]


def test_at_a_restart_an_edit_goes_out_before_the_long_lists_begin(memory, monkeypatch):
    def has_listed(cluster, plural):
        return any(each.plural == plural and not each.name for each in cluster.requests)

    monkeypatch.setattr(kinds, "MANY_BINDINGS", 1)
    (member,), host = memory.add_members(1), memory.host
    daemon = memory.start_daemon()
    web = host.create(deployment("web", "default"))
    host.create(policy(web))
    memory.advance(10)
    memory.stop(daemon)
    host.patch(*key_of(web), {"spec": {"replicas": 8}})
    host.requests.clear()
    member.requests.clear()

    memory.launch(Daemon(memory.config(), environment=memory.environment))
    memory.advance(kinds.HEAD_START_SECONDS / 2)
    assert member.get(*key_of(web))["spec"]["replicas"] == 8
    assert not has_listed(host, "works")
    assert not has_listed(member, "deployments")

    memory.advance(kinds.HEAD_START_SECONDS)
    assert has_listed(host, "works")
    assert has_listed(member, "deployments")


def test_a_standby_does_nothing_and_a_leader_that_cannot_renew_stops_writing(memory):
    (member,), host = memory.add_members(1), memory.host
    leader, standby = memory.start_daemon(), memory.start_daemon()
    web = host.create(deployment("web", "default"))
    host.create(policy(web))
    memory.advance()
    assert (reconciles(leader) > 0, reconciles(standby)) == (True, 0)
    assert member.take_writes() == ["apply deployments default/web"]

    with host.failing("update leases karmada-system/"):
        memory.until(lambda: not leader.is_leader, timeout=11)
        host.take_writes()
        host.patch(*key_of(web), {"spec": {"replicas": 2}})
        memory.advance(3)
        assert (host.take_writes(), member.take_writes()) == ([], [])
    memory.until(lambda: member.get(*key_of(web))["spec"]["replicas"] == 2, timeout=20)
    assert leader.is_leader != standby.is_leader
