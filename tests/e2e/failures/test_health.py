"""Members that hang or fall silent, behind real connections."""

from tests.harness.builders import deployment, image_of
from tests.harness.outages import DEPLOYMENT
from tests.harness.waiting import consistently, eventually

NO_FAILOVER = {"after": "1h"}


def test_a_frozen_member_holds_up_neither_edits_nor_start_up(scene, namespace):
    def images():
        return [image_of(scene.copy("web", name)) for name in scene.proxies]

    # No timer ends within this test, so nothing that waited for the member could go on.
    endless = {"health": {"timeout": "1h"}, "timers": {"requestTimeout": "1h", "firstContact": "1h"}}
    daemon = scene.start(**endless, failover=NO_FAILOVER)
    scene.place(deployment("web", namespace))
    scene.await_ready("web")

    scene.proxies["member1"].freeze()
    scene.host.apply(deployment("web", namespace, image="nginx:2"))
    eventually(lambda: images() == ["nginx:1.27", "nginx:2", "nginx:2"])

    daemon.restart()
    scene.host.apply(deployment("web", namespace, image="nginx:3"))
    eventually(lambda: images() == ["nginx:1.27", "nginx:3", "nginx:3"])

    scene.proxies["member1"].heal()
    eventually(lambda: images() == ["nginx:3"] * 3)
    consistently(lambda: images() == ["nginx:3"] * 3, 0.5)


def test_rule_06_unknown_is_not_healthy(scene, namespace):
    def ready_replicas():
        return scene.host.get(*DEPLOYMENT, "web", namespace)["status"].get("readyReplicas")

    scene.start(failover=NO_FAILOVER)
    scene.place(deployment("web", namespace, 2), weights={"member1": 1, "member2": 1})
    eventually(lambda: ready_replicas() == 2, 60)

    scene.proxies["member2"].cut()

    eventually(lambda: ready_replicas() == 1 and scene.state("web", "member2")["health"] == "Unknown")
    scene.host.apply(deployment("web", namespace, 3))
    eventually(lambda: scene.replicas("web") == {"member1": 2, "member2": 1})
