"""`karmadad pause`: stops writes to members."""

import click

from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.options import dry_run_option


@click.command()
@click.argument("members", metavar="[MEMBER]...", nargs=-1)
@dry_run_option
@connection_options
def pause(target: Target, members: tuple[str, ...], dry_run: bool) -> None:
    """Stop every write to the named members, or to all, until `resume`.

    The brake is stored on the host, so it holds through restarts. Status keeps flowing and scheduling goes on.

    \b
    Examples:
      karmadad pause
      karmadad pause member1
    """
    import anyio

    from karmadad.cli.verbs.brake import set_brake

    anyio.run(lambda: set_brake(target, members, paused=True, dry_run=dry_run))
