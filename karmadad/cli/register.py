"""`karmadad register`: run beside a member, it gets the credentials and writes the config for its agent."""

import re
import shlex
from pathlib import Path
from typing import Any

import click

from karmadad.cli.common import options
from karmadad.cli.common.output import print_line, print_warning


@click.command()
@click.argument("gateway")
@click.option("--token", required=True, envvar="KARMADAD_TOKEN", show_envvar=True, help="From `token create`.")
@click.option(
    "--discovery-token-ca-cert-hash",
    "ca_hashes",
    metavar="sha256:HEX",
    required=True,
    **options.LIST,
    help="Of the gateway's CA. No other is trusted.",
)
@click.option("--cluster-name", "name", metavar="NAME", default="", help="By default the one that the token is for.")
@click.option("--cluster-kubeconfig", type=options.FILE, required=True, help="The agent's kubeconfig for the member.")
@click.option("--cluster-context", metavar="NAME", default="", help="Its context.  [default: the current one]")
@click.option("--cluster-provider", "provider", metavar="NAME", default="", help="For policies that select by it.")
@click.option("--cluster-region", "region", metavar="NAME", default="", help="Likewise.")
@click.option("--cluster-zones", "zones", metavar="NAME,...", **options.LIST, help="Likewise.")
@click.option("--labels", metavar="KEY=VALUE,...", **options.LIST, help="Likewise.")
@click.option(
    "--allow",
    metavar="USE,...",
    **options.LIST,
    help="What the gateway may do on the member: read, logs, exec, portforward, search, proxy.  [default: nothing]",
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default="karmadad-agent",
    show_default=True,
    help="Where to keep the agent's config and credentials.",
)
@click.option("--valid-for", type=options.DURATION, default="720h", show_default=True, help="Of each renewal.")
@click.option("--proxy-from-environment", is_flag=True, help="Go through $HTTPS_PROXY, now and as an agent.")
@click.option("--timeout", type=options.DURATION, default="30s", show_default=True, help="For each answer.")
def register(gateway: str, token: str, ca_hashes: list[str], labels: list[str], **rest: Any) -> None:
    """Register a member in Pull mode with the gateway at HOST:PORT. If it fails, run the same command again.

    \b
    Example:
      karmadad register gateway.example:8443 --token TOKEN --discovery-token-ca-cert-hash sha256:HEX \\
        --cluster-kubeconfig edge1.kubeconfig --allow read,logs
    """
    import anyio

    from karmadad.actions.register import RegisterRequest, register_member
    from karmadad.api.agents import TOKEN_LIFETIME_RULE, is_token_lifetime
    from karmadad.config.section import is_server_url
    from karmadad.core.registration import is_token

    url = (gateway if "://" in gateway else f"https://{gateway}").rstrip("/")
    pins = [each.lower() for each in ca_hashes]
    for holds, hint, problem in (
        (is_server_url(url), "GATEWAY", "must be HOST:PORT, or an https:// URL with no path"),
        (is_token(token.strip()), "--token", "must be the whole token that `karmadad token create` printed"),
        (
            pins and all(re.fullmatch("sha256:[0-9a-f]{64}", pin) for pin in pins),
            "--discovery-token-ca-cert-hash",
            "must be sha256: and 64 hexadecimal digits",
        ),
        (all("=" in label for label in labels), "--labels", "must be KEY=VALUE"),
        (is_token_lifetime(rest["valid_for"]), "--valid-for", TOKEN_LIFETIME_RULE),
    ):
        if not holds:
            raise click.BadParameter(problem, param_hint=hint)
    pairs = dict(label.split("=", 1) for label in labels)
    request = RegisterRequest(gateway=url, token=token.strip(), ca_hashes=pins, labels=pairs, **rest)
    result = anyio.run(register_member, request)
    print_line(f"cluster/{result.cluster} registered. Start its agent before {result.expires}:")
    print_line(f"  karmadad agent --config {shlex.quote(str(result.config))}")
    if result.kept_config:
        print_warning(f"{result.config} was there already and is unchanged; only the credentials are new")
