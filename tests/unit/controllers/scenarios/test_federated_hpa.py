"""FederatedHPAs in a whole daemon, on members whose pods share a load."""

import json

import pytest
import yaml

from karmadad.api import wellknown
from tests.harness.api import key_of
from tests.harness.autoscaling import (
    AUTOSCALING_API,
    autoscaler,
    by_room,
    cpu,
    external,
    missing_from,
    of_service,
    per_pod,
    reason_of,
    replicas_of,
    status_of,
)
from tests.harness.builders import config_map, deployment, image_of, policy
from tests.harness.command_line import karmadad
from tests.harness.daemon import member_entries
from tests.harness.records import binding_of, condition
from tests.harness.waiting import consistently, eventually
from tests.memory.metrics import MemoryMetrics, running_pods

WINDOW = 6
SETTINGS = {"autoscaling": {"syncPeriod": "1s", "downscaleStabilization": WINDOW}, "failover": {"after": "1h"}}
EVENLY = {"member1": 1, "member2": 1}


class Shop:
    """A Deployment whose running pods share `cores` of load. Each requests one, and is to use half of it."""

    def __init__(self, fleet, replicas=2):
        self.fleet, self.host, self.cores = fleet, fleet.host, replicas / 2
        self.web = deployment("web", "shop", replicas, requests={"cpu": "1"})
        self.hpa = autoscaler(self.web)
        self.host.create_namespace("shop")
        for member in fleet.members:
            MemoryMetrics(member, fleet.memory.clock).usage = self._usage

    def _usage(self, pod):
        pods = sum(len(running_pods(member, "shop")) for member in self.fleet.members if member.running)
        return {"cpu": f"{int(1000 * self.cores / pods)}m"}

    def open(self, placing=None, *metrics, **spec):
        self.hpa = autoscaler(self.web, *metrics, **spec)
        for obj in (self.web, placing or policy(self.web, weights=EVENLY), self.hpa):
            self.host.apply(obj)
        eventually(lambda: self.reason("ScalingActive") == "ValidMetricFound" and not self.missing())
        return self

    def replicas(self):
        return replicas_of(self.host, self.web)

    def shares(self):
        return {name: count for name, count in self.fleet.replicas("web", "shop").items() if count}

    def reason(self, kind):
        return reason_of(self.host, self.hpa, kind)

    def missing(self):
        return missing_from(self.host, self.hpa)

    def give_room(self, **cores):
        for name, count in cores.items():
            for number, node in enumerate(self.fleet[name].list("v1", "Node")):
                room = {"status": {"allocatable": {"cpu": str(0 if number else count)}}}
                self.fleet[name].patch(*key_of(node), room, subresource="status")


@pytest.fixture
def shop(fleet):
    return Shop(fleet)


@pytest.fixture
def daemon(fleet, shop, start_daemon):
    return start_daemon(fleet, **SETTINGS)


def test_it_follows_the_load_and_writes_only_what_changes(fleet, shop, daemon):
    shop.open()
    shop.cores = 4
    eventually(lambda: shop.shares() == {"member1": 4, "member2": 4})
    eventually(lambda: status_of(fleet.host, shop.hpa)["currentReplicas"] == 8)
    fleet.memory.advance(2)
    current = status_of(fleet.host, shop.hpa)["currentMetrics"][0]["resource"]["current"]
    assert current == {"averageUtilization": 50, "averageValue": "500m"}
    assert daemon.metric("karmadad_autoscaler_rescales_total", direction="up") == 2

    audit = fleet.audit()
    fleet["member1"].requests.clear()
    fleet.memory.advance(5)
    assert audit.writes() == []
    assert sum("metrics" in request.path for request in fleet["member1"].requests) == 5
    for shop.cores in (4.1, 4.2, 3.9, 4.05):
        fleet.memory.advance(1)
    assert [write.resource for write in audit.writes()] == ["federatedhpas"]

    shop.cores, began = 1, fleet.now()
    fleet.memory.advance(WINDOW - 2)
    daemon.restart()
    eventually(lambda: shop.replicas() == 2)
    assert fleet.now() - began >= 2 * WINDOW - 2


@pytest.mark.parametrize("trouble", ["stopped", "no metrics server", "slow metrics server"])
def test_nothing_scales_down_while_a_members_metrics_are_missing(fleet, shop, daemon, trouble):
    shop.cores = 3
    shop.open()
    eventually(lambda: shop.replicas() == 6)
    member, process = fleet["member2"], daemon.process
    fault, message = {
        "stopped": (member.stopped, "the cluster is not answering"),
        "no metrics server": (lambda: member.failing("get pods shop$", 503), "metrics.k8s.io answered"),
        "slow metrics server": (lambda: process.delay("get pods shop$", 60, on=member), "did not answer in 1s"),
    }[trouble]
    with fault():
        shop.cores = 0.1
        eventually(lambda: message in shop.missing().get("member2", ""))
        consistently(lambda: shop.replicas() == 6, duration=WINDOW + 2)
        assert daemon.metric("karmadad_autoscalers_missing_metrics", member_cluster="member2") == 1
        shop.cores = 8
        eventually(lambda: shop.replicas() > 6)
    shop.cores = 0.1
    eventually(lambda: shop.replicas() == 1)
    assert shop.reason("MetricsComplete") == "AllClustersReported"


def test_an_agent_reports_its_members_metrics(fleet, shop, start_daemon):
    start_daemon(fleet, members=member_entries(fleet.members[:1]), **SETTINGS)
    agent = start_daemon(fleet, command="agent", members=member_entries(fleet.members[1:2]))
    shop.open()
    shop.cores = 2
    eventually(lambda: shop.shares() == {"member1": 2, "member2": 2})
    fleet.memory.advance(3)
    audit = fleet.audit()
    fleet.memory.advance(8)
    assert [write.resource for write in audit.writes()] == ["metricsreports"] * 2

    with fleet.host.failing("update metricsreports", 403):
        eventually(lambda: shop.missing() == {"member2": "its agent has not reported them"})
    eventually(lambda: not shop.missing())
    agent.kill()
    shop.cores = 0.1
    consistently(lambda: shop.replicas() == 4, duration=WINDOW + 2)
    assert shop.missing() == {"member2": "the cluster or its agent is not answering"}

    fleet.host.delete(*key_of(shop.hpa))
    eventually(lambda: not fleet.host.list(AUTOSCALING_API, "MetricsReport"))


def test_each_kind_of_metric_is_read(fleet, shop, daemon):
    target = {"type": "AverageValue", "averageValue": "500m"}
    container = {
        "type": "ContainerResource",
        "containerResource": {"name": "cpu", "container": "main", "target": target},
    }
    for member in fleet.members:
        member.metrics.values = {"pods/*/sessions": lambda pod: "7", "services/web/hits": "30", "queue": "9"}
    shop.open(
        None,
        container,
        per_pod("sessions", 10),
        of_service("web", "hits", value=60),
        external("queue", "Once", average=5),
    )
    found = [
        each[next(key for key in each if key != "type")] for each in status_of(fleet.host, shop.hpa)["currentMetrics"]
    ]
    assert [each["current"] for each in found] == [
        {"averageValue": "500m"},
        {"averageValue": "7"},
        {"value": "60"},
        {"averageValue": "4500m"},
    ]


def test_a_workload_sleeps_while_its_queue_is_empty(fleet, shop, daemon):
    queue = fleet["member1"].metrics.values = fleet["member2"].metrics.values = {"queue": "0"}
    shop.open(by_room(shop.web, list(EVENLY)), external("queue", "Once", average=10), cpu(), least=0)
    shop.cores = 0
    eventually(lambda: shop.replicas() == 0 and not shop.shares())
    fleet.memory.advance(3)
    assert shop.reason("ScalingActive") == "ValidMetricFound"
    queue["queue"] = "30"
    eventually(lambda: sum(shop.shares().values()) == 3)


def test_many_namespaces_share_one_list_and_one_watch(fleet, shop, daemon):
    hpas = []
    for number in range(9):
        fleet.host.create_namespace(f"team{number}")
        web = fleet.host.create(deployment("web", f"team{number}", requests={"cpu": "1"}))
        fleet.host.create(policy(web, clusters=["member1"]))
        hpas.append(fleet.host.create(autoscaler(web)))
    member = fleet["member1"]
    member.metrics.usage = lambda pod: {"cpu": "500m"}
    eventually(lambda: all(reason_of(fleet.host, hpa, "ScalingActive") == "ValidMetricFound" for hpa in hpas))
    member.requests.clear()
    fleet.memory.advance(2)
    assert [each.path for each in member.requests if "pods" in each.path] == ["/apis/metrics.k8s.io/v1beta1/pods"] * 2
    assert sum(watch.request.plural == "pods" for watch in member.watches) == 2  # one is for the member's room

    for hpa in hpas:
        fleet.host.delete(*key_of(hpa))
    eventually(lambda: sum(watch.request.plural == "pods" for watch in member.watches) == 1)


def test_it_says_why_it_cannot_scale(fleet, shop, daemon):
    host = fleet.host

    def says(kind, reason, text):
        eventually(
            lambda: shop.reason(kind) == reason and text in condition(host.get(*key_of(shop.hpa)), kind)["message"]
        )

    host.create(shop.hpa)
    says("AbleToScale", "FailedGetScaleTargetRef", "Deployment shop/web does not exist")
    host.create(shop.web)
    says("AbleToScale", "FailedGetBinding", "no policy has placed")
    shop.open()
    twin = host.create({**shop.hpa, "metadata": {"namespace": "shop", "name": "twin"}})
    says("ScalingActive", "AmbiguousSelector", "twin has the same target")
    host.delete(*key_of(twin))
    host.patch(*key_of(shop.web), {"metadata": {"labels": {wellknown.RETAIN_REPLICAS: "true"}}})
    says("AbleToScale", "ReplicasRetained", "retain-replicas")
    host.patch(*key_of(shop.web), {"metadata": {"labels": None}})
    with host.failing("patch deployments shop/web", 403):
        shop.cores = 2
        says("AbleToScale", "FailedUpdateScale", "could not be scaled")
    eventually(lambda: shop.replicas() == 4)

    metric = external("queue", average=1)
    metric["external"]["metric"]["selector"] = {"matchLabels": {"name": "a,tenant=other"}}
    host.patch(*key_of(shop.hpa), {"spec": {"metrics": [metric]}})
    says("ScalingActive", "FailedGetExternalMetric", "not valid for a label")
    settings = host.create(config_map("web", "shop"))
    host.patch(*key_of(shop.hpa), {"spec": {"scaleTargetRef": autoscaler(settings)["spec"]["scaleTargetRef"]}})
    says("AbleToScale", "FailedGetScaleTargetRef", "a ConfigMap cannot be scaled")
    eventually(lambda: host.events("shop", reason="FailedRescale"))


def test_scaling_is_not_a_rollout_and_works_in_the_middle_of_one(fleet, shop, daemon):
    stages = [{"name": "canary", "clusters": {"clusterNames": ["member1"]}}, {"name": "rest", "approval": True}]
    shop.open()
    fleet.host.apply(policy(shop.web, weights=EVENLY, rollout={"stages": stages}))
    eventually(lambda: wellknown.ROLLOUT in binding_of(fleet.host, shop.web)["metadata"]["annotations"])

    def images():
        copies = fleet.copies(*key_of(shop.web)).values()
        return [image_of(copy) for copy in copies]

    fleet.host.patch(
        *key_of(shop.web), [{"op": "add", "path": "/spec/template/spec/containers/0/image", "value": "new"}]
    )
    eventually(lambda: images() == ["new", "nginx:1.27"])
    fleet.memory.advance(3)
    audit = fleet.audit()
    shop.cores = 3
    eventually(lambda: shop.shares() == {"member1": 3, "member2": 3})
    assert images() == ["new", "nginx:1.27"]
    assert audit.writes(resource="secrets") == []
    assert condition(binding_of(fleet.host, shop.web), "RolledOut")["status"] == "False"


OVERFLOW = {
    "clusterAffinities": [
        {
            "affinityName": "own",
            "clusterNames": ["member1"],
            "overflowAffinities": [{"affinityName": "rented", "clusterNames": ["member2"]}],
        }
    ]
}


@pytest.mark.parametrize(
    ("placement", "beyond", "after"),
    [("weights", {"member1": 6, "member2": 10}, EVENLY), ("overflow", {"member1": 3, "member2": 7}, {"member1": 2})],
)
def test_new_replicas_spill_from_a_full_member(fleet, shop, start_daemon, placement, beyond, after):
    shop.give_room(member1=3, member2=7)
    start_daemon(fleet, scheduler={"assumeFor": 0}, **SETTINGS)  # pods in memory have no owner to end a reservation
    placing = by_room(shop.web)
    placing["spec"]["placement"] |= OVERFLOW
    shop.open(placing if placement == "overflow" else None, most=16)
    shop.cores = 4
    eventually(lambda: shop.shares() == {"member1": 3, "member2": 5})
    shop.cores = 12
    eventually(lambda: shop.replicas() == 16 and shop.shares() == beyond)
    shop.cores = 1
    eventually(lambda: shop.shares() == after)
    eventually(lambda: condition(binding_of(fleet.host, shop.web), "Scheduled")["status"] == "True")


def test_it_scales_down_again_once_a_dead_members_share_has_moved(fleet, shop, start_daemon):
    start_daemon(fleet, **SETTINGS | {"failover": {"after": "10s"}})
    shop.cores = 3
    shop.open(policy(shop.web, weights={"member1": 1, "member2": 1, "member3": 1}))
    eventually(lambda: shop.shares() == {"member1": 2, "member2": 2, "member3": 2})
    with fleet["member2"].stopped():
        consistently(lambda: shop.replicas() >= 6, duration=30)
        eventually(lambda: shop.replicas() == 6 and not shop.missing())
        assert [each["name"] for each in binding_of(fleet.host, shop.web)["spec"]["clusters"]] == ["member1", "member3"]


@pytest.mark.parametrize("mode", ["Push", "Pull"])
def test_the_load_on_a_copy_that_is_being_replaced_counts(fleet, shop, start_daemon, mode):
    pushed = fleet.members[mode == "Pull" : 2]
    start_daemon(fleet, members=member_entries(pushed), **SETTINGS)
    if mode == "Pull":
        start_daemon(fleet, command="agent", members=member_entries(fleet.members[:1]))
    shop.cores = 4
    shop.open()
    eventually(lambda: shop.shares() == {"member1": 4, "member2": 4})
    shop.give_room(member2=0)
    taints = {"spec": {"taints": [{"key": "maintenance", "effect": "NoExecute"}]}}
    fleet.host.patch("cluster.karmada.io/v1alpha1", "Cluster", "member1", patch=taints)
    eventually(lambda: shop.shares() == {"member1": 4, "member2": 8})  # of which 4 have no room
    shop.cores = 3
    eventually(lambda: shop.replicas() < 8)
    consistently(lambda: shop.replicas() == 6, WINDOW + 2)


def test_rule_11_one_namespaces_slow_metrics_hold_up_no_other(fleet, shop, daemon):
    values = fleet["member1"].metrics.values = {"queue": "20"}
    fleet.host.create_namespace("other")
    slow = deployment("slow", "other", 1)
    metrics = [external(f"slow{number}", value=1) for number in range(10)]
    for obj in (slow, policy(slow, clusters=["member1"]), autoscaler(slow, *metrics)):
        fleet.host.apply(obj)
    with daemon.process.delay(r"get slow\d", 60, on=fleet["member1"]):
        shop.open(policy(shop.web, clusters=["member1"]), external("queue", average=10))
        fleet.memory.advance(3)  # so that both are read in one round
        assert "did not answer" in missing_from(fleet.host, autoscaler(slow))["member1"]
        values["queue"] = "30"
        eventually(lambda: shop.replicas() == 3)


def test_status_why_plan_and_push_know_of_it(fleet, shop, daemon, tmp_path):
    def run(*arguments, code=0):
        return karmadad(*arguments, "--config", daemon.config_path, code=code).output

    def files(*objects):
        (tmp_path / "files.yaml").write_text(yaml.safe_dump_all(objects))
        return "-f", tmp_path / "files.yaml"

    shop.cores = 2
    shop.open(most=8)
    eventually(lambda: status_of(fleet.host, shop.hpa)["currentReplicas"] == 4)
    with fleet["member2"].failing("get pods shop$", 503):
        eventually(shop.missing)
        row = "shop/web deployment/web 4 1 8 cpu utilization 50%/50% nothing scales down without member2"
        assert row in " ".join(run("status").split())
        for command in ("status", "why"):
            shown = run(command, "deployment/web", "-n", "shop")
            assert "FederatedHPA web keeps it between 1 and 8 replicas: cpu utilization 50%/50%" in shown
            assert "without member2: metrics.k8s.io answered" in shown
    assert "divided by StaticWeight as far as there is room" in shown

    def plan(*objects, code=0):
        return json.loads(
            karmadad("plan", "--live", "-o", "json", *files(*objects), "--config", daemon.config_path, code=code).stdout
        )

    assert "the file would reset that to 2" in plan(shop.web)["warnings"][0]
    assert [copy["replicas"] for copy in plan(autoscaler(shop.web, least=6))["copies"]] == [3, 3]
    assert "maxReplicas" in plan(autoscaler(shop.web, most="many"), code=1)["errors"][0]
    refusal = run("plan", "--name", "shop", *files(shop.web, policy(shop.web), shop.hpa), code=1)
    assert "FederatedHPA shop/web: only a running daemon can act on it" in refusal
