"""Reads the logs of pods on the members."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import anyio

from karmadad.api.objects import Object, annotations_of
from karmadad.api.resources import POD
from karmadad.kube import wire
from karmadad.kube.errors import Unreachable
from karmadad.kube.transport import Stream
from karmadad.query.kinds import Wanted
from karmadad.query.pods import FoundPod, find_pods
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
    line_bytes: int | None = None  # the rest of a longer line is dropped as it arrives


class ContainerLog(NamedTuple):
    """Where one container's log can be read."""

    pod: FoundPod
    container: str

    def __str__(self) -> str:
        return f"{self.pod.cluster}/{self.pod.ref.name}/{self.container}"


class CutLines:
    """Reads only the start of each line, so that a log with no line ends cannot fill the memory."""

    def __init__(self, stream: Stream, most: int) -> None:
        self._stream = stream
        self._most = most
        self._partial = b""

    async def read_lines(self) -> list[bytes]:
        """Empty at the end."""
        while chunk := await self._stream.read():
            *lines, self._partial = (line[: self._most] for line in (self._partial + chunk).split(b"\n"))
            if lines:
                return lines
        last, self._partial = self._partial, b""
        return [last] if last else []


async def find_logs(session: Session, request: LogRequest) -> Answers[list[ContainerLog]]:
    """The logs on each member. Raises if every member answered and none has a matching pod."""
    found = await find_pods(session, request.wanted, request.namespace, request.clusters, request.selector)
    logs = {
        cluster: [ContainerLog(pod, container) for pod in pods for container in _containers(pod.obj, request)]
        for cluster, pods in found.values.items()
    }
    return Answers(logs, found.errors)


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
    path = wire.object_path(POD, log.pod.ref.namespace, log.pod.address, "log")
    timeout = math.inf if request.follow else log.pod.client.timeout
    async with log.pod.client.stream(path, params, {"Accept": "*/*"}) as stream:
        source = stream if request.line_bytes is None else CutLines(stream, request.line_bytes)
        while True:
            with anyio.move_on_after(timeout) as waiting:
                lines = await source.read_lines()
            if waiting.cancelled_caught:
                raise Unreachable(f"the log stalled for {timeout:g}s")
            if not lines:
                return
            on_lines(lines)


def _containers(pod: Object, request: LogRequest) -> list[str]:
    if request.all_containers:
        fields = ("initContainers", "containers", "ephemeralContainers")
        return [container["name"] for field in fields for container in pod["spec"].get(field, ())]
    names = [container["name"] for container in pod["spec"]["containers"]]
    usual = annotations_of(pod).get(_DEFAULT_CONTAINER, "")
    return [request.container or (usual if usual in names else names[0])]
