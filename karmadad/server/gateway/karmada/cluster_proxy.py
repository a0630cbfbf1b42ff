"""`clusters/NAME/proxy/PATH` and `clusters/*/proxy/PATH`: the members' own APIs, under the members' own RBAC."""

from dataclasses import dataclass

from aiohttp import web

from karmadad.api.cluster import CLUSTER
from karmadad.api.objects import Resource
from karmadad.controllers.host import HostApi
from karmadad.core.gateway.callers import Headers
from karmadad.core.gateway.requests import Attributes
from karmadad.kube import wire
from karmadad.kube.errors import Forbidden, KubeError
from karmadad.runtime.tasks import for_each
from karmadad.server.gateway.call import Call
from karmadad.server.gateway.fanout import NarrowedReader, Reader
from karmadad.server.gateway.host import HostRoute
from karmadad.server.gateway.karmada.inner import ProxyRoute, host_resource, is_merged_read, serve_merged
from karmadad.server.gateway.karmada.rights import ProxyRights
from karmadad.server.gateway.merged import MergedView
from karmadad.server.gateway.merged_list import AT_ONCE
from karmadad.server.gateway.relay import relay_to_member
from karmadad.server.gateway.upstreams import MemberUpstreams

ALL = "*"


@dataclass
class ClusterProxyRoute(ProxyRoute):
    """The host decides who may use the proxy, and the member what they may do through it."""

    prefix = ("apis", CLUSTER.group, CLUSTER.version, CLUSTER.plural)

    upstreams: MemberUpstreams
    proxy_rights: ProxyRights
    host: HostApi
    host_route: HostRoute

    async def serve(self, call: Call) -> web.StreamResponse:
        grant = call.attributes
        call.redirect(self.inner_target(call))
        if grant.name == ALL and not call.attributes.is_resource:
            return await self.host_route.relay(call, call.target)
        headers = await self.proxy_rights.impersonation(call.caller, grant)
        if grant.name == ALL:
            return await self._serve_all(call, grant, headers)
        call.member = grant.name
        upstream = self.upstreams.get(grant.name)
        await self.proxy_rights.check_account(call.caller, grant, grant.name)
        return await relay_to_member(call, upstream, call.target, headers)

    async def _serve_all(self, call: Call, grant: Attributes, headers: Headers) -> web.StreamResponse:
        asked, admitted, refused = call.attributes, set[str](), dict[str, str]()

        async def admit(member: str) -> None:
            try:
                await self.proxy_rights.check_account(call.caller, grant, member)
                admitted.add(member)
            except KubeError as error:
                refused[member] = str(error) if isinstance(error, Forbidden) else "it did not answer"

        def members() -> dict[str, Reader | str]:
            return {
                name: NarrowedReader(upstream, headers)
                if name in admitted and not isinstance(upstream, str)
                else refused.get(name, upstream if isinstance(upstream, str) else "it has joined since")
                for name, upstream in self.upstreams.readers().items()
            }

        await for_each(self.upstreams.names(), admit, at_once=AT_ONCE)
        # A kind that only members know has no name here. Their own answers supply it.
        in_namespace = bool(asked.namespace) and asked.resource != "namespaces"
        resource = host_resource(self.host.discovery, asked) or Resource(
            asked.group, asked.version, "", asked.resource, in_namespace
        )
        path = wire.collection_path(resource._replace(namespaced=in_namespace), asked.namespace)
        view = MergedView(members, path, resource, hint="name one in place of clusters/*")
        if is_merged_read(call):
            return await serve_merged(call, view)
        call.member, _ = await view.find(asked.name)
        return await relay_to_member(call, self.upstreams.get(call.member), call.target, headers)
