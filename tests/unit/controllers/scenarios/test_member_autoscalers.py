"""A propagated HorizontalPodAutoscaler. Here the tests scale the members' copies as it would."""

import pytest

from tests.harness.api import key_of
from tests.harness.autoscaling import bounds_for, member_hpa
from tests.harness.builders import definition, deployment, image_of, manifest, policy
from tests.harness.commands import Commands
from tests.harness.placement import await_apis
from tests.harness.records import binding_of, condition, fully_applied, is_true
from tests.harness.waiting import consistently, eventually

EVEN = {"member1": 1, "member2": 1}
RETAIN = "resourcetemplate.karmada.io/retain-replicas"


class Scaled:
    def __init__(self, fleet, namespace):
        self.fleet, self.host = fleet, fleet.host
        self.host.create_namespace(namespace)
        self.target = deployment("web", namespace, 4)

    def place(self, least=1, **rules):
        self.autoscaler = member_hpa(self.target, least)
        for obj in (self.target, self.autoscaler, policy(self.target, self.autoscaler, **rules)):
            self.host.apply(obj)
        self.await_retention()

    def await_retention(self):
        eventually(lambda: self.copies() and all(RETAIN in str(copy["metadata"]) for copy in self.copies().values()))

    def copies(self):
        return self.fleet.copies(*key_of(self.target))

    def counts(self):
        return {member: copy["spec"]["replicas"] for member, copy in self.copies().items()}

    def scale(self, **counts):
        for cluster, count in counts.items():
            api = self.host if cluster == "host" else self.fleet[cluster]
            api.patch(*key_of(self.target), {"spec": {"replicas": count}})

    def total(self):
        return self.host.get(*key_of(self.target))["spec"]["replicas"]


@pytest.fixture
def web(fleet, namespace):
    return Scaled(fleet, namespace)


def test_rule_09_members_keep_their_counts_and_the_host_follows(fleet, daemon, web):
    web.place(weights={"member1": 1, "member2": 3})
    web.scale(member1=7, member2=0)
    eventually(lambda: web.total() == 7 and web.host.get(*key_of(web.target))["status"]["readyReplicas"] == 7)
    assert RETAIN not in web.host.get(*key_of(web.target))["metadata"]["labels"]

    web.scale(host=2)
    eventually(lambda: web.total() == 7)
    consistently(lambda: web.counts() == {"member1": 7, "member2": 0}, 3)
    audit = fleet.audit()
    daemon.restart()
    consistently(lambda: audit.writes() == [], 5)

    web.host.delete(*key_of(web.autoscaler))
    eventually(lambda: RETAIN not in web.copies()["member1"]["metadata"]["labels"])
    web.scale(host=4)
    eventually(lambda: web.counts() == {"member1": 1, "member2": 3})


def test_duplicated_copies_start_at_the_minimum_and_can_be_stopped_from_the_host(daemon, web):
    web.place(least=5, clusters=list(EVEN))
    web.scale(member1=9)
    consistently(lambda: web.counts()["member1"] == 9 and web.total() == 4, 3)
    web.scale(host=0)
    eventually(lambda: web.counts() == {"member1": 0, "member2": 0})
    web.scale(host=1)
    eventually(lambda: web.counts() == {"member1": 5, "member2": 5})
    web.await_retention()


def test_rule_09_a_copy_keeps_its_count_though_its_autoscaler_has_no_binding_yet(fleet, daemon, web, namespace):
    fleet["member1"].create_namespace(namespace)
    fleet["member1"].create(deployment("web", namespace, 15))
    with daemon.process.delay("get horizontalpodautoscalers", 1) as slow_list:
        web.place(clusters=["member1"], conflictResolution="Overwrite")
    assert slow_list.hits
    assert web.counts() == {"member1": 15}

    bound = [key_of(binding_of(web.host, each)) for each in (web.autoscaler, web.target)]
    web.host.delete(*bound[0])
    consistently(lambda: web.counts() == {"member1": 15}, 3)

    daemon.stop()
    unnoted = dict.fromkeys(("karmadad.io/scale-target", "karmadad.io/autoscaled-by"))  # as earlier releases left them
    for key in bound:
        web.host.patch(*key, {"metadata": {"annotations": unnoted}})
    daemon.start()
    consistently(lambda: web.counts() == {"member1": 15}, 3)


def test_an_autoscaler_that_reaches_no_member_leaves_the_replicas_to_the_template(daemon, web):
    autoscaler = member_hpa(web.target)
    nowhere = policy(autoscaler, clusters=["elsewhere"])
    nowhere["metadata"]["name"] = "nowhere"
    for obj in (nowhere, autoscaler, web.target, policy(web.target, clusters=["member1"])):
        web.host.apply(obj)
    eventually(lambda: web.counts() == {"member1": 4})
    web.scale(host=6)
    eventually(lambda: web.counts() == {"member1": 6})


def test_any_scalable_kind_follows_even_if_it_comes_after_its_autoscaler(fleet, daemon, web, namespace):
    crd = definition("example.com")
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    crd["spec"]["versions"][0]["subresources"] = {"status": {}, "scale": scale}
    for cluster in fleet.clusters:
        cluster.install_crds(crd)
    for member in EVEN:
        await_apis(fleet.host, member, ("example.com/v1", "Widget"))
    web.target = manifest("example.com/v1", "Widget", "web", namespace, spec={"replicas": 4})
    autoscaler = fleet.host.apply(member_hpa(web.target))
    fleet.host.apply(policy(web.target, autoscaler, weights=EVEN))
    fully_applied(fleet.host, autoscaler)
    fleet.host.apply(web.target)
    web.await_retention()
    web.scale(member2=6)
    eventually(lambda: web.total() == 8)


@pytest.mark.parametrize("scope", ["Object", "Policy"])
def test_scaling_is_not_a_rollout_and_goes_on_in_the_middle_of_one(daemon, web, scope):
    canary = {"name": "canary", "clusters": {"clusterNames": ["member1"]}}
    web.place(weights=EVEN, rollout={"scope": scope, "stages": [canary]})
    eventually(lambda: len(web.copies()) == 2 and is_true(binding_of(web.host, web.target), "RolledOut"))
    web.await_retention()
    rollout = {"scope": scope, "stages": [{**canary, "soakSeconds": 3600}]}
    web.host.apply(policy(web.target, web.autoscaler, weights=EVEN, rollout=rollout))
    web.host.apply(deployment("web", web.target["metadata"]["namespace"], 4, image="web:2"))
    eventually(lambda: image_of(web.copies()["member1"]) == "web:2")
    revisions = len(web.host.list("v1", "Secret", "karmada-system"))
    web.scale(member1=3, member2=5)
    eventually(lambda: web.total() == 8)
    consistently(lambda: web.counts() == {"member1": 3, "member2": 5}, 10)
    assert image_of(web.copies()["member2"]) != "web:2"
    assert len(web.host.list("v1", "Secret", "karmada-system")) == revisions


def test_a_new_cluster_starts_with_the_replicas_of_the_one_that_it_replaces(scene, web):
    scene.start()
    groups = [{"affinityName": name, "clusterNames": [name]} for name in EVEN]
    web.place(placement={"clusterAffinities": groups, "replicaScheduling": {"replicaSchedulingType": "Divided"}})
    web.scale(member1=9)
    eventually(lambda: web.total() == 9)
    scene.drain("member1")
    eventually(lambda: web.counts() == {"member2": 9})


def test_a_target_with_both_kinds_of_autoscaler_says_so(daemon, web, namespace):
    web.place(weights=EVEN)
    federated = web.host.apply(bounds_for(web.target, 6, 9))
    said = eventually(lambda: condition(binding_of(web.host, web.target), "AutoscalerConflict"))["message"]
    assert said.startswith("FederatedHPA web has no effect")
    assert said in Commands(daemon, namespace)("status", "deployment/web").stdout
    eventually(lambda: "HorizontalPodAutoscaler web" in str(web.host.get(*key_of(federated)).get("status")))
    consistently(lambda: web.total() == 4, 20)
    web.host.delete(*key_of(federated))
    eventually(lambda: not condition(binding_of(web.host, web.target), "AutoscalerConflict"))


def test_a_promoted_workload_is_still_scaled_by_its_member(fleet, daemon, web, namespace):
    member = fleet["member1"]
    member.create_namespace(namespace)
    for obj in (web.target, member_hpa(web.target)):
        member.create(obj)
    Commands(daemon, namespace)("promote", "deployment/web", "-C", "member1")
    fully_applied(fleet.host, web.target)
    web.scale(member1=9)
    consistently(lambda: web.counts() == {"member1": 9}, 3)
