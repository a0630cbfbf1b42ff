"""Lets cached values share their equal parts. Most of one object is just like another of its kind."""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple, force_setattr

T = TypeVar("T")

_MAX_DEPTH = 10  # enough for a container's fields in a CronJob

_encode = msgspec.json.Encoder(order="deterministic").encode


def share(value: T, like: object) -> T:
    """The value, with each part that `like` has in the same place taken from `like`.

    Both are JSON or models, and nobody may change either afterwards. The parts are swapped in place.
    """
    try:
        shared: T = _share(value, like, _MAX_DEPTH)
    except (RecursionError, TypeError, ValueError):  # too deep to compare, or not JSON
        return value
    return shared


def _share(value: Any, like: Any, depth: int) -> Any:
    kind = type(value)
    if kind is not type(like) or not depth:
        return value
    if value == like:
        # Python takes 1, 1.0 and True for equal. JSON tells them apart.
        return like if kind is str or _encode(value) == _encode(like) else value
    if kind is dict:
        for key, part in value.items():
            if (other := like.get(key, part)) is not part:
                value[key] = _share(part, other, depth - 1)
    elif kind is list:
        for index in range(min(len(value), len(like))):
            value[index] = _share(value[index], like[index], depth - 1)
    elif kind is not str and isinstance(value, msgspec.Struct):
        for name, part, other in zip(value.__struct_fields__, astuple(value), astuple(like)):  # noqa: B905 - one type
            if part is not other:
                force_setattr(value, name, _share(part, other, depth - 1))
    return value
