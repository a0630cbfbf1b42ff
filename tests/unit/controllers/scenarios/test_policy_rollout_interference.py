"""A policy's rollout, while Helm's hooks, an autoscaler and edits to the policy act on the same application."""

import pytest

from tests.harness.api import key_of
from tests.harness.application import CANARY, GATE, LABELS, MEMBERS, Application, labelled
from tests.harness.builders import POLICY_API, config_map, job, manifest, service
from tests.harness.records import binding_of, members_ready
from tests.harness.waiting import consistently, eventually
from tests.memory import pods


@pytest.fixture
def app(fleet, daemon, namespace):
    members_ready(fleet)
    return Application(fleet, namespace)


def test_a_hook_before_the_fixed_upgrade_runs_without_the_release_that_was_rolled_back(app, fleet):
    v1 = app.install()
    app.release(*app.objects("v2", image="broken"))
    app.until("RolledBack", v1)

    hooks = [labelled(config_map("script", app.namespace)), labelled(job("migrate", app.namespace))]
    audit = fleet.audit()
    for hook in hooks:
        hook["metadata"]["annotations"] = {"helm.sh/hook": "post-install, pre-upgrade"}
        app.host.apply(hook)
    app.until("RolledBack", [*v1, *hooks])
    app.host.delete(*key_of(hooks[0]))  # as the policy hook-succeeded does
    app.until("RolledBack", [*v1, hooks[1]])

    app.release(*app.objects("v3"))
    app.until("Complete", [*app.objects("v3"), hooks[1]])
    assert len(app.record()["history"]) == len(app.host.list("v1", "Secret", "karmada-system")) == 3
    assert [each.cluster for each in audit.writes(name="migrate", code=201)] == list(MEMBERS)


def test_an_object_that_is_dropped_from_the_selectors_and_then_deleted_stays_until_its_stage(app, fleet):
    def release(*objects):
        keys = map(key_of, objects)
        selectors = [{"apiVersion": version, "kind": kind, "name": name} for version, kind, name, _ in keys]
        app.govern(CANARY, spec={"resourceSelectors": selectors})
        fleet.memory.advance(0.5)
        app.release(*objects)

    good = [*app.objects("v1"), service("old", app.namespace)]
    release(*good)
    app.until("Complete", good)
    audit = fleet.audit()
    release(*app.objects("v2", image="broken"))
    app.until("RolledBack", good)
    assert audit.writes(cluster="member2", verb="delete") == []
    release(*app.objects("v3"))
    app.until("Complete", app.objects("v3"))


def test_a_rollback_removes_an_added_object_that_keeps_the_cluster_unhealthy(app, fleet, monkeypatch):
    v1 = app.install()
    harmful = labelled(service("harmful", app.namespace))
    monkeypatch.setattr(pods, "_is_broken", lambda _: fleet["member1"].find(*key_of(harmful)) is not None)
    app.release(*app.objects("v2"), harmful)
    eventually(lambda: app.record()["progress"].get("phase") == "RolledBack")
    consistently(lambda: "harmful" in app.on("member1"), 15)  # health still has until the deadline
    app.until("RolledBack", v1)


def test_applying_an_exported_policy_rolls_nothing_back(app, fleet):
    app.install()
    exported = app.host.get(*app.policy_key)["metadata"]["annotations"]
    app.release(*app.objects("v2"))
    app.until("Complete", app.objects("v2"))
    record, audit = app.record(), fleet.audit()
    app.host.patch(*app.policy_key, {"metadata": {"annotations": exported}})
    consistently(lambda: not audit.writes(cluster="member2"), 3)
    assert app.record() == record


def test_scaling_during_a_soak_is_no_loss_of_health(app, fleet, monkeypatch):
    web = app.install()[0]
    app.govern(CANARY | {"soakSeconds": 5}, progressDeadlineSeconds=5)
    app.release(*app.objects("v2"))
    app.until("Progressing", app.objects("v1"), canary=app.objects("v2"), message="soaks")
    monkeypatch.setattr(pods, "_DELAY", 1)  # new pods take a while
    for replicas in range(4, 9):
        app.host.patch(*key_of(web), {"spec": {"replicas": replicas}})
        fleet.memory.advance(3)
    app.until("Complete", app.objects("v2"))


def test_status_is_complete_after_a_write_that_leaves_a_secret_as_it_was(app):
    secret = manifest("v1", "Secret", "password", app.namespace, labels=LABELS, data={"value": "c2VjcmV0"})
    app.install(secret)
    app.host.apply(secret, manager="another")
    eventually(lambda: "Complete" in app.steer("status").stdout)


def test_status_calls_a_cluster_that_has_yet_to_get_its_first_revision_pending(app, daemon):
    v1 = app.objects("v1")
    app.govern(CANARY, GATE)
    app.release(*v1)
    app.until("Progressing", [], canary=v1, message="waits for approval")
    eventually(lambda: len(binding_of(app.host, v1[0])["status"]["aggregatedStatus"]) == 3)
    assert "member2: Pending its stage has not come" in app.steer("status").stdout
    with daemon.process.fail("(patch|update) resourcebindings/status .*", 500):
        app.steer("approve")
        app.until("Complete", v1)
        shown = app.steer("status").stdout
    assert "Pending ConfigMap" in shown and "Failed" not in shown


def test_rule_09_a_rollback_leaves_a_member_s_own_object_that_the_revision_has_overwritten(app, fleet):
    v1 = app.install()
    app.govern(CANARY, spec={"conflictResolution": "Overwrite"})
    theirs, ours = service("theirs", app.namespace), service("ours", app.namespace)
    fleet["member1"].apply(theirs)
    app.release(*app.objects("v2", image="broken"), labelled(theirs), labelled(ours))
    app.until("RolledBack", v1)
    assert [each["metadata"]["name"] for each in fleet["member1"].list("v1", "Service", app.namespace)] == ["theirs"]


def test_a_stage_does_not_wait_for_a_dependency_that_an_override_replaces(app, fleet):
    app.host.apply(config_map("local", app.namespace))
    replacing = {"path": "/spec/template/spec/volumes/0/configMap/name", "operator": "replace", "value": "local"}
    spec = {
        "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}],
        "overrideRules": [{"overriders": {"plaintext": [replacing]}}],
    }
    app.host.apply(manifest(POLICY_API, "OverridePolicy", "local", app.namespace, spec=spec))
    app.govern(CANARY)
    app.release(*app.objects("v1"))
    eventually(lambda: app.record().get("progress", {}).get("phase") == "Complete")
    app.govern({**CANARY, "approval": True}, settleSeconds=10)
    app.release(*app.objects("v2"))
    eventually(lambda: len(app.record()["history"]) == 2)
    app.govern({**CANARY, "approval": True}, settleSeconds=300)
    app.release(*app.objects("v3"))
    eventually(lambda: app.record().get("pending"))

    app.steer("approve")

    eventually(lambda: app.on("member1")["web"] == "v2")
