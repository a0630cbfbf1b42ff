"""What to tell an operator about a rollout: its stored phase, checked against how each cluster is doing."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from karmadad.api.binding import AggregatedStatusItem
from karmadad.core.rollout.progress import Phase, Progress
from karmadad.util.text import first_few, truncated

_NAMED = 3  # clusters whose trouble one message tells
_MAX_CAUSE = 400


class ClusterRollout(NamedTuple):
    """How far a rollout has come on one cluster."""

    stage: str  # "-" for a caller who may not read Clusters
    cluster: str
    revision: str  # the one that it is to run; "-" for none
    state: str  # one word, then the reason if it is not healthy
    healthy: bool


class RolloutVerdict(NamedTuple):
    """A rollout in a word and a few sentences. Degraded is complete, with a cluster that is not healthy."""

    word: Phase | Literal["Degraded"]
    message: str


def judge(progress: Progress, clusters: Sequence[ClusterRollout]) -> RolloutVerdict:
    """The stored message tells what was decided, and when. This adds what has come of it."""
    word: Phase | Literal["Degraded"] = progress.phase
    message, ailing = progress.message, [each for each in clusters if not each.healthy]
    if progress.phase == "Complete" and ailing:
        word, message = "Degraded", f"Revision {progress.target} passed every stage, but is not healthy everywhere."
    elif progress.phase == "RolledBack" and ailing:
        message = message.replace("Every cluster is back on", "Not every cluster is healthy again on")
    elif progress.is_under_way:
        involved = {*progress.stage_clusters, *progress.absent, *filter(progress.is_updating, progress.revisions)}
        ailing = [each for each in ailing if each.cluster in involved and each.cluster not in progress.skipped]
        if progress.phase == "Failed" and not ailing:
            message += " Its clusters are healthy now, so `karmadad rollout resume` would go on."
    now = _listed([(each.cluster, each.state) for each in ailing])
    return RolloutVerdict(word, f"{message} Now: {now}".strip() if now else message)


def with_causes(failed: Progress, late: Iterable[AggregatedStatusItem]) -> Progress:
    """A failure's message with the clusters' reasons, which a rollback is about to make disappear."""
    causes = [(item.cluster_name, item.applied_message or item.reason) for item in late]
    told = _listed([(cluster, cause) for cluster, cause in causes if cause])
    return replace(failed, message=f"{failed.message} Cause: {told}") if told else failed


def _listed(troubles: Sequence[tuple[str, str]]) -> str:
    told = [f"{cluster}: {truncated(text, _MAX_CAUSE).rstrip('.')}" for cluster, text in troubles]
    return first_few(told, _NAMED, "; ") + "." if told else ""
