"""Every route of the gateway. The first that matches a request serves it. To add one, add a line here."""

from karmadad.server.gateway.call import Route
from karmadad.server.gateway.discovery import DiscoveryRoute
from karmadad.server.gateway.host import HostRoute
from karmadad.server.gateway.karmada.cluster_proxy import ClusterProxyRoute
from karmadad.server.gateway.karmada.global_proxy import GlobalProxyRoute
from karmadad.server.gateway.karmada.node_metrics import NodeMetricsRoute
from karmadad.server.gateway.karmada.search import SearchRoute
from karmadad.server.gateway.registration import RegistrationRoute
from karmadad.server.gateway.root import MemberObjectsRoute, PodDeletionRoute, PodStreamsRoute
from karmadad.server.gateway.tunnels import TunnelRoute

ROUTES: tuple[type[Route], ...] = (
    ClusterProxyRoute,
    GlobalProxyRoute,
    SearchRoute,
    NodeMetricsRoute,
    RegistrationRoute,
    TunnelRoute,
    MemberObjectsRoute,
    PodDeletionRoute,
    PodStreamsRoute,
    DiscoveryRoute,
    HostRoute,  # takes all the rest
)
