"""Prints Services across clusters, for `status`."""

from collections.abc import Sequence

from karmadad.api.services import ServiceMember
from karmadad.cli.common.output import Cell, Coloured, print_line, print_table
from karmadad.query.services import SharedServiceState
from karmadad.util.text import truncated

SERVICE_HEADERS = ["SERVICE", "KIND", "PROVIDERS", "CONSUMERS", "NOTES"]

_NOTE_BYTES = 120
_NAMED = 4


def service_row(state: SharedServiceState) -> list[Cell]:
    notes = truncated("; ".join([*state.problems, *state.warnings] or state.addresses), _NOTE_BYTES)
    return [
        f"{state.namespace}/{state.service or state.name}",
        state.kind,
        _some([f"{each.name}={_provided(each)}" for each in state.providers]),
        _some([f"{each.name}={_received(each)}" for each in state.consumers]),
        Coloured(notes, "red" if state.problems else "yellow" if state.warnings else "reset"),
    ]


def print_shared_service(state: SharedServiceState) -> None:
    print_line()
    print_line(f"{state.kind} {state.namespace}/{state.name}{', preferring local endpoints' * state.prefer_local}")
    for note in (*state.problems, *state.warnings):
        print_line("  ", Coloured(note, "yellow"))
    if state.members:
        rows = [[each.name, _provided(each), _received(each), each.message] for each in state.members]
        print_table(["CLUSTER", "PROVIDES", "RECEIVES", "REASON"], rows)


def _provided(member: ServiceMember) -> str:
    return str(member.provided) if member.provider in ("Serving", "Last") else member.provider or "-"


def _received(member: ServiceMember) -> str:
    return str(member.received) if member.consumer == "Current" else member.consumer or "-"


def _some(parts: Sequence[str]) -> str:
    more = len(parts) - _NAMED
    return ",".join(parts[:_NAMED]) + (f" and {more} more" if more > 0 else "") or "-"
