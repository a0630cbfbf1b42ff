"""Safety rules 9 and 11 to 13: what belongs to others, bad objects, other namespaces and secrets."""

import base64
import json
import secrets

import pytest

from tests.harness.admission import admission_webhook
from tests.harness.api import ApiFailure, key_of
from tests.harness.builders import config_map, deployment, manifest, policy, service, volume_claim
from tests.harness.records import (
    BINDING_API,
    CLUSTER,
    binding_of,
    condition,
    fully_applied,
    members_ready,
    propagate,
    uids,
    works_of,
)
from tests.harness.safety import events, holders, item, listing, remove_cluster
from tests.harness.waiting import consistently, eventually, steady

portable = pytest.mark.portable


def refusal(api, obj):
    try:
        api.apply(obj, dryRun="All")
    except ApiFailure as failure:
        return failure.message
    return ""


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
        eventually(lambda: sum("status" in work for work in works_of(host, secret).values()) == 3)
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
