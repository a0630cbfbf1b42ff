"""A daemon that reaches each member through a proxy, and a namespace to fail over in."""

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, manifest, policy
from tests.harness.records import BINDING, CLUSTER, condition, works_of
from tests.harness.waiting import eventually

LEASE = ("coordination.k8s.io/v1", "Lease")
DEPLOYMENT = ("apps/v1", "Deployment")

QUICK = {
    "health": {"interval": "400ms", "failureThreshold": "500ms", "successThreshold": "0s"},
    "failover": {"after": "1s", "evictionRate": 100},
}


def preferring(*clusters):
    """A placement on the first of the clusters that will do."""
    return {"clusterAffinities": [{"affinityName": name, "clusterNames": [name]} for name in clusters]}


def forget_namespace(fleet, name):
    """Takes a namespace out of propagation while no daemon runs, or each later outage would rewrite its status.

    Deleting it would cost more: every cluster would search it for objects of every kind.
    """
    host, namespace = fleet.host, manifest("v1", "Namespace", name)
    if not host.find(*key_of(namespace)):
        return
    host.patch(*key_of(namespace), {"metadata": {"labels": {"namespace.karmada.io/skip-auto-propagation": "true"}}})
    if binding := host.find(BINDING[0], "ClusterResourceBinding", f"{name}-namespace"):
        for record in (*works_of(host, namespace).values(), binding):
            host.patch(*key_of(record), {"metadata": {"finalizers": None}})
            host.delete(*key_of(record))
    for member in fleet.copies(*key_of(namespace)):  # or they would count as orphans
        fleet[member].patch(*key_of(namespace), {"metadata": {"labels": {"karmada.io/managed": None}}})


class Scene:
    def __init__(self, fleet, namespace, start_daemon, proxies):
        self.fleet, self.host, self.namespace, self.proxies = fleet, fleet.host, namespace, proxies
        self.daemon = None
        self._start_daemon = start_daemon
        self._templates = []
        self.host.create_namespace(namespace)

    def listing(self, *names):
        return [{"name": name, "kubeconfig": self.proxies[name].kubeconfig} for name in names or self.proxies]

    def launch(self, **config):
        """Another process, with quick timers unless the config says otherwise."""
        timers = {section: values | config.get(section, {}) for section, values in QUICK.items()}
        return self._start_daemon(self.fleet, **{"members": self.listing(), **config, **timers})

    def start(self, **config):
        """Starts the daemon, and waits until it has heard from all its members."""
        before = {member["name"]: self.heartbeat(member["name"]) for member in config.get("members", self.listing())}
        self.daemon = self.launch(**config)
        for name, heartbeat in before.items():
            eventually(lambda name=name, old=heartbeat: self.heartbeat(name) != old and self.is_usable(name), 60)
        return self.daemon

    def heartbeat(self, cluster):
        lease = self.host.find(*LEASE, cluster, "karmada-cluster")
        return lease and lease["spec"]["renewTime"]

    def ready(self, cluster):
        """The status and reason of its Ready condition."""
        found = condition(self.host.get(*CLUSTER, cluster), "Ready")
        return found.get("status"), found.get("reason")

    def taints(self, cluster):
        return {f"{t['key']}:{t['effect']}" for t in self.host.get(*CLUSTER, cluster)["spec"].get("taints", [])}

    def is_usable(self, cluster):
        return self.ready(cluster)[0] == "True" and not self.taints(cluster)

    def drain(self, cluster):
        taints = [{"key": "maintenance", "effect": "NoExecute"}]
        self.host.patch(*CLUSTER, cluster, patch={"spec": {"taints": taints}})

    def untaint(self, cluster):
        self.host.patch(*CLUSTER, cluster, patch={"spec": {"taints": None}})

    def add(self, template):
        self._templates.append(template)
        self.host.apply(template)

    def place(self, template, **rules):
        self.add(template)
        self.host.apply(policy(template, **rules))

    def break_on(self, cluster, name):
        """Gives a Deployment an image that crashes, on one member."""
        rule = {
            "targetCluster": {"clusterNames": [cluster]},
            "overriders": {"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "broken"}]},
        }
        selector = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        spec = {"resourceSelectors": [selector], "overrideRules": [rule]}
        return self.host.apply(manifest(POLICY_API, "OverridePolicy", f"{name}-{cluster}", self.namespace, spec=spec))

    def binding(self, name, kind="deployment"):
        return self.host.get(*BINDING, f"{name}-{kind}", self.namespace)

    def shares(self, name, kind="deployment"):
        return {each["name"]: each.get("replicas", 0) for each in self.binding(name, kind)["spec"].get("clusters", [])}

    def tasks(self, name):
        return self.binding(name)["spec"].get("gracefulEvictionTasks", [])

    def state(self, name, cluster):
        items = self.binding(name).get("status", {}).get("aggregatedStatus", [])
        return next((item for item in items if item["clusterName"] == cluster), {})

    def replicas(self, name):
        return self.fleet.replicas(name, self.namespace)

    def copy(self, name, cluster):
        return self.fleet[cluster].get(*DEPLOYMENT, name, self.namespace)

    def events(self, name, reason):
        return [event["message"] for event in self.host.events(self.namespace, name=name, reason=reason)]

    def await_ready(self, *names):
        for name in names:
            eventually(lambda name=name: condition(self.binding(name), "Ready").get("status") == "True", 90)

    def clear(self):
        """Removes the workloads, so that the next test's outage evicts only its own."""
        for proxy in self.proxies.values():
            proxy.heal()
        for template in self._templates:
            self.host.delete(*key_of(template))
        if self.daemon and self.daemon.running:
            for name in self.proxies:
                if self.host.find(*CLUSTER, name):
                    self.untaint(name)
            eventually(lambda: self.host.list(*BINDING, self.namespace) == [], 90)
