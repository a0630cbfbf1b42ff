"""The section of the config for FederatedHPAs. Its defaults are those of Kubernetes' own autoscaler."""

from karmadad.api.hpa_reports import ReadingTimes
from karmadad.config.section import Section
from karmadad.runtime.settings import Seconds

_HOUR = 3600


class AutoscalingSettings(Section, frozen=True, kw_only=True):
    """How often FederatedHPAs read metrics, and what holds where their `behavior` says nothing."""

    sync_period: Seconds = 15.0
    timeout: Seconds = 5.0
    tolerance: float = 0.1
    downscale_stabilization: Seconds = 300.0
    cpu_initialization_period: Seconds = 300.0
    initial_readiness_delay: Seconds = 30.0

    def __post_init__(self) -> None:
        self._not_negative("tolerance")
        for name in ("sync_period", "timeout"):
            self._require(0.1 <= self._number(name) <= _HOUR, name, "must be between 100ms and 1h")
        for name in ("downscale_stabilization", "cpu_initialization_period", "initial_readiness_delay"):
            self._require(0 <= self._number(name) <= _HOUR, name, "must be between 0 and 1h")

    @property
    def reading_times(self) -> ReadingTimes:
        return ReadingTimes(
            period=round(1000 * self.sync_period),
            timeout=round(1000 * min(self.timeout, self.sync_period)),
            cpu_initialization_period=round(1000 * self.cpu_initialization_period),
            initial_readiness_delay=round(1000 * self.initial_readiness_delay),
        )
