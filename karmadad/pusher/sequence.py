"""The sequence in which a push applies its objects. What others need goes first and leaves last."""

from collections.abc import Iterable
from typing import NamedTuple

from karmadad.core.apply.ownership import DEFINITION, NAMESPACE
from karmadad.pusher.orders import Order

_SUPPORTING_GROUPS = frozenset({"rbac.authorization.k8s.io", "scheduling.k8s.io", "storage.k8s.io", "node.k8s.io"})
# These send requests to a Service, so they would block the very writes that bring it up or take it down.
_INTERCEPTING_GROUPS = frozenset({"admissionregistration.k8s.io", "apiregistration.k8s.io"})
_SUPPORTING_KINDS = frozenset(
    {
        "ConfigMap",
        "Secret",
        "ServiceAccount",
        "PersistentVolume",
        "PersistentVolumeClaim",
        "LimitRange",
        "ResourceQuota",
    }
)


class PushSequence(NamedTuple):
    """The writes of one push, other than its hooks, from first to last."""

    foundations: list[Order]  # Namespaces and CRDs
    supports: list[Order]  # what pods use, unless it asks for a turn: a migration needs its Secret too
    waves: list[list[Order]]  # the rest, by karmadad.io/order


def sequence_of(orders: Iterable[Order]) -> PushSequence:
    foundations, supports, *others = stages_of(orders)
    waves: dict[int, list[Order]] = {}
    for order in (*(each for each in supports if each.step.order is not None), *others[0], *others[1]):
        waves.setdefault(order.step.order or 0, []).append(order)
    unordered = [each for each in supports if each.step.order is None]
    return PushSequence(foundations, unordered, [waves[number] for number in sorted(waves)])


def stages_of(orders: Iterable[Order]) -> list[list[Order]]:
    """Namespaces and CRDs; then what pods use; then the rest; then webhooks and APIServices."""
    stages: list[list[Order]] = [[], [], [], []]
    for order in orders:
        ref = order.ref
        supports = ref.group in _SUPPORTING_GROUPS or (not ref.group and ref.kind in _SUPPORTING_KINDS)
        if ref.group_kind in (NAMESPACE, DEFINITION):
            stages[0].append(order)
        else:
            stages[1 if supports else 3 if ref.group in _INTERCEPTING_GROUPS else 2].append(order)
    return stages
