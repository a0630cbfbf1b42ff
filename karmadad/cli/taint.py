"""`karmadad taint`."""

import click

from karmadad.cli.common.connection import Target, connection_options, run_connected
from karmadad.cli.common.options import dry_run_option


@click.command()
@click.argument("arguments", metavar="[clusters] NAME... KEY[=VALUE]:EFFECT[-]...", nargs=-1, required=True)
@click.option("--overwrite", is_flag=True, help="Replace the value of a taint that is there.")
@dry_run_option
@connection_options
def taint(target: Target, arguments: tuple[str, ...], overwrite: bool, dry_run: bool) -> None:
    """Add or remove a member's taints.

    NoSchedule keeps new workloads away unless they tolerate it, and NoExecute also evicts those that are there.
    KEY:EFFECT- removes a taint, and KEY- every taint with that key.

    \b
    Examples:
      karmadad taint clusters member1 maintenance=today:NoExecute
      karmadad taint clusters member1 maintenance-
    """
    from karmadad.cli.verbs.tainting import parse_edit, retaint

    names, edit = parse_edit(arguments, overwrite=overwrite)
    done = "tainted" if edit.additions else "untainted"
    run_connected(target, lambda session: retaint(session, names, edit.apply, done, dry_run=dry_run))
