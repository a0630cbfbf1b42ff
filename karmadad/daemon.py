"""The daemon, as a library: `async with Daemon(config)` runs it in the caller's event loop."""

from collections.abc import Callable

from karmadad.api import names
from karmadad.controllers.control_plane import ControlPlane
from karmadad.controllers.host import Host
from karmadad.service import Service

LEASE_NAME = "karmadad"


class Daemon(Service[ControlPlane]):
    """Entered once it is serving, as the leader or as a standby. Leaving the block stops everything that it started."""

    def _lease(self) -> tuple[str, str]:
        return names.SYSTEM_NAMESPACE, LEASE_NAME

    def _assemble(self, host: Host, before_write: Callable[[], None]) -> ControlPlane:
        return ControlPlane(host, self._plugins, before_write)
