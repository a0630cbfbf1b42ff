"""From a template and a policy on the host to copies on the members, and their status back."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import config_map, definition, deployment, image_of, manifest, policy
from tests.harness.records import (
    CLUSTER,
    binding_of,
    condition,
    fully_applied,
    is_true,
    members_ready,
    propagate,
    works_of,
)
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.portable, pytest.mark.usefixtures("daemon")]
RBAC = "rbac.authorization.k8s.io/v1"


def data(fleet, template):
    return {member: copy.get("data") for member, copy in fleet.copies(*key_of(template)).items()}


def everywhere(value):
    return dict.fromkeys(("member1", "member2", "member3"), value)


def test_each_member_gets_a_cluster_that_describes_it(fleet):
    members_ready(fleet)

    header, *rows = map(str.split, fleet.host.kubectl("get", "clusters").splitlines())
    assert header == ["NAME", "VERSION", "MODE", "READY", "AGE"]
    for member in fleet.members:
        status, nodes = fleet.host.get(*CLUSTER, member.name)["status"], len(member.list("v1", "Node"))
        assert [member.name, member.request("GET", "/version")["gitVersion"], "Push", "True"] in [r[:4] for r in rows]
        apps = next(each for each in status["apiEnablements"] if each["groupVersion"] == "apps/v1")
        assert {"name": "deployments", "kind": "Deployment"} in apps["resources"]
        assert status["nodeSummary"] == {"totalNum": nodes, "readyNum": nodes}
        assert {"cpu", "memory", "pods"} <= status["resourceSummary"]["allocatable"].keys()
        assert fleet.host.find("v1", "Namespace", f"karmada-es-{member.name}")


def test_names_marks_and_status_are_karmadas(fleet, namespace):
    host, web = fleet.host, deployment("web", namespace, replicas=2)
    propagate(host, web, policy(web, clusters=["member1", "member2"]))
    eventually(lambda: host.get(*key_of(web))["status"].get("readyReplicas") == 4)

    template, binding, work = host.get(*key_of(web)), binding_of(host, web), works_of(host, web)["member1"]
    claim = {"propagationpolicy.karmada.io/namespace": namespace, "propagationpolicy.karmada.io/name": "web"}
    named = {"resourcebinding.karmada.io/namespace": namespace, "resourcebinding.karmada.io/name": "web-deployment"}
    assert claim.items() <= template["metadata"]["annotations"].items()
    assert binding["metadata"]["name"] == "web-deployment"
    assert named.items() <= work["metadata"]["annotations"].items()
    policy_id, binding_id = (f"{kind}.karmada.io/permanent-id" for kind in ("propagationpolicy", "resourcebinding"))
    eventually(lambda: policy_id in host.get(*key_of(policy(web)))["metadata"].get("labels", {}))
    assert template["metadata"]["labels"][policy_id] == host.get(*key_of(policy(web)))["metadata"]["labels"][policy_id]
    assert work["metadata"]["labels"][binding_id] == binding["metadata"]["labels"][binding_id]

    copy = fleet["member1"].get(*key_of(web))["metadata"]
    assert copy["labels"]["karmada.io/managed"] == "true"
    assert copy["annotations"]["work.karmada.io/name"] == work["metadata"]["name"]
    assert copy["annotations"]["resourcetemplate.karmada.io/uid"] == template["metadata"]["uid"]

    assert is_true(work, "Applied")
    assert is_true(binding, "Scheduled")
    items = binding["status"]["aggregatedStatus"]
    summary = [
        (each["clusterName"], each["applied"], each["health"], each["status"]["readyReplicas"]) for each in items
    ]
    assert summary == [("member1", True, "Healthy", 2), ("member2", True, "Healthy", 2)]
    succeeded = eventually(lambda: host.events("karmada-es-member1", name=work["metadata"]["name"]))
    assert [(event["reason"], event["count"]) for event in succeeded] == [("SyncSucceed", 1)]


def test_an_edit_arrives_and_a_delete_takes_the_pods_along(fleet, namespace):
    host, web = fleet.host, deployment("web", namespace, replicas=2)
    propagate(host, web, policy(web, placement={"replicaScheduling": {"replicaSchedulingType": "Divided"}}))

    host.apply(deployment("web", namespace, replicas=3, image="nginx:1.28"))
    host.kubectl("rollout", "status", "-n", namespace, "deployment/web", "--timeout=90s")

    assert fleet.replicas("web", namespace) == everywhere(1)
    for copy in fleet.copies(*key_of(web)).values():
        assert image_of(copy) == "nginx:1.28"
        assert copy["status"]["updatedReplicas"] == copy["status"]["availableReplicas"] == 1

    host.delete(*key_of(web))
    eventually(lambda: binding_of(host, web) is None)
    assert works_of(host, web) == {}
    eventually(lambda: not any(member.list("v1", "Pod", namespace) for member in fleet.members), timeout=60)


def test_drift_and_deletion_on_a_member_are_repaired(fleet, namespace):
    settings = config_map("settings", namespace, {"key": "value", "dropped": "soon"})
    propagate(fleet.host, settings, policy(settings))
    fleet.host.apply(config_map("settings", namespace))
    eventually(lambda: data(fleet, settings) == everywhere({"key": "value"}))

    fleet["member1"].patch(*key_of(settings), {"data": {"key": "drifted", "theirs": "stays"}})
    fleet["member2"].delete(*key_of(settings))

    expected = everywhere({"key": "value"}) | {"member1": {"key": "value", "theirs": "stays"}}
    eventually(lambda: data(fleet, settings) == expected)


def test_cluster_scoped_and_custom_kinds_propagate(fleet, namespace):
    widgets, role = definition(f"{namespace}.example.com"), manifest(RBAC, "ClusterRole", f"System:{namespace}")
    widget = manifest(f"{namespace}.example.com/v1", "Widget", "one", namespace, spec={"size": 3})
    fleet.host.create_namespace(namespace)
    fleet.host.apply(policy(widget))  # before its kind exists anywhere
    propagate(fleet.host, widgets, role, policy(widgets, role))
    eventually(lambda: fleet.host.apply(widget))

    eventually(lambda: [copy["spec"] for copy in fleet.copies(*key_of(widget)).values()] == [{"size": 3}] * 3, 90)
    assert len(fleet.copies(*key_of(role))) == 3

    fleet.host.delete(*key_of(widget))
    eventually(lambda: fleet.copies(*key_of(widget)) == {})
    for obj in (role, widgets):
        fleet.host.delete(*key_of(obj))
        eventually(lambda obj=obj: fleet.copies(*key_of(obj)) == {})
    fleet.host.delete(*key_of(policy(widgets)))


def test_a_name_of_253_characters(fleet, namespace):
    one, other = (config_map("n" * 252 + last, namespace, {"key": last}) for last in "ab")
    propagate(fleet.host, one, other, policy(one, other))

    assert (data(fleet, one), data(fleet, other)) == (everywhere({"key": "a"}), everywhere({"key": "b"}))
    eventually(lambda: fleet.host.events(namespace, name=key_of(one)[2], reason="ScheduleBindingSucceed"))

    fleet.host.delete(*key_of(one))
    eventually(lambda: data(fleet, one) == {} and binding_of(fleet.host, one) is None)
    assert data(fleet, other) == everywhere({"key": "b"})


def test_a_config_map_of_a_mebibyte_with_emoji(fleet, namespace):
    line = 'é <🚀> "👩‍👩‍👧" \u2028 \x7f \u0085 ' + "x" * 200 + "\n"
    text = line * ((2**20 - 100) // len(line.encode()))
    big = config_map("big", namespace, {"text": text})
    fleet.host.create_namespace(namespace)
    fleet.host.create(big)
    fleet.host.apply(policy(big, clusters=["member1"]))

    assert condition(fully_applied(fleet.host, big), "FullyApplied")["reason"] == "FullyAppliedSuccess"
    assert fleet["member1"].get(*key_of(big))["data"] == {"text": text}

    fleet.host.delete(*key_of(big))
    eventually(lambda: data(fleet, big) == {})


def test_templates_whose_bindings_would_have_one_name_each_get_their_own(fleet, namespace):
    roles = [
        manifest(RBAC, "Role", name, namespace, rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}])
        for name, verb in (("a:b", "get"), ("a.b", "list"), ("A.b", "watch"))
    ]
    propagate(fleet.host, *roles, policy(*roles, name="roles"))

    assert len({binding_of(fleet.host, role)["metadata"]["name"] for role in roles}) == 3
    fleet.host.delete(*key_of(roles[0]))
    eventually(lambda: binding_of(fleet.host, roles[0]) is None)
    assert fleet.copies(*key_of(roles[0])) == {}
    for role in roles[1:]:
        assert [copy["rules"] for copy in fleet.copies(*key_of(role)).values()] == [role["rules"]] * 3
        assert len(works_of(fleet.host, role)) == 3
