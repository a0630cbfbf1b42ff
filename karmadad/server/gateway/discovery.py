"""Discovery at the gateway's root: the host's, with the kinds that only the members serve."""

from dataclasses import dataclass

from aiohttp import web

from karmadad.core.gateway import discovery
from karmadad.kube import wire
from karmadad.server.gateway.call import JSON, Call, Route
from karmadad.server.gateway.host import HostRoute
from karmadad.server.gateway.relay import pass_back, read_whole


@dataclass
class DiscoveryRoute(Route):
    """Serves the few documents that may need more than the host has."""

    host: HostRoute

    def matches(self, call: Call) -> bool:
        return call.method == "GET" and call.target.parts in discovery.DOCUMENTS

    async def serve(self, call: Call) -> web.StreamResponse:
        path = call.target.parts
        if discovery.METRICS in path:
            return call.json(discovery.completed(path, None))
        upstream, as_caller = self.host.upstream_for(call)
        forms = [each.strip() for each in call.request.headers.get("Accept", "").split(",")]
        accept = ",".join([*(form for form in forms if form.startswith(f"{JSON};")), JSON])
        async with upstream.forward("GET", call.target.path, (*as_caller, ("Accept", accept))) as reply:
            if reply.status == 404:
                return call.json(discovery.completed(path, None))
            if reply.status != 200:
                return await pass_back(call, reply)
            document = discovery.completed(path, wire.decode(await read_whole(reply), "the host"))
            # Clients tell the aggregated form from the plain one by the type.
            headers = {"Content-Type": reply.headers.get("Content-Type", JSON), "Vary": "Accept"}
            return web.Response(body=wire.encode(document), headers=headers)
