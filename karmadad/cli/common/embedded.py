"""What the commands that work on an embedded host's files share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from karmadad.cli.common.connection import CONFIG_VARIABLE
from karmadad.errors import KarmadadError

if TYPE_CHECKING:
    from karmadad.config import Embedded

config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar=CONFIG_VARIABLE,
    show_envvar=True,
    required=True,
    help="The daemon's karmadad.yaml.",
)


def embedded_settings(path: Path) -> Embedded:
    from karmadad.config import Config

    host = Config.load(path).host
    if host is None or host.embedded is None:
        raise KarmadadError(f"{path} has no host.embedded; any other host is backed up with its own etcd")
    return host.embedded
