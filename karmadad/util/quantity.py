"""Kubernetes resource quantities, as exact numbers: `1500m`, `1.5` and `15e-1` are one value."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from karmadad.errors import KarmadadError

_BINARY = {"Ei": 60, "Pi": 50, "Ti": 40, "Gi": 30, "Mi": 20, "Ki": 10}
_DECIMAL = {"E": 18, "P": 15, "T": 12, "G": 9, "M": 6, "k": 3, "": 0, "m": -3, "u": -6, "n": -9}

# The bounds on digits keep a value such as 1e999999999 from costing time and memory.
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:[eE](?P<exponent>[+-]?[0-9]{1,2})|(?P<suffix>[KMGTPE]i|[numkMGTPE]?))"
)


class InvalidQuantity(KarmadadError):
    """A value is not in Kubernetes' notation for quantities."""


def parse(quantity: str | int | float) -> Fraction:
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        raise InvalidQuantity(f"{quantity!r:.60} is not a quantity such as 2, 500m or 1.5Gi")
    number = Fraction(match["number"])
    if match["suffix"] in _BINARY:
        return number * (1 << _BINARY[match["suffix"]])
    return number * Fraction(10) ** (int(match["exponent"]) if match["exponent"] else _DECIMAL[match["suffix"]])


def milli(quantity: str | int | float) -> int:
    """The quantity in thousandths, rounded up."""
    return _milli(str(quantity))


@lru_cache(maxsize=4096)  # a cluster's pods repeat a few values many thousands of times
def _milli(text: str) -> int:
    return math.ceil(parse(text) * 1000)


def canonical(value: Fraction, *, binary: bool = False) -> str:
    """The value as an API server prints it: a whole number with the largest suffix that loses nothing."""
    if value == 0:
        return "0"
    if value < 0:
        return "-" + canonical(-value, binary=binary)
    if binary and value >= 1024 and value.denominator == 1:
        for suffix, bits in _BINARY.items():
            if value % (1 << bits) == 0:
                return f"{value.numerator >> bits}{suffix}"
        return str(value)
    nanos = math.ceil(value * 10**9)
    suffix, unit = next((s, 10 ** (power + 9)) for s, power in _DECIMAL.items() if nanos % 10 ** (power + 9) == 0)
    return f"{nanos // unit}{suffix}"


def amounts_of(quantities: Mapping[str, str | int]) -> Counter[str]:
    """Thousandths per resource. One that cannot be read is left out, so that it spoils no other."""
    amounts: Counter[str] = Counter()
    for name, quantity in quantities.items():
        try:
            amounts[name] = milli(quantity)
        except InvalidQuantity:
            continue
    return amounts


def resource_list(amounts: dict[str, int]) -> dict[str, str | int]:
    """Thousandths per resource as quantities, with byte counts in binary notation."""
    return {name: _from_milli(amount, _counts_bytes(name)) for name, amount in sorted(amounts.items())}


@lru_cache(maxsize=1024)  # templates repeat a few values too
def _from_milli(amount: int, binary: bool) -> str:
    return canonical(Fraction(amount, 1000), binary=binary)


def _counts_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage", "storage") or resource.startswith("hugepages-")
