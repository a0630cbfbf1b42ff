"""`karmadad diff`: what each member should have, against what it has."""

import click

from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.options import clusters_option, namespace_option
from karmadad.cli.common.output import output_option


@click.command()
@click.argument("arguments", metavar="TYPE/NAME", nargs=-1)
@namespace_option
@clusters_option
@output_option
@connection_options
def diff(target: Target, arguments: tuple[str, ...], namespace: str, clusters: list[str], output: str | None) -> None:
    """Compare an object's Works with the live object on each member.

    Fields that a member adds, normalises or owns are not differences. A Secret's values are masked. As with kubectl
    diff, the exit code is 0 for no difference, 1 for differences and 2 for an error.

    \b
    Example:
      karmadad diff deployment/nginx -C member1
    """
    import anyio

    from karmadad.cli.insight.diff_view import show

    raise click.exceptions.Exit(anyio.run(show, target, arguments, namespace, clusters, output))
