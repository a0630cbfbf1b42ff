"""The whole config, and its sections that say how the daemon behaves."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, get_args
from urllib.parse import urlsplit

from msgspec import field
from msgspec.structs import fields

from karmadad.api import syntax
from karmadad.api.policy import DEFAULT_SCHEDULER
from karmadad.config.agent import RenewalSettings, TunnelSettings
from karmadad.config.autoscaling import AutoscalingSettings
from karmadad.config.clusters import ConfiguredCredentials, Host, Member
from karmadad.config.gateway import GatewaySettings
from karmadad.config.section import LABEL_RULE, Section
from karmadad.config.services import ServiceSettings
from karmadad.core.gates import Gates, InvalidGate
from karmadad.core.matching.skipping import DEFAULT_NAMESPACES, InvalidSkip, Skips
from karmadad.errors import require_type
from karmadad.runtime.settings import (
    ConfigError,
    FileDirectory,
    Seconds,
    SecondsOrForever,
    read_settings,
    settings_from,
)
from karmadad.util.text import suggestion

NOTIFIED_EVENTS = (
    "RolloutFailed",
    "RolloutComplete",
    "RolloutAwaitingApproval",
    "MemberNotReady",
    "MemberReady",
    "WorkloadFailedOver",
    "DeletionsHeld",
)
WEBHOOK_URL_RULE = "must be one http:// or https:// URL, in ASCII and with no spaces"


class HealthSettings(Section, frozen=True, kw_only=True):
    """How often members are probed, and how long it takes for their readiness to change."""

    interval: Seconds = 10.0
    timeout: Seconds = 5.0
    failure_threshold: Seconds = 30.0
    success_threshold: Seconds = 30.0

    def __post_init__(self) -> None:
        self._positive("interval", "timeout")
        self._not_negative("failure_threshold", "success_threshold")


class FailoverSettings(Section, frozen=True, kw_only=True):
    """When workloads leave a member that is down, and how fast."""

    after: Seconds = 60.0
    eviction_rate: float = 0.5
    graceful_timeout: Seconds = 600.0

    def __post_init__(self) -> None:
        self._not_negative("after", "eviction_rate", "graceful_timeout")


class DeletionGuardSettings(Section, frozen=True, kw_only=True):
    """How many templates may lose copies in a short time, and for how long further removals are then held."""

    threshold: int = 50
    window: Seconds = 60.0
    hold: SecondsOrForever = 600.0

    def __post_init__(self) -> None:
        self._not_negative("threshold")
        self._positive("window")
        is_sane = 1 <= self._number("hold") <= 365 * 86400 or self.hold == math.inf
        self._require(is_sane, "hold", 'must be between 1s and a year, or "forever"')


class NotificationSettings(Section, frozen=True, kw_only=True):
    """A webhook that is told of rollouts, outages and held deletions. Its URL is a secret, which no error quotes."""

    url: str = ""
    url_file: Path | None = None
    format: Literal["json", "slack"] = "json"
    events: list[str] = field(default_factory=lambda: list(NOTIFIED_EVENTS))

    def __post_init__(self) -> None:
        self._accept_text_as_path("url_file")
        if bool(self.url) == (self.url_file is not None):
            raise ConfigError("set exactly one of url and urlFile")
        self._require(self.url_file or is_webhook_url(self.url), "url", WEBHOOK_URL_RULE)
        is_a_url = self.url_file and {"http:", "https:"}.intersection(self.url_file.parts)
        self._require(not is_a_url, "url_file", "must be a path; a URL goes under url")
        self._require(self.format in ("json", "slack"), "format", "must be one of json, slack")
        self._require(self.events, "events", "must not be empty; leave it out to get all")
        for index, event in enumerate(self.events):
            if event not in NOTIFIED_EVENTS:
                raise ConfigError(f"unknown event; {suggestion(event, NOTIFIED_EVENTS)}", "events", index)

    def __repr__(self) -> str:
        return f"NotificationSettings(url_file={self.url_file!r}, format={self.format!r}, events={self.events!r})"


def is_webhook_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return bool(re.fullmatch(r"https?://[!-~]+", text) and parts.hostname and parts.port != 0)
    except ValueError:
        return False


class SchedulerSettings(Section, frozen=True, kw_only=True):
    """How room is estimated, and how often a workload may move."""

    name: str = DEFAULT_SCHEDULER
    estimator: bool = True
    cooldown: Seconds = 300.0
    min_interval: Seconds = 10.0
    descheduler_interval: Seconds = 120.0
    unschedulable_threshold: Seconds = 300.0
    assume_for: Seconds = 300.0

    def __post_init__(self) -> None:
        self._require(self.name, "name", "must not be empty")
        self._positive("descheduler_interval")
        self._not_negative("cooldown", "min_interval", "unschedulable_threshold", "assume_for")


class Skip(Section, frozen=True, kw_only=True):
    """The namespaces and APIs that are never propagated."""

    namespaces: list[str] = field(default_factory=lambda: list(DEFAULT_NAMESPACES))
    apis: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for key, entries in (("namespaces", self.namespaces), ("apis", self.apis)):
            for index, entry in enumerate(entries):
                try:
                    Skips(**{key: [entry]})
                except InvalidSkip as error:
                    raise ConfigError(str(error), key, index) from None


class Concurrency(Section, frozen=True, kw_only=True):
    """How many keys are worked on at once, in each lane of a queue."""

    host: int = 16
    member: int = 8

    def __post_init__(self) -> None:
        self._positive("host", "member")


class Timers(Section, frozen=True, kw_only=True):
    """Delays and timeouts that rarely need changing."""

    resync: Seconds = 600.0
    status_delay: Seconds = 0.25
    override_settle: Seconds = 2.0
    first_contact: Seconds = 5.0
    discovery: Seconds = 30.0
    max_backoff: Seconds = 60.0
    leave_timeout: Seconds = 60.0
    request_timeout: Seconds = 30.0

    def __post_init__(self) -> None:
        self._positive("resync", "discovery", "max_backoff", "request_timeout")
        self._not_negative("status_delay", "override_settle", "first_contact", "leave_timeout")


class LeaderElection(Section, frozen=True, kw_only=True):
    """The timing of the Lease by which one of several processes leads."""

    enabled: bool = True
    lease_duration: Seconds = 15.0
    renew_deadline: Seconds = 10.0
    retry_period: Seconds = 2.0

    def __post_init__(self) -> None:
        self._positive("lease_duration", "renew_deadline", "retry_period")
        # A leader must give up before a follower may take over, and must have time for a second try before that.
        self._require(self.lease_duration > self.renew_deadline, "lease_duration", "must exceed renewDeadline")
        self._require(self.renew_deadline > 1.2 * self.retry_period, "renew_deadline", "must exceed 1.2 x retryPeriod")


class Log(Section, frozen=True, kw_only=True):
    """The format and level of the log."""

    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"

    def __post_init__(self) -> None:
        for choice in fields(self):
            allowed = get_args(choice.type)
            self._require(getattr(self, choice.name) in allowed, choice.name, f"must be one of {', '.join(allowed)}")


class Tracing(Section, frozen=True, kw_only=True):
    """Where to send traces. With no endpoint there are none."""

    endpoint: str = ""

    def __post_init__(self) -> None:
        is_url = re.fullmatch(r"(https?://\S+)?", self.endpoint)
        self._require(is_url, "endpoint", "must be a URL such as http://127.0.0.1:4318")


class Config(Section, frozen=True, kw_only=True, dict=True):  # the dict holds the cached properties
    """All of karmadad.yaml."""

    host: Host | None = None
    members: list[Member] = field(default_factory=list)
    fleet: str = "default"
    listen: str = "127.0.0.1:8080"
    health: HealthSettings = HealthSettings()
    failover: FailoverSettings = FailoverSettings()
    deletion_guard: DeletionGuardSettings | None = None
    notifications: list[NotificationSettings] = field(default_factory=list)
    tunnel: TunnelSettings | None = None
    renewal: RenewalSettings | None = None
    gateway: GatewaySettings | None = None
    scheduler: SchedulerSettings = SchedulerSettings()
    autoscaling: AutoscalingSettings = AutoscalingSettings()
    services: ServiceSettings = ServiceSettings()
    skip: Skip = field(default_factory=Skip)
    concurrency: Concurrency = Concurrency()
    timers: Timers = Timers()
    leader_election: LeaderElection = LeaderElection()
    log: Log = Log()
    tracing: Tracing = Tracing()
    feature_gates: dict[str, bool] = field(default_factory=dict)
    plugins: list[str] = field(default_factory=list)
    proxy_from_environment: bool = False
    directory: FileDirectory = field(default_factory=Path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a karmadad.yaml. Paths in it are relative to the file."""
        require_type("the config file", path, str | PathLike, "its path")
        return read_settings(Path(path), cls)

    @classmethod
    def from_mapping(cls, settings: Mapping[str, Any]) -> Self:
        """Build one from the keys and values of a karmadad.yaml."""
        require_type("the config", settings, Mapping, "a dict")
        return settings_from(settings, cls)

    def host_credentials(self, context: str = "") -> ConfiguredCredentials:
        """`context` takes the place of the one that is configured."""
        assert self.host is not None
        return self.host.credentials(context, proxy_from_environment=self.proxy_from_environment)

    def member_credentials(self, member: Member) -> ConfiguredCredentials:
        return member._credentials(member.context, self.proxy_from_environment)

    def gateway_pair(self) -> tuple[Path, Path]:
        """The files of the gateway's certificate and key: by default, those that an embedded host issues and renews."""
        if self.gateway and self.gateway.cert_file and self.gateway.key_file:
            return self.gateway.cert_file, self.gateway.key_file
        if not (self.host and self.host.embedded):
            raise ConfigError("needs certFile and keyFile, unless the host is embedded", "gateway")
        pki = self.host.embedded.state_dir.absolute() / "pki"
        return pki / "apiserver.crt", pki / "apiserver.key"

    @cached_property
    def gates(self) -> Gates:
        return Gates.of(self.feature_gates)

    @cached_property
    def skips(self) -> Skips:
        return Skips(self.skip.namespaces, self.skip.apis)

    def __post_init__(self) -> None:
        self._accept_text_as_path("directory")
        self._require(self.fleet and syntax.is_label_value(self.fleet), "fleet", f"must be {LABEL_RULE}")
        self._require(isinstance(self.host, Host | None), "host", "must be a Host")
        names: set[str] = set()
        for index, member in enumerate(self.members):
            self._require(isinstance(member, Member), "members", "must be a Member", index)
            self._require(member.name not in names, "members", f'"{member.name}" is listed twice', index, "name")
            names.add(member.name)
        for name, enabled in self.feature_gates.items():
            try:
                Gates.of({name: enabled})
            except InvalidGate as error:
                raise ConfigError(str(error), "featureGates", name) from None
        if self.gateway:
            self.gateway_pair()
        if self.listen:
            self._address("listen")
