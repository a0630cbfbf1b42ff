"""The kinds that the gateway's root takes from the members, and their place in the host's discovery documents."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from karmadad.api.objects import Object, Resource
from karmadad.api.resources import EVENT, POD

METRICS = "metrics.k8s.io"
REPLICA_SET = Resource("apps", "v1", "ReplicaSet", "replicasets", namespaced=True)
NEW_EVENT = Resource("events.k8s.io", "v1", "Event", "events", namespaced=True)
POD_METRICS = Resource(METRICS, "v1beta1", "PodMetrics", "pods", namespaced=True)
NODE_METRICS = Resource(METRICS, "v1beta1", "NodeMetrics", "nodes", namespaced=False)

MERGED = (POD, REPLICA_SET, EVENT, NEW_EVENT, POD_METRICS)
POD_STREAMS = {
    "log": "Pod",
    "exec": "PodExecOptions",
    "attach": "PodAttachOptions",
    "portforward": "PodPortForwardOptions",
}


class _Offer(NamedTuple):
    """What the gateway serves of one kind, whatever the host does."""

    resource: Resource
    verbs: Sequence[str]
    short_names: Sequence[str] = ()


_OFFERS = (
    _Offer(POD, ("get", "list", "watch"), ["po"]),
    _Offer(REPLICA_SET, ("get", "list", "watch"), ["rs"]),
    _Offer(NODE_METRICS, ("get", "list")),
    _Offer(POD_METRICS, ("get", "list")),
)
_API_VERSIONS = tuple(dict.fromkeys(offer.resource.api_version for offer in _OFFERS))

_ROOTS = (("api", "v1"), ("apis", "apps", "v1"), ("apis", METRICS, POD_METRICS.version))
DOCUMENTS = frozenset(root[:steps] for root in _ROOTS for steps in range(1, len(root) + 1))


def completed(path: Sequence[str], document: Object | None) -> Object:
    """The host's document at one of `DOCUMENTS`, with what it lacks. None stands for one that it does not have.

    The host's own metrics are replaced: they are of its own pods, or of an APIService that is meant for the members.
    """
    match path, (document or {}).get("kind"):
        case [root], "APIGroupDiscoveryList" if document:
            return _aggregated(document, core=root == "api")
        case ["api"], _:
            return document or {"kind": "APIVersions", "versions": ["v1"]}
        case ["apis"], _:
            groups = [each for each in (document or {}).get("groups") or () if each["name"] != METRICS]
            lacking = [name for name in ("apps", METRICS) if all(each["name"] != name for each in groups)]
            return {"kind": "APIGroupList", "apiVersion": "v1", "groups": [*groups, *map(_group, lacking)]}
        case ["apis", group], _:
            return document or {"kind": "APIGroup", "apiVersion": "v1", **_group(group)}
    api_version = "/".join(path[1:])
    resources = (document or {}).get("resources") or []
    served = {each["name"] for each in resources}
    lacking_resources = [each for each in _resources(api_version) if each["name"] not in served]
    empty = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version}
    return {**(document or empty), "resources": [*resources, *lacking_resources]}


def _group(name: str) -> Object:
    api_version = next(each for each in _API_VERSIONS if each.startswith(f"{name}/"))
    version = {"groupVersion": api_version, "version": api_version.partition("/")[2]}
    return {"name": name, "versions": [version], "preferredVersion": version}


def _resources(api_version: str) -> Iterator[Object]:
    for resource, verbs, short_names in _OFFERS:
        if resource.api_version == api_version:
            entry = {"singularName": "", "namespaced": resource.namespaced}
            yield {**entry, "name": resource.plural, "kind": resource.kind, "verbs": verbs, "shortNames": short_names}
            for name, kind in POD_STREAMS.items() if resource == POD else ():
                yield {**entry, "name": f"pods/{name}", "kind": kind, "verbs": _verbs_of_stream(name)}


def _aggregated(document: Object, *, core: bool) -> Object:
    """The form of apidiscovery.k8s.io, which has every group's resources in one document."""
    groups = {each.get("metadata", {}).get("name", ""): each for each in document.get("items") or ()}
    groups.pop(METRICS, None)
    for offer in _OFFERS:
        name, number = offer.resource.group, offer.resource.version
        if core != (not name):
            continue
        group = groups.get(name) or {"metadata": {"name": name}}
        versions = {each["version"]: each for each in group.get("versions") or ()}
        version = versions.get(number) or {"version": number, "freshness": "Current"}
        resources = version.get("resources") or []
        if all(each["resource"] != offer.resource.plural for each in resources):
            versions[number] = {**version, "resources": [*resources, _aggregated_resource(offer)]}
            groups[name] = {**group, "versions": list(versions.values())}
    return {**document, "items": list(groups.values())}


def _aggregated_resource(offer: _Offer) -> Object:
    resource = offer.resource

    def response(kind: str) -> Object:
        return {"responseKind": {"group": resource.group, "version": resource.version, "kind": kind}}

    streams = POD_STREAMS.items() if resource == POD else ()
    return {
        "resource": resource.plural,
        **response(resource.kind),
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "singularResource": "",
        "verbs": offer.verbs,
        "shortNames": offer.short_names,
        "subresources": [
            {"subresource": name, **response(kind), "verbs": _verbs_of_stream(name)} for name, kind in streams
        ],
    }


def _verbs_of_stream(name: str) -> list[str]:
    return ["get"] if name == "log" else ["create", "get"]
