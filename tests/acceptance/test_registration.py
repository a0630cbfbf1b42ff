"""Registration from a token to an unjoin, on an ordinary host with the least rights and on an embedded one."""

import base64
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.harness.agents import Registration
from tests.harness.api import ApiFailure, key_of
from tests.harness.bastion import Bastion, api_for
from tests.harness.builders import config_map, manifest, policy
from tests.harness.command_line import as_process, table
from tests.harness.fleet import Fleet, started_fleet
from tests.harness.gateway import gateway_settings
from tests.harness.records import CLUSTER, WORK
from tests.harness.waiting import eventually

MANIFESTS = Path(__file__).parents[2] / "config/kubernetes"
ROLE = "rbac.authorization.k8s.io/v1", "ClusterRole", "karmadad:agent:edge"
ACCOUNT = "v1", "ServiceAccount", "karmadad-agent-edge", "karmada-cluster"


def code_of(call):
    try:
        call()
    except ApiFailure as failure:
        return failure.code
    return 200


def is_refused(api):
    return code_of(lambda: api.list(*CLUSTER)) == 401


def deliver(host, member, namespace):
    settings = config_map("settings", namespace)
    host.create_namespace(namespace)
    host.apply(settings)
    host.apply(policy(settings))
    eventually(lambda: member.find(*key_of(settings)), 60)


@pytest.fixture
def edge(fleet, start_daemon, tmp_path):
    """A new host whose daemon has the shipped rights, but for those to register."""
    with started_fleet(tmp_path / "host", []) as new:
        host = new.host
        host.kubectl("apply", "--server-side", "-k", MANIFESTS)
        host.kubectl("apply", "--server-side", "-f", MANIFESTS / "gateway-rbac.yaml")
        kubeconfig = yaml.safe_load(host.kubeconfig.read_text())
        kubeconfig["users"][0]["user"] = {"token": host.kubectl("create", "token", "karmadad", "-n", "karmada-system")}
        (tmp_path / "daemon.kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        settings = {"host": {"kubeconfig": tmp_path / "daemon.kubeconfig"}, "gateway": gateway_settings(new)}
        daemon = start_daemon(Fleet(host, []), fleet="registered", **settings)
        yield Registration(daemon, host, "edge", fleet["member3"], tmp_path / "agent")
        daemon.stop()


def test_a_token_registers_one_member_once_with_the_least_rights(fleet, edge, start_daemon, namespace, tmp_path):
    host, command = edge.admin, edge.new_command("--description", "the shop")
    token = command[command.index("--token") + 1]
    [secret] = host.list("v1", "Secret", "karmada-system")
    assert token[7:] not in str(secret) + str([base64.b64decode(each) for each in secret["data"].values()])

    def states():
        return [(row["CLUSTER"], row["STATE"]) for row in table(edge.cli("token", "list").stdout)]

    other_pin = [each if not each.startswith("sha256:") else f"sha256:{'0' * 64}" for each in command]
    assert "does not have the given hash, so the token was not sent" in edge.register(other_pin, code=1).stderr
    for flags, cause in (
        (("--token", f"{token[:7]}{'a' * 26}"), "the token is not known"),
        (("--cluster-name", "other"), "is for the member edge"),
        (("--cluster-kubeconfig", host.kubeconfig), "the host itself"),
        (("--cluster-kubeconfig", tmp_path / "missing"), "the member cannot be reached"),
        (("--allow", "log"), 'did you mean "logs"'),
    ):
        assert cause in edge.register(command, *flags, code=1).stderr
    assert states() == [("edge", "Unused")]
    assert "apply registration-rbac.yaml" in edge.register(command, code=1).stderr
    host.kubectl("apply", "-f", MANIFESTS / "registration-rbac.yaml")

    assert "cluster/edge registered" in edge.register(command, "--allow", "read", "--valid-for", "10m").stdout
    assert "has been used" in edge.register(command, "--dir", tmp_path / "thief", code=1).stderr
    assert states() == [("edge", "Used")]
    assert {each.stat().st_mode & 0o077 for each in (edge.directory, *edge.directory.iterdir())} == {0}
    first = edge.as_agent()
    check_rights(host, first)

    # With another lifetime in its config, the agent renews at once, and so moves to a second tunnel.
    before = (edge.directory / "host.token").read_text()
    agent = edge.start_agent(start_daemon, renewal={"validFor": "2h"})
    deliver(host, edge.member, namespace)
    assert (edge.directory / "host.token").read_text() != before
    expiry = edge.cluster()["metadata"]["annotations"]["karmadad.io/credentials-expire"]
    assert f"renewed the token for the host expires={expiry}" in agent.logs()
    assert edge.daemon.metric("karmadad_agent_credentials_expiry_timestamp_seconds", member_cluster="edge")
    assert agent.metric("karmadad_api_requests_total", cluster="host", code="403") is None

    # Only the gateway fails, and with it the agent's heartbeats. That is not the member's fault (rule 15).
    def reason():
        return next(each["reason"] for each in edge.cluster()["status"]["conditions"] if each["type"] == "Ready")

    host.kubectl("delete", "clusterrolebinding", "karmadad-gateway")
    eventually(lambda: reason() != "ClusterReady", 90)
    assert (reason(), edge.cluster()["spec"].get("taints")) == ("GatewayFailed", None)
    host.kubectl("apply", "--server-side", "-f", MANIFESTS / "gateway-rbac.yaml")
    eventually(lambda: reason() == "ClusterReady", 90)

    # A newer daemon finds roles that an older one made.
    agent.stop()
    rules = host.get(*ROLE)["rules"]
    host.patch(*ROLE, patch={"rules": rules[:1]})
    host.patch(*ACCOUNT, patch={"metadata": {"annotations": {"karmadad.io/hash": "older"}}})
    edge.daemon.restart()
    eventually(lambda: host.get(*ROLE)["rules"] == rules)

    again = edge.new_command()
    rebuilt = edge.register(again, "--cluster-kubeconfig", fleet["member2"].kubeconfig, code=1)
    assert "not the one that edge was at first contact" in rebuilt.stderr
    assert "only the credentials are new" in edge.register(again).stderr
    eventually(lambda: is_refused(first))
    assert "the token is not known" in edge.register(command, code=1).stderr

    agent.start()
    eventually(lambda: agent.logs().rpartition("stopping")[2].count("opened a tunnel"))
    latest = edge.as_agent()
    assert "stop the agent of edge" in edge.cli("unjoin", "edge").stderr
    eventually(lambda: is_refused(latest) and not host.find(*ROLE), 60)
    assert (host.find(*ACCOUNT), host.list("v1", "Secret", "karmada-system"), edge.cluster()) == (None, [], None)
    assert token not in edge.daemon.logs() and before not in edge.daemon.logs() + agent.logs()


def check_rights(host, agent):
    def work(name, namespace="karmada-es-edge", labels=None, suspended=True):
        made = manifest(*WORK, name, namespace, spec={"suspendDispatching": suspended, "workload": {"manifests": []}})
        made["metadata"]["labels"] = {"karmadad.io/report": "true"} if labels is None else labels
        return made

    ordered = host.create(work("ordered", labels={}))
    bound = {"karmadad.io/report": "true", "resourcebinding.karmada.io/permanent-id": "any"}
    secret_ref = {"syncMode": "Pull", "secretRef": {"namespace": "default", "name": "any"}}
    tunnel = "/apis/cluster.karmada.io/v1alpha1/clusters/{}/tunnel"
    account = "/api/v1/namespaces/{}/serviceaccounts/{}/token"
    table = (
        (200, lambda: agent.create(work("report"))),
        (200, lambda: agent.delete(*key_of(work("report")))),
        (422, lambda: agent.create(work("plain", labels={}))),
        (422, lambda: agent.create(work("applied", suspended=False))),
        (422, lambda: agent.create(work("bound", labels=bound))),
        (422, lambda: agent.apply(work("ordered"))),
        (422, lambda: agent.delete(*key_of(ordered))),
        (403, lambda: agent.create(work("report", "karmada-es-other"))),
        (403, lambda: agent.list("v1", "Secret", "karmada-system")),
        (403, lambda: agent.apply(manifest(*CLUSTER, "other", spec={"syncMode": "Pull"}))),
        (422, lambda: agent.apply(manifest(*CLUSTER, "edge", spec=secret_ref))),
        (403, lambda: agent.request("GET", tunnel.format("other"))),
        (400, lambda: agent.request("GET", tunnel.format("edge"))),
        (403, lambda: agent.request("POST", account.format("karmada-system", "karmadad"), {"spec": {}})),
    )
    assert [code_of(call) for _, call in table] == [code for code, _ in table]
    host.patch(*key_of(ordered), patch={"metadata": {"finalizers": None}})
    host.delete(*key_of(ordered))


def test_an_embedded_host_registers_a_member_and_only_one_of_two_at_once(fleet, start_daemon, namespace, tmp_path):
    with Bastion(fleet, tmp_path / "bastion", members=()) as bastion:
        bastion.configure(gateway={"listen": gateway_settings(fleet)["listen"]})
        host = bastion.start().host
        edge = Registration(bastion, host, "edge", fleet["member2"], tmp_path / "agent")
        eventually(lambda: code_of(lambda: host.list(*CLUSTER)) == 200)

        command = edge.new_command("--server", host.url)
        place = ("--cluster-kubeconfig", edge.member.kubeconfig, "--dir")
        with ThreadPoolExecutor() as pool:
            runs = list(pool.map(lambda name: as_process(*command, *place, tmp_path / name), ("one", "two")))
        assert sorted(run.returncode for run in runs) == [0, 1]
        edge.directory = tmp_path / ("two" if runs[0].returncode else "one")
        unstarted = edge.as_agent()
        assert unstarted.url == host.url
        edge.cli("unjoin", "edge")
        eventually(lambda: not host.find("v1", "Namespace", "karmada-es-edge") and is_refused(unstarted), 60)

        withdrawn = edge.new_command()
        edge.cli("token", "delete", withdrawn[withdrawn.index("--token") + 1])
        edge.directory = tmp_path / "agent"
        assert "the token is not known" in edge.register(withdrawn, code=1).stderr
        edge.register(edge.new_command(), "--allow", "read,logs")
        agent = edge.start_agent(start_daemon)
        deliver(host, edge.member, namespace)

        # A standby has a tunnel already when its leader dies.
        leader, agent = agent, edge.start_agent(start_daemon)
        leader.kill()
        pod = manifest("v1", "Pod", "lone", namespace, spec={"containers": [{"name": "a", "image": "a"}]})
        edge.member.create(pod)
        (tmp_path / "through").write_text(edge.cli("kubeconfig", "--gateway").stdout)
        logs = partial(api_for(tmp_path / "through").kubectl, "logs", "lone", "-n", namespace)
        assert eventually(logs) == "a of lone started on member2\n"
        edge.member.delete(*key_of(pod))

        # The operator deletes only the account, so the agent has no reason to hang up by itself.
        host.delete(*ACCOUNT)
        eventually(lambda: "a tunnel has closed" in agent.logs(), 60)
        eventually(lambda: "dialling the gateway is failing" in agent.logs())
        agent.kill()
