"""Starting and stopping a Daemon from any task, and learning that it has died."""

import asyncio

import anyio
import pytest

import karmadad
from karmadad.runtime.manager import Manager


@pytest.fixture
def idle(memory):
    return karmadad.Daemon(memory.config(), environment=memory.environment)


@pytest.fixture
def doomed(idle, monkeypatch):
    """It dies after ten seconds as the leader."""

    async def lead(*_, **__):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(original, idle._manager)
            await anyio.sleep(10)
            raise LookupError("a bug")

    original = Manager.lead
    monkeypatch.setattr(Manager, "lead", lead)
    return idle


@pytest.mark.parametrize("style", ["start and stop", "async with"])
def test_one_task_starts_it_and_another_stops_it(memory, idle, style):
    before = memory.call(lambda: len(asyncio.all_tasks()))

    memory.call(idle.start if style == "start and stop" else idle.__aenter__)
    assert idle.is_leader
    with pytest.raises(karmadad.KarmadadError, match="running already"):
        memory.call(idle.start)
    waiter = memory.spawn(idle.wait_stopped)
    memory.advance()
    assert not waiter.done()
    memory.call(idle.stop if style == "start and stop" else lambda: idle.__aexit__(None, None, None))

    memory.until(waiter.done)
    assert not idle.is_leader
    assert memory.call(lambda: len(asyncio.all_tasks())) == before
    memory.call(idle.stop)


def test_a_start_that_waits_for_the_host_can_be_cancelled_or_stopped(memory, idle):
    memory.process_of(idle).cut(memory.host)

    async def main():
        before = asyncio.all_tasks()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(idle.start(), 3)
        assert asyncio.all_tasks() == before

        starting = asyncio.create_task(idle.start())
        await asyncio.sleep(3)
        await idle.stop()
        with pytest.raises(karmadad.KarmadadError, match="stopped as it started"):
            await starting

    memory.call(main)


def test_a_start_that_fails_raises_the_cause(memory, idle):
    memory.host.kubeconfig.unlink()
    with pytest.raises(karmadad.CredentialsError, match="No such file"):
        memory.call(idle.start)


def test_whoever_waits_on_a_daemon_that_dies_learns_why(memory, doomed):
    memory.call(doomed.start)

    with pytest.raises(karmadad.KarmadadError, match="the daemon has died: a bug"):
        memory.call(doomed.wait_ready, "v1", "ConfigMap", "absent", "default")
    with pytest.raises(LookupError, match="a bug"):
        memory.call(doomed.wait_stopped)
    memory.call(doomed.stop)


def test_its_death_interrupts_the_block_and_leaves_the_task_uncancelled(memory, doomed):
    async def main():
        with pytest.raises(LookupError, match="a bug"):
            async with doomed:
                await anyio.sleep_forever()
        return asyncio.current_task().cancelling()

    assert memory.call(main) == 0


def test_a_path_in_place_of_the_config_gets_a_clear_error():
    with pytest.raises(karmadad.KarmadadError, match="the config is of type str; give a Config"):
        karmadad.Daemon("karmadad.yaml")
