"""One daemon or agent in memory: its connections, its clock and its lock, and all that can go wrong with them."""

import asyncio
import math
import re
from collections import Counter
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from karmadad.kube.client import Client
from karmadad.kube.errors import Unreachable
from karmadad.runtime.environment import Environment
from tests.memory.loop import PROCESS, SkewedClock
from tests.memory.responses import MemoryResponse, WatchResponse
from tests.memory.server import MemoryRequest

LATENCY = 0.001  # of each request, in simulated seconds, so that requests overlap as real ones do
WRITES = r"(create|update|patch|apply|delete) (?!leases|events)"


@dataclass(eq=False)
class NetworkFault:
    """What happens to some of a process's requests, until `end()` or the end of a `with` block."""

    process: "MemoryProcess"
    effect: str
    pattern: str  # matched against the start of a request, such as "patch deployments/status shop/web"
    value: Any = None
    on: Any = None  # a cluster, or None for all
    skip: int = 0  # so many requests that match pass first
    times: float = math.inf
    ends_with_client: bool = False  # it is about an open connection, which a new client does not have
    hits: list = field(default_factory=list)  # the requests that it has struck

    def __post_init__(self):
        assert not self.pattern.startswith(("list", "watch")), "lists and watches have the verb get"

    def covers(self, cluster, request):
        return self.on in (None, cluster) and re.match(self.pattern, str(request))

    def strikes(self, cluster, request):
        if len(self.hits) >= self.times or not self.covers(cluster, request):
            return False
        self.skip -= 1
        if self.skip < 0:
            self.hits.append(request)
        return self.skip < 0

    def end(self):
        if self in self.process.faults:
            self.process.faults.remove(self)
            for _, watch in self.process.watches:
                watch.release(self)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.end()


class MemoryProcess:
    """Give a Daemon or an Agent its `environment`. Every fault takes `on=cluster`, `skip=` and `times=`."""

    def __init__(self, name, fleet, random):
        self.name = name
        self.machine = fleet  # a process can prove another dead only if theirs are the same
        self.clock = SkewedClock(fleet.clock)
        connect = partial(MemoryClient, fleet.clusters, process=self)
        self.environment = Environment(connect, self.clock, random, self._lock)
        self.latency = None  # a function that gives the seconds for each request, reply and event to arrive
        self.alive = True
        self.task = None
        self.faults = []
        self.watches = []  # each with its cluster
        self.breaks = Counter()  # by cluster, or None for all, how often its connections have been broken
        self._fleet = fleet

    def __repr__(self):
        return f"<{self.name}>"

    def kill(self):
        """As SIGKILL does: nothing more is sent, not even to release the lease. What was sent may still arrive."""
        self.alive = False
        self.drop_connections()
        self.thaw()
        if self.task:
            self.task.cancel()

    def freeze(self):
        """As SIGSTOP does. Its timers fire late, once it thaws."""
        if self.alive:
            self._fleet.loop.frozen.setdefault(self, [])

    def thaw(self):
        self._fleet.loop.thaw(self)

    def call_soon(self, callback, *args):
        """Runs a callback as this process, so not before it thaws."""
        context = Context()
        context.run(PROCESS.set, self)
        self._fleet.loop.call_soon(callback, *args, context=context)

    def drop_connections(self, on=None):
        self.breaks[on] += 1
        for cluster, watch in self.watches:
            if on in (None, cluster):
                watch.abort()

    def cut(self, on=None, *, silently=False):
        """Connections are broken and refused. `silently`, as when packets are dropped, everything hangs instead."""
        if silently:
            return self._holding(self._add("hang", "", on=on))
        self.drop_connections(on)
        return self._add("refuse", "", on=on)

    def fail(self, pattern="", code=500, *, retry_after=None, **which):
        """The server answers with that code, and does not act."""
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        reply = MemoryResponse(code, {"kind": "Status", "message": "the test made this request fail"}, **headers)
        return self._add("fail", pattern, reply, **which)

    def delay(self, pattern, seconds, **which):
        """The request takes that long to arrive. It does arrive, even if its sender has given up or died."""
        return self._add("delay", pattern, seconds, **which)

    def delay_reply(self, pattern, seconds, **which):
        return self._add("delay reply", pattern, seconds, **which)

    def lose_reply(self, pattern=WRITES, **which):
        """The server acts, and the connection breaks before it answers."""
        return self._add("lose reply", pattern, **which)

    def crash_before(self, pattern=WRITES, **which):
        return self._add("crash before", pattern, **which)

    def crash_after(self, pattern=WRITES, **which):
        return self._add("crash after", pattern, **which)

    def raise_instead(self, error, pattern="", **which):
        """No connection is made. `error` is what the transport makes of the cause, such as a `LocalFailure`."""
        self.drop_connections(which.get("on"))
        return self._add("raise", pattern, error, **which)

    def hang_credentials(self, on):
        """As a credential plugin that hangs does: whoever needs that cluster's credentials waits."""
        return self._add("hang credentials", "", on=on)

    def hold_watches(self, plurals="", on=None):
        """The events of watches on those resources, such as "works|deployments", wait until the fault ends."""
        assert isinstance(plurals, str), "plurals is a pattern, not a list"
        return self._holding(self._add("hold", f"get ({plurals})", on=on))

    def opened(self, cluster, watch):
        self.watches = [each for each in self.watches if not each[1].is_over]
        self.watches.append((cluster, watch))
        watch.lag = self.latency
        for fault in self.faults:
            if fault.effect == "hold" and fault.covers(cluster, watch.request):
                watch.hold(fault)

    def _add(self, *what, **which):
        self.faults.append(NetworkFault(self, *what, **which))
        return self.faults[-1]

    def _holding(self, fault):
        for cluster, watch in self.watches:
            if fault.covers(cluster, watch.request):
                watch.hold(fault)
        return fault

    @contextmanager
    def _lock(self, _has_lease):
        yield _MemoryLock(self.name, self.machine, self._fleet.processes)


@dataclass
class _MemoryLock:
    """A ProcessLock with no file, and with a name that is the same in every run."""

    identity: str
    machine: object
    processes: list

    def proves_dead(self, identity):
        return any((each.name, each.machine, each.alive) == (identity, self.machine, False) for each in self.processes)

    def remove_lock(self, identity):
        """There is no file to remove."""


class MemoryClient(Client):
    """The real Client, except that an attempt at a request goes to a MemoryCluster and not to a socket."""

    def __init__(self, clusters, credentials, *, process, **options):
        """`clusters` holds them by URL."""
        super().__init__(credentials, **options)
        self._clusters = clusters
        self._process = process
        self._connection, self._has_connected = None, False
        credentials.access = partial(self._access, credentials.access)
        for fault in [each for each in process.faults if each.ends_with_client and each.on.url == self.server]:
            fault.end()

    async def _access(self, access):
        faults = self._process.faults
        while any(each.effect == "hang credentials" and each.on.url == self.server for each in faults):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        return await access()

    async def __aenter__(self):
        return self

    async def _attempt(self, access, method, target, body, headers, on_newest=None):
        process = self._process
        if process.faults or not (process.latency and process.alive):  # or else the time passes on the way
            await asyncio.sleep(LATENCY)
        cluster = self._clusters.get(access.server)
        request = MemoryRequest(method, target, body, headers, "karmadad", process)
        effects = {fault.effect: fault.value for fault in process.faults if fault.strikes(cluster, request)}
        if "crash before" in effects:
            process.kill()
        if "raise" in effects:
            raise effects["raise"].with_traceback(None)
        if "hang" in effects and process.alive:
            await asyncio.Future()
        if cluster is None or not cluster.running or not process.alive or "refuse" in effects:
            raise Unreachable(f"cannot reach {access.server}: connection refused")
        if self._connection != (connection := (cluster, cluster.starts, process.breaks[cluster], process.breaks[None])):
            self._connection, after_loss, self._has_connected = connection, self._has_connected, True
            if self._on_connect:
                self._on_connect(after_loss)
        if on_newest:
            on_newest()
        if self._before_write and method != "GET":
            self._before_write()
        request.sent_at = asyncio.get_running_loop().time()
        if "fail" in effects:
            return effects["fail"]
        response = await self._exchange(cluster, request, effects)
        if response is None:
            self._connection = None
            raise Unreachable(f"{access.server} closed the connection without an answer")
        return response

    async def _exchange(self, cluster, request, effects):
        """The response, or None if it is lost."""
        latency = self._process.latency or float
        there, back = effects.get("delay", 0) + latency(), effects.get("delay reply", 0) + latency()
        if not (there or back):
            return self._arrive(cluster, request, effects)
        loop, starts = asyncio.get_running_loop(), cluster.starts
        reply = loop.create_future()

        def arrive():
            is_up = cluster.running and cluster.starts == starts
            loop.call_outside(back, answer, self._arrive(cluster, request, effects) if is_up else None)

        def answer(response):
            if not reply.done():
                reply.set_result(response)
            elif response:
                response.close()

        loop.call_outside(there, arrive)
        return await reply

    def _arrive(self, cluster, request, effects):
        response = cluster.respond(request)
        if isinstance(response, WatchResponse):
            self._process.opened(cluster, response)
        if "crash after" in effects:
            self._process.kill()
        if "lose reply" in effects or not self._process.alive:
            response.close()
            return None
        return response
