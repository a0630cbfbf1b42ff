"""Workloads that go back to a member that has recovered."""

from pathlib import Path

import yaml

from tests.harness.api import key_of
from tests.harness.builders import deployment
from tests.harness.outages import preferring
from tests.harness.waiting import consistently, eventually

EXAMPLE = Path(__file__).parents[3] / "examples" / "failback"


def test_a_member_that_dies_and_returns_gets_its_share_back_once_its_replicas_are_healthy(scene, namespace):
    scene.start()
    scene.add(
        yaml.safe_load((EXAMPLE / "deployment.yaml").read_text())
        | {"metadata": {"name": "web", "namespace": namespace}}
    )
    scene.host.kubectl("apply", "-n", namespace, "-f", EXAMPLE / "propagationpolicy.yaml")
    first_choice = preferring("member1", "member3")
    scene.place(deployment("first", namespace), placement=first_choice, failover={"cluster": {"failbackSeconds": 3}})
    scene.place(deployment("wary", namespace), placement=first_choice, failover={"cluster": {"failbackSeconds": 900}})
    scene.await_ready("web", "first", "wary")

    scene.proxies["member1"].cut()
    eventually(lambda: all("member1" not in scene.shares(name) for name in ("web", "first", "wary")), 60)
    breakage = scene.break_on("member1", "web")
    scene.proxies["member1"].heal()

    eventually(lambda: scene.shares("web") == {"member1": 2, "member2": 2}, 60)
    eventually(lambda: scene.state("web", "member1").get("reason") == "CrashLoopBackOff", 60)
    consistently(lambda: scene.replicas("web") == {"member1": 2, "member2": 4})

    scene.host.delete(*key_of(breakage))
    eventually(lambda: scene.replicas("web") == {"member1": 2, "member2": 2}, 60)
    eventually(lambda: scene.replicas("first") == {"member1": 1}, 60)
    assert scene.events("web", "FailbackStarted")
    assert scene.replicas("wary") == {"member3": 1}
