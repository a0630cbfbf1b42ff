"""A workload's pods and events on all of its members, directly or through the gateway, as plain rows."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from karmadad.api.cluster import Cluster
from karmadad.api.objects import GroupKind, Object, Ref, annotations_of, dig
from karmadad.api.resources import EVENT
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.errors import KubeError
from karmadad.kube.wire import field_equals
from karmadad.query.describe import last_seen
from karmadad.query.kinds import Wanted
from karmadad.query.pods import FoundPod, find_pods
from karmadad.query.rows import CLUSTER_ANNOTATION, HOST
from karmadad.query.session import Answers, Session

_DEPLOYMENT = GroupKind("apps", "Deployment")


class PodRow(NamedTuple):
    """One pod, as `kubectl get` tells of it."""

    cluster: str
    name: str
    status: str
    ready: int
    containers: int
    restarts: int
    node: str
    created_at: datetime


class EventRow(NamedTuple):
    """One event, on a member or on the host."""

    cluster: str
    uid: str
    type: str
    reason: str
    about: str
    message: str
    times: int
    last_seen: datetime


def wanted_for(ref: Ref) -> Wanted:
    return Wanted(str(ref.group_kind), ref.name)


async def read_pods(session: Session, ref: Ref, clusters: Sequence[str]) -> Answers[list[PodRow]]:
    """Raises if the kind has no pods, or if none of the members has any."""
    found = await find_pods(session, wanted_for(ref), ref.namespace, clusters)
    return Answers({name: list(map(_pod_row, pods)) for name, pods in found.values.items()}, found.errors)


async def read_events(session: Session, ref: Ref, clusters: Sequence[str]) -> Answers[list[EventRow]]:
    """Those about the template on the host, and about its copies and their pods on these members."""
    pods = await _any_pods(session, ref, clusters)
    subjects = {(ref.kind, ref.name), *(("Pod", pod.ref.name) for pod in pods)}

    def is_wanted(event: Object) -> bool:
        kind, name = (str(dig(event, "involvedObject", key, default="")) for key in ("kind", "name"))
        is_its_set = ref.group_kind == _DEPLOYMENT and (kind, name.rpartition("-")[0]) == ("ReplicaSet", ref.name)
        return is_its_set or (kind, name) in subjects

    async def read(client: Client, server: str) -> list[EventRow]:
        fields = "" if ref.namespace else field_equals("involvedObject.name", ref.name)
        return [
            _event_row(each, server)
            for each in await client.list(EVENT, ref.namespace, fields=fields)
            if is_wanted(each)
        ]

    async def ask(cluster: Cluster) -> list[EventRow]:
        return await read(await session.require_member(cluster), cluster.metadata.name)

    # The gateway's list has the members' events too.
    members = [] if session.is_gateway else await session.visible_clusters() or []
    answers = await session.ask((each for each in members if each.metadata.name in clusters), ask)
    try:
        answers.values[HOST] = await read(session.host, HOST)
    except KubeError as error:
        answers.errors[HOST] = error
    return answers


async def _any_pods(session: Session, ref: Ref, clusters: Sequence[str]) -> list[FoundPod]:
    if not (clusters and ref.namespace):
        return []
    try:
        found = await find_pods(session, wanted_for(ref), ref.namespace, clusters)
    except KarmadadError:  # it has no pods, and may have events all the same
        return []
    return [pod for pods in found.values.values() for pod in pods]


def _pod_row(pod: FoundPod) -> PodRow:
    obj = pod.obj
    containers = dig(obj, "status", "containerStatuses", default=[])
    states = [each.get("state") for each in (*dig(obj, "status", "initContainerStatuses", default=[]), *containers)]
    waiting = next(filter(None, (dig(state, "waiting", "reason") for state in states)), "")
    status = waiting or dig(obj, "status", "reason") or dig(obj, "status", "phase", default="Pending")
    return PodRow(
        cluster=pod.cluster,
        name=pod.ref.name,
        status="Terminating" if "deletionTimestamp" in obj["metadata"] else status,
        ready=sum(bool(each.get("ready")) for each in containers),
        containers=len(obj["spec"]["containers"]),
        restarts=sum(each.get("restartCount", 0) for each in containers),
        node=obj["spec"].get("nodeName", ""),
        created_at=datetime.fromisoformat(obj["metadata"]["creationTimestamp"]),
    )


def _event_row(event: Object, server: str) -> EventRow:
    about = event["involvedObject"]
    return EventRow(
        cluster=annotations_of(event).get(CLUSTER_ANNOTATION, HOST) if server == HOST else server,
        uid=event["metadata"].get("uid", ""),
        type=event.get("type", ""),
        reason=event.get("reason", ""),
        about=f"{about.get('kind', '')} {about.get('name', '')}",
        message=event.get("message", ""),
        times=dig(event, "series", "count") or event.get("count") or 1,
        last_seen=last_seen(event),
    )
