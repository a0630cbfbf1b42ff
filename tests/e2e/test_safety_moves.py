"""Safety rules 3 to 5: what a new placement, or a deletion, must leave alone."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import config_map, definition, deployment, manifest, policy, volume_claim
from tests.harness.records import binding_of, condition, is_true, propagate, works_of
from tests.harness.safety import EVERYWHERE, holders, images, item
from tests.harness.waiting import consistently, eventually

portable = pytest.mark.portable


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
