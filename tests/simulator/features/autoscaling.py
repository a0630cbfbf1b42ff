"""FederatedHPAs: the replicas follow a queue, and fall only after the window and with every member heard.

Each workload's queue is as long as the model's replicas. So the usual end state holds, whoever writes the template.
"""

import math
from collections import defaultdict

from tests.harness.api import key_of
from tests.harness.autoscaling import autoscaler, external
from tests.memory.metrics import MemoryMetrics
from tests.simulator.acts import some_service
from tests.simulator.model import WORKLOADS
from tests.simulator.registry import act, converged, fault, invariant, round_end, setup
from tests.simulator.steps import shares_of

PERIOD, TIMEOUT, WINDOW, MOST = 3, 1, 7, 9


class Loads:
    """What the invariants remember of this round."""

    def __init__(self):
        self.first_read = defaultdict(dict)  # by workload and length, when a member first reported that
        self.set_by_hand = {}  # by workload, the count to which a user last lowered it, and when
        self.raised_from = {}  # by workload, the count that a user has raised, until the autoscaler's next change
        self.blind = {}  # by member, since when it has served no metrics
        self.placed = {}  # by workload and member, since when the binding has named that member


class Queues:
    """A member's metrics. A divided workload has one shared queue, and a duplicated one a queue in each."""

    def __init__(self, sim, member):
        self._sim, self._member = sim, member

    def get(self, metric):
        sim, loads, (which, name) = self._sim, self._sim.state(Loads), metric.split("-")
        if self._member.name in loads.blind:
            return None
        if name not in sim.model.workloads or sim.model.workloads[name].divided != (which == "shared"):
            return "0"
        length = sim.model.workloads[name].replicas
        loads.first_read[name].setdefault(length, sim.now)
        return str(length)


def _autoscalers(sim):
    return sim.host.server.storage.objects["autoscaling.karmada.io", "federatedhpas"]


def _is_autoscaled(sim, name):
    return name in WORKLOADS and (WORKLOADS[name][1], name) in _autoscalers(sim)


@setup
def serve_metrics(sim):
    sim.settings["autoscaling"] = {"syncPeriod": PERIOD, "timeout": TIMEOUT, "downscaleStabilization": WINDOW}
    for member in sim.members:
        MemoryMetrics(member, sim.fleet.clock).values = Queues(sim, member)


@act(2)
def autoscale(sim):
    workload = some_service(sim)
    sim.note(f"autoscale {workload.name}")
    metrics = external(f"shared-{workload.name}", "Once", average=1), external(f"own-{workload.name}", average=1)
    behavior = {"behavior": {}} if sim.chance(0.5) else {}
    sim.host.apply(autoscaler(workload.template(), *metrics, least=0, most=MOST, **behavior))


@act(4)
def change_the_load(sim):
    workload = sim.pick(each for each in sim.model.workloads.values() if _is_autoscaled(sim, each.name))
    workload.replicas = sim.pick((1, 2, 3, 6))
    sim.history.redivided.add(workload.name)
    sim.note(f"the queue of {workload.name} calls for {workload.replicas}")


@fault(1)
def metrics_are_not_served(sim):
    member, blind = sim.pick(sim.members), sim.state(Loads).blind
    sim.note(f"{member.name} serves no metrics")
    blind.setdefault(member.name, sim.now)
    yield
    if _autoscalers(sim):
        sim.wait(sim.pick((0, WINDOW + 2 * PERIOD)))
    blind.pop(member.name, None)


@invariant
def note_what_is_autoscaled(sim, step):
    if not (step.on_host and step.kind == "ResourceBinding"):
        return
    name, placed = step.obj["spec"]["resource"]["name"], sim.state(Loads).placed
    for member in sim.members:
        if step.new and member.name in shares_of(step.new):
            placed.setdefault((name, member.name), sim.now)
        else:
            placed.pop((name, member.name), None)
    if _is_autoscaled(sim, name) and name in sim.model.workloads:
        sim.model.workloads[name].shifted = True  # its weights give way to the members' room


@invariant
def replicas_fall_only_after_the_window_and_with_every_member_heard(sim, step):
    is_template = step.on_host and WORKLOADS.get(step.name) == (step.kind, step.namespace)
    if not (is_template and step.old and step.new) or step.kind == "Job":
        return
    before, after, loads = step.old["spec"]["replicas"], step.new["spec"]["replicas"], sim.state(Loads)
    if not step.process:
        if after < before:  # as in Kubernetes, the window may put the earlier count back, and only until it ends
            loads.set_by_hand[step.name] = after, sim.now
        elif after > before:  # and it holds only the autoscaler's own proposals, so this may be undone at once
            loads.raised_from.setdefault(step.name, before)
        return
    is_undone = before != after and loads.raised_from.pop(step.name, math.inf) <= after
    if before != after:
        sim.history.redivided.add(step.name)
        assert after <= MOST, f"{after} is above its maximum"
    if after >= before:
        return
    low_since = min((at for length, at in loads.first_read[step.name].items() if length <= after), default=sim.now)
    count, lowered_at = loads.set_by_hand.get(step.name, (after, sim.now))
    low_since = min(low_since, lowered_at) if count <= after else low_since
    low_for = sim.now - low_since
    assert is_undone or low_for >= WINDOW - TIMEOUT - 1, f"{after} has been enough for only {low_for:.1f}s"
    # An agent's word, or a binding's, may be on its way for as long as a fault likes.
    for member, since in loads.blind.items() if sim.history.faults <= {"metrics_are_not_served"} else ():
        unheard_for = sim.now - max(since, loads.placed.get((step.name, member), sim.now))
        assert unheard_for < 2 * PERIOD + TIMEOUT, f"{member} has served no metrics for {unheard_for:.1f}s"


@converged
def autoscalers_have_heard_every_member(sim):
    for (_, name), hpa in _autoscalers(sim).items():
        if name in sim.model.workloads:
            status, wanted = hpa.get("status", {}), sim.model.workloads[name].replicas
            assert status.get("currentReplicas") == wanted and not status.get("missingClusters"), f"{name}: {status}"
            # A small change is written only after some periods, which must not pass for quiet.
            queues = (
                [wanted, 0]
                if sim.model.workloads[name].divided
                else [0, wanted * len(sim.model.workloads[name].weights)]
            )
            shown = [each.get("external", {}).get("current") for each in status.get("currentMetrics", ())]
            assert shown == [{"averageValue": str(length)} for length in queues], (
                f"{name} shows {shown}, and not {queues}"
            )


@round_end
def retire_some_autoscalers(sim, _history):
    loads = sim.state(Loads)
    loads.set_by_hand.clear()
    loads.raised_from.clear()
    for name, workload in sim.model.workloads.items():
        loads.first_read[name] = {workload.replicas: loads.first_read[name].get(workload.replicas, sim.now)}
    for hpa in [each for each in _autoscalers(sim).values() if sim.chance(0.3)]:
        sim.host.delete(*key_of(hpa))


@round_end
def end_a_load_while_a_member_is_unheard(sim, _history):
    """Left to chance, the two would seldom meet for a whole window with no other fault."""
    busy = [each for each in sim.model.workloads.values() if each.replicas > 1 and _is_autoscaled(sim, each.name)]
    if busy and sim.chance(0.3):
        workload, blind = sim.pick(busy), sim.state(Loads).blind
        member = sim.pick(sorted(shares_of(sim.binding(workload.name))))
        sim.note(f"{member} serves no metrics, and the queue of {workload.name} calls for 1")
        blind[member], workload.replicas = sim.now, 1
        sim.history.redivided.add(workload.name)
        sim.wait(WINDOW + 3 * PERIOD)
        del blind[member]
