"""The load that a test or a demo has set, and what each pod then reports. It is kept in one file of the sandbox."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

import msgspec

from karmadad.api.objects import Object, dig, labels_of
from karmadad.local.errors import ServerError, file_errors
from karmadad.local.files import write_private
from karmadad.local.sandbox.layout import Layout
from karmadad.util.quantity import parse

IDLE = {"cpu": parse("1m"), "memory": parse("16Mi")}  # of a container

_SHORT_NAMES = {
    "po": "pod",
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
    "svc": "service",
    "ing": "ingress",
}


class Load(msgspec.Struct, frozen=True):
    """One metric of a workload, a pod or another object. With no target, it is an external metric."""

    target: str  # KIND/NAME
    namespace: str
    metric: str  # cpu, memory or a custom one
    value: str | None  # None for pods that report nothing
    each: bool = False  # the value is each pod's, and not a total for the ready ones
    cluster: str = ""
    container: str = ""


def read_loads(layout: Layout) -> list[Load]:
    """Oldest first."""
    return msgspec.json.decode(layout.load.read_bytes(), type=list[Load]) if layout.load.exists() else []


def set_load(
    layout: Layout,
    target: str,
    namespace: str,
    values: Mapping[str, str | None],
    *,
    each: bool = False,
    cluster: str = "",
    container: str = "",
) -> None:
    """Sets these metrics of the target. Where several loads cover a pod, the one that was set last counts."""
    if cluster and cluster not in layout.clusters():
        raise ServerError(f"the sandbox has no member named {cluster!r}")
    for metric, value in values.items():
        if value is not None and parse(value) < 0 and metric in IDLE:
            raise ServerError(f"{metric} cannot be negative")
        if metric in IDLE and not target:
            raise ServerError(f"{metric} needs a workload or a pod, such as deployment/web")
    new = [Load(_canonical(target), namespace, *pair, each, cluster, container) for pair in values.items()]
    replaced = set(map(_subject, new))
    _write(layout, [*(load for load in read_loads(layout) if _subject(load) not in replaced), *new])


def clear_load(layout: Layout, target: str = "", namespace: str = "") -> None:
    """Forgets the loads of one target, or of all."""
    gone = _canonical(target), namespace
    _write(layout, [load for load in read_loads(layout) if target and (load.target, load.namespace) != gone])


def _write(layout: Layout, loads: list[Load]) -> None:
    with file_errors(layout.load):
        write_private(layout.load, msgspec.json.encode(loads))


def _subject(load: Load) -> tuple[str, ...]:
    return load.target, load.namespace, load.metric, load.cluster, load.container


def _canonical(target: str) -> str:
    kind, _, name = target.partition("/")
    if target and not (kind and name):
        raise ServerError(f"{target!r} is not KIND/NAME, such as deployment/web")
    kind = kind.lower().partition(".")[0]
    return target and f"{_SHORT_NAMES.get(kind, kind)}/{name}"


class LoadShares:
    """What each pod takes of the loads, given the pods of every member that is up."""

    def __init__(self, loads: Sequence[Load], pods: Mapping[str, Iterable[Object]]) -> None:
        self._loads = loads
        self._ready = Counter(
            load
            for member, its_pods in pods.items()
            for pod in filter(_is_ready, its_pods)
            for load in self._covering(member, pod)
        )

    def usage(self, member: str, pod: Object, metric: str) -> dict[str, Fraction] | None:
        """By container, or None if the pod reports none. A pod's value is split evenly among its containers."""
        names = [container["name"] for container in pod["spec"]["containers"]]
        usage = dict.fromkeys(names, IDLE[metric]) if metric in IDLE else None
        for load in self._covering(member, pod):
            if load.metric != metric or (load.container and load.container not in names):
                continue
            if load.value is None:
                usage = None
                continue
            usage = usage or dict.fromkeys(names, IDLE.get(metric, Fraction()))
            if load.each or load.target.startswith("pod/") or _is_ready(pod):
                share = parse(load.value) / (1 if load.each else max(1, self._ready[load]))
                usage |= {load.container: share} if load.container else dict.fromkeys(names, share / len(names))
        return usage

    def _covering(self, member: str, pod: Object) -> list[Load]:
        targets, namespace = _targets(pod), pod["metadata"]["namespace"]
        loads = (load for load in self._loads if load.target in targets)
        return [load for load in loads if load.namespace == namespace and load.cluster in ("", member)]


def _targets(pod: Object) -> set[str]:
    """The pod, its owners, and the Deployment that its ReplicaSet is named after."""
    targets = {f"pod/{pod['metadata']['name']}"}
    for owner in pod["metadata"].get("ownerReferences", []):
        targets.add(f"{owner['kind'].lower()}/{owner['name']}")
        if owner["kind"] == "ReplicaSet" and (suffix := labels_of(pod).get("pod-template-hash")):
            targets.add(f"deployment/{owner['name'].removesuffix(f'-{suffix}')}")
    return targets


def _is_ready(pod: Object) -> bool:
    conditions = dig(pod, "status", "conditions", default=[])
    ready = any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
