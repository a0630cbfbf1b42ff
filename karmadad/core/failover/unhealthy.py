"""Application failover's timers. They are kept in an annotation on the binding, so a restart does not reset them."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import msgspec

from karmadad.api import wellknown
from karmadad.api.binding import Binding, BindingSpec
from karmadad.api.meta import read_annotation
from karmadad.core.failover.eviction import APPLICATION_FAILOVER, EvictionCause
from karmadad.core.failover.failback import with_annotation
from karmadad.core.rollout.progress import read_progress
from karmadad.core.status import CopyState, item_for

UNHEALTHY_SINCE = f"{wellknown.OWN_PREFIX}unhealthy-since"


def read_timers(binding: Binding) -> dict[str, datetime]:
    """By cluster. A timer that cannot be read, or has an absurd date, starts again."""
    found = read_annotation(binding.metadata.annotations, UNHEALTHY_SINCE, dict[str, datetime]) or {}
    return {cluster: since for cluster, since in found.items() if since.tzinfo and 1970 < since.year < 9000}


def running_timers(binding: Binding, copies: Mapping[str, CopyState], now: datetime) -> dict[str, datetime]:
    """One for each placed copy that is unhealthy. A copy that is healthy or unknown has none."""
    spec, earlier = binding.spec, read_timers(binding)
    if not (spec.failover and spec.failover.application):
        return {}
    # The rollout handles a copy that is unhealthy on a new revision. Moving it would spread the bad revision.
    progress = read_progress(binding.metadata.annotations)
    settled = (target.name for target in spec.clusters if not (progress and progress.is_updating(target.name)))
    placed = (copies[name] for name in settled if name in copies)
    return {copy.cluster: earlier.get(copy.cluster, now) for copy in placed if item_for(copy).health == "Unhealthy"}


def with_timers(binding: Binding, timers: Mapping[str, datetime]) -> Binding:
    in_utc = {cluster: since.astimezone(UTC) for cluster, since in timers.items()}
    text = msgspec.json.encode(in_utc, order="sorted").decode() if timers else ""
    return with_annotation(binding, UNHEALTHY_SINCE, text)


def application_cause(spec: BindingSpec, since: datetime) -> EvictionCause:
    assert spec.failover and spec.failover.application
    seconds = spec.failover.application.decision_conditions.toleration_seconds
    message = f"the workload has been unhealthy for {seconds}s"
    return EvictionCause(APPLICATION_FAILOVER, "ApplicationFailure", message, since + timedelta(seconds=seconds))
