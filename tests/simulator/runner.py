"""Runs one seed, and describes how it failed."""

import gc
import logging
import re
import tempfile
from contextlib import suppress
from gc import collect  # the real one, which `take_shortcuts` hides from karmadad
from pathlib import Path
from typing import NamedTuple

from tests.simulator import registry
from tests.simulator.hashing import fix_order_of_cancellation
from tests.simulator.shortcuts import take_shortcuts
from tests.simulator.simulation import Simulation, Violation
from tests.simulator.steps import TEMPLATES, Step, shares_of

ROUNDS_PER_SEED = 10
_SHOWN = 40  # steps in a short trace


class Outcome(NamedTuple):
    """What came of one seed."""

    seed: int
    rounds: int  # that were begun
    digest: str  # of every step
    violation: str = ""
    trace: str = ""

    def report(self, features=None):
        arguments = f"'--trace --features {' '.join(features)}'" if features else "--trace"
        replay = f"make simulate SEED={self.seed} ROUNDS={max(self.rounds, 1)} ARGS={arguments}"
        return f"seed {self.seed} fails in round {self.rounds}:\n{self.trace}\n{self.violation}\nTo replay it: {replay}"


def prepare(features=None):
    """Once in each process. Garbage is then collected only between seeds, so no finalizer runs at a random step."""
    registry.load(features)
    take_shortcuts()
    fix_order_of_cancellation()
    gc.freeze()
    gc.disable()


def run_seed(seed, rounds=ROUNDS_PER_SEED, *, whole_trace=False):
    collect()
    log = logging.getLogger("karmadad")
    with tempfile.TemporaryDirectory() as directory:
        sim = Simulation(seed, Path(directory))
        handler = logging.Handler()
        handler.emit = sim.logged
        log.handlers, log.propagate = [handler], False
        log.setLevel(logging.INFO)
        try:
            sim.start()
            for _ in range(rounds):
                sim.play_round()
            sim.close()
        except Violation as violation:
            trace = sim.trace if whole_trace else _shortened(sim.trace, str(violation))
            lines = "\n".join(f"{time:10.3f}  {_line(entry)}" for time, entry in trace)
            return Outcome(seed, sim.round, sim.digest.hexdigest(), str(violation), lines)
        else:
            return Outcome(seed, rounds, sim.digest.hexdigest())
        finally:
            with suppress(Violation):  # the first is the one to report
                sim.close()


def _shortened(trace, violation):
    """The round's story, and the last changes to what the violation names."""
    names = set(re.findall(r"\w+", violation)).intersection(TEMPLATES)

    def matters(step):
        is_status = step.request and step.request.subresource
        is_named = step.name.partition("-")[0] in names or (not names and step.kind != "Event")
        return step.kind == "Lease" or (is_named and step.kind != "Event" and (step.process and not is_status))

    shown = [id(entry) for _, entry in trace if isinstance(entry, Step) and matters(entry)][-_SHOWN:]
    return [(time, entry) for time, entry in trace if isinstance(entry, str) or id(entry) in shown]


def _line(entry):
    if isinstance(entry, Step):
        return f"    {entry}{_detail(entry.obj)}"
    return entry if isinstance(entry, str) else f"        {entry[0]} logs: {entry[1]}"


def _detail(obj):
    spec, annotations = obj.get("spec", {}), obj["metadata"].get("annotations", {})
    match obj["kind"]:
        case "ResourceBinding":
            leaving = [each["cluster"] for each in spec.get("departures", ())]
            evicted = [each["fromCluster"] for each in spec.get("gracefulEvictionTasks", ())]
            users = {each["name"]: shares_of({"spec": each}) for each in spec.get("requiredBy", ())}
            parts = {"on": shares_of(obj), "leaving": leaving, "evicted from": evicted, "required by": users}
        case "Work":
            parts = {key: annotations.get(f"karmadad.io/{key}") for key in ("departure", "held", "revision")}
        case "Cluster":
            parts = {each["type"]: each["reason"] for each in obj.get("status", {}).get("conditions", ())[:1]}
        case "Event":
            parts = {obj["reason"]: obj["message"]}
        case "Deployment" | "StatefulSet" | "Job":
            parts = {"image": spec["template"]["spec"]["containers"][0]["image"], "replicas": spec.get("replicas")}
        case _:
            parts = {"held by": spec.get("holderIdentity")}
    return "".join(f", {key} {value}" for key, value in parts.items() if value)
