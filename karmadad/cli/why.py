"""`karmadad why`: how an object came to be where it is, or why it is nowhere."""

import click

from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.options import namespace_option
from karmadad.cli.common.output import output_option


@click.command()
@click.argument("arguments", metavar="TYPE/NAME", nargs=-1)
@namespace_option
@output_option
@connection_options
def why(target: Target, arguments: tuple[str, ...], namespace: str, output: str | None) -> None:
    """Explain an object's policy, clusters and overrides, or why it is not propagated.

    With --config it also knows the daemon's skips, feature gates and plugins; without, it assumes the defaults.

    \b
    Example:
      karmadad why deployment/nginx -n shop
    """
    import anyio

    from karmadad.cli.insight.why_view import show

    anyio.run(show, target, arguments, namespace, output)
