"""What the routes do alike with the Kubernetes request inside their URLs."""

from collections.abc import Container

from aiohttp import web

from karmadad.api.objects import Resource
from karmadad.core.gateway.requests import Attributes
from karmadad.kube.discovery import Discovery
from karmadad.server.gateway.call import Call, refusal
from karmadad.server.gateway.merged import MergedView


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
    asked, parts = call.attributes, call.target.parts
    name, _, member = asked.name.rpartition("@")
    if not name or member not in members or asked.name not in parts:
        return ""
    call.redirect(call.target._replace(parts=tuple(name if part == asked.name else part for part in parts)))
    return member


def is_merged_read(call: Call) -> bool:
    """False for a request that has to go to the one member that has the object. Refuses one that has no object."""
    asked = call.attributes
    if call.method == "GET" and asked.verb in ("get", "list", "watch") and not asked.subresource:
        return True
    if not asked.name or asked.verb in ("list", "watch"):
        raise refusal(405, f"{call.method} of a collection needs one cluster: use clusters/NAME/proxy")
    return False


async def serve_merged(call: Call, view: MergedView) -> web.StreamResponse:
    asked = call.attributes
    if call.target.parts[3 if asked.group else 2] == "watch":  # a right to one name would reach the whole collection
        raise refusal(400, "the old /watch/ URLs are not served across clusters; use ?watch=true")
    call.member = ",".join(view.members())
    return await view.serve(call.request, asked.name if asked.verb == "get" else "", query_of(call))


def query_of(call: Call) -> dict[str, str]:
    """The first value of each parameter, which is the one that was authorised."""
    return dict(reversed(call.target.query))
