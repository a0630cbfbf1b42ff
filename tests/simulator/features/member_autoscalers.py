"""Members' own autoscalers: karmadad never changes what one has set, and the host's count follows their sum.

The workload tolerates every taint, so it stays on all the members, and no other act touches it.
"""

from tests.harness.api import key_of
from tests.harness.autoscaling import member_hpa
from tests.harness.builders import deployment, policy
from tests.simulator.invariants import Memory
from tests.simulator.model import AUTOSCALED_NAMESPACE as NAMESPACE
from tests.simulator.registry import act, converged, invariant, round_end


class Elastic:
    """Whether this fleet has the workload, and its members' autoscalers have begun to act."""

    is_running = False


def _template(version=0):
    return deployment("elastic", NAMESPACE, 6, image=f"app:{version}")


def _on(sim, cluster):
    return sim.stored(cluster, "Deployment").get((NAMESPACE, "elastic"))


def _members(sim):
    return [member for member in sim.members if sim.state(Elastic).is_running and _on(sim, member)]


@round_end
def propagate_an_autoscaler(sim, _history):
    sim.state(Elastic).is_running = bool(_on(sim, sim.host))
    if sim.round == 0 and sim.chance(0.4):
        sim.host.create_namespace(NAMESPACE)
        objects, weights = (_template(), member_hpa(_template())), {member.name: 1 for member in sim.members}
        staying = {"clusterTolerations": [{"operator": "Exists"}]}
        for obj in sim.random.sample((*objects, policy(*objects, weights=weights, placement=staying)), 3):
            sim.host.apply(obj)
        sim.wait(3)


@act(3)
def a_members_autoscaler_acts(sim):
    member, replicas = sim.pick(_members(sim)), sim.pick((1, 2, 3, 5, 8))
    sim.note(f"the autoscaler on {member.name} sets {replicas} replicas")
    sim.state(Memory).autoscaled.add(("elastic-deployment", member.name, replicas))
    member.patch(*key_of(_template()), {"spec": {"replicas": replicas}})


@act(1)
def edit_an_autoscaled_workload(sim):
    sim.pick(_members(sim))
    sim.note("apply elastic again, with its replicas and a new image")
    sim.host.apply(_template(sim.next_version()))


@invariant
def rule_09_an_autoscalers_count_is_left_alone(sim, step):
    is_copy = not step.on_host and (step.kind, step.namespace) == ("Deployment", NAMESPACE)
    if is_copy and step.process and step.old and sim.state(Elastic).is_running:
        before, after = step.old["spec"]["replicas"], step.new and step.new["spec"]["replicas"]
        assert before == after, f"from {before} replicas to {after}"


@converged
def the_host_has_the_sum_of_the_members_counts(sim):
    if template := _on(sim, sim.host):
        counts = [copy["spec"]["replicas"] for member in sim.members if (copy := _on(sim, member))]
        assert template["spec"]["replicas"] == sum(counts), f"{template['spec']['replicas']} for {counts}"
