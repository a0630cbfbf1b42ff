"""This process's own limits."""

import resource
from contextlib import suppress

_MOST_FILES = 1 << 20


def allow_more_files() -> None:
    """The usual soft limit of 1024 is used up by the connections to some 150 members, or by the gateway's callers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower limit than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
