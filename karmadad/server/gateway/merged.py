"""Get, list and watch of a collection that several members have, as if one API server had it."""

from collections.abc import Mapping

from aiohttp import web

from karmadad.api.objects import Object
from karmadad.core.gateway import merging
from karmadad.kube import wire
from karmadad.kube.errors import Conflict, KubeError, NotFound
from karmadad.runtime.tasks import for_each
from karmadad.server.gateway.answers import reading_an_answer, version_of
from karmadad.server.gateway.fanout import FanOut, MergedCollection, is_set, json_headers
from karmadad.server.gateway.merged_list import AT_ONCE, MergedList
from karmadad.server.gateway.merged_watch import MergedWatch


class MergedView(MergedCollection):
    """Its methods raise ApiError before a response has begun. A list that fails after that raises ConnectionError."""

    async def serve(
        self, request: web.BaseRequest, name: str = "", query: Mapping[str, str] | None = None
    ) -> web.StreamResponse:
        """`query` stands for the request's own."""
        fan = FanOut(self, request.query if query is None else query, request.headers.get("Accept", ""))
        if name:
            _, obj = await self._find(fan, name)
            return web.Response(body=wire.encode(obj), headers=json_headers(fan.warnings()))
        if is_set(fan.query, "watch"):
            return await MergedWatch(fan, request).serve()
        return await MergedList(fan, request).serve()

    async def find(self, name: str) -> tuple[str, Object]:
        """The one member that has the object, and the object."""
        return await self._find(FanOut(self, {}), name)

    async def _find(self, fan: FanOut, name: str) -> tuple[str, Object]:
        members, found = fan.members(), dict[str, Object]()

        async def ask(cluster: str) -> None:
            try:
                with reading_an_answer():
                    obj = await fan.read_object(members[cluster], {}, name)
                    if shown := await fan.shown(cluster, obj, merging.merged_version({cluster: version_of(obj)})):
                        found[cluster] = shown
            except NotFound:
                pass
            except KubeError as error:
                fan.failed(cluster, error)

        await for_each(members, ask, at_once=AT_ONCE)
        fan.require_an_answer(len(members))
        subject = f'{self.resource.plural} "{name}"'
        details = {"name": name, "group": self.resource.group, "kind": self.resource.plural}
        if not found:
            raise NotFound(404, "NotFound", "; ".join([f"{subject} not found", *fan.warnings()]), details)
        if len(found) > 1:
            message = f"{subject} is in more than one cluster: {', '.join(sorted(found))}"
            raise Conflict(409, "Conflict", f"{message}; {self.hint}" if self.hint else message, details)
        return found.popitem()
