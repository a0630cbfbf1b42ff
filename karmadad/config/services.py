"""The section of the config for Services across clusters."""

from karmadad.config.section import Section
from karmadad.runtime.settings import Seconds


class ServiceSettings(Section, frozen=True, kw_only=True):
    """How fast endpoints are copied between members, and when they are withdrawn."""

    min_interval: Seconds = 0.2
    count_interval: Seconds = 30.0
    withdraw_after: Seconds = 60.0
    drain_delay: Seconds = 2.0
    drain_timeout: Seconds = 60.0

    def __post_init__(self) -> None:
        for name in ("min_interval", "count_interval", "withdraw_after", "drain_delay", "drain_timeout"):
            self._not_negative(name)
        self._require(self.drain_delay <= self.drain_timeout, "drain_delay", "must not exceed drainTimeout")
