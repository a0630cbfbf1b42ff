"""`karmadad pushes`: the pushes that the members have, and the removal of those whose time to live is over."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import click

from karmadad.cli.common.options import DURATION, dry_run_option
from karmadad.cli.common.output import (
    age,
    output_option,
    print_error,
    print_line,
    print_models,
    print_outcome,
    print_table,
    print_warning,
)
from karmadad.cli.common.pushing import member_options

if TYPE_CHECKING:
    from karmadad.pusher.expiry import ListedPush

_namespace_option = click.option("-n", "--namespace", help="With --namespaced, where the pushes are.")


@click.group()
def pushes() -> None:
    """List the pushes on the members, or remove those that have expired.

    \b
    Example:
      karmadad pushes list --context staging
    """


@pushes.command("list")
@member_options
@_namespace_option
@output_option
def list_all(output: str | None, **members: Any) -> None:
    """List each push with its members and its time to live.

    \b
    Example:
      karmadad pushes list --config karmadad.yaml -o json
    """
    from karmadad.pusher.expiry import list_pushes

    listed = anyio.run(partial(list_pushes, **members, on_unreachable=_left_out))
    if output:
        print_models(listed, output)
    elif listed:
        _print(listed)
    else:
        print_line("There are no pushes.", err=True)
    for push in (each for each in listed if each.problem):
        print_warning(f"{_title(push)}: {push.problem}")


@pushes.command()
@member_options
@_namespace_option
@click.option("--timeout", type=DURATION, default="5m", show_default=True, help="How long each removal may take.")
@dry_run_option
def expire(timeout: float, dry_run: bool, **members: Any) -> None:
    """Delete each push whose --ttl is over, as `push --delete` would.

    \b
    Example:
      karmadad pushes expire --context staging
    """
    from karmadad.pusher.expiry import expire_pushes, list_pushes

    if dry_run:
        due = [push for push in anyio.run(partial(list_pushes, **members, on_unreachable=_left_out)) if push.expired]
        for push in due:
            print_outcome(f"{_title(push)}: {push.problem or 'expired'}", dry_run=True)
        errors = []
    else:
        expired = anyio.run(partial(expire_pushes, **members, on_unreachable=_left_out, timeout=timeout))
        for each in (each for each in expired if each.result.ok):
            states = Counter(copy.state for copy in each.result.copies)
            print_line(f"{_title(each.push)}: expired", *(f", {count} {state}" for state, count in states.items()))
        due = [each.push for each in expired]
        errors = [f"{_title(each.push)}: {error}" for each in expired for error in each.result.errors]
    if not due:
        print_line("No push has expired.")
    for error in errors:
        print_error(error)
    if errors:
        raise click.exceptions.Exit(1)


def _left_out(member: str, reason: str) -> None:
    print_warning(f"{member} is unreachable and is left out: {reason}")


def _title(push: ListedPush) -> str:
    return f"push {push.name}" + (f" in {push.namespace}" if push.namespace else "")


def _print(listed: Sequence[ListedPush]) -> None:
    from karmadad.runtime.clock import Clock

    now, rows = Clock().now(), []
    for push in listed:
        expires = "never" if push.expires is None else "expired" if push.expired else f"in {age(push.expires - now)}"
        where = push.namespace or "-", ",".join(push.members)
        rows.append((push.name, *where, str(push.objects), age(now - push.created), expires, push.locked_by or "-"))
    print_table(("NAME", "NAMESPACE", "MEMBERS", "OBJECTS", "AGE", "EXPIRES", "LOCKED-BY"), rows)
