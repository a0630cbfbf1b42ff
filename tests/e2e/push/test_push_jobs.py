"""Test Jobs in a push, with a real Job controller: what a changed one is told, and what a signal leaves."""

import json
import signal
from xml.etree import ElementTree

import pytest

from tests.harness.api import key_of
from tests.harness.builders import job
from tests.harness.command_line import running
from tests.harness.pushing import Pusher, by_member
from tests.harness.waiting import eventually

ONE = {"clusters": ["member1"]}


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    pusher = Pusher(fleet, namespace, tmp_path, ["member1"])
    yield pusher
    pusher.push(delete=True)


def test_rule_10_a_changed_job_is_told_how_to_run_again(fleet, pusher, namespace):
    pusher.push(job("check", namespace, image="shop:1"), **ONE)
    changed = job("check", namespace, image="shop:2")
    assert pusher.refusal(changed, **ONE).endswith(
        "it has changed (spec.template.spec.containers[name=main].image), and a Job runs only once; "
        "to run it again, pass --rerun on-change or annotate it with karmadad.io/rerun: on-change"
    )
    result = pusher.push(changed, rerun="on-change", wait=True, **ONE)
    assert by_member(result, "Job", "verdict") == {"member1": "passed"}
    pods = fleet["member1"].list("v1", "Pod", namespace)
    assert [pod["spec"]["containers"][0]["image"] for pod in pods] == ["shop:2"]


@pytest.mark.parametrize("watch", [[], ["--watch"]], ids=["once", "watch"])
def test_sigterm_still_writes_the_report(fleet, pusher, namespace, tmp_path, watch):
    endless, report = job("check", namespace), tmp_path / "report.xml"
    endless["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "example.com/hold"}]
    (source := tmp_path / "job.json").write_text(json.dumps(endless))
    arguments = pusher.arguments("push", "-f", source, "--cluster", "member1", "--wait", "--junit", report, *watch)
    with running(tmp_path, *arguments) as (process, stdout, stderr):
        eventually(lambda: "not complete" in stdout.read_text(), timeout=90)
        process.send_signal(signal.SIGTERM)
        assert process.wait(90) == 128 + signal.SIGTERM, stderr.read_text()
    assert {case.get("name"): [each.tag for each in case] for case in ElementTree.parse(report).iter("testcase")} == {
        f"Namespace {namespace}": [],
        f"Job {namespace}/check": ["skipped"],
        "stopped by SIGTERM; push again to finish": ["error"],
    }
    assert fleet["member1"].find(*key_of(endless))
