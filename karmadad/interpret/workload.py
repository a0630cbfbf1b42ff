"""Where a template meets its interpreter: what it asks for, what one cluster gets of it, and what must go along."""

from collections.abc import Iterable

from msgspec.structs import replace

from karmadad.api.binding import BindingSpec, Dependency
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, dig, with_value
from karmadad.api.override import OverridePolicy
from karmadad.core.bindings import affinity_groups, is_divided, runs_once, share_on
from karmadad.core.matching import dependencies
from karmadad.core.matching.precedence import PolicyIndex
from karmadad.core.overrides.apply import OverrideError, apply_overrides
from karmadad.core.scheduling.jobs import job_completions
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import InterpreterError, Operation, Replicas


async def with_demand(spec: BindingSpec, template: Object, interpreters: Interpreters) -> BindingSpec:
    """The spec with all that the template decides: its replicas or components, and its affinity groups."""
    components = await interpreters.components(template) or []
    asked = None if components else await interpreters.replicas(template)
    total, requirements = asked or Replicas(0)
    return replace(
        spec,
        replicas=total,
        replica_requirements=requirements,
        components=components,
        workload_affinity_groups=affinity_groups(spec.placement, template),
    )


async def share_of(template: Object, spec: BindingSpec, cluster: str, interpreters: Interpreters) -> Object:
    """The template with one cluster's replicas and, for a Job, completions. A cluster with no share gets it whole."""
    share = share_on(spec, cluster)
    if share is None or spec.components or not interpreters.handles(template, Operation.REPLICAS):
        return template
    if not is_divided(spec) and (share.replicas == spec.replicas or runs_once(spec.resource.ref)):
        return template
    revised = await interpreters.revise_replicas(template, share.replicas)
    completions = dig(template, "spec", "completions")
    if completions is None or not runs_once(spec.resource.ref):
        return revised
    parts = job_completions(completions, spec.clusters, spec.resource.uid)
    return with_value(revised, ("spec", "completions"), parts[cluster])


async def dependencies_as_overridden(
    template: Object,
    of_template: list[Dependency],
    spec: BindingSpec,
    clusters: Iterable[Cluster],
    overrides: PolicyIndex[OverridePolicy],
    interpreters: Interpreters,
) -> list[Dependency]:
    """What the copies on these clusters need, given what the template does."""
    if not overrides.matching(template):
        return of_template
    of_copies: dict[str, list[Dependency]] = {}
    for cluster in clusters:
        name = cluster.metadata.name
        try:
            share = await share_of(template, spec, name, interpreters)
            obj, _ = apply_overrides(share, cluster, overrides)
        except (OverrideError, InterpreterError):
            of_copies[name] = []  # rendering fails in the same way and says so, and nothing is sent there
        else:
            needed = of_template if obj is share else await interpreters.dependencies(obj)
            of_copies[name] = dependencies.within(spec.resource.namespace, needed)
    return dependencies.by_cluster(of_template, of_copies)
