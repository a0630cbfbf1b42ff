"""Time zones by name, and this machine's own."""

import os
from contextlib import suppress
from datetime import UTC, tzinfo
from functools import cache
from pathlib import Path

from karmadad.core.cron.schedule import InvalidSchedule


def zone_named(name: str) -> tzinfo:
    """Rule 13: the name comes from the host, so it is looked up among the known zones before any file is opened."""
    from zoneinfo import ZoneInfo

    if name in ("", "Local"):
        return _local_zone()
    if name not in _known_zones():
        raise InvalidSchedule(f"the time zone {name!r} is not an IANA name such as Europe/Paris")
    return ZoneInfo(name)


@cache
def _known_zones() -> set[str]:
    from zoneinfo import available_timezones

    return available_timezones()


@cache
def _local_zone() -> tzinfo:
    """As Go finds it. Python's own idea of the local zone is a fixed offset, which ignores daylight saving."""
    from zoneinfo import ZoneInfo

    name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    with suppress(OSError, ValueError, KeyError):
        if not name.startswith("/"):
            return ZoneInfo(name)
        with Path(name).open("rb") as file:
            return ZoneInfo.from_file(file)
    return UTC
