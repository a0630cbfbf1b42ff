"""Reading members' conditions, and making the template's without a clock, so that equal input gives equal output."""

from collections.abc import Iterable

from karmadad.api.objects import Object, dig
from karmadad.interpret.native.fields import Items, compact, latest
from karmadad.util.text import first_few

_NAMED_CLUSTERS = 10


def conditions_of(status: Object | None) -> list[Object]:
    conditions = dig(status, "conditions")  # a kind with no rules may keep anything under that name
    return [each for each in conditions if isinstance(each, dict)] if isinstance(conditions, list) else []


def find(status: Object | None, kind: str) -> Object:
    """The condition of a type, or an empty map."""
    for condition in conditions_of(status):
        if condition.get("type") == kind:
            return condition
    return {}


def holds(status: Object | None, kind: str) -> bool:
    return find(status, kind).get("status") == "True"


def clusters_where(items: Items, kind: str) -> list[str]:
    return [item.cluster_name for item in items if holds(item.status, kind)]


def holds_everywhere(items: Items, kind: str) -> bool:
    return bool(items) and all(holds(item.status, kind) for item in items)


def listed(clusters: Iterable[str], separator: str = ", ") -> str:
    """Cluster names for a message, which stays short in a large fleet."""
    return first_few(sorted(clusters), _NAMED_CLUSTERS, separator)


def merged_condition(
    template: Object, items: Items, kind: str, true: bool, reason: str, message: str, *, also_dated: str = ""
) -> Object:
    """A condition for the template, dated by the members' last transition. It keeps its date until it flips."""
    state = "True" if true else "False"
    previous = find(template.get("status"), kind)
    since = previous.get("lastTransitionTime") if previous.get("status") == state else None
    since = (
        since
        or latest([previous, *(find(item.status, kind) for item in items)], "lastTransitionTime")
        or dig(template, "metadata", "creationTimestamp")
    )
    condition = {"type": kind, "status": state, "reason": reason, "message": message, "lastTransitionTime": since}
    if also_dated:
        condition[also_dated] = since
    return compact(condition)
