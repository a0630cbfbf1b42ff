"""A step, which is one change to one object in one cluster, and the bookkeeping that invariants build on."""

import json
from functools import cached_property

from tests.harness.records import is_true
from tests.simulator.model import DEPENDENCIES, NAMESPACES, SERVICES, WORKLOADS

TEMPLATES = WORKLOADS | DEPENDENCIES | SERVICES
LATE = 1.0  # seconds. Only a fault keeps a request on its way for longer.


class Step:
    """`old` is None for a creation, and `new` for a removal."""

    def __init__(self, sim, cluster, change):
        self.cluster, self.old, self.new, self.request = cluster, change.old, change.new, change.request
        self.obj = obj = change.new or change.old
        self.kind, self.name = obj["kind"], obj["metadata"]["name"]
        self.namespace = obj["metadata"].get("namespace", "")
        self.process = change.request and change.request.process  # None unless karmadad made the change
        self.on_host = cluster is sim.host
        self.is_copy = not self.on_host and TEMPLATES.get(self.name) == (self.kind, self.namespace)
        self.pair = self.name, cluster.name
        # Nothing can call back a write that has been sent, so one that arrives late is judged by less.
        self.is_late = bool(self.process) and sim.now - change.request.sent_at > LATE

    def __str__(self):
        verb = "creates" if self.old is None else "deletes" if self.deletes else "changes" if self.new else "removes"
        author = self.process.name if self.process else "the user" if self.request else "Kubernetes"
        what = f"the status of {self.kind}" if self.request and self.request.subresource else self.kind
        address = f"{self.namespace}/{self.name}".lstrip("/")
        return f"{author} {verb} {what} {address} on {self.cluster.name}{' late' * self.is_late}"

    @cached_property
    def deletes(self):
        """Whether this is the step that dooms the object, which a finalizer may keep for a while."""
        return bool(self.old) and not is_terminating(self.old) and (self.new is None or is_terminating(self.new))


def is_terminating(obj):
    return "deletionTimestamp" in obj["metadata"]


def is_managed(obj):
    return obj["metadata"].get("labels", {}).get("karmada.io/managed") == "true"


def is_ready(cluster):
    return is_true(cluster, "Ready")


def is_cordoned(cluster):
    return any(each["key"] == "cluster.karmada.io/unschedulable" for each in cluster["spec"].get("taints", ()))


def is_running(copy):
    """Whether all the replicas of its present spec are ready."""
    status = copy.get("status", {})
    is_observed = status.get("observedGeneration") == copy["metadata"]["generation"]
    return is_observed and status.get("readyReplicas", 0) >= copy["spec"].get("replicas", 1)


def shares_of(binding):
    return {each["name"]: each.get("replicas", 0) for each in binding["spec"].get("clusters", ())}


def footprint(binding):
    """Every member on which the binding accounts for a copy."""
    spec = binding["spec"]
    return {
        *shares_of(binding),
        *(each["name"] for parent in spec.get("requiredBy", ()) for each in parent.get("clusters", ())),
        *(each["cluster"] for each in spec.get("departures", ())),
        *(each["fromCluster"] for each in spec.get("gracefulEvictionTasks", ())),
    }


def record(sim, step):
    """Adds to the round's history what a step shows."""
    history, obj = sim.history, step.obj
    if step.on_host and step.kind == "Cluster" and not is_ready(obj):
        history.outages.add(step.name)
    elif step.on_host and step.kind == "Cluster" and is_cordoned(obj):
        history.cordoned.add(step.name)
    elif step.on_host and step.kind == "ResourceBinding" and step.namespace in NAMESPACES:
        record_binding(sim, obj)
    elif step.on_host and step.kind == "Work" and step.is_late:
        history.tampered.add(name := step.name.partition("-")[0])
        # Its binding may have let go of the member by now, and by rule 2 nothing then removes it.
        if step.old is None and name in TEMPLATES:
            pair = name, step.namespace.removeprefix("karmada-es-")
            history.late_works[pair] = obj
            history.may_remain.add(pair)  # an agent applies it
    elif step.is_copy and step.is_late:
        history.tampered.add(step.name)
        if step.old is None:
            history.may_remain.add(step.pair)  # its removal may have been confirmed while it was on its way


def record_binding(sim, binding):
    name, everywhere = binding["spec"]["resource"]["name"], footprint(binding)
    leaving = (
        everywhere if is_terminating(binding) else [each["cluster"] for each in binding["spec"].get("departures", ())]
    )
    sim.history.bound.update((name, member) for member in everywhere)
    sim.history.ordered.update((name, member) for member in leaving)


def kept_on(binding):
    """The members where an operator has kept its copy under the deletion guard."""
    verdicts = json.loads(binding["metadata"].get("annotations", {}).get("karmadad.io/deletion-guard", "{}"))
    return [member for member, verdict in verdicts.items() if verdict == "Kept"]
