"""Watches a collection on several members, as one watch.

Each event carries the merged version so far, so a client can resume from any. A member that the client's version does
not name is listed first, and its objects arrive as ADDED, whenever it can be reached. If a member that it does name is
lost, the watch ends with 410: only a new list can tell the client which objects to forget.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import anyio
from aiohttp import web

from karmadad.api.objects import Object
from karmadad.core.gateway import merging
from karmadad.kube import wire
from karmadad.kube.errors import ApiError, Gone, KubeError, Unreachable, error_from_status
from karmadad.runtime.tasks import Tasks, beside
from karmadad.server.gateway.answers import check_size, columns_of, reading_an_answer, token_of, version_of
from karmadad.server.gateway.call import status_of
from karmadad.server.gateway.fanout import (
    GONE,
    SILENCE_TIMEOUT,
    FanOut,
    Reader,
    WaitGroup,
    describe,
    is_set,
    whole_number,
)

RECHECK = 2.0  # seconds between looks at who the members are, and between tries of one that has failed
PAGE = 100  # a page is decoded in one step, which this keeps to a few milliseconds

_INITIAL_EVENTS_END = {"k8s.io/initial-events-end": "true"}

Rewrite = Callable[[str, Object], tuple[str, Object]]  # has the last word on an event's type and object


class MergedWatch:
    """One watch request."""

    def __init__(self, fan: FanOut, request: web.BaseRequest, rewrite: Rewrite = lambda *event: event) -> None:
        self._rewrite = rewrite
        self._fan = fan
        self._request = request
        self._members: Mapping[str, Reader | str] = fan.members()
        self._bookmarks = is_set(fan.query, "allowWatchBookmarks")
        self._initial_events = is_set(fan.query, "sendInitialEvents")
        self._versions = {} if self._initial_events else merging.member_versions(fan.query.get("resourceVersion", ""))
        self._announced = set(self._versions)  # the members whose objects the client may hold
        self._columns: dict[str, list[Object]] = {}  # by member. A server sends them only with its first event.
        self._shown_columns: list[Object] | None = None
        self._types = {"apiVersion": fan.collection.resource.api_version, "kind": fan.collection.resource.kind}
        self._heard, self._listed = WaitGroup(self._members), WaitGroup(self._members)
        self._response: web.StreamResponse | None = None
        self._begun = anyio.Event()
        self._writing = anyio.Lock()
        self._followers = Tasks[str]()

    async def serve(self) -> web.StreamResponse:
        with anyio.move_on_after(whole_number(self._fan.query, "timeoutSeconds") or math.inf):
            try:
                async with beside(self._followers.run):
                    await self._run()
            except ExceptionGroup as group:
                await self._end(_first(group))
            except ApiError as error:
                await self._end(error)
        return self._response if self._response is not None else self._fan.response()

    async def _run(self) -> None:
        self._follow(self._members, before={})
        await self._heard.wait()
        self._fan.require_an_answer(len(self._members))
        await self._begin()
        if self._initial_events:
            await self._listed.wait()
            await self._write_bookmark(_INITIAL_EVENTS_END)
        while True:
            await anyio.sleep(RECHECK)
            before, self._members = self._members, self._fan.members()
            self._follow(self._members, before)

    def _follow(self, members: Mapping[str, Reader | str], before: Mapping[str, Reader | str]) -> None:
        for cluster in self._announced:
            if isinstance(why := members.get(cluster, GONE), str):
                raise _lost(cluster, why)
        for cluster in before.keys() - members.keys():
            self._followers.stop(cluster)
            self._versions.pop(cluster, None)
        for cluster in members.keys() - before.keys():
            self._followers.start(cluster, partial(self._follow_member, cluster))

    async def _follow_member(self, cluster: str) -> None:
        while True:
            began = anyio.current_time()
            try:
                with reading_an_answer():
                    if cluster not in self._versions:
                        await self._list(cluster)
                    self._listed.done(cluster)
                    await self._watch(cluster)
            except KubeError as error:
                had_worked = cluster in self._versions and anyio.current_time() - began > SILENCE_TIMEOUT + RECHECK
                if isinstance(error, ApiError) or not had_worked:  # a connection that was merely cut is opened again
                    self._drop(cluster, error)
            await anyio.sleep_until(began + RECHECK)

    def _drop(self, cluster: str, error: KubeError) -> None:
        """Goes on without the member until it can be listed, unless the client may hold objects of it."""
        self._fan.failed(cluster, error)
        if cluster in self._announced:
            raise _lost(cluster, "it cannot be watched")
        self._versions.pop(cluster, None)
        self._heard.done(cluster)
        self._listed.done(cluster)

    async def _list(self, cluster: str) -> None:
        params = {"limit": str(PAGE)}
        while True:
            page = await self._fan.read_object(self._members.get(cluster, GONE), params)
            version, token = version_of(page), token_of(page)
            if not version:
                raise ApiError(400, "BadRequest", f"{self._fan.collection.resource.plural} cannot be watched")
            self._fan.failures.pop(cluster, None)
            self._heard.done(cluster)
            objects = self._objects(page)
            for obj in objects:
                # Only the last names the member, or a client that resumes from the middle would never get the rest.
                await self._write_event(cluster, "ADDED", obj, version if obj is objects[-1] and not token else "")
            if not token:
                self._versions[cluster] = version
                return
            params["continue"] = token

    def _objects(self, page: Object) -> list[Object]:
        """A page's items, as a watch would send them."""
        if merging.is_table(page):
            return [{**page, "metadata": {}, "rows": [row]} for row in page.get("rows") or ()]
        self._types = {"apiVersion": page.get("apiVersion", ""), "kind": page.get("kind", "").removesuffix("List")}
        return [{**self._types, **item} for item in page.get("items") or ()]

    async def _watch(self, cluster: str) -> None:
        params = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": self._versions[cluster]}
        pending = bytearray()
        with anyio.move_on_after(SILENCE_TIMEOUT) as silence:
            async with self._fan.open(self._members.get(cluster, GONE), params) as body:
                silence.deadline = math.inf
                self._heard.done(cluster)
                while chunk := await body.read():
                    pending += chunk
                    check_size(len(pending))
                    if b"\n" in chunk:
                        *lines, pending = pending.split(b"\n")
                        for line in filter(None, lines):
                            await self._observe(cluster, wire.decode(bytes(line), cluster))
                return
        raise Unreachable(f"{cluster} did not answer in {SILENCE_TIMEOUT:g}s")

    async def _observe(self, cluster: str, event: Object) -> None:
        kind, obj = event.get("type", ""), event.get("object") or {}
        if kind == "ERROR":
            raise error_from_status(obj)
        version = version_of(obj)
        if kind != "BOOKMARK":
            await self._write_event(cluster, kind, obj, version)
            return
        self._versions[cluster] = version or self._versions[cluster]
        if self._bookmarks:
            self._types = {key: obj.get(key, "") for key in self._types}
            await self._write_bookmark({})

    async def _write_event(self, cluster: str, kind: str, obj: Object, version: str = "") -> None:
        await self._begun.wait()
        async with self._writing:  # so that no event's version covers one that has yet to be written
            if version:
                self._versions[cluster] = version
            if shown := await self._shown(cluster, obj, merging.merged_version(self._versions)):
                self._announced.add(cluster)
                await self._write(*self._rewrite(kind, shown))

    async def _shown(self, cluster: str, obj: Object, version: str) -> Object | None:
        if not merging.is_table(obj):
            return await self._fan.shown(cluster, obj, version)
        columns = self._columns[cluster] = columns_of(obj) or self._columns.get(cluster, [])
        wanted = columns if self._shown_columns is None else self._shown_columns
        rows = [
            {**row, "cells": merging.aligned(row.get("cells") or (), columns, wanted)} for row in obj.get("rows") or ()
        ]
        table = await self._fan.shown(cluster, {**obj, "columnDefinitions": wanted, "rows": rows}, version)
        if table and self._shown_columns is not None:
            table["columnDefinitions"] = None
        elif table:
            self._shown_columns = wanted
        return table

    async def _write_bookmark(self, annotations: Mapping[str, str]) -> None:
        await self._begun.wait()
        async with self._writing:
            metadata: Object = {"resourceVersion": merging.merged_version(self._versions)}
            if annotations:
                metadata["annotations"] = annotations
            await self._write("BOOKMARK", {**self._types, "metadata": metadata})

    async def _write(self, kind: str, obj: Object) -> None:
        response = await self._begin()
        await response.write(wire.encode({"type": kind, "object": obj}) + b"\n")

    async def _begin(self) -> web.StreamResponse:
        if self._response is None:
            self._response = self._fan.response()
            await self._response.prepare(self._request)
            self._begun.set()
        return self._response

    async def _end(self, error: BaseException) -> None:
        """A client expects to hear in the stream that its version has expired, and of anything once that has begun."""
        if not isinstance(error, ApiError) or (self._response is None and not isinstance(error, Gone)):
            raise error
        with suppress(ConnectionError):
            await self._write("ERROR", status_of(error))


def _lost(cluster: str, why: str) -> Gone:
    return Gone(410, "Expired", f"{describe(cluster)} has dropped out of the watch ({why}); list again")


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
