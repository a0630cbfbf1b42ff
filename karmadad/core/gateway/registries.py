"""What ResourceRegistries ask of each member, and what their status says about it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from karmadad.api import conditions
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Resource
from karmadad.api.resources import SECRET
from karmadad.api.search import ACCEPTED, RegistryStatus, ResourceRegistry
from karmadad.core.matching.selectors import cluster_matches
from karmadad.util.text import truncated

# The host's resource for an apiVersion and a kind, if it has one that can be watched.
Resolve = Callable[[str, str], Resource | None]

_MAX_MESSAGE = 2000


class Slice(NamedTuple):
    """What one watch on a member covers."""

    resource: Resource
    namespace: str = ""  # empty for all

    def covers(self, other: "Slice") -> bool:
        return self.resource == other.resource and self.namespace in ("", other.namespace)

    def overlaps(self, other: "Slice") -> bool:
        return self.covers(other) or other.covers(self)


def selected(registry: ResourceRegistry, resolve: Resolve) -> Iterator[Slice]:
    """Never Secrets: a member's own hold what no right on the host should reach."""
    for selector in registry.spec.resource_selectors:
        resource = resolve(selector.api_version, selector.kind)
        if resource and resource != SECRET:
            yield Slice(resource, selector.namespace if resource.namespaced else "")


def slices_for(cluster: Cluster, registries: Iterable[ResourceRegistry], resolve: Resolve) -> set[Slice]:
    """The fewest watches that cover what the registries ask of the member, so that no object is held twice."""
    matching = (each for each in registries if cluster_matches(each.spec.target_cluster, cluster))
    wanted = {part for registry in matching for part in selected(registry, resolve)}
    return {part for part in wanted if not part.namespace or Slice(part.resource) not in wanted}


def status_of(
    registry: ResourceRegistry, resolve: Resolve, troubles: Mapping[str, str], now: datetime
) -> RegistryStatus:
    """`troubles` has each member that the registry selects, with why its objects are not current, if they are not."""
    found = registry.status.conditions
    if ignored := list(_ignored(registry, resolve)):
        message = truncated("; ".join(dict.fromkeys(text for _, text in ignored)), _MAX_MESSAGE)
        found = conditions.with_condition(found, ACCEPTED, False, ignored[0][0], message, now)
    else:
        found = conditions.with_condition(found, ACCEPTED, True, "Accepted", "All that it asks for is served", now)

    if failing := [f"{cluster}: {trouble}" for cluster, trouble in sorted(troubles.items()) if trouble]:
        reason, message = "MembersNotSynced", truncated("; ".join(failing), _MAX_MESSAGE)
    elif not troubles:
        reason, message = "NoMembers", "targetCluster selects no member"
    elif not any(selected(registry, resolve)):
        reason, message = "NoKinds", "resourceSelectors has no kind that can be served"
    else:
        reason, message = "Synced", f"The objects of {len(troubles)} member(s) are current"
    found = conditions.with_condition(found, conditions.READY, reason == "Synced", reason, message, now)
    return RegistryStatus(conditions=found)


def _ignored(registry: ResourceRegistry, resolve: Resolve) -> Iterator[tuple[str, str]]:
    if (store := registry.spec.backend_store) and store.open_search:
        yield "OpenSearchUnsupported", "karmadad does not write to OpenSearch; the objects are held only in memory"
    for selector in registry.spec.resource_selectors:
        resource = resolve(selector.api_version, selector.kind)
        if resource is None:
            yield "UnknownKind", f"the host has no {selector.kind} in {selector.api_version} that can be watched"
        elif resource == SECRET:
            yield "SecretsExcluded", "members' Secrets are never cached or served"
