"""Why a template is propagated at all: the policy that holds it, and the workloads that need it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from karmadad.api.binding import Binding, RequiredBy
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, Ref
from karmadad.api.policy import PropagationPolicy
from karmadad.core.matching import dependencies, precedence
from karmadad.core.matching.claims import Claim
from karmadad.core.matching.precedence import Match, PolicyIndex
from karmadad.core.matching.skipping import Skips
from karmadad.core.rollout.projection import PolicyRollout
from karmadad.core.services import membership


class Claimed(NamedTuple):
    """A template and the policy that holds it."""

    template: Object
    policy: PropagationPolicy | None
    active: bool  # the policy's present spec applies; a Lazy policy waits for the template's next change
    retained: bool = False  # the template is deleted, and this one is from a revision of its policy

    @classmethod
    def from_revision(cls, rollout: PolicyRollout, key: Ref) -> "Claimed | None":
        """What stands in for a deleted template. None if no revision in use has it."""
        found = rollout.stand_in(key)
        return cls(*found, active=found[1] is not None, retained=True) if found else None


class Needs(NamedTuple):
    """Which workloads need an object beside them, and on which clusters. Those workloads are its parents."""

    required_by: list[RequiredBy]
    parents: list[Binding]
    following: set[str]  # the clusters where a parent follows its template, so that the object must be up to date

    @classmethod
    def of_parents(cls, template: Object, parents: list[Binding], is_following: Callable[[Binding], bool]) -> "Needs":
        entries = sorted((dependencies.required_by(each, template) for each in parents), key=lambda entry: entry.name)
        following = {name for each in filter(is_following, parents) for name in dependencies.needed_on(each, template)}
        return cls(entries, parents, following)

    @classmethod
    def of_namespace(cls, namespace: Object, clusters: Iterable[Cluster], skips: Skips) -> "Needs":
        """A namespace goes to every member, unless it is skipped."""
        if not skips.follows_automatically(namespace) or skips.object(namespace):
            return cls([], [], set())
        members = {each.metadata.name for each in clusters if not each.metadata.deletion_timestamp}
        return cls([dependencies.required_everywhere(members)] if members else [], [], members)

    def with_sharing(self, service: Object, members: membership.Membership, skips: Skips) -> "Needs":
        """A MultiClusterService needs its Service on every provider and consumer, beside any that a policy names."""
        namespace, is_barred = Ref.of(service).namespace, membership.why_not_shared(service, skips)
        return self.with_shared_entry(None if is_barred else membership.required_by(namespace, members))

    def with_stored_sharing(self, stored: Binding | None) -> "Needs":
        """For when nothing is known of the MultiClusterService."""
        entry = membership.stored_entry(stored.spec) if stored else None
        return self.with_shared_entry(entry) if entry else self

    def with_shared_entry(self, entry: RequiredBy | None) -> "Needs":
        entries = [each for each in self.required_by if each.name != membership.SHARED] + ([entry] if entry else [])
        following = self.following.union(each.name for each in entry.clusters) if entry else self.following
        return Needs(sorted(entries, key=lambda each: each.name), self.parents, following)


class PolicyChoice(NamedTuple):
    """The outcome of matching one template against all policies."""

    policy: PropagationPolicy | None  # the one that should hold the template
    holder: PropagationPolicy | None  # the one that holds it now
    eligible: list[Match[PropagationPolicy]]
    barred: list[tuple[PropagationPolicy, str]]  # those that select it and may not have it, with the reason

    def reasons(
        self, template: Object, policies: Iterable[PropagationPolicy]
    ) -> Iterator[tuple[PropagationPolicy, str, str]]:
        """Each policy that has Won or Lost the template, then each NearMiss among `policies`, with the reason."""
        if won := next((match for match in self.eligible if match.policy is self.policy), None):
            how = f"it selects by {won.implicit_priority.in_words}, with priority {won.policy.spec.priority}"
            yield won.policy, "Won", how
            yield from ((each.policy, "Lost", precedence.why_lost(each, won)) for each in self.eligible if each != won)
        yield from ((policy, "NearMiss", reason) for policy, reason in self.barred)
        yield from ((each, "NearMiss", miss) for each in policies if (miss := precedence.explain(each, template)))


def choose_policy(
    template: Object,
    policies: PolicyIndex[PropagationPolicy],
    skips: Skips,
    served: Collection[str] | None,
    *,
    preemption: bool,
) -> PolicyChoice:
    """`served` has the versions in which the host serves the template's kind. It is None where no host knows it."""
    claim = Claim.on(template)
    holder = policies.get(claim.namespace, claim.name) if claim else None
    if holder and Claim.by(holder) != claim:
        holder = None  # the holder was deleted, and this is a new policy of the same name
    eligible, barred = [], []
    for match in policies.matching(template):
        if reason := skips.why(template, match.policy):
            barred.append((match.policy, reason))
        elif (
            served is None or match.policy is holder or precedence.names_served_version(match.policy, template, served)
        ):
            eligible.append(match)
        else:
            barred.append((match.policy, "it names a version that the host does not serve"))
    return PolicyChoice(precedence.choose(eligible, holder, preemption=preemption), holder, eligible, barred)
