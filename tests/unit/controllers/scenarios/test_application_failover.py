"""Workloads that stay unhealthy on a member that is itself well."""

import json

from tests.harness.builders import deployment
from tests.harness.outages import DEPLOYMENT, preferring
from tests.harness.records import BINDING
from tests.harness.waiting import consistently, eventually

TIMERS = "karmadad.io/unhealthy-since"
PROMPT = {"timers": {"firstContact": "500ms"}}


def rules(seconds, **application):
    application["decisionConditions"] = {"tolerationSeconds": seconds}
    placement = preferring("member1", "member2")
    return {"placement": placement, "propagateDeps": True, "failover": {"application": application}}


def test_the_timer_survives_a_restart_and_health_resets_it(scene, namespace):
    def timers(name):
        return json.loads(scene.binding(name)["metadata"]["annotations"].get(TIMERS, "{}"))

    daemon = scene.start(**PROMPT, failover={"evictionRate": 0})
    scene.break_on("member1", "web")
    scene.place(deployment("web", namespace), **rules(3600))
    scene.place(deployment("mended", namespace, image="nginx:broken"), **rules(3600))
    eventually(lambda: timers("mended") and scene.state("web", "member1").get("reason") == "CrashLoopBackOff", 60)
    scene.host.apply(deployment("mended", namespace))
    scene.await_ready("mended")
    eventually(lambda: timers("mended") == {})
    eventually(lambda: timers("web").keys() == {"member1"})
    assert scene.shares("web") == {"member1": 1}

    daemon.kill()
    long_ago = {TIMERS: json.dumps({"member1": "2020-01-01T00:00:00Z"})}
    scene.host.patch(*BINDING, "web-deployment", namespace, {"metadata": {"annotations": long_ago}})
    daemon.start()

    eventually(lambda: scene.replicas("web") == {"member2": 1}, 60)
    assert scene.shares("mended") == {"member1": 1}


def test_purge_modes_state_and_a_workload_that_is_broken_everywhere(scene, namespace):
    def preserving(path):
        return {"rules": [{"aliasLabelName": "example.com/state", "jsonPath": path}]}

    scene.start(**PROMPT)
    member1 = scene.proxies["member1"]
    member1.fail(503, when=lambda method, path: method == "DELETE")
    for name in ("direct", "kept", "stateless"):
        scene.break_on("member1", name)
    scene.break_on("member2", "direct")  # so that its eviction, and with it the label, lasts
    state = preserving("{.updatedReplicas}")
    scene.place(deployment("direct", namespace), **rules(1, purgeMode="Directly", statePreservation=state))
    scene.place(deployment("kept", namespace), **rules(0, purgeMode="Never"))
    scene.place(deployment("stateless", namespace), **rules(0, statePreservation=preserving("{.checkpoint}")))
    scene.place(deployment("hopeless", namespace, image="nginx:broken"), **rules(0))

    # Directly: no successor while the old copy exists.
    eventually(lambda: any(method == "DELETE" and "/direct" in path for method, path in member1.requests), 60)
    consistently(lambda: scene.replicas("direct") == {"member1": 1})
    member1.heal()
    eventually(lambda: scene.replicas("direct") == {"member2": 1})
    assert scene.copy("direct", "member2")["metadata"]["labels"]["example.com/state"] == "1"

    # Never: the old copy waits for its user.
    eventually(lambda: scene.state("kept", "member2").get("health") == "Healthy", 60)
    assert scene.replicas("kept") == {"member1": 1, "member2": 1}
    release = [{"op": "replace", "path": "/spec/gracefulEvictionTasks/0/suppressDeletion", "value": False}]
    scene.host.patch(*BINDING, "kept-deployment", namespace, release)
    eventually(lambda: scene.replicas("kept") == {"member2": 1})

    assert "checkpoint" in eventually(lambda: scene.events("stateless", "EvictWorkloadFromClusterFailed"))[0]
    assert scene.replicas("stateless") == {"member1": 1}

    # The last cluster keeps it, so that the fix has somewhere to arrive.
    eventually(lambda: scene.shares("hopeless") == {"member2": 1})
    eventually(lambda: scene.events("hopeless", "EvictWorkloadFromClusterFailed"))
    scene.host.patch(*DEPLOYMENT, "hopeless", namespace, deployment("hopeless", namespace))
    eventually(lambda: scene.replicas("hopeless") == {"member2": 1}, 60)
