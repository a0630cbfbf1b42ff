"""What members own, and what keeps an object from being deleted or changed."""

import pytest

from tests.harness.api import ApiFailure, key_of
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.records import condition
from tests.harness.scenarios import check_preserved_objects
from tests.harness.waiting import consistently, eventually

RETAIN = {"resourcetemplate.karmada.io/retain-replicas": "true"}


def test_preserved_objects_stay_with_no_mark_of_ours(tenant, daemon):
    check_preserved_objects(tenant)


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


def test_a_suspended_member_gets_its_copy_only_once_it_is_resumed(tenant, daemon, namespace):
    settings = config_map("settings", namespace)
    tenant.apply(settings, policy(settings, clusters=["member1"], suspension={"dispatching": True}))
    eventually(lambda: condition(tenant.works(settings).get("member1", {}), "Dispatching").get("status") == "False")
    assert tenant.where(settings) == set()

    tenant.apply(policy(settings, clusters=["member1"]))
    eventually(lambda: tenant.where(settings) == {"member1"})
