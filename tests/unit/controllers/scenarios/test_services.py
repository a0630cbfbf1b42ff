"""Services across clusters in a whole daemon. The tests write the providers' own slices."""

import json

import pytest
import yaml

from tests.harness.api import key_of
from tests.harness.builders import definition, deployment, manifest, policy, service
from tests.harness.command_line import karmadad
from tests.harness.daemon import member_entries
from tests.harness.records import CLUSTER, condition
from tests.harness.services import (
    API,
    MANAGED_BY,
    SLICE,
    copied,
    endpoint_slice,
    export_of,
    import_of,
    is_copy,
    members_in,
    remedy,
    shared,
    slice_definition,
    slices_of,
    standard_definitions,
)
from tests.harness.waiting import consistently, eventually

A, B, C = "10.1.0.1", "10.2.0.1", "10.3.0.1"
WEB = service("web", "shop")
SETTINGS = {"services": {"withdrawAfter": "8s", "countInterval": "5s"}, "failover": {"after": "1h"}}
DISPATCHED = "EndpointSliceDispatched"
ABSENT = dict.fromkeys(("status", "reason", "message"), "")
NOT_EDGE = {"key": "edge", "operator": "DoesNotExist"}


@pytest.fixture(autouse=True)
def with_slices(fleet):
    for member in fleet.members:
        member.install_crds(slice_definition())
    fleet.host.create_namespace("shop")


def serve(member, *ready, **more):
    eventually(lambda: member.find("v1", "Namespace", "shop"))
    member.apply(endpoint_slice(WEB, ready, **more))


def remote(member, name="web"):
    return copied(member, name, "shop")


def reported(fleet, obj, kind):
    found = (fleet.find(*key_of(obj)) or {}).get("status", {}).get("conditions", ())
    return next((each for each in found if each["type"] == kind), ABSENT)


def share(fleet, providers=("member1", "member2"), consumers=("member2", "member3"), **spec):
    fleet.host.apply(WEB)
    mcs = fleet.host.apply(shared(WEB, providers, consumers, **spec))
    serve(fleet["member1"], A)
    serve(fleet["member2"], B)
    eventually(lambda: members_in(fleet.host, mcs).get("member3", {}).get("received") == 2)
    return mcs


def test_slices_have_karmadas_names_and_each_change_costs_one_write_for_each_consumer(fleet, start_daemon):
    daemon, (first, second, third) = start_daemon(fleet, **SETTINGS), fleet.members
    mcs = share(fleet)
    names = [[each["metadata"]["name"] for each in slices_of(m, "web", "shop") if is_copy(each)] for m in fleet.members]
    assert names == [[], ["member1-web-x"], ["member1-web-x", "member2-web-x"]]
    copy = third.get(*SLICE, "member1-web-x", "shop")
    assert copy["metadata"]["labels"][MANAGED_BY] == "endpointslice-dispatch-controller.karmada.io"
    assert copy["endpoints"] == [{"addresses": [A], "conditions": {"ready": True}}]
    assert third.get(*key_of(WEB))["metadata"]["labels"]["resourcetemplate.karmada.io/claimed-by"]
    assert reported(fleet.host, mcs, DISPATCHED)["message"] == (
        "member1 provides 1; member2 provides 1 and receives 1; member3 receives 2"
    )
    consistently(lambda: reported(fleet.host, mcs, "ServiceApplied")["status"] == "True", 3)

    def writes():
        return sorted((each.cluster, each.resource) for each in audit.writes())

    audit = fleet.audit()
    serve(first, A, "10.1.0.2")
    eventually(lambda: len(remote(third)) == 3)
    consistently(lambda: writes() == [("member2", "endpointslices"), ("member3", "endpointslices")], 2)
    for count in range(3, 30):  # with no time between them
        first.apply(endpoint_slice(WEB, [f"10.1.0.{n}" for n in range(1, count)]))
    eventually(lambda: members_in(fleet.host, mcs)["member3"]["received"] == 29)
    assert len(audit.writes(cluster="member3")) <= 3
    assert [each.subresource for each in audit.writes(cluster="host")] == ["status"]
    assert daemon.metric("karmadad_shared_services", member_cluster="member3", state="Current") == 1

    fleet.host.delete(*key_of(mcs))
    eventually(lambda: not (fleet.host.find(*key_of(mcs)) or fleet.copies(*key_of(WEB)) or remote(second)))


def test_a_restart_withdraws_nothing_before_the_lists_and_cleans_what_was_left(fleet, start_daemon):
    daemon, (first, second, third) = start_daemon(fleet, **SETTINGS), fleet.members
    mcs = share(fleet)
    fleet.host.apply(policy(WEB))
    daemon.kill()
    second.delete(*SLICE, "web-x", "shop")
    with first.failing("get endpointslices", 500):
        daemon.start()
        eventually(lambda: remote(third) == {A})
        consistently(lambda: remote(third) == {A}, 4)
    serve(first, "10.1.0.9")
    eventually(lambda: remote(third) == {"10.1.0.9"})

    daemon.kill()
    fleet.host.delete(*key_of(mcs))
    with fleet.host.failing("get multiclusterservices", 403):
        daemon.start()
        consistently(lambda: remote(third), 5)
    eventually(lambda: not (remote(second) or remote(third)))


def test_rule_02_losing_the_crd_leaves_the_service_on_the_members(fleet, start_daemon):
    start_daemon(fleet, **SETTINGS)
    mcs = share(fleet)
    fleet.host.delete(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "multiclusterservices.networking.karmada.io"
    )
    eventually(lambda: not fleet.host.find(*key_of(mcs)))
    consistently(lambda: len(fleet.copies(*key_of(WEB))) == 3, 3)


def test_pull_members_provide_and_consume(fleet, start_daemon):
    first, second, third = fleet.members
    start_daemon(fleet, members=member_entries([first]), **SETTINGS)
    agent = start_daemon(fleet, command="agent", members=member_entries([second, third]))
    mcs = share(fleet, consumers=())
    assert [remote(each) for each in fleet.members] == [{B}, {A}, {A, B}]
    agent.kill()
    audit = fleet.audit()
    agent.start()
    consistently(lambda: not audit.writes(resource="endpointslices"), 3)
    serve(second, unready=[B])
    eventually(lambda: [remote(each) for each in fleet.members] == [set(), {A}, {A}])
    fleet.host.apply(policy(WEB))
    fleet.host.delete(*key_of(mcs))
    eventually(lambda: not (fleet.host.list(API, "EndpointReport") or remote(second) or remote(third)))


def test_a_dead_members_endpoints_go_after_the_set_time_unless_they_are_the_last(fleet, start_daemon):
    daemon, (first, second, third) = start_daemon(fleet, **SETTINGS), fleet.members
    mcs = share(fleet)
    serve(second, unready=[B])
    with first.stopped():
        eventually(lambda: "lost" in members_in(fleet.host, mcs)["member1"].get("message", ""))
        assert remote(third) == {A}
        serve(second, B)
        eventually(lambda: remote(third) == {B})
        daemon.restart()
        consistently(lambda: remote(third) == {B}, 3)
    eventually(lambda: remote(third) == {A, B})
    with first.stopped():
        consistently(lambda: remote(third) == {A, B}, 6)
        eventually(lambda: remote(third) == {B})


def test_a_remedy_withdraws_endpoints_while_its_condition_holds(fleet, start_daemon):
    host, (_, second, third) = fleet.host, fleet.members
    start_daemon(fleet, **SETTINGS)
    share(fleet)
    match = {"conditionType": "DNS", "operator": "Equal", "conditionStatus": "False"}
    cut = host.create(remedy("member1", decisionMatches=[{"clusterConditionMatch": match}]))
    consistently(lambda: remote(third) == {A, B})
    conditions = [*host.get(*CLUSTER, "member1")["status"]["conditions"], {"type": "DNS", "status": "False"}]
    host.patch(*CLUSTER, "member1", "", {"status": {"conditions": conditions}}, subresource="status")
    eventually(lambda: remote(third) == {B})
    assert host.get(*CLUSTER, "member1")["status"]["remedyActions"] == ["TrafficControl"]
    serve(second)
    eventually(lambda: remote(third) == {A})
    serve(second, B)
    host.delete(*key_of(cut))
    eventually(lambda: remote(third) == {A, B} and "remedyActions" not in host.get(*CLUSTER, "member1")["status"])


def test_affinity_and_preferring_local_endpoints(fleet, start_daemon):
    first, second, third = fleet.members
    start_daemon(fleet, **SETTINGS)
    share(fleet, (), (), preferLocal=True, consumerAffinity={"labelSelector": {"matchExpressions": [NOT_EDGE]}})
    assert [remote(each) for each in fleet.members] == [set(), set(), {A, B}]
    serve(second, unready=[B])
    eventually(lambda: remote(second) == {A})
    serve(second, B)
    fleet.host.patch(*CLUSTER, "member3", "", {"metadata": {"labels": {"edge": "yes"}}})
    eventually(lambda: not (remote(first) or remote(second) or remote(third)))


def test_a_drain_withdraws_endpoints_before_it_removes_the_pods(fleet, start_daemon):
    host, (first, second, third) = fleet.host, fleet.members
    daemon, web = start_daemon(fleet, **SETTINGS), deployment("web", "shop")
    for obj in (web, policy(web, weights={"member1": 9, "member2": 1}), WEB, shared(WEB)):
        host.apply(obj)
    serve(first, A)
    eventually(lambda: remote(third) == {A} and fleet.replicas("web", "shop").get("member1"))
    karmadad("drain", "member1", "--config", daemon.config_path)
    eventually(lambda: fleet.replicas("web", "shop").get("member2"))
    consistently(lambda: first.find(*key_of(web)) and remote(third) == {A}, 8)  # its replacement has no endpoint yet
    with third.failing("delete endpointslices", 500):
        serve(second, B)
        consistently(lambda: first.find(*key_of(web)), 5)
    eventually(lambda: remote(third) == {B})
    assert first.find(*key_of(web)) and remote(first) == {B}
    karmadad("drain", "member1", "--wait", "--config", daemon.config_path)
    assert not first.find(*key_of(web)) and first.find(*key_of(WEB)) and remote(third) == {B}


def test_rule_09_members_own_services_and_slices_are_neither_read_nor_changed(fleet, start_daemon):
    host, (first, second, third) = fleet.host, fleet.members
    for member in fleet.members:
        member.create_namespace("shop")
    own = second.create(WEB)
    squatter = third.create(endpoint_slice(service("db", "shop"), [C], name="member1-web-x"))
    start_daemon(fleet, **SETTINGS)
    host.apply(WEB)
    mcs = host.apply(shared(WEB))
    serve(first, A)
    serve(second, B)
    eventually(lambda: remote(third) == {A} and "not managed" in reported(host, mcs, "ServiceApplied")["message"])
    assert not remote(first) and not remote(second)
    assert (second.get(*key_of(own)), third.get(*key_of(squatter))) == (own, squatter)

    dns = host.apply(service("dns", "kube-system"))
    skipped = host.apply(shared(dns))
    eventually(lambda: "is skipped" in reported(host, skipped, "ServiceApplied")["message"])
    assert not fleet.copies(*key_of(dns))


def test_rule_17_a_fight_over_a_slice_is_damped_and_named(fleet, start_daemon):
    start_daemon(fleet, **SETTINGS)
    mcs, third, audit = share(fleet), fleet["member3"], fleet.audit()

    def is_named():
        third.delete(*SLICE, "member1-web-x", "shop")
        return "keeps changing" in reported(fleet.host, mcs, DISPATCHED)["message"]

    eventually(is_named)
    assert len(audit.writes(cluster="member3")) <= 8
    eventually(lambda: remote(third) == {A, B})


def test_an_import_follows_its_exports(fleet, start_daemon):
    host, (first, second, third) = fleet.host, fleet.members
    start_daemon(fleet, **SETTINGS)
    own_crd = definition("multicluster.x-k8s.io", "ServiceExport")
    own_crd["spec"]["versions"][0] |= {"name": "v1alpha1", "subresources": {"status": {}}}
    second.install_crds(own_crd)
    web = service("web", "shop", ports=[{"name": "http", "port": 80}])
    export, imported, derived = export_of(web), import_of(web), ("v1", "Service", "derived-web", "shop")
    crds = policy(*standard_definitions(), name="mcs", conflictResolution="Overwrite")
    for obj in (crds, web, export, imported, policy(web, export, clusters=["member1", "member2"])):
        host.apply(obj)
    host.apply(policy(imported, name="import", clusters=["member1", "member3"]))
    serve(first, A)
    eventually(lambda: remote(third, "derived-web") == remote(first, "derived-web") == {A}, 60)
    labels = third.get(*SLICE, "imported-member1-web-x", "shop")["metadata"]["labels"]
    assert labels["multicluster.kubernetes.io/source-cluster"] == "member1"
    assert labels["multicluster.kubernetes.io/service-name"] == "web"
    assert "labels" not in second.get(*key_of(own_crd))["metadata"]
    eventually(lambda: all(reported(each, export, "Ready")["status"] == "True" for each in (host, first, second)))
    eventually(lambda: len(host.get(*key_of(imported))["status"]["clusters"]) == 2)

    host.patch(*derived, {"metadata": {"labels": {"team": "shop"}}})
    host.patch(*key_of(web), {"spec": {"ports": [{"name": "http", "port": 80}, {"name": "admin", "port": 81}]}})
    eventually(lambda: [each["name"] for each in third.get(*derived)["spec"]["ports"]] == ["http", "admin"])
    assert host.get(*derived)["metadata"]["labels"]["team"] == "shop"
    host.patch(*key_of(imported), {"spec": {"type": "Headless"}})
    eventually(lambda: third.get(*derived)["spec"].get("clusterIP") == "None" and remote(third, "derived-web") == {A})
    host.delete(*key_of(export))
    eventually(lambda: not remote(third, "derived-web"))
    host.delete(*key_of(imported))
    eventually(lambda: not fleet.copies(*derived))


def test_only_a_member_itself_can_export_its_own_service(fleet, start_daemon):
    host, (first, second, third) = fleet.host, fleet.members
    start_daemon(fleet, **SETTINGS)
    export, imported = export_of(WEB), import_of(WEB)
    host.apply(policy(*standard_definitions(), name="mcs"))
    for member, address in ((first, A), (second, B)):
        serve(member, address)
        member.create(WEB)
    eventually(lambda: second.find(*key_of(standard_definitions()[0])))
    second.create(export)
    for obj in (
        export,
        imported,
        policy(export, clusters=["member1"], preserveResourcesOnDeletion=True),
        policy(imported, name="i", clusters=["member3"]),
    ):
        host.apply(obj)
    eventually(
        lambda: remote(third, "derived-web") and reported(host, export, "Valid")["reason"] == "ForeignService", 60
    )
    host.delete(*key_of(export))
    eventually(lambda: "karmadad.io/released" in first.get(*key_of(export))["metadata"]["annotations"])
    consistently(lambda: remote(third, "derived-web") == {B})

    db = service("db", "shop")
    users = host.create(service("derived-db", "shop"))
    for obj in (import_of(db), policy(import_of(db), clusters=["member3"])):
        host.apply(obj)
    eventually(lambda: "did not derive" in reported(host, import_of(db), "ServiceApplied")["message"])
    assert host.get(*key_of(users))["spec"] == users["spec"]


def test_status_and_why_tell_of_members_overlaps_and_what_nothing_serves(fleet, start_daemon, tmp_path):
    host, daemon = fleet.host, start_daemon(fleet, **SETTINGS)
    mcs, target = share(fleet), ("--config", daemon.config_path)
    for name, cidr in (("member1", "10.1.0.0/16"), ("member3", "10.1.4.0/24")):
        fleet[name].create(manifest("v1", "Node", "extra", spec={"podCIDRs": [cidr]}))
    balanced = host.create(shared(service("edge", "shop"), types=["LoadBalancer"]))
    host.create(manifest(API, "MultiClusterIngress", "front", "shop", spec={"rules": [{"host": "shop.example"}]}))
    eventually(lambda: len(host.events("shop", reason="OutsideControllerNeeded")) == 2)
    eventually(lambda: host.events("shop", reason="PodRangesOverlap"))
    assert condition(host.get(*key_of(balanced)), "Served")["status"] == "False"

    overlap = "the pod range 10.1.0.0/16 of member1 overlaps 10.1.4.0/24 of member3"
    shown = karmadad("status", *target).stdout
    assert "member1=1,member2=1" in shown and "member2=1,member3=2" in shown and overlap in shown
    states = json.loads(karmadad("status", "-o", "json", *target).stdout)["services"]
    assert [(each["name"], bool(each["problems"])) for each in states] == [("edge", 1), ("front", 1), ("web", 0)]
    assert "RECEIVES" in karmadad("status", "service/web", "-n", "shop", *target).stdout
    for subject in ("service/web", "multiclusterservice/web"):
        assert "member2 provides 1 and receives 1" in karmadad("why", subject, "-n", "shop", *target).stdout
    assert "web-x" not in karmadad("orphans", *target).stdout

    files = tmp_path / "app.yaml"
    files.write_text(yaml.safe_dump_all([shared(WEB, ["member1"], ["member2"])]))
    planned = karmadad("plan", "--live", "-f", files, *target).stdout
    assert "member3   delete" in planned
    files.write_text(yaml.safe_dump_all([shared(WEB), export_of(WEB), remedy("member1")]))
    refused = karmadad("plan", "--name", "shop", "-f", files, *target, code=1)
    assert refused.output.count("only a running daemon can act on it") == 3

    daemon.configure(featureGates={"MultiClusterService": False})
    daemon.restart()
    eventually(lambda: reported(host, mcs, "Served")["reason"] == "FeatureGateOff" and not remote(fleet["member3"]))
