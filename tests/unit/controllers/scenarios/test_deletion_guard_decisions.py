"""Safety rule 14: how a hold is ended, and what then becomes of the copies."""

import pytest

from tests.harness.builders import policy
from tests.harness.command_line import table
from tests.harness.deletions import MEMBERS, Shop, app


@pytest.fixture
def shop(fleet, start_daemon):
    return Shop(fleet, start_daemon)


@pytest.mark.parametrize("placement", [{}, {"weights": dict.fromkeys(MEMBERS, 1)}])
def test_rule_14_kept_copies_outlive_their_namespace_and_are_taken_back(fleet, start_daemon, placement):
    shop = Shop(fleet, start_daemon, **placement)
    shop.delete_namespace()
    audit = fleet.audit()
    assert "Kept the copies of 8 templates" in shop.run("deletions", "keep").stdout
    shop.daemon.restart()
    shop.advance(30)

    assert shop.host.find("v1", "Namespace", "shop") is None
    assert (shop.copies(), shop.is_holding()) == (shop.before, False)
    # Ties may leave a member with no share. Its namespace is empty, and goes.
    with_copies = {member for member, _, _ in shop.before}
    assert [write for write in audit.writes() if write.cluster in with_copies] == []

    shop.apply()
    assert shop.copies() == shop.before
    assert [write for write in audit.writes() if write.cluster in with_copies and write.verb != "patch"] == []
    assert "need attention: 0 of 8" in shop.run("status").stdout
    shop.delete(shop.apps[0])
    assert shop.copies().keys() == {key for key in shop.before if key[2] != "web0"}


def test_rule_14_keep_spares_the_dependencies_that_were_not_deleted(shop):
    shop.delete(*shop.apps)
    assert (shop.running(), len(shop.held("ConfigMap"))) == (shop.held().keys(), 4)
    shop.run("deletions", "keep")
    shop.advance(10)

    assert shop.copies() == shop.before
    assert shop.host.list("work.karmada.io/v1alpha2", "ResourceBinding", "shop") == []


def test_rule_14_a_workload_that_is_taken_back_leaves_a_kept_one_its_dependency(fleet, start_daemon):
    shop = Shop(fleet, start_daemon)
    shop.delete_namespace()
    shop.run("deletions", "keep")
    other = {**app("web0"), "metadata": {"name": "other", "namespace": "shop"}}
    shop.host.create_namespace("shop")
    for obj in (shop.settings[0], other, policy(other, clusters=["member1"], propagateDeps=True)):
        shop.host.apply(obj)
    shop.advance(10)

    assert shop.copies().items() > shop.before.items()


def test_rule_14_applying_again_during_a_hold_takes_the_copies_back_and_ends_it(shop):
    shop.delete(shop.policy, *shop.apps, *shop.settings)
    assert shop.is_holding()
    shop.apply()

    assert (shop.copies(), shop.is_holding(), shop.verdicts()) == (shop.before, False, [])
    assert "need attention: 0 of 8" in shop.run("status").stdout


@pytest.mark.parametrize("decision", ["confirm", "keep"])
def test_rule_14_a_move_is_confirmed_or_kept_with_its_dependencies(shop, decision):
    shop.place_on("member1")
    rows = table(shop.run("deletions", decision).stdout)[:-1]
    assert {(row["NAME"][:-1], row["CAUSE"]) for row in rows} == {
        ("deployment/web", "Moved"),
        ("configmap/web", "Unneeded"),
    }
    shop.advance(10)

    left = {key: value for key, value in shop.before.items() if decision == "keep" or key[0] == "member1"}
    assert (shop.copies(), shop.is_holding(), shop.verdicts()) == (left, False, [])
    assert len(shop.host.events("default", reason="DeletionsHeld")) == 1
    shop.place_on(*MEMBERS)
    assert shop.copies().items() >= left.items()


def test_rule_14_keep_covers_a_removal_that_was_being_reviewed_as_the_hold_ended(fleet, start_daemon):
    shop = Shop(fleet, start_daemon, count=5)
    shop.delete(*shop.apps[1:])
    with shop.daemon.process.delay_reply("get propagationpolicies", 8, times=1):
        shop.delete(shop.apps[0])
        shop.run("deletions", "keep")
    assert not shop.is_holding()
    shop.advance(10)

    assert shop.copies() == shop.before


def test_rule_14_keep_needs_no_member(shop):
    shop.delete_namespace()
    shop.agent.stop()
    with shop.fleet["member1"].stopped():
        shop.run("deletions", "keep")
        assert shop.host.find("v1", "Namespace", "shop") is None
    shop.agent.start()
    shop.advance(30)

    assert shop.copies() == shop.before


def test_rule_14_taking_the_key_away_lets_a_hold_go(shop):
    shop.delete_namespace()
    shop.daemon.configure(deletionGuard=None)
    shop.daemon.restart()
    shop.advance(10)

    assert (shop.copies(), shop.is_holding()) == ({}, False)
