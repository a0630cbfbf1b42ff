"""What each cluster is asked on behalf of a FederatedHPA."""

from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.federated_hpa import FederatedHPA
from karmadad.api.hpa_reports import MetricsQuery
from karmadad.core.autoscaling.proposals import needs_pods

# An agent writes readings that have not changed only this often, and the daemon trusts them a little longer.
RENEWAL_PERIODS = 4
STALE_PERIODS = 6


def query_of(hpa: FederatedHPA) -> MetricsQuery:
    return MetricsQuery(
        id=f"{hpa.metadata.uid}/{hpa.metadata.generation}",
        namespace=hpa.metadata.namespace,
        target=hpa.spec.scale_target_ref,
        metrics=hpa.spec.metrics_or_default,
    )


def clusters_to_ask(hpa: FederatedHPA, binding: Binding | None) -> list[str]:
    """One with no replicas is asked only for what needs no pods, which is how a workload comes back from 0."""
    if binding is None:
        return []
    asks_all = not all(map(needs_pods, hpa.spec.metrics_or_default))
    placed = [target.name for target in binding.spec.clusters if target.replicas or asks_all]
    return [*placed, *_being_replaced(binding.spec)]


def shares_of(spec: BindingSpec) -> dict[str, int]:
    return dict.fromkeys(_being_replaced(spec), 0) | {target.name: target.replicas for target in spec.clusters}


def _being_replaced(spec: BindingSpec) -> list[str]:
    """An evicted copy has no share, but it carries some of the load until its replacements are healthy."""
    placed = {target.name for target in spec.clusters}
    tasks = (each for each in spec.graceful_eviction_tasks if each.purge_mode != "Directly")
    return sorted({each.from_cluster for each in tasks if placed and not each.suppress_deletion} - placed)
