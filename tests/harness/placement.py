"""For tests of where workloads land: members with a known amount of room, and what the bindings say."""

import pytest

from karmadad.local.sandbox.spec import Nodes
from tests.harness.api import key_of
from tests.harness.builders import deployment, manifest, policy
from tests.harness.records import CLUSTER
from tests.harness.waiting import eventually

DYNAMIC = {"replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"}}
AGGREGATED = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}
TIMEOUT = 60

_POOL = "example.com/pool"


class Pool:
    """A test's namespace, and nodes that only its pods use. So the fleet's other nodes and pods make no difference."""

    def __init__(self, fleet, namespace):
        self.fleet, self.host, self.namespace = fleet, fleet.host, namespace
        self.claim = {"nodeSelector": {_POOL: namespace}, "tolerations": [{"key": _POOL, "value": namespace}]}
        self._nodes = []
        self._created = []
        self.host.create_namespace(namespace)

    def add_nodes(self, *, memory="64Gi", resources=None, tainted=True, **cpus):
        """`member1=4` adds a node of 4 CPUs, and `member1=[4, 2]` two nodes. Returns once the daemon has seen them."""
        added = []
        for member, sizes in cpus.items():
            for cpu in sizes if isinstance(sizes, list) else [sizes]:
                size = Nodes(cpu=str(cpu), memory=memory, labels={_POOL: self.namespace}, resources=resources or {})
                added.append(f"{self.namespace}-{len(self._nodes)}")
                taint = {"key": _POOL, "value": self.namespace, "effect": "NoSchedule"}
                self.fleet[member].create(size.manifest(added[-1]) | {"spec": {"taints": [taint] if tainted else []}})
                self._nodes.append((member, added[-1]))
        self._await_summaries(cpus)
        return added

    def deployment(self, name, replicas, **requests):
        """A Deployment that runs on the pool's nodes. A replica asks for 1 CPU unless the requests say otherwise."""
        obj = deployment(name, self.namespace, replicas, requests={"cpu": "1", **requests})
        obj["spec"]["template"]["spec"] |= self.claim
        return obj

    def place(self, *templates, scheduling=None, placement=None, **options):
        rules = {**({"replicaScheduling": scheduling} if scheduling else {}), **(placement or {})}
        self.host.apply(policy(*templates, placement=rules, **options))
        for template in templates:
            self.host.apply(template)

    def create(self, obj, api=None):
        """Applies an object outside the namespace, which goes when the test ends."""
        self._created.append((api or self.host, obj))
        return (api or self.host).apply(obj)

    def scale(self, name, replicas):
        self.host.patch("apps/v1", "Deployment", name, self.namespace, {"spec": {"replicas": replicas}})

    def binding(self, name, kind="deployment"):
        return self.host.get("work.karmada.io/v1alpha2", "ResourceBinding", f"{name}-{kind.lower()}", self.namespace)

    def shares(self, name, kind="deployment"):
        return {each["name"]: each.get("replicas", 0) for each in self.binding(name, kind)["spec"].get("clusters", [])}

    def wait_for(self, name, **shares):
        """Waits until the members have exactly these shares of a Deployment."""
        __tracebackhide__ = True

        def divided():
            assert self.fleet.replicas(name, self.namespace) == shares, self.binding(name).get("status")
            return True

        eventually(divided, TIMEOUT)

    def condition(self, name, wanted, status, kind="deployment"):
        """Waits until the binding has the condition with that status, and returns it."""

        def found():
            conditions = self.binding(name, kind).get("status", {}).get("conditions", [])
            matching = [each for each in conditions if (each["type"], each["status"]) == (wanted, status)]
            assert matching, conditions
            return matching[0]

        return eventually(found, TIMEOUT)

    def refusal(self, name, kind="deployment"):
        return self.condition(name, "Scheduled", "False", kind)

    def event(self, name, reason, words="", namespace=""):
        """Waits for an event with those words in its message, and returns it."""

        def found():
            events = self.host.events(namespace or self.namespace, name=name)
            matching = [each for each in events if each["reason"] == reason and words in each["message"]]
            assert matching, [(each["reason"], each["message"]) for each in events]
            return matching[0]

        return eventually(found, TIMEOUT)

    def close(self):
        # Pods that wait for a node count against a member's summary. The namespace stays, as emptying it is costly.
        self.host.request("DELETE", f"/apis/apps/v1/namespaces/{self.namespace}/deployments")
        for binding in self.host.list("work.karmada.io/v1alpha2", "ResourceBinding", self.namespace):
            template = binding["spec"]["resource"]
            self.host.delete(template["apiVersion"], template["kind"], template["name"], self.namespace)
        for api, obj in reversed(self._created):
            api.delete(*key_of(obj))
        for member, name in self._nodes:
            self.fleet[member].delete("v1", "Node", name)

    def _await_summaries(self, members):
        def seen(member):
            counted = self.host.get(*CLUSTER, member).get("status", {}).get("nodeSummary", {}).get("totalNum")
            return counted == len(self.fleet[member].list("v1", "Node"))

        eventually(lambda: all(map(seen, members)), TIMEOUT)


@pytest.fixture
def pool(fleet, namespace):
    pool = Pool(fleet, namespace)
    yield pool
    pool.close()


def one_to_a_node(pool, replicas):
    """A Deployment with a rule that the members' schedulers know and the estimate does not."""
    web = pool.deployment("web", replicas)
    apart = {"labelSelector": web["spec"]["selector"], "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    web["spec"]["template"]["spec"]["affinity"] = affinity
    return web


def open_crd(api_version, kind, *, scope="Namespaced", plural="", **subresources):
    """The least that serves a kind: it takes any fields."""
    (group, version), plural = api_version.split("/"), plural or f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [served | {"subresources": {"status": {}, **subresources}}],
    }
    annotations = {"api-approved.kubernetes.io": "unapproved, for tests"} if group.endswith(".k8s.io") else None
    api = "apiextensions.k8s.io/v1"
    return manifest(api, "CustomResourceDefinition", f"{plural}.{group}", annotations=annotations, spec=spec)


def await_apis(host, member, *kinds):
    """Waits until the Cluster lists these kinds as served."""

    def served():
        groups = host.get(*CLUSTER, member).get("status", {}).get("apiEnablements", [])
        return {(group["groupVersion"], each["kind"]) for group in groups for each in group["resources"]}

    eventually(lambda: served() >= set(kinds), TIMEOUT)
