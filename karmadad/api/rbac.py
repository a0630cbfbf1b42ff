"""Keeps the rules for karmadad's own kinds in the shipped RBAC in step with their declarations.

`python -m karmadad.api.rbac config/kubernetes` rewrites what lies between each pair of markers. The rest of those
files is about Kubernetes' own kinds, and is edited by hand.
"""

import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from karmadad.api import admission, agents, resources
from karmadad.api.cluster import CLUSTER
from karmadad.api.kinds import READ, Kind, declared_kinds
from karmadad.api.objects import Resource

FILES = ("rbac.yaml", "agent-rbac.yaml", "registration-rbac.yaml")

_SECTION = re.compile(r"(  # BEGIN generated: (.+)\n)(?:.*\n)*?(?=  # END generated\n)")
_MEMBER = "MEMBER"  # users replace it with their member's name


def regenerated(text: str) -> str:
    """The text of one of the `FILES`, with each marked section written afresh."""
    return _SECTION.sub(lambda section: section[1] + "".join(_SECTIONS[section[2]]()), text)


def _daemon_rules() -> Iterator[str]:
    """Whoever may list may also get, and whoever may update a status may also patch it."""
    for kind in declared_kinds():
        yield from _rule(kind.resource, ("get", *kind.daemon.on_object, *kind.spare_verbs))
        if kind.daemon.on_status:
            yield from _rule(kind.resource, (*kind.daemon.on_status, "patch"), part="/status")


def _upgrade_rules() -> Iterator[str]:
    yield from _rule(resources.CRD, ["update"], names=sorted(kind.crd_name for kind in declared_kinds()))
    for resource in (resources.ADMISSION_POLICY, resources.ADMISSION_POLICY_BINDING):
        yield from _rule(resource, ["get", "update"], names=admission.policy_names())


def _agent_cluster_rules() -> Iterator[str]:
    for kind in _agent_kinds(namespaced=False):
        verbs = kind.agent.on_object
        yield from _rule(kind.resource, [verb for verb in verbs if verb in READ])
        yield from _rule(kind.resource, [verb for verb in verbs if verb not in READ], names=[_MEMBER])
        yield from _rule(kind.resource, kind.agent.on_status, part="/status", names=[_MEMBER])
    yield from _rule(CLUSTER, ["get"], part=f"/{agents.TUNNEL}", names=[_MEMBER])


def _agent_namespace_rules() -> Iterator[str]:
    for kind in _agent_kinds(namespaced=True):
        yield from _rule(kind.resource, kind.agent.on_object)
        yield from _rule(kind.resource, kind.agent.on_status, part="/status")


def _agent_validations() -> Iterator[str]:
    for validation in agents.validations():
        yield "    - expression: >-\n"
        yield from (
            f"        {line}\n" for line in textwrap.wrap(validation["expression"], 112, break_on_hyphens=False)
        )
        yield f"      message: >-\n        {validation['message']}\n"


def _passed_on_rules() -> Iterator[str]:
    """The host lets nobody grant a right that they lack."""
    for kind in declared_kinds():
        own, given = kind.daemon, kind.agent
        yield from _rule(kind.resource, [verb for verb in given.on_object if verb not in own.on_object])
        yield from _rule(kind.resource, [verb for verb in given.on_status if verb not in own.on_status], part="/status")
    yield from _rule(CLUSTER, ["get"], part=f"/{agents.TUNNEL}")


def _agent_kinds(*, namespaced: bool) -> list[Kind]:
    return [kind for kind in declared_kinds() if kind.resource.namespaced == namespaced]


def _rule(resource: Resource, verbs: Sequence[str], *, part: str = "", names: Sequence[str] = ()) -> Iterator[str]:
    """The lines of one rule, or none if there are no verbs."""
    if not verbs:
        return
    yield f"  - apiGroups: [{resource.group}]\n"
    yield f"    resources: [{resource.plural}{part}]\n"
    yield f"    verbs: [{', '.join(dict.fromkeys(verbs))}]\n"
    if names:
        yield "    resourceNames:\n"
        yield from (f"      - {name}\n" for name in names)


_SECTIONS: dict[str, Callable[[], Iterable[str]]] = {
    "karmadad's kinds": _daemon_rules,
    "upgrades": _upgrade_rules,
    "cluster-scoped kinds": _agent_cluster_rules,
    "namespaced kinds": _agent_namespace_rules,
    "rights that it only passes on": _passed_on_rules,
    "validations": _agent_validations,
}


def main(arguments: Sequence[str]) -> None:
    if len(arguments) != 1 or arguments[0].startswith("-"):
        sys.exit("usage: python -m karmadad.api.rbac DIR")
    try:
        for path in (Path(arguments[0], name) for name in FILES):
            path.write_text(regenerated(path.read_text(encoding="utf-8")), encoding="utf-8")
    except OSError as error:
        sys.exit(f"cannot update {error.filename}: {error.strerror}")


if __name__ == "__main__":
    main(sys.argv[1:])
