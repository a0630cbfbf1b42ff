"""The objects on the host that scale workloads or limit them, as a part of the reports of `status` and `why`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from karmadad.api.binding import Binding
from karmadad.api.cron_hpa import CRON_FEDERATED_HPA, CronFederatedHPA
from karmadad.api.federated_hpa import FEDERATED_HPA, FederatedHPA
from karmadad.api.meta import Model
from karmadad.api.objects import Ref, Resource
from karmadad.api.quota import FEDERATED_RESOURCE_QUOTA, FederatedResourceQuota
from karmadad.core.member_autoscaling import follows_members, scaling_of
from karmadad.query import records
from karmadad.query.autoscalers import AutoscalerState, autoscaler_states
from karmadad.query.quotas import QuotaState, charge_note, quota_states
from karmadad.query.schedules import ScheduleState, schedule_states
from karmadad.query.session import Session

SCALING_KINDS: list[tuple[Resource, type[Model]]] = [
    (FEDERATED_HPA, FederatedHPA),
    (CRON_FEDERATED_HPA, CronFederatedHPA),
    (FEDERATED_RESOURCE_QUOTA, FederatedResourceQuota),
]


class ScalingStates(NamedTuple):
    """The fields that a report has for these kinds."""

    autoscalers: list[AutoscalerState]
    schedules: list[ScheduleState]
    quotas: list[QuotaState]

    @classmethod
    def of(cls, objects: Sequence[Iterable[Any]], bound: Sequence[Binding], target: Ref | None = None) -> Self:
        """`objects` has those of each of the `SCALING_KINDS`. With a target, only what concerns that template."""
        if target and not target.namespace:
            return cls([], [], [])
        hpas, crons, quotas = objects
        return cls(autoscaler_states(hpas, target), schedule_states(crons, target, hpas), quota_states(quotas, bound))


async def read_scaling(
    session: Session, namespace: str, bound: Sequence[Binding], target: Ref | None = None
) -> ScalingStates:
    """A kind that the host lacks, or that the caller may not list, is left out."""
    if target and not namespace:
        return ScalingStates([], [], [])
    objects = [await records.read_optional(session, kind, model, namespace) for kind, model in SCALING_KINDS]
    return ScalingStates.of(objects, bound, target)


def scaling_notes(binding: Binding) -> list[str]:
    """What its binding says of members' own autoscalers and of quotas."""
    notes = []
    if scaling := scaling_of(binding):
        follows = ", and the host's count follows their sum" if follows_members(binding) else ""
        notes.append(
            f"members keep the replicas that HorizontalPodAutoscaler {', '.join(scaling.autoscalers)} sets{follows}"
        )
    return notes + list(filter(None, [charge_note(binding)]))
