"""Safety rule 14: a hold outlasts crashes, a change of leader and lost records."""

import pytest

from karmadad.api import wellknown
from tests.harness.api import key_of
from tests.harness.daemon import member_entries
from tests.harness.deletions import GUARD, MEMBERS, SYSTEM, Shop
from tests.harness.waiting import eventually


@pytest.fixture
def shop(fleet, start_daemon):
    return Shop(fleet, start_daemon)


def test_rule_14_a_hold_ends_on_time_across_a_crash_and_a_second_burst_renews_it(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=8, guard=GUARD | {"window": "10s", "hold": "60s"})
    shop.delete(*shop.apps[:4])
    shop.advance(45)
    shop.delete(*shop.apps[4:])
    shop.advance(20)
    shop.daemon.kill()
    shop.daemon.start()
    shop.advance(30)
    assert shop.copies() == shop.before

    shop.advance(12)
    assert (shop.copies(), shop.is_holding()) == ({}, False)


def test_rule_14_a_hold_that_ran_out_with_no_daemon_spares_what_was_applied_again(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, guard=GUARD | {"window": "10s", "hold": "30s"})
    shop.delete(*shop.apps)
    shop.daemon.stop()
    for obj in shop.apps[1:]:
        shop.host.apply(obj)
    shop.advance(40)
    shop.daemon.start()
    shop.advance(15)

    assert shop.copies() == {key: value for key, value in shop.before.items() if key[2] != "web0"}


def test_rule_14_a_standby_goes_on_holding_with_no_write(shop, start_daemon):
    standby = start_daemon(shop.fleet, wait=False, members=member_entries(shop.fleet.members[:2]), deletionGuard=GUARD)
    shop.delete_namespace()
    audit = shop.fleet.audit()
    shop.daemon.kill()
    shop.agent.restart()
    eventually(lambda: standby.metric("karmadad_held_deletions") == 8)
    shop.advance(10)

    assert (shop.copies(), audit.writes()) == (shop.before, [])


def test_rule_14_a_new_leader_does_not_wait_to_plan_templates_that_went_while_it_stood_by(fleet, start_daemon):
    shop = Shop(fleet, start_daemon)
    start_daemon(fleet, wait=False, members=member_entries(fleet.members[:2]), deletionGuard=GUARD | {"threshold": 1})
    shop.advance(3)
    shop.place_on(*MEMBERS)
    shop.delete(*shop.apps[1:])
    shop.daemon.stop()
    shop.advance(5)
    shop.place_on("member1")

    assert {member for member, _, _ in shop.copies()} == {"member1"}


@pytest.mark.parametrize("writes", [0, 3, 9, 20])
def test_rule_14_a_crash_while_keeping_loses_no_copy(shop, writes):
    shop.delete(*shop.apps)
    crashing = shop.daemon.process
    crashing.crash_after("(patch|update|delete) (namespaces|resourcebindings|works)", skip=writes)
    shop.run("deletions", "keep", "--wait", "2s")
    assert not crashing.alive
    shop.daemon.kill()
    shop.daemon.start()
    shop.advance(30)

    assert (shop.copies(), shop.is_holding(), shop.verdicts()) == (shop.before, False, [])


def test_rule_14_a_confirmation_does_not_cover_what_is_deleted_while_the_daemon_is_down(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=8)
    shop.delete(*shop.apps[:4])
    shop.daemon.stop()
    shop.advance(20)
    assert "has yet to act" in shop.run("deletions", "confirm").stderr
    assert "too late" in shop.run("deletions", "keep", code=1).stderr
    shop.delete(*shop.apps[4:])
    shop.daemon.start()
    shop.advance(10)

    assert shop.running() == shop.held().keys() == {"web4", "web5", "web6", "web7"}


def test_rule_14_an_agent_removes_nothing_when_its_works_or_the_record_of_the_hold_are_deleted(shop):
    shop.delete_namespace()
    for work in shop.host.list("work.karmada.io/v1alpha1", "Work", "karmada-es-member3"):
        shop.host.delete(*key_of(work))
    shop.host.patch(*SYSTEM, {"metadata": {"annotations": {wellknown.DELETION_HOLD: "junk"}}})
    shop.advance(10)

    assert (shop.copies(), len(shop.held())) == (shop.before, 4)
    shop.run("deletions", "confirm")
    assert shop.copies() == {}
