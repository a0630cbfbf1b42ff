"""How far a push has got: each copy by its Work's status, and each rollout by the daemon's own rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from karmadad.api import conditions, wellknown
from karmadad.api.cluster import Cluster
from karmadad.api.objects import dig
from karmadad.api.policy import Rollout
from karmadad.api.work import ManifestStatus, WorkStatus
from karmadad.core import works
from karmadad.core.completion import CLEANED_UP, Ending
from karmadad.core.rollout import stages
from karmadad.core.rollout.progress import Progress, RevisionHealth, completed
from karmadad.core.works import Outcome, with_annotation
from karmadad.interpret.native.conditions import find
from karmadad.pusher import helm
from karmadad.pusher.orders import Order
from karmadad.pusher.preview import HAS_FAILED, HAS_RUN, SUSPENDED
from karmadad.pusher.results import PlannedCopy, State
from karmadad.runtime.clock import Clock

COMPLETE = "complete"


class CopyProgress(NamedTuple):
    """How far one copy has got, and why it has got no further."""

    state: State
    reason: str = ""
    refused: bool = False  # the member has said no, and is being asked again


def progress_of(order: Order, status: WorkStatus) -> CopyProgress:
    outcome = works.outcome(order.work, status)
    condition = conditions.find(status.conditions, works.REMOVED if order.removal else conditions.APPLIED)
    if outcome is Outcome.WITHHELD and order.work.spec.suspend_dispatching:
        return CopyProgress("kept", SUSPENDED)
    if condition is None or outcome in (Outcome.PENDING, Outcome.WITHHELD):
        return CopyProgress("pending")
    if outcome is Outcome.FAILED:
        return CopyProgress("pending", condition.message, refused=True)
    if outcome is Outcome.REMOVED:
        left = condition.reason == works.LEFT
        return CopyProgress("kept", condition.message.partition(": ")[2]) if left else CopyProgress("removed")
    observed = status.manifest_statuses[0]
    if order.is_run:
        return _run_progress(order, observed)
    if order.hook:  # as for Helm, a hook that is no Job or Pod only has to exist
        return CopyProgress("healthy")
    if observed.health == "Healthy":
        return CopyProgress("healthy")
    ready = dig(observed.status, "readyReplicas", default=0)
    count = f"{ready}/{order.replicas} ready" if order.replicas and order.ref.group == "apps" else ""
    return CopyProgress("applied", ", ".join(filter(None, (observed.reason, count))) or "not healthy")


def _run_progress(order: Order, observed: ManifestStatus) -> CopyProgress:
    """A running job counts as healthy elsewhere. A pipeline wants to know how it ended."""
    ending, is_gone = order.ending(observed), observed.reason == CLEANED_UP
    if is_gone and not observed.status:  # only an earlier push has seen it
        return CopyProgress("kept", HAS_RUN) if ending is Ending.SUCCEEDED else CopyProgress("failed", HAS_FAILED)
    if ending is Ending.SUCCEEDED:
        return CopyProgress("healthy", COMPLETE)
    # An operator's job may be meant to run for days, and some operators run one again when it is edited.
    must_end = helm.runs_to_completion(order.ref) or order.step.order is not None or order.step.rerun != "never"
    if ending is Ending.FAILED:
        return CopyProgress("failed" if must_end or is_gone else "applied", _failure(order, observed))
    if dig(order.manifest, "spec", "suspend") is True:
        return CopyProgress("healthy", "suspended")
    is_enough = observed.health == "Healthy" and not must_end
    return CopyProgress("healthy" if is_enough else "applied", observed.reason or "not complete")


def _failure(order: Order, observed: ManifestStatus) -> str:
    verdict = find(observed.status, "Failed") or find(observed.status, "FailureTarget") or {}
    return ": ".join(filter(None, (f"the {order.ref.kind} failed", verdict.get("reason"), verdict.get("message"))))


def needs_stages(copy: PlannedCopy) -> bool:
    """Scaling is no rollout, except from 0: what a member has with no replicas has never been tried."""
    if copy.action != "update":
        return copy.action == "create"
    return not copy.changes or not all(
        change.path.endswith("replicas") and change.before and change.after == copy.replicas for change in copy.changes
    )


class StagedRollout:
    """One object's rollout within a push."""

    def __init__(self, rollout: Rollout, orders: Sequence[Order], clusters: Mapping[str, Cluster]) -> None:
        # A run keeps no earlier revision, so a missed deadline can only stop it.
        self.progress = Progress(target="pushed")
        self.begun: list[Order] = []
        self._rollout = rollout
        # With this annotation, an executor does not count the old revision's status as health.
        self._orders = [
            order._replace(work=with_annotation(order.work, wellknown.ROLLOUT_REVISION, self.progress.target))
            for order in orders
        ]
        self._suspended = {order.member for order in orders if order.work.spec.suspend_dispatching}
        self._plan = stages.stages_of(rollout, (clusters[order.member] for order in orders))

    @property
    def holders(self) -> list[Order]:
        """The suspended copies that keep the stages after theirs from starting. A run cannot wait for those."""
        if not self.progress.stalled:
            return []
        return [order for order in self._orders if order.member in self._suspended & {*self.progress.stage_clusters}]

    def advance(self, is_healthy: Callable[[Order], bool]) -> list[Order]:
        """The orders whose turn has come."""
        healths = {order.member: RevisionHealth.NOT_YET for order in self._orders}
        healths |= {order.member: RevisionHealth.HEALTHY for order in self.begun if is_healthy(order)}
        healths |= dict.fromkeys(self._suspended, RevisionHealth.UNREACHABLE)
        self.progress = stages.advance(self.progress, self._rollout, self._plan, healths, Clock().precise()).progress
        begun = {order.member for order in self.begun}
        if self.progress.stalled and healths.keys() - begun <= self._suspended:
            self.progress = completed(self.progress)  # they hold back no other member
        due = [each for each in self._orders if each.member not in begun and self.progress.revision_of(each.member)]
        self.begun += due
        return due
