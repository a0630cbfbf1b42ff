"""`karmadad cordon`."""

import click

from karmadad.cli.common.connection import Target, connection_options, run_connected
from karmadad.cli.common.options import dry_run_option


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@dry_run_option
@connection_options
def cordon(target: Target, names: tuple[str, ...], dry_run: bool) -> None:
    """Keep new workloads away from a member. What runs there stays.

    \b
    Example:
      karmadad cordon member1
    """
    from karmadad.cli.verbs.tainting import cordoned, retaint

    run_connected(target, lambda session: retaint(session, names, cordoned, "cordoned", dry_run=dry_run))
