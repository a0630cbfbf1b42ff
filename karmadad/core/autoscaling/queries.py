"""What each cluster is asked on behalf of a FederatedHPA."""

from karmadad.api.binding import Binding
from karmadad.api.federated_hpa import FederatedHPA, MetricsQuery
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
    return [target.name for target in binding.spec.clusters if target.replicas or asks_all]
