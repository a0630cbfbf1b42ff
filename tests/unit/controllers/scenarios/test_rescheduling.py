"""A placed workload moves when its pods are stuck or a user asks, and not because capacity swings."""

from datetime import datetime

import pytest

from tests.harness.api import key_of
from tests.harness.placement import AGGREGATED, DYNAMIC, TIMEOUT, one_to_a_node
from tests.harness.records import CLUSTER, members_ready
from tests.harness.scenarios import await_rebalancer, check_a_rebalancer, workload_reference
from tests.harness.waiting import consistently, eventually

EAGER = {"deschedulerInterval": "500ms", "unschedulableThreshold": "1s"}


def await_stuck(pool, member, count):
    def reported():
        works = pool.host.list("work.karmada.io/v1alpha1", "Work", f"karmada-es-{member}")
        seen = (each for work in works for each in work.get("status", {}).get("manifestStatuses", []))
        return [each.get("unschedulable") for each in seen if each["identifier"].get("namespace") == pool.namespace]

    eventually(lambda: reported() == [count], TIMEOUT)


def test_stuck_replicas_move_only_after_the_cooldown_which_outlasts_swings_and_a_restart(fleet, start_daemon, pool):
    daemon = start_daemon(fleet, scheduler=EAGER | {"cooldown": "1h"})
    pool.add_nodes(member1=20)
    swinging = pool.add_nodes(member2=[4, 4, 4])
    pool.place(one_to_a_node(pool, 3), scheduling=AGGREGATED)
    await_stuck(pool, "member1", 2)
    generation = pool.binding("web")["metadata"]["generation"]

    def still():
        return pool.binding("web")["metadata"]["generation"] == generation

    for cpu in ("100", "1", "4"):
        room = {"status": {"allocatable": {"cpu": cpu}}}
        fleet["member2"].patch("v1", "Node", swinging[0], patch=room, subresource="status")
        consistently(still)
    daemon.restart()
    await_stuck(pool, "member1", 2)
    consistently(still, 2)

    pool.scale("web", 4)  # a user's edit does not wait
    pool.wait_for("web", member1=4)
    await_stuck(pool, "member1", 3)

    daemon.configure(scheduler={"cooldown": "1s"})
    daemon.restart()
    pool.wait_for("web", member1=1, member2=3)
    pool.condition("web", "Ready", "True")
    message = "Binding has been descheduled, 3 replica(s) in cluster(member1), 3 total descheduled replica(s)"
    for name in ("web", "web-deployment"):
        assert pool.event(name, "DescheduleBindingSucceed")["message"] == message

    # A rollout that fits nowhere keeps its shares, however long its new pods wait.
    pool.host.apply(pool.deployment("web", 4, cpu="100"))
    pool.refusal("web")
    await_stuck(pool, "member2", 3)
    consistently(lambda: pool.shares("web") == {"member1": 1, "member2": 3}, 1.5)


def test_new_room_is_tried_no_sooner_than_min_interval_but_an_edit_is(fleet, start_daemon, pool):
    start_daemon(fleet, scheduler={"minInterval": "1h"})
    pool.place(pool.deployment("web", 2), scheduling=DYNAMIC)
    pool.refusal("web")
    pool.add_nodes(member1=4)
    consistently(lambda: pool.shares("web") == {})
    pool.scale("web", 3)
    pool.wait_for("web", member1=3)


def test_a_rebalancer_divides_afresh_reports_each_workload_and_expires(daemon, pool):
    request = check_a_rebalancer(pool)
    pool.event(pool.namespace, "RebalanceWorkloadSucceed", "1 workload", "default")
    pool.event(pool.namespace, "RebalanceWorkloadFailed", "absent", "default")

    pool.host.patch(*key_of(request), {"spec": {"workloads": [workload_reference(pool, "other")]}})
    await_rebalancer(pool, request, generation=2, missing="other", moved="web")
    finished = pool.host.patch(*key_of(request), {"spec": {"ttlSecondsAfterFinished": 2}})["status"]["finishTime"]
    eventually(lambda: not pool.host.find(*key_of(request)))
    assert pool.fleet.memory.clock.precise().timestamp() >= datetime.fromisoformat(finished).timestamp() + 2


@pytest.fixture
def pulled(fleet, start_daemon):
    """Has an agent serve member1."""
    first, *others = ({"name": each.name, "kubeconfig": each.daemon_kubeconfig} for each in fleet.members)
    start_daemon(fleet, members=others, scheduler=EAGER)
    start_daemon(fleet, command="agent", members=[first], scheduler=EAGER)
    eventually(lambda: fleet.host.get(*CLUSTER, "member1")["spec"]["syncMode"] == "Pull", TIMEOUT)
    members_ready(fleet)  # member1 stays tainted until the agent has reported


def test_a_pull_member_gives_up_what_its_summary_had_room_for_and_its_nodes_have_not(pulled, pool):
    pool.add_nodes(member1=1000, memory="1Mi")
    pool.add_nodes(member2=4)
    pool.place(pool.deployment("web", 3, memory="1Gi"), scheduling=AGGREGATED)
    pool.event("web", "DescheduleBindingSucceed", "in cluster(member1)")
    pool.wait_for("web", member2=3)
