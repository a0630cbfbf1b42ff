"""Every route of the gateway. The first that matches a request serves it. To add one, add a line here."""

from karmadad.server.gateway.call import Route
from karmadad.server.gateway.discovery import DiscoveryRoute
from karmadad.server.gateway.host import HostRoute
from karmadad.server.gateway.registration import RegistrationRoute
from karmadad.server.gateway.root import MemberObjectsRoute, PodStreamsRoute
from karmadad.server.gateway.tunnels import TunnelRoute

ROUTES: tuple[type[Route], ...] = (
    RegistrationRoute,
    TunnelRoute,
    MemberObjectsRoute,
    PodStreamsRoute,
    DiscoveryRoute,
    HostRoute,  # takes all the rest
)
