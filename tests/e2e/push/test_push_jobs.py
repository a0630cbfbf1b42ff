"""Test Jobs in a push, with a real Job controller: what a changed one is told, and what a failure reports."""

import json
import re
import signal
from xml.etree import ElementTree

import pytest

from tests.harness.api import key_of
from tests.harness.builders import job, manifest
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


def scripted(obj, log, exit_code):
    script = {"sandbox.karmadad.io/log": log, "sandbox.karmadad.io/exit-code": exit_code}
    obj["spec"]["template"]["metadata"]["annotations"] = script
    return obj


def test_a_failure_has_its_log_as_text_though_the_job_is_deleted_at_once(fleet, pusher, namespace, tmp_path):
    last = ["\x1b[2J\x00\x07a\tb\r", "]]></failure>& \ufffe\u202e", "::error::password hunter22", "x" * 5000]
    log = "\n".join([*(f"line {number}" for number in range(100)), *last])
    check = scripted(job("check", namespace, backoffLimit=0, ttlSecondsAfterFinished=0), log, "3")
    secret, report = manifest("v1", "Secret", "key", namespace, stringData={"a": "hunter22"}), tmp_path / "report.xml"
    files = f"{json.dumps(check, ensure_ascii=True)}\n---\n{json.dumps(secret)}"
    done = pusher.cli("push", "-f", "-", "--cluster", "member1", "--wait", "--junit", report, stdin=files)

    error, heading, *lines = done.stderr.splitlines()
    assert done.returncode == 1 and "the Job failed: BackoffLimitExceeded" in error
    assert re.fullmatch(r"  log of Pod check-\w+, container main \(Error, exit code 3\):", heading)
    assert lines[0] == "  | line 54" and lines[46:51] == [
        r"  | \x1b[2J\x00\x07a b",
        "  | ]]></failure>& \ufffe\\u202e",
        "  | ::error::password ***",
        f"  | {'x' * 997}...",
        "  events of Job check:",
    ]
    assert any(line.startswith("  | Normal SuccessfulCreate: ") for line in lines)
    in_report = ElementTree.parse(report).find(".//failure").text.splitlines()[2:]
    assert in_report == [line[2:].replace("\ufffe", "\ufffd") for line in lines]
    eventually(lambda: fleet["member1"].find(*key_of(check)) is None)


@pytest.mark.parametrize("watch", [[], ["--watch"]], ids=["once", "watch"])
def test_sigterm_still_writes_the_report(fleet, pusher, namespace, tmp_path, watch):
    endless, report = scripted(job("check", namespace), "", "never"), tmp_path / "report.xml"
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
