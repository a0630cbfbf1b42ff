"""The brake that stops every write to members. It is an annotation on the host, so it holds through restarts."""

from karmadad.api import names
from karmadad.api.cluster import Cluster
from karmadad.api.resources import NAMESPACE
from karmadad.controllers.host import Host
from karmadad.core.clusters import is_fleet_paused, is_paused
from karmadad.kube.wire import field_equals


class Brake:
    def __init__(self, host: Host) -> None:
        self.fleet_wide = host.informer_with(
            NAMESPACE,
            is_fleet_paused,
            fields=field_equals("metadata.name", names.SYSTEM_NAMESPACE),
        )

    def holds(self, cluster: Cluster | None) -> bool:
        return bool(self.fleet_wide.get("", names.SYSTEM_NAMESPACE)) or is_paused(cluster)
