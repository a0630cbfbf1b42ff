"""Rule 17: something on a member keeps rewriting a field of a copy. The repairs slow down, and the writer is named.

The ConfigMap tolerates every taint, so it stays on all the members, and no other act touches it.
"""

from dataclasses import dataclass

from tests.harness.api import key_of
from tests.harness.builders import config_map, policy
from tests.harness.records import condition
from tests.simulator.faults import serving
from tests.simulator.model import CONTESTED_NAMESPACE as NAMESPACE
from tests.simulator.registry import act, converged, invariant, round_end

TEMPLATE = config_map("disputed", NAMESPACE, {"owner": "host"})
MESSAGE = f"rival keeps rewriting data.owner of ConfigMap {NAMESPACE}/disputed"
INTERVALS = (1, 2, 4)  # seconds between repairs, up to the simulator's `timers.maxBackoff`
REACTION = 0.2  # seconds, within which the rival undoes a repair


@dataclass
class Fight:
    """The rival on one member."""

    until: float
    awaits_naming: bool  # it goes on until the user can see whom to stop
    leader: object = None  # the process whose repairs are counted, and its term
    repairs: int = 0
    repaired_at: float = 0.0


class Fights(dict):
    """By member, those that are going on."""


def _copy(sim, cluster):
    return sim.stored(cluster, "ConfigMap").get((NAMESPACE, "disputed"))


def _condition(sim):
    return condition(sim.stored(sim.host, "ResourceBinding").get((NAMESPACE, "disputed-configmap"), {}), "Contested")


@round_end
def propagate_a_config_map(sim, _history):
    if sim.round == 0:
        sim.host.create_namespace(NAMESPACE)
        sim.host.apply(policy(TEMPLATE, placement={"clusterTolerations": [{"operator": "Exists"}]}))
        sim.host.apply(TEMPLATE)
        sim.wait(3)


@act(2)
def keep_rewriting_a_copy(sim):
    fights = sim.state(Fights)
    member = sim.pick(each for each in sim.members if _copy(sim, each) and each.name not in fights)
    seconds, awaits_naming = sim.pick((2, 10, 20)), sim.chance(0.7)
    sim.note(f"a rival on {member.name} rewrites disputed for {seconds}s{', and until it is named' * awaits_naming}")
    fights[member.name] = Fight(sim.now + seconds, awaits_naming)
    sim.unsettled_for(seconds)
    _rewrite(sim, member)


def _rewrite(sim, member):
    fight = sim.state(Fights)[member.name]
    _follow_the_leader(sim, member, fight)
    fight.awaits_naming &= f"{member.name}: {MESSAGE}" not in _condition(sim).get("message", "")
    if sim.is_over or (sim.now >= fight.until and not fight.awaits_naming):
        del sim.state(Fights)[member.name]
        return
    if _copy(sim, member)["data"] == TEMPLATE["data"]:
        member.patch(*key_of(TEMPLATE), {"data": {"owner": "member"}}, fieldManager="rival")
    sim.fleet.loop.call_outside(REACTION, _rewrite, sim, member)


def _follow_the_leader(sim, member, fight):
    """Each term begins the count again. So may a fault, since a repair whose reply is lost is not counted."""
    leaders = [each.process for each in serving(sim, member) if each.is_leader]
    is_sound = len(leaders) == 1 and not leaders[0].faults and member.name not in sim.unlisted
    leader = (leaders[0], sim.history.terms) if is_sound else None
    if leader is None or leader != fight.leader:
        # A write that is on its way now may be the last of the earlier count, so it is left out of this one.
        fight.leader, fight.repairs = leader, -1


@invariant
def rule_17_repairs_come_at_a_falling_rate(sim, step):
    fight = sim.state(Fights).get(step.cluster.name)
    if not (fight and step.process and (step.kind, step.namespace) == ("ConfigMap", NAMESPACE)):
        return
    _follow_the_leader(sim, step.cluster, fight)
    if step.is_late or fight.leader != (step.process, sim.history.terms):
        fight.repairs = -1
        return
    waited = step.request.sent_at - fight.repaired_at
    if fight.repairs > 0:
        due = INTERVALS[min(fight.repairs, len(INTERVALS)) - 1]
        assert waited >= due, f"it comes {waited:.2f}s after repair {fight.repairs}, and not {due}s"
        if waited >= INTERVALS[-1]:
            fight.repairs = 0  # if a broken watch has hidden the rival for that long, the contest has ended
    fight.repairs, fight.repaired_at = fight.repairs + 1, step.request.sent_at


@converged
def rule_17_a_fight_is_named_until_it_ends(sim):
    assert not sim.state(Fights), f"the rival on {sorted(sim.state(Fights))} is not named: {_condition(sim)}"
    assert not _condition(sim), f"no rival is left, and the binding has {_condition(sim)}"
    for member in sim.members if _copy(sim, sim.host) else ():
        assert (_copy(sim, member) or {}).get("data") == TEMPLATE["data"], f"disputed is not repaired on {member.name}"
