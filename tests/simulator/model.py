"""What the user has asked for, and what has happened in this round. It imports nothing from karmadad.

Every template has a name of its own, so a name is enough to tell it from all others.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.harness import builders

NAMESPACES = ("shop", "lab")
APPLICATION_NAMESPACE = "app"  # features/policy_rollouts.py has its own model of what is there
AUTOSCALED_NAMESPACE = "elastic"  # and so has features/member_autoscalers.py
SHARED_NAMESPACE = "mesh"  # and features/services.py
CONTESTED_NAMESPACE = "contested"  # and features/contests.py
SEPARATE_NAMESPACES = APPLICATION_NAMESPACE, AUTOSCALED_NAMESPACE, SHARED_NAMESPACE, CONTESTED_NAMESPACE
WORKLOADS = {
    "web0": ("Deployment", "shop"),
    "web1": ("Deployment", "shop"),
    "web2": ("Deployment", "shop"),
    "web3": ("Deployment", "lab"),
    "db0": ("StatefulSet", "shop"),
    "db1": ("StatefulSet", "lab"),
    "job0": ("Job", "shop"),
}
DEPENDENCIES = {
    "settings": ("ConfigMap", "shop"),
    "taken": ("ConfigMap", "shop"),  # one member has an object of that name, which is not karmadad's
    "password": ("Secret", "shop"),
    "uploads": ("PersistentVolumeClaim", "shop"),
    "flags": ("ConfigMap", "lab"),
}
SERVICES = {"front": ("Service", "shop"), "edge": ("Service", "shop")}  # each has a policy, and only drains move them
SECRET_VALUE = "aHVudGVyMmh1bnRlcjI="

_VOLUMES = {
    "ConfigMap": lambda name: {"configMap": {"name": name}},
    "Secret": lambda name: {"secret": {"secretName": name}},
    "PersistentVolumeClaim": lambda name: {"persistentVolumeClaim": {"claimName": name}},
}


@dataclass
class Workload:
    """A template with its propagation policy and its override policy."""

    name: str
    kind: str
    namespace: str
    weights: dict  # by member
    divided: bool
    replicas: int
    version: int  # the tag of its image. No two edits have the same, and a later one's is higher.
    uses: list  # names of dependencies
    debug: bool = False  # an optional field, which a later edit may drop
    owns_claims: bool = False
    cores: int = 0  # that each pod requests
    overridden: dict = field(default_factory=dict)  # by member, the value of the annotation "tuned"
    policy_fields: dict = field(default_factory=dict)  # more of the policy's spec
    pinned: str = ""  # a member that every placement names
    shifted: bool = False  # an outage may have changed its shares for good
    has_predecessor: bool = False  # an earlier policy of its name may have placed it at first
    earlier: set = field(default_factory=set)  # every member that its policy has named
    # Mistakes, which the user mends before the round ends.
    broken: bool = False
    fits: bool = True
    has_policy: bool = True
    override_fails: bool = False

    @property
    def image(self):
        return f"{'broken' if self.broken else 'app'}:{self.version}"

    def template(self):
        address, replicas = (self.name, self.namespace), self.replicas
        if self.kind == "Job":
            obj = builders.job(*address, replicas, image=self.image)
        elif self.kind == "StatefulSet":
            when_deleted = "Delete" if self.owns_claims else "Retain"
            obj = builders.stateful_set(*address, replicas, image=self.image, when_deleted=when_deleted)
        else:
            obj = builders.deployment(*address, replicas, image=self.image)
        pod = obj["spec"]["template"]["spec"]
        if self.uses:
            pod["volumes"] = [{"name": name, **_VOLUMES[DEPENDENCIES[name][0]](name)} for name in self.uses]
        if self.cores:
            pod["containers"][0]["resources"] = {"requests": {"cpu": str(self.cores)}}
        if self.debug:
            pod["containers"][0]["env"] = [{"name": "DEBUG", "value": "1"}]
        return obj

    def policy(self):
        weights = self.weights if self.fits else {"nowhere": 1}
        rules = {"weights": weights} if self.divided else {"clusters": list(weights)}
        return builders.policy(self.template(), propagateDeps=True, **rules, **self.policy_fields)

    def override_policy(self):
        rules = [
            {
                "targetCluster": {"clusterNames": [member]},
                "overriders": {"annotationsOverrider": [{"operator": "add", "value": {"tuned": value}}]},
            }
            for member, value in self.overridden.items()
        ]
        if self.override_fails:
            rules.append({"overriders": {"plaintext": [{"path": "/spec/no/such", "operator": "remove"}]}})
        spec = {"resourceSelectors": self.policy()["spec"]["resourceSelectors"], "overrideRules": rules}
        return builders.manifest(builders.POLICY_API, "OverridePolicy", self.name, self.namespace, spec=spec)


def dependency(name, version):
    kind, namespace = DEPENDENCIES[name]
    if kind == "PersistentVolumeClaim":
        obj = builders.volume_claim(name, namespace)
    else:
        data = {"value": SECRET_VALUE if kind == "Secret" else str(version)}
        obj = builders.manifest("v1", kind, name, namespace, data=data)
    obj["metadata"]["annotations"] = {"version": str(version)}
    return obj


def version_of(obj):
    """That of the edit which a workload or a dependency comes from."""
    if "template" in obj.get("spec", {}):
        return int(obj["spec"]["template"]["spec"]["containers"][0]["image"].partition(":")[2])
    return int(obj["metadata"]["annotations"]["version"])


def used_by(workload):
    """The names of the dependencies in a workload's manifest."""
    return [volume["name"] for volume in workload["spec"]["template"]["spec"].get("volumes", ())]


@dataclass
class Model:
    """All that the user has put on the host. A restore of the host takes this back too."""

    workloads: dict = field(default_factory=dict)
    dependencies: dict = field(default_factory=dict)  # by name, the version
    exempt: set = field(default_factory=set)  # pairs of a name and a member whose end state a feature checks itself


@dataclass
class RoundHistory:
    """What has happened since the fleet last converged.

    karmadad acts on caches, so it may still be carrying out anything that was true in this time, but nothing else.
    Sets hold names, or pairs of a name and a member.
    """

    named: dict = field(default_factory=lambda: defaultdict(set))  # by workload, the members that it was to be on
    dropped: set = field(default_factory=set)  # pairs that a policy has stopped naming
    created: set = field(default_factory=set)
    deleted: set = field(default_factory=set)
    redivided: set = field(default_factory=set)
    tampered: set = field(default_factory=set)  # a copy was edited or deleted on its member, or by a late write
    outages: set = field(default_factory=set)  # members that the host has shown as not ready
    cordoned: set = field(default_factory=set)  # members, as one is while the config file leaves it out
    drained: set = field(default_factory=set)  # members
    ordered: set = field(default_factory=set)  # pairs whose removal a binding on the host has recorded
    bound: set = field(default_factory=set)  # pairs that a binding on the host has named
    may_remain: set = field(default_factory=set)  # pairs that may end as orphans, which the user then deletes
    late_works: dict = field(default_factory=dict)  # by pair, a Work that a late write has created
    faults: set = field(default_factory=set)  # the names of those that have begun
    refusals: list = field(default_factory=list)  # the faults that answer with errors, each with its `hits`
    terms: int = 0  # how often a daemon has begun to lead. The Lease does not show one that wins it back.
    restored: bool = False
