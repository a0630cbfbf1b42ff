"""A fleet in the middle of things: a release gets it there, and today's code takes it on.

Records of earlier releases hold these objects, so keep their names, and check a new one only where it was recorded.
"""

import json

import yaml

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, image_of, job, manifest, policy, service
from tests.harness.command_line import as_process, karmadad, write_config
from tests.harness.daemon import member_entries
from tests.harness.records import CLUSTER, WORK, binding_of, condition, is_true, members_ready, propagate
from tests.harness.waiting import eventually, steady
from tests.released import CHECKOUT, python

NAMESPACE = "shop"
PATIENCE = 120
# No member fails on a busy machine.
CONFIG = {"health": {"timeout": "60s", "failureThreshold": "60s"}}
TAINT = {"key": "example.com/maintenance", "effect": "NoExecute"}
STAYS = {"clusterTolerations": [{**TAINT, "operator": "Exists"}]}


def _override(template, cluster, **overriders):
    api_version, kind, name, namespace = key_of(template)
    spec = {
        "resourceSelectors": [{"apiVersion": api_version, "kind": kind, "name": name}],
        "overrideRules": [{"targetCluster": {"clusterNames": [cluster]}, "overriders": overriders}],
    }
    return manifest(POLICY_API, "OverridePolicy", name, namespace, spec=spec)


def _work(*manifests):
    return manifest(*WORK, "by-hand", "karmada-es-member2", spec={"workload": {"manifests": list(manifests)}})


SETTINGS = config_map("settings", NAMESPACE)  # a dependency of WEB
WEB = deployment("web", NAMESPACE, replicas=3)
WEB["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
WEB_OVERRIDE = _override(WEB, "member2", labelsOverrider=[{"operator": "add", "value": {"region": "eu"}}])
SERVICE = service("web", NAMESPACE)
JOB = job("migrate", NAMESPACE)
ADOPTED = deployment("adopted", NAMESPACE, replicas=2)
BY_HAND = config_map("by-hand", NAMESPACE)
STAGED = deployment("staged", NAMESPACE, image="nginx:1")
EVICTED = deployment("evicted", NAMESPACE, replicas=2)
# The replacement's pods never get ready, so the eviction lasts for as long as this policy does.
BREAKAGE = _override(
    EVICTED, "member2", imageOverrider=[{"component": "Tag", "operator": "replace", "value": "broken"}]
)
PUSHED = [deployment("pushed", "ci"), service("pushed", "ci"), config_map("pruned", "ci")]


def set_up(fleet, daemon, tree):
    """With the daemon of the release in `tree` running on a host and two members."""
    host = fleet.host
    members_ready(fleet)
    propagate(host, WEB, SERVICE, policy(WEB, SERVICE, weights={"member1": 1, "member2": 2}, placement=STAYS))
    for obj in (SETTINGS, WEB_OVERRIDE, BREAKAGE, _work(BY_HAND)):
        host.apply(obj)
    host.patch(POLICY_API, "PropagationPolicy", "web", NAMESPACE, {"spec": {"propagateDeps": True}})
    propagate(host, JOB, policy(JOB, clusters=["member2"]))
    fleet["member2"].kubectl("apply", "-f", "-", stdin=json.dumps(ADOPTED))
    propagate(host, ADOPTED, policy(ADOPTED, clusters=["member2"], conflictResolution="Overwrite"))

    one = {"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]}
    propagate(host, EVICTED, policy(EVICTED, clusters=["member1"]))
    stages = [{"name": "canary", "clusters": {"clusterNames": ["member1"]}}, {"name": "others", "approval": True}]
    propagate(host, STAGED, policy(STAGED, placement=STAYS))
    _until(fleet, lambda: all(is_true(binding_of(host, each), "Ready") for each in (WEB, ADOPTED, EVICTED, STAGED)))
    host.apply(policy(STAGED, placement=STAYS, rollout={"stages": stages}))
    host.apply(policy(EVICTED, placement=one))
    _until(fleet, lambda: _rollout(host) == "Complete" and _fully_scheduled(binding_of(host, EVICTED)))
    _push(fleet, daemon, tree, PUSHED)

    host.apply(deployment("staged", NAMESPACE, image="nginx:2"))
    _until(fleet, lambda: _images(fleet, STAGED)["member1"] == "nginx:2" and "approv" in _rollout(host, "message"))
    host.patch(*CLUSTER, "member1", patch={"spec": {"taints": [TAINT]}})
    _until(fleet, lambda: is_halfway(fleet))
    settle(fleet, daemon)


def is_halfway(fleet):
    host, both = fleet.host, {"member1", "member2"}
    assert _images(fleet, STAGED) == {"member1": "nginx:2", "member2": "nginx:1"}
    assert "approv" in _rollout(host, "message")
    assert _images(fleet, EVICTED) == {"member1": "nginx:1.27", "member2": "nginx:broken"}
    assert _evictions(host) == ["member1"]
    assert fleet.replicas("web", NAMESPACE) == {"member1": 1, "member2": 2}
    assert fleet["member2"].get(*key_of(WEB))["metadata"]["labels"]["region"] == "eu"
    assert set(fleet.copies(*key_of(SETTINGS))) == set(fleet.copies(*key_of(SERVICE))) == both
    assert all(fleet["member2"].find(*key_of(each)) for each in (JOB, ADOPTED, BY_HAND))
    works = host.list(*WORK)
    assert [(work["metadata"]["name"], work.get("status")) for work in works if not is_true(work, "Applied")] == []
    return True


def settle(fleet, daemon):
    """Waits until the daemon has compared every Work with its member, and has nothing left to write."""

    def syncs():
        return daemon.metric("work_sync_workload_duration_seconds_count") or 0

    eventually(lambda: syncs() >= len(fleet.host.list(*WORK)), PATIENCE)
    eventually(lambda: daemon.metric("karmadad_write_behind_backlog") == 0, PATIENCE)
    steady(syncs, timeout=PATIENCE)


def check_that_it_goes_on(fleet, daemon, audits):
    """With today's daemon running. `audits` are the members', from before it started."""
    host = fleet.host

    def writes():
        return [write for audit in audits for write in audit.writes()]

    settle(fleet, daemon)
    assert writes() == [], "the upgrade wrote to members"
    assert is_halfway(fleet)
    _push(fleet, daemon, CHECKOUT, PUSHED)
    assert writes() == [], "the same push as before wrote to members"

    _push(fleet, daemon, CHECKOUT, PUSHED[:-1], "--prune")  # only the inventory says that it was pushed
    assert fleet.copies(*key_of(PUSHED[-1])) == {}
    config = write_config(daemon.config_path.parent / "push", host, fleet.members)
    karmadad("rollout", "approve", "deploy/staged", "-n", NAMESPACE, "--config", config, "--timeout", "60s")
    host.delete(*key_of(BREAKAGE))
    host.patch(*key_of(SETTINGS), {"data": {"key": "edited"}})
    host.patch(*key_of(ADOPTED), {"spec": {"replicas": 4}})
    host.apply(_work(config_map("by-hand", NAMESPACE, {"key": "edited"})))

    def has_gone_on():
        assert _images(fleet, STAGED) == {"member1": "nginx:2", "member2": "nginx:2"}
        assert _rollout(host) == "Complete"
        assert _images(fleet, EVICTED) == {"member2": "nginx:1.27"}
        assert _evictions(host) == []
        assert fleet.replicas("adopted", NAMESPACE) == {"member2": 4}
        copies = [*fleet.copies(*key_of(SETTINGS)).values(), fleet["member2"].get(*key_of(BY_HAND))]
        return [copy["data"]["key"] for copy in copies] == ["edited"] * 3

    _until(fleet, has_gone_on)
    assert [write for write in writes() if write.name in ("web", "migrate", "pushed")] == []


def _push(fleet, daemon, tree, objects, *flags):
    directory = daemon.config_path.parent / "push"
    directory.mkdir(exist_ok=True)
    files, config = directory / "app.yaml", directory / "members.yaml"
    files.write_text(yaml.safe_dump_all([manifest("v1", "Namespace", "ci"), *objects]))
    config.write_text(json.dumps({"members": member_entries(fleet.members), "health": {"timeout": "60s"}}, default=str))
    arguments = "push", "-f", files, "--config", config, "--name", "ci", "--all-clusters", *flags
    if tree == CHECKOUT:
        done = as_process(*arguments)
        assert done.returncode == 0, done.stderr
    else:
        python(tree, "-m", "karmadad", *arguments)


def _until(fleet, check):
    def attempt():
        for member in fleet.members:
            if not member.find("v1", "ServiceAccount", "default", "default"):  # so it runs no controllers
                _report_pods(member)
        return check()

    eventually(attempt, PATIENCE)


def _report_pods(member):
    """Plays the Deployment controller."""
    for obj in member.list("apps/v1", "Deployment", NAMESPACE):
        generation, replicas = obj["metadata"]["generation"], obj["spec"]["replicas"]
        if obj["status"].get("observedGeneration") != generation:
            ready = 0 if "broken" in image_of(obj) else replicas
            status = {"observedGeneration": generation, "replicas": replicas, "updatedReplicas": replicas}
            status |= {"readyReplicas": ready, "availableReplicas": ready, "unavailableReplicas": replicas - ready}
            member.patch(*key_of(obj), {"status": status}, subresource="status")


def _fully_scheduled(binding):
    placement = binding["spec"]["placement"]
    observed = binding["status"]["schedulerObservedGeneration"]
    return "spreadConstraints" in placement and observed == binding["metadata"]["generation"]


def _rollout(host, field="reason"):
    return condition(binding_of(host, STAGED), "RolledOut").get(field, "")


def _evictions(host):
    return [task["fromCluster"] for task in binding_of(host, EVICTED)["spec"].get("gracefulEvictionTasks", [])]


def _images(fleet, template):
    return {member: image_of(copy) for member, copy in fleet.copies(*key_of(template)).items()}
