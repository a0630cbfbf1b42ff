"""`pause`, `resume`, `orphans` and `check`, and the dashboard and alerts, against a real daemon."""

import json
import re
from pathlib import Path

import pytest
import yaml

from karmadad.api.objects import Resource
from karmadad.query import permissions
from tests.harness.builders import config_map, manifest, policy
from tests.harness.command_line import karmadad
from tests.harness.commands import Commands
from tests.harness.records import BINDING, apply_and_wait
from tests.harness.waiting import eventually

GRAFANA = Path(__file__).parents[3] / "config" / "grafana"
RBAC = "rbac.authorization.k8s.io/v1"


@pytest.fixture
def run(fleet, daemon, namespace):
    fleet.host.create_namespace(namespace)
    return Commands(daemon, namespace)


def test_a_paused_member_gets_no_edit_and_keeps_its_orphans_until_it_is_resumed(fleet, daemon, run, namespace):
    member, settings = fleet["member1"], config_map("settings", namespace)
    apply_and_wait(fleet.host, settings, policy(settings, clusters=["member1", "member2"]))
    marks = {"labels": {"karmada.io/managed": "true"}, "annotations": {"karmadad.io/fleet": "default"}}
    member.apply(config_map("stray", namespace, **marks), manager="karmadad")
    member.apply(config_map("mirrored", namespace, **marks), manager="reflector")
    deletion = "orphans", "--delete", "--all", "-C", "member1"
    try:
        run("pause", "member1", namespaced=False)
        eventually(lambda: daemon.metric("karmadad_paused") == 1)
        fleet.host.apply(config_map("settings", namespace, {"key": "new"}))
        eventually(lambda: values(fleet, "settings", namespace) == {"member1": "value", "member2": "new"})
        assert "are paused" in run(*deletion, code=1).stderr
        eventually(lambda: run.data("status", "cm/settings")["workload"]["copies"][0]["state"] == "Paused")
        listed = run("resume", "member1", "--dry-run", namespaced=False).stderr.splitlines()
        assert ["update", "member1", namespace, "configmap/settings", "data.key"] in map(str.split, listed)
        differences = run.data("diff", code=1)["differences"]
        assert [(each["name"], each["state"]) for each in differences] == [
            ("settings", "Different"),
            ("stray", "Orphan"),
        ]
        assert values(fleet, "settings", namespace)["member1"] == "value"
    finally:
        run("resume", "member1", namespaced=False)

    eventually(lambda: values(fleet, "settings", namespace) == {"member1": "new", "member2": "new"})
    assert [(each["name"], each["result"]) for each in run.data(*deletion)] == [("stray", "deleted")]
    assert member.find("v1", "ConfigMap", "stray", namespace) is None
    assert member.delete("v1", "ConfigMap", "mirrored", namespace)


def values(fleet, name, namespace):
    return {member: obj["data"]["key"] for member, obj in fleet.copies("v1", "ConfigMap", name, namespace).items()}


def test_dashboard_and_alerts_use_only_what_is_served(fleet, daemon, run, namespace):
    settings = config_map("settings", namespace)
    apply_and_wait(fleet.host, settings, policy(settings, clusters=["member1"]))
    fleet.host.apply(config_map("settings", namespace, {"key": "new"}))
    eventually(lambda: values(fleet, "settings", namespace) == {"member1": "new"})
    fleet.host.delete("v1", "ConfigMap", "settings", namespace)
    panels = json.loads((GRAFANA / "dashboard.json").read_text())["panels"]
    groups = yaml.safe_load((GRAFANA / "alerts.yaml").read_text())["groups"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    queries += [rule["expr"] for group in groups if group["name"] == "karmadad" for rule in group["rules"]]
    assert all("{job" in query for query in queries)
    # These have series only when something is wrong or is configured, and tests/unit/test_monitoring.py covers them.
    occasional = r"\w+_workloads|\w*rollout|etcd|backup|notif|agent|autoscaler|cron|quota|endpoint|shared"
    queries = [query for query in queries if not re.search(f"karmadad_({occasional})", query)]

    def unserved():
        served = {}
        for sample in daemon.metrics():
            served.setdefault(sample.name, {"job", "instance"}).update(sample.labels)
        for name in re.findall(r"^# TYPE (\w+_cluster) counter", daemon.get("/metrics")[1], re.MULTILINE):
            served[name] = served.pop(f"{name}_total", None)  # the parser adds a suffix that the text lacks
        return {
            name
            for query in queries
            for name, matchers in re.findall(r"(\w+)\{(.*?)\}", query)
            for grouping in [" ".join(re.findall(r"by \((.*?)\)", query))]
            if not {*re.findall(r"(\w+)=", matchers), *re.findall(r"\w+", grouping)} <= (served.get(name) or set())
        }

    def all_served():
        assert unserved() == set()
        return True

    eventually(all_served)


def grant(api, user, rights):
    rules = [{"apiGroups": [right.group], "resources": [right.resource], "verbs": [right.verb]} for right in rights]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": user}
    api.apply(manifest(RBAC, "ClusterRole", user, rules=rules))
    api.apply(manifest(RBAC, "ClusterRoleBinding", user, roleRef=role, subjects=[{"kind": "User", "name": user}]))


def test_a_daemon_works_with_just_the_permissions_that_check_asks_for(bare_fleet, start_daemon, namespace, tmp_path):
    host, kind = bare_fleet.host, Resource("", "v1", "ConfigMap", "configmaps", True)
    on_host = [*permissions.on_host(installed=False, electing=True), *permissions.on_templates(kind, has_status=False)]
    grant(host, namespace, on_host)
    for member in bare_fleet.members:
        grant(member, namespace, permissions.on_member([kind]))
    members = [{"name": each.name, "kubeconfig": each.kubeconfig_for(namespace)} for each in bare_fleet.members]
    daemon = start_daemon(bare_fleet, host={"kubeconfig": host.kubeconfig_for(namespace)}, members=members)
    settings = config_map("settings", namespace)
    host.create_namespace(namespace)
    apply_and_wait(bare_fleet.host, settings, policy(settings))
    host.delete("v1", "ConfigMap", "settings", namespace)
    eventually(lambda: not host.find(*BINDING, "settings-configmap", namespace))
    assert values(bare_fleet, "settings", namespace) == {}
    daemon.stop()

    grant(
        bare_fleet["member2"], namespace, [right for right in permissions.on_member([kind]) if right.verb != "delete"]
    )
    grant(host, namespace, [right for right in on_host if right.resource != "events"])
    twin = {"name": "twin", "kubeconfig": bare_fleet["member1"].kubeconfig}
    daemon.configure(members=[*members, twin, {"name": "lost", "kubeconfig": tmp_path / "absent"}])
    findings = Commands(daemon, namespace).data("check", namespaced=False, code=1)
    assert {(each["subject"], each["result"], each["message"]) for each in findings} >= {
        ("host", "warning", "may not create, patch events, so no event is recorded"),
        ("cluster/member2", "failed", "may not delete configmaps"),
        ("cluster/twin", "failed", "it is the same cluster as cluster/member1"),
    }
    faulty = {each["subject"] for each in findings if each["result"] == "failed"}
    assert faulty == {"cluster/member2", "cluster/twin", "cluster/lost"}


def test_check_passes_a_good_config_and_names_a_misspelt_key(run, daemon, tmp_path):
    [advice] = (line for line in run("check", namespaced=False).stdout.splitlines() if not line.startswith("ok "))
    assert advice.startswith("warning ") and "deletionGuard" in advice
    (tmp_path / "misspelt.yaml").write_text(daemon.config_path.read_text() + "fleat: prod\n")
    assert 'did you mean "fleet"' in karmadad("check", "--config", tmp_path / "misspelt.yaml", code=1).stdout
