"""The settings that only an agent has."""

from pathlib import Path

from msgspec import field

from karmadad.api.agents import TOKEN_LIFETIME, TOKEN_LIFETIME_RULE, TUNNEL_USES, is_token_lifetime
from karmadad.config.section import Section, is_server_url
from karmadad.runtime.settings import Seconds
from karmadad.util.text import suggestion

_MAX_REPLICAS = 10


class TunnelSettings(Section, frozen=True, kw_only=True):
    """The gateway that an agent dials, and what that may ask of its members."""

    gateway: str
    ca_file: Path | None = None
    allow: list[str] = field(default_factory=lambda: ["read", "logs"])
    replicas: int = 1  # how many gateway processes share the address

    def __post_init__(self) -> None:
        self._accept_text_as_path("ca_file")
        self._require(is_server_url(self.gateway), "gateway", "must be a URL like https://gateway.example:8443")
        self._require(self.allow, "allow", "must not be empty; leave out `tunnel` to allow nothing")
        for index, use in enumerate(self.allow):
            self._require(use in TUNNEL_USES, "allow", f"unknown use; {suggestion(use, TUNNEL_USES)}", index)
        self._require(self.replicas in range(1, _MAX_REPLICAS + 1), "replicas", f"must be from 1 to {_MAX_REPLICAS}")


class RenewalSettings(Section, frozen=True, kw_only=True):
    """The file with the agent's ServiceAccount token for the host, which the agent rewrites before it expires."""

    token_file: Path
    valid_for: Seconds = TOKEN_LIFETIME

    def __post_init__(self) -> None:
        self._accept_text_as_path("token_file")
        self._require(is_token_lifetime(self._number("valid_for")), "valid_for", TOKEN_LIFETIME_RULE)
