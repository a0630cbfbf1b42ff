"""What karmadad does when a cache is behind, or a host has gone back."""

from contextlib import ExitStack

import pytest

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, deployment, image_of, job, manifest, policy
from tests.memory.records import binding_key, cluster_key, condition

WEB = deployment("web", "default")


def image_on(member):
    return image_of(member.get(*key_of(WEB)))


def place(memory, member, template=WEB, **spec):
    memory.host.apply(template)
    memory.host.apply(policy(template, clusters=[member.name], **spec))
    memory.until(lambda: member.find(*key_of(template)))
    memory.advance(2)


@pytest.mark.parametrize("mode", ["Push", "Pull"])
def test_a_new_leader_does_not_undo_an_edit_that_its_cache_has_missed(memory, mode):
    (member,) = memory.add_members(1)
    if mode == "Pull":
        memory.start_daemon(members=[])
    leader, standby = (memory.start_daemon() if mode == "Push" else memory.start_agent(member) for _ in range(2))
    place(memory, member)

    with memory.process_of(standby).hold_watches("deployments|works", on=memory.host):
        memory.host.apply(deployment("web", "default", image="nginx:new"))
        memory.advance(2)
        member.take_writes()
        memory.stop(leader)
        memory.until(lambda: standby.is_leader)
        memory.advance(5)

        assert (image_on(member), member.take_writes()) == ("nginx:new", [])


def test_a_kind_that_cannot_be_read_does_not_hold_up_a_new_leader(memory):
    (member,) = memory.add_members(1)
    leader, standby = memory.start_daemon(), memory.start_daemon()
    place(memory, member, manifest("v1", "ConfigMap", "settings", "default"))
    place(memory, member)

    with memory.host.failing("get configmaps", 503):
        memory.stop(leader)
        memory.until(lambda: standby.is_leader)
        memory.host.apply(deployment("web", "default", image="nginx:new"))
        memory.advance(2)

        assert image_on(member) == "nginx:new"


def test_rule_04_a_copy_that_was_just_deleted_does_not_pass_for_a_replacement(memory):
    first, second = memory.add_members(2)
    daemon = memory.start_daemon()
    place(memory, first)

    with memory.process_of(daemon).hold_watches("deployments", on=first):
        place(memory, second)
        assert first.find(*key_of(WEB)) is None
        memory.host.apply(policy(WEB, clusters=[first.name]))
        memory.until(lambda: second.find(*key_of(WEB)) is None)

        assert first.find(*key_of(WEB))


def test_rule_04_a_report_from_before_a_crash_does_not_pass_for_a_replacement(memory):
    first, second = memory.add_members(2)
    daemon = memory.start_daemon()
    place(memory, first)
    memory.process_of(daemon).crash_after("delete deployments")
    place(memory, second)
    memory.host.apply(policy(WEB, clusters=[first.name]))

    with first.failing("apply deployments", 503):
        memory.start_daemon()
        memory.advance(5)
        assert (first.find(*key_of(WEB)), bool(second.find(*key_of(WEB)))) == (None, True)
    memory.until(lambda: second.find(*key_of(WEB)) is None)


@pytest.mark.parametrize("reply_is_lost", [False, True])
def test_rule_04_a_report_from_before_a_removal_does_not_pass_for_a_replacement(memory, reply_is_lost):
    pull, push = memory.add_members(2)
    daemon = memory.process_of(memory.start_daemon(members=[{"name": push.name, "kubeconfig": str(push.kubeconfig)}]))
    agent = memory.process_of(memory.start_agent(pull))
    place(memory, pull)

    with agent.fail("update works/status", 503), ExitStack() as stack:
        if reply_is_lost:  # to the order to remove the copy, and the daemon then fails to read the Work
            stack.enter_context(daemon.hold_watches("works"))
            stack.enter_context(daemon.lose_reply("update works karmada-es-member1", skip=1))
            stack.enter_context(daemon.fail("get works", 503))
        place(memory, push)
        assert pull.find(*key_of(WEB)) is None
        with agent.fail("apply deployments", 503):
            memory.host.apply(policy(WEB, clusters=[pull.name]))
            memory.advance(3)
            assert push.find(*key_of(WEB))
    memory.until(lambda: push.find(*key_of(WEB)) is None)


@pytest.mark.parametrize("bump", [True, False])
def test_rule_02_a_restore_deletes_nothing_while_the_caches_disagree(memory, bump):
    (member,) = memory.add_members(1)
    process = memory.process_of(memory.start_daemon())
    backup = memory.host.snapshot()
    memory.advance(5)
    place(memory, member)
    member.take_writes()

    with process.delay("get (deployments|propagationpolicies)", 1, on=memory.host):  # the bindings are listed first
        memory.host.restore(backup, bump=bump)
        memory.advance(30)

    assert member.take_writes() == []
    place(memory, member, deployment("later", "default"))


def test_a_broken_watch_alone_does_not_end_the_term(memory, caplog):
    (member,) = memory.add_members(1)
    process = memory.process_of(memory.start_daemon())
    place(memory, member)

    process.drop_connections(memory.host)
    memory.host.apply(deployment("web", "default", image="nginx:new"))
    memory.advance(0.5)

    assert image_on(member) == "nginx:new"
    assert "lost the lease" not in caplog.text


def test_a_rollout_passes_a_pull_member_whose_manifest_it_leaves_as_it_was(memory):
    (member,) = memory.add_members(1)
    memory.start_daemon(members=[])
    memory.start_agent(member)
    place(memory, member, rollout={"stages": [{"name": "all"}]})
    rule = {
        "targetCluster": {"clusterNames": ["another"]},
        "overriders": {"labelsOverrider": [{"operator": "add", "value": {"tier": "edge"}}]},
    }
    spec = {"resourceSelectors": policy(WEB)["spec"]["resourceSelectors"], "overrideRules": [rule]}

    memory.host.apply(manifest(POLICY_API, "OverridePolicy", "web", "default", spec=spec))
    memory.advance(5)

    assert len(memory.host.events("default", reason="RolloutCompleted")) == 2
    assert condition(memory.host.get(*binding_key(WEB)), "RolledOut") == ("True", "Complete")


def test_a_report_that_arrives_during_a_reconcile_is_not_missed(memory):
    pull, push = memory.add_members(2)
    daemon = memory.process_of(memory.start_daemon(members=[{"name": push.name, "kubeconfig": str(push.kubeconfig)}]))
    memory.start_agent(pull)
    config = manifest("v1", "ConfigMap", "settings", "default")
    place(memory, pull, config)

    with daemon.delay_reply("update works karmada-es-member1", 0.1, times=1):
        place(memory, push, config)

    assert pull.find(*key_of(config)) is None


@pytest.mark.parametrize("divided_first", [True, False])
def test_rule_10_a_job_keeps_its_completions_when_its_policy_changes_how_it_is_shared(memory, divided_first):
    members = memory.add_members(2)
    memory.start_daemon()
    batch, names = job("batch", "default", 4), [member.name for member in members]
    policies = [policy(batch, clusters=names), policy(batch, weights=dict.fromkeys(names, 1))]
    memory.host.apply(batch)

    for each in reversed(policies) if divided_first else policies:
        memory.host.apply(each)
        memory.advance(2)
        completions = [member.get(*key_of(batch))["spec"]["completions"] for member in members]
        assert completions == ([2, 2] if divided_first else [4, 4])


def test_a_copy_that_a_new_template_takes_over_keeps_its_dependencies_until_it_goes(memory):
    away, other = memory.add_members(2)
    memory.start_daemon()
    settings, old = manifest("v1", "ConfigMap", "settings", "default"), deployment("web", "default")
    old["spec"]["template"]["spec"]["volumes"] = [{"name": "settings", "configMap": {"name": "settings"}}]
    memory.host.apply(settings)
    place(memory, away, old, propagateDeps=True)
    with away.stopped():
        memory.advance(50)
        memory.host.delete(*key_of(old))
        place(memory, other, WEB, propagateDeps=True)

    with away.failing("delete deployments"):
        memory.advance(60)
        assert away.find(*key_of(old))
        assert away.find(*key_of(settings))
    memory.until(lambda: not (away.find(*key_of(old)) or away.find(*key_of(settings))))
    assert other.find(*key_of(settings)) is None


def test_a_policy_protects_a_template_that_it_had_no_time_to_claim(memory):
    (member,) = memory.add_members(1)
    daemon = memory.process_of(memory.start_daemon())
    place(memory, member)
    preserving = policy(WEB, preserveResourcesOnDeletion=True)
    memory.host.delete(*key_of(preserving))
    memory.advance(2)

    daemon.freeze()
    memory.host.apply(preserving)
    memory.host.delete(*key_of(WEB))
    memory.host.delete(*key_of(preserving))
    daemon.thaw()
    memory.until(lambda: memory.host.find(*binding_key(WEB)) is None)

    assert member.find(*key_of(WEB))


def test_a_new_template_takes_over_a_held_copy_whose_work_was_never_stored(memory):
    old, new = memory.add_members(2)
    daemon = memory.start_daemon()

    def pause(value):
        memory.host.patch(*cluster_key(old.name), {"metadata": {"annotations": {"karmadad.io/paused": value}}})

    with memory.host.failing("create works"):
        place(memory, old)
        memory.kill(daemon)
    pause("true")
    memory.host.delete(*key_of(WEB))
    memory.start_daemon()
    memory.advance(3)
    place(memory, new)
    assert old.find(*key_of(WEB))

    pause(None)
    memory.until(lambda: not old.find(*key_of(WEB)), timeout=20)
