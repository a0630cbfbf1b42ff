"""What a workload needs from a cluster, in a form that estimates can be cached by."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import msgspec

from karmadad.api.binding import Binding, BindingSpec, ReplicaRequirements, TargetCluster
from karmadad.api.objects import GroupKind, Object, dig
from karmadad.core.scheduling.pod_requests import requirements_of
from karmadad.util.quantity import milli

UNLIMITED = 2**31 - 1  # the most replicas that the API can express

# Thousandths per resource, sorted by name. Each pod also requests 1 of the resource `pods`.
Requests = tuple[tuple[str, int], ...]


def with_slot(requests: Mapping[str, int]) -> Requests:
    return tuple(sorted({**requests, "pods": 1000}.items()))


def times_within(room: Mapping[str, int], requests: Iterable[tuple[str, int]]) -> int:
    """How many times the requests fit. A resource that the room lacks fits no times."""
    times = None
    for name, amount in requests:  # a plain loop, since a placement asks this of every node that has changed
        fits = room.get(name, 0) // amount
        if times is None or fits < times:
            times = fits
    return UNLIMITED if times is None else max(0, times)


class Shape(NamedTuple):
    """All that decides where one pod fits."""

    requests: Requests
    node_claim: str = ""  # as JSON, which can be hashed
    priority_class: str = ""

    @classmethod
    def of(cls, requirements: ReplicaRequirements | None) -> Self:
        if requirements is None:
            return cls(with_slot({}))
        amounts = {name: milli(quantity) for name, quantity in requirements.resource_request.items()}
        claim = requirements.node_claim
        return cls(
            with_slot({name: amount for name, amount in amounts.items() if amount > 0}),
            msgspec.json.encode(claim, order="deterministic").decode() if claim else "",
            requirements.priority_class_name,
        )

    def fits_wherever(self, other: "Shape") -> bool:
        """Whether this pod is sure to fit in the other's place."""
        return self.node_claim == other.node_claim and times_within(dict(other.requests), self.requests) >= 1


class Demand(NamedTuple):
    """The pods of one unit of a workload: one replica, or one whole set of its components."""

    namespace: str
    name: str
    pods: tuple[tuple[Shape, int], ...]
    head: Shape | None = None  # one more pod that has to fit, however many units there are

    @classmethod
    def of(cls, spec: BindingSpec) -> Self:
        if spec.components:
            pods = tuple((Shape.of(c.replica_requirements), c.replicas) for c in spec.components if c.replicas > 0)
        else:
            pods = ((Shape.of(spec.replica_requirements), 1),)
        return cls(spec.resource.namespace, spec.resource.name, pods)

    @property
    def size(self) -> int:
        return sum(count for _, count in self.pods)

    def last_pods(self, wanted: int) -> list[tuple[Shape, int]]:
        """That many of the workload's pods: the ones still to come, if they start in the order listed."""
        if len(self.pods) == 1:
            return [(self.pods[0][0], wanted)]
        pods = []
        for shape, count in reversed(self.pods):
            if wanted > 0:
                pods.append((shape, min(count, wanted)))
                wanted -= count
        return pods


def head_of(template: Object) -> Shape | None:
    """A RayService's workers are its replicas, and each cluster that has some also runs a head."""
    if GroupKind.of(template) != ("ray.io", "RayService"):
        return None
    pod = dig(template, "spec", "rayClusterConfig", "headGroupSpec", "template")
    return Shape.of(requirements_of(pod)) if pod else None


def total_requests(pods: Iterable[tuple[Shape, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for shape, count in pods:
        for name, amount in shape.requests:
            total[name] += amount * count
    return total


def pods_per_cluster(spec: BindingSpec, demand: Demand, clusters: Iterable[TargetCluster]) -> dict[str, int]:
    return {target.name: demand.size if spec.components else target.replicas for target in clusters}


def running_on(binding: Binding) -> set[str]:
    """The clusters whose status shows their whole share running."""
    shares = {target.name: target.replicas for target in binding.spec.clusters}
    return {
        item.cluster_name
        for item in binding.status.aggregated_status
        if item.health == "Healthy" and dig(item.status, "readyReplicas") in (None, shares.get(item.cluster_name))
    }
