"""Two runs of one push, in memory."""

import json

import anyio
import pytest

from karmadad.pusher.options import Options
from karmadad.pusher.watching import PushWatcher
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment
from tests.harness.pushing import Pusher, together

LOCK = "karmadad.io/lock"
BOTH = {"clusters": ["member1", "member2"]}


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path, ["member1", "member2"])


def after(seconds, script):
    async def later(push):
        await anyio.sleep(seconds)
        return await script(push)

    return later


def set_lock(member, name, holder):
    lock = json.dumps({"name": holder, "renewed": "2020-01-01T00:00:00Z", "seconds": 15})
    member.patch("v1", "ConfigMap", f"karmadad-push-{name}", "kube-system", {"metadata": {"annotations": {LOCK: lock}}})


def test_a_deletion_is_refused_during_a_waiting_push_or_waits_for_it(fleet, pusher, namespace):
    web = deployment("web", namespace, image="broken")

    waited, refused, deleted = together(
        pusher,
        lambda push: push(web, wait=True, timeout=40, **BOTH),
        after(3, lambda push: push(delete=True)),
        after(3, lambda push: push(delete=True, lock_timeout=60)),
    )

    assert "timed out after 40s" in waited.errors[0]
    assert f"another push named {namespace} is running" in str(refused)
    assert deleted.ok
    assert fleet.copies(*key_of(web)) == pusher.inventories() == {}


@pytest.mark.parametrize("second", ["member1", "member2"])
def test_of_two_runs_that_start_together_the_second_plans_from_the_first(fleet, pusher, namespace, second):
    one, other = config_map("one", namespace), config_map("other", namespace)

    outcomes = together(
        pusher,
        lambda push: push(one, clusters=["member1"], prune=True, lock_timeout=60),
        lambda push: push(other, clusters=[second], prune=True, lock_timeout=60),
    )

    assert [each.ok for each in outcomes] == [True, True]
    assert len(fleet.copies(*key_of(one))) + len(fleet.copies(*key_of(other))) == 1


def test_the_lock_of_a_killed_run_is_taken_once_it_has_run_out(fleet, pusher, namespace):
    settings = config_map("settings", namespace)
    pusher.push(settings, **BOTH)
    set_lock(fleet["member2"], namespace, "killed")
    began = fleet.memory.clock.precise()

    assert pusher.plan(settings, **BOTH).ok
    assert (fleet.memory.clock.precise() - began).total_seconds() < 5
    pusher.push(settings, **BOTH)

    assert 15 <= (fleet.memory.clock.precise() - began).total_seconds() < 25
    assert not any(LOCK in each["metadata"].get("annotations", {}) for each in pusher.inventories().values())


def test_a_run_that_loses_the_lock_on_one_member_stops_writing_to_all(fleet, pusher, namespace):
    web, settings = deployment("web", namespace, image="broken"), config_map("settings", namespace)

    async def take_over(_):
        set_lock(fleet["member2"], namespace, "another")
        await anyio.sleep(2.1)
        fleet["member1"].delete(*key_of(settings))

    result, _ = together(pusher, lambda push: push(web, settings, wait=True, **BOTH), after(5, take_over))

    assert all("has taken over" in error for error in result.errors) and not result.ok
    assert fleet["member1"].find(*key_of(settings)) is None
    assert "another" in pusher.inventories()["member2"]["metadata"]["annotations"][LOCK]


def test_a_run_that_cannot_renew_its_lock_repairs_nothing_until_it_can(fleet, pusher, namespace):
    web, member = deployment("web", namespace, image="broken"), fleet["member1"]

    async def block_renewals(_):
        with member.failing("update configmaps kube-system/", 500):
            await anyio.sleep(11)
            member.delete(*key_of(web))
            await anyio.sleep(5)
            while_blocked = member.find(*key_of(web))
        await anyio.sleep(20)
        return while_blocked

    _, while_blocked = together(pusher, lambda push: push(web, wait=True, timeout=45, **BOTH), after(3, block_renewals))

    assert while_blocked is None and member.find(*key_of(web))


def test_a_run_with_nothing_to_change_locks_for_a_repair_and_never_undoes_a_deletion(fleet, pusher, namespace):
    web = deployment("web", namespace, image="broken")
    pusher.push(web, **BOTH)

    async def drift(_):
        fleet["member1"].delete(*key_of(web))

    def wait(push):
        return push(web, wait=True, timeout=20, **BOTH)

    together(pusher, wait, after(3, drift))
    assert len(fleet.copies(*key_of(web))) == 2

    waited, deleted = together(pusher, wait, after(3, lambda push: push(delete=True)))
    assert deleted.ok and "has taken over" in waited.errors[0]
    assert fleet.copies(*key_of(web)) == pusher.inventories() == {}


def test_a_cancelled_run_releases_the_lock(pusher, namespace):
    async def cancelled(push):
        with anyio.move_on_after(3):
            await push(deployment("web", namespace, image="broken"), wait=True, **BOTH)

    together(pusher, cancelled)

    assert [LOCK in each["metadata"].get("annotations", {}) for each in pusher.inventories().values()] == [False] * 2


def test_a_watch_that_loses_the_lock_ends_and_repairs_nothing(fleet, pusher, namespace, tmp_path):
    settings, file = config_map("settings", namespace), tmp_path / "settings.json"
    file.write_text(json.dumps(settings))
    watcher = PushWatcher([file], Options(**BOTH), False, 60, None, lambda _: None)

    async def watch(_):
        with anyio.fail_after(60):
            await watcher.run(pusher.config(), namespace)

    async def take_over(_):
        set_lock(fleet["member2"], namespace, "another")
        await anyio.sleep(2.1)
        fleet["member1"].delete(*key_of(settings))

    error, _ = together(pusher, watch, after(5, take_over))

    assert error.problems == (f"another run of the push {namespace} has taken over",)
    assert list(fleet.copies(*key_of(settings))) == ["member2"]
    locks = {name: each["metadata"].get("annotations", {}).get(LOCK) for name, each in pusher.inventories().items()}
    assert locks["member1"] is None and "another" in locks["member2"]
