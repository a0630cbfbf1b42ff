"""The gateway's settings."""

import re
from pathlib import Path

from msgspec import field

from karmadad.api.names import DNS_LABEL
from karmadad.config.section import Section, is_server_url
from karmadad.runtime.settings import ConfigError, Seconds


class GatewayLimits(Section, frozen=True, kw_only=True):
    """How much of the daemon the gateway's callers may use."""

    connections: int = 1024
    connections_per_address: int = 512
    requests_per_caller: int = 200
    rate: float = 100.0
    burst: int = 500

    def __post_init__(self) -> None:
        self._positive("connections", "connections_per_address", "requests_per_caller", "rate", "burst")


class GatewaySettings(Section, frozen=True, kw_only=True):
    """A TLS listener that speaks the Kubernetes API for the whole fleet."""

    listen: str = "127.0.0.1:8443"
    cert_file: Path | None = None
    key_file: Path | None = None
    url: str = ""  # this and the CA go into the kubeconfigs that are made for it
    ca_file: Path | None = None
    cache_for: Seconds = 5.0
    shared_namespaces: list[str] = field(default_factory=list)
    limits: GatewayLimits = GatewayLimits()

    def __post_init__(self) -> None:
        for name in ("cert_file", "key_file", "ca_file"):
            self._accept_text_as_path(name)
        self._address("listen")
        if (self.cert_file is None) != (self.key_file is None):
            raise ConfigError("set both certFile and keyFile, or neither")
        self._require(not self.url or is_server_url(self.url), "url", "must be such as https://fleet.example:8443")
        self._require(0.1 <= self._number("cache_for") <= 60, "cache_for", "must be between 100ms and 1m")
        for index, name in enumerate(self.shared_namespaces):
            self._require(re.fullmatch(DNS_LABEL, name), "shared_namespaces", "must be a namespace's name", index)
