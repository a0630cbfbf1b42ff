"""What the planner reads. The daemon answers from its caches, and everything else from a `FleetSnapshot`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from karmadad.api.binding import Binding, BindingSpec, ObjectReference
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, Ref
from karmadad.api.override import OverridePolicy
from karmadad.api.policy import PropagationPolicy
from karmadad.api.work import Work
from karmadad.core.matching.precedence import PolicyIndex
from karmadad.core.member_autoscaling import MemberScaling
from karmadad.core.quota.grants import Charge
from karmadad.core.quota.ledger import Excess
from karmadad.core.rollout.progress import RevisionHealth
from karmadad.core.rollout.projection import PolicyRollout
from karmadad.core.rollout.revisions import Revision
from karmadad.core.status import CopyState
from karmadad.core.works import Outcome
from karmadad.errors import KarmadadError
from karmadad.planner.placement import Verdict


class Unconvertible(KarmadadError):
    """A member needs the template in a version of its API that it cannot be converted to."""


class Delivery(NamedTuple):
    """How far a ConfigMap or Secret has got on one of its clusters."""

    work: Work | None  # the last that was sent there, if that is known
    outcome: Outcome  # APPLIED only if the member is sure to have that Work's content


class FleetState(Protocol):
    """The clusters, the override policies, and what has been sent to the clusters so far."""

    def cluster(self, name: str) -> Cluster | None: ...

    def has_left(self, cluster: str) -> bool:
        """Whether the cluster has left the fleet, so that nothing more is to be done on it."""

    def is_paused(self, cluster: str) -> bool: ...

    def awaiting_definition(self, template: ObjectReference) -> list[str]:
        """The clusters that have been sent the template's CRD, and do not serve it yet."""

    def priority_class(self, name: str) -> int | None: ...

    def override_index(self) -> PolicyIndex[OverridePolicy]: ...

    async def sync_overrides(self, since: float) -> None:
        """Returns once the index has every change that was made before that time."""

    def binding_name(self, key: Ref) -> str:
        """A name for a new binding."""

    def bindings_required_by(self, parent: Binding) -> Sequence[Binding]:
        """The dependencies' bindings that list one of this name in their `requiredBy`."""

    def works(self, binding: Binding) -> Mapping[str, Work]:
        """By cluster, the Work that it was last sent."""

    def work_name(self, binding: Binding, cluster: str) -> str:
        """A name for a new Work."""

    def copy_states(self, key: Ref) -> Mapping[str, CopyState]: ...

    def member_scaling(self, key: Ref) -> MemberScaling | None:
        """The propagated HorizontalPodAutoscalers that name the template, if there are any."""

    async def sync_member_scaling(self, since: float) -> None:
        """Returns once it knows of those that were written before that time."""

    def configuration(self, user: Ref, key: Ref) -> Object | None:
        """The template of a ConfigMap or Secret. `user` is the workload to plan again when that has changed."""

    def delivery(self, user: Ref, key: Ref, cluster: str) -> Delivery | None:
        """How far that ConfigMap or Secret has got on the cluster. None if it is not placed there."""

    def new_key(self) -> str:
        """Random text that nobody can guess."""

    def revision_health(self, key: Ref, cluster: str, revision: str) -> RevisionHealth:
        """How a reachable cluster is doing on that revision."""

    async def revision(self, binding: Binding, name: str) -> Revision | None: ...

    async def save_revision(self, binding: Binding, name: str, revision: Revision) -> None: ...

    def staging_policy(self, name: str) -> PropagationPolicy | None:
        """The policy of that name, if it is staged as a whole."""

    async def policy_rollout(self, policy: PropagationPolicy) -> PolicyRollout: ...


class ClusterScheduler(Protocol):
    """Chooses a template's clusters, and divides its replicas among them."""

    async def place(self, key: Ref, template: Object, spec: BindingSpec, stored: Binding | None) -> Verdict:
        """New replicas count against their clusters' room from now on."""

    def abandon(self, key: Ref) -> None:
        """The last verdict will not be written, so its replicas no longer count."""


class QuotaBook(Protocol):
    """Knows how much room is left in each namespace's FederatedResourceQuotas."""

    async def sync(self, since: float) -> None:
        """Returns once it knows of every quota that was written before that time."""

    def is_limited(self, namespace: str) -> bool: ...

    def admit(self, key: Ref, granted: Charge, wanted: Charge, priority: int) -> Sequence[Excess]:
        """The limits that the wanted charge would break. If there are none, it counts from now on."""


class VersionAdapter(Protocol):
    """Fits a template to a member whose API is older or newer than the host's."""

    def version_for(self, template: Object, cluster: Cluster, previous: Work | None) -> str: ...

    async def converted(self, template: Object, api_version: str) -> Object: ...

    async def defaults_to_omit(
        self, template: Object, cluster: str, previous: Work, override: Callable[[Object], Object]
    ) -> dict[str, Any]:
        """The host's defaults that the member does not know, with their values."""
