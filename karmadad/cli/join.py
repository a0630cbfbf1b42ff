"""`karmadad join`."""

from pathlib import Path

import click

from karmadad.cli.common import options
from karmadad.cli.common.connection import Target, connection_options, run_connected


@click.command()
@click.argument("name")
@options.cluster_kubeconfig_option
@options.cluster_context_option
@click.option(
    "--cluster-namespace",
    metavar="NAME",
    default="karmada-cluster",
    show_default=True,
    help="Holds the ServiceAccount on the member, and the Secret on the host.",
)
@click.option("--cluster-provider", metavar="NAME", default="", help="For policies that select or spread by it.")
@click.option("--cluster-region", metavar="NAME", default="", help="Likewise.")
@click.option("--cluster-zones", metavar="NAME,...", multiple=True, callback=options.comma_separated, help="Likewise.")
@click.option("--labels", metavar="KEY=VALUE,...", multiple=True, callback=options.comma_separated, help="Likewise.")
@click.option("--wait", type=options.DURATION, default="30s", show_default=True, help="For the member's new token.")
@options.dry_run_option
@connection_options
def join(
    target: Target,
    name: str,
    cluster_kubeconfig: Path | None,
    cluster_context: str,
    cluster_namespace: str,
    cluster_provider: str,
    cluster_region: str,
    cluster_zones: list[str],
    labels: list[str],
    wait: float,
    dry_run: bool,
) -> None:
    """Add a member in Push mode.

    The member gets a ServiceAccount that is bound to cluster-admin. The host gets a Cluster, and a Secret with that
    account's token. Your own credentials are not stored.

    \b
    Example:
      karmadad join edge --cluster-kubeconfig edge.kubeconfig --cluster-region eu-west
    """
    from karmadad.cli.verbs.joining import Applicant, join_member

    if unpaired := [label for label in labels if "=" not in label]:
        raise click.BadParameter(f"{unpaired[0]!r} is not KEY=VALUE", param_hint="--labels")
    applicant = Applicant(
        name=name,
        kubeconfig=cluster_kubeconfig,
        context=cluster_context,
        namespace=cluster_namespace,
        labels=dict(label.split("=", 1) for label in labels),
        provider=cluster_provider,
        region=cluster_region,
        zones=cluster_zones,
    )
    run_connected(target, lambda session: join_member(session, applicant, wait, dry_run=dry_run))
