"""What FederatedHPAs mean for a live plan: their targets' replicas are the autoscalers' to set, and not the files'."""

from collections.abc import Mapping
from contextlib import suppress

from karmadad.api.federated_hpa import FederatedHPA
from karmadad.api.objects import Object, Ref, dig
from karmadad.interpret.chain import Interpreters
from karmadad.interpret.hooks import InterpreterError, Operation
from karmadad.pusher.bundle import Bundle


async def scale_targets(
    bundle: Bundle, hpas: Mapping[Ref, FederatedHPA], stored: Mapping[Ref, Object], interpreters: Interpreters
) -> None:
    """Gives each target in the bundle the replicas that it would have after a pass with no change in load."""
    for key, hpa in hpas.items():
        template = bundle.templates.get(hpa.target)
        if template is None or not interpreters.handles(template, Operation.REVISE_REPLICAS):
            if key in bundle.origins:
                bundle.warnings.append(f"{bundle.about(key)}: {hpa.target} is not a propagated workload")
        elif key in bundle.origins or hpa.target in bundle.origins:
            with suppress(InterpreterError):  # the planner reports it
                await _scale_target(bundle, hpa, stored.get(hpa.target), interpreters)


async def _scale_target(bundle: Bundle, hpa: FederatedHPA, stored: Object | None, interpreters: Interpreters) -> None:
    template, origin, spec = bundle.templates[hpa.target], bundle.origins.get(hpa.target), hpa.spec
    about, name = bundle.about(hpa.target), f"FederatedHPA {hpa.metadata.name}"
    if (asked := await interpreters.replicas(template)) is None:
        return
    present = (await interpreters.replicas(stored) if stored else None) or asked
    replicas = asked.total
    if origin and "replicas" in dig(template, "spec", default={}) and dig(origin.obj, "spec", "replicas") is None:
        replicas = present.total  # the host's default would stand only in a new object
    elif replicas != present.total:
        bundle.warnings.append(
            f"{about}: {name} has scaled it to {present.total}, and the file would reset that to {replicas};"
            " leave its replicas out"
        )
    bounded = replicas and min(max(replicas, spec.min_replicas), spec.max_replicas)
    if bounded != replicas:
        bundle.warnings.append(f"{about}: {name} would scale it from {replicas} to {bounded}, to be within its bounds")
    if bounded != asked.total:
        bundle.templates[hpa.target] = await interpreters.revise_replicas(template, bounded)
