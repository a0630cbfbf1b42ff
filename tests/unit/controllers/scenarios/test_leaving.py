"""Members that leave the config file or the fleet, and come back."""

import signal

from tests.harness.builders import deployment
from tests.harness.records import CLUSTER
from tests.harness.waiting import consistently, eventually

EVEN = {"member1": 1, "member3": 1}


def test_sighup_reloads_the_members_and_an_unlisted_one_is_not_failed_over(scene, namespace):
    def topology():
        return scene.host.get(*CLUSTER, "member1")["spec"].keys() & {"provider", "region", "zones"}

    daemon = scene.start()
    scene.place(deployment("web", namespace, 2), weights=EVEN)
    scene.await_ready("web")

    first, second = scene.listing("member1", "member2")
    scene.host.patch(*CLUSTER, "member1", patch={"spec": {"provider": "by-hand"}})
    daemon.configure(members=[{**first, "region": "east", "zones": ["a"]}, second])
    daemon.signal(signal.SIGHUP)
    eventually(lambda: topology() == {"provider", "region", "zones"})
    eventually(lambda: scene.ready("member3") == ("Unknown", "ClusterNotListed"))
    consistently(lambda: scene.shares("web") == EVEN, 2)

    daemon.configure(members=scene.listing())
    daemon.signal(signal.SIGHUP)
    eventually(lambda: scene.is_usable("member3"))
    eventually(lambda: topology() == {"provider"})


def test_deleting_a_cluster_moves_its_share_and_trouble_with_its_namespace_gives_events(scene, namespace, start_proxy):
    def warned(reason):
        return scene.host.events("", name="member3", reason=reason)

    host = start_proxy(scene.host)
    daemon = scene.start(host={"kubeconfig": host.kubeconfig}, timers={"leaveTimeout": "1s"})
    scene.place(deployment("web", namespace, 2), weights=EVEN)
    scene.await_ready("web")

    host.fail(403, when=lambda method, path: method == "DELETE" and path.endswith("/karmada-es-member3"))
    scene.host.delete(*CLUSTER, "member3")
    eventually(lambda: warned("RemoveExecutionNamespaceFailed"))
    eventually(lambda: scene.replicas("web") == {"member1": 2, "member3": 1})
    eventually(lambda: not scene.state("web", "member3"))
    host.heal()
    eventually(lambda: not scene.host.find(*CLUSTER, "member3"))
    eventually(lambda: not scene.host.find("v1", "Namespace", "karmada-es-member3"), 60)
    assert not scene.host.find(*CLUSTER, "member3")
    eventually(lambda: daemon.metric("cluster_ready_state", member_cluster="member3") is None)

    host.fail(403, when=lambda method, path: method == "POST" and path == "/api/v1/namespaces")
    daemon.signal(signal.SIGHUP)
    eventually(lambda: warned("CreateExecutionNamespaceFailed"))
    host.heal()
    eventually(lambda: scene.host.find("v1", "Namespace", "karmada-es-member3") and scene.is_usable("member3"))
