"""The gauges of what needs attention, and notifications. The post itself is tested on loopback elsewhere."""

import math
from itertools import pairwise
from types import SimpleNamespace

import anyio
import pytest

from karmadad.controllers.notifications import webhook
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, image_of, policy
from tests.harness.command_line import karmadad
from tests.harness.waiting import consistently, eventually

EVEN = {"member1": 1, "member2": 1}
HOOK = {"url": "https://hooks.invalid/all"}
STAGES = [{"name": "canary", "clusters": {"clusterNames": ["member1"]}}, {"name": "rest", "approval": True}]


@pytest.fixture
def hooks(monkeypatch):
    """By the last word of each URL, the messages taken. A receiver in `broken` raises that error, or hangs."""
    state = SimpleNamespace(taken={}, broken={}, tries=[])

    async def post(settings, message, **_):
        name = settings.url.rpartition("/")[2]
        state.tries.append(anyio.current_time())
        if name in state.broken:
            raise state.broken[name] or await anyio.sleep(math.inf)
        state.taken.setdefault(name, []).append(message)

    def told(name="all"):
        return [(each["event"], each["name"]) for message in state.taken.get(name, ()) for each in message["events"]]

    monkeypatch.setattr(webhook, "post", post)
    state.told = told
    return state


def gauges(daemon):
    return {
        (sample.name.removeprefix("karmadad_"), *sample.labels.values()): sample.value
        for sample in daemon.metrics()
        if sample.name.endswith(("_workloads", "_rollouts"))
    }


def test_the_gauges_count_what_needs_attention_until_it_is_mended(scene, namespace):
    daemon = scene.start()
    scene.fleet["member3"].create_namespace(namespace)
    scene.fleet["member3"].create(taken := config_map("taken", namespace))
    scene.place(taken, clusters=["member2", "member3"])
    scene.place(deployment("lost", namespace), clusters=["nowhere"])
    scene.place(deployment("fine", namespace, 2), weights=EVEN)
    for name in ("web", "api"):
        scene.break_on("member2", name)
        scene.place(deployment(name, namespace, 2), weights=EVEN)
    expected = {
        ("unhealthy_workloads", namespace, "member2"): 2,
        ("out_of_sync_workloads", namespace, "member3"): 1,
        ("unplaced_workloads", namespace): 1,
    }
    eventually(lambda: gauges(daemon) == expected)

    for name in ("web", "api", "lost"):
        scene.host.delete("apps/v1", "Deployment", name, namespace)
    scene.host.apply(policy(taken, clusters=["member2", "member3"], conflictResolution="Overwrite"))
    eventually(lambda: gauges(daemon) == {})

    scene.proxies["member3"].cut()
    eventually(lambda: gauges(daemon) == {("unhealthy_workloads", namespace, "member3"): 1})


def test_a_rollout_is_told_once_by_the_leader_and_not_again_after_a_restart(scene, namespace, hooks):
    config = {"notifications": [HOOK, {"url": "https://hooks.invalid/bad", "events": ["RolloutFailed"]}]}
    leader, standby = scene.start(**config), scene.launch(**config)
    steering = "deployment/web", "-n", namespace, "--kubeconfig", scene.host.kubeconfig
    rollout = {"stages": STAGES, "progressDeadlineSeconds": 5, "onFailure": "Rollback"}
    scene.place(deployment("web", namespace, 2), weights=EVEN, rollout=rollout)
    waiting, complete, failed = (("Rollout" + each, "web") for each in ("AwaitingApproval", "Complete", "Failed"))
    eventually(lambda: hooks.told() == [waiting])
    assert gauges(leader)["waiting_rollouts", namespace, "AwaitingApproval"] == 1

    leader.kill()
    eventually(lambda: standby.metric("karmadad_leader"), 60)
    standby.restart()
    consistently(lambda: hooks.told() == [waiting], 30)

    karmadad("rollout", "approve", *steering)
    eventually(lambda: hooks.told() == [waiting, complete])
    assert gauges(standby) == {}
    scene.host.apply(deployment("web", namespace, 2, image="broken"))
    eventually(lambda: hooks.told() == [waiting, complete, failed])
    assert gauges(standby) == {("failed_rollouts", namespace): 1}

    scene.host.apply(deployment("web", namespace, 2, image="better"))
    eventually(lambda: len(hooks.told()) == 4)
    karmadad("rollout", "undo", *steering)
    consistently(lambda: hooks.told() == [waiting, complete, failed, waiting], 15)
    assert hooks.told("bad") == [failed]


def test_an_outage_is_folded_and_a_receiver_that_hangs_holds_up_nothing(scene, namespace, hooks):
    hooks.broken["hangs"] = None
    scene.start(notifications=[{"url": "https://hooks.invalid/hangs"}, HOOK])
    names = [f"web{index}" for index in range(14)]
    for name in names:
        scene.place(deployment(name, namespace, 2), weights=EVEN)
    scene.await_ready(*names)
    assert hooks.tries == []

    scene.proxies["member1"].cut()
    eventually(lambda: len(hooks.told()) == 11)
    assert [event for event, _ in hooks.told()] == ["MemberNotReady", *["WorkloadFailedOver"] * 10]
    assert hooks.taken["all"][-1]["omitted"] == {"WorkloadFailedOver": 4}
    assert len(hooks.taken["all"]) <= 2

    scene.host.apply(deployment("web0", namespace, 2, image="new"))
    eventually(lambda: image_of(scene.copy("web0", "member2")) == "new", 1)
    scene.proxies["member1"].heal()
    eventually(lambda: hooks.told()[11:] == [("MemberReady", "member1")])


def test_a_taint_is_told_of_for_workloads_alone(scene, namespace, hooks):
    scene.start(notifications=[HOOK])
    scene.place(deployment("web", namespace, 2), weights=EVEN)
    scene.place(settings := config_map("settings", namespace), clusters=EVEN)
    scene.await_ready("web")

    scene.drain("member1")

    eventually(lambda: set(scene.fleet.copies(*key_of(settings))) == {"member2"} and hooks.told())
    consistently(lambda: hooks.told() == [("WorkloadFailedOver", "web")], 15)


def test_a_message_is_retried_less_and_less_often_with_what_has_happened_since(scene, namespace, hooks):
    hooks.broken["all"] = webhook.NotPosted("HTTP status 503")
    daemon = scene.start(notifications=[HOOK], deletionGuard={"threshold": 0})
    scene.place(settings := config_map("settings", namespace), clusters=["member2"])
    eventually(lambda: scene.fleet.copies(*key_of(settings)))
    scene.host.delete(*key_of(settings))
    eventually(lambda: hooks.tries)
    scene.proxies["member1"].cut()
    eventually(lambda: len(hooks.tries) == 5)

    del hooks.broken["all"]
    eventually(lambda: hooks.told() == [("DeletionsHeld", "karmada-system"), ("MemberNotReady", "member1")])
    assert [round(later - earlier) for earlier, later in pairwise(hooks.tries)] == [1, 1, 2, 4, 8]

    hooks.broken["all"] = webhook.NotPosted("HTTP status 400", final=True)
    scene.proxies["member1"].heal()
    eventually(lambda: daemon.metric("karmadad_notifications_total", result="dropped") == 1)
    consistently(lambda: len(hooks.tries) == 7, 15)
