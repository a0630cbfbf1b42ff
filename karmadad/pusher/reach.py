"""How far a push may reach: outside its namespace, past a dead member, or beyond what its author can have meant."""

from collections.abc import Collection, Sequence

from karmadad.api.binding import BindingSpec
from karmadad.api.cluster import Cluster
from karmadad.api.objects import Object, Ref
from karmadad.core.completion import runs_to_completion
from karmadad.core.rollout.stages import stages_of
from karmadad.pusher.bundle import Bundle
from karmadad.pusher.helm import hook_of
from karmadad.pusher.inventory import namespace_ref
from karmadad.pusher.options import Options
from karmadad.pusher.results import PushError
from karmadad.pusher.session import PushSession


def check_namespaces(session: PushSession, bundle: Bundle, options: Options) -> None:
    """A namespaced push is refused anything outside its namespace. Under a mere -n, such objects are pointed out."""
    if namespace := session.namespace:
        if bundle.templates.pop(own := namespace_ref(namespace), None):
            bundle.skip(own, "a --namespaced push uses its namespace as it is")
        outside = f"is outside the namespace {namespace}, to which --namespaced confines the push {session.name}"
        if problems := [f"{bundle.about(ref)} {outside}" for ref in bundle.templates if ref.namespace != namespace]:
            raise PushError(problems)
        if bundle.skipped and not (bundle.templates or options.delete):
            raise PushError(bundle.warnings)
    bundle.warnings += [
        f"{bundle.about(ref, 'metadata', 'namespace')} names another namespace than -n {options.namespace}"
        for ref in bundle.origins
        if options.namespace is not None and ref.namespace not in ("", options.namespace)
    ]


def obstacle(
    template: Object,
    spec: BindingSpec,
    targets: Sequence[Cluster],
    unreachable: Collection[str],
    *,
    unsure: Sequence[str],
    is_awaited: bool,
) -> str:
    """Why the object cannot go on without the unreachable members.

    Those in `unsure` may have it, for all that the others know. If it `is_awaited`, other objects are ordered after it.
    """
    names, hook = {each.metadata.name for each in targets}, hook_of(template)
    if (hook or (is_awaited and runs_to_completion(template))) and names and names <= set(unreachable):
        return f"it runs only on {', '.join(sorted(names))}, so the push cannot go on without it"
    left_out = [name for name in unsure if name not in names]
    if left_out and not hook and runs_to_completion(template):
        return f"it may have run on {left_out[0]}, which is unreachable, and a job is not run twice"
    stages = [stage for stage in stages_of(spec.rollout, targets) if stage.clusters] if spec.rollout else []
    for stage in stages[:-1]:
        if set(stage.clusters) <= set(unreachable):
            return f"no member of stage {stage.rules.name} is reachable, and a stage is not skipped"
    return ""


def check_deletion(session: PushSession, named: Collection[Ref], namespace: str) -> None:
    """With files or a namespace it reads like `kubectl delete`, so it must then remove no more than that would."""
    # Hooks do not count, since a chart may name them at random.
    held = {ref for each in session.inventories.values() for ref, entry in each.entries.items() if not entry.hook}
    if named:
        option, others = "-f", held - set(named) - {namespace_ref(ref.namespace) for ref in named}
    else:
        option, others = "-n", {ref for ref in held if ref.namespace not in ("", namespace)}
    if others:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        problem = f"--delete is not limited by {option}, and would also remove {min(others)}{more}"
        raise PushError([f"{problem}; leave out -f and -n to remove it all, or push what is to stay with --prune"])


def check_reach(session: PushSession, bundle: Bundle, options: Options) -> None:
    """Refuses the runs that would remove far more than their author can have meant."""
    if options.prune and not options.delete and not bundle.templates:
        raise PushError(["the input holds only policies, so pruning would remove everything; use --delete for that"])
    holding = (name for name, inventory in session.inventories.items() if inventory.entries)
    if options.delete and options.clusters and (others := sorted(set(holding).difference(options.clusters))):
        raise PushError([f"--delete is not limited by --cluster, and would also empty {', '.join(others)}"])
