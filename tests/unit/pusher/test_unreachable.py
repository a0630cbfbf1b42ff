"""`allow_unreachable`, in memory."""

import json

import anyio
import pytest

from karmadad.pusher.options import Options
from karmadad.pusher.watching import PushWatcher
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, job, policy
from tests.harness.pushing import Pusher, by_member, hook

BOTH = {"clusters": ["member1", "member2"]}
ALLOWED = {"allow_unreachable": 1, **BOTH}


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path, ["member1", "member2"])


def test_a_dead_member_keeps_its_share_and_is_caught_up_with_what_was_pruned(fleet, pusher, namespace):
    def web(replicas):
        return (obj := deployment("web", namespace, replicas)), policy(obj, weights={"member1": 1, "member2": 1})

    pruned, dropped, once = config_map("pruned", namespace), config_map("dropped", namespace), job("once", namespace)
    once["metadata"]["annotations"] = {"karmadad.io/wait": "false"}
    pusher.push(*web(2), pruned, dropped, **BOTH)

    with fleet["member2"].stopped():
        assert pusher.refusal(*web(4), **BOTH).startswith("member2: not ready")
        result = pusher.push(*web(4), dropped, once, prune=True, wait=True, **ALLOWED)
    assert result.unreachable == ("member2",) and "member2 is unreachable" in result.warnings[0]
    assert by_member(result, "Deployment", "verdict") == {"member1": "passed", "member2": "skipped"}
    assert fleet.replicas("web", namespace) == {"member1": 2, "member2": 1}

    assert by_member(pusher.push(*web(4), once, **BOTH), "Job") == {"member1": "unchanged", "member2": "create"}
    assert fleet.replicas("web", namespace) == {"member1": 2, "member2": 2}
    assert (len(fleet.copies(*key_of(pruned))), len(fleet.copies(*key_of(dropped)))) == (0, 2)
    audit = fleet.audit()
    pusher.push(*web(4), once, **BOTH)
    assert pusher.writes(audit) == []


def test_a_deletion_that_a_member_missed_is_remembered_until_it_is_done(fleet, pusher, namespace):
    old, new = config_map("old", namespace), config_map("new", namespace)
    pusher.push(old, **BOTH)
    with fleet["member2"].stopped():
        assert "--delete again" in pusher.push(delete=True, **ALLOWED).warnings[0]
    assert list(fleet.copies(*key_of(old))) == ["member2"]

    pusher.push(new, clusters=["member1"])

    assert fleet.copies(*key_of(old)) == {}
    pusher.push(delete=True)
    assert pusher.inventories() == {}


def test_rule_04_a_copy_stays_while_its_replacement_is_on_a_dead_member(fleet, pusher, namespace):
    web = deployment("web", namespace)
    pusher.push(web, clusters=["member1"])
    with fleet["member2"].stopped():
        result = pusher.push(web, clusters=["member2"], allow_unreachable=1)
    assert by_member(result, "Deployment", "state") == {"member1": "kept", "member2": "skipped"}

    pusher.push(web, clusters=["member2"])
    assert list(fleet.copies(*key_of(web))) == ["member2"]


def test_what_cannot_go_on_without_the_dead_member_is_refused(fleet, pusher, namespace):
    once, web = job("once", namespace), deployment("web", namespace)
    pusher.push(once, clusters=["member2"])
    anywhere = policy(once, placement={"spreadConstraints": [{"minGroups": 1, "maxGroups": 1}]})
    staged = policy(web, rollout={"stages": [{"name": "canary", "clusters": {"clusterNames": ["member2"]}}]})
    migration, first = hook(job("migrate", namespace), "pre-install"), job("first", namespace)
    first["metadata"]["annotations"] = {"karmadad.io/order": "-1"}

    with fleet["member2"].stopped():
        files = once, anywhere, web, staged, migration, first, policy(migration, first, clusters=["member2"])
        problems = pusher.refusal(*files, **ALLOWED)
        with fleet["member1"].stopped():
            assert pusher.refusal(web, allow_unreachable=2, **BOTH).count("not ready") == 2

    assert "once: it may have run on member2" in problems
    assert "web: no member of stage canary is reachable" in problems
    assert problems.count("it runs only on member2") == 2


def test_another_cluster_at_the_address_is_no_outage(fleet, pusher, namespace):
    pusher.configure(member2={"kubeconfig": str(fleet["member1"].daemon_kubeconfig)})
    assert "the same cluster as" in pusher.refusal(config_map("settings", namespace), **ALLOWED)


def test_a_watch_catches_a_member_up_when_it_returns(fleet, pusher, namespace, tmp_path):
    settings, file, results = config_map("settings", namespace), tmp_path / "settings.json", []
    file.write_text(json.dumps(settings))
    watcher = PushWatcher([file], Options(**ALLOWED), False, 60, None, results.append)

    async def scenario():
        async with anyio.create_task_group() as tasks:
            with fleet["member2"].stopped():
                tasks.start_soon(watcher.run, pusher.config(), namespace)
                await anyio.sleep(15)
            await anyio.sleep(30)
            tasks.cancel_scope.cancel()

    anyio.run(scenario)

    assert [each.unreachable for each in results] == [("member2",), ()]
    assert len(fleet.copies(*key_of(settings))) == 2


@pytest.mark.parametrize("members", [["member1", "member2"], ["member1", "member2", "member3"]])
def test_rule_01_a_prune_that_is_heard_of_late_spares_what_was_pushed_since(fleet, namespace, tmp_path, members):
    pusher, options = Pusher(fleet, namespace, tmp_path, members), {"allow_unreachable": 1, "clusters": members}
    kept, pruned, later = (config_map(name, namespace) for name in ("kept", "pruned", "later"))
    pusher.push(kept, pruned, **options)
    with fleet["member2"].stopped():
        pusher.push(kept, prune=True, **options)
    with fleet["member1"].stopped():
        pusher.push(kept, later, **options)

    pusher.push(kept, **options)

    assert (list(fleet.copies(*key_of(pruned))), list(fleet.copies(*key_of(later)))) == ([], members[1:])
    with fleet["member2"].stopped():
        pusher.push(kept, prune=True, **options)
    pusher.push(kept, **options)
    assert fleet.copies(*key_of(later)) == {}


@pytest.mark.parametrize("rerun", ["never", "on-change"])
def test_rule_10_a_job_that_only_a_dead_member_knows_of_is_not_run_elsewhere(fleet, pusher, namespace, rerun):
    once = job("once", namespace)
    pusher.push(once, clusters=["member2"], rerun=rerun)
    anywhere = policy(once, placement={"spreadConstraints": [{"minGroups": 1, "maxGroups": 1}]})
    with fleet["member2"].stopped():
        assert "it may have run on member2" in pusher.refusal(once, anywhere, rerun=rerun, **ALLOWED)
