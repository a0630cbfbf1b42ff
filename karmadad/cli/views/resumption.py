"""Shows what `resume` is about to do, and asks. It all goes to stderr, as scripts read the outcome from stdout."""

import sys
from collections import Counter
from collections.abc import Sequence

import click

from karmadad.cli.common.connection import Target
from karmadad.cli.common.output import Cell, Coloured, print_line, print_table, print_warning
from karmadad.core.resumption import ResumeAction
from karmadad.query.resumption import PendingChange, ResumePreview, preview_resume

_LISTED = 50  # of the other changes; every deletion and reversion is listed


def review_resume(target: Target, members: Sequence[str], *, may_ask: bool) -> None:
    """Ends the command if the user says no."""
    preview = target.run(preview_resume, members)
    _print(preview)
    if preview.may_lose_something and may_ask and is_terminal() and not click.confirm("Resume?", err=True):
        print_line("Nothing was resumed.", err=True)
        raise click.exceptions.Exit(1)


def is_terminal() -> bool:
    """Whether someone can both see a question and answer it."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def _print(preview: ResumePreview) -> None:
    if changes := preview.changes:
        shown = changes[: sum(each.loses_something for each in changes) + _LISTED]
        print_table(["ACTION", "CLUSTER", "NAMESPACE", "NAME", "DETAIL"], map(_row, shown), err=True)
        if len(shown) < len(changes):
            print_line(f"and {len(changes) - len(shown)} more, which `karmadad diff -A` lists", err=True)
        counts = Counter(each.action for each in changes)
        print_line(f"Resuming will {', '.join(f'{action} {count}' for action, count in counts.items())}.", err=True)
        if ResumeAction.REVERT in counts:
            print_line("To revert is to go back to an older version than the member has.", err=True)
    for name, why in preview.unchecked.items():
        print_warning(f"{name} could not be compared, so it may have newer versions than the host: {why}")


def _row(change: PendingChange) -> list[Cell]:
    action = Coloured(change.action, "red") if change.loses_something else str(change.action)
    return [action, change.cluster, change.namespace, f"{change.kind.lower()}/{change.name}", change.detail]
