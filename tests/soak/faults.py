"""Two daemons that reach a fleet through proxies, and all that is done to them. Each fault lasts for a `with` block."""

import signal
import time
from contextlib import ExitStack, contextmanager

from aiohttp import web

from tests.harness.daemon import DaemonProcess
from tests.harness.proxy import Proxy
from tests.harness.records import CLUSTER, condition
from tests.harness.waiting import eventually

PATIENCE = 120
TIMERS = {
    "health": {"interval": "400ms", "timeout": "2s", "failureThreshold": "500ms", "successThreshold": "0s"},
    "failover": {"after": "1s", "evictionRate": 20},
    "leaderElection": {"leaseDuration": "8s", "renewDeadline": "7s", "retryPeriod": "500ms"},
}


class CompactingProxy(Proxy):
    """Answers a watch from before `compacted` as a server does whose history has been cut there."""

    compacted = 0

    async def _forward(self, request, body):
        if "watch" in request.query and 0 < int(request.query.get("resourceVersion") or 0) < self.compacted:
            status = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"}
            reply = web.json_response({"type": "ERROR", "object": status})
            reply.text += "\n"
            return reply
        return await super()._forward(request, body)


class Faults:
    OF_PROCESSES = ("kill_every_daemon", "kill_the_leader", "freeze_the_leader")
    OF_THE_WORLD = (
        "stop_a_member",
        "freeze_a_member",
        "throttle_a_member",
        "fail_a_member",
        "compact",
        "rotate_tokens",
    )
    ALL = (*OF_PROCESSES, *OF_THE_WORLD, "restart_the_host")

    def __init__(self, fleet, new_directory, random):
        self.fleet, self.random = fleet, random
        self.stack = ExitStack()
        self.proxies = {api.name: CompactingProxy(api, new_directory("proxy")) for api in fleet.clusters}
        host, *members = self.proxies.values()
        config = {
            "host": {"kubeconfig": host.kubeconfig},
            "members": [{"name": member.name, "kubeconfig": member.kubeconfig} for member in members],
        }
        self.daemons = [DaemonProcess(fleet, new_directory("daemon"), config | TIMERS, fork=True) for _ in range(2)]
        for each in (*self.proxies.values(), *self.daemons):
            self.stack.callback(each.close)

    def readiness(self):
        """By member, its Ready condition's status and since when."""
        found = {each["metadata"]["name"]: condition(each, "Ready") for each in self.fleet.host.list(*CLUSTER)}
        return {name: (ready.get("status"), ready.get("lastTransitionTime")) for name, ready in found.items()}

    def all_ready(self):
        return [status for status, _ in self.readiness().values()] == ["True"] * len(self.fleet.members)

    def leader(self, among=None):
        leading = (each for each in among or self.daemons if each.is_ready() and _leads(each))
        return next(leading, None)

    @contextmanager
    def kill_every_daemon(self):
        for daemon in self.daemons:
            daemon.kill()
        yield
        for daemon in self.daemons:
            daemon.start(wait=False)

    @contextmanager
    def kill_the_leader(self):
        leader = eventually(self.leader, PATIENCE)
        leader.kill()
        yield
        leader.start(wait=False)

    @contextmanager
    def freeze_the_leader(self):
        leader = eventually(self.leader, PATIENCE)
        leader.signal(signal.SIGSTOP)
        try:
            eventually(lambda: self.leader([each for each in self.daemons if each is not leader]), PATIENCE)
            yield
        finally:
            leader.signal(signal.SIGCONT)

    @contextmanager
    def stop_a_member(self):
        with self._some_member().stopped():
            yield
            self._linger()

    @contextmanager
    def freeze_a_member(self):
        with self._some_member().frozen():
            yield
            self._linger()

    def throttle_a_member(self):
        return self._refuse(429)

    def fail_a_member(self):
        return self._refuse(500)

    @contextmanager
    def restart_the_host(self):
        with self.fleet.host.stopped():
            self._linger()
        yield

    @contextmanager
    def compact(self):
        for proxy in self.proxies.values():
            proxy.cut()
        yield
        latest = self.fleet.host.request("GET", "/apis/coordination.k8s.io/v1/leases")["metadata"]["resourceVersion"]
        for proxy in self.proxies.values():
            proxy.compacted = int(latest)
            proxy.heal()

    @contextmanager
    def rotate_tokens(self):
        for proxy in self.proxies.values():
            proxy.rotate_token()
        yield

    @contextmanager
    def _refuse(self, code):
        """Everything, or only writes, which leaves the member looking well."""
        proxy, only_writes = self.proxies[self._some_member().name], self.random.random() < 0.4
        proxy.fail(code, when=lambda method, path: method != "GET" or not only_writes)
        yield
        self._linger()
        proxy.heal()

    def _some_member(self):
        return self.random.choice(self.fleet.members)

    def _linger(self):
        """Some outages end before failover begins, some during it, and some after."""
        time.sleep(self.random.uniform(0, 4))


def _leads(daemon):
    """Parsing all of its metrics would cost more than the rest of a round's polling."""
    return "\nkarmadad_leader 1.0\n" in daemon.get("/metrics")[1]
