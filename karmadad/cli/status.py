"""`karmadad status`: the fleet at a glance, or one workload on each of its clusters."""

import click

from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.output import output_option


@click.command()
@click.argument("arguments", metavar="[TYPE/NAME]", nargs=-1)
@click.option("-n", "--namespace", metavar="NAME", default="", help="By default all, or the context's for TYPE/NAME.")
@click.option("-w", "--watch", is_flag=True, help="Keep showing it as it changes.")
@output_option
@connection_options
def status(target: Target, arguments: tuple[str, ...], namespace: str, watch: bool, output: str | None) -> None:
    """Show the members and whatever needs attention, or one workload on each of its clusters.

    It asks only the host, so it answers while members are down.

    \b
    Examples:
      karmadad status
      karmadad status deployment/nginx --watch
    """
    import anyio

    from karmadad.cli.insight.status_view import show

    anyio.run(show, target, arguments, namespace, watch, output)
