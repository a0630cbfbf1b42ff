"""Checks on members' answers, so that one which is too large or malformed fails its own member and no other."""

from collections.abc import Iterator
from contextlib import contextmanager

from karmadad.api.objects import Object, dig
from karmadad.kube.errors import KubeError
from karmadad.runtime.logs import get_logger

MAX_ANSWER = 64 << 20  # bytes of one member's answer that are in memory at once

_MAX_VERSION = 64  # each event of a watch repeats every member's
_MAX_TOKEN = 4096

_log = get_logger(__name__)


class BadAnswer(KubeError):
    """A member has answered as no API server does. The message is fit for any caller."""


def check_size(held: int) -> None:
    if held > MAX_ANSWER:
        raise BadAnswer(f"its answer is larger than {MAX_ANSWER >> 20} MiB")


@contextmanager
def reading_an_answer() -> Iterator[None]:
    """Turns whatever an object of the wrong shape raises in the block into a BadAnswer."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        _log.debug("a member's answer is malformed", exc_info=error)
        raise BadAnswer("its answer is malformed") from error


def version_of(obj: Object) -> str:
    return _text(dig(obj, "metadata", "resourceVersion"), _MAX_VERSION)


def token_of(page: Object) -> str:
    return _text(dig(page, "metadata", "continue"), _MAX_TOKEN)


def columns_of(table: Object) -> list[Object]:
    """Empty if it has none. Other members' rows may be put under them."""
    columns = table.get("columnDefinitions") or []
    if not isinstance(columns, list) or not all(isinstance(column["name"], str) for column in columns):
        raise BadAnswer("its answer is malformed")
    return columns


def _text(value: object, longest: int) -> str:
    if value is not None and not (isinstance(value, str) and len(value) <= longest):
        raise BadAnswer("its answer is malformed")
    return value or ""
