"""A namespace with a FederatedResourceQuota, and questions about what it lets through."""

from tests.harness.api import key_of
from tests.harness.builders import POLICY_API, deployment, manifest, policy
from tests.harness.records import binding_of, condition

ENFORCING = {"featureGates": {"FederatedQuotaEnforcement": True}}


def quota(namespace, overall, name="budget", assignments=None, **spec):
    listed = [{"clusterName": cluster, "hard": hard} for cluster, hard in (assignments or {}).items()]
    spec = {"overall": overall, **({"staticAssignments": listed} if listed else {}), **spec}
    return manifest(POLICY_API, "FederatedResourceQuota", name, namespace, spec=spec)


class Budget:
    def __init__(self, fleet, namespace):
        self.fleet, self.host, self.namespace = fleet, fleet.host, namespace
        self.host.create_namespace(namespace)

    def limit(self, cpu, **spec):
        return self.host.apply(quota(self.namespace, {"cpu": cpu}, **spec))

    def write(self, name, replicas, cpu="1", **fields):
        return self.host.apply(deployment(name, self.namespace, replicas, requests={"cpu": cpu}, **fields))

    def run(self, name, replicas, cpu="1", **rules):
        """Divided evenly between two members, unless there are other rules."""
        rules = rules if rules.keys() & {"clusters", "weights"} else {"weights": {"member1": 1, "member2": 1}, **rules}
        self.host.apply(policy(self.write(name, replicas, cpu), **rules))

    def stored(self):
        return self.host.get(*key_of(quota(self.namespace, {})))

    def used(self):
        return self.stored().get("status", {}).get("overallUsed", {}).get("cpu")

    def running(self, name):
        return sum(self.fleet.replicas(name, self.namespace).values())

    def requests(self, name):
        """By member, the cpu that each of the copy's pods asks for."""
        copies = self.fleet.copies("apps/v1", "Deployment", name, self.namespace).items()
        return {m: c["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] for m, c in copies}

    def refusal(self, name):
        """The message, or "" unless a quota refuses it."""
        scheduled = condition(binding_of(self.host, deployment(name, self.namespace)) or {}, "Scheduled")
        return scheduled["message"] if scheduled.get("reason") == "QuotaExceeded" else ""

    def assigned(self):
        copies = self.fleet.copies("v1", "ResourceQuota", "budget", self.namespace)
        return {member: copy["spec"]["hard"] for member, copy in copies.items()}
