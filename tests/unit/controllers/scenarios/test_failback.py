"""Workloads that go back to a member that has recovered."""

from tests.harness.api import key_of
from tests.harness.builders import deployment, image_of
from tests.harness.command_line import karmadad
from tests.harness.outages import preferring
from tests.harness.records import condition
from tests.harness.waiting import consistently, eventually


def test_a_member_that_dies_and_returns_gets_its_share_back_once_its_replicas_are_healthy(scene, namespace):
    scene.start()
    even = {
        "clusters": ["member1", "member2"],
        "placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}},
    }
    scene.place(deployment("web", namespace, 4), failover={"cluster": {"failbackSeconds": 3}}, **even)
    first_choice = preferring("member1", "member3")
    scene.place(deployment("first", namespace), placement=first_choice, failover={"cluster": {"failbackSeconds": 3}})
    scene.place(deployment("wary", namespace), placement=first_choice, failover={"cluster": {"failbackSeconds": 900}})
    canary = {"stages": [{"name": "canary", "clusters": {"clusterNames": ["member1"]}}]}
    halves = {"weights": {"member1": 1, "member2": 1}, "failover": {"cluster": {"failbackSeconds": 3}}}
    scene.place(deployment("staged", namespace, replicas=2, image="v1"), rollout=canary, **halves)
    scene.await_ready("web", "first", "wary", "staged")
    eventually(lambda: condition(scene.binding("staged"), "RolledOut").get("status") == "True")

    scene.proxies["member1"].cut()
    eventually(lambda: all("member1" not in scene.shares(name) for name in ("web", "first", "wary", "staged")), 60)
    eventually(lambda: not scene.tasks("staged"), 60)
    scene.host.apply(deployment("staged", namespace, replicas=2, image="v2"))
    eventually(lambda: "is held by member1" in condition(scene.binding("staged"), "RolledOut")["message"])
    assert image_of(scene.copy("staged", "member2")) == "v1"
    breakage = scene.break_on("member1", "web")
    scene.proxies["member1"].heal()

    eventually(lambda: scene.shares("web") == {"member1": 2, "member2": 2}, 60)
    eventually(lambda: scene.state("web", "member1").get("reason") == "CrashLoopBackOff", 60)
    consistently(lambda: scene.replicas("web") == {"member1": 2, "member2": 4})

    scene.host.delete(*key_of(breakage))
    eventually(lambda: scene.replicas("web") == {"member1": 2, "member2": 2}, 60)
    eventually(lambda: scene.replicas("first") == {"member1": 1}, 60)
    eventually(lambda: scene.events("web", "FailbackStarted"))
    eventually(lambda: scene.replicas("wary") == {"member3": 1})
    why = "why", "deployment/wary", "-n", namespace, "--kubeconfig", scene.host.kubeconfig
    eventually(lambda: "member1 has recovered" in karmadad(*why).stdout)
    eventually(lambda: image_of(scene.copy("staged", "member2")) == "v2", 60)

    # At the rate 0, a failback that is due only waits in line.
    scene.daemon.stop()
    daemon = scene.start(failover={"evictionRate": 0})
    scene.place(deployment("wary", namespace), placement=first_choice, failover={"cluster": {"failbackSeconds": 1}})
    eventually(lambda: daemon.metric("eviction_queue_depth", name="binding-eviction") == 1)
    assert scene.shares("wary") == {"member3": 1}


def test_the_wait_starts_when_a_taint_goes_and_a_replica_from_scaling_does_not_end_it(scene, namespace):
    scene.start()
    placement = {
        "clusterAffinity": {"clusterNames": ["member1", "member2"]},
        "replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}},
    }
    web = deployment("web", namespace, replicas=6)
    scene.place(web, placement=placement, failover={"cluster": {"failbackSeconds": 4}})
    scene.await_ready("web")
    scene.drain("member1")
    eventually(lambda: scene.replicas("web") == {"member2": 6}, 60)

    scene.untaint("member1")
    consistently(lambda: scene.shares("web") == {"member2": 6}, duration=1.5)
    scene.host.patch(*key_of(web), {"spec": {"replicas": 8}})

    eventually(lambda: scene.shares("web") == {"member1": 4, "member2": 4}, 60)
