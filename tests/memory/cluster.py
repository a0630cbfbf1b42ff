"""A cluster in memory, as a test sees it (an `Api`) and as karmadad's requests reach it."""

import re
from contextlib import contextmanager

from tests.harness.api import Api
from tests.memory.responses import MemoryResponse, WatchResponse, encoded
from tests.memory.server import MemoryRequest, MemoryServer
from tests.memory.workloads import WorkloadControllers


class MemoryCluster(Api):
    """The harness's `Api` on a server in memory. It also records karmadad's requests, and can make them fail."""

    def __init__(self, name, clock):  # no call to super(), which would read a kubeconfig
        self.name, self.url = name, f"https://{name}.invalid"
        self.server = MemoryServer(name, clock)
        self.endpoint = self
        self.requests = []  # karmadad's, not the test's
        self.running = True
        self.starts = 1
        self.workloads = None
        self.metrics = None  # a MemoryMetrics, if it serves those APIs
        self.watches = []
        self._faults = []
        self._plurals = {}

    def take_writes(self, ignore=("leases", "events")):
        """karmadad's attempts to write since the last call, such as "patch deployments/status shop/web"."""
        requests, self.requests = self.requests, []
        return [str(each) for each in requests if each.verb != "get" and not each.dry_run and each.plural not in ignore]

    @contextmanager
    def failing(self, pattern, code=500):
        """Answers with that code to karmadad's requests that match, such as "get works" or "(create|patch) "."""
        self._faults.append((pattern, code))
        try:
            yield
        finally:
            self._faults.remove((pattern, code))

    def run_workloads(self):
        """Starts the controllers of Deployments, StatefulSets and Jobs."""
        self.workloads = WorkloadControllers(self.server.storage)

    @property
    def runs_pods(self):
        """While it is False, a workload that changes here has no ready replica, and no Job ends."""
        return self.workloads.runs_pods

    @runs_pods.setter
    def runs_pods(self, runs):
        if self.workloads:
            self.workloads.run_pods(runs)
            self.server.storage.run_controllers()

    def compact(self):
        """Forgets its history. Open watches go on, but one that resumes from before now gets 410, as does a list."""
        self.server.storage.compact()

    def snapshot(self):
        return self.server.storage.snapshot()

    def restore(self, snapshot, *, bump=False):
        """Restarts with the objects of the snapshot. Resource versions go back too, unless they are bumped."""
        with self.stopped():
            self.server.storage.restore(snapshot, bump=bump)

    def wipe(self):
        with self.stopped():
            self.server.wipe()

    def stop(self):
        self.running = False
        for watch in list(self.watches):
            watch.close()

    def start(self):
        self.running = True
        self.starts += 1

    def send(self, method, target, body=None, headers=None):
        """The test's own requests, which work even while the cluster is stopped."""
        code, reply = self.server.answer(MemoryRequest(method, target, body, headers, "tests"))
        return code, encoded(reply)

    def respond(self, request):
        self.requests.append(request)
        for pattern, code in self._faults:
            if re.match(pattern, str(request)):
                return MemoryResponse(code, {"kind": "Status", "message": "the test made this request fail"})
        if self.metrics and "metrics.k8s.io" in request.path:
            return self.metrics.respond(request)
        if request.path in ("/api", "/apis"):
            etag = str(self.server.storage.kinds_version)
            unchanged = request.headers.get("If-None-Match") == etag
            return MemoryResponse(*((304, {}) if unchanged else self.server.answer(request)), ETag=etag)
        code, reply = self.server.answer(request)
        return WatchResponse(self, request, reply) if isinstance(reply, list) else MemoryResponse(code, reply)
