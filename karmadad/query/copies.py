"""What each member is sent for a template, and which override policies have had a part in that."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from karmadad.api.binding import Binding
from karmadad.api.objects import Object, Ref
from karmadad.api.override import CLUSTER_OVERRIDE_POLICY, OVERRIDE_POLICY, OverridePolicy
from karmadad.api.work import unpack
from karmadad.core.apply.ownership import unmarked
from karmadad.core.apply.secrets import masked
from karmadad.core.matching.precedence import PolicyIndex
from karmadad.core.rollout.revisions import overrides_for
from karmadad.kube.errors import Forbidden
from karmadad.query import records
from karmadad.query.overrides import applied_overrides
from karmadad.query.session import Session


class OverrideUse(NamedTuple):
    """One override policy's part in one copy."""

    policy: str  # with its kind
    ref: Ref
    cluster: str  # empty for a caller who may not read Works, and so knows only that the policy selects the template


async def read_manifests(session: Session, binding: Binding) -> dict[str, Object]:
    """By cluster, from the stored Works. A Secret's values are masked."""
    works = await records.works_of(session, binding)
    manifests = ((name, each) for name in sorted(works) for each in works[name].spec.workload.manifests[:1])
    return {name: masked(unmarked(unpack(each))) for name, each in manifests}


async def read_override_uses(session: Session, bound: Iterable[Binding]) -> list[OverrideUse]:
    uses = []
    for binding in bound:
        ref = binding.spec.resource.ref
        try:
            works = await records.works_of(session, binding)
        except Forbidden:
            uses += [OverrideUse(policy, ref, "") for policy in await _selecting(session, binding)]
        else:
            applied = (each for name, work in works.items() for each in applied_overrides(name, work, ref))
            uses += [OverrideUse(each.policy, ref, each.cluster) for each in applied]
    return sorted(set(uses))


async def _selecting(session: Session, binding: Binding) -> list[str]:
    reference, index = binding.spec.resource, PolicyIndex[OverridePolicy]()
    for kind, namespace in ((OVERRIDE_POLICY, reference.namespace), (CLUSTER_OVERRIDE_POLICY, "")):
        with suppress(Forbidden):
            for policy in await records.read_all(session, kind, OverridePolicy, namespace):
                index.add(policy)
    with suppress(Forbidden):
        resource = await session.discovery.resolve(reference.api_version, reference.kind) if any(index) else None
        if resource and (template := await session.host.find(resource, reference.namespace, reference.name)):
            found = (each.metadata for each in overrides_for(template, index))
            return [
                f"OverridePolicy {each.namespace}/{each.name}"
                if each.namespace
                else f"ClusterOverridePolicy {each.name}"
                for each in found
            ]
    return []
