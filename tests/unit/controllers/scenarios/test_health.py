"""Probes, heartbeats, and what the host shows of a member that is unwell."""

from tests.harness.builders import deployment
from tests.harness.records import CLUSTER, condition
from tests.harness.waiting import consistently, eventually

NO_FAILOVER = {"after": "1h"}


def test_a_binding_tells_healthy_unhealthy_and_unknown_apart_and_heartbeats_leave_it_alone(scene, namespace):
    scene.start(health={"failureThreshold": "1500ms", "successThreshold": "1500ms"}, failover=NO_FAILOVER)
    scene.break_on("member2", "web")
    scene.place(deployment("web", namespace))
    eventually(lambda: condition(scene.binding("web"), "Ready").get("message") == "2/3 clusters ready", 60)
    eventually(lambda: scene.state("web", "member2").get("reason") == "CrashLoopBackOff")

    scene.proxies["member3"].fail(500)
    consistently(lambda: scene.ready("member3")[0] == "True", 1)  # within the failure threshold
    eventually(lambda: scene.ready("member3") == ("False", "ClusterNotReady"))
    eventually(lambda: scene.taints("member3") == {"cluster.karmada.io/not-ready:NoSchedule"})
    eventually(lambda: condition(scene.binding("web"), "Ready")["message"] == "1/3 clusters ready")
    states = [scene.state("web", name) for name in scene.proxies]
    assert [state["health"] for state in states] == ["Healthy", "Unhealthy", "Unknown"]
    assert states[2]["lastHeartbeatTime"][:19] == scene.heartbeat("member3")[:19]

    version = scene.binding("web")["metadata"]["resourceVersion"]
    for _ in range(2):
        eventually(lambda old=scene.heartbeat("member1"): scene.heartbeat("member1") != old)  # noqa: B008
    assert scene.binding("web")["metadata"]["resourceVersion"] == version

    last = scene.heartbeat("member3")
    scene.proxies["member3"].heal()
    eventually(lambda: scene.heartbeat("member3") != last)
    eventually(lambda: scene.is_usable("member3"))
    eventually(lambda: scene.state("web", "member3")["health"] == "Healthy")


def test_a_failing_watch_shows_on_the_cluster(scene):
    def watching():
        return condition(scene.host.get(*CLUSTER, "member1"), "Watching")

    scene.start()
    scene.proxies["member1"].fail(500, when=lambda method, path: path.endswith("/nodes"))
    scene.proxies["member1"].drop_connections()

    eventually(lambda: watching()["status"] == "False")
    assert "nodes" in watching()["message"] and scene.ready("member1")[0] == "True"
    scene.proxies["member1"].heal()
    eventually(lambda: watching()["status"] == "True", 60)
