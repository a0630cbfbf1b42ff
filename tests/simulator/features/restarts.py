"""`restartOnDependencyChange`: pods restart when new content has reached their member, and for nothing else."""

from collections import Counter, defaultdict

from tests.harness.api import key_of
from tests.simulator.acts import add_workload, is_free, new_workload, some_service, write, write_policy
from tests.simulator.model import DEPENDENCIES, WORKLOADS, dependency, used_by
from tests.simulator.registry import Inapplicable, act, converged, invariant, mend, round_end
from tests.simulator.steps import is_managed

FIELD = "restartOnDependencyChange"
CONFIG_MAPS = {"shop": "settings", "lab": "flags"}  # by namespace. Edits to the Secret change only its annotations.


class Restarts:
    """What has happened on the members in this round. Keys are pairs of a name and a member."""

    def __init__(self):
        self.changes = Counter()  # of a dependency's content, or its arrival
        self.restarts = Counter()
        self.used = defaultdict(set)
        self.started_with = {}  # by dependency, what the member had when the pod template last changed
        self.at_first = {}  # the same when the round began, for the workloads that had the field
        self.toggled, self.unrecorded = set(), set()  # names


def mark_of(copy):
    return copy["spec"]["template"].get("metadata", {}).get("annotations", {}).get("karmadad.io/restarted-for")


def configuration_of(sim, member, copy):
    return {name: found.get("data") for name in used_by(copy) if (found := sim.find(member, name))}


@act(3)
def create_with_restarts(sim):
    workload = new_workload(sim)
    workload.uses = sorted({*workload.uses, CONFIG_MAPS[workload.namespace]})
    workload.policy_fields[FIELD] = True
    add_workload(sim, workload)


@act(3)
def toggle_restarts(sim):
    workload = some_service(sim)
    workload.policy_fields[FIELD] = not workload.policy_fields.get(FIELD)
    sim.state(Restarts).toggled.add(workload.name)
    sim.note(f"set {FIELD} of {workload.name} to {workload.policy_fields[FIELD]}")
    write_policy(sim, workload)


@act(4)
def reconfigure(sim):
    name = sim.pick(name for each in sim.model.workloads.values() if FIELD in each.policy_fields for name in each.uses)
    if name not in sim.model.dependencies and not is_free(sim, name):
        raise Inapplicable
    version = sim.model.dependencies[name] = sim.next_version()
    sim.note(f"write {name}: version {version}")
    write(sim, dependency(name, version))


@mend
def clear_the_way_for_staged_restarts(sim):
    """docs/guides/restarts.md: a member's own object keeps out the content that its stage waits for."""
    staged = (each for each in sim.model.workloads.values() if each.pinned and each.policy_fields.get(FIELD))
    if any("taken" in each.uses for each in staged):
        for member in sim.members:
            if (own := sim.find(member, "taken")) and not is_managed(own):
                sim.note(f"delete {member.name}'s own taken")
                member.delete(*key_of(own))


@invariant
def pods_restart_only_for_content_that_has_arrived(sim, step):
    state, history, member = sim.state(Restarts), sim.history, step.cluster.name
    if step.on_host and step.kind in ("Work", "ResourceBinding") and step.deletes and not step.process:
        state.unrecorded.add(step.name.partition("-")[0])
    if not (step.is_copy and step.new) or step.kind == "Service":
        return
    if step.name in DEPENDENCIES:
        state.changes[step.pair] += step.old is None or step.old.get("data") != step.new.get("data")
        return
    state.used[step.pair].update(used_by(step.new), used_by(step.old or step.new))
    if step.old is None or step.old["spec"]["template"] != step.new["spec"]["template"]:
        state.started_with[step.pair] = configuration_of(sim, step.cluster, step.new)
    assert step.kind != "Job" or not mark_of(step.new), "a Job is never marked"
    # The record is in the Work, so it goes if that is lost or restored. A new template has a record of its own.
    is_excused = history.restored or step.name in state.unrecorded | history.deleted | history.tampered
    if step.process and step.old and mark_of(step.old) != mark_of(step.new) and not is_excused:
        state.restarts[step.pair] += 1
        changes = sum(state.changes[name, member] for name in state.used[step.pair])
        assert state.restarts[step.pair] <= changes, f"it restarts, after {changes} changes of what it uses there"


@converged
def pods_have_restarted_for_new_content(sim):
    state, history = sim.state(Restarts), sim.history
    for (name, member), before in state.at_first.items() if not history.restored else ():
        cluster = next(each for each in sim.members if each.name == member)
        if (copy := sim.find(cluster, name)) and name not in state.toggled | state.unrecorded | history.deleted:
            started_with = state.started_with[name, member]
            for used, content in configuration_of(sim, cluster, copy).items():
                is_new = before.get(used, content) != content and (name, member) not in sim.model.exempt
                assert not is_new or started_with.get(used, content) == content, (
                    f"{name} on {member} has the old {used}"
                )


@round_end
def note_the_configuration(sim, _history):
    state = sim.state(Restarts)
    for each in (state.changes, state.restarts, state.used, state.toggled, state.unrecorded):
        each.clear()
    state.at_first = {
        (name, member.name): configuration_of(sim, member, copy)
        for name, workload in sim.model.workloads.items()
        for member in sim.members
        if workload.policy_fields.get(FIELD) and WORKLOADS[name][0] != "Job" and (copy := sim.find(member, name))
    }
