"""Staged rollouts: a new version reaches the other members only once it has been ready on the canary."""

from tests.simulator.acts import add_workload, new_workload
from tests.simulator.model import version_of
from tests.simulator.registry import Inapplicable, act, invariant, mend
from tests.simulator.simulation import PATIENCE
from tests.simulator.steps import is_running, shares_of


class Trials:
    """What the canaries have run."""

    def __init__(self):
        self.passed = set()  # triples of a workload, a member and a version that has been ready there


@act(3)
def create_with_a_rollout(sim):
    workload = new_workload(sim)
    if workload.kind == "Job":
        raise Inapplicable
    # A stage that loses its clusters waits for an operator, so the canary is never moved or failed over.
    workload.pinned, workload.divided = sim.pick(workload.weights), False
    canary = {"name": "canary", "clusters": {"clusterNames": [workload.pinned]}, "soakSeconds": sim.pick((0, 2))}
    workload.policy_fields["rollout"] = {"stages": [canary], "progressDeadlineSeconds": 86400}
    add_workload(sim, workload)


@mend
def restart_rollouts_that_may_have_lost_a_stage(sim):
    """A running stage that a move has left with no cluster waits for an operator, as docs/guides/rollouts.md says."""
    for name, workload in sim.model.workloads.items():
        if workload.pinned and any(each == name for each, _ in sim.history.dropped):
            _await_the_move(sim, workload)
            workload.version = sim.next_version()
            sim.note(f"edit {name} to start its rollout again: {workload.image}")
            sim.host.apply(workload.template())


def _await_the_move(sim, workload):
    """By rule 3 the old placement stays until the new one fits. A rollout that starts meanwhile loses its stage too."""
    deadline = sim.now + PATIENCE
    sim.wait(0.5)
    while not _has_moved(sim, workload):
        if sim.now > deadline:
            sim.fail(f"{workload.name} does not move to {sorted(workload.weights)}")
        sim.wait(0.5)


def _has_moved(sim, workload):
    binding, template = sim.binding(workload.name), sim.find(sim.host, workload.name)
    is_its_own = binding and template and binding["spec"]["resource"]["uid"] == template["metadata"]["uid"]
    return is_its_own and shares_of(binding).keys() <= workload.weights.keys()


@invariant
def a_version_passes_the_canary_first(sim, step):
    workload, passed = sim.model.workloads.get(step.name), sim.state(Trials).passed
    if not (step.is_copy and step.new and workload and workload.kind != "Job"):
        return
    version = version_of(step.new)
    if is_running(step.new):
        passed.add((*step.pair, version))
    # After a deletion or a restore, the version may be from a template of that name which had no rollout.
    if not workload.pinned or step.name in sim.history.deleted or sim.history.restored:
        return
    # A canary that cannot be used at the first placement gets no share. A stage with no cluster is passed over.
    unusable = sim.history.outages | sim.history.cordoned | sim.history.drained
    if step.name in sim.history.created and workload.pinned in unusable:
        return
    if step.process and step.cluster.name != workload.pinned and not (step.old and version_of(step.old) == version):
        assert (step.name, workload.pinned, version) in passed, f"version {version} has not been ready on the canary"
