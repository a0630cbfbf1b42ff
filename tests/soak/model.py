"""A user who makes random changes, and knows without asking karmadad what each member should hold after them."""

from dataclasses import dataclass

from tests.harness.api import key_of
from tests.harness.builders import config_map, deployment, image_of, policy
from tests.harness.outages import DEPLOYMENT
from tests.harness.records import BINDING, WORK, condition

KINDS = (DEPLOYMENT, ("v1", "ConfigMap"))
NAMES = [f"app{number}" for number in range(8)]


@dataclass
class App:
    style: str  # "config", "duplicated" or "divided"
    clusters: list[str]
    replicas: int
    version: int


class Model:
    def __init__(self, fleet, namespace, random):
        self.fleet, self.namespace, self.random = fleet, namespace, random
        self.members = [member.name for member in fleet.members]
        self.apps = {}
        self.changes = 0
        self.begin_round()

    def begin_round(self):
        self.story = []
        self.deleted = set()
        self.dropped = set()  # (app, member), where a policy has stopped naming the member
        self.redivided = set()

    def change(self, count):
        for _ in range(count):
            self.changes += 1
            name = self.random.choice(NAMES)
            acts = [self._edit, self._edit, self._scale, self._move, self._move, self._delete]
            act = self.random.choice(acts) if name in self.apps else self._create
            act(name)
            self.story.append(f"{act.__name__[1:]} {name}: {self.apps.get(name)}")

    def may_lose(self, name, member, outages):
        """Whether anything in this round allows that copy to be deleted. Failover moves only divided apps."""
        if name in self.deleted or (name, member) in self.dropped:
            return True
        divided = self.apps[name].style == "divided"
        return divided and (member in outages or bool(outages and name in self.redivided))

    def check(self):
        """Asserts that the host has settled, and that the members hold exactly what it and the model say."""
        bindings = {each["spec"]["resource"]["name"]: each for each in self.fleet.host.list(*BINDING, self.namespace)}
        assert bindings.keys() == self.apps.keys()
        wanted = {}
        for name, app in self.apps.items():
            spec = bindings[name]["spec"]
            shares = {each["name"]: each.get("replicas", 0) for each in spec.get("clusters", [])}
            assert not (spec.get("departures") or spec.get("gracefulEvictionTasks")), bindings[name]
            assert condition(bindings[name], "Ready").get("status") == "True", bindings[name]
            if app.style == "divided":  # an outage may have shifted its shares
                assert shares.keys() <= set(app.clusters) and sum(shares.values()) == app.replicas, (name, shares)
            else:
                assert shares == dict.fromkeys(app.clusters, 0 if app.style == "config" else app.replicas), name
            wanted |= {(name, member): (app.version, share) for member, share in shares.items()}
        found = [(obj, m.name) for m in self.fleet.members for kind in KINDS for obj in m.list(*kind, self.namespace)]
        ours = [((obj["metadata"]["name"], member), _content(obj)) for obj, member in found if _is_app(obj)]
        assert sorted(ours) == sorted(wanted.items())
        works = [(obj, work) for work in self.fleet.host.list(*WORK) for obj in work["spec"]["workload"]["manifests"]]
        stored = [(obj["metadata"]["name"], work["metadata"]["namespace"]) for obj, work in works if _is_app(obj)]
        assert sorted(stored) == sorted((name, f"karmada-es-{member}") for name, member in wanted)
        return True

    def _create(self, name):
        style = self.random.choice(["config", "duplicated", "divided", "divided"])
        self.apps[name] = App(style, self._some_members(), self._some_replicas(style), self.changes)
        for write in self.random.sample([self._write_template, self._write_policy], 2):
            write(name)

    def _edit(self, name):
        self.apps[name].version = self.changes
        self._write_template(name)

    def _scale(self, name):
        self.apps[name].replicas = self._some_replicas(self.apps[name].style)
        self.redivided.add(name)
        self._write_template(name)

    def _move(self, name):
        app = self.apps[name]
        before, app.clusters = app.clusters, self._some_members()
        self.dropped |= {(name, member) for member in before if member not in app.clusters}
        self.redivided.add(name)
        self._write_policy(name)

    def _delete(self, name):
        template = self._template(name)
        for obj in self.random.sample([template, policy(template)], 2):
            self.fleet.host.delete(*key_of(obj))
        self.deleted.add(name)
        del self.apps[name]

    def _some_members(self):
        return sorted(self.random.sample(self.members, self.random.randint(1, len(self.members))))

    def _some_replicas(self, style):
        # Enough that an even division leaves no member out.
        return len(self.members) + self.random.randint(0, 2) if style == "divided" else self.random.randint(1, 2)

    def _template(self, name):
        app = self.apps[name]
        if app.style == "config":
            return config_map(name, self.namespace, {"version": str(app.version)})
        workload = deployment(name, self.namespace, app.replicas, image=f"nginx:{app.version}")
        workload["spec"] |= {"revisionHistoryLimit": 0, "strategy": {"type": "Recreate"}}
        return workload

    def _write_template(self, name):
        self.fleet.host.apply(self._template(name))

    def _write_policy(self, name):
        app = self.apps[name]
        rules = {"weights": dict.fromkeys(app.clusters, 1)} if app.style == "divided" else {"clusters": app.clusters}
        self.fleet.host.apply(policy(self._template(name), **rules))


def _is_app(obj):
    return obj["metadata"]["name"] in NAMES


def _content(obj):
    if obj["kind"] == "ConfigMap":
        return int(obj["data"]["version"]), 0
    return int(image_of(obj).partition(":")[2]), obj["spec"]["replicas"]
