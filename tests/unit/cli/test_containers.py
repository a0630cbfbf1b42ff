"""Which pod `exec` and its like choose, and what they tell kubectl."""

import json
from dataclasses import replace

import pytest

from karmadad.kube.access import Access, Login, Tls
from karmadad.kube.credentials import KubeconfigDataCredentials
from karmadad.kube.errors import CredentialsError
from karmadad.local import kubectl
from tests.harness.builders import manifest
from tests.harness.command_line import karmadad, write_config


@pytest.fixture
def run(fleet, namespace, tmp_path, monkeypatch):
    """Runs a command, and gives the member and the arguments that kubectl got, or else the error."""
    config, calls = write_config(tmp_path, fleet.host, fleet.members), []
    config.write_text(config.read_text()[config.read_text().index("members:") :])
    monkeypatch.setattr(kubectl, "become_kubectl", lambda access, arguments: calls.append((access.server, arguments)))
    for member in fleet.members:
        member.create_namespace(namespace)

    def run(verb, *args, code=0):
        result = karmadad(verb, "--config", config, "-n", namespace, *args, code=code)
        if code:
            return result.stderr
        server, arguments = calls.pop()
        assert arguments[:2] == [verb, f"--namespace={namespace}"]
        return next(member.name for member in fleet.members if member.name in server), arguments[2:]

    return run


def add_pod(member, name, namespace, phase="Running"):
    pod = manifest(
        "v1", "Pod", name, namespace, labels={"app": "db"}, spec={"containers": [{"name": "a", "image": "a"}]}
    )
    member.create(pod)
    member.patch("v1", "Pod", name, namespace, {"status": {"phase": phase}}, subresource="status")


def test_a_services_running_pod_is_taken_and_its_ports_are_translated(fleet, run, namespace):
    spec = {"selector": {"app": "db"}, "ports": [{"name": "sql", "port": 80, "targetPort": "inner"}]}
    for member, phase in zip(fleet.members, ("Failed", "Running"), strict=False):
        add_pod(member, "db-0", namespace, phase)
        member.create(manifest("v1", "Service", "db", namespace, spec=spec))

    forwarded = ["--address=localhost", "pod/db-0", "80:inner", ":inner", "9:inner"]
    assert run("port-forward", "service/db", "sql", ":80", "9:80") == ("member2", forwarded)
    assert "has no TCP port 81" in run("port-forward", "service/db", "81", code=1)
    assert run("cp", "-C", "member1", "--", "-file", "db-0:/a:b") == ("member1", ["--", "-file", "db-0:/a:b"])


def test_a_name_that_a_silent_member_may_share_needs_the_member(fleet, run, namespace):
    add_pod(fleet["member1"], "db-0", namespace)
    with fleet["member2"].stopped():
        assert "name one with -C member1 (member2: " in run("exec", "db-0", "--", "true", code=1)
        assert run("exec", "db-0", "-C", "member1", "--", "ls", "-l") == ("member1", ["pod/db-0", "--", "ls", "-l"])
        assert run("exec", "db-1", "--", "true", code=1).startswith("error: member2: ")


@pytest.mark.parametrize(
    "arguments", ["cp a b", "cp a:b c:d", "cp a:  b", "cp a/b/c:d e", "port-forward a 1:2:3", "exec a"]
)
def test_misuse_is_refused(arguments):
    karmadad(*arguments.split(), code=2)


def test_kubectl_is_given_the_whole_login():
    impersonation = (("Impersonate-User", "a"), ("Impersonate-Group", "b"), ("Impersonate-Extra-c%2Fd", "e"))
    login = Login(
        "https://member.invalid/prefix",
        Tls(insecure=True),
        server_name="other",
        token="secret",
        impersonation=impersonation,
        proxy_url="socks5://proxy.invalid:1080",
    )
    kubeconfig = json.dumps(kubectl.kubeconfig_for(Access(login, "test"))).encode()
    assert KubeconfigDataCredentials(kubeconfig)._load().login == login
    with pytest.raises(CredentialsError, match="extra headers"):
        kubectl.kubeconfig_for(Access(replace(login, proxy_headers=(("A", "b"),)), "test"))
