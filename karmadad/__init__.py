"""Karmada's multi-cluster propagation in one process.

What is exported here is the library's whole public surface. It is imported on first use, so the CLI starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from karmadad.api.binding import AggregatedStatusItem, Component, Dependency, NodeClaim, ReplicaRequirements
    from karmadad.config import Config, Embedded, Host, Member
    from karmadad.core.scheduling.division import Unschedulable, divide
    from karmadad.daemon import Daemon
    from karmadad.errors import KarmadadError
    from karmadad.interpret.hooks import Interpreter, Replicas
    from karmadad.plugins import Plugins

_MODULES = {
    "api.binding": ("AggregatedStatusItem", "Component", "Dependency", "NodeClaim", "ReplicaRequirements"),
    "config": ("Config", "Embedded", "Host", "Member"),
    "core.scheduling.division": ("Unschedulable", "divide"),
    "daemon": ("Daemon",),
    "errors": ("KarmadadError",),
    "interpret.hooks": ("Interpreter", "Replicas"),
    "plugins": ("Plugins",),
}

__all__ = [
    "AggregatedStatusItem",
    "Component",
    "Config",
    "Daemon",
    "Dependency",
    "Embedded",
    "Host",
    "Interpreter",
    "KarmadadError",
    "Member",
    "NodeClaim",
    "Plugins",
    "ReplicaRequirements",
    "Replicas",
    "Unschedulable",
    "divide",
]

if not TYPE_CHECKING:  # a type checker would take it to mean that any name exists

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
