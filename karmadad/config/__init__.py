"""The daemon's settings: karmadad.yaml, or the same structs built in code.

Each struct checks itself when it is made, so both ways get the same errors. Durations are in seconds.
"""

from karmadad.config.agent import RenewalSettings, TunnelSettings
from karmadad.config.autoscaling import AutoscalingSettings
from karmadad.config.clusters import (
    ADMIN_KUBECONFIG,
    Backups,
    ConfiguredCredentials,
    Embedded,
    Host,
    Member,
    MemberFailover,
)
from karmadad.config.gateway import GatewayLimits, GatewaySettings
from karmadad.config.services import ServiceSettings
from karmadad.config.settings import (
    NOTIFIED_EVENTS,
    WEBHOOK_URL_RULE,
    Concurrency,
    Config,
    DeletionGuardSettings,
    FailoverSettings,
    HealthSettings,
    LeaderElection,
    Log,
    NotificationSettings,
    SchedulerSettings,
    Skip,
    Timers,
    Tracing,
    is_webhook_url,
)
from karmadad.runtime.settings import ConfigError

__all__ = [
    "ADMIN_KUBECONFIG",
    "NOTIFIED_EVENTS",
    "WEBHOOK_URL_RULE",
    "AutoscalingSettings",
    "Backups",
    "Concurrency",
    "Config",
    "ConfigError",
    "ConfiguredCredentials",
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
    "is_webhook_url",
]
