"""`karmadad token`: the single-use tokens with which Pull members register."""

import shlex
from datetime import UTC, datetime

import click

from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.options import DURATION
from karmadad.cli.common.output import output_option, print_data, print_line, print_table
from karmadad.errors import KarmadadError

_LONGEST_TTL = 30 * 86400


@click.group()
def token() -> None:
    """Make, list or delete the tokens with which Pull members register.

    \b
    Example:
      karmadad token create --cluster edge1 --print-register-command
    """


@token.command()
@click.option("--cluster", metavar="NAME", required=True, help="The one name that it is good for.")
@click.option("--ttl", type=DURATION, default="24h", show_default=True, help="How long it lasts, up to 720h.")
@click.option("--description", metavar="TEXT", default="", help="For `token list`.")
@click.option("--server", metavar="URL", default="", help="Where the agent reaches the host.  [default: the gateway]")
@click.option("--print-register-command", "as_command", is_flag=True, help="Print the whole command for the member.")
@connection_options
def create(target: Target, cluster: str, ttl: float, description: str, server: str, as_command: bool) -> None:
    """Print a token that registers one member, once. The host keeps only its hash.

    \b
    Example:
      karmadad token create --cluster edge1 --ttl 1h --print-register-command
    """
    from karmadad.actions.register import register_command
    from karmadad.actions.tokens import create_token
    from karmadad.config.section import is_server_url
    from karmadad.query.session import Session

    if not 1 <= ttl <= _LONGEST_TTL:
        raise click.BadParameter("must be between 1s and 720h", param_hint="--ttl")
    if server and not is_server_url(server):
        raise click.BadParameter("must be a URL like https://host.example:6443", param_hint="--server")

    async def make(session: Session) -> None:
        command = await register_command(session) if as_command else []  # first, as it may fail
        now = datetime.now(UTC).replace(microsecond=0)
        secret, stored = await create_token(session.host, cluster, now, int(ttl), description, server)
        print_line(shlex.join([*command, "--token", secret, "--cluster-name", cluster]) if as_command else secret)
        print_line(f"The token registers {cluster}, once, until {stored.expires:%FT%TZ}.", err=True)

    target.run(make)


@token.command("list")
@output_option
@connection_options
def list_all(target: Target, output: str | None) -> None:
    """List the tokens by their ids.

    \b
    Example:
      karmadad token list
    """
    from karmadad.actions.tokens import list_tokens

    now = datetime.now(UTC)
    rows = [
        {
            "id": each.id,
            "cluster": each.cluster,
            "state": "Used" if each.claim else "Expired" if each.expires <= now else "Unused",
            "expires": f"{each.expires:%FT%TZ}",
            "description": each.description,
        }
        for each in target.run(lambda session: list_tokens(session.host))
    ]
    if output:
        print_data(rows, output)
    elif rows:
        print_table([key.upper() for key in rows[0]], [list(row.values()) for row in rows])
    else:
        print_line("There are no tokens.", err=True)


@token.command()
@click.argument("tokens", metavar="ID...", nargs=-1, required=True)
@connection_options
def delete(target: Target, tokens: tuple[str, ...]) -> None:
    """Delete tokens, given whole or by id. To revoke an agent that has registered, unjoin its member.

    \b
    Example:
      karmadad token delete 4kq2xd
    """
    from karmadad.actions.tokens import delete_token
    from karmadad.core.registration import id_of
    from karmadad.query.session import Session

    ids = list(dict.fromkeys(map(id_of, tokens)))
    if "" in ids:
        raise click.BadParameter("must be a token, or the six characters before its dot", param_hint="ID")

    async def delete_all(session: Session) -> None:
        missing = []
        for each in ids:
            if await delete_token(session.host, each):
                print_line(f"token/{each} deleted")
            else:
                missing.append(each)
        if missing:
            raise KarmadadError(f"there is no token {', '.join(missing)}")

    target.run(delete_all)
