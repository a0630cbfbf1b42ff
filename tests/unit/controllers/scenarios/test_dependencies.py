"""`propagateDeps`, and what else must reach a member before a workload can."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, manifest, policy
from tests.harness.policies import EVERYWHERE
from tests.harness.records import BINDING
from tests.harness.waiting import consistently, eventually


def using(name, namespace, *config_maps):
    obj = deployment(name, namespace)
    names = [each["metadata"]["name"] for each in config_maps]
    obj["spec"]["template"]["spec"]["volumes"] = [{"name": each, "configMap": {"name": each}} for each in names]
    return obj


def carrying(workload, *clusters, **spec):
    return policy(workload, clusters=clusters, propagateDeps=True, **spec)


def created(audit, member, namespace):
    """The plurals of what was written for a namespace, in order. A refused write fails the test."""
    writes = [each for each in audit.writes(cluster=member) if namespace in (each.namespace, each.name)]
    assert [each for each in writes if each.code >= 400] == []
    return [each.resource for each in writes]


def test_the_namespace_and_all_four_kinds_arrive_before_the_workload(fleet, daemon, namespace, request):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    settings = config_map("settings", namespace)
    volume = manifest("v1", "PersistentVolumeClaim", "data", namespace, spec=claim)
    others = manifest("v1", "Secret", "pull", namespace), manifest("v1", "ServiceAccount", "web", namespace)
    web = using("web", namespace, settings)
    pod = web["spec"]["template"]["spec"]
    pod["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    pod.update(serviceAccountName="web", imagePullSecrets=[{"name": "pull"}])
    # The daemon finds it all at once, and looks at the newest first.
    daemon.stop()
    tenant = request.getfixturevalue("tenant")
    tenant.apply(settings, volume, *others, carrying(web, "member1"), web)
    audit = fleet.audit()
    daemon.start()

    eventually(lambda: tenant.is_applied(web))
    first, *needed, last = created(audit, "member1", namespace)
    assert (first, last) == ("namespaces", "deployments")
    assert sorted(needed) == ["configmaps", "persistentvolumeclaims", "secrets", "serviceaccounts"]

    tenant.apply(carrying(web, "member2"))
    eventually(lambda: all(tenant.where(each) == {"member2"} for each in (web, settings, *others)))
    assert tenant.where(volume) == {"member1", "member2"}
    assert "data" in eventually(lambda: tenant.messages("LeftOnMember"))[0]


def test_a_custom_resource_waits_for_its_definition_on_the_slowest_member(tenant, namespace, start_proxy, start_daemon):
    fleet, group = tenant.fleet, f"{namespace}.example"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}},
    }
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Pool", "plural": "pools"}, "versions": [version]}
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"pools.{group}", spec=spec)
    pool = manifest(f"{group}/v1", "Pool", "one", namespace, spec={"size": 3})
    slow = start_proxy(fleet["member2"])
    kubeconfigs = {member.name: member.daemon_kubeconfig for member in fleet.members} | {"member2": slow.kubeconfig}
    start_daemon(fleet, members=[{"name": name, "kubeconfig": path} for name, path in kubeconfigs.items()])
    eventually(lambda: tenant.where(manifest("v1", "Namespace", namespace)) == EVERYWHERE)
    tenant.apply(definition)
    eventually(lambda: tenant.host.apply(pool))
    audit = fleet.audit()

    slow.fail(503, when=lambda method, path: method != "GET")
    tenant.apply(policy(pool, weights={"member1": 1, "member2": 2}), policy(definition))
    eventually(lambda: "it waits for its CRD to be served on member2" in tenant.messages("ScheduleBindingFailed"))
    slow.heal()

    eventually(
        lambda: {name: o["spec"]["size"] for name, o in tenant.copies(pool).items()} == {"member1": 1, "member2": 2}
    )
    assert [each.code for each in audit.writes(resource="pools") if each.cluster != "host"] == [201] * 2
    tenant.delete(pool)
    eventually(lambda: tenant.where(pool) == set())
    tenant.delete(definition)
    eventually(lambda: tenant.where(definition) == set())


def test_a_shared_dependency_leaves_a_member_with_its_last_user(tenant, daemon, namespace):
    shared = config_map("shared", namespace)
    one, other = using("one", namespace, shared), using("other", namespace, shared)
    tenant.apply(shared, one, other, carrying(one, "member1", "member2"), carrying(other, "member2", "member3"))
    eventually(lambda: tenant.where(shared) == EVERYWHERE and tenant.is_applied(one, other))
    assert [each["name"] for each in tenant.binding(shared)["spec"]["requiredBy"]] == [
        "one-deployment",
        "other-deployment",
    ]

    tenant.apply(config_map("shared", namespace, {"key": "edited"}))
    eventually(lambda: tenant.values(shared) == dict.fromkeys(EVERYWHERE, "edited"))

    audit = tenant.fleet.audit()
    tenant.delete(one)
    eventually(lambda: tenant.where(shared) == {"member2", "member3"})
    assert [each.resource for each in audit.writes(cluster="member1", namespace=namespace)] == [
        "deployments",
        "configmaps",
    ]
    assert audit.writes(cluster="member2", resource="configmaps", namespace=namespace) == []

    tenant.apply(policy(other, clusters=["member2", "member3"]))
    eventually(lambda: tenant.where(shared) == set())


def test_a_dependency_that_appears_late_or_is_made_anew_follows(tenant, daemon, namespace):
    late = config_map("late", namespace)
    web = using("web", namespace, late)
    tenant.apply(web, carrying(web, "member2"))
    eventually(lambda: tenant.where(web) == {"member2"})

    tenant.apply(late)
    eventually(lambda: tenant.where(late) == {"member2"})

    tenant.delete(late)
    tenant.apply(config_map("late", namespace, {"key": "anew"}))
    eventually(lambda: tenant.values(late) == {"member2": "anew"})


def test_a_dependency_with_its_own_policy_goes_to_both_places(tenant, daemon, namespace):
    settings = config_map("settings", namespace)
    web = using("web", namespace, settings)
    tenant.apply(settings, web, carrying(web, "member1"), policy(settings, clusters=["member3"]))
    eventually(lambda: tenant.where(settings) == {"member1", "member3"})

    # Its own copy is held when its policy goes, while the workload's still follows the template.
    tenant.delete(policy(settings))
    eventually(lambda: tenant.holder(settings) is None)
    tenant.apply(config_map("settings", namespace, {"key": "edited"}))
    eventually(lambda: tenant.values(settings) == {"member1": "edited", "member3": "value"})

    tenant.delete(web)
    eventually(lambda: tenant.where(settings) == {"member3"})


def test_a_replaced_dependency_goes_after_the_workload_has_stopped_using_it(tenant, daemon, namespace):
    old, new = config_map("old", namespace), config_map("new", namespace)
    web = using("web", namespace, old)
    tenant.apply(old, new, web, carrying(web, "member1"))
    eventually(lambda: tenant.where(web) == tenant.where(old) == {"member1"})
    audit = tenant.fleet.audit()

    tenant.apply(using("web", namespace, new))

    eventually(lambda: tenant.where(old) == set())
    writes = [(each.verb, each.name) for each in audit.writes(cluster="member1", namespace=namespace)]
    assert writes == [("patch", "new"), ("patch", "web"), ("delete", "old")]


@pytest.mark.parametrize(("end", "left"), [("deleted", set()), ("preserved", {"member1"})])
def test_a_workload_may_go_while_its_dependencys_binding_is_being_written(tenant, daemon, namespace, end, left):
    settings, memory = config_map("settings", namespace), tenant.fleet.memory
    web = using("web", namespace, settings)
    tenant.apply(web, carrying(web, "member1"))
    eventually(lambda: tenant.is_applied(web))

    def is_bound():
        return bool(tenant.host.find(*BINDING, "settings-configmap", namespace))

    process = daemon.process
    with process.delay("(patch|delete) deployments", 1, on=memory.members[0]), process.delay("create resourceb", 3):
        if end == "preserved":
            tenant.apply(carrying(web, "member1", preserveResourcesOnDeletion=True))
        tenant.delete(web)
        memory.advance(0.5)
        tenant.apply(settings)
        memory.advance(2.5)
        assert not is_bound()
        memory.advance(5)

    assert tenant.where(settings) == left
    assert not is_bound()


def test_a_dependency_stays_when_a_failing_override_is_mended_during_a_reconcile(tenant, daemon, namespace):
    settings, memory = config_map("settings", namespace), tenant.fleet.memory
    web = using("web", namespace, settings)
    rules = [{"overriders": {"plaintext": [{"path": "/spec/no/such", "operator": "remove"}]}}]
    spec = {"resourceSelectors": policy(web)["spec"]["resourceSelectors"], "overrideRules": rules}
    tenant.apply(settings, web, carrying(web, "member1"))
    eventually(lambda: tenant.is_applied(settings, web))
    tenant.apply(manifest(POLICY_API, "OverridePolicy", "web", namespace, spec=spec))
    memory.advance(3)
    audit = tenant.fleet.audit()

    with daemon.process.delay("update resourcebindings .*/web", 1, times=1):
        tenant.apply(carrying(web, "member1", "nowhere"))
        memory.advance(0.5)
        tenant.apply(manifest(POLICY_API, "OverridePolicy", "web", namespace, spec=spec | {"overrideRules": []}))
        memory.advance(8)

    assert [each.name for each in audit.writes(resource="resourcebindings") if not each.subresource] == [
        "web-deployment"
    ]
    assert audit.writes(cluster="member1", resource="configmaps") == []


def test_a_dependency_takes_conflict_resolution_from_its_users(tenant, daemon, namespace):
    member, settings = tenant.fleet["member1"], config_map("settings", namespace)
    eventually(lambda: member.create(config_map("settings", namespace, {"key": "the member's own"})))
    meek, bold = using("meek", namespace, settings), using("bold", namespace, settings)

    tenant.apply(settings, meek, carrying(meek, "member1"))
    eventually(lambda: tenant.where(meek) == {"member1"})
    assert tenant.values(settings) == {"member1": "the member's own"}

    tenant.apply(bold, carrying(bold, "member1", conflictResolution="Overwrite"))
    eventually(lambda: tenant.values(settings) == {"member1": "value"})
    eventually(lambda: tenant.messages("DependencyPolicyConflict"))


def test_a_restart_removes_no_dependency_and_finishes_what_happened_meanwhile(tenant, daemon, namespace):
    kept, held, unused = (config_map(name, namespace) for name in ("kept", "held", "unused"))
    users = [using(each["metadata"]["name"], namespace, each) for each in (kept, held, unused)]
    tenant.apply(kept, held, unused, *users, *(carrying(user, "member1") for user in users))
    eventually(lambda: tenant.is_applied(kept, held, unused, *users))
    uids = [tenant.fleet["member1"].get(*key_of(each))["metadata"]["uid"] for each in (kept, held)]

    daemon.stop()
    tenant.delete(carrying(users[1]), users[2])
    audit = tenant.fleet.audit()
    daemon.start()

    eventually(lambda: tenant.where(unused) == set() and tenant.holder(users[1]) is None)
    consistently(lambda: {each.name for each in audit.writes(cluster="member1", namespace=namespace)} == {"unused"})
    assert [tenant.fleet["member1"].get(*key_of(each))["metadata"]["uid"] for each in (kept, held)] == uids
