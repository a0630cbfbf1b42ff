"""A member's resource, custom and external metrics APIs, with values that a test sets."""

from urllib.parse import unquote

from karmadad.api.objects import dig
from tests.memory.responses import MemoryResponse

_CUSTOM = "/apis/custom.metrics.k8s.io"


class MemoryMetrics:
    """`usage` gives a pod's use of each resource, or None. `values` are by the steps of a path after the namespace.

    So they have keys such as "queue", "services/web/requests" and, with a function of the pod, "pods/*/sessions".
    """

    def __init__(self, member, clock):
        self.usage = lambda pod: None
        self.values = {}
        self._member, self._clock = member, clock
        member.metrics = self

    def respond(self, request):
        if request.path == _CUSTOM:
            return MemoryResponse(200, {"preferredVersion": {"version": "v1beta2"}})
        if request.path.startswith("/apis/metrics.k8s.io/"):
            used = [self._usage_of(pod, use) for pod in self._running(request.namespace) if (use := self.usage(pod))]
            return MemoryResponse(200, {"items": used})
        namespace, _, key = unquote(request.path).partition("/namespaces/")[2].partition("/")
        if (value := self.values.get(key)) is None:
            return MemoryResponse(404, {"kind": "Status", "message": f"there is no metric {key}"})
        if not callable(value):
            return MemoryResponse(200, {"items": [{"value": value}]})
        pods = self._running(namespace)
        return MemoryResponse(200, {"items": [{"describedObject": p["metadata"], "value": value(p)} for p in pods]})

    def _running(self, namespace):
        return running_pods(self._member, namespace)

    def _usage_of(self, pod, usage):
        containers = [{"name": pod["spec"]["containers"][0]["name"], "usage": usage}]
        timestamp = self._clock.now().isoformat()
        return {"metadata": pod["metadata"], "timestamp": timestamp, "window": "0s", "containers": containers}


def running_pods(member, namespace):
    storage = member.server.storage
    pods = storage.list(storage.kinds["v1", "pods"])
    return [p for p in pods if namespace in ("", p["metadata"]["namespace"]) and dig(p, "status", "phase") == "Running"]
