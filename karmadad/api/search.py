"""Which of the members' objects the search cache holds and the global proxy serves."""

from typing import Annotated

from karmadad.api import conditions
from karmadad.api.constraints import NOT_EMPTY, under
from karmadad.api.kinds import READ, Kind, PrinterColumn, Verbs
from karmadad.api.meta import Condition, Model, ObjectMeta
from karmadad.api.names import DNS_LABEL
from karmadad.api.objects import Resource
from karmadad.api.placement import AFFINITY_CONSTRAINTS, ClusterAffinity

ACCEPTED = "Accepted"

CACHE_PATH = "/apis/search.karmada.io/v1alpha1/search/cache"
CACHED_HEADER = "Karmadad-Cached-Clusters"  # on how many members what a search asks for is registered
WHOLE_HEADER = "Karmadad-Cached-Whole"  # "true" if all of it is, on every member that it asks about


class RegistrySelector(Model, frozen=True, kw_only=True):
    """A kind, in one namespace or in all."""

    api_version: Annotated[str, "Its apiVersion."]
    kind: Annotated[str, "Its kind."]
    namespace: Annotated[str, "Absent means every namespace."] = ""


class OpenSearchSecret(Model, frozen=True, kw_only=True):
    """A Secret on the host."""

    namespace: Annotated[str, "Its namespace."] = ""
    name: Annotated[str, "Its name."] = ""


class OpenSearch(Model, frozen=True, kw_only=True):
    """An OpenSearch service. karmadad writes nothing to it, and says so in the condition Accepted."""

    addresses: Annotated[list[str], "Its URLs."]
    secret_ref: Annotated[OpenSearchSecret | None, "Its username and password."] = None


class BackendStore(Model, frozen=True, kw_only=True):
    """Where Karmada also stores the objects."""

    open_search: Annotated[OpenSearch | None, "Not supported."] = None


class RegistrySpec(Model, frozen=True, kw_only=True):
    """The kinds to follow, and the members to follow them on."""

    target_cluster: Annotated[ClusterAffinity, "The members. Empty means all."]
    resource_selectors: Annotated[list[RegistrySelector], "The kinds."]
    backend_store: Annotated[BackendStore | None, "Not supported: objects are held only in memory."] = None


class RegistryStatus(Model, frozen=True, kw_only=True):
    """How much of what was asked for is served."""

    conditions: Annotated[list[Condition], "Accepted and Ready. Set only by a daemon that has a gateway."] = []


class ResourceRegistry(Model, frozen=True, kw_only=True):
    """Makes kinds on members available to the search cache and the global proxy."""

    metadata: ObjectMeta = ObjectMeta()
    spec: RegistrySpec
    status: RegistryStatus = RegistryStatus()


RESOURCE_REGISTRY = Resource(
    "search.karmada.io", "v1alpha1", "ResourceRegistry", "resourceregistries", namespaced=False
)

KINDS = [
    Kind(
        RESOURCE_REGISTRY,
        ResourceRegistry,
        constraints={
            **under("spec.targetCluster", AFFINITY_CONSTRAINTS),
            "spec.resourceSelectors[].apiVersion": {"pattern": "^([^/]+/)?[^/]+$"},
            "spec.resourceSelectors[].kind": NOT_EMPTY,
            "spec.resourceSelectors[].namespace": {"pattern": f"^({DNS_LABEL})?$", "maxLength": 63},
        },
        columns=[PrinterColumn.for_condition(ACCEPTED), PrinterColumn.for_condition(conditions.READY)],
        daemon=Verbs(READ, on_status=["update"]),
        needed_for="the search cache and the global proxy",
    )
]
