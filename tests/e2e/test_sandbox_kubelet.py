"""The sandbox's kubelet serves the real kubectl through a member's real API server."""

import http.client
import re
import ssl

import pytest

from karmadad.local.sandbox.layout import Layout
from karmadad.util.quantity import parse
from tests.harness.builders import deployment, job, manifest
from tests.harness.waiting import eventually

LOG = "sandbox.karmadad.io/log"


@pytest.fixture
def member(fleet, namespace):
    """member2, with the running pod `talker`."""
    member = fleet["member2"]
    member.create_namespace(namespace)
    pod = manifest("v1", "Pod", "talker", namespace, spec={"containers": [{"name": "a", "image": "a", "stdin": True}]})
    pod["metadata"]["annotations"] = {LOG: "one\n$(POD) on $(MEMBER)\n"}
    member.create(pod)
    eventually(lambda: member.get("v1", "Pod", "talker", namespace)["status"]["phase"] == "Running")
    yield member
    member.delete("v1", "Pod", "talker", namespace)


def test_logs_are_followed_until_the_pod_is_gone(member, namespace):
    path = f"/api/v1/namespaces/{namespace}/pods/talker/log"
    assert re.fullmatch(r"\S+Z talker on member2\n", member.request("GET", path, tailLines=1, timestamps="true"))
    assert member.request("GET", path, limitBytes=2) == "on"
    assert "not found" in member.kubectl("logs", "-n", namespace, "talker", "--previous", check=False).stderr

    with member.kubectl_running("logs", "-n", namespace, "talker", "--follow", "--tail=1") as logs:
        assert logs.stdout.readline() == "talker on member2\n"
        annotations = {LOG: "three", "sandbox.karmadad.io/previous-log": "earlier"}
        member.patch("v1", "Pod", "talker", namespace, {"metadata": {"annotations": annotations}})
        assert logs.stdout.readline() == "three\n"
        assert member.request("GET", path, previous="true") == "earlier\n"
        member.delete("v1", "Pod", "talker", namespace)
        assert (logs.wait(30), logs.stdout.read()) == (0, "")


def test_exec_attach_cp_and_port_forward(member, namespace, tmp_path, monkeypatch):
    def kubectl(*args, **more):
        return member.kubectl("-n", namespace, *args, **more)

    script = "printenv MEMBER; cat; echo oh >&2; exit 3"
    for websockets in ("false", "true"):
        monkeypatch.setenv("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
        result = kubectl("exec", "-i", "talker", "--", "sh", "-c", script, stdin="in\n", check=False)
        assert (result.returncode, result.stdout, result.stderr[:3]) == (3, "member2\nin\n", "oh\n")
    assert kubectl("attach", "-iq", "talker", stdin="hello\n") == "hello\n"

    (tmp_path / "there").write_bytes(content := bytes(range(256)) * 8000)
    kubectl("cp", tmp_path / "there", "talker:/tmp")
    kubectl("cp", "talker:/tmp/there", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content

    with member.kubectl_running("port-forward", "-n", namespace, "--address=127.0.0.1", "talker", ":80") as forward:
        port = int(re.search(r":(\d+) ", forward.stdout.readline())[1])
        for _ in range(2):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
            connection.request("GET", "/")
            assert connection.getresponse().read() == b"talker on member2, port 80\n"


def test_the_kubelet_serves_only_its_api_server(fleet):
    state = Layout(fleet.host.kubeconfig.parent).state

    def status(client):
        tls = ssl.create_default_context(cafile=state / "member1/kubelet/ca.crt")
        if client:
            tls.load_cert_chain(state / f"{client}.crt", state / f"{client}.key")
        port = fleet["member1"].cluster.kubelet_port
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)
        connection.request("GET", "/apis/metrics.k8s.io/v1beta1")
        return connection.getresponse().status

    assert status("member1/kubelet/apiserver") == 200
    for stranger in ("", "member1/admin", "member2/kubelet/apiserver"):
        with pytest.raises(OSError):
            status(stranger)


def test_a_jobs_pod_ends_as_its_annotation_says(member, namespace):
    failing = job("failing", namespace, backoffLimit=0)
    failing["spec"]["template"].setdefault("metadata", {})["annotations"] = {"sandbox.karmadad.io/exit-code": "42"}
    member.create(failing)
    [pod] = eventually(lambda: member.list("v1", "Pod", namespace, fields="status.phase=Failed"))
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 42
    assert "started on member2" in member.kubectl("logs", "-n", namespace, "job/failing", "--follow")
    member.delete("batch/v1", "Job", "failing", namespace)


def test_members_share_the_load_that_is_set(fleet, namespace):
    def cpu(member):
        samples = member.list("metrics.k8s.io/v1beta1", "PodMetrics", namespace, labels="app=web")
        return [sample["containers"][0]["usage"]["cpu"] for sample in samples]

    def values(member, path):
        return [item["value"] for item in member.request("GET", f"/apis/{path.format(namespace)}")["items"]]

    first, second = fleet.members[:2]
    for member, replicas in ((first, 1), (second, 2)):
        member.create_namespace(namespace)
        member.create(deployment("web", namespace, replicas))
    with fleet.serving_metrics():
        fleet.set_load("deploy/web", namespace, cpu="1500m", requests="90")
        fleet.set_load("service/web", namespace, hits="2k")
        fleet.set_load("", namespace, queue="40")
        eventually(lambda: (cpu(first), cpu(second)) == (["500m"], ["500m", "500m"]))
        assert sum(parse(node["usage"]["cpu"]) for node in second.list("metrics.k8s.io/v1beta1", "NodeMetrics")) >= 1
        assert values(second, "custom.metrics.k8s.io/v1beta2/namespaces/{}/pods/*/requests") == ["30", "30"]
        assert values(first, "custom.metrics.k8s.io/v1beta2/namespaces/{}/services/web/hits") == ["2k"]
        assert values(first, "external.metrics.k8s.io/v1beta1/namespaces/{}/queue") == ["40"]
        assert first.kubectl("api-resources", check=False).stderr == ""
    pods = [pod for member in (first, second) for pod in member.list("v1", "Pod", namespace)]
    assert sorted(pod["status"]["podIP"][:6] for pod in pods) == ["240.1.", "240.2.", "240.2."]
    for member in (first, second):
        member.delete("apps/v1", "Deployment", "web", namespace)
