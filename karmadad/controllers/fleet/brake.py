"""The brake that stops every write to members. It is an annotation on the host, so it holds through restarts."""

from karmadad.api import marks, names
from karmadad.api.cluster import Cluster
from karmadad.api.objects import annotations_of
from karmadad.api.resources import NAMESPACE
from karmadad.controllers.host import Host
from karmadad.kube.wire import field_equals


class Brake:
    def __init__(self, host: Host) -> None:
        self.fleet_wide = host.informer_with(
            NAMESPACE,
            lambda namespace: annotations_of(namespace).get(marks.PAUSED) == "true",
            fields=field_equals("metadata.name", names.SYSTEM_NAMESPACE),
        )

    def holds(self, cluster: Cluster | None) -> bool:
        if self.fleet_wide.get("", names.SYSTEM_NAMESPACE):
            return True
        return cluster is not None and cluster.metadata.annotations.get(marks.PAUSED) == "true"
