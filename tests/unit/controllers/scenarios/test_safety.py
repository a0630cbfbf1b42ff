"""The safety rules, by number, as far as they are karmadad's own logic. Rule 4 is with the failover tests."""

import signal

import pytest

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, definition, deployment, job, manifest, policy
from tests.harness.records import (
    CLUSTER,
    binding_of,
    condition,
    fully_applied,
    is_true,
    members_ready,
    propagate,
    uids,
    works_of,
)
from tests.harness.safety import EVERYWHERE, events, holders, item, listing, ready_reason, remove_cluster
from tests.harness.waiting import consistently, eventually


def test_rule_01_a_deleted_policy_deletes_nothing_until_the_binding_is_deleted_too(fleet, daemon, namespace):
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings))
    before = uids(fleet.copies(*key_of(settings)))

    fleet.host.delete(*key_of(policy(settings)))
    eventually(lambda: "karmadad.io/held" in binding_of(fleet.host, settings)["metadata"]["annotations"])
    consistently(lambda: uids(fleet.copies(*key_of(settings))) == before, 0.5)

    fleet.host.delete(*key_of(binding_of(fleet.host, settings)))
    eventually(lambda: holders(fleet, settings) == [] and binding_of(fleet.host, settings) is None)


def test_rule_01_a_binding_that_was_deleted_before_its_policy_deletes_nothing(fleet, daemon, namespace):
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings))
    before, binding = uids(fleet.copies(*key_of(settings))), binding_of(fleet.host, settings)

    with daemon.process.hold_watches("resourcebindings"):
        fleet.host.delete(*key_of(binding))
        fleet.host.delete(*key_of(policy(settings)))
        fleet.memory.advance(1)
    fleet.memory.advance(5)

    assert uids(fleet.copies(*key_of(settings))) == before
    assert "karmadad.io/held" in binding_of(fleet.host, settings)["metadata"]["annotations"]


def test_rule_01_a_bindings_deleted_work_is_no_evidence(fleet, daemon, namespace):
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings))
    before, work = uids(fleet.copies(*key_of(settings))), works_of(fleet.host, settings)["member1"]

    fleet.host.delete(*key_of(work))

    eventually(lambda: is_true(fleet.host.get(*key_of(work)), "Applied"))
    assert uids(fleet.copies(*key_of(settings))) == before


def test_rule_02_a_claimed_templates_deleted_binding_is_made_again(fleet, daemon, namespace):
    web = deployment("web", namespace, replicas=3)
    propagate(fleet.host, web, policy(web, weights={"member1": 1, "member2": 2}))
    before, binding = uids(fleet.copies(*key_of(web))), binding_of(fleet.host, web)

    fleet.host.delete(*key_of(binding))

    eventually(lambda: fleet.host.get(*key_of(binding))["metadata"]["uid"] != binding["metadata"]["uid"])
    assert fully_applied(fleet.host, web)["spec"]["clusters"] == binding["spec"]["clusters"]
    assert uids(fleet.copies(*key_of(web))) == before


def test_rule_03_scaling_to_zero_keeps_the_placement(fleet, daemon, namespace):
    web = deployment("web", namespace, replicas=3)
    propagate(fleet.host, web, policy(web, weights={"member1": 1, "member2": 2}))
    before = uids(fleet.copies(*key_of(web)))

    for replicas, shares in ((0, {"member1": 0, "member2": 0}), (3, {"member1": 1, "member2": 2})):
        fleet.host.patch(*key_of(web), {"spec": {"replicas": replicas}})
        eventually(lambda shares=shares: fleet.replicas("web", namespace) == shares)
    assert uids(fleet.copies(*key_of(web))) == before


def test_rule_10_a_job_runs_once(fleet, daemon, namespace):
    batch = job("batch", namespace, completions=3, suspend=True)
    propagate(fleet.host, batch, policy(batch, weights={"member1": 1, "member2": 2}))

    fleet.host.apply(policy(batch, weights={"member1": 2, "member3": 1}))
    fleet["member1"].delete(*key_of(batch))
    eventually(lambda: item(fleet.host, batch, "member1").get("reason") == "Lost")
    daemon.restart()
    fleet.host.patch(*key_of(batch), {"metadata": {"labels": {"edited": "yes"}}})

    eventually(lambda: "edited" in fleet["member2"].get(*key_of(batch))["metadata"]["labels"])
    consistently(lambda: holders(fleet, batch) == ["member2"], 0.5)
    assert fleet["member2"].get(*key_of(batch))["spec"]["completions"] == 2
    eventually(lambda: "not run again" in item(fleet.host, batch, "member1").get("appliedMessage", ""))


@pytest.mark.parametrize(("path", "value"), [("/metadata/namespace", "default"), ("/kind", "Secret")])
def test_rule_12_an_override_changes_no_namespace_or_kind(fleet, daemon, namespace, path, value):
    settings = config_map(namespace, namespace, {})
    propagate(fleet.host, settings, policy(settings, clusters=["member1"]))

    rule = {"overriders": {"plaintext": [{"path": path, "operator": "replace", "value": value}]}}
    fleet.host.apply(manifest(POLICY_API, "OverridePolicy", "escape", namespace, spec={"overrideRules": [rule]}))

    eventually(lambda: "escape" in events(fleet.host, namespace, "ApplyOverridePolicyFailed"))
    assert fleet["member1"].find("v1", "ConfigMap", namespace, "default") is None
    assert fleet["member1"].find("v1", "Secret", namespace, namespace) is None
    assert holders(fleet, settings) == ["member1"]


def test_rule_06_unknown_is_not_healthy(fleet, start_daemon, start_proxy, namespace):
    flaky = start_proxy(fleet["member2"])
    start_daemon(fleet, members=listing(fleet["member1"], flaky, fleet["member3"]), health={"failureThreshold": "1s"})
    members_ready(fleet)
    web, weights = deployment("web", namespace, replicas=4), {"member1": 1, "member2": 1}
    propagate(fleet.host, web, policy(web, weights=weights))
    eventually(lambda: fleet.host.get(*key_of(web)).get("status", {}).get("readyReplicas") == 4)

    flaky.cut()
    eventually(lambda: fleet.host.get(*key_of(web)).get("status", {}).get("readyReplicas") == 2)
    assert item(fleet.host, web, "member2")["health"] == "Unknown"
    fleet.host.apply(deployment("web", namespace, replicas=8))
    eventually(lambda: fleet.replicas("web", namespace) == {"member1": 6, "member2": 2})

    flaky.heal()
    eventually(lambda: fleet.host.get(*key_of(web)).get("status", {}).get("readyReplicas") == 8)
    members_ready(fleet)


def test_rule_01_failed_lists_and_partial_discovery_delete_nothing(fleet, start_daemon, start_proxy, namespace):
    proxy, host = start_proxy(fleet.host), fleet.host
    daemon = start_daemon(fleet, host={"kubeconfig": proxy.kubeconfig})
    widgets = definition(f"{namespace}.example.com")
    for cluster in fleet.clusters:
        cluster.install_crds(widgets)
    web, widget = deployment("web", namespace), manifest(f"{namespace}.example.com/v1", "Widget", "one", namespace)
    members_ready(fleet)
    propagate(host, web, widget, policy(web, widget))
    daemon.stop()
    audit = fleet.audit()

    proxy.fail(500, when=lambda method, path: path.endswith("/deployments"))
    host.patch(*key_of(widgets), [{"op": "replace", "path": "/spec/versions/0/served", "value": False}])
    eventually(lambda: host.find(*key_of(widget)) is None)
    host.delete(*key_of(binding_of(host, widget)))  # as the garbage collector may
    proxy.requests.clear()
    daemon.start()
    eventually(lambda: sum("/deployments?" in path for _, path in proxy.requests) >= 2)
    members_ready(fleet)
    consistently(lambda: audit.writes(verb="delete", namespace=namespace) == [])

    proxy.heal()
    host.install_crds(widgets)
    host.patch(*key_of(widget), {"size": 2})
    eventually(lambda: [copy.get("size") for copy in fleet.copies(*key_of(widget)).values()] == [2] * 3)
    assert audit.writes(verb="delete", namespace=namespace) == []

    # A deleted CRD does delete its objects, and so their copies.
    host.delete(*key_of(widgets))
    eventually(lambda: holders(fleet, widget) == [])


def test_rule_07_a_member_is_the_cluster_it_was_at_first_contact(fleet, start_daemon, start_proxy, namespace, caplog):
    host, address, impostor = fleet.host, start_proxy(fleet["member1"]), fleet["member2"]
    daemon = start_daemon(fleet, members=listing(address, *fleet.members[1:]))
    members_ready(fleet)
    settings = config_map("settings", namespace)
    propagate(host, settings, policy(settings, clusters=["member1"]))
    eventually(lambda: impostor.find("v1", "Namespace", namespace))
    audit = impostor.audit()

    address.point_at(impostor)
    address.drop_connections()
    host.apply(config_map("settings", namespace, {"key": "edited"}))
    eventually(lambda: ready_reason(host, "member1") == "ClusterIdentityMismatch")
    daemon.restart()
    eventually(lambda: caplog.text.count("ClusterIdentityMismatch") >= 2)
    consistently(lambda: audit.writes(namespace=namespace) == [], 0.5)

    address.point_at(fleet["member1"])
    address.drop_connections()
    eventually(lambda: fleet["member1"].get(*key_of(settings))["data"] == {"key": "edited"})
    assert audit.writes(namespace=namespace) == []
    members_ready(fleet)


def test_rule_07_another_cluster_cannot_confirm_a_removal(fleet, daemon, namespace):
    memory, member, process = fleet.memory, fleet["member1"], daemon.process
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings, clusters=["member1"]))

    with process.hang_credentials(member):
        fleet.host.delete(*key_of(settings))
        memory.advance(0.5)
        memory.clusters[member.url] = fleet["member2"]
    memory.advance(2)
    memory.clusters[member.url] = member

    eventually(lambda: binding_of(fleet.host, settings) is None)
    assert holders(fleet, settings) == []


def test_rule_07_neither_the_host_nor_a_twin_is_a_member(fleet, start_daemon, start_proxy, namespace):
    host = fleet.host
    daemon = start_daemon(fleet)
    members_ready(fleet)
    wrong = {"mirror": start_proxy(host), "twin": start_proxy(fleet["member1"])}
    extra = [{"name": name, "kubeconfig": proxy.kubeconfig} for name, proxy in wrong.items()]
    daemon.configure(members=listing(*fleet.members) + extra)
    daemon.signal(signal.SIGHUP)
    for name, why in (("mirror", "the host itself"), ("twin", "the same cluster as member1")):
        eventually(lambda name=name: ready_reason(host, name) == "ClusterIdentityMismatch")
        assert why in condition(host.get(*CLUSTER, name), "Ready")["message"]
    settings = config_map("settings", namespace)
    propagate(host, settings, policy(settings))

    assert holders(fleet, settings) == EVERYWHERE
    assert [proxy.counter.writes for proxy in wrong.values()] == [[], []]


def test_rule_08_leaving_keeps_what_runs(fleet, start_daemon, namespace):
    host, daemon = fleet.host, start_daemon(fleet, failover={"after": "1s"}, timers={"leaveTimeout": "1s"})
    members_ready(fleet)
    web = deployment("web", namespace, replicas=4)
    propagate(host, web, policy(web, weights={"member1": 1, "member3": 1}))
    audit = fleet["member3"].audit()

    daemon.configure(members=listing(*fleet.members[:2]))
    daemon.restart()
    eventually(lambda: ready_reason(host, "member3") == "ClusterNotListed")
    cordon = "cluster.karmada.io/unschedulable"
    eventually(lambda: any(each["key"] == cordon for each in host.get(*CLUSTER, "member3")["spec"].get("taints", ())))
    consistently(lambda: fleet.replicas("web", namespace) == {"member1": 2, "member3": 2}, 2)

    # Nothing can reach it to delete its objects, and it leaves all the same.
    host.patch(*CLUSTER, "member3", patch={"metadata": {"annotations": {"karmadad.io/delete-objects": "true"}}})
    remove_cluster(host, "member3")
    eventually(lambda: fleet.replicas("web", namespace) == {"member1": 4, "member3": 2})
    assert audit.writes() == []

    host.delete(*key_of(web))
    eventually(lambda: binding_of(host, web) is None)
    fleet["member3"].delete(*key_of(web))
    eventually(lambda: host.find("v1", "Namespace", "karmada-es-member3") is None, timeout=90)
