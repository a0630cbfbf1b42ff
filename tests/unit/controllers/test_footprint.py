"""What the daemon keeps in memory, and what it leaves for the garbage collector."""

import gc
import sys

import pytest

from karmadad.api.objects import Ref
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.caches.works import Works
from karmadad.controllers.scheduling.scheduler import Scheduler
from karmadad.controllers.tracker import CopyTracker
from karmadad.runtime import sweep
from tests.harness.builders import deployment, manifest, policy


@pytest.fixture
def templates(memory):
    memory.add_members(1)
    memory.install()
    memory.host.create_namespace("shop")
    templates = [deployment(name, "shop") for name in "abc"]
    for template in templates:
        memory.host.create(template)
        memory.host.create(policy(template))
    return templates


def test_a_backlog_of_several_slices_is_delivered_and_each_work_is_held_once(memory, templates, monkeypatch):
    monkeypatch.setattr(sweep, "SLICE", 1)
    get = memory.start_daemon()._manager.get
    memory.advance(5)

    stored = [work for work in get(Works).informer.values() if not work.metadata.name.startswith("shop-")]
    assert len(stored) == len(templates) == len(memory.members[0].list("apps/v1", "Deployment", "shop"))
    for work in stored:
        tracker, name = get(CopyTracker), work.metadata.name
        sent = tracker.works(tracker.owner("member1", name))["member1"]
        assert work.spec is sent.spec
        assert work.metadata.annotations is sent.metadata.annotations
        assert work.status is tracker.work_status("member1", name)


def test_an_idle_daemon_drops_its_assumptions_and_leaves_no_reference_cycles(memory, templates):
    daemon = memory.start_daemon(scheduler={"assumeFor": "1m"}, timers={"resync": "2m"})
    expiries = daemon._manager.get(Scheduler)._estimates._expiries
    assert expiries
    memory.advance(5)
    gc.collect()
    memory.advance(250)  # every watch ends, and every cache is listed again

    assert (expiries, gc.collect()) == ([], 0)


def test_rule_13_no_cache_holds_on_to_a_deleted_secret(memory, templates):
    secret = manifest("v1", "Secret", "token", "shop", data={"token": "aHVudGVyMg=="})
    memory.host.create(secret)
    memory.host.create(policy(secret))
    first = memory.start_daemon()
    memory.advance(5)
    memory.stop(first)
    get = memory.start_daemon()._manager.get  # so that its Work is the last of a list
    memory.advance(5)
    work = next(each for each in get(Works).informer.values() if each.metadata.name.startswith("token-"))
    contents = {"template": get(Templates).get(Ref.of(secret))["data"], "Work": work.spec.workload.manifests[0]}
    del work

    memory.host.delete("v1", "Secret", "token", "shop")
    memory.advance(5)

    contents["nobody's"] = object()
    references = {name: sys.getrefcount(contents[name]) for name in contents}
    assert references == dict.fromkeys(contents, references["nobody's"])
