"""Every route of the gateway. The first that matches a request serves it. To add one, add a line here."""

from karmadad.server.gateway.call import Route
from karmadad.server.gateway.host import HostRoute

ROUTES: tuple[type[Route], ...] = (
    HostRoute,  # takes all the rest
)
