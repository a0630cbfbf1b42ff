"""Helm's hooks in a push, as real Jobs and Pods: what a failure or a timeout leaves."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import config_map, job, manifest, pod_template, policy
from tests.harness.pushing import Pusher, by_member, hook
from tests.harness.waiting import eventually


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path, ["member1", "member2"])


def test_a_failed_migration_stops_the_upgrade_and_runs_again_on_its_one_member(fleet, pusher, namespace):
    def release(version, image, delete_policy=None):
        migration = hook(
            job("migrate", namespace, image=image, backoffLimit=0), "pre-install,pre-upgrade", delete_policy
        )
        return (
            config_map("settings", namespace, {"version": version}),
            migration,
            policy(migration, clusters=["member2"]),
        )

    def versions():
        return {copy["data"]["version"] for copy in fleet.copies("v1", "ConfigMap", "settings", namespace).values()}

    def runs():
        return {
            name: copy["metadata"]["uid"]
            for name, copy in fleet.copies("batch/v1", "Job", "migrate", namespace).items()
        }

    both = {"clusters": ["member1", "member2"]}
    pusher.push(*release("1", "shop:1"), **both)
    first = runs()
    assert list(first) == ["member2"]

    failed = pusher.push(*release("2", "broken"), **both, ok=False)
    assert f"Job {namespace}/migrate on member2: the Job failed" in failed.errors[0]
    assert versions() == {"1"} and runs() != first
    assert "hook-delete-policy keeps it" in pusher.refusal(*release("2", "shop:2", "hook-succeeded"), **both)

    pusher.push(*release("2", "shop:2"), **both)
    assert versions() == {"2"}
    last = runs()
    assert by_member(pusher.push(*release("2", "shop:2"), **both), "Job") == {"member2": "skip"}
    assert runs() == last


def test_a_hook_that_outlasts_its_push_is_waited_for_and_a_failed_test_is_cleaned_up(fleet, pusher, namespace):
    member, here = fleet["member1"], {"clusters": ["member1"]}
    migration = hook(job("migrate", namespace), "pre-install")
    migration["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "example.com/hold"}]
    spec = pod_template("check", "broken", restartPolicy="Never")["spec"]
    check = hook(manifest("v1", "Pod", "check", namespace, spec=spec), "test", "hook-failed")

    def held_pods():
        assert "timed out" in pusher.push(migration, check, **here, timeout=1, ok=False).errors[0]
        return member.list("v1", "Pod", namespace)

    (pod,) = eventually(held_pods)
    uid = member.get(*key_of(migration))["metadata"]["uid"]
    member.patch(*key_of(pod), {"spec": {"schedulingGates": None}})
    failed = pusher.push(migration, check, **here, hooks=["test"], ok=False)
    assert failed.errors == (f"Pod {namespace}/check on member1: the Pod failed",)
    assert "| main of check started on member1" in by_member(failed, "Pod", "details")["member1"]
    assert member.get(*key_of(migration))["metadata"]["uid"] == uid
    assert member.find(*key_of(check)) is None
