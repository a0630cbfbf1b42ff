"""Decides which kinds are watched, so that a kind which nothing uses costs nothing."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import anyio

from karmadad.api.binding import Binding
from karmadad.api.objects import GroupKind, group_of
from karmadad.api.policy import PropagationPolicy
from karmadad.config import Config
from karmadad.controllers.caches.bindings import Bindings
from karmadad.controllers.caches.policies import Propagations
from karmadad.controllers.caches.requirements import Requirements
from karmadad.controllers.caches.templates import Templates
from karmadad.controllers.host import HostApi
from karmadad.controllers.members.running import Members
from karmadad.core.apply.ownership import NAMESPACE
from karmadad.core.bindings import footprint
from karmadad.core.matching.wildcard import is_wildcard
from karmadad.kube.discovery import kinds_in_reach
from karmadad.member.member import RunningMember
from karmadad.runtime.controller import Cache, Start
from karmadad.runtime.manager import Manager
from karmadad.runtime.queue import Priority

HEAD_START_SECONDS = 0.2  # enough for an edit's three round trips to servers nearby
MANY_BINDINGS = 100  # with fewer, the lists are too short to get in its way


@dataclass
class WatchedKinds(Cache):
    """On the host: the kinds that policies, bindings and dependencies name. On a member: those of its copies."""

    templates: Templates
    policies: Propagations
    bindings: Bindings
    requirements: Requirements
    members: Members
    host: HostApi
    config: Config
    manager: Manager

    def __post_init__(self) -> None:
        self.host.discovery.subscribe(lambda: self._watch_kinds_of(self.policies.index.with_wildcard()))
        self.policies.subscribe(self._watch_selected)
        self.bindings.subscribe(self._watch_bound)
        self.members.discovered.connect(self._watch_copies_on)
        self._head_start_ends = -math.inf

    async def run(self) -> None:
        self.templates.watch(NAMESPACE)
        await self.manager.ready[Start.EARLY].wait()
        for member in self.members.values():
            self._watch_copies_on(member)

    def resync(self) -> None:
        in_use: dict[GroupKind, set[str]] = {kind: set() for kind in (NAMESPACE, *self.requirements.kinds())}
        for kind, api_version in (*self._kinds_of(self.policies.index), *self.bindings.kinds()):
            in_use.setdefault(kind, set()).add(api_version)
        self.templates.keep_only(in_use)

    def begin_head_start(self) -> float:
        """Long lists of Works and copies would slow the few reads and writes that the newest edits need."""
        seconds = HEAD_START_SECONDS if len(self.bindings.values()) >= MANY_BINDINGS else 0.0
        self._head_start_ends = anyio.current_time() + seconds
        return seconds

    def _watch_selected(self, _old: PropagationPolicy | None, new: PropagationPolicy | None, _: Priority) -> None:
        self._watch_kinds_of([new] if new else [])

    def _watch_bound(self, old: Binding | None, new: Binding | None, _: Priority) -> None:
        if new:
            self.templates.watch(new.spec.resource.ref.group_kind, new.spec.resource.api_version)
        if new and (old is None or old.spec != new.spec):
            for member in filter(None, map(self.members.get, footprint(new.spec))):
                self._watch_copies(member, [new])

    def _watch_copies_on(self, member: RunningMember) -> None:
        self._watch_copies(member, filter(None, map(self.bindings.get, self.bindings.on_cluster(member.name))))

    def _watch_copies(self, member: RunningMember, bindings: Iterable[Binding]) -> None:
        """Members' caches load beside the host's Works, and on a standby, rather than when the first Work arrives."""
        if self.manager.ready[Start.EARLY].is_set():
            for api_version, kind in {(each.spec.resource.api_version, each.spec.resource.kind) for each in bindings}:
                if resource := member.discovery.resource(api_version, kind):
                    member.executor.objects.watch(resource, not_before=self._head_start_ends)

    def _watch_kinds_of(self, policies: Iterable[PropagationPolicy]) -> None:
        for kind, api_version in self._kinds_of(policies):
            self.templates.watch(kind, api_version)

    def _kinds_of(self, policies: Iterable[PropagationPolicy]) -> Iterator[tuple[GroupKind, str]]:
        """The kinds that the policies could select, each with the apiVersion that is named for it, if any."""
        with_wildcard = []
        named: dict[tuple[str, str], None] = {}
        for policy in policies:
            for selector in policy.spec.resource_selectors:
                if is_wildcard(selector):
                    with_wildcard.append(policy)
                else:
                    named[selector.api_version, selector.kind] = None
        for api_version, kind in named:
            if not self.config.skips.kind(api_version, kind):
                yield GroupKind(group_of(api_version), kind), api_version
        for resource in kinds_in_reach(with_wildcard, self.host.discovery, self.config.skips):
            yield resource.group_kind, ""
