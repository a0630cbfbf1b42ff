"""Serves the members' ReplicaSets with those of one name folded into one. A table has a row for each member instead."""

from collections.abc import Mapping
from dataclasses import dataclass

import anyio.lowlevel
from aiohttp import web

from karmadad.api.objects import Object, without
from karmadad.controllers.caches.templates import Templates
from karmadad.core.gateway import merging, replicasets
from karmadad.core.gateway.discovery import REPLICA_SET
from karmadad.kube import wire
from karmadad.kube.errors import KubeError
from karmadad.runtime.tasks import for_each
from karmadad.server.gateway.answers import check_size, reading_an_answer, token_of, version_of
from karmadad.server.gateway.call import Call, refusal
from karmadad.server.gateway.fanout import FanOut, Reader, is_set, json_headers
from karmadad.server.gateway.merged import MergedView
from karmadad.server.gateway.merged_list import AT_ONCE
from karmadad.server.gateway.merged_watch import PAGE, MergedWatch


@dataclass
class FoldedReplicaSets:
    """A list has no pages, since any member may add to any item."""

    templates: Templates

    async def serve(self, call: Call, view: MergedView, query: Mapping[str, str]) -> web.StreamResponse:
        asked = call.attributes
        if asked.verb == "get":
            query = {"fieldSelector": wire.field_equals("metadata.name", asked.name)}
        if asked.verb == "watch":
            return await _watch(call, view, query)
        fan = FanOut(view, query)
        objects, version = await _read_all(fan)
        headers = json_headers(fan.warnings())
        if asked.verb == "get":
            if not objects:
                details = {"name": asked.name, "group": REPLICA_SET.group, "kind": REPLICA_SET.plural}
                raise refusal(404, f'replicasets.apps "{asked.name}" not found', details)
            (folded,) = replicasets.folded_by_name(objects)
            obj = {"apiVersion": REPLICA_SET.api_version, "kind": REPLICA_SET.kind, **folded}
            return web.Response(body=wire.encode(obj), headers=headers)
        # A client looks for a Deployment's ReplicaSets by its selector. Caches, which go on to watch, have none.
        selector = query.get("labelSelector", "")
        if selector and merging.CLUSTER not in selector:
            items = replicasets.folded_for_deployments(objects, self.templates.get)
        else:
            items = replicasets.folded_by_name(objects)
        kind = {"apiVersion": REPLICA_SET.api_version, "kind": f"{REPLICA_SET.kind}List"}
        body = wire.encode({**kind, "metadata": {"resourceVersion": version}, "items": items})
        return web.Response(body=body, headers=headers)


async def _read_all(fan: FanOut) -> tuple[list[Object], str]:
    """Every member's ReplicaSets as they are now, and the merged version."""
    members, objects, versions = fan.members(), list[Object](), dict[str, str]()

    async def read(cluster: str) -> None:
        try:
            with reading_an_answer():
                found, versions[cluster] = await _read_member(fan, cluster, members[cluster])
            objects.extend(found)
        except KubeError as error:
            fan.failed(cluster, error)

    await for_each(members, read, at_once=AT_ONCE)
    fan.require_an_answer(len(members))
    return objects, merging.merged_version(versions)


async def _read_member(fan: FanOut, cluster: str, member: Reader | str) -> tuple[list[Object], str]:
    found, held, params = [], 0, {"limit": str(PAGE)}
    while True:
        page = await fan.read_object(member, params)
        for item in page.get("items") or ():
            own = merging.merged_version({cluster: version_of(item)})
            if shown := await fan.shown(cluster, without(item, "metadata", "managedFields"), own):
                # Folded by itself first, so that one which cannot be folded fails its own member and not the list.
                held += len(wire.encode(replicasets.folded_by_name([shown])))
                check_size(held)
                found.append(shown)
        if not (token := token_of(page)):
            return found, version_of(page)
        params["continue"] = token
        await anyio.lowlevel.checkpoint()


async def _watch(call: Call, view: MergedView, query: Mapping[str, str]) -> web.StreamResponse:
    # A watch that resumes hears only of changes, so it has to be told what the other members have.
    resumes = merging.member_versions(query.get("resourceVersion", "")) and not is_set(query, "sendInitialEvents")
    fold = replicasets.folding((await _read_all(FanOut(view, query)))[0] if resumes else ())
    return await MergedWatch(FanOut(view, query), call.request, fold).serve()
