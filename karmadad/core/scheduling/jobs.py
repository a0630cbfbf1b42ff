"""What sets Jobs and bare Pods apart: they run once, and some cannot be divided."""

from collections.abc import Sequence

from karmadad.api.binding import TargetCluster
from karmadad.api.objects import GroupKind, Object, dig
from karmadad.core.scheduling.division import webster

JOB = GroupKind("batch", "Job")
POD = GroupKind("", "Pod")


def why_whole(template: Object) -> str:
    """Why the template's replicas must share one cluster, if they must."""
    kind = GroupKind.of(template)
    if kind == JOB and dig(template, "spec", "completionMode") == "Indexed":
        return "An Indexed Job would repeat its indexes if divided, so it is placed whole on one cluster."
    if kind == POD:
        return "A Pod cannot be divided, so it is placed whole on one cluster."
    return ""


def job_completions(total: int, clusters: Sequence[TargetCluster], uid: str) -> dict[str, int]:
    """Each cluster's part of a divided Job's completions, in proportion to its parallelism and summing to the total.

    A Job has no more replicas than completions, so every cluster gets at least as many completions as replicas.
    """
    shares = webster(total, {cluster.name: max(1, cluster.replicas) for cluster in clusters}, uid)
    return {cluster.name: shares.get(cluster.name, 0) for cluster in clusters}
