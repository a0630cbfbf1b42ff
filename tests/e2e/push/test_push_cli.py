"""`karmadad push` and `karmadad plan` as pipelines run them."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

from karmadad.local.binaries import Binaries
from karmadad.pusher.results import PushError
from karmadad.pusher.sources import Kustomization, read_files
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, job
from tests.harness.command_line import environment, running
from tests.harness.pushing import CHECKOUT, Pusher
from tests.harness.rivals import insisting
from tests.harness.waiting import eventually


@pytest.fixture
def pusher(fleet, namespace, tmp_path):
    return Pusher(fleet, namespace, tmp_path, ["member1", "member2"])


def test_the_example_script_deploys_tests_and_cleans_up(fleet, pusher, namespace, tmp_path):
    launcher, report = tmp_path / "karmadad", tmp_path / "report.xml"
    launcher.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m karmadad "$@"\n')
    launcher.chmod(0o755)
    env = environment(PATH=f"{tmp_path}:{os.environ['PATH']}", REPORT=str(report))
    script = [CHECKOUT / "examples/ci/deploy.sh", pusher.config_path, namespace]
    done = subprocess.run(script, capture_output=True, text=True, env=env)

    assert (done.returncode, done.stderr) == (0, "")
    assert (
        f"Deployment {namespace}/web\n  member1   create      1 replica\n  member2   create      2 replicas"
        in done.stdout
    )
    assert f"push {namespace}: 10 healthy" in done.stdout and f"push {namespace}: 10 removed" in done.stdout
    suite = ElementTree.parse(report).find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["10", "0", "0"]
    assert fleet.replicas("web", namespace) == pusher.inventories() == {}


def test_a_failure_names_the_object_the_member_and_the_reason(pusher, namespace, tmp_path):
    failing, report = job("migrate", namespace, image="broken", backoffLimit=0), tmp_path / "report.xml"
    options = "-f", "-", "--cluster", "member2", "--wait", "--junit", report
    done = pusher.cli("push", *options, "-o", "json", stdin=json.dumps(failing))
    (error,) = json.loads(done.stdout)["errors"]
    assert error.startswith(f"Job {namespace}/migrate on member2: the Job failed: BackoffLimitExceeded")
    assert done.returncode == 1 and done.stderr.startswith(f"error: {error}\n  log of Pod migrate-")
    (case,) = ElementTree.parse(report).findall(".//failure/..")
    assert case.attrib == {"classname": "member2", "name": f"Job {namespace}/migrate"}

    def times_out():
        done = pusher.cli("push", *options, "--timeout", "2s", stdin=json.dumps(deployment("web", "", image="broken")))
        assert done.returncode == 1
        reason = "timed out after 2s: CrashLoopBackOff, 0/1 ready"
        return f"Deployment {namespace}/web on member2: {reason}\n  log of Pod web-" in done.stderr

    eventually(times_out, timeout=90)
    assert "crashed on member2" in ElementTree.parse(report).find(".//failure").text
    done = pusher.cli("push", *options, stdin="kind: [")
    assert done.returncode == 1 and done.stderr.startswith("error: <stdin>:1: invalid YAML")
    assert ElementTree.parse(report).find("testsuite").get("errors") == "1"


def test_a_watch_follows_files_repairs_drift_and_cleans_up(fleet, pusher, namespace, tmp_path):
    folder, member = tmp_path / "manifests", fleet["member1"]
    folder.mkdir()
    member.create_namespace(namespace)
    first, second = config_map("first", namespace), config_map("second", namespace)
    (folder / "first.yaml").write_text(yaml.safe_dump(first))
    arguments = pusher.arguments("push", "-f", folder, "--cluster", "member1", "--watch", "--prune", "--delete")

    with running(tmp_path, *arguments) as (process, stdout, stderr):
        eventually(lambda: member.find(*key_of(first)), timeout=90)
        (folder / "second.yaml").write_text("data: {")
        eventually(lambda: "second.yaml:1: invalid YAML" in stderr.read_text())
        member.patch(*key_of(first), {"data": {"key": "drifted"}})
        eventually(lambda: member.get(*key_of(first))["data"] == first["data"])
        with insisting(lambda: member.patch(*key_of(first), {"data": {"key": "mine"}}, fieldManager="rival")):
            eventually(lambda: "rival keeps rewriting data.key" in stdout.read_text())

        (folder / "second.yaml").write_text(yaml.safe_dump(second))
        (folder / "first.yaml").unlink()
        eventually(lambda: member.find(*key_of(second)) and not member.find(*key_of(first)))
        eventually(lambda: "1 removed" in stdout.read_text())
        process.send_signal(signal.SIGTERM)
        assert process.wait(90) == 0, stderr.read_text()
    assert member.find(*key_of(second)) is None
    assert pusher.inventories() == {}


@pytest.mark.parametrize(
    ("kustomization", "file", "cause"),
    [
        ("secretGenerator: [{name: s, literals: [pin=hunter2, hunter2]}]", b"", "expected key=value"),
        ("secretGenerator: [{name: s, envs: [file]}]", b"PIN=hunter2\xff", "line *** has invalid utf8"),
        ("patches: [{patch: 'stringData: {pin: hunter2}'}]", b"", "unable to parse SM or JSON patch"),
        ("resources: [file]", b"{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {1: hunter2}}", "json: "),
    ],
)
def test_rule_13_an_error_of_kustomize_quotes_no_secret(tmp_path, monkeypatch, kustomization, file, cause):
    monkeypatch.setenv("PATH", str(Binaries.locate().directory))
    (tmp_path / "kustomization.yaml").write_text(kustomization)
    (tmp_path / "file").write_bytes(file)
    with pytest.raises(PushError) as caught:
        read_files([Kustomization(tmp_path)])
    assert cause in str(caught.value) and "hunter2" not in str(caught.value)
