"""A member's resource, custom and external metrics APIs, which its API server aggregates. They report the set load."""

from collections.abc import Sequence
from fractions import Fraction

from aiohttp import web

from karmadad.api.objects import Object, dig, labels_of
from karmadad.api.resources import NODE, POD
from karmadad.kube.errors import NotFound
from karmadad.local.sandbox.kubelet.pods import Kubelet, timestamp
from karmadad.local.sandbox.layout import Layout
from karmadad.local.sandbox.load import IDLE, Load, LoadShares, read_loads
from karmadad.local.sandbox.spec import CUSTOM_METRICS, EXTERNAL_METRICS, RESOURCE_METRICS
from karmadad.util.quantity import canonical

# An autoscaler ignores a new pod's CPU until a whole window has passed since it became ready.
_WINDOW_SECONDS = 1

# Discovery has to name something in each group, or clients report it as broken.
_DISCOVERY = {
    RESOURCE_METRICS: [("nodes", "NodeMetrics", False), ("pods", "PodMetrics", True)],
    CUSTOM_METRICS: [("pods/load", "MetricValueList", True)],
    EXTERNAL_METRICS: [("load", "ExternalMetricValueList", True)],
}


class MetricsServer:
    """Pods and nodes are read from the API server for each request, so it is the judge of selectors."""

    def __init__(self, kubelet: Kubelet, fleet: Sequence[Kubelet], layout: Layout) -> None:
        self._client = kubelet.client
        self._member = kubelet.client.name
        self._fleet = fleet
        self._layout = layout

    def routes(self) -> list[web.RouteDef]:
        resource, namespace = f"/apis/{RESOURCE_METRICS}", "namespaces/{namespace}"
        return [
            *(web.get(f"/apis/{version}", self._discovery) for version in _DISCOVERY),
            *(web.get(f"{resource}/{path}", self._nodes) for path in ("nodes", "nodes/{name}")),
            *(web.get(f"{resource}/{path}", self._pods) for path in ("pods", f"{namespace}/pods")),
            web.get(f"{resource}/{namespace}/pods/{{name}}", self._pods),
            web.get(f"/apis/{CUSTOM_METRICS}/{namespace}/{{resource}}/{{name}}/{{metric}}", self._custom),
            web.get(f"/apis/{EXTERNAL_METRICS}/{namespace}/{{metric}}", self._external),
        ]

    async def _discovery(self, request: web.Request) -> web.Response:
        version = request.path.removeprefix("/apis/")
        verbs = ["get", "list"] if version == RESOURCE_METRICS else ["get"]
        resources = [
            {"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": verbs}
            for name, kind, namespaced in _DISCOVERY[version]
        ]
        return web.json_response(
            {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": resources}
        )

    async def _pods(self, request: web.Request) -> web.Response:
        pods, shares = await self._running_pods(request), self._shares()
        items = [
            {**_sample(pod), "containers": [{"name": name, "usage": _quantities(use)} for name, use in usage.items()]}
            for pod in pods
            if (usage := self._usage(pod, shares))
        ]
        return _resource_reply(request, "PodMetrics", items)

    async def _nodes(self, request: web.Request) -> web.Response:
        name, labels = request.match_info.get("name"), request.query.get("labelSelector", "")
        nodes = [await self._client.get(NODE, "", name)] if name else await self._client.list(NODE, labels=labels)
        totals = {node["metadata"]["name"]: dict.fromkeys(IDLE, Fraction()) for node in nodes}
        pods, shares = await self._client.list(POD, fields="status.phase=Running"), self._shares()
        for pod in pods:
            if total := totals.get(pod["spec"].get("nodeName")):
                for usage in self._usage(pod, shares).values():
                    total.update({metric: total[metric] + usage[metric] for metric in usage})
        items = [{**_sample(node), "usage": _quantities(totals[node["metadata"]["name"]])} for node in nodes]
        return _resource_reply(request, "NodeMetrics", items)

    async def _custom(self, request: web.Request) -> web.Response:
        namespace, resource, name, metric = map(request.match_info.get, ("namespace", "resource", "name", "metric"))
        assert resource and metric
        values: dict[str, str] = {}
        kind = "Pod"
        if resource == "pods":
            pods, shares = await self._running_pods(request), self._shares()
            for pod in pods:
                if usage := shares.usage(self._member, pod, metric):
                    values[pod["metadata"]["name"]] = canonical(sum(usage.values(), Fraction()))
        else:
            for load in self._loads(request):
                its_kind, _, its_name = load.target.partition("/")
                if load.value is not None and name in ("*", its_name) and _is_plural(resource, its_kind):
                    values[its_name], kind = load.value, its_kind.capitalize()
        items = [
            {
                "describedObject": {"kind": kind, "namespace": namespace, "name": name},
                "metric": {"name": metric, "selector": None},
                "timestamp": timestamp(),
                "windowSeconds": _WINDOW_SECONDS,
                "value": value,
            }
            for name, value in values.items()
        ]
        return _value_reply(CUSTOM_METRICS, "MetricValueList", metric, items)

    async def _external(self, request: web.Request) -> web.Response:
        metric = request.match_info["metric"]
        values = [load.value for load in self._loads(request) if not load.target][-1:]
        sample = {"metricName": metric, "metricLabels": {}, "timestamp": timestamp()}
        items = [{**sample, "value": value} for value in values if value is not None]
        return _value_reply(EXTERNAL_METRICS, "ExternalMetricValueList", metric, items)

    async def _running_pods(self, request: web.Request) -> list[Object]:
        namespace, name = request.match_info.get("namespace", ""), request.match_info.get("name", "*")
        if name == "*":
            labels, fields = (request.query.get(key, "") for key in ("labelSelector", "fieldSelector"))
            pods = await self._client.list(POD, namespace, labels=labels, fields=fields)
        else:
            pods = [await self._client.get(POD, namespace, name)]
        return [pod for pod in pods if dig(pod, "status", "phase") == "Running"]

    def _loads(self, request: web.Request) -> list[Load]:
        asked = request.match_info["namespace"], request.match_info["metric"]
        loads = (load for load in read_loads(self._layout) if load.cluster in ("", self._member))
        return [load for load in loads if (load.namespace, load.metric) == asked]

    def _shares(self) -> LoadShares:
        """A member that is down takes no share, as a load balancer would send it nothing."""
        pods = {each.client.name: each.pods.values() for each in self._fleet if not each.pods.error}
        return LoadShares(read_loads(self._layout), pods)

    def _usage(self, pod: Object, shares: LoadShares) -> dict[str, dict[str, Fraction]]:
        """By container and resource. It is empty for a pod that reports nothing."""
        cpu, memory = (shares.usage(self._member, pod, metric) for metric in ("cpu", "memory"))
        return {name: {"cpu": cpu[name], "memory": memory[name]} for name in cpu} if cpu and memory else {}


def _sample(obj: Object) -> Object:
    now = timestamp()
    names = {key: obj["metadata"][key] for key in ("name", "namespace") if key in obj["metadata"]}
    metadata = {**names, "labels": labels_of(obj), "creationTimestamp": now}
    return {"metadata": metadata, "timestamp": now, "window": f"{_WINDOW_SECONDS}s"}


def _quantities(usage: dict[str, Fraction]) -> dict[str, str]:
    return {"cpu": canonical(usage["cpu"]), "memory": canonical(Fraction(round(usage["memory"])), binary=True)}


def _resource_reply(request: web.Request, kind: str, items: list[Object]) -> web.Response:
    if "watch" in request.query:
        raise web.HTTPMethodNotAllowed("WATCH", ["GET"])
    if not (name := request.match_info.get("name")):
        return web.json_response(
            {"apiVersion": RESOURCE_METRICS, "kind": f"{kind}List", "metadata": {}, "items": items}
        )
    if not items:
        raise NotFound(404, "NotFound", f'{kind.lower()}.metrics.k8s.io "{name}" not found')
    return web.json_response({"apiVersion": RESOURCE_METRICS, "kind": kind, **items[0]})


def _value_reply(version: str, kind: str, metric: str, items: list[Object]) -> web.Response:
    if not items:
        raise NotFound(404, "NotFound", f"the server could not find the metric {metric}")
    return web.json_response({"apiVersion": version, "kind": kind, "metadata": {}, "items": items})


def _is_plural(resource: str, kind: str) -> bool:
    return resource.partition(".")[0] in (f"{kind}s", f"{kind}es", f"{kind[:-1]}ies")
