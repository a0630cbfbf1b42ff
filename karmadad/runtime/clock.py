"""The time of day, as Kubernetes stores it."""

from datetime import UTC, datetime


def now() -> datetime:
    """In whole seconds, so that a time compares equal to itself after a trip through the API server."""
    return datetime.now(UTC).replace(microsecond=0)
