"""When the host's records of a workload go missing, or a template is made anew while a member cannot take note."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, job, policy
from tests.harness.records import BINDING, fully_applied
from tests.harness.waiting import consistently, eventually


@pytest.fixture
def host(fleet, daemon, namespace):
    fleet.host.create_namespace(namespace)
    return fleet.host


@pytest.fixture
def pause(host, daemon):
    def pause(paused):
        patch = {"metadata": {"annotations": {"karmadad.io/paused": "true" if paused else None}}}
        host.patch("cluster.karmada.io/v1alpha1", "Cluster", "member1", patch=patch)
        eventually(lambda: daemon.metric("karmadad_paused", member_cluster="member1") == int(paused))

    return pause


def test_a_lost_binding_keeps_its_shares_even_if_nothing_fits_any_more(fleet, host, daemon, namespace):
    web, shares = deployment("web", namespace, 3), {"member1": 1, "member2": 2}
    host.apply(web)
    host.apply(policy(web, weights=shares))
    fully_applied(host, web)

    daemon.stop()
    host.apply(policy(web, weights={"nowhere": 1}))
    host.patch(*BINDING, "web-deployment", namespace, {"metadata": {"finalizers": None}})
    host.delete(*BINDING, "web-deployment", namespace)
    daemon.start()

    spec = eventually(lambda: host.find(*BINDING, "web-deployment", namespace))["spec"]
    assert {each["name"]: each["replicas"] for each in spec["clusters"]} == shares
    consistently(lambda: fleet.replicas("web", namespace) == shares)


def test_a_dependency_that_is_made_anew_does_not_wait_for_a_paused_member(fleet, host, pause, namespace):
    def values():
        return {name: copy["data"]["key"] for name, copy in fleet.copies(*key_of(settings)).items()}

    web, settings = deployment("web", namespace), config_map("settings", namespace, {"key": "old"})
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    for obj in (settings, web, policy(web, clusters=["member1", "member2"], propagateDeps=True)):
        host.apply(obj)
    eventually(lambda: values() == {"member1": "old", "member2": "old"})

    pause(True)
    host.delete(*key_of(settings))
    eventually(lambda: values() == {"member1": "old"})
    host.apply(config_map("settings", namespace, {"key": "new"}))
    eventually(lambda: values() == {"member1": "old", "member2": "new"})

    pause(False)
    eventually(lambda: values() == {"member1": "new", "member2": "new"})


def test_a_job_that_is_made_anew_never_takes_over_the_old_one(fleet, host, pause, namespace):
    def copy():
        return fleet["member1"].get(*key_of(batch))["metadata"]["uid"]

    batch = job("batch", namespace, suspend=True)
    host.apply(batch)
    host.apply(policy(batch, clusters=["member1"]))
    old = eventually(copy)

    pause(True)
    host.delete(*key_of(batch))
    host.apply(batch)
    eventually(lambda: "deletionTimestamp" in host.get(*BINDING, "batch-job", namespace)["metadata"])
    consistently(lambda: "deletionTimestamp" in host.get(*BINDING, "batch-job", namespace)["metadata"], 0.5)

    pause(False)
    eventually(lambda: copy() != old)


def test_a_removal_is_called_off_when_the_cluster_is_wanted_again(fleet, host, pause, namespace):
    settings = config_map("settings", namespace)
    host.apply(settings)
    host.apply(policy(settings, clusters=["member1"]))
    uid = eventually(lambda: fleet["member1"].find(*key_of(settings)))["metadata"]["uid"]

    pause(True)
    host.apply(policy(settings, clusters=["member2"]))
    eventually(lambda: fleet["member2"].find(*key_of(settings)))
    failing = {"plaintext": [{"path": "/data/absent", "operator": "remove"}]}
    rule = {"targetCluster": {"clusterNames": ["member1"]}, "overriders": failing}
    metadata = {"name": "failing", "namespace": namespace}
    host.apply(
        {"apiVersion": POLICY_API, "kind": "OverridePolicy", "metadata": metadata, "spec": {"overrideRules": [rule]}}
    )
    host.apply(policy(settings, clusters=["member1", "member2"]))
    eventually(lambda: host.events(namespace, name="settings", reason="ApplyOverridePolicyFailed"))
    pause(False)

    consistently(lambda: fleet["member1"].get(*key_of(settings))["metadata"]["uid"] == uid)


@pytest.mark.parametrize("event", ["made anew", "made anew and not bindable at first", "binding lost"])
def test_rule_01_a_new_binding_keeps_what_a_copy_that_missed_an_edit_uses(fleet, host, daemon, pause, namespace, event):
    memory, settings, plain = fleet.memory, config_map("settings", namespace), deployment("web", namespace)
    web = deployment("web", namespace)
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    carrying = policy(web, clusters=["member1"], propagateDeps=True)
    for obj in (settings, web, carrying):
        host.apply(obj)
    fully_applied(host, web)
    pause(True)
    host.apply(plain)  # its Work no longer names the ConfigMap, but the copy does
    memory.advance(2)

    if event == "binding lost":
        daemon.stop()
        host.patch(*BINDING, "web-deployment", namespace, {"metadata": {"finalizers": None}})
        host.delete(*BINDING, "web-deployment", namespace)
        daemon.start()
    else:
        if "not bindable" in event:
            host.apply(policy(web, clusters=["member1"], propagateDeps=True, dependentOverrides=["absent"]))
        host.delete(*key_of(web))
        host.apply(plain)
    memory.advance(2)
    host.apply(carrying)
    memory.advance(2)
    with daemon.process.fail("apply deployments", 500, on=fleet["member1"]):
        pause(False)
        consistently(lambda: fleet["member1"].find(*key_of(settings)), 3)

    eventually(lambda: not fleet["member1"].find(*key_of(settings)))
