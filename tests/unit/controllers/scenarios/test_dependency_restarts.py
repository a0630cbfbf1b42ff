"""`restartOnDependencyChange`."""

import json

import pytest

from karmadad.core.restarts import content_of, digest
from tests.harness.api import key_of
from tests.harness.builders import job, policy
from tests.harness.command_line import karmadad
from tests.harness.policies import EVERYWHERE, cluster_wide, override, put, rule
from tests.harness.records import condition, works_of
from tests.harness.restarts import ConfiguredApp, configured, mark_of
from tests.harness.waiting import consistently, eventually
from tests.memory import pods

CANARY = {"name": "canary", "clusters": {"clusterNames": ["member1"]}}


@pytest.fixture
def app(fleet, namespace):
    return ConfiguredApp(fleet, namespace)


def story(member):
    """Each content of the ConfigMap, and each restart, in the order in which the member got them."""
    found = []
    for each in member.server.storage.history:
        if each.old and each.new and each.new["kind"] == "ConfigMap" and each.old["data"] != each.new["data"]:
            found.append(each.new["data"]["key"])
        elif each.old and each.new and each.new["kind"] == "Deployment" and mark_of(each.old) != mark_of(each.new):
            found.append("restart")
    return found


def stories(fleet):
    return [story(member) for member in fleet.members]


def await_rollout(app, phase, message=""):
    def check():
        found = condition(app.binding(), "RolledOut")
        assert found.get("reason") == phase and message in found["message"], (found, app.marks())
        return True

    eventually(check)


def test_only_new_content_restarts_pods(app, fleet, daemon):
    app.deploy(restart=False)
    audit = fleet.audit()
    for change in (
        app.policy(),
        app.settings("first", labels={"team": "a"}),
        app.secret("second", "registry"),
    ):
        app.host.apply(change)
        fleet.memory.advance(2)
    app.host.delete(*key_of(app.settings("")))
    fleet.memory.advance(2)
    app.host.apply(app.settings("first"))
    fleet.memory.advance(2)
    assert [each for each in audit.writes(resource="deployments") if each.cluster != "host"] == []

    app.host.apply(app.secret("second"))
    eventually(lambda: app.restarted() == EVERYWHERE)
    fleet.memory.advance(2)
    audit.mark()
    daemon.restart()
    fleet.memory.advance(3)
    assert audit.writes() == []

    for change in (app.policy(restart=False), app.settings("second"), app.policy()):
        app.host.apply(change)
        fleet.memory.advance(2)
    assert stories(fleet) == [["restart", "second"]] * 3


def test_each_member_restarts_once_its_own_content_has_arrived(app, fleet, start_daemon):
    start_daemon(fleet, members=[{"name": each.name, "kubeconfig": each.kubeconfig} for each in fleet.members[:2]])
    start_daemon(fleet, command="agent", members=[{"name": "member3", "kubeconfig": fleet["member3"].kubeconfig}])
    pinned = override(app.settings(""), rule("member1", plaintext=put("/data/key", "pinned")))
    app.deploy(pinned)
    eventually(lambda: app.marks().keys() == EVERYWHERE)

    with fleet["member2"].failing("(apply|patch) configmaps", 403):
        app.host.apply(app.settings("second"))
        eventually(app.restarted)
        consistently(lambda: app.restarted() == {"member3"}, 3)
    eventually(lambda: app.restarted() == {"member2", "member3"}, 90)
    app.host.delete(*key_of(pinned))
    eventually(lambda: stories(fleet) == [["second", "restart"]] * 3)


def test_it_needs_no_propagate_deps_and_works_on_a_cluster_wide_policy(app, daemon):
    both = cluster_wide(policy(app.web, app.settings(""), restartOnDependencyChange=True))
    for obj in (app.web, app.settings("first"), both):
        app.host.apply(obj)
    consistently(lambda: not app.restarted(), 2)
    app.host.apply(app.settings("second"))
    eventually(lambda: app.restarted() == EVERYWHERE)


def test_a_crash_at_a_restart_neither_repeats_nor_loses_it(app, fleet, daemon):
    app.deploy()
    daemon.process.crash_after("(apply|patch) deployments", on=fleet["member2"])
    app.host.apply(app.settings("second"))
    eventually(lambda: not daemon.process.alive)
    daemon.kill()
    daemon.start()
    eventually(lambda: app.restarted() == EVERYWHERE, 60)
    fleet.memory.advance(2)

    daemon.stop()
    app.host.apply(app.settings("third"))
    daemon.start()
    eventually(lambda: stories(fleet) == [["second", "restart", "third", "restart"]] * 3)


def test_rule_10_a_job_does_not_run_again_for_new_content(app, fleet, daemon, namespace):
    batch = configured(job("batch", namespace))
    app.deploy(batch, policy(batch, propagateDeps=True, restartOnDependencyChange=True))
    eventually(lambda: len(fleet.copies(*key_of(batch))) == 3)
    audit = fleet.audit()
    app.host.apply(app.settings("second"))
    eventually(lambda: app.restarted() == EVERYWHERE)
    assert [each for each in audit.writes(resource="jobs") if each.cluster != "host"] == []


def test_rule_13_only_works_have_what_it_takes_to_check_a_guess_at_a_secret(app, fleet, daemon):
    app.deploy(rollout={"stages": [CANARY]})
    app.host.apply(secret := app.secret("second"))
    eventually(lambda: app.restarted() == EVERYWHERE)

    record = json.loads(works_of(app.host, app.web)["member1"]["metadata"]["annotations"]["karmadad.io/restarts"])
    assert len(record["key"]) == 32
    assert record["changed"] == {"Secret/password": digest(record["key"], content_of(secret))}
    readable = app.host.get(*key_of(app.web)), app.binding(), fleet.copies(*key_of(app.web))
    assert record["key"] not in json.dumps([readable, app.host.events(app.namespace)])


def test_a_rollout_stages_the_restart_and_is_not_started_by_the_field(app, fleet, daemon):
    app.deploy(restart=False, rollout={"stages": [CANARY]})
    await_rollout(app, "Complete")
    first = condition(app.binding(), "RolledOut")
    rollout = {"stages": [CANARY, {"name": "rest", "approval": True}]}
    app.host.apply(app.policy(rollout=rollout))
    consistently(lambda: condition(app.binding(), "RolledOut") == first, 2)

    with fleet["member1"].failing("(apply|patch) configmaps", 403):
        app.host.apply(app.settings("second"))
        consistently(lambda: not app.restarted(), 3)
        why = karmadad("why", "deployment/web", "-n", app.namespace, "--kubeconfig", app.host.kubeconfig).stdout
        assert "waits for the new content of ConfigMap" in " ".join(why.split())
        assert "restart for new content in ConfigMap/settings, Secret/password" in " ".join(why.split())
    await_rollout(app, "Progressing", "waits for approval")
    daemon.restart()
    consistently(lambda: app.restarted() == {"member1"}, 3)

    karmadad("rollout", "approve", "deployment/web", "-n", app.namespace, "--kubeconfig", app.host.kubeconfig)
    await_rollout(app, "Complete")
    last = condition(app.binding(), "RolledOut")
    app.host.apply(app.policy(restart=False, rollout=rollout))
    consistently(lambda: condition(app.binding(), "RolledOut") == last, 2)
    assert stories(fleet) == [["second", "restart"]] * 3


def test_a_restart_that_fails_on_the_canary_is_taken_back(app, fleet, daemon, monkeypatch):
    app.deploy(rollout={"stages": [CANARY], "progressDeadlineSeconds": 3, "onFailure": "Rollback"})
    await_rollout(app, "Complete")
    monkeypatch.setattr(pods, "_is_broken", lambda _: "bad" in story(fleet["member1"])[-2:])
    app.host.apply(app.settings("bad"))
    await_rollout(app, "RolledBack")
    eventually(lambda: not app.restarted())
    assert stories(fleet) == [["bad", "restart", "restart"], ["bad"], ["bad"]]

    app.host.apply(app.settings("good"))
    eventually(lambda: app.restarted() == EVERYWHERE)


def test_a_policys_rollout_stages_content_and_restart_and_takes_both_back(app, fleet, daemon, monkeypatch):
    rollout = {"scope": "Policy", "settleSeconds": 1, "progressDeadlineSeconds": 3, "onFailure": "Rollback"}
    app.deploy(rollout={"stages": [CANARY], **rollout})
    await_rollout(app, "Complete")
    monkeypatch.setattr(pods, "_is_broken", lambda _: story(fleet["member1"])[-2:] == ["bad", "restart"])

    # Even if the restart is slow to go out, the canary does not pass on its old pods.
    with daemon.process.delay("update works .*/web", 1.5):
        app.host.apply(app.settings("bad"))
        eventually(lambda: stories(fleet) == [["bad", "restart", "first", "restart"], [], []])
    assert not app.restarted()

    audit = fleet.audit()
    app.web["spec"]["template"]["spec"]["containers"][0]["image"] = "new"
    for obj in (app.settings("good"), app.secret("second"), app.web):
        app.host.apply(obj)
    eventually(lambda: app.restarted() == EVERYWHERE)
    fleet.memory.advance(2)
    assert [len(audit.writes(cluster=name, resource="deployments")) for name in EVERYWHERE] == [1, 1, 1]
