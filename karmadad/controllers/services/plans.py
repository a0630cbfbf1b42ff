"""The daemon's record of what is decided for each shared Service, and its way to every member's answer."""

from karmadad.api import names
from karmadad.api.endpoints import ENDPOINT_REPORT, EndpointAnswer, EndpointOrder, EndpointReport, ServiceKey
from karmadad.api.objects import Ref
from karmadad.controllers.caches.clusters import Clusters
from karmadad.controllers.caches.optional import OptionalKind
from karmadad.controllers.caches.services import SharedServices
from karmadad.controllers.host import HostApi
from karmadad.controllers.services.local import LocalEndpoints
from karmadad.core.services.status import ServicePlan
from karmadad.runtime.queue import Priority
from karmadad.util.signal import Signal


def report_address(cluster: str, key: ServiceKey) -> tuple[str, str]:
    return names.execution_namespace(cluster), names.work_name(Ref("", *key), disambiguate=True)


def subject_of(report: EndpointReport) -> tuple[str, ServiceKey] | None:
    """A report counts only for the member in whose namespace it is, and only under the name of its Service."""
    metadata, key = report.metadata, report.spec.key
    cluster = names.cluster_of(metadata.namespace)
    return (cluster, key) if cluster and report_address(cluster, key)[1] == metadata.name else None


class EndpointReports(OptionalKind[EndpointReport]):
    """Every Pull member's reports."""

    def __init__(self, host: HostApi) -> None:
        super().__init__(host, ENDPOINT_REPORT, EndpointReport)
        self.refusals: dict[tuple[str, ServiceKey], EndpointAnswer] = {}  # for a report that cannot be written

    def get(self, cluster: str, key: ServiceKey) -> EndpointReport | None:
        return self.informer.get(*report_address(cluster, key))


class ServicePlans:
    """Hands each plan's orders to the Push members in memory, and announces those of Pull members."""

    def __init__(
        self, services: SharedServices, local: LocalEndpoints, reports: EndpointReports, clusters: Clusters
    ) -> None:
        self.planned = Signal[[ServiceKey]]()
        self.offered = Signal[[ServiceKey]]()  # what some provider has may have changed
        self.received = Signal[[ServiceKey]]()  # what some consumer has may have changed
        self.pull_ordered = Signal[[str, ServiceKey]]()
        self._services, self._local, self._reports, self._clusters = services, local, reports, clusters
        self._plans: dict[ServiceKey, ServicePlan] = {}
        local.is_unwanted = lambda _, key: self.is_decided(key)
        local.changed.connect(lambda _, key: self.offered(key))
        local.received.connect(lambda _, key: self.received(key))
        reports.informer.subscribe(self._report_changed)

    def get(self, key: ServiceKey) -> ServicePlan | None:
        return self._plans.get(key)

    def is_decided(self, key: ServiceKey) -> bool:
        return key in self._plans or self._services.is_known_absent(key)

    def order(self, cluster: str, key: ServiceKey) -> EndpointOrder | None:
        return plan.orders.get(cluster) if (plan := self.get(key)) else None

    def put(self, key: ServiceKey, plan: ServicePlan | None) -> None:
        old = self._plans.pop(key, None) or ServicePlan()
        if plan:
            self._plans[key] = plan
        orders = plan.orders if plan else {}
        for cluster in {**old.orders, **orders}:
            order, is_pull = orders.get(cluster), self._clusters.is_pull(cluster)
            self._local.put(cluster, key, None if is_pull else order)
            if is_pull or self._reports.informer.values():
                self.pull_ordered(cluster, key)
        self.planned(key)

    def answer(self, cluster: str, key: ServiceKey) -> EndpointAnswer | None:
        if not self._clusters.is_pull(cluster):
            return self._local.answer(cluster, key)
        if refusal := self._reports.refusals.get((cluster, key)):
            return refusal
        if not self._reports.informer.synced.is_set():
            return EndpointAnswer(problem="the host's EndpointReports cannot be listed", is_own_trouble=True)
        return report.status if (report := self._reports.get(cluster, key)) else None

    def answers(self, key: ServiceKey, plan: ServicePlan) -> dict[str, EndpointAnswer]:
        return {cluster: answer for cluster in plan.orders if (answer := self.answer(cluster, key))}

    def obstacle(self, cluster: str) -> str:
        """Why nothing is written to the member now."""
        if reason := self._clusters.unready_reason(cluster):
            return f"it is not ready: {reason}"
        return "writes to it are paused" if self._clusters.is_paused(cluster) else ""

    def _report_changed(self, old: EndpointReport | None, new: EndpointReport | None, _: Priority) -> None:
        if (either := new or old) and (old and old.status) != (new and new.status):
            self.offered(either.spec.key)
            self.received(either.spec.key)
