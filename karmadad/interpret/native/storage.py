"""Volumes and their claims, which are bound in each member separately."""

from collections.abc import Callable

from karmadad.api.objects import Object, dig
from karmadad.interpret.hooks import Interpreter
from karmadad.interpret.native.fields import Items, leading_phase, status_of
from karmadad.interpret.native.retention import retain_claim, retain_volume


def _phased(*order: str) -> Callable[[Object, Items], Object]:
    return lambda template, items: {**status_of(template), "phase": leading_phase(items, *order)}


INTERPRETERS = (
    Interpreter(
        "v1",
        "PersistentVolume",
        retain=retain_volume,
        aggregate_status=_phased("Failed", "Pending", "Available", "Bound", "Released"),
    ),
    Interpreter(
        "v1",
        "PersistentVolumeClaim",
        retain=retain_claim,
        aggregate_status=_phased("Lost", "Pending", "Bound"),
        health=lambda claim: dig(claim, "status", "phase") == "Bound",
    ),
)
