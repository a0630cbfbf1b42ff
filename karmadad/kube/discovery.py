"""Which kinds a server serves, and where. If discovery fails for one group, its last known kinds are kept."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import anyio

from karmadad.api.objects import GroupKind, Object, Resource, dig
from karmadad.api.policy import PropagationPolicy
from karmadad.api.resources import API_SERVICE, CRD
from karmadad.core.matching.precedence import wildcard_reaches
from karmadad.core.matching.skipping import Skips
from karmadad.kube import wire
from karmadad.kube.client import Client, Page, Query
from karmadad.kube.errors import KubeError, Unreachable, pause_asked_by
from karmadad.kube.shared_read import SharedRead
from karmadad.kube.transport import HttpRequest
from karmadad.kube.watch import ListWatch
from karmadad.util.timed_event import TimedEvent

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
# Discovery shows a CRD's change a moment late, so it is read again after these pauses. ETags make that cheap.
_REREAD_AFTER = (0.05, 0.2, 0.75, 2.0)
# A list seldom comes in such a moment, and every member begins with two. One late read covers it.
_REREAD_AFTER_LIST = (sum(_REREAD_AFTER),)
_RETRY = 2.0
_LEGACY_TIMEOUT = 5.0
_MALFORMED = (AttributeError, KeyError, TypeError)


class Served(NamedTuple):
    """One version of a kind that a server serves, and what can be done with it."""

    resource: Resource
    verbs: frozenset[str]
    short_names: tuple[str, ...]
    singular: str
    categories: tuple[str, ...]
    subresources: frozenset[str]

    @property
    def can_be_watched(self) -> bool:
        return {"list", "watch"} <= self.verbs

    @property
    def can_be_claimed(self) -> bool:
        """Whether its objects can be watched and labelled, which reviews and metrics cannot."""
        return self.can_be_watched and "patch" in self.verbs


# The kinds of each group and version, a group's preferred version first. None where that part of discovery failed.
_Versions = dict[tuple[str, str], list[Served] | None]


class _Kinds(NamedTuple):
    """All that a server serves, ready to be looked up. Servers that serve the same share one."""

    served: list[Served]
    by_version: dict[tuple[str, str], Served]
    preferred: dict[GroupKind, Resource]
    versions: dict[GroupKind, list[str]]


@lru_cache(maxsize=64)
def _kinds(served: tuple[Served, ...]) -> _Kinds:
    # In reverse, so that the first entry for a key is the one that stays.
    by_version = {(each.resource.api_version, each.resource.kind): each for each in reversed(served)}
    preferred = {each.resource.group_kind: each.resource for each in reversed(served)}
    watchable = {each.resource.group_kind for each in served if each.can_be_watched}
    versions: dict[GroupKind, list[str]] = {}
    for each in served:
        kind, version = each.resource.group_kind, each.resource.api_version
        if (each.can_be_watched or kind not in watchable) and version not in versions.setdefault(kind, []):
            versions[kind].append(version)
    return _Kinds(list(served), by_version, preferred, versions)


class Discovery:
    """The kinds that one server serves. Lookups are answered from memory, and `refresh` or `run` updates it."""

    def __init__(self, client: Client) -> None:
        self.broken_groups: frozenset[str] = frozenset()
        self._client = client
        self._reads = SharedRead(self._read)
        self._by_root: dict[str, tuple[str, _Versions]] = {}  # with the ETag
        self._kinds = _kinds(())
        self._subscribers: list[Callable[[], None]] = []
        self._changes = _Changes()
        self._is_at_rest = False  # `run` is waiting out its interval, and not a pause after a failure or a change

    def resource(self, api_version: str, kind: str) -> Resource | None:
        served = self._kinds.by_version.get((api_version, kind))
        return served.resource if served else None

    def preferred(self, kind: GroupKind) -> Resource | None:
        return self._kinds.preferred.get(kind)

    def versions(self, kind: GroupKind) -> list[str]:
        """Each apiVersion that serves the kind, the preferred one first. If any can be watched, only those."""
        return self._kinds.versions.get(kind, [])

    def served(self) -> list[Served]:
        """Every version of every kind: those that can be watched first, and of those a group's preferred version."""
        return self._kinds.served

    def details(self, resource: Resource) -> Served | None:
        return self._kinds.by_version.get((resource.api_version, resource.kind))

    def subscribe(self, callback: Callable[[], None]) -> None:
        self._subscribers.append(callback)

    async def resolve(self, api_version: str, kind: str) -> Resource | None:
        """Like `resource`, but asks the server before it says no."""
        if (api_version, kind) not in self._kinds.by_version:
            await self.refresh()
        return self.resource(api_version, kind)

    async def refresh(self) -> None:
        """Returns after a read that began after this call. Concurrent callers share one."""
        await self._reads.after(anyio.current_time())

    def refresh_if_older(self, seconds: float) -> None:
        """Brings `run`'s next read forward, if the last one began that long ago."""
        if self._is_at_rest and not self._reads.covers(anyio.current_time() - seconds):
            self._changes.end_wait()

    async def run(self, interval: float) -> None:
        """Refreshes when a CRD or APIService changes, and every `interval` seconds in case we may not watch those."""
        changes = self._changes
        async with anyio.create_task_group() as tasks:
            for resource in (CRD, API_SERVICE):
                tasks.start_soon(ListWatch(self._client, Query(resource, metadata_only=True), changes).run)
            pauses: list[float] = []
            while True:
                try:
                    await self.refresh()
                except KubeError as error:
                    pauses = [max(min(_RETRY, interval), pause_asked_by(error))]
                    if isinstance(error, Unreachable) and self._client.retry_turns:
                        await self._client.retry_turns.wait(pauses.pop())
                        continue
                self._is_at_rest = not pauses
                rereads = await changes.within(pauses.pop(0) if pauses else interval)
                if len(rereads) >= len(pauses):
                    pauses = list(rereads)

    async def _read(self) -> None:
        await self._client.confirm_server()
        try:
            by_root = {root: await self._read_root(root) for root in ("/api", "/apis")}
        except _MALFORMED:
            raise KubeError(f"{self._client.name} sent a malformed list of API groups") from None
        if by_root == self._by_root:
            return
        await self._client.confirm_server()
        self._by_root = by_root
        served: list[Served] = []
        broken = set()
        for _, versions in by_root.values():
            for (group, version), kinds in versions.items():
                if kinds is None:
                    broken.add(group)
                    kinds = [old for old in self.served() if old.resource[:2] == (group, version)]
                served += kinds
        # One kind can have several resources, such as OpenShift's `processedtemplates` and `templates`.
        served.sort(key=lambda each: not each.can_be_watched)
        if served != self.served() or broken != self.broken_groups:
            self._kinds, self.broken_groups = _kinds(tuple(served)), frozenset(broken)
            for callback in self._subscribers:
                callback()

    async def _read_root(self, root: str) -> tuple[str, _Versions]:
        etag, versions = self._by_root.get(root, ("", {}))
        headers = {"Accept": _AGGREGATED, "If-None-Match": etag} if etag else {"Accept": _AGGREGATED}
        reply = await self._client.exchange(HttpRequest("GET", root, headers=headers))
        if reply.code == 304:
            return etag, versions
        document = wire.decode(reply.body, self._client.name)
        if document.get("kind") == "APIGroupDiscoveryList":
            return reply.headers.get("ETag", ""), _from_aggregated(document)
        if document.get("kind") in ("APIVersions", "APIGroupList"):
            return "", await self._read_legacy(document)
        raise KubeError(f"{self._client.name} did not answer {root} with its API groups")

    async def _read_legacy(self, document: Object) -> _Versions:
        """Before Kubernetes 1.30 it takes a request for each group version."""
        versions: _Versions = {("", version): None for version in document.get("versions") or ()}
        for group in document.get("groups") or ():
            for version in filter(None, (group.get("preferredVersion"), *group["versions"])):
                versions[group["name"], version["version"]] = None

        async def read(group: str, version: str) -> None:
            with suppress(KubeError, *_MALFORMED):
                root = f"/apis/{wire.segment(group)}" if group else "/api"
                data = await self._client.request("GET", f"{root}/{wire.segment(version)}", timeout=_LEGACY_TIMEOUT)
                versions[group, version] = _from_legacy(group, version, wire.decode(data, self._client.name))

        async with anyio.create_task_group() as tasks:
            for group, version in versions:
                tasks.start_soon(read, group, version)
        return versions


def _from_aggregated(document: Object) -> _Versions:
    versions: _Versions = {}
    for item in document.get("items") or ():
        group = dig(item, "metadata", "name", default="")
        for version in item.get("versions") or ():
            kinds = [
                _served(
                    Resource(group, version["version"], kind, entry["resource"], entry.get("scope") == "Namespaced"),
                    entry,
                    entry.get("singularResource"),
                    [each["subresource"] for each in entry.get("subresources") or ()],
                )
                for entry in version.get("resources") or ()
                if (kind := dig(entry, "responseKind", "kind"))
            ]
            versions[group, version["version"]] = None if version.get("freshness") == "Stale" else kinds
    return versions


def _from_legacy(group: str, version: str, document: Object) -> list[Served]:
    entries = document.get("resources") or ()
    paths = [entry["name"].partition("/") for entry in entries]
    return [
        _served(
            Resource(group, version, entry["kind"], entry["name"], entry["namespaced"]),
            entry,
            entry.get("singularName"),
            [subresource for plural, _, subresource in paths if subresource and plural == entry["name"]],
        )
        for entry in entries
        if "/" not in entry["name"]
    ]


def _served(resource: Resource, entry: Object, singular: str | None, subresources: list[str]) -> Served:
    served = Served(
        resource,
        frozenset(entry.get("verbs") or ()),
        tuple(entry.get("shortNames") or ()),
        singular or resource.kind.lower(),
        tuple(entry.get("categories") or ()),
        frozenset(subresources),
    )
    return _shared(served)


@lru_cache(maxsize=4096)
def _shared(served: Served) -> Served:
    """One copy for all the members that serve the same."""
    return served


class _Changes:
    """A watch's sink that remembers only that something has changed."""

    def __init__(self) -> None:
        self._rereads: tuple[float, ...] = ()
        self._wait_ended = TimedEvent()

    async def within(self, seconds: float) -> tuple[float, ...]:
        """Waits for a change, and returns the pauses after which to read again. There are none without a change."""
        if not self._rereads:
            self._wait_ended.clear()
            await self._wait_ended.wait_until(anyio.current_time() + seconds)
        rereads, self._rereads = self._rereads, ()
        return rereads

    def end_wait(self) -> None:
        self._wait_ended.set()

    def _note_change(self, rereads: tuple[float, ...]) -> None:
        self._rereads = max(self._rereads, rereads, key=len)
        self.end_wait()

    async def replace(self, pages: AsyncIterator[Page]) -> None:
        await anext(pages)  # for the version to watch from
        self._note_change(_REREAD_AFTER_LIST)

    def observe(self, event: str, obj: Object) -> None:
        if event != "BOOKMARK":
            self._note_change(_REREAD_AFTER)

    def recognises(self, sample: Page) -> bool:
        return False  # asks for a new list, which costs no more here than the check did

    def outage(self, error: Exception | None) -> None:
        """The periodic refresh covers for a watch that fails."""


def kinds_in_reach(policies: Collection[PropagationPolicy], discovery: Discovery, skips: Skips) -> list[Resource]:
    """The kinds of which a wildcard of these policies could pick an object, each in its preferred version."""
    claimable = (each.resource for each in discovery.served() if each.can_be_claimed) if policies else ()
    return [
        resource
        for resource in claimable
        if resource == discovery.preferred(resource.group_kind)
        and not skips.kind(resource.api_version, resource.kind)
        and any(wildcard_reaches(each, resource.group_kind, namespaced=resource.namespaced) for each in policies)
    ]
