"""member2 and member3 are served by one agent."""

import signal

import pytest

from tests.harness.api import key_of
from tests.harness.builders import deployment, image_of
from tests.harness.records import CLUSTER, WORK, condition
from tests.harness.waiting import consistently, eventually

PULLED = ("member2", "member3")
THIRDS = {"member1": 1, "member2": 1, "member3": 1}


def works_of_web(scene):
    return [work for work in scene.host.list(*WORK) if work["metadata"]["name"].startswith("web-")]


@pytest.fixture
def agent(scene):
    scene.start(members=scene.listing("member1"), health={"failureThreshold": "3s"})
    agent = scene.launch(command="agent", members=scene.listing(*PULLED))
    eventually(lambda: all(map(scene.is_usable, PULLED)))
    return agent


def test_a_vanished_work_removes_nothing_and_a_restart_writes_nothing(scene, agent, namespace):
    scene.place(deployment("web", namespace), clusters=["member2"])
    scene.await_ready("web")
    written = len(scene.proxies["member2"].counter)

    scene.daemon.stop()
    agent.restart()
    eventually(lambda: agent.metric("work_sync_workload_duration_seconds_count"))
    (work,) = works_of_web(scene)
    orphans = agent.metric("karmadad_orphans", member_cluster="member2")
    scene.host.delete(*key_of(work))

    eventually(lambda: agent.metric("karmadad_orphans", member_cluster="member2") != orphans)
    consistently(lambda: scene.replicas("web") == {"member2": 1})
    assert len(scene.proxies["member2"].counter) == written

    scene.daemon.start()
    scene.host.apply(deployment("web", namespace, image="nginx:2"))
    eventually(lambda: image_of(scene.copy("web", "member2")) == "nginx:2")


def test_a_member_is_held_once_unlisted_fails_over_once_silent_and_can_be_unjoined(scene, agent, namespace):
    even = {"member1": 1, "member3": 1}
    scene.place(deployment("web", namespace, 2), weights=even)
    scene.await_ready("web")

    agent.configure(members=scene.listing("member2"))
    agent.signal(signal.SIGHUP)
    eventually(lambda: scene.ready("member3") == ("Unknown", "ClusterNotListed"))
    assert "cluster.karmada.io/unschedulable:NoSchedule" in scene.taints("member3")
    consistently(lambda: scene.shares("web") == even, 1.5)

    # As if it were another agent's, which is not running.
    theirs = {"karmadad.io/agent": "another", "karmadad.io/unlisted": None}
    scene.host.patch(*CLUSTER, "member3", patch={"metadata": {"annotations": theirs}, "spec": {"taints": None}})
    ready = {**condition(scene.host.get(*CLUSTER, "member3"), "Ready"), "status": "True", "reason": "ClusterReady"}
    scene.host.patch(*CLUSTER, "member3", patch={"status": {"conditions": [ready]}}, subresource="status")
    eventually(lambda: scene.ready("member3") == ("Unknown", "ClusterStatusUnknown"))
    eventually(lambda: scene.taints("member3") == {"cluster.karmada.io/unreachable:NoSchedule"})
    eventually(lambda: scene.replicas("web") == {"member1": 2, "member3": 1})

    agent.configure(members=scene.listing(*PULLED))
    agent.signal(signal.SIGHUP)
    eventually(lambda: scene.replicas("web") == {"member1": 2}, 60)
    eventually(lambda: scene.host.get(*CLUSTER, "member3")["metadata"]["annotations"]["karmadad.io/agent"] == "member2")

    scene.host.delete(*CLUSTER, "member3")
    eventually(lambda: not scene.host.find(*CLUSTER, "member3"), 90)
    consistently(lambda: not scene.host.find(*CLUSTER, "member3"))


def test_a_rollout_goes_by_what_the_agent_reports(scene, agent, namespace):
    def rollout():
        return condition(scene.binding("web"), "RolledOut").get("reason")

    def place(image, **rules):
        stages = [{"name": "canary", "clusters": {"clusterNames": ["member2"]}}]
        web = deployment("web", namespace, replicas=3, image=image)
        scene.place(web, weights=THIRDS, rollout={"stages": stages, **rules})

    place("v1")
    eventually(lambda: rollout() == "Complete", 60)
    place("broken", progressDeadlineSeconds=2)

    eventually(lambda: rollout() == "Failed" and image_of(scene.copy("web", "member2")) == "broken")
    assert [image_of(scene.copy("web", name)) for name in ("member1", "member3")] == ["v1", "v1"]
