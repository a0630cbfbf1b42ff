import anyio
import pytest

from karmadad.runtime.tasks import Tasks, run_all

pytestmark = pytest.mark.anyio


def occupying(running, name):
    async def job():
        running.add(name)
        try:
            await anyio.sleep_forever()
        finally:
            running.remove(name)

    return job


async def test_jobs_come_and_go_by_name_and_none_runs_outside_run():
    tasks, running = Tasks(), set()
    tasks.start("a", occupying(running, "early"))
    await anyio.wait_all_tasks_blocked()
    assert running == set()

    async with anyio.create_task_group() as group:
        group.start_soon(tasks.run)
        await anyio.wait_all_tasks_blocked()
        assert running == {"early"}

        tasks.start("a", occupying(running, "replacement"))
        tasks.start("b", occupying(running, "stopped at once"))
        tasks.stop("b")
        tasks.stop("unknown")
        await anyio.wait_all_tasks_blocked()
        await anyio.wait_all_tasks_blocked()  # a job that never began is cancelled at its first wait
        assert running == {"replacement"}
        group.cancel_scope.cancel()
    assert running == set()


async def test_a_failure_ends_the_other_jobs_and_is_not_lost():
    running = set()

    async def fail():
        await anyio.wait_all_tasks_blocked()
        raise LookupError

    with pytest.RaisesGroup(LookupError):
        await run_all(occupying(running, "other"), fail)
    assert running == set()
