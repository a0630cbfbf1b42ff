import anyio
import pytest

from karmadad.api.objects import Ref
from karmadad.controllers.failover.queue import EvictionQueue
from karmadad.kube.errors import Unreachable
from karmadad.runtime.metrics import Metrics

pytestmark = pytest.mark.anyio

WEB, API, DB = (Ref("apps", "Deployment", "shop", name) for name in ("web", "api", "db"))
ROLE = Ref("rbac.authorization.k8s.io", "ClusterRole", "", "reader")
ONCE_A_DAY = 1 / 86400


def value(metrics, name, /, **labels):
    samples = (sample for family in metrics.collect() for sample in family.samples)
    return next(sample.value for sample in samples if sample.name == name and sample.labels == labels)


async def test_only_a_real_attempt_uses_a_turn_and_the_gauges_count_what_waits():
    metrics, asked, failed, attempted = Metrics(), [], [], anyio.Event()
    queue = EvictionQueue(ONCE_A_DAY, metrics, lambda key, error: failed.append(key))
    for key in (WEB, API, ROLE, DB, WEB, API):
        queue.put(key, {"a"})
    queue.put(DB, {"b"})
    assert value(metrics, "eviction_kind_total", member_cluster="a", resource_kind="ResourceBinding") == 2

    async def evict(key, cluster):
        asked.append(key)
        if key == WEB:
            return False
        attempted.set()
        raise Unreachable("the host is away")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(queue.run, evict)
        await attempted.wait()
        await anyio.wait_all_tasks_blocked()
        assert (asked, failed) == ([WEB, API], [API])
        assert value(metrics, "eviction_processing_total", name="binding-eviction", result="error") == 1
        assert value(metrics, "eviction_queue_depth", name="cluster-binding-eviction") == 1
        tasks.cancel_scope.cancel()

    assert value(metrics, "eviction_queue_depth", name="binding-eviction") == 0
