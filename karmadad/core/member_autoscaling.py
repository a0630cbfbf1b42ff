"""Templates that members scale themselves, because a HorizontalPodAutoscaler for them is propagated too.

An autoscaler's binding names its target, and the target's binding names its autoscalers. Both are derived, so no user's
object is labelled, and a restart knows of them before any template has loaded.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec import json
from msgspec.structs import replace

from karmadad.api import conditions, wellknown
from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.meta import Condition, Model, read_annotation
from karmadad.api.objects import GroupKind, Object, Ref, dig, group_of, with_value
from karmadad.core.bindings import footprint
from karmadad.core.quota.grants import is_divisible
from karmadad.core.scheduling.record import RECORD_ANNOTATION, encode_record, read_record

HPA = GroupKind("autoscaling", "HorizontalPodAutoscaler")
SCALE_TARGET = f"{wellknown.OWN_PREFIX}scale-target"  # on an autoscaler's binding
AUTOSCALED_BY = f"{wellknown.OWN_PREFIX}autoscaled-by"  # on its target's
CONFLICT = "AutoscalerConflict"


class ScaleTarget(Model, frozen=True, kw_only=True):
    """What one HorizontalPodAutoscaler scales, in its own namespace."""

    group: str = ""
    kind: str
    name: str
    min_replicas: int = 1

    def ref(self, namespace: str) -> Ref:
        return Ref(self.group, self.kind, namespace, self.name)


class MemberScaling(Model, frozen=True, kw_only=True):
    """The autoscalers of one template."""

    autoscalers: list[str]  # the propagated HorizontalPodAutoscalers
    min_replicas: int = 1
    federated: list[str] = []  # noqa: RUF012 - the FederatedHPAs that contend with them
    starting: bool = False  # its copies were at 0, where no autoscaler acts, so they are given their shares once

    @property
    def conflict(self) -> str:
        ours, theirs = ", ".join(self.federated), ", ".join(self.autoscalers)
        return ours and (
            f"FederatedHPA {ours} has no effect, as members keep the replicas that HorizontalPodAutoscaler {theirs}"
            " sets; delete one of the two"
        )


def target_in(template: Object) -> ScaleTarget | None:
    if GroupKind.of(template) != HPA:
        return None
    version, kind, name = (dig(template, "spec", "scaleTargetRef", key) for key in ("apiVersion", "kind", "name"))
    least = dig(template, "spec", "minReplicas")
    if not (isinstance(kind, str) and isinstance(name, str)):
        return None
    group = group_of(version) if isinstance(version, str) else ""
    return ScaleTarget(group=group, kind=kind, name=name, min_replicas=least if type(least) is int else 1)


def target_of(binding: Binding) -> ScaleTarget | None:
    """An autoscaler counts for as long as it may have a copy, even one that no policy holds any more."""
    is_running = binding.spec.resource.kind == HPA.kind and footprint(binding.spec)
    return read_annotation(binding.metadata.annotations, SCALE_TARGET, ScaleTarget) if is_running else None


def scaling_by(autoscalers: Mapping[str, ScaleTarget], federated: Sequence[str] = ()) -> MemberScaling | None:
    """From the autoscalers of one template, by their names."""
    if not autoscalers:
        return None
    least = max(each.min_replicas for each in autoscalers.values())
    return MemberScaling(autoscalers=sorted(autoscalers), min_replicas=least, federated=sorted(federated))


def by_target(autoscalers: Iterable[tuple[Ref, ScaleTarget | None]]) -> dict[Ref, dict[str, ScaleTarget]]:
    found: dict[Ref, dict[str, ScaleTarget]] = {}
    for key, target in autoscalers:
        if target:
            found.setdefault(target.ref(key.namespace), {})[key.name] = target
    return found


def scaling_of(binding: Binding) -> MemberScaling | None:
    return read_annotation(binding.metadata.annotations, AUTOSCALED_BY, MemberScaling)


def annotation_for(record: ScaleTarget | MemberScaling | None) -> str | None:
    return json.encode(record).decode() if record else None


def follows_members(binding: Binding) -> bool:
    """Whether its shares, and its template's replicas, are what the members' autoscalers have made them."""
    scaling, spec = scaling_of(binding), binding.spec
    return bool(scaling and not scaling.federated and is_divisible(spec) and spec.replicas and spec.clusters)


def with_member_counts(binding: Binding, counts: Mapping[str, int]) -> Binding:
    """The binding as if those shares had been scheduled, so that the scheduler has no reason to move them.

    While a copy is being replaced nothing changes, as its replicas are yet to be placed or to start.
    """
    spec, annotations = binding.spec, binding.metadata.annotations
    clusters = [replace(each, replicas=counts.get(each.name, each.replicas)) for each in spec.clusters]
    total = sum(each.replicas for each in clusters)
    if spec.graceful_eviction_tasks or not (counts and total):
        return binding
    if record := read_record(annotations):
        annotations = {**annotations, RECORD_ANNOTATION: encode_record(replace(record, replicas=total))}
    metadata = replace(binding.metadata, annotations=annotations)
    return replace(binding, metadata=metadata, spec=replace(spec, replicas=total, clusters=clusters))


def is_left_to_members(binding: Binding) -> bool:
    scaling = scaling_of(binding)
    return bool(binding.spec.replicas and scaling and not scaling.starting)


def with_least_share(spec: BindingSpec, binding: Binding) -> BindingSpec:
    """The spec to render from. An autoscaler does nothing at 0 replicas, so no copy starts below its minimum."""
    if not (spec.replicas and (scaling := scaling_of(binding))):
        return spec
    least = max(scaling.min_replicas, 1)
    return replace(spec, clusters=[replace(each, replicas=max(each.replicas, least)) for each in spec.clusters])


def retaining(copy: Object) -> Object:
    return with_value(copy, ("metadata", "labels", wellknown.RETAIN_REPLICAS), "true")


def is_retaining(copy: Object) -> bool:
    return bool(dig(copy, "metadata", "labels", wellknown.RETAIN_REPLICAS) == "true")


def with_conflict(old: list[Condition], binding: Binding, now: datetime) -> list[Condition]:
    """The condition is there only while the template has both kinds of autoscaler."""
    if (scaling := scaling_of(binding)) and scaling.conflict:
        return conditions.with_condition(old, CONFLICT, True, "TwoAutoscalers", scaling.conflict, now)
    return [each for each in old if each.type != CONFLICT]
