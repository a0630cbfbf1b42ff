"""A crash after the Nth write of a change, then a restart.

A restart for each N would take minutes. So many Deployments are changed at once, and the proxy lets N writes through
for the Nth: that leaves on the servers just what a crash would. One more is changed last, and `kill -9` cuts it short.
"""

from typing import NamedTuple

from tests.harness.api import key_of
from tests.harness.builders import deployment, image_of, policy
from tests.harness.proxy import WriteCounter
from tests.harness.records import BINDING_API, WORK, is_true, members_ready
from tests.harness.waiting import eventually

OLD, NEW = "nginx:1.27", "nginx:1.28"
HELD = "karmadad.io/held"
EVERY_WRITE = range(1, 17)


class Change(NamedTuple):
    shares: dict  # that it ends in
    image: str
    writes: int  # that it takes, events included
    killed_after: int

    @property
    def outcome(self):
        return {member: (replicas, self.image) for member, replicas in self.shares.items()}


CREATE = Change({"member1": 1, "member2": 2}, OLD, writes=14, killed_after=3)
EDIT = Change(CREATE.shares, NEW, writes=8, killed_after=1)
MOVE = Change({"member2": 1, "member3": 2}, OLD, writes=16, killed_after=2)
DELETE = Change({}, OLD, writes=6, killed_after=2)
CHANGES = {"create": CREATE, "edit": EDIT, "move": MOVE, "delete": DELETE}


class Snapshot:
    """The namespace across the fleet, by the name of each Deployment."""

    def __init__(self, fleet, namespace):
        self._copies, self._works = {}, {}
        for member in fleet.members:
            for copy in member.list("apps/v1", "Deployment", namespace):
                self._copies.setdefault(copy["metadata"]["name"], {})[member.name] = copy
        for work in fleet.host.list(*WORK):
            marks, member = work["metadata"].get("annotations", {}), work["metadata"]["namespace"].rpartition("-")[2]
            if marks.get("resourcebinding.karmada.io/namespace") == namespace:
                self._works.setdefault(_manifest(work)["metadata"]["name"], {})[member] = work
        bindings = fleet.host.list(BINDING_API, "ResourceBinding", namespace)
        self._bindings = {binding["spec"]["resource"]["name"]: binding for binding in bindings}

    def running(self, name):
        return {member: _running(copy) for member, copy in self._copies.get(name, {}).items()}

    def has_converged(self, name, change):
        binding, works = self._bindings.get(name), self._works.get(name, {})
        assert self.running(name) == change.outcome, name
        assert {member: _running(_manifest(work)) for member, work in works.items()} == change.outcome, name
        if not change.shares:
            return binding is None
        assert all(is_true(work, "Applied") for work in works.values()), name
        assert is_true(binding, "FullyApplied"), name
        assert not binding["spec"].get("departures"), name
        assert binding["status"]["schedulerObservedGeneration"] == binding["metadata"]["generation"], name
        return [item["clusterName"] for item in binding["status"]["aggregatedStatus"]] == sorted(change.shares)

    def is_held(self, name):
        """A Work is stored once its member has answered, so by then each copy has been looked at."""
        records = filter(None, [self._bindings.get(name), *self._works.get(name, {}).values()])
        return all(HELD in record["metadata"]["annotations"] for record in records)

    def assert_no_orphan(self, name):
        spec = self._bindings.get(name, {}).get("spec", {})
        named = [each["name"] for each in spec.get("clusters", [])] + [d["cluster"] for d in spec.get("departures", [])]
        assert self.running(name).keys() <= set(named), name

    def assert_no_step_back(self, name, start):
        """Going back, whether or not forward again, would take a second generation or another UID."""
        for member, copy in self._copies.get(name, {}).items():
            now, was = copy["metadata"], start._copies.get(name, {}).get(member, {}).get("metadata", {})
            assert now["uid"] == was.get("uid", now["uid"]), (name, member)
            assert now["generation"] <= was.get("generation", 0) + 1, (name, member)


def _manifest(work):
    return work["spec"]["workload"]["manifests"][0]


def _running(obj):
    return obj["spec"]["replicas"], image_of(obj)


def make(host, change, name, namespace):
    web = deployment(name, namespace, replicas=3, image=change.image)
    if change is DELETE:
        host.delete(*key_of(web))
    if change in (CREATE, EDIT):
        host.apply(web)
    if change in (CREATE, MOVE):
        host.apply(policy(web, weights=change.shares))


def check_crashes(fleet, start_daemon, start_proxy, namespace, change, cuts=EVERY_WRITE):
    """No crash orphans a copy, or takes a member back to an earlier state."""
    host, counter = fleet.host, WriteCounter()
    proxy, *proxies = (start_proxy(api, counter) for api in fleet.clusters)
    members = [{"name": member.name, "kubeconfig": member.kubeconfig} for member in proxies]
    daemon = start_daemon(fleet, host={"kubeconfig": proxy.kubeconfig}, members=members)
    members_ready(fleet)
    host.create_namespace(namespace)

    def until(check):
        return eventually(lambda: check(snapshot := Snapshot(fleet, namespace)) and snapshot, timeout=120, interval=0.2)

    def is_done(snapshot, name):
        try:
            return snapshot.has_converged(name, change)
        except AssertionError:
            return False

    # The held ones lose their policy while the daemon is down.
    kept, held = ({f"{word}-{n:02}": n for n in cuts if n <= change.writes} for word in ("kept", "held"))
    held = {} if change is DELETE else held
    rationed, everything = kept | held, [*kept, *held, "killed"]
    for name in everything if change is not CREATE else ():
        make(host, CREATE, name, namespace)
    start = until(lambda now: change is CREATE or all(now.has_converged(name, CREATE) for name in everything))
    eventually(lambda: daemon.metric("karmadad_write_behind_backlog") == 0, timeout=60)

    for name, count in rationed.items():
        counter.ration(name, count)
        make(host, change, name, namespace)
    until(lambda now: all(counter.rations[name] == 0 or is_done(now, name) for name in rationed))
    counter.after(change.killed_after, daemon.kill)
    make(host, change, "killed", namespace)
    eventually(counter.fired.is_set, timeout=60)
    counter.rations.clear()

    crashed = Snapshot(fleet, namespace)
    assert not is_done(crashed, "kept-01")
    for name in everything:
        crashed.assert_no_orphan(name)
    for name in held:
        host.delete(*key_of(policy(deployment(name, namespace))))
    audit = fleet["member1"].audit()
    daemon.start()

    until(lambda now: all(now.has_converged(name, change) for name in (*kept, "killed")))
    end = until(lambda now: all(map(now.is_held, held)))
    for name in everything:
        end.assert_no_orphan(name)
        end.assert_no_step_back(name, start)
    for name in held:
        arrived = crashed.running(name).items() & change.outcome.items()
        assert arrived <= end.running(name).items(), name

    if "member1" not in change.shares:
        assert audit.writes(namespace=namespace, code=201) == []  # not even for a moment

    for name in everything:
        make(host, DELETE, name, namespace)
    until(lambda now: all(now.has_converged(name, DELETE) for name in everything))
