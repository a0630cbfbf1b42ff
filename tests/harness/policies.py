"""Shorthand for tests of policies: override manifests, and the questions that such tests keep asking."""

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, manifest
from tests.harness.records import BINDING, WORK, is_true

EVERY_KIND = {"apiVersion": "*", "kind": "*"}
EVERYWHERE = {"member1", "member2", "member3"}


def override(template, *rules, name="", **spec):
    """An OverridePolicy that selects the template by name. Make each rule with `rule`."""
    api_version, kind, selected, namespace = key_of(template)
    selectors = [{"apiVersion": api_version, "kind": kind, "name": selected}]
    spec = {"resourceSelectors": selectors, **({"overrideRules": list(rules)} if rules else {}), **spec}
    return manifest(POLICY_API, "OverridePolicy", name or selected, namespace, spec=spec)


def rule(*clusters, **overriders):
    return {"overriders": overriders, **({"targetCluster": {"clusterNames": list(clusters)}} if clusters else {})}


def put(path, value, operator="add"):
    """A plaintext overrider."""
    return [{"path": path, "operator": operator, "value": value}]


def wildcard(name, namespace="", *selectors, clusters=("member1", "member2")):
    """A policy for every kind, narrowed by each of the selectors. With no namespace it is cluster-wide."""
    spec = {
        "resourceSelectors": [EVERY_KIND | each for each in selectors or [{}]],
        "placement": {"clusterAffinity": {"clusterNames": list(clusters)}},
    }
    return manifest(
        POLICY_API, "PropagationPolicy" if namespace else "ClusterPropagationPolicy", name, namespace, spec=spec
    )


def cluster_wide(namespaced, name=""):
    """The cluster-wide twin of a policy, which reaches no further than the original did."""
    namespace = namespaced["metadata"]["namespace"]
    selectors = [{**each, "namespace": namespace} for each in namespaced["spec"]["resourceSelectors"]]
    spec = {**namespaced["spec"], "resourceSelectors": selectors}
    return manifest(POLICY_API, f"Cluster{namespaced['kind']}", name or namespace, spec=spec)


class Tenant:
    """One test's namespace on a fleet's host. `close` deletes the cluster-scoped objects that were applied."""

    def __init__(self, fleet, namespace):
        self.fleet, self.host, self.namespace = fleet, fleet.host, namespace
        self._cluster_scoped = []
        self.host.create_namespace(namespace)

    def apply(self, *objects):
        for obj in objects:
            self.host.apply(obj)
            if not obj["metadata"].get("namespace"):
                self._cluster_scoped.append(obj)

    def delete(self, *objects):
        for obj in objects:
            self.host.delete(*key_of(obj))

    def close(self):
        self.delete(*reversed(self._cluster_scoped))

    def copies(self, template):
        return self.fleet.copies(*key_of(template))

    def where(self, template):
        return set(self.copies(template))

    def values(self, config_map):
        """The value of the builders' one key, by member."""
        return {member: obj["data"]["key"] for member, obj in self.copies(config_map).items()}

    def holder(self, template):
        """The name of the policy that has claimed the template, or None."""
        annotations = self.host.get(*key_of(template))["metadata"].get("annotations", {})
        return next((name for key, name in annotations.items() if key.endswith("policy.karmada.io/name")), None)

    def binding(self, template):
        return self.host.get(*BINDING, f"{template['metadata']['name']}-{template['kind'].lower()}", self.namespace)

    def works(self, template):
        """By member."""
        label = "resourcebinding.karmada.io/permanent-id"
        found = self.host.list(*WORK, labels=f"{label}={self.binding(template)['metadata']['labels'][label]}")
        return {work["metadata"]["namespace"].removeprefix("karmada-es-"): work for work in found}

    def is_applied(self, *templates):
        """Whether their bindings say FullyApplied, which they do only once the Works are stored."""
        return all(is_true(self.binding(each), "FullyApplied") for each in templates)

    def messages(self, reason):
        return [event["message"] for event in self.host.events(self.namespace, reason=reason)]
