"""The cache under every order of lists, events and our own writes, and the watch under a scripted server's faults."""

import logging
from contextlib import asynccontextmanager

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from karmadad.api.resources import CONFIG_MAP
from karmadad.kube.client import Page, Query
from karmadad.kube.errors import ApiError
from karmadad.kube.watch import ListWatch
from karmadad.runtime.informer import MAX_FETCHES, Informer
from karmadad.runtime.queue import Priority
from karmadad.runtime.store import Store
from tests.unit.kube.scripted import drop, events, failure, item, page, running, scripted, status, until

pytestmark = pytest.mark.anyio


def label(obj):
    if obj.get("bad"):
        raise ValueError("bad")
    return "{name}@{resourceVersion}".format(**obj["metadata"])


def changes_of(store):
    changes = []
    store.subscribe(lambda old, new, priority: changes.append((old, new)))
    return changes


async def pages(version, *items, meanwhile=lambda: None):
    meanwhile()
    yield Page(list(items), str(version))


async def filled(version, *items, **options):
    store = Store("test", label, **options)
    await store.replace(pages(version, *items))
    return store, changes_of(store)


@asynccontextmanager
async def informing(*steps):
    async with scripted(*steps) as (client, script):
        informer = Informer(client, CONFIG_MAP, label)
        changes = changes_of(informer)
        async with running(informer.run):
            await until(lambda: len(script.requests) >= min(2, len(steps)))
            yield informer, changes, script


async def test_only_the_first_list_is_backlog_and_unchanged_objects_are_silent():
    store, calls = Store("test", label), []
    store.subscribe(lambda *call: calls.append(call))
    await store.replace(pages(5, item("a", 1)))
    await store.replace(pages(9, item("a", 1), item("b", 7)))
    assert calls == [(None, "a@1", Priority.BACKLOG), (None, "b@7", Priority.LIVE)]


async def test_a_replaced_object_is_a_delete_and_an_add():
    store, changes = await filled(5, item("a", 1))
    await store.replace(pages(9, item("a", 8, "other")))
    assert changes == [("a@1", None), (None, "a@8")]


async def test_echoes_of_a_recorded_write_are_not_even_decoded():
    invalid = []
    store, changes = await filled(5, on_invalid=lambda *report: invalid.append(report))
    assert store.record(item("a", 7)) == "a@7"
    store.observe("ADDED", item("a", 6, bad=True))
    store.observe("MODIFIED", item("a", 7, bad=True))
    assert (changes, invalid) == ([(None, "a@7")], [])


async def test_a_late_reply_leaves_no_ghost():
    store, _ = await filled(5, item("a", 1))
    store.observe("DELETED", item("a", 8))
    assert store.record(item("a", 7)) == "a@7"
    assert len(store) == 0


async def test_a_write_that_takes_an_object_out_of_the_selector_removes_it():
    store, _ = await filled(5, item("a", 1))
    store.record(item("a", 6))
    store.observe("DELETED", item("a", 6))
    assert len(store) == 0


async def test_a_forgotten_object_stays_gone_but_its_successor_arrives():
    store, changes = await filled(5, item("a", 1))
    store.forget("ns", "a", "uid-a")
    store.observe("MODIFIED", item("a", 6))
    store.observe("DELETED", item("a", 7))
    store.observe("ADDED", item("a", 8, "next"))
    store.forget("ns", "a", "uid-a")
    assert changes == [("a@1", None), (None, "a@8")]


async def test_a_relist_keeps_only_what_happened_after_its_snapshot():
    store, _ = await filled(5, item("edited", 1), item("forgotten", 2))

    def meanwhile():
        for reply in (item("short-lived", 6), item("edited", 11), item("new", 12)):
            store.record(reply)
        store.forget("ns", "forgotten", "uid-forgotten")

    await store.replace(pages(10, item("edited", 1), item("forgotten", 2), meanwhile=meanwhile))
    assert set(store.values()) == {"edited@11", "new@12"}


async def test_versions_that_are_not_numbers_leave_it_to_the_watch():
    store, changes = await filled("x", item("a", "z"))
    store.record(item("a", "y"))
    store.observe("MODIFIED", item("a", "b"))
    store.observe("DELETED", item("a", "a"))
    assert changes == [("a@z", "a@b"), ("a@b", None)]


async def test_an_invalid_object_is_reported_once_and_its_good_version_stays():
    invalid = []
    store, changes = await filled(5, item("a", 1), on_invalid=lambda obj, error: invalid.append(obj))
    store.observe("MODIFIED", item("a", 6, bad=True))
    await store.replace(pages(9, item("a", 6, bad=True)))
    assert (store.get("ns", "a"), changes, invalid) == ("a@1", [], [item("a", 6, bad=True)])
    store.observe("DELETED", item("a", 10, bad=True))
    assert changes == [("a@1", None)]


async def test_a_handler_that_raises_hurts_nothing(caplog):
    store, _ = await filled(5)
    store.subscribe(lambda *_: 1 / 0)
    later = changes_of(store)
    store.observe("ADDED", item("a", 6))
    assert later == [(None, "a@6")]
    assert "a handler failed" in caplog.text


@given(st.lists(st.tuples(st.sampled_from("ab"), st.booleans()), max_size=12), st.data())
def test_replies_in_any_order_never_take_the_cache_back_and_it_ends_as_the_server_is(operations, data):
    server, history = {}, []
    for version, (name, delete) in enumerate(operations, 1):
        uid = server[name]["metadata"]["uid"] if name in server else f"uid-{version}"
        if delete and server.pop(name, None):
            history.append(("DELETED", item(name, version, uid)))
        else:
            server[name] = item(name, version, uid)
            history.append(("MODIFIED", server[name]))
    replies = [obj for event, obj in history if event != "DELETED"]
    watch = iter(history)
    store = Store("test", label)
    changes = changes_of(store)
    for reply in data.draw(st.permutations([*replies, *[None] * len(history)])):
        store.record(reply) if reply else store.observe(*next(watch))
    assert set(store.values()) == set(map(label, server.values()))
    for name in "ab":
        versions = [int(new[2:]) for _, new in changes if new and new[0] == name]
        assert versions == sorted(set(versions))


@pytest.mark.parametrize(
    "expiry",
    [
        lambda: failure(410),
        lambda: events(("ERROR", status(410))),
        lambda: events(("ERROR", status(504, details={"causes": [{"reason": "ResourceVersionTooLarge"}]}))),
    ],
)
async def test_an_expired_watch_relists_and_is_no_outage(expiry, caplog):
    async with informing(page(5, item("a", 1)), expiry(), page(9, item("b", 8)), events()) as (_, changes, script):
        await until(lambda: len(script.requests) == 4)
    assert changes == [(None, "a@1"), (None, "b@8"), ("a@1", None)]
    assert script.requests[3].query["resourceVersion"] == "9"
    assert not caplog.records


async def test_a_list_that_fails_half_way_deletes_nothing_and_is_logged_once(caplog):
    caplog.set_level(logging.INFO, "karmadad")
    both = item("a", 1), item("b", 2)
    steps = page(5, *both), failure(410), page(9, both[0], more="x"), failure(500), failure(403, "Forbidden")
    async with informing(*steps, page(9, *both), events()) as (informer, changes, _):
        await until(lambda: informer.error == "Forbidden")
        await until(lambda: not informer.error)
    assert changes == [(None, "a@1"), (None, "b@2")]
    assert [record.event for record in caplog.records] == ["cannot watch; retrying", "watching again"]


@pytest.mark.parametrize(
    "fault",
    [lambda: events(("BOOKMARK", item("", 7)), then=drop), lambda: events(("BOOKMARK", item("", 7)), then=None)],
)
async def test_a_broken_watch_resumes_from_its_bookmark_without_a_list(fault):
    async with informing(page(5, item("a", 1)), fault(), page(8, item("a", 1)), events()) as (_, _, script):
        await until(lambda: len(script.requests) == 4)
    assert (script.requests[2].query["limit"], script.requests[3].query["resourceVersion"]) == ("1", "7")


async def test_a_throttled_watch_does_not_relist():
    async with informing(page(5), failure(429), page(5), events(("ADDED", item("a", 6)))) as (informer, _, script):
        await until(lambda: len(informer))
    assert [request.query.get("limit") for request in script.requests] == ["250", None, "1", None]


@pytest.mark.parametrize("version", [4, 200], ids=["behind ours", "past ours already"])
async def test_a_server_that_lost_its_data_is_listed_again(version):
    restored = page(version, item("a", 3))
    steps = page(90, item("a", 80), item("b", 81)), events(then=drop), restored, restored
    async with informing(*steps, events(("ADDED", item("c", version + 1)))) as (informer, _, _):
        await until(lambda: informer.get("ns", "c"))
        assert set(informer.values()) == {"a@3", f"c@{version + 1}"}


async def test_a_stalled_watch_is_replaced():
    async with scripted(page(5), events(), page(5), events(("ADDED", item("a", 6))), timeout=0.5) as (client, _):
        informer = Informer(client, CONFIG_MAP, label)
        async with running(ListWatch(client, Query(CONFIG_MAP), informer, watch_seconds=1).run):
            await until(lambda: len(informer))


async def test_waiters_share_one_catch_up_which_fetches_only_what_is_lacking():
    first = page(5, item("same", 1), item("edited", 2), item("deleted", 3))
    now = page(9, item("same", 1), item("edited", 8))
    async with informing(first, events(), now, page(9, item("edited", 8))) as (informer, _, script):
        since = anyio.current_time()
        await anyio.sleep(0.002)
        async with anyio.create_task_group() as tasks:
            for _ in range(10):
                tasks.start_soon(informer.catch_up, since)
        await informer.catch_up(since)
        informer.observe("MODIFIED", item("deleted", 6))
        assert set(informer.values()) == {"same@1", "edited@8"}
    assert "PartialObjectMetadataList" in script.requests[2].headers["Accept"]
    assert [request.query["fieldSelector"] for request in script.requests[3:]] == ["metadata.name=edited"]


async def test_a_catch_up_finds_an_object_that_a_restore_has_brought_back():
    restored = page(200, item("a", 1))
    async with informing(page(5, item("a", 1)), events(), restored, restored) as (informer, _, _):
        informer.observe("DELETED", item("a", 6))
        await informer.catch_up(anyio.current_time())
        assert set(informer.values()) == {"a@1"}


async def test_a_catch_up_that_is_far_behind_lists():
    many = page(99, *(item(f"n{number}", 10 + number) for number in range(MAX_FETCHES + 1)))
    async with informing(page(5), events(), many, many) as (informer, _, _):
        await informer.catch_up(anyio.current_time())
        assert len(informer) == MAX_FETCHES + 1


async def test_a_catch_up_that_cannot_read_raises_and_removes_nothing():
    async with informing(page(5, item("a", 1)), events(), page(9, more="x"), failure(500)) as (informer, _, _):
        with pytest.raises(ApiError):
            await informer.catch_up(anyio.current_time())
        assert len(informer) == 1
