import gc
import time

import anyio
import pytest
from prometheus_client import REGISTRY

from karmadad.runtime import stalls
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import WorkQueue


def series(metrics):
    lines = (line.rpartition(" ") for line in metrics.render().decode().splitlines() if not line.startswith("#"))
    return {name: float(value) for name, _, value in lines}


def test_names_are_exactly_karmadas():
    metrics = Metrics()
    metrics.delete_resource_from_cluster.labels("success", "v1", "Pod", "a").inc()
    metrics.policy_apply_attempts.labels("error").inc()
    metrics.eviction_kind.labels("a", "ResourceBinding").set(2)
    metrics.resource_match_policy_duration.observe(2)
    found = series(metrics)
    assert found['delete_resource_from_cluster{apiversion="v1",kind="Pod",member_cluster="a",result="success"}'] == 1
    assert b"# TYPE delete_resource_from_cluster counter\n" in metrics.render()
    assert found['policy_apply_attempts_total{result="error"}'] == 1
    assert found['eviction_kind_total{member_cluster="a",resource_kind="ResourceBinding"}'] == 2
    assert found['resource_match_policy_duration_seconds_bucket{le="1.024"}'] == 0
    assert found['resource_match_policy_duration_seconds_bucket{le="2.048"}'] == 1
    assert not [name for name in found if "_created" in name]


def test_instances_share_nothing():
    first, second = Metrics(), Metrics()
    first.leader.set(1)
    assert (series(first)["karmadad_leader"], series(second)["karmadad_leader"]) == (1, 0)
    assert REGISTRY.get_sample_value("karmadad_leader") is None


def test_a_dropped_cluster_leaves_no_series():
    metrics = Metrics()
    for name in ("gone", "kept"):
        metrics.cluster_ready_state.labels(name).set(1)
        metrics.cluster_sync_status_duration.labels(name).observe(1)
        metrics.api_requests.labels(name, "GET", "200").inc()
    before = series(metrics).keys()
    metrics.drop_cluster("gone")
    assert series(metrics).keys() == {name for name in before if '"gone"' not in name} != before


@pytest.mark.anyio
async def test_the_workqueue_family():
    metrics, stuck = Metrics(), anyio.Event()
    queue = WorkQueue("q", metrics, workers=1)

    async def reconcile(key, priority):
        if key == "fails":
            raise ValueError
        stuck.set()
        await anyio.sleep_forever()

    for key in ("fails", "hangs", "hangs", "waits"):
        queue.add(key)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(queue.run, reconcile)
        await stuck.wait()
        found = {name[10:-10]: value for name, value in series(metrics).items() if name.endswith('{name="q"}')}
        depth = len(queue)  # with or without the retry, which is due after 10 ms
        tasks.cancel_scope.cancel()
    assert found["depth"] == depth == found["adds_total"] - 2
    assert (found["retries_total"], found["queue_duration_seconds_count"]) == (1, 2)
    assert found["work_duration_seconds_count"] == 1
    assert found["longest_running_processor_seconds"] == found["unfinished_work_seconds"] > 0


def test_a_queues_series_go_with_it():
    metrics = Metrics()
    queue = WorkQueue("member/a", metrics, workers=1)
    assert b"member/a" in metrics.render()
    del queue
    gc.collect()
    assert b"member/a" not in metrics.render()


@pytest.mark.anyio
async def test_a_blocked_loop_shows_as_lag(monkeypatch):
    metrics = Metrics()
    monkeypatch.setattr(stalls, "_TICK", 0.01)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stalls.Stalls(metrics).run)
        await anyio.lowlevel.checkpoint()
        time.sleep(0.06)  # noqa: ASYNC251 - blocking the loop is the point
        await anyio.sleep(0.02)
        tasks.cancel_scope.cancel()
    assert series(metrics)["karmadad_event_loop_lag_seconds_sum"] >= 0.04


@pytest.mark.anyio
async def test_a_scrape_made_in_parts_is_the_same_text():
    metrics = Metrics()
    for number in range(150):  # over 2,000 samples
        metrics.cluster_sync_status_duration.labels(f"member{number}").observe(1)

    def steady(text):
        return [line for line in text.splitlines() if not line.startswith(b"process_")]

    assert steady(await metrics.scrape()) == steady(metrics.render())
