"""What a policy, a label or the config can say about conflicts, suspension, deletion and what members own."""

import pytest

from tests.harness.api import ApiFailure, key_of
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.policies import EVERYWHERE, WORK, Tenant, tenant_of
from tests.harness.records import condition
from tests.harness.waiting import consistently, eventually

RESOLUTION = "work.karmada.io/conflict-resolution"
RETAIN = {"resourcetemplate.karmada.io/retain-replicas": "true"}


@pytest.fixture
def tenant(fleet, namespace):
    yield from tenant_of(fleet, namespace)


def marks_on(obj):
    return [key for part in ("labels", "annotations") for key in obj["metadata"].get(part, {}) if "karmada" in key]


@pytest.mark.parametrize(
    ("resolution", "annotation", "adopted"),
    [("Abort", None, False), ("Overwrite", None, True), ("Abort", "overwrite", True), ("Overwrite", "abort", False)],
)
def test_an_object_that_a_member_already_has(tenant, daemon, namespace, resolution, annotation, adopted):
    theirs = eventually(lambda: tenant.fleet["member1"].create(config_map("settings", namespace, {"key": "theirs"})))
    settings = config_map("settings", namespace, annotations=annotation and {RESOLUTION: annotation})

    tenant.apply(settings, policy(settings, clusters=["member1", "member2"], conflictResolution=resolution))

    if adopted:
        eventually(lambda: tenant.values(settings) == {"member1": "value", "member2": "value"})
        assert tenant.copies(settings)["member1"]["metadata"]["uid"] == theirs["metadata"]["uid"]
    else:
        assert "conflictResolution" in eventually(lambda: tenant.messages("SyncFailed"))[0]
        tenant.delete(settings)
        eventually(lambda: not tenant.host.list("work.karmada.io/v1alpha2", "ResourceBinding", namespace))
        assert tenant.copies(settings) == {"member1": theirs}


def test_suspension_holds_back_edits_repair_and_recreation_but_not_deletion(tenant, daemon, namespace):
    settings, fleet = config_map("settings", namespace), tenant.fleet

    def suspended():
        return {member for member, work in tenant.works(settings).items() if work["spec"].get("suspendDispatching")}

    tenant.apply(settings, policy(settings))
    eventually(lambda: tenant.is_applied(settings))
    tenant.apply(policy(settings, suspension={"dispatchingOnClusters": {"clusterNames": ["member1", "member2"]}}))
    eventually(lambda: suspended() == {"member1", "member2"})

    fleet["member1"].patch(*key_of(settings), {"data": {"key": "drifted"}})
    fleet["member2"].delete(*key_of(settings))
    tenant.apply(config_map("settings", namespace, {"key": "edited"}))
    eventually(lambda: tenant.values(settings) == {"member1": "drifted", "member3": "edited"})
    consistently(lambda: tenant.values(settings) == {"member1": "drifted", "member3": "edited"}, 0.5)
    eventually(lambda: condition(tenant.works(settings)["member1"], "Dispatching").get("status") == "False")

    tenant.apply(policy(settings))
    eventually(lambda: tenant.values(settings) == dict.fromkeys(EVERYWHERE, "edited"))

    tenant.apply(policy(settings, suspension={"dispatching": True}))
    eventually(lambda: suspended() == EVERYWHERE)
    tenant.delete(settings)
    eventually(lambda: tenant.where(settings) == set())


def test_preserved_objects_stay_with_no_mark_of_ours(tenant, daemon, namespace):
    settings = config_map("settings", namespace, labels={"team": "a"})
    tenant.apply(settings, policy(settings, clusters=["member1", "member2"], preserveResourcesOnDeletion=True))
    eventually(lambda: tenant.is_applied(settings))

    def released():
        return {member for member, obj in tenant.copies(settings).items() if not marks_on(obj)}

    tenant.apply(policy(settings, clusters=["member2"], preserveResourcesOnDeletion=True))
    eventually(lambda: released() == {"member1"})

    tenant.delete(settings)
    eventually(lambda: released() == {"member1", "member2"})
    assert [obj["metadata"]["labels"] for obj in tenant.copies(settings).values()] == [{"team": "a"}] * 2


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
def test_a_members_autoscaler_and_karmadad_never_fight_over_replicas(tenant, daemon, namespace, kind):
    member = tenant.fleet["member1"]
    web = {**deployment("web", namespace, 2, labels=RETAIN), "kind": kind}
    tenant.apply(web, policy(web, clusters=["member1"]))
    eventually(lambda: tenant.is_applied(web))
    audit = member.audit()

    for replicas in (4, 0, 3):  # by the subresource, as an autoscaler does it
        member.patch(*key_of(web), {"spec": {"replicas": replicas}}, subresource="scale", fieldManager="autoscaler")
    consistently(lambda: audit.writes(namespace=namespace) == [], 0.5)

    tenant.host.patch(*key_of(web), {"spec": {"replicas": 1, "minReadySeconds": 1}})
    eventually(lambda: member.get(*key_of(web))["spec"].get("minReadySeconds"))
    assert member.get(*key_of(web))["spec"]["replicas"] == 3
    assert len(audit.writes(namespace=namespace, code=200)) == 1

    tenant.host.patch(*key_of(web), {"metadata": {"labels": dict.fromkeys(RETAIN)}})
    eventually(lambda: member.get(*key_of(web))["spec"]["replicas"] == 1)


def test_a_node_port_is_the_members_until_the_host_chooses_one(tenant, daemon, namespace):
    member = tenant.fleet["member1"]

    def service(**port):
        return manifest("v1", "Service", "web", namespace, spec={"type": "NodePort", "ports": [{"port": 80, **port}]})

    def port():
        return member.get(*key_of(service()))["spec"]["ports"][0]

    tenant.apply(service(), policy(service(), clusters=["member1"]))
    eventually(lambda: tenant.is_applied(service()))
    assert "nodePort" not in tenant.works(service())["member1"]["spec"]["workload"]["manifests"][0]["spec"]["ports"][0]
    allocated = port()["nodePort"]

    tenant.apply(service(targetPort=8080))
    eventually(lambda: port()["targetPort"] == 8080)
    assert port()["nodePort"] == allocated

    # The server allocates from above 30085 for as long as it can.
    tenant.apply(service(targetPort=8080, nodePort=30044))
    eventually(lambda: port()["nodePort"] == 30044)
    tenant.delete(service())
    eventually(lambda: tenant.where(service()) == set())


def test_a_bound_claim_can_still_be_updated(tenant, daemon, namespace, request):
    member, size = tenant.fleet["member1"], {"storage": "1Gi"}
    both = {"accessModes": ["ReadWriteOnce"], "storageClassName": namespace}
    volume = manifest(
        "v1", "PersistentVolume", namespace, spec={**both, "capacity": size, "hostPath": {"path": "/data"}}
    )
    member.apply(volume)
    request.addfinalizer(lambda: member.delete(*key_of(volume)))
    claim = manifest("v1", "PersistentVolumeClaim", "data", namespace, spec={**both, "resources": {"requests": size}})
    tenant.apply(claim, policy(claim, clusters=["member1"]))
    eventually(lambda: tenant.host.get(*key_of(claim))["status"]["phase"] == "Bound", 60)

    tenant.host.patch(*key_of(claim), {"metadata": {"labels": {"backup": "daily"}}})

    eventually(lambda: member.get(*key_of(claim))["metadata"]["labels"].get("backup"))
    assert member.get(*key_of(claim))["spec"]["volumeName"] == namespace


def test_a_protected_template_cannot_be_deleted(tenant, daemon, namespace):
    protection = "resourcetemplate.karmada.io/deletion-protected"
    settings = config_map("settings", namespace, labels={protection: "Always"})
    tenant.apply(settings, policy(settings, clusters=["member1"]))
    eventually(lambda: tenant.is_applied(settings))

    def is_refused():
        try:
            tenant.host.request("DELETE", f"/api/v1/namespaces/{namespace}/configmaps/settings", dryRun="All")
        except ApiFailure as failure:
            return protection in failure.message
        return False

    eventually(is_refused)  # a server takes a moment to load a new admission policy

    tenant.apply(config_map("settings", namespace))
    tenant.delete(settings)
    eventually(lambda: tenant.where(settings) == set())


def test_another_scheduler_chooses_the_clusters(tenant, daemon, namespace):
    web = deployment("web", namespace, 3)
    tenant.apply(web, policy(web, schedulerName="other"))
    binding = eventually(lambda: tenant.binding(web))
    assert "clusters" not in binding["spec"]

    tenant.host.patch(*key_of(binding), {"spec": {"clusters": [{"name": "member2", "replicas": 2}]}})
    eventually(lambda: tenant.fleet.replicas("web", namespace) == {"member2": 2})


def test_a_namespace_follows_to_every_member_and_goes_only_if_it_is_ours(fleet, daemon, namespace):
    key = "v1", "Namespace", namespace
    theirs = fleet["member1"].create_namespace(namespace)
    fleet.host.create_namespace(namespace)
    eventually(lambda: set(fleet.copies(*key)) == EVERYWHERE)
    fleet["member2"].create(config_map("local", namespace))

    fleet.host.delete(*key)

    def staying():
        return {name for name, obj in fleet.copies(*key).items() if "deletionTimestamp" not in obj["metadata"]}

    eventually(lambda: staying() == {"member1", "member2"}, 60)
    binding = "work.karmada.io/v1alpha2", "ClusterResourceBinding", f"{namespace}-namespace"
    eventually(lambda: not fleet.host.find(*binding))
    assert staying() == {"member1", "member2"}
    assert fleet["member1"].get(*key) == theirs


def test_a_namespace_that_opts_out_stays_where_it_is_and_stops_following(tenant, daemon, namespace):
    key, skip = ("v1", "Namespace", namespace), {"namespace.karmada.io/skip-auto-propagation": "True"}

    def works():
        return [work for work in tenant.host.list(*WORK) if work["metadata"]["name"].startswith(namespace)]

    eventually(lambda: len(works()) == 3 and set(tenant.fleet.copies(*key)) == EVERYWHERE)
    tenant.host.patch(*key, "", {"metadata": {"labels": skip}})

    eventually(lambda: works() == [])
    assert [obj["status"]["phase"] for obj in tenant.fleet.copies(*key).values()] == ["Active"] * 3


def test_a_handwritten_work_applies_repairs_and_removes_all_its_manifests(tenant, daemon, namespace):
    member, own = tenant.fleet["member1"], f"{namespace}-own"
    space, first, second = manifest("v1", "Namespace", own), config_map("first", own), config_map("second", own)

    def work(*manifests):
        return manifest(*WORK, namespace, "karmada-es-member1", spec={"workload": {"manifests": list(manifests)}})

    def reported():
        statuses = tenant.host.get(*key_of(work())).get("status", {}).get("manifestStatuses", ())
        return [(each["identifier"]["ordinal"], each["identifier"]["name"]) for each in statuses]

    eventually(lambda: tenant.host.apply(work(space, first, second)))
    eventually(lambda: reported() == [(0, own), (1, "first"), (2, "second")])

    member.delete(*key_of(first))
    eventually(lambda: tenant.where(first) == {"member1"})

    tenant.apply(work(space, first, config_map("second", own, {"key": "edited"})))
    eventually(lambda: tenant.values(second) == {"member1": "edited"})

    tenant.delete(work())
    eventually(lambda: not tenant.host.find(*key_of(work())))
    assert tenant.where(first) == tenant.where(second) == set()
    assert all("deletionTimestamp" in obj["metadata"] for obj in tenant.copies(space).values())


def test_skipped_namespaces_and_apis_are_left_alone(tenant, namespace, start_daemon):
    start_daemon(tenant.fleet, skip={"namespaces": ["kube-.*", f"{namespace}-sk.*"], "apis": ["v1/Secret"]})
    skipped = Tenant(tenant.fleet, f"{namespace}-skipped")
    inside, witness = config_map("inside", skipped.namespace), config_map("witness", namespace)
    secret = manifest("v1", "Secret", "secret", namespace)

    tenant.apply(inside, policy(inside), secret, witness, policy(secret, witness))

    eventually(lambda: tenant.is_applied(witness))
    assert "v1 Secret is never propagated" in eventually(lambda: tenant.messages("PolicyProblem"))[0]
    assert (tenant.holder(inside), tenant.holder(secret)) == (None, None)
    assert tenant.fleet.copies("v1", "Namespace", skipped.namespace) == {}
