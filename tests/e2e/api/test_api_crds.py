"""The CRDs as kubectl shows them, and as they install over Karmada's."""

import socket
from pathlib import Path

import pytest

from karmadad.api import crds
from karmadad.api.objects import with_value
from tests.harness.api import key_of
from tests.harness.waiting import eventually

SECRET = {"apiVersion": "v1", "kind": "Secret", "name": "a"}


@pytest.fixture(scope="module")
def api(host):
    host.kubectl("apply", "-f", Path(__file__).parents[3] / "config/crds")
    host.install_crds(*crds.definitions())
    return host


def table(api, *arguments):
    return [line.split() for line in api.kubectl("get", *arguments).splitlines()]


def test_explain(api):
    field = "propagationpolicy.spec.placement.replicaScheduling.bounds"
    eventually(lambda: "karmadad's own field" in api.kubectl("explain", field))


def test_cluster_columns_and_status(api, namespace):
    cluster = {
        "apiVersion": "cluster.karmada.io/v1alpha1",
        "kind": "Cluster",
        "metadata": {"name": namespace},
        "spec": {"syncMode": "Pull"},
        "status": {"kubernetesVersion": "v1.30.0", "conditions": [{"type": "Ready", "status": "True"}]},
    }
    assert "status" not in api.create(cluster)
    try:
        api.patch(*key_of(cluster), {"status": cluster["status"]}, subresource="status")
        head, row = table(api, "clusters", namespace)
        assert head == ["NAME", "VERSION", "MODE", "READY", "AGE"]
        assert row[:4] == [namespace, "v1.30.0", "Pull", "True"]
        wide, _ = table(api, "clusters", namespace, "-o", "wide")
        assert wide[5:] == ["ZONES", "REGION", "PROVIDER", "API-ENDPOINT", "PROXY-URL"]
    finally:
        api.delete(*key_of(cluster))


def test_short_names_columns_and_category(api, namespace):
    api.create_namespace(namespace)
    for api_version, kind, spec in [
        ("policy.karmada.io/v1alpha1", "PropagationPolicy", {"resourceSelectors": [SECRET], "priority": 7}),
        ("work.karmada.io/v1alpha2", "ResourceBinding", {"resource": SECRET}),
        ("work.karmada.io/v1alpha1", "Work", {"workload": {"manifests": [SECRET]}}),
    ]:
        metadata = {"namespace": namespace, "name": "a"}
        api.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    policies, bindings, works = (table(api, name, "-n", namespace) for name in ("pp", "rb", "wk"))
    assert (policies[0], policies[1][1:3]) == (["NAME", "CONFLICT-RESOLUTION", "PRIORITY", "AGE"], ["Abort", "7"])
    assert bindings[0] == ["NAME", "SCHEDULED", "FULLYAPPLIED", "AGE"]
    assert (works[0], works[1][1]) == (["NAME", "WORKLOAD-KIND", "APPLIED", "AGE"], "Secret")
    listed = api.kubectl("get", "karmada-io", "-n", namespace, "-o", "name").split()
    assert {"propagationpolicy", "resourcebinding", "work"} <= {name.split(".")[0] for name in listed}


def test_installing_over_a_crd_with_a_legacy_version_and_a_dead_conversion_webhook(api, namespace):
    """Karmada's binding CRDs are like that. A group of its own keeps this copy away from the other tests."""
    group = f"{namespace}.example.com"
    ours = next(crd for crd in crds.definitions() if crd["spec"]["names"]["kind"] == "ResourceBinding")
    names = {"kind": "ResourceBinding", "plural": "oldbindings", "singular": "oldbinding"}
    ours = {
        **ours,
        "metadata": {"name": f"oldbindings.{group}"},
        "spec": ours["spec"] | {"group": group, "names": names},
    }
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [
        {"name": name, "served": True, "storage": name == "v1alpha2", "schema": anything}
        for name in ("v1alpha2", "v1alpha1")
    ]
    binding = {
        "apiVersion": f"{group}/v1alpha2",
        "kind": "ResourceBinding",
        "metadata": {"namespace": "default", "name": "a"},
        "spec": {"resource": SECRET},
    }
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}/convert"}
        conversion = {"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}}
        theirs = with_value(ours, ("spec",), ours["spec"] | {"versions": versions, "conversion": conversion})
        created = api.create(with_value(theirs, ("metadata", "labels"), {"karmadad.io/acts-on-host": "true"}))
        assert created["spec"]["conversion"]["strategy"] == "Webhook"
        try:
            eventually(lambda: api.create(binding))
            assert [version["name"] for version in api.apply(ours)["spec"]["versions"]] == ["v1alpha2"]
            eventually(lambda: api.get(*key_of(binding))["spec"].get("conflictResolution") == "Abort")
            changed = api.patch(*key_of(binding), {"spec": {"departures": [{"cluster": "a"}]}})
            assert changed["spec"]["departures"] == [{"cluster": "a"}]
        finally:
            api.delete(*key_of(ours))
