"""`status`, `why` and `diff`, as a user runs them."""

import base64
import json

import pytest

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, deployment, manifest, policy
from tests.harness.command_line import karmadad
from tests.harness.commands import Commands
from tests.harness.records import apply_and_wait
from tests.harness.waiting import eventually


@pytest.fixture
def run(fleet, daemon, namespace):
    fleet.host.create_namespace(namespace)
    return Commands(daemon, namespace)


def test_status_and_why_explain_a_divided_workload(fleet, run, namespace):
    web = deployment("web", namespace, replicas=3, requests={"cpu": "20"})
    selectors = [{"apiVersion": "apps/v1", "kind": "Deployment"}]
    rule = {
        "targetCluster": {"clusterNames": ["member2"]},
        "overriders": {"annotationsOverrider": [{"operator": "add", "value": {"token": "hunter2"}}]},
    }
    fleet.host.apply(manifest(POLICY_API, "OverridePolicy", "token", namespace, spec={"overrideRules": [rule]}))
    fleet.host.apply(policy(web, weights={"member1": 1, "member2": 2}))
    apply_and_wait(fleet.host, web)
    fleet.host.apply(policy(web, name="broad", resourceSelectors=selectors))
    eventually(lambda: run.data("status", "deploy/web")["workload"]["summary"] == "2/2 clusters ready", timeout=90)

    assert [line.split() for line in run("status", "deploy/web").stdout.splitlines()[2:]] == [
        ["CLUSTER", "DESIRED", "READY", "STATE", "REASON"],
        ["member1", "1", "1", "Healthy"],
        ["member2", "2", "2", "Healthy"],
    ]
    why = run.data("why", "deploy/web")
    assert [(each["policy"], each["result"]) for each in why["policies"][:2]] == [
        (f"PropagationPolicy {namespace}/web", "Won"),
        (f"PropagationPolicy {namespace}/broad", "Lost"),
    ]
    assert why["division"] == "3 replicas are divided by StaticWeight"
    # Each of a member's three nodes holds one such pod, though their spare CPUs add up to more.
    assert [(each["replicas"], each["room"], each["roomFrom"]) for each in why["clusters"]] == [
        (1, 2, "nodes"),
        (2, 1, "nodes"),
        (None, None, ""),
    ]
    assert "did not match" in why["clusters"][2]["reason"]
    text = run("why", "deploy/web", config=False).stdout
    assert "(from summary)" in text
    assert f"member2   OverridePolicy {namespace}/token   add annotation token" in text
    assert "hunter2" not in text
    fleet.host.delete("apps/v1", "Deployment", "web", namespace)


def test_diff_shows_drift_and_waiting_changes_but_no_secret(fleet, run, namespace, tmp_path):
    data = {key: base64.b64encode(f"planted-{key}".encode()).decode() for key in ("kept", "dropped", "new")}
    web = deployment("web", namespace)
    secret = manifest("v1", "Secret", "keys", namespace, data={"kept": data["kept"], "dropped": data["dropped"]})
    # The member's server drops a false hostNetwork and rewrites the quantity, which is no drift.
    patches = [
        {"path": "/spec/template/spec/hostNetwork", "operator": "add", "value": False},
        {
            "path": "/spec/template/spec/containers/0/resources",
            "operator": "add",
            "value": {"limits": {"cpu": "1000m"}},
        },
        {"path": "/spec/template/spec/dnsPolicy", "operator": "replace", "value": ""},
    ]
    spec = {
        "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}],
        "overrideRules": [{"overriders": {"plaintext": patches}}],
    }
    fleet.host.apply(manifest(POLICY_API, "OverridePolicy", "normalised", namespace, spec=spec))
    apply_and_wait(fleet.host, web, policy(web, secret, clusters=["member1", "member2"]))
    apply_and_wait(fleet.host, secret)
    assert run("diff", "deploy/web").stdout == "member1: in sync\nmember2: in sync\n"

    fleet.host.apply(policy(web, secret, clusters=["member1", "member2"], suspension={"dispatching": True}))
    eventually(lambda: sum(w["spec"].get("suspendDispatching", False) for w in run.works("member1")) == 2)
    fleet["member1"].kubectl("set", "image", "deploy/web", "main=nginx:rogue", "-n", namespace)
    fleet.host.apply({**secret, "data": {"kept": data["new"]}})

    drifted, intact = run.data("diff", "deploy/web", code=1)
    path = "spec.template.spec.containers[name=main].image"
    assert drifted["changes"] == [{"path": path, "desired": "nginx:1.27", "live": "nginx:rogue"}]
    assert intact["state"] == "InSync"
    assert '+ desired: "nginx:1.27"' in run("diff", "deploy/web", "-C", "member1", code=1).stdout
    shown = eventually(lambda: run("diff", "secret/keys", "-C", "member1", "-o", "json", code=1).stdout)
    assert json.loads(shown)[0]["changes"] == [
        {"path": "data.dropped", "desired": None, "live": "***"},
        {"path": "data.kept", "desired": "***", "live": "***"},
    ]
    swapped = {"name": "member1", "kubeconfig": str(fleet["member2"].kubeconfig)}
    config = tmp_path / "swapped.yaml"
    config.write_text(json.dumps({"host": {"kubeconfig": str(fleet.host.kubeconfig)}, "members": [swapped]}))
    refused = karmadad("diff", "secret/keys", "-n", namespace, "-C", "member1", "--config", config, code=2)
    assert "is not member1" in refused.stderr
    assert "cannot compare" in run("diff", "deploy/web", config=False, code=2).stderr
    fleet.host.apply(policy(web, secret, clusters=["member1", "member2"]))
    fleet.host.delete("apps/v1", "Deployment", "web", namespace)


def test_a_stage_says_that_a_quota_refuses_its_pods(fleet, run, namespace):
    member, web, db = fleet["member1"], deployment("web", namespace), deployment("db", namespace)
    db["kind"] = "StatefulSet"
    member.create_namespace(namespace)
    quota = member.create(manifest("v1", "ResourceQuota", "none", namespace, spec={"hard": {"pods": "0"}}))
    eventually(lambda: member.get(*key_of(quota))["status"].get("used"))
    rollout = {"stages": [{"name": "canary"}]}
    apply_and_wait(fleet.host, web, db, policy(web, db, clusters=["member1"], rollout=rollout))

    for name in ("deploy/web", "sts/db"):
        reason = "member1: Unhealthy FailedCreate: exceeded quota: none, requested: pods=1"
        eventually(lambda name=name, reason=reason: reason in run.data("rollout", "status", name)["message"])

    for obj in (web, db):
        fleet.host.delete(*key_of(obj))


def test_status_lists_nothing_that_the_host_made_for_itself(fleet, run, namespace):
    role = fleet.host.create(manifest("rbac.authorization.k8s.io/v1", "Role", namespace, "kube-system"))

    found = run.data("status", namespaced=False)["unpropagated"]

    fleet.host.delete(*key_of(role))
    assert [(each["name"], each["cause"]) for each in found["objects"] if each["name"] == namespace] == [
        (namespace, "Skipped")
    ]
    own = [each for each in found["objects"] if each["name"].startswith(("system", "kube", "karmada", "default"))]
    assert (own, found["unsearched"]) == ([], [])
