"""`karmadad check`: whether a daemon with this config could do its work."""

from pathlib import Path

import click

from karmadad.cli.common.connection import CONFIG_VARIABLE
from karmadad.cli.common.options import DURATION
from karmadad.cli.common.output import output_option


@click.command()
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    envvar=CONFIG_VARIABLE,
    show_envvar=True,
    help="The daemon's karmadad.yaml.",
)
@click.option("--timeout", type=DURATION, default="5s", show_default=True, help="How long to wait for an answer.")
@output_option
def check(config: Path, timeout: float, output: str | None) -> None:
    """Check a config file, its credentials, and the permissions on the host and each member.

    It changes nothing, and needs no daemon. The exit code is 1 if any check fails.

    \b
    Example:
      karmadad check --config karmadad.yaml
    """
    import anyio

    from karmadad.cli.insight.checkup import show

    raise click.exceptions.Exit(anyio.run(show, config, timeout, output))
