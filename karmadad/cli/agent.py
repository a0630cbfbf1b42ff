"""`karmadad agent`."""

from pathlib import Path

import click


@click.command()
@click.option("--config", "path", required=True, type=Path, metavar="FILE", help="Names the host, and the members.")
def agent(path: Path) -> None:
    """Serve the file's members in Pull mode until SIGTERM. SIGHUP reloads the member list.

    \b
    Example:
      karmadad agent --config agent.yaml
    """
    from karmadad.agent import Agent
    from karmadad.cli.common.serving import load_with_host, serve_until_signalled
    from karmadad.errors import KarmadadError
    from karmadad.runtime.settings import ConfigError

    config = load_with_host(path)
    try:
        service = Agent(config)
    except ConfigError as error:
        raise KarmadadError(f"{path}: {error}") from None
    serve_until_signalled(service, path)
