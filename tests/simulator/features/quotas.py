"""FederatedResourceQuotas: the bindings of a namespace never ask for more than its limit, and assignments arrive.

A round may begin with a quota that has little room left. It is only ever raised during the round, so that every write
can be held to it, and it is lifted when the faults stop, so that whatever was refused must go on.
"""

from collections import Counter

from tests.harness.api import key_of
from tests.harness.quotas import quota
from tests.simulator.acts import some_service, write
from tests.simulator.model import WORKLOADS
from tests.simulator.registry import Inapplicable, act, converged, invariant, mend, round_end, setup
from tests.simulator.steps import is_terminating, shares_of

NAMESPACE = "shop"
AMPLE = {"pods": 1000, "cpu": 1000}


class Account:
    """What the invariants remember."""

    def __init__(self):
        self.unseen = Counter()  # what was added in this round by writes that the leader could not reckon with
        self.lost_bindings = set()
        self.given_back = {}  # by workload, what a cancelled eviction has added, until its shares next change
        self.sizes = set()  # pairs of a workload and the cores for each pod that its binding has had


def _stored(sim):
    found = sim.host.server.storage.objects["policy.karmada.io", "federatedresourcequotas"].get((NAMESPACE, "budget"))
    return None if found is None or is_terminating(found) else found


def _cores(binding):
    return int(binding["spec"].get("replicaRequirements", {}).get("resourceRequest", {}).get("cpu", 0))


def _usage(*bindings):
    usage = Counter()
    for binding in filter(None, bindings):
        pods = sum(shares_of(binding).values())
        usage.update(pods=pods, cpu=pods * _cores(binding))
    return usage


def _total(sim):
    stored = sim.stored(sim.host, "ResourceBinding").items()
    return _usage(*(binding for (namespace, _), binding in stored if namespace == NAMESPACE))


def _write(sim, overall=None, assignments=None):
    spec = (_stored(sim) or {}).get("spec", {"overall": AMPLE})
    present = {each["clusterName"]: each["hard"] for each in spec.get("staticAssignments", ())}
    parts = present if assignments is None else assignments
    sim.host.apply(quota(NAMESPACE, overall or spec["overall"], assignments=parts, allowOvercommit=True))


@setup
def enforce_quotas(sim):
    sim.settings.setdefault("featureGates", {})["FederatedQuotaEnforcement"] = True


@round_end
def leave_little_room(sim, _history):
    account, used = sim.state(Account), _total(sim)
    account.unseen.clear()
    account.lost_bindings.clear()
    account.given_back.clear()
    if ("", NAMESPACE) in sim.stored(sim.host, "Namespace") and sim.chance(0.5):
        overall = {name: used[name] + sim.pick((0, 0, 1, 2, 4)) for name in AMPLE}
        sim.note(f"limit {NAMESPACE} to {overall}")
        _write(sim, overall)
        sim.wait(2)


@act(2)
def raise_the_quota(sim):
    stored = sim.pick(filter(None, [_stored(sim)]))
    overall = {name: amount + sim.pick((1, 2, 3)) for name, amount in stored["spec"]["overall"].items()}
    sim.note(f"raise the quota to {overall}")
    _write(sim, overall)


@act(3)
def scale_up_together(sim):
    """Each may fit alone, and all are placed at the same time."""
    rivals = [each for each in sim.model.workloads.values() if each.namespace == NAMESPACE and each.kind != "Job"]
    if _stored(sim) is None or len(rivals) < 2:
        raise Inapplicable
    for workload in rivals:
        workload.replicas += 1
        sim.history.redivided.add(workload.name)
        sim.note(f"scale {workload.name} to {workload.replicas}")
        write(sim, workload.template())


@act(3)
def resize_the_pods(sim):
    workload = some_service(sim)
    workload.version, workload.cores = sim.next_version(), sim.pick((0, 1, 2))
    sim.note(f"edit {workload.name}: {workload.image} with {workload.cores} cores")
    write(sim, workload.template())


@act(1)
def assign_parts_of_the_quota(sim):
    if _stored(sim) is None:
        raise Inapplicable
    parts = {member.name: {"pods": str(sim.next_version())} for member in sim.members if sim.chance(0.5)}
    sim.note(f"assign {parts}")
    _write(sim, assignments=parts)


@mend
def lift_the_quota(sim):
    if (stored := _stored(sim)) and stored["spec"]["overall"] != AMPLE:
        sim.wait(sim.pick((0, 3)))
        sim.note("lift the quota")
        if _stored(sim):
            _write(sim, AMPLE)


@invariant
def no_quota_is_exceeded(sim, step):
    if not (step.on_host and step.kind == "ResourceBinding" and step.namespace == NAMESPACE):
        return
    account, name, stored = sim.state(Account), step.obj["spec"]["resource"]["name"], _stored(sim)
    growth = _usage(step.new) - _usage(step.old)
    if step.deletes and not step.process:
        account.lost_bindings.add(name)
    # A new leader knows neither of the last one's writes that are still on their way, nor of a binding that is gone.
    is_unseen = sim.history.terms and (step.is_late or (step.old is None and name in account.lost_bindings))
    # Copies that were kept after their template's deletion are charged to nobody, until a new template takes them over.
    takes_over = step.old is None and name in sim.history.deleted and name in WORKLOADS and sim.copies(name)
    if is_unseen or takes_over:
        account.unseen += growth  # which excuses that much, and no more
    # A cancelled eviction gives a copy that still runs its share back, and the next write takes any surplus away.
    evicted = {task["fromCluster"] for task in (step.old or step.new)["spec"].get("gracefulEvictionTasks", ())}
    if evicted & shares_of(step.obj).keys():
        account.given_back[name] = account.given_back.get(name, Counter()) + growth
        return
    if _usage(step.new) != _usage(step.old):
        account.given_back.pop(name, None)
    if stored and step.process and not sim.history.restored:
        total = _total(sim) - sum(account.given_back.values(), Counter())
        for resource in growth:
            limit = stored["spec"]["overall"][resource] + account.unseen[resource]
            assert total[resource] <= limit, f"the bindings have {total[resource]} {resource} of {limit}"


@invariant
def a_member_gets_no_pods_larger_than_were_admitted(sim, step):
    sizes, workload = sim.state(Account).sizes, sim.model.workloads.get(step.name)
    if step.on_host and step.kind == "ResourceBinding":
        sizes.add((step.obj["spec"]["resource"]["name"], _cores(step.obj)))
    # Under a rollout the binding has the good revision's size. With overrides, a failover may send the refused one.
    elif step.process and step.is_copy and step.new and workload and not (workload.pinned or workload.overridden):
        container = step.new["spec"]["template"]["spec"]["containers"][0]
        cores = int(container.get("resources", {}).get("requests", {}).get("cpu", 0))
        assert not cores or (step.name, cores) in sizes, f"no binding has had pods of {cores} cores"


@converged
def quotas_are_assigned_and_counted(sim):
    if (stored := _stored(sim)) is None:
        return
    used = {name: int(amount) for name, amount in stored.get("status", {}).get("overallUsed", {}).items()}
    assert Counter(used) == _total(sim), f"the quota says {used}, and the bindings have {_total(sim)}"
    wanted = {each["clusterName"]: each["hard"] for each in stored["spec"].get("staticAssignments", ())}
    for member in sim.members:
        copy = member.server.storage.objects["", "resourcequotas"].get((NAMESPACE, key_of(stored)[2]))
        if member.name in wanted:
            assert copy and copy["spec"]["hard"] == wanted[member.name], f"{member.name} has {copy}"
        elif copy:  # a restored host, or a late write, leaves orphans
            assert sim.state(Orphans).may_exist, f"{member.name} still has its ResourceQuota"


class Orphans:
    """Whether a member may have a ResourceQuota that no Work accounts for."""

    may_exist = False


@invariant
def note_what_may_orphan_an_assignment(sim, step):
    sim.state(Orphans).may_exist |= sim.history.restored or (step.kind == "ResourceQuota" and step.is_late)
