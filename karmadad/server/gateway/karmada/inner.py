"""What the routes do alike with the Kubernetes request inside their URLs."""

from collections.abc import Container
from typing import ClassVar

from aiohttp import web

from karmadad.api.objects import Resource
from karmadad.core.gateway.naming import named
from karmadad.core.gateway.requests import Attributes, RequestTarget, attributes_of, is_long_running
from karmadad.kube.discovery import Discovery
from karmadad.server.gateway.call import Call, Route, refusal
from karmadad.server.gateway.merged import MergedView


class ProxyRoute(Route):
    """A route at `prefix`/NAME/proxy, whose path goes on with that of another request."""

    prefix: ClassVar[tuple[str, ...]]

    def matches(self, call: Call) -> bool:
        return call.target.parts[: len(self.prefix)] == self.prefix and call.attributes.subresource == "proxy"

    def is_long_running(self, call: Call) -> bool:
        return is_long_running(attributes_of(call.method, self.inner_target(call)))

    def inner_target(self, call: Call) -> RequestTarget:
        return call.target.after(len(self.prefix) + 2)


def host_resource(discovery: Discovery, asked: Attributes) -> Resource | None:
    address = asked.group, asked.version, asked.resource
    resources = (each.resource for each in discovery.served())
    return next((each for each in resources if (each.group, each.version, each.plural) == address), None)


def check_scope(resource: Resource, asked: Attributes) -> None:
    """A right in one namespace must not reach a kind that has none, as `namespaces/shop/nodes` would have it."""
    if asked.namespace and not resource.namespaced and (resource.plural, asked.name) != ("namespaces", asked.namespace):
        raise refusal(404, f"{resource.plural} are not in a namespace")


def take_member(call: Call, members: Container[str]) -> str:
    """The member that NAME@CLUSTER names, if any. The call is then one for NAME."""
    written = call.attributes.name
    asked, query, member = named(call.attributes, call.target, members)
    if member:
        target = call.target.with_query(fieldSelector=query.get("fieldSelector"))
        call.redirect(target._replace(parts=tuple(asked.name if part == written else part for part in target.parts)))
    return member


def is_merged_read(call: Call) -> bool:
    """False for a request that has to go to the one member that has the object. Refuses one that has no object."""
    asked = call.attributes
    if call.method == "GET" and asked.verb in ("get", "list", "watch") and not asked.subresource:
        return True
    if not asked.name or asked.verb in ("list", "watch"):
        raise refusal(405, f"{call.method} of a collection needs one cluster: use clusters/NAME/proxy")
    return False


async def serve_merged(call: Call, view: MergedView, *, paged: bool = True) -> web.StreamResponse:
    asked, query, _ = named(call.attributes, call.target, ())
    if not paged:
        query = {key: value for key, value in query.items() if key not in ("limit", "continue")}
    call.member = ",".join(view.members())
    return await view.serve(call.request, asked.name if asked.verb == "get" else "", query)
