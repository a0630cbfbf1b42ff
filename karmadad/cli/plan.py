"""`karmadad plan`: shows what `push` would do, or what the daemon would, and changes nothing."""

from __future__ import annotations

import json
from collections import Counter
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

import anyio
import click

from karmadad.cli.common.markdown import markdown_of
from karmadad.cli.common.output import Coloured, Table, print_line
from karmadad.cli.common.pushing import PushOptions, input_options, print_as_data, print_remarks
from karmadad.util.text import truncated

if TYPE_CHECKING:
    from karmadad.pusher.results import Plan

_COLOURS = {"create": "green", "update": "yellow", "delete": "red", "release": "red", "lost": "red"}
_VALUE_BYTES = 200


@click.command()
@input_options
@click.option(
    "-o", "--output", type=click.Choice(["json", "yaml", "markdown"]), help="Print data, or a diff for a pull request."
)
@click.option("--live", is_flag=True, help="Show what the daemon would move or change if the host had the files.")
def plan(given: PushOptions, output: str | None, live: bool) -> None:
    """Show where push would place each object, and what would change on each member. Nothing is written.

    \b
    Examples:
      karmadad plan -f manifests/ --config karmadad.yaml --name shop --prune
      karmadad plan -f new-policy.yaml --config karmadad.yaml --live
    """
    from karmadad.pusher import runs
    from karmadad.pusher.results import Plan, PushError

    try:
        result = anyio.run(partial(runs.plan, given.sources, given.config, **given.keywords, live=live))
    except PushError as error:
        result = Plan(errors=error.problems)
    if output == "markdown":
        click.echo(markdown_of(given.name, result))
    elif output:
        print_as_data(result, output)
    elif result.ok or result.copies:
        _print(result)
    print_remarks(result)
    if not result.ok:
        raise click.exceptions.Exit(1)


def _print(result: Plan) -> None:
    table, first_seen = Table("  "), {copy.ref: index for index, copy in reversed(list(enumerate(result.copies)))}
    for ref, copies in groupby(sorted(result.copies, key=lambda copy: first_seen[copy.ref]), lambda copy: copy.ref):
        print_line(str(ref))
        for copy in copies:
            share = "" if copy.replicas is None else f"{copy.replicas} replica{'s' * (copy.replicas != 1)}"
            remark = "; ".join(filter(None, (share, copy.reason)))
            action = Coloured(f"{copy.action:9}" if remark else copy.action, _COLOURS.get(copy.action, "reset"))
            table.print([(copy.member, action, remark)])
            for change in copy.changes:
                print_line(f"      {change.path}: {_value(change.before)} -> {_value(change.after)}")
    actions = Counter(copy.action for copy in result.copies)
    summary = ", ".join(f"{count} {action}" for action, count in actions.items())
    print_line(f"plan: {summary or 'nothing would change'}")


def _value(value: object) -> str:
    return "(none)" if value is None else truncated(json.dumps(value, ensure_ascii=False), _VALUE_BYTES)
