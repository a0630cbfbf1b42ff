"""Search, the proxies and nodes' metrics while a member goes away and comes back."""

import json

from tests.harness.builders import config_map
from tests.harness.command_line import column, karmadad
from tests.harness.daemon import member_entries
from tests.harness.gateway import Gateway, gateway_settings
from tests.harness.search import GLOBAL_PROXY, SEARCH, applied, conditions_of, registry, wait_until_ready
from tests.harness.waiting import eventually


def test_a_member_that_is_down_costs_a_warning(fleet, start_daemon, start_proxy, namespace):
    proxy = start_proxy(fleet["member1"])
    members = [{"name": "member1", "kubeconfig": proxy.kubeconfig}, *member_entries(fleet.members[1:2])]
    gateway = Gateway(start_daemon(fleet, members=members, gateway=gateway_settings(fleet)))
    admin, path = gateway.admin, f"/api/v1/namespaces/{namespace}/configmaps"
    wanted = registry(namespace, "ConfigMap", namespace=namespace, clusters=["member1", "member2"])

    def add(member, name):
        fleet[member].create_namespace(namespace)
        fleet[member].apply(config_map(name, namespace))

    def names(text):
        return [
            item["metadata"]["name"] for item in json.loads(text)["items"] if "root-ca" not in item["metadata"]["name"]
        ]

    def read(door):
        result = admin.kubectl("get", "--raw", door + path, check=False)
        assert result.returncode == 0, result.stderr
        return names(result.stdout), result.stderr

    add("member1", "one")
    with applied(fleet.host, wanted):
        wait_until_ready(fleet.host, wanted)
        version = admin.request("GET", GLOBAL_PROXY + path)["metadata"]["resourceVersion"]
        partial = karmadad("search", "configmaps", "one", "--kubeconfig", admin.kubeconfig)
        assert (column(partial.stdout, "CLUSTER"), "only some members" in partial.stderr) == (["member1"], True)
        proxy.cut()
        add("member2", "two")
        eventually(lambda: conditions_of(fleet.host, wanted)["Ready"]["message"].startswith("member1: "))

        found, warnings = read(SEARCH)
        assert (found, "cluster member1 may be out of date" in warnings) == (["one", "two"], True)
        found, warnings = read(GLOBAL_PROXY)
        assert (found, "cluster member1 is left out" in warnings) == (["two"], True)
        assert proxy.url not in warnings
        _, events = admin.endpoint.send("GET", f"{GLOBAL_PROXY}{path}?watch=1&resourceVersion={version}")
        assert json.loads(events.splitlines()[-1])["object"]["code"] == 410

        fleet["member1"].delete("v1", "ConfigMap", "one", namespace)
        add("member1", "three")
        proxy.heal()
        wait_until_ready(fleet.host, wanted)
        eventually(lambda: read(SEARCH) == read(GLOBAL_PROXY) == (["three", "two"], ""))

        audit = fleet.host.audit()
        add("member2", "four")
        eventually(lambda: "four" in read(SEARCH)[0])
        assert audit.writes(resource="resourceregistries") == []


def test_the_members_nodes_have_metrics(fleet, daemon):
    gateway = Gateway(daemon)
    nodes = "/apis/metrics.k8s.io/v1beta1/nodes"
    expected = sorted(
        (member.name, node["metadata"]["name"]) for member in fleet.members for node in member.list("v1", "Node")
    )

    def measured():
        items = gateway.admin.request("GET", nodes)["items"]
        return sorted(
            (each["metadata"]["annotations"]["karmadad.io/cluster"], each["metadata"]["name"]) for each in items
        )

    with fleet.serving_metrics():
        eventually(lambda: measured() == expected)
        cluster, name = expected[-1]
        assert "cpu" in gateway.admin.request("GET", f"{nodes}/{name}@{cluster}")["usage"]
        top = gateway.admin.kubectl("top", "node")
        assert sorted(column(top, "NAME")) == sorted(name for _, name in expected)
        assert set(column(top, "CPU(%)")) == {"0%"}
