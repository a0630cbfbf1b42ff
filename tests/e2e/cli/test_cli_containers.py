"""`exec`, `attach`, `port-forward`, `cp` and `top`, with the members' own credentials and the real kubectl."""

import http.client
import re
import signal

import pytest

from karmadad.local.binaries import FOLDER_VARIABLE, Binaries
from tests.harness.builders import deployment, manifest
from tests.harness.command_line import as_process, column, karmadad, running, table, write_config
from tests.harness.waiting import eventually


@pytest.fixture(autouse=True)
def matching_kubectl(monkeypatch, tmp_path):
    monkeypatch.setenv(FOLDER_VARIABLE, str(Binaries.locate().directory))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))


@pytest.fixture
def direct(fleet, namespace, tmp_path):
    """The options that reach the pod db-0 on member1 and member2, and the Deployment and Service web on member3."""
    container = {"name": "db", "image": "db", "stdin": True}
    for member in fleet.members:
        member.create_namespace(namespace)
    for member in fleet.members[:2]:
        member.create(manifest("v1", "Pod", "db-0", namespace, spec={"containers": [container]}))
    fleet["member3"].create(deployment("web", namespace))
    ports = [{"name": "http", "port": 80, "targetPort": 8080}]
    fleet["member3"].create(
        manifest("v1", "Service", "web", namespace, spec={"selector": {"app": "web"}, "ports": ports})
    )
    eventually(lambda: all(each.list("v1", "Pod", namespace, fields="status.phase=Running") for each in fleet.members))
    config = write_config(tmp_path, fleet.host, fleet.members)
    config.write_text(re.sub(r"host:\n.*\n", "", config.read_text()))
    yield "-n", namespace, "--config", config, "--timeout", "30s"
    for member in fleet.members[:2]:
        member.delete("v1", "Pod", "db-0", namespace)
    fleet["member3"].delete("apps/v1", "Deployment", "web", namespace)
    fleet["member3"].delete("v1", "Service", "web", namespace)


def test_streams_reach_the_member_that_has_the_pod(direct, tmp_path):
    script = "printenv MEMBER; cat; exit 3"
    result = as_process("exec", "-i", "deploy/web", *direct, "--", "sh", "-c", script, stdin="in\n")
    assert (result.returncode, result.stdout) == (3, "member3\nin\n")
    assert re.match(r"Using pod web-\S+ on member3.\n", result.stderr)

    shared = as_process("exec", "db-0", *direct, "--", "true")
    assert shared.stderr == 'error: member1, member2 each have a pod named "db-0"; name one with -C member1\n'
    assert as_process("attach", "-iq", "db-0", "-C", "member2", *direct, stdin="hello\n").stdout == "hello\n"
    assert "not valid" in as_process("exec", "db-0", "-C", "member2", "-c", "none", *direct, "--", "true").stderr

    (tmp_path / "there").write_text("text")
    assert as_process("cp", tmp_path / "there", "db-0:/tmp", "-C", "member2", *direct).returncode == 0
    assert as_process("cp", "db-0:/tmp/there", tmp_path / "back", "-C", "member2", *direct).returncode == 0
    assert (tmp_path / "back").read_text() == "text"

    with running(tmp_path, "port-forward", "svc/web", ":http", "--address=127.0.0.1", *direct) as (process, stdout, _):
        port = int(eventually(lambda: re.search(r":(\d+) ->", stdout.read_text()))[1])
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("GET", "/")
        assert connection.getresponse().read().endswith(b" on member3, port 8080\n")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def test_top_shows_every_member(fleet, direct, namespace):
    assert "member1: metrics.k8s.io/v1beta1 is not served" in karmadad("top", "pod", *direct, code=1).stderr
    with fleet.serving_metrics():
        fleet.set_load("pod/db-0", namespace, cpu="16", memory="1Gi", cluster="member2")
        pods = karmadad("top", "pods", "--sort-by=cpu", "--sum", *direct).stdout
        assert column(pods, "CLUSTER") == ["member2", "member1", "member3", ""]
        assert column(pods, "CPU(cores)") == ["16000m", "1m", "1m", "16002m"]
        assert table(karmadad("top", "pod", "db-0", "-C", "member2", "--containers", *direct).stdout) == [
            {"POD": "db-0", "NAME": "db", "CLUSTER": "member2", "CPU(cores)": "16000m", "MEMORY(bytes)": "1024Mi"}
        ]
        assert "no member has metrics of a pod" in karmadad("top", "pod", "absent", *direct, code=1).stderr
        busiest = table(karmadad("top", "node", "--sort-by=cpu", *direct[2:]).stdout)[0]
        assert (busiest["CLUSTER"], busiest["CPU(%)"]) == ("member2", "50%")
