"""Building blocks for what the API server checks beyond a kind's shape, in place of Karmada's admission webhooks.

Plain schema keywords come first, and CEL is for rules that span fields. The server refuses a CRD whose CEL could cost
too much on the largest possible object, which is the only reason for a maxItems. Bindings and Works are written
all the time, so they get no CEL at all.
"""

from collections.abc import Mapping

from karmadad.api import syntax
from karmadad.api.objects import Object

# Schema keywords by the path of a field, such as "spec.taints[].key".
Constraints = Mapping[str, Object]

LABEL_KEY = {"pattern": syntax.LABEL_KEY, "maxLength": 317, "allOf": [{"pattern": syntax.LABEL_KEY_LENGTH}]}
LABEL_VALUE = {"pattern": syntax.LABEL_VALUE}
JSON_POINTER = {"pattern": syntax.JSON_POINTER}
NOT_EMPTY = {"minLength": 1}
NOT_NEGATIVE = {"minimum": 0}
HOST_AND_PATH = "://[^/?#@ ]+(/[^?#]*)?$"


def cel(*rules: tuple[str, str]) -> Object:
    """CEL rules, each given as a message and the expression that must hold."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for message, rule in rules]}


def keyed_by(*keys: str) -> Object:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}


def unique(key: str) -> tuple[str, str]:
    """Uniqueness for a list whose order matters, which server-side apply must therefore not merge by key."""
    return f"{key} must be unique", f"self.all(a, self.exists_one(b, b.{key} == a.{key}))"


def filled(field: str) -> str:
    """CEL for a string or list that is present and not empty."""
    return f"(has({field}) && size({field}) > 0)"


def under(prefix: str, constraints: Constraints) -> dict[str, Object]:
    return {f"{prefix}.{path}": keywords for path, keywords in constraints.items()}
