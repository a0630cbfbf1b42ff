"""Finds pods on whichever members have them, directly or through the gateway."""

from collections.abc import Sequence
from typing import NamedTuple

from karmadad.api.cluster import Cluster
from karmadad.api.meta import LabelSelector, decode
from karmadad.api.objects import Object, Ref, Resource, annotations_of, dig
from karmadad.api.resources import POD, SERVICE
from karmadad.core.clusters import has_agent
from karmadad.core.matching.label_query import label_query
from karmadad.errors import KarmadadError
from karmadad.kube.client import Client
from karmadad.kube.discovery import Discovery
from karmadad.query.kinds import UnknownType, Wanted, find_kind
from karmadad.query.rows import CLUSTER_ANNOTATION, HOST, MERGED_KINDS, MergedRowReader, RowFilter, narrowed
from karmadad.query.session import Answers, Session

# Their pods' names end in random letters, so no other member has a pod of the same name.
_NAMES_AT_RANDOM = ("ReplicaSet", "ReplicationController", "DaemonSet", "Job")


class FoundPod(NamedTuple):
    """A pod, and how to reach it."""

    cluster: str
    client: Client
    obj: Object
    address: str  # its name in the client's URLs
    named: Object | None  # the pod, workload or Service that was asked for

    @property
    def ref(self) -> Ref:
        return Ref.of(self.obj)


async def find_pods(
    session: Session, wanted: Wanted | None, namespace: str, clusters: Sequence[str], selector: str = ""
) -> Answers[list[FoundPod]]:
    """A pod by name, a workload's pods or a selector's. Raises if every member answered and none has one."""
    namespace = namespace or session.namespace

    async def ask(cluster: Cluster) -> list[FoundPod]:
        if has_agent(cluster) and not await session.member(cluster):
            raise KarmadadError(
                "there are no credentials for it; try a kubeconfig from `karmadad kubeconfig --gateway`"
            )
        client = await session.require_member(cluster)
        named, pods = await _pods(client, wanted, namespace, selector)
        return [FoundPod(client.name, client, pod, pod["metadata"]["name"], named) for pod in pods]

    found: Answers[list[FoundPod]]
    if await session.detect_gateway():
        found = Answers({}, {})
        named, pods = await _pods(session.host, wanted, namespace, selector, merged_from=clusters)
        for cluster, its_pods in by_cluster(pods, clusters).items():
            suffix = "" if cluster == HOST else f"@{cluster}"
            found.values[cluster] = [
                FoundPod(cluster, session.host, pod, pod["metadata"]["name"] + suffix, named) for pod in its_pods
            ]
    else:
        found = await session.ask(await session.clusters(clusters), ask)
    # A custom kind need not be on every member.
    errors = {name: e for name, e in found.errors.items() if not (found.values and isinstance(e, UnknownType))}
    if not errors and not any(found.values.values()):
        subject = "/".join(filter(None, wanted)) if wanted else selector
        where = f" on {', '.join(clusters)}" if clusters else ""
        raise KarmadadError(f'no pod in the namespace {namespace} matches "{subject}"{where}')
    return Answers(found.values, errors)


async def find_one_pod(session: Session, wanted: Wanted, namespace: str, cluster: str) -> FoundPod:
    """The pod of that name, or the workload's pod that is fittest to be entered."""
    found = await find_pods(session, wanted, namespace, [cluster] if cluster else [])
    pods = [pod for member in found.values.values() for pod in member]
    failures = "; ".join(f"{name}: {error}" for name, error in found.errors.items())
    if not pods:
        raise KarmadadError(failures)
    best = min(pods, key=_unfitness)
    if best.named and best.named["kind"] == POD.kind:
        if len(pods) > 1:
            members = ", ".join(pod.cluster for pod in pods)
            raise KarmadadError(f'{members} each have a pod named "{wanted.name}"; name one with -C {best.cluster}')
        owners = best.obj["metadata"].get("ownerReferences", [])
        if failures and not any(owner["kind"] in _NAMES_AT_RANDOM for owner in owners):
            raise KarmadadError(
                f'{best.cluster} has a pod named "{wanted.name}", but so may a member that could not be asked; '
                f"name one with -C {best.cluster} ({failures})"
            )
    if failures:
        session.warn(failures)
    return best


def by_cluster(objects: Sequence[Object], clusters: Sequence[str]) -> dict[str, list[Object]]:
    """The items of one of the gateway's merged lists, for these members or for all, in order of the member's name."""
    groups: dict[str, list[Object]] = {}
    for obj in objects:
        groups.setdefault(annotations_of(obj).get(CLUSTER_ANNOTATION, HOST), []).append(obj)
    return {name: groups[name] for name in sorted(groups) if name in clusters or not clusters}


def pod_port(pod: FoundPod, port: str) -> str:
    """`[LOCAL:]REMOTE` in the pod's terms. For a Service, REMOTE is one of its own ports, as in kubectl."""
    if not pod.named or (pod.named["apiVersion"], pod.named["kind"]) != (SERVICE.api_version, SERVICE.kind):
        return port
    local, colon, remote = port.rpartition(":")
    for each in pod.named["spec"].get("ports", []):
        if remote in (str(each["port"]), each.get("name")) and each.get("protocol", "TCP") == "TCP":
            return f"{local if colon else each['port']}:{each.get('targetPort', each['port'])}"
    raise KarmadadError(f"{Ref.of(pod.named)} has no TCP port {remote}")


def _unfitness(pod: FoundPod) -> tuple[bool, bool, bool]:
    conditions = dig(pod.obj, "status", "conditions", default=[])
    ready = any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)
    return dig(pod.obj, "status", "phase") != "Running", "deletionTimestamp" in pod.obj["metadata"], not ready


async def _pods(
    client: Client, wanted: Wanted | None, namespace: str, selector: str, merged_from: Sequence[str] | None = None
) -> tuple[Object | None, list[Object]]:
    """The wanted object, and its pods. For a gateway, `merged_from` has the members to ask, or none for all."""
    named = None
    if wanted:
        resource = await _kind(client, wanted.type)
        if merged_from is not None and resource.group_kind in MERGED_KINDS:
            selection = RowFilter(namespace, [wanted.name], narrowed("", merged_from), "")
            namesakes = [row.obj for row in await MergedRowReader(client, resource, selection).read()]
        else:
            namesakes = list(filter(None, [await client.find(resource, namespace, wanted.name)]))
        named = namesakes[0] if namesakes else None
        if named is None or resource == POD:
            return named, namesakes
        selector = _pod_selector(named)
    return named, sorted(await client.list(POD, namespace, labels=narrowed(selector, merged_from or ())), key=Ref.of)


async def _kind(client: Client, text: str) -> Resource:
    if not text:
        return POD
    discovery = Discovery(client)
    await discovery.refresh()
    return find_kind(discovery.served(), text)


def _pod_selector(workload: Object) -> str:
    selector = dig(workload, "spec", "selector", default={})
    if isinstance(selector, dict):
        # Services and ReplicationControllers have a plain map.
        full = selector if selector.keys() <= {"matchLabels", "matchExpressions"} else {"matchLabels": selector}
        if query := label_query(decode(full, LabelSelector)):
            return query
    raise KarmadadError(f"{Ref.of(workload)} has no selector for pods; name a pod instead")
