"""Members that fall silent or are tainted."""

from itertools import combinations

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, config_map, deployment, image_of, job, policy
from tests.harness.outages import DEPLOYMENT, preferring
from tests.harness.records import BINDING, CLUSTER, condition
from tests.harness.waiting import consistently, eventually

EVEN = {"member1": 1, "member2": 1}


def with_volume(workload, **source):
    workload["spec"]["template"]["spec"]["volumes"] = [{"name": "data", **source}]
    return workload


def test_a_silent_member_loses_only_what_is_safe_to_move_and_catches_up_on_its_return(scene, namespace):
    scene.start()
    settings = config_map("settings", namespace)
    scene.add(settings)
    web = with_volume(deployment("web", namespace, 4), configMap={"name": "settings"})
    scene.place(web, weights=EVEN, propagateDeps=True)
    scene.place(deployment("chosen", namespace), placement=preferring("member1", "member3"), failover={"cluster": {}})
    scene.place(deployment("copied", namespace), placement=preferring("member1", "member3"))
    scene.place(deployment("pinned", namespace), weights={"member1": 1}, placement={"clusterAffinity": {}})
    scene.place(with_volume(deployment("db", namespace, 2), persistentVolumeClaim={"claimName": "db"}), weights=EVEN)
    patient = [{"key": "cluster.karmada.io/not-ready", "operator": "Exists", "tolerationSeconds": 900}]
    patient[0]["effect"] = "NoExecute"
    scene.place(deployment("patient", namespace, 2), weights=EVEN, placement={"clusterTolerations": patient})
    scene.place(job("batch", namespace, 2), weights=EVEN, failover={"cluster": {}})
    scene.place(deployment("held", namespace, 2), weights=EVEN)
    scene.await_ready("web", "chosen", "copied", "pinned", "patient", "held")
    scene.host.delete(POLICY_API, "PropagationPolicy", "held", namespace)
    eventually(lambda: "karmadad.io/held" in scene.binding("held")["metadata"]["annotations"])

    scene.proxies["member1"].cut()

    eventually(lambda: scene.replicas("web") == {"member1": 2, "member2": 4}, 60)
    eventually(lambda: scene.replicas("chosen") == {"member1": 1, "member3": 1})
    assert "nowhere to go" in eventually(lambda: scene.events("pinned", "EvictWorkloadFromClusterFailed"))[0]
    eventually(lambda: scene.events("web", "EvictWorkloadFromClusterSucceed"), 60)
    eventually(lambda: scene.events("web", "EvictWorkloadFromClusterStarted"))
    assert scene.shares("copied") == scene.shares("pinned") == {"member1": 1}
    assert scene.shares("db") == scene.shares("patient") == scene.shares("held") == scene.shares("batch", "job") == EVEN

    scene.host.apply(deployment("copied", namespace, image="nginx:1.28"))
    scene.proxies["member1"].heal()

    eventually(lambda: scene.replicas("web") == {"member2": 4} and scene.replicas("chosen") == {"member3": 1}, 60)
    eventually(lambda: scene.fleet.copies(*key_of(settings)).keys() == {"member2"})
    eventually(lambda: image_of(scene.copy("copied", "member1")) == "nginx:1.28")


def test_rule_04_the_last_running_copy_stays_until_its_replacement_is_healthy(scene, namespace):
    scene.start(failover={"gracefulTimeout": "0s"})
    breakage = scene.break_on("member2", "web")
    scene.place(deployment("web", namespace), placement=preferring("member1", "member2"))
    scene.await_ready("web")

    scene.drain("member1")

    eventually(lambda: scene.state("web", "member2").get("reason") == "CrashLoopBackOff", 60)
    consistently(lambda: scene.replicas("web") == EVEN)
    assert [(task["fromCluster"], task["reason"]) for task in scene.tasks("web")] == [("member1", "TaintUntolerated")]

    scene.host.delete(*key_of(breakage))
    eventually(lambda: scene.replicas("web") == {"member2": 1}, 60)


def test_rule_04_the_last_running_copy_stays_until_a_users_move_is_applied(scene, namespace):
    scene.start()
    web = deployment("web", namespace, image="nginx:broken")
    scene.place(web, clusters=["member1"])
    eventually(lambda: scene.replicas("web") == {"member1": 1})
    scene.proxies["member2"].fail(500, when=lambda method, path: method != "GET" and "/deployments" in path)

    scene.host.apply(policy(web, clusters=["member2"]))

    eventually(lambda: scene.state("web", "member2").get("appliedMessage"))
    consistently(lambda: scene.replicas("web") == {"member1": 1})
    scene.proxies["member2"].heal()
    eventually(lambda: scene.replicas("web") == {"member2": 1})


def test_rule_04_the_last_running_copy_stays_when_its_replacement_dies_in_turn(scene, namespace):
    scene.start()
    scene.place(deployment("web", namespace, 2), weights=EVEN)
    scene.await_ready("web")
    uid = scene.copy("web", "member1")["metadata"]["uid"]
    scene.proxies["member1"].cut()
    eventually(lambda: scene.binding("web")["spec"].get("departures"), 60)
    scene.proxies["member2"].cut()
    eventually(lambda: scene.ready("member2")[0] == "False")

    scene.proxies["member1"].heal()

    eventually(lambda: scene.shares("web") == {"member1": 2} and scene.replicas("web")["member1"] == 2, 60)
    assert scene.copy("web", "member1")["metadata"]["uid"] == uid


def test_a_taint_evicts_as_tolerations_say_and_bars_no_longer_than_it_lasts(scene, namespace):
    def tolerating(**limit):
        return {"clusterTolerations": [{"key": "maintenance", "operator": "Exists", "effect": "NoExecute", **limit}]}

    scene.start()
    scene.place(deployment("never", namespace), clusters=EVEN, placement=tolerating())
    scene.place(deployment("later", namespace), clusters=EVEN, placement=tolerating(tolerationSeconds=3))
    scene.place(deployment("alone", namespace), clusters=["member1"])
    scene.await_ready("never", "later", "alone")
    uid, tainted_at = scene.copy("alone", "member1")["metadata"]["uid"], scene.fleet.now()

    scene.drain("member1")

    eventually(lambda: scene.shares("later") == {"member2": 1})
    assert scene.fleet.now() - tainted_at > 2  # a taint's time is in whole seconds
    eventually(lambda: scene.replicas("later") == {"member2": 1})
    consistently(lambda: scene.shares("later") == {"member2": 1})
    assert scene.shares("never") == EVEN
    assert scene.shares("alone") == {}
    eventually(lambda: condition(scene.binding("alone"), "Scheduled")["status"] == "False")

    scene.untaint("member1")

    eventually(lambda: scene.shares("alone") == {"member1": 1} and not scene.tasks("alone"))
    eventually(lambda: scene.replicas("later") == EVEN)
    eventually(lambda: scene.events("alone", "EvictWorkloadFromClusterCancelled"))
    assert scene.copy("alone", "member1")["metadata"]["uid"] == uid


def test_twenty_workloads_leave_a_dead_member_no_faster_than_the_rate(scene, namespace):
    rate = 5
    daemon = scene.start(failover={"evictionRate": 0})
    workloads = [deployment(f"web{number}", namespace) for number in range(20)]
    for workload in workloads:
        workload["spec"]["paused"] = True  # so that no pods are made
        scene.add(workload)
    scene.host.apply(policy(*workloads, placement=preferring("member1", "member2"), failover={"cluster": {}}))
    eventually(lambda: len(scene.fleet["member1"].list(*DEPLOYMENT, namespace)) == 20, 60)

    def evicted():
        return sum("gracefulEvictionTasks" in binding["spec"] for binding in scene.host.list(*BINDING, namespace))

    def waiting():
        kinds = daemon.metric("eviction_kind_total", member_cluster="member1", resource_kind="ResourceBinding")
        return daemon.metric("eviction_queue_depth", name="binding-eviction"), kinds

    # At the rate 0 they only wait, and a member that recovers takes them out of the line.
    scene.proxies["member1"].cut()
    eventually(lambda: waiting() == (20, 20))
    scene.proxies["member1"].heal()
    eventually(lambda: waiting() == (0, 0))
    assert evicted() == 0

    daemon.stop()
    scene.proxies["member1"].cut()
    daemon = scene.daemon = scene.launch(failover={"evictionRate": rate})
    samples = []

    def all_have_left():
        samples.append((scene.fleet.now(), evicted()))
        return samples[-1][1] == 20

    eventually(all_have_left, 90)
    assert samples[0][1] < 10
    for (began, before), (ended, after) in combinations(samples, 2):
        assert after - before <= 1 + rate * (ended - began)
    eventually(lambda: daemon.metric("eviction_processing_total", name="binding-eviction", result="success") == 20)
    assert daemon.metric("eviction_processing_latency_seconds_count", name="binding-eviction") == 20


def test_nothing_is_evicted_or_deleted_while_most_members_are_cut_off(scene, namespace):
    shares = {"member1": 1, "member2": 1, "member3": 1}
    scene.start(failover={"after": "3s"})
    scene.place(deployment("web", namespace, 3), weights=shares, failover={"cluster": {"purgeMode": "Directly"}})
    scene.await_ready("web")
    audit = scene.fleet.audit()

    for proxy in scene.proxies.values():
        proxy.cut()
    for name in shares:
        eventually(lambda name=name: scene.host.events("", name=name, reason="FailoverSuspended"))
    assert scene.shares("web") == shares

    scene.proxies["member3"].heal()
    eventually(lambda: scene.is_usable("member3"))
    consistently(lambda: scene.shares("web") == shares, 1.5)
    assert audit.writes(verb="delete") == []

    scene.proxies["member2"].heal()
    eventually(lambda: scene.shares("web").keys() == {"member2", "member3"})


def test_a_member_that_refuses_our_credentials_or_is_paused_keeps_its_share(scene, namespace):
    def pause(value):
        scene.host.patch(*CLUSTER, "member1", patch={"metadata": {"annotations": {"karmadad.io/paused": value}}})

    scene.start()
    scene.place(deployment("web", namespace, 2), weights=EVEN)
    scene.await_ready("web")

    scene.proxies["member1"].fail(401)
    eventually(lambda: scene.ready("member1") == ("False", "StatusCollectionFailed"))
    consistently(lambda: scene.shares("web") == EVEN, 1.5)

    pause("true")
    eventually(lambda: scene.daemon.metric("karmadad_paused", member_cluster="member1") == 1)
    scene.proxies["member1"].cut()
    eventually(lambda: scene.ready("member1") == ("False", "ClusterNotReachable"))
    consistently(lambda: scene.shares("web") == EVEN)
    pause(None)
    eventually(lambda: scene.shares("web") == {"member2": 2})


def test_the_gates_turn_off_failover_and_the_wait_for_health(scene, namespace):
    daemon = scene.start(featureGates={"Failover": False})
    scene.break_on("member2", "web")
    scene.place(deployment("web", namespace), placement=preferring("member1", "member2"))
    scene.await_ready("web")

    scene.drain("member1")
    consistently(lambda: scene.shares("web") == {"member1": 1}, 1.5)

    daemon.configure(featureGates={"Failover": True, "GracefulEviction": False})
    daemon.restart()
    eventually(lambda: scene.replicas("web") == {"member2": 1})
