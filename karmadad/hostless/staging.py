"""Takes one object through the stages of its policy's rollout, within one run, by the daemon's own rules."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from karmadad.api.cluster import Cluster
from karmadad.api.policy import Rollout
from karmadad.core.rollout import stages
from karmadad.core.rollout.progress import Progress
from karmadad.core.rollout.stages import Standing
from karmadad.hostless.orders import Order


class Staged:
    def __init__(self, rollout: Rollout, orders: Sequence[Order], clusters: Mapping[str, Cluster]) -> None:
        # A run keeps no earlier revision, so a missed deadline can only stop it.
        self.progress = Progress(target="pushed")
        self.begun: list[Order] = []
        self._rollout = rollout
        self._orders = orders
        self._plan = stages.stages_of(rollout, (clusters[order.member] for order in orders))

    def advance(self, is_healthy: Callable[[Order], bool]) -> list[Order]:
        """The orders whose turn has come."""
        standings = {order.member: Standing.NOT_YET for order in self._orders}
        standings |= {order.member: Standing.HEALTHY for order in self.begun if is_healthy(order)}
        self.progress = stages.advance(self.progress, self._rollout, self._plan, standings, datetime.now(UTC)).progress
        begun = {order.member for order in self.begun}
        due = [each for each in self._orders if each.member not in begun and self.progress.revision_of(each.member)]
        self.begun += due
        return due
