"""Karmada's multi-cluster propagation in one process.

What is exported here and by `karmadad.testing` is the library's whole public surface. It is imported on first use, so
the CLI starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from karmadad.api.binding import AggregatedStatusItem, Component, Dependency, NodeClaim, ReplicaRequirements
    from karmadad.api.cluster import Cluster
    from karmadad.api.objects import Ref
    from karmadad.config import (
        AutoscalingSettings,
        Backups,
        Concurrency,
        Config,
        DeletionGuardSettings,
        Embedded,
        FailoverSettings,
        GatewayLimits,
        GatewaySettings,
        HealthSettings,
        Host,
        LeaderElection,
        Log,
        Member,
        MemberFailover,
        NotificationSettings,
        RenewalSettings,
        SchedulerSettings,
        ServiceSettings,
        Skip,
        Timers,
        Tracing,
        TunnelSettings,
    )
    from karmadad.core.scheduling.division import Candidate, Division, StrategyError, Unschedulable, divide, webster
    from karmadad.daemon import Daemon, NotReady
    from karmadad.errors import KarmadadError
    from karmadad.events import Event, MemberChanged, Notice, WorkloadChanged
    from karmadad.interpret.hooks import Interpreter, Replicas
    from karmadad.kube.errors import (
        ApiError,
        Conflict,
        CredentialsError,
        Forbidden,
        Invalid,
        InvalidName,
        KubeError,
        NotFound,
        Unauthorized,
        Unreachable,
    )
    from karmadad.local.errors import ServerError
    from karmadad.plugins import PluginError, Plugins
    from karmadad.pusher.expiry import ExpiredPush, ListedPush, expire_pushes, list_pushes
    from karmadad.pusher.results import FieldChange, Plan, PlannedCopy, PushedCopy, PushError, PushResult, Skipped
    from karmadad.pusher.runs import plan, push
    from karmadad.pusher.sources import Kustomization
    from karmadad.query.diff import Comparison
    from karmadad.query.drain import DrainReport
    from karmadad.query.kinds import UnknownType
    from karmadad.query.status import FleetReport, WorkloadReport
    from karmadad.query.why import Explanation
    from karmadad.runtime.settings import ConfigError, ListenError
    from karmadad.util.documents import DocumentError

    __version__: str

_MODULES = {
    "api.binding": ("AggregatedStatusItem", "Component", "Dependency", "NodeClaim", "ReplicaRequirements"),
    "api.cluster": ("Cluster",),
    "api.objects": ("Ref",),
    "config": (
        "AutoscalingSettings",
        "Backups",
        "Concurrency",
        "Config",
        "DeletionGuardSettings",
        "Embedded",
        "FailoverSettings",
        "GatewayLimits",
        "GatewaySettings",
        "HealthSettings",
        "Host",
        "LeaderElection",
        "Log",
        "Member",
        "MemberFailover",
        "NotificationSettings",
        "RenewalSettings",
        "SchedulerSettings",
        "ServiceSettings",
        "Skip",
        "Timers",
        "Tracing",
        "TunnelSettings",
    ),
    "core.scheduling.division": ("Candidate", "Division", "StrategyError", "Unschedulable", "divide", "webster"),
    "daemon": ("Daemon", "NotReady"),
    "errors": ("KarmadadError",),
    "events": ("Event", "MemberChanged", "Notice", "WorkloadChanged"),
    "interpret.hooks": ("Interpreter", "Replicas"),
    "kube.errors": (
        "ApiError",
        "Conflict",
        "CredentialsError",
        "Forbidden",
        "Invalid",
        "InvalidName",
        "KubeError",
        "NotFound",
        "Unauthorized",
        "Unreachable",
    ),
    "local.errors": ("ServerError",),
    "plugins": ("PluginError", "Plugins"),
    "pusher.expiry": ("ExpiredPush", "ListedPush", "expire_pushes", "list_pushes"),
    "pusher.results": ("FieldChange", "Plan", "PlannedCopy", "PushError", "PushResult", "PushedCopy", "Skipped"),
    "pusher.runs": ("plan", "push"),
    "pusher.sources": ("Kustomization",),
    "query.diff": ("Comparison",),
    "query.drain": ("DrainReport",),
    "query.kinds": ("UnknownType",),
    "query.status": ("FleetReport", "WorkloadReport"),
    "query.why": ("Explanation",),
    "runtime.settings": ("ConfigError", "ListenError"),
    "util.documents": ("DocumentError",),
}

__all__ = [
    "AggregatedStatusItem",
    "ApiError",
    "AutoscalingSettings",
    "Backups",
    "Candidate",
    "Cluster",
    "Comparison",
    "Component",
    "Concurrency",
    "Config",
    "ConfigError",
    "Conflict",
    "CredentialsError",
    "Daemon",
    "DeletionGuardSettings",
    "Dependency",
    "Division",
    "DocumentError",
    "DrainReport",
    "Embedded",
    "Event",
    "ExpiredPush",
    "Explanation",
    "FailoverSettings",
    "FieldChange",
    "FleetReport",
    "Forbidden",
    "GatewayLimits",
    "GatewaySettings",
    "HealthSettings",
    "Host",
    "Interpreter",
    "Invalid",
    "InvalidName",
    "KarmadadError",
    "KubeError",
    "Kustomization",
    "LeaderElection",
    "ListedPush",
    "ListenError",
    "Log",
    "Member",
    "MemberChanged",
    "MemberFailover",
    "NodeClaim",
    "NotFound",
    "NotReady",
    "Notice",
    "NotificationSettings",
    "Plan",
    "PlannedCopy",
    "PluginError",
    "Plugins",
    "PushError",
    "PushResult",
    "PushedCopy",
    "Ref",
    "RenewalSettings",
    "ReplicaRequirements",
    "Replicas",
    "SchedulerSettings",
    "ServerError",
    "ServiceSettings",
    "Skip",
    "Skipped",
    "StrategyError",
    "Timers",
    "Tracing",
    "TunnelSettings",
    "Unauthorized",
    "UnknownType",
    "Unreachable",
    "Unschedulable",
    "WorkloadChanged",
    "WorkloadReport",
    "divide",
    "expire_pushes",
    "list_pushes",
    "plan",
    "push",
    "webster",
]


def _installed_version() -> str:
    from importlib import metadata

    try:
        return metadata.version(__name__)
    except metadata.PackageNotFoundError:  # a checkout that was never installed
        return "unknown"


if not TYPE_CHECKING:  # a type checker would take it to mean that any name exists

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return _installed_version()
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
