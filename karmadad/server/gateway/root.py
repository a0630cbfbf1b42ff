"""The routes that make the gateway's root one cluster: what the members run, and the streams of their pods."""

from collections.abc import Iterable
from dataclasses import dataclass

from aiohttp import web

from karmadad.api.objects import Resource
from karmadad.api.resources import POD
from karmadad.config import Config
from karmadad.core.gateway.discovery import MERGED, POD_METRICS, POD_STREAMS, REPLICA_SET
from karmadad.core.gateway.requests import Attributes, RequestTarget
from karmadad.server.gateway.call import Call, Route, refusal
from karmadad.server.gateway.host import HostRoute
from karmadad.server.gateway.relay import read_whole, relay_to_member
from karmadad.server.gateway.replicasets import FoldedReplicaSets
from karmadad.server.gateway.upstreams import MemberUpstreams
from karmadad.server.gateway.views import MemberViews

_MERGED = {(each.group, each.version, each.plural): each for each in MERGED}


@dataclass
class MemberObjectsRoute(Route):
    """Reads of pods, ReplicaSets, events and pods' metrics. Writes to those go to the host, like any other."""

    views: MemberViews
    replica_sets: FoldedReplicaSets
    host: HostRoute
    config: Config

    def matches(self, call: Call) -> bool:
        asked = call.attributes
        is_read = call.method == "GET" and asked.verb in ("get", "list", "watch") and not asked.subresource
        if not is_read or (resource := _resource(asked)) is None:
            return False
        # What is in a namespace that is never propagated is the host's own, such as the daemon's pod.
        return resource == POD_METRICS or not self.config.skips.namespace(asked.namespace)

    def rights(self, call: Call) -> Iterable[Attributes]:
        return [self.views.named(call).attributes]

    async def serve(self, call: Call) -> web.StreamResponse:
        asked, query, member = self.views.named(call)
        resource = _resource(asked)
        assert resource is not None
        if asked.verb == "get" and not asked.namespace:
            raise refusal(404, "the server could not find the requested resource")
        if resource == REPLICA_SET and call.kubectl_command == "rollout undo":
            raise refusal(400, "that would copy a member's overrides into the template; apply the earlier one instead")
        if resource in (POD, REPLICA_SET) and not member and await self._is_a_template(call, resource):
            return await self.host.serve(call)
        view = await self.views.view(call, resource, with_host=resource.kind == "Event")
        if resource == REPLICA_SET and not member and "as=" not in call.request.headers.get("Accept", ""):
            return await self.replica_sets.serve(call, view, query)
        return await view.serve(call.request, asked.name if asked.verb == "get" else "", query)

    async def _is_a_template(self, call: Call, resource: Resource) -> bool:
        """Whether the call is for one object that the host has. Whoever applies or awaits that means the host's."""
        asked = call.attributes
        if not (asked.name and asked.namespace):
            return False
        upstream, as_caller = self.host.upstream_for(call)
        async with upstream.forward("GET", _target(resource, asked).path, as_caller) as reply:
            await read_whole(reply)  # so that the connection can be used again
            return reply.status == 200


@dataclass
class PodDeletionRoute(Route):
    """A deletion goes to the host, like any write. kubectl hides its 404 for a pod that it has just listed."""

    host: HostRoute
    config: Config

    def matches(self, call: Call) -> bool:
        asked = call.attributes
        is_deletion = asked.verb == "delete" and _resource(asked) in (POD, REPLICA_SET)
        return is_deletion and not self.config.skips.namespace(asked.namespace)

    async def serve(self, call: Call) -> web.StreamResponse:
        call.warn("only templates on the host are deleted; to replace members' pods, use `kubectl rollout restart`")
        return await self.host.serve(call)


@dataclass
class PodStreamsRoute(Route):
    """Passes `log`, `exec`, `attach` and `portforward` to the member that has the pod."""

    views: MemberViews
    upstreams: MemberUpstreams
    config: Config

    def matches(self, call: Call) -> bool:
        asked = call.attributes
        is_stream = _resource(asked) == POD and asked.subresource in POD_STREAMS
        return is_stream and bool(asked.namespace) and not self.config.skips.namespace(asked.namespace)

    def rights(self, call: Call) -> Iterable[Attributes]:
        asked = self.views.named(call).attributes
        # A WebSocket begins with a GET, but the right to read must not be enough to run a command.
        return [asked._replace(verb="get" if asked.subresource == "log" else "create")]

    async def serve(self, call: Call) -> web.StreamResponse:
        asked = self.views.named(call).attributes
        if call.method not in (("GET",) if asked.subresource == "log" else ("GET", "POST")):
            raise refusal(405, f"{call.method} is not supported on pods/{asked.subresource}")
        call.member, _ = await (await self.views.view(call, POD)).find(asked.name)
        target = _target(POD, asked)._replace(query=call.target.query)
        return await relay_to_member(call, self.upstreams.get(call.member), target)


def _resource(asked: Attributes) -> Resource | None:
    return _MERGED.get((asked.group, asked.version, asked.resource))


def _target(resource: Resource, asked: Attributes) -> RequestTarget:
    """Is built from what was authorised, so nothing else in the caller's path goes along."""
    root = ("apis", resource.group) if resource.group else ("api",)
    steps = *root, resource.version, "namespaces", asked.namespace, resource.plural, asked.name, asked.subresource
    return RequestTarget(tuple(filter(None, steps)))
