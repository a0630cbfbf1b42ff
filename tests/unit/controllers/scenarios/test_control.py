"""What a policy, a label or the config can say about conflicts, suspension and deletion."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.policies import EVERYWHERE, Tenant
from tests.harness.records import WORK, condition
from tests.harness.scenarios import check_preserved_objects
from tests.harness.waiting import consistently, eventually

RESOLUTION = "work.karmada.io/conflict-resolution"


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


def test_suspension_holds_back_edits_repair_recreation_and_deletion(tenant, daemon, namespace):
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
    consistently(lambda: tenant.where(settings) == EVERYWHERE)
    tenant.apply(policy(settings))
    eventually(lambda: tenant.where(settings) == set())


def test_preserved_objects_stay_with_no_mark_of_ours(tenant, daemon):
    check_preserved_objects(tenant)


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
