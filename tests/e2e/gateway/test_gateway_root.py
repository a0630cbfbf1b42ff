"""At the gateway's root, the real kubectl sees one cluster."""

import pytest

from tests.harness.api import ApiFailure, key_of
from tests.harness.builders import deployment, manifest, pod_template, policy
from tests.harness.command_line import column, table
from tests.harness.gateway import cluster_of, forwarded_page, running_pods
from tests.harness.waiting import eventually

MEMBERS = ["member1", "member2", "member3"]


def test_a_tenant_lists_watches_follows_execs_and_forwards(fleet, gateway, namespace, monkeypatch):
    tenant = gateway.tenant(namespace, "--exec")
    web = deployment("web", namespace, replicas=3)
    tenant.create(policy(web, weights=dict.fromkeys(MEMBERS, 1)))
    uid = tenant.create(web)["metadata"]["uid"]
    pods = running_pods(tenant, namespace, 3)
    names = {cluster_of(pod): pod["metadata"]["name"] for pod in pods}
    assert sorted(names) == MEMBERS

    with tenant.kubectl_running("get", "pods", "--watch") as watching:
        rows = table("".join(watching.stdout.readline() for _ in range(4)))
        assert {row["CLUSTER"]: row["NAME"] for row in rows} == names
        fleet["member2"].patch("v1", "Pod", names["member2"], namespace, {"metadata": {"labels": {"seen": "yes"}}})
        assert watching.stdout.readline().split()[::5] == [names["member2"], "member2"]
    with tenant.kubectl_running("logs", "--follow", f"{names['member3']}") as logs:
        assert logs.stdout.readline().endswith("started on member3\n")
        annotations = {"sandbox.karmadad.io/log": "later"}
        fleet["member3"].patch("v1", "Pod", names["member3"], namespace, {"metadata": {"annotations": annotations}})
        assert logs.stdout.readline() == "later\n"
    text = "0123456789abcde\n" * 20_000  # several times the relay's buffer
    for websockets in ("true", "false"):
        monkeypatch.setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
        assert tenant.kubectl("exec", "-i", "deploy/web", "--", "cat", stdin=text) == text
    assert forwarded_page(tenant, names["member1"]) == f"{names['member1']} on member1, port 80\n"
    line = f"verb=get resource=pods/log namespace={namespace} name={names['member3']} member=member3"
    assert line in gateway.daemon.logs()

    # A tree leads from the host's Deployment to every pod, through one ReplicaSet.
    (folded,) = eventually(
        lambda: [
            each for each in tenant.list("apps/v1", "ReplicaSet", namespace) if each["status"].get("readyReplicas") == 3
        ]
    )
    assert (cluster_of(folded), folded["spec"]["replicas"]) == (",".join(MEMBERS), 3)
    assert folded["metadata"]["ownerReferences"][0]["uid"] == uid
    assert {pod["metadata"]["ownerReferences"][0]["uid"] for pod in pods} == {folded["metadata"]["uid"]}
    assert tenant.get(*key_of(folded))["status"]["replicas"] == 3
    assert column(tenant.kubectl("get", "replicasets"), "CLUSTER") == MEMBERS
    created = tenant.list("v1", "Event", namespace, fields="reason=SuccessfulCreate")
    assert sorted(map(cluster_of, created)) == MEMBERS
    eventually(lambda: tenant.events(namespace, reason="ScheduleBindingSucceed"))  # the host's own
    assert "would copy a member's overrides" in tenant.kubectl("rollout", "undo", "deploy/web", check=False).stderr
    assert "only templates on the host" in tenant.kubectl("delete", "pod", names["member1"], check=False).stderr
    tenant.delete(*key_of(web))


def test_pods_of_one_name_are_told_apart_by_their_member(gateway, namespace):
    tenant = gateway.tenant(namespace, "--exec")
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": "db"}}, "template": pod_template("db")}
    db = manifest("apps/v1", "StatefulSet", "db", namespace, spec=spec)
    lone = manifest("v1", "Pod", "lone", namespace, spec=pod_template("lone")["spec"])
    for obj in (policy(db, clusters=MEMBERS[:2]), db, lone):
        tenant.create(obj)
    running_pods(tenant, namespace, 2)

    with pytest.raises(ApiFailure, match=r"409 .* member1, member2; name one as db-0@CLUSTER"):
        tenant.get("v1", "Pod", "db-0", namespace, subresource="log")
    assert tenant.kubectl("logs", "db-0@member2").endswith("started on member2\n")
    assert tenant.kubectl("exec", "db-0@member1", "--", "printenv", "MEMBER") == "member1\n"
    assert "Successfully assigned" in tenant.kubectl("describe", "pod", "db-0@member2")
    assert list(map(cluster_of, tenant.list("v1", "Pod", namespace, labels="karmadad.io/cluster=member2"))) == [
        "member2"
    ]
    # A Pod on the host is a template, and whoever asks for it by name means that.
    assert "annotations" not in tenant.get(*key_of(lone))["metadata"]
    tenant.delete(*key_of(db))


def test_discovery_offers_the_members_metrics_in_both_forms(gateway):
    resources = gateway.admin.kubectl("api-resources", "--api-group=metrics.k8s.io", "-o", "name")
    assert resources.split() == ["nodes.metrics.k8s.io", "pods.metrics.k8s.io"]
    groups = [group["name"] for group in gateway.admin.request("GET", "/apis")["groups"]]
    assert (groups.count("apps"), groups.count("metrics.k8s.io")) == (1, 1)
