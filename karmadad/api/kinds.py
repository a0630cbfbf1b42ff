"""What there is to say about one of karmadad's kinds. Its CRD, its RBAC rules and its access reviews follow from that.

A module of this package declares its kinds in a list named `KINDS`, and nothing else has to name them.
"""

import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from karmadad import api
from karmadad.api.constraints import Constraints
from karmadad.api.meta import Model
from karmadad.api.objects import Resource

READ = ("list", "watch")  # what an informer needs
MANAGE = ("get", *READ, "create", "update", "patch", "delete")


class PrinterColumn(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    json_path: str
    wide: bool = False  # shown only with `-o wide`

    @classmethod
    def for_condition(cls, condition: str) -> "PrinterColumn":
        return cls(condition, f'.status.conditions[?(@.type=="{condition}")].status')


class Verbs(NamedTuple):
    """The requests that a process makes for a kind."""

    on_object: Sequence[str] = ()
    on_status: Sequence[str] = ()


class Kind(NamedTuple):
    """One kind that karmadad installs on the host."""

    resource: Resource
    model: type[Model]  # gives the schema, and a status subresource if it has a status
    constraints: Constraints = {}
    short_name: str = ""
    columns: Sequence[PrinterColumn] = ()
    in_category: bool = True  # whether `kubectl get karmada-io` lists it
    daemon: Verbs = Verbs(READ)
    # For a namespaced kind, these hold in the member's own namespace. For any other, an agent may read every object
    # but write only the one that has its member's name.
    agent: Verbs = Verbs()
    # Granted by the shipped role, though the daemon can do without them. `karmadad check` does not ask for them.
    spare_verbs: Sequence[str] = ()
    # What does not work without the kind, as a plural. If this is set, the daemon runs on a host that lacks the CRD or
    # refuses it these verbs, as one may after an upgrade. Cache such a kind with `OptionalKind`.
    needed_for: str = ""
    # Other products serve it too. Its objects are templates, and their CRD is used as it is.
    is_standard: bool = False

    @property
    def crd_name(self) -> str:
        return f"{self.resource.plural}.{self.resource.group}"


@cache
def declared_kinds() -> Sequence[Kind]:
    """The `KINDS` of every module in this package."""
    names = sorted(module.name for module in pkgutil.iter_modules(api.__path__, f"{api.__name__}."))
    return tuple(kind for name in names for kind in getattr(importlib.import_module(name), "KINDS", ()))
