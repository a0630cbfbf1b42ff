"""One seed: a fleet in memory, and rounds of acts and faults, each of which must end in convergence."""

import hashlib
import math
import traceback
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from random import Random

from tests.memory.fleet import MemoryFleet
from tests.memory.loop import PROCESS
from tests.simulator import registry, steps
from tests.simulator.model import SECRET_VALUE, Model, RoundHistory
from tests.simulator.processes import Replica
from tests.simulator.registry import Inapplicable

# Shorter than the defaults, since idle simulated time costs CPU too. Resyncs stay rare, or they would hide lost events.
SETTINGS = {
    "health": {"interval": "4s", "timeout": "2s", "failureThreshold": "4s", "successThreshold": "0s"},
    "failover": {"after": "6s", "evictionRate": 2, "gracefulTimeout": "20s"},
    "scheduler": {"minInterval": "2s"},
    "timers": {"maxBackoff": "4s", "requestTimeout": "6s"},
    "leaderElection": {"leaseDuration": "10s", "renewDeadline": "7s", "retryPeriod": "3s"},
}
PAUSES = (0, 0, 0, 0.004, 0.015, 0.05, 0.2, 0.6, 2, 5)  # between two things that happen in a round
PATIENCE = 90  # for the fleet to converge, once the faults have stopped
SETTLED = 5  # without a write, before the fleet counts as converged. It outlasts a back-off.
QUIET = 8  # for which it must then stay so
BUSY = 60_000  # passes of the event loop in one wait. A whole round takes about a tenth of that.

_COLLECTIONS = {
    "Deployment": ("apps", "deployments"),
    "StatefulSet": ("apps", "statefulsets"),
    "Job": ("batch", "jobs"),
    "ConfigMap": ("", "configmaps"),
    "Secret": ("", "secrets"),
    "Service": ("", "services"),
    "PersistentVolumeClaim": ("", "persistentvolumeclaims"),
    "Namespace": ("", "namespaces"),
    "Event": ("", "events"),
    "Lease": ("coordination.k8s.io", "leases"),
    "Cluster": ("cluster.karmada.io", "clusters"),
    "ResourceBinding": ("work.karmada.io", "resourcebindings"),
    "Work": ("work.karmada.io", "works"),
}


class Violation(Exception):
    """karmadad has broken a rule, or has not converged."""


class Simulation:
    """What acts, faults and invariants are given. They draw only from `random`, so that the seed fixes everything."""

    def __init__(self, seed, directory):
        self.seed, self.random = seed, Random(f"{seed}/story")
        self.fleet = MemoryFleet(directory)
        self.host, self.members = self.fleet.host, self.fleet.add_members(3)
        self.pull = self.members[3 - self.random.choice((0, 1, 1, 1, 2)) :]
        self.settings = deepcopy(SETTINGS)
        self.model, self.history = Model(), RoundHistory()
        self.replicas = []
        self.on_start = []  # called with each Replica that starts, so that a fault can outlast a restart
        self.unlisted = set()  # members that are left out of the config file
        self.round = self.version = 0
        self.trace = []  # of this round: the time, and a Step, a log record or a line of the story
        self.digest = hashlib.sha256()  # of every step, to show that a seed replays
        self.is_over = False
        self._network = Random(f"{seed}/network")
        self._states = {}
        self._violation = None
        self._calm_at = self._extra_patience = self._last_write = 0

    # For acts, faults and invariants.

    @property
    def now(self):
        return self.fleet.loop.time()

    def state(self, kind):
        """The one instance of that class, in which a feature keeps what it must remember."""
        if kind not in self._states:
            self._states[kind] = kind()
        return self._states[kind]

    def pick(self, candidates):
        """One of them at random. With none, the act does not apply."""
        if not (candidates := list(candidates)):
            raise Inapplicable
        return self.random.choice(candidates)

    def chance(self, probability):
        return self.random.random() < probability

    def next_version(self):
        self.version += 1
        return self.version

    def stored(self, cluster, kind):
        """By namespace and name. It costs no request, and is not to be changed."""
        return cluster.server.storage.objects[_COLLECTIONS[kind]]

    def find(self, cluster, name):
        """The template or the copy of that name."""
        kind, namespace = steps.TEMPLATES[name]
        return self.stored(cluster, kind).get((namespace, name))

    def copies(self, name):
        return {member.name: copy for member in self.members if (copy := self.find(member, name))}

    def binding(self, name):
        kind, namespace = steps.TEMPLATES[name]
        return self.stored(self.host, "ResourceBinding").get((namespace, f"{name}-{kind.lower()}"))

    def note(self, text):
        self.trace.append((self.now, text))

    def wait(self, seconds):
        """Lets time pass, and raises the first violation."""
        loop = self.fleet.loop
        if seconds and not self._violation:
            loop.passes_left = BUSY
            loop.run_for(seconds)
            if loop.passes_left <= 0:
                self.fail("karmadad is in a busy loop")
            loop.passes_left = math.inf
        if self._violation:
            raise self._violation

    def unsettled_for(self, seconds):
        """Says that a fault's effect may come that long from now, so the round cannot end sooner."""
        self._calm_at = max(self._calm_at, self.now + seconds)

    def allow(self, seconds):
        """Gives this round longer to converge."""
        self._extra_patience = max(self._extra_patience, seconds)

    def fail(self, message, error=None):
        details = traceback.format_exception(error) if error else []
        if not (self._violation or self.is_over):
            self._violation = Violation("\n".join([message, "".join(details)]).strip())
            if self.fleet.loop.is_running():
                self.fleet.loop.stop()

    def latency(self):
        """Mostly a few milliseconds, and now and then enough to change the order of things."""
        draw = self._network.random()
        return draw * 0.004 if draw < 0.95 else (1 - draw) * 4

    # The run.

    def start(self):
        self.fleet.loop.set_exception_handler(
            lambda _, context: self.fail(context["message"], context.get("exception"))
        )
        self.fleet.install()
        for function in registry.SETUPS:
            function(self)
        for cluster in self.fleet.clusters.values():
            storage = cluster.server.storage
            storage.listeners.append(partial(self._changed, cluster))
            storage.schedule = self._later
            cluster.server.page_size = self.random.choice((None, None, 3))
            if cluster.workloads:
                cluster.workloads.schedule = storage.defer
        push = [member for member in self.members if member not in self.pull]
        self.replicas += [Replica(self, "daemon", push, self.random.choice("ab")) for _ in range(2)]
        for member in self.pull:
            count = self.random.choice((1, 2))
            self.replicas += [Replica(self, member.name, [member], self.random.choice("ab")) for _ in range(count)]
        self._converge(quiet=0)

    def play_round(self):
        self.round += 1
        self.trace = []
        script = [self._act] * self.random.randint(4, 9)
        with ExitStack() as everything:
            for _ in range(self.random.choice((1, 1, 2, 2, 3))):
                begin, end = sorted(self.random.randint(0, len(script)) for _ in range(2))
                during = everything.enter_context(ExitStack())
                script.insert(end, during.close)
                script.insert(begin, partial(self._begin_fault, during))
            for happen in script:
                happen()
                self.wait(self.random.choice(PAUSES) * self.random.uniform(0.5, 1.5))
        for function in registry.MENDS:
            function(self)
        self._converge(QUIET)

    def close(self):
        """Raises a Violation if a task spins and will not end. It may be called again."""
        if self.is_over:
            return
        self.is_over, self.fleet.loop.passes_left = True, BUSY
        for replica in self.replicas:
            replica.process.kill()
        try:
            self.fleet.close()
        except RuntimeError:  # the loop has stopped before what it was running had ended
            if self.fleet.loop.passes_left > 0:
                raise
            raise Violation("karmadad is in a busy loop, and does not end when it is killed") from None

    def logged(self, record):
        """Takes karmadad's log. An exception that nothing expected is a violation."""
        process, text = PROCESS.get(), record.getMessage()
        self.trace.append((self.now, (process and process.name, text)))
        if text.startswith("leading ") and process.role == "daemon":
            self.history.terms += 1
        if record.exc_info:
            self.fail(f"{process} logs an unexpected exception: {text}", record.exc_info[1])
        elif SECRET_VALUE in text:
            self.fail(f"rule 13: {process} logs a Secret's value")

    def _act(self):
        while True:
            try:
                return self._draw(registry.ACTS)(self)
            except Inapplicable:
                continue

    def _begin_fault(self, during):
        fault = self._draw(registry.FAULTS)
        self.history.faults.add(fault.__name__)
        during.callback(self.note, f"{fault.__name__} ends")
        during.enter_context(fault(self))

    def _draw(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def _later(self, step):
        """Kubernetes' own controllers take their time too."""
        self.fleet.loop.call_outside(5 * self.latency(), step)

    def _changed(self, cluster, change):
        step = steps.Step(self, cluster, change)
        self.digest.update(f"{self.now!r} {cluster.name} {change.version} {step.kind} {step.name}".encode())
        if step.kind != "Lease" or (step.old or {}).get("spec", {}).get("holderIdentity") != step.obj["spec"].get(
            "holderIdentity"
        ):
            self.trace.append((self.now, step))
        steps.record(self, step)
        for invariant in registry.INVARIANTS:
            try:
                invariant(self, step)
            except AssertionError as error:
                self.fail(f"{invariant.__name__}: {step}: {error}")

    def _take_writes(self):
        """Attempts count, even those that change nothing. A warning may be repeated for as long as its cause lasts."""
        writes = (
            f"{cluster.name}: {each}" for cluster in self.fleet.clusters.values() for each in cluster.take_writes()
        )
        return [each for each in writes if " metricsreports/status " not in each]  # which is renewed like a lease

    def _divergence(self):
        for check in registry.END_STATES:
            try:
                check(self)
            except AssertionError as error:
                return f"{check.__name__}: {error}"
        return ""

    def _converge(self, quiet):
        self.note("the faults have stopped")
        self.wait(max(self._calm_at - self.now, 0))
        began = self._last_write = self.now
        while self.now - self._last_write < SETTLED or self._divergence():
            self.wait(1)
            if writes := self._take_writes():
                self._last_write = self.now
            if self.now > began + PATIENCE + self._extra_patience:
                raise Violation(f"no convergence: {self._divergence() or f'karmadad goes on writing: {writes}'}")
        self.note("the fleet has converged")
        early = self.now < began + 2 * SETTLED
        self.wait(quiet)
        writes = self._take_writes()
        # A watch backs off twice if its first retry gets 410, and its Cluster's status may say so meanwhile.
        # After a server's restart every watch does, so any status may follow that late.
        late = "/status " if "restart_a_server" in self.history.faults else " clusters/status "
        if early and writes and all(late in write for write in writes):
            self.wait(quiet)
            writes = self._take_writes()
        if problem := writes or self._divergence():
            raise Violation(f"the fleet had converged, and then: {problem}")
        self._begin_history()

    def _begin_history(self):
        ended, self.history, self._extra_patience = self.history, RoundHistory(), 0
        for binding in self.stored(self.host, "ResourceBinding").values():
            steps.record_binding(self, binding)
        for workload in self.model.workloads.values():
            workload.shifted |= bool(ended.outages) and self.round > 0
            self.history.named[workload.name] = {*workload.weights, *self.copies(workload.name)}
        for function in registry.ROUND_ENDS:
            function(self, ended)
