"""`${cluster.name}` and its like in the values of a rule that sets `substitute`, so that one rule serves a fleet."""

import re
from typing import Any

from karmadad.api.cluster import Cluster
from karmadad.api.meta import decode, to_object
from karmadad.api.override import Overriders

_VARIABLE = re.compile(r"\$\$\{|\$\{(?P<name>[^}]*)(?P<closed>\})?")


class UnknownVariable(Exception):
    """A value refers to something that the cluster does not have."""


def substituted(overriders: Overriders, cluster: Cluster) -> Overriders:
    """Variables are expanded within strings, once. Keys and paths stay, so a label cannot change any structure."""
    fields = {"name": cluster.metadata.name, "region": cluster.spec.region, "provider": cluster.spec.provider}
    known = {f"cluster.{field}": value for field, value in fields.items() if value}
    known |= {f"cluster.labels.{key}": value for key, value in cluster.metadata.labels.items()}

    def lookup(variable: re.Match[str]) -> str:
        if variable["name"] is None:
            return "${"
        if not variable["closed"]:
            raise UnknownVariable("has a ${ with no }; write $${ for the characters themselves")
        if variable["name"] not in known:
            raise UnknownVariable(f"uses {variable[0]!r:.80}, which cluster {cluster.metadata.name} does not have")
        return known[variable["name"]]

    def expand(node: Any, in_value: bool) -> Any:
        if isinstance(node, dict):
            return {key: expand(child, in_value or key == "value") for key, child in node.items()}
        if isinstance(node, list):
            return [expand(child, in_value) for child in node]
        return _VARIABLE.sub(lookup, node) if in_value and isinstance(node, str) else node

    return decode(expand(to_object(overriders), False), Overriders)
