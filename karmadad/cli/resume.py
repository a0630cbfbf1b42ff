"""`karmadad resume`: undoes `pause`."""

import click

from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.options import dry_run_option


@click.command()
@click.argument("members", metavar="[MEMBER]...", nargs=-1)
@dry_run_option
@connection_options
def resume(target: Target, members: tuple[str, ...], dry_run: bool) -> None:
    """Let writes to the named members, or to the fleet, go on. What has waited is then applied.

    A member that was paused by name stays paused until it is resumed by name.

    \b
    Examples:
      karmadad resume
      karmadad resume member1
    """
    import anyio

    from karmadad.cli.verbs.brake import set_brake

    anyio.run(lambda: set_brake(target, members, paused=False, dry_run=dry_run))
