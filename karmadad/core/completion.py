"""Workloads that run to completion: how each kind says that it has ended, and what must then not happen again.

Members delete such objects by themselves, by a time to live in the spec or by an operator's setting. Creating the copy
again, there or on another member, would do its work twice.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum, auto

from karmadad.api import wellknown
from karmadad.api.binding import AggregatedStatusItem, BindingSpec
from karmadad.api.objects import GroupKind, Object, dig, with_value, without
from karmadad.api.work import ManifestStatus

# On a binding whose finished copy has left the fleet with its cluster. The value is the template's UID.
FINISHED = f"{wellknown.OWN_PREFIX}finished"

# Reasons in a copy's status.
LOST = "Lost"  # it vanished, and was not seen to finish
CLEANED_UP = "CleanedUp"  # it finished, and its member has deleted it

_JOB, _POD = GroupKind("batch", "Job"), GroupKind("", "Pod")
_TIME_TO_LIVE = ("spec", "ttlSecondsAfterFinished")


class Ending(StrEnum):
    """How a run has ended."""

    SUCCEEDED = auto()
    FAILED = auto()


_Reader = Callable[[Object | None], Ending | None]


def _by_condition(success: str, *failures: str) -> _Reader:
    def read(status: Object | None) -> Ending | None:
        conditions = dig(status, "conditions")
        listed = conditions if isinstance(conditions, list) else []
        holding = [each.get("type") for each in listed if dig(each, "status") == "True"]
        failed = any(each in holding for each in ("Failed", *failures))
        return Ending.FAILED if failed else Ending.SUCCEEDED if success in holding else None

    return read


def _by_phase(path: tuple[str, ...], success: str, *failures: str) -> _Reader:
    def read(status: Object | None) -> Ending | None:
        phase = dig(status, *path)
        return Ending.SUCCEEDED if phase == success else Ending.FAILED if phase in failures else None

    return read


def _of_ray_job(status: Object | None) -> Ending | None:
    # Complete says only that the operator is done with the job.
    if (deployment := dig(status, "jobDeploymentStatus")) not in ("Complete", "Failed"):
        return None
    return Ending.SUCCEEDED if (deployment, dig(status, "jobStatus")) == ("Complete", "SUCCEEDED") else Ending.FAILED


def _by_completion_time(status: Object | None) -> Ending | None:
    if not dig(status, "completionTime"):
        return None
    failed = dig(status, "failed") or dig(status, "failedImageStatuses") or dig(status, "phase") in ("Failed", "Error")
    return Ending.FAILED if failed else Ending.SUCCEEDED


_READERS: dict[GroupKind, _Reader] = {
    _JOB: _by_condition("Complete", "FailureTarget"),
    _POD: _by_phase(("phase",), "Succeeded", "Failed"),
    **{
        GroupKind("kubeflow.org", kind): _by_condition("Succeeded")
        for kind in ("TFJob", "PyTorchJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
    },
    GroupKind("trainer.kubeflow.org", "TrainJob"): _by_condition("Complete"),
    GroupKind("jobset.x-k8s.io", "JobSet"): _by_condition("Completed"),
    GroupKind("ray.io", "RayJob"): _of_ray_job,
    GroupKind("sparkoperator.k8s.io", "SparkApplication"): _by_phase(
        ("applicationState", "state"), "COMPLETED", "FAILED"
    ),
    GroupKind("batch.volcano.sh", "Job"): _by_phase(("state", "phase"), "Completed", "Failed", "Terminated"),
    GroupKind("argoproj.io", "Workflow"): _by_phase(("phase",), "Succeeded", "Failed", "Error"),
    GroupKind("apps.kruise.io", "BroadcastJob"): _by_condition("Complete"),
    **{
        GroupKind("apps.kruise.io", kind): _by_completion_time
        for kind in ("ImagePullJob", "ImageListPullJob", "EphemeralJob")
    },
}


def may_complete(kind: GroupKind) -> bool:
    """Whether some objects of the kind run to completion."""
    return kind in _READERS


def runs_to_completion(obj: Object) -> bool:
    """A Pod or a SparkApplication that always restarts is a service."""
    kind = GroupKind.of(obj)
    if kind == _POD:
        return dig(obj, "spec", "restartPolicy") in ("Never", "OnFailure")
    return may_complete(kind) and dig(obj, "spec", "restartPolicy", "type") != "Always"


def ending_of(obj: Object, status: Object | None) -> Ending | None:
    """How the object, or a copy of it, has ended if it has this status."""
    return _READERS[GroupKind.of(obj)](status) if runs_to_completion(obj) else None


def has_ended(kind: GroupKind, status: Object | None) -> bool:
    """Whether this status says that a run is over, for a caller that has only the object's kind."""
    return may_complete(kind) and _READERS[kind](status) is not None


def has_run(manifest: Object, previous: ManifestStatus | None) -> bool:
    """Whether a copy of which this was last reported must not be created again.

    A job that was last seen running may have finished and been deleted since. A Pod has no time to live, so it
    counts only once it was seen to finish.
    """
    if previous is None or not runs_to_completion(manifest):
        return False
    return GroupKind.of(manifest) != _POD or was_cleaned_up(manifest, previous)


def was_cleaned_up(manifest: Object, previous: ManifestStatus) -> bool:
    """Whether a copy's absence is the ordinary end of its life. A Job's is only if the copy has a time to live."""
    finished = previous.reason == CLEANED_UP or ending_of(manifest, previous.status) is not None
    return finished and (GroupKind.of(manifest) != _JOB or time_to_live(manifest) is not None)


def time_to_live(obj: Object) -> int | None:
    """A Job's. The daemon counts it on the host and gives the copies none; a push leaves it to the members."""
    seconds: int | None = dig(obj, *_TIME_TO_LIVE) if GroupKind.of(obj) == _JOB else None
    return seconds


def with_time_to_live(job: Object, seconds: int | None) -> Object:
    return without(job, *_TIME_TO_LIVE) if seconds is None else with_value(job, _TIME_TO_LIVE, seconds)


def must_stay(template: Object, spec: BindingSpec, copies: Iterable[ManifestStatus]) -> bool:
    """Whether placing it anew would repeat a run that is over. Application failover asks for that after a failure.

    A Job is not asked about: the scheduler fixes its shares from the start.
    """
    if not runs_to_completion(template) or GroupKind.of(template) == _JOB:
        return False
    retried = spec.failover is not None and spec.failover.application is not None
    final = (Ending.SUCCEEDED,) if retried else (Ending.SUCCEEDED, Ending.FAILED)
    return any(copy.reason == LOST or ending_of(template, copy.status) in final for copy in copies)


def keeps_result(template: Object, items: Sequence[AggregatedStatusItem]) -> bool:
    """Whether the template's status is to stay as it is: the run has ended, and some copy can no longer say so."""
    unheard = not items or any(item.status is None for item in items)
    return unheard and ending_of(template, template.get("status")) is not None
