"""Finds pods on the members, and reads their logs."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import anyio

from karmadad.api.cluster import Cluster
from karmadad.api.meta import LabelSelector, decode
from karmadad.api.objects import Object, Ref, annotations_of, dig
from karmadad.api.resources import POD
from karmadad.core.matching.label_query import label_query
from karmadad.errors import KarmadadError
from karmadad.kube import wire
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.kube.errors import Unreachable
from karmadad.query.kinds import UnknownType, Wanted, find_kind
from karmadad.query.session import Answers, Session

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class LogRequest(NamedTuple):
    """Whose logs to read, and which part of them."""

    wanted: Wanted | None  # a workload, or with no type a pod; None with a selector
    selector: str = ""
    namespace: str = ""
    clusters: Sequence[str] = ()
    container: str = ""
    all_containers: bool = False
    follow: bool = False
    previous: bool = False
    timestamps: bool = False
    tail: int = -1  # lines; negative for all
    since: float | None = None  # seconds


class ContainerLog(NamedTuple):
    """Where one container's log can be read."""

    client: Client
    pod: Ref
    container: str

    def __str__(self) -> str:
        return f"{self.client.name}/{self.pod.name}/{self.container}"


async def find_logs(session: Session, request: LogRequest) -> Answers[list[ContainerLog]]:
    """The logs on each member. Raises if every member answered and none has a matching pod."""
    namespace = request.namespace or session.namespace

    async def find(cluster: Cluster) -> list[ContainerLog]:
        client = await session.require_member(cluster)
        pods = sorted(await _pods(client, namespace, request), key=Ref.of)
        return [ContainerLog(client, Ref.of(pod), container) for pod in pods for container in _containers(pod, request)]

    found = await session.ask(await session.clusters(request.clusters), find)
    # A custom kind need not be on every member.
    errors = {name: e for name, e in found.errors.items() if not (found.values and isinstance(e, UnknownType))}
    if not errors and not any(found.values.values()):
        subject = "/".join(filter(None, request.wanted)) if request.wanted else request.selector
        raise KarmadadError(f'no pod in the namespace {namespace} matches "{subject}"')
    return Answers(found.values, errors)


async def read_log(log: ContainerLog, request: LogRequest, on_lines: Callable[[list[bytes]], None]) -> None:
    """Passes on the log's lines as they arrive. They are the container's own bytes, so escape them to show them."""
    options = {
        "container": log.container,
        "follow": "true" if request.follow else "",
        "previous": "true" if request.previous else "",
        "timestamps": "true" if request.timestamps else "",
        "tailLines": str(request.tail) if request.tail >= 0 else "",
        "sinceSeconds": str(math.ceil(request.since)) if request.since else "",
    }
    params = {key: value for key, value in options.items() if value}
    path = wire.object_path(POD, log.pod.namespace, log.pod.name, "log")
    timeout = math.inf if request.follow else log.client.timeout
    async with log.client.stream(path, params, {"Accept": "*/*"}) as stream:
        while True:
            with anyio.move_on_after(timeout) as waiting:
                lines = await stream.read_lines()
            if waiting.cancelled_caught:
                raise Unreachable(f"the log stalled for {timeout:g}s")
            if not lines:
                return
            on_lines(lines)


async def _pods(client: Client, namespace: str, request: LogRequest) -> list[Object]:
    if request.wanted is None:
        return await client.list(POD, namespace, labels=request.selector)
    resource, name = POD, request.wanted.name
    if request.wanted.type:
        discovery = Discovery(client)
        await discovery.refresh()
        resource = find_kind(discovery.served(), request.wanted.type)
    obj = await client.find(resource, namespace, name)
    if obj is None or resource == POD:
        return [obj] if obj else []
    return await client.list(POD, namespace, labels=_pod_selector(obj))


def _pod_selector(workload: Object) -> str:
    selector = dig(workload, "spec", "selector", default={})
    if isinstance(selector, dict):
        # Services and ReplicationControllers have a plain map.
        full = selector if selector.keys() <= {"matchLabels", "matchExpressions"} else {"matchLabels": selector}
        if query := label_query(decode(full, LabelSelector)):
            return query
    raise KarmadadError(f"{Ref.of(workload)} has no selector for pods; name a pod, or give --selector")


def _containers(pod: Object, request: LogRequest) -> list[str]:
    if request.all_containers:
        fields = ("initContainers", "containers", "ephemeralContainers")
        return [container["name"] for field in fields for container in pod["spec"].get(field, ())]
    names = [container["name"] for container in pod["spec"]["containers"]]
    usual = annotations_of(pod).get(_DEFAULT_CONTAINER, "")
    return [request.container or (usual if usual in names else names[0])]
