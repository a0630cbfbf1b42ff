"""Karmada's URLs on the gateway, and the objects that they need on the host."""

from contextlib import contextmanager

from tests.harness.api import key_of
from tests.harness.waiting import eventually

SEARCH = "/apis/search.karmada.io/v1alpha1/search/cache"
GLOBAL_PROXY = "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy"
RBAC = "rbac.authorization.k8s.io"


def cluster_proxy(name):
    return f"/apis/cluster.karmada.io/v1alpha1/clusters/{name}/proxy"


def registry(name, *kinds, namespace="", clusters=(), **spec):
    """For kinds in the core group."""
    selectors = [{"apiVersion": "v1", "kind": kind, "namespace": namespace} for kind in kinds]
    spec = {"targetCluster": {"clusterNames": list(clusters)}, "resourceSelectors": selectors, **spec}
    return {
        "apiVersion": "search.karmada.io/v1alpha1",
        "kind": "ResourceRegistry",
        "metadata": {"name": name},
        "spec": spec,
    }


def conditions_of(host, wanted):
    return {each["type"]: each for each in host.get(*key_of(wanted)).get("status", {}).get("conditions", [])}


def wait_until_ready(host, wanted, timeout=30):
    eventually(lambda: conditions_of(host, wanted).get("Ready", {}).get("status") == "True", timeout=timeout)


def grant(name, subjects, *rules, namespace=""):
    """A role and its binding. A subject is a kind and a name, and a rule is a group, resources and verbs."""
    kind, metadata = ("Role", {"name": name, "namespace": namespace}) if namespace else ("ClusterRole", {"name": name})
    rules = [{"apiGroups": [group], "resources": resources, "verbs": verbs} for group, resources, verbs in rules]
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"apiGroup": RBAC, "kind": each, "name": subject} for each, subject in subjects],
    }
    return [
        {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules},
        {"apiVersion": f"{RBAC}/v1", "kind": f"{kind}Binding", "metadata": metadata, **binding},
    ]


@contextmanager
def applied(api, *objects):
    try:
        for obj in objects:
            api.apply(obj)
        yield
    finally:
        for obj in objects:
            api.delete(*key_of(obj))
