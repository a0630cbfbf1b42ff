"""What a sandbox is made of."""

import msgspec

from karmadad.api.objects import Object

HOST = "host"

RESOURCE_METRICS = "metrics.k8s.io/v1beta1"
CUSTOM_METRICS = "custom.metrics.k8s.io/v1beta2"
EXTERNAL_METRICS = "external.metrics.k8s.io/v1beta1"


class Nodes(msgspec.Struct, frozen=True):
    """Some simulated nodes of one size."""

    count: int = 3
    cpu: str = "32"
    memory: str = "128Gi"
    pods: int = 250
    labels: dict[str, str] = {}
    resources: dict[str, str] = {}  # extended ones, such as nvidia.com/gpu

    def manifest(self, name: str) -> Object:
        """A ready Node. It needs no heartbeat, because no member runs the controller that would miss one."""
        capacity = {"cpu": self.cpu, "memory": self.memory, "pods": str(self.pods), **self.resources}
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **self.labels}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }


class MemberSpec(msgspec.Struct, frozen=True):
    """A member cluster. Without controllers it only stores objects: nothing there makes or runs a pod."""

    name: str
    nodes: tuple[Nodes, ...] = (Nodes(),)
    controllers: bool = True
    kubernetes_version: str = ""  # fetched from conda-forge; by default it runs the sandbox's programs
    metrics: bool = False  # whether it serves the metrics APIs from the start; that takes controllers
    endpoints: bool = False  # whether its controllers include the one for EndpointSlices

    def node_manifests(self) -> list[Object]:
        sizes = [nodes for nodes in self.nodes for _ in range(nodes.count)]
        return [size.manifest(f"{self.name}-node{number}") for number, size in enumerate(sizes, 1)]


def numbered_members(
    count: int, nodes: Nodes | None = None, *, controllers: bool = True, metrics: bool = False, endpoints: bool = False
) -> list[MemberSpec]:
    names = (f"member{number}" for number in range(1, count + 1))
    return [
        MemberSpec(name, (nodes or Nodes(),), controllers, metrics=metrics and controllers, endpoints=endpoints)
        for name in names
    ]
