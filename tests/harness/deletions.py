"""A fleet in memory under the deletion guard, and an application to delete from it. An agent serves member3."""

import json

from karmadad.api import wellknown
from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, policy
from tests.harness.command_line import karmadad
from tests.harness.daemon import member_entries

GUARD = {"threshold": 3, "window": "1m", "hold": "forever"}
SYSTEM = "v1", "Namespace", "karmada-system", ""
MEMBERS = ["member1", "member2", "member3"]


class Shop:
    """Deployments in the namespace `shop` under one policy, each with a ConfigMap, and the daemon and the agent.

    Four are the fewest that pass the threshold. Tests of races and of several bursts take more.
    """

    def __init__(self, fleet, start_daemon, count=4, guard=GUARD, **placement):
        self.fleet, self.host, self.advance = fleet, fleet.host, fleet.memory.advance
        self.daemon = start_daemon(fleet, members=member_entries(fleet.members[:2]), deletionGuard=guard)
        self.agent = start_daemon(fleet, command="agent", members=member_entries(fleet.members[2:]))
        self.apps = [app(f"web{index}") for index in range(count)]
        self.settings = [config_map(f"web{index}", "shop") for index in range(count)]
        self.policy = policy(*self.apps, name="shop", propagateDeps=True, **placement)
        self.advance(5)
        self.apply()
        self.before = self.copies()
        assert len(self.before) >= 2 * count

    def apply(self):
        self.host.create_namespace("shop")
        for obj in (*self.settings, *self.apps, self.policy):
            self.host.apply(obj)
        self.advance(5)

    def delete(self, *objects, pause=0):
        for obj in objects:
            self.host.delete(*key_of(obj))
            self.advance(pause)
        self.advance(3)

    def delete_namespace(self):
        self.host.delete("v1", "Namespace", "shop")
        self.advance(3)

    def place_on(self, *clusters):
        self.host.apply(policy(*self.apps, name="shop", propagateDeps=True, clusters=list(clusters)))
        self.advance(5)

    def copies(self, *kinds):
        """By member, kind and name: the UID and the spec, which show whether pods would have restarted."""
        return {
            (member.name, obj["kind"], obj["metadata"]["name"]): (obj["metadata"]["uid"], obj.get("spec"))
            for member in self.fleet.members
            for api_version, kind in (("apps/v1", "Deployment"), ("v1", "ConfigMap"))
            for obj in member.list(api_version, kind, "shop")
            if kind in kinds or not kinds
        }

    def running(self):
        return {name for _, _, name in self.copies("Deployment")}

    def run(self, *arguments, code=0):
        result = karmadad(*arguments, "--kubeconfig", self.host.kubeconfig, code=code)
        self.advance(3)
        return result

    def held(self, kind="Deployment"):
        listed = json.loads(self.run("deletions", "list", "-o", "json").stdout)
        return {each["name"]: each["clusters"] for each in listed["removals"] if each["kind"] == kind}

    def is_holding(self):
        return wellknown.DELETION_HOLD in self.host.get(*SYSTEM)["metadata"].get("annotations", {})

    def verdicts(self):
        bindings = self.host.list("work.karmada.io/v1alpha2", "ResourceBinding", "shop")
        return [each for each in bindings if wellknown.DELETION_GUARD in each["metadata"].get("annotations", {})]


def app(name):
    obj = deployment(name, "shop", 2)
    obj["spec"]["template"]["spec"]["volumes"] = [{"name": "settings", "configMap": {"name": name}}]
    return obj
