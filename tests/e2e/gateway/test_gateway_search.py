"""Karmada's URLs on the gateway: the cluster proxy, the search cache and the global proxy."""

import json

import pytest

from tests.harness.api import ApiFailure
from tests.harness.builders import deployment, policy
from tests.harness.command_line import column, karmadad
from tests.harness.records import propagate
from tests.harness.search import (
    GLOBAL_PROXY,
    SEARCH,
    applied,
    cluster_proxy,
    conditions_of,
    grant,
    registry,
    wait_until_ready,
)
from tests.harness.waiting import eventually

EVERY_URL = [
    ("cluster.karmada.io", ["clusters/proxy"], ["*"]),
    ("search.karmada.io", ["search/api", "search/apis", "proxying/proxy"], ["*"]),
]


def where(reply):
    return [item["metadata"]["annotations"]["karmadad.io/cluster"] for item in reply["items"]]


def code_of(api, path, method="GET"):
    return api.endpoint.send(method, path)[0]


def identity_of(api, door=""):
    return api.request("POST", f"{door}/apis/authentication.k8s.io/v1/selfsubjectreviews", {})["status"]["userInfo"]


def account_token(host, namespace):
    host.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot", "namespace": namespace}})
    return host.request("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/robot/token", {})["status"]["token"]


def paged(api, path, limit):
    pages = [api.request("GET", path, limit=limit)]
    while token := pages[-1]["metadata"].get("continue"):
        pages.append(api.request("GET", path, limit=limit, **{"continue": token}))
    assert all(len(page["items"]) <= limit for page in pages)
    return [cluster for page in pages for cluster in where(page)]


def run_web(fleet, namespace):
    """Two pods on each of two members."""
    web = deployment("web", namespace, replicas=2)
    propagate(fleet.host, web, policy(web, clusters=["member1", "member2"]))
    for member in fleet.members[:2]:
        eventually(lambda m=member: [p["status"]["phase"] for p in m.list("v1", "Pod", namespace)] == ["Running"] * 2)


PLACES = ["member1", "member1", "member2", "member2"]


def test_the_cluster_proxy_acts_as_the_caller_with_the_groups_that_hold_the_grant(fleet, gateway, namespace):
    run_web(fleet, namespace)
    group, pods = f"ops-{namespace}", f"/api/v1/namespaces/{namespace}/pods"
    user = gateway.using(fleet.host.kubeconfig_for("grace", [group, "other"]).read_text())
    assert code_of(user, cluster_proxy("member1") + "/version") == 403

    for obj in grant("read", [("Group", group)], ("", ["pods", "pods/log"], ["get", "list"]), namespace=namespace):
        fleet["member1"].apply(obj)
    with applied(fleet.host, *grant(namespace, [("Group", group)], EVERY_URL[0])):
        seen = eventually(lambda: identity_of(user, cluster_proxy("member1")))
        assert seen == {"username": "grace", "groups": [group, "system:authenticated"]}
        assert code_of(user, cluster_proxy("member2") + pods) == 403
        assert code_of(user, cluster_proxy("absent") + pods) == 404
        name = eventually(lambda: user.request("GET", cluster_proxy("*") + pods))["items"][0]["metadata"]["name"]
        assert "started on member1" in user.request("GET", f"{cluster_proxy('*')}{pods}/{name}/log")
        listed = user.kubectl("--server", gateway.url + cluster_proxy("*"), "get", "pods", "-n", namespace, check=False)
    assert column(listed.stdout, "CLUSTER") == PLACES[:2]
    assert "Warning: cluster member2 is left out: pods is forbidden" in listed.stderr

    assert paged(gateway.admin, cluster_proxy("*") + pods, 1) == paged(gateway.admin, cluster_proxy("*") + pods, 3)
    assert paged(gateway.admin, cluster_proxy("*") + pods, 3) == PLACES
    assert code_of(gateway.admin, cluster_proxy("*") + pods, "DELETE") == 405
    with pytest.raises(ApiFailure, match=r"409 .* member1, member2; name one"):
        gateway.admin.request("GET", f"{cluster_proxy('*')}/apis/apps/v1/namespaces/{namespace}/deployments/web")


def test_rule_19_search_and_the_proxies_show_a_tenant_its_own_and_no_more(fleet, gateway, namespace):
    tenant, admin, own = gateway.tenant(namespace), gateway.admin, f"{namespace}-own"
    run_web(fleet, namespace)
    fleet["member1"].create_namespace(own)
    namesake = gateway.tenant(own)  # on the host, under a name that member1 had first
    inside, pods = f"/api/v1/namespaces/{namespace}", f"/api/v1/namespaces/{namespace}/pods"
    subjects = [("User", identity_of(each)["username"]) for each in (tenant, namesake)]
    subjects += [("Group", f"system:serviceaccounts:{each}") for each in (namespace, own)]
    wanted = registry(
        namespace, "Pod", "Secret", "Node", "ServiceAccount", backendStore={"openSearch": {"addresses": []}}
    )
    assert code_of(tenant, SEARCH + pods) == code_of(tenant, GLOBAL_PROXY + pods) == 403

    with applied(fleet.host, wanted, *grant(namespace, subjects, *EVERY_URL)):
        wait_until_ready(fleet.host, wanted)
        accepted = conditions_of(fleet.host, wanted)["Accepted"]
        assert (accepted["status"], accepted["reason"]) == ("False", "OpenSearchUnsupported")
        assert "Secrets are never cached" in accepted["message"]

        for door in (SEARCH, GLOBAL_PROXY):
            assert eventually(lambda door=door: paged(tenant, door + pods, 3)) == PLACES
            assert (
                where(tenant.request("GET", door + pods, labelSelector="app=web,karmadad.io/cluster=member2"))
                == PLACES[2:]
            )
            assert tenant.request("GET", door + pods, labelSelector="app!=web")["items"] == []
            accounts = f"{door}/api/v1/namespaces/{own}/serviceaccounts"
            assert "member1" in where(admin.request("GET", accounts))
            assert "member1" not in where(eventually(lambda accounts=accounts: namesake.request("GET", accounts)))
        only_theirs = "?limit=1&labelSelector=karmadad.io/cluster=member1"  # a continue token would name an object
        assert code_of(namesake, accounts + only_theirs) == 403
        refused = [
            f"{inside}/secrets",
            f"{inside}/secrets/any",
            f"{inside}/pods/../secrets",
            f"{inside}/pods%2F..%2F..%2Fkube-system/pods",
            "/api/v1/secrets",
            "/api/v1/pods",
            "/api/v1/namespaces/kube-system/pods",
            "/api/v1/nodes",
            f"{inside}/nodes",
        ]
        for door in (SEARCH, GLOBAL_PROXY, cluster_proxy("member1"), cluster_proxy("*")):
            codes = {path: code_of(tenant, door + path) for path in refused}
            assert set(codes.values()) <= {403, 404} and codes[refused[0]] == 403, (door, codes)
        assert code_of(tenant, "/apis/metrics.k8s.io/v1beta1/nodes") == 403
        for home, code in ((namespace, 200), (own, 403)):  # the second would be member1's own account of that name
            as_account = {"Authorization": f"Bearer {account_token(fleet.host, home)}"}
            assert tenant.endpoint.send("GET", cluster_proxy("member1") + "/version", headers=as_account)[0] == code

        found = karmadad("search", "pods", "WEB", "--kubeconfig", tenant.kubeconfig)
        assert (sorted(column(found.stdout, "CLUSTER")), found.stderr) == (PLACES, "")
        assert "search cache" in karmadad("search", "pods", "absent", "--kubeconfig", tenant.kubeconfig).stderr

        name = tenant.request("GET", SEARCH + pods)["items"][0]["metadata"]["name"]
        assert code_of(tenant, f"{GLOBAL_PROXY}{pods}/{name}", "DELETE") == 403
        with pytest.raises(ApiFailure, match='cannot create resource "pods/exec"'):
            tenant.request("GET", f"{GLOBAL_PROXY}{pods}/{name}/exec", command="true")
        door = ("--server", gateway.url + GLOBAL_PROXY, "-n", namespace)
        assert admin.kubectl(*door, "exec", f"{name}@member1", "--", "printenv", "MEMBER") == "member1\n"
        assert code_of(admin, GLOBAL_PROXY + pods, "POST") == 405
        version = tenant.request("GET", GLOBAL_PROXY + pods)["metadata"]["resourceVersion"]
        pod = admin.request("GET", f"{GLOBAL_PROXY}{pods}/{name}@member1")
        pod["metadata"]["labels"]["edited"] = "yes"
        admin.request("PUT", f"{GLOBAL_PROXY}{pods}/{name}", pod)
        assert "annotations" not in fleet["member1"].get("v1", "Pod", name, namespace)["metadata"]
        _, events = tenant.endpoint.send(
            "GET", f"{GLOBAL_PROXY}{pods}?watch=1&timeoutSeconds=1&resourceVersion={version}"
        )
        assert [(e["type"], e["object"]["metadata"]["name"]) for e in map(json.loads, events.splitlines())] == [
            ("MODIFIED", name)
        ]
        eventually(lambda: where(tenant.request("GET", SEARCH + pods, labelSelector="edited")) == ["member1"])
        assert (
            tenant.request("GET", f"{GLOBAL_PROXY}/apis/apps/v1/namespaces/{namespace}/deployments/web")["kind"]
            == "Deployment"
        )
    eventually(lambda: admin.request("GET", SEARCH + pods)["items"] == [])
