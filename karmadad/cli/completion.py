"""`karmadad completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script with which a shell completes karmadad's commands and options.

    \b
    Examples:
      source <(karmadad completion bash)
      karmadad completion fish > ~/.config/fish/completions/karmadad.fish
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "karmadad", "_KARMADAD_COMPLETE").source())
