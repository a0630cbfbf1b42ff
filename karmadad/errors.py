"""The root of karmadad's exceptions, and the check of what a program passes to the library."""

from types import UnionType


class KarmadadError(Exception):
    """A failure that a user can act on. Its message names the file or object and the cause, and holds no secret."""


def require_type(what: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """The error names the value's type, and not the value, which may be a secret."""
    if not isinstance(value, kind):
        raise KarmadadError(f"{what} is of type {type(value).__name__}; give {wanted}")
