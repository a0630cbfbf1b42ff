"""A selector for every kind: what a cluster policy reaches, and a kind that cannot be listed."""

import pytest

from tests.harness.api import key_of
from tests.harness.builders import config_map, manifest
from tests.harness.commands import Commands
from tests.harness.policies import wildcard
from tests.harness.records import BINDING
from tests.harness.waiting import eventually

RBAC = "rbac.authorization.k8s.io/v1"
BOTH = {"member1", "member2"}


@pytest.fixture
def tenant(daemon, tenant):
    return tenant


def test_a_cluster_policy_carries_a_chart_and_can_ask_for_kube_system(tenant, daemon, namespace):
    labels = {"app.kubernetes.io/instance": namespace}
    by_label = {"labelSelector": {"matchLabels": labels}}
    cluster_role = manifest(RBAC, "ClusterRole", f"system:{namespace}", labels=labels)
    role = manifest(RBAC, "Role", namespace, "kube-system", labels=labels)
    carried, other = [cluster_role, config_map("chart", namespace, labels=labels)], config_map("other", namespace)
    tenant.apply(*carried, other, role, wildcard(namespace, "", by_label))
    eventually(lambda: all(tenant.where(each) == BOTH for each in carried), timeout=60)
    [event] = eventually(lambda: tenant.host.events("kube-system", name=namespace, reason="PropagationSkipped"))
    assert "to ask for it, give a ClusterPropagationPolicy a selector" in event["message"]
    assert (tenant.where(role), tenant.holder(other)) == (set(), None)

    tenant.apply(wildcard(namespace, "", by_label, {"namespace": "kube-system", **by_label}))
    eventually(lambda: tenant.where(role) == BOTH)
    why = Commands(daemon, "kube-system").data("why", f"role/{namespace}")
    assert why["propagated"]
    assert [each["result"] for each in why["policies"] if each["policy"].endswith(namespace)] == ["Won"]
    tenant.delete(role)
    eventually(lambda: not tenant.where(role))


def test_a_kind_that_cannot_be_listed_holds_up_no_other(fleet, start_daemon, start_proxy, namespace):
    host, proxy = fleet.host, start_proxy(fleet.host)
    proxy.fail(403, when=lambda _, path: "/rolebindings" in path)
    start_daemon(fleet, host={"kubeconfig": proxy.kubeconfig})
    assert not [each for each in proxy.requests if "/cronjobs" in str(each)]

    settings, everything = config_map("settings", namespace), wildcard("all", namespace)
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
    grant = manifest(RBAC, "RoleBinding", "view", namespace, roleRef=role)
    host.create_namespace(namespace)
    for obj in (grant, settings, everything):
        host.apply(obj)
    eventually(lambda: set(fleet.copies(*key_of(settings))) == BOTH, timeout=60)
    [event] = eventually(lambda: host.events(namespace, reason="PolicyProblem"))
    assert "cannot be listed on the host, and do not travel: RoleBinding" in event["message"]
    eventually(lambda: [each for each in proxy.requests if "/cronjobs" in str(each)])
    assert not [each for each in proxy.requests if "/persistentvolumes?" in str(each)]  # out of a namespace's reach

    proxy.heal()
    eventually(lambda: set(fleet.copies(*key_of(grant))) == BOTH)
    for obj in (everything, grant, settings):
        host.delete(*key_of(obj))
    eventually(lambda: not host.list(*BINDING, namespace))
