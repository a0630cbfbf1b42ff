"""The harness's `Fleet`, `Audit` and `DaemonProcess`, in memory, so that a test reads the same here as end to end."""

import signal
from dataclasses import replace
from functools import partial

import anyio

from karmadad.agent import Agent
from karmadad.api.objects import dig
from karmadad.config import Config
from karmadad.daemon import Daemon
from karmadad.kube.errors import Unreachable
from karmadad.local.sandbox.spec import MemberSpec
from tests.harness.audit import Audit, Write
from tests.harness.daemon import SHORT_TIMERS, DaemonProcess, member_entries
from tests.harness.fleet import Fleet
from tests.memory.pods import PodRunner
from tests.memory.process import LATENCY, MemoryClient
from tests.memory.proxy import MemoryProxy
from tests.memory.responses import MemoryResponse
from tests.memory.server import MemoryRequest


class SimulatedFleet(Fleet):
    """A host, and members that have the sandbox's nodes and run the pods of Deployments."""

    def __init__(self, memory, count=3):
        self.memory = memory
        self.proxies = {}  # by URL
        self.writes = []
        super().__init__(self._audited(memory.host), [])
        for number in range(1, count + 1):
            self.members.append(self.new_member(f"member{number}"))
        self.clusters += self.members
        memory.members += self.members

    def new_member(self, name):
        """A cluster that no daemon's config names yet."""
        member = self._audited(self.memory.add_cluster(name))
        for node in MemberSpec(name).node_manifests():
            member.create(node)
        PodRunner(member, self.memory.loop, self.memory.clock)
        return member

    def start_proxy(self, cluster, counter=None):
        proxy = MemoryProxy(cluster, self.memory.add_cluster(f"proxy{len(self.proxies)}"), counter)
        self.proxies[proxy.url] = proxy
        return proxy

    def now(self):
        """In simulated seconds."""
        return self.memory.loop.time()

    def audit(self):
        return MemoryAudit(self.writes, [cluster.name for cluster in self.clusters])

    def _audited(self, cluster):
        cluster.daemon_kubeconfig = cluster.kubeconfig
        cluster.audit = partial(MemoryAudit, self.writes, [cluster.name])
        return cluster


class MemoryAudit(Audit):
    """A mark in the list of the writes that daemons have made."""

    def __init__(self, writes, clusters):
        self._writes = writes
        super().__init__(clusters)

    def mark(self):
        self._mark = len(self._writes)

    def _settled(self, cluster):
        return [write for write in self._writes[self._mark :] if write.cluster == cluster]


class SimulatedDaemon(DaemonProcess):
    """A Daemon or an Agent with a config file, in the event loop of the fleet."""

    def __init__(self, fleet, config_path, overrides=None, *, command="run"):  # no call to super(), which has a process
        self.fleet, self.config_path = fleet, config_path
        host = {"kubeconfig": fleet.host.kubeconfig}
        self.config = {"host": host, "members": member_entries(fleet.members), "listen": "", **SHORT_TIMERS}
        self.configure(**(overrides or {}))
        self._kind = {"run": Daemon, "agent": Agent}[command]
        self._run = None

    @property
    def running(self):
        return bool(self._run) and not self._run.ended

    @property
    def process(self):
        """The MemoryProcess of its present run, which takes faults."""
        return self._run.process

    def start(self, *, wait=True):
        if not self.running:
            self.stop()  # a killed run may still be unwinding
            self._run = _Run(self.fleet, self._kind, Config.load(self.config_path))
        if wait:
            self.fleet.memory.until(self.is_ready)
        return self

    def stop(self):
        if self._run:
            self._run.end()
            self.fleet.memory.call(lambda: self._run.task)

    def kill(self):
        """No request leaves it from now on, so it keeps its lease. A proxy's counter may call this."""
        self._run.process.kill()
        self._run.end()

    def signal(self, number):
        assert number == signal.SIGHUP
        self.fleet.memory.call(self._run.service.set_members, Config.load(self.config_path).members)

    def is_ready(self):
        return self.running and self._run.serving

    def metrics(self):
        families = self.fleet.memory.call(lambda: list(self._run.service.metrics.collect()))
        return [sample for family in families for sample in family.samples]


class _Run:
    """What a process would be, from one start to its end."""

    def __init__(self, fleet, kind, config):
        memory = fleet.memory
        self.fleet = fleet
        self.serving = self.ended = False
        self.process = memory.new_process()
        connect = partial(AuditedClient, fleet, self.process)
        self.service = kind(config, environment=replace(self.process.environment, connect=connect))
        self._scope = memory.call(anyio.CancelScope)
        self.task = memory.spawn(self._serve)

    def end(self):
        self.ended = True
        self.fleet.memory.loop.call_soon(self._scope.cancel)

    async def _serve(self):
        with self._scope:
            async with self.service:
                self.serving = True
                await anyio.sleep_forever()


class AuditedClient(MemoryClient):
    """It goes through the proxy at its address, if there is one, and notes each write that a server has answered."""

    def __init__(self, fleet, process, credentials, **options):
        super().__init__(fleet.memory.clusters, credentials, process=process, **options)
        self._fleet = fleet

    async def _attempt(self, access, method, target, body, headers, on_newest=None):
        proxy, attempt = self._fleet.proxies.get(access.server), super()._attempt

        async def send(refusal=0):
            if not self._process.alive:
                raise Unreachable("the process has been killed")
            if refusal:
                await anyio.sleep(LATENCY)
                return MemoryResponse(refusal, {"kind": "Status", "code": refusal, "message": "the proxy says no"})
            response = await attempt(access, method, target, body, headers, on_newest)
            if method != "GET":
                cluster = proxy.upstream if proxy else self._fleet.memory.clusters[access.server]
                self._note(cluster.name, MemoryRequest(method, target, body, headers, "karmadad"), response.status)
            return response

        return await (proxy.forward(method, target, body, send) if proxy else send())

    def _note(self, cluster, request, code):
        verb = "patch" if request.verb == "apply" else request.verb
        name = request.name or dig(request.body, "metadata", "name", default="")
        self._fleet.writes.append(
            Write(cluster, verb, request.plural, request.subresource, request.namespace, name, code)
        )


class SimulatedTime:
    """Takes the place of the module `time` in the harness, so that waiting lets simulated time pass."""

    def __init__(self, memory):
        self.monotonic, self.sleep = memory.loop.time, memory.advance
