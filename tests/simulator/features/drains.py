"""Drains: no ready replica is lost on the way off a member or back, Services leave last, and the shares return."""

from tests.harness.builders import policy, service
from tests.harness.outages import CLUSTER, preferring
from tests.simulator.acts import add_workload, is_free, new_workload
from tests.simulator.features.protections import lift_protections
from tests.simulator.model import NAMESPACES, SERVICES, WORKLOADS
from tests.simulator.registry import act, converged, invariant, mend, round_end, setup
from tests.simulator.steps import footprint, is_managed, is_running, is_terminating, shares_of

DRAIN, DRAINED_FROM, SURGE = "karmadad.io/drain", "karmadad.io/drained-from", "karmadad.io/surge"
EVERYWHERE, PREFERRING = SERVICES  # the second is on the first member that will have it
PATIENCE = 60  # for a drain to end once the faults have stopped


class Undisturbed:
    """The workloads that were running when the round began, and that nothing but a drain has touched since."""

    def __init__(self):
        self.ready = {}  # by workload and then by member, the replicas that are ready
        self.evicted = set()  # pairs of a name and a member that a drain has evicted it from
        self.undrained = set()


def _taints(sim, member):
    return sim.stored(sim.host, "Cluster")["", member]["spec"].get("taints", [])


def _drained(sim):
    return [each.name for each in sim.members if any(taint["key"] == DRAIN for taint in _taints(sim, each.name))]


def _set_drain(sim, member, *drain):
    """As `karmadad drain` and `undrain` do."""
    taints = [*(each for each in _taints(sim, member) if each["key"] != DRAIN), *drain]
    sim.host.patch(*CLUSTER, member, "", {"spec": {"taints": taints or None}})


@setup
def add_services(sim):
    names = [each.name for each in sim.members]
    for name, placement in ((EVERYWHERE, {}), (PREFERRING, preferring(*names))):
        template = service(name, "shop")
        template["metadata"]["annotations"] = {"version": "0"}
        sim.host.create(template)
        sim.host.create(policy(template, placement=placement))
        sim.model.exempt.update((name, member) for member in names)


@act(4)
def drain_a_member(sim, member=""):
    member = member or sim.pick(each.name for each in sim.members if each.name not in _drained(sim))
    value = sim.pick(("", "stateful"))
    sim.note(f"drain {member}{', stateful workloads too' * bool(value)}")
    _set_drain(sim, member, {"key": DRAIN, "value": value, "effect": "NoExecute"})
    sim.wait(sim.pick((0, 0.1, 1, 4)))


@act(12)
def undrain_a_member(sim, member=""):
    member = member or sim.pick(_drained(sim))
    sim.note(f"undrain {member}")
    sim.state(Undisturbed).undrained.add(member)
    _set_drain(sim, member)


@act(3)
def create_and_then_drain(sim):
    """Most workloads are edited or moved in any round, so this makes one that only the drain has touched."""
    free = (name for name, (kind, _) in WORKLOADS.items() if kind == "Deployment" and is_free(sim, name))
    workload = new_workload(sim, sim.pick(name for name in free if not (sim.binding(name) or sim.copies(name))))
    member = sim.pick(each.name for each in sim.members if each.name not in _drained(sim))
    workload.divided, workload.replicas = True, sim.random.randint(2, 6)
    workload.weights = {each.name: sim.random.randint(1, 2) for each in sim.members}
    add_workload(sim, workload)
    sim.wait(1)
    ready = {name: each["spec"]["replicas"] for name, each in sim.copies(workload.name).items() if is_running(each)}
    if sum(ready.values()) == workload.replicas:
        sim.state(Undisturbed).ready[workload.name] = ready
    drain_a_member(sim, member)
    if sim.chance(0.5):
        sim.wait(2)
        undrain_a_member(sim, member)
        sim.wait(2)


@act(1.5)
def drain_or_undrain_while_pods_do_not_start(sim):
    """For longer than `failover.gracefulTimeout`, after which another eviction would make do with one replacement."""
    member = sim.pick(each for each in sim.members if each.runs_pods)
    if member.name not in _drained(sim) and sim.chance(0.5):
        drain_a_member(sim, member.name)
        sim.wait(4)
    sim.note(f"no new pod starts on {member.name} for a while")
    member.runs_pods = False
    if member.name in _drained(sim):
        undrain_a_member(sim, member.name)
    else:
        drain_a_member(sim, sim.pick(each.name for each in sim.members if each is not member))
    sim.wait(sim.pick((3, 24)))
    member.runs_pods = True


@invariant
def follow_the_drains(sim, step):
    state, name = sim.state(Undisturbed), step.name.partition("-")[0]
    if step.on_host and step.kind == "Cluster":
        sim.history.drained.update(_drained(sim) if sim.round else ())
    elif step.kind == "ResourceBinding" and step.new and step.process:
        for task in step.new["spec"].get("gracefulEvictionTasks", ()):
            if task["reason"] == "ClusterDrained":
                state.evicted.add((name, task["fromCluster"]))
            elif task["reason"] == "ClusterFailure":  # which accepts a loss of replicas after its timeout
                state.ready.pop(name, None)
    # An autoscaler may yet act on a load that a user has changed.
    if (
        step.request and not step.process
    ) or name in sim.history.tampered | sim.history.deleted | sim.history.redivided:
        state.ready.pop(name, None)
    if sim.history.restored:
        state.ready.clear()


@invariant
def a_drain_and_its_return_lose_no_ready_replica(sim, step):
    ready = sim.state(Undisturbed).ready.get(step.name)
    if not (step.is_copy and ready is not None):
        return
    # A pod that is ready stays so when its workload is scaled, though the members in memory then report none.
    copy, member = step.new if step.new and not is_terminating(step.new) else None, step.cluster.name
    reported = copy.get("status", {}).get("readyReplicas", 0) if copy else 0
    ready[member] = min(copy["spec"]["replicas"], max(ready.get(member, 0), reported)) if copy else 0
    wanted = sim.model.workloads[step.name].replicas if step.name in sim.model.workloads else 0
    if sim.history.drained:
        assert sum(ready.values()) >= wanted, f"only {ready} of {wanted} replicas are ready"


@invariant
def a_service_leaves_after_the_workloads(sim, step):
    state, member = sim.state(Undisturbed), step.cluster.name
    if not (step.process and step.is_copy and step.deletes and step.name in SERVICES) or sim.history.restored:
        return
    assert sim.history.drained, "nothing has asked for that"
    # After an undrain, workloads return to a member whose Service may have been told to go a moment before.
    if step.pair in state.evicted and member not in state.undrained:
        users = [name for name, ready in state.ready.items() if ready.get(member) and WORKLOADS[name][1] == "shop"]
        assert not users, f"{users} still run there"


def _yet_to_leave(sim):
    """The Deployments that have a member to go to and no reason to stay."""
    drained = set(_drained(sim))
    return [
        name
        for name, workload in sim.model.workloads.items()
        if workload.kind == "Deployment" and workload.weights.keys() - drained
        if not (workload.policy_fields or "uploads" in workload.uses or name in sim.history.deleted)
        if (binding := sim.binding(name)) and footprint(binding) & drained
    ]


@mend
def undrain_every_member(sim):
    if _drained(sim) and sim.chance(0.5) and "clock_jump" not in sim.history.faults:
        lift_protections(sim)
        sim.note("wait for the drains to end")
        deadline = sim.now + PATIENCE
        while left := _yet_to_leave(sim):
            if sim.now > deadline:
                sim.fail(f"the drain of {_drained(sim)} does not end: {left} are still there")
            sim.wait(1)
    for member in _drained(sim):
        undrain_a_member(sim, member)
    for name, workload in sim.model.workloads.items():
        # What is divided during a drain goes without the member, and returns only if it was evicted or is new.
        workload.shifted |= bool(sim.history.drained) and name in sim.history.redivided


@converged
def everything_has_returned(sim):
    state, members = sim.state(Undisturbed), [each.name for each in sim.members]
    for (namespace, name), binding in sim.stored(sim.host, "ResourceBinding").items():
        left = {DRAINED_FROM, SURGE}.intersection(binding["metadata"].get("annotations", ()))
        assert not left or namespace not in NAMESPACES, f"{name} still has {left}"  # the bystander is never healthy
    for name, wanted in ((EVERYWHERE, members), (PREFERRING, members[:1])):
        found = {member for member, copy in sim.copies(name).items() if is_managed(copy)}
        orphans = {member for member in found if sim.history.restored or (name, member) in sim.history.may_remain}
        assert footprint(sim.binding(name)) == {*wanted}, f"{name} is bound to {footprint(sim.binding(name))}"
        assert found - orphans <= {*wanted} <= found, f"{name} is on {sorted(found)}"
    for name, member in state.evicted if not sim.history.outages else ():
        if name in state.ready and (workload := sim.model.workloads[name]).divided:
            exact = workload.replicas * workload.weights.get(member, 0) / sum(workload.weights.values())
            assert shares_of(sim.binding(name)).get(member, 0) > exact - 1, f"{member} has not got {name} back"


@round_end
def note_what_runs(sim, _history):
    state = sim.state(Undisturbed)
    state.__init__()
    for member in sim.members[1:]:
        if sim.find(member, PREFERRING):  # an orphan
            member.delete("v1", "Service", PREFERRING, "shop")
    for name, workload in sim.model.workloads.items():
        if workload.kind != "Job" and not any(each == name for each, _ in sim.model.exempt):
            state.ready[name] = shares_of(sim.binding(name))
