"""What the host records about a template: its binding, its Works and their conditions."""

from tests.harness.api import key_of
from tests.harness.builders import manifest
from tests.harness.waiting import eventually

BINDING_API = "work.karmada.io/v1alpha2"
BINDING = (BINDING_API, "ResourceBinding")
WORK = ("work.karmada.io/v1alpha1", "Work")
CLUSTER = ("cluster.karmada.io/v1alpha1", "Cluster")


def condition(obj, kind):
    """The condition of that type, or an empty dict."""
    return next((each for each in obj.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def is_true(obj, kind):
    return condition(obj, kind).get("status") == "True"


def binding_of(host, template):
    """The template's binding, whatever it is called, or None."""
    api_version, kind, name, namespace = key_of(template)
    for binding in host.list(BINDING_API, "ResourceBinding" if namespace else "ClusterResourceBinding", namespace):
        resource = binding["spec"]["resource"]
        if (resource["apiVersion"], resource["kind"], resource["name"]) == (api_version, kind, name):
            return binding
    return None


def works_of(host, template):
    """By cluster, the Works that hold the template."""
    return {
        work["metadata"]["namespace"].removeprefix("karmada-es-"): work
        for work in host.list(*WORK)
        if key_of(template) in map(key_of, work["spec"].get("workload", {}).get("manifests", []))
    }


def fully_applied(host, template):
    """Waits until the template's binding says that every copy is applied, and returns it."""

    def check():
        binding = binding_of(host, template)
        assert binding and is_true(binding, "FullyApplied"), binding and binding.get("status")
        return binding

    return eventually(check, timeout=60)


def propagate(host, *objects):
    """Applies templates and, last, their policy, in a namespace that is created first. Waits until they are applied."""
    if namespace := key_of(objects[0])[3]:
        host.create_namespace(namespace)
    for obj in objects:
        host.apply(obj)
    for template in objects[:-1]:
        fully_applied(host, template)


def apply_and_wait(host, template, *others):
    """As `propagate`, in a namespace that exists, but waits only for the first object."""
    for obj in (template, *others):
        host.apply(obj)
    fully_applied(host, template)


def members_ready(fleet):
    """Waits until every member's Cluster is ready, measured and free of taints."""

    def check():
        for member in fleet.members:
            cluster = fleet.host.get(*CLUSTER, member.name)
            assert is_true(cluster, "Ready"), cluster.get("status", {}).get("conditions")
            assert "resourceSummary" in cluster["status"]
            assert not cluster["spec"].get("taints")
        return True

    eventually(check, timeout=60)


def uids(copies):
    return {member: obj["metadata"]["uid"] for member, obj in copies.items()}


def await_garbage_collector(host, namespace):
    """It looks for new kinds every half minute, and no deletion waits for a binding until it knows of those."""
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "00000000-0000-0000-0000-000000000000"}
    elsewhere = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "nowhere", "name": "none"}
    bait = manifest(BINDING_API, "ResourceBinding", "bait", namespace, spec={"resource": elsewhere})
    bait["metadata"]["ownerReferences"] = [owner]
    host.create(bait)
    eventually(lambda: host.find(*key_of(bait)) is None, timeout=90)
