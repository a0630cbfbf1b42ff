"""What planning one binding comes to."""

from dataclasses import dataclass, field

from karmadad.api.binding import Binding, Dependency
from karmadad.api.override import OverridePolicy
from karmadad.core.matching.precedence import Match
from karmadad.core.rollout.revisions import Revision
from karmadad.core.status import Scheduled
from karmadad.errors import KarmadadError
from karmadad.planner.restarts import StagedRestarts


class Unbindable(KarmadadError):
    """The binding cannot follow its template or policy for now. `reason` is that of the event."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(slots=True)
class BindingPlan:
    """What a template's binding should say, and what was found on the way."""

    binding: Binding  # the earlier one, until planning ends. It stays the same object if nothing has to be written.
    annotations: dict[str, str | None] = field(default_factory=dict)  # to set, or with None to remove
    scheduled: Scheduled | None = None  # None if the scheduler was not asked
    unscheduled: str = ""  # why the scheduler may not move it
    moved: bool = False  # the scheduler has changed the clusters
    graceful: bool = False  # and that was its own decision, not a user's edit
    named: list[Dependency] | None = None  # the dependencies that the template names, before overrides
    needed: list[Dependency] | None = None  # what the copies need now, if the binding still lists more than that
    overrides: list[Match[OverridePolicy]] | None = None  # those that the listed dependencies were worked out with
    versions: dict[str, Revision] | None = None  # under its policy's rollout, those that clusters may have
    restarts: StagedRestarts = field(default_factory=StagedRestarts)
    failure: Unbindable | None = None
    over_quota: bool = False  # the copies keep their content, though their shares may change
    notes: list[str] = field(default_factory=list)  # the scheduler's warnings
    replan_after: float | None = None  # seconds until time alone changes the plan
    since: float = 0.0  # when the change that is being planned was seen

    @property
    def problem(self) -> str:
        """Why the template cannot follow its policy, if it cannot."""
        if self.failure:
            return str(self.failure)
        return f"cannot be placed: {self.scheduled.message}" if self.scheduled and not self.scheduled.succeeded else ""
