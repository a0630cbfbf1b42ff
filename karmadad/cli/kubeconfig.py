"""`karmadad kubeconfig`: access to one namespace of the host, for a colleague or a pipeline."""

import click

from karmadad.cli.common.connection import Target, connection_options
from karmadad.cli.common.options import DURATION
from karmadad.errors import KarmadadError

# The API server's own limits.
_SHORTEST, _LONGEST = 600, 2**32


@click.command()
@click.option("--user", metavar="NAME", help="Who it is for.")
@click.option("-n", "--namespace", metavar="NAME", help="What they may use. It is created if need be.")
@click.option(
    "--gateway", is_flag=True, help="Reach the gateway, which also shows pods and logs. Alone, it is for you."
)
@click.option("--exec", "may_exec", is_flag=True, help="They may also exec, attach, copy and forward ports.")
@click.option("--valid-for", type=DURATION, default="2160h", show_default=True, help="How long it lasts.")
@click.option("--server", metavar="URL", default="", help="Where they reach the host or gateway, if not as usual.")
@click.option("--revoke", is_flag=True, help="End this user's access to the namespace instead.")
@connection_options
def kubeconfig(
    target: Target,
    user: str | None,
    namespace: str | None,
    gateway: bool,
    may_exec: bool,
    valid_for: float,
    server: str,
    revoke: bool,
) -> None:
    """Print a kubeconfig that reaches one namespace of the host.

    \b
    Examples:
      karmadad kubeconfig --config karmadad.yaml --user ci --namespace shop > ci.kubeconfig
      karmadad kubeconfig --config karmadad.yaml --user ada --namespace shop --gateway --exec > ada.kubeconfig
    """
    from karmadad.actions.gateway import gateway_endpoint
    from karmadad.actions.tenants import Tenant, TenantAccess, host_endpoint, own_kubeconfig, public_url
    from karmadad.api.objects import Object
    from karmadad.query.session import Session
    from karmadad.util.documents import dump_yaml

    if not _SHORTEST <= valid_for <= _LONGEST:
        raise click.BadParameter("must be between 10m and 136 years", param_hint="--valid-for")
    if server and not server.startswith("https://"):
        raise click.BadParameter("must start with https://", param_hint="--server")

    async def own(session: Session) -> Object:
        return await own_kubeconfig(session.host, await gateway_endpoint(session, server))

    if gateway and user is None and namespace is None and not (revoke or may_exec):
        click.echo(dump_yaml(target.run(own)), nl=False)
        click.echo("This holds your own credentials for the host. For a colleague, give --user and -n.", err=True)
        return
    if user is None or namespace is None:
        raise click.UsageError(f"Missing option '{'--user' if user is None else '--namespace'}'.")
    tenant = Tenant(user, namespace)
    if revoke:
        if not target.run(lambda session: tenant.revoke(session.host)):
            raise KarmadadError(f"{user} has no access to the namespace {namespace}")
        click.echo(f"{user} no longer has access to the namespace {namespace}.")
        return

    async def grant(session: Session) -> TenantAccess:
        if gateway:
            endpoint = await gateway_endpoint(session, server)
        else:  # with --kubeconfig, the host need not be the one that the config describes
            endpoint = await host_endpoint(session, server or ("" if target.kubeconfig else await public_url(session)))
        return await tenant.grant(session.host, valid_for, endpoint, may_exec=may_exec)

    access = target.run(grant)
    click.echo(dump_yaml(access.kubeconfig), nl=False)
    click.echo(f"{user} may use the namespace {namespace} until {access.expiry}.", err=True)
