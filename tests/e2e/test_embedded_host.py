"""The embedded host, under a real daemon with a real member."""

import http.client
import os
import re
import secrets
import signal
import ssl
import stat
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import orjson
import pytest
import yaml
from cryptography import x509

from karmadad.api import extensions, wellknown
from tests.harness.admission import admission_webhook
from tests.harness.api import ApiFailure, key_of
from tests.harness.bastion import PROGRAMS, Bastion, Systemd, api_for, children, is_alive
from tests.harness.builders import config_map, deployment, manifest, policy
from tests.harness.command_line import as_process, karmadad
from tests.harness.records import BINDING, WORK, fully_applied
from tests.harness.waiting import consistently, eventually

EXAMPLE = Path(__file__).parents[2] / "examples/bastion"
ALERTS = Path(__file__).parents[2] / "config/grafana/alerts.yaml"


@pytest.fixture(scope="module")
def shared_bastion(bare_fleet, tmp_path_factory):
    settings = {"names": ["bastion.example.com"], "backups": {"dir": "backups"}}
    with Bastion(bare_fleet, tmp_path_factory.mktemp("bastion"), **settings) as bastion:
        bastion.configure(leaderElection={"leaseDuration": "3s", "renewDeadline": "1500ms", "retryPeriod": "1s"})
        yield bastion


@pytest.fixture
def bastion(shared_bastion):
    """Running. Each start of its API server is costly, so a test that stops it does all that needs it stopped."""
    return shared_bastion.start()


@pytest.fixture
def member(bare_fleet):
    return bare_fleet["member1"]


def deliver(host, member, template):
    host.create_namespace(template["metadata"]["namespace"])
    host.apply(template)
    host.apply(policy(template))
    return eventually(lambda: member.find(*key_of(template)), timeout=60)


def secret(namespace, value):
    return manifest("v1", "Secret", "password", namespace, stringData={"password": value})


def test_secrets_and_works_are_not_readable_on_disk(bastion, member, namespace):
    host, hidden, plain = bastion.host, secrets.token_hex(16), secrets.token_hex(16)
    host.create_namespace(namespace)
    stored = deliver(host, member, secret(namespace, hidden))["data"]["password"]
    eventually(lambda: stored in str(host.list(*WORK, "karmada-es-member1")))
    host.apply(config_map("plain", namespace, {"key": plain}))

    disk = b"".join(path.read_bytes() for path in (bastion.state / "etcd").rglob("*") if path.is_file())
    assert [text for text in (plain, hidden, stored) if text.encode() in disk] == [plain]


def test_only_the_owner_can_read_its_files(bastion):
    paths = [bastion.state, *bastion.state.rglob("*")]
    assert bastion.state / "logs/etcd.log" in paths
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_strangers_are_refused_by_the_api_server_and_by_etcd(bastion):
    pki, host = bastion.state / "pki", bastion.host
    etcd_port = orjson.loads((bastion.state / "state.json").read_bytes())["etcdPort"]

    def get(port, path, authority, identity=None):
        tls = ssl.create_default_context(cafile=authority / "ca.crt")
        if identity:
            tls.load_cert_chain(f"{identity}.crt", f"{identity}.key")
        with closing(http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=30)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    assert urlsplit(host.url).hostname == "127.0.0.1"
    assert get(urlsplit(host.url).port, "/version", pki) == 401
    assert get(etcd_port, "/version", pki / "etcd", pki / "etcd/client") == 200
    for identity in (None, pki / "admin"):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            get(etcd_port, "/version", pki / "etcd", identity)


def test_rule_18_it_calls_no_service_and_no_webhook(bastion):
    host = bastion.host
    assert "service" not in host.create(extensions.PROBE, dryRun="All")["spec"]
    assert host.get("v1", "Namespace", "kube-system")["metadata"]["annotations"] == {
        wellknown.ADMISSION_WEBHOOKS: "off"
    }
    command = subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", str(bastion.programs()["kube-apiserver"])])
    assert b",MutatingAdmissionWebhook,ValidatingAdmissionWebhook " in command


def test_a_second_daemon_is_locked_out(bastion, tmp_path):
    config = tmp_path / "second.yaml"
    config.write_text(yaml.safe_dump({"host": {"embedded": {"stateDir": str(bastion.state)}}, "listen": ""}))
    result = as_process("run", "--config", config)
    assert (result.returncode, result.stderr) == (1, f"error: {bastion.state} is in use by another karmadad\n")


def test_a_colleague_gets_one_namespace(bastion, member, namespace, tmp_path):
    who = ("--user", "ci", "--namespace", namespace)
    result = bastion.cli("kubeconfig", *who)
    assert result.returncode == 0, result.stderr
    assert "server: https://bastion.example.com:" in result.stdout
    assert "client-key" not in result.stdout
    (tmp_path / "ci").write_text(result.stdout.replace("bastion.example.com", "localhost"))
    ci = api_for(tmp_path / "ci")

    eventually(lambda: ci.kubectl("apply", "-f", EXAMPLE / "web.yaml"))
    eventually(lambda: member.find("apps/v1", "Deployment", "web", namespace), timeout=60)
    binding = eventually(lambda: ci.get(*BINDING, "web-deployment", namespace))

    as_ci = ("--kubeconfig", tmp_path / "ci", "--timeout", "30s")
    eventually(lambda: "of 1" in karmadad("status", *as_ci).stdout)
    shown = karmadad("status", "deploy/web", *as_ci).stdout
    assert "member1" in shown and "ClusterNotFound" not in shown
    explained = karmadad("why", "deploy/web", *as_ci).stdout
    assert "is placed on member1" in explained and "Won" in explained and "ClusterNotFound" not in explained
    assert "may not read: clusters, clusterpropagationpolicies, works" in explained

    elsewhere = {"spec": {"resource": {"kind": "Secret", "namespace": "karmada-system"}}}
    admin_role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    for attempt in (
        lambda: ci.list(*WORK, "karmada-es-member1"),
        lambda: ci.list(*WORK, namespace),
        lambda: ci.list("v1", "Secret", "karmada-system"),
        lambda: ci.list("v1", "ConfigMap", "default"),
        lambda: ci.list("v1", "Namespace"),
        lambda: ci.list(*BINDING),
        lambda: ci.patch(*key_of(binding), elsewhere),
        lambda: ci.patch(*key_of(binding), {"status": {}}, subresource="status"),
        lambda: ci.create(manifest(*BINDING, "mine", namespace, spec=binding["spec"])),
        lambda: ci.delete(*key_of(binding)),
        lambda: ci.create(manifest(*WORK, "mine", "karmada-es-member1", spec={})),
        lambda: ci.create(policy(manifest("v1", "Namespace", "default"))),
        lambda: ci.create(manifest("rbac.authorization.k8s.io/v1", "RoleBinding", "up", namespace, roleRef=admin_role)),
        lambda: ci.patch("v1", "Namespace", namespace, "", {"metadata": {"labels": {"a": "b"}}}),
    ):
        with pytest.raises(ApiFailure) as refusal:
            attempt()
        assert refusal.value.code == 403

    assert bastion.cli("kubeconfig", *who, "--revoke").returncode == 0
    eventually(lambda: ci.endpoint.send("GET", f"/api/v1/namespaces/{namespace}/secrets")[0] in (401, 403))
    assert "ci has no access" in bastion.cli("kubeconfig", *who, "--revoke").stderr


def test_it_backs_itself_up_and_serves_what_its_alerts_use(bastion):
    eventually(lambda: bastion.metric("karmadad_backup_age_seconds") < 3600)
    assert len(list(bastion.state.with_name("backups").iterdir())) == 1  # however often it has been restarted
    eventually(lambda: 0 < bastion.metric("karmadad_etcd_size_bytes") < bastion.metric("karmadad_etcd_quota_bytes"))

    [group] = [
        each for each in yaml.safe_load(ALERTS.read_text())["groups"] if each["name"] == "karmadad-embedded-host"
    ]
    used = {name for rule in group["rules"] for name in re.findall(r"(\w+)\{", rule["expr"])}
    assert used and used <= {sample.name for sample in bastion.metrics()}


def test_the_daemon_keeps_its_lease_while_etcd_stalls(bastion, member, namespace):
    etcd = bastion.programs()["etcd"]
    os.kill(etcd, signal.SIGSTOP)
    try:
        consistently(lambda: bastion.metric("karmadad_leader") == 1, duration=3)
    finally:
        os.kill(etcd, signal.SIGCONT)
    deliver(bastion.host, member, config_map("after", namespace))
    assert "lost the lease" not in bastion.logs()


def test_programs_that_die_are_started_again(bastion, member, namespace):
    before = bastion.programs()
    assert set(before) == PROGRAMS
    for pid in before.values():
        os.kill(pid, signal.SIGKILL)

    eventually(lambda: set(now := bastion.programs()) == PROGRAMS and not set(now.values()) & set(before.values()), 90)
    eventually(lambda: "ok" in bastion.host.kubectl("get", "--raw", "/readyz"), timeout=90)
    deliver(bastion.host, member, config_map("after", namespace))


@pytest.mark.slow
def test_nothing_is_lost_when_the_whole_tree_is_killed_and_a_dry_run_touches_nothing(bastion, member, namespace):
    def files():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in bastion.state.rglob("*")}

    host, web, settings = bastion.host, deployment("web", namespace, replicas=2), config_map("settings", namespace)
    copy = deliver(host, member, web)
    deliver(host, member, settings)
    fully_applied(host, settings)  # Works and statuses are written behind, and a dry run would list them
    running = bastion.cli("run", "--dry-run")
    assert running.returncode == 0, running.stderr
    assert f"ConfigMap {namespace}/settings" not in running.stdout
    written = [host.apply(secret(namespace, "kept")), *(host.apply(config_map(f"c{n}", namespace)) for n in range(20))]

    tree = [bastion.pid, *children(bastion.pid)]
    assert len(tree) > len(PROGRAMS)
    for pid in tree:  # frozen first, so that none can react to another's end
        os.kill(pid, signal.SIGSTOP)
    for pid in reversed(tree):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, tree)) and not bastion.running)

    member.delete(*key_of(settings))
    before = files()
    stopped = bastion.cli("run", "--dry-run")
    assert f"member1: create ConfigMap {namespace}/settings" in stopped.stdout, stopped.stderr
    assert (files(), member.find(*key_of(settings))) == (before, None)

    bastion.start()
    assert [host.get(*key_of(obj)) for obj in written] == written  # with the kubeconfig from before
    host.patch(*key_of(web), {"spec": {"replicas": 5}})
    eventually(lambda: member.get(*key_of(web))["spec"]["replicas"] == 5, timeout=60)
    assert member.get(*key_of(web))["metadata"]["uid"] == copy["metadata"]["uid"]


@pytest.fixture
def reconfigure(bastion):
    """Changes `host.embedded` from the next start until the end of the test."""
    usual = bastion.config["host"]["embedded"]
    yield lambda **settings: bastion.configure(host={"embedded": settings})
    bastion.stop(grace=60)
    bastion.configure(host={"embedded": dict.fromkeys(bastion.config["host"]["embedded"]) | usual})


@pytest.mark.slow
def test_a_restored_host_has_the_data_is_paused_and_renews_its_certificates(
    bastion, reconfigure, member, namespace, tmp_path
):
    def served():
        pem = ssl.get_server_certificate(("127.0.0.1", urlsplit(host.url).port))
        return x509.load_pem_x509_certificate(pem.encode())

    def watched_from(version):
        path = f"/api/v1/namespaces/{namespace}/configmaps?watch=1&timeoutSeconds=1&resourceVersion={version}"
        return [orjson.loads(line) for line in host.endpoint.send("GET", path)[1].splitlines()]

    host, settings = bastion.host, config_map("settings", namespace, {"key": "old"})
    deliver(host, member, settings)
    password = host.apply(secret(namespace, "kept"))
    live, stopped = tmp_path / "live.tar.gz", tmp_path / "stopped.tar.gz"
    assert bastion.cli("backup", live).stderr == ""
    assert stat.S_IMODE(live.stat().st_mode) == 0o600
    later = host.apply(config_map("later", namespace))
    for number in range(100):  # more than a start writes, so that a revision which went back stays behind
        last_seen = host.patch(*key_of(later), {"data": {"key": str(number)}})["metadata"]["resourceVersion"]

    programs = bastion.programs().values()
    assert bastion.stop(grace=60) == 0
    assert not any(map(is_alive, programs))
    assert bastion.cli("backup", stopped).stderr == ""
    assert stopped.stat().st_size > 10_000
    assert "already holds a host" in bastion.cli("restore", live).stderr

    bastion.state.rename(tmp_path / "lost")
    member.delete(*key_of(settings))
    assert bastion.cli("restore", live).stderr == ""
    audit = member.audit()
    # Certificates are renewed at half their life, and the other half is all the time that a slow step may take.
    reconfigure(certificateLifetime="24s", admissionWebhooks=True)
    bastion.start()
    first, programs = served(), bastion.programs()

    system = ("v1", "Namespace", "karmada-system", "")
    assert host.get(*system)["metadata"]["annotations"][wellknown.PAUSED] == "true"
    assert host.get(*key_of(password)) == password
    assert host.find(*key_of(later)) is None
    # A client that resumes its watch is told to list again, or it would keep `later` and miss what follows.
    assert [(event["type"], event["object"]["code"]) for event in watched_from(last_seen)] == [("ERROR", 410)]
    listed = host.request("GET", f"/api/v1/namespaces/{namespace}/configmaps")["metadata"]["resourceVersion"]
    fresh = host.apply(config_map("fresh", namespace))
    assert int(listed) > int(last_seen) and watched_from(listed) == [{"type": "ADDED", "object": fresh}]
    assert [path for path in bastion.state.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    consistently(lambda: audit.writes() == [], duration=2)
    host.patch(*system, {"metadata": {"annotations": {wellknown.PAUSED: None}}})
    eventually(lambda: member.find(*key_of(settings)), timeout=60)
    with admission_webhook(host, namespace, tmp_path / "webhook", lambda _: None):  # waits to be called
        deliver(host, member, config_map("admitted", namespace))

    eventually(lambda: datetime.now(UTC) > first.not_valid_after_utc, timeout=60)
    assert served().not_valid_after_utc > first.not_valid_after_utc
    assert bastion.programs()["kube-apiserver"] == programs["kube-apiserver"]
    os.kill(programs["etcd"], signal.SIGKILL)  # the API server must then show etcd a current certificate
    eventually(lambda: bastion.host.create_namespace(namespace), timeout=60)
    deliver(bastion.host, member, config_map("after", namespace))
    bastion.host.delete("v1", "Namespace", namespace)
    eventually(lambda: not bastion.host.find("v1", "ConfigMap", "after", namespace), timeout=60)


def test_systemd_hears_each_change_of_state(bare_fleet, start_daemon):
    with Systemd(f"@karmadad-test-{secrets.token_hex(8)}") as systemd:
        env = {"NOTIFY_SOCKET": systemd.address, "WATCHDOG_USEC": "2000000"}
        daemon = start_daemon(bare_fleet, wait=False, env=env)
        assert "STATUS=Serving" in systemd.until("READY=1")
        assert daemon.is_ready()
        systemd.until("WATCHDOG=1")

        daemon.config_path.write_text("members: 3")
        daemon.signal(signal.SIGHUP)
        systemd.until("RELOADING=1\nMONOTONIC_USEC=")
        assert any(message.startswith("STATUS=Not reloaded: ") for message in systemd.until("READY=1"))

        daemon.signal(signal.SIGTERM)
        systemd.until("STOPPING=1")
        eventually(lambda: daemon.exit_code == 0)
