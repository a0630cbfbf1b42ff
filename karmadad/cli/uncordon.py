"""`karmadad uncordon`."""

import click

from karmadad.cli.common.connection import Target, connection_options, run_connected
from karmadad.cli.common.options import dry_run_option


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@dry_run_option
@connection_options
def uncordon(target: Target, names: tuple[str, ...], dry_run: bool) -> None:
    """Let new workloads onto a member again.

    \b
    Example:
      karmadad uncordon member1
    """
    from karmadad.cli.verbs.tainting import retaint, uncordoned

    run_connected(target, lambda session: retaint(session, names, uncordoned, "uncordoned", dry_run=dry_run))
