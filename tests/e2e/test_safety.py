"""The safety rules, by number. Rule 4's automatic half is with the failover tests."""

import base64
import json
import secrets
import signal

import pytest

from karmadad.member.identity import GRACE
from tests.harness.admission import admission_webhook
from tests.harness.api import ApiFailure, key_of
from tests.harness.builders import (
    POLICY_API,
    config_map,
    definition,
    deployment,
    job,
    manifest,
    policy,
    service,
    volume_claim,
)
from tests.harness.records import (
    BINDING_API,
    CLUSTER,
    WORK,
    binding_of,
    condition,
    fully_applied,
    is_true,
    members_ready,
    propagate,
    uids,
    works_of,
)
from tests.harness.waiting import consistently, eventually, steady

portable = pytest.mark.portable
CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
EVERYWHERE = ["member1", "member2", "member3"]


def holders(fleet, template):
    return sorted(fleet.copies(*key_of(template)))


def images(fleet, web):
    copies = fleet.copies(*key_of(web))
    return {member: copy["spec"]["template"]["spec"]["containers"][0]["image"] for member, copy in copies.items()}


def item(host, template, cluster):
    """What the binding's status says of one cluster."""
    items = (binding_of(host, template) or {}).get("status", {}).get("aggregatedStatus", [])
    return next((each for each in items if each["clusterName"] == cluster), {})


def events(host, namespace, reason):
    return " | ".join(event["message"] for event in host.events(namespace, reason=reason))


def ready_reason(host, name):
    return condition(host.get(*CLUSTER, name), "Ready").get("reason")


def listing(*members):
    """The config's member list, from Apis and Proxies."""
    return [{"name": m.name, "kubeconfig": getattr(m, "daemon_kubeconfig", m.kubeconfig)} for m in members]


def member_writes(audit, **match):
    return [write for write in audit.writes(**match) if write.cluster != "host"]


def refusal(api, obj):
    try:
        api.apply(obj, dryRun="All")
    except ApiFailure as failure:
        return failure.message
    return ""


def remove_cluster(host, name):
    host.delete(*CLUSTER, name)
    eventually(lambda: host.find(*CLUSTER, name) is None, timeout=90)


@portable
def test_rule_01_delete_only_on_positive_evidence(fleet, daemon, namespace):
    """The copy that we made goes with its template. One that has since become someone else's does not."""
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings))
    fleet["member2"].patch(*key_of(settings), {"metadata": {"annotations": {"karmadad.io/fleet": "another"}}})

    fleet.host.delete(*key_of(settings))

    eventually(lambda: binding_of(fleet.host, settings) is None)
    assert holders(fleet, settings) == ["member2"]


@portable
def test_rule_01_a_deleted_policy_deletes_nothing_until_the_binding_is_deleted_too(fleet, daemon, namespace):
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings))
    before = uids(fleet.copies(*key_of(settings)))

    fleet.host.delete(*key_of(policy(settings)))
    eventually(lambda: "karmadad.io/held" in binding_of(fleet.host, settings)["metadata"]["annotations"])
    consistently(lambda: uids(fleet.copies(*key_of(settings))) == before, 0.5)

    fleet.host.delete(*key_of(binding_of(fleet.host, settings)))
    eventually(lambda: holders(fleet, settings) == [] and binding_of(fleet.host, settings) is None)


@portable
def test_rule_01_a_work_that_a_user_wrote_takes_its_objects_along(fleet, daemon, namespace):
    fleet["member1"].create_namespace(namespace)
    members_ready(fleet)
    settings = config_map("settings", namespace)
    work = manifest(*WORK, namespace, "karmada-es-member1", spec={"workload": {"manifests": [settings]}})
    fleet.host.apply(work)
    eventually(lambda: is_true(fleet.host.get(*key_of(work)), "Applied"))
    assert holders(fleet, settings) == ["member1"]

    fleet.host.delete(*key_of(work))

    eventually(lambda: fleet.host.find(*key_of(work)) is None)
    assert holders(fleet, settings) == []


@portable
def test_rule_01_a_bindings_deleted_work_is_no_evidence(fleet, daemon, namespace):
    settings = config_map("settings", namespace)
    propagate(fleet.host, settings, policy(settings))
    before, work = uids(fleet.copies(*key_of(settings))), works_of(fleet.host, settings)["member1"]

    fleet.host.delete(*key_of(work))

    eventually(lambda: is_true(fleet.host.get(*key_of(work)), "Applied"))
    assert uids(fleet.copies(*key_of(settings))) == before


@portable
def test_rule_02_a_claimed_templates_deleted_binding_is_made_again(fleet, daemon, namespace):
    web = deployment("web", namespace, replicas=3)
    propagate(fleet.host, web, policy(web, weights={"member1": 1, "member2": 2}))
    before, binding = uids(fleet.copies(*key_of(web))), binding_of(fleet.host, web)

    fleet.host.delete(*key_of(binding))

    eventually(lambda: fleet.host.get(*key_of(binding))["metadata"]["uid"] != binding["metadata"]["uid"])
    assert fully_applied(fleet.host, web)["spec"]["clusters"] == binding["spec"]["clusters"]
    assert uids(fleet.copies(*key_of(web))) == before


@portable
def test_rule_03_no_fit_keeps_the_last_placement(fleet, daemon, namespace):
    web = deployment("web", namespace)
    propagate(fleet.host, web, policy(web, clusters=["member1"]))

    nowhere = {"clusterAffinity": {"labelSelector": {"matchLabels": {"planet": "mars"}}}}
    fleet.host.apply(policy(web, placement=nowhere))
    eventually(lambda: not is_true(binding_of(fleet.host, web), "Scheduled"))
    fleet.host.apply(deployment("web", namespace, image="nginx:1.28"))

    eventually(lambda: images(fleet, web) == {"member1": "nginx:1.28"})
    scheduled = condition(binding_of(fleet.host, web), "Scheduled")
    assert scheduled["status"] == "False"
    assert all(name in scheduled["message"] for name in EVERYWHERE), scheduled


@portable
def test_rule_03_scaling_to_zero_keeps_the_placement(fleet, daemon, namespace):
    web = deployment("web", namespace, replicas=3)
    propagate(fleet.host, web, policy(web, weights={"member1": 1, "member2": 2}))
    before = uids(fleet.copies(*key_of(web)))

    for replicas, shares in ((0, {"member1": 0, "member2": 0}), (3, {"member1": 1, "member2": 2})):
        fleet.host.kubectl("scale", "-n", namespace, "deployment/web", f"--replicas={replicas}")
        eventually(lambda shares=shares: fleet.replicas("web", namespace) == shares)
    assert uids(fleet.copies(*key_of(web))) == before


@portable
def test_rule_04_the_last_copy_stays_until_the_replacement_that_a_user_asked_for_is_applied(fleet, daemon, namespace):
    web = deployment("web", namespace)
    propagate(fleet.host, web, policy(web, clusters=["member1"]))
    eventually(lambda: fleet["member2"].create(deployment("web", namespace, replicas=0)))

    fleet.host.apply(policy(web, clusters=["member2"]))
    eventually(lambda: "already exists" in item(fleet.host, web, "member2").get("appliedMessage", ""))
    consistently(lambda: fleet.replicas("web", namespace) == {"member1": 1, "member2": 0}, 0.5)

    fleet["member2"].delete(*key_of(web))
    eventually(lambda: fleet.replicas("web", namespace) == {"member2": 1})


@portable
def test_rule_05_a_move_destroys_no_data(fleet, daemon, namespace):
    claim, widgets = volume_claim("data", namespace), definition(f"{namespace}.example.com")
    room = manifest("v1", "Namespace", f"{namespace}-b", labels={"namespace.karmada.io/skip-auto-propagation": "true"})
    source = {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadOnlyMany"], "hostPath": {"path": "/data"}}
    volume = manifest("v1", "PersistentVolume", namespace, spec={**source, "storageClassName": namespace})
    wide = (room, widgets, volume)
    propagate(fleet.host, claim, policy(claim, clusters=["member1"]))
    propagate(fleet.host, *wide, policy(*wide, clusters=["member1"]))

    fleet.host.apply(policy(claim, clusters=["member2"]))
    fleet.host.apply(policy(*wide, clusters=["member2"]))

    for template in (claim, *wide):
        _, kind, name, where = key_of(template)
        eventually(lambda template=template: list(works_of(fleet.host, template)) == ["member2"])
        eventually(
            lambda where=where, name=name: fleet.host.events(where or "default", name=name, reason="LeftOnMember")
        )
        assert "deletionTimestamp" not in fleet["member1"].get(*key_of(template))["metadata"], kind
    for cluster in fleet.clusters:
        for obj in (policy(*wide), widgets, volume):
            cluster.delete(*key_of(obj))


def test_rule_05_a_move_spares_the_claims_that_would_go_with_their_stateful_set(fleet, daemon, namespace):
    def claims(member):
        return [each["metadata"] for each in fleet[member].list("v1", "PersistentVolumeClaim", namespace)]

    store = {**deployment("store", namespace), "kind": "StatefulSet"}
    store["spec"]["volumeClaimTemplates"] = [volume_claim("data", "")]
    store["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": "Delete"}
    propagate(fleet.host, store, policy(store, clusters=["member1"]))
    owners = eventually(lambda: claims("member1") and claims("member1")[0].get("ownerReferences"))
    idle = volume_claim("data-store-7", namespace)  # as scaling down leaves it, with no pod
    fleet["member1"].create({**idle, "metadata": {**idle["metadata"], "ownerReferences": owners}})

    fleet.host.apply(policy(store, clusters=["member2"]))

    eventually(lambda: holders(fleet, store) == ["member2"])
    assert [each.keys() & {"ownerReferences", "deletionTimestamp"} for each in claims("member1")] == [set(), set()]
    eventually(lambda: claims("member2") and claims("member2")[0].get("ownerReferences"))
    fleet.host.delete(*key_of(store))
    eventually(lambda: claims("member2") == [])


@portable
def test_rule_05_a_crd_is_deleted_only_where_we_made_it_and_it_holds_nothing(fleet, daemon, namespace):
    widgets = definition(f"{namespace}.example.com", scope="Cluster")
    fleet["member3"].install_crds(widgets)
    propagate(fleet.host, widgets, policy(widgets, conflictResolution="Overwrite"))
    eventually(lambda: fleet["member2"].apply(manifest(f"{namespace}.example.com/v1", "Widget", "theirs")))

    fleet.host.delete(*key_of(widgets))

    eventually(lambda: binding_of(fleet.host, widgets) is None and holders(fleet, widgets) == ["member2", "member3"])
    assert not any("deletionTimestamp" in copy["metadata"] for copy in fleet.copies(*key_of(widgets)).values())
    fleet.host.delete(*key_of(policy(widgets)))
    for member in fleet.members:
        member.delete(*key_of(widgets))


@portable
def test_rule_05_a_deleted_namespace_goes_only_where_we_made_it_and_it_holds_nothing(fleet, daemon, namespace):
    theirs = fleet["member3"].create_namespace(namespace)
    web, claim = deployment("web", namespace), volume_claim("data", namespace)
    propagate(fleet.host, web, claim, policy(web, claim))
    fleet["member2"].create(config_map("theirs", namespace))

    fleet.host.delete(*key_of(theirs))

    eventually(lambda: not fleet.host.find(*key_of(theirs)) and not binding_of(fleet.host, theirs), timeout=90)
    assert holders(fleet, web) == []
    eventually(lambda: holders(fleet, claim) == [])
    gone = fleet["member1"].find(*key_of(theirs))
    assert gone is None or "deletionTimestamp" in gone["metadata"]
    assert "deletionTimestamp" not in fleet["member2"].get(*key_of(theirs))["metadata"]
    assert fleet["member3"].get(*key_of(theirs)) == theirs


@portable
def test_rule_09_what_others_own_stays_theirs(fleet, daemon, namespace):
    scaled = {"resourcetemplate.karmada.io/retain-replicas": "true"}
    web, front = deployment("web", namespace, labels=scaled), service("web", namespace, type="NodePort")
    claim, account = volume_claim("data", namespace), manifest("v1", "ServiceAccount", "robot", namespace)
    templates, member = (web, front, claim, account), fleet["member1"]
    propagate(fleet.host, *templates, policy(*templates, clusters=["member1"]))
    member.patch(*key_of(web), {"spec": {"replicas": 2}}, subresource="scale")
    member.patch(*key_of(claim), {"spec": {"volumeName": "chosen-here"}})
    member.patch(*key_of(account), {"secrets": [{"name": "robot-token-abcde"}]})
    specs = [member.get(*key_of(each))["spec"] for each in (web, front, claim)]

    for template in templates:
        fleet.host.patch(*key_of(template), {"metadata": {"labels": {"edited": "yes"}}})

    eventually(lambda: all("edited" in member.get(*key_of(each))["metadata"]["labels"] for each in templates))
    assert [member.get(*key_of(each))["spec"] for each in (web, front, claim)] == specs
    assert specs[0]["replicas"] == 2
    assert specs[1]["clusterIP"] != fleet.host.get(*key_of(front))["spec"]["clusterIP"]
    assert member.get(*key_of(account))["secrets"] == [{"name": "robot-token-abcde"}]


@portable
def test_rule_09_an_object_of_others_is_touched_only_under_overwrite(fleet, daemon, namespace):
    stamps = {"member1": None, "member2": "another", "member3": "push/laptop"}
    theirs = {}
    for name, stamp in stamps.items():
        marks = {"labels": {"karmada.io/managed": "true"}, "annotations": {"karmadad.io/fleet": stamp}} if stamp else {}
        fleet[name].create_namespace(namespace)
        theirs[name] = fleet[name].create(config_map("settings", namespace, {"key": "theirs"}, **marks))
    settings = config_map("settings", namespace, {"key": "ours"})
    fleet.host.create_namespace(namespace)
    fleet.host.apply(settings)
    fleet.host.apply(policy(settings))

    for name, owner in zip(stamps, ("not managed", "fleet 'another'", "push 'laptop'"), strict=True):
        eventually(lambda name=name, owner=owner: owner in item(fleet.host, settings, name).get("appliedMessage", ""))
    assert fleet.copies(*key_of(settings)) == theirs

    fleet.host.apply(policy(settings, conflictResolution="Overwrite"))
    fully_applied(fleet.host, settings)
    copies = fleet.copies(*key_of(settings))
    assert [copy["data"] for copy in copies.values()] == [{"key": "ours"}] * 3
    assert uids(copies) == uids(theirs)


@portable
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


def test_rule_11_one_bad_object_hurts_only_itself(fleet, daemon, namespace, tmp_path):
    bad, good = config_map("bad", namespace), config_map("good", namespace)
    fleet["member1"].create_namespace(namespace)
    fleet.host.create_namespace(namespace)
    tries = []

    def review(obj):
        if obj["metadata"].get("name") == "bad":
            tries.append(obj)
            return "not on this cluster"
        return []

    with admission_webhook(fleet["member1"], namespace, tmp_path, review):
        for obj in (bad, good, policy(bad, good)):
            fleet.host.apply(obj)
        fully_applied(fleet.host, good)
        eventually(lambda: "not on this cluster" in events(fleet.host, namespace, "SyncFailed"))
        assert "not on this cluster" in condition(works_of(fleet.host, bad)["member1"], "Applied")["message"]
        eventually(lambda: holders(fleet, bad) == ["member2", "member3"])

        # Retries come ever more slowly, until a quarter of a second passes without one, and add no event.
        eventually(lambda: len(tries) > 2)
        steady(lambda: len(tries), 0.25)
        assert [event["count"] for event in fleet.host.events(namespace, reason="SyncFailed")] == [1]
    fully_applied(fleet.host, bad)


@portable
def test_rule_12_a_namespaces_policies_reach_only_that_namespace(fleet, daemon, namespace):
    ours, theirs = config_map("settings", namespace), config_map("settings", f"{namespace}-b")
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", namespace)
    fleet.host.create_namespace(f"{namespace}-b")
    fleet.host.apply(theirs)
    fleet.host.apply(role)
    greedy = policy(ours, role)
    propagate(fleet.host, ours, greedy)
    greedy["spec"]["resourceSelectors"][0]["namespace"] = f"{namespace}-b"
    eventually(lambda: "own namespace" in refusal(fleet.host, greedy))

    reference = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": f"{namespace}-b", "name": "settings"}
    spec = {"resource": reference, "clusters": [{"name": "member1"}]}
    fleet.host.apply(manifest(BINDING_API, "ResourceBinding", "reaching", namespace, spec=spec))

    eventually(lambda: "cluster-scoped" in events(fleet.host, namespace, "PolicyProblem"))
    consistently(lambda: holders(fleet, theirs) == holders(fleet, role) == [], 0.5)
    fleet.host.delete(*key_of(role))


@portable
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


def collects_bindings(host, namespace):
    """Waits until the garbage collector knows of bindings. It looks for new kinds every half minute."""
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "00000000-0000-0000-0000-000000000000"}
    elsewhere = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "nowhere", "name": "none"}
    bait = manifest(BINDING_API, "ResourceBinding", "bait", namespace, spec={"resource": elsewhere})
    bait["metadata"]["ownerReferences"] = [owner]
    host.create(bait)
    eventually(lambda: host.find(*key_of(bait)) is None, timeout=90)


@portable
def test_rule_01_cascade_orphan_leaves_the_copies_to_the_next_template(fleet, daemon, namespace):
    web = deployment("web", namespace)
    propagate(fleet.host, web, policy(web))
    collects_bindings(fleet.host, namespace)
    before = uids(fleet.copies(*key_of(web)))

    fleet.host.kubectl("delete", "-n", namespace, "deployment/web", "--cascade=orphan")
    eventually(
        lambda: all("karmadad.io/held" in w["metadata"]["annotations"] for w in works_of(fleet.host, web).values())
    )
    assert uids(fleet.copies(*key_of(web))) == before

    fleet.host.apply(deployment("web", namespace, image="nginx:1.28"))
    eventually(lambda: images(fleet, web) == dict.fromkeys(EVERYWHERE, "nginx:1.28"))
    assert uids(fleet.copies(*key_of(web))) == before

    fleet.host.delete(*key_of(web))
    eventually(lambda: holders(fleet, web) == [])


@portable
def test_rule_01_cascade_foreground_returns_once_the_copies_are_gone(fleet, daemon, namespace):
    web = deployment("web", namespace)
    propagate(fleet.host, web, policy(web))
    collects_bindings(fleet.host, namespace)

    fleet.host.kubectl("delete", "-n", namespace, "deployment/web", "--cascade=foreground")

    assert holders(fleet, web) == []
    assert binding_of(fleet.host, web) is None


def test_rule_06_unknown_is_not_healthy(fleet, start_daemon, start_proxy, namespace):
    flaky = start_proxy(fleet["member2"])
    start_daemon(fleet, members=listing(fleet["member1"], flaky, fleet["member3"]), health={"failureThreshold": "1s"})
    members_ready(fleet)
    web, weights = deployment("web", namespace, replicas=4), {"member1": 1, "member2": 1}
    propagate(fleet.host, web, policy(web, weights=weights))
    eventually(lambda: fleet.host.get(*key_of(web))["status"].get("readyReplicas") == 4)

    flaky.cut()
    eventually(lambda: fleet.host.get(*key_of(web))["status"].get("readyReplicas") == 2)
    assert item(fleet.host, web, "member2")["health"] == "Unknown"
    fleet.host.apply(deployment("web", namespace, replicas=8))
    eventually(lambda: fleet.replicas("web", namespace) == {"member1": 6, "member2": 2})

    flaky.heal()
    eventually(lambda: fleet.host.get(*key_of(web))["status"].get("readyReplicas") == 8)
    members_ready(fleet)


# The rest do harm that takes a while to heal, so they have the bare fleet.


def test_rule_01_failed_lists_and_partial_discovery_delete_nothing(bare_fleet, start_daemon, start_proxy, namespace):
    proxy, host = start_proxy(bare_fleet.host), bare_fleet.host
    daemon = start_daemon(bare_fleet, host={"kubeconfig": proxy.kubeconfig})
    widgets = definition(f"{namespace}.example.com")
    for cluster in bare_fleet.clusters:
        cluster.install_crds(widgets)
    web, widget = deployment("web", namespace), manifest(f"{namespace}.example.com/v1", "Widget", "one", namespace)
    members_ready(bare_fleet)
    propagate(host, web, widget, policy(web, widget))
    daemon.stop()
    audit = bare_fleet.audit()

    proxy.fail(500, when=lambda method, path: path.endswith("/deployments"))
    host.patch(*key_of(widgets), [{"op": "replace", "path": "/spec/versions/0/served", "value": False}])
    eventually(lambda: host.find(*key_of(widget)) is None)
    host.delete(*key_of(binding_of(host, widget)))  # as the garbage collector may
    proxy.requests.clear()
    daemon.start()
    eventually(lambda: sum("/deployments?" in path for _, path in proxy.requests) >= 2)
    members_ready(bare_fleet)
    consistently(lambda: audit.writes(verb="delete", namespace=namespace) == [])

    proxy.heal()
    host.install_crds(widgets)
    host.patch(*key_of(widget), {"size": 2})
    eventually(lambda: [copy.get("size") for copy in bare_fleet.copies(*key_of(widget)).values()] == [2] * 3)
    assert audit.writes(verb="delete", namespace=namespace) == []

    # A deleted CRD does delete its objects, and so their copies.
    host.delete(*key_of(widgets))
    eventually(lambda: holders(bare_fleet, widget) == [])
    for member in bare_fleet.members:
        member.delete(*key_of(widgets))


def test_rule_07_a_member_is_the_cluster_it_was_at_first_contact(bare_fleet, start_daemon, start_proxy, namespace):
    host, address, impostor = bare_fleet.host, start_proxy(bare_fleet["member1"]), bare_fleet["member2"]
    daemon = start_daemon(bare_fleet, members=listing(address, *bare_fleet.members[1:]))
    members_ready(bare_fleet)
    settings = config_map("settings", namespace)
    propagate(host, settings, policy(settings, clusters=["member1"]))
    eventually(lambda: impostor.find("v1", "Namespace", namespace))
    audit = impostor.audit()
    # Connections made just after a reconnect was checked count as checked.
    steady(lambda: address.connections, GRACE * 2)

    address.point_at(impostor)
    address.drop_connections()
    host.apply(config_map("settings", namespace, {"key": "edited"}))
    eventually(lambda: ready_reason(host, "member1") == "ClusterIdentityMismatch")
    daemon.restart()
    eventually(lambda: daemon.logs().count("ClusterIdentityMismatch") >= 2)
    consistently(lambda: audit.writes(namespace=namespace) == [], 0.5)

    address.point_at(bare_fleet["member1"])
    address.drop_connections()
    eventually(lambda: bare_fleet["member1"].get(*key_of(settings))["data"] == {"key": "edited"})
    assert audit.writes(namespace=namespace) == []
    members_ready(bare_fleet)


def test_rule_07_neither_the_host_nor_a_twin_is_a_member(bare_fleet, start_daemon, start_proxy, namespace):
    host = bare_fleet.host
    daemon = start_daemon(bare_fleet)
    members_ready(bare_fleet)
    wrong = {"mirror": start_proxy(host), "twin": start_proxy(bare_fleet["member1"])}
    extra = [{"name": name, "kubeconfig": proxy.kubeconfig} for name, proxy in wrong.items()]
    daemon.configure(members=listing(*bare_fleet.members) + extra)
    daemon.signal(signal.SIGHUP)
    try:
        for name, why in (("mirror", "the host itself"), ("twin", "the same cluster as member1")):
            eventually(lambda name=name: ready_reason(host, name) == "ClusterIdentityMismatch")
            assert why in condition(host.get(*CLUSTER, name), "Ready")["message"]
        settings = config_map("settings", namespace)
        propagate(host, settings, policy(settings))

        assert holders(bare_fleet, settings) == EVERYWHERE
        assert [proxy.counter.writes for proxy in wrong.values()] == [[], []]
    finally:
        for name in wrong:
            host.delete(*CLUSTER, name)
        for name in wrong:
            remove_cluster(host, name)


def test_rule_08_leaving_keeps_what_runs(bare_fleet, start_daemon, namespace):
    host, daemon = bare_fleet.host, start_daemon(bare_fleet, failover={"after": "1s"}, timers={"leaveTimeout": "1s"})
    members_ready(bare_fleet)
    web = deployment("web", namespace, replicas=4)
    propagate(host, web, policy(web, weights={"member1": 1, "member3": 1}))
    audit = bare_fleet["member3"].audit()

    daemon.configure(members=listing(*bare_fleet.members[:2]))
    daemon.restart()
    eventually(lambda: ready_reason(host, "member3") == "ClusterNotListed")
    cordon = "cluster.karmada.io/unschedulable"
    eventually(lambda: any(each["key"] == cordon for each in host.get(*CLUSTER, "member3")["spec"].get("taints", ())))
    consistently(lambda: bare_fleet.replicas("web", namespace) == {"member1": 2, "member3": 2}, 2)

    # Nothing can reach it to delete its objects, and it leaves all the same.
    host.patch(*CLUSTER, "member3", patch={"metadata": {"annotations": {"karmadad.io/delete-objects": "true"}}})
    remove_cluster(host, "member3")
    eventually(lambda: bare_fleet.replicas("web", namespace) == {"member1": 4, "member3": 2})
    assert audit.writes() == []

    host.delete(*key_of(web))
    eventually(lambda: binding_of(host, web) is None)
    bare_fleet["member3"].delete(*key_of(web))
    eventually(lambda: host.find("v1", "Namespace", "karmada-es-member3") is None, timeout=90)


def test_rule_13_secrets_stay_out_of_logs_events_and_metrics(
    bare_fleet, start_daemon, start_proxy, namespace, tmp_path
):
    host, member, password = bare_fleet.host, start_proxy(bare_fleet["member1"]), secrets.token_hex(12)
    daemon = start_daemon(bare_fleet, members=listing(member, *bare_fleet.members[1:]), log={"level": "debug"})
    members_ready(bare_fleet)
    secret = manifest("v1", "Secret", "login", namespace, stringData={"password": password})
    bare_fleet["member1"].create_namespace(namespace)
    host.create_namespace(namespace)

    def quote(obj):
        return f"refused: {obj}" if obj["kind"] == "Secret" else []

    with admission_webhook(bare_fleet["member1"], namespace, tmp_path, quote):
        host.kubectl("apply", "-f", "-", stdin=json.dumps(secret))
        host.apply(policy(secret))
        eventually(lambda: events(host, namespace, "SyncFailed"))
        eventually(lambda: all("status" in work for work in works_of(host, secret).values()))
        statuses = [work["status"] for work in works_of(host, secret).values()]
        seen = [statuses, binding_of(host, secret), host.list("v1", "Event"), daemon.logs(), daemon.get("/metrics")]
    fully_applied(host, secret)

    for value in (password, base64.b64encode(password.encode()).decode(), member.token):
        assert value not in json.dumps(seen)
    stored = json.dumps([host.list(*CLUSTER), host.list("v1", "Secret"), host.list("v1", "ConfigMap")])
    assert member.token not in stored
    assert base64.b64encode(member.token.encode()).decode() not in stored


def test_rule_13_nothing_on_the_host_chooses_a_program_or_a_file(bare_fleet, start_daemon, namespace, tmp_path):
    """A Secret that holds a whole kubeconfig, as other tools' do, is not read as one."""
    host, member, trace = bare_fleet.host, bare_fleet["member1"], tmp_path / "ran"
    start_daemon(bare_fleet, timers={"leaveTimeout": "0s"})
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(trace)]}
    kubeconfig = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": member.url}}],
        "users": [{"name": "it", "user": {"exec": plugin}}],
    }
    host.create_namespace(namespace)
    data = {"kubeconfig": json.dumps(kubeconfig), "tokenFile": str(member.kubeconfig)}
    host.create(manifest("v1", "Secret", "login", namespace, stringData=data))
    spec = {"syncMode": "Push", "apiEndpoint": member.url, "secretRef": {"namespace": namespace, "name": "login"}}
    host.create(manifest(*CLUSTER, "curious", spec=spec))
    try:
        assert eventually(lambda: condition(host.get(*CLUSTER, "curious"), "Ready"))["status"] == "False"
        assert not trace.exists()
    finally:
        remove_cluster(host, "curious")


def test_rule_02_removing_the_crds_is_no_order_to_empty_the_fleet(bare_fleet, start_daemon, namespace):
    host = bare_fleet.host
    start_daemon(bare_fleet)
    members_ready(bare_fleet)
    web, note = deployment("web", namespace, replicas=3), config_map("note", namespace)
    propagate(host, web, policy(web, weights={"member1": 1, "member2": 2}))
    work = host.apply(manifest(*WORK, namespace, "karmada-es-member1", spec={"workload": {"manifests": [note]}}))
    eventually(lambda: is_true(host.get(*key_of(work)), "Applied"))
    ours = [crd for crd in host.list(*CRD) if crd["spec"]["group"].endswith(".karmada.io")]
    audit = bare_fleet.audit()

    # First the Clusters alone, which go one by one while the bindings are still there to be moved.
    of_clusters = [crd for crd in ours if crd["spec"]["names"]["kind"] == "Cluster"]
    for removed in (of_clusters, [crd for crd in ours if crd not in of_clusters]):
        for crd in removed:
            host.delete(*key_of(crd))
        for crd in removed:  # the daemon installs them again
            eventually(lambda crd=crd: host.get(*key_of(crd))["metadata"]["uid"] != crd["metadata"]["uid"], timeout=90)
        members_ready(bare_fleet)
    assert member_writes(audit, verb="delete") == []
    assert bare_fleet.replicas("web", namespace) == {"member1": 1, "member2": 2}

    edited = deployment("web", namespace, replicas=3, image="nginx:1.28")
    eventually(lambda: host.apply(policy(web, weights={"member1": 1, "member2": 2})))
    host.apply(edited)
    eventually(lambda: images(bare_fleet, web) == {"member1": "nginx:1.28", "member2": "nginx:1.28"}, timeout=60)
    assert member_writes(audit, verb="delete") == []


def test_rule_02_a_host_that_has_lost_its_data_is_no_order_to_empty_the_fleet(bare_fleet, start_daemon, namespace):
    # The lease outlasts the wipe, since the metric counts only the kinds that this term has had in use.
    lease = {"leaseDuration": "150s", "renewDeadline": "120s"}
    host, daemon = bare_fleet.host, start_daemon(bare_fleet, leaderElection=lease)
    members_ready(bare_fleet)
    web = deployment("web", namespace)
    propagate(host, web, policy(web))
    before, audit = bare_fleet.copies(*key_of(web)), bare_fleet.audit()

    host.wipe()

    eventually(lambda: len(host.list(*CLUSTER)) == 3, timeout=90)
    members_ready(bare_fleet)
    managed = bare_fleet["member1"].list("apps/v1", "Deployment", labels="karmada.io/managed=true")
    eventually(lambda: (daemon.metric("karmadad_orphans", member_cluster="member1") or 0) > len(managed), timeout=60)
    daemon.restart()
    propagate(host, config_map("later", namespace), policy(config_map("later", namespace)))
    assert member_writes(audit, verb="delete") == []
    assert bare_fleet.copies(*key_of(web)) == before

    propagate(host, web, policy(web))
    assert uids(bare_fleet.copies(*key_of(web))) == uids(before)
