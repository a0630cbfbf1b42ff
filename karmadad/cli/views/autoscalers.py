"""Prints FederatedHPAs, for `status`."""

from karmadad.cli.common.output import Cell, Coloured, print_line
from karmadad.query.autoscalers import AutoscalerState
from karmadad.util.text import truncated

AUTOSCALER_HEADERS = ["AUTOSCALER", "TARGET", "REPLICAS", "MIN", "MAX", "METRICS", "NOTES"]

_NOTE_BYTES = 120


def autoscaler_row(state: AutoscalerState) -> list[Cell]:
    notes = state.problems or [remark.partition(":")[0] for remark in state.remarks]
    return [
        f"{state.namespace}/{state.name}",
        f"{state.target_kind.lower()}/{state.target_name}",
        "-" if state.replicas is None else state.replicas,
        state.min_replicas,
        state.max_replicas,
        ", ".join(map(str, state.metrics)),
        Coloured(truncated("; ".join(notes), _NOTE_BYTES), "red" if state.problems else "reset"),
    ]


def print_autoscaler(state: AutoscalerState) -> None:
    print_line(state.summary)
    for problem in state.problems:
        print_line("  ", Coloured(problem, "yellow"))
    for remark in state.remarks:
        print_line(f"  {remark}")
