"""The Manager builds controllers and starts them in order, and the watch helpers turn events into keys."""

from dataclasses import dataclass

import anyio
import pytest

from karmadad.runtime.controller import (
    Cache,
    Controller,
    Result,
    Start,
    every,
    handled_by,
    on_change,
    on_signal,
    on_start,
)
from karmadad.runtime.manager import BACKLOG_AT_ONCE, Manager
from karmadad.runtime.metrics import Metrics
from karmadad.runtime.queue import Priority, TryAgain
from karmadad.util.signal import Signal

LIVE, BACKLOG, RESYNC = Priority


class ManualCache(Cache):
    """It has loaded when the test says so."""

    def __init__(self):
        self.loaded, self.changed = anyio.Event(), Signal()
        self.subscribe = self.changed.connect
        self.running, self.resyncs = False, 0

    async def run(self):
        self.running = True

    async def wait_until_synced(self):
        await self.loaded.wait()

    def resync(self):
        self.resyncs += 1


class LateCache(ManualCache):
    needed_by = Start.SYNCED


@pytest.fixture
def manager(memory):
    return memory.call(Manager, Metrics(), memory.environment, workers=1, resync=100, max_backoff=4)


@pytest.fixture
def add(memory, manager):
    """Adds a controller with those watches. Returns the list of its reconciles, each as (time, key, priority)."""

    def add(*watches, start=Start.SYNCED, results=()):
        calls, results = [], list(results)

        class Recording(Controller):
            name = f"controller{len(manager.queues)}"

            def watches(self):
                return watches

            async def reconcile(self, key, priority):
                calls.append((round(memory.loop.time(), 2), key, priority))
                result = results.pop(0) if results else Result.done()
                if isinstance(result, Exception):
                    raise result
                return result

        Recording.start = start
        manager.get(Recording)
        return calls

    return add


def lead(memory, manager, seconds=1):
    memory.spawn(manager.observe)
    memory.spawn(manager.lead)
    memory.advance(seconds)


def test_each_type_is_built_once_and_only_if_it_is_needed(memory):
    def greeting(name: str) -> bytes:
        return f"hello {name}".encode()

    def unused() -> int:
        raise AssertionError

    @dataclass
    class Inner:
        cache: ManualCache
        optional: int = 7

    @dataclass
    class Outer:
        inner: Inner
        cache: ManualCache
        text: bytes

    manager = Manager(Metrics(), memory.environment, [greeting, unused], workers=1, resync=1, max_backoff=1)
    manager.provide(str, "you")
    outer = manager.get(Outer)

    assert outer.cache is outer.inner.cache is manager.get(ManualCache)
    assert (outer.text, outer.inner.optional) == (b"hello you", 7)


def test_no_controller_starts_before_the_caches_that_it_waits_for(memory, manager, add):
    early, late = manager.get(ManualCache), manager.get(LateCache)
    calls = {start: add(on_start(lambda: ["key"]), start=start) for start in Start}

    def started():
        memory.advance()
        return [start for start in Start if calls[start]]

    lead(memory, manager)
    assert (started(), early.running, late.running) == ([Start.AT_ONCE, Start.INSTALLED], True, False)
    memory.call(early.loaded.set)
    assert (started(), late.running) == ([Start.AT_ONCE, Start.INSTALLED, Start.EARLY], True)
    memory.call(late.loaded.set)
    assert started() == list(Start)


def test_a_standby_keeps_its_caches_fresh_and_reconciles_nothing_until_it_leads(memory, manager, add):
    cache = manager.get(ManualCache)
    calls = add(on_change(cache, lambda obj: [obj]), on_signal(manager.resynced, lambda: ["resynced"]))
    memory.call(cache.loaded.set)
    memory.spawn(manager.observe)
    for _ in range(3):
        cache.changed(None, "a", LIVE)
    memory.advance(130)
    assert (cache.resyncs, calls) == (1, [])

    memory.spawn(manager.lead)
    memory.advance()
    assert calls == [(130, "a", LIVE)]
    memory.until(lambda: cache.resyncs == 2)
    assert [key for _, key, _ in calls] == ["a", "resynced"]


def test_a_result_requeues_the_key_after_its_delay(memory, manager, add):
    signal = Signal()
    results = [Result.requeue_after(5), Result.requeue_after(2, RESYNC), Result.requeue_after(1, LIVE)]
    calls = add(on_signal(signal, lambda: ["a"], priority=BACKLOG), results=results)
    signal()
    lead(memory, manager, 60)

    assert calls == [(0, "a", BACKLOG), (5, "a", BACKLOG), (7, "a", RESYNC), (8, "a", LIVE)]


def test_a_failing_key_backs_off_and_holds_up_no_other(memory, manager, add, caplog):
    calls = add(on_start(lambda: ["bad", "good"]), results=[TryAgain("not yet"), Result.done(), *[KeyError()] * 12])
    lead(memory, manager, 60)

    assert calls[1] == (0, "good", LIVE)
    times = [time for time, key, _ in calls if key == "bad"]
    assert len(times) == 14
    assert times[1] <= 0.01
    assert 3 <= times[-1] - times[-2] <= 4
    assert [record.levelname for record in caplog.records] == ["ERROR"] * 12  # TryAgain is not worth a warning
    caplog.clear()


def test_on_change_maps_the_last_state_and_keeps_the_priority(memory, manager, add):
    cache = ManualCache()
    calls = add(on_change(cache, lambda obj: [obj.upper()], when=lambda old, new: old != new, delay=2))
    lead(memory, manager)
    for change in [("x", "edited", BACKLOG), ("deleted", None, LIVE), ("same", "same", LIVE)]:
        memory.call(cache.changed, *change)
    memory.advance(10)

    assert calls == [(3, "DELETED", LIVE), (3, "EDITED", BACKLOG)]


def test_on_signal_passes_the_arguments_and_a_burst_is_one_reconcile(memory, manager, add):
    signal, heard = Signal(), []
    calls = add(on_signal(signal, lambda name: [name], delay=3), handled_by(signal.connect, heard.append))
    lead(memory, manager)
    for _ in range(3):
        memory.call(signal, "a")
        memory.advance(0.5)
    memory.advance(10)

    assert (calls, heard) == ([(4, "a", LIVE)], ["a"] * 3)


def test_every_asks_for_the_keys_anew_at_each_interval(memory, manager, add):
    keys = iter("abc")
    calls = add(every(10, lambda: next(keys)))
    lead(memory, manager, 25)

    assert calls == [(10, "a", BACKLOG), (20, "b", BACKLOG)]


def test_a_live_key_does_not_wait_for_the_backlogs_of_other_controllers(memory, manager):
    order, backlogs = [], 3 * BACKLOG_AT_ONCE

    class Recording(Controller):
        def watches(self):
            return ()

        async def reconcile(self, key, priority):
            order.append(priority)
            return Result.done()

    controllers = [manager.get(type("Named", (Recording,), {"name": str(number)})) for number in range(backlogs + 1)]
    for controller in controllers:
        controller.queue.add("key", LIVE if controller is controllers[-1] else BACKLOG)
    lead(memory, manager)

    assert order == [LIVE] + [BACKLOG] * backlogs
