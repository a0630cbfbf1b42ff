"""Staged rollouts."""

import json

import pytest

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, image_of, manifest, policy
from tests.harness.command_line import karmadad
from tests.harness.records import members_ready
from tests.harness.waiting import consistently, eventually

EVENLY = {"member1": 1, "member2": 1, "member3": 1}
CANARY = {"name": "canary", "clusters": {"clusterNames": ["member1"]}}


class Shop:
    """One Deployment under a rollout, and the ways to look at it."""

    def __init__(self, fleet, namespace):
        self.fleet, self.host, self.namespace = fleet, fleet.host, namespace
        self.key = "apps/v1", "Deployment", "shop", namespace
        self.host.create_namespace(namespace)

    def deploy(self, *stages, template=None, weights=EVENLY, **rollout):
        template = template or deployment("shop", self.namespace, replicas=3, image="v1")
        self.host.apply(template)
        self.govern(*stages, weights=weights, **rollout)

    def govern(self, *stages, weights=EVENLY, **rollout):
        rollout = {"stages": list(stages), "progressDeadlineSeconds": 120, **rollout}
        self.host.apply(
            policy(deployment("shop", self.namespace), weights=weights, rollout=rollout, propagateDeps=True)
        )

    def edit(self, image):
        self.host.patch(*self.key, setting(image))

    def scale(self, replicas):
        self.host.patch(*self.key, {"spec": {"replicas": replicas}})

    def images(self):
        copies = self.fleet.copies(*self.key)
        return {name: image_of(copy) for name, copy in copies.items()}

    def binding(self):
        return self.host.find("work.karmada.io/v1alpha2", "ResourceBinding", "shop-deployment", self.namespace) or {}

    def condition(self):
        conditions = self.binding().get("status", {}).get("conditions", [])
        return next((each for each in conditions if each["type"] == "RolledOut"), {"reason": "", "message": ""})

    def until(self, reason, images, message=""):
        def check():
            assert (self.condition()["reason"], self.images()) == (reason, images)
            assert message in self.condition()["message"]
            return True

        eventually(check, timeout=90)

    def steer(self, *args, code=0):
        connection = "-n", self.namespace, "--kubeconfig", self.host.kubeconfig, "--timeout", "30s"
        return karmadad("rollout", *args, "deployment/shop", *connection, code=code)

    def revisions(self):
        return {each["metadata"]["name"] for each in self.host.list("v1", "Secret", "karmada-system")}

    def await_event(self, reason):
        eventually(lambda: self.host.events(self.namespace, name="shop", reason=reason))

    def images_ever_run(self, member):
        history = self.fleet[member].server.storage.history
        return {image_of(each.new) for each in history if each.collection == ("apps", "deployments") and each.new}


def setting(image):
    return [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]


def everywhere(image, **others):
    return dict.fromkeys(EVENLY, image) | others


@pytest.fixture
def shop(fleet, daemon, namespace):
    members_ready(fleet)
    return Shop(fleet, namespace)


def test_a_broken_image_stops_at_the_canary_and_is_rolled_back_through_a_crash(shop, daemon, fleet, namespace):
    shop.deploy(CANARY)
    shop.until("Complete", everywhere("v1"))
    audit = fleet.audit()

    shop.edit("broken")
    eventually(lambda: shop.images()["member1"] == "broken")
    daemon.kill()
    # Only now, so that the deadline cannot pass before the crash.
    shop.govern(CANARY, progressDeadlineSeconds=6, onFailure="Rollback")
    daemon.start()

    shop.until("RolledBack", everywhere("v1"), "member1 did not become healthy within 6s")
    assert (
        audit.writes(cluster="member2", namespace=namespace)
        == audit.writes(cluster="member3", namespace=namespace)
        == []
    )
    assert image_of(shop.host.get(*shop.key)) == "broken"
    assert "RolledBack" in shop.steer("status", "--watch", code=1).stdout
    assert daemon.metric("karmadad_rollout_events_total", reason="RolloutRolledBack") == 1


def test_clusters_that_wait_follow_scaling_and_drift_repair_and_keep_their_dependencies(shop, fleet, namespace):
    def using(name, image):
        template = deployment("shop", namespace, replicas=3, image=image)
        template["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": name}}]
        shop.host.apply(config_map(name, namespace))
        return template

    two = {"member1": 1, "member2": 1}
    shop.deploy(CANARY, template=using("old", "v1"), weights=two)
    shop.until("Complete", {"member1": "v1", "member2": "v1"})
    gated = {"name": "production", "approval": True}
    shop.govern(CANARY, gated, weights=two)
    eventually(lambda: len(shop.binding()["spec"]["rollout"]["stages"]) == 2)
    shop.host.apply(using("new", "v2"))
    shop.until("Progressing", {"member1": "v2", "member2": "v1"}, "waits for approval")

    shop.scale(6)
    shop.govern(CANARY, gated)
    fleet["member2"].patch(*shop.key, setting("drifted"))
    shop.until("Progressing", everywhere("v1", member1="v2"), "waits for approval")
    eventually(lambda: fleet.replicas("shop", namespace) == {"member1": 2, "member2": 2, "member3": 2})
    assert len(fleet.copies("v1", "ConfigMap", "old", namespace)) == 3

    shop.steer("approve")
    shop.until("Complete", everywhere("v2"))
    eventually(lambda: not fleet.copies("v1", "ConfigMap", "old", namespace))

    shop.steer("undo")
    shop.until("RolledBack", everywhere("v1"))
    shop.await_event("RolloutRolledBack")
    assert len(fleet.copies("v1", "ConfigMap", "old", namespace)) == 3


def test_a_first_deployment_and_an_override_are_staged_and_a_newer_change_needs_its_own_approval(shop, namespace):
    shop.deploy(CANARY, {"name": "production", "approval": True})
    shop.until("Progressing", {"member1": "v1"}, "waits for approval")
    assert 'no stage "prod"' in shop.steer("approve", "--stage", "prod", code=1).stderr
    shop.steer("approve")
    shop.until("Complete", everywhere("v1"))

    retag = {"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "patched"}]}
    shop.host.apply(
        manifest(POLICY_API, "OverridePolicy", "tag", namespace, spec={"overrideRules": [{"overriders": retag}]})
    )
    shop.until("Progressing", everywhere("v1", member1="v1:patched"), "waits for approval")

    shop.steer("pause")
    shop.await_event("RolloutPaused")
    shop.steer("approve")
    shop.edit("v2")
    eventually(lambda: "has yet to act" not in shop.steer("status").stdout)
    shop.until("Paused", everywhere("v1", member1="v1:patched"))
    shop.steer("resume")
    shop.until("Progressing", everywhere("v1", member1="v2:patched"), "waits for approval")
    rows = json.loads(shop.steer("status", "-o", "json").stdout)["clusters"]
    assert [(row["stage"], row["cluster"]) for row in rows] == [
        ("canary", "member1"),
        ("production", "member2"),
        ("production", "member3"),
    ]
    assert shop.images_ever_run("member2") == {"v1"}
    for command in ("why", "status"):
        shown = karmadad(command, "deployment/shop", "-n", namespace, "--kubeconfig", shop.host.kubeconfig).stdout
        assert "on revision" in shown


def test_a_change_at_no_replicas_waits_for_some_and_undo_drops_what_it_replaces(shop, daemon, namespace):
    before = shop.revisions()
    shop.deploy(CANARY, template=deployment("shop", namespace, replicas=0, image="v1"))
    shop.until("Complete", everywhere("v1"))
    assert "Complete" in shop.steer("status", "--watch").stdout

    daemon.stop()
    shop.edit("broken")
    assert "Progressing. The daemon has yet to act" in shop.steer("status").stdout
    daemon.start()
    shop.until("Progressing", everywhere("v1"), "has no replicas")
    shop.scale(3)
    shop.until("Progressing", everywhere("v1", member1="broken"), "is updating member1")

    shop.steer("pause")
    shop.edit("v2")
    eventually(lambda: len(shop.revisions() - before) == 3 and "Paused." in shop.steer("status").stdout)
    shop.steer("undo")
    eventually(lambda: len(shop.revisions() - before) == 2)


def test_a_dependency_follows_its_workload_once_its_own_rollout_is_deleted(shop, fleet, namespace):
    settings, template = config_map("settings", namespace), deployment("shop", namespace, replicas=3)
    template["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    own = policy(settings, rollout={"stages": [CANARY, {"name": "production", "approval": True}]})
    for each in (own, settings, template, policy(template, weights=EVENLY, propagateDeps=True)):
        shop.host.apply(each)
    eventually(lambda: list(fleet.copies(*key_of(settings))) == ["member1"])

    shop.host.delete(*key_of(own))
    shop.host.patch(*key_of(settings), {"data": {"edited": "yes"}})

    eventually(
        lambda: ["edited" in copy.get("data", {}) for copy in fleet.copies(*key_of(settings)).values()] == [True] * 3
    )


def test_an_unreachable_cluster_holds_its_stage_until_it_is_skipped(shop, fleet):
    shop.deploy(CANARY)
    shop.until("Complete", everywhere("v1"))
    shop.govern(CANARY, progressDeadlineSeconds=1, onFailure="Rollback")

    with fleet["member1"].stopped():
        eventually(lambda: "2/3" in str(shop.binding()["status"]))
        shop.edit("v2")
        eventually(lambda: "is held by member1" in shop.condition()["message"])
        consistently(lambda: shop.condition()["reason"] == "Progressing", duration=2)
        shop.govern(CANARY)
        eventually(lambda: shop.binding()["spec"]["rollout"].get("progressDeadlineSeconds") != 1)
        shop.steer("skip", "--cluster", "member1")
        eventually(lambda: shop.condition()["reason"] == "Complete", timeout=90)

    shop.until("Complete", everywhere("v2"))


def test_gaining_and_losing_a_rollout_changes_no_member_and_leaves_no_revision_behind(shop, fleet, namespace):
    template, before = deployment("shop", namespace, replicas=3, image="v1"), shop.revisions()
    shop.host.apply(template)
    shop.host.apply(policy(template, weights=EVENLY))
    eventually(lambda: shop.host.get(*shop.key).get("status", {}).get("readyReplicas") == 3)
    assert "has no staged rollout" in shop.steer("status", code=1).stderr
    audit = fleet.audit()

    shop.govern({"name": "all", "approval": True})
    shop.until("Complete", everywhere("v1"))
    assert len(shop.revisions() - before) == 1
    shop.host.apply(policy(template, weights=EVENLY))
    shop.until("", everywhere("v1"))

    eventually(lambda: shop.revisions() <= before)
    assert [write for write in audit.writes(namespace=namespace) if write.cluster != "host"] == []


def verdict(shop):
    report = json.loads(shop.steer("status", "-o", "json").stdout)
    return report["verdict"], report["message"], {row["cluster"]: row["state"] for row in report["clusters"]}


def refuse_pods(shop, member, message):
    """Reports as a member's Deployment controller does when its pods are refused."""
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message}
    status = {"updatedReplicas": 0, "conditions": [failure]}
    shop.fleet[member].patch(*shop.key, {"status": status}, subresource="status")


def test_a_stage_that_a_quota_holds_says_so_even_after_the_rollback(shop):
    shop.deploy(CANARY)
    shop.until("Complete", everywhere("v1"))
    shop.govern({**CANARY, "soakSeconds": 60}, progressDeadlineSeconds=20, onFailure="Rollback")
    shop.edit("v2")
    shop.until("Progressing", everywhere("v1", member1="v2"), "soaks")

    refuse_pods(shop, "member1", 'pods "shop-5d4-x7k" is forbidden: exceeded quota: small, requested: pods=1')

    reason = "FailedCreate: exceeded quota: small, requested: pods=1"
    shop.until("Progressing", everywhere("v1", member1="v2"), "is updating")
    word, message, states = verdict(shop)
    assert (word, states) == ("Progressing", everywhere("Healthy", member1=f"Unhealthy {reason}"))
    assert message.endswith(f"Now: member1: Unhealthy {reason}.")
    shop.until("RolledBack", everywhere("v1"), f"Cause: member1: {reason}.")


def test_a_member_that_refuses_the_revision_is_not_shown_healthy_on_it(shop, fleet):
    shop.deploy(CANARY, progressDeadlineSeconds=20)
    shop.until("Complete", everywhere("v1"))

    with fleet["member1"].failing("apply deployments", 403):
        shop.edit("v2")
        shop.until("Failed", everywhere("v1"), "Cause: member1: ")
        word, _, states = verdict(shop)
        assert (word, states["member1"].split()[0]) == ("Failed", "Failed")

    eventually(lambda: "Its clusters are healthy now" in verdict(shop)[1], timeout=600)


def test_a_complete_rollout_with_a_sick_cluster_is_degraded(shop, daemon):
    shop.deploy(CANARY)
    shop.until("Complete", everywhere("v1"))
    shop.edit("v2")
    done = json.loads(shop.steer("status", "--watch", "-o", "json").stdout)
    assert (done["verdict"], {row["state"] for row in done["clusters"]}) == ("Complete", {"Healthy"})

    shop.fleet["member2"].patch(
        *shop.key, {"status": {"readyReplicas": 0, "availableReplicas": 0}}, subresource="status"
    )

    eventually(lambda: verdict(shop)[0] == "Degraded")
    assert verdict(shop)[1].endswith("not healthy everywhere. Now: member2: Unhealthy 0/1 replicas ready.")

    daemon.stop()
    shop.steer("undo")
    word, message, states = verdict(shop)
    assert (word, "Every cluster is back" in message, "Healthy" in states.values()) == ("RolledBack", False, False)
