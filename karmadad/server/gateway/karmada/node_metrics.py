"""The members' nodes in `metrics.k8s.io`. Pods' metrics are served with the pods, at the gateway's root."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from aiohttp import web

from karmadad.api.objects import Resource
from karmadad.api.resources import NODE
from karmadad.core.gateway.discovery import NODE_METRICS
from karmadad.core.gateway.requests import Attributes
from karmadad.kube import wire
from karmadad.server.gateway.call import Call, Route, refusal
from karmadad.server.gateway.fanout import Reader
from karmadad.server.gateway.karmada.inner import check_scope, serve_merged, take_member
from karmadad.server.gateway.merged import MergedView
from karmadad.server.gateway.upstreams import MemberUpstreams


@dataclass
class NodeMetricsRoute(Route):
    """Asks the members at each request, and stores nothing. The right to it is cluster-wide, so no tenant's."""

    upstreams: MemberUpstreams

    def matches(self, call: Call) -> bool:
        return _resource(call) is not None

    def rights(self, call: Call) -> Iterable[Attributes]:
        return dict.fromkeys(
            [call.attributes, call.attributes._replace(group=NODE_METRICS.group, version=NODE_METRICS.version)]
        )

    async def serve(self, call: Call) -> web.StreamResponse:
        resource = _resource(call)
        assert resource is not None
        check_scope(resource, call.attributes)
        member = take_member(call, self.upstreams)

        def members() -> Mapping[str, Reader | str]:
            return {name: upstream for name, upstream in self.upstreams.readers().items() if member in ("", name)}

        view = MergedView(members, wire.collection_path(resource), resource, hint="write NAME@CLUSTER")
        if call.attributes.verb not in ("get", "list") or call.attributes.subresource:
            raise refusal(405, "metrics can only be read, by get and list")
        return await serve_merged(call, view)


def _resource(call: Call) -> Resource | None:
    """`kubectl top node` also reads the Nodes. Given the host's, it would print memory in the column for CPU%."""
    asked = call.attributes
    address = asked.group, asked.version, asked.resource
    served = (NODE_METRICS, NODE) if call.kubectl_command == "top node" else (NODE_METRICS,)
    return next((each for each in served if (each.group, each.version, each.plural) == address), None)
